// The command `fit`.
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "plot.h"

static int report_result(const Problem *problem, ricci_model *model, const ricci_fit_options *options,
                         const ricci_fit_summary *summary) {
  const Arguments *arguments = problem->arguments;
  int64_t size = ricci_params_flat(problem->params)->shape[0];
  ricci_error error;
  complain(0, "%s after %d iterations with %s: %s; cost %.10g, %" PRId64 " degrees of freedom",
           summary->converged ? "converged" : "did not converge", summary->iterations,
           ricci_solver_name(summary->solver), ricci_stop_reason(summary->stop), summary->cost, summary->dof);
  // If the file cannot be written, the result is printed instead.
  int status = arguments->output && ricci_params_save(problem->params, arguments->output, NULL, &error)
                   ? complain(EXIT_FAILED, "%s", error.message)
                   : 0;
  if (status || !arguments->output || arguments->fit.as_json || arguments->fit.wants_errors) {
    bool wanted = wants_standard_errors(problem);
    double *errors = wanted ? calloc((size_t)size, sizeof *errors) : NULL;
    bool failed = errors && ricci_fit_covariance(model, problem->params, problem->inputs.tensors, options,
                                                 arguments->fit.absolute_sigma, 0, size, errors, NULL, &error);
    if (failed || (wanted && !errors))
      complain(0, "there are no standard errors: %s", failed ? error.message : "out of memory");
    print_fit(problem, summary, failed ? NULL : errors);
    free(errors);
  }
  if (arguments->fit.wants_plot && !fflush(stdout) && plot_fit(problem)) status = EXIT_FAILED;
  return status ? status : summary->converged ? 0 : EXIT_NOT_CONVERGED;
}

static int solve(const Problem *problem) {
  const Arguments *arguments = problem->arguments;
  ricci_model *model;
  ricci_error error;
  if (model_for_problem(problem, &model)) return EXIT_FAILED;
  if (ricci_fit_warning(model)) complain(0, "%s", ricci_fit_warning(model));
  ricci_fit_options options = arguments->fit.options;
  options.size = sizeof options;
  options.lower = problem->bounds;
  options.upper = problem->bounds ? problem->bounds + ricci_params_flat(problem->params)->shape[0] : NULL;
  options.is_interrupted = is_interrupted;
  options.progress = isatty(STDERR_FILENO) ? stderr : NULL;
  catch_interrupt();
  ricci_fit_summary summary = {.size = sizeof summary};
  int status = ricci_fit(model, problem->params, problem->inputs.tensors, &options, &summary, &error)
                   ? complain(EXIT_FAILED, "%s", error.message)
                   : report_result(problem, model, &options, &summary);
  ricci_model_destroy(model);
  return status;
}

int run_fit(const Arguments *arguments) { return run_solver(arguments, solve); }
