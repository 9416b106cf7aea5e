// A complex input or output gains a last axis of 2, as it lies in memory. Any other complex tensor becomes two,
// so that its parts are contiguous:
//
//   y[i] = conj(z[i])   becomes   y_re[i] = z[i,0]
//                                 y_im[i] = -z[i,1]
//                                 y[i,part] = ifelse(part == 0, y_re[i], y_im[i])
//
// The gradient by such an input is then the one by its real part plus i times the one by its imaginary part.
#include "transform/complex_pairs.h"

#include "ir/complex.h"
#include "transform/algebra.h"
#include "transform/complex_arithmetic.h"

typedef struct {
  Program *program;
  Graph *graph;
  ComplexTypes types;
  Map imaginary; // for a defined tensor, which becomes its own real part
  Map parts;     // of nodes
  Rewriter real; // for values that are not complex
} Splitter;

static Parts parts_of(Splitter *splitter, Node *node);

static Parts parts_of_read(Splitter *splitter, Node *read) {
  Graph *graph = splitter->graph;
  Nodes subscripts = {0};
  for (int axis = 0; axis < read->count; axis++)
    PUSH(graph->context, subscripts, rewrite(&splitter->real, read->args[axis]));
  Tensor *tensor = read->tensor;
  if (tensor->input < 0)
    return (Parts){load_at(graph, tensor, subscripts),
                   load_at(graph, map_get(&splitter->imaginary, tensor), subscripts)};
  return (Parts){load_at(graph, tensor, nodes_with(graph->context, subscripts, make_int(graph, 0))),
                 load_at(graph, tensor, nodes_with(graph->context, subscripts, make_int(graph, 1)))};
}

static Parts split_node(Splitter *splitter, Node *node) {
  Graph *graph = splitter->graph;
  if (node->op == OP_LOAD) return parts_of_read(splitter, node);
  if (op_is_reducer(node->op)) {
    Node *index = make_index(graph, node->name, rewrite(&splitter->real, node->args[ARG_LOW]),
                             rewrite(&splitter->real, node->args[ARG_HIGH]));
    return complex_reduction(graph, node->op, index, parts_of(splitter, reducer_body_at(graph, node, index)));
  }
  Parts operands[3] = {0};
  for (int i = 0; i < node->count; i++) {
    operands[i] = parts_of(splitter, node->args[i]);
    bool is_condition = node->op == OP_IFELSE && i == 0;
    if (is_condition || !operands[i].re) continue;
    if (node->op == OP_COMPLEX && is_constant(operands[i].re, 0))
      operands[i].re = NULL;
    else if (operands[i].re->type != TYPE_REAL)
      operands[i].re = real_or_zero(graph, operands[i].re);
  }
  return complex_operation(graph, node->op, operands);
}

static Parts parts_of(Splitter *splitter, Node *node) {
  if (!is_complex_value(&splitter->types, node)) return (Parts){rewrite(&splitter->real, node), NULL};
  Parts *parts = map_get(&splitter->parts, node);
  if (parts) return *parts;
  parts = NEW(splitter->graph->context, Parts, 1);
  *parts = split_node(splitter, node);
  map_put(splitter->graph->context, &splitter->parts, node, parts);
  return *parts;
}

static Node *in_real_terms(Rewriter *rewriter, Node *node) {
  Splitter *splitter = rewriter->state;
  Graph *graph = rewriter->graph;
  // The square of a size needs no root, and is smooth at 0.
  if (node->op == OP_POW && node->args[0]->op == OP_ABS && is_constant(node->args[1], 2) &&
      is_complex_value(&splitter->types, node->args[0]->args[0])) {
    Parts z = parts_of(splitter, node->args[0]->args[0]);
    return make_binary(graph, OP_ADD, make_binary(graph, OP_POW, real_or_zero(graph, z.re), node->args[1]),
                       make_binary(graph, OP_POW, real_or_zero(graph, z.im), node->args[1]));
  }
  bool needs_parts = op_is_for_complex(node->op);
  for (int i = 0; i < node->count; i++) needs_parts |= is_complex_value(&splitter->types, node->args[i]);
  return needs_parts ? split_node(splitter, node).re : rewrite_arguments(rewriter, node);
}

static void add_axis_of_parts(Graph *graph, Tensor *tensor) {
  tensor->is_complex = true;
  if (tensor->rank == RANK_UNKNOWN) return;
  if (tensor->rank == RICCI_MAX_RANK)
    fail(graph->context, RICCI_ERROR_ARGUMENT, "'%s' is complex, and so has at most %d axes", tensor->name,
         RICCI_MAX_RANK - 1);
  tensor->extents[tensor->rank++] = make_int(graph, 2);
}

static const char *part_name(const Program *program, const char *name, const char *part) {
  return program_unused_name(program, format_string(program->graph->context, "%s_%s", name, part));
}

static void split_tensor(Splitter *splitter, Tensor *tensor) {
  Program *program = splitter->program;
  const char *name = tensor->name;
  tensor->type = TYPE_REAL;
  Tensor *imaginary = program_add_tensor(program, part_name(program, name, "im"), TYPE_REAL, tensor->rank);
  const char *own_name = imaginary->name;
  *imaginary = *tensor;
  imaginary->name = own_name;
  imaginary->output = -1;
  imaginary->is_observed = false;
  map_put(splitter->graph->context, &splitter->imaginary, tensor, imaginary);
  program_rename(program, tensor, part_name(program, name, "re"));
}

static void add_part(Splitter *splitter, Statements *statements, Statement statement, Tensor *tensor,
                     Node *value) {
  if (!value && statement.accumulates) return;
  statement.tensor = tensor;
  statement.value = real_or_zero(splitter->graph, value);
  PUSH(splitter->graph->context, *statements,
       rewrite_statement(&(Rewriter){.graph = splitter->graph}, &statement));
}

static void split_statement(Splitter *splitter, Statements *statements, Statement statement) {
  Tensor *imaginary = map_get(&splitter->imaginary, statement.tensor);
  Node *value = statement.value;
  if (imaginary) statement.value = NULL;
  statement = rewrite_statement(&splitter->real, &statement);
  if (!imaginary) {
    PUSH(splitter->graph->context, *statements, statement);
    return;
  }
  Parts parts = parts_of(splitter, value);
  add_part(splitter, statements, statement, statement.tensor, parts.re);
  add_part(splitter, statements, statement, imaginary, parts.im);
}

static Tensor *interleaved(Splitter *splitter, Tensor *real, const char *name) {
  Graph *graph = splitter->graph;
  Nodes indices = indices_of_axes(graph, real);
  FOR_EACH (statement, splitter->program->statements) {
    for (int axis = 0; statement->tensor == real && !statement->accumulates && axis < real->rank; axis++)
      indices.items[axis]->name = statement->indices.items[axis]->name;
  }
  Node *part = make_index(graph, "part", make_int(graph, 0), make_int(graph, 2));
  Node *value = make_ifelse(graph, make_binary(graph, OP_EQ, part, part->low), load_at(graph, real, indices),
                            load_at(graph, map_get(&splitter->imaginary, real), indices));
  Statement statement = make_definition(splitter->program, name, indices, value);
  add_axis_of_parts(graph, statement.tensor);
  statement.indices = statement.subscripts = nodes_with(graph->context, indices, part);
  statement.tensor->is_observed = real->is_observed;
  real->is_observed = false;
  PUSH(graph->context, splitter->program->statements, statement);
  return statement.tensor;
}

static void split_extents(Splitter *splitter) {
  FOR_EACH (tensor, splitter->program->tensors) {
    for (int axis = 0; axis < (*tensor)->rank; axis++)
      (*tensor)->extents[axis] = rewrite(&splitter->real, (*tensor)->extents[axis]);
  }
  FOR_EACH (agreement, splitter->program->agreements) {
    agreement->limit = rewrite(&splitter->real, agreement->limit);
    FOR_EACH (axis, agreement->axes) {
      axis->extent = rewrite(&splitter->real, axis->extent);
    }
  }
}

Program *split_complex(Program *written, Names inputs) {
  Context *context = written->graph->context;
  if (!find_complex_types(written, inputs).has_any) return written;
  Program *program = program_copy(context, written, NULL, NULL);
  Splitter splitter = {program, program->graph, find_complex_types(program, inputs), {0}, {0}, {0}};
  splitter.real = (Rewriter){program->graph, in_real_terms, &splitter, {0}};
  for (int i = 0, count = program->tensors.count; i < count; i++) {
    Tensor *tensor = program->tensors.items[i];
    if (!map_get(&splitter.types.tensors, tensor)) continue;
    if (tensor->input < 0) {
      split_tensor(&splitter, tensor);
    } else {
      tensor->type = TYPE_REAL;
      add_axis_of_parts(program->graph, tensor);
    }
  }
  // Agreements keep the indices that they have, so they come before the statements.
  split_extents(&splitter);
  Statements statements = {0};
  FOR_EACH (statement, program->statements) {
    splitter.real.done = splitter.parts = (Map){0};
    split_statement(&splitter, &statements, *statement);
  }
  program->statements = statements;
  Tensors outputs = {0};
  FOR_EACH (output, written->outputs) {
    Tensor *own = program->outputs.items[(*output)->output];
    PUSH(context, outputs,
         map_get(&splitter.imaginary, own) ? interleaved(&splitter, own, (*output)->name) : own);
  }
  program_set_outputs(program, outputs);
  program_prune(program);
  // A copy works out the types, and which scalars are known.
  program = program_copy(context, program, NULL, NULL);
  program->outputs_are_inferred = written->outputs_are_inferred;
  return program;
}

// ---- The way back ----

static Node *with_complex_reads(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  if (original->op == OP_SIZE && original->tensor->is_complex && original->tag == original->tensor->rank)
    return make_int(graph, 2);
  Node *node = rewrite_arguments(rewriter, original);
  if (node->op == OP_IFELSE && node->args[0]->known)
    return node->args[number_real(node->args[0]->value) ? 1 : 2];
  if (node->op != OP_LOAD || !node->tensor->is_complex) return node;
  Node *read = make_load(graph, node->tensor, node->args, node->count - 1), *part = node->args[node->count - 1];
  if (part->known) return make_unary(graph, number_real(part->value) ? OP_IMAG : OP_REAL, read);
  return make_ifelse(graph, make_binary(graph, OP_EQ, part, make_int(graph, 0)),
                     make_unary(graph, OP_REAL, read), make_unary(graph, OP_IMAG, read));
}

static void join_target(Graph *graph, Statement *statement) {
  Node *part = statement->subscripts.items[statement->subscripts.count - 1], *values[2];
  statement->subscripts = (Nodes){statement->subscripts.items, statement->subscripts.count - 1, 0};
  for (int n = 0; n < 2; n++) {
    Node *own = make_int(graph, n);
    values[n] = statement->accumulates ? make_ifelse(graph, make_binary(graph, OP_EQ, part, own),
                                                     statement->value, make_int(graph, 0))
                                       : substitute_one(graph, statement->value, part, own);
  }
  if (!statement->accumulates) statement->indices = statement->subscripts;
  statement->value = make_op(graph, OP_COMPLEX, values);
}

void join_complex(Program *program) {
  bool has_any = false;
  FOR_EACH (item, program->tensors) {
    Tensor *tensor = *item;
    has_any |= tensor->is_complex;
    tensor->rank = written_rank(tensor);
  }
  for (int i = 0; has_any && i < program->statements.count; i++) {
    Statement *statement = &program->statements.items[i];
    if (statement->tensor->is_complex) join_target(program->graph, statement);
    *statement = rewrite_statement(&(Rewriter){program->graph, with_complex_reads, NULL, {0}}, statement);
  }
}
