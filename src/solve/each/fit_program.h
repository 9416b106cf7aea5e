// What one of many independent fits computes: its residuals, and their derivatives by its own unknowns.
//
// The indices that count the fits are free in all its statements. A statement has a bundle as its value: what
// the formula says, and then the derivative in each direction in which its tensor has one. All of them go
// through the same passes as one expression, and so keep sharing their terms.
#pragma once

#include "ir/bind.h"
#include "solve/each/independence.h"

// With more unknowns than this, the code is for one direction that is given when it runs.
enum { MOST_DIRECTIONS = 128 };

typedef struct {
  Program *program; // bound. Its statements are the stored ones, and then one for each output.
  Dtype real;
  Independence independence;
  Nodes indices;          // that count the fits
  Tensors variables;      // their strides are those within the unknowns of one fit
  int64_t *first_unknown; // for each variable, and then their number
  int directions;
  Tensor *direction; // an input; NULL if each unknown has a direction of its own
  Map definitions;   // the Statement of each tensor that may be computed where it is read
  Map tangents;      // for each stored tensor, a tensor or NULL for each direction
  Tensors constants; // what depends on no unknown. They are the inputs after those of the formula.
  int64_t most_rows; // of one fit
  bool column_major, has_own_chain;
} FitProgram;

// fit_program.c
// Takes over the program. The layout of a variable is column-major, if that is asked for, or row-major.
FitProgram make_fit_program(BoundProgram bound, Names variables, Names indices, bool column_major);
static inline int64_t unknown_count(const FitProgram *fit) { return fit->first_unknown[fit->variables.count]; }
static inline int64_t fit_extent(const FitProgram *fit, int index) {
  return larger(1, number_integer(fit->indices.items[index]->high->value));
}
// How far apart the numbers of two fits are that differ by one in that index.
int64_t fit_step(const FitProgram *fit, int index);
// Whether the statement gives residuals, in the order of its loops, and stores nothing.
static inline bool gives_residuals(const FitProgram *fit, const Statement *statement) {
  return !map_get(&fit->tangents, statement->tensor);
}
// The statement for the value, and those for the derivatives.
Statements open_bundle(const FitProgram *fit, const Statement *statement);

// locals.c
// Shrinks the stored tensors to dense ones for one fit, and gives those. `positions` replace the indices that
// count the fits.
Tensors store_locally(FitProgram *fit, Nodes positions);

// expansion.c
// Writes out the sums over the axes of blocks, and puts definitions where they are read if that repeats no
// work.
Node *expand(const FitProgram *fit, Node *value, Nodes loops);

// tangents.c
// NULL if it is zero.
Node *tangent_in_direction(const FitProgram *fit, Node *value, int direction);
// The position among the variables of the one that an unknown belongs to.
int variable_holding(const FitProgram *fit, int64_t unknown);
