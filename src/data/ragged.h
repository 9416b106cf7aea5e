// What the ways of making a ragged tensor share.
#pragma once

#include "data/pieces.h"

struct ricci_ragged {
  DLTensor values;
  int64_t shape[RICCI_MAX_RANK], strides[RICCI_MAX_RANK];
  ricci_rows *rows;
  bool owns_values;
};

typedef struct {
  Context *context;
  ricci_ragged *result; // destroyed if the job fails
  ricci_ragged_options options;
  const void *request;
} Making;

ricci_status make_ragged(void (*job)(Making *), const void *request, const ricci_ragged_options *options,
                         ricci_ragged **ragged, ricci_error *error);
// Settles the device and the type of the result, for values that come from `source` and that `held` holds.
void place_result(Making *making, DLDevice source, Dtype held);
// Room for that many rows' offsets, with the first set to 0.
int64_t *new_offsets(Context *context, double rows);
// Puts another level of rows inside those that the result has.
void add_level(Making *making, const int64_t *offsets, int64_t count);
// Allocates the values and copies the pieces there; gives what `copy_pieces` does.
int64_t fill_result(Making *making, const Pieces *pieces, const int64_t *shape, int rank);
// Outermost first; gives their number.
int list_levels(const ricci_rows *rows, const ricci_rows *levels[RICCI_MAX_RANK]);
// Fails unless the rows end where the values do.
void require_rows_fit(Context *context, const DLTensor *values, const ricci_rows *rows);
// Puts the result over the caller's values, which that many levels of rows will divide.
void view_values(Making *making, const DLTensor *values, int levels);
// The first row that is not as long as row 0, or -1.
int64_t find_odd_row(const int64_t *offsets, int64_t count);
