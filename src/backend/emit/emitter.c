#include "backend/emit/emitter.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "backend/emit/bulk.h"

// A C compiler is slow to find registers for more. The others are read where they are used.
enum { MAX_COPIED_ARGUMENTS = 48 };

void open_scope(Emitter *emitter) {
  Scope *scope = NEW(emitter->context, Scope, 1), *outer = emitter->scope;
  *scope =
      (Scope){.outer = outer, .code = {.context = emitter->context}, .in_reducer = outer && outer->in_reducer};
  emitter->scope = scope;
}

const char *close_scope(Emitter *emitter) {
  Scope *scope = emitter->scope;
  emitter->scope = scope->outer;
  return text_string(&scope->code);
}

void emit_line(Emitter *emitter, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_add_list(&emitter->scope->code, format, arguments);
  va_end(arguments);
  text_add(&emitter->scope->code, "\n");
}

void emit_block(Emitter *emitter, const char *head, const char *body) {
  emit_line(emitter, "%s {", head);
  for (size_t length; *body; body += length + 1) {
    length = strcspn(body, "\n");
    emit_line(emitter, "  %.*s", (int)length, body);
  }
  emit_line(emitter, "}");
}

const char *fresh_name(Emitter *emitter, const char *stem) {
  return format_string(emitter->context, "%s%d", stem, emitter->name_count++);
}

const char *type_name(Type type, bool vector) {
  if (type == TYPE_BOOL) return vector ? "vbool" : "int";
  return type == TYPE_INT ? (vector ? "vint" : "whole") : (vector ? "vreal" : "real");
}

void give_name(Emitter *emitter, const Node *node, const char *code) {
  map_put(emitter->context, &emitter->scope->names, node, (void *)code);
}

void bind_leaf(Emitter *emitter, Node *leaf, const char *code, bool vector) {
  PUSH(emitter->context, emitter->scope->bound, leaf);
  give_name(emitter, leaf, code);
  map_put(emitter->context, &emitter->vectors, leaf, vector ? leaf : NULL);
  map_put(emitter->context, &emitter->lanes, leaf, NULL);
}

Node *bind_variable(Emitter *emitter, const char *code, Type type, bool vector) {
  Node *variable = make_variable(emitter->graph, code, type);
  bind_leaf(emitter, variable, code, vector);
  return variable;
}

void bind_lanes(Emitter *emitter, Node *index, const char *first, const char *count) {
  Lanes *lanes = NEW(emitter->context, Lanes, 1);
  *lanes = (Lanes){bind_variable(emitter, first, TYPE_INT, false), count};
  bind_leaf(emitter, index, format_string(emitter->context, "v_positions(%s, %s)", first, count), true);
  map_put(emitter->context, &emitter->lanes, index, lanes);
}

bool is_vector(const Emitter *emitter, const Node *node) {
  FOR_EACH (leaf, node->free) {
    if (map_get(&emitter->vectors, *leaf)) return true;
  }
  return false;
}

Scope *home_scope(const Emitter *emitter, const Node *node) {
  Scope *scope = emitter->scope;
  for (; scope->outer; scope = scope->outer) {
    FOR_EACH (leaf, scope->bound) {
      if (depends_on(node, *leaf)) return scope;
    }
  }
  return scope;
}

const char *find_name(const Emitter *emitter, const Node *node) {
  const char *name = NULL;
  for (const Scope *scope = emitter->scope; scope && !name; scope = scope->outer)
    name = map_get(&scope->names, node);
  return name;
}

const char *element_type(const Tensor *tensor) {
  static const char *const elements[] = {
      [DTYPE_F32] = "float", [DTYPE_F16] = "float16", [DTYPE_BF16] = "bfloat16",     [DTYPE_F64] = "double",
      [DTYPE_I32] = "int",   [DTYPE_I64] = "whole",   [DTYPE_BOOL] = "unsigned char"};
  return elements[tensor->dtype];
}

static const char *field_type(Emitter *emitter, Argument argument) {
  if (argument.node) return argument.node->type == TYPE_REAL ? "WORD real " : "whole ";
  if (!argument.tensor) return "whole *";
  return format_string(emitter->context, "%s%s *", argument.tensor->input >= 0 ? "const " : "",
                       element_type(argument.tensor));
}

const char *argument_field(Emitter *emitter, Argument argument) {
  const void *key = argument.node     ? (const void *)argument.node
                    : argument.tensor ? (const void *)argument.tensor
                                      : emitter;
  const char *field = map_get(&emitter->fields, key);
  if (field) return field;
  int number = emitter->arguments.count;
  bool is_copied = number < MAX_COPIED_ARGUMENTS || !has_vectors(emitter) || !is_one_function(emitter->kernel);
  const char *name = format_string(emitter->context, "%c%d", argument.node ? 'n' : 'p', number);
  field = format_string(emitter->context, "%s%s", is_copied ? "a." : "arguments->", name);
  text_add(&emitter->declarations, "  %s%s;\n", field_type(emitter, argument), name);
  PUSH(emitter->context, emitter->arguments, argument);
  map_put(emitter->context, &emitter->fields, key, (void *)field);
  return field;
}

const char *emit_parameter(Emitter *emitter, int64_t value) {
  return emit_value(emitter, make_parameter(emitter->graph, value));
}

const char *emit_count(Emitter *emitter, Nodes indices) {
  Node *count = make_parameter(emitter->graph, 1);
  FOR_EACH (index, indices) {
    count = make_binary(emitter->graph, OP_MUL, count, (*index)->high);
  }
  return emit_value(emitter, count);
}
