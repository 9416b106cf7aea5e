// Subscripts that are out of bounds, described in the same words by every back end.
#pragma once

#include "ir/shifts.h"

// What a subscript that is not a whole number turns into.
#define NOT_A_POSITION INT64_MIN

typedef struct {
  const char *tensor, *origin; // what is read, and the tensors that the subscript comes from
  const char *advice[2];       // what to write for a shift that is below the axis, and for one above it
  int axis, base;              // the axis is -1 for a padded tensor, whose subscripts are not those of the text
  int64_t extent;              // -1 where it depends on the row
} FaultSite;

FaultSite fault_site(Context *context, Access access);
bool same_fault_site(const FaultSite *a, const FaultSite *b);
ricci_status report_fault(ricci_error *error, const FaultSite *site, int64_t position);
