// A scan whose step is linear in its state, as a prefix.
//
//   scan t { h[t] = a[t] * h[t-1] + x[t] }
//
// Two steps (a, x) and (b, y) are the one step (b * a, b * x + y), so parts of the steps can run side by side.
#include <math.h>

#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "schedule/strategies/prefix.h"
#include "transform/lower.h"

// A step as slope * state + rest. NULL stands for 0.
typedef struct {
  Node *slope, *rest;
} Affine;

static Node *sum_of(Graph *graph, Op op, Node *a, Node *b) {
  if (!a || !b) return a ? a : b && op == OP_SUB ? make_unary(graph, OP_NEG, b) : b;
  return make_binary(graph, op, a, b);
}

static bool as_affine(Graph *graph, Node *node, Node *state, Affine *step) {
  Node **args = node->args, *zero = make_real(graph, 0);
  Affine a, b;
  *step = node == state ? (Affine){make_real(graph, 1), NULL} : (Affine){NULL, node};
  if (node == state || !depends_on(node, state)) return true;
  if (node->op == OP_ADD || node->op == OP_SUB) {
    if (!as_affine(graph, args[0], state, &a) || (a.slope && depends_on(args[1], state)) ||
        !as_affine(graph, args[1], state, &b))
      return false;
    *step = (Affine){sum_of(graph, node->op, a.slope, b.slope), sum_of(graph, node->op, a.rest, b.rest)};
    return true;
  }
  bool is_guard = node->op == OP_IFELSE && is_constant(args[2], 0);
  if (node->op != OP_MUL && node->op != OP_CHAIN && !is_guard) return false;
  int side = is_guard || depends_on(args[1], state);
  if (depends_on(args[!side], state) || !as_affine(graph, args[side], state, &a) || a.rest) return false;
  *step = (Affine){is_guard ? make_ifelse(graph, args[0], a.slope, zero)
                            : simplify(graph, BINARY(args[!side], MUL, a.slope)),
                   NULL};
  return true;
}

// The value with a variable for the scan's own element one step earlier; NULL if it reads the scan elsewhere.
static Node *in_terms_of_state(Graph *graph, const Statement *store, Node *time, Node *state) {
  const ScanPlace *scan = &store->tensor->scan;
  Nodes nodes = nodes_under(graph->context, store->value);
  Rewriter rewriter = {.graph = graph};
  FOR_EACH (item, nodes) {
    Node *read = *item;
    if (!reads_state(read, store->tensor)) continue;
    for (int axis = 0; axis < read->count; axis++) {
      Node *own = axis == scan->time_axis ? int_offset(graph, time, scan->is_reverse ? 1 : -1)
                                          : store->subscripts.items[axis];
      if (!same_integer(graph, without_checks(graph, read->args[axis]), own)) return NULL;
    }
    map_put(graph->context, &rewriter.done, read, state);
  }
  return rewrite(&rewriter, store->value);
}

// Whether the slope is 1 at every step but the first.
static bool only_adds(Graph *graph, const Node *slope, Node *time, bool is_reverse) {
  if (slope->op != OP_IFELSE || !is_constant(slope->args[1], 1)) return false;
  Node *own = slope->args[0], *usual = has_previous_step(graph, time, is_reverse);
  return own->op == usual->op && same_integer(graph, int_subtract(graph, own->args[0], own->args[1]),
                                              int_subtract(graph, usual->args[0], usual->args[1]));
}

Kernels scan_as_prefix(Scheduler *scheduler, Statements block) {
  Graph *graph = scheduler->graph;
  const Tensor *tensor = block.items[0].tensor;
  Kernels kernels = {0};
  if (block.count != 1 || tensor->rows || tensor->last_step || tensor->type != TYPE_REAL ||
      block.items[0].value->nesting)
    return kernels;
  Kernel kernel = make_kernel(scheduler, block.items, NULL);
  Statement *store = &kernel.stores.items[0];
  Node *time = store->subscripts.items[tensor->scan.time_axis],
       *state = make_variable(graph, "state", TYPE_REAL);
  Node *value = has_known_range(time) && known_size(time) >= LEAST_PREFIX && !kernel.serial.count &&
                        !time->high->is_capacity
                    ? in_terms_of_state(graph, store, time, state)
                    : NULL;
  Affine step;
  if (!value || !as_affine(graph, value, state, &step) || !step.slope || !step.rest) return kernels;
  bool adds = only_adds(graph, step.slope, time, tensor->scan.is_reverse);
  // A CPU is as quick when it takes the steps in turn.
  if (!adds && !scheduler->target->is_gpu) return kernels;
  Prefix *prefix = &kernel.prefix;
  *prefix = begin_prefix(scheduler, time, adds ? OP_SUM : OP_LOGSUMEXP, TYPE_REAL, NULL);
  Node *const *earlier = prefix->earlier.parts, *const *later = prefix->later.parts;
  prefix->term = (FoldState){{step.rest, adds ? NULL : step.slope}};
  store->value = earlier[0];
  if (!adds) {
    bool is_chain = has_operation(graph->context, just(graph->context, value), OP_CHAIN);
    prefix->start = (FoldState){{make_real(graph, 0), make_real(graph, 1)}};
    prefix->joined = (FoldState){
        {BINARY(make_binary(graph, is_chain ? OP_CHAIN : OP_MUL, later[1], earlier[0]), ADD, later[0]),
         BINARY(later[1], MUL, earlier[1])}};
  }
  take_steps(graph, &kernel, tensor->scan.is_reverse);
  PUSH(graph->context, kernels, kernel);
  if (adds) return kernels;
  // Steps that amplify could cancel or overflow once joined. They spoil their chain, which is then taken in
  // turn.
  FoldState *term = &kernels.items[0].prefix.term;
  term->parts[0] =
      make_ifelse(graph, BINARY(make_unary(graph, OP_ABS, term->parts[1]), LE, make_real(graph, 1)),
                  term->parts[0], make_real(graph, NAN));
  kernels.items[0].prefix.joined.parts[0] = BINARY(BINARY(later[1], MUL, earlier[0]), ADD, later[0]);
  Node *last = substitute_one(graph, load_at(graph, store->tensor, kernel.stores.items[0].subscripts), time,
                              int_offset(graph, time->high, -1));
  prefix->is_serial = true;
  prefix->skips = make_is_finite(graph, last);
  PUSH(graph->context, kernels, kernel);
  return kernels;
}
