#include "solve/intent.h"

#include "runtime/formula.h"
#include "solve/formula_model.h"

// Reading a state one step back does not keep it from being an output, so a fit would pull it to zero.
const char *find_hidden_state(Context *context, const Program *program) {
  FOR_EACH (statement, program->statements) {
    Nodes nodes = statement->tensor->scan.number ? statement_nodes(context, statement) : (Nodes){0};
    FOR_EACH (node, nodes) {
      const Tensor *read = (*node)->op == OP_LOAD ? (*node)->tensor : NULL;
      if (read && read != statement->tensor && read->scan.number && read->output >= 0)
        return format_string(
            context,
            "'%s' is a state that '%s' reads, but it is also an output and so would be fitted to "
            "zero: name the residuals, as in 'outputs %s'",
            read->name, statement->tensor->name, program->outputs.items[program->outputs.count - 1]->name);
    }
  }
  return NULL;
}

// Whether terms that depend on the unknowns are added up, or otherwise reduced.
static bool reduces_unknowns(ricci_model *model, const Program *program) {
  Context *context = &model->context;
  Map dependent = {0};
  FOR_EACH (name, model->formula->variables) {
    map_visit(context, &dependent, program_find(program, *name));
  }
  FOR_EACH (statement, program->statements) {
    Nodes nodes = statement_nodes(context, statement);
    if (!reads_from(nodes, &dependent)) continue;
    if (statement->accumulates && statement->indices.count) return true;
    map_visit(context, &dependent, statement->tensor);
    FOR_EACH (node, nodes) {
      if (op_is_reducer((*node)->op) && reads_from(nodes_under(context, *node), &dependent)) return true;
    }
  }
  return false;
}

// One number is an equation if it has one unknown and sums nothing. Several are losses only if they sum, and
// cannot determine the unknowns.
static const char *find_loss(ricci_model *model, const Program *program) {
  Names names = {0};
  FOR_EACH (output, program->outputs) {
    if ((*output)->rank) return NULL;
    PUSH(&model->context, names, format_string(&model->context, "'%s'", (*output)->name));
  }
  bool are_few = names.count < model->unknowns, is_one = names.count == 1;
  if (!(are_few && is_one) && !((are_few || is_one) && reduces_unknowns(model, program))) return NULL;
  return format_string(
      &model->context,
      "a fit squares its outputs, and %s %s. If that is a loss or a likelihood, the result is not "
      "its minimum: give one residual for each observation, or minimise it with an optimiser",
      names_join(&model->context, &names), is_one ? "is one number" : "are single numbers");
}

const Tensor *first_observed(const Program *program) {
  FOR_EACH (output, program->outputs) {
    if ((*output)->is_observed) return *output;
  }
  return NULL;
}

void read_intent(ricci_model *model, const Program *program, bool outputs_are_inferred) {
  model->refusal = outputs_are_inferred ? find_hidden_state(&model->context, program) : NULL;
  if (first_observed(program))
    model->refusal = format_string(
        &model->context, "'%s' is a prediction: fit the formula that ricci_formula_residuals makes of this one",
        first_observed(program)->name);
  model->doubt = find_loss(model, program);
}

const char *ricci_fit_warning(const ricci_model *model) { return model->doubt; }

const char *ricci_formula_defined_vector(const ricci_formula *formula, int position) {
  FOR_EACH (tensor, formula->program->tensors) {
    if ((*tensor)->input < 0 && (*tensor)->rank == 1 && position-- == 0) return (*tensor)->name;
  }
  return NULL;
}
