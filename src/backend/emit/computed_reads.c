// Reads whose subscripts are worked out from the lane's index, as at the edges of a periodic or mirrored grid.
//
//   x[(j + 1) % n]
//
// Vectors of integers are slow, so each lane finds its element by itself. Where no step of the subscript
// exceeds 1, its two ends tell whether the elements are neighbours, which one read then takes.
#include <math.h>

#include "backend/emit/emitter.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"

enum { MAX_SUBSCRIPT_NODES = 40 };

// By how much an integer may change from one lane to the next.
typedef struct {
  double least, most;
} Steps;

static Steps steps_of(Graph *graph, Node *node, const Node *lane);

static Steps steps_of_atom(Graph *graph, Node *atom, const Node *lane) {
  Steps any = {-INFINITY, INFINITY};
  if (atom == lane) return (Steps){1, 1};
  if (atom->op != OP_MOD && atom->op != OP_ABS && atom->op != OP_MIN && atom->op != OP_MAX) return any;
  Steps first = steps_of(graph, atom->args[0], lane);
  if (atom->op == OP_ABS) return (Steps){fmin(first.least, -first.most), fmax(first.most, -first.least)};
  if (atom->op == OP_MOD)
    return first.least >= 0 && !depends_on(atom->args[1], lane) ? (Steps){-INFINITY, first.most} : any;
  Steps second = steps_of(graph, atom->args[1], lane);
  return (Steps){fmin(first.least, second.least), fmax(first.most, second.most)};
}

static Steps steps_of(Graph *graph, Node *node, const Node *lane) {
  Linear sum = linear_of(graph, node);
  Steps total = {0, 0};
  FOR_EACH (term, sum.terms) {
    if (!depends_on(term->atom, lane)) continue;
    Steps own = steps_of_atom(graph, term->atom, lane);
    total.least += (double)term->factor * (term->factor > 0 ? own.least : own.most);
    total.most += (double)term->factor * (term->factor > 0 ? own.most : own.least);
  }
  return total;
}

static bool is_computed(Graph *graph, Node *read, const Node *lane) {
  Nodes nodes = nodes_under(graph->context, read);
  int count = 0;
  FOR_EACH (item, nodes) {
    const Node *node = *item;
    if (node == read || !depends_on(node, lane)) continue;
    if (node->type == TYPE_REAL || node->op == OP_LOAD || node->op == OP_ROW_OF || node->nesting) return false;
    count++;
  }
  return count <= MAX_SUBSCRIPT_NODES && step_along(graph, read, lane) == IRREGULAR_STEP;
}

// The one axis along which the read moves, if it does so by at most one element for each lane; or -1.
static int creeping_axis(Graph *graph, const Node *read, const Node *lane) {
  int found = -1;
  for (int axis = 0; axis < read->count; axis++) {
    Node *subscript = read->args[axis];
    if (!depends_on(subscript, lane)) continue;
    if (found >= 0 ||
        !(steps_of(graph, subscript->op == OP_CHECKED ? subscript->args[0] : subscript, lane).most <= 1))
      return -1;
    found = axis;
  }
  return found >= 0 && read->tensor->strides[found] == 1 ? found : -1;
}

const char *computed_read(Emitter *emitter, Node *read) {
  Graph *graph = emitter->graph;
  Context *context = emitter->context;
  Node *lane = only_lane(emitter, read);
  if (!lane || !is_computed(graph, read, lane)) return NULL;
  const Lanes *lanes = map_get(&emitter->lanes, lane);
  const char *type = type_name(read->type, true), *first = emit_value(emitter, lanes->first),
             *name = fresh_name(emitter, "read"), *head = "";
  int axis = creeping_axis(graph, read, lane);
  emit_line(emitter, "%s %s = {0};", type, name);
  if (axis >= 0) {
    open_scope(emitter);
    Node *start = substitute_one(graph, read, lane, lanes->first),
         *last = bind_variable(emitter, format_string(context, "(%s + %s - 1)", first, lanes->count), TYPE_INT,
                               false);
    const char *span =
        emit_value(emitter, make_binary(graph, OP_SUB, substitute_one(graph, read->args[axis], lane, last),
                                        start->args[axis]));
    const char *offset = emit_value(emitter, element_offset(emitter, start));
    emit_line(emitter, "%s_is_run = %s == %s - 1;", name, span, lanes->count);
    emit_line(emitter, "if (%s_is_run) %s = v_load(%s, %s + %s, 1, %s);", name, name, type,
              tensor_field(emitter, read->tensor), offset, lanes->count);
    const char *trial = close_scope(emitter);
    emit_line(emitter, "int %s_is_run;", name);
    emit_block(emitter, "", trial);
    head = format_string(context, "if (RARELY(!%s_is_run)) ", name);
  }
  open_scope(emitter);
  Node *own =
      bind_variable(emitter, format_string(context, "(%s + LANE(%s))", first, lanes->count), TYPE_INT, false);
  emit_line(emitter, "%s[l] = %s%s;", name, read->type == TYPE_BOOL ? "-" : "",
            emit_value(emitter, substitute_one(graph, read, lane, own)));
  const char *body = close_scope(emitter);
  emit_block(emitter, format_string(context, "%sfor (int l = 0; l < LANES; l++)", *head ? head : "UNROLLED "),
             body);
  return name;
}
