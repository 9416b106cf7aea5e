// The plan of running results.
#pragma once

#include "schedule/analysis/fold.h"

// The state of some steps joins that of the next ones. The stores read the state up to their step as `earlier`.
typedef struct {
  Node *index;                  // the step
  FoldState start, term, carry; // of no step; of one; of all steps before the range of `index`
  Node *other_part; // counts the earlier parts, if the kernel joins their states itself; may be NULL
  FoldState of_other_part;
  FoldState earlier, later, joined; // variables for two states, and the state of both
  bool stores_last;                 // only the state of all steps is stored
  bool is_serial;                   // the steps are taken one by one, as written
  Node *skips;                      // the condition under which a chain is left as it is; may be NULL
} Prefix;
enum { PREFIX_RUN = 32 };
