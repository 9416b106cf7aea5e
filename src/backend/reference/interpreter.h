// The reference interpreter, which defines what a formula means. It computes in float64, stores every defined
// tensor and shares no code with the compiler.
#pragma once

#include "ir/bind.h"

ricci_status interpret(const Program *bound, const DLTensor *inputs, const DLTensor *outputs,
                       ricci_error *error);
