// From "...ij,...j" to result[e0,i] = sum[j](x0[e0,i,j] * x1[e0,j]). The scheduler orders the products.
#include "ricci/einsum.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

// A label is a letter, or counts the axes of the ellipsis from its end, where the operands line up.
enum { FIRST_OF_ELLIPSIS = 128, LABELS = FIRST_OF_ELLIPSIS + RICCI_MAX_RANK, ELLIPSIS = -1 };
typedef LIST(int) Labels;

typedef struct {
  const char *subscripts;
  const DLTensor *operands;
  int count, base;
  char **text;

  Context *context;
  Labels *terms;
  int64_t extents[LABELS];
  int uses[LABELS], owners[LABELS]; // the operand that gave the extent
  int ellipsis_rank;
} Einsum;

static _Noreturn void refuse_at(const Einsum *einsum, const char *place, const char *message) {
  enum { SHOWN = 100 };
  const char *from = place - einsum->subscripts > SHOWN ? place - SHOWN : einsum->subscripts;
  fail(einsum->context, RICCI_ERROR_FORMULA, "einsum: %s\n  %.*s\n  %*s^", message, 2 * SHOWN, from,
       (int)(place - from), "");
}

static bool is_letter(char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z'); }

// Up to a comma, an arrow or the end.
static Labels read_term(const Einsum *einsum, const char **place) {
  Labels labels = {0};
  bool has_ellipsis = false;
  for (const char *at = *place; *(*place = at) && *at != ',' && strncmp(at, "->", 2) != 0; at++) {
    if (*at == ' ') continue;
    if (*at != '.' && !is_letter(*at)) refuse_at(einsum, at, "a subscript is a letter from a to z or A to Z");
    if (*at == '.' && (has_ellipsis || strncmp(at, "...", 3) != 0))
      refuse_at(einsum, at, "an ellipsis has three dots, and stands at most once for each operand");
    PUSH(einsum->context, labels, *at == '.' ? ELLIPSIS : *at);
    if (*at == '.') has_ellipsis = true, at += 2;
  }
  return labels;
}

static int count_letters(Labels labels) {
  int count = 0;
  FOR_EACH (label, labels) {
    count += *label != ELLIPSIS;
  }
  return count;
}

static Labels expand(Context *context, Labels written, int ellipsis_rank) {
  Labels labels = {0};
  FOR_EACH (label, written) {
    if (*label != ELLIPSIS) PUSH(context, labels, *label);
    for (int axis = ellipsis_rank - 1; *label == ELLIPSIS && axis >= 0; axis--)
      PUSH(context, labels, FIRST_OF_ELLIPSIS + axis);
  }
  return labels;
}

static const char *index_name(const Einsum *einsum, int label) {
  return label < FIRST_OF_ELLIPSIS ? format_string(einsum->context, "%c", label)
                                   : format_string(einsum->context, "e%d", label - FIRST_OF_ELLIPSIS);
}

static void note_extent(Einsum *einsum, int label, int operand, int64_t extent) {
  int64_t known = einsum->extents[label];
  if (einsum->uses[label]++ && extent != known && extent != 1 && known != 1)
    fail(einsum->context, RICCI_ERROR_ARGUMENT,
         "einsum: %s has the extent %" PRId64 " in operand %d, but %" PRId64 " in operand %d",
         label < FIRST_OF_ELLIPSIS ? format_string(einsum->context, "'%c'", label) : "an axis of the ellipsis",
         known, einsum->owners[label] + einsum->base, extent, operand + einsum->base);
  if (einsum->uses[label] == 1 || known == 1) einsum->extents[label] = extent, einsum->owners[label] = operand;
}

static void take_operand(Einsum *einsum, int operand, Labels written) {
  const DLTensor *tensor = &einsum->operands[operand];
  int letters = count_letters(written), rest = tensor->ndim - letters;
  if (tensor->ndim > RICCI_MAX_RANK)
    fail(einsum->context, RICCI_ERROR_ARGUMENT, "einsum: an operand has at most %d axes", RICCI_MAX_RANK);
  if (rest < 0 || (rest > 0 && letters == written.count))
    fail(einsum->context, RICCI_ERROR_ARGUMENT, "einsum: operand %d has the shape %s, but %d subscript%s",
         operand + einsum->base, format_shape(einsum->context, tensor->shape, tensor->ndim), letters,
         letters == 1 ? "" : "s");
  einsum->ellipsis_rank = (int)larger(einsum->ellipsis_rank, rest);
  Labels labels = einsum->terms[operand] = expand(einsum->context, written, rest);
  for (int axis = 0; axis < labels.count; axis++) {
    for (int earlier = 0; earlier < axis; earlier++)
      if (labels.items[earlier] == labels.items[axis] && tensor->shape[earlier] != tensor->shape[axis])
        fail(einsum->context, RICCI_ERROR_ARGUMENT,
             "einsum: '%c' takes a diagonal of operand %d, whose shape %s is not square there",
             labels.items[axis], operand + einsum->base,
             format_shape(einsum->context, tensor->shape, tensor->ndim));
    note_extent(einsum, labels.items[axis], operand, tensor->shape[axis]);
  }
}

// The ellipsis, then the letters that stand once, in the order of ASCII.
static Labels implicit_output(const Einsum *einsum) {
  Labels labels = {0};
  PUSH(einsum->context, labels, ELLIPSIS);
  for (int label = 0; label < FIRST_OF_ELLIPSIS; label++)
    if (einsum->uses[label] == 1) PUSH(einsum->context, labels, label);
  return labels;
}

static Labels explicit_output(const Einsum *einsum, const char *start) {
  const char *end = start;
  Labels labels = read_term(einsum, &end);
  if (*end) refuse_at(einsum, end, "there is one result, after one arrow");
  for (const char *at = start; at < end; at++) {
    if (is_letter(*at) && !einsum->uses[(int)*at]) refuse_at(einsum, at, "no operand has this subscript");
    if (is_letter(*at) && strchr(start, *at) < at) refuse_at(einsum, at, "the result has this subscript twice");
  }
  if (einsum->ellipsis_rank && count_letters(labels) == labels.count)
    refuse_at(einsum, start, "the operands have axes under an ellipsis, so the result needs '...' too");
  return labels;
}

// `shape` shows the axes that are broadcast, and may be NULL.
static void add_subscripts(const Einsum *einsum, Text *text, Labels labels, const int64_t *shape) {
  for (int axis = 0; axis < labels.count; axis++) {
    int label = labels.items[axis];
    text_add(text, axis ? "," : "[");
    if (shape && shape[axis] != einsum->extents[label])
      text_add(text, "%d", einsum->base);
    else
      text_add(text, "%s", index_name(einsum, label));
  }
  if (labels.count) text_add(text, "]");
}

static void write_formula(const Einsum *einsum, Labels output) {
  Text text = {.context = einsum->context};
  bool is_kept[LABELS] = {0};
  Labels summed = {0};
  FOR_EACH (label, output) {
    is_kept[*label] = true;
  }
  for (int operand = 0; operand < einsum->count; operand++) {
    FOR_EACH (label, einsum->terms[operand]) {
      if (!is_kept[*label]) PUSH(einsum->context, summed, *label);
      is_kept[*label] = true;
    }
  }
  text_add(&text, "result");
  add_subscripts(einsum, &text, output, NULL);
  text_add(&text, summed.count ? " = sum" : " = ");
  add_subscripts(einsum, &text, summed, NULL);
  for (int operand = 0; operand < einsum->count; operand++) {
    text_add(&text, "%sx%d", operand ? " * " : summed.count ? "(" : "", operand);
    add_subscripts(einsum, &text, einsum->terms[operand], einsum->operands[operand].shape);
  }
  if (summed.count) text_add(&text, ")");
  *einsum->text = export_string(einsum->context, text_string(&text));
}

static void translate(Context *context, void *argument) {
  Einsum *einsum = argument;
  einsum->context = context;
  if (!einsum->subscripts) fail(context, RICCI_ERROR_ARGUMENT, "einsum: the subscripts are NULL");
  if (einsum->count < 1 || !einsum->operands) fail(context, RICCI_ERROR_ARGUMENT, "einsum needs an operand");
  if (einsum->base != 0 && einsum->base != 1)
    fail(context, RICCI_ERROR_ARGUMENT, "base must be 0 or 1, not %d", einsum->base);
  LIST(Labels) written = {0};
  const char *place = einsum->subscripts;
  for (;; place++) {
    PUSH(context, written, read_term(einsum, &place));
    if (*place != ',') break;
  }
  if (written.count != einsum->count)
    fail(context, RICCI_ERROR_ARGUMENT, "einsum: the subscripts are for %d operand%s, but %d %s given",
         written.count, written.count == 1 ? "" : "s", einsum->count, einsum->count == 1 ? "was" : "were");
  einsum->terms = NEW(context, Labels, einsum->count);
  for (int operand = 0; operand < einsum->count; operand++)
    take_operand(einsum, operand, written.items[operand]);
  Labels output = expand(context, *place ? explicit_output(einsum, place + 2) : implicit_output(einsum),
                         einsum->ellipsis_rank);
  if (output.count > RICCI_MAX_RANK)
    fail(context, RICCI_ERROR_ARGUMENT, "einsum: the result would have %d axes, and at most %d are allowed",
         output.count, RICCI_MAX_RANK);
  write_formula(einsum, output);
}

ricci_status ricci_einsum_text(const char *subscripts, const DLTensor *operands, int count, int base,
                               char **text, ricci_error *error) {
  *text = NULL;
  return run_job(translate, &(Einsum){subscripts, operands, count, base, text, .context = NULL}, error);
}
