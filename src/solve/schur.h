// Schur elimination on a sparse Jacobian. Groups of unknowns that share no residual are eliminated one by one,
// which leaves a dense system for the others: the points and the cameras of a bundle adjustment.
#pragma once

#include "solve/sparse_jacobian.h"

enum { MAX_GROUP_SIZE = 16 };

// On the host. The unknowns of a group are read by exactly the same residuals.
typedef struct Elimination {
  int32_t group_count, kept_count;
  int32_t *sizes;
  int32_t *member_starts,
      *members;   // of a group: its columns, then the rising numbers of the kept ones it meets
  int32_t *slots; // for each element in the rows of a group, the position of its member
  int32_t *kept_columns, *kept_numbers; // the latter is -1 for a column that is eliminated
  int64_t panel_size;                   // the sum of members times size
  double work;
} Elimination;

const Elimination *plan_elimination(System *system);
void use_schur(System *system);
