/* Nonlinear least squares by Levenberg-Marquardt, with Jacobians and covariances. */
#ifndef RICCI_FIT_H
#define RICCI_FIT_H

#include <stdio.h>

#include "params.h"
#include "rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Models ---- */

/* Residuals as a function of parameters of one layout. A model keeps its kernels, its analysis of the Jacobian
 * and its memory from call to call, so one thread may use it at a time. */
typedef struct ricci_model ricci_model;

/* The residuals are the elements of all outputs, each in row-major order. The unknowns are the blocks that the
 * formula reads and that are not frozen. Here and below, `inputs` has a tensor for each input of the formula;
 * those that a block supplies are ignored. With a GPU in `options`, CPU tensors are copied there by each call.
 * A `workspace_limit` also bounds a stored Jacobian, which may otherwise take a quarter of the device's memory.
 * Ragged inputs have their `rows` in `options`, and the model is then for those rows alone. */
RICCI_API ricci_status ricci_model_create(const ricci_formula *formula, const ricci_params *params,
                                          const DLTensor *inputs, const ricci_plan_options *options,
                                          ricci_model **model, ricci_error *error);

/* Vectors have the type and the device of the parameters; `point`, `tangent` and `gradient` have their layout.
 * Each function fills its last vector, in the order of `stream`, and returns 0, or else ends the call.
 * Without `jvp` and `vjp`, the whole Jacobian is taken by differences, within the bounds of a fit. */
typedef struct {
  size_t size;
  int64_t residual_count;
  void *state;
  int (*value)(void *state, const void *point, void *residuals, void *stream);
  int (*jvp)(void *state, const void *point, const void *tangent, void *product, void *stream);
  int (*vjp)(void *state, const void *point, const void *cotangent, void *gradient, void *stream);
} ricci_callbacks;

/* Such a model takes NULL for `inputs`. */
RICCI_API ricci_status ricci_model_create_from_callbacks(const ricci_callbacks *callbacks,
                                                         const ricci_params *params,
                                                         const ricci_plan_options *options, ricci_model **model,
                                                         ricci_error *error);
RICCI_API void ricci_model_destroy(ricci_model *model);

/* Whether the model was made for parameters and tensors like these. */
RICCI_API bool ricci_model_accepts(ricci_model *model, const ricci_params *params, const DLTensor *inputs);
RICCI_API int64_t ricci_model_residual_count(const ricci_model *model);
/* The shape of each output of the formula, with no data; NULL for callbacks. */
RICCI_API const DLTensor *ricci_model_outputs(const ricci_model *model);
/* As ricci_plan_output_rows. A ragged output has its packed shape, and its residuals are in that order. */
RICCI_API const ricci_rows *ricci_model_output_rows(const ricci_model *model, int position);
/* As ricci_plan_warning. */
RICCI_API const char *ricci_model_warning(const ricci_model *model);

/* Residuals by elements of the flat vector: column-major float64, on the device of the parameters. */
RICCI_API ricci_status ricci_model_jacobian(ricci_model *model, const ricci_params *params,
                                            const DLTensor *inputs, double *matrix, void *stream,
                                            ricci_error *error);

/* Compressed rows in CPU memory, with the columns of each row in rising order. */
typedef struct {
  int64_t count;
  const int32_t *row_starts, *columns;
  const double *values;
} ricci_sparse_matrix;

/* The arrays belong to the model, and last until its next call. */
RICCI_API ricci_status ricci_model_sparse_jacobian(ricci_model *model, const ricci_params *params,
                                                   const DLTensor *inputs, ricci_sparse_matrix *matrix,
                                                   void *stream, ricci_error *error);

/* ---- Fits ---- */

typedef enum {
  RICCI_LOSS_LINEAR = 0,
  RICCI_LOSS_HUBER = 1,
  RICCI_LOSS_SOFT_L1 = 2,
  RICCI_LOSS_CAUCHY = 3,
  RICCI_LOSS_POISSON = 4 /* of residuals that ricci_formula_residuals made for it */
} ricci_loss;

/* Whether the output is defined by `~`, and so predicts observations of the same name. */
RICCI_API bool ricci_formula_output_is_observed(const ricci_formula *formula, int position);

typedef struct {
  size_t size;
  /* For each output of the model, the number of axes of the sigma that divides its residuals: 0 for a number,
   * and -1 for none. Fewer axes than the output's are its last ones. Default: none has a sigma. */
  const int *sigma_ranks;
  /* A residual is then 0, and is not counted, where its observation, its sigma or other data of its own are
   * NaN. */
  bool omits_missing;
  const ricci_params *params; /* only their names are read: those inputs are no data */
  ricci_loss loss;            /* Poisson's makes each residual the signed root of the deviance */
} ricci_residual_options;

/* The formula to fit. An output `y[i] ~ ...` becomes the prediction less a new input `y`; other outputs are
 * residuals already. The inputs are those of the model and then, for each output, its observations and its
 * sigma, where it has them. A fit of it names a bad sigma, count or NaN. */
RICCI_API ricci_status ricci_formula_residuals(const ricci_formula *model,
                                               const ricci_residual_options *options, ricci_formula **residuals,
                                               ricci_error *error);
/* The name of the model's output that an output of such a formula stems from; NULL past the last. It also gives
 * the positions of its observations and its sigma among the inputs, or -1. Either pointer may be NULL. */
RICCI_API const char *ricci_residuals_origin(const ricci_formula *residuals, int position, int *observations,
                                             int *sigma);

typedef enum {
  RICCI_SOLVER_AUTO = 0,
  RICCI_SOLVER_QR = 1,
  RICCI_SOLVER_CHOLESKY = 2,
  RICCI_SOLVER_SCHUR = 3,          /* a sparse Jacobian; independent groups of unknowns are eliminated first */
  RICCI_SOLVER_SPARSE_CG = 4,      /* a sparse Jacobian and preconditioned conjugate gradients */
  RICCI_SOLVER_MATRIX_FREE = 5,    /* the same with products alone */
  RICCI_SOLVER_SPARSE_CHOLESKY = 6 /* a sparse Jacobian and a sparse factor of J'J; only on the CPU */
} ricci_solver;

/* The first four are the ways to converge. */
typedef enum {
  RICCI_STOP_ZERO_COST = 0,
  RICCI_STOP_SMALL_GAIN = 1,
  RICCI_STOP_SMALL_STEP = 2,
  RICCI_STOP_ROUNDING = 3,
  RICCI_STOP_TARGET_COST = 4,
  RICCI_STOP_MAX_ITERATIONS = 5,
  RICCI_STOP_CALLBACK = 6,
  RICCI_STOP_INTERRUPTED = 7,
  RICCI_STOP_NO_DESCENT = 8,
  RICCI_STOP_NOT_A_MINIMUM = 9
} ricci_stop;

/* Such as "soft_l1" and "sparse_cg", and a sentence for a stop; NULL past the last. */
RICCI_API const char *ricci_loss_name(ricci_loss loss);
RICCI_API const char *ricci_solver_name(ricci_solver solver);
RICCI_API const char *ricci_stop_reason(ricci_stop stop);

/* The state of a fit. The caller sets `size`. */
typedef struct {
  size_t size;
  double cost, first_cost; /* half the sum of the squares, or of the losses */
  bool converged;
  ricci_stop stop;
  ricci_solver solver;
  int iterations, evaluations; /* steps that were tried; evaluations of the residuals */
  int64_t linear_iterations;   /* of conjugate gradients */
  int64_t dof;                 /* residuals that are not left out, less the unknowns that are not fixed */
  size_t workspace_bytes;
} ricci_fit_summary;

typedef struct {
  size_t size;
  const double *lower, *upper; /* in CPU memory, for each element of the flat vector; equal bounds fix one */
  ricci_loss loss;
  double loss_scale; /* default: 1 */
  ricci_solver solver;
  int max_iterations; /* default: 2000 */
  /* A fit has converged when a step without damping would gain at most this share of the cost, or change each
   * unknown by at most this share of both its value and its way from the start. The defaults are 1e-10, but
   * 1e-16 for the cost with QR. The default for steps holds only where they gain next to nothing. */
  double cost_tolerance, step_tolerance;
  double target_cost; /* stops once the cost is this low */
  bool without_acceleration;
  void *state;
  /* Called after each step that is taken, when the parameters hold the new point. True stops the fit. */
  bool (*callback)(void *state, const ricci_fit_summary *summary);
  /* Asked often. True stops the fit at its best point. */
  bool (*is_interrupted)(void *state);
  FILE *progress;  /* a terminal, on which a fit that takes a while keeps one line up to date */
  void *residuals; /* receives the last residuals, in the type and on the device of the parameters */
  void *stream;
  bool without_detour; /* a slow matrix-free fit otherwise tries once whether weight decay leads lower */
  /* The residuals are then those of all ranks, each with a model of its own shard, which may be empty. */
  const ricci_ranks *ranks;
} ricci_fit_options;

/* What to tell the user before a fit, or NULL: that it is about to square what looks like a loss. */
RICCI_API const char *ricci_fit_warning(const ricci_model *model);
/* The names of the vectors that a formula defines; NULL past the last. Data with such a name would go unread.
 */
RICCI_API const char *ricci_formula_defined_vector(const ricci_formula *formula, int position);

/* Starts from `params` and leaves the best point in them. Not to converge is no error: see the summary. It
 * refuses an output that is a state of a scan which another statement reads, unless the outputs were named. */
RICCI_API ricci_status ricci_fit(ricci_model *model, ricci_params *params, const DLTensor *inputs,
                                 const ricci_fit_options *options, ricci_fit_summary *summary,
                                 ricci_error *error);

/* The covariance at `params` of `count` elements of the flat vector from `first` on, under the bounds, loss
 * and solver of a fit. It is scaled by 2 cost / dof, unless `absolute_sigma` or the loss is Poisson's, where it
 * is the inverse of Fisher's information. Either result may be NULL; both are in CPU memory. What is held fixed
 * gets 0, and what the residuals do not determine gets NaN. */
RICCI_API ricci_status ricci_fit_covariance(ricci_model *model, const ricci_params *params,
                                            const DLTensor *inputs, const ricci_fit_options *options,
                                            bool absolute_sigma, int64_t first, int64_t count,
                                            double *standard_errors, double *covariance, ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
