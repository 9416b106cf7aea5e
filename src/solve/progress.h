// One line on a terminal that tells how a fit is going.
#pragma once

#include "ricci/fit.h"

typedef struct {
  FILE *terminal; // NULL to show nothing
  double started, shown;
} Progress;

Progress begin_progress(FILE *terminal);
void show_progress(Progress *progress, const ricci_fit_summary *summary);
void end_progress(const Progress *progress);
