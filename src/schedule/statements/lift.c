// What goes before a scan: all that reads no state, and other scans that can run beside it.
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "transform/rows.h"

Map find_kept_states(Context *context, Statements statements) {
  Map kept = {0};
  FOR_EACH (statement, statements) {
    if (statement->tensor->scan.number && (statement->tensor->output >= 0 || statement->tensor->stays_stored))
      map_visit(context, &kept, statement->tensor);
    Nodes nodes = statement_nodes(context, statement);
    FOR_EACH (item, nodes) {
      const Node *node = *item;
      if (node->op == OP_LOAD && node->tensor->scan.number && !reads_state(node, statement->tensor))
        map_visit(context, &kept, node->tensor);
    }
  }
  return kept;
}

typedef struct {
  Scheduler *scheduler;
  const Statement *statement;
  Statements *lifted;
} Lifter;

static bool is_state_free(const Lifter *lifter, Node *node) {
  Nodes nodes = nodes_under(lifter->scheduler->context, node);
  FOR_EACH (part, nodes) {
    if (reads_state(*part, lifter->statement->tensor)) return false;
  }
  return true;
}

// NULL if the values have no room, or no plain shape.
static Node *stored_for_all_steps(const Lifter *lifter, Node *node) {
  Scheduler *scheduler = lifter->scheduler;
  Graph *graph = scheduler->graph;
  Node *time = time_index(lifter->statement), *row = row_index(lifter->statement), *zero = make_int(graph, 0);
  const Rows *rows = lifter->statement->tensor->rows;
  Rewriter renamer = {.graph = graph};
  Nodes subscripts = {0}, axes = {0};
  FOR_EACH (item, node->free) {
    Node *index = *item;
    bool is_packed = row && index == time;
    if (row && index == row && depends_on(node, time)) continue;
    if (!is_packed && (!has_known_range(index) || !is_constant(index->low, 0))) return NULL;
    Node *axis = make_index(graph, index->name, zero, is_packed ? rows->total : index->high);
    map_put(graph->context, &renamer.done, index, axis);
    if (is_packed) map_put(graph->context, &renamer.done, row, row_holding(graph, rows, axis));
    PUSH(graph->context, subscripts, index);
    PUSH(graph->context, axes, axis);
  }
  double bytes =
      indices_size(graph, axes) * (node->type == TYPE_REAL ? dtype_size(scheduler->schedule->real) : 8);
  if (bytes > scheduler->room / 2 || axes.count >= RICCI_MAX_RANK) return NULL;
  Tensor *tensor = add_intermediate(scheduler, "lifted", node->type, axes);
  PUSH(graph->context, *lifter->lifted,
       (Statement){tensor, axes, axes, unroll_reducers(graph, rewrite(&renamer, node)), false, NULL});
  return load_at(graph, tensor, subscripts);
}

static Node *lifted(Rewriter *rewriter, Node *node) {
  if (!node->nesting) return node;
  bool can_lift = node->type != TYPE_BOOL && is_state_free(rewriter->state, node);
  Node *read = can_lift ? stored_for_all_steps(rewriter->state, node) : NULL;
  return read ? read : rewrite_arguments(rewriter, node);
}

Statements lift_from_scans(Scheduler *scheduler, Statements statements) {
  Statements result = {0};
  for (Statements block = {0}; next_block(statements, &block);) {
    Statements rest = {0};
    FOR_EACH (original, block) {
      Statement statement = *original;
      Rewriter rewriter = {scheduler->graph, lifted, &(Lifter){scheduler, original, &result}, {0}};
      if (time_index(original)) {
        statement.value = rewrite(&rewriter, statement.value);
        statement.condition = rewrite(&rewriter, statement.condition);
        statement.subscripts = (Nodes){0};
        FOR_EACH (subscript, original->subscripts) {
          PUSH(scheduler->context, statement.subscripts, rewrite(&rewriter, *subscript));
        }
      }
      PUSH(scheduler->context, rest, statement);
    }
    FOR_EACH (statement, rest) {
      PUSH(scheduler->context, result, *statement);
    }
  }
  return result;
}

static bool waits_for(Context *context, Statements block, const Map *pending) {
  FOR_EACH (statement, block) {
    if (map_get(pending, statement->tensor) || reads_from(statement_nodes(context, statement), pending))
      return true;
  }
  return false;
}

// Each round takes all that needs no scan that has yet to run, and then those scans that need no more.
Statements gather_scans(Scheduler *scheduler, Statements statements) {
  Context *context = scheduler->context;
  Statements result = {0};
  while (statements.count) {
    Statements scans = {0}, later = {0};
    Map pending = {0};
    for (Statements block = {0}; next_block(statements, &block);) {
      Statements *list = pending.count && waits_for(context, block, &pending) ? &later
                         : time_index(block.items)                            ? &scans
                                                                              : &result;
      FOR_EACH (statement, block) {
        PUSH(context, *list, *statement);
        if (list != &result) note_targets(context, statement, &pending);
      }
    }
    FOR_EACH (statement, scans) {
      PUSH(context, result, *statement);
    }
    statements = later;
  }
  return result;
}
