#include "backend/emit/prelude.h"

#include <string.h>

#include "base/map.h"

enum { MAX_WORD_BYTES = 63 };

// Some lines of the prelude, with the comment above them.
typedef struct Passage {
  const char *start, *end;
  const char *name;         // of what it defines; NULL if it always stays
  struct Passage *namesake; // an overload, or the same for another target
  bool is_used;
} Passage;

typedef struct {
  LIST(Passage) passages;
  NameMap by_name;
} Prelude;

static bool is_in_word(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static bool starts_function(const char *line) {
  return starts_with(line, "FUNCTION ") || starts_with(line, "COLD_FUNCTION ");
}

// A backslash continues a line.
static const char *next_line(const char *at) {
  for (;; at++) {
    const char *start = at;
    at += strcspn(at, "\n");
    if (!*at) return at;
    if (at == start || at[-1] != '\\') return at + 1;
  }
}

static const char *end_of_function(const char *at) {
  for (int depth = 0; *(at += strcspn(at, "{};")); at++) {
    depth += (*at == '{') - (*at == '}');
    if (!depth) break;
  }
  return next_line(at);
}

static const char *defined_name(Context *context, const char *line) {
  bool is_macro = starts_with(line, "#define ");
  if (!is_macro && !starts_function(line)) return NULL;
  if (is_macro) line += strlen("#define ");
  const char *end = line + strcspn(line, is_macro ? "( \n" : "(\n"), *start = end;
  while (start > line && is_in_word(start[-1])) start--;
  bool has_name = *end == '(' && start < end && end - start <= MAX_WORD_BYTES;
  return has_name ? memcpy(allocate(context, (size_t)(end - start) + 1), start, (size_t)(end - start)) : NULL;
}

static Prelude read_prelude(Context *context, const char *at) {
  Prelude prelude = {0};
  while (*at) {
    Passage passage = {.start = at};
    while (starts_with(at, "//")) at = next_line(at);
    if (starts_with(at, "template") && next_line(at)[-2] == '>') at = next_line(at);
    passage.name = defined_name(context, at);
    passage.end = at = starts_function(at) ? end_of_function(at) : next_line(at);
    PUSH(context, prelude.passages, passage);
  }
  FOR_EACH (passage, prelude.passages) {
    if (!passage->name) continue;
    passage->namesake = name_map_get(&prelude.by_name, passage->name);
    name_map_put(context, &prelude.by_name, passage->name, passage);
  }
  return prelude;
}

static void use_words(Prelude *prelude, const char *at, const char *end);

static void use(Prelude *prelude, Passage *passage) {
  for (; passage && !passage->is_used; passage = passage->namesake) {
    passage->is_used = true;
    use_words(prelude, passage->start, passage->end);
  }
}

// A name that a macro pastes together may be any that starts so, unless the macro defines it.
static void use_words(Prelude *prelude, const char *at, const char *end) {
  for (bool defines = false; at < end;) {
    const char *start = at;
    while (is_in_word(*at)) at++;
    if (at == start) {
      defines &= *at != '(';
      at = starts_with(at, "//") ? next_line(at) : at + 1;
    } else if (at - start <= MAX_WORD_BYTES) {
      char word[MAX_WORD_BYTES + 1] = {0};
      memcpy(word, start, (size_t)(at - start));
      defines |= starts_function(start);
      use(prelude, name_map_get(&prelude->by_name, word));
      if (defines || !starts_with(at, "##")) continue;
      FOR_EACH (passage, prelude->passages) {
        if (passage->name && starts_with(passage->name, word)) use(prelude, passage);
      }
    }
  }
}

const char *prelude_for(Context *context, const char *whole, const char *code) {
  Prelude prelude = read_prelude(context, whole);
  use_words(&prelude, code, code + strlen(code));
  FOR_EACH (passage, prelude.passages) {
    if (!passage->name) use(&prelude, passage);
  }
  char *kept = allocate(context, strlen(whole) + 1), *end = kept;
  FOR_EACH (passage, prelude.passages) {
    bool adds_blank_line = *passage->start == '\n' && end > kept + 1 && end[-2] == '\n';
    if (!passage->is_used || adds_blank_line) continue;
    memcpy(end, passage->start, (size_t)(passage->end - passage->start));
    end += passage->end - passage->start;
  }
  return kept;
}
