// The terms of a reducer that picks few of many pairs, with the tensors of those pairs written out.
#pragma once

#include "transform/derivation.h"

// The term of `min`, `max` or an order statistic at the position that won.
Node *picked_term(Derivation *derivation, Node *reducer, Node *winner);
