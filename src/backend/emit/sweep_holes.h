// The holes that all skeletons of a sweep have.
#pragma once

#include "backend/emit/skeleton.h"

// Opens a function with the parameters `row` and `column`; on a CPU the latter is the first of `count` lanes.
void open_sweep_function(Emitter *emitter);
// The same, with `row_operands`, `column_operands` and the value `inner` of the inner tile as well.
void open_quick_function(Emitter *emitter);
// The terms of the plain members, and then the weights of the wide ones.
Nodes pair_values(Emitter *emitter, bool quick);
int members_by_row(Members members);
// For the members of a two-sided sweep: their quick factors in `factors`, and where their sums start in `sums`.
const char *members_code(Emitter *emitter, Members members);
// The sizes, the operands, and the functions of a pair. The quick one finds the nodes `given` in that array.
void fill_sweep(Emitter *emitter, Holes *holes, Nodes given);
