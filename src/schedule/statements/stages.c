// Statements become stages of kernels. Results too large to keep are made and used a slab at a time.
#include <math.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "schedule/analysis/work.h"
#include "schedule/problems/groups.h"
#include "schedule/scans.h"
#include "schedule/statements/hoist.h"
#include "transform/lower.h"

// A GPU reads the other operand of a product anew for each slab, so thin ones cost it more.
enum { SLAB_MULTIPLE = 128, LEAST_GPU_SLAB = 1024 };

void add_kernel(Hoister *hoister, Kernel kernel, bool in_slab) {
  Schedule *schedule = hoister->scheduler->schedule;
  if (!in_slab && (!schedule->stages.count || schedule->stages.items[schedule->stages.count - 1].start))
    PUSH(hoister->graph->context, schedule->stages, (Stage){0});
  Stage *stage = in_slab ? &hoister->slabs.stage : &schedule->stages.items[schedule->stages.count - 1];
  PUSH(hoister->graph->context, stage->kernels, kernel);
}

static void end_slabs(Hoister *hoister) {
  if (hoister->slabs.stage.start)
    PUSH(hoister->graph->context, hoister->scheduler->schedule->stages, hoister->slabs.stage);
  hoister->slabs = (OpenSlabs){0};
}

bool varies_by_slab(const Hoister *hoister, Node *node) {
  const OpenSlabs *slabs = &hoister->slabs;
  return depends_on(node, slabs->stage.start) ||
         (slabs->temporaries.count &&
          reads_from(nodes_under(hoister->graph->context, node), &slabs->temporaries));
}

bool is_slab_result(const Hoister *hoister, const Node *node) {
  return node->op == OP_LOAD && tensors_contain(&hoister->slabs.results, node->tensor);
}

Node *cut_subscript(const Hoister *hoister, const Node *read) {
  const int64_t *stride = map_get(&hoister->slabs.cut_axes, read->tensor);
  return stride ? read->args[stride - read->tensor->strides] : NULL;
}

static bool touches_slab_results(Hoister *hoister, const Statement *statement) {
  Nodes nodes = statement_nodes(hoister->graph->context, statement);
  FOR_EACH (node, nodes) {
    if (is_slab_result(hoister, *node)) return true;
  }
  return tensors_contain(&hoister->slabs.results, statement->tensor);
}

int64_t slab_size(const Scheduler *scheduler, int64_t extent, LoopShare share) {
  double row_bytes = share.bytes, thinnest = !share.shares_reads         ? 1
                                             : scheduler->target->is_gpu ? LEAST_GPU_SLAB
                                                                         : SLAB_MULTIPLE;
  int64_t multiple = share.shares_reads ? SLAB_MULTIPLE : 1;
  double rows = fmax(scheduler->slab_room / row_bytes, fmin(thinnest, 0.6 * scheduler->room / row_bytes));
  int64_t most =
      rows >= SLAB_MULTIPLE ? (int64_t)rows / SLAB_MULTIPLE * SLAB_MULTIPLE : larger(1, (int64_t)rows);
  int64_t best = 0;
  // The last slab overlaps the one before it, and one more slab may overlap less.
  for (int64_t count = divide_up(extent, most), more = 0; more < 2; more++) {
    int64_t size = larger(
        1, smaller(smaller(extent, most), round_up(divide_up(extent, larger(1, count + more)), multiple)));
    if (!best || round_up(extent, size) < round_up(extent, best)) best = size;
  }
  return best;
}

void open_slabs(Hoister *hoister, int64_t extent, int64_t slab) {
  Graph *graph = hoister->graph;
  end_slabs(hoister);
  Node *start = make_variable(graph, "start", TYPE_INT);
  start->low = make_int(graph, 0);
  start->high = make_parameter(graph, extent - slab + 1);
  hoister->slabs.stage = (Stage){.start = start, .extent = extent, .slab = slab};
  hoister->slabs.size = make_parameter(graph, slab);
}

// Restricts the statement to the open slab of a loop.
static Statement cut_into_slabs(Hoister *hoister, Statement statement, int chosen) {
  Graph *graph = hoister->graph;
  OpenSlabs *slabs = &hoister->slabs;
  Node *loop = statement.indices.items[chosen], *within = make_index(graph, loop->name, loop->low, slabs->size);
  int axis = nodes_find(&statement.subscripts, loop);
  if (axis >= 0) map_put(graph->context, &slabs->cut_axes, statement.tensor, &statement.tensor->strides[axis]);
  Kernel whole = {.stores = {&statement, 1, 1}};
  substitute_in_kernel(graph, &whole, loop, make_binary(graph, OP_ADD, slabs->stage.start, within));
  Statement result = whole.stores.items[0];
  result.indices = nodes_without(graph->context, statement.indices, NULL);
  result.indices.items[chosen] = within;
  PUSH(graph->context, slabs->results, statement.tensor);
  return result;
}

static LoopShare *survey_loops(Hoister *hoister, const Statement *statement) {
  Site survey = {.hoister = hoister,
                 .only_survey = true,
                 .shares = NEW(hoister->graph->context, LoopShare, statement->indices.count + 1)};
  if (!statement->accumulates) hoist_from(&survey, statement);
  return survey.shares;
}

// The loop whose slabs make the oversize results of a statement smallest, or -1. A batch comes first if one of
// its values leaves room, since the statements that follow may read those results along any other index.
static int choose_loop_to_cut(const Scheduler *scheduler, const Statement *statement, const LoopShare *shares) {
  int chosen = -1;
  double least = INFINITY;
  for (int i = 0; i < statement->indices.count; i++) {
    bool is_batch = !shares[i].shares_reads && shares[i].bytes <= scheduler->slab_room / 2;
    double rank = is_batch ? -1 / shares[i].bytes : shares[i].bytes;
    if (shares[i].bytes <= 0 || shares[i].is_step || rank >= least) continue;
    least = rank;
    chosen = i;
  }
  return chosen;
}

// The loop along which the statement reads all results of the open slabs, each in the slab at hand; or -1.
static int loop_along_slabs(Hoister *hoister, const Statement *statement) {
  Nodes nodes = statement_nodes(hoister->graph->context, statement);
  int found = -1;
  FOR_EACH (read, nodes) {
    if (!is_slab_result(hoister, *read)) continue;
    int loop = nodes_find(&statement->indices, cut_subscript(hoister, *read));
    if (loop < 0 || (found >= 0 && loop != found)) return -1;
    found = loop;
  }
  bool fits = found >= 0 && !statement->accumulates && !statement->tensor->is_accumulated &&
              known_size(statement->indices.items[found]) == hoister->slabs.stage.extent;
  return fits ? found : -1;
}

// Opens or keeps the slabs that the statement runs in, and returns its loop that they cut; -1 if it runs whole.
// Statements that read each other row by row share their slabs, and with them what they have stored.
static int choose_slabs(Hoister *hoister, const Statement *statement, Statements following) {
  const Stage *open = &hoister->slabs.stage;
  const Scheduler *scheduler = hoister->scheduler;
  const LoopShare *own = survey_loops(hoister, statement);
  int chosen = choose_loop_to_cut(scheduler, statement, own), along = loop_along_slabs(hoister, statement);
  bool is_light = !statement->value->nesting && following.count;
  if (along >= 0 && chosen < 0 && is_light) return along;
  if (along != chosen || chosen < 0) {
    if (touches_slab_results(hoister, statement)) end_slabs(hoister);
    if (chosen < 0) return -1;
  }
  int64_t extent = known_size(statement->indices.items[chosen]);
  LoopShare share = own[chosen];
  if (open->extent == extent && open->slab <= slab_size(scheduler, extent, share)) return chosen;
  for (int next = 0; next < following.count && next < SLAB_REACH; next++) {
    const Statement *later = &following.items[next];
    const LoopShare *shares = survey_loops(hoister, later);
    int loop = choose_loop_to_cut(scheduler, later, shares);
    if (loop >= 0 && known_size(later->indices.items[loop]) == extent)
      share.bytes = fmax(share.bytes, shares[loop].bytes);
  }
  open_slabs(hoister, extent, slab_size(scheduler, extent, share));
  return chosen;
}

// Returns whether there are any.
static bool place_kernels(Hoister *hoister, Kernels kernels) {
  if (kernels.count) end_slabs(hoister);
  FOR_EACH (kernel, kernels) {
    add_kernel(hoister, *kernel, false);
  }
  return kernels.count > 0;
}

static void place_sweeps(Hoister *hoister, Statement *statement, Statements following) {
  while (place_kernels(hoister, schedule_tensor_sweep(hoister->scheduler, statement, following)) ||
         place_kernels(hoister, schedule_two_sided(hoister->scheduler, statement, following)))
    continue;
}

static bool place_tree(Hoister *hoister, const Statement *statement, Tensor *labels, bool in_slab) {
  int preparing = 0;
  Kernels kernels = schedule_tree(hoister->scheduler, statement, labels, &preparing);
  if (!in_slab) return place_kernels(hoister, kernels);
  for (int i = 0; i < kernels.count; i++) add_kernel(hoister, kernels.items[i], i >= preparing);
  return kernels.count > 0;
}

void place_statement(Hoister *hoister, Statement statement, Tensor *labels, Statements following) {
  bool in_slab = varies_by_slab(hoister, statement.value);
  if (in_slab) map_visit(hoister->graph->context, &hoister->slabs.temporaries, statement.tensor);
  if (in_slab && labels) map_visit(hoister->graph->context, &hoister->slabs.temporaries, labels);
  if (!in_slab && hoister->slabs.is_filling) {
    // What is the same for all slabs comes before them, in slabs of its own if need be.
    OpenSlabs interrupted = hoister->slabs;
    hoister->slabs = (OpenSlabs){0};
    place_statement(hoister, statement, labels, following);
    end_slabs(hoister);
    hoister->slabs = interrupted;
    return;
  }
  if (!in_slab && !labels && place_kernels(hoister, schedule_cells(hoister->scheduler, &statement))) return;
  if (place_tree(hoister, &statement, labels, in_slab)) return;
  while (!in_slab && !labels &&
         place_kernels(hoister, schedule_strips(hoister->scheduler, &statement, following)))
    continue;
  if (is_done(hoister->graph, &statement)) return;
  if (!in_slab && !labels && !nested_reducer(hoister, &statement)) {
    place_sweeps(hoister, &statement, following);
    cut_long_sums(hoister, &statement, following);
  }
  if (labels && selects_from_pairs(hoister->scheduler, &statement)) {
    if (!in_slab && touches_slab_results(hoister, &statement)) end_slabs(hoister);
    add_kernel(hoister, make_kernel(hoister->scheduler, &statement, labels), in_slab);
    return;
  }
  int chosen = in_slab ? -1 : choose_slabs(hoister, &statement, following);
  if (chosen >= 0) {
    statement = cut_into_slabs(hoister, statement, chosen);
    if (labels) PUSH(hoister->graph->context, hoister->slabs.results, labels);
    in_slab = hoister->slabs.is_filling = true;
  }
  statement = hoist_from(&(Site){.hoister = hoister}, &statement);
  if (chosen >= 0) hoister->slabs.is_filling = false;
  if (!in_slab && touches_slab_results(hoister, &statement)) end_slabs(hoister);
  add_kernel(hoister, make_kernel(hoister->scheduler, &statement, labels), in_slab);
  if (chosen >= 0) take_sums_into_slabs(hoister, NULL, following);
}

static void place_scan(Hoister *hoister, Statements block, const Map *kept) {
  Scheduler *scheduler = hoister->scheduler;
  Kernel kernel;
  end_slabs(hoister);
  Kernels joined = map_get(kept, block.items[0].tensor) ? scan_as_prefix(scheduler, block) : (Kernels){0};
  if (place_kernels(hoister, joined)) return;
  if (schedule_recurrence(scheduler, block, kept, &kernel)) {
    add_kernel(hoister, kernel, false);
    return;
  }
  Statements step = statements_of_step(scheduler, block, kept, &hoister->slabs.stage);
  hoister->slabs.is_filling = true;
  FOR_EACH (statement, step) {
    Statement hoisted = hoist_from(&(Site){.hoister = hoister}, statement);
    add_kernel(hoister, make_kernel(scheduler, &hoisted, NULL), true);
  }
  end_slabs(hoister);
}

void hoist_into_stages(Scheduler *scheduler, Statements statements) {
  Hoister hoister = {.scheduler = scheduler, .graph = scheduler->graph};
  Map kept =
      scheduler->schedule->program->scan_count ? find_kept_states(scheduler->context, statements) : (Map){0};
  for (Statements block = {0}; next_block(statements, &block);) {
    Statements following = {block.items + 1, 0, 0};
    while (following.items + following.count < statements.items + statements.count &&
           !following.items[following.count].tensor->scan.number)
      following.count++;
    if (time_index(block.items))
      place_scan(&hoister, block, &kept);
    else
      place_statement(&hoister, block.items[0], NULL, following);
  }
  end_slabs(&hoister);
}
