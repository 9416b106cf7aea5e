// The linear system of a step, (J'J + damping) x = J' b: a form of the Jacobian, and a solver on it.
#pragma once

#include "solve/algebra.h"
#include "solve/model.h"

typedef struct System System;

// The rows are multiplied by the weights of the system.
typedef struct {
  void (*linearize)(System *); // at the point of the model
  void (*times)(System *, const double *vector, double *product);
  // Also gives the sum of squares of each column, or an estimate, unless `squares` is NULL.
  void (*transposed_times)(System *, const double *vector, double *product, double *squares);
  bool is_stored;
} JacobianForm;

typedef struct {
  const double *target;   // b; may be NULL
  const double *gradient; // J' b, or without b any right-hand side
  double *solution;
  bool is_exact; // an iterative solver goes on for as long as it can
} Equations;

typedef struct {
  void (*factor)(System *);
  // False if it stopped short. A matrix that could not be factored gives NaN.
  bool (*solve)(System *, Equations);
  double least_damping; // as a share of the diagonal, which keeps a singular matrix within its reach
  bool is_iterative;
  // The diagonal of the inverse, if that costs less than so many solves; otherwise false. May be NULL.
  // It may use up the factors.
  bool (*invert_diagonal)(System *, int64_t solves, double *diagonal);
} LinearSolver;

struct System {
  ricci_model *model;
  Machine *machine;
  Pool memory;
  Algebra algebra;
  int64_t rows, columns;
  bool is_shared;           // by ranks, of which `rows` counts only this one's
  ricci_solver asked, kind; // the latter is AUTO until a solver is complete
  bool is_sparse;
  const JacobianForm *form;
  const LinearSolver *solver;
  void *jacobian, *factors;

  const double *weights; // may be NULL
  const double *damping, *scales;
  bool is_new;         // nothing has been factored since the last linearization
  const double *guess; // may be NULL; an iterative solver first searches along it, and then forgets it

  // Of iterative solvers.
  int64_t iterations, most_iterations;
  ricci_solver fallback; // a direct solver that costs about `most_iterations`; AUTO if there is none
  bool (*is_interrupted)(void *);
  void *state;
  bool was_interrupted;
  bool is_hasty; // many rough steps serve better than few good ones
};

// The model's system for this call, which is that of the last call if it still serves.
System *find_system(ricci_model *model, ricci_solver asked);
// The same with a Jacobian alone.
System *find_jacobian(ricci_model *model, bool is_sparse);
// The product of the form, added up over the ranks.
void transposed_product(System *system, const double *vector, double *product, double *squares);
// Whether any rank is asked to stop.
bool poll_interrupt(System *system);
void switch_to_fallback(System *system);
// Gives back the memory of a large one.
void end_system(ricci_model *model);

typedef struct {
  double *matrix; // column-major
  void *entries;
  double *parts, *unit;
  int64_t part_count;
} DenseJacobian;

void use_dense_jacobian(System *system);
void use_products(System *system);

void use_qr(System *system);
void use_cholesky(System *system);
void use_conjugate_gradients(System *system);
