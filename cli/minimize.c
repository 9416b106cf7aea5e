// The command `minimize`. It reads its problem and prints its blocks as `fit` does.
#include <ricci/minimize.h>
#include <stdlib.h>
#include <string.h>

#include "fit.h"

static int parse_method(const char *text, ricci_minimizer *method) {
  for (*method = RICCI_MINIMIZER_AUTO; ricci_minimizer_name(*method); ++*method)
    if (!text || strcmp(text, ricci_minimizer_name(*method)) == 0) return 0;
  return complain(EXIT_USAGE, "--method takes auto, newton or lbfgs, not '%s'", text);
}

static void print_json_summary(const ricci_minimize_summary *summary) {
  fputs(" \"value\": ", stdout);
  print_number(summary->value, false, true);
  fputs(", \"gradient_norm\": ", stdout);
  print_number(summary->gradient_norm, false, true);
  printf(", \"converged\": %s, \"reason\": \"%s\", \"iterations\": %d, \"method\": \"%s\"}\n",
         summary->converged ? "true" : "false", ricci_end_reason(summary->end), summary->iterations,
         ricci_minimizer_name(summary->method));
}

static void print_result(const Problem *problem, ricci_model *model, const ricci_minimize_options *options,
                         const ricci_minimize_summary *summary) {
  int64_t size = ricci_params_flat(problem->params)->shape[0];
  ricci_error error;
  bool wanted = wants_standard_errors(problem);
  double *errors = wanted ? calloc((size_t)size, sizeof *errors) : NULL;
  bool failed = errors && ricci_minimize_covariance(model, problem->params, problem->inputs.tensors, options, 0,
                                                    size, errors, NULL, &error);
  if (failed || (wanted && !errors))
    complain(0, "there are no standard errors: %s", failed ? error.message : "out of memory");
  print_blocks(problem, failed ? NULL : errors);
  if (problem->arguments->fit.as_json) print_json_summary(summary);
  free(errors);
}

static int descend(const Problem *problem, ricci_model *model) {
  const Arguments *arguments = problem->arguments;
  int64_t size = ricci_params_flat(problem->params)->shape[0];
  ricci_minimize_options options = {.size = sizeof options,
                                    .lower = problem->bounds,
                                    .upper = problem->bounds ? problem->bounds + size : NULL,
                                    .max_iterations = arguments->fit.options.max_iterations,
                                    .gradient_tolerance = arguments->fit.gradient_tolerance,
                                    .is_interrupted = is_interrupted};
  int status = parse_method(arguments->fit.method, &options.method);
  if (status) return status;
  ricci_minimize_summary summary = {.size = sizeof summary};
  ricci_error error;
  catch_interrupt();
  if (ricci_minimize(model, problem->params, problem->inputs.tensors, &options, &summary, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  complain(0, "%s after %d iterations with %s: %s; value %.10g",
           summary.converged ? "converged" : "did not converge", summary.iterations,
           ricci_minimizer_name(summary.method), ricci_end_reason(summary.end), summary.value);
  // If the file cannot be written, the result is printed instead.
  if (arguments->output && ricci_params_save(problem->params, arguments->output, NULL, &error))
    status = complain(EXIT_FAILED, "%s", error.message);
  if (status || !arguments->output || arguments->fit.as_json || arguments->fit.wants_errors)
    print_result(problem, model, &options, &summary);
  return status ? status : summary.converged ? 0 : EXIT_NOT_CONVERGED;
}

static int solve(const Problem *problem) {
  ricci_model *model;
  int status = model_for_problem(problem, &model);
  if (status) return status;
  status = descend(problem, model);
  ricci_model_destroy(model);
  return status;
}

int run_minimize(const Arguments *arguments) { return run_solver(arguments, solve); }
