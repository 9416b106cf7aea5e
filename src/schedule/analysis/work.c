#include "schedule/analysis/work.h"

#include <math.h>
#include <stdlib.h>

#include "ir/interval.h"
#include "ir/linear.h"

static void collect_outer(Context *context, Node *node, Map *seen, Nodes *order) {
  if (!map_visit(context, seen, node)) return;
  for (int i = op_is_reducer(node->op); i < node->count && !node->known; i++)
    collect_outer(context, node->args[i], seen, order);
  PUSH(context, *order, node);
}

Nodes outer_nodes(Context *context, Nodes roots) {
  Nodes order = {0};
  Map seen = {0};
  FOR_EACH (root, roots) {
    collect_outer(context, *root, &seen, &order);
  }
  return order;
}

Nodes outer_reducers(Context *context, Nodes roots) {
  Nodes nodes = outer_nodes(context, roots), reducers = {0};
  FOR_EACH (node, nodes) {
    if (op_is_reducer((*node)->op)) PUSH(context, reducers, *node);
  }
  return reducers;
}

bool has_operation(Context *context, Nodes roots, Op op) {
  Nodes nodes = nodes_under_all(context, roots);
  FOR_EACH (node, nodes) {
    if ((*node)->op == op) return true;
  }
  return false;
}

bool has_box(Graph *graph, Node *node) {
  FOR_EACH (index, node->free) {
    if ((*index)->op == OP_INDEX && !has_known_range(*index) && !box_of(graph, *index, node)) return false;
  }
  return true;
}

Nodes shared_operands(Context *context, Nodes roots, const Node *index, const Node *other, int most) {
  Nodes operands = {0}, pending = nodes_without(context, roots, NULL);
  Map seen = {0};
  for (int next = 0; next < pending.count && operands.count < most; next++) {
    Node *node = pending.items[next];
    if (!depends_on(node, index) || !node->has_load || op_is_reducer(node->op) ||
        !map_visit(context, &seen, node))
      continue;
    bool is_operand = node->type == TYPE_REAL && !node->nesting && !depends_on(node, other);
    if (is_operand) PUSH(context, operands, node);
    for (int i = 0; !is_operand && i < node->count; i++) PUSH(context, pending, node->args[i]);
  }
  return operands;
}

Nodes exponents_in(Context *context, Nodes roots, const Node *index) {
  Nodes nodes = outer_nodes(context, roots), exponents = {0};
  FOR_EACH (node, nodes) {
    if (((*node)->op == OP_EXP || (*node)->op == OP_EXP2) && depends_on(*node, index))
      nodes_add(context, &exponents, (*node)->args[0]);
  }
  return exponents;
}

// Only what depends on `index` counts, unless that is NULL.
static double work_within(Graph *graph, Nodes roots, const Node *index, bool joins_loops) {
  Context *context = graph->context;
  Nodes nodes = outer_nodes(context, roots);
  Map counted = {0};
  double work = 0;
  FOR_EACH (item, nodes) {
    Node *node = *item, *inner;
    if (node->known || (index && !depends_on(node, index)) || map_get(&counted, node)) continue;
    if (!op_is_reducer(node->op)) {
      work += operations[node->op].cost;
      continue;
    }
    Nodes terms = just(context, open_reducer(graph, node, &inner));
    for (Node **other = item + 1; joins_loops && other < nodes.items + nodes.count; other++) {
      if (!op_is_reducer((*other)->op) || (*other)->args[ARG_LOW] != inner->low ||
          (*other)->args[ARG_HIGH] != inner->high)
        continue;
      map_visit(context, &counted, *other);
      PUSH(context, terms, reducer_body_at(graph, *other, inner));
    }
    work += index_size(graph, inner) *
            ((double)terms.count * operations[node->op].cost + work_within(graph, terms, inner, joins_loops));
  }
  return work;
}

double expression_work(Graph *graph, Node *node) {
  return work_within(graph, (Nodes){&node, 1, 1}, NULL, false);
}

double kernel_work(Graph *graph, const Kernel *kernel) {
  return work_within(graph, kernel_roots(graph, kernel), NULL, true) * indices_size(graph, kernel->indices) *
         indices_size(graph, kernel->serial);
}

bool is_looked_up(const Node *node) {
  for (int axis = 0; node->op == OP_LOAD && axis < node->count; axis++) {
    const Node *subscript = node->args[axis]->op == OP_CHECKED ? node->args[axis]->args[0] : node->args[axis];
    if (subscript->has_load && !subscript->known) return true;
  }
  return false;
}

bool sums_looked_up_rows(Graph *graph, Node *node) {
  enum { LEAST_TERMS = 12, LEAST_RESULTS = 1 << 18 };
  if (node->op != OP_SUM || node->nesting > 1 || !node->args[ARG_LOW]->known || !node->args[ARG_HIGH]->known ||
      term_count(graph, node) < LEAST_TERMS || (int64_t)term_count(graph, node) % 4 ||
      indices_size(graph, node->free) < LEAST_RESULTS)
    return false;
  Node *index, *term = open_reducer(graph, node, &index);
  Nodes nodes = nodes_under(graph->context, term);
  bool has_rows = false;
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || !depends_on(*read, index)) continue;
    if (step_along(graph, *read, index) != 1 || ((*read)->free.count > 1 && has_index_apart(node, *read)))
      return false;
    has_rows |= is_looked_up(*read) && !(*read)->tensor->rows;
  }
  return has_rows;
}

int64_t step_along(Graph *graph, const Node *read, const Node *index) {
  int64_t step = 0;
  for (int axis = 0; axis < read->count; axis++) {
    Node *subscript = read->args[axis];
    if (!depends_on(subscript, index)) continue;
    Linear sum = linear_of(graph, without_safety(subscript));
    int64_t factor;
    if (!linear_factor(&sum, index, &factor)) return IRREGULAR_STEP;
    step += factor * read->tensor->strides[axis];
  }
  return step;
}

int neighbours_moved(const Kernel *kernel, const Tensor *tensor) {
  enum { SHORT_ROW = 4 };
  return moved_together(tensor,
                        kernel->reads_short_rows && !store_of(kernel, tensor) ? SHORT_ROW : kernel->neighbours);
}

int place_among_neighbours(Graph *graph, const Node *access, int count) {
  Tensor *tensor = access->tensor;
  int place = -1;
  if (access->type != TYPE_REAL || tensor->rows || tensor->is_local ||
      count * dtype_size(tensor->dtype) > WIDEST_ACCESS_BYTES)
    return -1;
  for (int axis = 0; axis < access->count; axis++) {
    if (tensor->strides[axis] % count == 0 || tensor->shape[axis] == 1) continue;
    Linear sum = linear_of(graph, access->args[axis]);
    bool is_whole = place < 0 && tensor->strides[axis] == 1 && tensor->shape[axis] % count == 0 &&
                    !tensor_extent(graph, tensor, axis)->is_capacity;
    FOR_EACH (term, sum.terms) {
      is_whole &= term->factor % count == 0;
    }
    if (!is_whole) return -1;
    place = (int)(sum.constant % count + count) % count;
  }
  return place;
}

Node *listed_offset(Graph *graph, const Node *read, const Node *index, int64_t *step) {
  Node *listed = NULL;
  for (int axis = 0; axis < read->count; axis++) {
    Linear sum = depends_on(read->args[axis], index) ? linear_of(graph, read->args[axis]) : (Linear){0};
    FOR_EACH (term, sum.terms) {
      Node *atom = term->atom;
      if (!depends_on(atom, index)) continue;
      if (listed || atom->op != OP_LOAD || !atom->tensor->run || term->factor != 1 ||
          read->tensor->strides[axis] != 1 || step_along(graph, atom, index) != 1)
        return NULL;
      listed = atom;
      *step = atom->tensor->step_in_run;
    }
  }
  return listed;
}

double contiguity(Graph *graph, const Node *read, const Node *index) {
  enum { LINE_ELEMENTS = 16 };
  int64_t step = step_along(graph, read, index);
  const Node *listed = step == IRREGULAR_STEP ? listed_offset(graph, read, index, &step) : NULL;
  double run = listed ? (double)listed->tensor->run : index_size(graph, index);
  return step && llabs(step) < LINE_ELEMENTS ? fmin(run / LINE_ELEMENTS, 1 / (double)llabs(step)) : 0;
}

// The one index of a subscript, which may be counted from the start of a slab; NULL for any other.
static Node *plain_index_of(Graph *graph, Node *subscript) {
  Node *index = NULL;
  Linear sum = linear_of(graph, subscript);
  FOR_EACH (term, sum.terms) {
    if (term->atom->op == OP_VARIABLE) continue;
    if (index || term->atom->op != OP_INDEX) return NULL;
    index = term->atom;
  }
  return index;
}

Nodes in_order_of_reads(Graph *graph, Node *node) {
  Nodes nodes = outer_nodes(graph->context, just(graph->context, node)), order = node->free;
  FOR_EACH (item, nodes) {
    Node *read = *item;
    bool has_all = read->op == OP_LOAD && read->free.count == node->free.count;
    Nodes axes = {0};
    for (int axis = 0; has_all && axis < read->count; axis++) {
      Node *index = plain_index_of(graph, read->args[axis]);
      has_all = index && nodes_add(graph->context, &axes, index) == axis;
    }
    for (int i = 0; has_all && i < node->free.count; i++) nodes_add(graph->context, &axes, node->free.items[i]);
    if (has_all) order = axes;
  }
  return order;
}

bool run_as_one(Graph *graph, Nodes nodes, const Node *outer, const Node *inner) {
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    for (int i = 0; i < node->count; i++)
      if (node->op != OP_LOAD && (node->args[i] == outer || node->args[i] == inner)) return false;
    if (node->op == OP_LOAD &&
        step_along(graph, node, outer) != known_size(inner) * step_along(graph, node, inner))
      return false;
  }
  return true;
}

bool allows_lanes(Context *context, Node *node, const Node *index) {
  Nodes nodes = nodes_under(context, node);
  FOR_EACH (item, nodes) {
    const Node *part = *item;
    if (!op_is_reducer(part->op) || !depends_on(part, index)) continue;
    if (op_is_ranked(part->op) || depends_on(part->args[ARG_LOW], index) ||
        depends_on(part->args[ARG_HIGH], index))
      return false;
  }
  return true;
}

Nodes crossing_reads(Graph *graph, const Kernel *kernel, const Node *lane, const Node *across) {
  Nodes nodes = outer_nodes(graph->context, kernel_roots(graph, kernel)), reads = {0};
  FOR_EACH (item, nodes) {
    Node *read = *item;
    if (read->op != OP_LOAD || read->type != TYPE_REAL || step_along(graph, read, across) != 1) continue;
    int64_t step = step_along(graph, read, lane);
    if (step != IRREGULAR_STEP && llabs(step) > 2) PUSH(graph->context, reads, read);
  }
  return reads;
}

int64_t pair_block_count(Graph *graph, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  return llround(indices_size(graph, kernel->indices) *
                 (double)divide_up(known_size(pair->row), pair->block_rows) *
                 (double)divide_up(known_size(pair->column), pair->block_columns));
}

int64_t rank_count(const Kernel *kernel) {
  const Tensor *labels = kernel->selection.labels;
  return labels->shape[labels->rank - 1];
}

Nodes kernel_roots(Graph *graph, const Kernel *kernel) {
  Context *context = graph->context;
  Nodes roots = {0};
  FOR_EACH (store, kernel->stores) {
    PUSH(context, roots, store->value);
    PUSH(context, roots, load_at(graph, store->tensor, store->subscripts));
    if (store->condition) PUSH(context, roots, store->condition);
  }
  Nodes loops =
      has_selection(kernel) ? nodes_with(context, kernel->serial, kernel->selection.index) : kernel->serial;
  FOR_EACH (index, loops) {
    PUSH(context, roots, make_binary(graph, OP_LT, (*index)->low, (*index)->high));
  }
  if (has_selection(kernel)) PUSH(context, roots, kernel->selection.label);
  if (kernel->undone) PUSH(context, roots, kernel->undone);
  if (kernel->kind == KERNEL_NEAREST) PUSH(context, roots, kernel->tree.bound);
  for (int i = 0; kernel->kind == KERNEL_PREFIX && i < MAX_STATE_PARTS && kernel->prefix.term.parts[i]; i++) {
    PUSH(context, roots, kernel->prefix.term.parts[i]);
    if (kernel->prefix.carry.parts[i]) PUSH(context, roots, kernel->prefix.carry.parts[i]);
    if (kernel->prefix.other_part) PUSH(context, roots, kernel->prefix.of_other_part.parts[i]);
  }
  return roots;
}

void substitute_in_kernel(Graph *graph, Kernel *kernel, Node *from, Node *to) {
  for (int i = 0; i < kernel->serial.count; i++) {
    Node *loop = kernel->serial.items[i];
    if (!depends_on(loop->low, from) && !depends_on(loop->high, from)) continue;
    kernel->serial = nodes_without(graph->context, kernel->serial, NULL);
    kernel->serial.items[i] = make_index(graph, loop->name, substitute_one(graph, loop->low, from, to),
                                         substitute_one(graph, loop->high, from, to));
    substitute_in_kernel(graph, kernel, loop, kernel->serial.items[i]);
  }
  Statements stores = {0};
  FOR_EACH (original, kernel->stores) {
    Statement store = *original;
    store.subscripts = (Nodes){0};
    FOR_EACH (subscript, original->subscripts) {
      PUSH(graph->context, store.subscripts, substitute_one(graph, *subscript, from, to));
    }
    store.value = substitute_one(graph, store.value, from, to);
    if (store.condition) store.condition = substitute_one(graph, store.condition, from, to);
    PUSH(graph->context, stores, store);
  }
  kernel->stores = stores;
}

void store_at_each(Graph *graph, Kernel *kernel, Node *index, Nodes places) {
  Statements stores = {0};
  FOR_EACH (place, places) {
    Kernel copy = *kernel;
    substitute_in_kernel(graph, &copy, index, *place);
    FOR_EACH (store, copy.stores) {
      PUSH(graph->context, stores, *store);
    }
  }
  kernel->stores = stores;
}

void unroll_index(Graph *graph, Kernel *kernel, Node *index) {
  Nodes places = {0};
  for (int64_t place = 0; place < known_size(index); place++)
    PUSH(graph->context, places, make_int(graph, place));
  store_at_each(graph, kernel, index, places);
  kernel->indices = nodes_without(graph->context, kernel->indices, index);
}

bool tensors_contain(const Tensors *tensors, const Tensor *tensor) {
  FOR_EACH (item, *tensors) {
    if (*item == tensor) return true;
  }
  return false;
}

static void add_tensor(Context *context, Tensors *tensors, Tensor *tensor) {
  if (tensor && !tensors_contain(tensors, tensor)) PUSH(context, *tensors, tensor);
}

// Those that no store and no expression names.
static void add_tensors_of_plan(Context *context, const Kernel *kernel, Tensors *read, Tensors *written) {
  add_tensor(context, written, kernel->scatter.counts);
  if (kernel->panels && kernel->kind != KERNEL_PANELS) add_tensor(context, read, kernel->panels->tensor);
  if (has_selection(kernel)) {
    add_tensor(context, written, kernel->selection.labels);
    for (int i = 0; i < 2; i++) {
      add_tensor(context, read, kernel->selection.pass.from[i]);
      add_tensor(context, written, kernel->selection.pass.to[i]);
    }
  } else if (has_sweep(kernel)) {
    add_tensor(context, written, kernel->sweep.centres);
    add_tensor(context, written, kernel->sweep.tiles);
  } else if (kernel->kind == KERNEL_LIBRARY) {
    add_tensor(context, written, kernel->library_scratch);
  } else if (kernel->kind == KERNEL_DISTANCES) {
    add_tensor(context, read, kernel->row_panels->tensor);
    add_tensor(context, written, kernel->undone->tensor);
  } else if (kernel->kind == KERNEL_STRIPS) {
    FOR_EACH (copy, kernel->strips.copies) {
      add_tensor(context, read, *copy);
    }
  } else if (kernel->kind == KERNEL_NESTED) {
    FOR_EACH (panels, kernel->nested.panels) {
      add_tensor(context, read, (*panels)->tensor);
    }
  }
}

void kernel_tensors(Graph *graph, const Kernel *kernel, Tensors *read, Tensors *written) {
  Context *context = graph->context;
  Tensors own = {0};
  FOR_EACH (store, kernel->stores) {
    add_tensor(context, &own, store->tensor);
    if (kernel->collides && store->tensor->remainders) add_tensor(context, &own, store->tensor->remainders);
  }
  add_tensors_of_plan(context, kernel, read, &own);
  FOR_EACH (tensor, own) {
    add_tensor(context, written, *tensor);
  }
  Nodes nodes = nodes_under_all(context, kernel_roots(graph, kernel));
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && !(*node)->known && !tensors_contain(&own, (*node)->tensor))
      add_tensor(context, read, (*node)->tensor);
  }
}

Node *only_index(const Node *node) {
  Node *found = NULL;
  FOR_EACH (leaf, node->free) {
    if ((*leaf)->op != OP_INDEX) continue;
    if (found) return NULL;
    found = *leaf;
  }
  return found;
}

const Statement *store_of(const Kernel *kernel, const Tensor *tensor) {
  FOR_EACH (store, kernel->stores) {
    if (store->tensor == tensor) return store;
  }
  return NULL;
}

Kernel *find_source(Graph *graph, const Kernels *earlier, const Kernel *kernel) {
  enum { SOURCE_REACH = 8 };
  Tensors read = {0};
  kernel_tensors(graph, kernel, &read, &(Tensors){0});
  for (int i = earlier->count - 1; i >= 0 && i >= earlier->count - SOURCE_REACH; i--) {
    Tensors written = {0};
    kernel_tensors(graph, &earlier->items[i], &(Tensors){0}, &written);
    FOR_EACH (tensor, written) {
      if (tensors_contain(&read, *tensor)) return &earlier->items[i];
    }
  }
  return NULL;
}
