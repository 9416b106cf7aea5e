// A reducer with one moving bound that no prefix takes as it stands is read from running results.
//
//   y[t] = sum[u < 10 * t](x[u])     becomes     running[p] = sum[u < p](x[u]);  y[t] = running[10 * t]
//
// A prefix may read a term twice, or past the end, so terms with subscripts to check are stored first.
#include "schedule/statements/running.h"

#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"
#include "schedule/strategies/prefix.h"

// A running result costs about as much as so many terms.
enum { LEAST_READS_OF_CHAIN = 16 };

// All values of the index, if its range has one end that moves and there is room for a table over them.
static Node *all_positions(const Algebra *algebra, const Node *reducer, Node *index, Nodes chains) {
  Graph *graph = algebra->graph;
  Interval positions = interval_of(graph, index);
  double count = positions.most - positions.least + 1, chain_count = indices_size(graph, chains);
  // A bound from data may lie anywhere.
  double length = index->low->has_load || index->high->has_load ? count / 2 : index_size(graph, index);
  if (index->low->known == index->high->known || positions.is_capacity || positions.least < 0 ||
      !(count >= LEAST_PREFIX) || !are_dense(chains) || chains.count >= RICCI_MAX_RANK - 1 ||
      indices_size(graph, reducer->free) < LEAST_READS_OF_CHAIN * chain_count ||
      indices_size(graph, reducer->free) * length < LEAST_READS_OF_CHAIN * chain_count * count ||
      count * chain_count * dtype_size(reducer->type == TYPE_REAL ? algebra->real : DTYPE_I64) > algebra->room)
    return NULL;
  return counting(graph, index->name, (int64_t)count);
}

// Whether every chain reaches all those positions, so that a table reads nothing that the reducer does not.
static bool reaches_all(Graph *graph, const Node *index, Nodes chains) {
  Linear sum = linear_of(graph, index->low->known ? index->high : index->low);
  FOR_EACH (term, sum.terms) {
    if (!term->atom->known &&
        (!are_dense(just(graph->context, term->atom)) || nodes_find(&chains, term->atom) >= 0))
      return false;
  }
  return true;
}

// A bound from data takes over the check of the shortest axis that the index reads, and so keeps within it.
// Returns the index with that bound, and puts it into the term.
static Node *with_checked_bound(Graph *graph, Node *index, Node **term) {
  Nodes nodes = nodes_under(graph->context, *term);
  Node *shortest = NULL, *has_terms = BINARY(index->low, LT, index->high);
  Rewriter rewriter = {.graph = graph};
  FOR_EACH (item, nodes) {
    Node *check = *item;
    if (check->op != OP_CHECKED || check->args[0] != index || check->args[2] != has_terms) continue;
    if (!check->args[1]->known || check->args[1]->is_capacity) return index;
    if (!shortest || check->args[1]->value.integer < shortest->args[1]->value.integer) shortest = check;
    map_put(graph->context, &rewriter.done, check, index);
  }
  if (!shortest || index->low->known == index->high->known) return index;
  bool rises = index->low->known;
  Node *end = rises ? BINARY(int_offset(graph, index->high, -1), MIN, shortest->args[1]) : index->low;
  end = make_op(graph, OP_CHECKED, (Node *[]){end, shortest->args[1], has_terms, shortest->args[3]});
  end = make_ifelse(graph, has_terms, int_offset(graph, end, rises), rises ? index->low : index->high);
  Node *checked = make_index(graph, index->name, rises ? index->low : end, rises ? end : index->high);
  *term = substitute_one(graph, rewrite(&rewriter, *term), index, checked);
  return checked;
}

static Node *from_running_results(Rewriter *rewriter, Node *original) {
  Algebra *algebra = rewriter->state;
  Graph *graph = rewriter->graph;
  Context *context = graph->context;
  Node *node = original->nesting ? rewrite_arguments(rewriter, original) : original, *index;
  if (!has_running_form(node->op) || is_running(graph, node->free, node)) return node;
  // The checks in a term count where the range has any, and a table is made only if it somewhere has.
  Rewriter with_terms = {.graph = graph};
  Node *term = open_reducer(graph, node, &index), *has_terms = BINARY(index->low, LT, index->high);
  if (has_terms->known) return node;
  if (has_terms->has_load) index = with_checked_bound(graph, index, &term);
  map_put(context, &with_terms.done, has_terms, make_bool(graph, true));
  term = rewrite(&with_terms, term);
  Nodes chains = nodes_without(context, term->free, index);
  Node *all = depends_on(term, index) ? all_positions(algebra, node, index, chains) : NULL;
  if (!all) return node;
  int64_t first = (int64_t)interval_of(graph, index).least, count = known_size(all);
  term = in_linear_form(graph, substitute_one(graph, term, index, int_offset(graph, all, first)));
  bool is_safe = !can_fault(context, just(context, term)) && with_safe_reads(graph, term, all) == term;
  if (!is_safe && !reaches_all(graph, index, chains)) return node;
  Nodes axes = in_order_of_reads(graph, term);
  if (!is_safe) {
    term = define_over(algebra, "terms", axes, term);
    node = make_reducer(graph, node->op, index,
                        substitute_one(graph, term, all, int_offset(graph, index, -first)), NULL);
    if (is_running(graph, node->free, node)) return node;
  }
  Node *bound = counting(graph, "p", count + 1), *moving = index->low->known ? index->high : index->low;
  Node *within = index->low->known ? make_index(graph, index->name, all->low, bound)
                                   : make_index(graph, index->name, bound, all->high);
  axes = nodes_without(context, axes, NULL);
  axes.items[nodes_find(&axes, all)] = bound;
  Node *results =
      define_over(algebra, "running", axes,
                  make_reducer(graph, node->op, within, substitute_one(graph, term, all, within), NULL));
  Node *place = BINARY(BINARY(int_offset(graph, moving, -first), MAX, all->low), MIN, all->high);
  Node *read = substitute_one(graph, results, bound, in_linear_form(graph, place));
  if (!op_gives_position(node->op) || !first) return read;
  return make_ifelse(graph, BINARY(read, LT, all->low), read, int_offset(graph, read, first));
}

Statements read_running_results(Algebra *algebra, Statements statements) {
  return rewrite_outside_scans(algebra, statements, from_running_results, algebra);
}
