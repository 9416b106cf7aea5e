// Addresses for grouped indices. Where the members of a group run through a tensor as one, the group is a plain
// subscript. Elsewhere a small table holds the offset of each of its values:
//
//   x[n, c, i + u, j + v]   becomes   x[0, 0, 0, by_row[n*i*j] + by_depth[c*u*v]]
//
// so that a convolution, or any order of axes, is read without a copy and without a division.
#include <math.h>
#include <stdlib.h>

#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { LEAST_RUN = 3 };

typedef struct {
  Scheduler *scheduler;
  Kernels *scheduled;
  Node *placeholder; // stands for the group in the keys of `tables`
  Map tables;
} Tabulator;

typedef struct {
  Node *digit;
  int64_t step;
  int axis;
} Place;
typedef LIST(Place) Places;

static int64_t weight_of(const Node *digit) { return digit->args[1]->value.integer; }
static int64_t extent_of(const Node *digit) { return digit->args[2]->value.integer; }

// Takes the digits of the group out of the subscripts. One that stands in several moves by all their steps.
static Places take_digits(Graph *graph, const Tensor *tensor, Node **subscripts, const Node *group) {
  Places places = {0};
  for (int axis = 0; axis < tensor->rank; axis++) {
    Linear sum = linear_of(graph, subscripts[axis]);
    FOR_EACH (term, sum.terms) {
      if (term->atom->op != OP_DIGIT || term->atom->args[0] != group) continue;
      int at = 0;
      while (at < places.count && places.items[at].digit != term->atom) at++;
      if (at == places.count) PUSH(graph->context, places, (Place){term->atom, 0, axis});
      places.items[at].step += term->factor * tensor->strides[axis];
      subscripts[axis] = int_combine(graph, subscripts[axis], -term->factor, term->atom);
    }
  }
  return places;
}

// How many neighbouring values of the group lie evenly apart, and the place of the digit that runs fastest.
static int64_t even_run(Places places, Place *fastest) {
  int64_t run = 1;
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    FOR_EACH (place, places) {
      if (weight_of(place->digit) != run || extent_of(place->digit) < 2) continue;
      if (run == 1) *fastest = *place;
      if (place->step != run * fastest->step) continue;
      run *= extent_of(place->digit);
      has_grown = true;
    }
  }
  return run;
}

// An axis without a check whose stride divides all the steps; -1 if there is none.
static int unit_axis(const Tensor *tensor, Node *const *subscripts, Places places) {
  int chosen = -1;
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t stride = tensor->strides[axis];
    bool divides = stride != 0 && subscripts[axis]->op != OP_CHECKED;
    FOR_EACH (place, places) {
      divides = divides && place->step % stride == 0;
    }
    if (divides && (chosen < 0 || llabs(stride) < llabs(tensor->strides[chosen]))) chosen = axis;
  }
  return chosen;
}

// Only the first offset of each even run then takes divisions.
static Statement by_runs(Graph *graph, Statement definition) {
  Context *context = graph->context;
  const Tensor *table = definition.tensor;
  Node *group = definition.indices.items[0], *length = make_parameter(graph, table->run);
  Node *run = make_index(graph, "run", group->low, make_parameter(graph, known_size(group) / table->run)),
       *within = make_index(graph, group->name, group->low, length),
       *first = make_binary(graph, OP_MUL, run, length);
  definition.indices = nodes_with(context, just(context, run), within);
  definition.subscripts = just(context, make_binary(graph, OP_ADD, first, within));
  definition.value = make_binary(graph, OP_ADD, substitute_one(graph, definition.value, group, first),
                                 make_binary(graph, OP_MUL, within, make_parameter(graph, table->step_in_run)));
  return definition;
}

static Tensor *table_of(Tabulator *tabulator, Node *group, Places places, int64_t unit) {
  Scheduler *scheduler = tabulator->scheduler;
  Graph *graph = scheduler->graph;
  Node *offset = make_int(graph, 0), *key = offset;
  double reach = 0;
  FOR_EACH (place, places) {
    int64_t steps = place->step / unit;
    offset = make_binary(graph, OP_ADD, offset,
                         make_binary(graph, OP_MUL, place->digit, make_parameter(graph, steps)));
    key = make_binary(graph, OP_ADD, key, make_binary(graph, OP_MUL, place->digit, make_int(graph, steps)));
    reach += fabs((double)steps * (double)extent_of(place->digit));
  }
  key = make_binary(graph, OP_ADD, substitute_one(graph, key, group, tabulator->placeholder), group->high);
  Tensor *table = map_get(&tabulator->tables, key);
  if (table) return table;
  Nodes axes = just(graph->context, group);
  table = add_intermediate(scheduler, "offsets", TYPE_INT, axes);
  if (reach < INT32_MAX) table->dtype = DTYPE_I32;
  Place fastest = {0};
  table->run = even_run(places, &fastest);
  table->step_in_run = fastest.step / unit;
  map_put(graph->context, &tabulator->tables, key, table);
  Statement definition = {table, axes, axes, offset, false, NULL};
  if (table->run >= LEAST_RUN && !group->high->is_capacity && known_size(group) % table->run == 0)
    definition = by_runs(graph, definition);
  schedule_map(scheduler, make_kernel(scheduler, &definition, NULL), tabulator->scheduled);
  return table;
}

static Node *without_digits_of(Tabulator *tabulator, Node *read, Node *group) {
  Graph *graph = tabulator->scheduler->graph;
  const Tensor *tensor = read->tensor;
  Node **subscripts = NEW(graph->context, Node *, RICCI_MAX_RANK);
  for (int axis = 0; axis < read->count; axis++) subscripts[axis] = read->args[axis];
  Places places = take_digits(graph, tensor, subscripts, group);
  if (!places.count) return read;
  Place fastest = {0};
  if (even_run(places, &fastest) == known_size(group) && tensor->strides[fastest.axis] &&
      fastest.step % tensor->strides[fastest.axis] == 0 && places.count > 1) {
    int64_t factor = fastest.step / tensor->strides[fastest.axis], extents = 1;
    FOR_EACH (place, places) {
      extents *= extent_of(place->digit);
    }
    subscripts[fastest.axis] =
        int_combine(graph, subscripts[fastest.axis], extents == known_size(group) ? factor : 0, group);
    if (extents == known_size(group)) return remake(graph, read, subscripts);
  }
  int axis = unit_axis(tensor, subscripts, places);
  if (axis < 0 || 8 * index_size(graph, group) > tabulator->scheduler->room / 8) return read;
  Tensor *table = table_of(tabulator, group, places, tensor->strides[axis]);
  subscripts[axis] = int_combine(graph, subscripts[axis], 1, make_load(graph, table, &group, 1));
  return remake(graph, read, subscripts);
}

static Node *tabulated(Rewriter *rewriter, Node *original) {
  Node *node = original->has_load ? rewrite_arguments(rewriter, original) : original;
  Nodes indices = node->op == OP_LOAD ? node->free : (Nodes){0};
  FOR_EACH (index, indices) {
    if (has_known_range(*index) && is_constant((*index)->low, 0))
      node = without_digits_of(rewriter->state, node, *index);
  }
  return node;
}

void tabulate_digits(Scheduler *scheduler, Kernel *kernel, Kernels *scheduled) {
  Graph *graph = scheduler->graph;
  if (!has_operation(graph->context, kernel_roots(graph, kernel), OP_DIGIT)) return;
  Tabulator tabulator = {scheduler, scheduled, make_variable(graph, "group", TYPE_INT), {0}};
  Rewriter rewriter = {graph, tabulated, &tabulator, {0}};
  FOR_EACH (store, kernel->stores) {
    Node *target = rewrite(&rewriter, load_at(graph, store->tensor, store->subscripts));
    store->subscripts = (Nodes){target->args, target->count, target->count};
    store->value = rewrite(&rewriter, store->value);
  }
}
