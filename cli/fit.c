// The command `fit`.
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plot.h"

// Each standard error takes a solve, so beyond this many they must be asked for.
enum { MAX_UNASKED_ERRORS = 1000 };

static volatile sig_atomic_t was_interrupted;
static void note_interrupt(int signal) { was_interrupted = signal; }
static bool is_interrupted(void *state) {
  (void)state;
  return was_interrupted;
}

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
    bool wanted = !was_interrupted && (size <= MAX_UNASKED_ERRORS || arguments->fit.wants_errors);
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
  ricci_plan_options planning = plan_options(arguments, &problem->inputs);
  if (ricci_model_create(problem->formula, problem->params, problem->inputs.tensors, &planning, &model, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  if (ricci_model_warning(model)) complain(0, "%s", ricci_model_warning(model));
  if (ricci_fit_warning(model)) complain(0, "%s", ricci_fit_warning(model));
  ricci_fit_options options = arguments->fit.options;
  options.size = sizeof options;
  options.lower = problem->bounds;
  options.upper = problem->bounds ? problem->bounds + ricci_params_flat(problem->params)->shape[0] : NULL;
  options.is_interrupted = is_interrupted;
  options.progress = isatty(STDERR_FILENO) ? stderr : NULL;
  // A second Ctrl-C ends the program as usual.
  sigaction(SIGINT,
            &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND | SA_RESTART},
            NULL);
  ricci_fit_summary summary = {.size = sizeof summary};
  int status = ricci_fit(model, problem->params, problem->inputs.tensors, &options, &summary, &error)
                   ? complain(EXIT_FAILED, "%s", error.message)
                   : report_result(problem, model, &options, &summary);
  ricci_model_destroy(model);
  return status;
}

int run_fit(const Arguments *arguments) {
  const char *ending = arguments->output ? strrchr(arguments->output, '.') : ".npz";
  if (!arguments->operand_count) return complain(EXIT_USAGE, "fit needs a formula");
  if (!arguments->fit.starts.count)
    return complain(EXIT_USAGE, "fit needs --start, with the unknowns and their starting values");
  if (arguments->variables) return complain(EXIT_USAGE, "fit takes its unknowns from --start, not from --wrt");
  if (!ending || strcmp(ending, ".npz") != 0)
    return complain(EXIT_USAGE, "fit saves its parameters as an .npz");
  Problem problem = {.arguments = arguments};
  int status = load_formula(arguments, &problem.formula);
  if (!status) status = read_problem(&problem);
  if (!status) status = solve(&problem);
  free(problem.bounds);
  ricci_params_destroy(problem.params);
  free_inputs(&problem.inputs);
  ricci_formula_destroy(problem.formula);
  return status;
}
