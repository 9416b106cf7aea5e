// What the commands `fit` and `minimize` share: their problem, their model and Ctrl-C.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "fit.h"

// Each standard error takes a solve, so beyond this many they must be asked for.
enum { MAX_UNASKED_ERRORS = 1000 };

static volatile sig_atomic_t was_interrupted;
static void note_interrupt(int signal) { was_interrupted = signal; }

// A second Ctrl-C ends the program as usual.
void catch_interrupt(void) {
  sigaction(SIGINT,
            &(struct sigaction){.sa_handler = note_interrupt, .sa_flags = (int)SA_RESETHAND | SA_RESTART},
            NULL);
}

bool is_interrupted(void *state) {
  (void)state;
  return was_interrupted;
}

bool wants_standard_errors(const Problem *problem) {
  int64_t size = ricci_params_flat(problem->params)->shape[0];
  return !was_interrupted && (size <= MAX_UNASKED_ERRORS || problem->arguments->fit.wants_errors);
}

int model_for_problem(const Problem *problem, ricci_model **model) {
  ricci_error error;
  ricci_plan_options planning = plan_options(problem->arguments, &problem->inputs);
  if (ricci_model_create(problem->formula, problem->params, problem->inputs.tensors, &planning, model, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  if (ricci_model_warning(*model)) complain(0, "%s", ricci_model_warning(*model));
  return 0;
}

int run_solver(const Arguments *arguments, int (*solve)(const Problem *problem)) {
  const char *command = arguments->command,
             *ending = arguments->output ? strrchr(arguments->output, '.') : ".npz";
  if (!arguments->operand_count) return complain(EXIT_USAGE, "%s needs a formula", command);
  if (!arguments->fit.starts.count)
    return complain(EXIT_USAGE, "%s needs --start, with the unknowns and their starting values", command);
  if (arguments->variables)
    return complain(EXIT_USAGE, "%s takes its unknowns from --start, not from --wrt", command);
  if (!ending || strcmp(ending, ".npz") != 0)
    return complain(EXIT_USAGE, "%s saves its parameters as an .npz", command);
  Problem problem = {.arguments = arguments};
  int status = load_formula(arguments, &problem.written);
  problem.formula = problem.written;
  if (!status) status = read_problem(&problem);
  if (!status) status = solve(&problem);
  free(problem.bounds);
  ricci_params_destroy(problem.params);
  free_inputs(&problem.inputs);
  if (problem.formula != problem.written) ricci_formula_destroy(problem.formula);
  ricci_formula_destroy(problem.written);
  return status;
}
