// The stages of a program that runs in segments or portions. No kernel may move into a pass or out of one.
#include "schedule/analysis/work.h"
#include "schedule/scans.h"

static void add_stages(Scheduler *scheduler, Statements part, const Tensor *counter) {
  Schedule *schedule = scheduler->schedule;
  Schedule earlier = *schedule;
  schedule->stages.items = NULL;
  schedule->stages.count = schedule->stages.capacity = 0;
  hoist_into_stages(scheduler, gather_scans(scheduler, part));
  FOR_EACH (stage, schedule->stages) {
    stage->counter = counter;
    PUSH(scheduler->context, earlier.stages, *stage);
  }
  schedule->stages = earlier.stages;
}

void hoist_by_pass(Scheduler *scheduler, Statements statements) {
  Map kept = find_kept_states(scheduler->context, statements);
  Names *recomputed = &scheduler->schedule->recomputed;
  Statements part = {statements.items, 0, 0};
  const Tensor *counter = NULL;
  FOR_EACH (statement, statements) {
    Tensor *tensor = statement->tensor;
    // Each part sees only its own reads.
    tensor->stays_stored |= map_get(&kept, tensor) != NULL;
    if (counter && tensor->scan.number && names_find(recomputed, tensor->name) < 0)
      PUSH(scheduler->context, *recomputed, tensor->name);
    bool counts = tensor->is_counter;
    part.count += !counts || !statement->accumulates;
    if (!counts) continue;
    add_stages(scheduler, part, counter);
    if (counter) add_stages(scheduler, (Statements){statement, 1, 1}, counter);
    counter = counter ? NULL : tensor;
    part = (Statements){statement + 1, 0, 0};
  }
  add_stages(scheduler, part, NULL);
}
