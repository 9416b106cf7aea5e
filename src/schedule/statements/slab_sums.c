// A sum over the index that the open slabs cut is taken slab by slab, if those store what its terms need.
//
//   for each slab of i:   store s[i,j];   gx[i,k] = sum[j](f(s[i,j]) * y[j,k])
//   gy[j,k] = sum[i](f(s(i,j)) * x[i,k])
//
// becomes
//
//   for each slab of i:   store s[i,j];   gx[i,k] = ...;   gy[j,k] += sum[i in the slab](f(s[i,j]) * x[i,k])
//
// The gradients of both sides of a large product then compute it once.
#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/statements/hoist.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// To store a slab's share of a sum and add it to the total takes as long as so many terms of a product.
enum { ADDITION_TERMS = 400 };

// Whether the term reads the results of the slabs only at the index that they are cut along.
static bool stays_in_its_slab(const Hoister *hoister, Node *term, const Node *index) {
  Nodes nodes = nodes_under(hoister->graph->context, term);
  FOR_EACH (read, nodes) {
    if (is_slab_result(hoister, *read) && cut_subscript(hoister, *read) != index) return false;
  }
  return true;
}

// Whether the slabs have each reducer of the term that varies with them, or else all that it reduces to fewer
// results.
static bool needs_no_new_product(Hoister *hoister, Node *term) {
  Graph *graph = hoister->graph;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, term));
  FOR_EACH (reducer, reducers) {
    if (!varies_by_slab(hoister, *reducer) || is_stored(hoister, *reducer)) continue;
    Node *index, *inner = open_reducer(graph, *reducer, &index);
    if (!inner->nesting || (*reducer)->free.count >= term->free.count || !needs_no_new_product(hoister, inner))
      return false;
  }
  return true;
}

static double terms_in_all(const Hoister *hoister, const Node *reducer) {
  Graph *graph = hoister->graph;
  return indices_size(graph, nodes_without(graph->context, reducer->free, hoister->slabs.stage.start)) *
         term_count(graph, reducer);
}

// The costliest reducer of the term that the slabs store; NULL if there is none.
static Node *stored_product(Hoister *hoister, Node *term) {
  Nodes reducers = outer_reducers(hoister->graph->context, just(hoister->graph->context, term));
  Node *best = NULL;
  FOR_EACH (reducer, reducers) {
    if (varies_by_slab(hoister, *reducer) && is_stored(hoister, *reducer) &&
        (!best || terms_in_all(hoister, *reducer) > terms_in_all(hoister, best)))
      best = *reducer;
  }
  return best;
}

// The term, or 0 unless the condition holds. That goes to its weight, so a product remains one; NULL if it
// cannot.
static Node *with_masked_weight(Graph *graph, Node *term, Node *condition, const Node *inner) {
  if (!has_index_apart(term, inner)) return make_ifelse(graph, condition, term, make_real(graph, 0));
  if (term->op != OP_NEG && term->op != OP_CHAIN) return NULL;
  Node *args[] = {term->args[0], term->args[term->count - 1]};
  int side = !args[0]->nesting;
  args[side] = with_masked_weight(graph, args[side], condition, inner);
  return args[side] ? remake(graph, term, args) : NULL;
}

// The sum over the positions that no earlier slab had; NULL if that is not worth while.
static Node *share_of_slab(Hoister *hoister, Node *sum) {
  Graph *graph = hoister->graph;
  const OpenSlabs *slabs = &hoister->slabs;
  Node *whole, *term = open_reducer(graph, sum, &whole), *start = slabs->stage.start;
  if (!are_dense(nodes_with(graph->context, sum->free, whole)) || known_size(whole) != slabs->stage.extent ||
      !stays_in_its_slab(hoister, term, whole))
    return NULL;
  Node *within = make_index(graph, whole->name, whole->low, slabs->size);
  term = substitute_one(graph, term, whole, BINARY(start, ADD, within));
  const Node *product = stored_product(hoister, term);
  double results = indices_size(graph, sum->free);
  if (!product || terms_in_all(hoister, product) < ADDITION_TERMS * results ||
      !needs_no_new_product(hoister, term) || 2 * sizeof(double) * results > hoister->scheduler->room / 2)
    return NULL;
  // Only the last slab starts elsewhere than at a multiple of their size.
  Node *repeated = BINARY(int_subtract(graph, whole->low, start), MOD, slabs->size);
  if (slabs->stage.extent % slabs->stage.slab)
    term = with_masked_weight(graph, term, BINARY(within, GE, repeated), product);
  return term ? make_reducer(graph, OP_SUM, within, term, NULL) : NULL;
}

// Returns a read of the total.
static Node *add_up_slabs(Hoister *hoister, Node *share, Nodes indices) {
  Scheduler *scheduler = hoister->scheduler;
  Graph *graph = hoister->graph;
  OpenSlabs *slabs = &hoister->slabs;
  Tensor *own = add_intermediate(scheduler, "share", TYPE_REAL, indices),
         *total = add_intermediate(scheduler, "total", TYPE_REAL, indices);
  total->is_accumulated = true;
  if (divide_up(slabs->stage.extent, slabs->stage.slab) > MAX_NARROW_TERMS / BLOCK_TERMS)
    total->dtype = DTYPE_F64;
  Statement start = {total, indices, indices, make_real(graph, 0), DEFINES, NULL},
            addition = {total, indices, indices, load_at(graph, own, indices), ADDS, NULL};
  add_kernel(hoister, make_kernel(scheduler, &start, NULL), false);
  slabs->is_filling = true;
  place_statement(hoister, (Statement){own, indices, indices, share, DEFINES, NULL}, NULL, (Statements){0});
  slabs->is_filling = false;
  add_kernel(hoister, make_kernel(scheduler, &addition, NULL), true);
  PUSH(graph->context, slabs->results, total);
  return load_at(graph, total, indices);
}

// As the statement stores them.
static Nodes in_order_of_target(Context *context, const Statement *statement, const Node *sum) {
  Nodes indices = {0}, all = nodes_joined(context, statement->subscripts, sum->free);
  FOR_EACH (index, all) {
    if (depends_on(sum, *index)) nodes_add(context, &indices, *index);
  }
  return indices;
}

void take_sums_into_slabs(Hoister *hoister, Statements following) {
  Graph *graph = hoister->graph;
  Context *context = graph->context;
  Map unwritten = {0};
  for (int next = 0; next < following.count && next < SLAB_REACH; next++) {
    Statement *statement = &following.items[next];
    Nodes reducers = outer_reducers(context, just(context, statement->value));
    FOR_EACH (item, reducers) {
      Node *sum = *item;
      if (sum->op != OP_SUM || sum->type != TYPE_REAL || sum->nesting < 2 || is_pinned_sum(sum) ||
          reads_from(nodes_under(context, sum), &unwritten) || can_fault(context, just(context, sum)))
        continue;
      Node *share = share_of_slab(hoister, sum);
      if (share)
        replace_reducer(graph, (Statements){statement, 1, 1}, sum,
                        add_up_slabs(hoister, share, in_order_of_target(context, statement, sum)));
    }
    map_visit(context, &unwritten, statement->tensor);
  }
}
