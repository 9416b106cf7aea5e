#include "backend/emit/holes.h"

#include "schedule/analysis/fold.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"

void fill_selection_row(Emitter *emitter, Holes *holes, bool vector) {
  const Selection *selection = &emitter->kernel->selection;
  const Statement *store = &emitter->kernel->stores.items[0];
  Node *row = element_offset(emitter, load_at(emitter->graph, store->tensor, store->subscripts));
  fill(emitter, holes, "row_offset", "%s", emit_as(emitter, row, vector));
  fill(emitter, holes, "keys", "%s", tensor_field(emitter, store->tensor));
  fill(emitter, holes, "labels", "%s", tensor_field(emitter, selection->labels));
  fill(emitter, holes, "ranks", "%s", emit_parameter(emitter, rank_count(emitter->kernel)));
  fill(emitter, holes, "low", "%s", emit_value(emitter, selection->index->low));
  fill(emitter, holes, "high", "%s", emit_value(emitter, selection->index->high));
  fill(emitter, holes, "key_type", "%s", type_name(store->value->type, false));
  fill(emitter, holes, "last_key", "%s", store->value->type == TYPE_REAL ? "NOT_A_NUMBER" : "LARGEST_WHOLE");
}

void fill_selection_key(Emitter *emitter, Holes *holes, bool vector) {
  fill(emitter, holes, "key", "%s", emit_as(emitter, emitter->kernel->stores.items[0].value, vector));
  fill(emitter, holes, "label", "%s", emit_as(emitter, emitter->kernel->selection.label, vector));
}

void open_pair_function(Emitter *emitter) {
  Nodes batch = emitter->kernel->indices;
  const char *values = has_sweep(emitter->kernel) && !has_vectors(emitter) ? "a.batch" : "batch";
  open_scope(emitter);
  for (int i = 0; i < batch.count; i++)
    bind_leaf(emitter, batch.items[i], format_string(emitter->context, "%s[%d]", values, i), false);
}

void open_pair_function_at(Emitter *emitter, Node *first, const char *first_name, Node *second,
                           const char *second_name) {
  open_pair_function(emitter);
  bind_leaf(emitter, first, first_name, false);
  bind_leaf(emitter, second, second_name, false);
}

static Node *term_at_step(Emitter *emitter, Node *term, OperandCode operand, int step) {
  for (int side = 0; side < SIDES; side++) {
    Nodes variables = emitter->kernel->pair.operands[side].variables;
    for (int i = 0; i < variables.count; i++) {
      Node *value = bind_variable(emitter, operand(emitter, side, i, step), TYPE_REAL, has_vectors(emitter));
      term = substitute_one(emitter->graph, term, variables.items[i], value);
    }
  }
  return term;
}

// Ends a function that returns `sum` combined with each of the values.
static void fill_step(Emitter *emitter, Holes *holes, const char *name, Op op, Nodes values) {
  Node *sum = bind_variable(emitter, "sum", TYPE_REAL, has_vectors(emitter));
  FOR_EACH (value, values) {
    sum = make_binary(emitter->graph, op, sum, *value);
  }
  emit_line(emitter, "return %s;", emit_value(emitter, sum));
  fill(emitter, holes, name, "%s", close_scope(emitter));
}

// Many CPUs add and multiply in separate units. A term that multiplies nothing is added as a product with 1.
static Node *balanced(Emitter *emitter, Node *term, Op join) {
  Nodes nodes = nodes_under(emitter->context, term);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_MUL) return term;
  }
  return join == OP_ADD && has_vectors(emitter)
             ? make_binary(emitter->graph, OP_MUL, term, bind_variable(emitter, "one", TYPE_REAL, true))
             : term;
}

static void fill_terms(Emitter *emitter, Holes *holes, OperandCode operand) {
  Graph *graph = emitter->graph;
  const PairTile *pair = &emitter->kernel->pair;
  Op op = pair->reducer->op, join = op == OP_SUM ? OP_ADD : op == OP_MINIMUM ? OP_MIN : OP_MAX;
  Nodes variables = operand_variables(emitter->context, pair);
  QuickTerm quick =
      op == OP_SUM ? quick_pair_term(graph, pair->term, variables) : (QuickTerm){pair->term, NULL, false};
  fill(emitter, holes, "is_quick", "%d", quick.term != pair->term);
  fill(emitter, holes, "checks_operands", "%u", quick.checks_operands);

  fill(emitter, holes, "start", "%s", emit_value(emitter, fold_start(graph, op, TYPE_REAL, false).parts[0]));
  fill(emitter, holes, "join", "%s", op == OP_SUM ? "JOIN_SUM" : op == OP_MINIMUM ? "JOIN_MIN" : "JOIN_MAX");
  open_pair_function(emitter);
  fill_step(emitter, holes, "step", join,
            just(emitter->context, term_at_step(emitter, pair->term, operand, 0)));
  open_pair_function(emitter);
  fill_step(emitter, holes, "quick_step", join,
            just(emitter->context, balanced(emitter, term_at_step(emitter, quick.term, operand, 0), join)));
  open_pair_function(emitter);
  fill_step(emitter, holes, "quick_scale", OP_MUL, just(emitter->context, quick.factor));
  open_pair_function(emitter);
  Node *first = term_at_step(emitter, quick.term, operand, 0);
  Nodes both =
      share_division(graph, first, term_at_step(emitter, quick.term, operand, 1), has_vectors(emitter));
  fill(emitter, holes, "shares_division", "%d", both.count > 0);
  fill_step(emitter, holes, "double_step", join, both);
}

void open_batch(Emitter *emitter, Holes *holes) {
  Nodes batch = emitter->kernel->indices;
  fill(emitter, holes, "batch_rank", "%d", batch.count + 1);
  fill(emitter, holes, "batch_count", "%s", emit_count(emitter, batch));
  open_scope(emitter);
  emit_unravel(emitter, batch, "batch_number", has_vectors(emitter) ? "whole" : "unsigned");
  for (int i = 0; i < batch.count; i++)
    emit_line(emitter, "batch[%d] = %s;", i, emit_value(emitter, batch.items[i]));
}

void fill_batch(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  const Node *depth = pair->is_bounded || emitter->kernel->kind == KERNEL_PANELS ? pair->box : pair->depth;
  open_batch(emitter, holes);
  fill(emitter, holes, "rows", "%s", emit_value(emitter, pair->row->high));
  fill(emitter, holes, "columns", "%s", emit_value(emitter, pair->column->high));
  fill(emitter, holes, "low", "%s", emit_value(emitter, depth->low));
  fill(emitter, holes, "high", "%s", emit_value(emitter, depth->high));
  if (emitter->kernel->panels || emitter->kernel->kind == KERNEL_NESTED) {
    fill(emitter, holes, "box_low", "%s", emit_value(emitter, pair->box->low));
    fill(emitter, holes, "box_high", "%s", emit_value(emitter, pair->box->high));
  }
  fill(emitter, holes, "find_batch", "%s", close_scope(emitter));
}

// The terms that a row takes, and the range of the other side that a row or a column is needed in.
static void fill_bounds(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  bool by_row = !pair->needed || pair->needed->args[1]->args[0] == pair->column;
  fill(emitter, holes, "is_bounded", "%d", pair->is_bounded);
  fill(emitter, holes, "ends_by_row", "%d", pair->is_bounded && depends_on(pair->depth->high, pair->row));
  fill(emitter, holes, "is_partial", "%d", pair->needed != NULL);
  fill(emitter, holes, "is_needed_by_row", "%d", by_row);
  for (int needed = 0; needed < 2; needed++) {
    open_pair_function(emitter);
    bind_leaf(emitter, needed && !by_row ? pair->column : pair->row, "line", false);
    if (needed ? pair->needed != NULL : pair->is_bounded) {
      emit_line(emitter, "*low = %s;",
                emit_value(emitter, needed ? pair->needed->args[0]->args[0] : pair->depth->low));
      emit_line(emitter, "*high = %s;",
                emit_value(emitter, needed ? pair->needed->args[1]->args[1] : pair->depth->high));
    }
    fill(emitter, holes, needed ? "needed_range" : "row_range", "%s", close_scope(emitter));
  }
}

void fill_block(Emitter *emitter, Holes *holes) {
  const Kernel *kernel = emitter->kernel;
  fill(emitter, holes, "tile_rows", "%d", kernel->pair.tile_rows);
  fill(emitter, holes, "tile_columns", "%d", kernel->pair.tile_columns);
  if (!has_vectors(emitter)) {
    fill(emitter, holes, "block_rows", "%d", kernel->pair.block_rows);
    fill(emitter, holes, "block_columns", "%d", kernel->pair.block_columns);
    fill(emitter, holes, "tile_threads", "%d", threads_of_tile(&kernel->pair));
  }
  fill(emitter, holes, "term_multiple", "%d",
       kernel->kind == KERNEL_NESTED ? NESTED_TILE : product_stage_terms(&kernel->pair));
  // Twice the blocks that run at once, since the average one takes half as long as the longest.
  fill(emitter, holes, "last_blocks", "%d", 4 * emitter->schedule->target.threads);
  fill_batch(emitter, holes);
  fill_bounds(emitter, holes);
}

void fill_pair(Emitter *emitter, Holes *holes, OperandCode operand) {
  static const char *const counts[] = {"left_count", "right_count", "fixed_count"};
  const PairTile *pair = &emitter->kernel->pair;
  for (int side = 0; side < SIDES; side++)
    fill(emitter, holes, counts[side], "%d", pair->operands[side].values.count);
  fill(emitter, holes, "left_along_depth", "%d", pair->operands[LEFT].contiguous_in_depth);
  fill(emitter, holes, "right_along_depth", "%d", pair->operands[RIGHT].contiguous_in_depth);
  fill(emitter, holes, "has_blocks", "%d", pair->longest > BLOCK_TERMS || pair->is_bounded);
  fill(emitter, holes, "total_type", "%s",
       pair->longest > MAX_NARROW_TERMS || is_pinned_sum(pair->reducer) ? "double" : "real");
  fill_block(emitter, holes);
  fill_terms(emitter, holes, operand);
}

void emit_into(Emitter *emitter, const char *array, Nodes values, bool vector) {
  for (int i = 0; i < values.count; i++)
    emit_line(emitter, "%s[%d] = %s;", array, i, emit_as(emitter, values.items[i], vector));
}

void fill_operands(Emitter *emitter, Holes *holes, const char *name, int side) {
  emit_into(emitter, "values", emitter->kernel->pair.operands[side].values, has_vectors(emitter));
  fill(emitter, holes, name, "%s", close_scope(emitter));
}
