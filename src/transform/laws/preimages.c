// A `+=` whose targets follow from its indices alone becomes reads: each target sums the terms that reach it.
// Indices that are divided become their digits first. What then still folds a subscript, as a remainder, a
// clamp or `abs` does, is undone by way of a line on which its argument is the place:
//
//   g[(i - 1) % 100] += e[i]   for i < 102   becomes   line[p] = e[p]
//                                                      g[r] = sum[lap < 2](line[(r + 1) % 100 + 100 * lap])
//
// where the last lap stops at the end of the line. How many laps there are is known only with the sizes.
#include <stdlib.h>

#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"
#include "transform/transpose.h"

// A line, or a circle, may have so many places for each one that receives a term.
enum { SPARSEST_LINE = 2, MAX_FOLDS = 16, LONGEST_WINDOW = 64 };

// A transposition gives a whole 0 outside its guards.
static Node *with_real_zeros(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op != OP_IFELSE || node->type != TYPE_REAL) return node;
  return make_ifelse(rewriter->graph, node->args[0], node->args[1],
                     cast(rewriter->graph, node->args[2], TYPE_REAL));
}

// What the place at `axes` of the tensor receives from the additions. NULL if that takes a scatter.
static Node *received(Graph *graph, const Statement *additions, Nodes axes) {
  const Enclosure *enclosure = NULL;
  FOR_EACH (index, additions->indices) {
    Enclosure *inner = NEW(graph->context, Enclosure, 1);
    *inner = (Enclosure){enclosure, *index, NULL};
    enclosure = inner;
  }
  Node *total = NULL, *target = load_at(graph, additions->tensor, additions->subscripts);
  if (!transpose_as_read(graph, enclosure, target, additions->value, axes, &total)) return NULL;
  FOR_EACH (axis, axes) {
    total = with_safe_reads(graph, total, *axis);
  }
  return rewrite_with(graph, total, with_real_zeros, NULL);
}

// The argument that moves, if the node takes several values of that to one.
static Node *folded_in(const Node *node) {
  bool folds = node->op == OP_MOD || node->op == OP_FLOOR_DIV || node->op == OP_ABS || node->op == OP_MIN ||
               node->op == OP_MAX;
  return folds && node->free.count ? node->args[!node->args[0]->free.count] : NULL;
}

// The innermost one in the subscripts, or NULL.
static Node *find_fold(Context *context, Nodes subscripts) {
  Nodes nodes = nodes_under_all(context, subscripts);
  FOR_EACH (node, nodes) {
    if (folded_in(*node)) return *node;
  }
  return NULL;
}

// `read` takes the line at `place`, which is 0 where the argument of the fold is `first`.
typedef struct {
  Graph *graph;
  Node *read, *place;
  int64_t first;
} Line;

static Node *line_at(const Line *line, Node *at, const Node *index) {
  Graph *graph = line->graph;
  Node *term = with_safe_reads(graph, substitute_one(graph, line->read, line->place, at), index);
  Node *is_inside = BINARY(BINARY(at, GE, line->place->low), AND, BINARY(at, LT, line->place->high));
  return within_ranges(graph, make_ifelse(graph, is_inside, term, make_real(graph, 0)));
}

static Node *sum_of_places(const Line *line, int64_t low, int64_t count, int64_t step, Node *start) {
  Graph *graph = line->graph;
  Node *lap = count > 1 ? make_index(graph, "lap", line->place->low, make_int(graph, count)) : line->place->low;
  Node *at = int_combine(graph, int_offset(graph, start, low), step, lap);
  Node *term = line_at(line, at, start->free.count ? start->free.items[0] : lap);
  return count > 1 ? make_reducer(graph, OP_SUM, lap, term, NULL) : term;
}

// The sum over the places at which the fold has that value. `number` is its other argument.
static Node *sum_of_preimage(const Line *line, Op op, Node *number, Node *value) {
  Graph *graph = line->graph;
  int64_t length = known_size(line->place), first = line->first, n = number->value.integer;
  Node *origin = line->place->low, *zero = make_real(graph, 0);
  if (op == OP_MOD)
    return sum_of_places(line, 0, divide_up(length, n), n,
                         first % n ? BINARY(int_offset(graph, value, -first), MOD, number) : value);
  if (op == OP_FLOOR_DIV) return sum_of_places(line, -first, n, 1, int_combine(graph, origin, n, value));
  Node *own = sum_of_places(line, -first, 1, 1, value);
  if (op == OP_ABS) {
    Node *mirrored = sum_of_places(line, -first, 1, 1, int_subtract(graph, origin, value));
    return BINARY(own, ADD, make_ifelse(graph, BINARY(value, GT, origin), mirrored, zero));
  }
  int64_t low = op == OP_MAX ? 0 : larger(0, n - first + 1),
          high = op == OP_MAX ? smaller(length, n - first) : length;
  if (low >= high) return own;
  Node *clamped = sum_of_places(line, 0, high - low, 1, op == OP_MAX ? origin : make_parameter(graph, low));
  return BINARY(own, ADD, make_ifelse(graph, BINARY(value, EQ, number), clamped, zero));
}

// Sums along the diagonals of two long indices would keep the products in their terms from a tile.
static bool has_long_diagonals(const Node *fold) {
  int long_indices = 0;
  FOR_EACH (index, fold->free) {
    long_indices += known_size(*index) > LONGEST_WINDOW;
  }
  return long_indices > 1;
}

// Puts one loop over the values of the fold in place of the loops that it depends on.
static bool undo_fold(Algebra *algebra, Statement *additions, Node *fold) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Node *argument = folded_in(fold),
       *number = fold->op == OP_ABS ? make_int(graph, 0) : fold->args[argument == fold->args[0]];
  bool divides = fold->op == OP_MOD || fold->op == OP_FLOOR_DIV;
  if (fold->type != TYPE_INT || has_long_diagonals(fold) || !number->known || number->is_capacity ||
      llabs(number->value.integer) > INT32_MAX ||
      (divides && (argument != fold->args[0] || number->value.integer < 1)))
    return false;
  Interval span = interval_of(graph, argument), values = interval_of(graph, fold);
  if (fold->op == OP_MOD) values = (Interval){0, number_real(number->value) - 1, false};
  double length = span.most - span.least + 1, most = SPARSEST_LINE * indices_size(graph, fold->free);
  if (span.is_capacity || !(length <= most) || (divides && number_real(number->value) > most)) return false;
  Node *place = counting(graph, "p", (int64_t)length),
       *around = fold->op == OP_MOD ? make_index(graph, "r", place->low, number)
                                    : counting(graph, "r", (int64_t)(values.most - values.least) + 1),
       *value = int_offset(graph, around, (int64_t)values.least);
  Nodes axes = {0}, extents = {0}, subscripts = {0};
  Statement onto_line = {.indices = fold->free, .value = additions->value};
  FOR_EACH (index, additions->indices) {
    nodes_add(context, &axes, depends_on(fold, *index) ? place : *index);
  }
  Rewriter rewriter = {.graph = graph};
  map_put(context, &rewriter.done, fold, value);
  FOR_EACH (subscript, additions->subscripts) {
    Node *rewritten = rewrite(&rewriter, *subscript);
    if (has_any_of(rewritten, fold->free)) return false;
    PUSH(context, subscripts, rewritten);
  }
  // The other loops stay as they are, so the transposition is that of one axis.
  PUSH(context, extents, place->high);
  onto_line.tensor = add_laid_out_tensor(algebra->program, "line", TYPE_REAL, extents, algebra->real);
  onto_line.subscripts = just(context, int_offset(graph, argument, -(int64_t)span.least));
  Node *line = received(graph, &onto_line, just(context, place));
  if (!line) return false;
  Node *laps =
      sum_of_preimage(&(Line){graph, name_over(algebra, "line", axes, line), place, (int64_t)span.least},
                      fold->op, number, value);
  axes = nodes_without(context, axes, NULL);
  axes.items[nodes_find(&axes, place)] = around;
  *additions =
      (Statement){additions->tensor, axes, subscripts, name_over(algebra, "laps", axes, laps), ADDS, NULL};
  return true;
}

// The side of a product that is a size, if the other moves; or else -1.
static int size_factor(const Node *node) {
  for (int side = 0; side < 2 && node->op == OP_MUL && node->type == TYPE_INT && node->free.count; side++)
    if (node->args[side]->known && !node->args[side]->is_capacity && node->args[side]->op != OP_CONSTANT)
      return side;
  return -1;
}

// A subscript is linear only in numbers.
static Node *with_plain_factors(Rewriter *rewriter, Node *original) {
  Node *node = original->known ? original : rewrite_arguments(rewriter, original);
  int side = size_factor(node);
  if (side < 0) return node;
  return make_binary(rewriter->graph, OP_MUL, make_number(rewriter->graph, node->args[side]->value),
                     node->args[!side]);
}

// What each place of the tensor receives, or NULL.
static Node *as_reads(Algebra *algebra, Statement additions, Nodes axes) {
  Graph *graph = algebra->graph;
  Nodes subscripts = {0};
  FOR_EACH (subscript, additions.subscripts) {
    // The condition leaves out the terms that fail such a check.
    Node *unchecked = (*subscript)->op == OP_CHECKED ? (*subscript)->args[0] : *subscript;
    PUSH(graph->context, subscripts,
         within_ranges(graph, rewrite_with(graph, unchecked, with_plain_factors, NULL)));
  }
  additions.subscripts = subscripts;
  additions = split_by_targets(graph, additions);
  if (additions.condition)
    additions.value = make_ifelse(graph, additions.condition, additions.value, make_real(graph, 0));
  additions.value = name_over(algebra, "terms", additions.indices, additions.value);
  for (int count = 0; count < MAX_FOLDS; count++) {
    Node *fold = find_fold(graph->context, additions.subscripts);
    if (!fold) return received(graph, &additions, axes);
    if (!undo_fold(algebra, &additions, fold)) break;
  }
  return NULL;
}

// Whether the targets follow from the indices, and only the sizes tell which terms reach each.
static bool waited_for_sizes(Context *context, const Statement *statement) {
  Nodes nodes = nodes_under_all(context, statement->subscripts);
  bool has_waited = false;
  FOR_EACH (node, nodes) {
    if ((*node)->tensor && !(*node)->known) return false;
    has_waited |= folded_in(*node) || size_factor(*node) >= 0;
  }
  FOR_EACH (subscript, statement->subscripts) {
    has_waited |= (*subscript)->free.count > 2;
  }
  return has_waited && !can_fault(context, statement->subscripts);
}

static bool read_instead(Algebra *algebra, const Statement *statement) {
  Graph *graph = algebra->graph;
  if (!adds_to_a_plain_start(algebra, statement) || !are_dense(statement->indices) ||
      statement->indices.count > RICCI_MAX_RANK || !waited_for_sizes(graph->context, statement))
    return false;
  int count = algebra->statements.count;
  Node *total = as_reads(algebra, sum_before_scattering(graph, *statement),
                         plain_start(algebra, statement->tensor)->indices);
  if (total)
    add_to_start(algebra, statement->tensor, total);
  else
    algebra->statements.count = count;
  return total;
}

static bool goes_before(Context *context, const Statement *later, const Statement *earlier) {
  return later->tensor == earlier->tensor && later->accumulates == ADDS && earlier->accumulates == ADDS &&
         !later->tensor->scan.number && waited_for_sizes(context, later) && !waited_for_sizes(context, earlier);
}

Statements read_preimages(Algebra *algebra, Statements statements) {
  Context *context = algebra->graph->context;
  // Only what follows the definition can join it.
  Statements ordered = {0};
  FOR_EACH (statement, statements) {
    PUSH(context, ordered, *statement);
    for (int at = ordered.count - 1; at > 0 && goes_before(context, statement, &ordered.items[at - 1]); at--) {
      ordered.items[at] = ordered.items[at - 1];
      ordered.items[at - 1] = *statement;
    }
  }
  return replace_additions(algebra, ordered, read_instead);
}
