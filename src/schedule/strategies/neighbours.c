// A GPU's thread takes two or four neighbouring elements, or eight of 16 bits, and moves them with one
// instruction.
//
//   y[n,f] = sum[p](x[row[n,p], f])      becomes a thread for each n and g, with f = 4*g, ..., 4*g + 3
//   y[e] = sum[k](a[at[e],k] * b[e,k])   becomes a sum over g, whose term adds those of four k
//
// Rows that come from a cache are bound by the number of reads, and not by their bytes. So a thread also reads
// a short row that is written out several elements at a time.
#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { MOST_NEIGHBOURS = 8, MOST_REPEATED_NODES = 400 };
// Fewer would leave multiprocessors idle.
enum { LEAST_THREADS = 1 << 17 };
// Such a kernel holds its code twice, which a small call would not repay.
enum { LEAST_WORK = 1 << 26, LEAST_PAIRED_READS = 4 };

static Node *in_groups(Graph *graph, const Node *index, int count) {
  return make_index(graph, index->name, index->low, make_parameter(graph, known_size(index) / count));
}

static Node *neighbour(Graph *graph, Node *group, int count, int number) {
  return int_combine(graph, make_int(graph, number), count, group);
}

// The most neighbours along the index that all accesses can move together; 0 if some cannot move two.
static int count_neighbours(const Scheduler *scheduler, Nodes roots, Node *index) {
  Graph *graph = scheduler->graph;
  Nodes nodes = nodes_under_all(graph->context, roots);
  if (!is_constant(index->low, 0) || !has_known_range(index) || index->high->is_capacity ||
      nodes.count > MOST_REPEATED_NODES)
    return 0;
  int most = MOST_NEIGHBOURS / 2;
  FOR_EACH (access, nodes) {
    if ((*access)->op == OP_LOAD && depends_on(*access, index) && is_16_bit((*access)->tensor->dtype))
      most = MOST_NEIGHBOURS;
  }
  for (int count = most; count > 1; count /= 2) {
    bool suits = known_size(index) % count == 0;
    Node *first = neighbour(graph, in_groups(graph, index, count), count, 0);
    FOR_EACH (access, nodes) {
      if (suits && (*access)->op == OP_LOAD && depends_on(*access, index))
        suits = step_along(graph, *access, index) == 1 &&
                place_among_neighbours(graph, substitute_one(graph, *access, index, first),
                                       count == MOST_NEIGHBOURS ? moved_together((*access)->tensor, count)
                                                                : count) == 0;
    }
    if (suits) return count;
  }
  return 0;
}

bool has_short_rows(const Scheduler *scheduler, const Kernel *kernel) {
  Graph *graph = scheduler->graph;
  if (!scheduler->target->is_gpu || kernel->neighbours || kernel->stages_terms || kernel->work < LEAST_WORK)
    return false;
  Nodes nodes = nodes_under_all(graph->context, kernel_roots(graph, kernel));
  int later = 0;
  FOR_EACH (read, nodes) {
    later += (*read)->op == OP_LOAD && (*read)->free.count && !store_of(kernel, (*read)->tensor) &&
             place_among_neighbours(graph, *read, 2) == 1;
  }
  return later >= LEAST_PAIRED_READS && nodes.count <= MAX_KERNEL_NODES / 2;
}

bool take_neighbouring_lanes(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Node *lane = kernel->indices.items[kernel->indices.count - 1];
  int count = count_neighbours(scheduler, kernel_roots(graph, kernel), lane);
  while (count > 1 && indices_size(graph, kernel->indices) < count * LEAST_THREADS) count /= 2;
  if (count < 2) return false;
  Node *group = in_groups(graph, lane, count);
  Nodes places = {0};
  for (int n = 0; n < count; n++) PUSH(graph->context, places, neighbour(graph, group, count, n));
  store_at_each(graph, kernel, lane, places);
  kernel->indices = nodes_with(graph->context, nodes_without(graph->context, kernel->indices, lane), group);
  kernel->neighbours = count;
  return true;
}

bool take_neighbouring_terms(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Nodes reducers = outer_reducers(graph->context, kernel_roots(graph, kernel));
  int count = MOST_NEIGHBOURS;
  FOR_EACH (reducer, reducers) {
    Node *index, *term = open_reducer(graph, *reducer, &index);
    if ((*reducer)->op != OP_SUM || term->nesting || index->high != reducers.items[0]->args[ARG_HIGH])
      return false;
    count = (int)smaller(count, count_neighbours(scheduler, just(graph->context, term), index));
  }
  if (!count) return false;
  Rewriter rewriter = {.graph = graph};
  Node *group = NULL;
  FOR_EACH (reducer, reducers) {
    Node *index, *term = open_reducer(graph, *reducer, &index);
    // With one range, the sums share their loop and their parts.
    group = group ? group : in_groups(graph, index, count);
    Node *terms = substitute_one(graph, term, index, neighbour(graph, group, count, 0));
    for (int n = 1; n < count; n++)
      terms = make_binary(graph, OP_ADD, terms,
                          substitute_one(graph, term, index, neighbour(graph, group, count, n)));
    map_put(graph->context, &rewriter.done, *reducer, make_reducer(graph, OP_SUM, group, terms, NULL));
  }
  Statements stores = {0};
  FOR_EACH (store, kernel->stores) {
    PUSH(graph->context, stores, rewrite_statement(&rewriter, store));
  }
  kernel->stores = stores;
  kernel->neighbours = count;
  return true;
}
