// The parent of a block in the elimination tree is the first block below it in its column of the factor. The
// tree gives the height of each column without the factor's pattern, and a supernode is a connected part of it.
#include "solve/supernodes.h"

// All by the step at which a block is eliminated.
typedef struct {
  const BlockGraph *graph;
  const int32_t *blocks, *step_of; // the latter by block
  int32_t *parents;
} Tree;

// Besides its multiplications, a supernode pays for each element that it stores, for each that it scatters into
// later ones, and for its loops. The prices are estimates, by which a band gets panels about 8 wide.
double supernode_work(double width, double below) {
  enum { ELEMENT_WORK = 32, SCATTER_WORK = 16, LOOP_WORK = 300 };
  double height = width + below;
  return (height * height * height - below * below * below) / 6 + ELEMENT_WORK * width * (width / 2 + below) +
         SCATTER_WORK * below * below / 2 + LOOP_WORK;
}

// The root of a set, to which the way is halved. A root links to -1.
static int32_t find_root(int32_t *links, int32_t at) {
  for (; links[at] >= 0; at = links[at])
    if (links[links[at]] >= 0) links[at] = links[links[at]];
  return at;
}

static Tree find_tree(System *system, const BlockGraph *graph, const int32_t *blocks) {
  int32_t *step_of = scratch_indices(system, graph->count, 0),
          *links = scratch_indices(system, graph->count, -1);
  int32_t *parents = scratch_indices(system, graph->count, -1);
  for (int32_t step = 0; step < graph->count; step++) step_of[blocks[step]] = step;
  for (int32_t step = 0; step < graph->count; step++) {
    for (int32_t k = graph->neighbour_starts[blocks[step]]; k < graph->neighbour_starts[blocks[step] + 1];
         k++) {
      int32_t other = step_of[graph->neighbours[k]], root = other < step ? find_root(links, other) : step;
      if (root != step) parents[root] = links[root] = step;
    }
  }
  return (Tree){graph, blocks, step_of, parents};
}

// An order with the same factor, in which each subtree is a run of steps.
static const int32_t *postorder(System *system, const Tree *tree) {
  int32_t count = tree->graph->count, free_end = count;
  int32_t *sizes = scratch_indices(system, count, 1), *free_ends = scratch_indices(system, count, 0);
  int32_t *blocks = scratch_indices(system, count, 0);
  for (int32_t step = 0; step < count; step++)
    if (tree->parents[step] >= 0) sizes[tree->parents[step]] += sizes[step];
  for (int32_t step = count - 1; step >= 0; step--) {
    int32_t *end = tree->parents[step] >= 0 ? &free_ends[tree->parents[step]] : &free_end;
    free_ends[step] = *end - 1;
    blocks[*end - 1] = tree->blocks[step];
    *end -= sizes[step];
  }
  return blocks;
}

// A row of the factor has elements on the paths that lead up to it from its earlier neighbours. So its size is
// added at each of those and taken off where two paths meet, and a sum over a subtree counts it once.
static int32_t *count_rows_below(System *system, const Tree *tree) {
  const BlockGraph *graph = tree->graph;
  int32_t *below = scratch_indices(system, graph->count, 0), *links = scratch_indices(system, graph->count, -1);
  int32_t *last_neighbours = scratch_indices(system, graph->count, -1);
  for (int32_t step = 0; step < graph->count; step++) {
    int32_t block = tree->blocks[step];
    for (int32_t k = graph->neighbour_starts[block]; k < graph->neighbour_starts[block + 1]; k++) {
      int32_t row = tree->step_of[graph->neighbours[k]], size = block_size(graph, graph->neighbours[k]);
      if (row < step) continue;
      below[last_neighbours[row] < 0 ? row : find_root(links, last_neighbours[row])] -= size;
      below[step] += size;
      last_neighbours[row] = step;
    }
    links[step] = tree->parents[step];
    if (tree->parents[step] >= 0) below[tree->parents[step]] += below[step];
  }
  return below;
}

// Joins blocks to their parents where that saves time. Gives the width of each that ends a supernode, else 0.
static const int32_t *join_blocks(System *system, const Tree *tree, const int32_t *below) {
  int32_t *widths = scratch_indices(system, tree->graph->count, 0);
  for (int32_t step = 0; step < tree->graph->count; step++)
    widths[step] = block_size(tree->graph, tree->blocks[step]);
  for (int32_t step = 0; step < tree->graph->count; step++) {
    int32_t parent = tree->parents[step];
    if (parent < 0 ||
        supernode_work(widths[step] + widths[parent], below[parent]) >
            supernode_work(widths[step], below[step]) + supernode_work(widths[parent], below[parent]))
      continue;
    widths[parent] += widths[step];
    widths[step] = 0;
  }
  return widths;
}

Supernodes find_supernodes(System *system, const BlockGraph *graph, const int32_t *order) {
  Tree tree = find_tree(system, graph, order);
  tree = find_tree(system, graph, postorder(system, &tree));
  stop_if_cancelled(system->machine);
  const int32_t *below = count_rows_below(system, &tree), *widths = join_blocks(system, &tree, below);
  Supernodes result = {.blocks = scratch_indices(system, graph->count, 0),
                       .node_of = scratch_indices(system, graph->count, 0)};
  for (int32_t step = 0; step < graph->count; step++) result.count += widths[step] > 0;
  result.nodes = ON_HOST(system->machine, &system->model->scratch, Supernode, result.count);
  int32_t *starts = scratch_indices(system, result.count + 1, 0);
  for (int32_t step = graph->count - 1, node = result.count; step >= 0; step--) {
    int32_t parent = tree.parents[step] < 0 ? -1 : result.node_of[tree.blocks[tree.parents[step]]];
    if (widths[step]) {
      result.nodes[--node] = (Supernode){widths[step], below[step], parent};
      result.work += supernode_work(widths[step], below[step]);
      result.elements += widths[step] * (widths[step] / 2.0 + below[step]);
    }
    result.node_of[tree.blocks[step]] = widths[step] ? node : parent;
    starts[result.node_of[tree.blocks[step]] + 1]++;
  }
  for (int32_t node = 0; node < result.count; node++) starts[node + 1] += starts[node];
  for (int32_t step = 0; step < graph->count; step++)
    result.blocks[starts[result.node_of[tree.blocks[step]]]++] = tree.blocks[step];
  return result;
}
