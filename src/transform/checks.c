// Lowering: each subscript is proved to be in bounds, or is checked when the kernel runs.
#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/lower.h"
#include "transform/rows.h"

// The conditions under which an expression counts.
typedef struct {
  Program *program;
  FaultSites *sites;
  Map *safe;    // nodes that need no check under any condition
  Node *active; // NULL for always
  Nodes facts;
  const Rewriter *outer; // under fewer conditions; may be NULL
  bool is_in_scan;
} Guard;

static Node *checked(Rewriter *rewriter, Node *node);

static Rewriter under_condition(const Rewriter *outer, Node *condition, bool truth) {
  Graph *graph = outer->graph;
  const Guard *enclosing = outer->state;
  Guard *guard = NEW(graph->context, Guard, 1);
  Node *own = truth ? condition : make_unary(graph, OP_NOT, condition);
  *guard = (Guard){enclosing->program,
                   enclosing->sites,
                   enclosing->safe,
                   enclosing->active ? make_binary(graph, OP_AND, enclosing->active, own) : own,
                   {0},
                   outer,
                   enclosing->is_in_scan};
  add_facts(graph, &guard->facts, guard->active, true);
  return (Rewriter){graph, checked, guard, {0}};
}

static void reject_certain_fault(Graph *graph, const FaultSite *site, Node *subscript) {
  FOR_EACH (index, subscript->free) {
    if (!(*index)->low->known || !(*index)->high->known) return;
  }
  for (int upward = 0; upward < 2; upward++) {
    Node *extreme = extreme_over_ranges(graph, subscript, upward);
    if (!extreme || !extreme->known || (extreme->value.integer >= 0 && extreme->value.integer < site->extent))
      continue;
    require_ok(graph->context, report_fault(graph->context->error, site, extreme->value.integer));
  }
}

// `earlier` holds the checked subscripts of the axes before this one.
static Node *checked_subscript(Rewriter *rewriter, Tensor *tensor, int axis, Node *original,
                               Node *const *earlier, bool is_target) {
  Graph *graph = rewriter->graph;
  const Guard *guard = rewriter->state;
  Node *subscript = rewrite(rewriter, original), *stored = stored_extent_at(graph, tensor, axis, earlier);
  // Indices have their ranges from the axes that this one is tied to.
  Node *tied = tensor_extent_at(graph, tensor, axis, earlier);
  Node *extent = tied->type == TYPE_INT && (tied->free.count || !stored->known) ? tied : stored;
  if (tensor->shape[axis] > 0 && proves_in_range(graph, subscript, extent, (Nodes){0})) return subscript;
  Node *active = make_bool(graph, false);
  int number = 0;
  if (!proves_in_range(graph, subscript, extent, guard->facts)) {
    FaultSite site =
        fault_site(graph->context, (Access){tensor, axis, guard->program->base, original, is_target, NULL});
    if (!guard->active && site.extent >= 0) reject_certain_fault(graph, &site, subscript);
    active = guard->active ? guard->active : make_bool(graph, true);
    // Equal sites are one, so that equal reads stay one node.
    while (number < guard->sites->count && !same_fault_site(&guard->sites->items[number], &site)) number++;
    if (number == guard->sites->count) PUSH(graph->context, *guard->sites, site);
  }
  return make_op(graph, OP_CHECKED, (Node *[]){subscript, stored, active, make_int(graph, number)});
}

static Node *checked_read(Rewriter *rewriter, Node *read) {
  Graph *graph = rewriter->graph;
  Node *subscripts[RICCI_MAX_RANK], *in_empty_axis = NULL;
  for (int axis = 0; axis < read->count; axis++) {
    subscripts[axis] = checked_subscript(rewriter, read->tensor, axis, read->args[axis], subscripts, false);
    if (read->tensor->shape[axis] == 0) in_empty_axis = subscripts[axis];
    // No row exists that a later axis could be measured in.
    if (in_empty_axis && axis < read->tensor->levels) break;
  }
  // There is no element to read; what remains is the check, whose value is 0.
  return in_empty_axis ? cast(graph, in_empty_axis, read->type) : remake(graph, read, subscripts);
}

// The checks of a reducer count if its guard holds for any value of the indices that it lacks. It then still
// lacks them, and is not computed anew for each.
static Rewriter *for_any_other_index(Rewriter *rewriter, Node *reducer) {
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  const Guard *guard = rewriter->state;
  if (!guard->active || guard->is_in_scan) return rewriter;
  Nodes own = indices_needed(context, just(context, reducer)),
        all = indices_needed(context, just(context, guard->active));
  Node *holds = cast(graph, guard->active, TYPE_INT), *anywhere = holds;
  for (int i = all.count - 1; i >= 0; i--)
    if (nodes_find(&own, all.items[i]) < 0)
      anywhere = make_reducer(graph, OP_MAXIMUM, all.items[i], anywhere, NULL);
  if (anywhere == holds) return rewriter;
  Guard *wider = NEW(context, Guard, 1);
  *wider = *guard;
  wider->active = make_binary(graph, OP_GT, anywhere, make_int(graph, 0));
  Rewriter *inner = NEW(context, Rewriter, 1);
  *inner = (Rewriter){graph, checked, wider, {0}};
  return inner;
}

static Node *checked_reducer(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  Node *low = rewrite(rewriter, node->args[ARG_LOW]), *high = rewrite(rewriter, node->args[ARG_HIGH]);
  Node *index = make_index(graph, node->name, low, high), *has_terms = make_binary(graph, OP_LT, low, high);
  // What does not depend on the index is evaluated before the loop, even if that is empty.
  Rewriter in_range = under_condition(rewriter, has_terms, true);
  Node *body = rewrite(has_terms->known || proves_condition(graph, has_terms, true) ? rewriter : &in_range,
                       reducer_body_at(graph, node, index));
  return make_reducer(graph, node->op, index, body, rewrite(rewriter, reducer_rank(node)));
}

// The second operand of `&&` or `||` counts only where the first leaves the result open.
static Node *checked_logic(Rewriter *rewriter, Node *node) {
  Node *first = rewrite(rewriter, node->args[0]);
  Rewriter open = under_condition(rewriter, first, node->op == OP_AND);
  return make_binary(rewriter->graph, node->op, first, rewrite(&open, node->args[1]));
}

// A reducer that is checked under fewer conditions anyway stays one node, which lacks the indices of the
// others.
static Node *checked_outside(const Guard *guard, const Node *node) {
  for (; guard->outer; guard = guard->outer->state) {
    Node *done = map_get(&guard->outer->done, node);
    if (done) return done;
  }
  return NULL;
}

static Node *checked(Rewriter *rewriter, Node *node) {
  const Guard *guard = rewriter->state;
  if (!node->has_load || node->known || map_get(guard->safe, node)) return node;
  Node *result = node->nesting ? checked_outside(guard, node) : NULL;
  if (result) return result;
  if (node->op == OP_IFELSE) {
    Node *condition = rewrite(rewriter, node->args[0]);
    for (int branch = 1; branch <= 2; branch++)
      if (proves_condition(rewriter->graph, condition, branch == 1))
        return rewrite(rewriter, node->args[branch]);
    Rewriter taken = under_condition(rewriter, condition, true),
             otherwise = under_condition(rewriter, condition, false);
    result = make_ifelse(rewriter->graph, condition, rewrite(&taken, node->args[1]),
                         rewrite(&otherwise, node->args[2]));
  } else if ((node->op == OP_AND || node->op == OP_OR) && node->args[1]->has_load) {
    result = checked_logic(rewriter, node);
  } else if (op_is_reducer(node->op)) {
    result = checked_reducer(for_any_other_index(rewriter, node), node);
  } else {
    result = node->tensor ? checked_read(rewriter, node) : rewrite_arguments(rewriter, node);
  }
  if (result == node) map_visit(rewriter->graph->context, guard->safe, node);
  return result;
}

static Rewriter *inside(const Rewriter *outer, Node *condition) {
  Rewriter *inner = NEW(outer->graph->context, Rewriter, 1);
  *inner = under_condition(outer, condition, true);
  return inner;
}

static void check_statement(Rewriter *rewriter, Statement *statement) {
  Graph *graph = rewriter->graph;
  Rewriter renamer = {.graph = graph};
  FOR_EACH (old, statement->indices) {
    Node *low = rewrite(rewriter, rewrite(&renamer, (*old)->low)),
         *high = rewrite(rewriter, rewrite(&renamer, (*old)->high));
    Node *index = make_index(graph, (*old)->name, low, high), *has_terms = make_binary(graph, OP_LT, low, high);
    map_put(graph->context, &renamer.done, *old, index);
    *old = index;
    if (!has_terms->known) rewriter = inside(rewriter, has_terms);
  }
  statement->condition = rewrite(rewriter, rewrite(&renamer, statement->condition));
  if (statement->condition) rewriter = inside(rewriter, statement->condition);
  statement->value = rewrite(rewriter, rewrite(&renamer, statement->value));
  for (int axis = 0; axis < statement->subscripts.count; axis++) {
    Node **subscript = &statement->subscripts.items[axis];
    const ScanPlace *scan = &statement->tensor->scan;
    *subscript = rewrite(&renamer, *subscript);
    if (!statement->accumulates || (scan->number && axis == scan->time_axis)) continue;
    *subscript =
        checked_subscript(rewriter, statement->tensor, axis, *subscript, statement->subscripts.items, true);
    if ((*subscript)->op != OP_CHECKED) continue;
    Node *in_bounds = make_binary(graph, OP_AND, make_binary(graph, OP_EQ, *subscript, (*subscript)->args[0]),
                                  make_bool(graph, statement->tensor->shape[axis] > 0));
    statement->condition =
        statement->condition ? make_binary(graph, OP_AND, statement->condition, in_bounds) : in_bounds;
  }
}

FaultSites check_subscripts(Program *program) {
  FaultSites sites = {0};
  Map safe = {0};
  Statements kept = {0};
  FOR_EACH (statement, program->statements) {
    if (is_empty_statement(statement)) continue;
    check_statement(&(Rewriter){program->graph,
                                checked,
                                &(Guard){.program = program,
                                         .sites = &sites,
                                         .safe = &safe,
                                         .is_in_scan = statement->tensor->scan.number},
                                {0}},
                    statement);
    PUSH(program->graph->context, kept, *statement);
  }
  program->statements = kept;
  return sites;
}

FaultSites lower_program(Program *program) {
  keep_only_last_steps(program);
  make_types_explicit(program);
  FaultSites sites = check_subscripts(program);
  trust_padded_reads(program);
  pack_rows(program);
  return sites;
}
