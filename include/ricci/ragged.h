/* Ragged tensors: packed values and their rows. x[s,t,f] is held as values [total, f]. */
#ifndef RICCI_RAGGED_H
#define RICCI_RAGGED_H

#include "rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A dense tensor is one with no rows. */
typedef struct ricci_ragged ricci_ragged;

/* For `levels`: no more than the lengths need, so that lists of one length throughout give a dense tensor. */
#define RICCI_FEWEST_LEVELS (-1)

typedef struct {
  size_t size;
  DLDevice device;     /* default: where the values come from */
  DLDataType dtype;    /* any of an input; default: the narrowest that holds all values, but not 16 bits */
  bool keeps_integers; /* `dtype` is for real values only */
  int axis;            /* of each array, which becomes its first; -1 is the last */
  int levels; /* how many are ragged; default: down to the last whose lengths differ, and at least one */
  int base;   /* what the numbers of rows count from, in `take` and in messages */
  int threads;
  void *stream; /* orders the work on a GPU */
  /* Gives the caller's memory for values like `model`, or NULL on failure. Default: the tensor owns its memory.
   */
  void *(*allocate)(void *state, const DLTensor *model);
  void *state;
} ricci_ragged_options;

/* Over the caller's values, without a copy. It shares the rows, which must end where the values do. */
RICCI_API ricci_status ricci_ragged_create(const DLTensor *values, const ricci_rows *rows,
                                           ricci_ragged **ragged, ricci_error *error);

/* The same from `levels` vectors of offsets (int32 or int64, in CPU memory), the outermost first. Row i is the
 * elements from offsets[i] to before offsets[i + 1]. Offsets that start at 0 must end with the last element;
 * others may pick any run. The tensor holds just the values of its rows, and counts its offsets from there.
 * `first`, which may be NULL, gets the position of those among the caller's values. */
RICCI_API ricci_status ricci_ragged_from_offsets(const DLTensor *values, const DLTensor *offsets, int levels,
                                                 ricci_ragged **ragged, int64_t *first, ricci_error *error);

/* The next three give row-major values in one new allocation. They do not wait for a GPU that they write to,
 * and CPU memory that they read may be reused when they return. Arrays may have any strides, and hold bool or
 * any width of integer or real. Those on a GPU that are not contiguous, or change their type, pass through CPU
 * memory, and then the call waits. */

/* Packs a list of arrays. For lists of lists, `lists` groups the arrays; otherwise it is NULL. An array with no
 * length stands for an empty row, whatever its type and other axes. */
RICCI_API ricci_status ricci_ragged_pack(const DLTensor *arrays, int64_t count, const ricci_rows *lists,
                                         const ricci_ragged_options *options, ricci_ragged **ragged,
                                         ricci_error *error);
/* The outermost rows with these numbers, which are in CPU memory and may repeat. */
RICCI_API ricci_status ricci_ragged_take(const ricci_ragged *from, const int64_t *numbers, int64_t count,
                                         const ricci_ragged_options *options, ricci_ragged **ragged,
                                         ricci_error *error);
/* A copy, on another device or of another type if the options say so. */
RICCI_API ricci_status ricci_ragged_copy(const ricci_ragged *from, const ricci_ragged_options *options,
                                         ricci_ragged **ragged, ricci_error *error);

/* Accepts NULL. Work that a GPU has been given may still use the tensor. */
RICCI_API void ricci_ragged_destroy(ricci_ragged *ragged);

/* Both live as long as the tensor. They are what a plan takes as an input and as its rows. */
RICCI_API const DLTensor *ricci_ragged_values(const ricci_ragged *ragged);
RICCI_API const ricci_rows *ricci_ragged_rows(const ricci_ragged *ragged);
/* The number of outermost rows. */
RICCI_API int64_t ricci_ragged_count(const ricci_ragged *ragged);

#ifdef __cplusplus
}
#endif
#endif
