/* The minimum of a scalar loss, within bounds. */
#ifndef RICCI_MINIMIZE_H
#define RICCI_MINIMIZE_H

#include "fit.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  RICCI_MINIMIZER_AUTO = 0,   /* Newton's where the Hessian is cheap, or once L-BFGS has cost as much */
  RICCI_MINIMIZER_NEWTON = 1, /* the exact Hessian in a trust region; up to 8192 unknowns */
  RICCI_MINIMIZER_LBFGS = 2   /* gradients alone */
} ricci_minimizer;

/* The first three are the ways to converge. */
typedef enum {
  RICCI_END_SMALL_GRADIENT = 0,
  RICCI_END_SMALL_STEP = 1,
  RICCI_END_ROUNDING = 2,
  RICCI_END_MAX_ITERATIONS = 3,
  RICCI_END_CALLBACK = 4,
  RICCI_END_INTERRUPTED = 5,
  RICCI_END_NO_DESCENT = 6,
  RICCI_END_UNBOUNDED = 7,
  RICCI_END_PLATEAU = 8
} ricci_end;

/* Such as "lbfgs", and a sentence for an end; NULL past the last. */
RICCI_API const char *ricci_minimizer_name(ricci_minimizer method);
RICCI_API const char *ricci_end_reason(ricci_end end);

/* The state of a descent. The caller sets `size`. */
typedef struct {
  size_t size;
  double value, first_value;
  double gradient_norm; /* Euclidean, without the slopes that bounds hold back */
  bool converged;
  ricci_end end;
  ricci_minimizer method; /* of the last step */
  int iterations;
  int evaluations, hessians; /* each evaluation gives the loss and its gradient */
} ricci_minimize_summary;

typedef struct {
  size_t size;
  const double *lower, *upper; /* in CPU memory, for each element of the flat vector; equal bounds fix one */
  ricci_minimizer method;
  int max_iterations; /* default: 10000 */
  /* Converges once the gradient's norm is this share of the first. By default Newton's method goes on until
   * only rounding is left, and L-BFGS until each slope and the step have fallen to about a millionth. */
  double gradient_tolerance;
  void *state;
  /* Called after each step, when the parameters hold the new point. True stops the descent. */
  bool (*callback)(void *state, const ricci_minimize_summary *summary);
  /* Asked often. True stops the descent at its best point. */
  bool (*is_interrupted)(void *state);
  void *stream;
  const ricci_ranks *ranks; /* the loss is then the sum of theirs */
} ricci_minimize_options;

/* `model` comes from ricci_model_create, for a formula whose one output is a number, or from callbacks with one
 * residual. Starts from `params` and leaves the best point in them. Not to converge is no error: see the
 * summary. */
RICCI_API ricci_status ricci_minimize(ricci_model *model, ricci_params *params, const DLTensor *inputs,
                                      const ricci_minimize_options *options, ricci_minimize_summary *summary,
                                      ricci_error *error);

/* The inverse of the Hessian at `params`, which is the covariance if the loss is a negative log-likelihood, for
 * `count` elements of the flat vector from `first` on. Either result may be NULL; both are in CPU memory. What
 * a bound holds gets 0. What the loss does not determine gets NaN, and so does all else at a saddle. With over
 * 8192 unknowns each element takes an iterative solve, and `count` is at most 1000. */
RICCI_API ricci_status ricci_minimize_covariance(ricci_model *model, const ricci_params *params,
                                                 const DLTensor *inputs, const ricci_minimize_options *options,
                                                 int64_t first, int64_t count, double *standard_errors,
                                                 double *covariance, ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
