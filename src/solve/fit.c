// Levenberg-Marquardt. The damping is the inverse of the trust region's radius, in a scale for each
// unknown that follows its column of the Jacobian.
//
// A short or useless step proves nothing, since damping alone makes one. Convergence is therefore judged on a
// step without damping, or else once steps of every length have failed.
#include <string.h>

#include "solve/damping.h"
#include "solve/progress.h"

static const double MOST_DAMPING = 1e200;
// A step whose correction is a larger share of it has left the region in which the model holds.
static const double MOST_CORRECTION = 0.75;
// Steps by ratio are for long valleys. From a poor start they would only lead an unknown to where it has no
// effect.
enum { PLAIN_STEPS = 20 };
// Cancellation within a model makes its rounding larger than can be told from outside.
static const double NOISE_MARGIN = 64;
// Gains are in the logarithm of the cost, over so many inner iterations. A slow descent takes a detour, unless
// it is settling into a minimum. In bench/fit_detour.py, fits that a detour only delays gained under 0.02
// there, and networks over 0.2.
enum { SLOW_SPAN = 100 };
static const double SLOW_GAIN = 0.7, SETTLING_GAIN = 0.05, SLOW_DETOUR_GAIN = 0.002;

typedef struct {
  ricci_model *model;
  ricci_params *params;
  const DLTensor *inputs;
  const ricci_fit_options *options;

  Search *search;
  ricci_fit_summary summary;
  Progress progress;
  bool has_stopped, has_detoured;
  bool has_step_tolerance; // of the caller's
  Damping damping;
  // Where each of these was last done, so that none repeats without progress.
  double cost_at_check, cost_at_restart, cost_at_doubt, cost_at_evening;
} Fit;

static void stop(Fit *fit, ricci_stop reason) {
  fit->summary.stop = reason;
  fit->summary.converged = reason <= RICCI_STOP_ROUNDING;
  fit->has_stopped = true;
}

static void update_summary(Fit *fit) {
  const Search *search = fit->search;
  fit->summary.cost = best_point(search)->cost;
  fit->summary.solver = search->system->kind;
  fit->summary.evaluations = search->evaluations;
  fit->summary.linear_iterations = search->system->iterations;
  fit->summary.workspace_bytes = search->machine->memory.bytes + search->system->memory.bytes;
}

static bool may_go_on(Fit *fit) {
  const ricci_fit_options *options = &fit->search->options;
  if (fit->has_stopped) return false;
  update_summary(fit);
  show_progress(&fit->progress, &fit->summary);
  if (poll_interrupt(fit->search->system))
    stop(fit, RICCI_STOP_INTERRUPTED);
  else if (fit->summary.iterations >= options->max_iterations)
    stop(fit, RICCI_STOP_MAX_ITERATIONS);
  return !fit->has_stopped;
}

static bool stops_at_cost(Fit *fit) {
  double cost = best_point(fit->search)->cost;
  if (cost <= fit->search->options.target_cost)
    stop(fit, cost == 0 ? RICCI_STOP_ZERO_COST : RICCI_STOP_TARGET_COST);
  return fit->has_stopped;
}

static void swap_points(Point *a, Point *b) {
  Point kept = *a;
  *a = *b;
  *b = kept;
}

static void tell_callback(Fit *fit, bool is_last) {
  const ricci_fit_options *options = &fit->search->options;
  bool stops = false;
  if (options->callback) {
    update_summary(fit);
    store_point(fit->model, best_point(fit->search)->unknowns, fit->params);
    stops = options->callback(options->state, &fit->summary);
  }
  if (on_any_rank(fit->search->machine, stops) && !is_last && !fit->has_stopped) stop(fit, RICCI_STOP_CALLBACK);
}

// A step to where a derivative is not finite is taken back.
static bool move_to_trial(Fit *fit) {
  Search *search = fit->search;
  swap_points(&search->point, &search->trial);
  if (stops_at_cost(fit) || linearize_point(search, false)) {
    tell_callback(fit, false);
    return true;
  }
  swap_points(&search->point, &search->trial);
  linearize_point(search, false);
  return false;
}

// At a point where the gradient shows no way on.
static void conclude(Fit *fit, ricci_stop reason) {
  if (reason == RICCI_STOP_ROUNDING && is_running_away(fit->search)) {
    stop(fit, RICCI_STOP_NO_DESCENT);
    return;
  }
  Surroundings surroundings = probe_vanished(fit->search);
  if (surroundings == BETTER_AT_TRIAL && move_to_trial(fit)) {
    fit->summary.iterations++;
    fit->damping = first_damping();
  } else {
    stop(fit, surroundings == LIKE_A_MINIMUM ? reason : RICCI_STOP_NOT_A_MINIMUM);
  }
}

static bool has_small_gain(const Search *search, Step step) {
  return step.gain <= search->options.cost_tolerance * search->point.cost;
}

// An unknown that came from afar may still have far to go in the scale that matters here. So unless the caller
// says what is short, a step is short only if its gain is slight too.
static bool is_small_step(const Fit *fit, Step step) {
  const Search *search = fit->search;
  double slight = fmax(search->options.step_tolerance * search->point.cost,
                       fmax(search->rounding, pow(search->epsilon, 4) * fit->summary.first_cost));
  return step.is_short && step.is_solved && (fit->has_step_tolerance || step.gain <= slight);
}

static bool is_within_tolerance(const Fit *fit, Step step) {
  return has_small_gain(fit->search, step) || is_small_step(fit, step);
}

static bool is_negligible(const Fit *fit, Step step) {
  return is_within_tolerance(fit, step) || step.gain <= fit->search->noise;
}

// False if the step was solved for, or if there is no direct solver to turn to.
static bool turns_to_direct_solver(Search *search, Step step) {
  if (step.is_solved || !search->system->fallback) return false;
  switch_to_fallback(search->system);
  if (!linearize_point(search, false)) fail_on_derivative(search);
  return true;
}

// The Gauss-Newton step, with only the damping that a singular matrix needs.
static Step propose_full_step(Search *search) {
  enum { ATTEMPTS = 3 };
  double damping = search->system->solver->least_damping;
  Step step = propose_step(search, damping, search->squares, true);
  if (turns_to_direct_solver(search, step)) return propose_full_step(search);
  for (int attempt = 1; attempt < ATTEMPTS && !isfinite(step.gain); attempt++)
    step = propose_step(search, damping *= 100, search->squares, true);
  return step;
}

// The cost can no longer tell a better point from a worse, but the gradient can. So full steps go on for as
// long as they shrink.
static void polish(Fit *fit, Step step) {
  Search *search = fit->search;
  for (double last_length = INFINITY;; step = propose_full_step(search)) {
    bool is_last = is_within_tolerance(fit, step);
    ricci_stop reason = !is_last                       ? RICCI_STOP_ROUNDING
                        : has_small_gain(search, step) ? RICCI_STOP_SMALL_GAIN
                                                       : RICCI_STOP_SMALL_STEP;
    bool moves = step.length > 0 && step.length < last_length &&
                 fit->summary.iterations < search->options.max_iterations;
    if (moves) {
      fit->summary.iterations++;
      evaluate_point(search, &search->trial);
      moves = search->trial.cost <= search->point.cost + NOISE_MARGIN * search->noise;
    }
    if (moves && is_last) {
      swap_points(&search->point, &search->trial);
      tell_callback(fit, true);
    } else if (moves) {
      moves = move_to_trial(fit);
    }
    if (!fit->has_stopped && (is_last || !moves)) conclude(fit, reason);
    if (fit->has_stopped || is_last || !moves) return;
    last_length = step.length;
  }
}

static double quality_of_trial(const Search *search, Step step) {
  return (search->point.cost - search->trial.cost) / step.predicted;
}

static bool try_corrected(Search *search) {
  evaluate_point(search, &search->corrected);
  bool is_better = search->corrected.cost < search->trial.cost;
  if (is_better) swap_points(&search->trial, &search->corrected);
  return is_better;
}

// An iterative solver that stops early damps the step by itself, so that a little more damping would bring the
// same step again, at the price of many evaluations. Shorter steps along the curve cost one each.
static void shorten_step(Fit *fit, Step step, Bend bend) {
  Search *search = fit->search;
  enum { MOST_HALVINGS = 3 };
  fit->damping.factor = fmax(fit->damping.factor, step.length / bend.step / 10);
  for (int halvings = 1; halvings <= MOST_HALVINGS; halvings++) {
    place_on_curve(search, ldexp(1, -halvings));
    if (!try_corrected(search) && search->trial.cost < search->point.cost) return;
  }
}

// Gives the quality, after any correction. With QR a correction costs so little that it also vets the step.
static double try_step(Fit *fit, Step step) {
  Search *search = fit->search;
  if (!(step.predicted > 0)) return 0;
  evaluate_point(search, &search->trial);
  double quality = quality_of_trial(search, step);
  bool is_cheap = search->system->kind == RICCI_SOLVER_QR;
  if (search->options.without_acceleration || step.predicted <= search->noise ||
      quality >= (is_cheap ? FINE_QUALITY : GOOD_QUALITY))
    return quality;
  if (is_cheap && fit->summary.iterations > PLAIN_STEPS) {
    place_by_ratio(search);
    search->is_by_ratio = try_corrected(search);
  }
  if (!isfinite(search->trial.cost)) return 0;
  Bend bend = correct_step(search);
  bool holds = bend.correction <= MOST_CORRECTION * MOST_CORRECTION * bend.step;
  if (!holds && is_cheap) return 0;
  if (holds) try_corrected(search);
  if (search->system->solver->is_iterative && quality_of_trial(search, step) < POOR_QUALITY)
    shorten_step(fit, step, bend);
  return quality_of_trial(search, step);
}

static bool leaps(Fit *fit, Step step) {
  Search *search = fit->search;
  if (!leap_along_step(search, step)) return false;
  if (!may_go_on(fit)) return true;
  fit->summary.iterations++;
  swap_points(&search->trial, &search->corrected);
  if (!move_to_trial(fit)) stop(fit, RICCI_STOP_NO_DESCENT);
  return true;
}

// Ends the fit if the full step is negligible too. Otherwise damping has come to hide a step worth taking, and
// starts again from nothing, in the present scales, unless the last such start led nowhere.
static bool looks_past_damping(Fit *fit) {
  Search *search = fit->search;
  double cost = search->point.cost;
  if (cost == fit->cost_at_check) return false;
  fit->cost_at_check = cost;
  Step full = propose_full_step(search);
  if (is_at_singular_root(search, full)) {
    stop(fit, RICCI_STOP_ROUNDING);
  } else if (leaps(fit, full)) {
    return true;
  } else if (is_negligible(fit, full)) {
    polish(fit, full);
  } else if (fit->cost_at_restart - cost > fmax(search->noise, search->options.cost_tolerance * cost)) {
    fit->cost_at_restart = cost;
    fit->damping = least_damping(search);
  }
  return true;
}

// After a step that gained little. Residuals that are only rounding would otherwise be chased for many more.
static bool ends_in_rounding(Fit *fit, Step step) {
  Search *search = fit->search;
  double cost = search->point.cost;
  bool is_tiny = cost <= pow(search->epsilon, 1.5) * fit->summary.first_cost;
  if (fit->has_stopped || !(is_tiny || step.is_short) || cost > fit->cost_at_doubt / 2) return false;
  fit->cost_at_doubt = cost;
  Step full = propose_full_step(search);
  if (!(is_tiny || full.is_short) || !full.is_solved || !is_lost_in_rounding(search)) return false;
  if (!leaps(fit, full)) conclude(fit, RICCI_STOP_ROUNDING);
  return true;
}

// A tiny column asks for a wild step however much it is damped. Even scales leave it alone.
static void try_even_scales(Fit *fit) {
  double cost = fit->search->point.cost;
  if (cost < fit->cost_at_evening / 2)
    fit->damping = even_damping(fit->search);
  else
    stop(fit, RICCI_STOP_NO_DESCENT);
  fit->cost_at_evening = cost;
}

// Steps of every length have failed.
static void end_without_descent(Fit *fit) {
  Search *search = fit->search;
  Step full = propose_full_step(search);
  if (leaps(fit, full)) return;
  if (is_negligible(fit, full) || full.gain <= search->rounding)
    polish(fit, full);
  else if (is_level(search) || is_lost_in_rounding(search))
    conclude(fit, RICCI_STOP_ROUNDING);
  else
    try_even_scales(fit);
}

static void iterate(Fit *fit) {
  Search *search = fit->search;
  double cost = search->point.cost;
  const double *scales = cost == fit->cost_at_restart && !fit->damping.is_even
                             ? search->squares
                             : damping_scales(search, &fit->damping);
  Step step = propose_step(search, fit->damping.factor, scales, false);
  if (turns_to_direct_solver(search, step)) return;
  bool is_small = is_negligible(fit, step) || is_at_singular_root(search, step) ||
                  (step.length == 0 && isfinite(step.gain));
  if (is_small && looks_past_damping(fit)) return;
  if (is_least(search, &fit->damping) && leaps(fit, step)) return;
  fit->summary.iterations++;
  double quality = try_step(fit, step);
  bool is_taken = quality > LEAST_QUALITY && move_to_trial(fit);
  if (search->point.cost > cost / 2 && ends_in_rounding(fit, step)) return;
  adapt_damping(search, &fit->damping, is_taken ? quality : 0);
  bool is_stuck = step.gain <= search->noise || (step.length == 0 && isfinite(step.gain)) ||
                  fit->damping.factor > MOST_DAMPING;
  if (is_taken || !is_stuck)
    choose_scales(search, &fit->damping, quality, 1 - search->point.cost / cost);
  else if (fit->damping.is_even) // which may have hidden an unknown in small units
    fit->damping = first_damping();
  else
    end_without_descent(fit);
}

// A merit, and the number of inner iterations at which it was noted.
typedef struct {
  int64_t since;
  double merit;
} Pace;

// Once in each span of inner iterations; NaN until then.
static double gain_of_span(const Fit *fit, Pace *pace, double merit, int64_t span) {
  int64_t now = fit->search->system->iterations;
  if (now < pace->since + span) return NAN;
  double gain = pace->merit - merit;
  *pace = (Pace){now, merit};
  return gain;
}

// False if the search is stuck.
static bool step_on_detour(Fit *fit) {
  Search *search = fit->search;
  Step step = propose_step(search, fit->damping.factor, usual_scales(search), false);
  fit->summary.iterations++;
  double quality = try_step(fit, step);
  adapt_damping(search, &fit->damping, quality);
  if (!(quality > LEAST_QUALITY)) return step.gain > search->noise;
  swap_points(&search->point, &search->trial);
  adapt_decay(search);
  search->system->guess = search->step;
  bool goes_on = !stops_at_cost(fit) && linearize_point(search, false);
  tell_callback(fit, false);
  return goes_on;
}

// Descends with weight decay for as long as that gains, in at most half of the steps that are left. The search
// then goes on from the best point of all.
static void take_detour(Fit *fit) {
  Search *search = fit->search;
  double factor = fit->damping.factor;
  int64_t first = search->system->iterations;
  int last_step = fit->summary.iterations + (search->options.max_iterations - fit->summary.iterations) / 2;
  fit->has_detoured = true;
  begin_decay(search);
  Pace pace = {first, detour_merit(search)};
  for (bool goes_on = linearize_point(search, false);
       goes_on && fit->summary.iterations < last_step && may_go_on(fit);) {
    int64_t span = larger(SLOW_SPAN, (pace.since - first) / 2);
    goes_on = step_on_detour(fit) && !(gain_of_span(fit, &pace, detour_merit(search), span) < SLOW_DETOUR_GAIN);
  }
  end_decay(search);
  fit->damping.factor = factor;
  fit->damping.growth = 2;
  if (!fit->has_stopped && !linearize_point(search, false)) fail_on_derivative(search);
}

static void descend(Context *context, void *argument) {
  (void)context;
  Fit *fit = argument;
  refuse_underflow(fit->search);
  if (!stops_at_cost(fit) && !linearize_point(fit->search, false)) fail_on_derivative(fit->search);
  if (!fit->has_stopped && find_offsets(fit->search)) linearize_point(fit->search, false);
  for (Pace pace = {0, log(fit->search->point.cost)}; may_go_on(fit);) {
    double gain = gain_of_span(fit, &pace, log(fit->search->point.cost), SLOW_SPAN);
    if (!fit->has_detoured && gain > SETTLING_GAIN && gain < SLOW_GAIN && can_decay(fit->search))
      take_detour(fit);
    else
      iterate(fit);
  }
}

static void run(Context *context, void *argument) {
  Fit *fit = argument;
  if (fit->model->refusal) fail(context, RICCI_ERROR_ARGUMENT, "%s", fit->model->refusal);
  Search *search = fit->search = begin_search(fit->model, fit->params, fit->inputs, fit->options);
  ricci_fit_options *options = &search->options;
  if (!options->max_iterations) options->max_iterations = 2000;
  fit->has_step_tolerance = options->step_tolerance > 0;
  if (!fit->has_step_tolerance) options->step_tolerance = 1e-10;
  if (options->cost_tolerance == 0)
    options->cost_tolerance = search->system->kind == RICCI_SOLVER_QR ? 1e-16 : 1e-10;
  fit->summary =
      (ricci_fit_summary){.size = sizeof fit->summary, .first_cost = search->point.cost, .dof = search->dof};
  fit->damping = opening_damping(search);
  fit->cost_at_check = fit->cost_at_restart = fit->cost_at_doubt = fit->cost_at_evening = INFINITY;
  fit->progress = begin_progress(options->progress);
  // The best point is kept even if the model fails on the way.
  search->machine->is_cancellable = true;
  ricci_status status = context_try(context, descend, fit, context->error);
  search->machine->is_cancellable = false;
  if (status == RICCI_ERROR_CANCELLED) {
    stop(fit, RICCI_STOP_INTERRUPTED);
    status = context->error->status = RICCI_OK;
  }
  end_progress(&fit->progress);
  update_summary(fit);
  store_point(fit->model, best_point(search)->unknowns, fit->params);
  if (options->residuals)
    store_vector(fit->model, options->residuals, best_point(search)->residuals, search->rows);
  wait_for(search->machine);
  require_ok(context, status);
}

ricci_status ricci_fit(ricci_model *model, ricci_params *params, const DLTensor *inputs,
                       const ricci_fit_options *options, ricci_fit_summary *summary, ricci_error *error) {

  if (summary && summary->size < sizeof summary->size)
    return report(error, RICCI_ERROR_ARGUMENT,
                  "the summary does not state its size: set .size = sizeof summary");
  Fit fit = {.model = model, .params = params, .inputs = inputs, .options = options};
  ricci_status status = try_search(model, run, &fit, options, error);
  if (summary) {
    fit.summary.size = summary->size;
    memcpy(summary, &fit.summary, summary->size < sizeof *summary ? summary->size : sizeof *summary);
  }
  return status;
}
