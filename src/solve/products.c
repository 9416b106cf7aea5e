// J v and J' u of a formula. What they need of the point is computed once and saved, since a solver asks for
// many.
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

static void make_products(ricci_model *model) {
  Context *context = &model->context;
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
  DLTensor *tangents = NEW(context, DLTensor, variables.count);
  for (int i = 0; i < variables.count; i++)
    tangents[i] = block_in(model, program_find(source, variables.items[i])->input, model->tangent);
  const DLTensor *values = formula->residuals.outputs;
  formula->forward = make_product(model, source, forward, tangents, variables.count, values);
  formula->reverse = make_product(model, source, reverse, values, output_count, tangents);
}

void prepare_formula_products(ricci_model *model) {
  if (!model->formula->reverse.plan) make_products(model);
  if (model->formula->saving.plan) run_call(model, &model->formula->saving);
}
