// The form in which statements reach the strategies, whatever their spelling was.
#include "ir/linear.h"
#include "schedule/analysis/cutoff.h"
#include "schedule/analysis/nearest.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "schedule/statements/running.h"
#include "schedule/statements/tables.h"
#include "schedule/strategies/prefix.h"
#include "transform/lower.h"

// Vectors count much faster in reals than in integers, and exactly up to 2^24. So does a matrix product.
static Node *counted_in_reals(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (node->op != OP_SUM || node->type != TYPE_INT) return node;
  Node *term = open_reducer(graph, node, &index);
  bool counts = (term->op == OP_INT && term->args[0]->type == TYPE_BOOL) ||
                (term->op == OP_IFELSE && is_constant(term->args[1], 1) && is_constant(term->args[2], 0));
  double most = interval_of(graph, int_subtract(graph, index->high, index->low)).most;
  if (!counts || most <= MAX_UNROLLED || !(most <= 0x1p24)) return node;
  Node *condition = term->args[0], **sides = condition->args;
  bool is_product =
      condition->op == OP_AND && has_index_apart(sides[0], sides[1]) && has_index_apart(sides[1], sides[0]);
  if (!is_product && ((const Algebra *)rewriter->state)->is_for_gpu) return node;
  term = is_product ? BINARY(cast(graph, sides[0], TYPE_REAL), MUL, cast(graph, sides[1], TYPE_REAL))
                    : cast(graph, condition, TYPE_REAL);
  return cast(graph, make_reducer(graph, OP_SUM, index, term, NULL), TYPE_INT);
}

typedef struct {
  Scheduler *scheduler;
  Algebra *algebra;
  Map named; // by the reducer, closed over its indices
} Namer;

typedef struct {
  Node *read;
  Nodes indices; // in the order in which they appear in the reducer
} Named;

bool searches_space(Scheduler *scheduler, Node *node) {
  return find_cutoff(scheduler, node, &(Cutoff){0}) ||
         (!op_is_ranked(node->op) && find_nearest(scheduler, node, &(Nearest){0}));
}

// A reducer that looks only at near points becomes a statement of its own, before a law can mix it with others.
static Node *with_named_searches(Rewriter *rewriter, Node *node) {
  Namer *namer = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  if (!searches_space(namer->scheduler, node) || 8 * indices_size(graph, node->free) > namer->algebra->room)
    return rewrite_arguments(rewriter, node);
  Nodes indices = indices_in_order(graph->context, node);
  Node *key = closed_over(graph, node, indices, indices);
  Named *named = map_get(&namer->named, key);
  if (named) return substitute(graph, named->read, named->indices.items, indices.items, indices.count);
  Tensor *near = add_intermediate(namer->scheduler, "near", node->type, node->free);
  PUSH(graph->context, namer->algebra->statements,
       rewrite_statement(&(Rewriter){.graph = graph},
                         &(Statement){near, node->free, node->free, node, false, NULL}));
  named = NEW(graph->context, Named, 1);
  *named = (Named){load_at(graph, near, node->free), indices};
  // The gradients of both sets of points need the same neighbours.
  if (node->op == OP_ARGMIN) map_put(graph->context, &namer->named, key, named);
  return named->read;
}

static Node *with_decays_summed(Rewriter *rewriter, Node *original) {
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original;
  return node->op != OP_SUM || is_running(rewriter->graph, node->free, node)
             ? node
             : sum_with_decay(rewriter->state, node);
}

// Over a range that moves, a sum that is the same for all terms is named. It would keep the products for each
// pair from tiles of their own.
static Node *with_named_constants(Rewriter *rewriter, Node *original) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = original->nesting > 1 ? rewrite_arguments(rewriter, original) : original, *index;
  if (node->op != OP_SUM || node->nesting < 2) return node;
  Node *term = open_reducer(graph, node, &index);
  Nodes inner =
      has_known_range(index) ? (Nodes){0} : outer_reducers(graph->context, just(graph->context, term));
  Rewriter namer = {.graph = graph};
  for (int i = 0; i < inner.count && inner.count > 1; i++) {
    Node *sum = inner.items[i];
    if (sum->free.count == 1 && has_known_range(sum->free.items[0]) &&
        !sum->free.items[0]->low->value.integer && !can_fault(graph->context, just(graph->context, sum)) &&
        8 * indices_size(graph, sum->free) <= algebra->room)
      map_put(graph->context, &namer.done, sum, define_over(algebra, "constant", sum->free, sum));
  }
  return namer.done.count ? make_reducer(graph, OP_SUM, index, rewrite(&namer, term), NULL) : node;
}

static Statement with_laws_applied(Namer *namer, Statement statement) {
  Algebra *algebra = namer->algebra;
  Graph *graph = algebra->graph;
  statement.value = simplify(graph, statement.value);
  // A read such as x[u + (t - u)] would seem to depend on u, and a test that always holds would slow a tile.
  if (statement.value->nesting && !statement.tensor->scan.number)
    statement.value = within_ranges(graph, statement.value);
  statement = split_into_digits(algebra, reduce_by_equal_keys(algebra, statement));
  if (!statement.value->nesting || statement.tensor->scan.number) return statement;
  Node *value = rewrite_with(graph, statement.value, counted_in_reals, algebra);
  value = rewrite_with(graph, value, with_named_searches, namer);
  value = sum_addends_apart(graph, bounds_from_masks(graph, value));
  value = join_sums(graph, order_factors(graph, bounds_of_one_side(graph, value)));
  value = rewrite_with(graph, value, with_named_constants, algebra);
  value = mask_factors(graph, rewrite_with(graph, value, with_decays_summed, algebra));
  value = store_padded_operands(algebra, fix_windows(algebra, straighten_products(algebra, value)));
  statement.value = sum_long_ranges_first(algebra, split_long_windows(algebra, value));
  return statement;
}

Statements normalise_statements(Scheduler *scheduler, Statements statements) {
  Graph *graph = scheduler->graph;
  Algebra algebra = {.program = scheduler->schedule->program,
                     .graph = graph,
                     .real = scheduler->schedule->real,
                     .room = scheduler->room / 2,
                     .is_for_gpu = scheduler->target->is_gpu};
  statements = keep_tiny_exponentials(graph, store_positions(&algebra, statements));
  statements = compute_in_sections(&algebra, split_peaks(&algebra, statements));
  algebra.statements = (Statements){0};
  Namer namer = {scheduler, &algebra, {0}};
  FOR_EACH (original, statements) {
    Statement statement = sum_before_scattering(graph, *original);
    if (!adds_at_computed_position(graph->context, &statement))
      statement = with_laws_applied(&namer, statement);
    PUSH(graph->context, algebra.statements, statement);
  }
  statements = read_from_tables(&algebra, share_gathers(scheduler, algebra.statements));
  statements = turn_tables(&algebra, statements);
  statements = read_running_results(&algebra, share_contractions(scheduler, statements));
  unroll_statements(scheduler, statements);
  return statements;
}
