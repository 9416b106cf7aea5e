#include "backend/emit/special.h"

#include <ctype.h>
#include <string.h>

#include "base/embedded.h"
#include "base/text.h"

// `v_name` becomes `s_name`, and `vreal` becomes `real`.
static const char *for_single_numbers(Context *context, const char *text) {
  char *result = allocate(context, strlen(text) + 1), *end = result;
  for (const char *at = text; *at; at++) {
    bool starts_word = *at == 'v' && at > text && at[-1] != '_' && !isalnum((unsigned char)at[-1]);
    if (starts_word && at[1] == '_')
      *end++ = 's';
    else if (!starts_word || strncmp(at, "vreal", strlen("vreal")) != 0)
      *end++ = *at;
  }
  return result;
}

const char *special_functions(Context *context, bool with_vectors) {
  const char *text = format_string(context, "%s%s", embedded_text(embedded_kernels, "special_tables.h"),
                                   embedded_text(embedded_kernels, "special.h"));
  return format_string(context, "%s%s", for_single_numbers(context, text), with_vectors ? text : "");
}
