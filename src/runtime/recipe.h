// How a formula was made, so that it can be made again for ragged or complex inputs.
#pragma once

#include "ir/program.h"

typedef enum {
  STEP_DERIVE,
  STEP_DERIVE_WITH_VALUE,
  STEP_BATCH,
  STEP_FORWARD_PASS,
  STEP_BACKWARD_PASS
} StepKind;

// What made one formula out of another.
typedef struct {
  StepKind kind;
  ricci_derivative derivative;
  const char *objective;
  Names names; // the inputs that it is about
  Names saved; // the results that became inputs
} RecipeStep;

typedef struct {
  const char *text; // NULL for a formula that only wraps a program
  int base;
  Names outputs;
  LIST(RecipeStep) steps;
} Recipe;

// Fails for a name that is NULL.
Names copy_names(Context *context, const char *const *names, int count);
// A copy that shares nothing with its arguments.
Recipe recipe_with_step(Context *context, const Recipe *source, RecipeStep step);
Program *apply_step(Context *context, const Program *source, const RecipeStep *step);
// The program has the inputs of `dense`, which the same recipe made, in their order.
Program *follow_recipe(Context *context, const Recipe *recipe, RaggedInputs ragged, Names complex_inputs,
                       const Program *dense);
