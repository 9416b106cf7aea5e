// Work that the maps of a step need not repeat, on a CPU.
//
//   for t:   a[k] = x[t,y[k]] + ifelse(y[k] == y[k-1], b[k], c[k])
//
// becomes
//
//   at[k] = y[k];   same[k] = y[k] == y[k-1];   for t:   a[k] = x[t,at[k]] + ifelse(same[k], b[k], c[k])
//
// Vectors of integers are slow, and so are the checks of their subscripts.
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "transform/lower.h"

enum { MAX_TABLES = 16 };

typedef struct {
  Scheduler *scheduler;
  Recurrence *recurrence;
  const Phase *phase;
  Phase *first;
  bool takes_conditions;
} Tabulator;

static bool reads_integers(const Node *node, const Node *lane, Map *seen, Context *context) {
  if (!node->has_load || !depends_on(node, lane) || !map_visit(context, seen, node)) return false;
  if (node->op == OP_LOAD && node->type == TYPE_INT) return true;
  for (int i = 0; i < (node->op == OP_CHECKED ? 1 : node->count); i++)
    if (reads_integers(node->args[i], lane, seen, context)) return true;
  return false;
}

static bool is_worth_a_table(const Tabulator *tabulator, Node *node, const Node *lane) {
  Context *context = tabulator->scheduler->context;
  if (node->op == OP_LOAD || tabulator->first->stores.count == MAX_TABLES ||
      changes_by_step(context, tabulator->recurrence, node))
    return false;
  return tabulator->takes_conditions ? node->type == TYPE_BOOL : reads_integers(node, lane, &(Map){0}, context);
}

static Node *from_tables(Rewriter *rewriter, Node *node) {
  const Tabulator *tabulator = rewriter->state;
  Graph *graph = rewriter->graph;
  Nodes indices = tabulator->phase->indices;
  const Node *lane = indices.items[indices.count - 1];
  if (!node->has_load || !depends_on(node, lane) || op_is_reducer(node->op)) return node;
  if (node->nesting || !is_worth_a_table(tabulator, node, lane)) return rewrite_arguments(rewriter, node);
  Node *value = node->type == TYPE_BOOL ? cast(graph, node, TYPE_REAL) : node;
  Local *table = add_local(tabulator->scheduler, tabulator->recurrence, "table", value->type, indices);
  table->is_read = true;
  PUSH(graph->context, tabulator->first->stores,
       (Statement){.tensor = table->now, .subscripts = indices, .value = value});
  return cast(graph, load_at(graph, table->now, indices), node->type);
}

void tabulate_invariants(Scheduler *scheduler, Recurrence *recurrence, Phase *phase, bool takes_conditions) {
  if (depends_on(phase->low, recurrence->time) || depends_on(phase->high, recurrence->time)) return;
  Phase *first = NEW(scheduler->context, Phase, 1);
  *first = (Phase){.indices = phase->indices, .low = phase->low, .high = phase->high};
  Rewriter rewriter = {
      scheduler->graph, from_tables, &(Tabulator){scheduler, recurrence, phase, first, takes_conditions}, {0}};
  Statements stores = {0};
  FOR_EACH (original, phase->stores) {
    Statement store = *original;
    store.value = rewrite(&rewriter, store.value);
    PUSH(scheduler->context, stores, store);
  }
  phase->stores = stores;
  if (first->stores.count) PUSH(scheduler->context, recurrence->preparations, first);
}

// The state holds the arguments of the phase's sigmoids.
static Node *with_shared_exponential(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *gap = original->op == OP_SIGMOID && original->args[0]->op == OP_SUB ? original->args[0] : NULL;
  Node *opposite = gap ? make_binary(graph, OP_SUB, gap->args[1], gap->args[0]) : NULL;
  if (!gap || !map_get(rewriter->state, opposite))
    return op_is_reducer(original->op) ? original : rewrite_arguments(rewriter, original);
  bool is_first = gap->id < opposite->id;
  Node *common = rewrite(rewriter, is_first ? gap : opposite), *one = make_real(graph, 1);
  Node *small = make_unary(graph, OP_EXP, make_unary(graph, OP_NEG, make_unary(graph, OP_ABS, common)));
  Node *is_small = make_binary(graph, is_first ? OP_LT : OP_GT, common, make_real(graph, 0));
  return make_binary(graph, OP_DIV, make_ifelse(graph, is_small, small, one),
                     make_binary(graph, OP_ADD, small, one));
}

void share_exponentials(Graph *graph, Phase *phase) {
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, &(Kernel){.stores = phase->stores}));
  Map arguments = {0};
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_SIGMOID) map_visit(graph->context, &arguments, (*node)->args[0]);
  }
  Rewriter rewriter = {graph, with_shared_exponential, &arguments, {0}};
  FOR_EACH (store, phase->stores) {
    if (arguments.count > 1) store->value = rewrite(&rewriter, store->value);
  }
}
