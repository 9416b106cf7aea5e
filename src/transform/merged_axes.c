// Neighbouring axes become one, if they lie so in memory and the program never tells their indices apart:
//
//   y[b,i,j] = sum[m,n](f(q[b,i,j], k[b,m,n]))   becomes   y[b,j] = sum[n](f(q[b,j], k[b,n]))
//
// So attention over the pixels of an image is attention over a sequence, for every law and strategy.
#include "transform/merged_axes.h"

#include "ir/interval.h"
#include "ir/layout.h"

// What lies between two axes of a tensor, or to one side of an index. Those of one set all close, or none does.
typedef struct Seam {
  struct Seam *parent;
  bool stays;
  Node *extent; // of the merged axis that ends after it
} Seam;

typedef struct {
  Seam before, after;
  const Node *previous, *next;
  const void *binder; // its statement, or its nest of reducers
} IndexSeams;

typedef struct {
  Seam before[RICCI_MAX_RANK + 1]; // each axis, and the end
  Tensor *view;
} TensorSeams;

typedef struct {
  Graph *graph;
  bool is_column_major;
  Map seams, seen;
} Merger;

static Seam *root_of(Seam *seam) {
  for (; seam->parent; seam = seam->parent)
    if (seam->parent->parent) seam->parent = seam->parent->parent;
  return seam;
}

static void join(Seam *a, Seam *b) {
  a = root_of(a), b = root_of(b);
  if (a == b) return;
  a->stays |= b->stays;
  b->parent = a;
}

static void keep(Seam *seam) { root_of(seam)->stays = true; }
static bool closes(TensorSeams *seams, int axis) { return !root_of(&seams->before[axis])->stays; }
static bool is_intermediate(const Tensor *tensor) { return tensor->input < 0 && tensor->output < 0; }

static bool may_close(const Merger *merger, const Tensor *tensor, int axis) {
  if (axis == 0 || axis >= tensor->rank || tensor->rows || tensor->is_host_scalar ||
      smaller(tensor->shape[axis - 1], tensor->shape[axis]) < 2 || tensor_elements(tensor) > 0x1p60)
    return false;
  int fast = axis - merger->is_column_major, slow = axis - !merger->is_column_major;
  return is_intermediate(tensor) ||
         (double)tensor->strides[slow] == (double)tensor->shape[fast] * (double)tensor->strides[fast];
}

// Returns whether any seam of an input may close.
static bool add_tensors(Merger *merger, Tensors tensors) {
  bool has_any = false;
  FOR_EACH (tensor, tensors) {
    TensorSeams *seams = NEW(merger->graph->context, TensorSeams, 1);
    map_put(merger->graph->context, &merger->seams, *tensor, seams);
    for (int axis = 0; axis <= RICCI_MAX_RANK; axis++) {
      seams->before[axis].stays = !may_close(merger, *tensor, axis);
      has_any |= (*tensor)->input >= 0 && closes(seams, axis);
    }
  }
  return has_any;
}

static void add_index(Merger *merger, const Node *index, const void *binder) {
  IndexSeams *seams = NEW(merger->graph->context, IndexSeams, 1);
  seams->binder = binder;
  map_put(merger->graph->context, &merger->seams, index, seams);
}

// NULL unless the subscript is an index over all of its axis.
static IndexSeams *seams_of_subscript(const Merger *merger, const Node *access, int axis) {
  const Node *index = access->args[axis];
  bool is_whole = has_known_range(index) && is_constant(index->low, 0) && !index->high->is_capacity &&
                  known_size(index) == access->tensor->shape[axis];
  return is_whole ? map_get(&merger->seams, index) : NULL;
}

static void survey(Merger *merger, Node *node, const void *nest, Op op_of_nest);

static void survey_access(Merger *merger, const Node *access) {
  Seam *before = ((TensorSeams *)map_get(&merger->seams, access->tensor))->before;
  for (int axis = 0; axis < access->count; axis++) {
    IndexSeams *own = seams_of_subscript(merger, access, axis),
               *earlier = axis ? seams_of_subscript(merger, access, axis - 1) : NULL;
    if (!own) {
      keep(&before[axis]), keep(&before[axis + 1]);
      survey(merger, access->args[axis], NULL, OP_CONSTANT);
      continue;
    }
    join(&own->before, &before[axis]), join(&own->after, &before[axis + 1]);
    if (!earlier) continue;
    if (earlier == own || earlier->binder != own->binder ||
        (earlier->next && earlier->next != access->args[axis]) ||
        (own->previous && own->previous != access->args[axis - 1]))
      keep(&before[axis]);
    earlier->next = access->args[axis];
    own->previous = access->args[axis - 1];
  }
}

static void survey(Merger *merger, Node *node, const void *nest, Op op_of_nest) {
  if (!node || node->known || (!nest && !map_visit(merger->graph->context, &merger->seen, node))) return;
  IndexSeams *own = node->op == OP_INDEX ? map_get(&merger->seams, node) : NULL;
  if (own) keep(&own->before), keep(&own->after);
  if (node->op == OP_LOAD) {
    survey_access(merger, node);
    return;
  }
  // A mean of means divides each inner sum by the same count.
  bool stays_in_nest = op_of_nest == OP_SUM && node->op == OP_DIV && node->args[1]->known;
  for (int i = op_is_reducer(node->op); i < node->count; i++)
    survey(merger, node->args[i], stays_in_nest ? nest : NULL, stays_in_nest ? OP_SUM : OP_CONSTANT);
  if (!op_is_reducer(node->op)) return;
  Node *index, *term = open_reducer(merger->graph, node, &index);
  if (node->op != op_of_nest || !merges_with_itself(node->op)) nest = index;
  add_index(merger, index, nest);
  survey(merger, term, nest, node->op);
}

static void survey_statement(Merger *merger, const Statement *statement) {
  Graph *graph = merger->graph;
  merger->seen = (Map){0};
  FOR_EACH (index, statement->indices) {
    add_index(merger, *index, statement);
  }
  Nodes roots = nodes_with(graph->context, just(graph->context, statement->condition), statement->value);
  PUSH(graph->context, roots, load_at(graph, statement->tensor, statement->subscripts));
  FOR_EACH (index, statement->indices) {
    PUSH(graph->context, roots, BINARY((*index)->low, LT, (*index)->high));
  }
  FOR_EACH (root, roots) {
    survey(merger, *root, NULL, OP_CONSTANT);
  }
}

// NULL if the tensor keeps its axes.
static Tensor *view_of(const Merger *merger, Tensor *tensor) {
  Graph *graph = merger->graph;
  TensorSeams *seams = map_get(&merger->seams, tensor);
  Tensor view = *tensor;
  view.rank = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    bool continues = closes(seams, axis);
    int at = continues ? view.rank - 1 : view.rank++;
    Node **extent = &root_of(&seams->before[axis])->extent, *own = tensor_extent(graph, tensor, axis);
    if (continues && !*extent) *extent = BINARY(view.extents[at], MUL, make_size(graph, tensor, axis));
    view.extents[at] = continues                             ? *extent
                       : own->known && own->type == TYPE_INT ? own
                                                             : make_size(graph, tensor, axis);
    view.shape[at] = (continues ? view.shape[at] : 1) * tensor->shape[axis];
    if (!continues || !merger->is_column_major || is_intermediate(tensor))
      view.strides[at] = tensor->strides[axis];
  }
  if (view.rank >= tensor->rank) return NULL;
  seams->view = NEW(graph->context, Tensor, 1);
  *seams->view = view;
  return seams->view;
}

// What takes the place of an index of these nodes: itself, a longer one, or NULL if a later one takes it in.
static Node *merged_index(const Merger *merger, Nodes nodes, Node *index) {
  FOR_EACH (access, nodes) {
    TensorSeams *seams = (*access)->op == OP_LOAD ? map_get(&merger->seams, (*access)->tensor) : NULL;
    int axis = seams ? nodes_find(&(Nodes){(*access)->args, (*access)->count, 0}, index) : -1;
    if (axis < 0) continue;
    if (closes(seams, axis + 1)) return NULL;
    if (closes(seams, axis))
      return make_index(merger->graph, index->name, index->low, root_of(&seams->before[axis])->extent);
  }
  return index;
}

static Node *merged(Rewriter *rewriter, Node *node) {
  const Merger *merger = rewriter->state;
  Graph *graph = rewriter->graph;
  if (node->known) return node;
  if (op_is_reducer(node->op)) {
    Node *index = make_index(graph, node->name, rewrite(rewriter, node->args[ARG_LOW]),
                             rewrite(rewriter, node->args[ARG_HIGH]));
    Node *term = reducer_body_at(graph, node, index),
         *own = merged_index(merger, nodes_under(graph->context, term), index);
    if (own) map_put(graph->context, &rewriter->done, index, own);
    term = rewrite(rewriter, term);
    return own ? make_reducer(graph, node->op, own, term, rewrite(rewriter, reducer_rank(node))) : term;
  }
  TensorSeams *seams = node->op == OP_LOAD ? map_get(&merger->seams, node->tensor) : NULL;
  if (!seams || !seams->view) return rewrite_arguments(rewriter, node);
  Nodes subscripts = {0};
  for (int axis = 0; axis < node->count; axis++)
    if (!closes(seams, axis + 1)) PUSH(graph->context, subscripts, rewrite(rewriter, node->args[axis]));
  return load_at(graph, seams->view, subscripts);
}

static Statement merged_statement(Merger *merger, const Statement *statement) {
  Graph *graph = merger->graph;
  Rewriter rewriter = {graph, merged, merger, {0}};
  Node *target = load_at(graph, statement->tensor, statement->subscripts);
  Nodes nodes = nodes_with(graph->context, statement_nodes(graph->context, statement), target), indices = {0};
  FOR_EACH (index, statement->indices) {
    Node *own = merged_index(merger, nodes, *index);
    if (!own) continue;
    PUSH(graph->context, indices, own = rewrite_index(&rewriter, own));
    map_put(graph->context, &rewriter.done, *index, own);
  }
  target = rewrite(&rewriter, target);
  return (Statement){target->tensor,
                     indices,
                     nodes_without(graph->context, (Nodes){target->args, target->count, 0}, NULL),
                     rewrite(&rewriter, statement->value),
                     statement->accumulates,
                     rewrite(&rewriter, statement->condition)};
}

static void merge_in_order(Program *program, bool is_column_major) {
  Merger merger = {.graph = program->graph, .is_column_major = is_column_major};
  if (!add_tensors(&merger, program->tensors)) return;
  FOR_EACH (statement, program->statements) {
    survey_statement(&merger, statement);
  }
  bool has_views = false;
  FOR_EACH (tensor, program->tensors) {
    Tensor *view = view_of(&merger, *tensor);
    has_views |= view != NULL;
    if (view) *tensor = view;
  }
  for (int i = 0; has_views && i < program->statements.count; i++)
    program->statements.items[i] = merged_statement(&merger, &program->statements.items[i]);
}

void merge_axes(Program *program) {
  // A scan knows its axes by their places.
  if (program->scan_count) return;
  merge_in_order(program, false);
  merge_in_order(program, true);
}
