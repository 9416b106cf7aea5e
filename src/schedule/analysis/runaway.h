// Whether layer upon layer is computed again at several places, for want of room. No law undoes that, and to
// try takes seconds.
#pragma once

#include "ir/program.h"

// The nodes that a pass over the statements visits: the body of a reducer counts wherever it is opened.
double opened_nodes(Context *context, Statements statements);
// How many of those the statements may come to have. The last resort is given more.
double most_opened_nodes(Context *context, Statements written, bool is_last_resort);
bool runs_away(Graph *graph, Statements written, Statements inlined, bool is_last_resort);
