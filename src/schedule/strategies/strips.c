// Reducers over pairs whose terms hold short products, on a CPU. Attention and its gradients are such.
//
//   s(i,j) = sum[e](q[i,e] * k[j,e])
//   peak[i] = max[j](s);   total[i] = sum[j](exp(s - peak[i]));   o[i,d] = sum[j](f(s, total[i]) * v[j,d])
//
// becomes
//
//   for each strip of 48 rows i, on one thread and with the rows as the lanes of vectors:
//     for each reducer in turn, a pass over the blocks of columns j that the strip needs:
//       the first makes s, which stays in the thread's cache, as does an exponential that comes again
//       fold the terms; or multiply them, as weights, by v
//
// A sum for each column, such as the gradient of k, is a pass too. A task then takes every so many strips, and
// adds into sums of its own; or it takes whole rows of ragged data. The rows' operands are packed once for each
// strip, and no others at all.
#include "schedule/strategies/strips.h"

#include "schedule/analysis/work.h"

enum { STATEMENT_REACH = 12, LEAST_PAIRS = 1 << 16, LEAST_ROOM = 8 << 20 };

// Statements give their reducers to the strips, and read the results in their place.
typedef struct {
  Scheduler *scheduler;
  Kernel kernel;
  Statements statements;
  int current;
} Gathering;

typedef struct {
  Gathering *gathering;
  bool is_blocked;
} Unfolding;

bool is_done(Graph *graph, const Statement *statement) {
  return statement->value->op == OP_LOAD && !statement->accumulates &&
         statement->value == load_at(graph, statement->tensor, statement->subscripts);
}

// The strips run before all the statements, so they cannot read what those store.
static const Statement *pending_definition(const Gathering *gathering, const Node *read) {
  for (int i = 0; read->op == OP_LOAD && i <= gathering->current; i++) {
    const Statement *statement = &gathering->statements.items[i];
    if (statement->tensor == read->tensor && !is_done(gathering->scheduler->graph, statement)) return statement;
  }
  return NULL;
}

static bool is_plain_definition(const Statement *statement) {
  return !statement->accumulates && !statement->tensor->is_accumulated && !statement->condition &&
         statement->tensor->rank == statement->indices.count && !statement->tensor->stays_stored;
}

static Node *with_definitions(Rewriter *rewriter, Node *original) {
  Unfolding *unfolding = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = original->known ? original : rewrite_arguments(rewriter, original);
  const Statement *definition = node->known ? NULL : pending_definition(unfolding->gathering, node);
  if (!definition || unfolding->is_blocked) return node;
  unfolding->is_blocked =
      !is_plain_definition(definition) || definition->value->nesting || is_16_bit(definition->tensor->dtype);
  if (unfolding->is_blocked) return node;
  return rewrite(rewriter,
                 substitute(graph, definition->value, definition->indices.items, node->args, node->count));
}

static Node *without_single_values(Graph *graph, Node *node) {
  Nodes indices = node->free;
  FOR_EACH (index, indices) {
    if (has_known_range(*index) && known_size(*index) == 1 && !(*index)->high->is_capacity)
      node = substitute_one(graph, node, *index, (*index)->low);
  }
  return node;
}

// Gives a pass a place for its results, unless it has one, and returns what reads them.
static Node *place_results(Gathering *gathering, Pass *pass, const Node *reducer, Nodes own) {
  Scheduler *scheduler = gathering->scheduler;
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Strips *strips = &gathering->kernel.strips;
  const Statement *statement = &gathering->statements.items[gathering->current];
  Nodes axes = axes_of_pass(context, &gathering->kernel, pass);
  Node *result = load_at(graph, statement->tensor, statement->subscripts);
  if (pass->place) return substitute(graph, pass->place, axes.items, own.items, own.count);
  bool is_direct = statement->value == reducer && is_plain_definition(statement) &&
                   statement->tensor->dtype == scheduler->schedule->real &&
                   without_single_values(graph, result)->free.count == own.count;
  bool is_long = pass->by_column && !strips->run_start &&
                 known_size(strips->row) > MAX_NARROW_TERMS * known_size(strips->copy);
  if (pass->by_column &&
      (!is_direct || is_long || known_size(strips->copy) > 1 || step_along(graph, result, pass->lane) != 1)) {
    axes = nodes_joined(context, just(context, strips->copy), axes);
    Tensor *sums = add_intermediate(scheduler, "sums", TYPE_REAL, axes);
    if (is_long) sums->dtype = DTYPE_F64;
    pass->place = load_at(graph, sums, axes);
    Node *part = load_at(graph, sums, nodes_joined(context, just(context, strips->copy), own));
    return unroll_reducers(graph, make_reducer(graph, OP_SUM, strips->copy, part, NULL));
  }
  if (!is_direct) result = load_at(graph, add_intermediate(scheduler, "folded", TYPE_REAL, axes), own);
  pass->place = substitute(graph, without_single_values(graph, result), own.items, axes.items, own.count);
  return result;
}

static Node *with_results(Rewriter *rewriter, Node *original) {
  Gathering *gathering = rewriter->state;
  Graph *graph = rewriter->graph;
  if (!original->nesting) return original;
  Node *node = rewrite_arguments(rewriter, original);
  if (!op_is_reducer(node->op) || !node->args[ARG_BODY]->nesting) return node;
  Unfolding unfolding = {.gathering = gathering};
  Node *reducer = rewrite_with(graph, node, with_definitions, &unfolding);
  // Inside another reducer, an index may have a range of its own. The strips take all that it can be.
  Nodes bounded = {0}, boxes = {0}, own;
  FOR_EACH (index, reducer->free) {
    Node *box =
        has_known_range(*index) || (*index)->op != OP_INDEX ? NULL : box_for(graph, *index, reducer, TO_NEST);
    if (box) PUSH(graph->context, bounded, *index);
    if (box) PUSH(graph->context, boxes, box);
  }
  reducer = without_single_values(graph, substitute(graph, reducer, bounded.items, boxes.items, boxes.count));
  Pass *pass = unfolding.is_blocked ? NULL : add_pass(gathering->scheduler, &gathering->kernel, reducer, &own);
  if (!pass) return node;
  Node *result = place_results(gathering, pass, node, own), *place = pass->place;
  PUSH(graph->context, gathering->kernel.stores,
       (Statement){place->tensor, {0}, {place->args, place->count, place->count}, reducer, DEFINES, NULL});
  return substitute(graph, result, boxes.items, bounded.items, boxes.count);
}

// The same for all products of the same tensors, wherever they read them.
static uintptr_t kind_of(Context *context, Node *product) {
  Nodes nodes = nodes_under(context, product->args[ARG_BODY]);
  uintptr_t kind = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD) kind = 31 * kind + (uintptr_t)(*node)->tensor;
  }
  return kind;
}

// Whether the value needs one of the products, other than in a reducer that strips of its own will take.
static bool needs_stored_product(Gathering *gathering, Node *value) {
  Graph *graph = gathering->scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, value));
  FOR_EACH (reducer, reducers) {
    Node *index, *term = open_reducer(graph, *reducer, &index);
    FOR_EACH (product, gathering->kernel.strips.products) {
      if (!term->nesting && kind_of(graph->context, *reducer) == kind_of(graph->context, product->reducer) &&
          indices_size(graph, (*reducer)->free) > LEAST_PAIRS && has_box(graph, *reducer))
        return true;
    }
    if (!add_pass(gathering->scheduler, &(Kernel){0}, without_single_values(graph, *reducer), &(Nodes){0}) &&
        needs_stored_product(gathering, term))
      return true;
  }
  return false;
}

static bool has_many_short_sums(Graph *graph, Node *value) {
  Nodes reducers = outer_reducers(graph->context, just(graph->context, value));
  FOR_EACH (reducer, reducers) {
    Node *index, *term = open_reducer(graph, *reducer, &index);
    if (term->nesting ? has_many_short_sums(graph, term)
                      : index_size(graph, index) <= BLOCK_TERMS && (*reducer)->free.count > 1 &&
                            indices_size(graph, (*reducer)->free) > LEAST_PAIRS)
      return true;
  }
  return false;
}

bool suits_strips(const Scheduler *scheduler, Node *value) {
  return !scheduler->target->is_gpu && !scheduler->stores_scores && scheduler->room >= LEAST_ROOM &&
         has_many_short_sums(scheduler->graph, value);
}

// Returns whether the strips take something of the `first` value, and leave no product to be stored.
static bool gather(Gathering *gathering, const Node *first) {
  Graph *graph = gathering->scheduler->graph;
  Statements statements = gathering->statements;
  for (int i = 0; i < statements.count; i++) {
    gathering->current = i;
    if (!statements.items[i].accumulates)
      statements.items[i].value = rewrite_with(graph, statements.items[i].value, with_results, gathering);
  }
  if (!gathering->kernel.strips.row || statements.items[0].value == first) return false;
  for (int i = 0; i < statements.count; i++)
    if (needs_stored_product(gathering, statements.items[i].value)) return false;
  return true;
}

Kernels schedule_strips(Scheduler *scheduler, Statement *statement, Statements following) {
  Kernels kernels = {0};
  if (statement->accumulates || !suits_strips(scheduler, statement->value)) return kernels;
  Gathering gathering = {scheduler, {.kind = KERNEL_STRIPS, .group = 1, .rows_at_once = 1}, {0}, 0};
  following.count = (int)smaller(following.count, STATEMENT_REACH);
  PUSH(scheduler->context, gathering.statements, *statement);
  FOR_EACH (later, following) {
    PUSH(scheduler->context, gathering.statements, *later);
  }
  if (!gather(&gathering, statement->value)) return kernels;
  prepare_passes(scheduler, &gathering.kernel, &kernels);
  double bytes = 0;
  FOR_EACH (copy, gathering.kernel.strips.copies) {
    bytes += tensor_bytes(*copy);
  }
  if (bytes > scheduler->room / 2) return (Kernels){0};
  for (int i = 0; i <= following.count; i++)
    *(i ? &following.items[i - 1] : statement) = gathering.statements.items[i];
  PUSH(scheduler->context, kernels, gathering.kernel);
  return kernels;
}
