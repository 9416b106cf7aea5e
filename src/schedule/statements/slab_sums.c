// A sum over the index that the open slabs cut is taken slab by slab, if those store what its terms need.
//
//   for each slab of i:   store s[i,j];   gx[i,k] = sum[j](f(s[i,j]) * y[j,k])
//   gy[j,k] = sum[i](f(s(i,j)) * x[i,k])
//
// becomes
//
//   for each slab of i:   store s[i,j];   gx[i,k] = ...;   gy[j,k] += sum[i in the slab](f(s[i,j]) * x[i,k])
//
// The gradients of both sides of a large product then compute it once. A sum with few results, such as the
// gradient of a small layer over millions of rows, opens such slabs itself.
#include "ir/digits.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"
#include "schedule/statements/storage.h"
#include "transform/laws/laws.h"
#include "transform/lower.h"

// To store a slab's share of a sum and add it to the total takes as long as so many terms of a product.
enum { ADDITION_TERMS = 400 };
// A shorter sum is better off in slabs of its results.
enum { LEAST_TERMS_OF_A_RESULT = 4 };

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

static bool may_be_cut(Context *context, Node *node) {
  return node->op == OP_SUM && node->type == TYPE_REAL && node->nesting > 1 && !is_pinned_sum(node) &&
         !can_fault(context, just(context, node));
}

// A sum over one axis or several that were grouped, of which slabs cut one.
typedef struct {
  Node *term;
  Nodes axes;
  int cut;
} Nest;

// The longest axis is the one to cut.
static Nest open_nest(Graph *graph, Node *sum) {
  Nest nest = {0};
  Node *whole, *term = open_reducer(graph, sum, &whole);
  nest.term = split_index(graph, term, whole, &nest.axes, &(Nodes){0});
  if (indices_size(graph, nest.axes) != index_size(graph, whole))
    nest = (Nest){term, just(graph->context, whole), 0};
  for (int i = 1; i < nest.axes.count; i++)
    if (known_size(nest.axes.items[i]) > known_size(nest.axes.items[nest.cut])) nest.cut = i;
  return nest;
}

// The sum within the open slab. It has no term if the slabs cut none of its axes.
static Nest nest_in_slab(Hoister *hoister, Node *sum) {
  Graph *graph = hoister->graph;
  const OpenSlabs *slabs = &hoister->slabs;
  Nest nest = open_nest(graph, sum);
  for (int i = 0; i < nest.axes.count && are_dense(nodes_joined(graph->context, sum->free, nest.axes)); i++) {
    nest.cut = (nest.cut + (i > 0)) % nest.axes.count;
    Node **axis = &nest.axes.items[nest.cut], *whole = *axis;
    if (known_size(whole) != slabs->stage.extent || !stays_in_its_slab(hoister, nest.term, whole)) continue;
    *axis = make_index(graph, whole->name, whole->low, slabs->size);
    nest.term = substitute_one(graph, nest.term, whole, BINARY(slabs->stage.start, ADD, *axis));
    return nest;
  }
  return (Nest){0};
}

// The sum over the positions that no earlier slab had, or NULL.
static Node *sum_in_slab(Hoister *hoister, Nest nest, const Node *product) {
  Graph *graph = hoister->graph;
  const OpenSlabs *slabs = &hoister->slabs;
  Node *term = nest.term, *within = nest.axes.items[nest.cut];
  // Only the last slab starts elsewhere than at a multiple of their size.
  Node *repeated = BINARY(int_subtract(graph, within->low, slabs->stage.start), MOD, slabs->size);
  if (slabs->stage.extent % slabs->stage.slab)
    term = with_masked_weight(graph, term, BINARY(within, GE, repeated), product);
  if (!term || nest.axes.count == 1) return term ? make_reducer(graph, OP_SUM, within, term, NULL) : NULL;
  Nodes digits;
  Node *depth = fuse_indices(graph, nest.axes, &digits);
  return make_reducer(graph, OP_SUM, depth,
                      substitute(graph, term, nest.axes.items, digits.items, digits.count), NULL);
}

// NULL if the share is not worth while.
static Node *share_of_slab(Hoister *hoister, Node *sum) {
  Nest nest = nest_in_slab(hoister, sum);
  const Node *product = nest.term ? stored_product(hoister, nest.term) : NULL;
  double results = indices_size(hoister->graph, sum->free);
  if (!product || terms_in_all(hoister, product) < ADDITION_TERMS * results ||
      !needs_no_new_product(hoister, nest.term) || 2 * sizeof(double) * results > hoister->scheduler->room / 2)
    return NULL;
  return sum_in_slab(hoister, nest, product);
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

// The largest reducer of the term that varies with the index and has yet to be stored; NULL if there is none.
static Node *largest_inner(Hoister *hoister, Node *term, const Node *index) {
  Graph *graph = hoister->graph;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, term));
  Node *largest = NULL;
  FOR_EACH (reducer, reducers) {
    if (depends_on(*reducer, index) && !is_stored(hoister, *reducer) &&
        (!largest || indices_size(graph, (*reducer)->free) > indices_size(graph, largest->free)))
      largest = *reducer;
  }
  return largest;
}

// Opens or keeps slabs along the index of the sum, and returns its share; NULL if it does not need them.
static Node *share_of_own_slabs(Hoister *hoister, Node *sum) {
  Graph *graph = hoister->graph;
  const Scheduler *scheduler = hoister->scheduler;
  Nest nest = open_nest(graph, sum);
  Node *whole = nest.axes.items[nest.cut], *inner = largest_inner(hoister, nest.term, whole);
  if (!inner || !are_dense(nodes_joined(graph->context, sum->free, nest.axes)) ||
      indices_size(graph, nest.axes) < LEAST_TERMS_OF_A_RESULT * indices_size(graph, sum->free) ||
      !with_masked_weight(graph, nest.term, BINARY(whole, GT, whole->low), inner))
    return NULL;
  double bytes = indices_size(graph, inner->free) * dtype_size(scheduler->schedule->real);
  if (bytes <= scheduler->slab_room) return NULL;
  int64_t extent = known_size(whole),
          slab = slab_size(scheduler, extent,
                           (LoopShare){bytes * inner->nesting / (double)extent, false, nest.axes.count == 1});
  if (hoister->slabs.stage.slab > slab || !nest_in_slab(hoister, sum).term) open_slabs(hoister, extent, slab);
  nest = nest_in_slab(hoister, sum);
  inner = nest.term ? largest_inner(hoister, nest.term, nest.axes.items[nest.cut]) : NULL;
  return inner ? sum_in_slab(hoister, nest, inner) : NULL;
}

void cut_long_sums(Hoister *hoister, Statement *statement, Statements following) {
  Context *context = hoister->graph->context;
  Nodes reducers = outer_reducers(context, just(context, statement->value));
  bool is_cut = false;
  FOR_EACH (sum, reducers) {
    Node *share = may_be_cut(context, *sum) ? share_of_own_slabs(hoister, *sum) : NULL;
    if (!share) continue;
    replace_reducer(hoister->graph, (Statements){statement, 1, 1}, *sum,
                    add_up_slabs(hoister, share, in_order_of_target(context, statement, *sum)));
    is_cut = true;
  }
  if (is_cut) take_sums_into_slabs(hoister, statement->tensor, following);
}

void take_sums_into_slabs(Hoister *hoister, const Tensor *pending, Statements following) {
  Graph *graph = hoister->graph;
  Context *context = graph->context;
  Map unwritten = {0};
  if (pending) map_visit(context, &unwritten, pending);
  for (int next = 0; next < following.count && next < SLAB_REACH; next++) {
    Statement *statement = &following.items[next];
    Nodes reducers = outer_reducers(context, just(context, statement->value));
    FOR_EACH (item, reducers) {
      Node *sum = *item;
      if (!may_be_cut(context, sum) || reads_from(nodes_under(context, sum), &unwritten)) continue;
      Node *share = share_of_slab(hoister, sum);
      if (share)
        replace_reducer(graph, (Statements){statement, 1, 1}, sum,
                        add_up_slabs(hoister, share, in_order_of_target(context, statement, sum)));
    }
    map_visit(context, &unwritten, statement->tensor);
  }
}
