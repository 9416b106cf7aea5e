// Subscripts that are worked out from the lane's index or from data, as at the edges of a periodic grid.
//
//   x[(j + 1) % n]      x[at[j]]      x[floor(p[j])]
//
// Vectors of integers are slow, so each lane finds its element by itself. Where no step of the subscript
// exceeds 1, its two ends tell whether the elements are neighbours, which one read then takes.
#include <math.h>

#include "backend/emit/emitter.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"

enum { MAX_SUBSCRIPT_NODES = 40 };
// A compiler takes a tenth of a second for each read whose lanes are written out. The busiest loop comes first.
enum { MAX_UNROLLED_READS = 24 };

// In such reads. Each check is a branch in each lane, and the time grows faster than their number.
static int cost_to_compile(Context *context, const Node *read) {
  int checks = 0;
  for (int axis = 0; axis < read->count; axis++) checks += can_fault(context, just(context, read->args[axis]));
  return checks > 1 ? checks * checks : 1;
}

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

typedef struct {
  Emitter *emitter;
  const Node *lane;
  Nodes vectors; // the parts that are left to vectors
  int count;     // of the others
} Parts;

// A real, a comparison of reals, or the whole number that a real stands for.
static bool comes_from_reals(const Node *node) {
  if (node->op == OP_IFELSE && node->args[2]->op == OP_CONSTANT && comes_from_reals(node->args[1])) return true;
  return node->type == TYPE_REAL || (node->count && node->args[0]->type == TYPE_REAL);
}

static Node *find_parts(Rewriter *rewriter, Node *node) {
  Parts *parts = rewriter->state;
  if (node == parts->lane || !is_vector(parts->emitter, node)) return node;
  if (comes_from_reals(node) || op_is_reducer(node->op) || node->op == OP_ROW_OF ||
      find_name(parts->emitter, node)) {
    PUSH(rewriter->graph->context, parts->vectors, node);
    return node;
  }
  parts->count++;
  return rewrite_arguments(rewriter, node);
}

static Parts parts_of(Emitter *emitter, Nodes roots, const Node *lane) {
  Parts parts = {.emitter = emitter, .lane = lane};
  Rewriter finder = {emitter->graph, find_parts, &parts, {0}};
  FOR_EACH (root, roots) {
    rewrite(&finder, *root);
  }
  return parts;
}

Rewriter open_lane(Emitter *emitter, Nodes roots, Node *lane, const char *number) {
  Context *context = emitter->context;
  Nodes vectors = parts_of(emitter, roots, lane).vectors;
  FOR_EACH (vector, vectors) {
    emit_value(emitter, *vector);
  }
  const Lanes *lanes = map_get(&emitter->lanes, lane);
  const char *position = format_string(context, "(%s + %s)", emit_value(emitter, lanes->first), number);
  open_scope(emitter);
  Rewriter own = {.graph = emitter->graph};
  map_put(context, &own.done, lane, bind_variable(emitter, position, TYPE_INT, false));
  FOR_EACH (vector, vectors) {
    Type type = (*vector)->type;
    const char *code =
        format_string(context, type == TYPE_BOOL ? "((%s)[l] != 0)" : "(%s)[l]", emit_value(emitter, *vector));
    map_put(context, &own.done, *vector, bind_variable(emitter, code, type, false));
  }
  return own;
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
  int64_t step;
  if (!lane || step_along(graph, read, lane) != IRREGULAR_STEP || listed_offset(graph, read, lane, &step))
    return NULL;
  Nodes subscripts = {read->args, read->count, 0};
  if (parts_of(emitter, subscripts, lane).count > MAX_SUBSCRIPT_NODES) return NULL;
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
    head = format_string(context, "if (RARELY(!%s_is_run))", name);
  }
  Rewriter own = open_lane(emitter, subscripts, lane, format_string(context, "LANE(%s)", lanes->count));
  const char *element = format_string(context, "%s%s", read->type == TYPE_BOOL ? "-" : "",
                                      emit_value(emitter, rewrite_arguments(&own, read)));
  const char *body = close_scope(emitter);
  if (!*head) emitter->unrolled_reads += cost_to_compile(context, read);
  if (!*head && emitter->unrolled_reads <= MAX_UNROLLED_READS)
    emit_block(emitter, "UNROLLED for (int l = 0; l < LANES; l++)",
               format_string(context, "%s%s[l] = %s;\n", body, name, element));
  else
    emit_block(emitter, head,
               format_string(context, "%s = GATHERED(%s, ({\n%s%s; }));\n", name, type, body, element));
  return name;
}
