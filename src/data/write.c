// Writing files: tensors in the format that a path ends with, or what the caller prints.
#include <errno.h>
#include <string.h>

#include "base/replace.h"
#include "data/formats.h"
#include "data/ragged.h"

typedef struct {
  const char *path;
  FILE *stream;
  const DLTensor *tensors;
  const ricci_rows *const *rows;
  const char *const *names;
  int count;
} Writing;

static const ricci_rows *rows_of(const Writing *writing, int i) {
  return writing->rows ? writing->rows[i] : NULL;
}

static void write_archive(Context *context, FILE *file, const Writing *writing) {
  LIST(DLTensor) members = {0};
  Names names = {0};
  for (int i = 0; i < writing->count; i++) {
    const ricci_rows *levels[RICCI_MAX_RANK];
    int depth = list_levels(rows_of(writing, i), levels);
    const char *owner = writing->count > 1 ? writing->names[i] : NULL;
    PUSH(context, members, writing->tensors[i]);
    PUSH(context, names, depth ? part_name(context, owner, 0) : writing->names[i]);
    for (int level = 0; level < depth; level++) {
      DLTensor offsets = *ricci_rows_offsets(levels[level]);
      offsets.data = (void *)ricci_rows_host_offsets(levels[level]);
      PUSH(context, members, offsets);
      PUSH(context, names, part_name(context, owner, level + 1));
    }
  }
  write_npz(context, file, members.items, names.items, members.count, "");
}

static void write_document(Context *context, FILE *file, const Writing *writing) {
  for (int i = 0; i < writing->count; i++) {
    if (writing->count > 1) {
      fputs(i ? ",\n" : "{", file);
      write_json_name(file, writing->names[i]);
    }
    write_json(context, file, &writing->tensors[i], rows_of(writing, i), false);
  }
  fputs(writing->count > 1 ? "}\n" : "\n", file);
}

static void write_content(Context *context, FILE *file, const void *content) {
  const Writing *writing = content;
  if (has_ending(writing->path, ".npz"))
    write_archive(context, file, writing);
  else if (has_ending(writing->path, ".json"))
    write_document(context, file, writing);
  else if (is_json_lines(writing->path))
    write_json(context, file, writing->tensors, rows_of(writing, 0), true);
  else if (has_ending(writing->path, ".npy"))
    stream_npy(context, writing->tensors, write_to_file, file);
  else
    write_table(context, file, writing->tensors, has_ending(writing->path, ".tsv") ? '\t' : ',');
}

static void check_path(Context *context, const Writing *writing) {
  const char *path = writing->path;
  if (has_ending(path, ".npz") || (has_ending(path, ".json") && writing->count)) return;
  if (writing->count != 1)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' can hold one array, not %d: use .npz or .json", path,
         writing->count);
  if (is_json_lines(path)) return;
  if (!has_ending(path, ".npy") && !has_ending(path, ".csv") && !has_ending(path, ".tsv"))
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' does not end with .npy, .npz, .csv, .tsv, .json or .jsonl", path);
  if (rows_of(writing, 0))
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' cannot hold rows of unequal length: use .npz, .json or .jsonl",
         path);
}

static void write_any(Context *context, void *argument) {
  const Writing *writing = argument;
  for (int i = 0; i < writing->count; i++) {
    if (writing->tensors[i].device.device_type == kDLCUDA)
      fail(context, RICCI_ERROR_ARGUMENT, "only tensors in CPU memory can be written");
    if (rows_of(writing, i)) require_rows_fit(context, &writing->tensors[i], rows_of(writing, i));
  }
  if (!writing->stream) {
    check_path(context, writing);
    replace_file(context, writing->path, write_content, writing);
    return;
  }
  if (rows_of(writing, 0))
    write_json(context, writing->stream, writing->tensors, rows_of(writing, 0), true);
  else
    write_table(context, writing->stream, writing->tensors, ',');
  if (fflush(writing->stream) || ferror(writing->stream))
    fail(context, RICCI_ERROR_FILE, "cannot write the result: %s", strerror(errno));
}

ricci_status ricci_tensors_write_ragged(const char *path, const DLTensor *tensors,
                                        const ricci_rows *const *rows, const char *const *names, int count,
                                        ricci_error *error) {
  return run_job(write_any, &(Writing){path, NULL, tensors, rows, names, count}, error);
}

ricci_status ricci_tensors_write(const char *path, const DLTensor *tensors, const char *const *names, int count,
                                 ricci_error *error) {
  return ricci_tensors_write_ragged(path, tensors, NULL, names, count, error);
}

ricci_status ricci_tensor_print_ragged(FILE *stream, const DLTensor *tensor, const ricci_rows *rows,
                                       ricci_error *error) {
  return run_job(write_any, &(Writing){NULL, stream, tensor, &rows, NULL, 1}, error);
}

ricci_status ricci_tensor_print(FILE *stream, const DLTensor *tensor, ricci_error *error) {
  return ricci_tensor_print_ragged(stream, tensor, NULL, error);
}

typedef struct {
  const char *path;
  void (*print)(FILE *, const void *);
  const void *content;
} Printing;

static void print_content(Context *context, FILE *file, const void *argument) {
  (void)context;
  const Printing *printing = argument;
  printing->print(file, printing->content);
}

static void write_printed(Context *context, void *printing) {
  replace_file(context, ((const Printing *)printing)->path, print_content, printing);
}

ricci_status ricci_file_write(const char *path, void (*print)(FILE *stream, const void *content),
                              const void *content, ricci_error *error) {
  return run_job(write_printed, &(Printing){path, print, content}, error);
}
