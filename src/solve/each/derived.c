// A quantity of many fits may be written as that of one. The indices of the fits are put where they are
// lacking:
//
//   half = log(2) / k[0]     becomes     half[s] = log(2) / k[s,0]
#include <string.h>

#include "front/lexer.h"
#include "solve/each/each.h"

typedef struct {
  const ricci_each *each;
  const char *given;
  char **made;

  Text text;
  const char *copied; // how far the source has gone into the text
  NameMap gains;      // the defined names that gain the indices, as their first axes
} Writer;

static void insert_at(Writer *writer, const char *place, const char *before, const char *name,
                      const char *after) {
  text_add(&writer->text, "%.*s%s%s%s", (int)(place - writer->copied), writer->copied, before, name, after);
  writer->copied = place;
}

static int nesting_change(const Token *token) {
  return token_is(token, "[") + token_is(token, "(") - token_is(token, "]") - token_is(token, ")");
}

// The comma or bracket that ends the subscript which starts at the token.
static const Token *end_of_subscript(const Token *token) {
  for (int depth = 0; token->kind != TOKEN_END && (depth || !(token_is(token, ",") || token_is(token, "]")));)
    depth += nesting_change(token++);
  return token;
}

static int count_subscripts(const Token *name) {
  int count = 0;
  for (const Token *token = name + 1; token_is(token, count ? "," : "["); token = end_of_subscript(token + 1))
    count++;
  return count;
}

static bool is_index_of_fits(const Writer *writer, const Token *token) {
  return token->kind == TOKEN_NAME && names_find(&writer->each->fit.independence.indices, token->text) >= 0;
}

// The axes at which a name lacks the indices; NULL if it does not.
static const FitAxes *lacking_axes(const Writer *writer, const Token *token) {
  static const FitAxes first = {{0, 1, 2, 3}};
  const FitProgram *fit = &writer->each->fit;
  if (token->kind != TOKEN_NAME || token_is(token + 1, "(")) return NULL;
  if (name_map_get(&writer->gains, token->text)) return &first;
  const FitAxes *axes = axes_of_block(writer->each, token->text);
  return axes && count_subscripts(token) + fit->indices.count == program_find(fit->program, token->text)->rank
             ? axes
             : NULL;
}

static void complete_tokens(Writer *writer, const Token *token, const Token *end);

// Gives the last token of the read.
static const Token *complete_read(Writer *writer, const Token *name, const FitAxes *axes) {
  const Names *indices = &writer->each->fit.independence.indices;
  const Token *token = name + 1;
  int written = count_subscripts(name);
  if (!written) insert_at(writer, name->place + strlen(name->text), "[", "", "");
  for (int axis = 0, done = 0; axis < written + indices->count; axis++) {
    const char *index = NULL;
    for (int n = 0; n < indices->count; n++)
      if (axes->of[n] == axis) index = indices->items[n];
    if (index && done < written) insert_at(writer, token->place + 1, "", index, ",");
    if (index && done == written)
      insert_at(writer, written ? token->place : writer->copied, axis ? "," : "", index, "");
    if (index) continue;
    const Token *first = token + 1;
    token = end_of_subscript(first);
    complete_tokens(writer, first, token);
    done++;
  }
  if (!written) insert_at(writer, writer->copied, "]", "", "");
  return written && token->kind != TOKEN_END ? token : written ? token - 1 : name;
}

static void complete_tokens(Writer *writer, const Token *token, const Token *end) {
  for (; token < end; token++) {
    const FitAxes *axes = lacking_axes(writer, token);
    if (axes) token = complete_read(writer, token, axes);
  }
}

// What it defines gains the indices if its right side has them, and its left side does not.
static void complete_statement(Writer *writer, const Token *first, const Token *end) {
  const Token *equals = first;
  bool has_them = false, needs_them = false;
  for (; equals < end && !token_is(equals, "="); equals++) has_them |= is_index_of_fits(writer, equals);
  for (const Token *token = equals; token < end; token++)
    needs_them |= lacking_axes(writer, token) || is_index_of_fits(writer, token);
  if (needs_them && !has_them && first->kind == TOKEN_NAME && !token_is(first + 1, "("))
    name_map_put(writer->text.context, &writer->gains, first->text, writer);
  if (!token_is(first, "outputs")) complete_tokens(writer, first, end);
}

static void release_text(void *text) { ricci_text_destroy(text); }

static void complete(Context *context, void *argument) {
  Writer *writer = argument;
  char *whole;
  if (!writer->each) fail(context, RICCI_ERROR_ARGUMENT, "the fits are NULL");
  require_ok(context, ricci_derived_text(writer->given, &whole, context->error));
  context_own(context, release_text, whole);
  const Token *token = tokenize(context, whole);
  writer->text.context = context;
  writer->copied = token->source;
  for (const Token *first = token; first->kind != TOKEN_END; first = token += token->kind == TOKEN_BREAK) {
    while (token->kind != TOKEN_BREAK && token->kind != TOKEN_END) token++;
    complete_statement(writer, first, token);
  }
  text_add(&writer->text, "%s", writer->copied);
  *writer->made = export_string(context, text_string(&writer->text));
}

ricci_status ricci_each_derived_text(const ricci_each *each, const char *text, char **formula,
                                     ricci_error *error) {
  *formula = NULL;
  return run_job(complete, &(Writer){each, text, .made = formula}, error);
}
