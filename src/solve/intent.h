// Signs that the outputs of a formula are not the residuals that its author had in mind.
#pragma once

#include "ir/program.h"
#include "solve/model.h"

// Sets the model's `refusal` and `doubt`. The program is bound, and not yet packed.
void read_intent(ricci_model *model, const Program *program, bool outputs_are_inferred);
// Why a fit would pull a state of a scan to zero; NULL if it would not.
const char *find_hidden_state(Context *context, const Program *program);
// The first output that is defined by ~, or NULL.
const Tensor *first_observed(const Program *program);
