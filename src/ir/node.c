#include "ir/node.h"

#include <math.h>
#include <string.h>

#include "base/map.h"
#include "base/text.h"
#include "ir/rows.h"

int nodes_find(const Nodes *nodes, const Node *node) {
  for (int i = 0; i < nodes->count; i++)
    if (nodes->items[i] == node) return i;
  return -1;
}

int nodes_add(Context *context, Nodes *nodes, Node *node) {
  int position = nodes_find(nodes, node);
  if (position >= 0) return position;
  PUSH(context, *nodes, node);
  return nodes->count - 1;
}

Nodes nodes_without(Context *context, Nodes nodes, const Node *removed) {
  Nodes kept = {0};
  FOR_EACH (node, nodes) {
    if (*node != removed) PUSH(context, kept, *node);
  }
  return kept;
}

Nodes nodes_joined(Context *context, Nodes first, Nodes second) {
  Nodes both = nodes_without(context, first, NULL);
  FOR_EACH (node, second) {
    PUSH(context, both, *node);
  }
  return both;
}

Nodes nodes_with(Context *context, Nodes nodes, Node *added) {
  return nodes_joined(context, nodes, (Nodes){&added, 1, 1});
}

Nodes nodes_ending_in(Context *context, Nodes nodes, Node *last) {
  return nodes_with(context, nodes_without(context, nodes, last), last);
}

Nodes just(Context *context, Node *node) { return node ? nodes_with(context, (Nodes){0}, node) : (Nodes){0}; }

static uint64_t hash_of(const Node *key, Node *const *args) {
  uint64_t fields[] = {key->op, key->type, (uint64_t)key->tag, (uintptr_t)key->tensor};
  return hash_bytes(hash_bytes(0, fields, sizeof fields), args, sizeof(Node *) * (size_t)key->count);
}

static bool matches(const Node *node, const Node *key, Node *const *args) {
  if (node->hash != key->hash || node->op != key->op || node->type != key->type || node->tag != key->tag ||
      node->tensor != key->tensor || node->count != key->count)
    return false;
  return key->count == 0 || memcmp(node->args, args, sizeof(Node *) * (size_t)key->count) == 0;
}

static void grow_table(Graph *graph) {
  size_t capacity = graph->capacity ? 4 * graph->capacity : 256;
  Node **table = NEW(graph->context, Node *, capacity);
  for (size_t i = 0; i < graph->capacity; i++) {
    if (!graph->table[i]) continue;
    size_t at = graph->table[i]->hash;
    while (table[at & (capacity - 1)]) at++;
    table[at & (capacity - 1)] = graph->table[i];
  }
  graph->table = table;
  graph->capacity = capacity;
}

static bool binds(const Node *reducer, const Node *index) {
  return op_is_reducer(reducer->op) && index->op == OP_INDEX && index->tag == reducer->tag;
}

static void collect_free(Context *context, Node *node) {
  Nodes *set = &node->free;
  if (node->op == OP_INDEX || (node->op == OP_VARIABLE && !node->known)) PUSH(context, *set, node);
  for (int i = 0; i < node->count; i++) {
    FOR_EACH (index, node->args[i]->free) {
      if ((i == ARG_BODY && binds(node, *index)) || nodes_find(set, *index) >= 0) continue;
      PUSH(context, *set, *index);
      for (int at = set->count - 1; at > 0 && set->items[at - 1]->id > (*index)->id; at--) {
        set->items[at] = set->items[at - 1];
        set->items[at - 1] = *index;
      }
    }
  }
}

// The analyzer cannot see that a node has as many arguments as the table of operations says.
// NOLINTBEGIN(clang-analyzer-core.NullDereference)
static Node *intern(Graph *graph, Node *key, Node *const *args) {
  if (2 * (size_t)graph->count >= graph->capacity) grow_table(graph);
  key->hash = hash_of(key, args);
  size_t at = key->hash & (graph->capacity - 1);
  for (; graph->table[at]; at = (at + 1) & (graph->capacity - 1))
    if (matches(graph->table[at], key, args)) return graph->table[at];
  Node *node = allocate(graph->context, sizeof(Node) + sizeof(Node *) * (size_t)key->count);
  *node = *key;
  node->id = ++graph->count;
  node->has_load = key->op == OP_LOAD || key->op == OP_ROW_SIZE;
  node->nesting = op_is_reducer(key->op) ? (int)key->tag : 0;
  for (int i = 0; i < key->count; i++) {
    node->args[i] = args[i];
    node->depth = (int)larger(node->depth, args[i]->depth + 1);
    node->nesting = (int)larger(node->nesting, args[i]->nesting);
    node->has_load |= args[i]->has_load;
    node->is_capacity |= args[i]->is_capacity;
  }
  if (node->depth > MAX_DEPTH)
    fail(graph->context, RICCI_ERROR_FORMULA,
         "an expression is more than %d operations deep: split it into several statements", MAX_DEPTH);
  collect_free(graph->context, node);
  return graph->table[at] = node;
}

static Node *make_constant(Graph *graph, Type type, Number value) {
  return intern(graph,
                &(Node){.op = OP_CONSTANT, .type = type, .tag = value.integer, .known = true, .value = value},
                NULL);
}

Node *make_number(Graph *graph, Number value) {
  return make_constant(graph, value.is_real ? TYPE_REAL : TYPE_INT, value);
}
Node *make_int(Graph *graph, int64_t value) { return make_number(graph, integer_number(value)); }
Node *make_real(Graph *graph, double value) { return make_number(graph, real_number(value)); }
Node *make_bool(Graph *graph, bool value) { return make_constant(graph, TYPE_BOOL, integer_number(value)); }

// Negative, since canonical indices have the positive tags.
static int64_t unique_tag(const Graph *graph) { return -1 - (int64_t)graph->count; }

Node *make_index(Graph *graph, const char *name, Node *low, Node *high) {
  Node key = {
      .op = OP_INDEX, .type = TYPE_INT, .tag = unique_tag(graph), .name = name, .low = low, .high = high};
  return intern(graph, &key, NULL);
}

Node *canonical_index(Graph *graph, int64_t number) {
  return intern(graph, &(Node){.op = OP_INDEX, .type = TYPE_INT, .tag = number}, NULL);
}

Node *make_variable(Graph *graph, const char *name, Type type) {
  return intern(graph, &(Node){.op = OP_VARIABLE, .type = type, .tag = unique_tag(graph), .name = name}, NULL);
}

Node *make_parameter(Graph *graph, int64_t value) {
  Node key = {.op = OP_VARIABLE, .type = TYPE_INT, .tag = unique_tag(graph), .known = true};
  key.value = integer_number(value);
  return intern(graph, &key, NULL);
}

Node *make_size(Graph *graph, Tensor *tensor, int axis) {
  Node key = {.op = OP_SIZE, .type = TYPE_INT, .tag = axis, .tensor = tensor, .known = tensor->is_bound};
  key.value = integer_number(tensor->shape[axis]);
  key.is_capacity = tensor->is_capacity;
  return intern(graph, &key, NULL);
}

Node *make_row_size(Graph *graph, Tensor *tensor, int axis, Node *const *subscripts) {
  Node key = {.op = OP_ROW_SIZE, .type = TYPE_INT, .count = axis, .tag = axis, .tensor = tensor};
  int64_t positions[RICCI_MAX_RANK];
  key.known = tensor->rows != NULL;
  for (int i = 0; i < axis; i++) {
    key.known &= subscripts[i]->known && subscripts[i]->type != TYPE_REAL;
    positions[i] = subscripts[i]->value.integer;
  }
  if (key.known) key.value = integer_number(row_length(tensor, axis, positions));
  key.known &= key.value.integer >= 0;
  if (key.known) tensor->rows->is_measured = true;
  return intern(graph, &key, subscripts);
}

Node *make_load(Graph *graph, Tensor *tensor, Node *const *subscripts, int count) {
  Node key = {.op = OP_LOAD, .type = tensor->type, .count = count, .tensor = tensor};
  key.known = tensor->known;
  key.value = tensor->value;
  return intern(graph, &key, subscripts);
}

static Type result_type(Op op, Node *const *operands, int count) {
  static const Type fixed[] = {[GIVES_REAL] = TYPE_REAL, [GIVES_INT] = TYPE_INT, [GIVES_BOOL] = TYPE_BOOL};
  if (operations[op].gives != GIVES_WIDEST) return fixed[operations[op].gives];
  Type type = TYPE_INT;
  for (int i = op == OP_IFELSE; i < count; i++)
    if (operands[i]->type > type) type = operands[i]->type;
  return type;
}

Node *make_op(Graph *graph, Op op, Node *const *args) {
  Node key = {.op = op, .count = operations[op].arity, .known = op != OP_CHECKED && !op_is_for_complex(op)};
  key.type = result_type(op, args, key.count);
  if (op == OP_IFELSE && key.type == TYPE_REAL && args[2]->op == OP_FILLER)
    return make_ifelse(graph, args[0], args[1], args[2]->args[0]);
  Number operands[4];
  for (int i = 0; i < key.count; i++) {
    key.known &= args[i]->known;
    operands[i] = args[i]->value;
  }
  if (key.known) key.value = op_apply(op, operands);
  if (op == OP_NEG && args[0]->op == OP_CONSTANT) return make_number(graph, key.value);
  return intern(graph, &key, args);
}

Node *make_unary(Graph *graph, Op op, Node *a) { return make_op(graph, op, (Node *[4]){a}); }
Node *make_binary(Graph *graph, Op op, Node *a, Node *b) { return make_op(graph, op, (Node *[4]){a, b}); }
Node *make_ifelse(Graph *graph, Node *condition, Node *taken, Node *otherwise) {
  return make_op(graph, OP_IFELSE, (Node *[4]){condition, taken, otherwise});
}

Node *make_is_finite(Graph *graph, Node *value) {
  return BINARY(make_unary(graph, OP_ABS, value), LT, make_real(graph, INFINITY));
}

Node *make_is_in_range(Graph *graph, Node *place, const Node *index) {
  return BINARY(BINARY(index->low, LE, place), AND, BINARY(place, LT, index->high));
}

static Node *intern_reducer(Graph *graph, Op op, int64_t number, const char *name, Node *const *args) {
  Node key = {
      .op = op, .type = result_type(op, args, 1), .count = operations[op].arity, .tag = number, .name = name};
  return intern(graph, &key, args);
}

Node *make_reducer(Graph *graph, Op op, Node *index, Node *body, Node *rank) {
  int number = body->nesting + 1;
  body = substitute_one(graph, body, index, canonical_index(graph, number));
  return intern_reducer(graph, op, number, index->name, (Node *[]){body, index->low, index->high, rank});
}

Node *remake(Graph *graph, const Node *node, Node *const *args) {
  if (node->op == OP_LOAD) return make_load(graph, node->tensor, args, node->count);
  if (node->op == OP_ROW_SIZE) return make_row_size(graph, node->tensor, node->count, args);
  if (op_is_reducer(node->op)) return intern_reducer(graph, node->op, node->tag, node->name, args);
  return make_op(graph, node->op, args);
}

Node *reducer_body_at(Graph *graph, Node *reducer, Node *value) {
  return substitute_one(graph, reducer->args[ARG_BODY], canonical_index(graph, reducer->tag), value);
}

Node *open_reducer(Graph *graph, Node *reducer, Node **index) {
  *index = make_index(graph, reducer->name, reducer->args[ARG_LOW], reducer->args[ARG_HIGH]);
  return reducer_body_at(graph, reducer, *index);
}

typedef struct {
  Graph *graph;
  Node *const *from, *const *to;
  int count;
  Map done;
} Substitution;

static Node *apply(Substitution *substitution, Node *node) {
  bool affected = false;
  for (int i = 0; i < substitution->count; i++) {
    if (node == substitution->from[i]) return substitution->to[i];
    affected |= depends_on(node, substitution->from[i]);
  }
  Node *result = affected ? map_get(&substitution->done, node) : node;
  if (result) return result;
  Node *args[RICCI_MAX_RANK] = {0};
  for (int i = 0; i < node->count; i++) {
    // Canonical indices are only ever replaced one at a time, and a reducer that binds the same one shadows it.
    bool shadowed = i == ARG_BODY && binds(node, substitution->from[0]);
    args[i] = shadowed ? node->args[i] : apply(substitution, node->args[i]);
  }
  result = remake(substitution->graph, node, args);
  map_put(substitution->graph->context, &substitution->done, node, result);
  return result;
}

// NOLINTEND(clang-analyzer-core.NullDereference)

Node *substitute(Graph *graph, Node *node, Node *const *from, Node *const *to, int count) {
  return apply(&(Substitution){graph, from, to, count, {0}}, node);
}

Node *substitute_one(Graph *graph, Node *node, Node *from, Node *to) {
  return substitute(graph, node, &from, &to, 1);
}
