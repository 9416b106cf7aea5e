#include "base/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static _Noreturn void fail_on(Context *context, const char *action, const char *path) {
  fail(context, RICCI_ERROR_FILE, "cannot %s '%s': %s", action, path, strerror(errno));
}

void *allocate_large(Context *context, double bytes, const char *purpose) {
  void *memory = bytes < 0x1p56 ? malloc((size_t)bytes + 1) : NULL;
  if (!memory)
    fail(context, RICCI_ERROR_MEMORY, "out of memory: %s takes %s", purpose, format_bytes(context, bytes));
  context_own(context, free, memory);
  return memory;
}

static void close_file(void *file) { fclose(file); }

Bytes read_file(Context *context, const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file) fail_on(context, "read", path);
  context_own(context, close_file, file);
  struct stat status;
  size_t capacity = fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size + 1
                                                                                 : 1 << 16,
         size = 0;
  for (char *data = NULL;; capacity *= 4) {
    char *grown = allocate_large(context, (double)capacity, path);
    if (data) memcpy(grown, data, size);
    data = grown;
    size += fread(data + size, 1, capacity - size, file);
    if (ferror(file)) fail_on(context, "read", path);
    data[size] = 0;
    if (size < capacity) return (Bytes){data, size};
  }
}

typedef struct {
  FILE *file;
  void (*write)(Context *, FILE *, const void *);
  const void *content;
} Writing;

static void write_content(Context *context, void *argument) {
  const Writing *writing = argument;
  writing->write(context, writing->file, writing->content);
}

void replace_file(Context *context, const char *path, void (*write)(Context *, FILE *, const void *),
                  const void *content) {
  static atomic_uint count;
  struct stat old;
  bool exists = stat(path, &old) == 0, in_place = exists && !S_ISREG(old.st_mode); // such as /dev/stdout
  char *resolved = exists && !in_place ? realpath(path, NULL) : NULL;
  if (resolved) context_own(context, free, resolved);
  const char *target = resolved ? resolved : path;
  const char *draft =
      in_place ? path : format_string(context, "%s.%ld-%u.part", target, (long)getpid(), count++);
  Writing writing = {fopen(draft, "wbe"), write, content};
  if (!writing.file) fail_on(context, "write", path);
  if (resolved) fchmod(fileno(writing.file), old.st_mode & 0777);
  ricci_error error;
  ricci_status status = context_try(context, write_content, &writing, &error);
  bool written = !ferror(writing.file);
  written &= fclose(writing.file) == 0;
  if (written && !status && (in_place || rename(draft, target) == 0)) return;
  int cause = errno;
  if (!in_place) unlink(draft);
  if (status) fail(context, status, "%s", error.message);
  errno = cause;
  fail_on(context, "write", path);
}

static void write_bytes(Context *context, FILE *file, const void *content) {
  (void)context;
  const Bytes *bytes = content;
  fwrite(bytes->data, 1, bytes->size, file);
}

void replace_file_with_bytes(Context *context, const char *path, Bytes bytes) {
  replace_file(context, path, write_bytes, &bytes);
}

static void remove_folder(void *path) {
  DIR *folder = opendir(path);
  int descriptor = folder ? dirfd(folder) : -1;
  for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(folder));)
    unlinkat(descriptor, entry->d_name, 0);
  if (folder) closedir(folder);
  rmdir(path);
}

const char *make_temporary_folder(Context *context) {
  const char *parent = getenv("TMPDIR");
  if (!parent || !*parent) parent = "/tmp";
  char *path = format_string(context, "%s/ricci-XXXXXX", parent);
  if (!mkdtemp(path)) fail_on(context, "make a folder in", parent);
  context_own(context, remove_folder, path);
  return path;
}
