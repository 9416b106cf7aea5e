// Residuals from a formula, and the programs that are derived from it as a solver asks for them.
#pragma once

#include "solve/comparison.h"
#include "solve/model.h"
#include "transform/partials.h"

// A plan with its tensors. Its first inputs are those of the formula.
typedef struct {
  ricci_plan *plan;
  DLTensor *inputs, *outputs;
  int shared_count, output_count;
  void *workspace;
} Call;

typedef struct FormulaModel {
  // Bound, and packed if it is ragged: its inputs are then those of the formula, followed by offsets.
  Program *program;
  int input_count;         // of the formula
  const ricci_rows **rows; // for each of those
  // A formula with a scan is not packed, and shows no entries. Its products are these two.
  ricci_formula *jvp, *vjp;
  ricci_formula *with_gradient; // only if the one output is a number, and so may be a loss
  const Program *source;        // not bound
  bool reads_lengths;           // from the values of inputs, which each call must then check
  Names variables;
  int *blocks;      // for each input, the block that supplies it, or -1
  DLTensor *inputs; // on the device
  DLTensor *offered;
  char **mirrors; // for each input that is copied to a GPU
  Call residuals, saving, forward, reverse, values, places;

  const Comparison *comparison; // NULL unless ricci_formula_residuals made the formula
  Call omitted;
  ricci_model *information;

  bool is_read, has_partials, has_places;
  Partials partials;
  int64_t entry_count, place_count;
  int64_t *place_memory;
} FormulaModel;

// `extra` follows the inputs of the formula. Outputs are row-major unless given, and get their memory later.
Call make_call(ricci_model *model, Program *program, const DLTensor *extra, const DLTensor *outputs);
// The same for the formula as it was written, or a derivative. `extra_rows` may be NULL.
Call make_formula_call(ricci_model *model, const ricci_formula *source, const DLTensor *extra,
                       const ricci_rows *const *extra_rows, const DLTensor *outputs);
// Puts the outputs one after the other, and returns the number of their elements.
int64_t place_outputs(Call *call, void *memory);
void run_call(ricci_model *model, const Call *call);
// A bound copy of the formula, for a transform to change.
Program *fresh_program(ricci_model *model);
// An input that is a block of `flat`.
DLTensor block_in(const ricci_model *model, int input, char *flat);
// About the number of operations of one evaluation.
double evaluation_work(const ricci_model *model);

void prepare_formula_products(ricci_model *model);

// The next three take any model, and the first two need a call that has begun.
// How many residuals are left out as missing.
int64_t count_omitted(ricci_model *model);
// Fails if the data explain a residual that is not finite.
void blame_data(ricci_model *model, bool allows_nan);
bool is_poisson(const ricci_model *model);
// Under Poisson's loss, the model whose J'J is Fisher's information. It belongs to `model`.
ricci_model *information_model(ricci_model *model, const ricci_params *params, const DLTensor *inputs);
