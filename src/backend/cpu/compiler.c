#include "backend/cpu/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/replace.h"
#include "base/system.h"

extern char **environ; // NOLINT(readability-redundant-declaration): macOS does not declare it

static const char *find_on_path(Context *context, const char *name) {
  if (strchr(name, '/')) return access(name, X_OK) == 0 ? name : NULL;
  const char *path = getenv("PATH");
  for (path = path ? path : "/usr/bin:/bin"; *path; path += *path == ':') {
    int length = (int)strcspn(path, ":");
    const char *candidate = format_string(context, "%.*s/%s", length, path, name);
    if (length && access(candidate, X_OK) == 0) return candidate;
    path += length;
  }
  return NULL;
}

static bool holds_zig(const char *folder, void *path) {
  return snprintf(path, PATH_BYTES, "%s/ziglang/zig", folder) < PATH_BYTES && access(path, X_OK) == 0;
}

// That of the ziglang wheel, or else the system's.
static const char *find_zig(Context *context) {
  char path[PATH_BYTES];
  return search_folders(holds_zig, path) ? copy_string(context, path) : find_on_path(context, "zig");
}

static bool is_zig(const char *path) { return strcmp(strrchr(path, '/'), "/zig") == 0; }

static const char *find_compiler(Context *context) {
  static const char *const usual[] = {"cc", "gcc", "clang"};
  const char *chosen = getenv("RICCI_CC"), *found = NULL;
  if (chosen && *chosen) {
    found = strcmp(chosen, "zig") == 0 ? find_zig(context) : find_on_path(context, chosen);
    if (!found) fail(context, RICCI_ERROR_DEVICE, "there is no C compiler '%s', which RICCI_CC names", chosen);
  }
  for (int i = 0; i < COUNT_OF(usual) && !found; i++) found = find_on_path(context, usual[i]);
  if (!found) found = find_zig(context);
  if (!found)
    fail(context, RICCI_ERROR_DEVICE,
         "there is no C compiler: install gcc or clang, run `pip install ziglang`, or name one in RICCI_CC");
  return found;
}

// By default Zig compiles for this very processor, and first builds a C library, which takes many seconds.
static void add_zig_options(Context *context, Names *command) {
  static const char *const always[] = {"cc", "-mcpu=baseline", "-s"};
  char math[PATH_BYTES];
  for (int i = 0; i < COUNT_OF(always); i++) PUSH(context, *command, always[i]);
  if (!find_math_library(math)) return;
  PUSH(context, *command, "-nostdlib");
  PUSH(context, *command, copy_string(context, math));
}

static Names compiler_command(Context *context, const Target *target) {
  static const char *const always[] = {"-std=gnu11",
                                       "-O2",
                                       "-fPIC",
                                       "-shared",
                                       "-w",
                                       "-Wno-psabi",
                                       "-ffp-contract=fast",
                                       "-fno-math-errno",
                                       "-fno-trapping-math",
                                       "-fwrapv",
                                       "-fno-stack-protector"};
  static const char *const avx2[] = {"-mavx2", "-mfma"};
  static const char *const avx512[] = {"-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw",
                                       "-mprefer-vector-width=512"};
  Names command = {0};
  PUSH(context, command, find_compiler(context));
  if (is_zig(command.items[0])) add_zig_options(context, &command);
  for (int i = 0; i < COUNT_OF(always); i++) PUSH(context, command, always[i]);
  for (int i = 0; i < COUNT_OF(avx2) && target->vector_bytes >= 32; i++) PUSH(context, command, avx2[i]);
  for (int i = 0; i < COUNT_OF(avx512) && target->vector_bytes >= 64; i++) PUSH(context, command, avx512[i]);
  return command;
}

const char *describe_c_compiler(Context *context, const Target *target) {
  Names command = compiler_command(context, target);
  struct stat status = {0};
  stat(command.items[0], &status);
  return format_string(context, "%s; %lld bytes of %lld", names_join(context, &command),
                       (long long)status.st_size, (long long)status.st_mtime);
}

// Zig would keep a copy of each kernel in the user's home for ever, and fail if there is no home.
static Names compiler_environment(Context *context, const char *folder) {
  Names variables = {0};
  PUSH(context, variables, format_string(context, "ZIG_GLOBAL_CACHE_DIR=%s/zig", folder));
  PUSH(context, variables, format_string(context, "ZIG_LOCAL_CACHE_DIR=%s/zig", folder));
  for (char **variable = environ; variable && *variable; variable++)
    if (strncmp(*variable, "ZIG_", 4) != 0 || !strstr(*variable, "_CACHE_DIR="))
      PUSH(context, variables, *variable);
  return variables;
}

// Returns whether it succeeded. All that the command prints goes to `log`.
static bool run_command(Context *context, Names command, Names variables, const char *log) {
  PUSH(context, command, NULL);
  PUSH(context, variables, NULL);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child;
  int problem = posix_spawn(&child, command.items[0], &actions, NULL, (char *const *)command.items,
                            (char *const *)variables.items);
  posix_spawn_file_actions_destroy(&actions);
  if (problem) fail(context, RICCI_ERROR_DEVICE, "cannot start '%s': %s", command.items[0], strerror(problem));
  // If the host ignores SIGCHLD there is no status to get, and the missing library shows a failure.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

Bytes run_c_compiler(Context *context, const Target *target, const char *source) {
  const char *folder = make_temporary_folder(context), *input = format_string(context, "%s/kernels.c", folder);
  const char *output = format_string(context, "%s/kernels.so", folder),
             *log = format_string(context, "%s/log", folder);
  replace_file_with_bytes(context, input, (Bytes){source, strlen(source)});
  Names command = compiler_command(context, target);
  const char *const files[] = {input, "-o", output};
  for (int i = 0; i < COUNT_OF(files); i++) PUSH(context, command, files[i]);
  if (!is_zig(command.items[0])) PUSH(context, command, "-lm");
  if (!run_command(context, command, compiler_environment(context, folder), log))
    fail(context, RICCI_ERROR_DEVICE, "'%s' failed: %s", command.items[0], read_file(context, log).data);
  return read_file(context, output);
}
