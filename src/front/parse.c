#include "front/parse.h"

#include "front/parser.h"
#include "ir/extents.h"

static Tensors choose_outputs(Parser *parser, Names names) {
  Context *context = parser->context;
  Tensors outputs = {0};
  Names defined = {0};
  FOR_EACH (binding, parser->outermost->bindings) {
    if (binding->tensor->input >= 0) continue;
    PUSH(context, defined, binding->name);
    bool is_result = binding->tensor->is_observed || !map_get(&parser->consumed, binding->tensor);
    if (!names.count && is_result) PUSH(context, outputs, binding->tensor);
  }
  FOR_EACH (name, names) {
    if (names_find(&defined, *name) < 0)
      fail(context, RICCI_ERROR_FORMULA, "the formula does not define the output '%s'.%s", *name,
           suggestion(context, *name, &defined));
    if (names.items + names_find(&names, *name) != name)
      fail(context, RICCI_ERROR_FORMULA, "the output '%s' is named twice", *name);
    PUSH(context, outputs, find_tensor(parser, *name));
  }
  const Definition *last =
      parser->definitions.count ? parser->definitions.items[parser->definitions.count - 1] : NULL;
  if (!outputs.count && last && last->is_function && !last->is_of_library)
    fail_at(context, last->body,
            "the formula defines nothing but functions: call one, or give a tensor square brackets, as in "
            "'%s[i] = ...'",
            last->name);
  if (!outputs.count)
    fail(context, RICCI_ERROR_FORMULA,
         "the formula defines nothing: write a statement such as 'y[i] = 2 * x[i]'");
  return outputs;
}

Program *parse_program(Context *context, const char *text, int base, Names outputs, RaggedInputs ragged,
                       Names complex_inputs) {
  Program *program = program_create(context, base);
  program->ragged = ragged;
  Scope scope = {0};
  Parser parser = {.context = context,
                   .program = program,
                   .graph = program->graph,
                   .base = base,
                   .scope = &scope,
                   .outermost = &scope};
  parser.token = tokenize(context, text);
  parse_block(&parser);
  if (parser.token->kind != TOKEN_END) fail_at(context, parser.token, "this '}' closes nothing");
  check_complex_uses(&parser, complex_inputs);
  program_set_outputs(program, choose_outputs(&parser, outputs.count ? outputs : parser.outputs));
  unify_extents(program);
  program_prune(program);
  // A copy works out the types of states, which were read before their statements.
  if (program->scan_count) program = program_copy(context, program, NULL, NULL);
  program->outputs_are_inferred = !outputs.count && !parser.outputs.count;
  return program;
}
