// The pair tile of a CPU, and the kernels that it feeds.
#pragma once

#include "backend/emit/module.h"

// The functions that make one block; `holes` gains those of the tile.
const char *write_pair_block(Emitter *emitter, Holes *holes);
// Asks for what the values read at a row and a column, where finding the address reads nothing.
void emit_prefetches(Emitter *emitter, Nodes values, const Node *row, const Node *column);

const char *write_cpu_pair(Emitter *emitter, Launch *launch);
const char *write_cpu_pair_selection(Emitter *emitter, Launch *launch);
