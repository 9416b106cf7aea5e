#include "schedule/strategies/lane_costs.h"

#include <math.h>
#include <stdlib.h>

#include "schedule/analysis/work.h"
#include "transform/laws/laws.h"

enum {
  SCATTERED_READ_WORK = 2,
  ALTERNATE_READ_WORK = 3, // for a whole vector: two reads and a shuffle
  LOOKED_UP_WORK = 3,      // more, for a lane whose place comes from data
  ROW_WORK = 16,           // to find a row of a CPU's map, and mask its last vector
  CACHED_LINES = 256
};

Survey survey_kernel(Graph *graph, const Kernel *kernel) {
  Context *context = graph->context;
  Survey survey = {.reducers_allow_lanes = true};
  Nodes nodes = outer_nodes(context, kernel_roots(graph, kernel));
  FOR_EACH (item, nodes) {
    Node *node = *item, *index;
    survey.work += node->known ? 0 : operations[node->op].cost;
    if (node->op == OP_LOAD)
      PUSH(context, survey.accesses, (Access){node, NULL, 1, node->tensor == kernel->stores.items[0].tensor});
    if (node->op == OP_DIGIT) PUSH(context, survey.digits, node);
    if (!op_is_reducer(node->op)) continue;
    Node *term = open_reducer(graph, node, &index);
    double length = index_size(graph, index);
    survey.length = fmax(survey.length, length);
    survey.reducer_work += expression_work(graph, node);
    survey.has_ranks |= op_is_ranked(node->op);
    survey.reducers_allow_lanes &= !is_pinned_sum(node) && allows_lanes(context, term, index);
    Nodes inner = nodes_under(context, term);
    FOR_EACH (read, inner) {
      if ((*read)->op == OP_LOAD)
        PUSH(context, survey.accesses, (Access){*read, index, depends_on(*read, index) ? length : 1, false});
    }
  }
  return survey;
}

// Whether the read moves only along its contiguous axis, to places that follow from the indices.
static bool stays_in_its_row(const Node *read, const Node *index) {
  for (int axis = 0; axis < read->count; axis++)
    if (depends_on(read->args[axis], index) && (read->tensor->strides[axis] != 1 || read->args[axis]->has_load))
      return false;
  return true;
}

// How often each element reads it as it lies. What many share is copied once into the order of the lanes.
static double reads_in_place(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey,
                             const Access *access) {
  const Node *read = access->read;
  if (access->is_store || survey->length || read->type != TYPE_REAL || !are_dense(read->free))
    return access->count;
  double elements = indices_size(scheduler->graph, read->free),
         evaluations = indices_size(scheduler->graph, kernel->indices);
  return repays_staging(scheduler, elements, evaluations) ? elements / evaluations : 1;
}

static double scattered_work(int64_t step) {
  return llabs(step) > 16 ? 2 * SCATTERED_READ_WORK : llabs(step) > 1 ? SCATTERED_READ_WORK : 0;
}

// The cache serves the gaps of a read to the next warp, but not those of a store.
static double gpu_access_work(const Access *access, int64_t step) {
  return access->is_store && step > 1 && step <= 16 ? 2 * SCATTERED_READ_WORK + 1 : scattered_work(step);
}

// What an access takes a CPU beyond a plain read, each time.
static double cpu_access_work(const Scheduler *scheduler, const Kernel *kernel, const Access *access,
                              const Node *lane, double length, double busy) {
  Graph *graph = scheduler->graph;
  const Node *read = access->read, *index = lane ? lane : access->reducer_index;
  double lanes = target_lanes(scheduler->target, scheduler->schedule->real),
         elements = tensor_elements(read->tensor);
  int64_t step = index ? step_along(graph, read, index) : 0;
  // Each element would fetch so long a row anew from beyond the cache.
  bool is_reread = !lane && access->count > CACHED_ELEMENTS &&
                   access->count * indices_size(graph, kernel->indices) > lanes * elements;
  double work = is_reread ? FAR_READ_WORK / lanes : 0;
  if (step == 2 && !access->is_store && read->tensor->dtype == scheduler->schedule->real)
    return work + ALTERNATE_READ_WORK / busy;
  if (step == IRREGULAR_STEP && stays_in_its_row(read, index)) step = 2;
  // It gathers all lanes, busy or not.
  work += (lane ? lanes / busy : 1) * scattered_work(step);
  if (step == IRREGULAR_STEP) return work + LOOKED_UP_WORK;
  if (!lane || llabs(step) <= 16 || elements <= CACHED_ELEMENTS) return work;
  // Lanes along the look-up would keep to one row of the table at a time.
  if (is_looked_up(read)) work += LOOKED_UP_WORK + FAR_READ_WORK;
  // The lines that such lanes begin have left the first cache when the next row needs them.
  return length > CACHED_LINES ? work + 2 * FAR_READ_WORK : work;
}

double time_with_lanes(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey,
                       const Node *lane) {
  Graph *graph = scheduler->graph;
  bool is_gpu = scheduler->target->is_gpu;
  double lanes = target_lanes(scheduler->target, scheduler->schedule->real);
  double length = !lane    ? survey->length
                  : is_gpu ? indices_size(graph, kernel->indices)
                           : index_size(graph, lane);
  double busy = lanes * busy_share(length, lanes);
  double time = survey->reducer_work / busy + (lane ? survey->work / busy : survey->work + LANE_MERGE_WORK);
  if (lane && !is_gpu && length < lanes / 2) time += ROW_WORK / length;
  FOR_EACH (digit, survey->digits) {
    if (lane && !is_gpu && depends_on(*digit, lane)) time += operations[OP_DIGIT].cost / 2.0;
  }
  FOR_EACH (access, survey->accesses) {
    const Node *index = lane ? lane : access->reducer_index;
    time += is_gpu ? access->count * gpu_access_work(access, index ? step_along(graph, access->read, index) : 0)
                   : reads_in_place(scheduler, kernel, survey, access) *
                         cpu_access_work(scheduler, kernel, access, lane, length, busy);
  }
  return time;
}
