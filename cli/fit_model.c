// From a model, --sigma, --missing and Poisson's loss to the formula of residuals that is fitted.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fit.h"

int first_observed_output(const ricci_formula *formula) {
  for (int i = 0; i < ricci_formula_output_count(formula); i++)
    if (ricci_formula_output_is_observed(formula, i)) return i;
  return -1;
}

int find_output(const ricci_formula *formula, const char *name, size_t length) {
  for (int i = 0; i < ricci_formula_output_count(formula); i++) {
    const char *own = ricci_formula_output_name(formula, i);
    if (strlen(own) == length && !strncmp(own, name, length)) return i;
  }
  return -1;
}

// An item without a name serves all observed outputs or, if there is none, all outputs.
const char *sigma_of_output(const Problem *problem, int output) {
  const Words *items = &problem->arguments->fit.sigmas;
  const ricci_formula *written = problem->written;
  bool is_served = ricci_formula_output_is_observed(written, output) || first_observed_output(written) < 0;
  const char *found = NULL;
  for (int i = 0; i < items->count; i++) {
    const char *item = items->items[i], *sign = strchr(item, '=');
    if (sign && find_output(written, item, (size_t)(sign - item)) == output) return sign + 1;
    if (!sign && is_served) found = item;
  }
  return found;
}

bool is_numeral(const char *text) {
  char *end;
  (void)strtod(text, &end);
  return end != text && !*end;
}

// As opposed to a file, which may also be given as archive.npz:name.
static bool is_column(const Problem *problem, const char *sigma) {
  return problem->arguments->fit.data && !is_numeral(sigma) && access(sigma, F_OK) && !strstr(sigma, ".npz:") &&
         !strstr(sigma, ".json");
}

static int make_residuals(Problem *problem) {
  const FitArguments *fit = &problem->arguments->fit;
  int count = ricci_formula_output_count(problem->written), *ranks = calloc((size_t)count, sizeof *ranks);
  if (!ranks) return complain(EXIT_FAILED, "out of memory");
  for (int i = 0; i < count; i++) {
    const char *sigma = sigma_of_output(problem, i);
    ranks[i] = !sigma                      ? -1
               : is_numeral(sigma)         ? 0
               : is_column(problem, sigma) ? 1
                                           : ricci_formula_output_rank(problem->written, i);
  }
  ricci_residual_options options = {sizeof options, ranks, fit->omits_missing, problem->params,
                                    fit->options.loss};
  ricci_formula *residuals;
  ricci_error error;
  ricci_status status = ricci_formula_residuals(problem->written, &options, &residuals, &error);
  free(ranks);
  if (status) return complain(EXIT_FAILED, "%s", error.message);
  problem->formula = residuals;
  problem->inputs.count = ricci_formula_input_count(residuals);
  return 0;
}

const char *sigma_of_input(const Problem *problem, int input) {
  const char *name;
  for (int i = 0, sigma; (name = ricci_residuals_origin(problem->formula, i, NULL, &sigma)); i++)
    if (sigma == input) return sigma_of_output(problem, find_output(problem->written, name, strlen(name)));
  return NULL;
}

int compare_with_data(Problem *problem) {
  const FitArguments *fit = &problem->arguments->fit;
  for (int i = 0; i < fit->sigmas.count; i++) {
    const char *item = fit->sigmas.items[i], *sign = strchr(item, '=');
    if (sign && find_output(problem->written, item, (size_t)(sign - item)) < 0)
      return complain(EXIT_FAILED, "--sigma names '%.*s', which is no output", (int)(sign - item), item);
  }
  if (first_observed_output(problem->written) < 0 && !fit->sigmas.count && !fit->omits_missing &&
      fit->options.loss != RICCI_LOSS_POISSON)
    return 0;
  int status = make_residuals(problem);
  for (int i = 0; i < problem->inputs.count && !status; i++) {
    const char *sigma = sigma_of_input(problem, i);
    if (sigma && !is_column(problem, sigma))
      status = read_value(problem->arguments, sigma, ricci_formula_input_rank(problem->formula, i), i,
                          &problem->inputs);
  }
  return status;
}
