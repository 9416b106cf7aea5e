#include "runtime/reuse.h"

#include "ricci/rows.h"
#include "runtime/devices.h"
#include "transform/rows.h"

struct Reuse {
  const Program *program; // for its rows
  Tensors inputs, results;
  ricci_plan_options options;
  DLDevice device;
  bool chose_layouts, needs_float64;
};

static bool needs_no_check(const Agreement *agreement) {
  const Node *first = agreement->axes.items[0].extent;
  FOR_EACH (axis, agreement->axes) {
    const Node *extent = axis->extent;
    if (extent->op != OP_ROW_SIZE || extent->tensor->rows != first->tensor->rows ||
        extent->args[0] != first->args[0])
      return false;
  }
  return true;
}

void describe_reuse(Context *context, Compiled *compiled, const CompileRequest *request, const Program *bound) {
  if (bound->any_value) return; // padded scans are measured anew for each call
  FOR_EACH (rows, bound->rows) {
    if ((*rows)->level > 1 || (*rows)->model->input < 0 || !(*rows)->capacity) return;
  }
  FOR_EACH (agreement, bound->agreements) {
    if (varies_by_row(agreement) && !needs_no_check(agreement)) return;
  }
  compiled->reuse = NEW(context, Reuse, 1);
  *compiled->reuse = (Reuse){bound,
                             packed_views(context, bound->inputs),
                             packed_views(context, bound->outputs),
                             *request->options,
                             request->device,
                             !request->call->outputs,
                             request->call->types.needs_float64};
}

static bool has_same_options(const Reuse *reuse, const CompileRequest *request) {
  const ricci_plan_options *a = &reuse->options, *b = request->options;
  return same_device(reuse->device, request->device) && a->threads == b->threads &&
         a->deterministic == b->deterministic && a->workspace_limit == b->workspace_limit &&
         a->cuda_architecture == b->cuda_architecture && a->column_major == b->column_major &&
         (request->call->outputs || reuse->chose_layouts);
}

static bool has_same_types(const Compiled *compiled, const ResultTypes *types) {
  FOR_EACH (result, compiled->reuse->results) {
    if ((*result)->dtype != result_dtype(types, *result, compiled->schedule->real)) return false;
  }
  return compiled->reuse->needs_float64 == types->needs_float64 &&
         compiled->schedule->operands == types->operands;
}

static const ricci_rows *given_rows(const CallTensors *call, const Rows *rows) {
  return call->rows[rows->model->input];
}

static bool fits(const CallTensors *call, const Tensor *view, const DLTensor *given) {
  Tensor expected = *view;
  if (view->rows) expected.shape[0] = ricci_rows_total(given_rows(call, view->rows));
  return tensor_matches(&expected, given);
}

static bool serves(const Compiled *compiled, const void *argument) {
  const CompileRequest *request = argument;
  const CallTensors *call = request->call;
  const Reuse *reuse = compiled->reuse;
  if (!reuse || !compiled->backend || !has_same_options(reuse, request) ||
      !has_same_types(compiled, &call->types))
    return false;
  FOR_EACH (item, reuse->program->rows) {
    const ricci_rows *given = given_rows(call, *item);
    if (ricci_rows_levels(given) != 1) return false;
    Rows rows = measure_rows(NULL, ricci_rows_host_offsets(given), ricci_rows_count(given));
    if (rows.count != (*item)->count ||
        capacity_for(rows_total(&rows), compiled->least_capacity) != (*item)->capacity ||
        has_long_row(&rows) != has_long_row(*item))
      return false;
  }
  FOR_EACH (item, reuse->inputs) {
    const Tensor *input = *item;
    if (!ricci_rows_equal(call->rows[input->input], input->rows ? given_rows(call, input->rows) : NULL) ||
        !fits(call, input, &call->inputs[input->input]))
      return false;
  }
  FOR_EACH (result, reuse->results) {
    if (call->outputs && !fits(call, *result, &call->outputs[(*result)->output])) return false;
  }
  return true;
}

static Tensors with_new_rows(Context *context, Tensors views, const ricci_plan *plan) {
  Tensors tensors = packed_views(context, views);
  FOR_EACH (item, tensors) {
    Tensor *tensor = *item;
    if (!tensor->rows) continue;
    tensor->rows = plan->rows.items[tensor->rows->number];
    tensor->shape[0] = rows_total(tensor->rows);
  }
  return tensors;
}

const Compiled *reuse_compiled(Context *context, const CompileRequest *request, ricci_plan *plan) {
  const Compiled *compiled =
      request->call->rows ? find_shared(context, request->formula, serves, request) : NULL;
  if (!compiled) return NULL;
  FOR_EACH (rows, compiled->reuse->program->rows) {
    PUSH(context, plan->rows, adopt_rows(context, given_rows(request->call, *rows)));
  }
  plan->inputs = with_new_rows(context, compiled->reuse->inputs, plan);
  plan->results = with_new_rows(context, compiled->reuse->results, plan);
  return compiled;
}
