#include "schedule/analysis/gaps.h"

#include "ir/interval.h"
#include "ricci/ricci.h"

static bool is_whole(Node *node) {
  node = bare(node);
  return node->op == OP_ROUND || node->op == OP_FLOOR || node->op == OP_CEIL || node->op == OP_REAL;
}

static bool set_period(const GapSearch *search, Gap *gap, Node *period) {
  if (depends_on(period, search->index) || (gap->period && gap->period != period)) return false;
  gap->period = period;
  return true;
}

// The number of which the node is a whole multiple.
static Node *unit_of(Graph *graph, Node *node) {
  node = bare(node);
  if (is_whole(node)) return make_real(graph, 1);
  for (int side = 0; node->op == OP_MUL && side < 2; side++)
    if (is_whole(node->args[side])) return bare(node->args[!side]);
  return node;
}

bool is_gap(GapSearch *search, Node *node, Gap *gap) {
  node = bare(node);
  Node **args = node->args, *index = search->index;
  if (node->type != TYPE_REAL || is_exhausted(search)) return false;
  switch (node->op) {
  case OP_NEG:
  case OP_ABS: return is_gap(search, args[0], gap);
  case OP_MOD: return is_gap(search, args[0], gap) && set_period(search, gap, bare(args[1]));
  case OP_MIN:
  case OP_MAX: return is_gap(search, args[0], gap) && is_gap(search, args[1], gap);
  case OP_IFELSE: return is_gap(search, args[1], gap) && is_gap(search, args[2], gap);
  case OP_ADD:
  case OP_SUB: break;
  default: return false;
  }
  for (int side = 0; node->op == OP_SUB && side < 2; side++) {
    Node *row = args[side], *point = args[!side];
    if (depends_on(row, index) || !depends_on(point, index) || !has_index_apart(row, point)) continue;
    if (gap->row && (gap->row != row || gap->point != point)) return false;
    gap->row = row, gap->point = point;
    return true;
  }
  // (g + h) % L - h
  Node *wrapped = bare(args[0]), *shifted = wrapped->op == OP_MOD ? bare(wrapped->args[0]) : wrapped;
  for (int side = 0; node->op == OP_SUB && wrapped->op == OP_MOD && shifted->op == OP_ADD && side < 2; side++)
    if (bare(shifted->args[side]) == bare(args[1]))
      return !args[1]->free.count && is_gap(search, shifted->args[!side], gap) &&
             set_period(search, gap, bare(wrapped->args[1]));
  for (int side = 0; side < 2; side++) {
    Gap trial = *gap;
    if (!is_gap(search, args[side], &trial) || !set_period(search, &trial, unit_of(search->graph, args[!side])))
      continue;
    *gap = trial;
    return true;
  }
  return false;
}

Nodes sides_of(Context *context, const Gap *gap) {
  return nodes_joined(context, (Nodes){(Node *[]){gap->row, gap->point}, 2, 2}, just(context, gap->period));
}

bool find_rows_and_batch(Context *context, Gaps gaps, const Node *point, Nodes *rows, Nodes *batch) {
  *rows = *batch = (Nodes){0};
  FOR_EACH (gap, gaps) {
    Nodes sides = sides_of(context, gap);
    FOR_EACH (side, sides) {
      if ((*side)->nesting) return false;
      FOR_EACH (index, (*side)->free) {
        if ((*index)->op != OP_INDEX && side != sides.items) return false;
        if ((*index)->op == OP_INDEX && *index != point)
          nodes_add(context, side == sides.items ? rows : batch, *index);
      }
    }
  }
  FOR_EACH (index, *batch) {
    *rows = nodes_without(context, *rows, *index);
  }
  return true;
}

bool has_dense_results(const Node *reducer) {
  FOR_EACH (item, reducer->free) {
    const Node *index = *item;
    if (index->op == OP_INDEX &&
        (!has_known_range(index) || !is_constant(index->low, 0) || index->high->is_capacity))
      return false;
  }
  return reducer->free.count < RICCI_MAX_RANK - 2;
}
