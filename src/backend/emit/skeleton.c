#include "backend/emit/skeleton.h"

#include <stdarg.h>
#include <string.h>

#include "base/embedded.h"

void fill(Emitter *emitter, Holes *holes, const char *name, const char *format, ...) {
  Text text = {.context = emitter->context};
  va_list arguments;
  va_start(arguments, format);
  text_add_list(&text, format, arguments);
  va_end(arguments);
  PUSH(emitter->context, *holes, (Hole){name, text_string(&text)});
}

static const char *hole_text(Context *context, const Holes *holes, const char *name, size_t length) {
  FOR_EACH (hole, *holes) {
    if (strlen(hole->name) == length && strncmp(hole->name, name, length) == 0) return hole->text;
  }
  fail(context, RICCI_ERROR_FORMULA, "internal error: nothing fills the hole '%.*s'", (int)length, name);
}

static void add_filled(Text *text, const char *file, const Holes *holes) {
  for (const char *at = embedded_text(embedded_kernels, file); *at;) {
    size_t plain = strcspn(at, "$");
    text_add(text, "%.*s", (int)plain, at);
    at += plain;
    if (!*at) break;
    size_t length = strspn(at + 1, "abcdefghijklmnopqrstuvwxyz_");
    int indent = 0;
    while ((size_t)indent < text->length && text->bytes[text->length - 1 - (size_t)indent] == ' ') indent++;
    const char *code = hole_text(text->context, holes, at + 1, length);
    at += 1 + length;
    // A hole for statements stands as `$name;` on a line of its own.
    if (at[0] == ';' && (!*code || code[strlen(code) - 1] == '\n')) at++;
    for (const char *line = code; *line; line += length + (line[length] != 0)) {
      length = strcspn(line, "\n");
      text_add(text, "%s%*s%.*s", line == code ? "" : "\n", line == code ? 0 : indent, "", (int)length, line);
    }
  }
}

const char *instantiate(Context *context, const char *files, const Holes *holes) {
  Text text = {.context = context};
  for (size_t length; (length = strcspn(files, " ")); files += length + (files[length] != 0))
    add_filled(&text, format_string(context, "%.*s", (int)length, files), holes);
  return text_string(&text);
}
