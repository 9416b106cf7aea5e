// A block of unknowns may have a direction of its own that changes no residual, as the length of a quaternion.
// Only the damping then decides how far a step goes along it. Scales that follow the columns slant the step
// into that direction, where it gains nothing and leaves the linear model. One scale for all that share the
// direction keeps the step square to it.
#pragma once

#include "solve/panels.h"

// Copies the scales, but evens out those of each such direction at the present Jacobian. The system must have
// its panels.
void level_gauges(System *system, const double *scales, double *levelled);
