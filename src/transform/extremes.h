// The derivative of `max=` and `min=`.
#pragma once

#include "transform/derivation.h"

// Turns those into active tensors into a `+=` of the winning values. Returns whether there were any.
bool add_winners_instead(Derivation *derivation);
