// The range of each index that states no upper bound, from the subscripts that the survey met.
#include "front/parser.h"
#include "ir/linear.h"

static Node *upper_bound(Parser *parser, Declaration *declaration);

bool is_static(Parser *parser, Node *node) {
  Nodes nodes = nodes_under(parser->context, node);
  FOR_EACH (item, nodes) {
    bool reads_elements =
        (*item)->op == OP_LOAD && ((*item)->count || map_get(&parser->varying, (*item)->tensor));
    if (reads_elements || op_is_reducer((*item)->op)) return false;
  }
  return node->free.count == 0;
}

static Declaration *declaration_of(const Parser *parser, const Node *node) {
  FOR_EACH (declaration, parser->declared) {
    if ((*declaration)->node == node) return *declaration;
  }
  return NULL;
}

static bool is_affine(Parser *parser, Node *node) {
  Linear sum = linear_of(parser->graph, node);
  FOR_EACH (term, sum.terms) {
    Op op = term->atom->op;
    if (op != OP_INDEX && op != OP_ROW_SIZE && !is_static(parser, term->atom)) return false;
  }
  return true;
}

// Those of an affine node, outermost first, apart from any that only pick a row.
static Nodes affine_indices(Parser *parser, Node *node) {
  Linear sum = linear_of(parser->graph, node);
  Nodes indices = {0};
  FOR_EACH (term, sum.terms) {
    if (term->atom->op == OP_INDEX) PUSH(parser->context, indices, term->atom);
  }
  return indices;
}

// The one index of the subscript that has no range yet, or else the outermost whose upper bound is not stated.
static Declaration *choose_target(Parser *parser, const Use *use) {
  Declaration *lacking = NULL, *outermost = NULL;
  Nodes indices = affine_indices(parser, use->subscript);
  FOR_EACH (index, indices) {
    Declaration *declaration = declaration_of(parser, *index);
    if (!outermost && !declaration->high) outermost = declaration;
    if (declaration->has_range) continue;
    if (lacking) return NULL;
    lacking = declaration;
  }
  return lacking ? lacking : outermost;
}

static void assign_targets(Parser *parser) {
  FOR_EACH (declaration, parser->declared) {
    (*declaration)->has_range = (*declaration)->high || (*declaration)->is_settled;
  }
  FOR_EACH (use, parser->uses) {
    if (use->extent && use->subscript->op == OP_INDEX) use->target = declaration_of(parser, use->subscript);
  }
  for (bool progress = true; progress;) {
    progress = false;
    FOR_EACH (use, parser->uses) {
      if (use->target) use->target->has_range = true;
    }
    FOR_EACH (use, parser->uses) {
      if (use->target || !use->extent || use->guarded || !is_affine(parser, use->subscript)) continue;
      use->target = choose_target(parser, use);
      progress |= use->target != NULL;
    }
  }
}

// The extreme of an affine node over every index but `kept`; NULL if their bounds are not affine.
static Node *extreme_over_others(Parser *parser, Node *node, const Node *kept, bool upward) {
  Graph *graph = parser->graph;
  while (is_affine(parser, node)) {
    Node *other = NULL;
    Nodes indices = affine_indices(parser, node);
    FOR_EACH (index, indices) {
      other = *index == kept ? other : *index;
    }
    if (!other) return node;
    Declaration *declaration = declaration_of(parser, other);
    Linear sum = linear_of(graph, node);
    int64_t factor;
    if (!linear_factor(&sum, other, &factor)) return NULL;
    Node *end = declaration->low ? declaration->low : make_int(graph, 0);
    if ((factor > 0) == upward) {
      Node *high = upper_bound(parser, declaration);
      if (!high) return NULL;
      end = int_offset(graph, high, -1);
    }
    node = int_combine(graph, node, factor, int_subtract(graph, end, other));
  }
  return NULL;
}

// How many values the target can take before the subscript leaves the axis at one end; NULL if it never does.
static Node *limit_at_end(Parser *parser, const Use *use, bool upper_end) {
  Graph *graph = parser->graph;
  Node *index = use->target->node;
  Linear sum = linear_of(graph, use->subscript);
  int64_t factor;
  linear_factor(&sum, index, &factor);
  Node *extreme =
      (factor > 0) == upper_end ? extreme_over_others(parser, use->subscript, index, upper_end) : NULL;
  if (!extreme) return NULL;
  Node *last = int_offset(graph, use->extent, -1);
  Node *room = upper_end ? int_subtract(graph, last, extreme) : extreme;
  sum = linear_of(graph, room);
  linear_factor(&sum, index, &factor);
  if (factor >= 0) return NULL;
  room = int_combine(graph, room, -factor, index);
  return int_offset(graph,
                    factor == -1 ? room : make_binary(graph, OP_FLOOR_DIV, room, make_int(graph, -factor)), 1);
}

static Node *lesser(Graph *graph, Node *a, Node *b) {
  return a && b ? int_extreme(graph, OP_MIN, a, b) : a ? a : b;
}

Node *agreed_bound(Graph *graph, const Agreement *agreement) {
  Node *high = agreement->limit;
  FOR_EACH (axis, agreement->axes) {
    // A result is ragged if any of the axes is.
    bool is_better = !high || (axis->extent->free.count && !high->free.count);
    high = agreement->limit ? lesser(graph, high, axis->extent) : is_better ? axis->extent : high;
  }
  return agreement->limit ? range_length(graph, make_int(graph, 0), high) : high;
}

static void collect_agreement(Parser *parser, Declaration *declaration) {
  Graph *graph = parser->graph;
  Agreement *agreement = &declaration->agreement;
  FOR_EACH (use, parser->uses) {
    if (use->target != declaration) continue;
    if (use->subscript->op == OP_INDEX)
      PUSH(parser->context, agreement->axes, (Axis){use->tensor->name, use->axis, use->extent});
    else
      agreement->limit =
          lesser(graph, agreement->limit,
                 lesser(graph, limit_at_end(parser, use, true), limit_at_end(parser, use, false)));
  }
}

static bool is_bounded_by(Graph *graph, const Declaration *inner, Node *outer) {
  Node *bounds[] = {inner->low, inner->high};
  for (int i = 0; i < 2; i++)
    if (bounds[i] && int_subtract(graph, bounds[i], outer)->op == OP_CONSTANT) return true;
  return false;
}

// In `c[t] = sum[u <= t](x[u])`, t runs over the axes that u stands in.
static void borrow_axes(Parser *parser, Declaration *declaration) {
  FOR_EACH (use, parser->uses) {
    const Declaration *inner = use->extent ? declaration_of(parser, use->subscript) : NULL;
    if (!inner || !is_bounded_by(parser->graph, inner, declaration->node)) continue;
    Nodes rows = use->extent->free;
    if (!rows.count || rows.items[rows.count - 1]->id < declaration->node->id)
      PUSH(parser->context, declaration->agreement.axes, (Axis){use->tensor->name, use->axis, use->extent});
  }
}

// NULL only while a scan is tentative.
static Node *upper_bound(Parser *parser, Declaration *declaration) {
  const Token *name = declaration->text.name;
  if (declaration->high || declaration->inferred)
    return declaration->high ? declaration->high : declaration->inferred;
  if (declaration->resolving)
    fail_at(parser->context, name, "the index '%s' has two possible ranges: state one, as in '%s < n'",
            name->text, name->text);
  declaration->resolving = true;
  collect_agreement(parser, declaration);
  declaration->resolving = false;
  if (!declaration->agreement.axes.count && !declaration->agreement.limit && !parser->scan)
    borrow_axes(parser, declaration);
  declaration->inferred = agreed_bound(parser->graph, &declaration->agreement);
  if (!declaration->inferred && !(parser->scan && parser->scan->is_tentative))
    fail_at(parser->context, name,
            "the index '%s' has no range: use it as a subscript, or state one, as in '%s < n'", name->text,
            name->text);
  return declaration->inferred;
}

void infer_ranges(Parser *parser) {
  assign_targets(parser);
  FOR_EACH (declaration, parser->declared) {
    if ((*declaration)->is_settled) collect_agreement(parser, *declaration);
    upper_bound(parser, *declaration);
  }
}
