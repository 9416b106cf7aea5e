// A text is refused with a message, or is a formula that prints, and whose text and derivative parse again.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "ricci/ricci.h"
#include "target.h"

static void print_and_parse(const ricci_formula *formula, const ricci_formula_options *options) {
  char *text;
  ricci_formula *again;
  ricci_error error;
  if (ricci_formula_text(formula, &text, NULL)) return;
  ricci_status status = ricci_formula_create(text, options, &again, &error);
  // As the manual says, a printed text may pass the limits on depth: the derivative of a long product does.
  bool is_too_deep = status && strstr(error.message, " deep");
  if (status && !is_too_deep) fprintf(stderr, "%s\n%s\n", text, error.message);
  REQUIRE(is_too_deep || (again && ricci_formula_input_count(again) == ricci_formula_input_count(formula) &&
                          ricci_formula_output_count(again) == ricci_formula_output_count(formula)));
  ricci_formula_destroy(again);
  ricci_text_destroy(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  ricci_formula_options options = {.size = sizeof options, .base = (int)(size % 2)};
  ricci_formula *formula, *derivative;
  ricci_error error = {0};
  REQUIRE(text);
  ricci_status status = ricci_formula_create(text, &options, &formula, &error);
  free(text);
  REQUIRE(status ? error.message[0] && !formula : formula != NULL);
  if (status) return 0;
  print_and_parse(formula, &options);
  const char *first = ricci_formula_input_name(formula, 0);
  for (ricci_derivative kind = RICCI_VJP; first && kind <= RICCI_JVP; kind++) {
    if (ricci_formula_derive(formula, kind, &first, 1, &derivative, NULL)) continue;
    print_and_parse(derivative, &options);
    ricci_formula_destroy(derivative);
  }
  ricci_formula_destroy(formula);
  return 0;
}
