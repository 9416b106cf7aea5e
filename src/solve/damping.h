// How strongly steps are damped, and in which scales.
//
// Scales that follow the columns of the Jacobian make a fit blind to units. But large residuals curve the cost
// also where a column is small, and the damping that such an unknown needs then holds back all others. So once
// a descent is slow, one scale for all unknowns competes with them, and the kind that gains more takes the
// steps.
#pragma once

#include "solve/search.h"

typedef struct {
  double factor, growth; // the latter multiplies the former after a step that fails
  bool is_bold;          // it started next to none, and failures have yet to raise it to the usual
  bool is_even;          // the scales are all one

  // The other kind, while it waits for its turn.
  double other_factor, other_gain;
  int slow_steps, patience;
  int turn; // the steps that the challenger has tried; 0 while the leader has the turn
} Damping;

// The quality of a step is its gain as a share of the prediction. Above the least it is taken. Below a poor one
// it is shortened. A correction is worth its price below a good one, or with QR below a fine one.
static const double LEAST_QUALITY = 1e-4, POOR_QUALITY = 0.25, GOOD_QUALITY = 0.75, FINE_QUALITY = 0.9;

Damping first_damping(void);
// At the start of a fit.
Damping opening_damping(const Search *search);
// Next to none, in the scales of the columns.
Damping least_damping(const Search *search);
// In even scales, for when the others lead nowhere.
Damping even_damping(Search *search);
static inline bool is_least(const Search *search, const Damping *damping) {
  return !damping->is_even && damping->factor <= search->system->solver->least_damping;
}
const double *damping_scales(Search *search, const Damping *damping);
void adapt_damping(const Search *search, Damping *damping, double quality);
// After a step that gained this share of the cost, which is 0 if it was not taken.
void choose_scales(Search *search, Damping *damping, double quality, double gain);
