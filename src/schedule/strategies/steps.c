// A scan as ordinary kernels, which are launched again for each step. It takes any scan, and suits those in
// which one step keeps the device busy.
#include <stdlib.h>

#include "ir/linear.h"
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"

static Node *unchecked(Rewriter *rewriter, Node *node) {
  return node->op == OP_CHECKED ? rewrite(rewriter, node->args[0])
         : node->op == OP_LOAD  ? node
                                : rewrite_arguments(rewriter, node);
}

Node *without_checks(Graph *graph, Node *subscript) { return rewrite_with(graph, subscript, unchecked, NULL); }

// The subscripts for a tensor that has the rows of a ragged scan as an axis, and `step` in place of the time.
static Nodes with_step(Context *context, const Tensor *tensor, Node *const *subscripts, Node *row, Node *step) {
  Nodes changed = just(context, row);
  for (int axis = 0; axis < tensor->rank; axis++)
    PUSH(context, changed, axis == tensor->scan.time_axis ? step : subscripts[axis]);
  return changed;
}

Statement store_of_last_step(Graph *graph, const Statement *statement, Node *value) {
  const Tensor *tensor = statement->tensor;
  Nodes subscripts =
      with_step(graph->context, tensor, statement->subscripts.items, row_index(statement), make_int(graph, 0));
  return (Statement){tensor->last_step, statement->indices, subscripts, value, false, NULL};
}

int64_t steps_back(Graph *graph, const Node *read, Node *time) {
  Node *shift = int_subtract(graph, without_checks(graph, read->args[read->tensor->scan.time_axis]), time);
  return llabs(shift->value.integer);
}

Map find_reaches(Graph *graph, Statements block) {
  Map reaches = {0};
  FOR_EACH (statement, block) {
    if (!statement->accumulates)
      map_put(graph->context, &reaches, statement->tensor, NEW(graph->context, int64_t, 1));
  }
  FOR_EACH (statement, block) {
    Nodes nodes = statement_nodes(graph->context, statement);
    FOR_EACH (read, nodes) {
      int64_t *reach = (*read)->op == OP_LOAD ? map_get(&reaches, (*read)->tensor) : NULL;
      if (reach) *reach = larger(*reach, steps_back(graph, *read, time_index(statement)));
    }
  }
  return reaches;
}

typedef struct {
  Scheduler *scheduler;
  Map rings; // for each tensor that is not kept, one with room for the steps that are still read
  Node *row;
} Stepper;

static Node *from_ring(Rewriter *rewriter, Node *original) {
  const Stepper *stepper = rewriter->state;
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original);
  Tensor *ring = node->op == OP_LOAD ? map_get(&stepper->rings, node->tensor) : NULL;
  if (!ring) return node;
  Node *time = without_checks(graph, node->args[node->tensor->scan.time_axis]);
  Node *turns = ring->extents[node->tensor->scan.time_axis + (stepper->row != NULL)];
  return load_at(graph, ring,
                 with_step(graph->context, node->tensor, node->args, rewrite(rewriter, stepper->row),
                           make_binary(graph, OP_MOD, time, turns)));
}

static void add_ring(Stepper *stepper, const Statement *definition, int64_t reach) {
  Graph *graph = stepper->scheduler->graph;
  Tensor *tensor = definition->tensor;
  Node *row = row_index(definition);
  if (reach > 1 && reach >= tensor->shape[tensor->scan.time_axis] / (row ? known_size(row) : 1)) return;
  Node *turn = make_index(graph, "turn", make_int(graph, 0), make_int(graph, larger(1, reach) + 1));
  Tensor *ring = add_intermediate(stepper->scheduler, tensor->name, tensor->type,
                                  with_step(graph->context, tensor, definition->subscripts.items, row, turn));
  ring->dtype = tensor->dtype;
  ring->scan.number = tensor->scan.number;
  map_put(graph->context, &stepper->rings, tensor, ring);
}

// A row that has ended takes no part, so in a ragged scan the time is a loop that runs once or not at all.
static Statement at_step(Stepper *stepper, const Statement *statement, Node *time, Node *row, Node *step) {
  Graph *graph = stepper->scheduler->graph;
  Rewriter rewriter = {graph, from_ring, stepper, {0}};
  Nodes parallel = {0}, serial = {0};
  stepper->row = row;
  FOR_EACH (item, statement->indices) {
    Node *index = *item;
    if (index != time) {
      Node *fresh = rewrite_index(&rewriter, index);
      PUSH(graph->context, *(has_known_range(fresh) ? &parallel : &serial), fresh);
      continue;
    }
    Node *position = int_combine(graph, rewrite(&rewriter, time->low), 1, step);
    if (row) {
      Node *end = make_binary(graph, OP_MIN, rewrite(&rewriter, time->high), int_offset(graph, position, 1));
      position = make_index(graph, time->name, position, end);
      PUSH(graph->context, serial, position);
    }
    map_put(graph->context, &rewriter.done, time, position);
  }
  FOR_EACH (index, serial) {
    PUSH(graph->context, parallel, *index);
  }
  Node *target = rewrite(&rewriter, load_at(graph, statement->tensor, statement->subscripts));
  return (Statement){target->tensor,
                     parallel,
                     {target->args, target->count, target->count},
                     unroll_reducers(graph, rewrite(&rewriter, statement->value)),
                     statement->accumulates,
                     rewrite(&rewriter, statement->condition)};
}

Statements statements_of_step(Scheduler *scheduler, Statements block, const Map *kept, Stage *stage) {
  Graph *graph = scheduler->graph;
  const Tensor *first = block.items[0].tensor;
  *stage =
      (Stage){.start = make_variable(graph, "step", TYPE_INT),
              .extent = row_index(block.items) ? first->rows->longest : known_size(time_index(block.items)),
              .slab = 1,
              .is_scan = true,
              .rows = row_index(block.items) ? first->rows : NULL,
              .is_reverse = first->scan.is_reverse};
  Stepper stepper = {.scheduler = scheduler};
  Statements statements = {0};
  Map reaches = find_reaches(graph, block);
  FOR_EACH (statement, block) {
    if (!statement->accumulates && !map_get(kept, statement->tensor))
      add_ring(&stepper, statement, *(int64_t *)map_get(&reaches, statement->tensor));
  }
  for (int pass = 0; pass < 2; pass++) {
    FOR_EACH (statement, block) {
      Tensor *tensor = statement->tensor;
      if (pass && (statement->accumulates || !tensor->last_step)) continue;
      Statement store =
          pass ? store_of_last_step(graph, statement, load_at(graph, tensor, statement->subscripts))
               : *statement;
      PUSH(graph->context, statements,
           at_step(&stepper, &store, time_index(statement), row_index(statement), stage->start));
    }
  }
  return statements;
}
