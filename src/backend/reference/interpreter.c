#include "backend/reference/interpreter.h"

#include <math.h>
#include <stdlib.h>

#include "base/cancel.h"
#include "base/files.h"
#include "base/stack.h"
#include "ir/faults.h"
#include "ir/rows.h"
#include "ir/scan.h"

typedef struct {
  Number value;
  uint64_t time; // when it was set; a value is current if no index that it depends on was set later
} Slot;

typedef struct {
  Context *context;
  const Program *program;
  const DLTensor *inputs, *outputs;
  Map values;  // of defined tensors, row-major
  Slot *slots; // by the id of the node
  Node **canonical;
  const char **index_names; // of the reducers that are running, by their number
  uint64_t clock, passes;
  int64_t steps[MAX_SCAN_INDICES]; // of the scan that is running
  const Survey *survey;
  int64_t *positions; // of the survey's indices
  Number *surveyed;
} Interpreter;

typedef struct {
  Number value;
  int64_t position;
} Term;

static Number evaluate(Interpreter *in, const Node *node);

static Number as_type(Number number, Type type) {
  return type == TYPE_REAL ? real_number(number_real(number)) : number;
}
static Number combine(Op op, Number a, Number b) { return op_apply(op, (Number[]){a, b}); }
static bool is_nan(Number number) { return number.is_real && isnan(number.real); }
static int64_t evaluate_bound(Interpreter *in, const Node *node) {
  return number_integer(op_apply(OP_CEIL, (Number[]){evaluate(in, node)}));
}
// Each pass of a loop comes here.
static void stop_if_cancelled(Interpreter *in) {
  enum { PASSES_BETWEEN_CHECKS = 64 };
  if (++in->passes % PASSES_BETWEEN_CHECKS == 0 && is_cancelled())
    fail(in->context, RICCI_ERROR_CANCELLED, "the call was cancelled");
}
static void set_index(Interpreter *in, const Node *index, int64_t value) {
  in->slots[index->id] = (Slot){integer_number(value), ++in->clock};
}

// The place of an element. With fewer subscripts than axes, the number of a row of the next axis.
static int64_t locate(Interpreter *in, const Tensor *tensor, Node *const *subscripts, int count,
                      bool is_target) {
  int64_t place = 0;
  for (int axis = 0; axis < count; axis++) {
    Number number = evaluate(in, subscripts[axis]);
    const int64_t *row =
        axis && axis <= tensor->levels ? rows_at_level(tensor->rows, axis)->offsets + place : NULL;
    int64_t position = number_integer(number), extent = row ? row[1] - row[0] : tensor->shape[axis];
    bool whole = number_real(number) == floor(number_real(number));
    if (!whole || position < 0 || position >= extent) {
      FaultSite site = fault_site(
          in->context, (Access){tensor, axis, in->program->base, subscripts[axis], is_target, in->index_names});
      require_ok(in->context, report_fault(in->context->error, &site, whole ? position : NOT_A_POSITION));
    }
    if (axis <= tensor->levels) {
      place = row ? row[0] + position : position;
      if (axis == tensor->levels && tensor->input >= 0) place *= tensor->strides[axis];
    } else {
      place = tensor->input >= 0 ? place + position * tensor->strides[axis] : place * extent + position;
    }
  }
  return place;
}

static Number row_holding(Interpreter *in, const Node *node) {
  const Tensor *table = node->args[1]->tensor;
  const int64_t *offsets = dltensor_data(&in->inputs[table->input]);
  int64_t position = evaluate(in, node->args[0]).integer, low = 0, high = table->shape[0] - 1;
  while (high - low > 1) *(offsets[(low + high) / 2] <= position ? &low : &high) = (low + high) / 2;
  return integer_number(low);
}

// NaN is last in both orders, and ties go to the lower position.
static int compare_terms(const Term *a, const Term *b, Op before) {
  if (is_nan(a->value) != is_nan(b->value)) return is_nan(a->value) ? 1 : -1;
  int order = (int)(combine(before, b->value, a->value).integer - combine(before, a->value, b->value).integer);
  return order ? order : a->position < b->position ? -1 : 1;
}
static int rising(const void *a, const void *b) { return compare_terms(a, b, OP_LT); }
static int falling(const void *a, const void *b) { return compare_terms(a, b, OP_GT); }

static Number empty_value(const Node *reducer) {
  if (op_gives_position(reducer->op)) return integer_number(-1);
  bool least = reducer->op == OP_MINIMUM || reducer->op == OP_SMALLEST;
  if (reducer->type != TYPE_REAL) return integer_number(least ? INT64_MAX : INT64_MIN);
  return real_number(least ? INFINITY : -INFINITY);
}

static Number term_at(Interpreter *in, const Node *reducer, int64_t position) {
  const Node *index = in->canonical[reducer->tag];
  stop_if_cancelled(in);
  if (index) set_index(in, index, position);
  return evaluate(in, reducer->args[ARG_BODY]);
}

typedef struct {
  Interpreter *in;
  const Node *reducer;
  int64_t low, count;
  Term *terms;
} Gathering;

static void gather_terms(Context *context, void *argument) {
  (void)context;
  Gathering *all = argument;
  for (int64_t i = 0; i < all->count; i++)
    all->terms[i] = (Term){term_at(all->in, all->reducer, all->low + i), all->low + i};
}

static Number order_statistic(Interpreter *in, const Node *reducer, int64_t low, int64_t high, int64_t rank) {
  if (rank < 0 || rank >= high - low) return empty_value(reducer);
  Gathering all = {in, reducer, low, high - low, calloc((size_t)(high - low), sizeof(Term))};
  if (!all.terms) fail(in->context, RICCI_ERROR_MEMORY, "out of memory");
  ricci_error error;
  ricci_status status = context_try(in->context, gather_terms, &all, &error);
  if (!status)
    qsort(all.terms, (size_t)all.count, sizeof(Term),
          reducer->op == OP_SMALLEST || reducer->op == OP_ARGSMALLEST ? rising : falling);
  Term chosen = all.terms[rank];
  free(all.terms);
  if (status) fail(in->context, status, "%s", error.message);
  return op_gives_position(reducer->op) ? integer_number(chosen.position) : chosen.value;
}

static Number extreme(Interpreter *in, const Node *reducer, int64_t low, int64_t high, Op better) {
  Term best = {.position = -1};
  for (int64_t position = low; position < high; position++) {
    Number term = term_at(in, reducer, position);
    if (position == low || (!is_nan(best.value) && (is_nan(term) || combine(better, term, best.value).integer)))
      best = (Term){term, position};
  }
  if (low >= high) return empty_value(reducer);
  return op_gives_position(reducer->op) ? integer_number(best.position) : best.value;
}

static Number log_sum_exp(Interpreter *in, const Node *reducer, int64_t low, int64_t high) {
  double top = number_real(extreme(in, reducer, low, high, OP_GT));
  long double total = 0;
  for (int64_t position = low; position < high; position++)
    total += exp(number_real(term_at(in, reducer, position)) - top);
  return real_number(isfinite(top) ? top + log((double)total) : top);
}

static Number accumulate(Interpreter *in, const Node *reducer, int64_t low, int64_t high) {
  bool product = reducer->op == OP_PROD;
  Number whole = integer_number(product);
  long double real = product;
  for (int64_t position = low; position < high; position++) {
    Number term = term_at(in, reducer, position);
    if (reducer->type != TYPE_REAL) whole = combine(product ? OP_MUL : OP_ADD, whole, term);
    real = product ? (double)real * number_real(term) : real + number_real(term);
  }
  if (reducer->op == OP_MEAN) real /= (double)larger(0, high - low);
  return reducer->type == TYPE_REAL ? real_number((double)real) : whole;
}

static Number reduce(Interpreter *in, const Node *reducer) {
  int64_t low = evaluate_bound(in, reducer->args[ARG_LOW]), high = evaluate_bound(in, reducer->args[ARG_HIGH]);
  Op op = reducer->op;
  if (op_is_ranked(op))
    return order_statistic(in, reducer, low, high, evaluate_bound(in, reducer->args[ARG_RANK]));
  if (op == OP_LOGSUMEXP) return log_sum_exp(in, reducer, low, high);
  if (op == OP_SUM || op == OP_PROD || op == OP_MEAN) return accumulate(in, reducer, low, high);
  return extreme(in, reducer, low, high, op == OP_MINIMUM || op == OP_ARGMIN ? OP_LT : OP_GT);
}

static Number compute(Interpreter *in, const Node *node) {
  if (op_is_reducer(node->op)) {
    // A reducer further out may have the same canonical index.
    const Node *index = in->canonical[node->tag];
    int64_t outer = index ? in->slots[index->id].value.integer : 0;
    const char *outer_name = in->index_names[node->tag];
    in->index_names[node->tag] = node->name;
    Number value = reduce(in, node);
    in->index_names[node->tag] = outer_name;
    if (index) set_index(in, index, outer);
    return value;
  }
  if (node->op == OP_IFELSE)
    return evaluate(in, node->args[number_real(evaluate(in, node->args[0])) != 0 ? 1 : 2]);
  if (node->op == OP_AND || node->op == OP_OR) {
    bool first = number_real(evaluate(in, node->args[0])) != 0;
    return integer_number(first == (node->op == OP_OR) ? first : number_real(evaluate(in, node->args[1])) != 0);
  }
  if (node->op == OP_ROW_OF) return row_holding(in, node);
  if (node->op == OP_ROW_SIZE) {
    const int64_t *row = rows_at_level(node->tensor->rows, node->count)->offsets +
                         locate(in, node->tensor, node->args, node->count, false);
    return integer_number(row[1] - row[0]);
  }
  if (node->op == OP_LOAD) {
    const Tensor *tensor = node->tensor;
    int64_t place = locate(in, tensor, node->args, node->count, false);
    if (tensor->input >= 0)
      return read_element(dltensor_data(&in->inputs[tensor->input]), tensor->dtype, place);
    return ((const Number *)map_get(&in->values, tensor))[place];
  }
  Number operands[2];
  for (int i = 0; i < node->count; i++) operands[i] = evaluate(in, node->args[i]);
  return op_apply(node->op, operands);
}

static Number evaluate(Interpreter *in, const Node *node) {
  if (node->known) return as_type(node->value, node->type);
  Slot *slot = &in->slots[node->id];
  bool current = slot->time > 0;
  FOR_EACH (index, node->free) {
    current &= in->slots[(*index)->id].time <= slot->time;
  }
  if (!current) {
    Number value = as_type(compute(in, node), node->type);
    *slot = (Slot){value, in->clock};
  }
  return slot->value;
}

static void execute(Interpreter *in, const Statement *statement, Number *values, int depth) {
  if (depth < statement->indices.count) {
    const Node *index = statement->indices.items[depth];
    int64_t low = evaluate_bound(in, index->low), high = evaluate_bound(in, index->high);
    for (int which = 0; which < scan_rank(statement->tensor); which++)
      if (index == statement->subscripts.items[scan_axis(statement->tensor, which)])
        high = smaller(high, (low += in->steps[which]) + 1);
    for (int64_t position = low; position < high; position++) {
      stop_if_cancelled(in);
      set_index(in, index, position);
      execute(in, statement, values, depth + 1);
    }
    return;
  }
  if (statement->condition && number_real(evaluate(in, statement->condition)) == 0) return;
  Number value = as_type(evaluate(in, statement->value), statement->tensor->type);
  Number *target =
      &values[locate(in, statement->tensor, statement->subscripts.items, statement->subscripts.count, true)];
  *target = statement->accumulates ? combine(joining_op(statement->accumulates), *target, value) : value;
}

// Rows that are too short sit a step out, so a reverse scan starts each at its own end.
static void execute_steps(Interpreter *in, Statements block, int which) {
  const Tensor *first = block.items[0].tensor;
  if (which == scan_rank(first) || which == COUNT_OF(in->steps)) {
    FOR_EACH (statement, block) {
      execute(in, statement, map_get(&in->values, statement->tensor), 0);
    }
    return;
  }
  for (int64_t done = 0, steps = first->shape[scan_axis(first, which)]; done < steps; done++) {
    in->steps[which] = first->scan.is_reverse ? steps - 1 - done : done;
    execute_steps(in, block, which + 1);
  }
}

static void execute_block(Interpreter *in, Statements block) {
  FOR_EACH (statement, block) {
    if (statement->accumulates) continue;
    map_put(in->context, &in->values, statement->tensor,
            allocate_large(in->context, tensor_elements(statement->tensor) * sizeof(Number),
                           "a tensor of the reference interpreter"));
  }
  execute_steps(in, block, 0);
}

static void evaluate_survey(Context *context, void *argument) {
  Interpreter *in = argument;
  (void)context;
  for (int i = 0; i < in->survey->values.count; i++)
    in->surveyed[i] = evaluate(in, in->survey->values.items[i]);
}

typedef struct {
  Interpreter *in;
  const Node *index;
  int64_t low, high;
} Bounds;

static void evaluate_bounds(Context *context, void *argument) {
  Bounds *bounds = argument;
  (void)context;
  bounds->low = evaluate_bound(bounds->in, bounds->index->low);
  bounds->high = evaluate_bound(bounds->in, bounds->index->high);
}

static bool succeeds(Interpreter *in, void (*job)(Context *, void *), void *argument) {
  if (!in->survey->skips_faults) {
    job(in->context, argument);
    return true;
  }
  ricci_status status = context_try(in->context, job, argument, NULL);
  if (status == RICCI_ERROR_CANCELLED) fail(in->context, status, "the call was cancelled");
  return !status;
}

static void survey_from(Interpreter *in, int depth) {
  const Survey *survey = in->survey;
  if (depth == survey->indices.count) {
    if (succeeds(in, evaluate_survey, in))
      survey->visit(in->context, survey->state, in->positions, in->surveyed);
    return;
  }
  Bounds bounds = {in, survey->indices.items[depth], 0, 0};
  if (!succeeds(in, evaluate_bounds, &bounds)) return;
  for (in->positions[depth] = bounds.low; in->positions[depth] < bounds.high; in->positions[depth]++) {
    stop_if_cancelled(in);
    set_index(in, bounds.index, in->positions[depth]);
    survey_from(in, depth + 1);
  }
}

static void deliver(const Tensor *tensor, const Number *values, void *data) {
  for (int64_t element = 0; element < (int64_t)tensor_elements(tensor); element++) {
    int64_t place = 0, rest = element;
    for (int axis = tensor->rank - 1; axis >= 0; rest /= tensor->shape[axis--])
      place += rest % tensor->shape[axis] * tensor->strides[axis];
    write_element(data, tensor->dtype, place, values[element]);
  }
}

static void run(Context *context, void *argument) {
  Interpreter *in = argument;
  const Graph *graph = in->program->graph;
  in->context = context;
  in->slots = NEW(context, Slot, graph->count + 1);
  in->canonical = NEW(context, Node *, MAX_DEPTH + 2);
  in->index_names = NEW(context, const char *, MAX_DEPTH + 2);
  for (size_t i = 0; i < graph->capacity; i++) {
    Node *node = graph->table[i];
    if (node && node->op == OP_INDEX && node->tag > 0) in->canonical[node->tag] = node;
  }
  for (Statements block = {0}; next_block(in->program->statements, &block);) execute_block(in, block);
  FOR_EACH (output, in->program->outputs) {
    Tensor view = packed_view(*output);
    deliver(&view, map_get(&in->values, *output), dltensor_data(&in->outputs[view.output]));
  }
  if (!in->survey) return;
  in->positions = NEW(context, int64_t, in->survey->indices.count);
  in->surveyed = NEW(context, Number, in->survey->values.count);
  survey_from(in, 0);
}

static ricci_status run_watched(Interpreter in, ricci_error *error) {
  Watch watch;
  begin_watch(&watch);
  return end_watch(&watch, run_deep_job(run, &in, error), error);
}

ricci_status interpret(const Program *bound, const DLTensor *inputs, const DLTensor *outputs,
                       ricci_error *error) {
  return run_watched((Interpreter){.program = bound, .inputs = inputs, .outputs = outputs, .clock = 1}, error);
}

ricci_status interpret_survey(const Program *bound, const DLTensor *inputs, const Survey *survey,
                              ricci_error *error) {
  return run_watched((Interpreter){.program = bound, .inputs = inputs, .clock = 1, .survey = survey}, error);
}
