// A product on tensor cores, for any operands, bounds and epilogue.
//
//   y[r,c] = f(sum[low(r) <= k < high(r)](left(r,k) * right(k,c)))
//
// becomes
//
//   for each panel of 32 terms and up to 128 columns:   store right, split in two TF32 numbers
//   for each block of 128 rows and one panel's columns:
//     for each panel that a row of the block needs:
//       each thread computes and splits its own share of left, in registers
//       the tensor cores add three of the four products
//     store f(sums)
//
// Left is never stored, so the larger or dearer operand goes there. For results of 16 bits, both operands are
// rounded to those in place of being split, and a panel has 64 terms. Squared distances, their gradients and
// float64 take the same loops with operands in float64; backend/cuda/kernels/bilinear.cu has their terms.
#include <math.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// Below these, launches and half-empty tiles cost more than the tensor cores save.
enum { LEAST_TERMS = 1 << 22, LEAST_DEPTH = 8 };
enum { WIDEST_PANEL = 128, COLUMN_MULTIPLE = 16, LEAST_PART_TERMS = 256 };

// The narrowest panels that take no more of them than the widest.
int panel_width(int64_t columns) {
  return (int)round_up(divide_up(columns, divide_up(columns, WIDEST_PANEL)), COLUMN_MULTIPLE);
}

Nodes batch_of_panels(Context *context, const Kernel *kernel, const PairTile *pair) {
  Nodes batch = {0};
  FOR_EACH (index, kernel->indices) {
    if (*index != pair->column && depends_on(pair->operands[RIGHT].values.items[0], *index))
      PUSH(context, batch, *index);
  }
  return batch;
}

// The plain tile, on which wide operands fall back, has two widths.
static int width_of(const PairTile *pair) {
  int64_t columns = known_size(pair->column);
  if (pair->format != WIDE_OPERANDS) return (int)larger(1, panel_width(columns));
  return columns > WIDEST_PANEL / 2 ? WIDEST_PANEL : WIDEST_PANEL / 2;
}

// For one value of the batch.
static int64_t own_panel_bytes(const PairTile *pair) {
  int columns = pair->block_columns ? pair->block_columns : width_of(pair);
  int64_t lengths = pair->format == DIRECTION_OPERANDS ? 2 * (int64_t)sizeof(float) * columns : 0;
  return divide_up(known_size(pair->column), columns) *
         (divide_up(pair->longest, product_stage_terms(pair)) * stage_bytes(pair, columns) + lengths);
}

double panel_bytes(const Scheduler *scheduler, const Kernel *kernel, const PairTile *pair) {
  return indices_size(scheduler->graph, batch_of_panels(scheduler->context, kernel, pair)) *
         (double)own_panel_bytes(pair);
}

// Parts fill the last wave of blocks, at the price of storing and adding their sums.
static int64_t choose_parts(const Scheduler *scheduler, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  double blocks = (double)pair_block_count(scheduler->graph, kernel) / index_size(scheduler->graph, pair->row) /
                  index_size(scheduler->graph, pair->column);
  double slots = scheduler->target->threads * (double)resident_products(pair), least = INFINITY;
  double depth = index_size(scheduler->graph, pair->depth);
  int64_t best = 1;
  for (int64_t parts = 1; parts == 1 || (parts * LEAST_PART_TERMS <= (int64_t)depth && parts <= (int64_t)slots);
       parts++) {
    double time = ceil(blocks * (double)parts / slots) *
                  (depth / (double)parts + (parts > 1 ? 2 : 1) * LEAST_PART_TERMS / 2.0);
    if (time >= 0.95 * least) continue;
    least = time;
    best = parts;
  }
  return kernel->undone || 2 * depth < (double)pair->longest ? 1 : best;
}

Node *add_panels(Scheduler *scheduler, const Kernel *kernel, const PairTile *pair, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  Node *zero = make_int(graph, 0);
  Kernel packing = {.kind = KERNEL_PANELS,
                    .indices = batch_of_panels(graph->context, kernel, pair),
                    .pair = *pair,
                    .group = 1,
                    .rows_at_once = 1};
  Node *within =
      make_index(graph, "panels", zero,
                 make_parameter(graph, own_panel_bytes(pair) / dtype_size(scheduler->schedule->real)));
  Tensor *panels =
      add_intermediate(scheduler, "panels", TYPE_REAL, nodes_with(graph->context, packing.indices, within));
  Nodes start = nodes_with(graph->context, packing.indices, zero);
  packing.panels = load_at(graph, panels, start);
  PUSH(graph->context, packing.stores,
       (Statement){.tensor = panels, .subscripts = start, .value = pair->operands[RIGHT].values.items[0]});
  PUSH(graph->context, *scheduled, packing);
  return packing.panels;
}

// Turns the tile if that makes the weights its left operand.
static bool sums_weighted_differences(Graph *graph, PairTile *pair) {
  PairTile weighted = *pair;
  if (!difference_sign(pair, pair->term) &&
      !match_pair(graph, pair->reducer, pair->column, pair->row, &weighted))
    return false;
  if (!difference_sign(&weighted, weighted.term) || pair->reducer->op != OP_SUM || pair->is_bounded ||
      weighted.is_bounded || pair->needed || pair->longest < LEAST_BILINEAR_DEPTH ||
      known_size(weighted.column) <= MAX_UNROLLED)
    return false;
  *pair = weighted;
  return true;
}

// Sets the form of the term and of the operands. Returns NULL, or the reason why there is none.
static const char *choose_form(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair) {
  bool is_single = scheduler->schedule->real == DTYPE_F32;
  if (is_single && sums_products(pair)) {
    pair->bilinear = BILINEAR_PRODUCT;
    pair->format = narrow_format(scheduler);
    return NULL;
  }
  if (!has_tensor_cores(scheduler)) return "this GPU has them only for products in float32";
  Bilinear form = sums_products(pair)                                              ? BILINEAR_PRODUCT
                  : is_single && sums_weighted_differences(scheduler->graph, pair) ? BILINEAR_DIFFERENCES
                  : is_large_tile(scheduler, pair)                                 ? bilinear_form(pair)
                                                                                   : NOT_BILINEAR;
  if (!form) return "the reducer is no large sum of products, squared differences or weighted differences";
  // The epilogue also runs on results that are then repaired.
  if (can_fault(scheduler->context, kernel_roots(scheduler->graph, kernel)))
    return "a subscript has to be checked";
  pair->bilinear = form;
  pair->format = WIDE_OPERANDS;
  return NULL;
}

// The right operand is copied, so a much smaller one is better off there.
static void choose_right(const Scheduler *scheduler, const Kernel *kernel, PairTile *pair) {
  PairTile turned;
  if (pair->bilinear == BILINEAR_DIFFERENCES ||
      !match_pair(scheduler->graph, pair->reducer, pair->column, pair->row, &turned) ||
      (pair->bilinear == BILINEAR_SQUARES && turned.is_bounded))
    return;
  turned.needed = pair->needed;
  turned.bilinear = pair->bilinear;
  turned.format = pair->format;
  double bytes = panel_bytes(scheduler, kernel, pair);
  int64_t rows = known_size(pair->row);
  if (1.5 * panel_bytes(scheduler, kernel, &turned) < bytes &&
      (rows < 2 * (int64_t)PRODUCT_ROWS || 4 * rows < known_size(pair->column)) &&
      (!pair->needed || bytes > scheduler->room / 2))
    *pair = turned;
}

static void size_blocks(PairTile *pair) {
  pair->block_rows = PRODUCT_ROWS;
  pair->block_columns = width_of(pair);
  pair->tile_rows = pair->block_rows / 16;
  pair->tile_columns = pair->block_columns / 16;
}

static bool outruns_plain_tile(Scheduler *scheduler, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  // Nested products may compute the same value, and they are always on tensor cores.
  if (pair->bilinear != BILINEAR_PRODUCT ||
      (kernel->is_pinned && smaller(known_size(pair->row), known_size(pair->column)) >= LEAST_NESTED_SIDE))
    return true;
  double own = time_on_tensor_cores(scheduler, kernel), plain = time_of_plain_tile(scheduler, kernel);
  decline(scheduler, own <= plain ? "a plain pair tile" : "tensor cores",
          format_string(scheduler->context, "that would take about %.2g ms instead of %.2g",
                        fmax(own, plain) / 1000, fmin(own, plain) / 1000));
  return own <= plain;
}

bool schedule_product(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  PairTile *pair = &kernel.pair;
  const char *name = "tensor cores";
  if (!scheduler->target->is_gpu || !find_kernel_pair(graph, &kernel, pair)) return false;
  const char *reason =
      scheduler->target->tensor_cores ? choose_form(scheduler, &kernel, pair) : "this GPU has none for float32";
  if (reason) return decline(scheduler, name, reason);
  if (pair->longest < LEAST_DEPTH) return decline(scheduler, name, "the sums are short");
  if (pair->longest > INT32_MAX / 2 || kernel.indices.count >= RICCI_MAX_RANK)
    return decline(scheduler, name, "there are too many terms or axes");
  kernel.work = indices_size(graph, kernel.indices) * index_size(graph, pair->depth);
  choose_right(scheduler, &kernel, pair);
  if (kernel.work < LEAST_TERMS) return decline(scheduler, name, "the product is small");
  if (panel_bytes(scheduler, &kernel, pair) > 0.6 * scheduler->room)
    return decline(scheduler, name, "workspace_limit leaves no room for a copy of an operand");
  size_blocks(pair);
  if (!outruns_plain_tile(scheduler, &kernel)) return false;
  kernel.undone = try_distances_by_directions(scheduler, kernel, scheduled);
  Kernels turning = kernel.undone ? (Kernels){0} : turn_results(scheduler, &kernel);
  match_operands(graph, stage_tile_operands(scheduler, &kernel, pair, scheduled), pair);
  kernel.kind = KERNEL_PRODUCT;
  kernel.panels = add_panels(scheduler, &kernel, pair, scheduled);
  add_tiled_kernel(scheduler, kernel, choose_parts(scheduler, &kernel), product_stage_terms(pair), scheduled);
  append_kernels(graph->context, scheduled, turning);
  return true;
}
