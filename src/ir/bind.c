#include "ir/bind.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
  const DLTensor *inputs;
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
static Arguments survey(Context *context, const Program *source, const DLTensor *inputs) {
  int count = source->inputs.count;
  Arguments arguments = {inputs, NEW(context, bool, count), NEW(context, int, count)};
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

static void take_layout(Context *context, Tensor *tensor, const DLTensor *given) {
  if (!dtype_from_dlpack(given->dtype, &tensor->dtype))
    fail(context, RICCI_ERROR_ARGUMENT,
         "'%s' holds %d-bit values of a type that is not supported: use float32, float64, int32, int64 or bool",
         tensor->name, given->dtype.bits);
  if (given->ndim < 0 || given->ndim > RICCI_MAX_RANK)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' has %d axes; the limit is %d", tensor->name, given->ndim,
         RICCI_MAX_RANK);
  if (tensor->rank != RANK_UNKNOWN && given->ndim != tensor->rank)
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' has %d %s (%s), but the formula gives it %d subscript%s",
         tensor->name, given->ndim, given->ndim == 1 ? "axis" : "axes",
         format_shape(context, given->shape, given->ndim), tensor->rank, tensor->rank == 1 ? "" : "s");
  tensor->rank = given->ndim;
  tensor->is_bound = true;
  for (int axis = 0; axis < given->ndim; axis++) {
    if (given->shape[axis] < 0) fail(context, RICCI_ERROR_ARGUMENT, "'%s' has a negative extent", tensor->name);
    tensor->shape[axis] = given->shape[axis];
    tensor->strides[axis] = dltensor_stride(given, axis);
  }
}

static void bind_input(Program *program, Tensor *tensor, void *state) {
  Context *context = program->graph->context;
  const Arguments *arguments = state;
  const DLTensor *given = &arguments->inputs[tensor->input];
  take_layout(context, tensor, given);
  if (tensor->rank < arguments->axes_asked_for[tensor->input])
    fail(context, RICCI_ERROR_ARGUMENT, "'%s' has no axis %d: its shape is %s", tensor->name,
         arguments->axes_asked_for[tensor->input] - 1 + program->base,
         format_shape(context, tensor->shape, tensor->rank));
  tensor->is_host_scalar = is_host_scalar(given);
  tensor->type = tensor->dtype <= DTYPE_F64 || tensor->must_be_real ? TYPE_REAL : TYPE_INT;
  if (tensor->must_be_real && tensor->dtype > DTYPE_F64 && !tensor->is_host_scalar)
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
  bool holds[2][2] = {{false}};
  FOR_EACH (input, program->inputs) {
    if ((*input)->dtype <= DTYPE_F64) holds[(*input)->is_host_scalar][(*input)->dtype] = true;
  }
  if (holds[0][DTYPE_F64]) return DTYPE_F64;
  return holds[0][DTYPE_F32] || holds[1][DTYPE_F32] ? DTYPE_F32 : DTYPE_F64;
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

static const char *describe_axis(const Program *program, const Axis *axis) {
  Context *context = program->graph->context;
  return format_string(context, "axis %d of '%s' has %" PRId64, axis->axis + program->base, axis->tensor,
                       extent_value(context, axis->extent, axis->tensor));
}

static void check_agreement(const Program *program, const Agreement *agreement) {
  Context *context = program->graph->context;
  const Axis *longest = agreement->axes.items;
  int64_t full = -1;
  FOR_EACH (axis, agreement->axes) {
    int64_t extent = extent_value(context, axis->extent, axis->tensor);
    if (extent > full) longest = axis;
    full = larger(full, extent);
  }
  int64_t shortened =
      agreement->limit ? smaller(full, extent_value(context, agreement->limit, agreement->index)) : full;
  FOR_EACH (axis, agreement->axes) {
    int64_t extent = extent_value(context, axis->extent, axis->tensor);
    if (extent == full || extent == shortened) continue;
    const char *first = describe_axis(program, axis < longest ? axis : longest);
    const char *second = describe_axis(program, axis < longest ? longest : axis);
    if (!agreement->index) fail(context, RICCI_ERROR_ARGUMENT, "extents disagree: %s, but %s", first, second);
    fail(context, RICCI_ERROR_ARGUMENT, "the extents of index '%s' disagree: %s, but %s", agreement->index,
         first, second);
  }
}

static void bind_output(Context *context, Tensor *tensor, const DLTensor *given) {
  Tensor expected = *tensor;
  tensor->rank = RANK_UNKNOWN;
  take_layout(context, tensor, given);
  const char *shape = format_shape(context, tensor->shape, tensor->rank);
  const char *expected_shape = format_shape(context, expected.shape, expected.rank);
  if (tensor->dtype != expected.dtype || !same_string(shape, expected_shape))
    fail(context, RICCI_ERROR_ARGUMENT, "the output '%s' is %s %s, but the memory given for it is %s %s",
         tensor->name, expected_shape, dtype_name(expected.dtype), shape, dtype_name(tensor->dtype));
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->strides[axis] == 0 && tensor->shape[axis] > 1 && tensor_elements(tensor) > 0)
      fail(context, RICCI_ERROR_ARGUMENT, "the memory given for '%s' is broadcast: its elements overlap",
           tensor->name);
}

BoundProgram bind_program(Context *context, const Program *source, const DLTensor *inputs,
                          const DLTensor *outputs) {
  Arguments arguments = survey(context, source, inputs);
  Program *program = program_copy(context, source, bind_input, &arguments);
  Dtype real = choose_real(program);
  FOR_EACH (agreement, program->agreements) {
    check_agreement(program, agreement);
  }
  FOR_EACH (statement, program->statements) {
    Tensor *tensor = statement->tensor;
    if (statement->accumulates) continue;
    for (int axis = 0; axis < tensor->rank; axis++) extent_value(context, tensor->extents[axis], tensor->name);
    tensor_lay_out(tensor, real);
    if (tensor->output < 0) continue;
    if (tensor_bytes(tensor) > 0x1p60)
      fail(context, RICCI_ERROR_MEMORY, "the output '%s' is too large for memory: %s takes %s", tensor->name,
           format_shape(context, tensor->shape, tensor->rank), format_bytes(context, tensor_bytes(tensor)));
    if (outputs) bind_output(context, tensor, &outputs[tensor->output]);
  }
  return (BoundProgram){program, real};
}

bool tensor_matches(const Tensor *tensor, const DLTensor *given) {
  Dtype dtype;
  if (given->ndim != tensor->rank || !dtype_from_dlpack(given->dtype, &dtype) || dtype != tensor->dtype)
    return false;
  bool empty = false, same_strides = true;
  for (int axis = 0; axis < given->ndim; axis++) {
    if (given->shape[axis] != tensor->shape[axis]) return false;
    empty |= given->shape[axis] == 0;
    same_strides &= given->shape[axis] == 1 || dltensor_stride(given, axis) == tensor->strides[axis];
  }
  if (tensor->input < 0) return empty || same_strides;
  if (is_host_scalar(given) != tensor->is_host_scalar) return false;
  if (tensor->known)
    return given->data && read_element(dltensor_data(given), dtype, 0).integer == tensor->value.integer;
  return empty || same_strides;
}
