// A scan as one kernel, whose states never leave local memory.
//
//   scan t { h[b,t,i] = tanh(x[b,t,i] + sum[j](W[i,j] * h[b,t-1,j])) }
//
// becomes
//
//   for each chain b, side by side:   load W;   for t:   the product, then the map;   store h if it is needed
#include <math.h>

#include "ir/linear.h"
#include "ir/prove.h"
#include "ir/rows.h"
#include "schedule/analysis/work.h"
#include "schedule/scans.h"

// With few chains and steps of more work than this, the whole device takes each step together.
enum { CPU_STEP_WORK = 1 << 21, GPU_STEP_WORK = 1 << 23, CPU_CHAINS = 4, GPU_CHAINS = 32 };

typedef struct {
  Scheduler *scheduler;
  Graph *graph;
  Recurrence *recurrence;
  Statements block;
  Node *common[RICCI_MAX_RANK]; // for each axis that counts chains or steps, the index of the recurrence
  Node *row;
  Map locals, rings; // by tensor; it has a ring if reads reach back further than a step
} Builder;

// Whether all statements have the axis, and all reads of the state stay at their own place in it.
static bool separates_chains(const Builder *builder, int axis) {
  const Statement *first = builder->block.items;
  FOR_EACH (statement, builder->block) {
    const Tensor *tensor = statement->tensor;
    // The last axis is left for the lanes.
    if (axis == tensor->scan.time_axis || axis >= tensor->rank - 1 ||
        tensor->shape[axis] != first->tensor->shape[axis])
      return false;
    Nodes nodes = nodes_under(builder->graph->context, statement->value);
    FOR_EACH (node, nodes) {
      if (reads_state(*node, tensor) &&
          (axis >= (*node)->count || (*node)->args[axis] != statement->subscripts.items[axis]))
        return false;
    }
  }
  return true;
}

static void find_chains(Builder *builder) {
  Recurrence *recurrence = builder->recurrence;
  const Statement *first = builder->block.items;
  builder->row = row_index(first);
  recurrence->batch = just(builder->graph->context, builder->row);
  recurrence->time = time_index(first);
  recurrence->is_reverse = first->tensor->scan.is_reverse;
  for (int axis = 0; axis < first->tensor->rank; axis++) {
    if (!separates_chains(builder, axis)) continue;
    builder->common[axis] = first->subscripts.items[axis];
    PUSH(builder->graph->context, recurrence->batch, builder->common[axis]);
  }
}

static Nodes inner_subscripts(const Builder *builder, const Tensor *tensor, Node *const *subscripts) {
  Nodes inner = {0};
  for (int axis = 0; axis < tensor->rank; axis++)
    if (!builder->common[axis] && axis != tensor->scan.time_axis)
      PUSH(builder->graph->context, inner, subscripts[axis]);
  return inner;
}

bool asks_for_step(Graph *graph, const Recurrence *recurrence, Node *condition, bool is_previous) {
  Node *time = recurrence->time;
  Nodes facts = {0};
  if (condition->op != OP_LT && condition->op != OP_LE) return false;
  add_facts(graph, &facts, condition, true);
  Node *others = recurrence->is_reverse == is_previous
                     ? int_offset(graph, int_subtract(graph, time->high, time), -1)
                     : int_subtract(graph, time, time->low);
  return facts.count == 1 && same_integer(graph, facts.items[0], int_offset(graph, others, -1));
}

static Nodes in_ring(const Builder *builder, const Local *ring, int64_t back, Nodes inner) {
  Graph *graph = builder->graph;
  const Recurrence *recurrence = builder->recurrence;
  Node *time = int_offset(graph, recurrence->time, recurrence->is_reverse ? back : -back);
  Node *turn = make_binary(graph, OP_MOD, time, make_int(graph, ring->turns));
  return nodes_joined(graph->context, just(graph->context, turn), inner);
}

static bool reads_step_before(const Builder *builder, const Node *node) {
  FOR_EACH (local, builder->recurrence->locals) {
    if (node->op == OP_LOAD && node->tensor == (*local)->before) return true;
  }
  return false;
}

static Node *from_locals(Rewriter *rewriter, Node *original) {
  const Builder *builder = rewriter->state;
  Graph *graph = builder->graph;
  Node *node = rewrite_arguments(rewriter, original);
  // Locals start as zeros.
  if (node->op == OP_IFELSE && reads_step_before(builder, node->args[1]) && is_constant(node->args[2], 0) &&
      asks_for_step(graph, builder->recurrence, node->args[0], true))
    return node->args[1];
  Local *local = node->op == OP_LOAD ? map_get(&builder->locals, node->tensor) : NULL;
  if (!local) return node;
  int64_t back = steps_back(graph, node, builder->recurrence->time);
  Nodes inner = inner_subscripts(builder, node->tensor, node->args);
  const Local *ring = back ? map_get(&builder->rings, node->tensor) : NULL;
  if (ring) return load_at(graph, ring->before, in_ring(builder, ring, back, inner));
  return load_at(graph, back ? local->before : local->now, inner);
}

static void add_statement(Builder *builder, const Statement *original, bool is_kept) {
  Graph *graph = builder->graph;
  Tensor *tensor = original->tensor;
  Rewriter rewriter = {graph, from_locals, builder, {0}};
  if (builder->row) map_put(graph->context, &rewriter.done, row_index(original), builder->row);
  map_put(graph->context, &rewriter.done, time_index(original), builder->recurrence->time);
  for (int axis = 0; axis < tensor->rank; axis++)
    if (builder->common[axis])
      map_put(graph->context, &rewriter.done, original->subscripts.items[axis], builder->common[axis]);
  Statement loose = *original;
  loose.indices = (Nodes){0};
  Statement global = rewrite_statement(&rewriter, &loose);
  Statements copies = {0};
  if (is_kept) PUSH(graph->context, copies, global);
  if (tensor->last_step) PUSH(graph->context, copies, store_of_last_step(graph, &global, global.value));
  Nodes inner = inner_subscripts(builder, tensor, global.subscripts.items);
  const Local *local = map_get(&builder->locals, tensor), *ring = map_get(&builder->rings, tensor);
  if (ring)
    PUSH(graph->context, copies,
         (Statement){.tensor = ring->now, .subscripts = in_ring(builder, ring, 0, inner)});
  add_to_phases(builder->scheduler, builder->recurrence,
                (Statement){local->now, inner, inner, global.value, false, NULL}, copies);
}

static void add_locals(Builder *builder) {
  Graph *graph = builder->graph;
  Map reaches = find_reaches(graph, builder->block);
  FOR_EACH (statement, builder->block) {
    const Tensor *tensor = statement->tensor;
    Nodes inner = inner_subscripts(builder, tensor, statement->subscripts.items);
    map_put(graph->context, &builder->locals, tensor,
            add_local(builder->scheduler, builder->recurrence, tensor->name, tensor->type, inner));
    int64_t turns = 2;
    while (turns <= *(int64_t *)map_get(&reaches, tensor)) turns *= 2;
    if (turns == 2) continue;
    Node *turn = make_index(graph, "turn", make_int(graph, 0), make_int(graph, turns));
    Local *ring = add_local(builder->scheduler, builder->recurrence, tensor->name, tensor->type,
                            nodes_joined(graph->context, just(graph->context, turn), inner));
    ring->turns = turns;
    map_put(graph->context, &builder->rings, tensor, ring);
  }
}

static void drop_unread_locals(Context *context, Recurrence *recurrence) {
  Map read = {0};
  FOR_EACH (phase, recurrence->phases) {
    const StepProduct *product = (*phase)->product;
    if (product)
      map_visit(context, &read, product->reads_before ? product->vector->before : product->vector->now);
    FOR_EACH (store, (*phase)->stores) {
      Nodes nodes = nodes_under(context, store->value);
      FOR_EACH (node, nodes) {
        if ((*node)->op == OP_LOAD) map_visit(context, &read, (*node)->tensor);
      }
    }
  }
  FOR_EACH (item, recurrence->locals) {
    Local *local = *item;
    local->is_double = map_get(&read, local->before) && !local->turns;
    local->is_read = map_get(&read, local->before) || map_get(&read, local->now);
    if (local->is_read) map_visit(context, &read, local->now);
  }
  FOR_EACH (phase, recurrence->phases) {
    Statements needed = {0};
    FOR_EACH (store, (*phase)->stores) {
      if (!store->tensor->is_local || map_get(&read, store->tensor)) PUSH(context, needed, *store);
    }
    (*phase)->stores = needed;
  }
}

static void order_chains(Graph *graph, Recurrence *recurrence) {
  Nodes apart = {0};
  FOR_EACH (phase, recurrence->phases) {
    FOR_EACH (index, recurrence->batch) {
      if ((*phase)->product && depends_on((*phase)->product->weight, *index))
        nodes_add(graph->context, &apart, *index);
    }
  }
  recurrence->chains = llround(indices_size(graph, recurrence->batch));
  recurrence->sharing = recurrence->chains / llround(indices_size(graph, apart));
  FOR_EACH (index, recurrence->batch) {
    nodes_add(graph->context, &apart, *index);
  }
  recurrence->batch = apart;
}

// The kernel's own stores only tell what it reads and writes.
static void summarize(Graph *graph, Recurrence *recurrence, Kernel *kernel) {
  FOR_EACH (item, recurrence->phases) {
    const Phase *phase = *item;
    const StepProduct *product = phase->product;
    Node *all = make_int(graph, 0);
    if (product) {
      PUSH(graph->context, kernel->stores,
           (Statement){.tensor = product->results->now, .subscripts = product->rows, .value = product->weight});
      recurrence->step_work += (double)product->row_count * (double)product->depth;
    }
    FOR_EACH (store, phase->stores) {
      PUSH(graph->context, kernel->stores, *store);
      all = make_binary(graph, OP_ADD, all, store->value);
    }
    recurrence->step_work += expression_work(graph, all) * indices_size(graph, phase->indices);
  }
  PUSH(graph->context, kernel->serial, recurrence->time);
  PUSH(graph->context, kernel->recurrences, recurrence);
}

bool schedule_recurrence(Scheduler *scheduler, Statements block, const Map *kept, Kernel *kernel) {
  Graph *graph = scheduler->graph;
  FOR_EACH (statement, block) {
    if (statement->accumulates) return false;
  }
  Recurrence *recurrence = NEW(scheduler->context, Recurrence, 1);
  Builder builder = {.scheduler = scheduler, .graph = graph, .recurrence = recurrence, .block = block};
  find_chains(&builder);
  add_locals(&builder);
  FOR_EACH (statement, block) {
    add_statement(&builder, statement, map_get(kept, statement->tensor));
  }
  drop_unread_locals(scheduler->context, recurrence);
  order_chains(graph, recurrence);
  *kernel = (Kernel){.kind = KERNEL_SCAN, .group = 1, .rows_at_once = 1};
  summarize(graph, recurrence, kernel);
  if (!scheduler->target->is_gpu) trim_phases(scheduler, recurrence);
  double steps = builder.row ? (double)rows_total(block.items[0].tensor->rows) / (double)known_size(builder.row)
                             : (double)known_size(recurrence->time);
  kernel->work = recurrence->step_work * steps * (double)recurrence->chains;
  bool is_gpu = scheduler->target->is_gpu;
  bool fills_the_device = recurrence->step_work > (is_gpu ? GPU_STEP_WORK : CPU_STEP_WORK) &&
                          recurrence->chains < (is_gpu ? GPU_CHAINS : CPU_CHAINS);
  int64_t longest = builder.row ? rows_total(block.items[0].tensor->rows) : known_size(recurrence->time);
  return (builder.row || !fills_the_device) && (!is_gpu || longest < INT32_MAX) &&
         size_recurrence(scheduler, recurrence, &kernel->scratch_bytes);
}

bool join_recurrences(Scheduler *scheduler, Kernel *earlier, const Kernel *kernel) {
  if (earlier->kind != KERNEL_SCAN || kernel->kind != KERNEL_SCAN) return false;
  const Recurrence *a = earlier->recurrences.items[0];
  Recurrence *b = kernel->recurrences.items[0];
  if (a->cluster != b->cluster || a->product_threads + a->map_threads != b->product_threads + b->map_threads ||
      earlier->recurrences.count == MAX_JOINED_SCANS)
    return false;
  Tensors read = {0}, written = {0}, ignored = {0};
  kernel_tensors(scheduler->graph, earlier, &ignored, &written);
  kernel_tensors(scheduler->graph, kernel, &read, &ignored);
  FOR_EACH (tensor, read) {
    if (tensors_contain(&written, *tensor)) return false;
  }
  FOR_EACH (store, kernel->stores) {
    PUSH(scheduler->context, earlier->stores, *store);
  }
  PUSH(scheduler->context, earlier->serial, b->time);
  PUSH(scheduler->context, earlier->recurrences, b);
  earlier->work += kernel->work;
  earlier->scratch_bytes = (size_t)larger((int64_t)earlier->scratch_bytes, (int64_t)kernel->scratch_bytes);
  return true;
}
