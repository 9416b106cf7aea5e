// The formula that the arguments name.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

enum { MAX_TEXT_BYTES = 16 << 20 };

// Cuts the list apart in place.
static int split_names(char *list, const char **names) {
  int count = 0;
  for (const char *name = list ? strtok(list, ", ") : NULL; name && count < MAX_NAMES;
       name = strtok(NULL, ", "))
    names[count++] = name;
  return count;
}

// One byte more than the library takes, so that it refuses a longer file and nothing is cut silently.
static int read_text(const char *path, char **text) {
  FILE *file = fopen(path, "rb");
  if (!file) return complain(EXIT_FAILED, "cannot read '%s': %s", path, strerror(errno));
  *text = calloc(MAX_TEXT_BYTES + 2, 1);
  size_t size = *text ? fread(*text, 1, MAX_TEXT_BYTES + 1, file) : 0;
  int status =
      !*text || ferror(file) ? complain(EXIT_FAILED, "cannot read '%s': %s", path, strerror(errno)) : 0;
  if (*text && !status && strlen(*text) != size) status = complain(EXIT_FAILED, "'%s' is not UTF-8 text", path);
  fclose(file);
  return status;
}

static int parse_formula(const Arguments *arguments, ricci_formula **formula) {
  const char *given = arguments->operands[0], *text = given, *names[MAX_NAMES];
  char *file_text = NULL;
  bool exists = access(given, F_OK) == 0;
  int status = 0;
  if (!exists && ricci_library_text(given)) {
    text = ricci_library_text(given);
  } else if (exists || !strpbrk(given, "=[(")) {
    status = read_text(given, &file_text);
    text = file_text;
  }
  ricci_formula_options options = {sizeof options, names, split_names(arguments->outputs, names),
                                   arguments->base};
  ricci_error error;
  if (!status && ricci_formula_create(text, &options, formula, &error))
    status = complain(EXIT_FAILED, "%s", error.message);
  free(file_text);
  return status;
}

int load_formula(const Arguments *arguments, ricci_formula **formula) {
  int status = parse_formula(arguments, formula);
  if (status || !arguments->variables) return status;
  ricci_formula *original = *formula;
  const char *names[MAX_NAMES];
  bool is_scalar = ricci_formula_output_count(original) == 1 && ricci_formula_output_rank(original, 0) == 0;
  ricci_error error;
  if (ricci_formula_derive(original, is_scalar ? RICCI_GRAD : RICCI_VJP, names,
                           split_names(arguments->variables, names), formula, &error))
    status = complain(EXIT_FAILED, "%s", error.message);
  ricci_formula_destroy(original);
  return status;
}
