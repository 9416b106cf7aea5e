// The content goes to a draft beside the target, which is then renamed. Where the file system can, the draft
// has no name until it is complete, so that a process which is killed leaves nothing behind.
#include "base/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/system.h"

enum { SUFFIX_BYTES = 32, KEPT_NAME_BYTES = 200, NAMES_TO_TRY = 1000 };

typedef struct {
  const char *path;
  void (*write)(Context *, FILE *, const void *);
  const void *content;
  bool waits_for_disk;
  FILE *file;
  char *name; // of the draft
  int stem;   // the length of the name without its suffix
  bool is_named;
} Draft;

// Processes in two containers may share a folder and a number.
static int claim_name(Draft *draft, int unnamed) {
  static atomic_uint count;
  int result = -1;
  for (int tries = 0; result < 0 && tries < NAMES_TO_TRY && (!tries || errno == EEXIST); tries++) {
    snprintf(draft->name + draft->stem, SUFFIX_BYTES, ".%ld-%u.part", (long)getpid(), count++);
    result = unnamed >= 0 ? name_file(unnamed, draft->name)
                          : open(draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  }
  draft->is_named = result >= 0;
  return result;
}

static void open_draft(Context *context, Draft *draft, const char *target) {
  int folder_length = strrchr(target, '/') ? (int)(strrchr(target, '/') + 1 - target) : 0;
  const char *folder = format_string(context, "%.*s.", folder_length, target);
  draft->stem = (int)smaller((int64_t)strlen(target), folder_length + KEPT_NAME_BYTES);
  draft->name = memcpy(allocate(context, (size_t)draft->stem + SUFFIX_BYTES), target, (size_t)draft->stem);
  int descriptor = open_unnamed_file(folder);
  if (descriptor < 0) descriptor = claim_name(draft, -1);
  draft->file = descriptor < 0 ? NULL : fdopen(descriptor, "wb");
  if (descriptor >= 0 && !draft->file) close(descriptor);
}

static bool closes_well(Draft *draft) {
  FILE *file = draft->file;
  draft->file = NULL;
  return fclose(file) == 0;
}

static void write_and_rename(Context *context, void *argument) {
  Draft *draft = argument;
  const char *target = draft->path;
  struct stat old;
  bool exists = stat(target, &old) == 0, in_place = exists && !S_ISREG(old.st_mode); // such as /dev/stdout
  if (exists && !in_place) {
    // A rename would take the place of a link to the file.
    char *resolved = realpath(target, NULL);
    if (!resolved) fail_on_file(context, "write", draft->path);
    context_own(context, free, resolved);
    target = resolved;
  }
  if (in_place)
    draft->file = fopen(target, "wbe");
  else
    open_draft(context, draft, target);
  if (!draft->file) fail_on_file(context, "write", draft->path);
  int descriptor = fileno(draft->file);
  if (exists && !in_place) fchmod(descriptor, old.st_mode & 0777);
  draft->write(context, draft->file, draft->content);
  bool is_done = fflush(draft->file) == 0 && !ferror(draft->file);
  if (is_done && !in_place && draft->waits_for_disk) is_done = fsync(descriptor) == 0 || errno == EINVAL;
  if (is_done && !in_place && !draft->is_named) is_done = claim_name(draft, descriptor) == 0;
  if (!is_done || !closes_well(draft) || (!in_place && rename(draft->name, target) != 0))
    fail_on_file(context, "write", draft->path);
}

static void replace(Context *context, Draft draft) {
  ricci_status status = context_try(context, write_and_rename, &draft, context->error);
  if (draft.file) fclose(draft.file);
  if (status && draft.is_named) unlink(draft.name);
  require_ok(context, status);
}

void replace_file(Context *context, const char *path, void (*write)(Context *, FILE *, const void *),
                  const void *content) {
  replace(context, (Draft){.path = path, .write = write, .content = content, .waits_for_disk = true});
}

static void write_bytes(Context *context, FILE *file, const void *content) {
  (void)context;
  const Bytes *bytes = content;
  fwrite(bytes->data, 1, bytes->size, file);
}

void replace_file_with_bytes(Context *context, const char *path, Bytes bytes) {
  replace(context, (Draft){.path = path, .write = write_bytes, .content = &bytes});
}
