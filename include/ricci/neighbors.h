/* Lists of the points that lie near others. */
#ifndef RICCI_NEIGHBORS_H
#define RICCI_NEIGHBORS_H

#include "ragged.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Row i of the result holds, in rising order, the numbers of the rows of `y` whose Euclidean distance from row
 * i of `x` is at most `radius`. They are int64, and count from the option `base`.
 *
 * `box`, which may be NULL, makes space periodic: it is one side, or a vector with one for each column. A side
 * of 0 or infinity leaves its axis open. Distances are taken in float64 on the CPU, so the call waits for a
 * GPU. */
RICCI_API ricci_status ricci_neighbors(const DLTensor *x, const DLTensor *y, double radius, const DLTensor *box,
                                       const ricci_ragged_options *options, ricci_ragged **ragged,
                                       ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
