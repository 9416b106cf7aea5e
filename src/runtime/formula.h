#pragma once

#include "runtime/recipe.h"

typedef struct Variant Variant;
typedef struct Compiled Compiled;
enum { SHARED_COMPILATIONS = 16 };

struct ricci_formula {
  Context context;
  Program *program; // for dense inputs
  Recipe recipe;
  const struct Comparison *comparison; // of the residuals that ricci_formula_residuals made; else NULL
  Variant *_Atomic variants;
  Compiled *_Atomic shared[SHARED_COMPILATIONS]; // the latest for ragged calls
  _Atomic unsigned next_slot;
};

// The program for inputs with these rows, which may be NULL. It has the inputs of the formula, in their order,
// and lives as long as the formula.
const Program *program_for_rows(Context *context, const ricci_formula *formula, const ricci_rows *const *rows);
void destroy_variants(ricci_formula *formula);
