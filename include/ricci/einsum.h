/* NumPy's einsum strings, as formulas. */
#ifndef RICCI_EINSUM_H
#define RICCI_EINSUM_H

#include "ricci.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The text of the formula for subscripts such as "ab,bc->ac", "ii" or "...ij,...j". Its inputs are x0, x1 and
 * so on, its output is `result`, and its indices count from `base`. Only the shapes of the operands are read:
 * they give the axes of an ellipsis, and show which axes of extent 1 are broadcast. */
RICCI_API ricci_status ricci_einsum_text(const char *subscripts, const DLTensor *operands, int count, int base,
                                         char **text, ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
