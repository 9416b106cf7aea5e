// An index that is divided by a number is two indices, along which its reads are plain. So a flat axis costs no
// more than the axes that it stands for:
//
//   sum[p](x[div(p, 49), p % 49] * w[p])    becomes    sum[q, r < 49](x[q, r] * w[49 * q + r])
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"
#include "transform/naming.h"

// The values of so short a digit are written out, so what is left of a division by it is constant.
enum { SHORT_DIGIT = 4 };
// Strategies add indices of their own.
enum { MOST_INDICES = RICCI_MAX_RANK - 4 };

static bool is_fixed_integer(const Node *node) {
  return node->known && !node->is_capacity && node->type == TYPE_INT;
}

static bool is_division(const Node *node) {
  return (node->op == OP_MOD || node->op == OP_FLOOR_DIV) && node->type == TYPE_INT && node->free.count &&
         !node->args[0]->has_load && is_fixed_integer(node->args[1]) && node->args[1]->value.integer > 1;
}

// Sizes that equal the radix become that number, since only a number cancels.
static Node *with_plain_radix(Rewriter *rewriter, Node *node) {
  const Node *radix = rewriter->state;
  if (!node->known) return rewrite_arguments(rewriter, node);
  return is_fixed_integer(node) && equals_constant(radix, node) ? rewriter->state : node;
}

typedef struct {
  Node *quotient, *remainder;
} Digits;

static Digits digits_of(Graph *graph, const Node *index, int64_t radix) {
  return (Digits){counting(graph, index->name, known_size(index) / radix),
                  make_index(graph, index->name, index->low, make_int(graph, radix))};
}

static Node *in_digits(Graph *graph, Node *node, Node *index, Digits digits) {
  if (!node || !depends_on(node, index)) return node;
  Node *radix = digits.remainder->high;
  node = substitute_one(graph, node, index,
                        int_combine(graph, digits.remainder, radix->value.integer, digits.quotient));
  return within_ranges(graph, rewrite_with(graph, node, with_plain_radix, radix));
}

// The largest number by which the subscripts divide the index, and its range too; 0 if there is none.
static int64_t radix_of(Graph *graph, Nodes subscripts, Node *index) {
  if (!are_dense(just(graph->context, index))) return 0;
  Nodes nodes = nodes_under_all(graph->context, subscripts);
  int64_t largest = 0;
  FOR_EACH (node, nodes) {
    if (!is_division(*node) || (*node)->free.count > 1 || !depends_on(*node, index)) continue;
    int64_t radix = (*node)->args[1]->value.integer;
    if (radix <= largest || radix >= known_size(index) || known_size(index) % radix) continue;
    Digits digits = digits_of(graph, index, radix);
    Linear left = linear_of(graph, in_digits(graph, *node, index, digits));
    bool is_plain = true;
    FOR_EACH (term, left.terms) {
      is_plain &=
          term->atom->op == OP_INDEX || (radix <= SHORT_DIGIT && !depends_on(term->atom, digits.quotient));
    }
    if (is_plain) largest = radix;
  }
  return largest;
}

// The same for the reads in a value. An index that bounds another or is compared with it stays whole, for the
// laws that look for that.
static int64_t radix_of_reads(Graph *graph, Node *value, Node *index, bool has_reducers) {
  Nodes nodes = nodes_under(graph->context, value), subscripts = {0};
  FOR_EACH (item, nodes) {
    Node *node = *item;
    if (!depends_on(node, index)) continue;
    if (op_is_reducer(node->op) &&
        (depends_on(node->args[ARG_LOW], index) || depends_on(node->args[ARG_HIGH], index)))
      return 0;
    if (has_reducers && node->type != TYPE_INT && !node->has_load && node->free.count > 1) return 0;
    if (node->op == OP_LOAD) PUSH(graph->context, subscripts, node);
  }
  return radix_of(graph, subscripts, index);
}

static Node *with_split_reducers(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!merges_with_itself(node->op)) return node;
  Node *term = open_reducer(graph, node, &index);
  int64_t radix = radix_of_reads(graph, term, index, true);
  if (!radix) return node;
  Digits digits = digits_of(graph, index, radix);
  term = make_reducer(graph, node->op, digits.remainder, in_digits(graph, term, index, digits), NULL);
  return rewrite(rewriter, make_reducer(graph, node->op, digits.quotient, term, NULL));
}

static bool divides(Context *context, Nodes roots) {
  Nodes nodes = nodes_under_all(context, roots);
  FOR_EACH (node, nodes) {
    if (is_division(*node)) return true;
  }
  return false;
}

static Statement with_digits_at(Graph *graph, Statement whole, int at, int64_t radix) {
  Context *context = graph->context;
  Node *index = whole.indices.items[at];
  Digits digits = digits_of(graph, index, radix);
  Statement split = {.tensor = whole.tensor,
                     .value = in_digits(graph, whole.value, index, digits),
                     .accumulates = whole.accumulates,
                     .condition = in_digits(graph, whole.condition, index, digits)};
  FOR_EACH (other, whole.indices) {
    if (*other == index) PUSH(context, split.indices, digits.quotient);
    PUSH(context, split.indices, *other == index ? digits.remainder : *other);
  }
  FOR_EACH (subscript, whole.subscripts) {
    PUSH(context, split.subscripts, in_digits(graph, *subscript, index, digits));
  }
  return split;
}

static Statement with_split_indices(Graph *graph, Statement statement, bool by_targets) {
  for (int at = 0; at < statement.indices.count && statement.indices.count < MOST_INDICES;) {
    Node *index = statement.indices.items[at];
    int64_t radix = by_targets ? radix_of(graph, statement.subscripts, index)
                               : radix_of_reads(graph, statement.value, index, statement.value->nesting);
    FOR_EACH (other, statement.indices) {
      if (depends_on((*other)->low, index) || depends_on((*other)->high, index)) radix = 0;
    }
    if (radix) statement = with_digits_at(graph, statement, at, radix);
    at += !radix;
  }
  return statement;
}

Statement split_by_targets(Graph *graph, Statement additions) {
  return with_split_indices(graph, additions, true);
}

Statement split_into_digits(const Algebra *algebra, Statement statement) {
  Graph *graph = algebra->graph;
  if (statement.tensor->scan.number || !divides(graph->context, just(graph->context, statement.value)))
    return statement;
  statement.value = within_ranges(graph, statement.value);
  // A GPU has to divide for each index of a map anyway, and a `+=` keeps the loops that it was planned for.
  if (!statement.value->nesting && (algebra->is_for_gpu || statement.accumulates)) return statement;
  statement = with_split_indices(graph, statement, false);
  statement.value = rewrite_with(graph, statement.value, with_split_reducers, NULL);
  return statement;
}

static Node *named_by_quotients(Rewriter *rewriter, Node *node) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!node->nesting) return node;
  Nodes coarse = {0}, quotients = {0};
  Node *shorter = op_is_reducer(node->op) && are_dense(node->free)
                      ? over_quotients(graph, node, &coarse, &quotients)
                      : node;
  if (!coarse.count || shorter->free.count > RICCI_MAX_RANK ||
      8 * indices_size(graph, shorter->free) > algebra->room)
    return rewrite_arguments(rewriter, node);
  Node *read = name_over(algebra, "coarse", shorter->free, rewrite_arguments(rewriter, shorter));
  return substitute(graph, read, coarse.items, quotients.items, coarse.count);
}

Statements name_coarse_reducers(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, named_by_quotients, algebra);
}
