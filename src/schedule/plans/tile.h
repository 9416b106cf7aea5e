// The plan of a pair tile, in registers or on tensor cores.
#pragma once

#include "ir/layout.h"

// Terms are added in float32 in blocks of this many, which bounds the error of a sum.
enum { BLOCK_TERMS = 128 };
// Up to this many terms, the sums of blocks are few enough to be added in float32.
enum { MAX_NARROW_TERMS = 32 * BLOCK_TERMS };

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

// How operands reach a GPU's tensor cores: as two TF32 numbers each, rounded to 16 bits, in float64, or as the
// lengths and directions of points. A CPU knows only the second, beside its plain form.
typedef enum { SPLIT_OPERANDS, ROUNDED_OPERANDS, WIDE_OPERANDS, DIRECTION_OPERANDS } OperandFormat;
// A panel of directions has so many points. With more terms, rounding would leave few distances sure.
enum { DIRECTION_LINES = 64, MAX_DIRECTION_TERMS = 4096 };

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
  int half_vectors;              // that its columns fill, if a CPU reads left operands in twos; or else 0
  int block_rows, block_columns; // of one task
  int64_t longest;               // the most terms of one sum
} PairTile;

// Whether a CPU first tries a quicker form, on copies of the operands.
static inline bool has_trial(const PairTile *pair) {
  return pair->is_centred || pair->format == ROUNDED_OPERANDS;
}

// Of a GPU's block: one for each tile, and at least one to load each row or column.
static inline int threads_of_tile(const PairTile *pair) {
  int tiles = pair->block_rows / pair->tile_rows * (pair->block_columns / pair->tile_columns);
  return (int)round_up(larger(tiles, larger(pair->block_rows, pair->block_columns)), 32);
}

// The blocks that share a multiprocessor, so that each thread has 128 registers.
static inline int resident_tiles(const PairTile *pair) { return 512 / threads_of_tile(pair); }

// A product on tensor cores takes so many rows in a block.
enum { PRODUCT_ROWS = 128 };
static inline int product_stage_terms(const PairTile *pair) {
  return pair->format == ROUNDED_OPERANDS ? 64 : 32;
}
// Tensor cores cut off digits as they add, so a longer sum needs registers for its totals too.
static inline int product_run_terms(const PairTile *pair) {
  return pair->format == ROUNDED_OPERANDS ? 4096 : 64;
}
static inline int panel_operand_bytes(const PairTile *pair) {
  return pair->format == ROUNDED_OPERANDS ? 2 : pair->format == DIRECTION_OPERANDS ? 4 : 8;
}
// One stage of a panel.
static inline int stage_bytes(const PairTile *pair, int columns) {
  return panel_operand_bytes(pair) * product_stage_terms(pair) * columns;
}
// The blocks whose sums and operands fit the registers of one multiprocessor.
static inline int resident_products(const PairTile *pair) {
  if (pair->format == WIDE_OPERANDS) {
    bool is_light = pair->bilinear == BILINEAR_SQUARES ||
                    (pair->bilinear == BILINEAR_PRODUCT && pair->operands[LEFT].values.items[0]->op == OP_LOAD);
    return pair->block_columns <= 64 && is_light ? 2 : 1;
  }
  return pair->block_columns <= 64 || pair->longest <= 64 ? 2 : 1;
}
