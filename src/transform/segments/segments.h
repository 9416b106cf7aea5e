// Scans whose states do not fit the workspace run a segment of steps at a time, and keep only the ends of the
// segments.
//
//   scan t { h[t] = f(h[t-1]) };  scan t reverse { g[t] = k(g[t+1], h[t-1]) };  y = sum[t](g[t] * h[t])
//
// becomes two passes, in which H and G hold one segment:
//
//   for each segment m, upwards:     H from ends_h[m-1];  ends_h[m] = H[last]
//   for each segment m, downwards:   H from ends_h[m-1];  G from ends_g[m+1];  ends_g[m] = G[0];  y += sum(G *
//   H)
//
// Given its ends, a scan can be computed again in any later pass, so stacked scans in both directions and
// derivatives of any order need nothing more. A pass starts with the definition of its counter, and ends with
// the addition that moves it.
#pragma once

#include "ir/bind.h"

typedef struct {
  int64_t count; // of segments or portions; 0 if the program runs whole
  double bytes;  // of the states that are still kept
} Segments;

// Does nothing if the states fit the limit, or if segments would save little. Steps with sums take so long to
// repeat that their states may first take the `spare` bytes too.
Segments segment_scans(BoundProgram bound, double limit, double spare);
