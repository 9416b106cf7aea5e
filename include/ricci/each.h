/* Many small least-squares fits at once, which share no unknown: one for each value of an index. */
#ifndef RICCI_EACH_H
#define RICCI_EACH_H

#include "report.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A model of a formula, seen as independent fits. It belongs to that model, and a call of it is one of the
 * model. */
typedef struct ricci_each ricci_each;

#define RICCI_MAX_EACH_INDICES 4

/* `indices` names the index of the outputs that counts the fits, or several with commas, as in "u,v". The
 * unknowns of a fit are the elements that it reads of the blocks that are not frozen. It is an error if the
 * formula lets one fit read those of another. The same indices give the same handle again. */
RICCI_API ricci_status ricci_model_split(ricci_model *model, const ricci_params *params, const DLTensor *inputs,
                                         const char *indices, void *stream, ricci_each **each,
                                         ricci_error *error);

/* The shape that the other inputs ask of the one at `position`, so that a number can be spread to start all
 * fits. Tensors with the wrong number of axes are passed over. `rows` may be NULL, and `shape` has room for its
 * rank. */
RICCI_API ricci_status ricci_start_shape(const ricci_formula *formula, const DLTensor *inputs,
                                         const ricci_rows *const *rows, int position, int64_t *shape,
                                         ricci_error *error);

/* The fits are numbered with the last index fastest, or the first if the parameters are column-major. */
RICCI_API int64_t ricci_each_count(const ricci_each *each);
/* The number of values of one of the indices; -1 past the last. */
RICCI_API int64_t ricci_each_extent(const ricci_each *each, int position);
/* The unknowns of one fit, which follow each other block by block, in the order of the flat vector. */
RICCI_API int64_t ricci_each_unknown_count(const ricci_each *each);
/* The place in the flat vector of one unknown of one fit; -1 if there is none such. */
RICCI_API int64_t ricci_each_place(const ricci_each *each, int64_t fit, int64_t unknown);
/* Such as "h" for h[s], or "a[1]" for a[s,1]; NULL past the last. */
RICCI_API const char *ricci_each_unknown_name(const ricci_each *each, int64_t unknown);
/* The generated source. With a `cuda_architecture` such as 90 it is that for such a GPU, and is compiled even
 * if there is none. */
RICCI_API ricci_status ricci_each_explain(ricci_each *each, const ricci_params *params, const DLTensor *inputs,
                                          int cuda_architecture, char **text, ricci_error *error);

/* A fit ends with a ricci_stop, or else with one of these. It was then not made, and keeps its start. */
typedef enum {
  RICCI_EACH_NOT_FINITE = 32,    /* a residual at the start, or the sum of the squares */
  RICCI_EACH_NO_DERIVATIVE = 33, /* one is not finite at the start */
  RICCI_EACH_OUT_OF_BOUNDS = 34, /* a subscript at the start */
  RICCI_EACH_TOO_FEW = 35,       /* residuals for its unknowns */
  RICCI_EACH_UNDERFLOW = 36      /* the squares of the residuals at the start */
} ricci_each_stop;

/* A sentence for either kind; NULL for any other number. */
RICCI_API const char *ricci_each_reason(int stop);

/* Where the results go. Each array may be NULL, and is by default in CPU memory. The first have an element for each fit. */
typedef struct {
  size_t size;
  double *cost, *first_cost; /* NaN for a fit that was not made */
  bool *converged;
  int32_t *stop, *iterations, *evaluations;
  int64_t *dof;
  double *standard_errors; /* for each element of the flat vector, as from ricci_fit_covariance */
  double *covariance;      /* for each fit a square of its unknowns */
  bool absolute_sigma;     /* errors are not scaled by 2 cost / dof */
  bool is_on_device;       /* all arrays but `stop` are in the memory of the device that the model runs on */
} ricci_each_results;

/* Starts from `params`, and leaves the best point of each fit in them. A fit that fails is no error, and
 * changes no other. `options` hold for each fit, with a default `cost_tolerance` of 1e-12, or 1e-8 in float32.
 * They may have no `solver`, `callback` or `ranks`. After an interruption or a cancel check the call succeeds,
 * and the fits that were left have RICCI_STOP_INTERRUPTED. */
RICCI_API ricci_status ricci_each_fit(ricci_each *each, ricci_params *params, const DLTensor *inputs,
                                      const ricci_fit_options *options, const ricci_each_results *results,
                                      ricci_error *error);
/* The costs, errors and residuals at `params`, without a step. It can be cancelled. */
RICCI_API ricci_status ricci_each_errors(ricci_each *each, const ricci_params *params, const DLTensor *inputs,
                                         const ricci_fit_options *options, const ricci_each_results *results,
                                         ricci_error *error);

/* How the fits ended, and the medians and spreads of the unknowns. It reads `stop`, `cost`, `dof` and
 * `standard_errors` of the results. */
RICCI_API ricci_status ricci_each_report(const ricci_each *each, const ricci_params *params,
                                         const ricci_each_results *results, char **text, ricci_error *error);

/* The arguments of a call of ricci_each_fit that has returned. */
typedef struct {
  size_t size;
  ricci_each *each;
  const ricci_params *params;
  const DLTensor *inputs;
  const ricci_fit_options *options;
  bool absolute_sigma;
} ricci_each_call;

/* As ricci_result_band, for a quantity whose outputs have the indices of the fits, and depend on one each. */
RICCI_API ricci_status ricci_each_band(const ricci_each_call *result, ricci_model *quantity,
                                       const DLTensor *inputs, const ricci_band *band, ricci_error *error);
/* As ricci_derived_text. It also puts in the indices of the fits where they are lacking, as in "log(2) / k". */
RICCI_API ricci_status ricci_each_derived_text(const ricci_each *each, const char *text, char **formula,
                                               ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
