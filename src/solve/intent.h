// Signs that the outputs of a formula are not the residuals that its author had in mind.
#pragma once

#include "ir/program.h"
#include "solve/model.h"

// Sets the model's `refusal` and `doubt`. The program is bound, and not yet packed.
void read_intent(ricci_model *model, const Program *program, bool outputs_are_inferred);
