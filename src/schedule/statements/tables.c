// What follows from a looked-up place alone is computed for each place, and then looked up.
//
//   y[n] = tanh(a[at[n]] * b[at[n]])   becomes   table[r] = tanh(a[r] * b[r]);  y[n] = table[at[n]]
//
// That pays if places are looked up many times each, or if one read out of order takes the place of several.
#include "schedule/statements/tables.h"

#include "schedule/analysis/work.h"

typedef struct {
  // In operations: a read out of order from beyond the near caches, any looked-up read, an element in a table,
  // and one more kernel.
  double miss, look_up, entry, kernel;
  double near_elements;
} Costs;

static const Costs cpu_costs = {100, 8, 24, 1 << 20, 1 << 18}, gpu_costs = {800, 8, 100, 1 << 29, 1 << 23};
enum { MAX_TABLE_DEPTH = 48, SHORT_ROW = 8 };
static const double LEAST_GAIN = 1.25;

static bool is_key_of(const Node *node, const Node *value) {
  return node->op == OP_CHECKED && node->args[0]->has_load && node->free.count && node->args[1]->known &&
         !node->args[1]->is_capacity && node->args[1]->value.integer >= 1 && !has_index_apart(node, value);
}

// Each tensor has a check of its own, but those of equal axes pass and fail together.
static bool is_same_key(const Node *node, const Node *key) {
  return node->op == OP_CHECKED && node->args[0] == key->args[0] && node->args[2] == key->args[2] &&
         node->args[1]->known && node->args[1]->value.integer == key->args[1]->value.integer;
}

// How many separate pieces of memory hold what one place has, where each may be a miss.
static double pieces_of(const Costs *costs, const Node *read, const Node *place) {
  double pieces = 1;
  int64_t stride = 0;
  for (int axis = 0; axis < read->count; axis++)
    if (depends_on(read->args[axis], place)) stride = read->tensor->strides[axis];
  for (int axis = 0; axis < read->count; axis++)
    if (read->tensor->strides[axis] > stride && read->args[axis]->free.count)
      pieces *= (double)read->tensor->shape[axis];
  return tensor_elements(read->tensor) < costs->near_elements * pieces ? 0 : pieces;
}

// For one look-up. Reads of one tensor are taken to be neighbours.
static double misses_in(Graph *graph, const Costs *costs, Node *entry, const Node *place) {
  Nodes nodes = nodes_under(graph->context, entry);
  Map seen = {0};
  double misses = 0;
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && depends_on(*read, place) && map_visit(graph->context, &seen, (*read)->tensor))
      misses += pieces_of(costs, *read, place);
  }
  return misses;
}

static bool table_pays(const Algebra *algebra, Node *value, Node *key, Node *entry, Nodes axes, Node *place) {
  Graph *graph = algebra->graph;
  const Costs *costs = algebra->is_for_gpu ? &gpu_costs : &cpu_costs;
  double entries = indices_size(graph, axes), uses = indices_size(graph, value->free);
  double pieces = indices_size(graph, (Nodes){axes.items, nodes_find(&axes, place), 0});
  double work = expression_work(graph, entry), look_ups = indices_size(graph, key->free);
  double before =
      uses * (work + costs->look_up) + look_ups * costs->miss * misses_in(graph, costs, entry, place);
  double after = uses * (1 + costs->look_up) + entries * (work + costs->entry) +
                 look_ups * costs->miss * (entries < costs->near_elements * pieces ? 0 : pieces);
  return before > LEAST_GAIN * after + costs->kernel &&
         entries * dtype_size(algebra->real) <= algebra->room / 2;
}

// NULL unless it pays.
static Node *from_table(Algebra *algebra, Node *value, Nodes parts, Node *key) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Node *place = make_index(graph, "r", make_int(graph, 0), key->args[1]);
  Rewriter rewriter = {.graph = graph};
  FOR_EACH (part, parts) {
    if (is_same_key(*part, key)) map_put(context, &rewriter.done, *part, place);
  }
  Node *entry = rewrite(&rewriter, value);
  // In the order of the loops that read it, or else with all that a place has in one line.
  Nodes axes = {0};
  FOR_EACH (index, value->free) {
    if (depends_on(entry, *index)) PUSH(context, axes, *index);
    if (*index == key->free.items[key->free.count - 1]) PUSH(context, axes, place);
  }
  // A bad subscript in an entry that nothing looks up is no error.
  if (axes.count > RICCI_MAX_RANK || can_fault(context, just(context, entry))) return NULL;
  if (!table_pays(algebra, value, key, entry, axes, place)) {
    Nodes row = nodes_without(context, axes, place);
    axes = nodes_joined(context, just(context, place), row);
    if (indices_size(graph, row) > SHORT_ROW || !table_pays(algebra, value, key, entry, axes, place))
      return NULL;
  }
  return substitute_one(graph, define_once(algebra, "table", axes, entry, entry), place, key);
}

static Node *tabulated(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  if (node->type == TYPE_BOOL && node->nesting) return rewrite_arguments(rewriter, node);
  if (!node->has_load || node->type != TYPE_REAL || node->op == OP_LOAD || node->op == OP_PINNED) return node;
  if (node->depth > MAX_TABLE_DEPTH || !are_dense(node->free)) return rewrite_arguments(rewriter, node);
  Nodes parts = nodes_under(graph->context, node);
  bool has_checks = false;
  FOR_EACH (part, parts) {
    has_checks |= (*part)->op == OP_CHECKED && (*part)->has_load;
    if (!is_key_of(*part, node)) continue;
    Node *read = from_table(rewriter->state, node, parts, *part);
    if (read) return read;
    break;
  }
  return has_checks ? rewrite_arguments(rewriter, node) : node;
}

Statements read_from_tables(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, tabulated, algebra);
}
