#include "schedule/strategies/sweep.h"

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"

enum { STATEMENT_REACH = 8, LEAST_SWEPT_SIDE = 64 };
// The sums of so many lanes no longer fit the registers beside their operands.
enum { LEAST_WIDE_ON_CPU = 8 };

static bool is_whole_range(const Node *low, const Node *high) { return is_constant(low, 0) && high->known; }

// An index with one value, such as that of a batch of one, is no axis of a sweep.
static bool has_one_value(const Node *index) {
  return index->op == OP_INDEX && is_whole_range(index->low, index->high) && known_size(index) == 1 &&
         !index->high->is_capacity;
}

// Whether all that the terms read is different for each value of the index.
static bool is_batch(Graph *graph, Node *reducer, const Node *index) {
  Node *reduced, *term = open_reducer(graph, reducer, &reduced);
  Nodes nodes = nodes_under(graph->context, term);
  FOR_EACH (read, nodes) {
    if ((*read)->op == OP_LOAD && depends_on(*read, reduced) && (*read)->count > 1 && !depends_on(*read, index))
      return false;
  }
  return true;
}

// On tensor cores, the lane is the last index that no inner reducer has, and all others are the batch. Its
// values may share their columns, unless that makes more sweeps than each has rows.
static bool assign_for_tensor_cores(Graph *graph, Candidate *candidate, Nodes others) {
  Node *reduced, *term = open_reducer(graph, candidate->reducer, &reduced);
  Nodes inner = outer_reducers(graph->context, just(graph->context, term));
  FOR_EACH (index, others) {
    if (inner.count && !depends_on(inner.items[0], *index)) candidate->lane = *index;
  }
  candidate->batch = nodes_without(graph->context, others, candidate->lane);
  FOR_EACH (index, candidate->batch) {
    if (known_size(*index) > known_size(candidate->own) && !is_batch(graph, candidate->reducer, *index))
      return false;
  }
  return true;
}

// A GPU's two-sided sweep has no batch.
static bool assign_for_two_sides(const Scheduler *scheduler, Candidate *candidate, Nodes others) {
  FOR_EACH (index, others) {
    if (!scheduler->target->is_gpu && (*index)->id < candidate->own->id &&
        is_batch(scheduler->graph, candidate->reducer, *index))
      PUSH(scheduler->context, candidate->batch, *index);
    else if (candidate->lane)
      return false;
    else
      candidate->lane = *index;
  }
  return true;
}

static bool assign_indices(const Scheduler *scheduler, KernelKind kind, Candidate *candidate, Nodes free) {
  Nodes others = nodes_without(scheduler->context, free, candidate->own);
  if (kind == KERNEL_TWO_SIDED ? !assign_for_two_sides(scheduler, candidate, others)
                               : !assign_for_tensor_cores(scheduler->graph, candidate, others))
    return false;
  int least_wide = scheduler->target->is_gpu ? MAX_UNROLLED + 1 : LEAST_WIDE_ON_CPU;
  candidate->is_wide = candidate->lane && known_size(candidate->lane) >= least_wide;
  return true;
}

static void add_candidates(const Scheduler *scheduler, KernelKind kind, Statement *statement,
                           const Map *unwritten, Candidates *found) {
  Context *context = scheduler->context;
  if (statement->accumulates) return;
  Nodes reducers = outer_reducers(context, just(context, statement->value));
  FOR_EACH (item, reducers) {
    Node *reducer = *item, *high = reducer->args[ARG_HIGH];
    Nodes free = {0};
    FOR_EACH (index, reducer->free) {
      if ((*index)->op == OP_INDEX && !has_one_value(*index)) PUSH(context, free, *index);
    }
    bool fits = !op_is_ranked(reducer->op) && !is_pinned_sum(reducer) &&
                reducer->args[ARG_BODY]->type == TYPE_REAL && free.count < RICCI_MAX_RANK &&
                is_whole_range(reducer->args[ARG_LOW], high) && high->value.integer >= LEAST_SWEPT_SIDE;
    FOR_EACH (index, free) {
      fits = fits && is_whole_range((*index)->low, (*index)->high);
    }
    if (!fits || reads_from(nodes_under(context, reducer), unwritten) ||
        can_fault(context, just(context, reducer)))
      continue;
    FOR_EACH (own, free) {
      Candidate candidate = {.statement = statement, .reducer = reducer, .own = *own};
      if (known_size(*own) >= LEAST_SWEPT_SIDE && assign_indices(scheduler, kind, &candidate, free))
        PUSH(context, *found, candidate);
    }
  }
}

Candidates find_candidates(Scheduler *scheduler, KernelKind kind, Statement *statement, Statements following) {
  Candidates found = {0};
  Map unwritten = {0};
  add_candidates(scheduler, kind, statement, &unwritten, &found);
  map_visit(scheduler->context, &unwritten, statement->tensor);
  for (int i = 0; found.count && i < following.count && i < STATEMENT_REACH; i++) {
    add_candidates(scheduler, kind, &following.items[i], &unwritten, &found);
    map_visit(scheduler->context, &unwritten, following.items[i].tensor);
  }
  return found;
}

Kernel begin_sweep(Graph *graph, KernelKind kind, const Candidate *candidate) {
  const Node *own = candidate->own, *reducer = candidate->reducer;
  Nodes batch = {0};
  FOR_EACH (index, candidate->batch) {
    PUSH(graph->context, batch, make_index(graph, (*index)->name, (*index)->low, (*index)->high));
  }
  Sweep sweep = {.row = make_index(graph, own->name, own->low, own->high),
                 .column = make_index(graph, reducer->name, own->low, reducer->args[ARG_HIGH])};
  sweep.lanes = (PairTile){.row = sweep.row, .depth = sweep.column};
  return (Kernel){.kind = kind, .indices = batch, .group = 1, .rows_at_once = 1, .sweep = sweep};
}

Nodes terms_in_sweep(Graph *graph, Kernel *kernel, const Candidate *candidate, bool by_column) {
  Sweep *sweep = &kernel->sweep;
  Node *own = by_column ? sweep->column : sweep->row, *reduced = by_column ? sweep->row : sweep->column;
  Node *lane = candidate->lane;
  Nodes terms = {0};
  if (kernel->indices.count != candidate->batch.count || known_size(own) != known_size(candidate->own) ||
      known_size(reduced) != candidate->reducer->args[ARG_HIGH]->value.integer)
    return terms;
  Node *term = substitute_one(graph, reducer_body_at(graph, candidate->reducer, reduced), candidate->own, own);
  for (int i = 0; i < kernel->indices.count; i++) {
    if (known_size(kernel->indices.items[i]) != known_size(candidate->batch.items[i])) return terms;
    term = substitute_one(graph, term, candidate->batch.items[i], kernel->indices.items[i]);
  }
  FOR_EACH (index, candidate->reducer->free) {
    if (has_one_value(*index)) term = substitute_one(graph, term, *index, (*index)->low);
  }
  if (!lane) return just(graph->context, term);
  if (candidate->is_wide) {
    if (!sweep->lanes.column) sweep->lanes.column = make_index(graph, lane->name, lane->low, lane->high);
    bool agrees = known_size(sweep->lanes.column) == known_size(lane);
    return agrees ? just(graph->context, substitute_one(graph, term, lane, sweep->lanes.column)) : terms;
  }
  for (int64_t position = 0; position < known_size(lane); position++)
    PUSH(graph->context, terms, substitute_one(graph, term, lane, make_int(graph, position)));
  return terms;
}

bool take_inner_tile(Graph *graph, Kernel *kernel, Nodes terms) {
  const Sweep *sweep = &kernel->sweep;
  Nodes reducers = outer_reducers(graph->context, terms);
  if (reducers.count != 1) return !reducers.count;
  Node *inner = reducers.items[0];
  if (kernel->pair.reducer) return inner == kernel->pair.reducer;
  int indices = 0;
  FOR_EACH (leaf, inner->free) {
    indices += (*leaf)->op == OP_INDEX && nodes_find(&kernel->indices, *leaf) < 0;
  }
  return indices == 2 && is_tiled_reducer(inner) && depends_on(inner, sweep->row) &&
         depends_on(inner, sweep->column) &&
         match_pair(graph, inner, sweep->row, sweep->column, &kernel->pair) && kernel->pair.longest > 0;
}

void add_member(Scheduler *scheduler, Kernel *kernel, Member member, bool wide) {
  Sweep *sweep = &kernel->sweep;
  Nodes subscripts = {member.place->args, member.place->count, 0};
  PUSH(scheduler->context, kernel->stores,
       (Statement){.tensor = member.place->tensor, .subscripts = subscripts, .value = member.term});
  if (wide) member.term = extract_operands(scheduler->graph, &sweep->lanes, member.term);
  PUSH(scheduler->context, *(wide ? &sweep->wide : &sweep->plain), member);
}

void prepare_terms(Scheduler *scheduler, Kernel *kernel) {
  Context *context = scheduler->context;
  Graph *graph = scheduler->graph;
  Sweep *sweep = &kernel->sweep;
  bool has_one_side = kernel->kind != KERNEL_TWO_SIDED;
  Nodes indices = nodes_with(context, just(context, has_one_side ? NULL : sweep->row), sweep->column),
        terms = {0};
  FOR_EACH (member, sweep->plain) {
    bool is_quick = member->op == OP_SUM || member->op == OP_LOGSUMEXP;
    member->quick = is_quick ? quick_loop_term(graph, member->term, indices, member->op == OP_SUM)
                             : (QuickTerm){member->term, NULL, false};
    PUSH(context, terms, member->quick.term);
  }
  FOR_EACH (weight, sweep->lanes.operands[LEFT].values) {
    QuickTerm quick = quick_loop_term(graph, *weight, indices, has_one_side);
    sweep->weight_factor = quick.factor;
    PUSH(context, sweep->quick_weights, quick.term);
    PUSH(context, terms, quick.term);
  }
  Nodes variables = operand_variables(context, &sweep->lanes);
  FOR_EACH (member, sweep->wide) {
    member->quick = quick_pair_term(graph, member->term, variables);
  }
  // Each thread of a GPU's two-sided sweep is at another column, so what is not an operand costs a scattered
  // read.
  int most = MAX_SHARED_OPERANDS + (scheduler->target->is_gpu && !has_one_side ? MAX_UNROLLED : 0);
  sweep->row_operands = shared_operands(context, terms, sweep->row, sweep->column, most);
  sweep->column_operands = shared_operands(context, terms, sweep->column, sweep->row, most);
  FOR_EACH (store, kernel->stores) {
    kernel->work += indices_size(graph, kernel->indices) * index_size(graph, sweep->row) *
                    index_size(graph, sweep->column) * expression_work(graph, store->value);
  }
}

bool is_taken(const Candidates *taken, const Candidate *candidate) {
  FOR_EACH (other, *taken) {
    if (other->statement == candidate->statement && other->reducer == candidate->reducer) return true;
  }
  return false;
}

void replace_candidate(Graph *graph, const Candidate *candidate, Node *value) {
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, candidate->reducer, unroll_reducers(graph, value));
  candidate->statement->value = rewrite(&rewriter, candidate->statement->value);
}
