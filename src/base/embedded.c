#include "base/embedded.h"

#include "base/text.h"

const char *embedded_text(const EmbeddedFile *files, const char *name) {
  while (files->name && !same_string(files->name, name)) files++;
  return files->text;
}
