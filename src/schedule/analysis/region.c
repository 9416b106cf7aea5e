#include "schedule/analysis/region.h"

#include "ir/linear.h"
#include "ir/prove.h"
#include "schedule/analysis/work.h"

// A narrower map has no vector that is clear of both ends, and a larger one takes too long to compile twice.
enum { LEAST_INTERIOR_WIDTH = 32, MAX_INTERIOR_NODES = 1000 };

static bool is_nonnegative(Graph *graph, Node *node, Nodes facts) {
  return proves_in_range(graph, node, int_offset(graph, node, 1), facts);
}

// The comparison, or its truth if the facts decide it.
static Node *decided_comparison(Graph *graph, Node *node, Nodes facts) {
  Op op = node->op;
  if (op == OP_EQ || op == OP_NE) {
    for (int side = 0; side < 2; side++)
      if (is_nonnegative(graph, int_offset(graph, int_subtract(graph, node->args[side], node->args[!side]), -1),
                         facts))
        return make_bool(graph, op == OP_NE);
    return node;
  }
  for (int truth = 0; truth < 2; truth++) {
    Nodes needed = {0};
    add_facts(graph, &needed, node, truth);
    if (needed.count && is_nonnegative(graph, needed.items[0], facts)) return make_bool(graph, truth);
  }
  return node;
}

static Node *within_region(Rewriter *rewriter, Node *original) {
  const Region *region = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!depends_on(original, region->lane)) return original;
  Node *node = rewrite_arguments(rewriter, original), **args = node->args;
  Op op = node->op;
  if (op >= OP_LT && op <= OP_NE && args[0]->type == TYPE_INT)
    return decided_comparison(graph, node, region->facts);
  if (op == OP_CHECKED && proves_in_range(graph, args[0], args[1], region->facts)) return args[0];
  for (int side = 0; side < 2 && (op == OP_AND || op == OP_OR); side++)
    if (args[side]->op == OP_CONSTANT) return is_constant(args[side], op == OP_AND) ? args[!side] : args[side];
  if (op == OP_NOT && args[0]->op == OP_CONSTANT) return make_bool(graph, !args[0]->value.integer);
  return op == OP_IFELSE && args[0]->op == OP_CONSTANT ? args[args[0]->value.integer ? 1 : 2] : node;
}

bool simplify_stores(Graph *graph, Statements *stores, Region region) {
  Rewriter rewriter = {graph, within_region, &region, {0}};
  Statements simpler = {0};
  bool changed = false;
  FOR_EACH (original, *stores) {
    Statement store = *original;
    store.value = rewrite(&rewriter, store.value);
    changed |= store.value != original->value;
    PUSH(graph->context, simpler, store);
  }
  *stores = simpler;
  return changed;
}

bool suits_an_interior(Graph *graph, Statements stores, const Node *lane) {
  return known_size(lane) >= LEAST_INTERIOR_WIDTH &&
         nodes_under_all(graph->context, kernel_roots(graph, &(Kernel){.stores = stores})).count <=
             MAX_INTERIOR_NODES;
}

Statements interior_stores(Graph *graph, Statements stores, Region region, int edge) {
  Context *context = graph->context;
  Node *lane = region.lane;
  region.facts = nodes_without(context, region.facts, NULL);
  nodes_add(context, &region.facts, lane);
  nodes_add(context, &region.facts, int_subtract(graph, make_int(graph, known_size(lane) - 1), lane));
  FOR_EACH (fact, region.facts) {
    *fact = int_offset(graph, *fact, -edge);
  }
  return simplify_stores(graph, &stores, region) ? stores : (Statements){0};
}
