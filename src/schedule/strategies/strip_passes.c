// The passes over a strip: whether a reducer can be one.
#include <math.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/strategies/strips.h"
#include "transform/rows.h"

// A strip's operands and results are transposed, which shorter ranges do not repay.
enum { LEAST_STRIPS = 16, LEAST_COLUMNS = 96, MAX_PASSES = 12, MAX_PRODUCTS = 3 };
// Each task clears sums of its own for all columns, which are added up later. That takes about as long as the
// products of a few rows.
enum { ROWS_FOR_EACH_COPY = 256, LEAST_TASKS = 8, ENOUGH_TASKS = 32 };

static bool has_same_range(Graph *graph, const Node *a, const Node *b) {
  if (!has_known_range(a) || !has_known_range(b))
    return same_integer(graph, a->low, b->low) && same_integer(graph, a->high, b->high);
  return a->low->value.integer == b->low->value.integer && known_size(a) == known_size(b) &&
         (a->high == b->high || (!a->high->is_capacity && !b->high->is_capacity));
}

static Node *index_like(Graph *graph, const Node *model) {
  return make_index(graph, model->name, model->low, model->high);
}

static bool match_product(Graph *graph, Node *reducer, Node *row, Node *column, PairTile *product) {
  return is_tiled_reducer(reducer) && match_pair(graph, reducer, row, column, product) &&
         sums_products(product) && product->longest <= BLOCK_TERMS && product->longest > 0 &&
         product->depth->low->value.integer == 0 && !product->depth->high->is_capacity;
}

// The first reducer gives the strips their indices. Its longest index that serves is the row.
static bool begin_strips(Graph *graph, Kernel *kernel, Node *reducer, Node *product, Node *range) {
  Context *context = graph->context;
  Node *row = NULL, *box = has_known_range(range) ? range : box_for(graph, range, product, TO_NEST);
  Nodes own = nodes_without(context, product->free, range), fresh = {0};
  if (!box || box->low->value.integer || !depends_on(product, range)) return false;
  FOR_EACH (index, own) {
    if ((!row || known_size(*index) >= known_size(row)) &&
        match_product(graph, product, *index, range, &(PairTile){0}))
      row = *index;
    PUSH(context, fresh, index_like(graph, *index));
  }
  if (!row || has_index_apart(BINARY(reducer->args[ARG_LOW], LT, reducer->args[ARG_HIGH]), product))
    return false;
  Strips *strips = &kernel->strips;
  strips->row = fresh.items[nodes_find(&own, row)];
  strips->column = index_like(graph, box);
  strips->range =
      make_index(graph, range->name, substitute(graph, range->low, own.items, fresh.items, own.count),
                 substitute(graph, range->high, own.items, fresh.items, own.count));
  kernel->indices = nodes_without(context, fresh, strips->row);
  product = substitute_one(graph, product, range, strips->column);
  PUSH(context, strips->products, (PairTile){0});
  return 4 * known_size(row) > 3 * round_up(known_size(row), STRIP_ROWS) && known_size(box) >= LEAST_COLUMNS &&
         indices_size(graph, fresh) >= LEAST_STRIPS * STRIP_ROWS &&
         match_product(graph, substitute(graph, product, own.items, fresh.items, own.count), strips->row,
                       strips->column, strips->products.items);
}

// The indices of a product that is the strips' first under other names, in the order of that one's.
static Nodes find_names(Graph *graph, const Strips *strips, Nodes products, Nodes names) {
  FOR_EACH (product, products) {
    Nodes own = indices_in_order(graph->context, *product);
    if (own.count == names.count &&
        substitute(graph, *product, own.items, names.items, own.count) == strips->products.items[0].reducer)
      return own;
  }
  return (Nodes){0};
}

// The ends of the ragged row that holds a position, as the bounds of a range read them.
typedef struct {
  const Rows *rows;
  Node *start, *end;
} Run;

static Run run_in_bounds(Graph *graph, const Node *range, const Node *line) {
  Nodes nodes = nodes_under(graph->context, BINARY(range->low, LT, range->high));
  FOR_EACH (read, nodes) {
    const Rows *rows = rows_of_offset(*read);
    if (!rows) continue;
    // A subscript that the user wrote would be checked.
    Node *row = int_offset(graph, (*read)->args[0], -((*read)->args[0]->op == OP_ADD)),
         *next = int_offset(graph, row, 1);
    if ((row->op == OP_LOAD || row->op == OP_ROW_OF) && row->args[0] == line && line->high == rows->total)
      return (Run){rows, make_load(graph, rows->table, &row, 1), make_load(graph, rows->table, &next, 1)};
  }
  return (Run){0};
}

// The range for another value of the line, which lies `within` the same run if there is one.
static Node *range_at(Graph *graph, const Node *range, Node *line, Node *value, Run run, const Node *within) {
  Rewriter rewriter = {.graph = graph};
  map_put(graph->context, &rewriter.done, line, value);
  if (run.rows) map_put(graph->context, &rewriter.done, run.start, within->low);
  if (run.rows) map_put(graph->context, &rewriter.done, run.end, within->high);
  return make_index(graph, range->name, rewrite(&rewriter, range->low), rewrite(&rewriter, range->high));
}

// Whether each pair of a line and an index in its range is also one of the other line and the other range.
static bool implies(Graph *graph, Node *const *lines, const Node *const *ranges, const Run *runs, int own) {
  Node *outer = index_like(graph, lines[own]), *others = lines[!own];
  if (runs[own].rows) {
    Node *start = index_like(graph, outer);
    Node *end = make_index(graph, "end", int_offset(graph, start, 1), int_offset(graph, outer->high, 1));
    others = outer = make_index(graph, outer->name, start, end);
  }
  Node *inner = range_at(graph, ranges[own], lines[own], outer, runs[own], outer);
  const Node *back = range_at(graph, ranges[!own], lines[!own], inner, runs[!own], outer);
  return proves_condition(graph, BINARY(others->low, LE, inner), true) &&
         proves_condition(graph, BINARY(inner, LT, others->high), true) &&
         proves_condition(graph, BINARY(back->low, LE, outer), true) &&
         proves_condition(graph, BINARY(outer, LT, back->high), true);
}

static int64_t copies_wanted(Graph *graph, const Kernel *kernel) {
  const Strips *strips = &kernel->strips;
  double rows =
      fmin(index_size(graph, strips->row), index_size(graph, strips->range) * index_size(graph, strips->row) /
                                               index_size(graph, strips->column));
  return (int64_t)fmax(1, fmin(rows / ROWS_FOR_EACH_COPY, ENOUGH_TASKS / indices_size(graph, kernel->indices)));
}

// Whether a sum for each column, over a `range` of rows, meets the same pairs, and leaves enough tasks. Tasks
// that take whole ragged rows share no column, and need no copies.
static bool take_column_sums(Scheduler *scheduler, Kernel *kernel, const Node *range, const Node *lane) {
  Graph *graph = scheduler->graph;
  Strips *strips = &kernel->strips;
  Node *lines[] = {strips->row, strips->column};
  const Node *ranges[] = {strips->range, range};
  Run runs[] = {run_in_bounds(graph, ranges[0], lines[0]), run_in_bounds(graph, ranges[1], lines[1])};
  const Rows *rows = runs[0].rows;
  int64_t copies = rows ? 1 : copies_wanted(graph, kernel);
  double sums = indices_size(graph, kernel->indices) * (double)copies;
  if (rows ? !runs[1].rows || substitute_one(graph, runs[1].start, lines[1], lines[0]) != runs[0].start ||
                 has_long_row(rows) || sums * (double)rows->count < ENOUGH_TASKS
           : runs[1].rows || lines[0]->high->is_capacity || lines[1]->high->is_capacity || sums < LEAST_TASKS)
    return false;
  if (sums * index_size(graph, strips->column) * index_size(graph, lane) *
          dtype_size(scheduler->schedule->real) >
      scheduler->room / 5)
    return false;
  if (!strips->copy)
    strips->copy = make_index(graph, "copy", make_int(graph, 0), make_parameter(graph, copies));
  if (rows) strips->run_start = make_ifelse(graph, BINARY(runs[0].start, EQ, lines[0]), lines[0], runs[0].end);
  return implies(graph, lines, ranges, runs, 0) && implies(graph, lines, ranges, runs, 1);
}

static bool take_products(Graph *graph, Strips *strips, Node *term) {
  Nodes reducers = outer_reducers(graph->context, just(graph->context, term));
  FOR_EACH (reducer, reducers) {
    bool is_known = false;
    FOR_EACH (product, strips->products) {
      is_known |= product->reducer == *reducer;
    }
    PairTile product;
    if (is_known) continue;
    if (!match_product(graph, *reducer, strips->row, strips->column, &product)) return false;
    PUSH(graph->context, strips->products, product);
  }
  return strips->products.count <= MAX_PRODUCTS;
}

// Only the products that differentiation made may be regrouped.
static void sort_factors(Graph *graph, Pass *pass, const Node *line, Node *node) {
  bool has_lane = depends_on(node, pass->lane);
  if (node->op == OP_CHAIN && has_lane && depends_on(node, line)) {
    for (int i = 0; i < 2; i++) sort_factors(graph, pass, line, node->args[i]);
    return;
  }
  Node **product = has_lane ? &pass->factor : &pass->term;
  *product = *product ? BINARY(*product, CHAIN, node) : node;
}

// Splits the term of a sum with a lane into the weight of a pair, and a factor that the results' lines share.
static bool split_off_factor(Graph *graph, const Strips *strips, Pass *pass) {
  Node *term = pass->term, *line = pass->by_column ? strips->column : strips->row;
  pass->times = term->op;
  if (pass->op != OP_SUM || known_size(pass->lane) > MAX_STRIP_LANES || pass->lane->high->is_capacity ||
      !op_multiplies(term->op))
    return false;
  pass->term = NULL;
  for (int i = 0; i < 2; i++) sort_factors(graph, pass, line, term->args[i]);
  return pass->term && pass->factor && !pass->factor->nesting && !depends_on(pass->factor, line) &&
         (term->op == OP_CHAIN || pass->term == term->args[0] || pass->term == term->args[1]);
}

// A strip has only its own rows of the earlier passes' results. What the columns give is copied beforehand.
static bool reads_what_is_ready(Context *context, const Strips *strips, const Pass *pass) {
  Nodes nodes = nodes_under_all(context, nodes_with(context, just(context, pass->factor), pass->term));
  Nodes operands = just(context, pass->by_column ? NULL : pass->factor);
  FOR_EACH (product, strips->products) {
    PUSH(context, operands, product->reducer);
  }
  operands = nodes_under_all(context, operands);
  FOR_EACH (earlier, strips->passes) {
    FOR_EACH (read, nodes) {
      if ((*read)->tensor == earlier->place->tensor && (*read != earlier->place || earlier->lane)) return false;
    }
    FOR_EACH (read, operands) {
      if ((*read)->tensor == earlier->place->tensor) return false;
    }
  }
  return true;
}

static bool is_plain(Context *context, Node *reducer) {
  FOR_EACH (index, reducer->free) {
    if (!has_known_range(*index) || (*index)->low->value.integer || known_size(*index) < 2) return false;
  }
  Nodes roots = just(context, reducer);
  return (reducer->op == OP_SUM || reducer->op == OP_MAXIMUM || reducer->op == OP_MINIMUM) &&
         reducer->type == TYPE_REAL && reducer->free.count < RICCI_MAX_RANK - 1 &&
         !reducer->args[ARG_LOW]->nesting && !reducer->args[ARG_HIGH]->nesting && !can_fault(context, roots) &&
         !is_pinned_sum(reducer) && !has_operation(context, roots, OP_DIGIT);
}

static Pass *find_or_append(Context *context, Strips *strips, Pass pass) {
  FOR_EACH (earlier, strips->passes) {
    if (earlier->op == pass.op && earlier->term == pass.term && !earlier->lane && !pass.lane) return earlier;
  }
  if (strips->passes.count == MAX_PASSES) return NULL;
  PUSH(context, strips->passes, pass);
  return &strips->passes.items[strips->passes.count - 1];
}

Pass *add_pass(Scheduler *scheduler, Kernel *kernel, Node *reducer, Nodes *indices) {
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  Kernel trial = *kernel;
  Strips *strips = &trial.strips;
  if (!is_plain(context, reducer) || !reducer->args[ARG_BODY]->nesting) return NULL;
  Node *range, *term = open_reducer(graph, reducer, &range);
  Nodes products = outer_reducers(context, just(context, term));
  if (!has_known_range(range) && !box_for(graph, range, term, TO_NEST)) return NULL;
  // That under an exponential is the one that later passes are sure to have.
  Nodes exponents = outer_reducers(context, exponents_in(context, just(context, term), range));
  if (!strips->row &&
      !begin_strips(graph, &trial, reducer, (exponents.count ? exponents : products).items[0], range))
    return NULL;

  Nodes names = indices_in_order(context, strips->products.items[0].reducer);
  Nodes own = find_names(graph, strips, products, names), lanes = reducer->free;
  int summed = nodes_find(&own, range);
  if (summed < 0 || (names.items[summed] != strips->row && names.items[summed] != strips->column)) return NULL;
  for (int i = 0; i < own.count; i++) {
    if (i != summed && !has_same_range(graph, own.items[i], names.items[i])) return NULL;
    lanes = nodes_without(context, lanes, own.items[i]);
  }
  Pass pass = {.op = reducer->op,
               .term = substitute(graph, term, own.items, names.items, own.count),
               .lane = lanes.count ? lanes.items[0] : NULL,
               .by_column = names.items[summed] == strips->row};
  range = make_index(graph, range->name, substitute(graph, range->low, own.items, names.items, own.count),
                     substitute(graph, range->high, own.items, names.items, own.count));
  if (lanes.count > 1 || (pass.lane && !split_off_factor(graph, strips, &pass)) ||
      !(pass.by_column ? pass.lane && take_column_sums(scheduler, &trial, range, pass.lane)
                       : has_same_range(graph, range, strips->range)) ||
      !take_products(graph, strips, pass.term) || !reads_what_is_ready(context, strips, &pass))
    return NULL;
  Pass *taken = find_or_append(context, strips, pass);
  if (!taken) return NULL;
  *kernel = trial;
  *indices = axes_of_pass(context, kernel, taken);
  FOR_EACH (index, *indices) {
    if (*index != pass.lane) *index = own.items[nodes_find(&names, *index)];
  }
  return taken;
}

Nodes axes_of_pass(Context *context, const Kernel *kernel, const Pass *pass) {
  const Strips *strips = &kernel->strips;
  Nodes axes = nodes_with(context, kernel->indices, pass->by_column ? strips->column : strips->row);
  return nodes_joined(context, axes, just(context, pass->lane));
}
