// Residuals and their products from functions of the caller.
#include "runtime/devices.h"
#include "runtime/options.h"
#include "solve/differences.h"

static void require_success(ricci_model *model, const char *name, int result) {
  if (result) fail(&model->context, RICCI_ERROR_CALLBACK, "the callback '%s' failed with %d", name, result);
}

static bool accepts(ricci_model *model, const DLTensor *inputs) {
  (void)model, (void)inputs;
  return true;
}

static void take_inputs(ricci_model *model, const DLTensor *inputs) { (void)model, (void)inputs; }
static void prepare_products(ricci_model *model) { (void)model; }

static void evaluate(ricci_model *model) {
  const ricci_callbacks *given = &model->callbacks;
  require_success(model, "value",
                  given->value(given->state, model->point, model->values, model->machine.stream));
}

static void forward(ricci_model *model) {
  const ricci_callbacks *given = &model->callbacks;
  require_success(model, "jvp",
                  given->jvp(given->state, model->point, model->tangent, model->values, model->machine.stream));
}

// A later tangent must again be 0 in the frozen blocks.
static void clear_frozen(ricci_model *model) {
  int size = dtype_size(model->real);
  FOR_EACH (block, model->layout->blocks) {
    if (block->frozen)
      clear_memory(&model->machine, model->tangent + block->offset * size, (size_t)(block->size * size));
  }
}

static void reverse(ricci_model *model) {
  const ricci_callbacks *given = &model->callbacks;
  int result = given->vjp(given->state, model->point, model->values, model->tangent, model->machine.stream);
  clear_frozen(model);
  require_success(model, "vjp", result);
}

typedef struct {
  ricci_model **model;
  const ricci_callbacks *callbacks;
  const ricci_params *params;
  const ricci_plan_options *options;
} Request;

static void create(Context *context, void *argument) {
  static const Evaluator evaluator = {accepts, take_inputs, evaluate, prepare_products, forward, reverse};
  static const Evaluator by_differences = {accepts,          forget_differences, evaluate,
                                           take_differences, differences_times,  differences_transposed_times};
  const Request *request = argument;
  ricci_model *model = *request->model;
  take_options(context, &model->callbacks, sizeof model->callbacks, request->callbacks);
  if (!model->callbacks.value || !model->callbacks.jvp != !model->callbacks.vjp)
    fail(context, RICCI_ERROR_ARGUMENT, "a model needs its value, and either both of jvp and vjp or neither");
  open_model(model, request->params, request->options);
  if (!same_device(model->machine.device, model->layout->flat.device))
    fail(context, RICCI_ERROR_ARGUMENT, "callbacks run on the device of the parameters");
  for (int i = 0; i < model->layout->blocks.count; i++)
    model->first_unknown[i] = ricci_params_is_frozen(model->layout, i) ? -1 : 0;
  model->evaluator = model->callbacks.jvp ? &evaluator : &by_differences;
  model->real = model->layout->dtype;
  model->residuals = model->callbacks.residual_count;
  lay_out_model(model);
  if (model->residuals == 1 && model->unknowns > 1)
    model->doubt =
        "a fit squares its residuals, and there is only one. If that is a loss or a likelihood, the result "
        "is not its minimum: give one residual for each observation, or minimise it with an optimiser";
  clear_frozen(model);
  wait_for(&model->machine);
}

ricci_status ricci_model_create_from_callbacks(const ricci_callbacks *callbacks, const ricci_params *params,
                                               const ricci_plan_options *options, ricci_model **model,
                                               ricci_error *error) {
  return create_model(create, &(Request){model, callbacks, params, options}, model, error);
}
