#pragma once

#include <stdatomic.h>

#include "data/formats.h"
#include "ricci/params.h"

typedef struct {
  DLTensor tensor; // first, so that a tensor that is held leads back to its owner
  ricci_params *owner;
  const char *name;
  int64_t offset, size, shape[RICCI_MAX_RANK], strides[RICCI_MAX_RANK];
  bool frozen;
} ParamsBlock;

struct ricci_params {
  Context context;
  atomic_int holders;
  LIST(ParamsBlock) blocks;
  NameList block_names;
  DLTensor flat;
  int64_t size;
  Dtype dtype;
  bool column_major, owns_memory;
};

// The layout and the frozen blocks of `params`, with no data. It lives as long as the context.
ricci_params *copy_layout(Context *context, const ricci_params *params);
// Names, shapes, order, type and device.
bool same_layout(const ricci_params *a, const ricci_params *b);
// Such as "A[1,2]", for an element of the flat vector.
const char *element_name(Context *context, const ricci_params *params, int64_t position, int base);
// The same for the element that is `number` in the memory of a tensor without gaps.
const char *subscripted_name(Context *context, const char *name, const DLTensor *tensor, int64_t number,
                             int base);

// The arrays of a file, in CPU memory. It starts with the blocks of its parameters.
typedef struct {
  NameList members;
  LIST(DLTensor) tensors;
} FileArrays;

void add_file_array(Context *context, FileArrays *arrays, const char *name, const DLTensor *tensor);
// `vector` has the layout, type and device of `params`.
void add_file_blocks(Context *context, FileArrays *arrays, const ricci_params *params, void *vector,
                     const char *prefix, void *stream);
void write_params_file(Context *context, const char *path, const ricci_params *params,
                       const FileArrays *arrays);
