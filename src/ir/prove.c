#include "ir/prove.h"

#include "ir/interval.h"
#include "ir/linear.h"

enum { MAX_STEPS = 300 };

typedef struct {
  Graph *graph;
  Nodes facts;
  int steps;
} Prover;

void add_facts(Graph *graph, Nodes *facts, Node *condition, bool truth) {
  Op op = condition->op;
  if (op == OP_NOT) add_facts(graph, facts, condition->args[0], !truth);
  for (int i = 0; i < 2 && op == (truth ? OP_AND : OP_OR); i++)
    add_facts(graph, facts, condition->args[i], truth);
  if (op < OP_LT || op > OP_NE || condition->args[0]->type != TYPE_INT) return;
  Node *a = condition->args[0], *b = condition->args[1];
  if (op == OP_EQ || op == OP_NE) {
    for (int i = 0; i < 2 && (op == OP_EQ) == truth; i++)
      PUSH(graph->context, *facts, int_subtract(graph, i ? a : b, i ? b : a));
    return;
  }
  bool rising = (op == OP_LT || op == OP_LE) == truth, strict = (op == OP_LT || op == OP_GT) == truth;
  PUSH(graph->context, *facts, int_offset(graph, int_subtract(graph, rising ? b : a, rising ? a : b), -strict));
}

static bool is_nonnegative(Prover *prover, Node *node, int next_fact);

static bool is_length(const Node *atom) { return atom->op == OP_SIZE || atom->op == OP_ROW_SIZE; }

// What may hide indices is bounded first. A length comes last, since an index may cancel it.
static int urgency(const Node *atom) { return is_length(atom) ? 0 : atom->op == OP_INDEX ? 1 : 2; }

static int innermost_of(const Node *atom) {
  return atom->op == OP_FLOOR_DIV && atom->free.count ? atom->free.items[atom->free.count - 1]->id : INT32_MAX;
}

// Among indices, the innermost. A quotient of outer ones waits for it, since its bounds may cancel that.
static const LinearTerm *choose_term(const Linear *sum) {
  const LinearTerm *chosen = NULL, *index = NULL;
  FOR_EACH (term, sum->terms) {
    if (!term->atom->known && (!chosen || urgency(term->atom) >= urgency(chosen->atom))) chosen = term;
    if (term->atom->op == OP_INDEX) index = term;
  }
  return index && chosen && innermost_of(chosen->atom) < index->atom->id ? index : chosen;
}

static bool holds_with_term_bounded(Prover *prover, Node *node, LinearTerm term, int next_fact) {
  Graph *graph = prover->graph;
  Node *atom = term.atom, *rest = int_combine(graph, node, -term.factor, atom), *low = NULL, *high = NULL;
  if (atom->op == OP_MIN || atom->op == OP_MAX) {
    bool either_will_do = (atom->op == OP_MAX) == (term.factor > 0);
    bool first = is_nonnegative(prover, int_combine(graph, rest, term.factor, atom->args[0]), next_fact);
    return first == either_will_do
               ? first
               : is_nonnegative(prover, int_combine(graph, rest, term.factor, atom->args[1]), next_fact);
  }
  if (atom->op == OP_FLOOR_DIV && atom->args[1]->op == OP_CONSTANT) {
    int64_t divisor = atom->args[1]->value.integer;
    if (divisor <= 0 || term.factor % divisor) return false;
    Node *multiple = int_offset(graph, atom->args[0], term.factor > 0 ? 1 - divisor : 0);
    return is_nonnegative(prover, int_combine(graph, rest, term.factor / divisor, multiple), next_fact);
  }
  if (is_length(atom)) return term.factor > 0 && is_nonnegative(prover, rest, next_fact);
  if (atom->op == OP_INDEX) {
    low = atom->low;
    high = atom->high;
  } else if (atom->op == OP_MOD || atom->op == OP_ARGMIN || atom->op == OP_ARGMAX) {
    low = atom->op == OP_MOD ? make_int(graph, 0) : atom->args[ARG_LOW];
    high = atom->args[atom->op == OP_MOD ? 1 : ARG_HIGH];
    if (!low->known || !high->known || low->value.integer >= high->value.integer) return false;
  }
  if (!low) return false;
  return is_nonnegative(
      prover, int_combine(graph, rest, term.factor, term.factor > 0 ? low : int_offset(graph, high, -1)),
      next_fact);
}

static bool is_nonnegative(Prover *prover, Node *node, int next_fact) {
  if (node->known) return node->value.integer >= 0;
  if (++prover->steps > MAX_STEPS) return false;
  Linear sum = linear_of(prover->graph, node);
  const LinearTerm *term = choose_term(&sum);
  if (!term) return linear_node(prover->graph, &sum)->value.integer >= 0;
  for (int i = next_fact; i < prover->facts.count; i++) {
    Node *fact = prover->facts.items[i];
    Linear fact_sum = linear_of(prover->graph, fact);
    FOR_EACH (shared, fact_sum.terms) {
      bool helps = shared->atom == term->atom && (shared->factor > 0) == (term->factor > 0);
      if (helps && is_nonnegative(prover, int_subtract(prover->graph, node, fact), i + 1)) return true;
    }
  }
  return holds_with_term_bounded(prover, node, *term, next_fact);
}

bool proves_in_range(Graph *graph, Node *node, Node *extent, Nodes facts) {
  Interval interval = interval_of(graph, node);
  if (extent->known && !extent->is_capacity && !interval.is_capacity && interval.least >= 0 &&
      interval.most < number_real(extent->value))
    return true;
  return is_nonnegative(&(Prover){graph, facts, 0}, node, 0) &&
         is_nonnegative(&(Prover){graph, facts, 0}, int_offset(graph, int_subtract(graph, extent, node), -1),
                        0);
}

bool proves_condition(Graph *graph, Node *condition, bool truth) {
  if (condition->op == OP_NOT) return proves_condition(graph, condition->args[0], !truth);
  Nodes facts = {0};
  if (condition->op >= OP_LT && condition->op <= OP_GE && condition->free.count && !condition->has_load)
    add_facts(graph, &facts, condition, truth);
  return facts.count && is_nonnegative(&(Prover){graph, {0}, 0}, facts.items[0], 0);
}
