// A model becomes an ordinary formula, which every solver and device takes:
//
//   y[i] ~ a * t[i]     y_model[i] = a * t[i]
//                       y_missing[i] = isnan(y[i]) || isnan(t[i])
//                       y_residual[i] = ifelse(y_missing[i], 0, y_model[i] - y[i])
//
// That is done in the text, because a formula is read again for ragged inputs.
#include <string.h>

#include "base/stack.h"
#include "front/lexer.h"
#include "ir/print.h"
#include "runtime/formula.h"
#include "runtime/options.h"
#include "solve/comparison.h"
#include "solve/intent.h"
#include "solve/missing.h"

typedef struct {
  const ricci_formula *model;
  const ricci_residual_options *given;
  ricci_formula *made;

  Context *context;
  ricci_residual_options options;
  Program *program;
  const Token *tokens;
  NameMap taken;
  Text added;
  int input_count;
  Names predictions, residuals; // the first has a name for each output of the model
  Comparison comparison;
} Writer;

static const char *new_name(Writer *writer, const char *stem, const char *ending) {
  const char *name = format_string(writer->context, "%.200s_%s", stem, ending);
  for (int suffix = 2; name_map_get(&writer->taken, name) || program_find(writer->program, name); suffix++)
    name = format_string(writer->context, "%.200s_%s%d", stem, ending, suffix);
  name_map_put(writer->context, &writer->taken, name, writer);
  return name;
}

// A function, a reducer or a keyword may be spelled like a tensor.
static bool may_name_tensor(const Token *token) {
  const Token *next = token + 1;
  if (next->kind == TOKEN_NAME)
    return token_is(next, "where") || token_is(next, "if") || token_is(next, "reverse");
  if (token_is(next, "["))
    for (int depth = (next++, 1); depth && next->kind != TOKEN_END; next++)
      depth += token_is(next, "[") - token_is(next, "]");
  return !token_is(next, "(") && next->kind != TOKEN_NUMBER;
}

// The observations take over the name of their prediction.
static const char *text_with_predictions(Writer *writer) {
  Text text = {.context = writer->context};
  const char *copied = writer->tokens->source;
  bool names_libraries = false;
  for (const Token *token = writer->tokens; token->kind != TOKEN_END; token++) {
    if (token->kind == TOKEN_BREAK) names_libraries = false;
    const Tensor *tensor = token->kind == TOKEN_NAME ? program_find(writer->program, token->text) : NULL;
    bool is_renamed =
        tensor && tensor->is_observed && tensor->output >= 0 && !names_libraries && may_name_tensor(token);
    names_libraries |= token_is(token, "use") && !may_name_tensor(token);
    if (!is_renamed && !token_is(token, "~")) continue;
    text_add(&text, "%.*s%s", (int)(token->place - copied), copied,
             is_renamed ? writer->predictions.items[tensor->output] : "=");
    copied = token->place + strlen(token->text);
  }
  text_add(&text, "%s", copied);
  return text_string(&text);
}

// Those that the model wrote, so that they can still be asked for by name.
static Names index_names(Writer *writer, const Tensor *output) {
  Names names = {0};
  FOR_EACH (statement, writer->program->statements) {
    if (statement->tensor != output || statement->accumulates) continue;
    FOR_EACH (index, statement->indices) {
      const char *name = (*index)->name;
      bool is_free = name && !program_find(writer->program, name) && names_find(&names, name) < 0;
      PUSH(writer->context, names, is_free ? name : new_name(writer, name ? name : "i", "index"));
    }
  }
  return names;
}

// With the `count` indices from `first` on.
static const char *read_of(Context *context, const char *name, Names indices, int first, int count) {
  if (!count) return name;
  return format_string(context, "%s[%s]", name,
                       names_join(context, &(Names){indices.items + first, count, count}));
}

static const char *whole_read(Context *context, const char *name, Names indices) {
  return read_of(context, name, indices, 0, indices.count);
}

static int add_input(Writer *writer, const char *name) {
  text_add(&writer->added, "\ninputs %s", name);
  return writer->input_count++;
}

// The signed root of twice Poisson's deviance, 2 (m - y + y log(y / m)). Near m = y that cancels, and the slope
// of its root is 0 / 0. There log(m / y) = 2 atanh(v) for v = (m - y) / (m + y), whose series lets v out of the
// root. Seven terms give float64's digits up to |v| = 0.1.
static const char *deviance_root(Context *context, const char *m, const char *y) {
  const char *v = format_string(context, "((%s - %s) / (%s + %s))", m, y, m, y), *series = "1/15";
  for (int divisor = 13; divisor >= 3; divisor -= 2)
    series = format_string(context, "1/%d + %s^2 * (%s)", divisor, v, series);
  const char *near =
      format_string(context, "%s * sqrt(2 * (%s + %s) - 4 * %s * %s * (%s))", v, m, y, y, v, series);
  const char *far =
      format_string(context, "sign(%s) * sqrt(2 * (%s - %s - %s * log(%s / %s)))", v, m, y, y, m, y);
  return format_string(context, "ifelse(%s > 0, ifelse(abs(%s) < 0.1, %s, %s), sqrt(2 * %s) / (%s == 0))", y, v,
                       near, far, m, y);
}

static const char *define_missing(Writer *writer, const Tensor *output, Names indices, MissingTests found) {
  Context *context = writer->context;
  const char *name = new_name(writer, output->name, "missing"), *read = whole_read(context, name, indices);
  int base = writer->program->base;
  text_add(&writer->added, "\n%s = ", read);
  FOR_EACH (test, found.tests) {
    text_add(&writer->added, "%s%s", test == found.tests.items ? "" : " || ", *test);
  }
  for (int axis = 0; axis < indices.count && !found.gives_ranges; axis++)
    text_add(&writer->added, "%s%s %s size(%s, %d)", axis ? ", " : " where ", indices.items[axis],
             base ? "<=" : "<", read_of(context, writer->predictions.items[output->output], indices, 0, axis),
             base);
  const char *count = new_name(writer, output->name, "omitted");
  text_add(&writer->added, "\n%s = %s", count,
           indices.count ? format_string(context, "sum[%s](%s)", names_join(context, &indices), read) : read);
  PUSH(context, writer->comparison.omitted, count);
  return name;
}

static const char *define(Writer *writer, const Compared *compared, const char *ending, Names indices,
                          const char *value) {
  Context *context = writer->context;
  const char *name = new_name(writer, compared->name, ending);
  if (compared->missing)
    value = format_string(context, "ifelse(%s, 0, %s)", whole_read(context, compared->missing, indices), value);
  text_add(&writer->added, "\n%s = %s", whole_read(context, name, indices), value);
  return name;
}

static int sigma_rank_of(Writer *writer, const Tensor *output) {
  int rank = writer->options.sigma_ranks ? writer->options.sigma_ranks[output->output] : -1;
  if (rank > output->rank)
    fail(writer->context, RICCI_ERROR_ARGUMENT,
         "sigma has %d axes, but '%s' has %d: give a number, or its shape", rank, output->name, output->rank);
  if (rank >= 0 && output->is_observed && writer->comparison.is_poisson)
    fail(writer->context, RICCI_ERROR_ARGUMENT,
         "Poisson's loss takes no sigma for '%s', since the prediction is also its variance", output->name);
  return rank;
}

static void compare_output(Writer *writer, Tensor *output) {
  Context *context = writer->context;
  Comparison *comparison = &writer->comparison;
  Compared compared = {output->name, -1, -1, NULL};
  Names indices = index_names(writer, output);
  const char *prediction = whole_read(context, writer->predictions.items[output->output], indices);
  const char *observed = whole_read(context, output->name, indices), *value = prediction;
  MissingTests found = find_missing_tests(writer->program, output, indices, new_name(writer, "any", "k"),
                                          writer->options.params);
  if (output->is_observed) {
    compared.observations = add_input(writer, output->name);
    PUSH(context, found.tests, format_string(context, "isnan(%s)", observed));
    PUSH(context, found.inputs, output->name);
    value = comparison->is_poisson ? deviance_root(context, prediction, observed)
                                   : format_string(context, "%s - %s", prediction, observed);
  }
  int sigma_rank = sigma_rank_of(writer, output);
  if (sigma_rank >= 0) {
    const char *name = new_name(writer, output->name, "sigma");
    const char *sigma = read_of(context, name, indices, indices.count - sigma_rank, sigma_rank);
    compared.sigma = add_input(writer, name);
    if (sigma_rank) PUSH(context, found.tests, format_string(context, "isnan(%s)", sigma));
    value = format_string(context, "(%s) / ifelse(%s > 0 && %s < inf, %s, 0)", value, sigma, sigma, sigma);
  }
  FOR_EACH (input, found.inputs) {
    PUSH(context, comparison->data, *input);
  }
  if (comparison->omits_missing && found.tests.count)
    compared.missing = define_missing(writer, output, indices, found);
  bool is_as_written = value == prediction && !compared.missing;
  const char *residual = is_as_written ? output->name : define(writer, &compared, "residual", indices, value);
  PUSH(context, writer->residuals, residual);
  if (comparison->is_poisson && output->is_observed)
    residual = define(writer, &compared, "information", indices,
                      format_string(context, "2 * (sqrt(%s) - sqrt(%s))", prediction, observed));
  if (comparison->is_poisson) PUSH(context, comparison->information, residual);
  PUSH(context, comparison->outputs, compared);
}

static void read_model(Writer *writer) {
  Context *context = writer->context;
  const ricci_formula *model = writer->model;
  Program *program = writer->program = program_to_print(context, model);
  writer->tokens = tokenize(context, model->recipe.steps.count ? print_program(program) : model->recipe.text);
  writer->input_count = program->inputs.count;
  for (const Token *token = writer->tokens; token->kind != TOKEN_END; token++)
    if (token->kind == TOKEN_NAME) name_map_put(context, &writer->taken, token->text, writer);
  FOR_EACH (output, program->outputs) {
    PUSH(context, writer->predictions,
         (*output)->is_observed ? new_name(writer, (*output)->name, "model") : (*output)->name);
  }
}

static void keep_comparison(Context *context, void *argument) {
  Writer *writer = argument;
  writer->made->comparison = copy_comparison(context, &writer->comparison);
}

static void write_residuals(Context *context, void *argument) {
  Writer *writer = argument;
  Comparison *comparison = &writer->comparison;
  if (!writer->model) fail(context, RICCI_ERROR_ARGUMENT, "the formula is NULL");
  writer->context = writer->added.context = context;
  take_options(context, &writer->options, sizeof writer->options, writer->given);
  read_model(writer);
  const Program *source = writer->model->program;
  bool is_model = first_observed(source) != NULL;
  *comparison = (Comparison){.base = source->base,
                             .is_poisson = writer->options.loss == RICCI_LOSS_POISSON,
                             .omits_missing = writer->options.omits_missing};
  if (comparison->is_poisson && !is_model)
    fail(context, RICCI_ERROR_ARGUMENT,
         "Poisson's loss needs the counts apart from their prediction: write a model, as in 'counts[i] ~ ...'");
  const char *refusal =
      !is_model && source->outputs_are_inferred ? find_hidden_state(context, writer->program) : NULL;
  if (refusal) fail(context, RICCI_ERROR_ARGUMENT, "%s", refusal);
  FOR_EACH (output, writer->program->outputs) {
    // A state that is read only one step back is an output, but beside a model nobody means it as a residual.
    if (!is_model || !source->outputs_are_inferred || !(*output)->scan.number) compare_output(writer, *output);
  }
  comparison->text = format_string(context, "%s%s", text_with_predictions(writer), text_string(&writer->added));
  ricci_formula_options options = {sizeof options, writer->residuals.items, writer->residuals.count,
                                   source->base};
  require_ok(context, ricci_formula_create(comparison->text, &options, &writer->made, context->error));
  require_ok(context, context_try(&writer->made->context, keep_comparison, writer, context->error));
}

ricci_status ricci_formula_residuals(const ricci_formula *model, const ricci_residual_options *options,
                                     ricci_formula **residuals, ricci_error *error) {
  Writer writer = {.model = model, .given = options};
  ricci_status status = run_deep_job(write_residuals, &writer, error);
  if (status) ricci_formula_destroy(writer.made);
  *residuals = status ? NULL : writer.made;
  return status;
}
