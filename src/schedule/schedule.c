#include <math.h>

#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "schedule/statements/look_ups.h"
#include "transform/laws/laws.h"

// Slabs that stay in the last level of cache, and are large enough to keep the device busy.
enum { CPU_SLAB_MIB = 24, GPU_SLAB_MIB = 104 };
// One scattered addition takes about as long as this many terms of a plain sum.
enum { LEAST_CPU_GROUPS = 16, LEAST_GPU_GROUPS = 256 };

Tensor *add_intermediate(Scheduler *scheduler, const char *name, Type type, Nodes indices) {
  Nodes extents = {0};
  FOR_EACH (index, indices) {
    PUSH(scheduler->context, extents, (*index)->high);
  }
  return add_laid_out_tensor(scheduler->schedule->program, name, type, extents, scheduler->schedule->real);
}

// The tensors of which an element may receive more additions than a block of a sum has.
static Map find_long_sums(Graph *graph, Statements statements) {
  Map totals = {0}, long_sums = {0};
  FOR_EACH (statement, statements) {
    if (statement->accumulates != ADDS) continue;
    double additions = 1;
    FOR_EACH (index, statement->indices) {
      if (!owns_its_targets(graph, statement, *index))
        additions *= has_known_range(*index) && !(*index)->high->is_capacity
                         ? fmax(2, index_size(graph, *index))
                         : INFINITY;
    }
    double *total = map_get(&totals, statement->tensor);
    if (!total) map_put(graph->context, &totals, statement->tensor, total = NEW(graph->context, double, 1));
    *total += additions;
    if (statement->tensor->scan.number || *total > BLOCK_TERMS)
      map_visit(graph->context, &long_sums, statement->tensor);
  }
  return long_sums;
}

// Additions into a float32 tensor are made in float64 where their number has no bound.
static Statements widen_accumulators(Scheduler *scheduler, Statements statements) {
  Statements widened = {0}, copies = {0};
  Map wide = {0}, long_sums = find_long_sums(scheduler->graph, statements);
  FOR_EACH (original, statements) {
    Statement statement = *original;
    Tensor *tensor = statement.tensor;
    if (map_get(&long_sums, tensor) && tensor->dtype == DTYPE_F32 && !statement.accumulates) {
      Tensor *total = tensor->output < 0 ? tensor
                                         : add_intermediate(scheduler, tensor->name, TYPE_REAL,
                                                            indices_of_axes(scheduler->graph, tensor));
      total->scan = tensor->scan;
      total->rows = tensor->rows;
      total->dtype = DTYPE_F64;
      total->is_accumulated = true;
      map_put(scheduler->context, &wide, tensor, total);
    }
    Tensor *total = map_get(&wide, tensor);
    statement.tensor = total ? total : tensor;
    PUSH(scheduler->context, widened, statement);
    if (statement.tensor == tensor) continue;
    if (!statement.accumulates)
      PUSH(scheduler->context, copies,
           (Statement){tensor, statement.indices, statement.subscripts,
                       load_at(scheduler->graph, total, statement.subscripts), false, NULL});
    bool is_last = true;
    for (const Statement *later = original + 1; later < statements.items + statements.count; later++)
      is_last &= later->tensor != tensor;
    FOR_EACH (copy, copies) {
      if (is_last && copy->tensor == tensor) PUSH(scheduler->context, widened, *copy);
    }
  }
  return widened;
}

// The other kinds got theirs while statements were placed or fused.
static bool awaits_strategy(const Kernel *kernel) {
  return kernel->kind == KERNEL_MAP || kernel->kind == KERNEL_NESTED || kernel->kind == KERNEL_SELECT ||
         kernel->kind == KERNEL_PREFIX;
}

static void schedule_stage(Scheduler *scheduler, Stage *stage) {
  Kernels scheduled = {0};
  FOR_EACH (kernel, stage->kernels) {
    if (scheduled.count && join_recurrences(scheduler, &scheduled.items[scheduled.count - 1], kernel)) continue;
    if (awaits_strategy(kernel))
      schedule_kernel(scheduler, *kernel, &scheduled);
    else
      PUSH(scheduler->context, scheduled, *kernel);
  }
  stage->kernels = scheduled;
}

// A scan that keeps any tensor for all steps has room for all of them, or for what is lifted in their place.
static double bytes_of_states(const Program *program) {
  Map kept = find_kept_states(program->graph->context, program->statements);
  double bytes = 0;
  for (Statements block = {0}; next_block(program->statements, &block);) {
    double own = 0;
    bool keeps = false;
    FOR_EACH (statement, block) {
      const Tensor *tensor = statement->tensor;
      keeps |= map_get(&kept, tensor) != NULL;
      own += tensor->output < 0 && !statement->accumulates ? tensor_bytes(tensor) : 0;
    }
    bytes += keeps ? own : 0;
  }
  return fmin(bytes, 0x1p46);
}

static void form_stages(Scheduler *scheduler, Statements statements) {
  bool has_scans = scheduler->schedule->program->scan_count, has_segments = scheduler->schedule->segments.count;
  Statements stored = normalise_statements(scheduler, inline_statements(scheduler, statements));
  if (has_scans && !has_segments && join_siblings(scheduler, &stored))
    stored = normalise_statements(scheduler, inline_statements(scheduler, stored));
  if (has_scans) stored = lift_from_scans(scheduler, stored);
  if (has_segments)
    hoist_by_pass(scheduler, stored);
  else
    hoist_into_stages(scheduler, has_scans ? gather_scans(scheduler, stored) : stored);
}

Schedule *schedule_program(Program *lowered, Segments segments, bool can_fault, Dtype real, Dtype operands,
                           Target target, int64_t workspace_limit) {
  Context *context = lowered->graph->context;
  Schedule blank = {.program = lowered,
                    .target = target,
                    .real = real,
                    .segments = segments,
                    .operands = operands,
                    .can_fault = can_fault};
  blank.state_bytes = lowered->scan_count ? bytes_of_states(lowered) + segments.bytes : 0;
  int64_t limit = workspace_limit + (int64_t)blank.state_bytes;
  Scheduler scheduler = {.context = context, .graph = lowered->graph, .target = &target, .room = (double)limit};
  scheduler.schedule = NEW(context, Schedule, 1);
  *scheduler.schedule = blank;
  Algebra algebra = {lowered, lowered->graph, real, scheduler.room / 4, {0}, target.is_gpu, {0}};
  int least_groups = !target.is_gpu             ? LEAST_CPU_GROUPS
                     : adds_atomically(&target) ? LEAST_GPU_GROUPS
                                                : INT32_MAX;
  Statements statements = take_single_terms(&algebra, read_preimages(&algebra, lowered->statements));
  statements =
      read_covering_rows(&algebra, check_look_ups_once(&algebra, check_lengths_once(&algebra, statements)));
  statements = reduce_by_groups(&algebra, name_coarse_reducers(&algebra, statements), least_groups);
  statements = find_running_positions(&algebra, statements, !target.is_gpu);
  statements = reduce_in_sorted_order(&algebra, statements);
  if (!target.is_gpu) statements = join_scatters(lowered->graph, statements);
  // A GPU's counting sort leaves the rows of one key in any order.
  if (!target.is_gpu || adds_atomically(&target))
    statements = gather_by_target(&algebra, group_by_matrix(&algebra, statements));
  statements = factor_out_targets(&algebra, statements);
  statements = widen_accumulators(&scheduler, pin_sensitive_values(&algebra, statements));
  for (;; scheduler.room = floor(scheduler.room / 4)) {
    Schedule *schedule = scheduler.schedule;
    *schedule = blank;
    scheduler.slab_room = fmin(scheduler.room * 0.75, (target.is_gpu ? GPU_SLAB_MIB : CPU_SLAB_MIB) << 20);
    bool stored_scores = scheduler.stores_scores;
    form_stages(&scheduler, statements);
    // What was left unstored for the sake of strips is now better stored.
    if (scheduler.stores_scores != stored_scores) {
      *schedule = blank;
      form_stages(&scheduler, statements);
    }
    FOR_EACH (stage, schedule->stages) {
      stage->kernels =
          fuse_readers(&scheduler, fuse_rows(&scheduler, fuse_kernels(&scheduler, stage->kernels)));
    }
    drop_unread_stores(&scheduler);
    mark_pinned_kernels(&scheduler);
    FOR_EACH (stage, schedule->stages) {
      schedule_stage(&scheduler, stage);
    }
    run_invariants_once(&scheduler);
    form_relays(&scheduler);
    int64_t wanted = unshared_for_queues(schedule);
    for (int64_t unshared = wanted;; unshared >>= 4) {
      lay_out_workspace(schedule, limit, unshared);
      bool fits = schedule->workspace_bytes <= (size_t)larger(limit, FAULT_RECORD_BYTES);
      if (fits && wanted) assign_queues(schedule);
      if (fits) return schedule;
      if (!unshared) break;
    }
    if (scheduler.room < 1)
      fail(context, RICCI_ERROR_MEMORY, "the call needs a workspace of %s, but workspace_limit is %s",
           format_bytes(context, (double)schedule->workspace_bytes),
           format_bytes(context, (double)workspace_limit));
  }
}

// The other schedules compile sizes into numbers of their own.
static bool reads_its_ranges(const Kernel *kernel) {
  return kernel->rows_at_once == 1 &&
         (kernel->kind == KERNEL_MAP || shares_terms(kernel) || kernel->kind == KERNEL_PREFIX ||
          kernel->kind == KERNEL_PAIR || kernel->kind == KERNEL_NESTED || kernel->kind == KERNEL_PANELS ||
          kernel->kind == KERNEL_PRODUCT || kernel->kind == KERNEL_DISTANCES || kernel->kind == KERNEL_STRIPS);
}

bool takes_any_totals(const Schedule *schedule) {
  FOR_EACH (rows, schedule->program->rows) {
    if ((*rows)->is_measured) return false;
  }
  FOR_EACH (stage, schedule->stages) {
    if (stage->start && !stage->is_scan) return false;
    FOR_EACH (kernel, stage->kernels) {
      if (kernel->kind != KERNEL_SCAN && !reads_its_ranges(kernel)) return false;
    }
  }
  // A scan inside the rows would count a packed axis among its chains, or its steps.
  FOR_EACH (statement, schedule->program->statements) {
    FOR_EACH (index, statement->indices) {
      if (time_index(statement) && (*index)->high->is_capacity) return false;
    }
  }
  return true;
}
