// From a lowered program to kernels, in the order they run, and the workspace that they share.
#pragma once

#include "ir/layout.h"

typedef struct {
  bool is_gpu;
  int vector_bytes, vector_registers; // of a CPU
  int threads;                        // CPU threads, or GPU multiprocessors
  int architecture;                   // of a GPU, such as 90
  bool deterministic;
} Target;

// Terms are added in float32 in blocks of this many, which bounds the error of a sum.
enum { BLOCK_TERMS = 128 };
// The workspace starts with the record of the first subscript that was out of bounds: its site plus 1, and its
// value.
enum { FAULT_RECORD_BYTES = 16 };

typedef enum {
  KERNEL_MAP,    // one element at a time, or one for each lane; reducers are loops
  KERNEL_REDUCE, // the lanes share the terms of each reducer
  KERNEL_PAIR,   // a register tile over two indices, with a reduction that both sides share
  KERNEL_SELECT  // the least keys of each row, in order
} KernelKind;

// Values that a pair kernel prepares, each for many terms.
typedef struct {
  Nodes values, variables;
  bool contiguous_in_depth;
} Operands;
enum { LEFT, RIGHT, FIXED, SIDES };
// The rows whose left operands a CPU prepares at a time: a multiple of all tile heights and vector widths.
enum { CPU_PANEL_ROWS = 48 };
// The most terms that a GPU brings into shared memory at a time.
enum { PAIR_STAGE_TERMS = 16 };

// A term that tensor cores can take: left * right, or (left - right)^2.
typedef enum { NOT_BILINEAR, BILINEAR_PRODUCT, BILINEAR_SQUARES } Bilinear;

typedef struct {
  Node *row, *column, *depth; // the two tiled indices, and that of the reducer
  Node *reducer;
  Operands operands[SIDES]; // by row and depth; by column and depth; by row and column
  Node *term;               // in terms of the operands' variables
  Bilinear bilinear;
  bool has_whole_stages;         // the number of terms is a multiple of PAIR_STAGE_TERMS
  int tile_rows, tile_columns;   // in registers
  int block_rows, block_columns; // of one task
  int64_t longest;               // the most terms of one sum
} PairTile;

// Each value of the index offers a key, which is the value of the kernel's one store. The target of that store
// and `labels` have one more axis, for the rank.
typedef struct {
  Node *index, *label; // equal keys are ordered by label
  Tensor *labels;
} Selection;
// The label of a rank that no key reached.
#define NO_LABEL INT64_MAX

typedef struct {
  KernelKind kind;
  Nodes indices;     // with known ranges from 0; for a pair kernel, those of the batch
  Nodes serial;      // further loops, whose ranges may depend on the others
  Statements stores; // their own indices are not used
  bool has_lanes;    // over the last index, unless they are over the keys of a selection
  bool lanes_over_keys;
  bool collides;    // several elements may add into one place
  int group;        // GPU threads that share a reducer
  int rows_at_once; // how many values of the last index each element covers
  bool stages_terms; // each block of GPU threads is whole, and its rows meet the same terms
  PairTile pair;
  Selection selection;
  double work;          // estimated, in simple operations
  size_t scratch_bytes; // for each CPU thread
} Kernel;
typedef LIST(Kernel) Kernels;

// Kernels that run once, or once for each slab of an index. The last slab overlaps the one before it.
typedef struct {
  Kernels kernels;
  Node *start; // stands for the first position of the slab; NULL without slabs
  int64_t extent, slab;
} Stage;

typedef struct {
  Program *program;
  Target target;
  Dtype real;
  LIST(Stage) stages;
  bool can_fault;
  size_t workspace_bytes, scratch_offset, scratch_bytes; // the last is for each of `scratch_threads`
  int scratch_threads;
  Names recomputed; // what is computed again for want of room
} Schedule;

// Fails if no schedule fits the limit.
Schedule *schedule_program(Program *lowered, bool can_fault, Dtype real, Target target,
                           int64_t workspace_limit);

static inline int target_lanes(const Target *target, Dtype real) {
  return target->is_gpu ? 32 : target->vector_bytes / dtype_size(real);
}
