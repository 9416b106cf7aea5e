// Short reducers are written out, so that the lanes of a vector are free for another index.
//
//   sum[k < 3](x[i,k])   becomes   x[i,0] + x[i,1] + x[i,2]
//
// A product of two large matrices stays whole if a tile will be quicker: where it is stored anyway, and where
// it leads to a second product, as the scores of attention do.
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/problems/groups.h"
#include "schedule/scheduler.h"
#include "transform/lower.h"

enum { MAX_UNROLLED_NODES = 400, MOST_TESTED_TERMS = 8 };
// Of a stored product; of an inner one and the columns of the second together.
enum { LEAST_STORED_TERMS = 9, LEAST_NESTED_TERMS = 12, LEAST_SECOND_COLUMNS = 4 };

// The same where a CPU has to store the inner one.
enum { LEAST_TERMS_WITHOUT_STRIPS = 20 };

// A range that moves within a few places takes them all, with a test for each term. Running results stay.
static Node *over_its_box(Graph *graph, Node *reducer) {
  Node *index, *term = open_reducer(graph, reducer, &index);
  if (has_known_range(index) || reducer->type != TYPE_REAL || term->nesting ||
      is_running(graph, reducer->free, reducer) || can_fault(graph->context, just(graph->context, reducer)))
    return reducer;
  Node *box = box_of(graph, index, term);
  if (!box || box->high->is_capacity || known_size(box) > MOST_TESTED_TERMS) return reducer;
  Node *counts = make_is_in_range(graph, box, index);
  term = make_ifelse(graph, counts, substitute_one(graph, term, index, box),
                     empty_reduction(graph, reducer->op, TYPE_REAL));
  return make_reducer(graph, reducer->op, box, term, NULL);
}

static Node *written_out(Graph *graph, Node *node) {
  if (merges_with_itself(node->op) && node->op != OP_LOGSUMEXP) node = over_its_box(graph, node);
  if (!op_is_reducer(node->op) || op_is_ranked(node->op) || node->op == OP_LOGSUMEXP ||
      !node->args[ARG_LOW]->known || !node->args[ARG_HIGH]->known)
    return node;
  int64_t low = node->args[ARG_LOW]->value.integer, count = node->args[ARG_HIGH]->value.integer - low;
  if (count < 1 || count > MAX_UNROLLED) return node;
  Nodes inner = nodes_under(graph->context, node->args[ARG_BODY]);
  int64_t copied = 0;
  FOR_EACH (part, inner) {
    if (!depends_on(*part, canonical_index(graph, node->tag))) continue;
    if (op_is_reducer((*part)->op) && count > 1) return node;
    copied += count;
  }
  if (copied > MAX_UNROLLED_NODES) return node;
  FoldState state = {{reducer_body_at(graph, node, make_int(graph, low)), make_int(graph, low)}};
  for (int64_t at = low + 1; at < low + count; at++) {
    Node *position = make_int(graph, at);
    state = fold_step(graph, node->op, state, reducer_body_at(graph, node, position), position);
  }
  return state.parts[op_gives_position(node->op)];
}

static Node *unrolled(Rewriter *rewriter, Node *node) {
  return node->nesting ? written_out(rewriter->graph, rewrite_arguments(rewriter, node)) : node;
}

static Node *unrolled_around_products(Rewriter *rewriter, Node *original) {
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original;
  return is_short_product(rewriter->graph, node) ? node : written_out(rewriter->graph, node);
}

Node *unroll_reducers(Graph *graph, Node *node) {
  return simplify(graph, rewrite_with(graph, node, unrolled, NULL));
}

// Whether a term reads a matrix with further columns. A derivative's reads of the product's own operands do not
// count, so that both passes come to the same answer.
static bool has_second_matrix(Graph *graph, Node *term, const Node *index, Node *product, double least_terms) {
  Context *context = graph->context;
  Nodes nodes = outer_nodes(context, just(context, term)), operands = nodes_under(context, product);
  Map own = {0};
  FOR_EACH (operand, operands) {
    if ((*operand)->op == OP_LOAD && term->op == OP_CHAIN) map_visit(context, &own, (*operand)->tensor);
  }
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || !depends_on(*read, index) || map_get(&own, (*read)->tensor)) continue;
    double columns = size_apart(graph, *read, product);
    if (columns >= LEAST_SECOND_COLUMNS && columns + term_count(graph, product) >= least_terms) return true;
  }
  return false;
}

static bool nests_short_products(Graph *graph, Node *value, double least_terms) {
  Context *context = graph->context;
  Nodes reducers = value->nesting > 1 ? outer_reducers(context, just(context, value)) : (Nodes){0};
  FOR_EACH (reducer, reducers) {
    Node *index, *term = open_reducer(graph, *reducer, &index);
    Nodes inner = outer_reducers(context, just(context, term));
    double terms = 0;
    FOR_EACH (product, inner) {
      if (!depends_on(*product, index) || !is_short_product(graph, *product)) continue;
      // Rows with ranges of their own share no reads in a loop.
      if (!has_known_range(index) && term_count(graph, *product) >= least_terms) return true;
      if ((*reducer)->op != OP_SUM) continue;
      bool is_second = terms > 0;
      terms += term_count(graph, *product);
      if ((is_second && terms >= least_terms) || has_second_matrix(graph, term, index, *product, least_terms))
        return true;
    }
    if (nests_short_products(graph, term, least_terms)) return true;
  }
  return false;
}

typedef struct {
  bool has_pins, are_nested; // anywhere in the program
  bool is_for_gpu;
} Survey;

// A pinned value may be stored in one pass and written out in the other, so only those of derivatives are free.
static void keep_stored_products(Rewriter *rewriter, Nodes nodes) {
  Graph *graph = rewriter->graph;
  const Survey *survey = rewriter->state;
  FOR_EACH (product, nodes) {
    if (is_short_product(graph, *product) && term_count(graph, *product) >= LEAST_STORED_TERMS &&
        (!survey->has_pins || (*product)->args[ARG_BODY]->op == OP_CHAIN))
      map_put(graph->context, &rewriter->done, *product, *product);
  }
}

// A factor of a further product is stored too.
static Node *unrolled_unless_factor(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  const Survey *survey = rewriter->state;
  if (!node->nesting || (survey->is_for_gpu && !survey->has_pins && sums_looked_up_rows(graph, node)))
    return node;
  if (node->op != OP_SUM || !op_multiplies(node->args[ARG_BODY]->op)) return unrolled(rewriter, node);
  Node *index, *term = open_reducer(graph, node, &index);
  if (!has_known_range(index)) return unrolled(rewriter, node);
  if (shorter_side(graph, term) >= LEAST_STORED_TERMS)
    keep_stored_products(rewriter, (Nodes){term->args, 2, 0});
  return written_out(graph, make_reducer(graph, OP_SUM, index, rewrite(rewriter, term), NULL));
}

static Node *unrolled_unless_stored(Graph *graph, Node *value, Survey *survey) {
  Rewriter rewriter = {graph, unrolled_unless_factor, survey, {0}};
  keep_stored_products(&rewriter, outer_reducers(graph->context, just(graph->context, value)));
  return rewrite(&rewriter, value);
}

static Node *unrolled_root(Rewriter *rewriter, Node *root) {
  Survey *survey = rewriter->state;
  Graph *graph = rewriter->graph;
  root = group_depths(graph, root);
  return simplify(graph, survey->are_nested ? rewrite_with(graph, root, unrolled_around_products, NULL)
                                            : unrolled_unless_stored(graph, root, survey));
}

void unroll_statements(Scheduler *scheduler, Statements statements) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Survey survey = {.is_for_gpu = scheduler->target->is_gpu};
  FOR_EACH (statement, statements) {
    survey.has_pins |= has_operation(context, just(context, statement->value), OP_PINNED);
    if (survey.are_nested || statement->tensor->scan.number || statement->value->nesting < 2) continue;
    bool is_stored = !scheduler->target->is_gpu && !suits_strips(scheduler, statement->value);
    survey.are_nested = nests_short_products(graph, statement->value,
                                             is_stored ? LEAST_TERMS_WITHOUT_STRIPS : LEAST_NESTED_TERMS);
  }
  FOR_EACH (statement, statements) {
    // A scan first looks for its products.
    if (statement->tensor->scan.number || searches_space(scheduler, statement->value)) continue;
    if (statement->accumulates)
      rewrite_roots(graph, statement, unrolled_root, &survey);
    else
      statement->value = rewrite_with(graph, statement->value, unrolled_root, &survey);
  }
}
