#include "schedule/analysis/runaway.h"

#include "schedule/analysis/work.h"

enum { NODE_GROWTH = 10, ADDED_NODES = 5000, ADDED_NODES_AT_LAST = 200000 };
// Attention with the widest heads stays below the first. A plain chain of layers, which slabs take apart again,
// stays below the second.
static const double WORK_GROWTH = 2000, NODE_GROWTH_OF_A_CHAIN = 1.25;
// Days on a CPU.
static const double MOST_WORK_AT_LAST = 1e16;

static double nodes_within(Context *context, Map *bodies, Nodes roots) {
  Nodes nodes = outer_nodes(context, roots);
  double count = nodes.count;
  FOR_EACH (node, nodes) {
    if (!op_is_reducer((*node)->op) || (*node)->known) continue;
    Node *body = (*node)->args[ARG_BODY];
    double *inner = map_get(bodies, body);
    if (!inner) {
      *(inner = NEW(context, double, 1)) = nodes_within(context, bodies, just(context, body));
      map_put(context, bodies, body, inner);
    }
    count += *inner;
  }
  return count;
}

double opened_nodes(Context *context, Statements statements) {
  Map bodies = {0};
  double count = 0;
  FOR_EACH (statement, statements) {
    count += nodes_within(context, &bodies, statement_roots(context, statement));
  }
  return count;
}

double most_opened_nodes(Context *context, Statements written, bool is_last_resort) {
  return NODE_GROWTH * opened_nodes(context, written) + (is_last_resort ? ADDED_NODES_AT_LAST : ADDED_NODES);
}

static double work_of(Graph *graph, Statements statements) {
  double work = 0;
  FOR_EACH (statement, statements) {
    work += indices_size(graph, statement->indices) * expression_work(graph, statement->value);
  }
  return work;
}

bool runs_away(Graph *graph, Statements written, Statements inlined, bool is_last_resort) {
  double nodes = opened_nodes(graph->context, inlined);
  if (nodes > most_opened_nodes(graph->context, written, is_last_resort)) return true;
  if (nodes <= NODE_GROWTH_OF_A_CHAIN * opened_nodes(graph->context, written)) return false;
  double work = work_of(graph, inlined);
  return work > WORK_GROWTH * work_of(graph, written) && (!is_last_resort || work > MOST_WORK_AT_LAST);
}
