// A `+=` whose targets wrap around is unrolled onto a line, from which each target reads its own terms.
//
//   g[(i - 1) % 100] += e[i]   for i < 102   becomes   line[p] = e[p]
//                                                      g[r] = sum[lap < 2](line[(r + 1) % 100 + 100 * lap])
//
// where the last lap stops at the end of the line. How many laps there are is known only with the sizes.
#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"
#include "transform/transpose.h"

// A line, or a circle, may have so many places for each one that receives a term.
enum { SPARSEST_LINE = 2, MAX_REMAINDERS = 16 };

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

// The innermost one in the subscripts, or NULL.
static Node *find_remainder(Context *context, Nodes subscripts) {
  Nodes nodes = nodes_under_all(context, subscripts);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_MOD && (*node)->free.count) return *node;
  }
  return NULL;
}

// `line` is a read at `place`, which is 0 where the number that wraps around is `first`.
static Node *sum_of_laps(Graph *graph, Node *line, Node *place, int64_t first, Node *remainder) {
  Node *modulus = remainder->high;
  int64_t length = known_size(place), size = known_size(remainder), laps = divide_up(length, size);
  Node *at = first % size ? BINARY(int_offset(graph, remainder, -first), MOD, modulus) : remainder;
  Node *lap = laps > 1 ? make_index(graph, "lap", place->low, make_int(graph, laps)) : NULL;
  if (lap) at = int_combine(graph, at, size, lap);
  Node *term = with_safe_reads(graph, substitute_one(graph, line, place, at), remainder);
  if (length % size) term = make_ifelse(graph, BINARY(at, LT, place->high), term, make_real(graph, 0));
  return lap ? make_reducer(graph, OP_SUM, lap, term, NULL) : term;
}

// Puts one loop over the values of the remainder in place of the loops that it depends on.
static bool unroll_remainder(Algebra *algebra, Statement *additions, Node *remainder) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Node *modulus = remainder->args[1];
  Interval span = interval_of(graph, remainder->args[0]);
  double length = span.most - span.least + 1, most = SPARSEST_LINE * indices_size(graph, remainder->free);
  if (remainder->type != TYPE_INT || !modulus->known || modulus->is_capacity || span.is_capacity ||
      !(length <= most) || modulus->value.integer < 1 || (double)modulus->value.integer > most)
    return false;
  Node *place = counting(graph, "p", (int64_t)length), *around = make_index(graph, "r", place->low, modulus);
  Nodes axes = {0}, extents = {0}, subscripts = {0};
  Statement onto_line = {.indices = remainder->free, .value = additions->value};
  FOR_EACH (index, additions->indices) {
    nodes_add(context, &axes, depends_on(remainder, *index) ? place : *index);
  }
  Rewriter rewriter = {.graph = graph};
  map_put(context, &rewriter.done, remainder, around);
  FOR_EACH (subscript, additions->subscripts) {
    Node *rewritten = rewrite(&rewriter, *subscript);
    FOR_EACH (index, remainder->free) {
      if (depends_on(rewritten, *index)) return false;
    }
    PUSH(context, subscripts, rewritten);
  }
  // The other loops stay as they are, so the transposition is that of one axis.
  PUSH(context, extents, place->high);
  onto_line.tensor = add_laid_out_tensor(algebra->program, "line", TYPE_REAL, extents, algebra->real);
  onto_line.subscripts = just(context, int_offset(graph, remainder->args[0], -(int64_t)span.least));
  Node *line = received(graph, &onto_line, just(context, place));
  if (!line) return false;
  Node *laps = sum_of_laps(graph, name_over(algebra, "line", axes, line), place, (int64_t)span.least, around);
  axes = nodes_without(context, axes, NULL);
  axes.items[nodes_find(&axes, place)] = around;
  *additions =
      (Statement){additions->tensor, axes, subscripts, name_over(algebra, "laps", axes, laps), ADDS, NULL};
  return true;
}

// What each place of the tensor receives, or NULL.
static Node *unrolled_additions(Algebra *algebra, Statement additions, Nodes axes) {
  Graph *graph = algebra->graph;
  if (additions.condition)
    additions.value = make_ifelse(graph, additions.condition, additions.value, make_real(graph, 0));
  additions.value = name_over(algebra, "terms", additions.indices, additions.value);
  for (int count = 0; count < MAX_REMAINDERS; count++) {
    Node *remainder = find_remainder(graph->context, additions.subscripts);
    if (!remainder) return received(graph, &additions, axes);
    if (!unroll_remainder(algebra, &additions, remainder)) break;
  }
  return NULL;
}

static bool wraps_around(Context *context, const Statement *statement) {
  FOR_EACH (subscript, statement->subscripts) {
    if ((*subscript)->has_load) return false;
  }
  return find_remainder(context, statement->subscripts) && !can_fault(context, statement->subscripts);
}

static bool read_instead(Algebra *algebra, const Statement *statement) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Tensor *tensor = statement->tensor;
  if (statement->accumulates != ADDS || tensor->type != TYPE_REAL || tensor->scan.number || tensor->rows ||
      !are_dense(statement->indices) || statement->indices.count > RICCI_MAX_RANK ||
      !wraps_around(context, statement) || !tensor_elements(tensor))
    return false;
  Statement *start = plain_start(algebra, tensor);
  if (!start) return false;
  int count = algebra->statements.count;
  Node *total = unrolled_additions(algebra, *statement, start->indices);
  if (!total) {
    algebra->statements.count = count;
    return false;
  }
  Statement whole = take_statement(algebra, plain_start(algebra, tensor));
  whole.value = is_constant(whole.value, 0) ? total : BINARY(whole.value, ADD, total);
  PUSH(context, algebra->statements, whole);
  return true;
}

static bool goes_before(Context *context, const Statement *later, const Statement *earlier) {
  return later->tensor == earlier->tensor && later->accumulates == ADDS && earlier->accumulates == ADDS &&
         !later->tensor->scan.number && wraps_around(context, later) && !wraps_around(context, earlier);
}

Statements unroll_remainders(Algebra *algebra, Statements statements) {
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
