// The course of a descent, and the choice of its method.
#include <string.h>

#include "solve/minimize/descent.h"

const char *ricci_minimizer_name(ricci_minimizer method) {
  static const char *const names[] = {"auto", "newton", "lbfgs"};
  return (unsigned)method < COUNT_OF(names) ? names[method] : NULL;
}

const char *ricci_end_reason(ricci_end end) {
  static const char *const reasons[] = {
      "the gradient is within its tolerance",
      "a further step would change no digit",
      "what is left of the gradient is rounding",
      "the limit of iterations was reached",
      "the callback stopped it",
      "interrupted",
      "no step lowers the loss despite its slope: it may have a kink or a jump here, or be undefined nearby",
      "the loss falls without end",
      "the loss is level here, and does not rise farther on: it may have no minimum at finite values"};
  return (unsigned)end < COUNT_OF(reasons) ? reasons[end] : NULL;
}

// Beyond this many unknowns the factors alone take seconds.
enum { MOST_UNASKED_FOR_NEWTON = 2000 };

// About what a whole descent by Newton's method costs, in evaluations. Its Hessians come from matrix products,
// which are several times quicker for each operation.
static double cost_of_newton(const Descent *descent) {
  double n = (double)descent->count;
  return n / 2 + 4 * n * n * n / (descent->work + 1000 * n);
}

static bool is_hessian_cheap(const Descent *descent) {
  enum { HANDFUL = 16, SMALL = 200 };
  static const double QUICK_WORK = 1e8; // some milliseconds
  return descent->count <= HANDFUL || (descent->model->formula && descent->count <= SMALL &&
                                       (double)descent->count * descent->work <= QUICK_WORK);
}

// L-BFGS gives way once it has cost as much as Newton's method would, which at worst doubles the better time.
static void choose_method(Descent *descent) {
  enum { LEAST_EVALUATIONS = 100 };
  ricci_minimize_summary *summary = &descent->summary;
  if (descent->options.method || summary->method == RICCI_MINIMIZER_NEWTON ||
      descent->count > MOST_UNASKED_FOR_NEWTON)
    return;
  double cost = descent->model->formula ? cost_of_newton(descent) : 20 * (double)descent->count;
  bool is_stuck = descent->has_ended && summary->end == RICCI_END_NO_DESCENT;
  if (!is_stuck &&
      (descent->has_ended || !(is_hessian_cheap(descent) || summary->evaluations > LEAST_EVALUATIONS + cost)))
    return;
  summary->method = RICCI_MINIMIZER_NEWTON;
  descent->has_ended = false;
  descent->stalls = 0;
}

typedef struct {
  ricci_model *model;
  ricci_params *params;
  const DLTensor *inputs;
  const ricci_minimize_options *options;
  Descent *descent;
} Request;

static void tell_callback(const Request *request) {
  Descent *descent = request->descent;
  const ricci_minimize_options *options = &descent->options;
  if (options->callback) store_point(descent->model, descent->point.unknowns, request->params);
  if (on_any_rank(descent->machine, options->callback && options->callback(options->state, &descent->summary)))
    end_descent(descent, RICCI_END_CALLBACK);
}

static void descend(Context *context, void *argument) {
  (void)context;
  const Request *request = argument;
  Descent *descent = request->descent;
  const ricci_minimize_options *options = &descent->options;
  ricci_minimize_summary *summary = &descent->summary;
  summary->method = options->method ? options->method : RICCI_MINIMIZER_LBFGS;
  for (choose_method(descent); !descent->has_ended; choose_method(descent)) {
    if (on_any_rank(descent->machine, options->is_interrupted && options->is_interrupted(options->state))) {
      end_descent(descent, RICCI_END_INTERRUPTED);
    } else if (summary->iterations >= options->max_iterations) {
      end_descent(descent, RICCI_END_MAX_ITERATIONS);
    } else {
      int64_t moves = descent->moves;
      (summary->method == RICCI_MINIMIZER_NEWTON ? take_newton_step : take_lbfgs_step)(descent);
      if (descent->moves == moves) continue;
      summary->iterations++;
      tell_callback(request);
    }
  }
}

static void run(Context *context, void *argument) {
  Request *request = argument;
  Descent *descent = request->descent =
      begin_descent(request->model, request->params, request->inputs, request->options);
  // The best point is kept even if the loss fails on the way.
  ricci_status status = context_try(context, descend, request, context->error);
  if (status == RICCI_ERROR_CANCELLED) {
    end_descent(descent, RICCI_END_INTERRUPTED);
    status = context->error->status = RICCI_OK;
  }
  store_point(request->model, descent->point.unknowns, request->params);
  wait_for(descent->machine);
  require_ok(context, status);
}

ricci_status ricci_minimize(ricci_model *model, ricci_params *params, const DLTensor *inputs,
                            const ricci_minimize_options *options, ricci_minimize_summary *summary,
                            ricci_error *error) {
  if (summary && summary->size < sizeof summary->size)
    return report(error, RICCI_ERROR_ARGUMENT,
                  "the summary does not state its size: set .size = sizeof summary");
  Request request = {model, params, inputs, options, NULL};
  ricci_status status = try_descent(model, run, &request, options, error);
  if (summary) {
    ricci_minimize_summary found = request.descent ? request.descent->summary : (ricci_minimize_summary){0};
    found.size = summary->size;
    memcpy(summary, &found, summary->size < sizeof found ? summary->size : sizeof found);
  }
  return status;
}
