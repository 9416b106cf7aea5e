// Reducers over the terms whose key equals one from the data, as in a mean by group or a join of two tables:
//
//   y[i] = sum[j if label[j] == wanted[i]](f(x[j], z[i]))
//
// becomes a sort of the keys and of what the terms read with them, and a bisection for each i, which finds a
// run:
//
//   y[i] = sum[first[i] <= r < last[i]](f(sorted_x[r], z[i]))
//
// Terms that depend on i only by a factor are reduced once for each run. Keys that are matched with
// themselves need no bisection.
#include "ir/linear.h"
#include "transform/laws/equalities.h"
#include "transform/laws/exponentials.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

typedef struct {
  Algebra *algebra;
  Op op;
  Node *index, *key, *wanted;
  Node *term;  // without the equality
  Nodes apart; // the indices of `wanted` that the keys lack

  // Once the keys are sorted.
  Node *rank, *order; // an index over them, and a read of the position that each came from
  Node *first, *last; // of the run for `wanted`
  Node *ends;         // of the run of each rank
  Node *place;        // an index over the run for `wanted`
} Join;

static bool read_equality(Join *join, Node *equality, Node *term) {
  Graph *graph = join->algebra->graph;
  int side = depends_on(equality->args[1], join->index);
  Node *key = join->key = equality->args[side], *wanted = join->wanted = equality->args[!side];
  if (equality->nesting || !key->has_load || !wanted->has_load || !depends_on(key, join->index) ||
      depends_on(wanted, join->index))
    return false;
  join->apart = wanted->free;
  FOR_EACH (index, key->free) {
    join->apart = nodes_without(graph->context, join->apart, *index);
  }
  Rewriter holding = {.graph = graph};
  map_put(graph->context, &holding.done, equality, make_bool(graph, true));
  join->term = simplify(graph, rewrite(&holding, term));
  return true;
}

// A tensor with an element for each pair has cost more than the sort could save.
static bool reads_pairs(const Join *join) {
  Nodes nodes = nodes_under(join->algebra->graph->context, join->term);
  FOR_EACH (node, nodes) {
    bool is_pair = ((*node)->op == OP_LOAD || op_is_reducer((*node)->op)) && depends_on(*node, join->index);
    FOR_EACH (index, join->apart) {
      is_pair &= depends_on(*node, *index);
    }
    if (is_pair) return true;
  }
  return false;
}

static bool pays(const Join *join, const Node *reducer) {
  Graph *graph = join->algebra->graph;
  double keys = index_size(graph, join->index), wanted = indices_size(graph, join->apart),
         results = indices_size(graph, reducer->free);
  return are_dense(reducer->free) && reducer->free.count < RICCI_MAX_RANK - 1 &&
         sorting_pays(join->algebra, keys, wanted, keys * results) &&
         16 * results / wanted * keys <= join->algebra->room && !reads_pairs(join);
}

static Node *stored(const Join *join, const char *name, Node *value) {
  return define_once(join->algebra, name, value->free, value, value);
}

static Node *at_rank(const Join *join, Node *node, Node *rank) {
  return substitute_one(join->algebra->graph, node, join->rank, rank);
}

// A CPU finds running extremes of reals several times as fast, and those hold small numbers exactly.
static Node *extreme_rank(const Join *join, Op op, Node *index, Node *rank, Node *bound) {
  Graph *graph = join->algebra->graph;
  Type type = !join->algebra->is_for_gpu && known_size(join->rank) <= 1 << 24 ? TYPE_REAL : TYPE_INT;
  Node *extreme = make_reducer(graph, op, index, cast(graph, at_rank(join, rank, index), type), NULL);
  return cast(graph, make_binary(graph, op == OP_MINIMUM ? OP_MIN : OP_MAX, extreme, cast(graph, bound, type)),
              TYPE_INT);
}

// Two kernels might round one expression differently, so a key that is wanted again is read from memory.
static void store_keys(Join *join) {
  Graph *graph = join->algebra->graph;
  Node *written = join->key, *own = join->apart.items[0];
  Nodes axes = nodes_ending_in(graph->context, written->free, join->index);
  join->key = define_once(join->algebra, "keys", axes, written, written);
  if (known_size(own) <= known_size(join->index) &&
      substitute_one(graph, written, join->index, own) == join->wanted)
    join->wanted = substitute_one(graph, join->key, join->index, own);
}

// Where each key is itself what is wanted, the sort has put it into its run. NULL for any other.
static Node *first_of_own_run(const Join *join, Node *starts) {
  Algebra *algebra = join->algebra;
  Graph *graph = algebra->graph;
  Node *own = join->apart.items[0], *rank = join->rank, *key = join->key;
  if (known_size(own) != known_size(rank) || substitute_one(graph, key, join->index, own) != join->wanted)
    return NULL;
  Tensor *firsts = map_get(&algebra->shared, starts->tensor);
  if (!firsts) {
    Node *earlier = make_index(graph, "r", rank->low, int_offset(graph, rank, 1));
    Node *mark = make_ifelse(graph, BINARY(starts, EQ, rank), rank, rank->low);
    Node *head = stored(join, "heads", extreme_rank(join, OP_MAXIMUM, earlier, mark, rank->low));
    Node *place = substitute_one(graph, key, join->index, join->order);
    firsts = define_intermediate(
        algebra, "first", (Nodes){key->tensor->extents, key->count, 0},
        (Statement){.indices = head->free, .subscripts = {place->args, place->count, 0}, .value = head});
    firsts->stays_stored = true;
    map_put(graph->context, &algebra->shared, starts->tensor, firsts);
  }
  return make_load(graph, firsts, join->wanted->args, key->count);
}

static void find_runs(Join *join) {
  Algebra *algebra = join->algebra;
  Graph *graph = algebra->graph;
  store_keys(join);
  // Reducers that share the keys get this very node, and so share all that follows.
  Node *count = join->key->tensor->extents[join->key->count - 1], *zero = make_int(graph, 0);
  Node *all = make_index(graph, "j", zero, count), *rank = join->rank = make_index(graph, "r", zero, count);
  Node *key = substitute_one(graph, join->key, join->index, all);
  join->order = stored(join, "order", make_reducer(graph, OP_ARGSMALLEST, all, key, rank));
  Node *sorted = stored(join, "sorted", substitute_one(graph, key, all, join->order));
  Node *earlier = at_rank(join, sorted, BINARY(int_offset(graph, rank, -1), MAX, zero));
  Node *starts =
      stored(join, "starts",
             make_ifelse(graph, BINARY(BINARY(rank, GT, zero), AND, BINARY(sorted, EQ, earlier)), count, rank));
  Node *later = make_index(graph, "r", int_offset(graph, rank, 1), count);
  join->ends = stored(join, "ends", extreme_rank(join, OP_MINIMUM, later, starts, count));
  join->ends->tensor->ends_runs = true;
  Node *is_before = BINARY(sorted, LT, join->wanted);
  Nodes axes = nodes_without(graph->context, is_before->free, rank);
  join->first = first_of_own_run(join, starts);
  if (!join->first)
    join->first =
        define_once(algebra, "first", axes,
                    BINARY(count_by_bisection(graph, rank, is_before), MIN, int_offset(graph, count, -1)),
                    closed_over(graph, is_before, just(graph->context, rank), just(graph->context, rank)));
  join->last = stored(join, "last",
                      make_ifelse(graph, BINARY(at_rank(join, sorted, join->first), EQ, join->wanted),
                                  at_rank(join, join->ends, join->first), join->first));
}

// The largest parts of a term that depend on its position, and not on what is wanted, are stored in order.
static Node *in_sorted_order(Rewriter *rewriter, Node *node) {
  const Join *join = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!depends_on(node, join->index)) return node;
  if (node == join->index) return join->order;
  if (node->type == TYPE_BOOL || has_any_of(node, join->apart)) return rewrite_arguments(rewriter, node);
  Node *value = substitute_one(graph, node, join->index, join->order);
  return define_once(join->algebra, "terms", indices_in_order(graph->context, value), value, value);
}

static Node *over_run(Graph *graph, Op op, Node *rank, Node *term) {
  if (op == OP_SUM && is_constant(term, 1)) return cast(graph, BINARY(rank->high, SUB, rank->low), term->type);
  return make_reducer(graph, op, rank, term, NULL);
}

// Moves the factors of a sum's term that do not depend on its position to `outside`. NULL stands for 1.
static Node *without_outer_factors(const Join *join, Node *node, Node **outside) {
  Graph *graph = join->algebra->graph;
  bool is_product =
      node->type == TYPE_REAL && (node->op == OP_MUL || node->op == OP_CHAIN || node->op == OP_DIV);
  for (int side = node->op == OP_DIV; is_product && side < 2 && has_any_of(node, join->apart); side++) {
    if (depends_on(node->args[side], join->index)) continue;
    *outside = make_binary(graph, node->op, *outside, node->args[side]);
    return without_outer_factors(join, node->args[!side], outside);
  }
  return node;
}

// Only a run's first rank is read, but running results take the others along.
static Node *for_each_run(Op op, Node *term, void *state) {
  const Join *join = state;
  Graph *graph = join->algebra->graph;
  Node *rank = make_index(graph, "r", join->rank, join->ends);
  return stored(join, "groups", over_run(graph, op, rank, substitute_one(graph, term, join->place, rank)));
}

static Node *along_run(Join *join, Node *term) {
  return at_rank(join, rewrite_with(join->algebra->graph, term, in_sorted_order, join), join->place);
}

static Node *reduced(Join *join) {
  Graph *graph = join->algebra->graph;
  Node *term = join->term, *hole = make_variable(graph, "sum", term->type), *outside = hole, *results;
  Node *own = join->op == OP_SUM ? without_outer_factors(join, term, &outside) : term;
  Node *has_terms = BINARY(join->first, LT, join->last);
  Exponential split;
  if (!has_any_of(own, join->apart)) {
    results = for_each_run(join->op, along_run(join, own), join);
  } else if (join->op == OP_SUM && split_exponential(graph, own, join->index, join->apart, &split)) {
    split.own = along_run(join, split.own), split.weight = along_run(join, split.weight);
    results = sum_by_running_results(graph, &split, has_terms, for_each_run, join);
  } else {
    return over_run(graph, join->op, join->place, along_run(join, term));
  }
  return make_ifelse(graph, has_terms,
                     substitute_one(graph, outside, hole, at_rank(join, results, join->first)),
                     empty_reduction(graph, join->op, results->type));
}

static Node *by_runs(Join *join, const Node *range, Node *neutral) {
  Graph *graph = join->algebra->graph;
  find_runs(join);
  join->place = make_index(graph, "r", join->first, join->last);
  Node *result = reduced(join);
  if (!op_gives_position(join->op)) return result;
  // Where nothing beats the terms of other keys, the very first one wins.
  Node *rank = stored(join, "winners", BINARY(result, MAX, join->first));
  Node *wins =
      BINARY(BINARY(join->first, LT, join->last), AND,
             BINARY(substitute_one(graph, along_run(join, join->term), join->place, rank), NE, neutral));
  return make_ifelse(graph, wins, at_rank(join, join->order, rank),
                     make_ifelse(graph, BINARY(range->low, LT, range->high), range->low, make_int(graph, -1)));
}

// A range that depends on other indices becomes a condition on all that the index can be.
static Node *over_whole_range(Graph *graph, Node **index, Node *term, Node *neutral) {
  Node *part = *index;
  if (are_dense(just(graph->context, part))) return term;
  *index = box_of(graph, part, term);
  if (!*index || (*index)->high->is_capacity) return NULL;
  return make_ifelse(graph, make_is_in_range(graph, *index, part), substitute_one(graph, term, part, *index),
                     neutral);
}

static Node *joined(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original;
  if (!has_running_form(node->op)) return node;
  Join join = {.algebra = rewriter->state, .op = node->op};
  Node *term = open_reducer(graph, node, &join.index), *neutral = neutral_term(graph, node->op, term->type);
  if (!equalities_in(graph, term, neutral).count || can_fault(graph->context, just(graph->context, node)))
    return node;
  const Node *range = join.index;
  term = over_whole_range(graph, &join.index, term, neutral);
  Nodes equalities = term ? equalities_in(graph, term, neutral) : (Nodes){0};
  FOR_EACH (equality, equalities) {
    if (read_equality(&join, *equality, term) && pays(&join, node)) return by_runs(&join, range, neutral);
  }
  return node;
}

Statement reduce_by_equal_keys(Algebra *algebra, Statement statement) {
  if (statement.tensor->scan.number) return statement;
  Rewriter rewriter = {algebra->graph, joined, algebra, {0}};
  statement.value = rewrite(&rewriter, statement.value);
  statement.condition = rewrite(&rewriter, statement.condition);
  statement.subscripts = nodes_without(algebra->graph->context, statement.subscripts, NULL);
  FOR_EACH (subscript, statement.subscripts) {
    *subscript = rewrite(&rewriter, *subscript);
  }
  return statement;
}
