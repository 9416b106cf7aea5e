// The plans of a sort, a selection and a search in a tree.
#pragma once

#include "ir/layout.h"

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
