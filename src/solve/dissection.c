// Nested dissection, after George and Liu (1978). A separator cuts a part of the graph in two and is eliminated
// after both halves, which therefore never fill in each other. It is taken from the blocks at one distance from
// a far end of the part.
#include "solve/dissection.h"

#include <string.h>

enum { SMALLEST_PART = 4, LEAST_POLLED_PART = 1024, UNREACHED = -1, OUTSIDE = -2 };
// Of a part, for its smaller half. That bounds the depth of the recursion.
static const double LEAST_SHARE = 0.2;

typedef struct {
  System *system;
  const BlockGraph *graph;
  int32_t *distances; // OUTSIDE for all but the part that is being cut
  int32_t *queue;
} Dissection;

static void set_distances(const Dissection *dissection, const int32_t *blocks, int32_t count, int32_t value) {
  for (int32_t i = 0; i < count; i++) dissection->distances[blocks[i]] = value;
}

// Lists what is unreached and connected to the start, by rising distance. Gives their number.
static int32_t spread(const Dissection *dissection, int32_t start, int32_t *queue) {
  const BlockGraph *graph = dissection->graph;
  int32_t *distances = dissection->distances, count = 1;
  distances[ *queue = start] = 0;
  for (int32_t i = 0; i < count; i++) {
    int32_t block = queue[i], next = distances[block] + 1;
    for (int32_t k = graph->neighbour_starts[block], end = graph->neighbour_starts[block + 1]; k < end; k++)
      if (distances[graph->neighbours[k]] == UNREACHED) distances[queue[count++] = graph->neighbours[k]] = next;
  }
  return count;
}

// A block without a farther neighbour separates nothing.
static bool leads_on(const Dissection *dissection, int32_t block) {
  const BlockGraph *graph = dissection->graph;
  for (int32_t k = graph->neighbour_starts[block]; k < graph->neighbour_starts[block + 1]; k++)
    if (dissection->distances[graph->neighbours[k]] > dissection->distances[block]) return true;
  return false;
}

// The distance with the smallest separator for the product of its halves, or failing any, that of the middle.
static int32_t choose_distance(const Dissection *dissection, const int32_t *blocks, int32_t count) {
  int32_t best = dissection->distances[blocks[count / 2]];
  double least = INFINITY;
  for (int32_t from = 0, to = 0; from < count; from = to) {
    int32_t distance = dissection->distances[blocks[from]];
    while (to < count && dissection->distances[blocks[to]] == distance) to++;
    if (fmin(from, count - to) < LEAST_SHARE * count) continue;
    double size = 0;
    for (int32_t i = from; i < to; i++)
      if (leads_on(dissection, blocks[i])) size += block_size(dissection->graph, blocks[i]);
    double price = size / ((double)from * (count - to));
    if (price < least) least = price, best = distance;
  }
  return best;
}

static void order_part(const Dissection *dissection, int32_t *blocks, int32_t count);

// The last block is as far as any from the first.
static void cut_connected(const Dissection *dissection, int32_t *blocks, int32_t count) {
  if (count <= SMALLEST_PART) return;
  if (count >= LEAST_POLLED_PART) stop_if_cancelled(dissection->system->machine);
  int32_t *queue = dissection->queue, kept = 0, end = count;
  set_distances(dissection, blocks, count, UNREACHED);
  spread(dissection, blocks[count - 1], queue);
  int32_t distance = choose_distance(dissection, queue, count);
  bool is_last = distance == dissection->distances[queue[count - 1]];
  for (int32_t i = 0; i < count; i++) {
    bool separates = dissection->distances[queue[i]] == distance && (is_last || leads_on(dissection, queue[i]));
    blocks[separates ? --end : kept++] = queue[i];
  }
  set_distances(dissection, blocks, count, OUTSIDE);
  order_part(dissection, blocks, kept);
}

static void order_part(const Dissection *dissection, int32_t *blocks, int32_t count) {
  int32_t *distances = dissection->distances, *queue = dissection->queue;
  set_distances(dissection, blocks, count, UNREACHED);
  for (int32_t i = 0, listed = 0; i < count; i++)
    if (distances[blocks[i]] == UNREACHED) listed += spread(dissection, blocks[i], queue + listed);
  memcpy(blocks, queue, sizeof *blocks * (size_t)count);
  // Each connected piece starts at distance 0. No edge joins two, so the later ones may keep their distances.
  for (int32_t from = 0, to = 0; from < count; from = to) {
    for (to++; to < count && distances[blocks[to]] > 0;) to++;
    set_distances(dissection, blocks + from, to - from, OUTSIDE);
    cut_connected(dissection, blocks + from, to - from);
  }
}

const int32_t *order_by_dissection(System *system, const BlockGraph *graph) {
  Dissection dissection = {system, graph, scratch_indices(system, graph->count, OUTSIDE),
                           scratch_indices(system, graph->count, 0)};
  int32_t *order = scratch_indices(system, graph->count, 0), count = 0, end = graph->count;
  for (int32_t block = 0; block < graph->count; block++)
    order[is_crowded(graph, block) ? --end : count++] = block;
  order_part(&dissection, order, count);
  return order;
}
