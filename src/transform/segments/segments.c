// Whether scans run in segments, and how long those are.
#include "transform/segments/segments.h"

#include <math.h>

#include "ir/layout.h"
#include "transform/lower.h"
#include "transform/segments/streams.h"

// Longer segments only leave the cache.
enum { MOST_SEGMENT_MIB = 32 };
// What is computed beside the states needs the rest of the limit.
static const double SHARE_OF_STATES = 0.75, SHARE_OF_A_SEGMENT = 0.25;

static double bytes_of_a_step(const Tensor *tensor, int time_axis) {
  double bytes = dtype_size(tensor->dtype);
  for (int axis = 0; axis < tensor->rank; axis++) bytes *= axis == time_axis ? 1 : (double)tensor->shape[axis];
  return bytes;
}

// What a pass adds into is held in float64.
static double as_added(const Tensor *tensor, double bytes) {
  return bytes / dtype_size(tensor->dtype) * dtype_size(DTYPE_F64);
}

// The bytes of the states that are kept for all steps. It takes the number of steps from the largest.
static double measure_states(Segmenter *segmenter, bool *has_sums) {
  Map kept = find_whole_states(segmenter->program);
  double total = 0, largest = 0;
  FOR_EACH (statement, segmenter->program->statements) {
    const Tensor *tensor = statement->tensor;
    *has_sums |= tensor->scan.number && statement->value->nesting;
    if (!map_get(&kept, tensor) || tensor->output >= 0 || statement->accumulates) continue;
    total += tensor_bytes(tensor);
    if (tensor_bytes(tensor) <= largest) continue;
    largest = tensor_bytes(tensor);
    segmenter->steps = tensor->shape[tensor->scan.time_axis];
  }
  return total;
}

// A segment and the ends of all take least where they are equal. Returns the bytes of both.
static double choose_length(Segmenter *segmenter, double limit) {
  double step = 0, end = 0, steps = (double)segmenter->steps, reach = 1;
  FOR_EACH (tensor, segmenter->program->tensors) {
    const Stream *stream = map_get(&segmenter->streams, *tensor);
    if (!stream || !(*tensor)->scan.number) continue;
    step += bytes_of_a_step(*tensor, stream->axis);
    double both = (double)(stream->ends[0].reach + stream->ends[1].reach);
    end += as_added(*tensor, bytes_of_a_step(*tensor, stream->axis) * both);
    reach = fmax(reach, both);
  }
  if (!step) return INFINITY;
  double room = fmin(SHARE_OF_A_SEGMENT * limit, MOST_SEGMENT_MIB << 20);
  double length = fmax(sqrt(steps * end / step), fmin(room / step, steps / 2));
  segmenter->length = (int64_t)fmax(reach, ceil(steps / ceil(steps / fmax(1, length))));
  segmenter->count = divide_up(segmenter->steps, segmenter->length);
  return step * (double)segmenter->length + end * (double)segmenter->count;
}

// What passes leave behind, beside the ends of their segments.
static double bytes_of_results(const Segmenter *segmenter) {
  Map counted = {0};
  double bytes = 0;
  FOR_EACH (job, segmenter->jobs) {
    const Tensor *tensor = job->statement.tensor;
    const Stream *stream = map_get(&segmenter->streams, tensor);
    if (job->time && tensor->output < 0 && (!stream || stream->is_whole) &&
        map_visit(segmenter->graph->context, &counted, tensor))
      bytes += as_added(tensor, tensor_bytes(tensor));
  }
  return bytes;
}

Segments segment_scans(BoundProgram bound, double limit, double spare) {
  Program *program = bound.program;
  Segmenter segmenter = {.program = program, .graph = program->graph, .real = bound.real};
  bool has_sums = false;
  double states = program->scan_count ? measure_states(&segmenter, &has_sums) : 0;
  if (states <= SHARE_OF_STATES * limit + (has_sums ? spare : 0)) return (Segments){0};
  find_jobs(&segmenter);
  double needed = choose_length(&segmenter, limit) + bytes_of_results(&segmenter);
  if (needed > SHARE_OF_STATES * states) return (Segments){0};
  if (!program->any_value) program->any_value = make_parameter(program->graph, 0);
  program->statements = arrange_passes(&segmenter);
  return (Segments){segmenter.count, needed};
}
