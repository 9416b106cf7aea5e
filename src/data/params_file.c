// Parameters as an .npz with an array for each block. What the arrays cannot tell stands in the comment of the
// archive, which NumPy ignores: "ricci params order=F frozen=010", with a digit for each block.
#include <string.h>

#include "data/params.h"
#include "runtime/options.h"

static const char signature[] = "ricci params ";
static const DLDevice cpu = {kDLCPU, 0};

typedef struct {
  const ricci_params *params;
  const char *path;
  void *stream;
  const ricci_params_options *options;
  ricci_params **loaded;
} Request;

static void write_archive(Context *context, FILE *file, const void *content) {
  const Request *request = content;
  const ricci_params *params = request->params;
  int count = params->blocks.count, size = dtype_size(params->dtype);
  char *data = params->flat.data;
  if (params->flat.device.device_type == kDLCUDA) {
    data = allocate_large(context, (double)params->size * size, "a copy of the parameters");
    require_ok(context, ricci_memory_copy(cpu, data, params->flat.device, params->flat.data,
                                          (size_t)(params->size * size), request->stream, context->error));
  }
  DLTensor *tensors = NEW(context, DLTensor, count);
  const char **names = NEW(context, const char *, count);
  Text comment = {.context = context};
  text_add(&comment, "%sorder=%c frozen=", signature, params->column_major ? 'F' : 'C');
  for (int i = 0; i < count; i++) {
    const ParamsBlock *block = &params->blocks.items[i];
    names[i] = block->name;
    tensors[i] = block->tensor;
    tensors[i].data = data + block->offset * size;
    text_add(&comment, "%d", block->frozen);
  }
  write_npz(context, file, tensors, names, count, text_string(&comment));
}

static void save(Context *context, void *argument) {
  const Request *request = argument;
  if (!request->params || !request->path)
    fail(context, RICCI_ERROR_ARGUMENT, "the parameters or the path are NULL");
  replace_file(context, request->path, write_archive, request);
}

ricci_status ricci_params_save(const ricci_params *params, const char *path, void *stream, ricci_error *error) {
  return run_job(save, &(Request){.params = params, .path = path, .stream = stream}, error);
}

static void free_data(void *array) { ricci_memory_destroy(cpu, ((ricci_array *)array)->tensor.data); }

// What follows `key` in a comment that this library wrote; otherwise "".
static const char *noted(const char *comment, const char *key) {
  const char *found = strncmp(comment, signature, strlen(signature)) == 0 ? strstr(comment, key) : NULL;
  return found ? found + strlen(key) : "";
}

static void load(Context *context, void *argument) {
  const Request *request = argument;
  ricci_params_options options;
  take_options(context, &options, sizeof options, request->options);
  if (!request->path) fail(context, RICCI_ERROR_ARGUMENT, "the path is NULL");
  Reading reading = {.context = context, .path = request->path};
  Archive archive = open_npz(&reading, read_file(context, request->path));
  int count = archive.names.count, in_order[2] = {0, 0};
  if (!count) fail(context, RICCI_ERROR_FILE, "'%s' holds no arrays", request->path);
  DLTensor *blocks = NEW(context, DLTensor, count);
  for (int i = 0; i < count; i++) {
    reading.array = NEW(context, ricci_array, 1);
    context_own(context, free_data, reading.array);
    read_npy(&reading, npz_member(&reading, &archive, i));
    blocks[i] = reading.array->tensor;
    if (lies_in_order(&blocks[i], true) != lies_in_order(&blocks[i], false))
      in_order[lies_in_order(&blocks[i], true)]++;
  }
  const char *order = noted(archive.comment, " order="), *frozen = noted(archive.comment, " frozen=");
  options.size = sizeof options;
  options.column_major = *order ? *order == 'F' : in_order[true] && !in_order[false];
  require_ok(context, ricci_params_create(archive.names.items, blocks, count, &options, request->loaded,
                                          context->error));
  for (int i = 0; i < (int)strspn(frozen, "01"); i++)
    ricci_params_freeze(*request->loaded, i, frozen[i] == '1');
}

ricci_status ricci_params_load(const char *path, const ricci_params_options *options, ricci_params **params,
                               ricci_error *error) {
  *params = NULL;
  return run_job(load, &(Request){.path = path, .options = options, .loaded = params}, error);
}
