// Approximate minimum degree, after Amestoy, Davis and Duff (1996): always eliminate the vertex that seems to
// have the fewest neighbours.
//
// Eliminating a vertex joins all its neighbours to each other. Those edges are never written out: the vertex
// stays as a clique, which lists its members and replaces the cliques that the vertex was in. So the graph
// never grows. A degree is bounded by adding up the cliques of a vertex, as if they overlapped only in the
// newest.
#include "solve/minimum_degree.h"

#include <string.h>

enum { PIVOTS_BETWEEN_POLLS = 64 };
typedef enum { OPEN, CLIQUE, GONE } State;

typedef struct {
  int64_t start;                // of its list: the members of a clique, or else cliques and then neighbours
  int32_t length, clique_count; // of that list
  int32_t weight;               // the unknowns that it stands for; of a clique, those of its members
  int32_t degree;               // in unknowns; of a clique, its weight outside the newest
  int32_t met_by;               // the last pivot whose clique it was in, or overlapped
  State state;
  int32_t previous, next;               // among those of its degree, or while it is updated, of its hash
  int32_t next_follower, last_follower; // vertices that are eliminated along with it
} Vertex;

typedef struct {
  Vertex *vertices;
  int32_t count, unknowns_left, least_degree;
  int32_t *lists, *spare_lists;
  int64_t used, capacity;
  int32_t *first_of_degree, *first_of_hash, *listed_by;
} Quotient;

static int32_t *list_of(const Quotient *graph, const Vertex *vertex) { return graph->lists + vertex->start; }

static void enqueue(Quotient *graph, int32_t number) {
  Vertex *vertex = &graph->vertices[number];
  vertex->previous = -1;
  vertex->next = graph->first_of_degree[vertex->degree];
  if (vertex->next >= 0) graph->vertices[vertex->next].previous = number;
  graph->first_of_degree[vertex->degree] = number;
  if (vertex->degree < graph->least_degree) graph->least_degree = vertex->degree;
}

static void dequeue(Quotient *graph, const Vertex *vertex) {
  if (vertex->next >= 0) graph->vertices[vertex->next].previous = vertex->previous;
  if (vertex->previous >= 0)
    graph->vertices[vertex->previous].next = vertex->next;
  else
    graph->first_of_degree[vertex->degree] = vertex->next;
}

static void follow(Quotient *graph, Vertex *leader, int32_t number) {
  graph->vertices[leader->last_follower].next_follower = number;
  leader->last_follower = graph->vertices[number].last_follower;
  graph->vertices[number].state = GONE;
}

static void compact_lists(Quotient *graph) {
  int32_t *lists = graph->spare_lists;
  graph->used = 0;
  for (Vertex *vertex = graph->vertices; vertex < graph->vertices + graph->count; vertex++) {
    if (vertex->state == GONE) continue;
    memcpy(lists + graph->used, list_of(graph, vertex), sizeof *lists * (size_t)vertex->length);
    vertex->start = graph->used;
    graph->used += vertex->length;
  }
  graph->spare_lists = graph->lists;
  graph->lists = lists;
}

static void add_members(Quotient *graph, int32_t pivot, const int32_t *list, int32_t count) {
  for (int32_t k = 0; k < count; k++) {
    Vertex *member = &graph->vertices[list[k]];
    if (member->state != OPEN || member->met_by == pivot) continue;
    member->met_by = pivot;
    dequeue(graph, member);
    graph->lists[graph->used++] = list[k];
  }
}

static void form_clique(Quotient *graph, int32_t pivot) {
  if (graph->used + graph->count > graph->capacity) compact_lists(graph);
  Vertex *vertex = &graph->vertices[pivot];
  const int32_t *list = list_of(graph, vertex);
  vertex->state = CLIQUE;
  vertex->start = graph->used;
  for (int32_t k = 0; k < vertex->clique_count; k++) {
    Vertex *clique = &graph->vertices[list[k]];
    if (clique->state == CLIQUE) add_members(graph, pivot, list_of(graph, clique), clique->length);
    clique->state = GONE;
  }
  add_members(graph, pivot, list + vertex->clique_count, vertex->length - vertex->clique_count);
  vertex->length = (int32_t)(graph->used - vertex->start);
}

static void discount_overlaps(Quotient *graph, int32_t pivot, const Vertex *member) {
  const int32_t *list = list_of(graph, member);
  for (int32_t k = 0; k < member->clique_count; k++) {
    Vertex *clique = &graph->vertices[list[k]];
    clique->degree = (clique->met_by == pivot ? clique->degree : clique->weight) - member->weight;
    clique->met_by = pivot;
  }
}

// Drops what the new clique covers, and adds that clique. Gives the weight of what the member meets outside it.
static int64_t renew_list(Quotient *graph, int32_t pivot, Vertex *member) {
  int32_t *list = list_of(graph, member), length = 0;
  int64_t outside = 0;
  for (int32_t k = 0; k < member->clique_count; k++) {
    Vertex *clique = &graph->vertices[list[k]];
    if (clique->degree == 0) clique->state = GONE;
    if (clique->state == GONE) continue;
    outside += clique->degree;
    list[length++] = list[k];
  }
  int32_t clique_count = length;
  for (int32_t k = member->clique_count; k < member->length; k++) {
    const Vertex *neighbour = &graph->vertices[list[k]];
    if (neighbour->state != OPEN || neighbour->met_by == pivot) continue;
    outside += neighbour->weight;
    list[length++] = list[k];
  }
  // There is room, since the pivot or one of its cliques has left the list.
  list[length] = list[clique_count];
  list[clique_count] = pivot;
  member->clique_count = clique_count + 1;
  member->length = length + 1;
  return outside;
}

static bool have_same_list(Quotient *graph, int32_t number, const Vertex *other) {
  const Vertex *vertex = &graph->vertices[number];
  if (vertex->length != other->length || vertex->clique_count != other->clique_count) return false;
  const int32_t *own = list_of(graph, vertex), *others = list_of(graph, other);
  int32_t shared = 0;
  for (int32_t k = 0; k < vertex->length; k++) graph->listed_by[own[k]] = number;
  while (shared < other->length && graph->listed_by[others[shared]] == number) shared++;
  for (int32_t k = 0; k < vertex->length; k++) graph->listed_by[own[k]] = -1;
  return shared == other->length;
}

// Vertices with the same list will never differ again, so one stands for all. `previous` holds the hash.
static void merge_with_twin(Quotient *graph, int32_t number, uint32_t slots) {
  Vertex *vertex = &graph->vertices[number];
  uint32_t hash = 0;
  for (int32_t k = 0; k < vertex->length; k++) hash += (uint32_t)list_of(graph, vertex)[k];
  vertex->previous = (int32_t)(hash & INT32_MAX);
  int32_t *first = &graph->first_of_hash[(uint32_t)vertex->previous % slots];
  for (int32_t other = *first; other >= 0; other = graph->vertices[other].next) {
    Vertex *twin = &graph->vertices[other];
    if (twin->previous != vertex->previous || !have_same_list(graph, number, twin)) continue;
    twin->weight += vertex->weight;
    follow(graph, twin, number);
    return;
  }
  vertex->next = *first;
  *first = number;
}

// Gives the multiplications that its columns of the factor take.
static double eliminate(Quotient *graph, int32_t pivot) {
  Vertex *vertices = graph->vertices, *clique = &vertices[pivot];
  dequeue(graph, clique);
  form_clique(graph, pivot);
  int32_t *members = list_of(graph, clique), count = clique->length, width = clique->weight;
  clique->weight = clique->length = 0;
  for (int32_t k = 0; k < count; k++) {
    discount_overlaps(graph, pivot, &vertices[members[k]]);
    graph->first_of_hash[k] = -1;
  }
  for (int32_t k = 0; k < count; k++) {
    Vertex *member = &vertices[members[k]];
    int64_t outside = renew_list(graph, pivot, member);
    if (outside == 0) { // so it goes with the pivot at no cost
      width += member->weight;
      follow(graph, clique, members[k]);
    } else {
      clique->weight += member->weight;
      member->degree = (int32_t)smaller(member->degree, outside);
    }
  }
  for (int32_t k = 0; k < count; k++)
    if (vertices[members[k]].state == OPEN) merge_with_twin(graph, members[k], (uint32_t)count);
  graph->unknowns_left -= width;
  for (int32_t k = 0; k < count; k++) {
    Vertex *member = &vertices[members[k]];
    if (member->state != OPEN) continue;
    member->degree =
        (int32_t)smaller((int64_t)member->degree + clique->weight, graph->unknowns_left) - member->weight;
    enqueue(graph, members[k]);
    members[clique->length++] = members[k];
  }
  double below = clique->weight, height = below + width;
  return (height * height * height - below * below * below) / 6;
}

static Quotient make_quotient(System *system, const BlockGraph *blocks) {
  Pool *scratch = &system->model->scratch;
  int64_t edges = blocks->neighbour_starts[blocks->count], capacity = edges + edges / 2 + 2L * blocks->count;
  Quotient graph = {.vertices = ON_HOST(system->machine, scratch, Vertex, blocks->count),
                    .count = blocks->count,
                    .lists = ON_HOST(system->machine, scratch, int32_t, capacity),
                    .spare_lists = ON_HOST(system->machine, scratch, int32_t, capacity),
                    .capacity = capacity,
                    .first_of_degree = scratch_indices(system, system->columns + 1, -1),
                    .first_of_hash = scratch_indices(system, blocks->count, -1),
                    .listed_by = scratch_indices(system, blocks->count, -1)};
  for (int32_t block = 0; block < blocks->count; block++) {
    Vertex *vertex = &graph.vertices[block];
    *vertex = (Vertex){.start = graph.used,
                       .weight = block_size(blocks, block),
                       .met_by = -1,
                       .state = is_crowded(blocks, block) ? GONE : OPEN,
                       .next_follower = -1,
                       .last_follower = block};
    if (vertex->state == GONE) continue;
    for (int32_t k = blocks->neighbour_starts[block]; k < blocks->neighbour_starts[block + 1]; k++) {
      if (is_crowded(blocks, blocks->neighbours[k])) continue;
      graph.lists[graph.used++] = blocks->neighbours[k];
      vertex->length++;
      vertex->degree += block_size(blocks, blocks->neighbours[k]);
    }
    graph.unknowns_left += vertex->weight;
    enqueue(&graph, block);
  }
  return graph;
}

const int32_t *order_by_minimum_degree(System *system, const BlockGraph *blocks, double most_work) {
  Quotient graph = make_quotient(system, blocks);
  int32_t *order = scratch_indices(system, blocks->count, 0), placed = 0;
  double work = 0;
  for (int32_t step = 0; graph.unknowns_left > 0; step++) {
    if (step % PIVOTS_BETWEEN_POLLS == 0) stop_if_cancelled(system->machine);
    while (graph.first_of_degree[graph.least_degree] < 0) graph.least_degree++;
    int32_t pivot = graph.first_of_degree[graph.least_degree];
    work += eliminate(&graph, pivot);
    // The members of the new clique are a dense matrix that is still to come.
    double pending = graph.vertices[pivot].weight;
    if (work + pending * pending * pending / 6 > most_work) return NULL;
    for (int32_t block = pivot; block >= 0; block = graph.vertices[block].next_follower)
      order[placed++] = block;
  }
  for (int32_t block = 0; block < blocks->count; block++)
    if (is_crowded(blocks, block)) order[placed++] = block;
  return order;
}
