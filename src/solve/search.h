// The state of a fit: its point, what is known there, and the steps that are tried from it.
#pragma once

#include "solve/system.h"

typedef struct {
  double *unknowns, *residuals;
  double cost;
  double misfit, size; // the cost is the first, and on a detour also the second times the decay
} Point;

typedef struct Search {
  ricci_model *model;
  Machine *machine;
  System *system;
  ricci_fit_options options;
  int64_t rows, columns, fixed; // the last counts the unknowns with equal bounds
  double all_rows;              // of all ranks
  int64_t dof;
  double epsilon; // of the model's arithmetic
  int evaluations;

  Point point, trial, corrected;
  double *start, *lower, *upper;
  double *travelled;             // the farthest that each unknown has been from its start
  double *offset_sizes;          // 0 for an unknown whose value tells its size
  double *settled, settled_cost; // how large each had been when the cost last fell notably, and that cost
  int slight_gains;              // the steps since then that gained more than rounding
  double last_cost;
  bool has_bounds; // also tells whether `lower` and `upper` hold any from the last call

  // Known once the point is linearized.
  double *weights, *weighted;
  const double *target; // the residuals, with their weights
  double *gradient, *squares, *largest_squares, *recent_squares, *levelled, *even;
  double *held; // 1 or 0
  // How much of the cost may be rounding. That bound can be far too high, so until steps have failed only the
  // noise counts, which is at most a small share of the cost.
  double rounding, noise;
  double motion;   // the squares of the unknowns' sizes, without offsets, in the scales of their columns
  double vanished; // the number of free unknowns that have no effect

  // Of the last step.
  double *damping, *solution, *step, *product, *pinned, *spare;
  const double *scales, *held_in_step;
  bool is_by_ratio; // its trial is that of `place_by_ratio`

  // On a detour the point may be worse than the best.
  bool is_on_detour;
  Point best;
  double decay, *pull;
} Search;

// Takes the arguments of a call, and evaluates the residuals at the parameters. They must be finite there.
Search *begin_search(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                     const ricci_fit_options *options);
// Also puts the loss and its scale in the form that a search takes.
void check_fit_options(ricci_model *model, ricci_fit_options *options);
// Runs a job that begins a search, so that a failure on one rank ends all, and then puts the model in order.
ricci_status try_search(ricci_model *model, void (*job)(Context *, void *), void *argument,
                        const ricci_fit_options *options, ricci_error *error);
// Sets the residuals and the cost, which is infinite where the model reads outside a table.
void evaluate_point(Search *search, Point *point);
// False if a derivative is not finite.
bool linearize_point(Search *search, bool for_covariance);
// At the linearized start. If it finds any, linearize again.
bool find_offsets(Search *search);
// What the damping is in terms of.
const double *usual_scales(Search *search);
// Fails if the cost is 0 although the residuals are not.
void refuse_underflow(Search *search);
_Noreturn void fail_on_derivative(Search *search);
double *vector_on_host(Search *search, const double *vector, int64_t count);

// Sets `lower`, `upper` and `fixed`, and moves fixed unknowns to their values.
void take_bounds(Search *search);
// Those of one unknown, which is at `position` in the flat vector. Fails unless they admit its start.
void read_bounds(ricci_model *model, const ricci_fit_options *options, int64_t position, double start,
                 double *lower, double *upper);

typedef struct {
  double gain;      // of the solution, by the linear model; NaN if there is no solution
  double predicted; // the gain of the step to the trial, within bounds and rounding
  double length;    // the square of J times that step
  bool is_short;    // no unknown changes by more than the tolerance
  bool is_solved;   // an iterative solver did not stop short
} Step;

// The damping is `factor` times the scales.
void factor_system(Search *search, double factor, const double *scales, const double *held);
// Sets the unknowns of the trial.
Step propose_step(Search *search, double factor, const double *scales, bool is_exact);

// Sets the unknowns of the corrected point to where the step leads in their logarithms. That follows a valley
// along which a factor changes by many orders.
void place_by_ratio(Search *search);

// Squares, in the scales of the damping.
typedef struct {
  double step, correction;
} Bend;

// Geodesic acceleration from the residuals at the trial. Sets the unknowns of the corrected point.
Bend correct_step(Search *search);
// Sets them anew, to a share of the way along the curve that ends there.
void place_on_curve(Search *search, double share);
// Whether no free unknown has a slope to speak of.
bool is_level(Search *search);
// Whether an unknown has grown manyfold for next to no gain, as in a valley that falls for ever.
bool is_running_away(Search *search);
// For a step with the least damping: whether the corrected point is now a better one, far along it.
bool leap_along_step(Search *search, Step step);
bool is_at_singular_root(Search *search, Step step);
// Whether the last step is so short that the model's own rounding hides it. Overwrites the trial.
bool is_lost_in_rounding(Search *search);

// Moves the unknowns that have no effect here, which shows a saddle, a peak or a plateau.
typedef enum { LIKE_A_MINIMUM, NO_MINIMUM, BETTER_AT_TRIAL } Surroundings;
Surroundings probe_vanished(Search *search);

bool can_decay(const Search *search);
// A detour minimises the cost plus the decay times the size. After each of these three, linearize the point.
void begin_decay(Search *search);
// To the cost of a new point.
void adapt_decay(Search *search);
// Returns to the best point.
void end_decay(Search *search);
// What falls from step to step although the decay changes, on the scale of the logarithm of the cost.
double detour_merit(const Search *search);
// Half the sum of the squares, each times its pull.
double size_under_pull(Search *search, const double *vector);
void add_decay_to_gradient(Search *search);

static inline const Point *best_point(const Search *search) {
  return search->is_on_detour ? &search->best : &search->point;
}
