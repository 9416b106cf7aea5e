#include "base/system.h"

#ifdef __linux__
#include <fcntl.h>
#include <link.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

// ---- Control groups ----

// Leaves the text empty if the file is missing.
static void read_text(const char *folder, const char *name, char *text, size_t capacity) {
  char path[2 * PATH_BYTES];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t size = file < 0 ? 0 : read(file, text, capacity - 1);
  text[size < 0 ? 0 : size] = 0;
  if (file >= 0) close(file);
}

// The word at `position`. Infinite if that is missing, "max" or -1.
static double number_in(const char *group, const char *name, int position) {
  char text[64], *word = text;
  read_text(group, name, text, sizeof text);
  for (; position > 0; position--) word += strcspn(word, " "), word += *word == ' ';
  long long number = strtoll(word, NULL, 10);
  return number > 0 ? (double)number : INFINITY;
}

// Each reads the files of both versions. With no period, the share is NaN, which `fmin` passes over.
static double processors_of(const char *group) {
  return fmin(number_in(group, "cpu.max", 0) / number_in(group, "cpu.max", 1),
              number_in(group, "cpu.cfs_quota_us", 0) / number_in(group, "cpu.cfs_period_us", 0));
}

static double memory_of(const char *group) {
  return fmin(number_in(group, "memory.max", 0), number_in(group, "memory.limit_in_bytes", 0));
}

// The limits of all groups above hold too. A container may have its own at the root, whatever its path is.
static double least_limit(const char *root, const char *path, double (*limit_of)(const char *)) {
  char group[PATH_BYTES];
  snprintf(group, sizeof group, "%s%s", root, path);
  double least = limit_of(group);
  for (char *slash; (slash = strrchr(group + strlen(root), '/'));) {
    *slash = 0;
    least = fmin(least, limit_of(group));
  }
  return least;
}

static bool is_listed(const char *name, const char *list) {
  for (size_t length; *list; list += length + (list[length] == ',')) {
    length = strcspn(list, ",");
    if (length == strlen(name) && strncmp(list, name, length) == 0) return true;
  }
  return false;
}

// The process has a line "NUMBER:CONTROLLERS:PATH" for each tree. That of version 2 names no controller.
static double group_limit(const char *controller, double (*limit_of)(const char *)) {
  char lines[2 * PATH_BYTES], *rest = NULL, root[64];
  const char *in_version_1 = "", *in_version_2 = "";
  read_text("/proc/self", "cgroup", lines, sizeof lines);
  for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
    char *controllers = strchr(line, ':'), *path = controllers ? strchr(++controllers, ':') : NULL;
    if (!path) continue;
    *path++ = 0;
    if (!*controllers) in_version_2 = path;
    if (is_listed(controller, controllers)) in_version_1 = path;
  }
  snprintf(root, sizeof root, "/sys/fs/cgroup/%s", controller);
  return fmin(least_limit(root, in_version_1, limit_of), least_limit("/sys/fs/cgroup", in_version_2, limit_of));
}

// ---- Processors ----

static double quota;
static void find_quota(void) { quota = group_limit("cpu", processors_of); }

// Threads beyond the quota use it up early, and then the system stops all of them for the rest of the period.
int usable_processors(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_quota);
  cpu_set_t allowed;
  long count =
      sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  return (int)fmin((double)count, ceil(quota));
}

int current_processor(void) { return sched_getcpu(); }

void move_away_from(int processor) {
  cpu_set_t allowed, others;
  if (processor < 0 || processor != current_processor() || sched_getaffinity(0, sizeof allowed, &allowed))
    return;
  others = allowed;
  CPU_CLR(processor, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

// The flags are the seventh field after the name, which is in brackets. Some sandboxes report none.
bool may_be_forked(void) {
  enum { FORKED_WITHOUT_EXEC = 0x40 };
  char text[512];
  read_text("/proc/self", "stat", text, sizeof text);
  const char *field = strrchr(text, ')');
  for (int skipped = 0; field && skipped < 7; skipped++) field = strchr(field + 1, ' ');
  unsigned long flags = field ? strtoul(field, NULL, 10) : 0;
  return !flags || (flags & FORKED_WITHOUT_EXEC);
}

struct timespec rough_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time;
}

// ---- Memory ----

MemoryBytes usable_memory(void) {
  struct sysinfo machine;
  if (sysinfo(&machine)) return (MemoryBytes){INFINITY, 0};
  return (MemoryBytes){fmin((double)machine.totalram * machine.mem_unit, group_limit("memory", memory_of)),
                       (double)machine.totalswap * machine.mem_unit};
}

void use_huge_pages(void *start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void *end_of_stack(void) {
  void *lowest = NULL;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes)) return NULL;
  pthread_attr_getstack(&attributes, &lowest, &(size_t){0});
  pthread_attr_destroy(&attributes);
  return lowest;
}

// ---- Files ----

int open_unnamed_file(const char *folder) {
  return access("/proc/self/fd", X_OK) == 0 ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
}

int name_file(int descriptor, const char *path) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

bool find_program(char path[PATH_BYTES]) {
  ssize_t length = readlink("/proc/self/exe", path, PATH_BYTES - 1);
  if (length > 0) path[length] = 0;
  return length > 0;
}

typedef struct {
  const char *part;
  char *path;
} LibrarySearch;

static int note_library(struct dl_phdr_info *object, size_t size, void *argument) {
  (void)size;
  const LibrarySearch *search = argument;
  const char *name = strrchr(object->dlpi_name, '/');
  return name && strstr(name, search->part) && snprintf(search->path, PATH_BYTES, "%s", object->dlpi_name) > 0;
}

bool find_loaded_library(const char *part, char path[PATH_BYTES]) {
  return dl_iterate_phdr(note_library, &(LibrarySearch){part, path});
}

bool find_math_library(char path[PATH_BYTES]) { return find_loaded_library("/libm.so.", path); }
#endif
