// The holes that the skeletons of both devices have.
#pragma once

#include "backend/emit/skeleton.h"

// What concerns one row of a selection, whose indices are bound.
void fill_selection_row(Emitter *emitter, Holes *holes, bool vector);
// What concerns one key, whose index is bound too.
void fill_selection_key(Emitter *emitter, Holes *holes, bool vector);

// What concerns one chain of a prefix, whose indices are bound.
void fill_prefix(Emitter *emitter, Holes *holes);

// Opens the scope of one function of a pair kernel, in which the batch indices are bound.
void open_pair_function(Emitter *emitter);
// The same, with two more indices as its scalar parameters.
void open_pair_function_at(Emitter *emitter, Node *first, const char *first_name, Node *second,
                           const char *second_name);
// The code for an operand, in the first or second of the steps that a function takes.
typedef const char *(*OperandCode)(Emitter *emitter, int side, int number, int step);
// Opens a scope that sets `batch` from `batch_number`.
void open_batch(Emitter *emitter, Holes *holes);
// The sizes and the batch.
void fill_batch(Emitter *emitter, Holes *holes);
// Those, the tile and the bounds.
void fill_block(Emitter *emitter, Holes *holes);
// Those, the reduction and its terms.
void fill_pair(Emitter *emitter, Holes *holes, OperandCode operand);
// Assigns the values to `array[...]`, as vectors if that is asked for.
void emit_into(Emitter *emitter, const char *array, Nodes values, bool vector);
// Assigns the operands of one side to `values[...]`, and closes the scope.
void fill_operands(Emitter *emitter, Holes *holes, const char *name, int side);
