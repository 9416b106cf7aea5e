// Where the elements of a sparse Cholesky factor lie, and in which order they can be computed. All of it
// follows from the pattern of the Jacobian, so it is found once.
//
// A position is the number of an unknown in the order of elimination. A panel is a supernode, or a slice of the
// columns of a wide one: a dense row-major matrix whose first rows are the triangle on the diagonal.
#pragma once

#include "solve/sparse_jacobian.h"

// A product of two panels then works on a copy that stays in the first cache.
enum { MAX_PANEL_WIDTH = 64 };

typedef struct {
  const int32_t *rows; // rising positions, which start with those of its columns
  int64_t offset;      // of its elements
  int32_t width, height;
  int32_t parent; // the next slice, or the first of the next supernode that it updates; or -1
  int32_t level;  // 0 in a small subtree; otherwise above that of every panel that updates it
} Panel;

// The rows `from` to `to` of the source lie in the columns of the panel that it updates.
typedef struct {
  int32_t source, from, to;
} Update;

// Some rows of a panel, as a task for one thread.
typedef struct {
  int32_t panel, from, to;
} Piece;

typedef struct Panels {
  double work; // in multiplications of a dense matrix product, with that of forming J'J
  int64_t elements;
  int32_t count, most_height;
  Panel *panels;
  int32_t *columns, *positions; // of the Jacobian at each position, and the reverse
  int32_t *panel_at;            // each position
  int32_t *block_ends;          // for each position, the one after its block
  int64_t *update_starts;       // of each panel
  Update *updates;

  // Runs of panels that split no small subtree, and then the pieces of each level from 1.
  int32_t run_count, *run_starts;
  int32_t level_count, *level_starts;
  Piece *pieces;
  double *level_work;
} Panels;

// NULL if the factor would take more work or memory than given. The system keeps the first that is found.
const Panels *plan_panels(System *system, double most_work, double most_bytes);
