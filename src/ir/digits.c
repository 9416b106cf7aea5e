#include "ir/digits.h"

#include "base/text.h"
#include "ir/linear.h"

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
