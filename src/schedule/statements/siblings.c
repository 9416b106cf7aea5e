// Long sums that multiply the same large tensor, such as the gradients of a layer's weights and bias, become
// one product. Their other factors are first stored side by side.
#include "ir/linear.h"
#include "ir/scan.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { LEAST_DEPTH = 1024, LEAST_ROWS = 64, COLUMN_MULTIPLE = 8 };

// sum[depth](shared[depth, rows] * own[depth, column]), or the sum of `shared` alone.
typedef struct {
  Statement *statement;
  Node *reducer, *depth, *shared, *own, *column;
  Op op;
  bool is_taken;
} Sibling;
typedef LIST(Sibling) Siblings;

static bool is_whole_tensor(const Node *read, const Node *depth) {
  if (read->op != OP_LOAD || read->count < 2 || read->args[0] != depth || read->free.count != read->count)
    return false;
  for (int axis = 1; axis < read->count; axis++) {
    const Node *index = read->args[axis];
    if (!has_known_range(index) || !is_constant(index->low, 0) ||
        known_size(index) != read->tensor->shape[axis])
      return false;
  }
  return true;
}

static int64_t row_count(const Sibling *sibling) {
  return (int64_t)tensor_elements(sibling->shared->tensor) / sibling->shared->tensor->shape[0];
}

static bool match_sibling(Graph *graph, Sibling *sibling) {
  Node *reducer = sibling->reducer;
  if (reducer->op != OP_SUM || reducer->type != TYPE_REAL || reducer->args[ARG_BODY]->nesting) return false;
  Node *term = sibling->shared = open_reducer(graph, reducer, &sibling->depth);
  if (!has_known_range(sibling->depth) || !is_constant(sibling->depth->low, 0) ||
      known_size(sibling->depth) < LEAST_DEPTH)
    return false;
  sibling->op = term->op;
  if (term->op == OP_MUL || term->op == OP_CHAIN) {
    sibling->shared = term->args[0];
    sibling->own = term->args[1];
    Nodes others = nodes_without(graph->context, sibling->own->free, sibling->depth);
    if (others.count != 1) return false;
    sibling->column = others.items[0];
    if (depends_on(sibling->shared, sibling->column) || !has_known_range(sibling->column) ||
        !is_constant(sibling->column->low, 0) || sibling->column->high->is_capacity)
      return false;
  }
  return is_whole_tensor(sibling->shared, sibling->depth) && row_count(sibling) >= LEAST_ROWS;
}

static Siblings find_siblings(Graph *graph, Statements statements) {
  Siblings siblings = {0};
  FOR_EACH (statement, statements) {
    if (time_index(statement)) continue;
    Nodes reducers = outer_reducers(graph->context, just(graph->context, statement->value));
    FOR_EACH (reducer, reducers) {
      Sibling sibling = {.statement = statement, .reducer = *reducer};
      if (match_sibling(graph, &sibling)) PUSH(graph->context, siblings, sibling);
    }
  }
  return siblings;
}

typedef struct {
  LIST(Sibling *) members;
  Op op;
  int64_t columns;
} Family;

// Those that can be computed where the first is. `unfinished` has the tensors that are stored from there on.
static Family family_of(Context *context, Siblings siblings, const Sibling *first, const Map *unfinished) {
  Family family = {.op = OP_LOAD};
  FOR_EACH (other, siblings) {
    if (other < first || other->is_taken || other->shared->tensor != first->shared->tensor ||
        other->depth->high != first->depth->high)
      continue;
    if (other->own && ((family.op != OP_LOAD && family.op != other->op) ||
                       reads_from(nodes_under(context, other->own), unfinished)))
      continue;
    family.op = other->own ? other->op : family.op;
    family.columns += other->own ? known_size(other->column) : 1;
    PUSH(context, family.members, other);
  }
  return family;
}

static Statement store_factor(Graph *graph, Tensor *factors, const Sibling *member, int64_t first,
                              int64_t count) {
  Node *zero = make_int(graph, 0);
  Node *indices[] = {
      make_index(graph, member->depth->name, zero, member->depth->high),
      make_index(graph, "column", zero, member->own ? member->column->high : make_parameter(graph, count))};
  Node *value = member->own
                    ? substitute(graph, member->own, (Node *[]){member->depth, member->column}, indices, 2)
                    : make_real(graph, 1);
  Nodes row = just(graph->context, indices[0]);
  return (Statement){
      factors,
      nodes_with(graph->context, row, indices[1]),
      nodes_with(graph->context, row, int_combine(graph, indices[1], 1, make_parameter(graph, first))),
      value,
      false,
      NULL};
}

static Nodes rows_and_column(Context *context, Node *shared, Node *column) {
  return nodes_with(context, (Nodes){shared->args + 1, shared->count - 1, 0}, column);
}

static void join_family(Scheduler *scheduler, const Family *family, Statements *joined) {
  Graph *graph = scheduler->graph;
  Context *context = scheduler->context;
  const Sibling *first = family->members.items[0];
  bool has_ones = false;
  FOR_EACH (member, family->members) {
    has_ones |= !(*member)->own;
  }
  // More ones cost nothing, and align the rows.
  int64_t columns = has_ones ? round_up(family->columns, COLUMN_MULTIPLE) : family->columns, next = 0;
  Node *column = make_index(graph, "column", make_int(graph, 0), make_parameter(graph, columns));
  Nodes axes = nodes_with(context, just(context, first->depth), column),
        indices = rows_and_column(context, first->shared, column);
  Tensor *factors = add_intermediate(scheduler, "factors", TYPE_REAL, axes);
  Tensor *sums = add_intermediate(scheduler, "sums", TYPE_REAL, indices);
  factors->stays_stored = sums->stays_stored = true;
  Node *term = make_binary(graph, family->op, first->shared, load_at(graph, factors, axes));
  Statement product = {sums,  indices, indices, make_reducer(graph, OP_SUM, first->depth, term, NULL),
                       false, NULL};
  for (int pass = 0; pass < 2; pass++) {
    FOR_EACH (item, family->members) {
      Sibling *member = *item;
      if ((member->own == NULL) != pass) continue;
      int64_t count = member->own ? known_size(member->column) : columns - next;
      if (count) PUSH(context, *joined, store_factor(graph, factors, member, next, count));
      Node *place = member->own ? int_combine(graph, member->column, 1, make_parameter(graph, next))
                                : make_parameter(graph, columns - 1);
      Rewriter rewriter = {.graph = graph};
      map_put(context, &rewriter.done, member->reducer,
              load_at(graph, sums, rows_and_column(context, member->shared, place)));
      member->statement->value = rewrite(&rewriter, member->statement->value);
      member->is_taken = true;
      next += count;
    }
  }
  PUSH(context, *joined, rewrite_statement(&(Rewriter){.graph = graph}, &product));
}

bool join_siblings(Scheduler *scheduler, Statements *statements) {
  Context *context = scheduler->context;
  Siblings siblings = find_siblings(scheduler->graph, *statements);
  Statements joined = {0};
  Sibling *next = siblings.items;
  FOR_EACH (statement, *statements) {
    for (; next && next < siblings.items + siblings.count && next->statement == statement; next++) {
      Map unfinished = {0};
      for (const Statement *later = statement; later < statements->items + statements->count; later++)
        note_targets(context, later, &unfinished);
      Family family = next->is_taken ? (Family){0} : family_of(context, siblings, next, &unfinished);
      // Storing the factors must cost less than the reads that it saves.
      bool pays = family.members.count > 1 && family.op != OP_LOAD &&
                  (family.members.count - 1) * row_count(next) >= 2 * family.columns &&
                  8 * (double)family.columns * (double)known_size(next->depth) <= scheduler->room / 4;
      if (pays) join_family(scheduler, &family, &joined);
    }
    PUSH(context, joined, *statement);
  }
  bool has_joined = joined.count > statements->count;
  *statements = joined;
  return has_joined;
}
