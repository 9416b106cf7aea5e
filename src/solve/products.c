// J v and J' u of a formula. What they need of the point is computed once and saved, since a solver asks for
// many.
#include "base/stack.h"
#include "runtime/plan.h"
#include "solve/formula_model.h"
#include "transform/derive.h"
#include "transform/naming.h"

// No saved tensor takes more than this share of the workspace limit.
static const double SAVED_SHARE = 0.5;

static Names tensors_to_save(Context *context, const Program *program, double most_elements) {
  Names names = {0};
  FOR_EACH (item, program->tensors) {
    const Tensor *tensor = *item;
    if (tensor->input < 0 && tensor->type == TYPE_REAL && !tensor->known &&
        tensor_elements(tensor) <= most_elements)
      PUSH(context, names, tensor->name);
  }
  return names;
}

// The saved tensors that a derivative reads are its last inputs.
static void note_saved(Program *source, const Program *derivative, int first, Tensors *saved) {
  for (int i = first; i < derivative->inputs.count; i++) {
    Tensor *tensor = program_find(source, derivative->inputs.items[i]->name);
    bool is_new = true;
    FOR_EACH (other, *saved) {
      is_new &= *other != tensor;
    }
    if (is_new) PUSH(source->graph->context, *saved, tensor);
  }
}

static Call make_product(ricci_model *model, Program *source, Program *derivative, const DLTensor *given,
                         int given_count, const DLTensor *outputs) {
  int shared = source->inputs.count, count = derivative->inputs.count - shared;
  DLTensor *extra = NEW(&model->context, DLTensor, count);
  for (int i = 0; i < count; i++)
    extra[i] = i < given_count
                   ? given[i]
                   : model->formula->saving
                         .outputs[program_find(source, derivative->inputs.items[shared + i]->name)->output];
  return make_call(model, derivative, extra, outputs);
}

static const DLTensor *tangent_blocks(ricci_model *model) {
  const FormulaModel *formula = model->formula;
  DLTensor *tangents = NEW(&model->context, DLTensor, formula->variables.count);
  for (int i = 0; i < formula->variables.count; i++)
    tangents[i] =
        block_in(model, program_find(formula->program, formula->variables.items[i])->input, model->tangent);
  return tangents;
}

// Each of these runs the scan again.
static void make_products_of_scan(Context *context, void *argument) {
  ricci_model *model = argument;
  FormulaModel *formula = model->formula;
  const Call *residuals = &formula->residuals;
  const DLTensor *tangents = tangent_blocks(model);
  const ricci_rows **rows = NEW(context, const ricci_rows *, residuals->output_count);
  for (int i = 0; i < residuals->output_count; i++) rows[i] = ricci_plan_output_rows(residuals->plan, i);
  formula->forward = make_formula_call(model, formula->jvp, tangents, NULL, residuals->outputs);
  formula->reverse = make_formula_call(model, formula->vjp, residuals->outputs, rows, tangents);
}

static void make_products(Context *context, void *argument) {
  ricci_model *model = argument;
  FormulaModel *formula = model->formula;
  Program *source = fresh_program(model);
  Names variables = formula->variables;
  double most_elements =
      SAVED_SHARE * (double)formula->residuals.plan->workspace_limit / dtype_size(model->real);
  name_costly_terms(source, variables, true, most_elements);
  Names candidates = tensors_to_save(context, source, most_elements);
  Program *forward = derive_from_saved(context, source, RICCI_JVP, variables, candidates);
  Program *reverse = derive_from_saved(context, source, RICCI_VJP, variables, candidates);
  int output_count = source->outputs.count;
  Tensors saved = {0};
  note_saved(source, forward, source->inputs.count + variables.count, &saved);
  note_saved(source, reverse, source->inputs.count + output_count, &saved);
  if (saved.count) {
    program_set_outputs(source, saved);
    program_prune(source);
    Call saving = make_call(model, source, NULL, NULL);
    for (int i = 0; i < saved.count; i++)
      saving.outputs[i].data = ON_DEVICE(&model->machine, &model->machine.memory, char,
                                         element_count(&saving.outputs[i]) * dtype_size(model->real));
    formula->saving = saving;
  }
  const DLTensor *tangents = tangent_blocks(model);
  const DLTensor *values = formula->residuals.outputs;
  formula->forward = make_product(model, source, forward, tangents, variables.count, values);
  formula->reverse = make_product(model, source, reverse, values, output_count, tangents);
}

void prepare_formula_products(ricci_model *model) {
  Context *context = &model->context;
  if (!model->formula->reverse.plan)
    require_ok(context, context_try_deep(context, model->formula->jvp ? make_products_of_scan : make_products,
                                         model, context->error));
  if (model->formula->saving.plan) run_call(model, &model->formula->saving);
}
