#include "runtime/recipe.h"

#include "front/parse.h"
#include "transform/batch.h"
#include "transform/complex_pairs.h"
#include "transform/derive.h"
#include "transform/naming.h"
#include "transform/passes.h"

Names copy_names(Context *context, const char *const *names, int count) {
  Names list = {0};
  for (int i = 0; i < count; i++) {
    if (!names || !names[i]) fail(context, RICCI_ERROR_ARGUMENT, "a name is NULL");
    PUSH(context, list, copy_string(context, names[i]));
  }
  return list;
}

static void add_step(Context *context, Recipe *recipe, RecipeStep step) {
  step.objective = step.objective ? copy_string(context, step.objective) : NULL;
  step.names = copy_names(context, step.names.items, step.names.count);
  step.saved = copy_names(context, step.saved.items, step.saved.count);
  PUSH(context, recipe->steps, step);
}

Recipe recipe_with_step(Context *context, const Recipe *source, RecipeStep step) {
  Recipe recipe = {copy_string(context, source->text),
                   source->base,
                   copy_names(context, source->outputs.items, source->outputs.count),
                   {0}};
  FOR_EACH (earlier, source->steps) {
    add_step(context, &recipe, *earlier);
  }
  add_step(context, &recipe, step);
  return recipe;
}

Program *apply_step(Context *context, const Program *source, const RecipeStep *step) {
  switch (step->kind) {
  case STEP_BATCH: return batch_program(context, source, step->names);
  case STEP_FORWARD_PASS: return forward_pass(context, source, step->saved);
  case STEP_BACKWARD_PASS: return backward_pass(context, source, step->names, step->saved);
  case STEP_DERIVE_WITH_VALUE: return derive_with_value(context, source, step->objective, step->names);
  default: return derive_from_saved(context, source, step->derivative, step->names, step->saved);
  }
}

// A derivative may read fewer saved results here than it does for dense inputs.
static void match_inputs(Program *program, const Program *dense) {
  program->inputs = (Tensors){0};
  FOR_EACH (model, dense->inputs) {
    Tensor *input = program_find(program, (*model)->name);
    if (!input) input = program_add_tensor(program, (*model)->name, TYPE_OPEN, RANK_UNKNOWN);
    input->levels = program_levels_of(program, input->name);
    program_add_input(program, input);
  }
}

Program *follow_recipe(Context *context, const Recipe *recipe, RaggedInputs ragged, Names complex_inputs,
                       const Program *dense) {
  Program *program =
      split_complex(parse_program(context, recipe->text, recipe->base, recipe->outputs, ragged, complex_inputs),
                    complex_inputs);
  FOR_EACH (step, recipe->steps) {
    program = apply_step(context, program, step);
  }
  // Once rows are packed, it no longer shows that a reducer is the same all along one.
  name_repeated_reducers(program, false);
  match_inputs(program, dense);
  return program;
}
