#include "schedule/problems/groups.h"

#include <math.h>
#include <stdlib.h>

#include "ir/digits.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"

enum {
  MAX_LEAVES = 64,
  MOST_UNPACKED_ON_GPU = 4,
  LONGEST_UNPACKED_ON_GPU = 512,
  LEAST_GPU_THREADS = 1 << 18,
  LEAST_EFFICIENT_TILE = 64
};

static const double LEAST_GAIN_IN_FILL = 1.3;

typedef struct {
  Nodes indices;  // after grouping
  Nodes from, to; // the old ones, and their digits
} Grouping;

// The reads and inner reducers of a term that move with a summed index.
static Nodes leaves_of(Context *context, Node *term, Nodes depths) {
  Nodes nodes = outer_nodes(context, just(context, term)), leaves = {0};
  FOR_EACH (node, nodes) {
    bool moves = false;
    FOR_EACH (depth, depths) {
      moves |= depends_on(*node, *depth);
    }
    if (moves && ((*node)->op == OP_LOAD || op_is_reducer((*node)->op))) PUSH(context, leaves, *node);
  }
  return leaves;
}

// The leaves that depend on the index; none if it cannot be grouped.
static uint64_t signature_of(Nodes leaves, const Node *index) {
  uint64_t signature = 0;
  for (int i = 0; i < leaves.count && i < MAX_LEAVES && has_known_range(index); i++)
    signature |= (uint64_t)depends_on(leaves.items[i], index) << i;
  return signature;
}

// Of the totals of packed axes, a group takes at most one.
static Nodes with_signature(Context *context, Nodes indices, Nodes leaves, uint64_t signature) {
  Nodes group = {0};
  bool has_total = false;
  FOR_EACH (index, indices) {
    if (signature_of(leaves, *index) != signature || (has_total && (*index)->high->is_capacity)) continue;
    has_total |= (*index)->high->is_capacity;
    PUSH(context, group, *index);
  }
  return group;
}

// The two largest groups that no leaf shares.
static bool find_sides(Graph *graph, Nodes indices, Nodes leaves, Nodes sides[2]) {
  double largest = 0;
  for (int pair = 0; pair < indices.count * indices.count; pair++) {
    uint64_t first = signature_of(leaves, indices.items[pair / indices.count]),
             second = signature_of(leaves, indices.items[pair % indices.count]);
    if (pair / indices.count >= pair % indices.count || !first || !second || first & second) continue;
    Nodes rows = with_signature(graph->context, indices, leaves, first),
          columns = with_signature(graph->context, indices, leaves, second);
    double size = indices_size(graph, rows) * indices_size(graph, columns);
    if (size <= largest) continue;
    largest = size;
    sides[0] = rows;
    sides[1] = columns;
  }
  return largest > 0;
}

static double filled_share(Graph *graph, const Nodes sides[2]) {
  return busy_share(indices_size(graph, sides[0]), LEAST_EFFICIENT_TILE) *
         busy_share(indices_size(graph, sides[1]), LEAST_EFFICIENT_TILE);
}

// A factor of a product may have several reads with other indices each. Its indices are one side all the same,
// if that fills a tile much better.
static bool find_sides_of_term(Graph *graph, Nodes indices, Node *term, Nodes leaves, Nodes sides[2]) {
  bool has_sides = find_sides(graph, indices, leaves, sides);
  Nodes wider[2];
  if (!op_multiplies(term->op) || !find_sides(graph, indices, (Nodes){term->args, 2, 0}, wider) ||
      (has_sides && filled_share(graph, wider) < LEAST_GAIN_IN_FILL * filled_share(graph, sides)))
    return has_sides;
  sides[0] = wider[0];
  sides[1] = wider[1];
  return true;
}

static double distance_along(Graph *graph, const Node *access, const Node *index) {
  return index->high->is_capacity ? 0x1p62 : (double)llabs(step_along(graph, access, index));
}

// As they lie in the access that gains most: one that is contiguous in the group, and else the one read most.
static Nodes in_memory_order(Graph *graph, Nodes group, Nodes accesses) {
  const Node *model = NULL;
  double best = 0;
  FOR_EACH (access, accesses) {
    if ((*access)->op != OP_LOAD || !depends_on(*access, group.items[0])) continue;
    double closest = 0;
    FOR_EACH (index, group) {
      closest = fmax(closest, contiguity(graph, *access, *index));
    }
    double gain = indices_size(graph, (*access)->free) * (1 + 1024 * closest);
    if (gain <= best) continue;
    best = gain;
    model = *access;
  }
  Nodes order = nodes_without(graph->context, group, NULL);
  for (int i = 1; model && i < order.count; i++)
    for (Node **at = &order.items[i]; at > order.items; at--) {
      Node *earlier = at[-1];
      if (distance_along(graph, model, earlier) >= distance_along(graph, model, at[0])) break;
      at[-1] = at[0];
      at[0] = earlier;
    }
  return order;
}

static Node *fuse(Graph *graph, Grouping *grouping, Nodes group, Nodes accesses) {
  if (group.count == 1) return group.items[0];
  Nodes order = in_memory_order(graph, group, accesses), digits;
  Node *fused = fuse_indices(graph, order, &digits);
  grouping->indices = nodes_without(graph->context, grouping->indices, NULL);
  FOR_EACH (index, grouping->indices) {
    if (*index == group.items[group.count - 1]) *index = fused;
  }
  FOR_EACH (member, group) {
    grouping->indices = nodes_without(graph->context, grouping->indices, *member);
  }
  grouping->from = nodes_joined(graph->context, grouping->from, order);
  grouping->to = nodes_joined(graph->context, grouping->to, digits);
  return fused;
}

static Node *grouped(Graph *graph, const Grouping *grouping, Node *node) {
  return substitute(graph, node, grouping->from.items, grouping->to.items, grouping->from.count);
}

static bool group_for_pair(Graph *graph, Nodes indices, Node *reducer, Node *target, Grouping *grouping) {
  *grouping = (Grouping){.indices = indices};
  if (op_is_ranked(reducer->op) || indices.count < 2) return false;
  Node *depth, *term = open_reducer(graph, reducer, &depth);
  Nodes leaves = leaves_of(graph->context, term, just(graph->context, depth)), sides[2];
  if (find_sides_of_term(graph, indices, term, leaves, sides)) {
    Nodes accesses = nodes_joined(graph->context, leaves, just(graph->context, target));
    for (int side = 0; side < 2; side++) fuse(graph, grouping, sides[side], accesses);
    if (find_pair(graph, grouping->indices, grouped(graph, grouping, reducer), &(PairTile){0})) return true;
  }
  *grouping = (Grouping){.indices = indices};
  return find_pair(graph, indices, reducer, &(PairTile){0});
}

bool has_pair_shape(Graph *graph, Nodes indices, Node *reducer) {
  return group_for_pair(graph, indices, reducer, NULL, &(Grouping){0});
}

void group_sides(Graph *graph, Kernel *kernel, Node *reducer) {
  const Statement *store = &kernel->stores.items[0];
  Grouping grouping;
  group_for_pair(graph, kernel->indices, reducer, load_at(graph, store->tensor, store->subscripts), &grouping);
  for (int i = 0; i < grouping.from.count; i++)
    substitute_in_kernel(graph, kernel, grouping.from.items[i], grouping.to.items[i]);
  kernel->indices = grouping.indices;
}

bool is_better_unpacked(Graph *graph, Nodes indices, Node *reducer, const Schedule *schedule) {
  const Target *target = &schedule->target;
  Node *depth, *term = open_reducer(graph, reducer, &depth);
  Nodes leaves = leaves_of(graph->context, term, just(graph->context, depth)), sides[2] = {0};
  if (!find_sides(graph, indices, leaves, sides)) return false;
  int shorter = indices_size(graph, sides[1]) < indices_size(graph, sides[0]);
  double few = indices_size(graph, sides[shorter]), many = indices_size(graph, sides[!shorter]);
  double most = target->is_gpu ? MOST_UNPACKED_ON_GPU : fmin(MAX_UNROLLED, target->vector_registers * 0.75);
  if (few > most ||
      (target->is_gpu && (many < LEAST_GPU_THREADS || index_size(graph, depth) > LONGEST_UNPACKED_ON_GPU)))
    return false;
  int lanes = target_lanes(target, schedule->real);
  bool is_long = !target->is_gpu && fmin(index_size(graph, depth), many) >= LEAST_EFFICIENT_TILE;
  // As a share of the speed of whole vectors. A narrow tile loses about a fifth to its operands.
  double tile_speed = is_long ? 0.8 * busy_share(few, lanes) : 0;
  FOR_EACH (index, sides[!shorter]) {
    FOR_EACH (leaf, leaves) {
      double used = (*leaf)->op == OP_LOAD ? contiguity(graph, *leaf, *index) : 0;
      if (used >= 0.5 && used * busy_share(index_size(graph, *index), lanes) > tile_speed) return true;
    }
  }
  return false;
}

static bool has_plain_range(const Node *reducer) {
  return is_constant(reducer->args[ARG_LOW], 0) && reducer->args[ARG_HIGH]->known;
}

// NULL unless the nest is the depth of a contraction.
static Node *as_one_depth(Rewriter *rewriter, Node *nest) {
  Graph *graph = rewriter->graph;
  Nodes depths = {0}, sides[2] = {0};
  Node *term = nest;
  for (Node *index; term->op == nest->op && has_plain_range(term) && !term->args[ARG_HIGH]->is_capacity;) {
    term = open_reducer(graph, term, &index);
    PUSH(graph->context, depths, index);
  }
  Nodes leaves = leaves_of(graph->context, term, depths);
  double length = indices_size(graph, depths);
  if (depths.count < 2 || length <= MAX_UNROLLED || length > INT32_MAX ||
      !find_sides(graph, nest->free, leaves, sides) ||
      !suits_a_tile(indices_size(graph, sides[0]), indices_size(graph, sides[1]), true))
    return NULL;
  // An inner reducer that lacks one of them would be computed anew for each of its values.
  FOR_EACH (leaf, leaves) {
    FOR_EACH (index, depths) {
      if ((*leaf)->nesting && !depends_on(*leaf, *index)) return NULL;
    }
  }
  Grouping grouping = {0};
  Node *depth = fuse(graph, &grouping, depths, leaves);
  return make_reducer(graph, nest->op, depth, grouped(graph, &grouping, rewrite(rewriter, term)), NULL);
}

// A mean of means divides each inner sum by the same count.
static Node *with_one_division(Graph *graph, Node *sum) {
  Node *index, *term = open_reducer(graph, sum, &index);
  if (term->op != OP_DIV || term->args[0]->op != OP_SUM || term->args[1]->op != OP_REAL ||
      !term->args[1]->known || number_real(term->args[1]->value) < 1)
    return NULL;
  return make_binary(graph, OP_DIV, make_reducer(graph, OP_SUM, index, term->args[0], NULL), term->args[1]);
}

static Node *merged_in_memory(Graph *graph, Node *node) {
  if (node->op == OP_DIV)
    return make_binary(graph, OP_DIV, merged_in_memory(graph, node->args[0]), node->args[1]);
  if (!merges_with_itself(node->op) || !has_plain_range(node)) return node;
  Node *divided = node->op == OP_SUM && node->type == TYPE_REAL ? with_one_division(graph, node) : NULL;
  if (divided) return merged_in_memory(graph, divided);
  Node *outer, *inner, *nest = open_reducer(graph, node, &outer);
  if (nest->op != node->op || !has_plain_range(nest) || nest->args[ARG_HIGH]->is_capacity) return node;
  Node *term = open_reducer(graph, nest, &inner);
  if (term == outer || term == inner || known_size(outer) * known_size(inner) <= MAX_UNROLLED) return node;
  Nodes nodes = nodes_under(graph->context, term);
  if (!run_as_one(graph, nodes, outer, inner)) {
    Node *faster = outer;
    outer = inner, inner = faster;
    if (!run_as_one(graph, nodes, outer, inner)) return node;
  }
  Node *both = make_index(graph, inner->name, inner->low, make_binary(graph, OP_MUL, outer->high, inner->high));
  term = substitute(graph, term, (Node *[]){outer, inner}, (Node *[]){make_int(graph, 0), both}, 2);
  return make_reducer(graph, node->op, both, term, NULL);
}

static Node *with_grouped_depths(Rewriter *rewriter, Node *node) {
  if (node->nesting < 2) return node;
  bool is_tiled =
      node->type == TYPE_REAL && (node->op == OP_SUM || node->op == OP_MINIMUM || node->op == OP_MAXIMUM);
  Node *contraction = is_tiled ? as_one_depth(rewriter, node) : NULL;
  if (contraction) return contraction;
  node = rewrite_arguments(rewriter, node);
  return op_is_reducer(node->op) ? merged_in_memory(rewriter->graph, node) : node;
}

Node *group_depths(Graph *graph, Node *node) { return rewrite_with(graph, node, with_grouped_depths, NULL); }
