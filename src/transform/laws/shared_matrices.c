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
#include "transform/laws/keyed_rows.h"

// The last block of each key is partly empty, and each block packs its matrix anew.
enum { BLOCKS_FOR_EACH_KEY = 6, LEAST_BLOCK = 48, LARGEST_BLOCK_FACTOR = 4 };
// A GPU's tiles have more rows, and the sort takes it a dozen launches.
enum { LEAST_GPU_BLOCK = 128, LEAST_SIDE = 24, LEAST_WORK = 1 << 21, LEAST_GPU_WORK = 1 << 27 };

typedef struct {
  KeyedRows keyed;
  int64_t block_size, block_count;

  Node *block, *within; // indices
  Node *place, *filled; // of a row among all blocks; the rows that a block has
  Nodes sources;        // the rows' indices at a place
  Node *block_key;
} Sorting;

// Whether the sort repays itself, for a matrix with such sides. It sizes the blocks.
static bool plan_blocks(const Algebra *algebra, Sorting *sorting, double rows, double width, double depth,
                        double stored) {
  double keys = (double)sorting->keyed.keys;
  int64_t least = algebra->is_for_gpu ? LEAST_GPU_BLOCK : LEAST_BLOCK;
  sorting->block_size =
      smaller(round_up((int64_t)(rows / keys / BLOCKS_FOR_EACH_KEY) + 1, least), LARGEST_BLOCK_FACTOR * least);
  sorting->block_count = (int64_t)(rows / (double)sorting->block_size) + sorting->keyed.keys;
  double places = (double)sorting->block_count * (double)sorting->block_size;
  double elements = stored ? (double)sorting->block_count * stored : places * width;
  return fmin(width, depth) >= LEAST_SIDE && rows >= keys * LEAST_BLOCK &&
         rows * width * depth >= (algebra->is_for_gpu ? LEAST_GPU_WORK : LEAST_WORK) &&
         8 * elements <= 3 * algebra->room;
}

bool sums_in_blocks(const Algebra *algebra, double rows, int64_t keys, double width, double depth) {
  return plan_blocks(algebra, &(Sorting){.keyed.keys = keys}, rows, width, depth, width * depth);
}

// A table of zeros, to which each row that counts adds the value at the subscripts.
static Node *table_of_rows(Algebra *algebra, const KeyedRows *keyed, Nodes axes, Nodes subscripts,
                           Node *value) {
  Graph *graph = algebra->graph;
  Node *table = define_over(algebra, "sorted", axes, make_int(graph, 0));
  Node *counts = make_binary(graph, OP_LT, keyed->own_key, make_parameter(graph, keyed->keys));
  table->tensor->is_accumulated = true;
  PUSH(graph->context, algebra->statements,
       rewrite_statement(&(Rewriter){.graph = graph},
                         &(Statement){table->tensor, keyed->rows, subscripts, value, ADDS, counts}));
  return table;
}

// On a CPU, the rows keep their order within each key. An empty place stands for the first row.
static void sort_rows(Algebra *algebra, Sorting *sorting) {
  Graph *graph = algebra->graph;
  Context *context = graph->context;
  const KeyedRows *keyed = &sorting->keyed;
  Nodes rows = keyed->rows;
  count_rows(algebra, &sorting->keyed);
  Node *group = keyed->group, *lower = make_index(graph, "g", group->low, group);
  Node *size = make_parameter(graph, sorting->block_size),
       *count = substitute_one(graph, keyed->count, group, lower);
  Node *blocks = BINARY(int_offset(graph, count, sorting->block_size - 1), FLOOR_DIV, size);
  Node *start =
      define_over(algebra, "starts", just(context, group), make_reducer(graph, OP_SUM, lower, blocks, NULL));
  start = substitute_one(graph, start, group, keyed->own_key);
  sorting->place = define_over(algebra, "places", rows, BINARY(BINARY(start, MUL, size), ADD, keyed->rank));

  sorting->block = counting(graph, "block", sorting->block_count);
  sorting->within = counting(graph, "r", sorting->block_size);
  Nodes axes = nodes_with(context, just(context, sorting->block), sorting->within), firsts = {0};
  Nodes at = just(context, BINARY(sorting->place, FLOOR_DIV, size));
  sorting->filled = table_of_rows(algebra, keyed, just(context, sorting->block), at, make_int(graph, 1));
  at = nodes_with(context, at, BINARY(sorting->place, MOD, size));
  FOR_EACH (row, rows) {
    // The check reports nothing, but shows that a tile may read all places of a block.
    Node *source = safe_subscript(graph, table_of_rows(algebra, keyed, axes, at, *row), (*row)->high);
    PUSH(context, sorting->sources, source);
    PUSH(context, firsts, substitute_one(graph, source, sorting->within, make_int(graph, 0)));
  }
  Node *key = BINARY(keyed->own_key, MIN, make_parameter(graph, keyed->keys - 1));
  sorting->block_key = define_over(algebra, "keys", just(context, sorting->block),
                                   substitute(graph, key, rows.items, firsts.items, rows.count));
}

static Node *in_blocks(Graph *graph, const Sorting *sorting, Node *node) {
  return substitute(graph, with_key(graph, &sorting->keyed, node, sorting->block_key),
                    sorting->keyed.rows.items, sorting->sources.items, sorting->keyed.rows.count);
}

// Whether no read of the term has a row and both sides of the matrix, and only the key can be out of bounds.
static bool is_product(Graph *graph, const Sorting *sorting, Node *term, Nodes sides) {
  term = with_key(graph, &sorting->keyed, term, make_int(graph, 0));
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (read, nodes) {
    Nodes others = without_rows(graph->context, &sorting->keyed, (*read)->free);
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
    Sorting sorting = {0};
    if ((*read)->op != OP_LOAD || (*read)->count < 3 || !find_key(*read, &sorting.keyed) ||
        sorting.keyed.key->op != OP_CHECKED || depends_on(sorting.keyed.key, depth) ||
        has_index_apart(term, *read))
      continue;
    Nodes columns = without_rows(context, &sorting.keyed, nodes_without(context, term->free, depth));
    if (!is_product(graph, &sorting, term, nodes_with(context, columns, depth)) ||
        !plan_blocks(algebra, &sorting, indices_size(graph, sorting.keyed.rows), indices_size(graph, columns),
                     index_size(graph, depth), 0))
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
  Sorting sorting = {0};
  if (!find_key(target, &sorting.keyed) || sorting.keyed.key->op != OP_CHECKED ||
      target->free.count != statement.indices.count)
    return statement;
  Nodes sides = without_rows(context, &sorting.keyed, statement.indices);
  sorting.keyed.condition = statement.condition;
  if (!is_product(graph, &sorting, statement.value, sides) ||
      (statement.condition && has_index_apart(statement.condition, sorting.keyed.key)))
    return statement;
  double elements = indices_size(graph, sides), width = index_size(graph, sides.items[0]);
  if (!plan_blocks(algebra, &sorting, indices_size(graph, sorting.keyed.rows), width, elements / width,
                   elements))
    return statement;
  sort_rows(algebra, &sorting);
  Node *taken = make_index(graph, "r", make_int(graph, 0), BINARY(sorting.filled, MIN, sorting.within->high));
  Node *term = substitute_one(graph, in_blocks(graph, &sorting, statement.value), sorting.within, taken);
  statement.indices = nodes_joined(context, just(context, sorting.block), sides);
  statement.value =
      define_over(algebra, "products", statement.indices, make_reducer(graph, OP_SUM, taken, term, NULL));
  target = with_key(graph, &sorting.keyed, target, sorting.block_key);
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
