// The quadratic model of a loss at one point, in CPU memory, and steps that minimise it within a radius.
#pragma once

#include "solve/algebra.h"
#include "solve/minimize/descent.h"

// All but `point` and `sizes` are in scales that give the Hessian a diagonal of at most 1.
typedef struct {
  int64_t count;
  double *point, *sizes; // as far as an unknown has come from 0 or from its start; 1 if not at all
  double *scales;        // a scaled step times these is a step of the unknowns
  double *hessian, *gradient;
  double *low, *high; // the bounds of a step
  bool *is_free, *was_free;

  // The factor of the Hessian of the free unknowns, plus a multiple of the identity.
  int64_t *members, member_count;
  double *factor, *packed;
  Machine host;
  Algebra algebra;
  double *spare[6];
} Quadratic;

// Its memory lasts for the call.
void open_quadratic(Quadratic *model, Descent *descent);
// At the point of the descent. An unknown is free unless its slope presses it against a bound. With
// `limits_steps`, a small curvature counts as no less than what keeps an unknown's step within its size.
void form_quadratic(Quadratic *model, Descent *descent, bool limits_steps);
// False unless that is positive definite.
bool factor_shifted(Quadratic *model, double shift);
// In place. The unknowns that are not free get 0.
void solve_shifted(Quadratic *model, double *vector);
// `image` becomes the Hessian times the step. Gives half the product of the two.
double curvature_along(const Quadratic *model, const double *step, double *image);
double dot(const double *left, const double *right, int64_t count);
// A unit vector that lies mostly along the directions of least curvature, from the present factor.
void find_softest(Quadratic *model, int seed, double *direction);

// A step within the radius and the bounds, and what it gains. No shift is below `ridge`.
double step_in_region(Quadratic *model, double radius, double ridge, double *step);
