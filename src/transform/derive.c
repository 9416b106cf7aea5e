#include "transform/derive.h"

#include "ir/verify.h"
#include "transform/derivation.h"
#include "transform/extremes.h"
#include "transform/known_sums.h"
#include "transform/naming.h"
#include "transform/running_terms.h"
#include "transform/shifted_terms.h"

// One derivative is a few times as large as its formula, so only a high order comes near these.
enum { ALLOWED_OPERATIONS = 50000, ALLOWED_GROWTH = 50 };

static void make_real_if_named(Program *program, Tensor *input, void *names) {
  (void)program;
  if (names_find(names, input->name) < 0) return;
  input->type = TYPE_REAL;
  input->must_be_real = true;
}

static Tensors find_variables(Program *program, Names names) {
  Context *context = program->graph->context;
  Names inputs = {0};
  Tensors variables = {0};
  FOR_EACH (input, program->inputs) {
    PUSH(context, inputs, (*input)->name);
  }
  if (!names.count)
    fail(context, RICCI_ERROR_ARGUMENT, "name the inputs to differentiate by: %s",
         names_join(context, &inputs));
  FOR_EACH (name, names) {
    int position = names_find(&inputs, *name);
    if (position < 0)
      fail(context, RICCI_ERROR_ARGUMENT, "'%s' is not an input; the inputs are %s.%s", *name,
           names_join(context, &inputs), suggestion(context, *name, &inputs));
    if (names.items + names_find(&names, *name) != name)
      fail(context, RICCI_ERROR_ARGUMENT, "'%s' is named twice", *name);
    if (program->inputs.items[position]->rank == RANK_UNKNOWN)
      fail(context, RICCI_ERROR_ARGUMENT,
           "the formula reads no element of '%s', so its derivative has no shape", *name);
    PUSH(context, variables, program->inputs.items[position]);
  }
  return variables;
}

Derivation begin_derivation(Program *program, Names names) {
  Context *context = program->graph->context;
  Derivation derivation = {
      .program = program, .graph = program->graph, .variables = find_variables(program, names)};
  FOR_EACH (variable, derivation.variables) {
    map_visit(context, &derivation.active_tensors, *variable);
  }
  // In a scan, a statement also reads those below it.
  for (size_t found = 0; found < derivation.active_tensors.count;) {
    found = program->scan_count ? derivation.active_tensors.count : SIZE_MAX;
    derivation.activity = (Map){0};
    FOR_EACH (statement, program->statements) {
      if (is_active(&derivation, statement->value))
        map_visit(context, &derivation.active_tensors, statement->tensor);
    }
  }
  // A bound program has no room for new tensors, and those who read one decline it.
  bool is_bound = program_find(program, names.items[0])->is_bound;
  return !is_bound && add_winners_instead(&derivation) ? begin_derivation(program, names) : derivation;
}

static void check_outputs(const Program *program, ricci_derivative kind) {
  Context *context = program->graph->context;
  bool any_real = false;
  FOR_EACH (output, program->outputs) {
    any_real |= (*output)->type > TYPE_INT;
  }
  if (!any_real) fail(context, RICCI_ERROR_ARGUMENT, "the outputs are integers, which have no derivative");
  const Tensor *first = program->outputs.items[0];
  if (kind == RICCI_GRAD && program->outputs.count > 1)
    fail(context, RICCI_ERROR_ARGUMENT,
         "a gradient needs one output, and the formula has %d: name one, or take a vjp",
         program->outputs.count);
  if (kind == RICCI_GRAD && first->is_complex)
    fail(context, RICCI_ERROR_ARGUMENT,
         "a gradient needs a real output, and '%s' is complex: take its abs or its real part, or a vjp",
         first->name);
  if (kind == RICCI_GRAD && first->rank > 0)
    fail(context, RICCI_ERROR_ARGUMENT,
         "a gradient needs a scalar output, and '%s' has axes: sum it, or take a vjp", first->name);
}

// Turns each of the `results` that the derivative reads into an input, so that it is not computed again.
static void take_as_inputs(Derivation *derivation, Tensors results) {
  Program *program = derivation->program;
  Statements kept = {0};
  Map given = {0};
  FOR_EACH (result, results) {
    if ((*result)->type == TYPE_REAL && !(*result)->known)
      map_visit(derivation->graph->context, &given, *result);
  }
  FOR_EACH (statement, program->statements) {
    if (!map_get(&given, statement->tensor)) PUSH(derivation->graph->context, kept, *statement);
  }
  program->statements = kept;
  program_prune(program);
  FOR_EACH (result, results) {
    if (map_get(&given, *result) && program_find(program, (*result)->name))
      add_input_like(derivation, *result, *result);
  }
}

static int count_operations(const Program *program) {
  int count = 0;
  FOR_EACH (statement, program->statements) {
    count += statement_nodes(program->graph->context, statement).count;
  }
  return count;
}

static Program *copy_to_derive(Context *context, const Program *source, Names names) {
  Program *program = program_copy(context, source, make_real_if_named, &names);
  if (!program->written_size) program->written_size = count_operations(program);
  return program;
}

static Program *finish(Program *program) {
  program_prune(program);
  int size = count_operations(program);
  int64_t limit = larger(ALLOWED_OPERATIONS, (int64_t)ALLOWED_GROWTH * program->written_size);
  if (size > limit)
    fail(program->graph->context, RICCI_ERROR_FORMULA,
         "the derivative is too large to compile: it has %d operations, and one of this formula may have %d. "
         "Each order multiplies the size",
         size, (int)limit);
  verify_program(program);
  return program;
}

void bring_to_normal_form(Program *program, bool is_for_reverse) {
  if (is_for_reverse) {
    name_gates(program);
    name_shifted_terms(program);
  }
  name_running_terms(program);
  name_repeated_reducers(program, true);
}

static Program *derive_unpruned(Context *context, const Program *source, ricci_derivative kind, Names names,
                                Names saved) {
  Program *program = copy_to_derive(context, source, names);
  bring_to_normal_form(program, kind != RICCI_JVP);
  Derivation derivation = begin_derivation(program, names);
  check_outputs(program, kind);
  Tensors given = kind == RICCI_BACKWARD ? program->outputs : (Tensors){0};
  FOR_EACH (name, saved) {
    PUSH(context, given, program_find(program, *name));
  }
  program_set_outputs(program, kind == RICCI_JVP ? derive_forward(&derivation)
                                                 : derive_reverse(&derivation, kind == RICCI_GRAD));
  if (given.count) take_as_inputs(&derivation, given);
  return program;
}

Program *derive_from_saved(Context *context, const Program *source, ricci_derivative kind, Names names,
                           Names saved) {
  return finish(derive_unpruned(context, source, kind, names, saved));
}

Program *derive_from_known(Context *context, const Program *source, Names names, Names known) {
  Program *program = derive_unpruned(context, source, RICCI_VJP, names, (Names){0});
  read_known_sums(program, known);
  return finish(program);
}

Program *derive_program(Context *context, const Program *source, ricci_derivative kind, Names names) {
  return derive_from_saved(context, source, kind, names, (Names){0});
}

static Tensor *find_objective(const Program *program, const char *name) {
  Context *context = program->graph->context;
  Names outputs = {0};
  FOR_EACH (output, program->outputs) {
    if (name ? same_string((*output)->name, name) : program->outputs.count == 1) return *output;
    PUSH(context, outputs, (*output)->name);
  }
  fail(context, RICCI_ERROR_ARGUMENT, "name the output to take the gradient of: one of %s.%s",
       names_join(context, &outputs), name ? suggestion(context, name, &outputs) : "");
}

Program *derive_with_value(Context *context, const Program *source, const char *objective, Names names) {
  Program *program = copy_to_derive(context, source, names);
  bring_to_normal_form(program, true);
  Derivation derivation = begin_derivation(program, names);
  Tensors outputs = program->outputs, chosen = {0};
  PUSH(context, chosen, find_objective(program, objective));
  program_set_outputs(program, chosen);
  check_outputs(program, RICCI_GRAD);
  Tensors gradients = derive_reverse(&derivation, true);
  FOR_EACH (gradient, gradients) {
    PUSH(context, outputs, *gradient);
  }
  program_set_outputs(program, outputs);
  return finish(program);
}
