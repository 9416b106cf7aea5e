// A fit in words and tables, for people to read.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "solve/model.h"
#include "solve/report/quantiles.h"
#include "solve/report/result.h"

enum { MOST_ELEMENTS = 100, MOST_OF_A_BLOCK = 5, MOST_PAIRS = 20, MOST_NAMED = 8 };
enum { NAME, VALUE, ERROR, LOW, HIGH, NOTE, COLUMNS };
static const double LEAST_SHOWN_CORRELATION = 0.1, WORRYING_CORRELATION = 0.999;
// A chi-square is doubted if chance gives it once in a thousand fits, and it is off by this factor too.
static const double WORRYING_SURPRISE = 3.3, WORRYING_RATIO = 1.5;

typedef struct {
  int block;
  int32_t position;
  int64_t hidden; // the elements of its block that follow, if they are not shown
  const char *name;
  double error;
} Row;

typedef struct {
  const char *first, *second;
  double correlation;
} Pair;

typedef struct {
  const ricci_fit_result *given;
  double level;
  char **made;

  Context *context;
  Result result;
  ricci_fit_statistics statistics;
  const double *values; // the flat vector
  LIST(Row) rows;
  LIST(Pair) pairs; // the strongest first
  Text text;
} Report;

static const char *name_of(const Report *report, int64_t position) {
  const ricci_fit_result *given = &report->result.given;
  return element_name(report->context, given->params, position,
                      given->model && given->model->formula ? given->model->base : given->base);
}

static void choose_rows(Report *report) {
  const ricci_params *params = report->result.given.params;
  if (params->size > INT32_MAX)
    fail(report->context, RICCI_ERROR_ARGUMENT, "a report has fewer than 2^31 elements");
  for (int i = 0; i < params->blocks.count; i++) {
    const ParamsBlock *block = &params->blocks.items[i];
    bool is_cut = params->size > MOST_ELEMENTS && block->size > 2 * (int64_t)MOST_OF_A_BLOCK;
    for (int64_t at = 0, shown = is_cut ? MOST_OF_A_BLOCK : block->size; at < shown; at++)
      PUSH(report->context, report->rows,
           (Row){i, (int32_t)(block->offset + at), at == shown - 1 ? block->size - shown : 0,
                 name_of(report, block->offset + at), 0});
  }
}

static void find_errors_of_rows(Report *report) {
  Context *context = report->context;
  int count = report->rows.count;
  int32_t *starts = NEW(context, int32_t, count + 1), *columns = NEW(context, int32_t, count);
  double *ones = NEW(context, double, count), *errors = NEW(context, double, count);
  for (int i = 0; i < count; i++)
    starts[i + 1] = i + 1, columns[i] = report->rows.items[i].position, ones[i] = 1;
  find_errors(&report->result, &(Functions){{count, starts, columns, ones}, count}, errors);
  for (int i = 0; i < count; i++) report->rows.items[i].error = errors[i];
}

static void find_errors_and_pairs(Report *report) {
  const ricci_fit_result *given = &report->result.given;
  Context *context = report->context;
  int count = report->rows.count;
  const double *covariance = given->covariance;
  if (!covariance) {
    double *room = NEW(context, double, count *count);
    require_ok(context, ricci_fit_covariance(given->model, given->params, given->inputs, given->options,
                                             given->absolute_sigma, 0, count, NULL, room, context->error));
    covariance = room;
  }
  Row *rows = report->rows.items;
  for (int i = 0; i < count; i++) {
    rows[i].error = sqrt(covariance[i * count + i]);
    for (int j = 0; j < i; j++) {
      Pair pair = {rows[j].name, rows[i].name, covariance[i * count + j] / rows[i].error / rows[j].error};
      if (!isfinite(pair.correlation) || fabs(pair.correlation) < LEAST_SHOWN_CORRELATION) continue;
      PUSH(context, report->pairs, pair);
      Pair *place = &report->pairs.items[report->pairs.count - 1];
      for (; place > report->pairs.items && fabs(place[-1].correlation) < fabs(pair.correlation); place--)
        *place = place[-1];
      *place = pair;
    }
  }
}

// At least six digits, and enough to show three of the error.
static const char *number_beside(const Report *report, double value, double error) {
  int most = report->result.given.params->dtype == DTYPE_F32 ? 8 : 16;
  double wanted = error > 0 ? floor(log10(fabs(value))) - floor(log10(error)) + 3 : 0;
  return isnan(value) ? "nan" : format_string(report->context, "%.*g", (int)fmin(fmax(wanted, 6), most), value);
}

static bool is_at_bound(const Report *report, int block, int64_t position) {
  const ricci_fit_options *options = &report->result.options;
  const double *sides[] = {options->lower, options->upper};
  double value = report->values[position];
  bool is_single = report->result.given.params->dtype == DTYPE_F32, touches = false;
  // A bound that is no float32 number is reached at the next one inside.
  for (int i = 0; i < 2; i++)
    touches |= sides[i] && fabs(sides[i][position] - value) <= (is_single ? FLT_EPSILON * fabs(value) : 0);
  return touches && !is_held(&report->result, block, position);
}

static void fill_cells(const Report *report, const Row *row, double reach, const char **cells) {
  double value = report->values[row->position], error = row->error;
  bool is_fixed = is_held(&report->result, row->block, row->position);
  cells[NAME] = row->name;
  cells[VALUE] = number_beside(report, value, error);
  cells[ERROR] = cells[LOW] = cells[HIGH] = "";
  cells[NOTE] = is_fixed                                         ? "fixed"
                : is_at_bound(report, row->block, row->position) ? "at a bound"
                : isnan(error)                                   ? "not determined"
                                                                 : "";
  if (is_fixed || isnan(error)) return;
  cells[ERROR] = format_string(report->context, "%.4g", error);
  cells[LOW] = number_beside(report, value - reach * error, error);
  cells[HIGH] = number_beside(report, value + reach * error, error);
}

// In characters, not in bytes of UTF-8.
static int width_of(const char *text) {
  int width = 0;
  for (; *text; text++) width += (*text & 0xc0) != 0x80;
  return width;
}

static void write_line(Report *report, const char *const *cells, const int *widths) {
  int gap = widths[NAME] - width_of(cells[NAME]);
  text_add(&report->text, "%s", cells[NAME]);
  for (int column = VALUE; column < COLUMNS; column++) {
    gap += 2 + (column == NOTE ? 0 : widths[column] - width_of(cells[column]));
    if (!*cells[column]) continue;
    text_add(&report->text, "%*s%s", gap, "", cells[column]);
    gap = 0;
  }
  text_add(&report->text, "\n");
}

static void write_rows(Report *report, double reach) {
  Context *context = report->context;
  int count = report->rows.count, widths[COLUMNS] = {0};
  const char *(*lines)[COLUMNS] = allocate(context, sizeof *lines * (size_t)(count + 1));
  const char *low = format_string(context, "%g%% low", 100 * report->level),
             *high = format_string(context, "%g%% high", 100 * report->level);
  const char *titles[COLUMNS] = {"name", "value", "stderr", low, high, ""};
  memcpy(lines[0], titles, sizeof titles);
  for (int i = 0; i < count; i++) fill_cells(report, &report->rows.items[i], reach, lines[i + 1]);
  for (int i = 0; i <= count; i++)
    for (int column = 0; column < COLUMNS; column++)
      widths[column] = (int)larger(widths[column], width_of(lines[i][column]));
  text_add(&report->text, "\n");
  for (int i = 0; i <= count; i++) {
    write_line(report, lines[i], widths);
    if (i && report->rows.items[i - 1].hidden)
      text_add(&report->text, "and %" PRId64 " more\n", report->rows.items[i - 1].hidden);
  }
}

static void write_statistics(Report *report) {
  const ricci_fit_statistics *statistics = &report->statistics;
  const Result *result = &report->result;
  const ricci_fit_summary *summary = &result->summary;
  Text *text = &report->text;
  text_add(text, "%s after %d iterations with %s: %s.\n", summary->converged ? "Converged" : "Did not converge",
           summary->iterations, ricci_solver_name(summary->solver), ricci_stop_reason(summary->stop));
  text_add(text, "observations %" PRId64 ", unknowns %" PRId64 ", degrees of freedom %" PRId64 "\n",
           statistics->observations, statistics->unknowns, summary->dof);
  bool is_robust = !result->is_poisson && result->options.loss != RICCI_LOSS_LINEAR;
  text_add(text, "%s %.7g, reduced chi-square %.7g", result->is_poisson ? "deviance" : "chi-square",
           statistics->chi_square, statistics->reduced_chi_square);
  if (is_robust)
    text_add(text, ", both under the loss %s\n", ricci_loss_name(result->options.loss));
  else
    text_add(text, ", AIC %.7g, BIC %.7g\n", statistics->aic, statistics->bic);
  text_add(text, "Errors %s.\n",
           result->is_poisson    ? "are those of Poisson's counts"
           : result->knows_noise ? "take sigma as it is"
                                 : "are rescaled to the scatter of the residuals");
}

static void write_correlations(Report *report) {
  int shown = (int)smaller(report->pairs.count, MOST_PAIRS);
  if (shown) text_add(&report->text, "\ncorrelations of at least %g\n", LEAST_SHOWN_CORRELATION);
  for (const Pair *pair = report->pairs.items; pair && pair < report->pairs.items + shown; pair++)
    text_add(&report->text, "%+.4f  %s, %s\n", pair->correlation, pair->first, pair->second);
  if (shown < report->pairs.count) text_add(&report->text, "and %d weaker ones\n", report->pairs.count - shown);
}

// The first of some names.
typedef struct {
  Names first;
  int64_t count;
} Sample;

static void add_to_sample(const Report *report, Sample *sample, int64_t position) {
  if (sample->count++ < MOST_NAMED) PUSH(report->context, sample->first, name_of(report, position));
}

static void warn_of(Text *warnings, const char *what, const Sample *sample) {
  if (!sample->count) return;
  text_add(warnings, "Warning: %s %s", what, names_join(warnings->context, &sample->first));
  if (sample->count > MOST_NAMED) text_add(warnings, " and %" PRId64 " more", sample->count - MOST_NAMED);
  text_add(warnings, ".\n");
}

static void warn_of_elements(const Report *report, Text *warnings) {
  const ricci_params *params = report->result.given.params;
  Sample bounded = {0}, undetermined = {0};
  for (int i = 0; i < params->blocks.count; i++)
    for (int64_t at = ricci_params_offset(params, i); at < ricci_params_offset(params, i + 1); at++)
      if (is_at_bound(report, i, at)) add_to_sample(report, &bounded, at);
  FOR_EACH (row, report->rows) {
    if (isnan(row->error)) add_to_sample(report, &undetermined, row->position);
  }
  warn_of(warnings, "errors and intervals take no account of the bound that holds", &bounded);
  if (report->result.summary.dof > 0 || report->result.knows_noise)
    warn_of(warnings, "the data do not determine", &undetermined);
  else
    text_add(warnings, "Warning: no degree of freedom is left to estimate the errors from.\n");
}

// At low counts a right model has a small deviance.
static void warn_of_scatter(const Report *report, Text *warnings) {
  const Result *result = &report->result;
  if (!result->knows_noise || result->summary.dof <= 0) return;
  double ratio = report->statistics.reduced_chi_square;
  double surprise = chi_square_surprise(report->statistics.chi_square, result->summary.dof);
  if (surprise > WORRYING_SURPRISE && ratio > WORRYING_RATIO)
    text_add(warnings,
             "Warning: the residuals are larger than %s, so the model misses something or the errors are too "
             "small.\n",
             result->is_poisson ? "counting explains" : "sigma allows");
  if (surprise < -WORRYING_SURPRISE && ratio < 1 / WORRYING_RATIO && !result->is_poisson)
    text_add(warnings, "Warning: the residuals are smaller than sigma says, so the errors may be too large.\n");
}

static void write_warnings(Report *report) {
  Text warnings = {.context = report->context};
  const Pair *pair = report->pairs.items;
  if (!report->result.summary.converged)
    text_add(&warnings, "Warning: the fit did not converge, so these may not be the best values.\n");
  warn_of_elements(report, &warnings);
  if (pair && fabs(pair->correlation) > WORRYING_CORRELATION)
    text_add(&warnings, "Warning: the data can hardly tell %s from %s.\n", pair->first, pair->second);
  warn_of_scatter(report, &warnings);
  if (warnings.length) text_add(&report->text, "\n%s", text_string(&warnings));
}

static void write_report(Context *context, void *argument) {
  Report *report = argument;
  report->context = report->text.context = context;
  report->result = take_result(context, report->given);
  const ricci_params *params = report->result.given.params;
  const ricci_fit_summary *summary = &report->result.summary;
  if (!ricci_solver_name(summary->solver) || !ricci_stop_reason(summary->stop) ||
      !ricci_loss_name(report->result.options.loss))
    fail(context, RICCI_ERROR_ARGUMENT, "the summary and the options are not those of a fit");
  double reach = interval_reach(&report->result, report->level);
  report->statistics = statistics_of(&report->result);
  report->values =
      reals_on_host(&report->result, params->flat.device, params->flat.data, params->dtype, params->size);
  choose_rows(report);
  (params->size <= MOST_ELEMENTS ? find_errors_and_pairs : find_errors_of_rows)(report);
  write_statistics(report);
  write_rows(report, reach);
  write_correlations(report);
  write_warnings(report);
  *report->made = export_string(context, text_string(&report->text));
}

ricci_status ricci_result_report(const ricci_fit_result *result, double level, char **text,
                                 ricci_error *error) {
  *text = NULL;
  return run_job(write_report, &(Report){.given = result, .level = level, .made = text}, error);
}
