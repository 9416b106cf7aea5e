// Parameters as an .npz with an array for each block. What the arrays cannot tell stands in the comment of the
// archive, which NumPy ignores: "ricci params order=F frozen=010", with a digit for each block. Any
// arrays after those are not parameters. Where the digits would not fit, "runs=1,1,1" gives the lengths of
// their runs, starting with one of 0.
#include <stdlib.h>
#include <string.h>

#include "base/replace.h"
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

void add_file_array(Context *context, FileArrays *arrays, const char *name, const DLTensor *tensor) {
  if (!name || !*name) fail(context, RICCI_ERROR_ARGUMENT, "an array has no name");
  if (name_position(&arrays->members, name) >= 0)
    fail(context, RICCI_ERROR_ARGUMENT, "two arrays of the file would be named '%s'", name);
  dtype_of(context, tensor);
  if (tensor->device.device_type == kDLCUDA || (!tensor->data && element_count(tensor)))
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' is not in CPU memory", name);
  add_name(context, &arrays->members, name);
  PUSH(context, arrays->tensors, *tensor);
}

void add_file_blocks(Context *context, FileArrays *arrays, const ricci_params *params, void *vector,
                     const char *prefix, void *stream) {
  int size = dtype_size(params->dtype);
  char *data = vector;
  if (params->flat.device.device_type == kDLCUDA) {
    data = allocate_large(context, (double)params->size * size, "a copy of the parameters");
    require_ok(context, ricci_memory_copy(cpu, data, params->flat.device, vector, (size_t)(params->size * size),
                                          stream, context->error));
  }
  FOR_EACH (block, params->blocks) {
    DLTensor tensor = block->tensor;
    tensor.data = data + block->offset * size;
    tensor.device = cpu;
    add_file_array(context, arrays, format_string(context, "%s%s", prefix, block->name), &tensor);
  }
}

typedef struct {
  const ricci_params *params;
  const FileArrays *arrays;
} Content;

static const char *describe_blocks(Context *context, const ricci_params *params, bool as_runs) {
  Text comment = {.context = context};
  text_add(&comment, "%sorder=%c %s=", signature, params->column_major ? 'F' : 'C',
           as_runs ? "runs" : "frozen");
  int run = 0;
  for (int i = 0; i < params->blocks.count; i++, run++) {
    bool is_frozen = ricci_params_is_frozen(params, i);
    if (!as_runs) text_add(&comment, "%d", is_frozen);
    if (!as_runs || is_frozen == ricci_params_is_frozen(params, i - 1)) continue;
    text_add(&comment, "%d,", run);
    run = 0;
  }
  if (as_runs) text_add(&comment, "%d", run);
  return text_string(&comment);
}

static void write_archive(Context *context, FILE *file, const void *argument) {
  const Content *content = argument;
  const FileArrays *arrays = content->arrays;
  const char *comment = describe_blocks(context, content->params, false);
  if (strlen(comment) > MAX_COMMENT_BYTES) comment = describe_blocks(context, content->params, true);
  if (strlen(comment) > MAX_COMMENT_BYTES)
    fail(context, RICCI_ERROR_FILE,
         "a file cannot tell so many scattered frozen blocks: unfreeze them to save");
  write_npz(context, file, arrays->tensors.items, arrays->members.names.items, arrays->members.names.count,
            comment);
}

void write_params_file(Context *context, const char *path, const ricci_params *params,
                       const FileArrays *arrays) {
  replace_file(context, path, write_archive, &(Content){params, arrays});
}

static void save(Context *context, void *argument) {
  const Request *request = argument;
  if (!request->params || !request->path)
    fail(context, RICCI_ERROR_ARGUMENT, "the parameters or the path are NULL");
  FileArrays arrays = {0};
  add_file_blocks(context, &arrays, request->params, request->params->flat.data, "", request->stream);
  write_params_file(context, request->path, request->params, &arrays);
}

ricci_status ricci_params_save(const ricci_params *params, const char *path, void *stream, ricci_error *error) {
  return run_job(save, &(Request){.params = params, .path = path, .stream = stream}, error);
}

// What follows `key` in a comment that this library wrote; otherwise "".
static const char *noted(const char *comment, const char *key) {
  const char *found = strncmp(comment, signature, strlen(signature)) == 0 ? strstr(comment, key) : NULL;
  return found ? found + strlen(key) : "";
}

// A digit for each block, whichever way the comment gives them.
static const char *frozen_digits(Context *context, const Archive *archive) {
  const char *runs = noted(archive->comment, " runs=");
  if (!*runs) return noted(archive->comment, " frozen=");
  int64_t room = archive->members.names.count, used = 0;
  char *digits = NEW(context, char, room + 1), *end;
  for (int digit = 0;; digit = !digit, runs = end + 1) {
    int64_t length = larger(0, smaller(strtoll(runs, &end, 10), room - used));
    memset(digits + used, '0' + digit, (size_t)length);
    used += length;
    if (*end != ',') return digits;
  }
}

static void load(Context *context, void *argument) {
  const Request *request = argument;
  ricci_params_options options;
  take_options(context, &options, sizeof options, request->options);
  if (!request->path) fail(context, RICCI_ERROR_ARGUMENT, "the path is NULL");
  Reading reading = {.context = context, .path = request->path};
  Archive archive = open_npz(&reading, read_file(context, request->path));
  const char *order = noted(archive.comment, " order="), *frozen = frozen_digits(context, &archive);
  int digits = (int)strspn(frozen, "01"), in_order[2] = {0, 0};
  int count = digits && digits < archive.members.names.count ? digits : archive.members.names.count;
  if (!count) fail(context, RICCI_ERROR_FILE, "'%s' holds no arrays", request->path);
  DLTensor *blocks = NEW(context, DLTensor, count);
  for (int i = 0; i < count; i++) {
    blocks[i] = *read_file_array(&reading, &archive, i);
    if (lies_in_order(&blocks[i], true) != lies_in_order(&blocks[i], false))
      in_order[lies_in_order(&blocks[i], true)]++;
  }

  options.size = sizeof options;
  options.column_major = *order ? *order == 'F' : in_order[true] && !in_order[false];
  require_ok(context, ricci_params_create(archive.members.names.items, blocks, count, &options, request->loaded,
                                          context->error));
  for (int i = 0; i < digits; i++) ricci_params_freeze(*request->loaded, i, frozen[i] == '1');
}

ricci_status ricci_params_load(const char *path, const ricci_params_options *options, ricci_params **params,
                               ricci_error *error) {
  *params = NULL;
  return run_job(load, &(Request){.path = path, .options = options, .loaded = params}, error);
}
