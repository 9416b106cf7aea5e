// Gives one file to every reader. Each has to return an array that can be read through, or an error.
#include <stdlib.h>
#include <unistd.h>

#include "ricci/files.h"
#include "ricci/params.h"
#include "target.h"

enum { PATH_BYTES = 4096 };
static char folder[PATH_BYTES / 2];
static const char *const names[] = {"x", "x.json", "x.jsonl", "x.npz"};

static const char *path_of(const char *name) {
  static char path[PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

static void remove_files(void) {
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) unlink(path_of(names[i]));
  rmdir(folder);
}

// The name of a file chooses its reader, so all names lead to the one file.
static void make_files(void) {
  snprintf(folder, sizeof folder, "%s/ricci-fuzz-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
  REQUIRE(mkdtemp(folder) && atexit(remove_files) == 0);
  for (size_t i = 1; i < sizeof names / sizeof *names; i++) REQUIRE(symlink("x", path_of(names[i])) == 0);
}

// The sanitizer sees every element. An empty array may have a vast number of empty rows, which are not printed.
static void read_through(const DLTensor *tensor, const ricci_rows *rows) {
  static FILE *nowhere;
  REQUIRE(nowhere || (nowhere = fopen("/dev/null", "w")));
  for (int axis = 0; axis < tensor->ndim; axis++)
    if (tensor->shape[axis] == 0) return;
  REQUIRE(ricci_tensor_print_ragged(nowhere, tensor, rows, NULL) == RICCI_OK);
}

static bool succeeded(ricci_status status, const ricci_error *error) {
  REQUIRE(status == RICCI_OK || (error->status == status && error->message[0]));
  return status == RICCI_OK;
}

static void read_array(const char *name, int rank, int real_bits) {
  ricci_array *array;
  ricci_rows *rows;
  ricci_error error = {0};
  if (succeeded(ricci_array_read_ragged(path_of(name), rank, real_bits, &array, &rows, &error), &error))
    read_through(ricci_array_tensor(array), rows);
  REQUIRE(!ricci_array_notes(array) || ricci_array_notes(array)[0] == '\'');
  ricci_array_destroy(array);
  ricci_rows_destroy(rows);
}

static void read_columns(const ricci_table_options *options) {
  ricci_array *arrays[2];
  ricci_error error = {0};
  if (!succeeded(ricci_columns_read(path_of("x"), (const char *[]){"x", "y"}, 2, options, arrays, &error),
                 &error))
    return;
  REQUIRE(ricci_array_tensor(arrays[0])->shape[0] == ricci_array_tensor(arrays[1])->shape[0]);
  for (int i = 0; i < 2; i++) {
    read_through(ricci_array_tensor(arrays[i]), NULL);
    ricci_array_destroy(arrays[i]);
  }
}

static void read_params(void) {
  ricci_params *params;
  ricci_error error = {0};
  if (succeeded(ricci_params_load(path_of("x"), NULL, &params, &error), &error))
    read_through(ricci_params_flat(params), NULL);
  ricci_params_destroy(params);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!folder[0]) make_files();
  FILE *file = fopen(path_of("x"), "wb");
  REQUIRE(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
  read_array("x", 1, 32);
  read_array("x.json", 2, 0);
  read_array("x.jsonl:x", 2, 64);
  read_array("x.json:x", 2, 32);
  read_array("x.npz:x", 2, 0);
  read_columns(NULL);
  read_columns(&(ricci_table_options){sizeof(ricci_table_options), 1, (const char *[]){"y", "x"}, 2, 32});
  read_params();
  return 0;
}
