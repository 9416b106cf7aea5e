// The fits of one model: what is prepared once, and how each device runs them.
#pragma once

#include "ricci/each.h"
#include "solve/each/generate.h"
#include "solve/formula_model.h"

#include "solve/kernels/each_fits.h"

struct ricci_each {
  ricci_model *model;
  ricci_each *next; // of the same model, for other indices
  const char *indices;

  FitProgram fit;
  FitCode code;
  struct Interpretation *interpretation; // in place of code
  // What depends on no unknown is computed once for each call. Its last output may count what is left out.
  Call constants;
  DLTensor *inputs; // of the program, on the device

  int64_t count;
  const FlatPlace *places; // in CPU memory
  const char **names;      // of the unknowns
  Fits fits;               // the fields that no call changes
};

// split.c
// NULL unless the block holds unknowns of the fits.
const FitAxes *axes_of_block(const ricci_each *each, const char *name);
// These three need a call of the model that has begun.
FitProgram program_of_fits(Context *context, const ricci_model *model, const char *indices);
ricci_each *split_model(ricci_model *model, const char *indices);
// Computes the constants, and gives the arguments of the code in CPU memory.
void *take_arguments(ricci_each *each);

static inline double tables_size(const Fits *fits) {
  return TABLE_COUNT * (double)(fits->unknowns + FURTHER_COLUMNS) * (double)fits->stride;
}

// run.c
// A fit that reads out of bounds has been flagged, and does not keep the others from their values.
void evaluate_despite_bounds(ricci_model *model);

// cpu.c and gpu.c. If they are cancelled, they set `is_abandoned`.
void make_fits_on_cpu(ricci_each *each, Fits *fits);
void make_fits_on_gpu(ricci_each *each, Fits *fits);
int64_t place_of_unknown(const ricci_each *each, int64_t fit, int unknown);

// interpret.c
struct Interpretation *prepare_interpreter(FitProgram *fit);
// As the generated function. Any other error than a subscript out of bounds is left in `error`.
int64_t interpret_fit(ricci_each *each, int64_t number, const double *point, int64_t direction, double *table,
                      ricci_error *error);

// products.c
// The products of all columns with each other, into the lower triangle of a row-major square.
typedef void (*ColumnProducts)(const double *table, int64_t stride, int64_t rows, int count, double *products);
ColumnProducts column_products_for(int vector_bytes);
