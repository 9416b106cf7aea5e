// Flat parameters: their layout and their memory.
#include "data/params.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/driver.h"
#include "runtime/devices.h"
#include "runtime/options.h"

typedef struct {
  ricci_params *params;
  const char *const *names;
  const DLTensor *blocks;
  int count;
  const ricci_params_options *options;
  const ricci_params *model;
} Request;

static const DLDevice cpu = {kDLCPU, 0};

static void add_block(Context *context, ricci_params *params, const char *name, const DLTensor *model) {
  if (!name || !*name) fail(context, RICCI_ERROR_ARGUMENT, "a block has no name");
  if (ricci_params_find(params, name) >= 0)
    fail(context, RICCI_ERROR_ARGUMENT, "two blocks are named '%s'", name);
  ParamsBlock block = {.tensor.ndim = model->ndim, .owner = params, .offset = params->size, .size = 1};
  block.name = copy_string(context, name);
  for (int i = 0; i < model->ndim; i++) {
    int axis = params->column_major ? i : model->ndim - 1 - i;
    if (model->shape[axis] < 0 || (double)block.size * (double)model->shape[axis] > 0x1p48)
      fail(context, RICCI_ERROR_ARGUMENT, "the shape of '%s' is negative or too large", name);
    block.shape[axis] = model->shape[axis];
    block.strides[axis] = block.size;
    block.size *= model->shape[axis];
  }
  params->size += block.size;
  PUSH(context, params->blocks, block);
  add_name(context, &params->block_names, block.name);
}

static void add_blocks_of(Context *context, ricci_params *params, const ricci_params *model) {
  params->column_major = model->column_major;
  params->dtype = model->dtype;
  FOR_EACH (block, model->blocks) {
    add_block(context, params, block->name, &block->tensor);
    params->blocks.items[params->blocks.count - 1].frozen = block->frozen;
  }
}

static void place_blocks(ricci_params *params, DLDevice device, char *memory) {
  DLDataType type = dtype_to_dlpack(params->dtype);
  params->flat = (DLTensor){memory, device, 1, type, &params->size, NULL, 0};
  FOR_EACH (block, params->blocks) {
    char *start = memory ? memory + block->offset * dtype_size(params->dtype) : NULL;
    block->tensor = (DLTensor){start, device, block->tensor.ndim, type, block->shape, block->strides, 0};
  }
}

static void place_on_zeros(Context *context, ricci_params *params, DLDevice device, void *stream) {
  size_t bytes = (size_t)params->size * (size_t)dtype_size(params->dtype);
  void *memory;
  require_ok(context, ricci_memory_create(device, bytes, &memory, context->error));
  params->owns_memory = true;
  place_blocks(params, device, memory);
  if (device.device_type != kDLCUDA) {
    memset(memory, 0, bytes);
    return;
  }
  require_ok(context, cuda_clear(device.device_id, memory, bytes, stream, context->error));
  require_ok(context, cuda_copy(device.device_id, NULL, NULL, 0, stream, context->error));
}

typedef struct {
  const ParamsBlock *block;
  const DLTensor *source;
  void *stream;
} Filling;

static const char *readable_data(Context *context, const DLTensor *source, void *stream) {
  if (source->device.device_type != kDLCUDA) return dltensor_data(source);
  int64_t size = source->dtype.bits / 8, low = 0, high = size;
  for (int axis = 0; axis < source->ndim; axis++) {
    int64_t reach = (source->shape[axis] - 1) * dltensor_stride(source, axis) * size;
    *(reach < 0 ? &low : &high) += reach;
  }
  char *copy = allocate_large(context, (double)(high - low), "a block");
  require_ok(context, ricci_memory_copy(cpu, copy, source->device, (char *)dltensor_data(source) + low,
                                        (size_t)(high - low), stream, context->error));
  return copy - low;
}

static void fill_block(Context *context, void *argument) {
  const Filling *filling = argument;
  const DLTensor *source = filling->source, *target = &filling->block->tensor;
  Dtype from = dtype_of(context, source), to = dtype_of(context, target);
  size_t bytes = (size_t)filling->block->size * (size_t)dtype_size(to);
  const char *data = readable_data(context, source, filling->stream);
  void *ordered = allocate_large(context, (double)bytes, filling->block->name);
  for (int64_t number = 0; number < filling->block->size; number++)
    write_element(ordered, to, element_place(target, number),
                  read_element(data, from, element_place(source, number)));
  require_ok(context, ricci_memory_copy(target->device, target->data, cpu, ordered, bytes, filling->stream,
                                        context->error));
}

static void create(Context *context, void *argument) {
  const Request *request = argument;
  ricci_params *params = request->params;
  ricci_params_options options;
  take_options(context, &options, sizeof options, request->options);
  if (request->count < 1 || !request->names || !request->blocks)
    fail(context, RICCI_ERROR_ARGUMENT, "parameters need at least one block");
  if (options.real_bits != 0 && options.real_bits != 32 && options.real_bits != 64)
    fail(context, RICCI_ERROR_ARGUMENT, "real_bits must be 32 or 64, not %d", options.real_bits);
  params->column_major = options.column_major;
  bool has_single = false, has_double = false;
  for (int i = 0; i < request->count; i++) {
    const DLTensor *block = &request->blocks[i];
    Dtype dtype = dtype_of(context, block);
    has_single |= dtype == DTYPE_F32 || is_16_bit(dtype);
    has_double |= dtype == DTYPE_F64 && block->ndim > 0;
    if (!options.device.device_type && block->device.device_type == kDLCUDA) options.device = block->device;
    add_block(context, params, request->names[i], block);
  }
  bool is_single = options.real_bits ? options.real_bits == 32 : has_single && !has_double;
  params->dtype = is_single ? DTYPE_F32 : DTYPE_F64;
  DLDevice device = options.device.device_type ? plain_device(options.device) : cpu;
  if (device.device_type != kDLCPU && device.device_type != kDLCUDA)
    fail(context, RICCI_ERROR_DEVICE, "only the CPU and CUDA are supported");
  if (options.memory)
    place_blocks(params, device, options.memory);
  else
    place_on_zeros(context, params, device, options.stream);
  for (int i = 0; i < request->count; i++) {
    Filling filling = {&params->blocks.items[i], &request->blocks[i], options.stream};
    if (filling.source->data && filling.block->size)
      require_ok(context, run_job(fill_block, &filling, context->error));
  }
}

static void create_like(Context *context, void *argument) {
  const Request *request = argument;
  ricci_params *params = request->params;
  const DLTensor *vector = request->blocks;
  if (!request->model) fail(context, RICCI_ERROR_ARGUMENT, "the parameters are NULL");
  add_blocks_of(context, params, request->model);
  if (!vector) {
    place_on_zeros(context, params, request->model->flat.device, NULL);
    return;
  }
  params->dtype = dtype_of(context, vector);
  if (!is_real_dtype(params->dtype) || is_16_bit(params->dtype) || vector->ndim != 1 ||
      vector->shape[0] != params->size || (params->size > 1 && dltensor_stride(vector, 0) != 1) ||
      (params->size && !vector->data))
    fail(context, RICCI_ERROR_ARGUMENT,
         "the layout needs a contiguous vector of %" PRId64 " float32 or float64 elements", params->size);
  place_blocks(params, plain_device(vector->device), dltensor_data(vector));
}

static ricci_status make(void (*job)(Context *, void *), Request request, ricci_params **params,
                         ricci_error *error) {
  *params = NULL;
  request.params = calloc(1, sizeof *request.params);
  if (!request.params) return report(error, RICCI_ERROR_MEMORY, "out of memory");
  request.params->holders = 1;
  ricci_status status = context_try(&request.params->context, job, &request, error);
  if (status)
    ricci_params_destroy(request.params);
  else
    *params = request.params;
  return status;
}

ricci_status ricci_params_create(const char *const *names, const DLTensor *blocks, int count,
                                 const ricci_params_options *options, ricci_params **params,
                                 ricci_error *error) {
  return make(create, (Request){.names = names, .blocks = blocks, .count = count, .options = options}, params,
              error);
}

ricci_status ricci_params_like(const ricci_params *model, const DLTensor *vector, ricci_params **params,
                               ricci_error *error) {
  return make(create_like, (Request){.model = model, .blocks = vector}, params, error);
}

void ricci_params_destroy(ricci_params *params) {
  if (!params || atomic_fetch_sub(&params->holders, 1) > 1) return;
  if (params->owns_memory) ricci_memory_destroy(params->flat.device, params->flat.data);
  context_release(&params->context);
  free(params);
}

static ParamsBlock *block_at(const ricci_params *params, int position) {
  return position >= 0 && position < params->blocks.count ? &params->blocks.items[position] : NULL;
}

const DLTensor *ricci_params_flat(const ricci_params *params) { return &params->flat; }
int ricci_params_count(const ricci_params *params) { return params->blocks.count; }
bool ricci_params_is_column_major(const ricci_params *params) { return params->column_major; }
const char *ricci_params_name(const ricci_params *params, int position) {
  return block_at(params, position) ? block_at(params, position)->name : NULL;
}
const DLTensor *ricci_params_block(const ricci_params *params, int position) {
  return (const DLTensor *)block_at(params, position);
}
int64_t ricci_params_offset(const ricci_params *params, int position) {
  return block_at(params, position) ? block_at(params, position)->offset : params->size;
}
void ricci_params_freeze(ricci_params *params, int position, bool frozen) {
  if (block_at(params, position)) block_at(params, position)->frozen = frozen;
}
bool ricci_params_is_frozen(const ricci_params *params, int position) {
  return block_at(params, position) && block_at(params, position)->frozen;
}

int ricci_params_find(const ricci_params *params, const char *name) {
  return name ? name_position(&params->block_names, name) : -1;
}

const DLTensor *ricci_params_hold_block(ricci_params *params, int position) {
  if (block_at(params, position)) params->holders++;
  return ricci_params_block(params, position);
}

void ricci_params_release_block(const DLTensor *block) {
  if (block) ricci_params_destroy(((const ParamsBlock *)block)->owner);
}

ricci_params *copy_layout(Context *context, const ricci_params *params) {
  ricci_params *copy = NEW(context, ricci_params, 1);
  add_blocks_of(context, copy, params);
  place_blocks(copy, params->flat.device, NULL);
  return copy;
}

bool same_layout(const ricci_params *a, const ricci_params *b) {
  bool same = a->blocks.count == b->blocks.count && a->dtype == b->dtype &&
              a->column_major == b->column_major && same_device(a->flat.device, b->flat.device);
  for (int i = 0; same && i < a->blocks.count; i++) {
    const ParamsBlock *x = &a->blocks.items[i], *y = &b->blocks.items[i];
    same = x->tensor.ndim == y->tensor.ndim && same_string(x->name, y->name) &&
           memcmp(x->shape, y->shape, sizeof x->shape) == 0;
  }
  return same;
}

const char *subscripted_name(Context *context, const char *name, const DLTensor *tensor, int64_t number,
                             int base) {
  Text text = {.context = context};
  text_add(&text, "%s", name);
  for (int axis = 0; axis < tensor->ndim; axis++)
    text_add(&text, "%c%" PRId64 "%s", axis ? ',' : '[',
             number / dltensor_stride(tensor, axis) % tensor->shape[axis] + base,
             axis == tensor->ndim - 1 ? "]" : "");
  return text_string(&text);
}

const char *element_name(Context *context, const ricci_params *params, int64_t position, int base) {
  const ParamsBlock *block = params->blocks.items;
  while (position >= block->offset + block->size) block++;
  return subscripted_name(context, block->name, &block->tensor, position - block->offset, base);
}
