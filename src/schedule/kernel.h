// A kernel: its loops, its stores, and what its schedule has chosen.
#pragma once

#include "schedule/plans/nested.h"
#include "schedule/plans/prefix.h"
#include "schedule/plans/recurrence.h"
#include "schedule/plans/selection.h"
#include "schedule/plans/strips.h"
#include "schedule/plans/sweep.h"
#include "schedule/plans/tile.h"

typedef enum {
  KERNEL_MAP,       // one element at a time, or one for each lane; reducers are loops
  KERNEL_REDUCE,    // the lanes share the terms of each reducer
  KERNEL_ROWS,      // the same, with maps along the row after them
  KERNEL_PREFIX,    // a running result at each step of an index
  KERNEL_CELLS,     // a map that sorts points into cells, or reduces over those near each row
  KERNEL_TREE,      // one stage of sorting points into a tree
  KERNEL_NEAREST,   // a selection that skips the parts of a tree which lie too far away
  KERNEL_PAIR,      // a register tile over two indices, with a reduction that both sides share
  KERNEL_PANELS,    // the right operand of a product, in the form that tensor cores read
  KERNEL_PRODUCT,   // a pair tile of left * right on tensor cores
  KERNEL_DISTANCES, // an attempt at squared distances, ahead of such a product
  KERNEL_LIBRARY,   // such a product of two matrices, by a library
  KERNEL_NESTED,    // sums over pairs whose terms hold such products
  KERNEL_SELECT,    // the least keys of each row, in order; a pair tile may feed it
  KERNEL_TWO_SIDED, // a sweep with sums for each row and for each column
  KERNEL_STRIPS,    // a CPU's passes over a few rows of pairs whose terms hold products
  KERNEL_SCAN,      // all steps of one or more recurrences
  // A sweep on tensor cores takes three kernels.
  KERNEL_TENSOR_CENTRE,
  KERNEL_TENSOR_PACK,
  KERNEL_TENSOR_REDUCE
} KernelKind;

// A GPU thread holds a multiple of so many terms of a row, so that few lengths need a kernel of their own.
enum { HELD_MULTIPLE = 4 };

// No wider than the narrowest vector of float32.
enum { MAP_EDGE = 4 };

// Of additions whose targets may repeat.
typedef struct {
  Node *lane;        // the last serial loop, if vectors take it
  Node *share;       // the index that counts shares of the targets; may be NULL
  Tensor *counts;    // from which the kernel draws tickets; may be NULL
  int shared_copies; // of the target, that a block of GPU threads adds into before it stores their total; may
                     // be 0
} Scatter;
enum { SCATTERING_THREADS = 1024 };

// When a kernel may start, if a schedule has several queues. Mark 0 is its start, and mark n the end of kernel
// n, counted from 1.
enum { MAX_QUEUES = 6, MAX_MARKS = 256 };
typedef struct {
  int queue;
  int waits[MAX_QUEUES], wait_count; // marks on other queues
  bool is_awaited;                   // its own mark
} Turn;

typedef struct {
  KernelKind kind;
  Turn turn;
  Nodes indices;        // with known ranges from 0; for a pair kernel, those of the batch
  Nodes serial;         // further loops, whose ranges may depend on the others
  Statements stores;    // only those of rows have indices; a sweep's or a scan's only tell what it touches
  Names declined;       // other strategies, with their reasons
  double work;          // estimated, in simple operations
  size_t scratch_bytes; // for each CPU thread

  // How its loops run.
  Statements
      interior;   // a CPU's simpler form of the stores, for lanes at least MAP_EDGE from both ends of a row
  Node *abreast;  // of a GPU's rows that lie side by side in memory: the index that counts them
  bool has_lanes; // over the last index, unless they are over the keys of a selection
  bool lanes_over_keys;
  bool is_pinned;        // another kernel may compute its sums too, and must get the same bits
  bool collides;         // several elements may add into one place
  bool stages_terms;     // each block of GPU threads is whole, and its rows meet the same terms
  bool turns_squares;    // its one serial loop crosses the lanes, and some reads are contiguous along that
  bool shares_reads;     // its stores are neighbouring rows of a stencil
  bool reads_early;      // a GPU's thread asks for the reads of several terms before it uses any
  bool streams_columns;  // its reducers run down the columns of a large matrix, a few rows in each part
  int group;             // GPU threads that share a reducer
  int rows_abreast;      // so many rows go to neighbouring threads; 0 without `abreast`
  int held_terms;        // of each row, that a GPU thread has registers for; may be 0
  int rows_at_once;      // how many values of the last index each element covers
  int neighbours;        // the elements that a GPU thread moves with one instruction where it can; may be 0
  bool reads_short_rows; // and without those, it still reads neighbours that it has written out together
  int followers;         // the next kernels, whose tasks each run right after its own of the same number
  int64_t part_terms;    // of each part, if its first index counts the parts of a reducer from 0
  int64_t task_rows;     // in a relay or a part, the values of its first index that each task takes
  Node *part, *column;   // of rows: the subscripts of the stores that add up columns; may be NULL
  Scatter scatter;

  // Its tile, if `pair.reducer` is not NULL.
  PairTile pair;
  Node *panels; // of a product: a read of where those of its batch start
  Node *undone; // a read that is not 0 for the blocks that a kernel of distances has left to a product

  // The plan of its kind. The others share that memory, and must not be read.
  union {
    Nested nested;
    Prefix prefix;
    Tensor *cell_starts; // a CPU's lanes go along the runs of points that it bounds; NULL while sorting them
    Tensor *library_scratch;
    Node *row_panels; // of distances: as `panels`, for the rows
    struct {
      Selection selection;
      Tree tree;
    };
    Sweep sweep;
    Strips strips;
    LIST(Recurrence *) recurrences;
  };
} Kernel;
typedef LIST(Kernel) Kernels;
_Static_assert(offsetof(Kernel, nested) + sizeof(Nested) == sizeof(Kernel),
               "an initialiser clears only the first plan, so that must be the largest");

static inline bool shares_terms(const Kernel *kernel) {
  return kernel->kind == KERNEL_REDUCE || kernel->kind == KERNEL_ROWS;
}

static inline bool has_selection(const Kernel *kernel) {
  return kernel->kind == KERNEL_SELECT || kernel->kind == KERNEL_NEAREST;
}

static inline bool has_sweep(const Kernel *kernel) {
  return kernel->kind == KERNEL_TWO_SIDED || kernel->kind == KERNEL_TENSOR_CENTRE ||
         kernel->kind == KERNEL_TENSOR_PACK || kernel->kind == KERNEL_TENSOR_REDUCE;
}

// How far apart the GPU threads are that share a reducer.
static inline int member_step(const Kernel *kernel) { return kernel->abreast ? kernel->rows_abreast : 1; }

// Of a GPU's map, reduction or pass over rows.
static inline int threads_in_block(const Kernel *kernel) {
  if (kernel->abreast) return (int)larger(128, (int64_t)kernel->group * kernel->rows_abreast);
  return kernel->group > 32 ? kernel->group : kernel->rows_at_once > 1 ? BLOCK_TERMS : 256;
}

static inline bool adds_up_column(const Kernel *kernel, const Statement *store) {
  return store->subscripts.count && store->subscripts.items[0] == kernel->part;
}

// Whether it stores once for each value of its indices, so that they can be tiled, split and fused.
static inline bool is_plain_kernel(const Kernel *kernel) {
  return !kernel->stores.items[0].accumulates && !kernel->serial.count;
}
