#include "ir/bind.h"

#include <inttypes.h>
#include <math.h>

#include "ir/rows.h"

typedef struct {
  const DLTensor *inputs;
  Rows *const *rows;
  bool *shapes_depend_on; // for each input
  int *axes_asked_for;    // for each input: one more than the highest axis whose size is read
} Arguments;

bool is_host_scalar(const DLTensor *tensor) {
  return tensor->ndim == 0 && tensor->device.device_type != kDLCUDA;
}

static void mark_scalars(Context *context, Node *root, Map *marked) {
  Nodes nodes = nodes_under(context, root);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && (*node)->count == 0) map_visit(context, marked, (*node)->tensor);
  }
}

static void note_sizes(Arguments *arguments, Nodes nodes) {
  FOR_EACH (item, nodes) {
    if ((*item)->op != OP_SIZE) continue;
    int *asked = &arguments->axes_asked_for[(*item)->tensor->input];
    *asked = (int)larger(*asked, (*item)->tag + 1);
  }
}

// Finds the scalar inputs that extents are made of. A plan is made for their values.
static Arguments survey(Context *context, const Program *source, const DLTensor *inputs, Rows *const *rows) {
  int count = source->inputs.count;
  Arguments arguments = {inputs, rows, NEW(context, bool, count), NEW(context, int, count)};
  Map marked = {0};
  FOR_EACH (agreement, source->agreements) {
    mark_scalars(context, agreement->limit, &marked);
    FOR_EACH (axis, agreement->axes) {
      mark_scalars(context, axis->extent, &marked);
    }
  }
  for (int i = source->statements.count - 1; i >= 0; i--) {
    const Statement *statement = &source->statements.items[i];
    note_sizes(&arguments, statement_nodes(context, statement));
    FOR_EACH (index, statement->indices) {
      mark_scalars(context, (*index)->high, &marked);
    }
    if (map_get(&marked, statement->tensor)) mark_scalars(context, statement->value, &marked);
  }
  for (int i = 0; i < count; i++) arguments.shapes_depend_on[i] = map_get(&marked, source->inputs.items[i]);
  return arguments;
}

// A solver passes its own vectors for complex tensors, as reals that have the last axis already.
static bool lacks_last_axis(const Tensor *tensor, const DLTensor *given) {
  bool has_it = given->dtype.code != kDLComplex && given->ndim > 0 &&
                given->ndim + tensor->levels == tensor->rank && given->shape[given->ndim - 1] == 2;
  return tensor->is_complex && !has_it && given->ndim >= 0 && given->ndim <= RICCI_MAX_RANK;
}

static void take_layout(Context *context, Tensor *tensor, const DLTensor *given) {
  if (given->dtype.code == kDLComplex && !tensor->is_complex && part_type(given->dtype).code != kDLComplex)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' is complex, but what it belongs to in the formula is real",
         tensor->name);
  PairAxes axes;
  int added = lacks_last_axis(tensor, given);
  const DLTensor pairs = added ? as_pairs(given, &axes) : *given;
  given = &pairs;
  if (!dtype_from_dlpack(given->dtype, &tensor->dtype))
    fail(context, RICCI_ERROR_ARGUMENT,
         "'%s' holds %d-bit values of a type that is not supported: use " DTYPE_NAMES, tensor->name,
         given->dtype.bits);
  int levels = tensor->levels, rank = given->ndim + levels;
  if (given->ndim < 0 || rank > RICCI_MAX_RANK)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' has %d axes; the limit is %d", tensor->name, rank - added,
         RICCI_MAX_RANK - added);
  if (tensor->rank != RANK_UNKNOWN && rank != tensor->rank)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' has %d %s (%s%s), but the formula gives it %d subscript%s",
         tensor->name, rank - added, rank - added == 1 ? "axis" : "axes", levels ? "ragged, packed as " : "",
         format_shape(context, given->shape, given->ndim - added), written_rank(tensor),
         written_rank(tensor) == 1 ? "" : "s");
  tensor->rank = rank;
  tensor->is_bound = true;
  for (int axis = 0; axis < given->ndim; axis++) {
    if (given->shape[axis] < 0) fail(context, RICCI_ERROR_ARGUMENT, "'%s' has a negative extent", tensor->name);
    tensor->shape[levels + axis] = given->shape[axis];
    tensor->strides[levels + axis] = dltensor_stride(given, axis);
  }
}

static void take_rows(Context *context, Tensor *tensor, Rows *rows, const DLTensor *given) {
  if (tensor->levels != (rows ? rows->level : 0))
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' was expected to have %d ragged levels", tensor->name,
         tensor->levels);
  tensor->rows = rows;
  if (rows && (given->ndim < 1 || given->shape[0] != rows_total(rows)))
    fail(context, RICCI_ERROR_ARGUMENT, "the offsets of '%s' end at %" PRId64 ", but its values are %s",
         tensor->name, rows_total(rows), format_shape(context, given->shape, given->ndim));
  for (; rows; rows = rows->outer) {
    tensor->shape[rows->level] = rows->longest;
    tensor->shape[0] = rows->count;
  }
}

static void bind_input(Program *program, Tensor *tensor, void *state) {
  Context *context = program->graph->context;
  const Arguments *arguments = state;
  const DLTensor *given = &arguments->inputs[tensor->input];
  tensor->is_complex |= tensor->rank == RANK_UNKNOWN && given->dtype.code == kDLComplex;
  take_layout(context, tensor, given);
  take_rows(context, tensor, arguments->rows ? arguments->rows[tensor->input] : NULL, given);
  for (int i = tensor->input - 1; i >= 0 && tensor->rows; i--)
    if (rows_equal(program->inputs.items[i]->rows, tensor->rows)) tensor->rows_like = program->inputs.items[i];
  if (tensor->rank < arguments->axes_asked_for[tensor->input])
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' has no axis %d: its shape is %s", tensor->name,
         arguments->axes_asked_for[tensor->input] - 1 + program->base,
         format_shape(context, tensor->shape, tensor->rank));
  tensor->is_host_scalar = is_host_scalar(given);
  tensor->type = is_real_dtype(tensor->dtype) || tensor->must_be_real ? TYPE_REAL : TYPE_INT;
  if (tensor->must_be_real && !is_real_dtype(tensor->dtype) && !tensor->is_host_scalar)
    fail(context, RICCI_ERROR_ARGUMENT,
         "'%s' holds %s, and integers have no derivative: convert it to float32 or float64", tensor->name,
         dtype_name(tensor->dtype));
  if (!arguments->shapes_depend_on[tensor->input]) return;
  if (!tensor->is_host_scalar || !given->data)
    fail(context, RICCI_ERROR_ARGUMENT, "a shape depends on '%s', so it must be a number on the CPU",
         tensor->name);
  tensor->known = true;
  tensor->value = read_element(dltensor_data(given), tensor->dtype, 0);
}

// Host scalars never widen a call, and decide only if no other input is real.
static Dtype choose_real(const Program *program) {
  bool holds_narrower = false;
  FOR_EACH (input, program->inputs) {
    if ((*input)->dtype == DTYPE_F64 && !(*input)->is_host_scalar) return DTYPE_F64;
    holds_narrower |= is_real_dtype((*input)->dtype) && (*input)->dtype != DTYPE_F64;
  }
  return holds_narrower ? DTYPE_F32 : DTYPE_F64;
}

// A real tensor that stands for a complex one has no imaginary part to read, and each part of a number on the
// CPU is an argument of its own.
static Node *with_fixed_parts(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original), *subscripts[RICCI_MAX_RANK], *parts[2];
  Tensor *tensor = node->tensor;
  if (node->op != OP_LOAD || !map_get(rewriter->state, tensor)) return node;
  int last = node->count - 1;
  for (int axis = 0; axis < last; axis++) subscripts[axis] = node->args[axis];
  for (int n = 0; n < 2; n++) {
    subscripts[last] = make_int(graph, n);
    parts[n] =
        n && !tensor->strides[last] ? make_real(graph, 0) : make_load(graph, tensor, subscripts, node->count);
  }
  Node *is_real = make_binary(graph, OP_EQ, node->args[last], make_int(graph, 0));
  return is_real->known ? parts[!is_real->value.integer] : make_ifelse(graph, is_real, parts[0], parts[1]);
}

static void fix_parts(Program *program) {
  Map inputs = {0};
  FOR_EACH (item, program->inputs) {
    const Tensor *input = *item;
    if (input->is_complex && (input->is_host_scalar || !input->strides[input->rank - 1]))
      map_visit(program->graph->context, &inputs, input);
  }
  for (int i = 0; inputs.count && i < program->statements.count; i++)
    program->statements.items[i] = rewrite_statement(
        &(Rewriter){program->graph, with_fixed_parts, &inputs, {0}}, &program->statements.items[i]);
}

static int64_t extent_value(Context *context, const Node *extent, const char *name) {
  if (!extent->known)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the extent of '%s' depends on the elements of a tensor: pass it as a number of its own", name);
  double value = number_real(extent->value);
  if (value != floor(value))
    fail(context, RICCI_ERROR_ARGUMENT, "the extent of '%s' is %g, which is not a whole number", name, value);
  return larger(0, number_integer(extent->value));
}

bool varies_by_row(const Agreement *agreement) {
  bool varies = agreement->limit && agreement->limit->free.count;
  FOR_EACH (axis, agreement->axes) {
    varies |= axis->extent->free.count > 0;
  }
  return varies;
}

static int64_t as_extent(Number number) { return larger(0, number_integer(number)); }

bool extents_agree(const Number *extents, int count, const Number *limit, int *first, int *second) {
  int longest = 0;
  for (int i = 1; i < count; i++)
    if (as_extent(extents[i]) > as_extent(extents[longest])) longest = i;
  int64_t full = as_extent(extents[longest]), shortened = limit ? smaller(full, as_extent(*limit)) : full;
  for (int i = 0; i < count; i++) {
    *first = (int)smaller(i, longest);
    *second = (int)larger(i, longest);
    if (as_extent(extents[i]) != full && as_extent(extents[i]) != shortened) return false;
  }
  return true;
}

void reject_extents(Context *context, const Program *program, const Agreement *agreement, const Number *extents,
                    int first, int second, const char *row) {
  const Axis *a = &agreement->axes.items[first], *b = &agreement->axes.items[second];
  fail(context, RICCI_ERROR_ARGUMENT,
       "%s disagree%s: axis %d of '%s' has %" PRId64 ", but axis %d of '%s' has %" PRId64,
       agreement->index ? format_string(context, "the extents of index '%s'", agreement->index) : "extents",
       row, a->axis + program->base, a->tensor, as_extent(extents[first]), b->axis + program->base, b->tensor,
       as_extent(extents[second]));
}

static void check_agreement(const Program *program, const Agreement *agreement) {
  Context *context = program->graph->context;
  int count = agreement->axes.count, first, second;
  Number *extents = NEW(context, Number, count + 1);
  for (int i = 0; i < count; i++)
    extents[i] =
        integer_number(extent_value(context, agreement->axes.items[i].extent, agreement->axes.items[i].tensor));
  if (agreement->limit)
    extents[count] = integer_number(extent_value(context, agreement->limit, agreement->index));
  if (!extents_agree(extents, count, agreement->limit ? &extents[count] : NULL, &first, &second))
    reject_extents(context, program, agreement, extents, first, second, "");
}

static const char *written_type(const Tensor *tensor) {
  return dtype_name(!tensor->is_complex ? tensor->dtype : tensor->dtype == DTYPE_F32 ? DTYPE_C64 : DTYPE_C128);
}

static void bind_output(Context *context, Tensor *tensor, const DLTensor *given) {
  Tensor expected = packed_view(tensor), taken = expected;
  if (given->dtype.code != kDLComplex && lacks_last_axis(&expected, given))
    fail(context, RICCI_ERROR_ARGUMENT, "the output '%s' is complex, but the memory given for it is not",
         tensor->name);
  taken.rank = RANK_UNKNOWN;
  taken.is_complex &= given->dtype.code == kDLComplex;
  take_layout(context, &taken, given);
  const char *shape = format_shape(context, taken.shape, taken.rank - expected.is_complex);
  const char *expected_shape = format_shape(context, expected.shape, written_rank(&expected));
  if (taken.dtype != expected.dtype || !same_string(shape, expected_shape))
    fail(context, RICCI_ERROR_ARGUMENT, "the output '%s' is %s %s, but the memory given for it is %s %s",
         tensor->name, expected_shape, written_type(&expected), shape, written_type(&taken));
  if (overlaps_itself(context, &taken))
    fail(context, RICCI_ERROR_ARGUMENT,
         "the memory given for '%s' is broadcast or a sliding window: its elements overlap", tensor->name);
  for (int axis = 0; axis < taken.rank; axis++) tensor->strides[tensor->levels + axis] = taken.strides[axis];
}

BoundProgram bind_inputs(Context *context, const Program *source, const DLTensor *inputs, Rows *const *rows,
                         bool needs_float64) {
  Arguments arguments = survey(context, source, inputs, rows);
  Program *program = program_copy(context, source, bind_input, &arguments);
  fix_parts(program);
  Dtype real = needs_float64 ? DTYPE_F64 : choose_real(program);
  FOR_EACH (agreement, program->agreements) {
    if (!varies_by_row(agreement)) check_agreement(program, agreement);
  }
  FOR_EACH (statement, program->statements) {
    Tensor *tensor = statement->tensor;
    if (statement->accumulates) continue;
    for (int axis = 0; axis < tensor->rank; axis++)
      if (!tensor->extents[axis]->free.count) extent_value(context, tensor->extents[axis], tensor->name);
    if (!tensor->levels) tensor_lay_out(tensor, real);
  }
  return (BoundProgram){program, real};
}

void bind_outputs(Program *program, const DLTensor *outputs) {
  Context *context = program->graph->context;
  FOR_EACH (item, program->outputs) {
    Tensor *tensor = *item, view = packed_view(tensor);
    if (tensor_bytes(tensor) > 0x1p60)
      fail(context, RICCI_ERROR_MEMORY, "the output '%s' is too large for memory: %s takes %s", tensor->name,
           format_shape(context, view.shape, view.rank), format_bytes(context, tensor_bytes(tensor)));
    if (outputs) bind_output(context, tensor, &outputs[tensor->output]);
  }
}

BoundProgram bind_program(Context *context, const Program *source, const DLTensor *inputs,
                          const DLTensor *outputs) {
  FOR_EACH (tensor, source->tensors) {
    if ((*tensor)->levels) fail(context, RICCI_ERROR_ARGUMENT, "'%s' cannot be ragged here", (*tensor)->name);
  }
  BoundProgram bound = bind_inputs(context, source, inputs, NULL, false);
  bind_outputs(bound.program, outputs);
  return bound;
}

bool tensor_matches(const Tensor *tensor, const DLTensor *given) {
  if (tensor->input >= 0 && is_host_scalar(given) != tensor->is_host_scalar) return false;
  PairAxes axes;
  const DLTensor pairs = lacks_last_axis(tensor, given) ? as_pairs(given, &axes) : *given;
  given = &pairs;
  Dtype dtype;
  if (given->ndim != tensor->rank || !dtype_from_dlpack(given->dtype, &dtype) || dtype != tensor->dtype)
    return false;
  bool empty = false, same_strides = true;
  for (int axis = 0; axis < given->ndim; axis++) {
    if (given->shape[axis] != tensor->shape[axis]) return false;
    empty |= given->shape[axis] == 0;
    same_strides &= given->shape[axis] == 1 || dltensor_stride(given, axis) == tensor->strides[axis];
  }
  if (tensor->input >= 0 && tensor->known)
    return given->data && read_element(dltensor_data(given), dtype, 0).integer == tensor->value.integer;
  return empty || same_strides;
}
