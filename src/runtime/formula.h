#pragma once

#include "runtime/recipe.h"

typedef struct Variant Variant;
typedef struct Compiled Compiled;
enum { SHARED_COMPILATIONS = 16 };

struct ricci_formula {
  Context context;
  Program *program; // for dense inputs that are not complex
  Program *written; // the same with its complex operations, unless it is a derivative; may be NULL
  Recipe recipe;
  const struct Comparison *comparison; // of the residuals that ricci_formula_residuals made; else NULL
  Variant *_Atomic variants;
  Compiled *_Atomic shared[SHARED_COMPILATIONS]; // the latest for ragged calls
  _Atomic unsigned next_slot;
};

// The program for inputs of these types and with these rows; either may be NULL. It has the inputs of the
// formula, in their order, and lives as long as the formula.
const Program *program_for_call(Context *context, const ricci_formula *formula, const DLTensor *inputs,
                                const ricci_rows *const *rows);
// A copy in the terms of the text.
Program *program_to_print(Context *context, const ricci_formula *formula);
void destroy_variants(ricci_formula *formula);
