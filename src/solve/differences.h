#pragma once

#include "solve/model.h"

// The products of a model that can only be evaluated.
void forget_differences(ricci_model *model, const DLTensor *inputs);
void take_differences(ricci_model *model);
void differences_times(ricci_model *model);
void differences_transposed_times(ricci_model *model);
