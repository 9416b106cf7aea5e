// Residuals as a function of the unknowns, whether a formula or callbacks give them. The solver's own vectors
// are float64 and hold only the unknowns; a model computes in its own type, on the layout of the parameters.
#pragma once

#include "data/params.h"
#include "ricci/fit.h"
#include "solve/ranks.h"
#include "solve/vectors.h"

// Each reads `point`. The products go between `tangent` and `values`.
typedef struct {
  bool (*accepts)(ricci_model *, const DLTensor *inputs);
  void (*take_inputs)(ricci_model *, const DLTensor *inputs);
  void (*evaluate)(ricci_model *);
  void (*prepare_products)(ricci_model *);
  void (*forward)(ricci_model *);
  void (*reverse)(ricci_model *);
} Evaluator;

// Unknowns that follow each other in the flat vector.
typedef struct {
  int64_t flat, unknown, size;
} Stretch;

struct ricci_model {
  Context context;
  Machine machine;
  ricci_plan_options options;
  ricci_params *layout;
  int64_t *first_unknown; // of each block; -1 if it holds none
  LIST(Stretch) stretches;
  int64_t unknowns, residuals;
  Dtype real;
  bool is_single; // the unknowns have to be float32 numbers
  char *point, *tangent, *values;
  char *staged; // for vectors on their way to or from the caller

  const Evaluator *evaluator;
  ricci_callbacks callbacks;
  struct Differences *differences; // of callbacks that give no products
  const double *lower, *upper;     // of the unknowns, in CPU memory, during a call that has bounds
  struct FormulaModel *formula;
  const DLTensor *outputs;
  const char *warning;
  const char *refusal, *doubt; // about its outputs as the residuals of a fit; may be NULL
  int base;

  // What the last call left for the next.
  struct System *system;
  struct Search *search;
  struct Descent *descent;   // of ricci_minimize
  struct ricci_each *splits; // of ricci_model_split
  Pool scratch;              // lasts until the next call at most
};

// Makes a model with `job`, which calls the next two.
ricci_status create_model(void (*job)(Context *, void *), void *argument, ricci_model **model,
                          ricci_error *error);
void open_model(ricci_model *model, const ricci_params *params, const ricci_plan_options *options);
// Once `first_unknown` is 0 or -1 for each block, and the type and the number of residuals are set.
void lay_out_model(ricci_model *model);

// Starts a call: checks the arguments, takes them in and gives the unknowns, unless `unknowns` is NULL.
void begin_call(ricci_model *model, const ricci_params *params, const DLTensor *inputs, void *stream,
                double *unknowns);
void set_point(ricci_model *model, const double *unknowns);
void store_point(ricci_model *model, const double *unknowns, ricci_params *params);
// In the type and on the device of the parameters.
void store_vector(ricci_model *model, void *to, const double *from, int64_t count);
// J v and J' u, at the point for which the products were prepared.
void model_times(ricci_model *model, const double *tangent, double *product);
void model_transposed_times(ricci_model *model, const double *cotangent, double *gradient);

int64_t flat_position(const ricci_model *model, int64_t unknown);
const char *unknown_name(ricci_model *model, int64_t unknown);
const char *residual_name(ricci_model *model, int64_t residual);
