// The plain members of a sweep on tensor cores, as the fields of a struct and the functions over it.
#pragma once

#include "backend/emit/skeleton.h"

void fill_state(Emitter *emitter, Holes *holes);
