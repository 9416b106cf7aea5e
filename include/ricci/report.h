/* What a finished fit tells: statistics, a report for people to read, and bands around what it predicts. */
#ifndef RICCI_REPORT_H
#define RICCI_REPORT_H

#include "fit.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The arguments of a call of ricci_fit that has returned. */
typedef struct {
  size_t size;
  ricci_model *model;
  const ricci_params *params;
  const DLTensor *inputs;
  const ricci_fit_options *options;
  const ricci_fit_summary *summary;
  bool absolute_sigma; /* as for ricci_fit_covariance */
  /* Of the whole flat vector, in CPU memory. If it is given, `model` and `inputs` may be NULL. */
  const double *covariance;
  int base; /* what subscripts in a report count from, unless the model is a formula */
} ricci_fit_result;

/* The caller sets `size`. */
typedef struct {
  size_t size;
  int64_t observations, unknowns; /* those that are not left out, and those that were free to move */
  double chi_square;              /* twice the cost, and so the deviance under Poisson's loss */
  double reduced_chi_square;      /* for each degree of freedom */
  /* Akaike's and Schwarz's criteria, up to a constant of the data. They start from n log(chi_square / n), or
   * from chi_square where the noise is known. NaN under a robust loss. */
  double aic, bic;
} ricci_fit_statistics;

RICCI_API ricci_status ricci_result_statistics(const ricci_fit_result *result, ricci_fit_statistics *statistics,
                                               ricci_error *error);

/* Values, errors, intervals at a level such as 0.95, correlations, statistics and warnings. Of more than 100
 * elements it shows the first of each block, and no correlations. */
RICCI_API ricci_status ricci_result_report(const ricci_fit_result *result, double level, char **text,
                                           ricci_error *error);

/* Each array is in CPU memory, has an element for each residual of the quantity, and may be NULL. */
typedef struct {
  size_t size;
  double level; /* default: 0.95 */
  /* The band is then for a new observation. Its noise is `sigma`, or else 1, and is rescaled as the errors are.
   * Under Poisson's loss it is the root of the value. */
  bool adds_noise;
  const double *sigma;
  double *values, *errors, *low, *high;
} ricci_band;

/* Propagates the covariance, to first order, to the outputs of `quantity`: another ricci_model for the same
 * parameters, such as one of a formula with `~` on new `inputs`. Each element takes one solve. The limits
 * follow Student's t where errors are rescaled, and otherwise the normal distribution. */
RICCI_API ricci_status ricci_result_band(const ricci_fit_result *result, ricci_model *quantity,
                                         const DLTensor *inputs, const ricci_band *band, ricci_error *error);

/* The text of a formula, from one whose last statement may be a bare expression, such as "log(2) / k". */
RICCI_API ricci_status ricci_derived_text(const char *text, char **formula, ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
