#include "ir/digits.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ir/interval.h"
#include "ir/linear.h"
#include "ir/rewrite.h"

Node *fuse_indices(Graph *graph, Nodes members, Nodes *digits) {
  Context *context = graph->context;
  Node **weights = NEW(context, Node *, members.count + 1), **extents = NEW(context, Node *, members.count);
  const char *name = NULL;
  weights[members.count] = make_int(graph, 1);
  for (int i = members.count - 1; i >= 0; i--) {
    const Node *member = members.items[i];
    extents[i] = int_subtract(graph, member->high, member->low);
    weights[i] = name ? make_binary(graph, OP_MUL, extents[i], weights[i + 1]) : extents[i];
    name = name ? format_string(context, "%s*%s", member->name, name) : member->name;
  }
  Node *fused = make_index(graph, name, make_int(graph, 0), weights[0]);
  *digits = (Nodes){0};
  for (int i = 0; i < members.count; i++)
    PUSH(context, *digits,
         int_combine(graph, make_op(graph, OP_DIGIT, (Node *[]){fused, weights[i + 1], extents[i]}), 1,
                     members.items[i]->low));
  return fused;
}

static int by_falling_weight(const void *a, const void *b) {
  const Node *first = *(Node *const *)a, *second = *(Node *const *)b;
  int64_t gap = second->args[1]->value.integer - first->args[1]->value.integer;
  return gap ? (gap > 0) - (gap < 0) : first->id - second->id;
}

Node *split_index(Graph *graph, Node *node, Node *fused, Nodes *members, Nodes *digits) {
  Context *context = graph->context;
  const char *name = fused->name;
  Nodes nodes = nodes_under(context, node);
  *members = *digits = (Nodes){0};
  FOR_EACH (digit, nodes) {
    if ((*digit)->op == OP_DIGIT && (*digit)->args[0] == fused) PUSH(context, *digits, *digit);
  }
  if (digits->count) qsort((void *)digits->items, (size_t)digits->count, sizeof(Node *), by_falling_weight);
  Rewriter splitter = {.graph = graph};
  FOR_EACH (digit, *digits) {
    int length = (int)strcspn(name, "*");
    Node *member =
        make_index(graph, format_string(context, "%.*s", length, name), fused->low, (*digit)->args[2]);
    name += name[length] ? length + 1 : 0;
    PUSH(context, *members, member);
    map_put(context, &splitter.done, *digit, member);
  }
  Node *split = digits->count ? rewrite(&splitter, node) : node;
  if (!depends_on(split, fused) && digits->count) return split;
  *members = *digits = just(context, fused);
  return node;
}

Ungrouped ungrouped(Graph *graph, Node *node) {
  Context *context = graph->context;
  Ungrouped result = {.node = node};
  Nodes nodes = nodes_under(context, node), fused = {0};
  FOR_EACH (digit, nodes) {
    if ((*digit)->op == OP_DIGIT && depends_on(node, (*digit)->args[0]))
      nodes_add(context, &fused, (*digit)->args[0]);
  }
  FOR_EACH (index, fused) {
    Nodes members, digits;
    Node *split =
        has_known_range(*index) ? split_index(graph, result.node, *index, &members, &digits) : result.node;
    if (split == result.node || split->free.count >= RICCI_MAX_RANK - 1) continue;
    result = (Ungrouped){split, nodes_joined(context, result.members, members),
                         nodes_joined(context, result.digits, digits)};
  }
  return result;
}
