// Strings that live in a context.
#pragma once

#include <stdarg.h>

#include "base/context.h"

typedef struct {
  Context *context;
  char *bytes;
  size_t length, capacity;
} Text;

typedef LIST(const char *) Names;

void text_add(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_add_list(Text *text, const char *format, va_list arguments);
const char *text_string(const Text *text);

char *format_string(Context *context, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));
char *copy_string(Context *context, const char *string);
// A copy for the caller of the library, who frees it with ricci_text_destroy.
char *export_string(Context *context, const char *string);

bool same_string(const char *a, const char *b);
// The position of `name`, or -1.
int names_find(const Names *names, const char *name);
const char *names_join(Context *context, const Names *names);
// " Did you mean 'x'?" if a candidate is spelled nearly like `name`; otherwise "".
const char *suggestion(Context *context, const char *name, const Names *candidates);

// The shortest decimal that reads back exactly, whatever the locale.
enum { REAL_DIGITS_BYTES = 40 };
void write_shortest_real(char digits[REAL_DIGITS_BYTES], double value, bool is_single);
// The same, always with a point or an exponent.
const char *format_real(Context *context, double value);
double parse_real(const char *string, char **end);
const char *format_bytes(Context *context, double bytes);
const char *format_shape(Context *context, const int64_t *shape, int rank);

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t length);
