// Squared distances in many dimensions, first as a float32 product, which is three times as fast as one in float64.
//
//   d[r,c] = f(sum[k]((left(r,k) - right(k,c))^2))
//
// becomes
//
//   take the points about the mean of a few, and store their norms
//   unless a sample of pairs shows points that lie close together:
//     d = f(norms - 2 * product), and note each block in which much of the norms cancelled
//   compute the other blocks in float64
#include <math.h>

#include "ir/linear.h"
#include "schedule/analysis/pair_match.h"
#include "schedule/analysis/work.h"
#include "schedule/scheduler.h"

// In fewer dimensions, each block has some pair that is close by chance.
enum { LEAST_DEPTH = 64, LEAST_TERMS = 1 << 30, CENTRE_SAMPLES = 16, PAIR_SAMPLES = 32 };
// The share of the norms that keeps a distance within 1e-5, and the one below which a sample counts as close.
static const double LEAST_SHARE = 0.35, SAMPLE_SHARE = 0.5, LEAST_NORMS = 0x1p-100;

typedef struct {
  Scheduler *scheduler;
  Graph *graph;
  const PairTile *pair;
  Nodes batch;
  Kernels *scheduled;
  Node *lines[2], *centred[2], *norms[2]; // for each side
} Attempt;

// Gives a read of the value, which is stored over these indices and those of the batch that it has.
static Node *store_ahead(const Attempt *attempt, const char *name, Nodes indices, Node *value) {
  Context *context = attempt->graph->context;
  Nodes axes = {0};
  FOR_EACH (index, attempt->batch) {
    if (depends_on(value, *index) || !value->has_load) PUSH(context, axes, *index);
  }
  axes = nodes_joined(context, axes, indices);
  Tensor *tensor = add_intermediate(attempt->scheduler, name, value->type, axes);
  Kernel kernel = {.kind = KERNEL_MAP, .indices = axes, .group = 1, .rows_at_once = 1, .prepares = value->has_load};
  PUSH(context, kernel.stores, (Statement){.tensor = tensor, .subscripts = axes, .value = value});
  schedule_map(attempt->scheduler, kernel, attempt->scheduled);
  return load_at(attempt->graph, tensor, axes);
}

static Node *counting_to(Graph *graph, const char *name, int64_t count) {
  return make_index(graph, name, make_int(graph, 0), make_parameter(graph, count));
}

// The value at one of `sample`'s evenly spread places along the line.
static Node *sampled(Graph *graph, Node *value, Node *line, Node *sample, int64_t count) {
  return substitute_one(graph, value, line, make_binary(graph, OP_MUL, sample, make_parameter(graph, known_size(line) / count)));
}

static void find_norms(Attempt *attempt) {
  Graph *graph = attempt->graph;
  const PairTile *pair = attempt->pair;
  // Slabs cut the shorter side, and what comes from the longer one is then made once.
  int longer = known_size(pair->column) >= known_size(pair->row) ? RIGHT : LEFT;
  Node *sample = counting_to(graph, "sample", CENTRE_SAMPLES);
  Node *total = make_reducer(graph, OP_SUM, sample, sampled(graph, pair->operands[longer].values.items[0], attempt->lines[longer], sample, CENTRE_SAMPLES), NULL);
  Node *centre = store_ahead(attempt, "centre", just(graph->context, pair->depth), make_binary(graph, OP_MUL, total, make_real(graph, 1.0 / CENTRE_SAMPLES)));
  for (int side = LEFT; side <= RIGHT; side++) {
    Node *centred = attempt->centred[side] = make_binary(graph, OP_SUB, pair->operands[side].values.items[0], centre);
    Node *norm = make_reducer(graph, OP_SUM, pair->depth, make_binary(graph, OP_MUL, centred, centred), NULL);
    attempt->norms[side] = store_ahead(attempt, "norms", just(graph->context, attempt->lines[side]), norm);
  }
}

// NaN and infinities fail too.
static Node *keeps_share(const Attempt *attempt, Node *distance, double share) {
  Graph *graph = attempt->graph;
  Node *norms = make_binary(graph, OP_ADD, attempt->norms[LEFT], attempt->norms[RIGHT]);
  Node *least = make_binary(graph, OP_ADD, make_binary(graph, OP_MUL, norms, make_real(graph, share)), make_real(graph, LEAST_NORMS));
  return make_binary(graph, OP_AND, make_binary(graph, OP_GT, distance, least), make_binary(graph, OP_LT, distance, make_real(graph, INFINITY)));
}

// The columns run backwards, so that a point hardly ever meets itself.
static Node *seems_spread(const Attempt *attempt) {
  Graph *graph = attempt->graph;
  Node *row = attempt->lines[LEFT], *column = attempt->lines[RIGHT], *sample = counting_to(graph, "sample", PAIR_SAMPLES);
  Node *is_apart = make_ifelse(graph, keeps_share(attempt, attempt->pair->reducer, SAMPLE_SHARE), make_real(graph, 1), make_real(graph, 0));
  is_apart = sampled(graph, is_apart, row, sample, PAIR_SAMPLES);
  is_apart = sampled(graph, is_apart, column, int_subtract(graph, make_int(graph, PAIR_SAMPLES - 1), sample), PAIR_SAMPLES);
  Node *all = store_ahead(attempt, "spread", (Nodes){0}, make_reducer(graph, OP_MINIMUM, sample, is_apart, NULL));
  return make_binary(graph, OP_GT, all, make_real(graph, 0));
}

// A read of the mark for the block of the row and column at hand. All start as 0.
static Node *add_marks(const Attempt *attempt) {
  Graph *graph = attempt->graph;
  Nodes blocks = {0}, own = {0};
  for (int side = LEFT; side <= RIGHT; side++) {
    PUSH(graph->context, blocks, counting_to(graph, "block", divide_up(known_size(attempt->lines[side]), PRODUCT_ROWS)));
    PUSH(graph->context, own, make_binary(graph, OP_FLOOR_DIV, attempt->lines[side], make_int(graph, PRODUCT_ROWS)));
  }
  return substitute(graph, store_ahead(attempt, "doubts", blocks, make_int(graph, 0)), blocks.items, own.items, 2);
}

static bool is_worth_trying(const Scheduler *scheduler, const Kernel *kernel) {
  const PairTile *pair = &kernel->pair;
  Nodes indices = nodes_with(scheduler->context, kernel->indices, pair->depth);
  FOR_EACH (index, indices) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0) || (*index)->high->is_capacity) return false;
  }
  return scheduler->schedule->real == DTYPE_F32 && pair->bilinear == BILINEAR_SQUARES && !pair->needed &&
         pair->longest >= LEAST_DEPTH && kernel->work >= LEAST_TERMS && known_size(pair->column) >= PRODUCT_ROWS &&
         indices_size(scheduler->graph, kernel->indices) >= (double)scheduler->target->threads * PRODUCT_ROWS * PRODUCT_ROWS &&
         panel_bytes(scheduler, kernel, pair) <= scheduler->room / 4;
}

Node *try_squares_as_product(Scheduler *scheduler, const Kernel *kernel, Kernels *scheduled) {
  if (!is_worth_trying(scheduler, kernel)) return NULL;
  Graph *graph = scheduler->graph;
  Context *context = graph->context;
  const PairTile *pair = &kernel->pair;
  Attempt attempt = {scheduler, graph, pair, nodes_without(context, nodes_without(context, kernel->indices, pair->row), pair->column),
                     scheduled, .lines = {pair->row, pair->column}};
  find_norms(&attempt);
  Node *is_spread = seems_spread(&attempt), *mark = add_marks(&attempt);
  Node *product = make_reducer(graph, OP_SUM, pair->depth, make_binary(graph, OP_MUL, attempt.centred[LEFT], attempt.centred[RIGHT]), NULL);
  Node *distance = make_binary(graph, OP_ADD, make_binary(graph, OP_ADD, attempt.norms[LEFT], attempt.norms[RIGHT]), make_binary(graph, OP_MUL, product, make_real(graph, -2)));
  Kernel quick = {.kind = KERNEL_MAP, .indices = kernel->indices, .group = 1, .rows_at_once = 1, .only_where = is_spread};
  FOR_EACH (store, kernel->stores) {
    PUSH(context, quick.stores, *store);
  }
  replace_reducer(graph, quick.stores, pair->reducer, distance);
  PUSH(context, quick.stores,
       (Statement){.tensor = mark->tensor, .subscripts = {mark->args, mark->count, 0}, .value = make_int(graph, 1),
                   .condition = make_unary(graph, OP_NOT, keeps_share(&attempt, distance, LEAST_SHARE))});
  if (!schedule_product(scheduler, quick, scheduled)) return NULL;
  return make_binary(graph, OP_OR, make_unary(graph, OP_NOT, is_spread), make_binary(graph, OP_NE, mark, make_int(graph, 0)));
}
