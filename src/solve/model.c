#include "solve/model.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/stack.h"
#include "runtime/devices.h"
#include "runtime/options.h"
#include "solve/formula_model.h"

ricci_status create_model(void (*job)(Context *, void *), void *argument, ricci_model **model,
                          ricci_error *error) {
  *model = calloc(1, sizeof **model);
  if (!*model) return report(error, RICCI_ERROR_MEMORY, "out of memory");
  ricci_status status = context_try_deep(&(*model)->context, job, argument, error);
  if (status) {
    ricci_model_destroy(*model);
    *model = NULL;
  }
  return status;
}

void ricci_model_destroy(ricci_model *model) {
  if (!model) return;
  pool_release(&model->scratch);
  context_release(&model->context);
  free(model);
}

void open_model(ricci_model *model, const ricci_params *params, const ricci_plan_options *options) {
  Context *context = &model->context;
  if (!params) fail(context, RICCI_ERROR_ARGUMENT, "the parameters are NULL");
  take_options(context, &model->options, sizeof model->options, options);
  DLDevice home = params->flat.device;
  DLDevice device = model->options.device.device_type ? plain_device(model->options.device) : home;
  if (model->options.backend == RICCI_BACKEND_REFERENCE) device = HOST;
  if (home.device_type == kDLCUDA && !same_device(home, device))
    fail(context, RICCI_ERROR_ARGUMENT, "the parameters are on %s, but the call runs on %s",
         device_name(context, home), device_name(context, device));
  model->options.size = sizeof model->options;
  model->options.device = device;
  model->layout = copy_layout(context, params);
  model->first_unknown = NEW(context, int64_t, params->blocks.count);
  open_machine(&model->machine, context, device, model->options.threads);
}

void lay_out_model(ricci_model *model) {
  Context *context = &model->context;
  Machine *machine = &model->machine;
  const ricci_params *layout = model->layout;
  for (int i = 0; i < layout->blocks.count; i++) {
    const ParamsBlock *block = &layout->blocks.items[i];
    if (model->first_unknown[i] < 0) continue;
    model->first_unknown[i] = model->unknowns;
    if (!i || model->first_unknown[i - 1] < 0)
      PUSH(context, model->stretches, (Stretch){block->offset, model->unknowns, 0});
    model->stretches.items[model->stretches.count - 1].size += block->size;
    model->unknowns += block->size;
  }
  if (!model->unknowns)
    fail(context, RICCI_ERROR_ARGUMENT, "there are no unknowns: each block is frozen, empty or not read");
  if (model->residuals < 0) fail(context, RICCI_ERROR_ARGUMENT, "the number of residuals is negative");
  model->is_single = model->real == DTYPE_F32 || layout->dtype == DTYPE_F32;
  int size = dtype_size(model->real);
  model->point = ON_DEVICE(machine, &machine->memory, char, (layout->size * size));
  model->tangent = ON_DEVICE(machine, &machine->memory, char, (layout->size * size));
  model->values = ON_DEVICE(machine, &machine->memory, char, ((double)model->residuals * size));
  if (!same_device(layout->flat.device, machine->device))
    model->staged =
        (char *)ON_DEVICE(machine, &machine->memory, double, larger(layout->size, model->residuals));
}

static bool fits_layout(const ricci_model *model, const ricci_params *params) {
  bool fits = params && same_layout(model->layout, params);
  for (int i = 0; fits && i < params->blocks.count; i++)
    fits = ricci_params_is_frozen(params, i) == ricci_params_is_frozen(model->layout, i);
  return fits;
}

bool ricci_model_accepts(ricci_model *model, const ricci_params *params, const DLTensor *inputs) {
  return fits_layout(model, params) && model->evaluator->accepts(model, inputs);
}

int64_t ricci_model_residual_count(const ricci_model *model) { return model->residuals; }
const DLTensor *ricci_model_outputs(const ricci_model *model) { return model->outputs; }
const ricci_rows *ricci_model_output_rows(const ricci_model *model, int position) {
  return model->formula ? ricci_plan_output_rows(model->formula->residuals.plan, position) : NULL;
}
const char *ricci_model_warning(const ricci_model *model) { return model->warning; }

static void gather_unknowns(ricci_model *model, double *unknowns, const char *flat) {
  FOR_EACH (stretch, model->stretches) {
    convert_vector(&model->machine, unknowns + stretch->unknown, DTYPE_F64,
                   flat + stretch->flat * dtype_size(model->real), model->real, stretch->size);
  }
}

static void scatter_unknowns(ricci_model *model, char *flat, const double *unknowns) {
  FOR_EACH (stretch, model->stretches) {
    convert_vector(&model->machine, flat + stretch->flat * dtype_size(model->real), model->real,
                   unknowns + stretch->unknown, DTYPE_F64, stretch->size);
  }
}

void begin_call(ricci_model *model, const ricci_params *params, const DLTensor *inputs, void *stream,
                double *unknowns) {
  Machine *machine = &model->machine;
  if (!ricci_model_accepts(model, params, inputs))
    fail(&model->context, RICCI_ERROR_ARGUMENT,
         "the parameters or the inputs differ from what the model was made for");
  machine->stream = stream;
  pool_release(&model->scratch);
  model->lower = model->upper = NULL;
  if (model->staged)
    copy_memory(machine, machine->device, model->staged, HOST, params->flat.data,
                (size_t)(params->size * dtype_size(params->dtype)));
  convert_vector(machine, model->point, model->real, model->staged ? model->staged : params->flat.data,
                 params->dtype, params->size);
  model->evaluator->take_inputs(model, inputs);
  if (unknowns) gather_unknowns(model, unknowns, model->point);
}

void set_point(ricci_model *model, const double *unknowns) { scatter_unknowns(model, model->point, unknowns); }

void store_vector(ricci_model *model, void *to, const double *from, int64_t count) {
  Machine *machine = &model->machine;
  Dtype dtype = model->layout->dtype;
  convert_vector(machine, model->staged ? model->staged : to, dtype, from, DTYPE_F64, count);
  if (model->staged)
    copy_memory(machine, HOST, to, machine->device, model->staged, (size_t)(count * dtype_size(dtype)));
}

void store_point(ricci_model *model, const double *unknowns, ricci_params *params) {
  FOR_EACH (stretch, model->stretches) {
    store_vector(model, (char *)params->flat.data + stretch->flat * dtype_size(params->dtype),
                 unknowns + stretch->unknown, stretch->size);
  }
}

void model_times(ricci_model *model, const double *tangent, double *product) {
  scatter_unknowns(model, model->tangent, tangent);
  model->evaluator->forward(model);
  convert_vector(&model->machine, product, DTYPE_F64, model->values, model->real, model->residuals);
}

void model_transposed_times(ricci_model *model, const double *cotangent, double *gradient) {
  convert_vector(&model->machine, model->values, model->real, cotangent, DTYPE_F64, model->residuals);
  model->evaluator->reverse(model);
  gather_unknowns(model, gradient, model->tangent);
}

int64_t flat_position(const ricci_model *model, int64_t unknown) {
  const Stretch *stretch = model->stretches.items;
  while (unknown >= stretch->unknown + stretch->size) stretch++;
  return stretch->flat + unknown - stretch->unknown;
}

const char *unknown_name(ricci_model *model, int64_t unknown) {
  return element_name(&model->context, model->layout, flat_position(model, unknown), model->base);
}

const char *residual_name(ricci_model *model, int64_t residual) {
  if (!model->formula) return format_string(&model->context, "%" PRId64, residual);
  int output = 0;
  for (; residual >= element_count(&model->outputs[output]); output++)
    residual -= element_count(&model->outputs[output]);
  const Comparison *comparison = model->formula->comparison;
  const char *name = comparison ? comparison->outputs.items[output].name
                                : model->formula->program->outputs.items[output]->name;
  return packed_element_name(&model->context, name, &model->outputs[output],
                             ricci_model_output_rows(model, output), residual, model->base);
}
