#include "backend/cuda/generate.h"

#include <math.h>

#include "backend/cuda/cublas.h"
#include "backend/cuda/distances.h"
#include "backend/cuda/nested.h"
#include "backend/cuda/pair.h"
#include "backend/cuda/product.h"
#include "backend/cuda/row_parts.h"
#include "backend/cuda/runs.h"
#include "backend/cuda/scan.h"
#include "backend/cuda/sweep.h"
#include "backend/cuda/tickets.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"
#include "transform/lower.h"

// A thread, or a group of them, for each value of the indices. Opens the scope in which they are bound.
static void begin_units(Emitter *emitter, Holes *holes, Launch *launch, Nodes indices, int block_size) {
  double units = indices_size(emitter->graph, indices), threads = units * emitter->kernel->group;
  // Dividing 64-bit integers is slow.
  const char *counter = threads < INT32_MAX ? "unsigned" : "whole";
  launch->block_size = block_size;
  launch->tasks = llround(ceil(threads / block_size));
  open_scope(emitter);
  emit_unravel(emitter, indices, "unit", counter);
  fill(emitter, holes, "block_size", "%d", block_size);
  fill(emitter, holes, "counter", "%s", counter);
  fill(emitter, holes, "units", "%s", emit_count(emitter, indices));
}

static const char *write_shared_scatter(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  const Statement *store = kernel->stores.items;
  const Tensor *totals = store->tensor;
  Holes holes = {0};
  begin_units(emitter, &holes, launch, kernel->indices, SCATTERING_THREADS);
  launch->tasks = totals->shape[0];
  launch->shared_bytes = (int)totals->strides[0] * dtype_size(totals->dtype) * kernel->scatter.shared_copies;
  fill(emitter, &holes, "totals", "%s", tensor_field(emitter, totals));
  map_put(emitter->context, &emitter->fields, totals, "own_copy");
  emit_stores(emitter, kernel->stores, "");
  fill(emitter, &holes, "element", "%s", close_scope(emitter));
  fill(emitter, &holes, "element_type", "%s", element_type(totals));
  fill(emitter, &holes, "elements", "(int)%s", emit_parameter(emitter, totals->strides[0]));
  fill(emitter, &holes, "copies", "%d", kernel->scatter.shared_copies);
  Node *start = empty_reduction(emitter->graph, joining_reducer(store->accumulates), totals->type);
  fill(emitter, &holes, "start", "%s", emit_value(emitter, start));
  fill(emitter, &holes, "joined", "%s",
       keeps_extreme(store)
           ? format_string(emitter->context, "s_%s(total, other)", extreme_name(emitter->context, store))
           : "total + other");
  return instantiate(emitter->context, "scatter.cu", &holes);
}

// Only a call knows where its tensors start, so the code stands twice.
static const char *for_any_alignment(Emitter *emitter, const char *code) {
  Context *context = emitter->context;
  if (!emitter->aligned.count) return code;
  Text are_aligned = {.context = context};
  FOR_EACH (tensor, emitter->aligned) {
    text_add(&are_aligned, "%s(whole)%s %% %d == 0", are_aligned.length ? " && " : "",
             tensor_field(emitter, *tensor),
             neighbours_moved(emitter->kernel, *tensor) * dtype_size((*tensor)->dtype));
  }
  return instantiate(context, "aligned_or_not.cu",
                     &(Holes){(Hole[]){{"element", code}, {"are_aligned", text_string(&are_aligned)}}, 2, 2});
}

static int widest_store(const Kernel *kernel) {
  int bytes = 0;
  FOR_EACH (store, kernel->stores) {
    bytes = (int)larger(bytes, dtype_size(store->tensor->dtype));
  }
  return bytes;
}

static const char *write_map(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  if (kernel->scatter.shared_copies) return write_shared_scatter(emitter, launch);
  if (kernel->scatter.counts) return write_tickets(emitter, launch);
  Holes holes = {0};
  begin_units(emitter, &holes, launch, kernel->indices, threads_in_block(kernel));
  if (kernel->kind == KERNEL_REDUCE && kernel->reads_early) read_subscripts_first(emitter);
  hold_row(emitter);
  int longest_run = emit_stores_in_runs(emitter);
  if (!longest_run) emit_in_loops(emitter, kernel->serial, kernel->group > 1 ? "if (stores) " : "");
  fill(emitter, &holes, "element", "%s", for_any_alignment(emitter, close_scope(emitter)));
  fill(emitter, &holes, "dealt_bytes", "%d", longest_run ? (longest_run | 1) * widest_store(kernel) : 0);
  fill(emitter, &holes, "staged_fours", "%d", kernel->stages_terms ? MAX_SHARED_OPERANDS / 4 : 0);
  fill(emitter, &holes, "group", "%d", kernel->group);
  fill(emitter, &holes, "member_step", "%d", member_step(kernel));
  return instantiate(emitter->context, "map.cu", &holes);
}

static const char *write_rows(Emitter *emitter, Launch *launch) {
  return (emitter->kernel->part ? write_row_parts : write_map)(emitter, launch);
}

static const char *write_prefix(Emitter *emitter, Launch *launch) {
  Holes holes = {0};
  begin_units(emitter, &holes, launch, emitter->kernel->indices, 128);
  fill_prefix(emitter, &holes);
  fill(emitter, &holes, "chain", "%s", close_scope(emitter));
  return instantiate(emitter->context, "prefix.cu", &holes);
}

static void fill_sort_pass(Emitter *emitter, Holes *holes, Launch *launch) {
  const Selection *selection = &emitter->kernel->selection;
  const SortPass *pass = &selection->pass;
  launch->tasks =
      divide_up(llround(indices_size(emitter->graph, emitter->kernel->indices)), pass->segment_rows) *
      pass->tiles;
  fill(emitter, holes, "tile_items", "%d", SORTED_TILE);
  fill(emitter, holes, "tag_type", "%s", pass->tag == DTYPE_I32 ? "int" : "whole");
  fill(emitter, holes, "is_ragged", "%d", selection->is_ragged);
  fill(emitter, holes, "has_several_rows", "%d", pass->segment_rows > 1);
  fill(emitter, holes, "is_first", "%d", !pass->from[0]);
  fill(emitter, holes, "is_last", "%d", !pass->to[0]);
  fill(emitter, holes, "place_bits", "(int)%s", emit_parameter(emitter, pass->place_bits));
  fill(emitter, holes, "row_items", "%s", emit_parameter(emitter, pass->row_items));
  fill(emitter, holes, "segment_rows", "%s", emit_parameter(emitter, pass->segment_rows));
  fill(emitter, holes, "tiles", "%s", emit_parameter(emitter, pass->tiles));
  fill(emitter, holes, "run", "%s", emit_parameter(emitter, pass->run));
  static const char *const names[] = {"from_keys", "from_tags", "to_keys", "to_tags"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    const Tensor *tensor = (i < 2 ? pass->from : pass->to)[i % 2];
    fill(emitter, holes, names[i], "%s", tensor ? tensor_field(emitter, tensor) : "nullptr");
  }
  Nodes subscripts = emitter->kernel->stores.items[0].subscripts;
  fill(emitter, holes, "start", "%s",
       selection->is_ragged ? emit_value(emitter, subscripts.items[subscripts.count - 1]) : "0");
}

static const char *write_selection(Emitter *emitter, Launch *launch) {
  Holes holes = {0};
  bool has_block = emitter->kernel->group > 1, sorts_all = emitter->kernel->selection.sorts_all;
  begin_units(emitter, &holes, launch, emitter->kernel->indices,
              sorts_all   ? SORTING_THREADS
              : has_block ? emitter->kernel->group
                          : 128);
  if (sorts_all) fill_sort_pass(emitter, &holes, launch);
  int64_t ranks = rank_count(emitter->kernel);
  fill(emitter, &holes, "ranks_in_registers", "%d", ranks <= MAX_RANKS_IN_REGISTERS ? (int)ranks : 0);
  fill_selection_row(emitter, &holes, false);
  open_scope(emitter);
  bind_leaf(emitter, emitter->kernel->selection.index, "position", false);
  fill_selection_key(emitter, &holes, false);
  fill(emitter, &holes, "term", "%s", close_scope(emitter));
  fill(emitter, &holes, "row", "%s", close_scope(emitter));
  if (sorts_all) return instantiate(emitter->context, "sort.cu", &holes);
  fill(emitter, &holes, "room", "%d", 2 * MAX_RANKS_IN_BLOCK);
  if (has_block) return instantiate(emitter->context, "select_block.cu", &holes);
  const char *heap = instantiate(emitter->context, "heap.h", &holes);
  return format_string(emitter->context, "%s\n%s", heap, instantiate(emitter->context, "select.cu", &holes));
}

static const char *write_panels(Emitter *emitter, Launch *launch) {
  return (emitter->kernel->pair.format == DIRECTION_OPERANDS ? write_cuda_directions
                                                             : write_cuda_panels)(emitter, launch);
}

static const char *write_kernel(Emitter *emitter, Launch *launch) {
  static const KernelWriter writers[] = {[KERNEL_MAP] = write_map,
                                         [KERNEL_REDUCE] = write_map,
                                         [KERNEL_ROWS] = write_rows,
                                         [KERNEL_PREFIX] = write_prefix,
                                         [KERNEL_CELLS] = write_map,
                                         [KERNEL_PAIR] = write_cuda_pair,
                                         [KERNEL_PANELS] = write_panels,
                                         [KERNEL_PRODUCT] = write_cuda_product,
                                         [KERNEL_DISTANCES] = write_cuda_distances,
                                         [KERNEL_LIBRARY] = write_library_call,
                                         [KERNEL_NESTED] = write_cuda_nested,
                                         [KERNEL_SELECT] = write_selection,
                                         [KERNEL_TWO_SIDED] = write_cuda_two_sided,
                                         [KERNEL_SCAN] = write_cuda_scan,
                                         [KERNEL_TENSOR_CENTRE] = write_tensor_sweep,
                                         [KERNEL_TENSOR_PACK] = write_tensor_sweep,
                                         [KERNEL_TENSOR_REDUCE] = write_tensor_sweep};
  const char *code = writers[emitter->kernel->kind](emitter, launch);
  if (launch->tasks > INT32_MAX)
    fail(emitter->context, RICCI_ERROR_ARGUMENT, "the call has too many elements for one GPU launch");
  return code;
}

Module generate_cuda_module(const Schedule *schedule) {
  Context *context = schedule->program->graph->context;
  Text prelude = {.context = context};
  text_add(&prelude, "%s",
           instantiate(context, "cuda_prelude.h cuda_16_bits.h cuda_neighbours.h", &(Holes){0}));
  if (schedule->real == DTYPE_F32) text_add(&prelude, "%s", instantiate(context, "cuda_angles.h", &(Holes){0}));
  text_add(&prelude, "%s", instantiate(context, "scalar.h", &(Holes){0}));
  if (schedule->target.tensor_cores == GROUP_TENSOR_CORES)
    text_add(&prelude, "%s", instantiate(context, "tensor_cores.h directions.h", &(Holes){0}));
  return write_module(schedule, text_string(&prelude), write_kernel);
}
