// Loops as they are written, in parallel. This strategy takes any kernel.
//
//   y[i,j] = f(x[i,j], sum[k](a[i,k]))
//
// becomes one of
//
//   for i:   for the lanes of j:   for k:   ...        (a map)
//   for i:   for j:   for the lanes of k:   ...        (a reduction, whose lanes are added at the end)
//
// whichever reads memory more in order. The lanes are those of a CPU's vector, or neighbouring GPU threads.
// With few results, a long reducer is cut into parts.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "schedule/strategies/lane_costs.h"

enum { HEAVY_TERM_WORK = 256, LEAST_ROWS_TO_GROUP = 64 };

enum { MOST_RANKED_TERMS = 64, MOST_EARLY_TERMS = 32, MOST_WRITTEN_TERMS = 16, MOST_HELD_NODES = 30 };
// The C library takes so many times as long for one value as a vector function for all its lanes.
enum { SCALAR_SLOWNESS = 4, LEAST_SPLIT_WORK = 1 << 20 };
enum { STREAMS = 8, STREAMED_ELEMENTS = 1 << 13 };

static bool kernel_allows_lanes(const Scheduler *scheduler, const Kernel *kernel, const Node *index) {
  if (scheduler->target->is_gpu) return true;
  Nodes roots = kernel_roots(scheduler->graph, kernel);
  FOR_EACH (root, roots) {
    if (!allows_lanes(scheduler->context, *root, index)) return false;
  }
  FOR_EACH (loop, kernel->serial) {
    if (depends_on((*loop)->low, index) || depends_on((*loop)->high, index)) return false;
  }
  return !kernel->collides;
}

// The GPU threads that share each reducer.
static void size_group(const Scheduler *scheduler, Kernel *kernel, Survey survey) {
  if (take_neighbouring_terms(scheduler, kernel)) survey = survey_kernel(scheduler->graph, kernel);
  kernel->group = survey.length > (kernel->neighbours ? 64 : 128) ? 32
                  : survey.length > 24 || survey.has_ranks        ? 8
                                                                  : 4;
  // An order statistic cannot be split into parts, so a long row gets a whole block.
  while (survey.has_ranks && kernel->group < 1024 && survey.length > (double)MOST_RANKED_TERMS * kernel->group)
    kernel->group *= 2;
  // The compiler leaves the last terms of a loop to wait for memory one by one, which a short one does not
  // hide.
  double terms = ceil(survey.length / kernel->group);
  kernel->reads_early = !survey.has_ranks && terms <= MOST_EARLY_TERMS;
  // A light term is written out, with its reads in registers. An order statistic takes them once for each bit.
  if ((survey.has_ranks ? kernel->group < 1024 : terms <= MOST_WRITTEN_TERMS) &&
      nodes_under_all(scheduler->context, kernel_roots(scheduler->graph, kernel)).count <= MOST_HELD_NODES)
    kernel->held_terms = (int)round_up((int64_t)terms, HELD_MULTIPLE);
}

static void choose_lanes(const Scheduler *scheduler, Kernel *kernel, const Survey *survey) {
  Node *chosen = NULL;
  double least = survey->work + survey->reducer_work;
  for (int i = kernel->indices.count - 1; i >= 0; i--) {
    Node *index = kernel->indices.items[i];
    double time = kernel_allows_lanes(scheduler, kernel, index)
                      ? time_with_lanes(scheduler, kernel, survey, index)
                      : INFINITY;
    if (time < least || (!chosen && scheduler->target->is_gpu)) {
      chosen = index;
      least = time;
    }
  }
  bool can_reduce = survey->length > 1 && survey->reducers_allow_lanes && is_plain_kernel(kernel);
  if (can_reduce && (survey->has_ranks ? survey->length > MAX_UNROLLED
                                       : time_with_lanes(scheduler, kernel, survey, NULL) < least)) {
    kernel->kind = KERNEL_REDUCE;
    if (scheduler->target->is_gpu) size_group(scheduler, kernel, *survey);
  } else if (chosen) {
    kernel->indices = nodes_ending_in(scheduler->context, kernel->indices, chosen);
    kernel->has_lanes = true;
  }
}

// Where all rows meet the same terms, as in a kernel sum, each thread takes several rows and reads a term once.
static int rows_at_once(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey) {
  if (!kernel->has_lanes || survey->length < 64 || survey->has_ranks || !is_plain_kernel(kernel)) return 1;
  const Node *lane = kernel->indices.items[kernel->indices.count - 1];
  int held = 0;
  FOR_EACH (access, survey->accesses) {
    if (access->count > 1 && depends_on(access->read, lane)) return 1;
    held += depends_on(access->read, lane);
  }
  Nodes reducers = outer_reducers(scheduler->context, kernel_roots(scheduler->graph, kernel));
  FOR_EACH (reducer, reducers) {
    if (depends_on((*reducer)->args[ARG_LOW], lane) || depends_on((*reducer)->args[ARG_HIGH], lane)) return 1;
  }
  int stores = kernel->stores.count, rows = stores > 1 ? 1 : 2;
  bool holds_terms = reducers.items[0]->op == OP_LOGSUMEXP;
  if (scheduler->target->is_gpu)
    rows = stores > 4 || held > 64 || holds_terms ? 2 : stores > 1 || held > 8 ? 4 : 8;
  bool light = kernel->work / indices_size(scheduler->graph, kernel->indices) / survey->length / stores < 100;
  return light && known_size(lane) >= (int64_t)LEAST_ROWS_TO_GROUP * rows ? rows : 1;
}

// A reduction down the columns of a large matrix takes a few rows at a time, so that it reads memory in order.
static int64_t parts_for_streaming(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey) {
  int64_t stride = 0;
  FOR_EACH (access, survey->accesses) {
    if (!kernel->has_lanes || access->count == 1) continue;
    const Node *lane = kernel->indices.items[kernel->indices.count - 1];
    int64_t step = step_along(scheduler->graph, access->read, access->reducer_index);
    // The rows of a sliding window overlap.
    if (contiguity(scheduler->graph, access->read, lane) > 0 && step != IRREGULAR_STEP &&
        llabs(step) >= known_size(lane))
      stride = larger(stride, llabs(step));
  }
  if (!stride || (double)stride * survey->length < CACHED_ELEMENTS) return 1;
  return (int64_t)survey->length / larger(STREAMS, STREAMED_ELEMENTS / stride);
}

// It depends on the sizes alone, so that the number of CPU threads never changes a result.
static int64_t parts_wanted(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey) {
  double elements = indices_size(scheduler->graph, kernel->indices) / kernel->rows_at_once;
  if (!scheduler->target->is_gpu) {
    double units = elements / (kernel->has_lanes ? 16 : 1);
    double for_threads = fmin(64 / ceil(units), fmin(survey->length / 512, survey->reducer_work / 32768));
    return larger((int64_t)for_threads, parts_for_streaming(scheduler, kernel, survey));
  }
  double resident =
      (double)scheduler->target->threads * THREADS_PER_MULTIPROCESSOR / (elements * kernel->group);
  // For each thread. A very heavy term counts as several.
  double terms = fmax(survey->length * fmax(1, kernel->neighbours), survey->reducer_work / HEAVY_TERM_WORK) /
                 kernel->group;
  if (terms <= 64) return 1;
  // While parts stay long, several waves of blocks make a last one that is half empty matter less.
  return (int64_t)(kernel->rows_at_once > 1
                       ? fmin(2 * resident, terms / 16)
                       : fmax(fmin(resident, terms / 16), fmin(4 * resident, terms / 256)));
}

// A CPU's reduction takes the functions of its results one by one, where a map after it would fill its lanes.
static bool has_costly_results(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey) {
  if (scheduler->target->is_gpu || kernel->kind != KERNEL_REDUCE || kernel->work < LEAST_SPLIT_WORK)
    return false;
  Nodes nodes = outer_nodes(scheduler->context, kernel_roots(scheduler->graph, kernel));
  double work = 0;
  FOR_EACH (node, nodes) {
    double cost = operations[(*node)->op].cost;
    if ((*node)->nesting && !op_is_reducer((*node)->op) && cost >= operations[OP_EXP].cost)
      work += SCALAR_SLOWNESS * cost;
  }
  return work * target_lanes(scheduler->target, scheduler->schedule->real) > survey->reducer_work;
}

void schedule_map(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  merge_indices(graph, &kernel);
  Survey survey = survey_kernel(graph, &kernel);
  choose_lanes(scheduler, &kernel, &survey);
  stage_operands(scheduler, &kernel, scheduled);
  share_reads(scheduler, &kernel);
  survey = survey_kernel(graph, &kernel);
  kernel.work = kernel_work(graph, &kernel);
  kernel.rows_at_once = rows_at_once(scheduler, &kernel, &survey);
  kernel.streams_columns = !scheduler->target->is_gpu && parts_for_streaming(scheduler, &kernel, &survey) > 1;
  int64_t most = most_parts(scheduler, &kernel),
          parts = larger(1, smaller(parts_wanted(scheduler, &kernel, &survey), most));
  bool splits = parts > 1 || (most > 1 && has_costly_results(scheduler, &kernel, &survey));
  Kernel joining = splits ? split_reducers(scheduler, &kernel, parts,
                                           kernel.kind == KERNEL_REDUCE || kernel.rows_at_once > 1 ? 32 : 8)
                          : kernel;
  (kernel.rows_at_once > 1 ? group_rows : take_patches)(scheduler, &kernel);
  kernel.reads_short_rows = has_short_rows(scheduler, &kernel);
  PUSH(graph->context, *scheduled, kernel);
  if (splits) schedule_map(scheduler, joining, scheduled);
}
