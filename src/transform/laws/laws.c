#include "transform/laws/laws.h"

#include <math.h>

#include "ir/layout.h"

// A sort, or a bisection, takes about as long as so many terms for each key or query.
enum { LEAST_KEYS = 512, LEAST_QUERIES = 512 };
// Without the sort, a GPU's bisection takes about as long as so many terms.
enum { LEAST_GPU_KEYS = 64 };
// A GPU visits so many pairs in the time that it takes to launch a sort's kernels.
enum { LEAST_GPU_PAIRS = 1 << 28 };

Tensor *define_intermediate(Algebra *algebra, const char *name, Nodes extents, Statement definition) {
  definition.tensor =
      add_laid_out_tensor(algebra->program, name, definition.value->type, extents, algebra->real);
  PUSH(algebra->graph->context, algebra->statements,
       rewrite_statement(&(Rewriter){.graph = algebra->graph}, &definition));
  return definition.tensor;
}

Node *without_guard(Node *node) {
  bool is_guard = node->op == OP_IFELSE && node->args[0]->op == OP_EQ &&
                  node->args[0]->args[0] == node->args[2] && is_constant(node->args[0]->args[1], -INFINITY) &&
                  is_constant(node->args[1], 0);
  return is_guard ? node->args[2] : node;
}

Statements rewrite_outside_scans(Algebra *algebra, Statements statements, Node *(*visit)(Rewriter *, Node *),
                                 void *state) {
  algebra->statements = (Statements){0};
  FOR_EACH (original, statements) {
    Statement statement = *original;
    if (!statement.tensor->scan.number) rewrite_roots(algebra->graph, &statement, visit, state);
    PUSH(algebra->graph->context, algebra->statements, statement);
  }
  return algebra->statements;
}

Statement *plain_start(const Algebra *algebra, const Tensor *tensor) {
  Statement *last = NULL;
  FOR_EACH (statement, algebra->statements) {
    // No definition moves into a pass.
    if (statement->tensor->is_counter) last = NULL;
    if (statement->tensor == tensor) last = statement;
  }
  return last && !last->accumulates && last->indices.count == tensor->rank && are_dense(last->indices) ? last
                                                                                                       : NULL;
}

Statement take_statement(Algebra *algebra, Statement *found) {
  Statement taken = *found;
  for (algebra->statements.count--; found < algebra->statements.items + algebra->statements.count; found++)
    found[0] = found[1];
  return taken;
}

bool adds_to_a_plain_start(const Algebra *algebra, const Statement *statement) {
  const Tensor *tensor = statement->tensor;
  return statement->accumulates == ADDS && tensor->type == TYPE_REAL && !tensor->scan.number && !tensor->rows &&
         tensor_elements(tensor) > 0 && plain_start(algebra, tensor);
}

void add_to_start(Algebra *algebra, const Tensor *tensor, Node *total) {
  Graph *graph = algebra->graph;
  Statement whole = take_statement(algebra, plain_start(algebra, tensor));
  whole.value = is_constant(whole.value, 0) ? total : BINARY(whole.value, ADD, total);
  PUSH(graph->context, algebra->statements, whole);
}

Statements replace_additions(Algebra *algebra, Statements statements,
                             bool (*replace)(Algebra *, const Statement *)) {
  algebra->statements = (Statements){0};
  FOR_EACH (statement, statements) {
    bool is_replaced = replace(algebra, statement);
    if (statement->accumulates) statement->tensor->is_accumulated = !is_replaced;
    if (!is_replaced) PUSH(algebra->graph->context, algebra->statements, *statement);
  }
  return algebra->statements;
}

Node *name_over(Algebra *algebra, const char *name, Nodes indices, Node *value) {
  Nodes extents = {0};
  FOR_EACH (index, indices) {
    PUSH(algebra->graph->context, extents, (*index)->high);
  }
  Tensor *tensor = define_intermediate(algebra, name, extents,
                                       (Statement){.indices = indices, .subscripts = indices, .value = value});
  return load_at(algebra->graph, tensor, indices);
}

Node *define_over(Algebra *algebra, const char *name, Nodes indices, Node *value) {
  Node *read = name_over(algebra, name, indices, value);
  read->tensor->stays_stored = true;
  return read;
}

// What an earlier law has stored may come later in the program.
static bool is_defined_so_far(const Algebra *algebra, const Tensor *tensor) {
  for (int at = algebra->statements.count - 1; at >= 0; at--)
    if (algebra->statements.items[at].tensor == tensor) return true;
  return false;
}

Node *define_once(Algebra *algebra, const char *name, Nodes indices, Node *value, Node *key) {
  Graph *graph = algebra->graph;
  key = closed_over(graph, key, indices, indices);
  Tensor *tensor = map_get(&algebra->shared, key);
  if (!tensor || !is_defined_so_far(algebra, tensor))
    tensor = define_over(algebra, name, indices, value)->tensor;
  map_put(graph->context, &algebra->shared, key, tensor);
  return load_at(graph, tensor, indices);
}

Node *chain_of(Graph *graph, Node *a, Node *b) {
  return a && b ? make_binary(graph, OP_CHAIN, a, b) : a ? a : b;
}

Node *counting(Graph *graph, const char *name, int64_t count) {
  return make_index(graph, name, make_int(graph, 0), make_parameter(graph, count));
}

Node *count_by_bisection(Graph *graph, Node *index, Node *condition) {
  // The lengths are arguments, so that other sizes mostly share the code.
  Node *passed = make_int(graph, 0);
  for (int64_t left = known_size(index) + 1; left > 1; left -= left / 2) {
    Node *trial = make_binary(graph, OP_ADD, passed, make_parameter(graph, left / 2));
    passed = make_ifelse(
        graph, substitute_one(graph, condition, index, make_binary(graph, OP_SUB, trial, make_int(graph, 1))),
        trial, passed);
  }
  return passed;
}

bool sorting_pays(const Algebra *algebra, double keys, double queries, double pairs) {
  bool has_keys =
      keys >= LEAST_KEYS || (algebra->is_for_gpu && keys >= LEAST_GPU_KEYS && queries >= keys * keys);
  return has_keys && queries >= LEAST_QUERIES && (!algebra->is_for_gpu || pairs >= LEAST_GPU_PAIRS);
}

bool are_dense(Nodes indices) {
  FOR_EACH (index, indices) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0) || (*index)->high->is_capacity) return false;
  }
  return true;
}

bool equals_constant(const Node *node, const Node *number) {
  bool are_integers = node->type != TYPE_REAL && number->type != TYPE_REAL;
  return node->op == OP_CONSTANT && (are_integers ? node->value.integer == number->value.integer
                                                  : number_real(node->value) == number_real(number->value));
}

bool is_same_place(const Node *a, const Node *b) {
  return a == b ||
         (a->op == OP_CHECKED && b->op == OP_CHECKED && a->args[0] == b->args[0] && a->args[1]->known &&
          b->args[1]->known && a->args[1]->value.integer == b->args[1]->value.integer);
}
