// The phases of a step. Products get phases of their own. Any other statement joins a phase that has its shape,
// if it needs no more of that phase than the values at its own place.
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "transform/lower.h"

enum { LEAST_PRODUCT_SIDE = 8, MAX_PHASE_NODES = 2000 };

typedef struct {
  Scheduler *scheduler;
  Graph *graph;
  Recurrence *recurrence;
  Nodes inner; // the indices of the statement
} Placer;

Local *add_local(Scheduler *scheduler, Recurrence *recurrence, const char *name, Type type, Nodes indices) {
  Local *local = NEW(scheduler->context, Local, 1);
  local->now = add_intermediate(scheduler, name, type, indices);
  local->before = add_intermediate(scheduler, name, type, indices);
  local->now->is_local = local->before->is_local = true;
  local->elements = smaller(INT32_MAX, number_integer(real_number(tensor_elements(local->now))));
  PUSH(scheduler->context, recurrence->locals, local);
  return local;
}

static bool writes(const Phase *phase, const Tensor *tensor) {
  FOR_EACH (store, phase->stores) {
    if (store->tensor == tensor) return true;
  }
  return phase->product && phase->product->results->now == tensor;
}

// The first level at which all that the value reads is there.
static int earliest_level(const Placer *placer, Node *value) {
  Nodes nodes = nodes_under(placer->graph->context, value);
  int level = 0;
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_LOAD || !(*node)->tensor->is_local) continue;
    FOR_EACH (phase, placer->recurrence->phases) {
      if (writes(*phase, (*node)->tensor)) level = (int)larger(level, (*phase)->level + 1);
    }
  }
  return level;
}

static Phase *add_phase(const Placer *placer, int level) {
  Phase *phase = NEW(placer->graph->context, Phase, 1);
  phase->level = level;
  placer->recurrence->levels = (int)larger(placer->recurrence->levels, level + 1);
  PUSH(placer->graph->context, placer->recurrence->phases, phase);
  return phase;
}

bool changes_by_step(Context *context, const Recurrence *recurrence, Node *node) {
  Nodes nodes = nodes_under(context, node);
  FOR_EACH (part, nodes) {
    if ((*part)->op == OP_LOAD && (*part)->tensor->is_local) return true;
  }
  return depends_on(node, recurrence->time);
}

// Sorts the factors of a term into those that no step changes, and the others.
static void sort_factors(const Placer *placer, Node *term, Node **sides) {
  bool changes = changes_by_step(placer->graph->context, placer->recurrence, term);
  bool has_row = false;
  FOR_EACH (index, placer->inner) {
    has_row |= depends_on(term, *index);
  }
  if (changes && has_row && term->op == OP_MUL) {
    sort_factors(placer, term->args[0], sides);
    sort_factors(placer, term->args[1], sides);
    return;
  }
  sides[changes] = sides[changes] ? make_binary(placer->graph, OP_MUL, sides[changes], term) : term;
}

// The vector of the product, or NULL if the reducer is none.
static Node *match_product(const Placer *placer, Node *term, StepProduct *product) {
  Graph *graph = placer->graph;
  for (Node *index; term->op == OP_SUM;) {
    term = open_reducer(graph, term, &index);
    if (!has_known_range(index) || !is_constant(index->low, 0)) return NULL;
    PUSH(graph->context, product->terms, index);
  }
  Node *sides[2] = {NULL, NULL};
  product->is_chained = term->op == OP_CHAIN;
  if (term->type != TYPE_REAL || term->nesting) return NULL;
  if (product->is_chained)
    for (int i = 0; i < 2; i++)
      sides[changes_by_step(placer->graph->context, placer->recurrence, term->args[i])] = term->args[i];
  else
    sort_factors(placer, term, sides);
  if (!sides[0] || !sides[1]) return NULL;
  product->weight = sides[0];
  FOR_EACH (index, placer->inner) {
    if (depends_on(sides[1], *index)) return NULL;
    if (depends_on(sides[0], *index)) PUSH(graph->context, product->rows, *index);
  }
  double rows = indices_size(graph, product->rows), depth = indices_size(graph, product->terms);
  if (rows < LEAST_PRODUCT_SIDE || rows > INT32_MAX || depth < LEAST_PRODUCT_SIDE || depth > MAX_NARROW_TERMS)
    return NULL;
  product->row_count = (int64_t)rows;
  product->depth = (int64_t)depth;
  return sides[1];
}

// A vector that is not all of a local, in order, first gets one of its own.
static Node *take_vector(const Placer *placer, StepProduct *product, Node *vector) {
  FOR_EACH (local, placer->recurrence->locals) {
    const Tensor *tensor = vector->tensor;
    if (vector->op != OP_LOAD || (tensor != (*local)->now && tensor != (*local)->before)) continue;
    bool is_whole = vector->count == product->terms.count;
    for (int axis = 0; axis < vector->count && is_whole; axis++)
      is_whole = vector->args[axis] == product->terms.items[axis] &&
                 known_size(vector->args[axis]) == tensor->shape[axis];
    if (!is_whole) break;
    product->vector = *local;
    product->reads_before = tensor == (*local)->before;
    return vector;
  }
  Local *local = add_local(placer->scheduler, placer->recurrence, "vector", TYPE_REAL, product->terms);
  add_to_phases(placer->scheduler, placer->recurrence,
                (Statement){local->now, product->terms, product->terms, vector, false, NULL}, (Statements){0});
  product->vector = local;
  return load_at(placer->graph, local->now, product->terms);
}

static Node *with_products(Rewriter *rewriter, Node *node) {
  const Placer *placer = rewriter->state;
  if (!node->nesting) return node;
  if (!op_is_reducer(node->op)) return rewrite_arguments(rewriter, node);
  StepProduct *product = NEW(placer->graph->context, StepProduct, 1);
  Node *vector = node->op == OP_SUM ? match_product(placer, node, product) : NULL;
  if (!vector) return node;
  add_phase(placer, earliest_level(placer, take_vector(placer, product, vector)))->product = product;
  product->results = add_local(placer->scheduler, placer->recurrence, "product", TYPE_REAL, product->rows);
  return load_at(placer->graph, product->results->now, product->rows);
}

// Short outer indices, such as that of the gates, are written out, so that the next statement can join.
static void unroll_outer_indices(Graph *graph, Kernel *kernel) {
  int64_t copies = 1;
  int nodes = nodes_under(graph->context, kernel->stores.items[0].value).count;
  while (kernel->indices.count > 1) {
    Node *index = kernel->indices.items[0];
    copies *= known_size(index);
    if (copies > MAX_UNROLLED || copies * nodes > MAX_PHASE_NODES) break;
    unroll_index(graph, kernel, index);
  }
  FOR_EACH (store, kernel->stores) {
    store->value = unroll_reducers(graph, store->value);
  }
}

static bool join_phase(const Placer *placer, Phase *phase, Kernel kernel) {
  Graph *graph = placer->graph;
  if (phase->product || phase->indices.count != kernel.indices.count) return false;
  Rewriter forwarder = {.graph = graph};
  for (int i = 0; i < kernel.indices.count; i++) {
    if (known_size(phase->indices.items[i]) != known_size(kernel.indices.items[i])) return false;
    substitute_in_kernel(graph, &kernel, kernel.indices.items[i], phase->indices.items[i]);
  }
  FOR_EACH (store, phase->stores) {
    map_put(graph->context, &forwarder.done, load_at(graph, store->tensor, store->subscripts), store->value);
  }
  Statements joined = {0};
  FOR_EACH (original, kernel.stores) {
    Statement store = *original;
    store.value = rewrite(&forwarder, store.value);
    if (earliest_level(placer, store.value) > phase->level || store.value->depth > MAX_DEPTH / 4) return false;
    PUSH(graph->context, joined, store);
  }
  FOR_EACH (store, joined) {
    PUSH(graph->context, phase->stores, *store);
  }
  return true;
}

// `copies` store the same value in tensors that outlive the step.
void add_to_phases(Scheduler *scheduler, Recurrence *recurrence, Statement statement, Statements copies) {
  Graph *graph = scheduler->graph;
  Placer placer = {scheduler, graph, recurrence, statement.indices};
  statement.value = rewrite_with(graph, statement.value, with_products, &placer);
  Kernel kernel = {.indices = statement.indices};
  PUSH(graph->context, kernel.stores, statement);
  FOR_EACH (copy, copies) {
    PUSH(graph->context, kernel.stores,
         (Statement){.tensor = copy->tensor, .subscripts = copy->subscripts, .value = statement.value});
  }
  unroll_outer_indices(graph, &kernel);
  FOR_EACH (phase, recurrence->phases) {
    if (join_phase(&placer, *phase, kernel)) return;
  }
  Phase *phase = add_phase(&placer, earliest_level(&placer, statement.value));
  phase->indices = kernel.indices;
  phase->stores = kernel.stores;
}
