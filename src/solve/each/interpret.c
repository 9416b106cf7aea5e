// One fit's residuals and derivatives from the reference interpreter, for a machine without a compiler and to
// hold the generated code against.
#include "backend/reference/interpreter.h"
#include "solve/each/each.h"

typedef struct {
  Nodes indices, values; // the residual, and then its derivatives
} Output;

typedef struct Interpretation {
  Program stored;
  LIST(Output) outputs;
  Tensors positions; // an input for each index that counts the fits
} Interpretation;

Interpretation *prepare_interpreter(FitProgram *fit) {
  Program *program = fit->program;
  Context *context = program->graph->context;
  Interpretation *made = NEW(context, Interpretation, 1);
  Nodes positions = {0};
  for (int n = 0; n < fit->indices.count; n++) {
    Tensor *position = program_add_tensor(program, "fit#", TYPE_INT, 0);
    position->dtype = DTYPE_I64;
    program_add_input(program, position);
    PUSH(context, made->positions, position);
    PUSH(context, positions, make_load(program->graph, position, NULL, 0));
  }
  store_locally(fit, positions);
  made->stored = *program;
  made->stored.outputs = (Tensors){0};
  made->stored.statements = (Statements){0};
  FOR_EACH (statement, program->statements) {
    Statements members = open_bundle(fit, statement);
    Output output = {.indices = statement->indices};
    FOR_EACH (member, members) {
      PUSH(context, output.values, member->value);
      if (!gives_residuals(fit, statement)) PUSH(context, made->stored.statements, *member);
    }
    if (gives_residuals(fit, statement)) PUSH(context, made->outputs, output);
  }
  return made;
}

typedef struct {
  const Fits *fits;
  int64_t direction, rows;
  double *table;
} Filling;

static void add_row(Context *context, void *state, const int64_t *positions, const Number *values) {
  (void)context, (void)positions;
  Filling *filling = state;
  const Fits *fits = filling->fits;
  double *row = filling->table + filling->rows++;
  row[fits->unknowns * fits->stride] = number_real(values[0]);
  for (int n = 0; n < fits->directions; n++)
    row[(filling->direction + n) * fits->stride] = number_real(values[1 + n]);
}

int64_t interpret_fit(ricci_each *each, int64_t number, const double *point, int64_t direction, double *table,
                      ricci_error *error) {
  const FitProgram *fit = &each->fit;
  const Interpretation *interpretation = each->interpretation;
  int64_t positions[RICCI_MAX_EACH_INDICES];
  for (int n = 0; n < fit->indices.count; n++) {
    positions[n] = number / fit_step(fit, n) % fit_extent(fit, n);
    each->inputs[interpretation->positions.items[n]->input] = (DLTensor){.data = &positions[n]};
  }
  for (int n = 0; n < fit->variables.count; n++)
    each->inputs[fit->variables.items[n]->input] = (DLTensor){.data = (double *)point + fit->first_unknown[n]};
  if (fit->direction) each->inputs[fit->direction->input] = (DLTensor){.data = &direction};
  Filling filling = {&each->fits, direction, 0, table};
  FOR_EACH (output, interpretation->outputs) {
    ricci_error failure;
    Survey survey = {output->indices, output->values, add_row, &filling, false};
    ricci_status status = interpret_survey(&interpretation->stored, each->inputs, &survey, &failure);
    if (status && status != RICCI_ERROR_BOUNDS) *error = failure;
    if (status) return -1;
  }
  return filling.rows;
}
