// One function for one fit: a nest of loops for each statement, in which the lanes of a CPU take the last
// index.
//
//   for i:  for j in lanes:  table[0][row] = dr/dh;  table[1][row] = dr/dc;  table[2][row] = r;  row += lanes
//
// Lanes along the points of one fit never wait for a slower fit, and take rows of any length.
#include "solve/each/generate.h"

#include <inttypes.h>
#include <string.h>

#include "backend/emit/bulk.h"
#include "base/embedded.h"
#include "ir/scan.h"
#include "schedule/analysis/work.h"
#include "transform/lower.h"
#include "transform/rows.h"

// Shorter loops have no lanes. Up to the second length, bounds are compiled in.
enum { LEAST_LANES = 4, MOST_COMPILED_BOUND = 16 };
// The scratch memory starts with the record of a subscript that was out of bounds.
enum { ALIGNMENT = 64 };

typedef struct {
  FitProgram *fit;
  Emitter emitter;
  int64_t scratch_bytes;
} Generator;

static void declare_local(Generator *generator, const Tensor *local) {
  Emitter *emitter = &generator->emitter;
  if (tensor_bytes(local) + (double)generator->scratch_bytes > 0x1p40)
    fail(emitter->context, RICCI_ERROR_MEMORY, "'%s' is too large for memory", local->name);
  const char *type = type_name(local->type, false), *name = fresh_name(emitter, "stored");
  emit_line(emitter, "%s *const %s = (%s *)(scratch + %s);", type, name, type,
            emit_parameter(emitter, generator->scratch_bytes));
  generator->scratch_bytes += round_up((int64_t)tensor_bytes(local), ALIGNMENT);
  map_put(emitter->context, &emitter->fields, local, (void *)name);
}

static Node *with_rows_found(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original);
  const Statement *table = node->op == OP_LOAD ? map_get(rewriter->state, node->tensor) : NULL;
  return table ? substitute_one(rewriter->graph, table->value, table->indices.items[0], node->args[0]) : node;
}

// Packing may add a table of the row of each position, which no single fit should have to fill.
static void pack(Program *program) {
  Context *context = program->graph->context;
  Map tables = {0};
  Statements kept = {0};
  pack_rows(program);
  FOR_EACH (statement, program->statements) {
    if (statement->value->op == OP_ROW_OF)
      map_put(context, &tables, statement->tensor, statement);
    else
      PUSH(context, kept,
           rewrite_statement(&(Rewriter){program->graph, with_rows_found, &tables, {0}}, statement));
  }
  program->statements = kept;
}

// Subscripts are checked against the rows of the whole formula, before the tensors shrink to those of one fit.
static void lower(Generator *generator, Nodes positions) {
  FitProgram *fit = generator->fit;
  make_types_explicit(fit->program);
  check_subscripts(fit->program);
  Tensors locals = store_locally(fit, positions);
  FOR_EACH (local, locals) {
    declare_local(generator, *local);
  }
  pack(fit->program);
}

static bool is_short(const Node *index, int64_t length) {
  return index->low->known && index->high->known &&
         index->high->value.integer - index->low->value.integer < length;
}

static const char *step_name(int which) { return which ? "inner_step" : "step"; }

// The variable for the step at hand, if the index is one of a scan; otherwise NULL.
static const char *step_for(const Statement *statement, const Node *index) {
  for (int which = 0; which < scan_rank(statement->tensor); which++)
    if (statement->subscripts.items[scan_axis(statement->tensor, which)] == index) return step_name(which);
  return NULL;
}

static bool may_have_lanes(Context *context, const Statement *statement, Node *index) {
  bool may = !step_for(statement, index) && !is_short(index, LEAST_LANES) &&
             (!statement->accumulates || nodes_find(&statement->subscripts, index) >= 0);
  FOR_EACH (other, statement->indices) {
    may = may && !depends_on((*other)->low, index) && !depends_on((*other)->high, index);
  }
  Nodes roots = statement_roots(context, statement);
  FOR_EACH (root, roots) {
    may = may && allows_lanes(context, *root, index);
  }
  return may;
}

static const char *bound_code(Emitter *emitter, Node *bound) {
  bool is_small = bound->known && bound->value.integer <= MOST_COMPILED_BOUND;
  return emit_value(emitter, is_small ? make_number(emitter->graph, bound->value) : bound);
}

// The residuals come after the derivatives, in the last column.
static void emit_rows(Generator *generator, Statements members, bool has_lanes) {
  Emitter *emitter = &generator->emitter;
  const FitProgram *fit = generator->fit;
  Nodes values = {0};
  FOR_EACH (member, members) {
    PUSH(emitter->context, values, member->value);
  }
  await_reducers(emitter, values);
  for (int n = 0; n < values.count; n++) {
    const char *column = n && fit->direction
                             ? "direction"
                             : format_string(emitter->context, "%" PRId64, n ? n - 1 : unknown_count(fit));
    const char *value = emit_as(emitter, values.items[n], has_lanes);
    emit_line(emitter, "%s(%s, %s);", has_lanes ? "PUT_LANES" : "PUT", column, value);
  }
  emit_line(emitter, "row += %s;", has_lanes ? "lanes" : "1");
}

// The index of time takes only the step at hand, which its row may not have.
static void emit_loops(Generator *generator, const Statement *statement, Nodes loops, Node *lane) {
  Emitter *emitter = &generator->emitter;
  Context *context = emitter->context;
  if (!loops.count) {
    Statements members = open_bundle(generator->fit, statement);
    if (gives_residuals(generator->fit, statement))
      emit_rows(generator, members, lane != NULL);
    else
      emit_stores(emitter, members, "");
    return;
  }
  Node *index = loops.items[0];
  const char *low = bound_code(emitter, index->low), *high = bound_code(emitter, index->high),
             *name = fresh_name(emitter, "i"), *step = step_for(statement, index);
  open_scope(emitter);
  if (index == lane) {
    emit_line(emitter, "const int lanes = (int)s_min_int(LANES, %s - %s);", high, name);
    bind_lanes(emitter, index, name, "lanes");
  } else {
    bind_leaf(emitter, index, step ? step : name, false);
  }
  emit_loops(generator, statement, nodes_without(context, loops, index), lane);
  const char *body = close_scope(emitter);
  emit_block(emitter,
             step ? format_string(context, "if (%s < %s)", step, high)
                  : format_string(context, "for (whole %s = %s; %s < %s; %s += %s)", name, low, name, high,
                                  name, index == lane ? "LANES" : "1"),
             body);
}

static void emit_statement(Generator *generator, const Statement *statement) {
  Context *context = generator->emitter.context;
  Nodes loops = statement->indices;
  Node *lane = NULL;
  for (int i = loops.count - 1; i >= 0 && !lane && has_vectors(&generator->emitter); i--)
    if (may_have_lanes(context, statement, loops.items[i])) lane = loops.items[i];
  emit_loops(generator, statement, lane ? nodes_ending_in(context, loops, lane) : loops, lane);
}

// The loops of a scan from its index `which` on, and the statements inside them.
static void emit_steps(Generator *generator, Statements block, int which) {
  Emitter *emitter = &generator->emitter;
  const Tensor *first = block.items[0].tensor;
  if (which == scan_rank(first)) {
    FOR_EACH (statement, block) {
      emit_statement(generator, statement);
    }
    return;
  }
  int axis = scan_axis(first, which);
  Node *end = block.items[0].subscripts.items[axis]->high;
  bool varies_within_fit = false;
  FOR_EACH (index, block.items[0].indices) {
    varies_within_fit |= depends_on(end, *index);
  }
  const char *step = step_name(which);
  const char *count =
      varies_within_fit ? emit_parameter(emitter, first->shape[axis]) : emit_value(emitter, end);
  open_scope(emitter);
  emit_steps(generator, block, which + 1);
  const char *body = close_scope(emitter);
  emit_block(
      emitter,
      first->scan.is_reverse
          ? format_string(emitter->context, "for (whole %s = %s - 1; %s >= 0; %s--)", step, count, step, step)
          : format_string(emitter->context, "for (whole %s = 0; %s < %s; %s++)", step, step, count, step),
      body);
}

// Gives what stands for each index that counts the fits.
static Nodes bind_arguments(Generator *generator) {
  Emitter *emitter = &generator->emitter;
  const FitProgram *fit = generator->fit;
  Nodes positions = {0};
  for (int n = 0; n < fit->indices.count; n++) {
    const char *name = fresh_name(emitter, "i");
    int64_t extent = fit_extent(fit, n), step = fit_step(fit, n);
    if (fit->indices.count == 1)
      emit_line(emitter, "const whole %s = fit;", name);
    else
      emit_line(emitter, "const whole %s = fit / %s %% %s;", name, emit_parameter(emitter, step),
                emit_parameter(emitter, extent));
    PUSH(emitter->context, positions, bind_variable(emitter, name, TYPE_INT, false));
  }
  for (int n = 0; n < fit->variables.count; n++)
    map_put(emitter->context, &emitter->fields, fit->variables.items[n],
            format_string(emitter->context, "(point + %" PRId64 ")", fit->first_unknown[n]));
  if (fit->direction) give_name(emitter, make_load(emitter->graph, fit->direction, NULL, 0), "direction");
  // The record of faults is known by the emitter itself.
  map_put(emitter->context, &emitter->fields, emitter, "fault");
  return positions;
}

static const char *write_evaluation(Generator *generator) {
  Emitter *emitter = &generator->emitter;
  const FitProgram *fit = generator->fit;
  open_scope(emitter);
  lower(generator, bind_arguments(generator));
  Kernel whole = {.stores = fit->program->statements};
  emitter->calls_apart = has_many_calls(emitter->graph, &emitter->schedule->target, &whole);
  for (Statements block = {0}; next_block(fit->program->statements, &block);) emit_steps(generator, block, 0);
  Holes holes = {0};
  const char *body = close_scope(emitter);
  fill(emitter, &holes, "body", "%s", body);
  fill(emitter, &holes, "fields", "%s", text_string(&emitter->declarations));
  fill(emitter, &holes, "has_quick_form", "%d", !fit->has_own_chain && strstr(body, "_chain("));
  return instantiate(emitter->context, "each_evaluation.c", &holes);
}

static const char *with_solver(Context *context, const FitProgram *fit, const char *evaluation) {
  static const char *const files[] = {"each_prelude.cu",  "routine_common.h", "each_fits.h",    "each_batch.h",
                                      "each_products.cu", "each_points.h",    "each_algebra.h", "each_steps.h",
                                      "each_search.h",    "each_results.h",   "each_kernel.cu"};
  Text text = {.context = context};
  text_add(&text, "%s\n#define UNKNOWNS %" PRId64 "\n", evaluation, unknown_count(fit));
  for (int i = 0; i < COUNT_OF(files); i++) text_add(&text, "%s", embedded_text(embedded_kernels, files[i]));
  return text_string(&text);
}

FitCode generate_fit_code(FitProgram *fit, const Backend *backend, Target target) {
  Graph *graph = fit->program->graph;
  Context *context = graph->context;
  Schedule schedule = {.program = fit->program, .target = target, .real = fit->real};
  Generator generator = {fit,
                         {.context = context,
                          .graph = graph,
                          .schedule = &schedule,
                          .kernel = &(Kernel){.kind = KERNEL_MAP, .group = 1},
                          .declarations = {.context = context}},
                         .scratch_bytes = ALIGNMENT};
  const char *code = write_evaluation(&generator);
  // A schedule without kernels gives the prelude alone.
  Module module = backend->generate(&schedule);
  PUSH(context, module.kernels, target.is_gpu ? with_solver(context, fit, code) : code);
  PUSH(
      context, module.launches,
      (Launch){.name = target.is_gpu ? "make_fits" : "evaluate_fit", .arguments = generator.emitter.arguments});
  module.source = source_of_kernels(context, module.prelude, module.kernels);
  return (FitCode){module, generator.scratch_bytes};
}
