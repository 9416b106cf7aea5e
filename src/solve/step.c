// The steps of a search.
#include "solve/search.h"

#include "solve/kernels/step_routines.h"

enum { MAX_PINNINGS = 3 };

static Domain domain_of(const Search *search) {
  return (Domain){search->lower, search->upper, search->model->is_single};
}

// Products that are not stored read the point of the model, which a trial has moved.
static void return_to_point(Search *search) {
  if (!search->system->form->is_stored) set_point(search->model, search->point.unknowns);
}

void factor_system(Search *search, double factor, const double *scales, const double *held) {
  System *system = search->system;
  return_to_point(search);
  RUN(search->machine, damp_unknowns, search->columns, search->damping, scales, held, factor);
  if (search->is_on_detour)
    add_multiple(search->machine, search->damping, search->decay, search->pull, search->columns);
  search->scales = scales;
  search->held_in_step = held;
  system->damping = search->damping;
  // Even scales say nothing of the diagonal, which a preconditioner needs.
  system->scales = scales == search->even ? search->recent_squares : scales;
  system->solver->factor(system);
  system->is_new = false;
}

static void place_trial(Search *search, bool keeps_held_steps) {
  RUN_SUMMING(search->machine, make_trial, search->columns, SLOT_STEP, search->trial.unknowns, search->step,
              search->point.unknowns, search->solution, search->gradient, search->held_in_step,
              search->travelled, domain_of(search), search->options.step_tolerance, search->epsilon,
              keeps_held_steps);
}

// Solves for the residuals in `product`.
static bool solve_for_product(Search *search, bool is_exact) {
  System *system = search->system;
  transposed_product(system, search->product, search->spare, NULL);
  return system->solver->solve(system, (Equations){search->product, search->spare, search->solution, is_exact});
}

// The others were moved as if the pinned ones could follow, so they are solved for again.
static void solve_with_pins(Search *search, const double *pinned_step, double factor, bool is_exact) {
  System *system = search->system;
  system->form->times(system, pinned_step, search->product);
  add_multiple(search->machine, search->product, 1, search->target, search->rows);
  factor_system(search, factor, search->scales, search->pinned);
  solve_for_product(search, is_exact);
  place_trial(search, true);
}

static void keep_within_bounds(Search *search, double factor, bool is_exact) {
  for (int pass = 0; pass < MAX_PINNINGS && fetch_sums(search->machine, SLOT_STEP).of[3] > 0; pass++) {
    RUN(search->machine, pin_at_bounds, search->columns, search->pinned, search->step, search->held_in_step,
        search->point.unknowns, search->solution, domain_of(search));
    solve_with_pins(search, search->step, factor, is_exact);
  }
}

// Of the step to the trial, as if it were the solution.
static Step measure_trial(Search *search, bool is_solved) {
  Machine *machine = search->machine;
  search->system->form->times(search->system, search->step, search->product);
  dot_product(machine, SLOT_CURVATURE, search->product, search->product, search->rows);
  double price = search->is_on_detour ? search->decay * size_under_pull(search, search->step) : 0;
  Sums sums = fetch_sums(machine, SLOT_STEP);
  double length = total_of_ranks(machine, fetch_sums(machine, SLOT_CURVATURE).of[0]);
  return (Step){fabs(sums.of[0]) / 2, -sums.of[1] - length / 2 - price, length, sums.of[2] == 0, is_solved};
}

// An unknown with a large offset has few digits left for its step. What it cannot reach is no gain to be had.
static Step allow_for_rounding(Search *search, Step step, double factor, bool is_exact) {
  if (!(step.predicted < 0.9 * step.gain && step.gain < 16 * search->rounding)) return step;
  RUN_SUMMING(search->machine, pin_coarse, search->columns, SLOT_OTHER, search->pinned, search->spare,
              search->held_in_step, search->step, search->solution, search->squares,
              step.gain / 16 / (double)search->columns);
  Sums counts = fetch_sums(search->machine, SLOT_OTHER);
  if (counts.of[0] == 0 || counts.of[1] == 0) return step;
  solve_with_pins(search, search->spare, factor, is_exact);
  Step pinned = measure_trial(search, step.is_solved);
  pinned.gain = fabs(pinned.predicted);
  return pinned;
}

Step propose_step(Search *search, double factor, const double *scales, bool is_exact) {
  System *system = search->system;
  factor_system(search, factor, scales, search->held);
  bool is_solved =
      system->solver->solve(system, (Equations){search->target, search->gradient, search->solution, is_exact});
  if (system->was_interrupted) return (Step){NAN, NAN, NAN, false, true};
  place_trial(search, false);
  search->is_by_ratio = false;
  Sums free_step = search->has_bounds ? fetch_sums(search->machine, SLOT_STEP) : (Sums){0};
  if (free_step.of[3] == 0)
    return allow_for_rounding(search, measure_trial(search, is_solved), factor, is_exact);
  keep_within_bounds(search, factor, is_exact);
  Step step = measure_trial(search, is_solved);
  step.gain = fabs(free_step.of[0]) / 2;
  step.is_short = free_step.of[2] == 0;
  return step;
}

void place_by_ratio(Search *search) {
  RUN(search->machine, step_by_ratio, search->columns, search->corrected.unknowns, search->point.unknowns,
      search->step, domain_of(search));
}

void place_on_curve(Search *search, double share) {
  RUN_SUMMING(search->machine, follow_curve, search->columns, SLOT_OTHER, search->corrected.unknowns,
              search->point.unknowns, search->step, search->solution, search->held_in_step, search->scales,
              domain_of(search), share, search->is_by_ratio);
}

// The trial itself gives the second derivative along the step, so this takes no further evaluation.
Bend correct_step(Search *search) {
  return_to_point(search);
  RUN(search->machine, find_bend, search->rows, search->product, search->point.residuals,
      search->trial.residuals, search->system->weights);
  solve_for_product(search, false);
  place_on_curve(search, 1);
  Sums sums = fetch_sums(search->machine, SLOT_OTHER);
  return (Bend){sums.of[0], sums.of[1]};
}

bool is_level(Search *search) {
  RUN_SUMMING(search->machine, count_slopes, search->columns, SLOT_OTHER, search->point.unknowns,
              search->gradient, search->squares, search->largest_squares, search->held, search->travelled,
              search->point.cost, search->rounding, cbrt(search->epsilon), search->epsilon);
  return fetch_sums(search->machine, SLOT_OTHER).of[0] == 0;
}

// Rounding alone may throw an unknown that has no effect as far, but not in steps that gain.
bool is_running_away(Search *search) {
  enum { LEAST_STEPS = 8, LEAST_GROWTH = 10 };
  if (search->slight_gains < LEAST_STEPS) return false;
  RUN_SUMMING(search->machine, count_grown, search->columns, SLOT_OTHER, search->point.unknowns,
              search->settled, search->held, LEAST_GROWTH);
  return fetch_sums(search->machine, SLOT_OTHER).of[0] > 0;
}

// Gives whether the step is short.
static bool place_behind(Search *search, Point *point, const double *step, double share) {
  RUN_SUMMING(search->machine, step_back, search->columns, SLOT_OTHER, point->unknowns, search->point.unknowns,
              step, search->travelled, domain_of(search), share, pow(search->epsilon, 0.25));
  return fetch_sums(search->machine, SLOT_OTHER).of[0] == 0;
}

// Of the solution: the slope of the cost along it, the square of J times it, and what the damping adds to that.
typedef struct {
  double slope, length, price;
} Direction;

// Leaves the damping times the solution in `spare`.
static Direction measure_solution(Search *search) {
  Machine *machine = search->machine;
  double *product = search->corrected.residuals;
  search->system->form->times(search->system, search->solution, product);
  multiply_vectors(machine, search->spare, search->damping, search->solution, search->columns);
  dot_product(machine, SLOT_CURVATURE, product, product, search->rows);
  dot_product(machine, SLOT_OTHER, search->gradient, search->solution, search->columns);
  dot_product(machine, SLOT_PULL, search->spare, search->solution, search->columns);
  return (Direction){fetch_sums(machine, SLOT_OTHER).of[0],
                     total_of_ranks(machine, fetch_sums(machine, SLOT_CURVATURE).of[0]),
                     fetch_sums(machine, SLOT_PULL).of[0]};
}

// The least damping hides directions in which the Jacobian is small, such as that of a line's slope over dates.
// A solution that it has cut short still points along them, even if the step is lost in the last digits.
bool leap_along_step(Search *search, Step step) {
  System *system = search->system;
  double damping = system->solver->least_damping;
  // Lengths as shares of the price. One below the least is only the rounding of its terms.
  const double least = 1e4 * search->epsilon * search->epsilon / damping, most = 0.1;
  if (least > most || !(step.length < most * step.gain || step.gain < 16 * search->rounding)) return false;
  return_to_point(search);
  if (search->held_in_step != search->held) {
    factor_system(search, damping, search->scales, search->held);
    system->solver->solve(system, (Equations){search->target, search->gradient, search->solution, true});
  }
  Direction way = measure_solution(search);
  if (way.length >= most * way.price && way.price > 1e-6 * way.length) {
    // A second solve leaves only the hidden part.
    system->solver->solve(system, (Equations){NULL, search->spare, search->solution, true});
    way = measure_solution(search);
  }
  double gain = way.slope * way.slope / way.length / 2;
  if (!(way.length < most * way.price && way.length > least * way.price &&
        gain > fmax(search->noise, search->options.cost_tolerance * search->point.cost)))
    return false;
  place_behind(search, &search->corrected, search->solution, way.slope / way.length);
  evaluate_point(search, &search->corrected);
  return search->corrected.cost < search->point.cost - gain / 4;
}

// Towards a singular root, steps halve the distance until the least damping outweighs the Jacobian along them.
// By then the residuals are less than the rounding of the way that the unknowns have come.
bool is_at_singular_root(Search *search, Step step) {
  double cost = search->point.cost, resolution = 64 * search->epsilon;
  if (!(step.length < step.gain && cost <= search->system->solver->least_damping * search->motion))
    return false;
  RUN_SUMMING(search->machine, weigh_travel, search->columns, SLOT_OTHER, search->travelled, search->squares);
  return cost <= resolution * resolution * fetch_sums(search->machine, SLOT_OTHER).of[0];
}

// A kink or a wall that stops the step lies ahead, so it looks behind, where only rounding makes residuals
// rough.
bool is_lost_in_rounding(Search *search) {
  Machine *machine = search->machine;
  const double share = 1.0 / 32;
  if (!place_behind(search, &search->trial, search->step, share)) return false;
  place_behind(search, &search->corrected, search->step, 2 * share);
  evaluate_point(search, &search->trial);
  evaluate_point(search, &search->corrected);
  if (!isfinite(search->trial.cost + search->corrected.cost)) return false;
  RUN_SUMMING(machine, find_roughness, search->rows, SLOT_OTHER, search->point.residuals,
              search->trial.residuals, search->corrected.residuals, search->product, search->system->weights,
              share);
  Sums sums = fetch_sums(machine, SLOT_OTHER);
  return total_of_ranks(machine, sums.of[0] - sums.of[1] / 16) > 0;
}

Surroundings probe_vanished(Search *search) {
  static const double shares[] = {0.3, 0.3, 0.3, 1e-2, 1e-2, 1e-2, 1e-5, 1e-8, 1e-10, 1e-12, 1e-14};
  double cost = search->point.cost, margin = fmax(search->rounding, sqrt(search->epsilon) * cost);
  if (search->vanished == 0 || cost <= search->rounding) return LIKE_A_MINIMUM;
  bool rises = false;
  double faded = 0;
  for (int probe = 0; probe < 2 * COUNT_OF(shares); probe++) {
    RUN_SUMMING(search->machine, nudge_vanished, search->columns, SLOT_OTHER, search->trial.unknowns,
                search->point.unknowns, search->squares, search->largest_squares, search->held,
                domain_of(search), (probe % 2 ? -1 : 1) * shares[probe / 2], (uint64_t)(probe / 2) << 40);
    evaluate_point(search, &search->trial);
    faded = fetch_sums(search->machine, SLOT_OTHER).of[0];
    // An unknown that has never had an effect may be one that no residual reads, and must stay as it is.
    if (search->trial.cost < cost - margin) return faded == search->vanished ? BETTER_AT_TRIAL : NO_MINIMUM;
    rises |= !(search->trial.cost <= cost + margin);
  }
  return !rises && faded > 0 ? NO_MINIMUM : LIKE_A_MINIMUM;
}
