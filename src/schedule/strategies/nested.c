// Reducers over pairs whose terms hold products of their own, on tensor cores and with no pair stored.
// Attention and its gradients are such, and so is a cross-entropy with its projection.
//
//   s(i,j) = sum[e](q[i,e] * k[j,e])
//   peak[i] = max[j](s); rest[i] = log(sum[j](exp(s - peak[i])))
//   o[i,d] = sum[j](exp(s - peak[i] - rest[i]) * v[j,d])
//
// becomes
//
//   for each block of 128 rows i:
//     for each tile of 64 columns j that a row of the block needs:
//       s = a product on the tensor cores, left in registers
//       raise the peak, and scale the sums so far to it
//       add the plain sums; the terms of a wide one are the left operand of a further product
//     store the results
//
// A sum that is measured from the maximum of the same terms joins the kernel of that maximum. Sums that share
// an inner product, as the gradients of k and v do, take one kernel too, and so does a map of the results.
#include <math.h>

#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

enum { LEAST_PAIRS = 1 << 17, LEAST_WIDTH = 4, MAX_PLAIN_SUMS = 4, LEAST_PART_TILES = 8 };
// Each further block of the wide sum's columns makes the inner products again. To store and read one costs
// about as much as so many terms.
enum { STORAGE_TERMS = 256 };
// Of the 255 that a thread may have, beside those for addresses and the term at hand.
enum { MOST_SUM_REGISTERS = 208 };

typedef struct {
  Graph *graph;
  Kernel *kernel;
  Rewriter results; // from reducers, and reads of the kernel's own stores, to their values in its variables
  Node *peak_read;  // of the store that holds the peak
  Map own;          // tensors
} Analysis;

static bool take_inner_products(Graph *graph, Kernel *kernel, Node *term) {
  const PairTile *pair = &kernel->pair;
  Nested *nested = &kernel->nested;
  Nodes reducers = outer_reducers(graph->context, just(graph->context, term));
  FOR_EACH (reducer, reducers) {
    bool is_known = false;
    for (int i = 0; i < nested->inner_count; i++) is_known |= nested->inner[i].reducer == *reducer;
    if (is_known || !depends_on(*reducer, pair->depth)) continue;
    PairTile *inner = &nested->inner[nested->inner_count];
    if (nested->inner_count++ == MAX_INNER_PRODUCTS || !is_tiled_reducer(*reducer) ||
        depends_on(*reducer, pair->column) || !match_pair(graph, *reducer, pair->row, pair->depth, inner) ||
        !sums_products(inner) || inner->longest > MAX_NARROW_TERMS || inner->box->high->is_capacity)
      return false;
  }
  return nested->inner_count > 0;
}

// The term with its one factor exp(key - peak - rest) measured from the running peak. `rest` may stay NULL.
static Node *from_running_peak(Analysis *analysis, Node *term, Node *key, Node **rest) {
  Graph *graph = analysis->graph;
  const Nested *nested = &analysis->kernel->nested;
  Node **args = term->args;
  if (term->op == OP_EXP) {
    Node *gap = BINARY(key, SUB, analysis->peak_read);
    if (args[0] != gap && (args[0]->op != OP_SUB || args[0]->args[0] != gap)) return NULL;
    *rest = args[0] == gap ? NULL : args[0]->args[1];
    bool is_by_row = !*rest || (!depends_on(*rest, analysis->kernel->pair.depth) && !(*rest)->nesting);
    return is_by_row ? make_unary(graph, OP_EXP, BINARY(nested->key, SUB, nested->peak)) : NULL;
  }
  if (term->op == OP_IFELSE && is_constant(args[2], 0) &&
      !reads_from(nodes_under(graph->context, args[0]), &analysis->own)) {
    // Under its own condition, a key needs none.
    Node *choice = key->op == OP_PINNED ? key->args[0] : key;
    if (choice != key && choice->op == OP_IFELSE && choice->args[0] == args[0])
      key = make_unary(graph, OP_PINNED, choice->args[1]);
    Node *taken = from_running_peak(analysis, args[1], key, rest);
    return taken ? make_ifelse(graph, args[0], taken, args[2]) : NULL;
  }
  if (!op_multiplies(term->op)) return NULL;
  for (int side = 0; side < 2; side++) {
    if (reads_from(nodes_under(graph->context, args[!side]), &analysis->own)) continue;
    Node *factor = from_running_peak(analysis, args[side], key, rest);
    return factor ? make_binary(graph, term->op, side ? args[0] : factor, side ? factor : args[1]) : NULL;
  }
  return NULL;
}

// Returns the variable for the total; NULL if the sum has no place in the kernel.
static Node *add_sum(Analysis *analysis, Node *term) {
  Graph *graph = analysis->graph;
  const PairTile *pair = &analysis->kernel->pair;
  Nested *nested = &analysis->kernel->nested;
  Node *total = make_variable(graph, "total", TYPE_REAL);
  if (!depends_on(term, pair->column)) {
    PUSH(graph->context, nested->terms, term);
    PUSH(graph->context, nested->totals, total);
    return nested->terms.count <= MAX_PLAIN_SUMS ? total : NULL;
  }
  PairTile wide = *pair;
  if (nested->wide_totals.count == MAX_WIDE_SUMS || !(wide.term = extract_operands(graph, &wide, term)) ||
      !is_product_of_operands(&wide) || wide.operands[RIGHT].values.items[0]->nesting)
    return NULL;
  PUSH(graph->context, nested->lefts, wide.operands[LEFT].values.items[0]);
  PUSH(graph->context, nested->rights, wide.operands[RIGHT].values.items[0]);
  PUSH(graph->context, nested->wide_totals, total);
  return total;
}

static PairTile with_right(PairTile pair, Node **right) {
  pair.operands[RIGHT].values = (Nodes){right, 1, 1};
  return pair;
}

// The reducer's value in the kernel's variables; NULL if it has no place in the kernel.
static Node *add_reducer(Analysis *analysis, Node *reducer) {
  Graph *graph = analysis->graph;
  Kernel *kernel = analysis->kernel;
  Nested *nested = &kernel->nested;
  Node *depth = kernel->pair.depth, *term = reducer_body_at(graph, reducer, depth), *rest = NULL;
  Op op = reducer->op;
  if (reducer->type != TYPE_REAL || reducer->args[ARG_LOW] != depth->low ||
      reducer->args[ARG_HIGH] != depth->high || !take_inner_products(graph, kernel, term))
    return NULL;
  if (op == OP_SUM) {
    if (nested->key) term = analysis->peak_read ? from_running_peak(analysis, term, nested->key, &rest) : NULL;
    Node *total = term ? add_sum(analysis, term) : NULL;
    if (!total || !rest) return total;
    return BINARY(total, MUL,
                  make_unary(graph, OP_EXP, make_unary(graph, OP_NEG, rewrite(&analysis->results, rest))));
  }
  if (analysis->own.count || depends_on(term, kernel->pair.column) ||
      (op != OP_MAXIMUM && op != OP_MINIMUM && op != OP_LOGSUMEXP))
    return NULL;
  nested->key = op == OP_MINIMUM ? make_unary(graph, OP_NEG, term) : term;
  nested->peak = make_variable(graph, "peak", TYPE_REAL);
  if (op != OP_LOGSUMEXP) return op == OP_MINIMUM ? make_unary(graph, OP_NEG, nested->peak) : nested->peak;
  Node *total = add_sum(analysis, make_unary(graph, OP_EXP, BINARY(term, SUB, nested->peak)));
  return BINARY(nested->peak, ADD, make_unary(graph, OP_LOG, total));
}

// Whether the value is the maximum itself wherever that is finite.
static bool is_peak(const Node *value) {
  if (value->op != OP_IFELSE) return value->op == OP_MAXIMUM;
  const Node *test = value->args[0];
  return value->args[1]->op == OP_MAXIMUM && test->op == OP_LT && is_constant(test->args[1], INFINITY) &&
         test->args[0]->op == OP_ABS && test->args[0]->args[0] == value->args[1];
}

// The parts of a split reducer come with the `box` of the whole. Otherwise that is NULL.
static bool analyse_with(const Scheduler *scheduler, Kernel *kernel, Node *row, Node *column, Node *box) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Analysis analysis = {graph, kernel, {.graph = graph}, NULL, {0}};
  PairTile *pair = &kernel->pair;
  *pair = (PairTile){.row = row,
                     .column = column,
                     .box = box,
                     .is_bounded = box != NULL,
                     .block_rows = PRODUCT_ROWS,
                     .tile_rows = PRODUCT_ROWS / 16};
  kernel->nested = (Nested){0};
  FOR_EACH (store, kernel->stores) {
    Nodes reducers = outer_reducers(context, just(context, store->value));
    Node *place = load_at(graph, store->tensor, store->subscripts);
    if (reducers.count > 1 || (!reducers.count && !pair->depth)) return false;
    FOR_EACH (reducer, reducers) {
      if (!pair->depth) open_reducer(graph, pair->reducer = *reducer, &pair->depth);
      Node *result = add_reducer(&analysis, *reducer);
      if (!result || (!box && !find_box(graph, pair, reducer_body_at(graph, *reducer, pair->depth))))
        return false;
      map_put(context, &analysis.results.done, *reducer, result);
    }
    Statement finished = *store;
    finished.value = rewrite(&analysis.results, store->value);
    PUSH(context, kernel->nested.results, finished);
    map_put(context, &analysis.results.done, place, finished.value);
    map_visit(context, &analysis.own, store->tensor);
    if (store == kernel->stores.items && is_peak(store->value)) analysis.peak_read = place;
  }
  if (!pair->box) return false;
  pair->format = narrow_format(scheduler);
  pair->longest = known_size(pair->box);
  pair->block_columns = panel_width(known_size(column));
  pair->tile_columns = pair->block_columns / 16;
  return (known_size(column) > 1) == (kernel->nested.rights.count > 0);
}

static double panel_bytes_of(const Scheduler *scheduler, const Kernel *kernel) {
  double bytes = 0;
  FOR_EACH (right, kernel->nested.rights) {
    PairTile wide = with_right(kernel->pair, right);
    bytes += panel_bytes(scheduler, kernel, &wide);
  }
  for (int i = 0; i < kernel->nested.inner_count; i++) {
    const PairTile *inner = &kernel->nested.inner[i];
    bytes += panel_operand_bytes(&kernel->pair) *
             indices_size(scheduler->graph, batch_of_panels(scheduler->context, kernel, inner)) *
             (double)kernel->pair.longest *
             (double)round_up(inner->longest, product_stage_terms(&kernel->pair));
  }
  return bytes;
}

// Once stored, an inner product can join a batch index that only one of its factors has to its rows or columns.
// That is quicker where these tiles would stay half empty, or would use what they pack only a few times.
static bool is_better_stored(const Scheduler *scheduler, const Kernel *kernel, double pairs,
                             double inner_terms) {
  Graph *graph = scheduler->graph;
  const PairTile *pair = &kernel->pair, *inner = kernel->nested.inner;
  if (pair->is_bounded || has_operation(graph->context, kernel_roots(graph, kernel), OP_PINNED)) return false;
  bool has_longer_side = false;
  FOR_EACH (index, kernel->indices) {
    has_longer_side |= *index != pair->row && depends_on(inner->operands[LEFT].values.items[0], *index) !=
                                                  depends_on(inner->operands[RIGHT].values.items[0], *index);
  }
  double terms = inner_terms + index_size(graph, pair->column);
  double filled =
      busy_share(index_size(graph, pair->row), PRODUCT_ROWS) * busy_share((double)pair->longest, NESTED_TILE);
  double packing = STORAGE_TERMS * panel_bytes_of(scheduler, kernel) / (sizeof(float) * pairs);
  return has_longer_side && terms / filled + packing > terms + 2 * STORAGE_TERMS;
}

static bool pays(const Scheduler *scheduler, const Kernel *kernel) {
  Graph *graph = scheduler->graph;
  const PairTile *pair = &kernel->pair;
  int64_t inner_terms = 0;
  for (int i = 0; i < kernel->nested.inner_count; i++) inner_terms += kernel->nested.inner[i].longest;
  FOR_EACH (index, kernel->indices) {
    if (*index != pair->column && !depends_on(kernel->nested.inner[0].reducer, *index) &&
        index_size(graph, *index) > 2)
      return false;
  }
  double pairs = indices_size(graph, kernel->indices) / index_size(graph, pair->column) * (double)pair->longest;
  // Few pairs would leave most of the GPU idle, while a long product can be cut into parts.
  if (inner_terms > 2L * STORAGE_TERMS &&
      pairs < (double)scheduler->target->threads * PRODUCT_ROWS * PRODUCT_ROWS)
    return false;
  return pairs >= LEAST_PAIRS && !is_better_stored(scheduler, kernel, pairs, (double)inner_terms) &&
         pair->longest >= LEAST_NESTED_SIDE && pair->longest < INT32_MAX / 2 &&
         (kernel->nested.rights.count < 2 || nested_registers(pair, &kernel->nested) <= MOST_SUM_REGISTERS) &&
         (divide_up(known_size(pair->column), pair->block_columns) - 1) * inner_terms <= STORAGE_TERMS &&
         panel_bytes_of(scheduler, kernel) <= 0.75 * scheduler->room;
}

// Finds the row, the wide sum's column if there is one, and what the kernel sums.
static bool analyse(const Scheduler *scheduler, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  Nodes columns = nodes_with(graph->context, kernel->indices,
                             make_index(graph, "none", make_int(graph, 0), make_int(graph, 1)));
  for (int r = kernel->indices.count - 1; r >= 0; r--) {
    Node *row = kernel->indices.items[r];
    FOR_EACH (column, columns) {
      bool is_wide = known_size(*column) >= LEAST_WIDTH || known_size(*column) == 1;
      if (*column != row && is_wide && known_size(row) >= LEAST_NESTED_SIDE &&
          analyse_with(scheduler, kernel, row, *column, NULL) && pays(scheduler, kernel))
        return true;
    }
  }
  return false;
}

bool has_nested_products(const Scheduler *scheduler, Nodes indices, Node *reducer) {
  if (!scheduler->target->tensor_cores || scheduler->schedule->real != DTYPE_F32 ||
      !reducer->args[ARG_BODY]->nesting || !merges_with_itself(reducer->op) ||
      indices.count + 2 > RICCI_MAX_RANK || can_fault(scheduler->context, just(scheduler->context, reducer)))
    return false;
  FOR_EACH (index, indices) {
    if (!has_known_range(*index)) return false;
  }
  Statement store = {.tensor = NEW(scheduler->context, Tensor, 1), .value = reducer};
  return analyse(scheduler, &(Kernel){.indices = indices, .stores = {&store, 1, 1}});
}

static double block_count(Graph *graph, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  Kernel batch = *kernel;
  batch.indices =
      nodes_without(graph->context, nodes_without(graph->context, kernel->indices, pair->row), pair->column);
  return (double)pair_block_count(graph, &batch);
}

// With few blocks, each reducer is better off split into parts.
static int64_t parts_wanted(const Scheduler *scheduler, const Kernel *kernel) {
  double parts = scheduler->target->threads / block_count(scheduler->graph, kernel);
  return (int64_t)fmin(parts,
                       index_size(scheduler->graph, kernel->pair.depth) / (LEAST_PART_TILES * NESTED_TILE));
}

static Kernel with_stores_of(Context *context, Kernel kernel, const Kernel *first) {
  Statements own = kernel.stores;
  kernel.stores = (Statements){0};
  for (int i = 0; i < first->stores.count + own.count; i++)
    PUSH(context, kernel.stores,
         i < first->stores.count ? first->stores.items[i] : own.items[i - first->stores.count]);
  return kernel;
}

static bool is_plain_map(Graph *graph, const Kernel *kernel) {
  Nodes roots = kernel_roots(graph, kernel);
  return kernel->kind == KERNEL_MAP && !outer_reducers(graph->context, roots).count &&
         !can_fault(graph->context, roots);
}

bool follow_nested(Scheduler *scheduler, Kernel *host, Kernel guest) {
  Graph *graph = scheduler->graph;
  bool is_map = is_plain_map(graph, &guest) && guest.indices.count == host->indices.count;
  if (host->kind != KERNEL_NESTED || (guest.kind != KERNEL_NESTED && !is_map) ||
      !take_rows_of(graph, host, &guest))
    return false;
  Kernel both = with_stores_of(graph->context, guest, host);
  both.kind = KERNEL_NESTED;
  if (is_map) both.indices = host->indices;
  if (!analyse(scheduler, &both) || (!is_map && !both.nested.key) ||
      parts_wanted(scheduler, &both) > (both.nested.key ? 2 : 1))
    return false;
  *host = both;
  return true;
}

bool shares_inner_products(Scheduler *scheduler, Kernel host, Kernel guest) {
  if (host.kind != KERNEL_NESTED || guest.kind != KERNEL_NESTED ||
      !take_indices_of(scheduler->graph, &host, &guest))
    return false;
  Kernel both = with_stores_of(scheduler->context, guest, &host);
  return analyse(scheduler, &both) && !both.nested.key && parts_wanted(scheduler, &both) <= 1 &&
         analyse(scheduler, &host) && analyse(scheduler, &guest) &&
         both.nested.inner_count < host.nested.inner_count + guest.nested.inner_count;
}

// The gradients of attention multiply by q, k and the cotangent both along and across their rows. Hopper's
// cores can read one panel of 16 bits in both ways.
static bool find_lenders(const Scheduler *scheduler, Kernel *kernel) {
  Nested *nested = &kernel->nested;
  Node *column = kernel->pair.column;
  if (scheduler->target->tensor_cores != GROUP_TENSOR_CORES || kernel->pair.format != ROUNDED_OPERANDS)
    return false;
  int found = 0;
  for (int i = 0; i < nested->inner_count; i++) {
    const PairTile *inner = &nested->inner[i];
    if (inner->longest > product_stage_terms(&kernel->pair)) return false;
    if (!have_same_range(inner->depth, column)) continue;
    Node *right =
        substitute_one(scheduler->graph, inner->operands[RIGHT].values.items[0], inner->depth, column);
    for (int wide = 0; wide < nested->rights.count; wide++)
      if (nested->rights.items[wide] == right) nested->lenders[wide] = i, found |= 1 << wide;
  }
  return found && found + 1 == 1 << nested->rights.count;
}

bool schedule_nested(Scheduler *scheduler, Kernel kernel, Kernels *scheduled) {
  if (kernel.kind != KERNEL_NESTED) return false;
  Graph *graph = scheduler->graph;
  kernel.kind = KERNEL_MAP;
  Kernel joining = {0};
  if (!analyse(scheduler, &kernel))
    return decline(scheduler, "nested products", "the operands of the inner products do not fit");
  int64_t parts =
      kernel.stores.count == 1 ? smaller(parts_wanted(scheduler, &kernel), most_parts(scheduler, &kernel)) : 1;
  if (parts > 1) {
    Kernel whole = kernel;
    joining = split_reducers(scheduler, &kernel, parts, NESTED_TILE);
    if (!analyse_with(scheduler, &kernel, whole.pair.row, whole.pair.column, whole.pair.box))
      kernel = whole, parts = 1;
  }
  PairTile *pair = &kernel.pair;
  kernel.kind = KERNEL_NESTED;
  kernel.work = indices_size(graph, kernel.indices) * index_size(graph, pair->depth);
  for (int i = 0; i < kernel.nested.inner_count; i++) {
    PairTile packed = kernel.nested.inner[i];
    packed.format = pair->format;
    packed.column = pair->box;
    packed.block_columns = NESTED_TILE;
    packed.operands[RIGHT].values = just(
        graph->context, substitute_one(graph, packed.operands[RIGHT].values.items[0], pair->depth, pair->box));
    PUSH(graph->context, kernel.nested.panels, add_panels(scheduler, &kernel, &packed, scheduled));
  }
  kernel.nested.borrows_panels = find_lenders(scheduler, &kernel);
  for (int i = 0; !kernel.nested.borrows_panels && i < kernel.nested.rights.count; i++) {
    PairTile wide = with_right(*pair, &kernel.nested.rights.items[i]);
    PUSH(graph->context, kernel.nested.panels, add_panels(scheduler, &kernel, &wide, scheduled));
  }
  kernel.indices =
      nodes_without(graph->context, nodes_without(graph->context, kernel.indices, pair->row), pair->column);
  PUSH(graph->context, *scheduled, kernel);
  if (parts > 1) schedule_map(scheduler, joining, scheduled);
  return true;
}
