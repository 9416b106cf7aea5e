// What both methods of `minimize` share: the point, trials beside it, and the judgement of where it ends.
//
// A constant added to the loss hides small gains in its rounding, but leaves the gradient alone. So the gain of
// a step is read from the slopes at its two ends, as far as that agrees with the two values within rounding.
#pragma once

#include "ricci/minimize.h"
#include "solve/minimize/loss.h"

// Values and gradients are in the descent's `unit`.
typedef struct {
  double *unknowns, *gradient;
  double value;
} Sample;

typedef struct Descent {
  ricci_model *model;
  Machine *machine;
  Loss loss;
  int64_t count;
  double work; // about the operations of an evaluation on one rank
  int64_t moves;
  double epsilon; // of the model's arithmetic
  ricci_minimize_options options;
  ricci_minimize_summary summary;
  bool has_ended;
  bool has_seen_abyss; // a trial since the last clear gain had a loss of -inf

  Sample point, trial;
  double *lower, *upper, *direction;
  double *start, *travelled; // the farthest that each unknown has been from its start
  double unit;               // a power of two that keeps the squares of slopes in range
  double first_norm, norm;   // of the gradient, without what bounds hold back
  double noise;              // how much of the value may be rounding
  double last_mismatch;      // of the last trial that failed at this point, between its values and its slopes
  double total_gain;
  double *anchor, late_gain; // the point after the last gain that counted beside the total, and the gains since
  double step_gain, least_slope; // since `note_step`; the least that it was told
  int stalls;                    // the steps since the value or the slope last fell

  struct Newton *newton; // these two last for one call
  struct History *history;
} Descent;

// Takes the arguments of a call, and evaluates the loss at the parameters. It must be finite there.
Descent *begin_descent(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                       const ricci_minimize_options *options);
// Runs a job that begins a descent, so that a failure on one rank ends all.
ricci_status try_descent(ricci_model *model, void (*job)(Context *, void *), void *argument,
                         const ricci_minimize_options *options, ricci_error *error);
void end_descent(Descent *descent, ricci_end end);
double *download(Descent *descent, double *to, const double *from);

typedef struct {
  bool moves;       // it is not the point itself
  bool is_far;      // an unknown is about to overflow
  double mismatch;  // between the gain by the values and that by the slopes
  double gain;      // -inf where the loss or its gradient is not finite
  double promise;   // the gain if the slope at the point held all the way
  double end_slope; // at the trial, along the direction, for the unknowns that no bound has stopped
} Trial;

// Evaluates the point plus a multiple of the direction, within the bounds.
Trial try_along(Descent *descent, double length);
// After a trial that gained too little, and before a shorter one. True if that showed more rounding than was
// known, so that the same length deserves another try.
bool learns_noise(Descent *descent, Trial trial);
void move_to_trial(Descent *descent, Trial trial);
// Goes on along the direction, in growing strides, while the slope is below `least_slope`. Gives the way gone.
double extend_step(Descent *descent, Trial last, double length, double least_slope);

// After each step, with any measure of the slope that is left.
void note_step(Descent *descent, double slope);
// Whether the gradient is within rounding, if it vanishes once the unknowns change by `share` of their sizes.
bool is_rounding(const Descent *descent, double share, bool has_no_descent);
bool has_stalled_for_good(const Descent *descent);
void end_without_descent(Descent *descent);
// Whether a trial far along the direction, or against it, is better. The point then moves there.
bool finds_better_along(Descent *descent);
// Where the gradient shows no way on. Ends the descent unless a probe finds a better point.
void conclude(Descent *descent, ricci_end end);

// Each takes one step, or ends the descent.
void take_newton_step(Descent *descent);
void take_lbfgs_step(Descent *descent);
