// The ends of a map in a step, on a CPU.
//
//   a[k] = ifelse(k < n, ifelse(k > 0, b[k-1], 0) + b[k], any)
//
// becomes
//
//   for k < n:   a[k] = b[k-1] + b[k], and as written for the vectors at both ends
#include "ir/linear.h"
#include "ir/prove.h"
#include "schedule/analysis/region.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"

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
    if (!suits_an_interior(graph, phase->stores, lane)) continue;
    phase->interior = interior_stores(graph, phase->stores, region, EDGE_ELEMENTS);
    tabulate_invariants(scheduler, recurrence, phase, true);
  }
}
