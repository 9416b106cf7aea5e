// What a formula means depends on which inputs are ragged: `end`, a mean and a shift then stay in their row. So
// its text is read again for each such choice, and its derivatives are taken again. The same goes for which are
// complex.
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "ricci/rows.h"
#include "runtime/formula.h"

typedef struct {
  int levels, is_complex;
} InputKind;

// The list only grows, so it needs no lock. Two threads may make the same variant; either copy serves.
struct Variant {
  Variant *next;
  Context context;
  const ricci_formula *formula;
  InputKind *kinds;
  Program *program;
};

static void make_variant(Context *context, void *argument) {
  Variant *variant = argument;
  const Program *dense = variant->formula->program;
  RaggedInputs ragged = {0};
  Names complex_inputs = {0};
  FOR_EACH (input, dense->inputs) {
    int levels = variant->kinds[(*input)->input].levels;
    if (variant->kinds[(*input)->input].is_complex) PUSH(context, complex_inputs, (*input)->name);
    if (levels >= RICCI_MAX_RANK)
      fail(context, RICCI_ERROR_ARGUMENT, "'%s' has more than %d axes", (*input)->name, RICCI_MAX_RANK);
    if (levels) PUSH(context, ragged, (RaggedInput){(*input)->name, levels});
  }
  variant->program = follow_recipe(context, &variant->formula->recipe, ragged, complex_inputs, dense);
}

static void destroy_variant(Variant *variant) {
  context_release(&variant->context);
  free(variant);
}

const Program *program_for_call(Context *context, const ricci_formula *formula, const DLTensor *inputs,
                                const ricci_rows *const *rows) {
  int count = formula->program->inputs.count;
  InputKind *kinds = NEW(context, InputKind, count);
  size_t bytes = sizeof *kinds * (size_t)count;
  bool differs = false;
  for (int i = 0; i < count; i++) {
    kinds[i] = (InputKind){rows ? ricci_rows_levels(rows[i]) : 0, inputs && inputs[i].dtype.code == kDLComplex};
    differs |= kinds[i].levels > 0 || kinds[i].is_complex;
  }
  if (!differs || !formula->recipe.text) return formula->program;
  for (const Variant *known = formula->variants; known; known = known->next)
    if (memcmp(known->kinds, kinds, bytes) == 0) return known->program;
  Variant *variant = calloc(1, sizeof *variant + bytes);
  if (!variant) fail(context, RICCI_ERROR_MEMORY, "out of memory");
  variant->formula = formula;
  variant->kinds = memcpy(variant + 1, kinds, bytes);
  ricci_status status = context_try(&variant->context, make_variant, variant, context->error);
  if (status) {
    destroy_variant(variant);
    fail(context, status, "%s", context->error->message);
  }
  while (!atomic_compare_exchange_weak(&((ricci_formula *)formula)->variants, &variant->next, variant))
    continue;
  return variant->program;
}

void destroy_variants(ricci_formula *formula) {
  for (Variant *variant = formula->variants, *next; variant; variant = next) {
    next = variant->next;
    destroy_variant(variant);
  }
}
