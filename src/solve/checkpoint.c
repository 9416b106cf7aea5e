// A checkpoint: a file of parameters that also holds the state of their optimiser, and the caller's own arrays.
#include <string.h>

#include "solve/optimizer.h"

static const char steps_name[] = "optimizer/steps";
// Of the parameters and of each moment.
static const char *const prefixes[] = {"", "optimizer/first/", "optimizer/second/"};

typedef struct {
  const ricci_optimizer *optimizer;
  const ricci_params *params;
  const char *path;
  void *stream;
  const DLTensor *extras;
  const char *const *names;
  int count;
} Request;

// Gives the parameters and then the moments, and their number.
static int vectors_of(Context *context, const Request *request, void *vectors[3]) {
  if (!request->optimizer || !request->path)
    fail(context, RICCI_ERROR_ARGUMENT, "the optimiser or the path is NULL");
  check_layout(context, request->optimizer, request->params);
  vectors[0] = request->params->flat.data;
  vectors[1] = request->optimizer->moments[0];
  vectors[2] = request->optimizer->moments[1];
  return 1 + !!vectors[1] + !!vectors[2];
}

static int64_t *steps_taken(Context *context, const Request *request) {
  const ricci_optimizer *optimizer = request->optimizer;
  int blocks = request->params->blocks.count;
  int64_t *taken = NEW(context, int64_t, blocks);
  if (optimizer->counts_on_device)
    require_ok(context, ricci_memory_copy(HOST, taken, optimizer->machine.device, optimizer->device_steps,
                                          sizeof *taken * (size_t)blocks, request->stream, context->error));
  for (int i = 0; i < blocks; i++) taken[i] += optimizer->steps[i];
  return taken;
}

// A graph that was captured holds the counts of the host, which must then stay.
static void set_steps(Context *context, const Request *request, int64_t *taken) {
  const ricci_optimizer *optimizer = request->optimizer;
  int blocks = request->params->blocks.count;
  if (!optimizer->counts_on_device) {
    memcpy(optimizer->steps, taken, sizeof *taken * (size_t)blocks);
    return;
  }
  for (int i = 0; i < blocks; i++) {
    optimizer->histories[i] = (uint64_t)taken[i];
    taken[i] -= optimizer->steps[i];
  }
  require_ok(context, ricci_memory_copy(optimizer->machine.device, optimizer->device_steps, HOST, taken,
                                        sizeof *taken * (size_t)blocks, request->stream, context->error));
}

static void save(Context *context, void *argument) {
  const Request *request = argument;
  void *vectors[3];
  FileArrays arrays = {0};
  for (int i = 0, count = vectors_of(context, request, vectors); i < count; i++)
    add_file_blocks(context, &arrays, request->params, vectors[i], prefixes[i], request->stream);
  int64_t blocks = request->params->blocks.count;
  add_file_array(context, &arrays, steps_name,
                 &(DLTensor){steps_taken(context, request), HOST, 1, {kDLInt, 64, 1}, &blocks, NULL, 0});
  if (request->count > 0 && (!request->extras || !request->names))
    fail(context, RICCI_ERROR_ARGUMENT, "the extra arrays or their names are NULL");
  for (int i = 0; i < request->count; i++)
    add_file_array(context, &arrays, request->names[i], &request->extras[i]);
  write_params_file(context, request->path, request->params, &arrays);
}

ricci_status ricci_optimizer_save(const ricci_optimizer *optimizer, const ricci_params *params,
                                  const char *path, const DLTensor *extras, const char *const *names, int count,
                                  void *stream, ricci_error *error) {
  return run_job(save, &(Request){optimizer, params, path, stream, extras, names, count}, error);
}

static const DLTensor *read_like(Reading *reading, const Archive *archive, const char *name,
                                 const DLTensor *model) {
  int position = name_position(&archive->members, name);
  if (position < 0)
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s' is no checkpoint of this optimiser and these parameters: it has no array '%s'", reading->path,
         name);
  const DLTensor *found = read_file_array(reading, archive, position);
  bool fits = found->ndim == model->ndim;
  for (int axis = 0; fits && axis < found->ndim; axis++) fits = found->shape[axis] == model->shape[axis];
  if (!fits)
    fail(reading->context, RICCI_ERROR_FILE,
         "'%s' is a checkpoint of other parameters: its array '%s' has another shape", reading->path, name);
  return found;
}

// In CPU memory, and in the type and the order of `layout`.
static void *read_vector(Reading *reading, const Archive *archive, const ricci_params *layout,
                         const char *prefix) {
  Context *context = reading->context;
  int count = layout->blocks.count, size = dtype_size(layout->dtype);
  const char **names = NEW(context, const char *, count);
  DLTensor *blocks = NEW(context, DLTensor, count);
  for (int i = 0; i < count; i++) {
    names[i] = format_string(context, "%s%s", prefix, layout->blocks.items[i].name);
    blocks[i] = *read_like(reading, archive, names[i], &layout->blocks.items[i].tensor);
  }
  ricci_params_options options = {
      .size = sizeof options,
      .real_bits = 8 * size,
      .column_major = layout->column_major,
      .memory = allocate_large(context, (double)(layout->size + 1) * size, "a checkpoint")};
  ricci_params *filled;
  require_ok(context, ricci_params_create(names, blocks, count, &options, &filled, context->error));
  ricci_params_destroy(filled);
  return options.memory;
}

// All is read and checked before anything is changed.
static void load(Context *context, void *argument) {
  const Request *request = argument;
  void *vectors[3], *stored[3];
  int count = vectors_of(context, request, vectors);
  const ricci_params *layout = request->params;
  Reading reading = {.context = context, .path = request->path};
  Archive archive = open_npz(&reading, read_file(context, request->path));
  int64_t blocks = layout->blocks.count;
  const DLTensor *steps = read_like(&reading, &archive, steps_name, &(DLTensor){.ndim = 1, .shape = &blocks});
  const char *first = layout->blocks.items[0].name;
  if (count < 3 && name_position(&archive.members, format_string(context, "%s%s", prefixes[count], first)) >= 0)
    fail(context, RICCI_ERROR_FILE, "'%s' is a checkpoint of another kind of optimiser", request->path);
  int64_t *taken = NEW(context, int64_t, blocks);
  for (int i = 0; i < blocks; i++) {
    int position = name_position(&archive.members, layout->blocks.items[i].name);
    bool is_known = dtype_of(context, steps) == DTYPE_I64 && position >= 0 && position < blocks;
    taken[i] = is_known ? ((const int64_t *)steps->data)[position] : -1;
  }
  for (int i = 0; i < count; i++) stored[i] = read_vector(&reading, &archive, layout, prefixes[i]);
  for (int i = 0; i < blocks; i++)
    if (taken[i] < 0)
      fail(context, RICCI_ERROR_FILE, "cannot read '%s': its step counts are damaged", request->path);
  for (int i = 0; i < count; i++)
    require_ok(context, ricci_memory_copy(layout->flat.device, vectors[i], HOST, stored[i],
                                          (size_t)(layout->size * dtype_size(layout->dtype)), request->stream,
                                          context->error));
  set_steps(context, request, taken);
}

ricci_status ricci_optimizer_load(ricci_optimizer *optimizer, ricci_params *params, const char *path,
                                  void *stream, ricci_error *error) {
  return run_job(load, &(Request){.optimizer = optimizer, .params = params, .path = path, .stream = stream},
                 error);
}
