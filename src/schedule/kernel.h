// A kernel: its loops, its stores, and what its schedule has chosen.
#pragma once

#include "ir/layout.h"
#include "schedule/analysis/fold.h"
#include "schedule/analysis/quick_term.h"
#include "schedule/strategies/recurrence.h"

// Terms are added in float32 in blocks of this many, which bounds the error of a sum.
enum { BLOCK_TERMS = 128 };
// Up to this many terms, the sums of blocks are few enough to be added in float32.
enum { MAX_NARROW_TERMS = 32 * BLOCK_TERMS };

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
  KERNEL_SQUARES,   // an attempt at squared distances, ahead of such a product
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

// Values that a pair kernel prepares, each for many terms.
typedef struct {
  Nodes values, variables;
  bool contiguous_in_depth;
} Operands;
enum { LEFT, RIGHT, FIXED, SIDES };
// The rows whose left operands a CPU prepares at a time: a multiple of all tile heights and vector widths.
enum { CPU_PANEL_ROWS = 48 };
// The panels in a block whose rows have bounds of their own, which then differ little.
enum { CPU_BOUNDED_PANELS = 4 };
// The most that one row of a CPU's block takes.
enum { CPU_BLOCK_ROW_BYTES = 1024 };
// The most terms that a GPU brings into shared memory at a time.
enum { PAIR_STAGE_TERMS = 16 };

// A term that is left * right, (left - right)^2, or left * (fixed - right).
typedef enum { NOT_BILINEAR, BILINEAR_PRODUCT, BILINEAR_SQUARES, BILINEAR_DIFFERENCES } Bilinear;
// A shorter sum does not repay the preparation of a bilinear form.
enum { LEAST_BILINEAR_DEPTH = 24 };

// How operands reach a GPU's tensor cores: as two TF32 numbers each, rounded to 16 bits, or in float64.
typedef enum { SPLIT_OPERANDS, ROUNDED_OPERANDS, WIDE_OPERANDS } OperandFormat;

typedef struct {
  Node *row, *column, *depth; // the two tiled indices, and that of the reducer
  Node *box;                  // covers the depth of all elements
  bool is_bounded;            // the depth depends on the row or on the batch, and may be empty
  Node *needed;               // low <= index && index < high: other results may be left out. May be NULL.
  Node *reducer;
  Operands operands[SIDES]; // by row and depth; by column and depth; by row and column
  Node *term;               // in terms of the operands' variables
  Bilinear bilinear;
  OperandFormat format;
  bool is_centred;               // a CPU first tries a cheaper form of the difference, about a centre
  bool reads_in_place;           // a CPU does not pack the left operand
  bool has_whole_stages;         // the number of terms is a multiple of PAIR_STAGE_TERMS
  int tile_rows, tile_columns;   // in registers
  int block_rows, block_columns; // of one task
  int64_t longest;               // the most terms of one sum
} PairTile;

// A product on tensor cores takes so many rows in a block.
enum { PRODUCT_ROWS = 128 };
static inline int product_stage_terms(const PairTile *pair) {
  return pair->format == ROUNDED_OPERANDS ? 64 : 32;
}
static inline bool is_split_squares(const PairTile *pair) {
  return pair->format == SPLIT_OPERANDS && pair->bilinear == BILINEAR_SQUARES;
}
// Tensor cores cut off digits as they add, so a longer sum needs registers for its totals too.
static inline int product_run_terms(const PairTile *pair) {
  return pair->format == ROUNDED_OPERANDS ? 4096 : is_split_squares(pair) ? BLOCK_TERMS : 64;
}
static inline int panel_operand_bytes(const PairTile *pair) { return pair->format == ROUNDED_OPERANDS ? 2 : 8; }
// One stage of a panel. That of squares comes with its centre, and with a norm for each 16 terms of a column.
static inline int stage_bytes(const PairTile *pair, int columns) {
  int terms = product_stage_terms(pair);
  return panel_operand_bytes(pair) * terms * columns +
         (is_split_squares(pair) ? 4 * (terms + terms / 16 * columns) : 0);
}
// The blocks whose sums and operands fit the registers of one multiprocessor.
static inline int resident_products(const PairTile *pair) {
  if (pair->format == WIDE_OPERANDS)
    return pair->block_columns <= 64 && pair->bilinear != BILINEAR_DIFFERENCES ? 2 : 1;
  return pair->block_columns <= 64 || pair->longest <= (is_split_squares(pair) ? BLOCK_TERMS : 64) ? 2 : 1;
}

// Sums over the depth of the kernel's pair tile, whose terms hold products of its row and depth. A wide sum is
// a product with that tile's column. With a key, all sums are measured from its running maximum.
enum { MAX_INNER_PRODUCTS = 2, MAX_WIDE_SUMS = 2, NESTED_TILE = 64 };
typedef struct {
  PairTile inner[MAX_INNER_PRODUCTS + 1]; // the last is for a trial
  int inner_count;
  Node *key, *peak;                 // the latter is a variable
  Nodes terms, totals;              // of the plain sums, and variables for them
  Nodes lefts, rights, wide_totals; // the same of the wide sums
  Nodes panels;                     // of the inner products, and then of the wide sums
  Statements results;               // the kernel's stores in those variables
} Nested;
// What a thread takes for sums and for operands on their way to the cores.
static inline int nested_registers(const PairTile *pair, const Nested *nested) {
  int tiles = nested->inner_count > nested->rights.count ? nested->inner_count : nested->rights.count;
  int wides = nested->rights.count;
  bool has_runs = false;
  for (int i = 0; i < nested->inner_count; i++) has_runs |= nested->inner[i].longest > product_run_terms(pair);
  bool is_rounded = pair->format == ROUNDED_OPERANDS;
  return ((tiles + has_runs) * NESTED_TILE + (wides + (wides > 1 && !is_rounded)) * pair->block_columns) / 2 +
         (is_rounded ? 16 : 32);
}

// A GPU sorts a segment of rows at a time: in tiles, and then by merging runs of those. The number of items for
// each thread is odd, so that they start in different banks of shared memory.
enum { SORTING_THREADS = 256, SORTED_TILE = 11 * SORTING_THREADS };
typedef struct {
  int64_t row_items;           // of a dense row
  int64_t segment_rows, tiles; // of each segment
  int place_bits;              // of a tag
  Dtype tag;
  int64_t run; // the items that are in order before this pass
  Tensor *from[2],
      *to[2]; // keys and tags; the first pass has none of the former, and the last none of the latter
} SortPass;

// Each value of the index offers a key, which is the value of the kernel's one store. The target of that store
// and `labels` have one more axis, for the rank.
typedef struct {
  Node *index, *label; // equal keys are ordered by label
  Tensor *labels;
  bool sorts_all; // instead of keeping the best in a heap
  bool is_ragged; // each row keeps all its keys, and the store's last subscript is where they start
  SortPass pass;
} Selection;
// The label of a rank that no key reached.
#define NO_LABEL INT64_MAX
// On a GPU, a thread keeps so many ranks in registers, and a block so many in shared memory.
enum { MAX_RANKS_IN_REGISTERS = 16, MAX_RANKS_IN_BLOCK = 1024, SELECTING_THREADS = 256 };

// Points in runs of TREE_LEAF. Each level of boxes above those encloses as many of the last as a vector has
// lanes.
enum { TREE_LEAF = 32, MAX_TREE_AXES = 8 };
typedef enum { TREE_PIECES, TREE_LEAVES, TREE_BRANCHES } TreeStage;
typedef struct {
  TreeStage stage;
  Node *point;                   // runs over the points
  Nodes coordinates;             // of that point
  Node *records, *order, *boxes; // reads of where those of the batch start
  int64_t piece;                 // the points of one task
  Node *box, *bound;             // for a search: no key in that box is less than the bound, unless that is NaN
  bool passes_nan;               // the first NaN wins, as in `min`
} Tree;

// The state of some steps joins that of the next ones. The stores read the state up to their step as `earlier`.
typedef struct {
  Node *index;                      // the step
  FoldState start, term, carry;     // of no step; of one; of all steps before the range of `index`
  FoldState earlier, later, joined; // variables for two states, and the state of both
  bool stores_last;                 // only the state of all steps is stored
  bool is_serial;                   // the steps are taken one by one, as written
  Node *skips;                      // the condition under which a chain is left as it is; may be NULL
} Prefix;
enum { PREFIX_RUN = 32 };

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

// One reducer of a sweep. It has a result for each row or for each column, and a wide one also for each lane.
typedef struct {
  Op op;
  Node *term; // of a wide member, in terms of the variables of the lanes' operands
  QuickTerm quick;
  bool by_column;
  Node *place; // a read of its results
} Member;
typedef LIST(Member) Members;

// A sweep on tensor cores takes this many columns, and lanes, at a time.
enum { TENSOR_TILE = 64 };

// One pass over all pairs of a row and a column, for several reducers. A reducer inside their terms is the pair
// tile of the kernel.
typedef struct {
  Node *row, *column;
  Members plain, wide; // those by row come first
  // What the wide members read. Its columns are the lanes and its depth the sweep's column, so its left
  // operands are weights of a pair.
  PairTile lanes;
  Nodes quick_weights;
  Nodes row_operands, column_operands; // parts of the quick terms
  int64_t task_rows, task_columns;

  // Only on tensor cores.
  Node *part;          // counts runs of `task_columns`
  int difference_sign; // the wide term is weight * (fixed - right) times this; or weight * right, for 0
  Node *weight_factor; // of the quick weight, for each row; may be NULL
  Tensor *centres, *tiles;
} Sweep;

// One reducer of strips. With a lane, it sums the term times a factor.
typedef struct {
  Op op;
  Node *term, *quick_term, *lane, *factor;
  Op times;
  bool by_column;
  Node *place; // a read of its results
} Pass;

// A strip has so many rows, and takes a block of so many columns at a time.
enum { STRIP_ROWS = 48, STRIP_COLUMNS = 96, MAX_STRIP_LANES = 256 };
typedef struct {
  Node *row, *column;
  Node *range;     // the columns that a row takes
  Node *copy;      // counts the tasks of a batch, if they have sums for each column
  Node *run_start; // of ragged data with such sums: the first position from `row` on that starts a ragged row
  LIST(PairTile) products;
  LIST(Pass) passes;
  Nodes held;          // exponentials that one pass leaves for others
  int64_t kept_blocks; // each pass makes the products of further blocks anew
  Tensors copies;      // of operands
} Strips;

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
  int group;           // GPU threads that share a reducer
  Nodes indices;       // with known ranges from 0; for a pair kernel, those of the batch
  Nodes serial;        // further loops, whose ranges may depend on the others
  Statements stores;   // only those of rows have indices; a sweep's or a scan's only tell what it touches
  Statements interior; // a CPU's simpler form of those, for lanes at least MAP_EDGE from both ends of a row
  bool has_lanes;      // over the last index, unless they are over the keys of a selection
  bool lanes_over_keys;
  bool collides;        // several elements may add into one place
  bool stages_terms;    // each block of GPU threads is whole, and its rows meet the same terms
  bool turns_squares;   // its one serial loop crosses the lanes, and some reads are contiguous along that
  bool shares_reads;    // its stores are neighbouring rows of a stencil
  bool reads_early;     // a GPU's thread asks for the reads of several terms before it uses any
  bool streams_columns; // its reducers run down the columns of a large matrix, a few rows in each part
  Node *abreast;        // of a GPU's rows that lie side by side in memory: the index that counts them
  int rows_abreast;     // so many of them go to neighbouring threads; 0 without that index
  int held_terms;       // of each row, that a GPU thread has registers for; may be 0
  int rows_at_once;     // how many values of the last index each element covers
  int neighbours;       // the elements that a GPU thread moves with one instruction where it can; may be 0
  int followers;        // the next kernels, whose tasks each run right after its own of the same number
  int64_t part_terms;   // of each part, if its first index counts the parts of a reducer from 0
  int64_t task_rows;    // in a relay or a part, the values of its first index that each task takes
  Node *part, *column;  // of rows: the subscripts of the stores that add up columns; may be NULL
  PairTile pair;
  Node *panels; // of a product: a read of where those of its batch start
  Node *undone; // a read that is not 0 for the blocks that a kernel of squares has left to a product
  Tensor *library_scratch;
  Nested nested;
  Selection selection;
  Tree tree;
  Prefix prefix;
  Scatter scatter;
  Sweep sweep;
  Strips strips;
  Tensor *cell_starts; // a CPU's lanes go along the runs of points that it bounds
  LIST(Recurrence *) recurrences;
  Turn turn;
  Names declined;       // other strategies, with their reasons
  double work;          // estimated, in simple operations
  size_t scratch_bytes; // for each CPU thread
} Kernel;
typedef LIST(Kernel) Kernels;

static inline bool shares_terms(const Kernel *kernel) {
  return kernel->kind == KERNEL_REDUCE || kernel->kind == KERNEL_ROWS;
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
