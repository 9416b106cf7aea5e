#include "solve/entries.h"

#include "base/stack.h"

static int64_t places_in(const Family *family) {
  return family->places_output < 0 ? 0 : family->width * (family->places_vary_by_row ? family->rows : 1);
}

// Writing short ranges out makes the better kernels, unless it makes too many families.
static void read_entries(Context *context, void *argument) {
  (void)context;
  ricci_model *model = argument;
  FormulaModel *formula = model->formula;
  formula->has_partials = read_partials(fresh_program(model), formula->variables, true, &formula->partials) ||
                          read_partials(fresh_program(model), formula->variables, false, &formula->partials);
  formula->is_read = true;
  FOR_EACH (family, formula->partials.families) {
    formula->entry_count += family->rows * family->width;
    formula->place_count += places_in(family);
  }
}

bool has_entries(ricci_model *model) {
  const FormulaModel *formula = model->formula;
  Context *context = &model->context;
  if (formula && !formula->is_read && !formula->jvp)
    require_ok(context, context_try_deep(context, read_entries, model, context->error));
  return formula && formula->has_partials;
}

bool next_entries(const ricci_model *model, int *number, Entries *entries) {
  const FormulaModel *formula = model->formula;
  if (*number == formula->partials.families.count) return false;
  const Family *family = &formula->partials.families.items[(*number)++];
  entries->first_entry += entries->shape.rows * entries->shape.width;
  entries->first_place += places_in(&entries->shape);
  entries->first_column =
      model->first_unknown[formula->blocks[family->variable]] + (family->places_output < 0 ? family->place : 0);
  entries->shape = *family;
  return true;
}

const int64_t *evaluate_places(ricci_model *model) {
  FormulaModel *formula = model->formula;
  if (formula->has_places || !formula->partials.places) return formula->place_memory;
  if (!formula->places.plan) {
    formula->place_memory = ON_DEVICE(&model->machine, &model->machine.memory, int64_t, formula->place_count);
    formula->places = make_call(model, formula->partials.places, NULL, NULL);
    place_outputs(&formula->places, formula->place_memory);
  }
  run_call(model, &formula->places);
  formula->has_places = true;
  return formula->place_memory;
}

void evaluate_entries(ricci_model *model, void *memory) {
  FormulaModel *formula = model->formula;
  if (!formula->values.plan) formula->values = make_call(model, formula->partials.values, NULL, NULL);
  place_outputs(&formula->values, memory);
  run_call(model, &formula->values);
}
