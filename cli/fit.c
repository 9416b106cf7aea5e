// The command `fit`.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plot.h"

static double *find_standard_errors(const Problem *problem, const ricci_fit_result *result) {
  int64_t size = ricci_params_flat(problem->params)->shape[0];
  ricci_error error = {RICCI_ERROR_MEMORY, "out of memory"};
  double *errors = calloc((size_t)size, sizeof *errors);
  if (errors && !ricci_fit_covariance(result->model, result->params, result->inputs, result->options,
                                      result->absolute_sigma, 0, size, errors, NULL, &error))
    return errors;
  complain(0, "there are no standard errors: %s", error.message);
  free(errors);
  return NULL;
}

// Standard output gets one table or object. The report is that table if it is asked for and nothing else is.
static int print_findings(const Problem *problem, const ricci_fit_result *result) {
  const FitArguments *fit = &problem->arguments->fit;
  bool has_errors = wants_standard_errors(problem), is_model = first_observed_output(problem->written) >= 0;
  bool is_report_alone = fit->wants_report && !fit->as_json && !fit->places.count;
  ricci_error error;
  char *report = NULL;
  int status = 0;
  if ((fit->wants_report || (is_model && has_errors && !fit->as_json)) && !is_interrupted(NULL) &&
      ricci_result_report(result, fit->level, &report, &error))
    status = complain(fit->wants_report ? EXIT_FAILED : 0, "there is no report: %s", error.message);
  if (report && !is_report_alone) fprintf(stderr, "\n%s\n", strchr(report, '\n') + 1);
  double *errors = has_errors && !(report && is_report_alone) ? find_standard_errors(problem, result) : NULL;
  Findings findings = {.standard_errors = errors, .report = is_report_alone ? report : NULL};
  if (derive_quantities(problem, result, &findings.derived)) status = EXIT_FAILED;
  if (predict(problem, result, &findings.prediction)) status = EXIT_FAILED;
  print_fit(problem, result, &findings);
  free_quantity(&findings.derived);
  free_quantity(&findings.prediction);
  ricci_text_destroy(report);
  free(errors);
  return status;
}

static int report_result(const Problem *problem, const ricci_fit_result *result) {
  const Arguments *arguments = problem->arguments;
  const FitArguments *fit = &arguments->fit;
  const ricci_fit_summary *summary = result->summary;
  ricci_error error;
  if (!fit->wants_report || fit->as_json || fit->places.count)
    complain(0, "%s after %d iterations with %s: %s; cost %.10g, %" PRId64 " degrees of freedom",
             summary->converged ? "converged" : "did not converge", summary->iterations,
             ricci_solver_name(summary->solver), ricci_stop_reason(summary->stop), summary->cost, summary->dof);
  // If the file cannot be written, the result is printed instead.
  int status = arguments->output && ricci_params_save(problem->params, arguments->output, NULL, &error)
                   ? complain(EXIT_FAILED, "%s", error.message)
                   : 0;
  bool is_asked = fit->as_json || fit->wants_errors || fit->wants_report || fit->derived || fit->places.count;
  if ((status || !arguments->output || is_asked) && print_findings(problem, result)) status = EXIT_FAILED;
  if (fit->wants_plot && !fflush(stdout) && plot_fit(problem, result)) status = EXIT_FAILED;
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
  ricci_fit_result result = {.size = sizeof result,
                             .model = model,
                             .params = problem->params,
                             .inputs = problem->inputs.tensors,
                             .options = &options,
                             .summary = &summary,
                             .absolute_sigma = arguments->fit.absolute_sigma};
  int status = arguments->fit.each ? fit_each(problem, model, &options)
               : ricci_fit(model, problem->params, problem->inputs.tensors, &options, &summary, &error)
                   ? complain(EXIT_FAILED, "%s", error.message)
                   : report_result(problem, &result);
  ricci_model_destroy(model);
  return status;
}

int run_fit(const Arguments *arguments) { return run_solver(arguments, solve); }
