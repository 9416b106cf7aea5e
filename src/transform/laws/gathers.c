// Rows that are added into a tensor are sorted by their target, and gathered.
//
//   g[at[n], f] += w[n] * x[n,f]
//
// becomes
//
//   g[t,f] = sum[start[t] <= p < start[t+1]](sorted_w[p] * x[sorted_n[p], f])
//
// Each target is then written once, where the additions would read and write a float64 for each term. So that
// a target with most of the rows does not keep one thread busy, each aligned run of rows with one target is
// summed beforehand, and so are the runs of those sums.
#include <math.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/keyed_rows.h"

// A CPU's additions are quick while their targets stay in the cache. A GPU's are atomic.
enum { LEAST_CPU_WIDTH = 64, LEAST_GPU_WIDTH = 12, LEAST_ELEMENTS = 1 << 22 };
// More counters would not stay in the cache beside a sorted table.
enum { MOST_SPREAD = 4096, MOST_COUNTERS = 1 << 20 };
enum { BYTES_FOR_EACH_ROW = 48, MOST_TABLES = 4, RUN = 64, ROWS_FOR_EACH_COUNTER = 4 };

typedef struct {
  Algebra *algebra;
  KeyedRows keyed;
  Nodes owners;          // the indices that stand for themselves in the target
  Node *any, *place;     // an index over the sorted rows, and the place of a row among them
  Node *target, *starts; // an index over the keys, and a read of where the rows of a counter start
  int tables;
} Gather;

// Whether each subscript but the key is another of the statement's indices, and runs over all of its axis.
static bool adds_whole_rows(const Gather *gather, const Statement *statement) {
  Graph *graph = gather->algebra->graph;
  const Tensor *tensor = statement->tensor;
  return gather->owners.count == tensor->rank - 1 &&
         statement->subscripts.items[tensor->rank - 1] != gather->keyed.key &&
         indices_size(graph, gather->owners) * (double)gather->keyed.keys == tensor_elements(tensor) &&
         load_at(graph, statement->tensor, statement->subscripts)->free.count == statement->indices.count;
}

// The terms come in no order, so on a CPU they must be fewer than the target's elements, and look nothing up.
static bool reads_little(Context *context, Node *value, const Tensor *target) {
  Nodes nodes = nodes_under(context, value);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && tensor_elements((*read)->tensor) > tensor_elements(target)) return false;
    for (int axis = 0; (*read)->op == OP_LOAD && axis < (*read)->count; axis++)
      if ((*read)->args[axis]->has_load && !(*read)->args[axis]->known) return false;
  }
  return true;
}

static bool pays(const Gather *gather, const Statement *statement) {
  const Algebra *algebra = gather->algebra;
  const Tensor *tensor = statement->tensor;
  double count = indices_size(algebra->graph, gather->keyed.rows),
         width = indices_size(algebra->graph, gather->owners);
  if (count > INT32_MAX || count * BYTES_FOR_EACH_ROW > 2 * algebra->room ||
      count / RUN * width * dtype_size(algebra->real) > algebra->room)
    return false;
  if (algebra->is_for_gpu)
    return width >= LEAST_GPU_WIDTH && count * width + tensor_elements(tensor) >= LEAST_ELEMENTS;
  return width >= LEAST_CPU_WIDTH && tensor->dtype == DTYPE_F32 && tensor_elements(tensor) >= LEAST_ELEMENTS &&
         reads_little(algebra->graph->context, statement->value, tensor);
}

// A read at `any` of the value that each row has.
static Node *in_sorted_order(Gather *gather, Node *value, bool is_position) {
  Graph *graph = gather->algebra->graph;
  Tensor *table = define_intermediate(gather->algebra, "sorted", just(graph->context, gather->any->high),
                                      (Statement){.indices = gather->keyed.rows,
                                                  .subscripts = just(graph->context, gather->place),
                                                  .value = value});
  table->stays_stored = true;
  if (is_position) table->dtype = DTYPE_I32;
  return load_at(graph, table, just(graph->context, gather->any));
}

// Sorts what depends on the rows alone, so that a term finds its row of a matrix with one read. Under a branch,
// only an index is sure to have a value.
static Node *from_sorted_rows(Rewriter *rewriter, Node *node) {
  Gather *gather = rewriter->state;
  Graph *graph = rewriter->graph;
  const KeyedRows *keyed = &gather->keyed;
  int others = without_rows(graph->context, keyed, node->free).count;
  if (node == keyed->key) return gather->target;
  if (others == node->free.count) return node;
  if (node->op == OP_INDEX) return in_sorted_order(gather, node, true);
  bool is_position =
      node->op == OP_CHECKED && node->args[1]->known && node->args[1]->value.integer <= INT32_MAX;
  if (!others && gather->tables < MOST_TABLES && (is_position || node->type == TYPE_REAL)) {
    gather->tables++;
    Node *zero = is_position ? make_int(graph, 0) : make_real(graph, 0);
    return in_sorted_order(gather, keyed->condition ? make_ifelse(graph, keyed->condition, node, zero) : node,
                           is_position);
  }
  int tables = gather->tables;
  bool branches = node->op == OP_IFELSE || node->op == OP_AND || node->op == OP_OR;
  if (branches) gather->tables = MOST_TABLES;
  node = rewrite_arguments(rewriter, node);
  if (branches) gather->tables = tables;
  return node;
}

static Node *times(Graph *graph, Node *position, int64_t factor) {
  return BINARY(position, MUL, make_int(graph, factor));
}

static Node *start_of(const Gather *gather, Node *target) {
  Graph *graph = gather->algebra->graph;
  return substitute_one(graph, gather->starts, gather->keyed.group, times(graph, target, gather->keyed.spread));
}

// The sum of each run of the term along `index`. For a run of rows, it is 0 unless they have one target.
static Node *sums_of_runs(Gather *gather, Node *term, Node *index, Node *run) {
  Graph *graph = gather->algebra->graph;
  Node *first = times(graph, run, RUN), *end = int_offset(graph, first, RUN);
  if (index == gather->any) {
    Node *lower = counting(graph, "g", gather->keyed.keys - 1);
    Node *owner = define_over(
        gather->algebra, "owners", just(graph->context, run),
        count_by_bisection(graph, lower, BINARY(start_of(gather, int_offset(graph, lower, 1)), LE, first)));
    end =
        BINARY(end, MIN,
               make_ifelse(graph, BINARY(end, LE, start_of(gather, int_offset(graph, owner, 1))), end, first));
    term = substitute_one(graph, term, gather->target, owner);
  }
  Node *within = make_index(graph, "p", first, end);
  return define_over(gather->algebra, "runs",
                     nodes_joined(graph->context, just(graph->context, run), gather->owners),
                     make_reducer(graph, OP_SUM, within, substitute_one(graph, term, index, within), NULL));
}

// The sum of the term over the target's values of `index`, which lie from `low` to `high`.
static Node *sum_of_target(Gather *gather, Node *term, Node *index, Node *low, Node *high) {
  Graph *graph = gather->algebra->graph;
  if (known_size(index) <= RUN * (int64_t)RUN) {
    Node *all = make_index(graph, "p", low, high);
    return make_reducer(graph, OP_SUM, all, substitute_one(graph, term, index, all), NULL);
  }
  Node *run = counting(graph, "run", known_size(index) / RUN), *size = make_int(graph, RUN);
  Node *runs = sums_of_runs(gather, term, index, run);
  Node *first_run = BINARY(int_offset(graph, low, RUN - 1), FLOOR_DIV, size),
       *end_run = BINARY(first_run, MAX, BINARY(high, FLOOR_DIV, size));
  // One loop takes the terms before those runs and after them.
  Node *skipped = times(graph, BINARY(end_run, SUB, first_run), RUN);
  Node *edge =
      make_index(graph, "p", low, BINARY(BINARY(high, SUB, skipped), MIN, int_offset(graph, low, 2L * RUN)));
  Node *at =
      make_ifelse(graph, BINARY(edge, LT, times(graph, first_run, RUN)), edge, BINARY(edge, ADD, skipped));
  return BINARY(make_reducer(graph, OP_SUM, edge, substitute_one(graph, term, index, at), NULL), ADD,
                sum_of_target(gather, runs, run, first_run, end_run));
}

// What the statement adds to the target's row.
static Node *gathered_sum(Gather *gather, Node *value) {
  Algebra *algebra = gather->algebra;
  Graph *graph = algebra->graph;
  KeyedRows *keyed = &gather->keyed;
  count_rows(algebra, keyed);
  Node *lower = make_index(graph, "g", keyed->group->low, keyed->group);
  gather->starts = define_over(
      algebra, "starts", just(graph->context, keyed->group),
      make_reducer(graph, OP_SUM, lower, substitute_one(graph, keyed->count, keyed->group, lower), NULL));
  gather->any = counting(graph, "p", (int64_t)indices_size(graph, keyed->rows));
  gather->place = BINARY(substitute_one(graph, gather->starts, keyed->group, keyed->own_key), ADD, keyed->rank);
  return sum_of_target(gather, rewrite_with(graph, value, from_sorted_rows, gather), gather->any,
                       start_of(gather, gather->target),
                       start_of(gather, int_offset(graph, gather->target, 1)));
}

static bool gather_instead(Algebra *algebra, const Statement *statement) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Tensor *tensor = statement->tensor;
  Gather gather = {.algebra = algebra};
  KeyedRows *keyed = &gather.keyed;
  if (statement->accumulates != ADDS || tensor->type != TYPE_REAL || tensor->scan.number ||
      statement->value->nesting || !find_key(load_at(graph, tensor, statement->subscripts), keyed))
    return false;
  Node *condition = keyed->condition = statement->condition;
  gather.owners = without_rows(context, keyed, statement->indices);
  Statement *found = plain_start(algebra, tensor);
  if (!found || !adds_whole_rows(&gather, statement) || !pays(&gather, statement) ||
      (condition && (without_rows(context, keyed, condition->free).count || condition->nesting)))
    return false;
  Statement start = take_statement(algebra, found);
  // Threads that draw tickets from one counter wait for each other.
  double counters = fmin(MOST_COUNTERS, indices_size(graph, keyed->rows) / ROWS_FOR_EACH_COUNTER);
  double most = fmin(MOST_SPREAD, counters / (double)keyed->keys);
  while (algebra->is_for_gpu && 4 * (double)keyed->spread <= most) keyed->spread *= 4;
  gather.target = counting(graph, "g", keyed->keys);
  Nodes axes = nodes_without(context, statement->subscripts, NULL);
  axes.items[nodes_find(&axes, keyed->key)] = gather.target;
  gather.owners = nodes_without(context, axes, gather.target);
  Node *total = BINARY(substitute(graph, start.value, start.indices.items, axes.items, axes.count), ADD,
                       gathered_sum(&gather, statement->value));
  tensor->stays_stored = true;
  PUSH(context, algebra->statements,
       rewrite_statement(&(Rewriter){.graph = graph}, &(Statement){tensor, axes, axes, total, DEFINES, NULL}));
  return true;
}

Statements gather_by_target(Algebra *algebra, Statements statements) {
  return replace_additions(algebra, statements, gather_instead);
}
