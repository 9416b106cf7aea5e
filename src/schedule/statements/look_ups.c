// A subscript from the data that serves many terms of a window, a band or a product is checked once,
// beforehand.
//
//   y[n,t] = sum[u](w[u] * x[at[n], t+u])
//
// becomes a check of at[n] for each n, and a sum whose read only keeps within its axis.
//
// The terms then cannot fail, so other laws may move them and tiles may take them.
#include "schedule/statements/look_ups.h"

#include "schedule/analysis/work.h"

// A check then takes a small share of the time, even with a kernel of its own.
enum { LEAST_WORK = 1 << 22, LEAST_WORK_OF_A_CHECK = 16 };
enum { LEAST_SIDE = 32 };

typedef struct {
  Algebra *algebra;
  Map chosen; // the keys of checks
  Map whole;  // for a tensor, a chosen check of all its elements
} Checker;

static bool checks_data(const Node *node) {
  return node->op == OP_CHECKED && !is_constant(node->args[2], 0) && node->args[0]->op == OP_LOAD;
}

// Its largest value in all the loops that it needs, so that next to nothing is stored.
static Node *over_its_loops(Graph *graph, Node *check) {
  Nodes loops = indices_needed(graph->context, just(graph->context, check));
  for (int i = loops.count - 1; i >= 0; i--)
    check = make_reducer(graph, OP_MAXIMUM, loops.items[i], check, NULL);
  return check;
}

// The checks for tensors with equal axes pass and fail together.
static Node *key_of(Graph *graph, Node *check) {
  Node **args = check->args,
       *extent = args[1]->known && !args[1]->is_capacity ? make_number(graph, args[1]->value) : args[1];
  return over_its_loops(graph, remake(graph, check, (Node *[]){args[0], extent, args[2], make_int(graph, 0)}));
}

static bool checks_all_elements(const Node *check) {
  const Node *read = check->args[0], *extent = check->args[1];
  if (read->free.count != read->count || !are_dense(read->free) || !is_constant(check->args[2], 1) ||
      !extent->known || extent->is_capacity)
    return false;
  for (int axis = 0; axis < read->count; axis++)
    if (read->args[axis]->op != OP_INDEX || known_size(read->args[axis]) != read->tensor->shape[axis])
      return false;
  return true;
}

static void choose(Checker *checker, Node *check, double most) {
  Graph *graph = checker->algebra->graph;
  if (indices_size(graph, indices_needed(graph->context, just(graph->context, check))) > most) return;
  map_visit(graph->context, &checker->chosen, key_of(graph, check));
  if (checks_all_elements(check)) map_put(graph->context, &checker->whole, check->args[0]->tensor, check);
}

static Node *unchecked(Rewriter *rewriter, Node *original) {
  Checker *checker = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!original->has_load) return original;
  Node *node = rewrite_arguments(rewriter, original);
  if (!checks_data(original)) return node;
  Node *extent = original->args[1], *whole = map_get(&checker->whole, original->args[0]->tensor);
  bool is_covered =
      whole && extent->known && !extent->is_capacity && extent->value.integer >= whole->args[1]->value.integer;
  if (!is_covered && original->nesting) return node;
  Node *check = is_covered ? whole : original, *key = key_of(graph, check);
  if (!map_get(&checker->chosen, key)) return node;
  define_once(checker->algebra, "checks", (Nodes){0}, over_its_loops(graph, check), key);
  return safe_subscript(graph, node->args[0], node->args[1]);
}

static bool follows_indices(const Node *node, int least) {
  return !node->has_load && node->free.count >= least;
}

// Whether it shows a window, a band, many pairs or a softmax of products. Other reducers have strategies that
// check as they go, at less cost.
static bool needs_laws(Graph *graph, const Node *node) {
  if (node->op == OP_INDEX) return follows_indices(node->low, 1) || follows_indices(node->high, 1);
  if (node->op == OP_LOGSUMEXP && node->nesting > 1) return true;
  for (int axis = 0; node->op == OP_LOAD && axis < node->count; axis++)
    if (follows_indices(node->args[axis], 2)) return true;
  return node->type == TYPE_REAL && (op_multiplies(node->op) || node->op == OP_SUB) &&
         shorter_side(graph, node) >= LEAST_SIDE;
}

// With those in the terms of reducers, whose indices then have their ranges.
static Nodes opened_nodes(Graph *graph, Nodes roots) {
  Nodes nodes = outer_nodes(graph->context, roots), terms = {0};
  FOR_EACH (node, nodes) {
    Node *index;
    if (op_is_reducer((*node)->op)) PUSH(graph->context, terms, open_reducer(graph, *node, &index));
  }
  return terms.count ? nodes_joined(graph->context, nodes, opened_nodes(graph, terms)) : nodes;
}

Statements check_look_ups_once(Algebra *algebra, Statements statements) {
  Graph *graph = algebra->graph;
  Checker checker = {algebra, {0}, {0}};
  bool is_needed = false;
  FOR_EACH (statement, statements) {
    if (!statement->value->nesting || statement->tensor->scan.number) continue;
    double work = indices_size(graph, statement->indices) * expression_work(graph, statement->value);
    Nodes nodes =
        work >= LEAST_WORK ? opened_nodes(graph, statement_roots(graph->context, statement)) : (Nodes){0};
    FOR_EACH (node, nodes) {
      is_needed |= needs_laws(graph, *node);
      if (checks_data(*node) && !(*node)->nesting) choose(&checker, *node, work / LEAST_WORK_OF_A_CHECK);
    }
  }
  return is_needed && checker.chosen.count ? rewrite_outside_scans(algebra, statements, unchecked, &checker)
                                           : statements;
}
