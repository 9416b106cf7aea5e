// The shape that the other inputs ask of one, so that a single number can start all fits.
#include "base/map.h"
#include "base/stack.h"
#include "ricci/each.h"
#include "runtime/formula.h"

typedef struct {
  const ricci_formula *formula;
  const DLTensor *inputs;
  const ricci_rows *const *rows;
  int position;
  int64_t *shape;
  Map found; // for the size of an axis, its extent
} Request;

// -1 unless it is a constant, or the size of an axis that is given or has been found.
static int64_t extent_of(const Request *request, const Node *extent) {
  const int64_t *found = map_get(&request->found, extent);
  if (found) return *found;
  if (extent->op == OP_CONSTANT) return number_integer(extent->value);
  if (extent->op != OP_SIZE || extent->tensor->input < 0) return -1;
  const DLTensor *given = &request->inputs[extent->tensor->input];
  const ricci_rows *rows = request->rows ? request->rows[extent->tensor->input] : NULL;
  int levels = ricci_rows_levels(rows);
  if (given->ndim + levels != extent->tensor->rank) return -1;
  if (!rows || extent->tag > levels) return given->shape[extent->tag - levels];
  while (ricci_rows_outer(rows)) rows = ricci_rows_outer(rows);
  return extent->tag ? -1 : ricci_rows_count(rows);
}

// Gives whether it found one.
static bool tie(Context *context, Request *request, const Node *unknown, const Node *known) {
  if (unknown->op != OP_SIZE || extent_of(request, unknown) >= 0 || extent_of(request, known) < 0) return false;
  int64_t *extent = NEW(context, int64_t, 1);
  *extent = extent_of(request, known);
  map_put(context, &request->found, unknown, extent);
  return true;
}

static void find_shape(Context *context, void *argument) {
  Request *request = argument;
  if (!request->formula || !request->inputs || !ricci_formula_input_name(request->formula, request->position))
    fail(context, RICCI_ERROR_ARGUMENT, "a shape needs a formula, its inputs, and the position of one of them");
  Program *program =
      program_copy(context, program_for_call(context, request->formula, NULL, request->rows), NULL, NULL);
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    FOR_EACH (agreement, program->agreements) {
      FOR_EACH (axis, agreement->axes) {
        FOR_EACH (other, agreement->axes) {
          has_grown |= tie(context, request, axis->extent, other->extent);
        }
      }
    }
  }
  Tensor *input = program->inputs.items[request->position];
  for (int axis = 0; axis < input->rank; axis++) {
    request->shape[axis] = larger(extent_of(request, make_size(program->graph, input, axis)),
                                  extent_of(request, tensor_extent(program->graph, input, axis)));
    if (request->shape[axis] < 0)
      fail(context, RICCI_ERROR_ARGUMENT,
           "no other input tells the extent of axis %d of '%s': give it as an array", axis + program->base,
           input->name);
  }
}

ricci_status ricci_start_shape(const ricci_formula *formula, const DLTensor *inputs,
                               const ricci_rows *const *rows, int position, int64_t *shape,
                               ricci_error *error) {
  return run_deep_job(find_shape, &(Request){formula, inputs, rows, position, shape, {0}}, error);
}
