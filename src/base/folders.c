#include "base/folders.h"

#include <dirent.h>
#include <ricci/tools.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "base/system.h"

// The list only grows, at its end, so it needs no lock.
typedef struct Folder {
  struct Folder *_Atomic next;
  char path[];
} Folder;
static Folder *_Atomic named_folders;

ricci_status ricci_search_folder(const char *path, ricci_error *error) {
  if (!path || *path != '/')
    return report(error, RICCI_ERROR_ARGUMENT, "a folder to search needs an absolute path");
  Folder *added = calloc(1, sizeof *added + strlen(path) + 1);
  if (!added) return report(error, RICCI_ERROR_MEMORY, "out of memory");
  memcpy(added->path, path, strlen(path) + 1);
  Folder *_Atomic *link = &named_folders;
  for (Folder *known = NULL; !atomic_compare_exchange_strong(link, &known, added); known = NULL) {
    if (strcmp(known->path, path) == 0) {
      free(added);
      break;
    }
    link = &known->next;
  }
  return RICCI_OK;
}

// Pip puts the command line in PREFIX/bin, and packages in PREFIX/lib/python3.N.
static bool search_beside_program(bool (*take)(const char *, void *), void *state) {
  static const char *const stores[] = {"site-packages", "dist-packages"};
  char bin[PATH_BYTES], path[2 * PATH_BYTES];
  char *slash = find_program(bin) ? strrchr(bin, '/') : NULL;
  if (!slash) return false;
  *slash = 0;
  snprintf(path, sizeof path, "%s/../lib", bin);
  DIR *lib = opendir(path);
  if (!lib) return false;
  bool is_taken = false;
  for (const struct dirent *entry; !is_taken && (entry = readdir(lib));)
    for (int i = 0; i < COUNT_OF(stores) && !is_taken && strncmp(entry->d_name, "python3", 7) == 0; i++) {
      snprintf(path, sizeof path, "%s/../lib/%s/%s", bin, entry->d_name, stores[i]);
      is_taken = take(path, state);
    }
  closedir(lib);
  return is_taken;
}

bool search_folders(bool (*take)(const char *folder, void *state), void *state) {
  for (const Folder *folder = named_folders; folder; folder = folder->next)
    if (take(folder->path, state)) return true;
  return search_beside_program(take, state);
}
