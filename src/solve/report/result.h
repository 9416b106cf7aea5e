// A finished fit as the caller described it, checked and with its defaults.
#pragma once

#include "data/params.h"
#include "solve/covariance.h"

typedef struct {
  Context *context;
  ricci_fit_result given;
  ricci_fit_options options;
  ricci_fit_summary summary;
  bool is_poisson;
  bool knows_noise; // so that errors are not rescaled
} Result;

Result take_result(Context *context, const ricci_fit_result *given);
// Whether the fit had to leave an element of the flat vector, which lies in that block, where it was.
bool is_held(const Result *result, int block, int64_t position);
ricci_fit_statistics statistics_of(const Result *result);
void check_level(Context *context, double level);
// Of the new observations of a band. `sigma` may be NULL.
void check_noise(Context *context, bool is_poisson, const double *sigma, int64_t count);
// How many standard errors an interval reaches to either side.
double interval_reach(const Result *result, double level);
void find_errors(const Result *result, const Functions *functions, double *errors);
// Reals of either type, on any device, as float64 in CPU memory.
double *reals_on_host(const Result *result, DLDevice device, const void *reals, Dtype dtype, int64_t count);
