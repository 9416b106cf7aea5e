// The entries of the Jacobian as the formula gives them: in families, and with several in one place.
#pragma once

#include "solve/formula_model.h"

// A family, and where its data starts.
typedef struct {
  Family shape;
  int64_t first_entry;  // among those of all families
  int64_t first_column; // of the variable, plus the place if that is one for all
  int64_t first_place;  // among those of all families
} Entries;

// False for callbacks, and for a formula that does not show where its entries are.
bool has_entries(ricci_model *model);
// Start with `entries` zeroed and `number` 0; false after the last family.
bool next_entries(const ricci_model *model, int *number, Entries *entries);
// On the device, for the inputs of this call.
const int64_t *evaluate_places(ricci_model *model);
// `memory` has room for `entry_count` elements of the model's type.
void evaluate_entries(ricci_model *model, void *memory);
