#include "solve/panels.h"

#include <string.h>

#include "solve/dissection.h"
#include "solve/minimum_degree.h"
#include "solve/supernodes.h"

// Adding a product of two entries to J'J costs as much as this many multiplications in a dense matrix.
enum { ASSEMBLY_SLOWNESS = 16 };
// Enough runs to keep many threads busy, each worth waking one; and pieces that repay the copy that each makes.
enum { WANTED_RUNS = 128, LEAST_RUN_WORK = 1 << 20, PIECE_ROWS = 192 };

#define KEPT(system, Type, count) ON_HOST((system)->machine, &(system)->memory, Type, count)

// Gives the first position of each block.
static const int32_t *number_unknowns(System *system, const BlockGraph *graph, const Supernodes *nodes,
                                      Panels *plan) {
  int32_t *first_positions = scratch_indices(system, graph->count, 0), position = 0;
  plan->columns = new_indices(system, system->columns);
  plan->positions = new_indices(system, system->columns);
  plan->block_ends = new_indices(system, system->columns);
  for (int32_t step = 0; step < graph->count; step++) {
    int32_t block = nodes->blocks[step];
    first_positions[block] = position;
    for (int32_t k = graph->column_starts[block]; k < graph->column_starts[block + 1]; k++, position++) {
      plan->columns[position] = graph->columns[k];
      plan->positions[graph->columns[k]] = position;
      plan->block_ends[position] = first_positions[block] + block_size(graph, block);
    }
  }
  return first_positions;
}

// The rows of all supernodes, one after the other. A block is a row of those on the way up from its earlier
// neighbours, and taking the blocks in order leaves each list sorted.
static const int32_t *list_rows(System *system, const BlockGraph *graph, const Supernodes *nodes,
                                const int32_t *first_positions) {
  int64_t *ends = ON_HOST(system->machine, &system->model->scratch, int64_t, nodes->count), total = 0;
  for (int32_t node = 0; node < nodes->count; node++) {
    ends[node] = total;
    total += nodes->nodes[node].width + nodes->nodes[node].below;
  }
  int32_t *rows = KEPT(system, int32_t, total), *last_blocks = scratch_indices(system, nodes->count, -1);
  for (int32_t step = 0; step < graph->count; step++) {
    int32_t block = nodes->blocks[step], own = nodes->node_of[block], size = block_size(graph, block);
    for (int32_t i = 0; i < size; i++) rows[ends[own]++] = first_positions[block] + i;
    for (int32_t k = graph->neighbour_starts[block]; k < graph->neighbour_starts[block + 1]; k++) {
      for (int32_t node = nodes->node_of[graph->neighbours[k]]; node < own && last_blocks[node] != block;
           node = nodes->nodes[node].parent) {
        last_blocks[node] = block;
        for (int32_t i = 0; i < size; i++) rows[ends[node]++] = first_positions[block] + i;
      }
    }
  }
  return rows;
}

static void cut_panels(System *system, const Supernodes *nodes, const int32_t *rows, Panels *plan) {
  int32_t *first_panels = scratch_indices(system, nodes->count, 0);
  for (int32_t node = 0; node < nodes->count; node++) {
    first_panels[node] = plan->count;
    plan->count += (int32_t)divide_up(nodes->nodes[node].width, MAX_PANEL_WIDTH);
  }
  plan->panels = KEPT(system, Panel, plan->count);
  plan->panel_at = new_indices(system, system->columns);
  for (int32_t node = 0, number = 0; node < nodes->count; node++) {
    int32_t all = nodes->nodes[node].width, height = all + nodes->nodes[node].below,
            above = nodes->nodes[node].parent;
    for (int32_t first = 0; first < all; first += MAX_PANEL_WIDTH, number++) {
      int32_t width = (int32_t)smaller(all - first, MAX_PANEL_WIDTH);
      int32_t parent = first + width < all ? number + 1 : above < 0 ? -1 : first_panels[above];
      plan->panels[number] = (Panel){rows + first, plan->elements, width, height - first, parent, 0};
      plan->elements += (int64_t)width * (height - first);
      for (int32_t i = 0; i < width; i++) plan->panel_at[rows[first + i]] = number;
    }
    plan->most_height = (int32_t)larger(plan->most_height, height);
    rows += height;
  }
}

// Counts the updates of each panel two places after it, or if there is room for them, lists them.
static void visit_updates(Panels *plan) {
  for (int32_t source = 0; source < plan->count; source++) {
    const Panel *panel = &plan->panels[source];
    for (int32_t from = panel->width, to = from; from < panel->height; from = to) {
      int32_t target = plan->panel_at[panel->rows[from]];
      while (to < panel->height && plan->panel_at[panel->rows[to]] == target) to++;
      if (plan->updates)
        plan->updates[plan->update_starts[target + 1]++] = (Update){source, from, to};
      else
        plan->update_starts[target + 2]++;
    }
  }
}

static void list_updates(System *system, Panels *plan) {
  plan->update_starts = KEPT(system, int64_t, plan->count + 2);
  memset(plan->update_starts, 0, sizeof(int64_t) * ((size_t)plan->count + 2));
  visit_updates(plan);
  for (int32_t i = 0; i < plan->count; i++) plan->update_starts[i + 2] += plan->update_starts[i + 1];
  plan->updates = KEPT(system, Update, plan->update_starts[plan->count + 1]);
  visit_updates(plan);
}

// What the panel takes from others counts as its own, since it is computed there.
static double panel_work(const Panels *plan, int32_t number) {
  const Panel *panel = &plan->panels[number];
  double work = supernode_work(panel->width, 0) + (double)panel->height * panel->width * panel->width / 2;
  for (int64_t k = plan->update_starts[number]; k < plan->update_starts[number + 1]; k++) {
    const Update *update = &plan->updates[k];
    const Panel *source = &plan->panels[update->source];
    work += (double)(source->height - update->from) * (update->to - update->from) * source->width;
  }
  return work;
}

static void find_levels_and_runs(System *system, Panels *plan) {
  double *subtree_work = ON_HOST(system->machine, &system->model->scratch, double, plan->count), total = 0;
  for (int32_t i = 0; i < plan->count; i++) total += subtree_work[i] = panel_work(plan, i);
  double most = fmax(total / WANTED_RUNS, LEAST_RUN_WORK), in_run = 0;
  for (int32_t i = 0; i < plan->count; i++) {
    Panel *panel = &plan->panels[i];
    int32_t parent = panel->parent;
    if (subtree_work[i] > most) panel->level++;
    plan->level_count = (int32_t)larger(plan->level_count, panel->level);
    if (parent < 0) continue;
    subtree_work[parent] += subtree_work[i];
    plan->panels[parent].level = (int32_t)larger(plan->panels[parent].level, panel->level);
  }
  plan->run_starts = new_indices(system, plan->count + 1);
  for (int32_t i = 0; i < plan->count; i++) {
    const Panel *panel = &plan->panels[i];
    int32_t parent = panel->parent;
    if (parent >= 0 && !plan->panels[parent].level) continue;
    in_run += panel->level ? ASSEMBLY_SLOWNESS * (double)panel->width * panel->height : subtree_work[i];
    if (in_run < most / 2 && i + 1 < plan->count) continue;
    plan->run_starts[++plan->run_count] = i + 1;
    in_run = 0;
  }
}

static void cut_pieces(System *system, Panels *plan) {
  int32_t *starts = plan->level_starts = new_indices(system, plan->level_count + 2);
  plan->level_work = KEPT(system, double, plan->level_count);
  memset(plan->level_work, 0, sizeof(double) * (size_t)plan->level_count);
  for (int32_t i = 0; i < plan->count; i++) {
    const Panel *panel = &plan->panels[i];
    if (!panel->level) continue;
    starts[panel->level + 1] += (int32_t)divide_up(panel->height, PIECE_ROWS);
    plan->level_work[panel->level - 1] += panel_work(plan, i);
  }
  for (int32_t level = 0; level < plan->level_count; level++) starts[level + 2] += starts[level + 1];
  plan->pieces = KEPT(system, Piece, starts[plan->level_count + 1]);
  // The first piece holds the whole triangle, since each has over half of the most rows.
  _Static_assert(PIECE_ROWS / 2 >= MAX_PANEL_WIDTH, "a piece could be lower than the triangle");
  for (int32_t i = 0; i < plan->count; i++) {
    int64_t height = plan->panels[i].height, count = plan->panels[i].level ? divide_up(height, PIECE_ROWS) : 0;
    for (int64_t k = 0; k < count; k++)
      plan->pieces[starts[plan->panels[i].level]++] =
          (Piece){i, (int32_t)(height * k / count), (int32_t)(height * (k + 1) / count)};
  }
}

// The better of two orders. The second is tried only where a factor takes longer than finding it.
static Supernodes order_blocks(System *system, const BlockGraph *graph, double most_work) {
  enum { DISSECTION_WORK_FOR_EACH_NEIGHBOUR = 6000 };
  const int32_t *order = order_by_minimum_degree(system, graph, most_work);
  Supernodes nodes = order ? find_supernodes(system, graph, order) : (Supernodes){.work = INFINITY};
  if (order && nodes.work <= DISSECTION_WORK_FOR_EACH_NEIGHBOUR * (double)graph->neighbour_starts[graph->count])
    return nodes;
  Supernodes dissected = find_supernodes(system, graph, order_by_dissection(system, graph));
  return !order || dissected.work < nodes.work ? dissected : nodes;
}

static Panels *analyse(System *system, double most_work, double most_elements) {
  const Sparse *matrix = &((const SparseJacobian *)system->jacobian)->on_host;
  double assembly = 0, longest = 0;
  for (int64_t row = 0; row < system->rows; row++) {
    double length = matrix->row_starts[row + 1] - matrix->row_starts[row];
    assembly += ASSEMBLY_SLOWNESS * length * length / 2;
    longest = fmax(longest, length);
  }
  // The unknowns of one residual are a dense matrix. No factor takes more work than a dense one of its size.
  most_work = fmin(most_work - assembly, pow(2 * most_elements, 1.5));
  if (supernode_work(longest, 0) > most_work || longest * longest / 2 > most_elements) return NULL;
  BlockGraph graph;
  if (!find_block_graph(system, most_elements, &graph)) return NULL;
  Supernodes nodes = order_blocks(system, &graph, most_work);
  if (nodes.work > most_work || nodes.elements > most_elements) return NULL;
  Panels *plan = KEPT(system, Panels, 1);
  *plan = (Panels){.work = assembly + nodes.work};
  cut_panels(system, &nodes, list_rows(system, &graph, &nodes, number_unknowns(system, &graph, &nodes, plan)),
             plan);
  stop_if_cancelled(system->machine);
  list_updates(system, plan);
  find_levels_and_runs(system, plan);
  cut_pieces(system, plan);
  return plan;
}

const Panels *plan_panels(System *system, double most_work, double most_bytes) {
  SparseJacobian *sparse = system->jacobian;
  if (sparse->panels) return sparse->panels;
  sparse->panels = analyse(system, most_work, most_bytes / sizeof(double));
  pool_release(&system->model->scratch);
  return sparse->panels;
}
