// The options of `fit`.
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

// Cuts the list apart in place. An empty item stays, since a column need not have a name.
static int add_words(Words *words, char *list) {
  for (char *item; (item = strsep(&list, ","));) {
    if (words->count == MAX_NAMES) return complain(EXIT_USAGE, "a list has more than %d items", MAX_NAMES);
    words->items[words->count++] = item + strspn(item, " ");
  }
  return 0;
}

// The library takes 0 for the default, so a stated 0 becomes the least number.
static int parse_amount(const char *option, const char *text, bool may_be_zero, double *value) {
  char *end;
  *value = strtod(text, &end);
  if (end == text || *end || !isfinite(*value) || *value < 0 || (*value == 0 && !may_be_zero))
    return complain(EXIT_USAGE, "--%s takes a positive number, not '%s'", option, text);
  *value = fmax(*value, DBL_MIN);
  return 0;
}

static int parse_loss(const char *text, ricci_loss *loss) {
  for (*loss = RICCI_LOSS_LINEAR; ricci_loss_name(*loss); ++*loss)
    if (strcmp(text, ricci_loss_name(*loss)) == 0) return 0;
  return complain(EXIT_USAGE, "--loss takes linear, huber, soft_l1, cauchy or poisson, not '%s'", text);
}

static int parse_solver(const char *text, ricci_solver *solver) {
  for (*solver = RICCI_SOLVER_AUTO; ricci_solver_name(*solver); ++*solver)
    if (strcmp(text, ricci_solver_name(*solver)) == 0) return 0;
  return complain(
      EXIT_USAGE,
      "--solver takes auto, qr, cholesky, schur, sparse_cholesky, sparse_cg or matrix_free, not '%s'", text);
}

static int take_plot(const char *path, FitArguments *fit) {
  const char *ending = path ? strrchr(path, '.') : ".svg";
  fit->wants_plot = true;
  fit->plot_path = path;
  return ending && !strcasecmp(ending, ".svg")
             ? 0
             : complain(EXIT_USAGE, "--plot writes an .svg file, not '%s'", path);
}

static int take_axes(char *list, FitArguments *fit) {
  int status = add_words(&fit->axes, list);
  fit->wants_plot = true;
  return status || fit->axes.count == 2
             ? status
             : complain(EXIT_USAGE, "--axes takes two names, as in --axes time,volts");
}

static int take_log(const char *text, FitArguments *fit) {
  fit->wants_plot = true;
  fit->is_log_x = strchr(text, 'x');
  fit->is_log_y = strchr(text, 'y');
  return *text && strstr("xy", text) ? 0 : complain(EXIT_USAGE, "--log takes x, y or xy, not '%s'", text);
}

static int take_missing(const char *text, FitArguments *fit) {
  fit->omits_missing = !strcmp(text, "omit");
  return fit->omits_missing || !strcmp(text, "raise")
             ? 0
             : complain(EXIT_USAGE, "--missing takes omit or raise, not '%s'", text);
}

static int take_level(const char *text, double *level) {
  char *end;
  *level = strtod(text, &end);
  return !*end && *level > 0 && *level < 1
             ? 0
             : complain(EXIT_USAGE, "--level takes a number between 0 and 1, such as 0.95, not '%s'", text);
}

static int take_derived(const char *text, FitArguments *fit) {
  if (fit->derived) return complain(EXIT_USAGE, "give --derived once, with ';' between its statements");
  fit->derived = text;
  return 0;
}

static void note_option(const char *name, FitArguments *fit) {
  static const char *const shared[] = {"start",  "data",           "skip", "columns",
                                       "bounds", "max-iterations", "json", "stderr"};
  const char **last =
      !strcmp(name, "method") || !strcmp(name, "gradient-tolerance") ? &fit->minimize_option : &fit->fit_option;
  for (size_t i = 0; i < sizeof shared / sizeof *shared; i++)
    if (!strcmp(name, shared[i])) last = &fit->shared_option;
  *last = name;
}

int take_fit_option(const char *name, char *text, FitArguments *fit) {
  ricci_fit_options *options = &fit->options;
  note_option(name, fit);
  if (!strcmp(name, "start")) return add_words(&fit->starts, text);
  if (!strcmp(name, "columns")) return add_words(&fit->columns, text);
  if (!strcmp(name, "bounds")) return add_words(&fit->bounds, text);
  if (!strcmp(name, "plot")) return take_plot(text, fit);
  if (!strcmp(name, "axes")) return take_axes(text, fit);
  if (!strcmp(name, "log")) return take_log(text, fit);
  if (!strcmp(name, "sigma")) return add_words(&fit->sigmas, text);
  if (!strcmp(name, "missing")) return take_missing(text, fit);
  if (!strcmp(name, "level")) return take_level(text, &fit->level);
  if (!strcmp(name, "derived")) return take_derived(text, fit);
  if (!strcmp(name, "predict")) return add_words(&fit->places, text);
  if (!strcmp(name, "loss")) return parse_loss(text, &options->loss);
  if (!strcmp(name, "solver")) return parse_solver(text, &options->solver);
  if (!strcmp(name, "loss-scale")) return parse_amount(name, text, false, &options->loss_scale);
  if (!strcmp(name, "cost-tolerance")) return parse_amount(name, text, true, &options->cost_tolerance);
  if (!strcmp(name, "step-tolerance")) return parse_amount(name, text, true, &options->step_tolerance);
  if (!strcmp(name, "target-cost")) return parse_amount(name, text, true, &options->target_cost);
  if (!strcmp(name, "skip")) return parse_number("--skip", text, 0, INT32_MAX, &fit->skip);
  if (!strcmp(name, "gradient-tolerance")) return parse_amount(name, text, false, &fit->gradient_tolerance);
  if (!strcmp(name, "method")) fit->method = text;
  if (!strcmp(name, "each")) fit->each = text;
  if (!strcmp(name, "data")) fit->data = text;
  if (!strcmp(name, "prediction")) fit->new_sigma = text;
  fit->adds_noise |= !strcmp(name, "prediction");
  fit->wants_report |= !strcmp(name, "report");
  fit->as_json |= !strcmp(name, "json");
  fit->wants_errors |= !strcmp(name, "stderr");
  fit->absolute_sigma |= !strcmp(name, "absolute-sigma");
  if (strcmp(name, "max-iterations") != 0) return 0;
  long long count;
  int status = parse_number("--max-iterations", text, 1, INT32_MAX, &count);
  options->max_iterations = (int)count;
  return status;
}
