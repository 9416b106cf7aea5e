// What the steps of `segment_scans` share.
#pragma once

#include "ir/scan.h"

// The steps of each segment that the next one reads, or the one before.
typedef struct {
  int64_t reach;
  Tensor *tensor; // holds so many for each segment
} Ends;

// A tensor that is made a segment at a time: that of a scan, or of a map that reads such tensors step by step.
typedef struct {
  Tensor *tensor;
  int axis;      // of time
  bool is_whole; // it is stored for all steps too, and other tensors and scans read it from there
  Ends ends[2];  // for reads at lower times, and at higher ones
} Stream;

// A statement. If it has a time, it runs in a pass, over the part of that index that the segment holds.
typedef struct {
  Statement statement;
  Nodes summed; // its value is summed over these
  Node *time;   // among its indices or the summed ones
} Job;
typedef LIST(Job) Jobs;

typedef struct {
  Program *program;
  Graph *graph;
  Dtype real;
  int64_t steps, length, count; // of the longest row, of a segment, and of the segments
  Map streams;                  // by tensor
  Map whole;                    // the tensors that a read has turned out to need whole
  Jobs jobs;
} Segmenter;

// The stream through which a statement of `reader` takes the read, or NULL.
static inline Stream *stream_of(const Segmenter *segmenter, const Node *read, const Tensor *reader) {
  Stream *stream = read->op == OP_LOAD ? map_get(&segmenter->streams, read->tensor) : NULL;
  return stream && (!stream->is_whole || read->tensor == reader || reads_state(read, reader)) ? stream : NULL;
}

// Whether only the length of its time may depend on the row.
static inline bool has_plain_steps(const Tensor *tensor, int axis) {
  return !tensor->levels || (tensor->levels == 1 && axis == 1);
}

// Finds the streams and the jobs. What reads a stream in any other way than step by step gets jobs that add up
// its sums over time, or that pick its steps.
void find_jobs(Segmenter *segmenter);
// The jobs as statements, in as few passes as they allow.
Statements arrange_passes(Segmenter *segmenter);
