// What the parts that read a scan share.
#pragma once

#include "front/parser.h"
#include "ir/scan.h"

// A statement of the block, or a `before`.
typedef struct {
  Outline outline;
  Tensor *tensor;
  bool is_before;
  Declarations indices; // those of the left side, from its last survey
  Statement built;      // of a `before`
} Member;

typedef struct ScanBlock {
  Parser *parser;
  OpenScan open;
  RangeText head[MAX_SCAN_INDICES];
  int index_count;
  bool is_reverse, is_stated[MAX_SCAN_INDICES], is_shortened[MAX_SCAN_INDICES]; // the latter are of the ranges
  LIST(Member) members, befores;
  Map before_of;         // for each tensor that has one
  const Member *current; // that is being read
} ScanBlock;

// scan_ranges.c
// The member's declaration of the first or second index of the scan.
Declaration *time_of(const ScanBlock *block, const Member *member, int which);
// Gives the tensors of the block their extents, as far as it can.
void infer_extents(ScanBlock *block);
// Surveys a statement for the last time, and settles its ranges.
void settle_ranges(ScanBlock *block, Member *member);

// scan_reads.c
// Finds the tensor of each `before`, once all statements are outlined.
void attach_befores(ScanBlock *block);
void build_before(ScanBlock *block, Member *before);
// The axis of its tensor that an index on the left of a definition or a `before` stands for.
int axis_of_index(const Member *member, int position);
