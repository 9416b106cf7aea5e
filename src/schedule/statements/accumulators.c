// A float32 tensor of which an element may get any number of additions is added up in float64.
//
//   y[to[e]] += x[e]   becomes   total[to[e]] += x[e];   y[t] = total[t]
//
// Where such totals would leave a GPU's cache and most get few terms, they stay in float32. What an addition
// rounds away then goes to a remainder in float64, if it is more than a tiny share of the term. Few are.
#include "schedule/statements/accumulators.h"

#include <math.h>

#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"
#include "transform/laws/laws.h"

// Scatters into larger totals were slower on an H100, whose cache has 50 MiB.
enum { CACHED_TOTALS_MIB = 40 };
// With more terms for each element, most additions would leave a remainder.
enum { MOST_TERMS_WITH_REMAINDERS = 16 };

typedef struct {
  double most; // for one element
  double all;
  Tensor *total;
  Statement copy;
  const Tensor *pass; // the counter of the one in which the total starts, or NULL
} Additions;

static Map count_additions(Graph *graph, Statements statements) {
  Map counts = {0}, started_in = {0};
  Tensor *pass = NULL;
  FOR_EACH (statement, statements) {
    if (statement->tensor->is_counter) pass = statement->accumulates ? NULL : statement->tensor;
    if (!statement->accumulates && pass) map_put(graph->context, &started_in, statement->tensor, pass);
    if (statement->accumulates != ADDS) continue;
    bool is_repeated =
        statement->tensor->scan.number || (pass && map_get(&started_in, statement->tensor) != pass);
    double most = is_repeated ? INFINITY : 1;
    FOR_EACH (index, statement->indices) {
      if (!owns_its_targets(graph, statement, *index))
        most *= has_known_range(*index) && !(*index)->high->is_capacity ? fmax(2, index_size(graph, *index))
                                                                        : INFINITY;
    }
    Additions *additions = map_get(&counts, statement->tensor);
    if (!additions)
      map_put(graph->context, &counts, statement->tensor, additions = NEW(graph->context, Additions, 1));
    additions->most += most;
    additions->all += indices_size(graph, statement->indices);
  }
  return counts;
}

static bool suits_remainders(const Scheduler *scheduler, const Tensor *tensor, double additions) {
  double elements = tensor_elements(tensor), bytes = elements * sizeof(double);
  return adds_atomically(scheduler->target) && !tensor->scan.number && !tensor->rows &&
         bytes > CACHED_TOTALS_MIB << 20 && 2 * bytes <= scheduler->room && additions >= elements &&
         additions <= MOST_TERMS_WITH_REMAINDERS * elements;
}

static Tensor *add_total(Scheduler *scheduler, const char *name, Tensor *tensor, Dtype dtype) {
  Tensor *total = add_intermediate(scheduler, name, TYPE_REAL, indices_of_axes(scheduler->graph, tensor));
  total->scan = tensor->scan;
  total->rows = tensor->rows;
  total->dtype = dtype;
  total->is_accumulated = true;
  return total;
}

// Chooses where the additions go, and how the tensor gets their result.
static void begin_total(Scheduler *scheduler, Statement start, Additions *additions, Statements *widened) {
  Graph *graph = scheduler->graph;
  Tensor *tensor = start.tensor;
  bool has_remainders = suits_remainders(scheduler, tensor, additions->all);
  if (tensor->output < 0 && !has_remainders) {
    tensor->dtype = DTYPE_F64;
    return;
  }
  Tensor *total = additions->total =
      add_total(scheduler, tensor->name, tensor, has_remainders ? DTYPE_F32 : DTYPE_F64);
  Node *result = load_at(graph, total, start.subscripts);
  if (has_remainders) {
    total->remainders = add_total(scheduler, "remainders", tensor, DTYPE_F64);
    PUSH(graph->context, *widened,
         (Statement){total->remainders, start.indices, start.subscripts, make_real(graph, 0), DEFINES, NULL});
    result = BINARY(result, ADD, load_at(graph, total->remainders, start.subscripts));
  }
  additions->copy = (Statement){tensor, start.indices, start.subscripts, result, DEFINES, NULL};
}

static bool is_last_addition(Statements statements, const Statement *statement) {
  for (const Statement *later = statement + 1; later < statements.items + statements.count; later++)
    if (later->tensor == statement->tensor) return false;
  return true;
}

Statements widen_accumulators(Scheduler *scheduler, Statements statements) {
  Context *context = scheduler->context;
  Statements widened = {0}, after_pass = {0};
  Map counts = count_additions(scheduler->graph, statements);
  const Tensor *pass = NULL;
  FOR_EACH (original, statements) {
    Statement statement = *original;
    Tensor *tensor = statement.tensor;
    Additions *additions = map_get(&counts, tensor);
    if (additions && additions->most > BLOCK_TERMS && tensor->dtype == DTYPE_F32 && !statement.accumulates) {
      begin_total(scheduler, statement, additions, &widened);
      additions->pass = pass;
    }
    if (additions && additions->total) statement.tensor = additions->total;
    PUSH(context, widened, statement);
    if (additions && additions->total && is_last_addition(statements, original))
      PUSH(context, *(pass && pass != additions->pass ? &after_pass : &widened), additions->copy);
    if (!tensor->is_counter) continue;
    pass = statement.accumulates ? NULL : tensor;
    FOR_EACH (copy, after_pass) {
      PUSH(context, widened, *copy);
    }
    after_pass.count = 0;
  }
  return widened;
}
