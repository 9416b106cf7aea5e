// The normal equations of a sparse Jacobian, solved by a supernodal Cholesky factor on the CPU.
#pragma once

#include "solve/panels.h"

// Once `plan_panels` has given a plan.
void use_sparse_cholesky(System *system);
