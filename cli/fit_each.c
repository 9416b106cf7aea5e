// `ricci fit --each`: many independent fits, with a line of CSV for each.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "fit_quantities.h"

typedef struct {
  const Problem *problem;
  const ricci_each *each;
  ricci_each_results results;
  Quantity derived, prediction;
} Fits;

static bool allocate_results(const Problem *problem, int64_t fits, ricci_each_results *results) {
  size_t count = (size_t)fits, size = (size_t)ricci_params_flat(problem->params)->shape[0];
  *results = (ricci_each_results){.size = sizeof *results,
                                  .cost = calloc(count, sizeof(double)),
                                  .converged = calloc(count, sizeof(bool)),
                                  .stop = calloc(count, sizeof(int32_t)),
                                  .iterations = calloc(count, sizeof(int32_t)),
                                  .dof = calloc(count, sizeof(int64_t)),
                                  .standard_errors = calloc(size, sizeof(double)),
                                  .absolute_sigma = problem->arguments->fit.absolute_sigma};
  return results->cost && results->converged && results->stop && results->iterations && results->dof &&
         results->standard_errors;
}

static void free_fits(Fits *fits) {
  const ricci_each_results *results = &fits->results;
  void *arrays[] = {results->cost,       results->converged, results->stop,
                    results->iterations, results->dof,       results->standard_errors};
  for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
  free_quantity(&fits->derived);
  free_quantity(&fits->prediction);
}

// Lines come with the last index fastest, whatever the order of the parameters.
static int64_t fit_of_line(const Fits *fits, int64_t line) {
  if (!ricci_params_is_column_major(fits->problem->params)) return line;
  int64_t number = 0;
  for (int n = RICCI_MAX_EACH_INDICES - 1; n >= 0; n--) {
    int64_t extent = llabs(ricci_each_extent(fits->each, n));
    number = number * extent + line % extent;
    line /= extent;
  }
  return number;
}

// Whether each output of the quantity is one number for each fit, and so can be a column.
static bool has_columns(const Fits *fits, const Quantity *quantity) {
  for (int i = 0; quantity->model && i < ricci_formula_output_count(quantity->formula); i++)
    if (elements_of(&ricci_model_outputs(quantity->model)[i]) != ricci_each_count(fits->each)) return false;
  return true;
}

static void print_titles(const char *name) {
  const char *quote = strchr(name, ',') ? "\"" : "";
  printf(",%s%s%s,%s%s_stderr%s", quote, name, quote, quote, name, quote);
}

static void print_cell(double value, bool is_single) {
  putchar(',');
  print_number(value, is_single, false);
}

static void print_line(const Fits *fits, int64_t line) {
  const ricci_each_results *results = &fits->results;
  const DLTensor *flat = ricci_params_flat(fits->problem->params);
  int64_t fit = fit_of_line(fits, line), step = ricci_each_count(fits->each), extent;
  for (int n = 0; (extent = ricci_each_extent(fits->each, n)) > 0; n++)
    printf("%s%" PRId64, n ? "," : "", line / (step /= extent) % extent + fits->problem->arguments->base);
  bool is_single = flat->dtype.bits == 32;
  for (int64_t k = 0, place; (place = ricci_each_place(fits->each, fit, k)) >= 0; k++) {
    print_cell(is_single ? ((const float *)flat->data)[place] : ((const double *)flat->data)[place], is_single);
    print_cell(results->standard_errors[place], false);
  }
  for (int i = 0; fits->derived.model && i < ricci_formula_output_count(fits->derived.formula); i++) {
    int64_t place = start_of_output(&fits->derived, i) + line;
    print_cell(fits->derived.band.values[place], is_single);
    print_cell(fits->derived.band.errors[place], false);
  }
  print_cell(results->cost[fit], false);
  printf(",%" PRId64 ",%d,%d\n", results->dof[fit], results->iterations[fit], results->converged[fit]);
}

static void print_table(const Fits *fits) {
  for (const char *letter = fits->problem->arguments->fit.each; *letter; letter++)
    if (*letter != ' ') putchar(*letter);
  for (int64_t k = 0; k < ricci_each_unknown_count(fits->each); k++)
    print_titles(ricci_each_unknown_name(fits->each, k));
  for (int i = 0; fits->derived.model && i < ricci_formula_output_count(fits->derived.formula); i++)
    print_titles(ricci_formula_output_name(fits->derived.formula, i));
  puts(",cost,dof,iterations,converged");
  for (int64_t line = 0; line < ricci_each_count(fits->each); line++) print_line(fits, line);
}

static void print_json(const Fits *fits) {
  enum { COST, DOF, CONVERGED, REASON, ITERATIONS, MEMBERS };
  static const char *const names[] = {"cost", "dof", "converged", "reason", "iterations"};
  const ricci_each_results *results = &fits->results;
  print_blocks(fits->problem, results->standard_errors);
  print_quantity_as_json("derived", &fits->derived);
  print_quantity_as_json("prediction", &fits->prediction);
  for (int member = 0; member < MEMBERS; member++) {
    printf(" \"%s\": [", names[member]);
    for (int64_t line = 0; line < ricci_each_count(fits->each); line++) {
      int64_t fit = fit_of_line(fits, line);
      if (line) fputs(", ", stdout);
      if (member == COST) print_number(results->cost[fit], false, true);
      if (member == DOF) printf("%" PRId64, results->dof[fit]);
      if (member == CONVERGED) fputs(results->converged[fit] ? "true" : "false", stdout);
      if (member == REASON) printf("\"%s\"", ricci_each_reason(results->stop[fit]));
      if (member == ITERATIONS) printf("%d", results->iterations[fit]);
    }
    puts(member < MEMBERS - 1 ? "]," : "]}");
  }
}

static void print_results(const Fits *fits) {
  if (fits->problem->arguments->fit.as_json) {
    print_json(fits);
  } else if (fits->prediction.model || !has_columns(fits, &fits->derived)) {
    print_bands(fits->problem, &fits->prediction, &fits->derived);
  } else {
    print_table(fits);
  }
}

static int report_fits(Fits *fits) {
  const Problem *problem = fits->problem;
  const Arguments *arguments = problem->arguments;
  bool is_asked = arguments->fit.as_json || arguments->fit.derived || arguments->fit.places.count;
  bool is_report_alone = arguments->fit.wants_report && !is_asked;
  ricci_error error;
  char *report;
  int status = 0;
  if (ricci_each_report(fits->each, problem->params, &fits->results, &report, &error))
    status = complain(EXIT_FAILED, "there is no report: %s", error.message);
  if (report) fputs(report, is_report_alone ? stdout : stderr);
  ricci_text_destroy(report);
  // If the file cannot be written, the result is printed instead.
  bool is_saved = arguments->output && !ricci_params_save(problem->params, arguments->output, NULL, &error);
  if (arguments->output && !is_saved) status = complain(EXIT_FAILED, "%s", error.message);
  if (derive_quantities(problem, NULL, &fits->derived)) status = EXIT_FAILED;
  if (predict(problem, NULL, &fits->prediction)) status = EXIT_FAILED;
  if (is_asked || arguments->fit.wants_errors || (!is_saved && (arguments->output || !is_report_alone)))
    print_results(fits);
  for (int64_t fit = 0; fit < ricci_each_count(fits->each) && !status; fit++)
    if (!fits->results.converged[fit]) status = EXIT_NOT_CONVERGED;
  return status;
}

int fit_each(const Problem *given, ricci_model *model, const ricci_fit_options *options) {
  const FitArguments *arguments = &given->arguments->fit;
  if (arguments->wants_plot)
    return complain(EXIT_USAGE, "--plot draws one fit, and so does not go with --each");
  ricci_each_call call = {sizeof call,           NULL,    given->params,
                          given->inputs.tensors, options, arguments->absolute_sigma};
  ricci_error error;
  if (ricci_model_split(model, call.params, call.inputs, arguments->each, NULL, &call.each, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  Problem problem = *given;
  problem.fits = &call;
  Fits fits = {.problem = &problem, .each = call.each};
  int status = allocate_results(&problem, ricci_each_count(call.each), &fits.results)
                   ? 0
                   : complain(EXIT_FAILED, "out of memory");
  if (!status && ricci_each_fit(call.each, problem.params, call.inputs, options, &fits.results, &error))
    status = complain(EXIT_FAILED, "%s", error.message);
  if (!status) status = report_fits(&fits);
  free_fits(&fits);
  return status;
}
