#include <math.h>

#include "ir/rows.h"
#include "ir/snapshot.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "schedule/statements/accumulators.h"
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

// False if it gives up.
static bool form_stages(Scheduler *scheduler, Statements statements) {
  bool has_scans = scheduler->schedule->program->scan_count, has_segments = scheduler->schedule->segments.count;
  Statements stored = normalise_statements(scheduler, inline_statements(scheduler, statements));
  if (has_scans && !has_segments && join_siblings(scheduler, &stored))
    stored = normalise_statements(scheduler, inline_statements(scheduler, stored));
  if (scheduler->has_run_away) return false;
  if (has_scans) stored = lift_from_scans(scheduler, stored);
  if (has_segments)
    hoist_by_pass(scheduler, stored);
  else
    hoist_into_stages(scheduler, has_scans ? gather_scans(scheduler, stored) : stored);
  return true;
}

Schedule *schedule_statements(Schedule blank, Statements written, bool is_last_resort) {
  Program *lowered = blank.program;
  Context *context = lowered->graph->context;
  blank.state_bytes = lowered->scan_count ? bytes_of_states(lowered) + blank.segments.bytes : 0;
  int64_t limit = blank.workspace_limit + (int64_t)blank.state_bytes;
  Scheduler scheduler = {
      .context = context, .graph = lowered->graph, .room = (double)limit, .is_last_resort = is_last_resort};
  scheduler.schedule = NEW(context, Schedule, 1);
  *scheduler.schedule = blank;
  scheduler.target = &blank.target;
  Target target = blank.target;
  Algebra algebra = {lowered, lowered->graph, blank.real, scheduler.room / 4, {0}, target.is_gpu, {0}};
  int least_groups = !target.is_gpu             ? LEAST_CPU_GROUPS
                     : adds_atomically(&target) ? LEAST_GPU_GROUPS
                                                : INT32_MAX;
  Statements statements = take_single_terms(&algebra, read_preimages(&algebra, written));
  statements =
      read_covering_rows(&algebra, check_look_ups_once(&algebra, check_lengths_once(&algebra, statements)));
  statements = reduce_by_groups(&algebra, name_coarse_reducers(&algebra, statements), least_groups);
  statements = reduce_in_sorted_order(&algebra, statements);
  if (!target.is_gpu) statements = join_scatters(lowered->graph, statements);
  // A GPU's counting sort leaves the rows of one key in any order.
  bool may_sort = !target.is_gpu || adds_atomically(&target);
  if (may_sort) statements = gather_by_target(&algebra, group_by_matrix(&algebra, statements));
  statements = factor_out_targets(&algebra, statements);
  // Without its factors, a `+=` may add whole rows.
  if (may_sort) statements = gather_by_target(&algebra, statements);
  statements = widen_accumulators(&scheduler, pin_sensitive_values(&algebra, statements));
  for (Snapshot start = take_snapshot(lowered);; forget_since(&start)) {
    Schedule *schedule = scheduler.schedule;
    *schedule = blank;
    scheduler.slab_room = fmin(scheduler.room * 0.75, (target.is_gpu ? GPU_SLAB_MIB : CPU_SLAB_MIB) << 20);
    bool stored_scores = scheduler.stores_scores;
    if (!form_stages(&scheduler, statements)) return NULL;
    // What was left unstored for the sake of strips is now better stored.
    if (scheduler.stores_scores != stored_scores) {
      *schedule = blank;
      if (!form_stages(&scheduler, statements)) return NULL;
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
    check_order(schedule);
    int64_t wanted = unshared_for_queues(schedule);
    for (int64_t unshared = wanted;; unshared >>= 4) {
      lay_out_workspace(schedule, limit, unshared);
      if (fits_its_limit(schedule)) {
        if (wanted) assign_queues(schedule);
        return schedule;
      }
      if (!unshared) break;
    }
    if (scheduler.room < 1) return schedule;
    scheduler.room = floor(scheduler.room / 4);
    scheduler.declined = (Names){0};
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
