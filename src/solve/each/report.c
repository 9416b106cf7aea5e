// What many fits came to, in a few lines: how they ended, and how each unknown spreads over those that
// converged.
#include <inttypes.h>
#include <stdlib.h>

#include "base/files.h"
#include "runtime/options.h"
#include "solve/each/each.h"

typedef struct {
  const ricci_each *each;
  const ricci_params *params;
  const ricci_each_results *results;
  char **text;
} Request;

typedef struct {
  double *items;
  int64_t count;
} Sample;

static int rising(const void *first, const void *second) {
  double a = *(const double *)first, b = *(const double *)second;
  return (a > b) - (a < b);
}

static void add_to(Sample *sample, double value) {
  if (!isnan(value)) sample->items[sample->count++] = value;
}

// Between the two nearest of the sorted values.
static double quantile(Sample sample, double share) {
  if (!sample.count) return NAN;
  double place = share * (double)(sample.count - 1);
  const double *below = sample.items + (int64_t)place;
  return place == floor(place) ? *below : *below + (place - floor(place)) * (below[1] - *below);
}

static void add_failures(Text *text, const int32_t *stops, int64_t count) {
  int64_t tally[STOP_UNDERFLOW + 1] = {0}, converged = 0;
  for (int64_t fit = 0; fit < count; fit++)
    if (ricci_each_reason(stops[fit])) tally[stops[fit]]++;
  for (int stop = 0; stop <= STOP_ROUNDING; stop++) converged += tally[stop];
  text_add(text, "%" PRId64 " of %" PRId64 " fits converged\n", converged, count);
  for (int stop = STOP_ROUNDING + 1; stop <= STOP_UNDERFLOW; stop++)
    if (tally[stop]) text_add(text, "  %" PRId64 " did not: %s\n", tally[stop], ricci_each_reason(stop));
}

static void write_report(Context *context, void *argument) {
  enum { MOST_UNKNOWNS = 100, NAME_WIDTH = 18 };
  const Request *request = argument;
  const ricci_each *each = request->each;
  const ricci_params *params = request->params;
  ricci_each_results results;
  take_options(context, &results, sizeof results, request->results);
  if (!each || !params || !same_layout(each->model->layout, params) || !results.stop || !results.cost ||
      !results.dof || !results.standard_errors)
    fail(context, RICCI_ERROR_ARGUMENT,
         "a report needs the fits with their parameters, stops, costs, dof and errors");
  size_t bytes = (size_t)(params->size * dtype_size(params->dtype));
  void *flat = allocate_large(context, (double)bytes, "a copy of the parameters");
  require_ok(context, ricci_memory_copy(HOST, flat, params->flat.device, params->flat.data, bytes,
                                        each->model->machine.stream, context->error));
  double *room = allocate_large(context, 2 * sizeof(double) * (double)each->count, "the values of an unknown");
  Text text = {.context = context};
  add_failures(&text, results.stop, each->count);
  text_add(&text, "\n%-*s %12s %12s %12s %12s\n", NAME_WIDTH, "", "median", "16%", "84%", "median error");
  int shown = (int)smaller(each->fits.unknowns, MOST_UNKNOWNS);
  for (int k = 0; k <= shown; k++) {
    Sample values = {room, 0}, errors = {room + each->count, 0};
    for (int64_t fit = 0; fit < each->count; fit++) {
      if (results.stop[fit] > STOP_ROUNDING) continue;
      int64_t place = k < shown ? place_of_unknown(each, fit, k) : -1;
      if (place >= 0) add_to(&values, number_real(read_element(flat, params->dtype, place)));
      if (place >= 0) add_to(&errors, results.standard_errors[place]);
      if (place < 0 && results.dof[fit] > 0) add_to(&values, 2 * results.cost[fit] / (double)results.dof[fit]);
    }
    qsort(values.items, (size_t)values.count, sizeof(double), rising);
    qsort(errors.items, (size_t)errors.count, sizeof(double), rising);
    if (k == shown && shown < each->fits.unknowns)
      text_add(&text, "and %d more\n", each->fits.unknowns - shown);
    text_add(&text, "%-*s %12.6g %12.6g %12.6g", NAME_WIDTH, k < shown ? each->names[k] : "reduced chi-square",
             quantile(values, 0.5), quantile(values, 0.16), quantile(values, 0.84));
    if (k < shown) text_add(&text, " %12.3g", quantile(errors, 0.5));
    text_add(&text, "\n");
  }
  *request->text = export_string(context, text_string(&text));
}

ricci_status ricci_each_report(const ricci_each *each, const ricci_params *params,
                               const ricci_each_results *results, char **text, ricci_error *error) {
  *text = NULL;
  return run_job(write_report, &(Request){each, params, results, text}, error);
}
