// Rows that are added into a tensor are sorted by their target, and gathered.
//
//   g[at[n], f] += w[n] * x[n,f]
//
// becomes
//
//   g[t,f] = sum[start[t] <= p < start[t+1]](sorted_w[p] * x[sorted_n[p], f])
//
// Each target is then written once, where the additions would read and write a float64 for each term. So that
// a target with most of the rows does not keep one thread busy, each aligned run of its rows is
// summed beforehand, and so are the runs of those sums.

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/keyed_rows.h"
#include "transform/lower.h"

// A CPU's additions are quick while their targets stay in the cache. A GPU's are atomic.
enum { LEAST_CPU_WIDTH = 64, LEAST_GPU_WIDTH = 12, LEAST_ELEMENTS = 1 << 22 };
enum { BYTES_FOR_EACH_ROW = 48, MOST_TABLES = 4, RUN = 64 };
// A target with no more rows takes them one by one. Among such targets, most threads of a pass over runs would
// idle.
enum { MOST_SINGLE_ROWS = 3 * RUN };

typedef struct {
  Algebra *algebra;
  KeyedRows keyed;
  Nodes owners;          // the indices that stand for themselves in the target
  Node *any, *place;     // an index over the sorted rows, and the place of a row among them
  Node *target, *starts; // an index over the keys, and a read of where the rows of a key start
  Nodes values, reads;   // what each row brings along, and variables for those of the row at `any`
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

static Node *in_sorted_order(Gather *gather, Node *value) {
  Graph *graph = gather->algebra->graph;
  PUSH(graph->context, gather->values, value);
  PUSH(graph->context, gather->reads, make_variable(graph, "sorted", value->type));
  return gather->reads.items[gather->reads.count - 1];
}

// A read at `any`, and at the `fields`, of a table that has the value of each row. Its integers are positions.
static Node *sorted_table(const Gather *gather, Node *value, Nodes fields) {
  Graph *graph = gather->algebra->graph;
  Context *context = graph->context;
  Nodes axes = nodes_joined(context, just(context, gather->any), fields), extents = {0};
  FOR_EACH (axis, axes) {
    PUSH(context, extents, (*axis)->high);
  }
  Tensor *table =
      define_intermediate(gather->algebra, "sorted", extents,
                          (Statement){.indices = nodes_joined(context, gather->keyed.rows, fields),
                                      .subscripts = nodes_joined(context, just(context, gather->place), fields),
                                      .value = value});
  table->stays_stored = true;
  if (value->type == TYPE_INT) table->dtype = DTYPE_I32;
  return load_at(graph, table, axes);
}

// A GPU's scattered stores cost the same for one number as for several. So the values of a row lie side by
// side, if real numbers hold its positions exactly.
static bool fit_one_record(const Gather *gather) {
  bool fits =
      gather->algebra->is_for_gpu && gather->values.count > 1 && gather->keyed.rows.count < RICCI_MAX_RANK;
  FOR_EACH (value, gather->values) {
    fits &= (*value)->type == TYPE_REAL || gather->algebra->real == DTYPE_F64 ||
            interval_of(gather->algebra->graph, *value).most <= 0x1p24;
  }
  return fits;
}

// Sorts the values, and puts reads of them into the term.
static Node *with_sorted_reads(const Gather *gather, Node *term) {
  Graph *graph = gather->algebra->graph;
  Nodes values = gather->values, reads = {0};
  Node *field = make_index(graph, "field", make_int(graph, 0), make_int(graph, values.count)), *record = NULL;
  if (fit_one_record(gather)) {
    record = cast(graph, values.items[0], TYPE_REAL);
    for (int i = 1; i < values.count; i++)
      record = make_ifelse(graph, BINARY(field, EQ, make_int(graph, i)),
                           cast(graph, values.items[i], TYPE_REAL), record);
    record = sorted_table(gather, record, just(graph->context, field));
  }
  for (int i = 0; i < values.count; i++) {
    Node *read = record ? substitute_one(graph, record, field, make_int(graph, i))
                        : sorted_table(gather, values.items[i], (Nodes){0});
    PUSH(graph->context, reads, read->type == values.items[i]->type ? read : make_unary(graph, OP_INT, read));
  }
  return substitute(graph, term, gather->reads.items, reads.items, reads.count);
}

// Sorts what depends on the rows alone, so that a term finds its row of a matrix with one read. Under a branch,
// only an index is sure to have a value.
static Node *from_sorted_rows(Rewriter *rewriter, Node *node) {
  Gather *gather = rewriter->state;
  Graph *graph = rewriter->graph;
  const KeyedRows *keyed = &gather->keyed;
  int others = without_rows(graph->context, keyed, node->free).count;
  if (is_same_place(node, keyed->key)) return gather->target;
  if (others == node->free.count) return node;
  if (node->op == OP_INDEX) return in_sorted_order(gather, node);
  bool is_position =
      node->op == OP_CHECKED && node->args[1]->known && node->args[1]->value.integer <= INT32_MAX;
  if (!others && gather->tables < MOST_TABLES && (is_position || node->type == TYPE_REAL)) {
    gather->tables++;
    Node *zero = is_position ? make_int(graph, 0) : make_real(graph, 0);
    return in_sorted_order(gather, keyed->condition ? make_ifelse(graph, keyed->condition, node, zero) : node);
  }
  int tables = gather->tables;
  bool branches = is_choice(node);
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
  return substitute_one(graph, gather->starts, gather->keyed.group, target);
}

static Node *are_many(Graph *graph, Node *low, Node *high) {
  return BINARY(BINARY(high, SUB, low), GT, make_int(graph, MOST_SINGLE_ROWS));
}

// The sum of each run of the term along `index`. For a run of rows, it is 0 unless one target has them and many
// more.
static Node *sums_of_runs(Gather *gather, Node *term, Node *index, Node *run) {
  Graph *graph = gather->algebra->graph;
  Node *first = times(graph, run, RUN), *end = int_offset(graph, first, RUN);
  if (index == gather->any) {
    Node *lower = counting(graph, "g", gather->keyed.keys - 1);
    Node *owner = define_over(
        gather->algebra, "owners", just(graph->context, run),
        count_by_bisection(graph, lower, BINARY(start_of(gather, int_offset(graph, lower, 1)), LE, first)));
    Node *last = start_of(gather, int_offset(graph, owner, 1));
    Node *is_needed = BINARY(BINARY(end, LE, last), AND, are_many(graph, start_of(gather, owner), last));
    end = BINARY(end, MIN, make_ifelse(graph, is_needed, end, first));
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
       *end_run = make_ifelse(graph, are_many(graph, low, high), BINARY(high, FLOOR_DIV, size), first_run);
  // One loop takes the terms before those runs and after them.
  Node *skipped = times(graph, BINARY(end_run, SUB, first_run), RUN);
  Node *edge = make_index(graph, "p", low,
                          BINARY(BINARY(high, SUB, skipped), MIN, int_offset(graph, low, MOST_SINGLE_ROWS)));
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
  return sum_of_target(gather, with_sorted_reads(gather, rewrite_with(graph, value, from_sorted_rows, gather)),
                       gather->any, start_of(gather, gather->target),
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
