#include "backend/cpu/generate.h"

#include <math.h>

#include "backend/emit/holes.h"
#include "schedule/work.h"

// A task should outweigh handing it out, and a light element is worth a second copy for whole vectors.
enum { LEAST_TASK_WORK = 1 << 17, TASKS_FOR_EACH_THREAD = 16, MAX_LIGHT_NODES = 400 };

static int lane_count(const Emitter *emitter) {
  return target_lanes(&emitter->schedule->target, emitter->schedule->real);
}

// Divides the indices into rows and, along the last one, units of `step`. Opens the scope of a row.
static Node *begin_rows(Emitter *emitter, Holes *holes, Launch *launch, Nodes indices, int step) {
  Node *last = indices.count ? indices.items[indices.count - 1] : NULL;
  Nodes outer = nodes_without(emitter->context, indices, last);
  int64_t width = last ? known_size(last) : 1,
          units = llround(indices_size(emitter->graph, outer)) * divide_up(width, step);
  double tasks = fmin(emitter->kernel->work / LEAST_TASK_WORK,
                      (double)emitter->schedule->target.threads * TASKS_FOR_EACH_THREAD);
  int64_t task_units = divide_up(units, larger(1, (int64_t)tasks));
  launch->tasks = divide_up(units, task_units);
  open_scope(emitter);
  fill(emitter, holes, "width", "%s", emit_parameter(emitter, width));
  fill(emitter, holes, "units", "%s", emit_parameter(emitter, units));
  fill(emitter, holes, "task_units", "%s", emit_parameter(emitter, task_units));
  open_scope(emitter);
  emit_unravel(emitter, outer, "row", "whole");
  return last;
}

static void bind_position(Emitter *emitter, Node *index, const char *position, const char *count,
                          bool has_lanes) {
  if (has_lanes)
    bind_lanes(emitter, index, position, count);
  else if (index)
    bind_leaf(emitter, index, position, false);
}

static const char *write_map(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  // Elements that may add into one place all run on one thread.
  Nodes serial = nodes_without(emitter->context, kernel->collides ? kernel->indices : (Nodes){0}, NULL);
  FOR_EACH (index, kernel->serial) {
    PUSH(emitter->context, serial, *index);
  }
  int step = kernel->has_lanes ? lane_count(emitter) : 1;
  Node *last = begin_rows(emitter, &holes, launch, kernel->collides ? (Nodes){0} : kernel->indices, step);
  open_scope(emitter);
  bind_position(emitter, last, "lane", "count", kernel->has_lanes);
  emit_in_loops(emitter, serial, "");
  fill(emitter, &holes, "element", "%s", close_scope(emitter));
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  fill(emitter, &holes, "uniform", "%s", close_scope(emitter));
  fill(emitter, &holes, "step", "%d", step);
  Nodes roots = kernel_roots(emitter->graph, kernel);
  fill(emitter, &holes, "is_light", "%d",
       kernel->has_lanes && !outer_reducers(emitter->context, roots).count &&
           outer_nodes(emitter->context, roots).count < MAX_LIGHT_NODES);
  return instantiate(emitter->context, "map.c", &holes);
}

static const char *write_selection(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  Holes holes = {0};
  bool over_rows = kernel->has_lanes && !kernel->lanes_over_keys;
  int row_step = over_rows ? lane_count(emitter) : 1;
  bind_position(emitter, begin_rows(emitter, &holes, launch, kernel->indices, row_step), "lane", "rows",
                over_rows);
  fill_selection_row(emitter, &holes, true);
  open_scope(emitter);
  bind_position(emitter, kernel->selection.index, "position", "keys", kernel->lanes_over_keys);
  fill_selection_key(emitter, &holes, true);
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  fill(emitter, &holes, "uniform", "%s", close_scope(emitter));
  fill(emitter, &holes, "row_step", "%d", row_step);
  fill(emitter, &holes, "key_step", "%d", kernel->lanes_over_keys ? lane_count(emitter) : 1);
  fill(emitter, &holes, "is_real", "%d", kernel->stores.items[0].value->type == TYPE_REAL);
  const char *heap = instantiate(emitter->context, "heap.h", &holes);
  return format_string(emitter->context, "%s\n%s", heap, instantiate(emitter->context, "select.c", &holes));
}

static const char *operand_code(Emitter *emitter, int side, int number, int step) {
  if (side == FIXED) return format_string(emitter->context, "fixed[%d]", number);
  if (side == LEFT)
    return format_string(emitter->context, "v_splat(left[%d * K(LEFT_SIZE) + %d * K(LEFT_STEP)])", number,
                         step);
  return format_string(emitter->context, "(*(const vreal *)(right + %d + %d * K(RIGHT_STEP)))",
                       number * emitter->kernel->pair.tile_columns, step);
}

// A function with the parameters `scalar_name`, and `lane_name` with its `count`.
static void open_with(Emitter *emitter, Node *scalar, const char *scalar_name, Node *lane,
                      const char *lane_name) {
  open_pair_function(emitter);
  bind_leaf(emitter, scalar, scalar_name, false);
  bind_lanes(emitter, lane, lane_name, "count");
}

static void fill_epilogue(Emitter *emitter, Holes *holes) {
  const Kernel *kernel = emitter->kernel;
  Rewriter rewriter = {.graph = emitter->graph};
  map_put(emitter->context, &rewriter.done, kernel->pair.reducer,
          bind_variable(emitter, "sum", TYPE_REAL, true));
  Statements stores = {0};
  FOR_EACH (store, kernel->stores) {
    PUSH(emitter->context, stores, rewrite_statement(&rewriter, store));
  }
  emit_stores(emitter, stores, "");
  fill(emitter, holes, "epilogue", "%s", close_scope(emitter));
}

static void fill_prefetch(Emitter *emitter, Holes *holes) {
  const PairTile *pair = &emitter->kernel->pair;
  open_pair_function_at(emitter, pair->row, "row", pair->depth, "depth");
  Nodes nodes = outer_nodes(emitter->context, pair->operands[LEFT].values);
  FOR_EACH (item, nodes) {
    Node *read = *item;
    if (read->op != OP_LOAD || !depends_on(read, pair->row) || !depends_on(read, pair->depth)) continue;
    Node *offset = element_offset(emitter, read);
    Nodes parts = outer_nodes(emitter->context, (Nodes){&offset, 1, 1});
    bool is_affine = true;
    FOR_EACH (part, parts) {
      is_affine &= (*part)->known || ((*part)->op != OP_LOAD && (*part)->op != OP_CHECKED);
    }
    if (is_affine)
      emit_line(emitter, "__builtin_prefetch(%s + %s, 0, 2);", tensor_field(emitter, read->tensor),
                emit_value(emitter, offset));
  }
  fill(emitter, holes, "left_prefetch", "%s", close_scope(emitter));
}

static const char *write_pair(Emitter *emitter, Launch *launch) {
  const PairTile *pair = &emitter->kernel->pair;
  Holes holes = {0};
  fill_pair(emitter, &holes, operand_code);
  fill(emitter, &holes, "panel_rows", "%d", CPU_PANEL_ROWS);
  fill(emitter, &holes, "unrolled_terms", "%d", expression_work(emitter->graph, pair->term) <= 8 ? 4 : 1);
  fill(emitter, &holes, "is_sum", "%d", pair->reducer->op == OP_SUM);
  fill(emitter, &holes, "block_rows", "%s", emit_parameter(emitter, pair->block_rows));
  fill(emitter, &holes, "block_columns", "%s", emit_parameter(emitter, pair->block_columns));
  if (pair->operands[LEFT].contiguous_in_depth)
    open_with(emitter, pair->row, "row", pair->depth, "depth");
  else
    open_with(emitter, pair->depth, "depth", pair->row, "row");
  fill_operands(emitter, &holes, "left_operands", LEFT);
  open_with(emitter, pair->depth, "depth", pair->column, "column");
  fill_operands(emitter, &holes, "right_operands", RIGHT);
  open_with(emitter, pair->row, "row", pair->column, "column");
  fill_operands(emitter, &holes, "fixed_operands", FIXED);
  open_with(emitter, pair->row, "row", pair->column, "column");
  fill_epilogue(emitter, &holes);
  fill_prefetch(emitter, &holes);
  launch->tasks = pair_block_count(emitter->graph, emitter->kernel);
  return instantiate(emitter->context, "pair.c", &holes);
}

static const char *write_kernel(Emitter *emitter, Launch *launch) {
  KernelKind kind = emitter->kernel->kind;
  return (kind == KERNEL_PAIR     ? write_pair
          : kind == KERNEL_SELECT ? write_selection
                                  : write_map)(emitter, launch);
}

Module generate_cpu_module(const Schedule *schedule) {
  static const char *const files[] = {"cpu_prelude.h", "scalar.h", "vector.h", "vector_math.h"};
  Text prelude = {.context = schedule->program->graph->context};
  text_add(&prelude, "#define VECTOR_BYTES %d\n", schedule->target.vector_bytes);
  for (int i = 0; i < COUNT_OF(files); i++)
    text_add(&prelude, "%s", instantiate(prelude.context, files[i], &(Holes){0}));
  return write_module(schedule, text_string(&prelude), write_kernel);
}
