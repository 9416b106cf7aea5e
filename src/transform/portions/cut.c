#include "transform/portions/cut.h"

#include "ir/layout.h"
#include "ir/linear.h"

void cut_along(Cut *cut, Tensor *tensor, CutAxis along) {
  if (cut_axis(cut, tensor)) return;
  CutAxis *kept = NEW(cut->graph->context, CutAxis, 1);
  *kept = along;
  map_put(cut->graph->context, &cut->axes, tensor, kept);
}

bool is_large(const Cut *cut, const Tensor *tensor) {
  return tensor->input < 0 && tensor->output < 0 && tensor_bytes(tensor) > cut->small_bytes;
}

static double middle_of(Graph *graph, Node *node) {
  Interval interval = interval_of(graph, node);
  return (interval.least + interval.most) / 2;
}

// How far a subscript moves for each step of the index, away from the ends of the axis.
static double slope(Graph *graph, Node *node, const Node *index) {
  Node **args = node->args;
  if (node == index) return 1;
  if (node->known) return 0;
  if (node->op == OP_INDEX) return slope(graph, node->low, index);
  if (without_safety(node) != node) return slope(graph, args[0], index);
  if (is_quotient(node)) return slope(graph, args[0], index) / number_real(args[1]->value);
  if (node->op == OP_MIN || node->op == OP_MAX) {
    bool is_second_less = middle_of(graph, args[1]) < middle_of(graph, args[0]);
    return slope(graph, args[is_second_less == (node->op == OP_MIN)], index);
  }
  Linear sum = linear_of(graph, node);
  double total = 0;
  FOR_EACH (term, sum.terms) {
    if (term->atom != node) total += (double)term->factor * slope(graph, term->atom, index);
  }
  return total;
}

static Node *note_read(Rewriter *rewriter, Node *node) {
  Nodes *reads = rewriter->state;
  if (node->op == OP_LOAD) PUSH(rewriter->graph->context, *reads, node);
  if (node->has_load) rewrite_arguments(rewriter, node);
  return node;
}

static Nodes all_reads(Graph *graph, Nodes roots) {
  Nodes reads = {0};
  Rewriter walker = {graph, note_read, &reads, {0}};
  FOR_EACH (root, roots) {
    rewrite(&walker, *root);
  }
  return reads;
}

static Nodes only_cut(const Cut *cut, Nodes reads) {
  Nodes kept = {0};
  FOR_EACH (read, reads) {
    if (cut_axis(cut, (*read)->tensor)) PUSH(cut->graph->context, kept, *read);
  }
  return kept;
}

Nodes cut_reads(const Cut *cut, Nodes roots) { return only_cut(cut, all_reads(cut->graph, roots)); }

// The longest dense index that moves a read along the cut. The others make a window.
static CutLoop loop_of_read(const Cut *cut, const Node *read) {
  const CutAxis *along = cut_axis(cut, read->tensor);
  Node *subscript = read->args[along->axis];
  CutLoop longest = {0};
  Nodes indices = nodes_without(cut->graph->context, subscript->free, NULL);
  for (int at = 0; at < indices.count; at++) {
    Node *index = indices.items[at];
    if (index->op != OP_INDEX) continue;
    FOR_EACH (outer, index->low->free) {
      nodes_add(cut->graph->context, &indices, *outer);
    }
    if (!are_dense((Nodes){&index, 1, 1}) || (longest.index && known_size(longest.index) >= known_size(index)))
      continue;
    double steps = slope(cut->graph, subscript, index);
    if (steps > 0) longest = (CutLoop){index, along->scale / steps};
  }
  return longest;
}

CutLoop loop_among(const Cut *cut, Nodes indices, Nodes reads) {
  CutLoop loop = {0};
  FOR_EACH (read, reads) {
    CutLoop own = loop_of_read(cut, *read);
    if (!own.index || nodes_find(&indices, own.index) < 0 || (loop.index && loop.index != own.index))
      return (CutLoop){0};
    loop = own;
  }
  return loop;
}

static CutLoop loop_with_reads(const Cut *cut, const Statement *statement, Nodes reads) {
  Graph *graph = cut->graph;
  return loop_among(cut, statement->indices,
                    cut_axis(cut, statement->tensor)
                        ? just(graph->context, load_at(graph, statement->tensor, statement->subscripts))
                        : only_cut(cut, reads));
}

CutLoop loop_of_statement(const Cut *cut, const Statement *statement) {
  return loop_with_reads(cut, statement,
                         all_reads(cut->graph, statement_roots(cut->graph->context, statement)));
}

static void cut_where_it_moves(Cut *cut, Tensor *tensor, Node *const *subscripts, CutLoop loop) {
  for (int axis = 0; axis < tensor->rank; axis++) {
    double steps = slope(cut->graph, subscripts[axis], loop.index);
    if (steps > 0) cut_along(cut, tensor, (CutAxis){axis, steps * loop.scale});
  }
}

static void cut_large_reads(Cut *cut, Nodes reads, CutLoop loop) {
  FOR_EACH (read, reads) {
    if (loop.index && is_large(cut, (*read)->tensor))
      cut_where_it_moves(cut, (*read)->tensor, (*read)->args, loop);
  }
}

// A statement that reads rows makes rows, and the large tensors that it reads row by row are cut too.
static void follow_rows(Cut *cut, const Statement *statement, Nodes reads) {
  CutLoop loop = loop_with_reads(cut, statement, reads);
  // The other additions into a small tensor need not go by rows.
  if (loop.index && (!statement->accumulates || is_large(cut, statement->tensor)))
    cut_where_it_moves(cut, statement->tensor, statement->subscripts.items, loop);
  cut_large_reads(cut, reads, loop);
  // Otherwise reducers may go along the cut.
  Nodes reduced = loop.index ? (Nodes){0} : only_cut(cut, reads);
  FOR_EACH (read, reduced) {
    cut_large_reads(cut, reads, loop_of_read(cut, *read));
  }
}

void follow_the_cut(Cut *cut, Statements statements) {
  Context *context = cut->graph->context;
  Nodes *reads = NEW(context, Nodes, statements.count);
  for (int at = 0; at < statements.count; at++)
    reads[at] = all_reads(cut->graph, statement_roots(context, &statements.items[at]));
  for (size_t known = 0; known != cut->axes.count;) {
    known = cut->axes.count;
    for (int at = 0; at < statements.count; at++) follow_rows(cut, &statements.items[at], reads[at]);
    for (int at = statements.count - 1; at >= 0; at--) follow_rows(cut, &statements.items[at], reads[at]);
  }
}
