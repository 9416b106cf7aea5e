#include "ir/shifts.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MAX_TERMS = 4, LARGEST_NUMBER = 1 << 30 };

// The subscript as the text counts: whole multiples of indices, and a number.
typedef struct {
  struct {
    const char *name;
    int64_t factor;
  } terms[MAX_TERMS];
  int count;
  int64_t offset;
} Shift;

static bool is_small(double number) { return number > -LARGEST_NUMBER && number < LARGEST_NUMBER; }
static bool is_small_whole(const Node *node) {
  return node->known && is_small(number_real(node->value)) &&
         number_real(node->value) == (double)number_integer(node->value);
}

// False if the node is not affine.
static bool add_to_shift(Shift *shift, const Access *access, const Node *node, int64_t factor) {
  Node *const *args = node->args;
  if (!is_small((double)factor) || !is_small((double)shift->offset)) return false;
  if (is_small_whole(node)) {
    shift->offset += factor * number_integer(node->value);
    return true;
  }
  switch (node->op) {
  case OP_INDEX: {
    const char *name = node->tag > 0 && access->index_names ? access->index_names[node->tag] : node->name;
    if (!name || shift->count == MAX_TERMS) return false;
    shift->terms[shift->count].name = name;
    shift->terms[shift->count++].factor = factor;
    shift->offset -= factor * access->base;
    return true;
  }
  case OP_INT:
  case OP_REAL: return add_to_shift(shift, access, args[0], factor);
  case OP_NEG: return add_to_shift(shift, access, args[0], -factor);
  case OP_ADD:
  case OP_SUB:
    return add_to_shift(shift, access, args[0], factor) &&
           add_to_shift(shift, access, args[1], node->op == OP_ADD ? factor : -factor);
  case OP_MUL: {
    int fixed = !is_small_whole(args[0]);
    return is_small_whole(args[fixed]) &&
           add_to_shift(shift, access, args[!fixed], factor * number_integer(args[fixed]->value));
  }
  default: return false;
  }
}

// Added terms come first, as people write them.
static const char *shift_text(Context *context, const Shift *shift) {
  Text text = {.context = context};
  for (int subtracts = 0; subtracts < 2; subtracts++) {
    for (int i = 0; i < shift->count; i++) {
      int64_t factor = shift->terms[i].factor;
      if ((factor < 0) != subtracts) continue;
      text_add(&text, "%s", subtracts ? "-" : text.length ? "+" : "");
      if (llabs(factor) != 1) text_add(&text, "%lld*", llabs(factor));
      text_add(&text, "%s", shift->terms[i].name);
    }
  }
  if (shift->offset) text_add(&text, "%+" PRId64, shift->offset);
  return text_string(&text);
}

static const char *element_text(Context *context, const Access *access, const char *subscript) {
  return format_string(context, "%s[%s%s%s]", access->tensor->name, access->axis ? "...," : "", subscript,
                       access->axis + 1 < access->tensor->rank ? ",..." : "");
}

void advise_on_shift(Context *context, Access access, const char *advice[2]) {
  Shift shift = {.offset = access.base};
  if (!add_to_shift(&shift, &access, access.subscript, 1) || !shift.count) return;
  bool is_one_index = shift.count == 1 && shift.terms[0].factor == 1;
  if (is_one_index && !shift.offset) return;
  const char *subscript = shift_text(context, &shift);
  const char *conditions[] = {format_string(context, "%s >= %d", subscript, access.base),
                              format_string(context, "%s %s size(%s, %d)", subscript, access.base ? "<=" : "<",
                                            access.tensor->name, access.axis + access.base)};
  for (int end = 0; end < 2; end++)
    advice[end] = access.is_target ? format_string(context, ". End the '+=' with 'if %s'", conditions[end])
                                   : format_string(context, ". Guard the read, as in ifelse(%s, %s, 0)",
                                                   conditions[end], element_text(context, &access, subscript));
  if (access.is_target || !is_one_index || shift.offset > 0) return;
  shift.offset = -shift.offset;
  advice[0] = format_string(context, "%s, or shift the other reads forward, as in %s - %s, for a shorter range",
                            advice[0], element_text(context, &access, shift_text(context, &shift)),
                            element_text(context, &access, shift.terms[0].name));
}
