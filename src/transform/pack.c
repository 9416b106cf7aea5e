// Makes a program dense: the packed axes of a ragged tensor become one, which is read through the offsets.
#include "ir/interval.h"
#include "ir/layout.h"
#include "ir/linear.h"
#include "transform/lower.h"
#include "transform/rows.h"

typedef struct {
  Program *program;
  Graph *graph;
  Map packed, row_tables; // by tensor, and by rows
  Statements statements;
} Packer;

static Tensor *add_offset_input(Packer *packer, Rows *rows, const char *name, int64_t size, int64_t stride) {
  Program *program = packer->program;
  Tensor *tensor = program_add_tensor(program, program_unused_name(program, name), TYPE_INT, 1);
  program_add_input(program, tensor);
  tensor->is_bound = true;
  tensor->dtype = DTYPE_I64;
  tensor->shape[0] = size;
  tensor->strides[0] = stride;
  tensor->rows = rows;
  return tensor;
}

static Node *offset_of(Graph *graph, const Rows *rows, Node *row) {
  return make_load(graph, rows->table, &row, 1);
}

Node *row_holding(Graph *graph, const Rows *rows, Node *position) {
  Node *count = int_offset(graph, make_size(graph, rows->table, 0), -1);
  return make_op(graph, OP_ROW_OF, (Node *[]){position, offset_of(graph, rows, make_int(graph, 0)), count});
}

// A definition, so that it is stored if it is read often.
static Node *read_row(Packer *packer, Rows *rows, Node *position) {
  Graph *graph = packer->graph;
  Tensor *table = map_get(&packer->row_tables, rows);
  if (!table) {
    Nodes indices = {0};
    PUSH(graph->context, indices, make_index(graph, "position", make_int(graph, 0), rows->total));
    Statement definition = make_definition(packer->program, program_unused_name(packer->program, "row"),
                                           indices, row_holding(graph, rows, indices.items[0]));
    tensor_lay_out(definition.tensor, DTYPE_F64);
    if (rows_total(rows)) PUSH(graph->context, packer->statements, definition);
    map_put(graph->context, &packer->row_tables, rows, table = definition.tensor);
  }
  return make_load(graph, table, &position, 1);
}

// A check keeps a subscript inside its row, but an empty row has no position to fall back on.
static Node *packed_position(Rewriter *rewriter, const Rows *rows, Node *const *subscripts) {
  Graph *graph = rewriter->graph;
  if (!rows) return rewrite(rewriter, subscripts[0]);
  Node *start = offset_of(graph, rows, packed_position(rewriter, rows->outer, subscripts));
  Node *subscript = subscripts[rows->level], *never = make_bool(graph, false);
  if (subscript->op != OP_CHECKED) return int_combine(graph, start, 1, rewrite(rewriter, subscript));
  Node *within = rewrite(rewriter, subscript->args[2] == never ? subscript->args[0] : subscript);
  return make_op(graph, OP_CHECKED,
                 (Node *[]){int_combine(graph, start, 1, within), rows->total, never, make_int(graph, 0)});
}

static Node *packed_read(Rewriter *rewriter, const Tensor *tensor, Node *const *subscripts) {
  const Packer *packer = rewriter->state;
  Node *packed[RICCI_MAX_RANK] = {packed_position(rewriter, tensor->rows, subscripts)};
  for (int axis = tensor->levels + 1; axis < tensor->rank; axis++)
    packed[axis - tensor->levels] = rewrite(rewriter, subscripts[axis]);
  return make_load(rewriter->graph, map_get(&packer->packed, tensor), packed, tensor->rank - tensor->levels);
}

// From now on the indices of `group`, one for each level, follow from the position.
static void unpack(Rewriter *rewriter, Rows *rows, Node *const *group, Node *position) {
  Graph *graph = rewriter->graph;
  for (; rows; rows = rows->outer) {
    Node *row = read_row(rewriter->state, rows, position);
    map_put(graph->context, &rewriter->done, group[rows->level],
            int_subtract(graph, position, offset_of(graph, rows, row)));
    position = row;
  }
  map_put(graph->context, &rewriter->done, group[0], position);
}

static Node *merge_group(Rewriter *rewriter, Rows *rows, Node *const *group) {
  if (!rows) return rewrite_index(rewriter, group[0]);
  Node *position =
      make_index(rewriter->graph, group[rows->level]->name, make_int(rewriter->graph, 0), rows->total);
  unpack(rewriter, rows, group, position);
  return position;
}

// Completes the group from `axis` on, with indices from `next` on that are still free.
static bool find_group(Rewriter *rewriter, const Rows *rows, Nodes indices, int next, Node **group, int axis) {
  if (axis > rows->level) return true;
  for (int i = next; i < (axis ? indices.count : next + 1); i++) {
    group[axis] = indices.items[i];
    if (!map_get(&rewriter->done, group[axis]) &&
        spans_level(rewriter->graph, rows, axis, group[axis], group) &&
        find_group(rewriter, rows, indices, i + 1, group, axis + 1))
      return true;
  }
  return false;
}

// Appends what becomes of the indices that nothing has taken yet.
static void merge_groups(Rewriter *rewriter, Nodes indices, bool may_merge, Nodes *merged) {
  const Packer *packer = rewriter->state;
  for (int i = 0; i < indices.count; i++) {
    if (map_get(&rewriter->done, indices.items[i])) continue;
    Rows *deepest = NULL;
    Node *group[RICCI_MAX_RANK] = {indices.items[i]};
    FOR_EACH (rows, packer->program->rows) {
      bool is_ragged = tensor_extent(packer->graph, (*rows)->model, (*rows)->level)->free.count;
      if (may_merge && is_ragged && (!deepest || (*rows)->level > deepest->level) &&
          find_group(rewriter, *rows, indices, i, group, 0))
        deepest = *rows;
    }
    if (deepest) find_group(rewriter, deepest, indices, i, group, 0);
    PUSH(packer->graph->context, *merged, merge_group(rewriter, deepest, group));
  }
}

// The start of the row that `index` runs along, if that row is looked up from another position; or NULL.
static Node *looked_up_start(Graph *graph, Node *body, Node *index) {
  Nodes nodes = nodes_under(graph->context, body);
  FOR_EACH (item, nodes) {
    const Node *read = *item;
    if (read->op != OP_LOAD || !read->tensor->rows || !depends_on(read->args[0], index)) continue;
    Node *start = in_linear_form(graph, int_subtract(graph, read->args[0], index));
    if (rows_of_offset(start) == read->tensor->rows && start->args[0]->op == OP_LOAD &&
        !depends_on(start, index))
      return start;
  }
  return NULL;
}

// In pairs from one row, the inner index becomes a position too. Its reads are then the same for all elements
// of the row, which lets a tile share them.
static Node *reduction_over_positions(Graph *graph, const Node *reducer, Node *index, Node *body) {
  Node *start = looked_up_start(graph, body, index);
  if (start) {
    Node *position =
        make_index(graph, index->name, in_linear_form(graph, int_combine(graph, index->low, 1, start)),
                   in_linear_form(graph, int_combine(graph, index->high, 1, start)));
    body = in_linear_form(graph, substitute_one(graph, body, index, int_subtract(graph, position, start)));
    index = position;
  }
  Node *result = simplest_reduction(graph, reducer->op, reducer->type, index, body, NULL);
  if (!start || !op_gives_position(reducer->op)) return result;
  return make_ifelse(graph, BINARY(index->low, LT, index->high), int_subtract(graph, result, start),
                     empty_reduction(graph, reducer->op, TYPE_INT));
}

static Node *packed_search(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original), *index;
  if (node->op != original->op) return node;
  Node *key = open_reducer(rewriter->graph, node, &index);
  return reduction_over_positions(rewriter->graph, node, index, key);
}

static Node *packed_reducer(Rewriter *rewriter, Node *reducer) {
  Graph *graph = rewriter->graph;
  Nodes indices = {0}, merged = {0};
  Node *body = reducer;
  for (Node *index; body->op == reducer->op;) {
    body = open_reducer(graph, body, &index);
    PUSH(graph->context, indices, index);
  }
  merge_groups(rewriter, indices, true, &merged);
  body = rewrite(rewriter, body);
  for (int i = merged.count - 1; i >= 0; i--)
    body = reduction_over_positions(graph, reducer, merged.items[i], body);
  return body;
}

// Whether the integer is at least how far a position lies from the first or the last of its row.
static bool covers_gap_in_row(const Packer *packer, Node *integer) {
  Graph *graph = packer->graph;
  Linear sum = linear_of(graph, integer);
  FOR_EACH (term, sum.terms) {
    Node *end = term->atom;
    if (!rows_of_offset(end)) continue;
    bool is_last = term->factor > 0;
    Node *row = int_offset(graph, end->args[0], -is_last);
    if (row->op != OP_LOAD || row->tensor != map_get(&packer->row_tables, end->tensor->rows)) continue;
    Node *gap = is_last ? int_subtract(graph, int_offset(graph, end, -1), row->args[0])
                        : int_subtract(graph, row->args[0], end);
    Node *excess = int_subtract(graph, integer, gap);
    if (excess->op == OP_CONSTANT && excess->value.integer >= 0) return true;
  }
  return false;
}

// A derivative has bounds such as max(0, t), which would hide that its sums are running ones.
static Node *packed_extreme(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original);
  for (int side = 0; side < 2; side++)
    if (covers_gap_in_row(rewriter->state, int_subtract(rewriter->graph, node->args[side], node->args[!side])))
      return node->args[side == (node->op == OP_MAX)];
  return node;
}

static Node *packed(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  Tensor *tensor = node->tensor;
  if (merges_with_itself(node->op)) return packed_reducer(rewriter, node);
  if (node->op == OP_ARGMIN || node->op == OP_ARGMAX) return packed_search(rewriter, node);
  if (node->type == TYPE_INT && (node->op == OP_MIN || node->op == OP_MAX))
    return packed_extreme(rewriter, node);
  if (!tensor || !tensor->levels) return rewrite_arguments(rewriter, node);
  if (node->op == OP_LOAD) return packed_read(rewriter, tensor, node->args);
  if (node->op == OP_SIZE && node->tag > tensor->levels)
    return make_size(graph, map_get(&((Packer *)rewriter->state)->packed, tensor),
                     (int)node->tag - tensor->levels);
  if (node->op == OP_SIZE)
    return int_offset(graph, make_size(graph, rows_at_level(tensor->rows, 1)->table, 0), -1);
  const Rows *rows = rows_at_level(tensor->rows, node->count);
  Node *row = packed_position(rewriter, rows->outer, node->args);
  return int_subtract(graph, offset_of(graph, rows, int_offset(graph, row, 1)), offset_of(graph, rows, row));
}

// The rows stay an index of their own, since their steps follow each other.
static void merge_scanned(Rewriter *rewriter, const Statement *statement, Nodes *merged) {
  Graph *graph = rewriter->graph;
  const Rows *rows = statement->tensor->rows;
  Node *const *group = statement->subscripts.items;
  for (int axis = 0; axis < rows->level; axis++)
    if (group[axis]->op != OP_INDEX)
      fail(graph->context, RICCI_ERROR_FORMULA, "a ragged scan can add into '%s' only in the row at hand",
           statement->tensor->name);
  Node *row = merge_group(rewriter, rows->outer, group), *start = offset_of(graph, rows, row);
  Node *time =
      make_index(graph, group[rows->level]->name, start, offset_of(graph, rows, int_offset(graph, row, 1)));
  map_put(graph->context, &rewriter->done, group[rows->level], int_subtract(graph, time, start));
  PUSH(graph->context, *merged, row);
  PUSH(graph->context, *merged, time);
}

static void pack_statement(Packer *packer, const Statement *statement) {
  Context *context = packer->graph->context;
  Rewriter rewriter = {packer->graph, packed, packer, {0}};
  Tensor *tensor = statement->tensor;
  Nodes merged = {0};
  if (tensor->levels && !rows_total(tensor->rows) && !statement->accumulates) return;
  if (tensor->levels && tensor->scan.number && tensor->scan.time_axis == tensor->levels)
    merge_scanned(&rewriter, statement, &merged);
  else if (tensor->levels && !statement->accumulates)
    PUSH(context, merged, merge_group(&rewriter, tensor->rows, statement->indices.items));
  merge_groups(&rewriter, statement->indices, statement->accumulates && !tensor->scan.number, &merged);
  Node *target = rewrite(&rewriter, load_at(packer->graph, tensor, statement->subscripts));
  Statement result = {.tensor = target->tensor,
                      .indices = merged,
                      .subscripts = {target->args, target->count, target->count},
                      .value = rewrite(&rewriter, statement->value),
                      .accumulates = statement->accumulates,
                      .condition = rewrite(&rewriter, statement->condition)};
  if (!is_empty_statement(&result) && tensor_elements(tensor) > 0) PUSH(context, packer->statements, result);
}

static void pack_tensors(Packer *packer, Tensors tensors) {
  Graph *graph = packer->graph;
  FOR_EACH (item, tensors) {
    Tensor *tensor = *item, *view = map_get(&packer->packed, tensor);
    if (tensor->levels && !view) {
      view = NEW(graph->context, Tensor, 1);
      *view = packed_view(tensor);
      view->scan.time_axis -= view->scan.number ? tensor->levels : 0;
      map_put(graph->context, &packer->packed, tensor, view);
    }
    if (view) *item = view;
  }
}

static void pack_extents(Packer *packer, Tensors originals) {
  Rewriter rewriter = {packer->graph, packed, packer, {0}};
  FOR_EACH (item, originals) {
    Tensor *tensor = *item, *view = tensor->levels ? map_get(&packer->packed, tensor) : tensor;
    for (int axis = tensor->levels; axis < tensor->rank; axis++) {
      Node *extent = tensor->extents[axis];
      view->extents[axis - tensor->levels] = extent && !extent->free.count ? rewrite(&rewriter, extent) : NULL;
    }
    if (tensor->levels) view->extents[0] = tensor->rows->total;
  }
}

static Tensors copy_of(Context *context, Tensors tensors) {
  Tensors copy = {0};
  FOR_EACH (tensor, tensors) {
    PUSH(context, copy, *tensor);
  }
  return copy;
}

void pack_rows(Program *program) {
  Graph *graph = program->graph;
  Packer packer = {.program = program, .graph = graph};
  if (!program->rows.count) return;
  Tensors originals = copy_of(graph->context, program->tensors);
  pack_tensors(&packer, program->tensors);
  pack_tensors(&packer, program->inputs);
  pack_tensors(&packer, program->outputs);
  FOR_EACH (item, program->rows) {
    Rows *rows = *item;
    rows->table = add_offset_input(&packer, rows, "offsets", rows->count + 1, 1);
    Tensor *positions = add_offset_input(&packer, rows, "positions", rows_total(rows), 0);
    positions->is_capacity = rows->capacity > 0;
    rows->total = make_size(graph, positions, 0);
  }
  FOR_EACH (statement, program->statements) {
    pack_statement(&packer, statement);
  }
  pack_extents(&packer, originals);
  program->statements = packer.statements;
  program->agreements.count = program->ragged.count = 0;
}
