// What a name stands for.
#include "front/parser.h"

bool is_reserved(const char *name) {
  static const char *const words[] = {"pi", "inf", "end", "where", "if"};
  for (int i = 0; i < COUNT_OF(words); i++)
    if (same_string(name, words[i])) return true;
  return false;
}

static Tensor *find_in_scope(const Scope *scope, const char *name) {
  return name_map_get(&scope->by_name, name);
}

Tensor *find_tensor(const Parser *parser, const char *name) { return find_in_scope(parser->scope, name); }

Declaration *find_index(const Parser *parser, const char *name) {
  for (int i = parser->scope->hidden_indices; i < parser->visible.count; i++)
    if (same_string(parser->visible.items[i]->text.name->text, name)) return parser->visible.items[i];
  return NULL;
}

void bind_name(Parser *parser, Scope *scope, const char *name, Tensor *tensor) {
  PUSH(parser->context, scope->bindings, (Binding){name, tensor});
  if (!find_in_scope(scope, name)) name_map_put(parser->context, &scope->by_name, name, tensor);
}

// Private names give way to those that the user wrote.
static const char *claim_name(Parser *parser, const char *name) {
  Tensor *holder = program_find(parser->program, name);
  if (holder) program_rename(parser->program, holder, program_unused_name(parser->program, name));
  return name;
}

static void make_ragged(Parser *parser, Tensor *input, int levels) {
  Graph *graph = parser->graph;
  input->levels = levels;
  for (int axis = 1; axis <= levels; axis++) {
    input->axes[axis - 1] = make_index(graph, "axis", make_int(graph, 0), make_int(graph, 0));
    input->extents[axis] = make_row_size(graph, input, axis, input->axes);
  }
}

Tensor *tensor_to_read(Parser *parser, const Token *name) {
  if (is_reserved(name->text)) fail_at(parser->context, name, "'%s' cannot stand here", name->text);
  Tensor *tensor = find_tensor(parser, name->text);
  if (!tensor) tensor = find_in_scope(parser->outermost, name->text);
  if (!tensor) {
    tensor = program_add_tensor(parser->program, claim_name(parser, name->text), TYPE_OPEN, RANK_UNKNOWN);
    program_add_input(parser->program, tensor);
    make_ragged(parser, tensor, program_levels_of(parser->program, name->text));
  }
  if (!find_in_scope(parser->outermost, name->text) && !find_tensor(parser, name->text))
    bind_name(parser, parser->outermost, name->text, tensor);
  return tensor;
}

void require_new_name(Parser *parser, const Token *name) {
  const Tensor *tensor = find_tensor(parser, name->text);
  if (is_reserved(name->text))
    fail_at(parser->context, name, "'%s' is a word of the notation: choose another name", name->text);
  if (tensor && tensor->input >= 0)
    fail_at(parser->context, name, "'%s' is read before it is defined, which makes it an input", name->text);
  if (tensor || find_value(parser, name->text))
    fail_at(parser->context, name, "'%s' is defined twice; '+=' adds into a tensor", name->text);
}

const char *name_to_define(Parser *parser, const Token *name) {
  const Scope *scope = parser->scope;
  require_new_name(parser, name);
  if (!scope->prefix) return claim_name(parser, name->text);
  return program_unused_name(parser->program,
                             format_string(parser->context, "%s_%s", scope->prefix, name->text));
}
