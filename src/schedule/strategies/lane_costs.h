// What a map or a reduction does for each element, and what that costs with its lanes along each index.
#pragma once

#include "schedule/scheduler.h"

// To join the lanes of a vector into one result.
enum { LANE_MERGE_WORK = 30 };

// A read or a store, and how often it happens for each element.
typedef struct {
  Node *read, *reducer_index; // the latter is NULL outside reducers
  double count;
  bool is_store;
} Access;

typedef struct {
  LIST(Access) accesses;
  Nodes digits;                      // outside reducers. A CPU divides for each lane by itself.
  double work, reducer_work, length; // for each element; `length` is that of the longest reducer
  bool reducers_allow_lanes, has_ranks;
} Survey;

Survey survey_kernel(Graph *graph, const Kernel *kernel);
// The time for each element with lanes over `lane`, or over the reducers if that is NULL.
double time_with_lanes(const Scheduler *scheduler, const Kernel *kernel, const Survey *survey,
                       const Node *lane);
