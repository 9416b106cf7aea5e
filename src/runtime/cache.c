// An entry is the binary, then its whole key, then a checksum of both. Its name is 16 hexadecimal digits: a
// hash of the key, and then one of the compiler.
#include "runtime/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/replace.h"

enum { CACHE_LIMIT_MIB = 256, WRITES_FOR_EACH_TRIM = 32, COMPILER_DIGITS = 6 };
static const char suffix[] = ".kernels";

typedef struct {
  const char *path;
  time_t used;
  double bytes;
} Entry;
typedef LIST(Entry) Entries;

typedef struct {
  const char *key, *compiler;
  Bytes binary;
} Access;

static char *folder_path(Context *context) {
  const char *chosen = getenv("RICCI_CACHE"), *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  if (chosen && *chosen) return copy_string(context, chosen);
  if (caches && *caches) return format_string(context, "%s/ricci", caches);
  if (!home || !*home) fail(context, RICCI_ERROR_FILE, "there is no cache: set RICCI_CACHE or HOME");
  return format_string(context, "%s/.cache/ricci", home);
}

// Entries are code that will run, so nobody else may be able to write them, except root, who can anyway.
static const char *private_folder(Context *context) {
  char *path = folder_path(context);
  for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
    *slash = 0;
    mkdir(path, 0700);
    *slash = '/';
  }
  mkdir(path, 0700);
  struct stat status;
  if (stat(path, &status) != 0)
    fail(context, RICCI_ERROR_FILE, "cannot make the cache '%s': %s", path, strerror(errno));
  if ((status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & (S_IWGRP | S_IWOTH)))
    fail(context, RICCI_ERROR_FILE, "the cache '%s' is not used, since other users can write to it", path);
  return path;
}

static const char *entry_path(Context *context, const char *key, const char *compiler) {
  const int bits = 4 * COMPILER_DIGITS;
  uint64_t name =
      hash_bytes(0, key, strlen(key)) << bits | hash_bytes(0, compiler, strlen(compiler)) >> (64 - bits);
  return format_string(context, "%s/%016" PRIx64 "%s", private_folder(context), name, suffix);
}

static void close_folder(void *folder) { closedir(folder); }

// Those whose names start with `start`. Drafts that a killed process left behind count too.
static Entries list_entries(Context *context, const char *start) {
  const char *path = private_folder(context);
  Entries entries = {0};
  DIR *folder = opendir(path);
  if (!folder) fail(context, RICCI_ERROR_FILE, "cannot read the cache '%s': %s", path, strerror(errno));
  context_own(context, close_folder, folder);
  for (const struct dirent *item; (item = readdir(folder));) {
    struct stat status;
    bool is_entry = strspn(item->d_name, "0123456789abcdef") == 16 &&
                    strncmp(item->d_name + 16, suffix, strlen(suffix)) == 0;
    if (!is_entry || strncmp(item->d_name, start, strlen(start)) != 0) continue;
    const char *file = format_string(context, "%s/%s", path, item->d_name);
    if (stat(file, &status) == 0)
      PUSH(context, entries, (Entry){file, status.st_mtime, (double)status.st_size});
  }
  return entries;
}

static int newest_first(const void *a, const void *b) {
  time_t first = ((const Entry *)a)->used, second = ((const Entry *)b)->used;
  return (first < second) - (first > second);
}

static void trim(Context *context) {
  Entries entries = list_entries(context, "");
  double bytes = 0;
  if (entries.items) qsort(entries.items, (size_t)entries.count, sizeof(Entry), newest_first);
  FOR_EACH (entry, entries) {
    bytes += entry->bytes;
    if (bytes > CACHE_LIMIT_MIB << 20) unlink(entry->path);
  }
}

static void read_from(Context *context, const char *path, Access *access) {
  Bytes file = read_file(context, path);
  uint64_t checksum;
  size_t key_size = strlen(access->key);
  if (file.size < key_size + sizeof checksum) return;
  size_t size = file.size - key_size - sizeof checksum;
  memcpy(&checksum, file.data + size + key_size, sizeof checksum);
  if (checksum != hash_bytes(0, file.data, size + key_size) ||
      memcmp(file.data + size, access->key, key_size) != 0)
    return;
  utimensat(AT_FDCWD, path, NULL, 0);
  access->binary = (Bytes){file.data, size};
}

static void read_entry(Context *context, void *argument) {
  Access *access = argument;
  if (access->compiler) {
    read_from(context, entry_path(context, access->key, access->compiler), access);
    return;
  }
  const char *name = strrchr(entry_path(context, access->key, ""), '/') + 1;
  Entries entries = list_entries(context, format_string(context, "%.*s", 16 - COMPILER_DIGITS, name));
  if (entries.items) qsort(entries.items, (size_t)entries.count, sizeof(Entry), newest_first);
  FOR_EACH (entry, entries) {
    if (!access->binary.data) read_from(context, entry->path, access);
  }
}

static void write_entry(Context *context, void *argument) {
  const Access *access = argument;
  size_t size = access->binary.size + strlen(access->key);
  char *data = allocate(context, size + sizeof(uint64_t));
  memcpy(data, access->binary.data, access->binary.size);
  memcpy(data + access->binary.size, access->key, size - access->binary.size);
  uint64_t checksum = hash_bytes(0, data, size);
  memcpy(data + size, &checksum, sizeof checksum);
  replace_file_with_bytes(context, entry_path(context, access->key, access->compiler),
                          (Bytes){data, size + sizeof checksum});
  if (checksum % WRITES_FOR_EACH_TRIM == 0) trim(context);
}

Bytes cache_read(Context *context, const char *key, const char *compiler) {
  Access access = {key, compiler, {NULL, 0}};
  context_try(context, read_entry, &access, NULL);
  return access.binary;
}

void cache_write(Context *context, const char *key, const char *compiler, Bytes binary) {
  context_try(context, write_entry, &(Access){key, compiler, binary}, NULL);
}

static void describe(Context *context, void *text) {
  Entries entries = list_entries(context, "");
  double bytes = 0;
  FOR_EACH (entry, entries) {
    bytes += entry->bytes;
  }
  *(char **)text =
      export_string(context, format_string(context, "%s: %d %s, %s of at most %d MiB", folder_path(context),
                                           entries.count, entries.count == 1 ? "entry" : "entries",
                                           format_bytes(context, bytes), CACHE_LIMIT_MIB));
}

static void clear(Context *context, void *unused) {
  (void)unused;
  Entries entries = list_entries(context, "");
  FOR_EACH (entry, entries) {
    if (unlink(entry->path) != 0 && errno != ENOENT)
      fail(context, RICCI_ERROR_FILE, "cannot remove '%s': %s", entry->path, strerror(errno));
  }
}

ricci_status ricci_cache_describe(char **text, ricci_error *error) { return run_job(describe, text, error); }
ricci_status ricci_cache_clear(ricci_error *error) { return run_job(clear, NULL, error); }
