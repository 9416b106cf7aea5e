// Rows that look up the same matrix are brought together, as a mixture of experts needs.
//
//   y[n,o] = sum[f](x[n,f] * W[e[n],o,f])
//
// becomes a counting sort of the rows into blocks that each have one key, a batch of matrix products
//
//   t[b,r,o] = sum[f](x[row[b,r],f] * W[key[b],o,f])
//
// and a read of t at the place of each row. The gradient of W, a `+=` at those keys, first sums over each
// block.
#include <math.h>

#include "ir/linear.h"
#include "transform/laws/laws.h"

#define BINARY(a, op, b) make_binary(graph, OP_##op, a, b)

// The last block of each key is partly empty, and each block packs its matrix anew.
enum { BLOCKS_FOR_EACH_KEY = 6, LEAST_BLOCK = 48, LARGEST_BLOCK = 192 };
// The sort visits each pair of a row and a key.
enum { LEAST_SIDE = 24, ELEMENTS_FOR_EACH_KEY = 64, LEAST_WORK = 1 << 21 };

typedef struct {
  Node *key, *condition; // the latter leaves rows out
  Nodes rows;            // the indices that these depend on
  int64_t keys, block_size, block_count;

  Node *block, *within; // indices
  Node *place, *filled; // of a row among all blocks; the rows that a block has
  Nodes sources;        // the rows' indices at a place
  Node *block_key;
} Sorting;

static Node *counting(Graph *graph, const char *name, int64_t count) {
  return make_index(graph, name, make_int(graph, 0), make_parameter(graph, count));
}

// Whether the sort repays itself, for a matrix with such sides. It sizes the blocks.
static bool plan_blocks(const Algebra *algebra, Sorting *sorting, double width, double depth, double stored) {
  double rows = indices_size(algebra->graph, sorting->rows), keys = (double)sorting->keys;
  int64_t size = round_up((int64_t)(rows / keys / BLOCKS_FOR_EACH_KEY) + 1, LEAST_BLOCK);
  sorting->block_size = smaller(size, LARGEST_BLOCK);
  sorting->block_count = (int64_t)(rows / (double)sorting->block_size) + sorting->keys + 1;
  double places = (double)sorting->block_count * (double)sorting->block_size;
  double elements = stored ? (double)sorting->block_count * stored : places * width;
  return fmin(width, depth) >= LEAST_SIDE && rows >= keys * LEAST_BLOCK && rows * width * depth >= LEAST_WORK &&
         width * depth >= keys * ELEMENTS_FOR_EACH_KEY && 8 * (elements + rows * keys) <= 3 * algebra->room;
}

// A table of zeros, to which each row that counts adds the value at the subscripts.
static Node *table_of(Algebra *algebra, const Sorting *sorting, Nodes axes, Nodes subscripts, Node *value) {
  Graph *graph = algebra->graph;
  Node *table = define_over(algebra, "sorted", axes, make_int(graph, 0));
  table->tensor->is_accumulated = true;
  PUSH(graph->context, algebra->statements,
       rewrite_statement(&(Rewriter){.graph = graph}, &(Statement){table->tensor, sorting->rows, subscripts,
                                                                   value, ADDS, sorting->condition}));
  return table;
}

// The rows keep their order within each key. An empty place stands for the first row.
static void sort_rows(Algebra *algebra, Sorting *sorting) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Nodes rows = sorting->rows, digits = {0};
  int64_t count = llround(indices_size(graph, rows)), weight = count;
  Node *number = make_int(graph, 0), *flat = counting(graph, "n", count);
  FOR_EACH (row, rows) {
    Node *step = make_parameter(graph, weight /= known_size(*row));
    number = BINARY(number, ADD, BINARY(*row, MUL, step));
    PUSH(context, digits, rows.count > 1 ? BINARY(BINARY(flat, FLOOR_DIV, step), MOD, (*row)->high) : flat);
  }
  Node *key = define_over(algebra, "keys", rows, sorting->key), *group = counting(graph, "g", sorting->keys);
  Node *counted = sorting->condition ? make_ifelse(graph, sorting->condition, key, make_int(graph, -1)) : key;
  counted = define_over(algebra, "keys", just(context, flat),
                        substitute(graph, counted, rows.items, digits.items, rows.count));
  Node *earlier = make_index(graph, "m", flat->low, flat);
  Node *is_member = make_unary(graph, OP_INT, BINARY(substitute_one(graph, counted, flat, earlier), EQ, group));
  Node *rank = define_over(algebra, "ranks", nodes_with(context, just(context, flat), group),
                           make_reducer(graph, OP_SUM, earlier, is_member, NULL));
  Node *size = make_parameter(graph, sorting->block_size), *lower = make_index(graph, "h", group->low, group);
  Node *members = table_of(algebra, sorting, just(context, group), just(context, key), make_int(graph, 1));
  Node *blocks =
      BINARY(int_offset(graph, substitute_one(graph, members, group, lower), sorting->block_size - 1),
             FLOOR_DIV, size);
  Node *start =
      define_over(algebra, "starts", just(context, group), make_reducer(graph, OP_SUM, lower, blocks, NULL));
  Node *place = substitute(graph, BINARY(BINARY(start, MUL, size), ADD, rank), (Node *[]){flat, group},
                           (Node *[]){number, key}, 2);
  sorting->place = define_over(algebra, "places", rows, place);

  sorting->block = counting(graph, "block", sorting->block_count);
  sorting->within = counting(graph, "r", sorting->block_size);
  Nodes axes = nodes_with(context, just(context, sorting->block), sorting->within), firsts = {0};
  Nodes at = just(context, BINARY(sorting->place, FLOOR_DIV, size));
  sorting->filled = table_of(algebra, sorting, just(context, sorting->block), at, make_int(graph, 1));
  at = nodes_with(context, at, BINARY(sorting->place, MOD, size));
  FOR_EACH (row, rows) {
    // The check reports nothing, but shows that a tile may read all places of a block.
    Node *source = make_op(graph, OP_CHECKED,
                           (Node *[]){table_of(algebra, sorting, axes, at, *row), (*row)->high,
                                      make_bool(graph, false), make_int(graph, 0)});
    PUSH(context, sorting->sources, source);
    PUSH(context, firsts, substitute_one(graph, source, sorting->within, make_int(graph, 0)));
  }
  sorting->block_key = define_over(algebra, "keys", just(context, sorting->block),
                                   substitute(graph, key, rows.items, firsts.items, rows.count));
}

static Node *with_key(Graph *graph, const Sorting *sorting, Node *node, Node *key) {
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, sorting->key, key);
  return rewrite(&rewriter, node);
}

static Node *in_blocks(Graph *graph, const Sorting *sorting, Node *node) {
  return substitute(graph, with_key(graph, sorting, node, sorting->block_key), sorting->rows.items,
                    sorting->sources.items, sorting->rows.count);
}

// Whether a subscript of the access comes from data, and all others are plain indices that it does not have.
static bool find_key(const Node *access, Sorting *sorting) {
  *sorting = (Sorting){0};
  for (int axis = 0; axis < access->count; axis++) {
    Node *subscript = access->args[axis];
    if (subscript->op == OP_INDEX || subscript->known) continue;
    if (sorting->key || subscript->op != OP_CHECKED || !subscript->has_load || subscript->nesting) return false;
    *sorting = (Sorting){.key = subscript, .rows = subscript->free, .keys = access->tensor->shape[axis]};
  }
  for (int axis = 0; sorting->key && axis < access->count; axis++)
    if (nodes_find(&sorting->rows, access->args[axis]) >= 0) return false;
  return sorting->rows.count && sorting->keys > 0 && are_dense(access->free);
}

static Nodes without_rows(Context *context, const Sorting *sorting, Nodes indices) {
  FOR_EACH (row, sorting->rows) {
    indices = nodes_without(context, indices, *row);
  }
  return indices;
}

// Whether no read of the term has a row and both sides of the matrix, and only the key can be out of bounds.
static bool is_product(Graph *graph, const Sorting *sorting, Node *term, Nodes sides) {
  term = with_key(graph, sorting, term, make_int(graph, 0));
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (read, nodes) {
    Nodes others = without_rows(graph->context, sorting, (*read)->free);
    if ((*read)->op == OP_LOAD && others.count < (*read)->free.count && others.count == sides.count)
      return false;
  }
  return term->type == TYPE_REAL && !term->nesting && sides.count >= 2 && sides.count < RICCI_MAX_RANK - 2 &&
         !can_fault(graph->context, just(graph->context, term));
}

// The sum of the term over `depth`; NULL if it is not such a product.
static Node *summed_in_blocks(Algebra *algebra, Node *depth, Node *term) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  if (term->nesting || !depends_on(term, depth) || !are_dense(term->free)) return NULL;
  Nodes nodes = nodes_under(context, term);
  FOR_EACH (read, nodes) {
    Sorting sorting;
    if ((*read)->op != OP_LOAD || (*read)->count < 3 || !find_key(*read, &sorting) ||
        depends_on(sorting.key, depth) || has_index_apart(term, *read))
      continue;
    Nodes columns = without_rows(context, &sorting, nodes_without(context, term->free, depth));
    if (!is_product(graph, &sorting, term, nodes_with(context, columns, depth)) ||
        !plan_blocks(algebra, &sorting, indices_size(graph, columns), index_size(graph, depth), 0))
      continue;
    sort_rows(algebra, &sorting);
    Node *size = sorting.within->high, *own[] = {sorting.block, sorting.within};
    Node *products = define_over(algebra, "products", nodes_joined(context, (Nodes){own, 2, 2}, columns),
                                 make_reducer(graph, OP_SUM, depth, in_blocks(graph, &sorting, term), NULL));
    return substitute(graph, products, own,
                      (Node *[]){BINARY(sorting.place, FLOOR_DIV, size), BINARY(sorting.place, MOD, size)}, 2);
  }
  return NULL;
}

static Node *by_blocks(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *outer, *inner = NULL;
  if (node->op != OP_SUM) return node;
  Node *term = open_reducer(graph, node, &outer);
  // A derivative may have the sum over a row's few keys inside.
  if (term->op == OP_SUM) term = open_reducer(graph, term, &inner);
  Node *sum = !inner || has_known_range(inner) ? summed_in_blocks(rewriter->state, outer, term) : NULL;
  return !sum ? node : inner ? make_reducer(graph, OP_SUM, inner, sum, NULL) : sum;
}

static Statement with_blocks_summed(Algebra *algebra, Statement statement) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  Node *target = load_at(graph, statement.tensor, statement.subscripts);
  Sorting sorting;
  if (!find_key(target, &sorting) || target->free.count != statement.indices.count) return statement;
  Nodes sides = without_rows(context, &sorting, statement.indices);
  sorting.condition = statement.condition;
  if (!is_product(graph, &sorting, statement.value, sides) ||
      (statement.condition && has_index_apart(statement.condition, sorting.key)))
    return statement;
  double elements = indices_size(graph, sides), width = index_size(graph, sides.items[0]);
  if (!plan_blocks(algebra, &sorting, width, elements / width, elements)) return statement;
  sort_rows(algebra, &sorting);
  Node *taken = make_index(graph, "r", make_int(graph, 0), BINARY(sorting.filled, MIN, sorting.within->high));
  Node *term = substitute_one(graph, in_blocks(graph, &sorting, statement.value), sorting.within, taken);
  statement.indices = nodes_joined(context, just(context, sorting.block), sides);
  statement.value =
      define_over(algebra, "products", statement.indices, make_reducer(graph, OP_SUM, taken, term, NULL));
  target = with_key(graph, &sorting, target, sorting.block_key);
  statement.subscripts = (Nodes){target->args, target->count, target->count};
  statement.condition = BINARY(sorting.filled, GT, make_int(graph, 0));
  return rewrite_statement(&(Rewriter){.graph = graph}, &statement);
}

Statements group_by_matrix(Algebra *algebra, Statements statements) {
  statements = rewrite_outside_scans(algebra, statements, by_blocks, algebra);
  algebra->statements = (Statements){0};
  FOR_EACH (original, statements) {
    bool adds_matrices =
        original->accumulates == ADDS && original->tensor->rank > 2 && !original->tensor->scan.number;
    Statement statement = adds_matrices ? with_blocks_summed(algebra, *original) : *original;
    PUSH(algebra->graph->context, algebra->statements, statement);
  }
  return algebra->statements;
}
