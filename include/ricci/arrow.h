/* Ragged tensors from the lists of any library that speaks Arrow's C data interface. */
#ifndef RICCI_ARROW_H
#define RICCI_ARROW_H

#include <stdint.h>

#include "ragged.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Arrow fixes these layouts, and the guards by which headers share them. */
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, n_children;
  struct ArrowSchema **children, *dictionary;
  void (*release)(struct ArrowSchema *);
  void *private_data;
};

struct ArrowArray {
  int64_t length, null_count, offset, n_buffers, n_children;
  const void **buffers;
  struct ArrowArray **children, *dictionary;
  void (*release)(struct ArrowArray *);
  void *private_data;
};
#endif

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *);
  int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *);
  const char *(*get_last_error)(struct ArrowArrayStream *);
  void (*release)(struct ArrowArrayStream *);
  void *private_data;
};
#endif

/* The rows of all `chunks`, one after the other. They hold numbers or bool under any nest of lists, list views
 * and lists of fixed size. Those of fixed size are dense axes, unless another list lies inside them. A null is
 * refused with its row. Nothing is released here.
 *
 * Values that lie in one run, and need neither another type nor another device, are not copied: the chunks then
 * have to outlive the tensor. The options `axis` and `levels` are not read. */
RICCI_API ricci_status ricci_ragged_from_arrow(const struct ArrowSchema *schema,
                                               const struct ArrowArray *chunks, int64_t count,
                                               const ricci_ragged_options *options, ricci_ragged **ragged,
                                               ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
