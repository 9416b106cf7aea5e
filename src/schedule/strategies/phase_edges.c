// The ends of a map in a step, on a CPU.
//
//   a[k] = ifelse(k < n, ifelse(k > 0, b[k-1], 0) + b[k], any)
//
// becomes
//
//   for k < n:   a[k] = b[k-1] + b[k], and as written for the vectors at both ends
#include "ir/linear.h"
#include "ir/prove.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"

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

typedef struct {
  const Node *lane;
  Nodes facts;
} Region;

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

// Returns whether any store changed.
static bool simplify_stores(Graph *graph, Statements *stores, Region region) {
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

// The facts that bound the lane wherever the store is needed, and those bounds.
static Nodes needed_range(const Scheduler *scheduler, const Statement *store, Node *lane, Node **low,
                          Node **high) {
  Graph *graph = scheduler->graph;
  Node *value = store->value;
  Nodes facts = {0}, bounding = {0};
  if (value->op == OP_IFELSE && is_any_value(scheduler->schedule->program, value->args[2]))
    add_facts(graph, &facts, value->args[0], true);
  *low = make_int(graph, 0);
  *high = make_int(graph, known_size(lane));
  FOR_EACH (fact, facts) {
    Linear sum = linear_of(graph, *fact);
    int64_t factor;
    if (!linear_factor(&sum, lane, &factor) || (factor != 1 && factor != -1)) continue;
    Node *rest = int_combine(graph, *fact, -factor, lane);
    if (factor > 0) *low = int_extreme(graph, OP_MAX, *low, int_subtract(graph, make_int(graph, 0), rest));
    if (factor < 0) *high = int_extreme(graph, OP_MIN, *high, int_offset(graph, rest, 1));
    PUSH(graph->context, bounding, *fact);
  }
  return bounding;
}

// Returns the facts that hold for all its lanes.
static Nodes narrow_phase(const Scheduler *scheduler, Phase *phase, Node *lane) {
  Graph *graph = scheduler->graph;
  Nodes common = needed_range(scheduler, phase->stores.items, lane, &phase->low, &phase->high);
  FOR_EACH (store, phase->stores) {
    Node *low, *high;
    Nodes own = needed_range(scheduler, store, lane, &low, &high), shared = {0};
    phase->low = int_extreme(graph, OP_MIN, phase->low, low);
    phase->high = int_extreme(graph, OP_MAX, phase->high, high);
    FOR_EACH (fact, common) {
      if (nodes_find(&own, *fact) >= 0) PUSH(graph->context, shared, *fact);
    }
    common = shared;
  }
  return common;
}

void trim_phases(Scheduler *scheduler, Recurrence *recurrence) {
  Graph *graph = scheduler->graph;
  FOR_EACH (item, recurrence->phases) {
    Phase *phase = *item;
    if (!phase->indices.count || !phase->stores.count) continue;
    Node *lane = phase->indices.items[phase->indices.count - 1];
    Region region = {lane, narrow_phase(scheduler, phase, lane)};
    if (region.facts.count) simplify_stores(graph, &phase->stores, region);
    share_exponentials(graph, phase);
    tabulate_invariants(scheduler, recurrence, phase, false);
    Nodes roots = kernel_roots(graph, &(Kernel){.stores = phase->stores});
    if (known_size(lane) < LEAST_INTERIOR_WIDTH ||
        nodes_under_all(graph->context, roots).count > MAX_INTERIOR_NODES)
      continue;
    nodes_add(graph->context, &region.facts, lane);
    nodes_add(graph->context, &region.facts, int_subtract(graph, make_int(graph, known_size(lane) - 1), lane));
    FOR_EACH (fact, region.facts) {
      *fact = int_offset(graph, *fact, -EDGE_ELEMENTS);
    }
    Statements interior = phase->stores;
    if (simplify_stores(graph, &interior, region)) phase->interior = interior;
    tabulate_invariants(scheduler, recurrence, phase, true);
  }
}
