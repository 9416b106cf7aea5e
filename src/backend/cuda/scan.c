#include "backend/cuda/scan.h"

#include <inttypes.h>
#include <math.h>

#include "backend/cuda/fours.h"
#include "backend/emit/scan_holes.h"
#include "schedule/analysis/work.h"
#include "transform/lower.h"

enum { MAX_EARLY_VALUES = 24 };

static bool reads_locals(Context *context, Node *node) {
  Nodes nodes = nodes_under(context, node);
  FOR_EACH (part, nodes) {
    if ((*part)->op == OP_LOAD && (*part)->tensor->is_local) return true;
  }
  return false;
}

// The largest parts under the roots that read memory and pass the test.
static Nodes largest_parts(Context *context, Nodes roots, bool (*passes)(Context *, Node *)) {
  Nodes parts = {0}, pending = nodes_without(context, roots, NULL);
  Map seen = {0};
  for (int next = 0; next < pending.count && parts.count < MAX_EARLY_VALUES; next++) {
    Node *node = pending.items[next];
    if (!node->has_load || node->known || !map_visit(context, &seen, node)) continue;
    if (passes(context, node))
      PUSH(context, parts, node);
    else
      for (int i = op_is_reducer(node->op); i < node->count; i++) PUSH(context, pending, node->args[i]);
  }
  return parts;
}

static bool needs_no_state(Context *context, Node *node) {
  return node->type != TYPE_INT && node->free.count && !reads_locals(context, node);
}

static bool is_real_read(Context *context, Node *node) {
  (void)context;
  return node->op == OP_LOAD && node->type == TYPE_REAL && node->free.count;
}

static void put_values(Emitter *emitter, const char *array, Nodes values) {
  for (int i = 0; i < values.count; i++)
    emit_line(emitter, "%s[%d] = %s;", array, i,
              emit_value(emitter, cast(emitter->graph, values.items[i], TYPE_REAL)));
}

static void take_values(Emitter *emitter, const char *array, Nodes values) {
  for (int i = 0; i < values.count; i++)
    give_name(emitter, values.items[i],
              format_string(emitter->context, values.items[i]->type == TYPE_BOOL ? "(%s[%d] != 0)" : "%s[%d]",
                            array, i));
}

static void open_element(Emitter *emitter, const Recurrence *recurrence, const Phase *phase) {
  open_chain_function(emitter, recurrence);
  bind_flat_indices(emitter, phase->indices, "element");
  // Steps are counted in 32 bits, and positions in 64.
  Nodes nodes = outer_nodes(emitter->context, kernel_roots(emitter->graph, &(Kernel){.stores = phase->stores}));
  FOR_EACH (node, nodes) {
    for (int is_previous = 0; is_previous < 2; is_previous++)
      if (asks_for_step(emitter->graph, recurrence, *node, is_previous))
        give_name(emitter, *node, is_previous ? "(step > 0)" : "(step + 1 < steps)");
  }
}

static const char *write_map_phase(Emitter *emitter, Holes *holes, const Recurrence *recurrence,
                                   const Phase *phase) {
  Context *context = emitter->context;
  Nodes values = {0}, kept = {0};
  Statements local = {0}, whole = {0}, later = {0};
  FOR_EACH (store, phase->stores) {
    bool waits = !store->tensor->is_local && store->value->type == TYPE_REAL;
    PUSH(context, values, store->value);
    PUSH(context, *(waits ? &later : store->tensor->is_local ? &local : &whole), *store);
    if (waits) nodes_add(context, &kept, store->value);
  }
  Nodes ready = largest_parts(context, values, needs_no_state),
        fetched = largest_parts(context, ready, is_real_read);
  open_element(emitter, recurrence, phase);
  put_values(emitter, "fetched", fetched);
  fill(emitter, holes, "fetch", "%s", close_scope(emitter));
  open_element(emitter, recurrence, phase);
  FOR_EACH (read, fetched) {
    Node *address = address_ahead(emitter->graph, *read, recurrence->time);
    if (address) emit_line(emitter, "announce_read(%s);", address_code(emitter, address));
  }
  fill(emitter, holes, "announce", "%s", close_scope(emitter));
  open_element(emitter, recurrence, phase);
  take_values(emitter, "fetched", fetched);
  put_values(emitter, "ready", ready);
  fill(emitter, holes, "prepare", "%s", close_scope(emitter));
  open_element(emitter, recurrence, phase);
  take_values(emitter, "ready", ready);
  await_reducers(emitter, values);
  put_values(emitter, "kept", kept);
  emit_stores(emitter, whole, "if (stores) ");
  emit_stores(emitter, local, "");
  fill(emitter, holes, "run", "%s", close_scope(emitter));
  open_element(emitter, recurrence, phase);
  take_values(emitter, "kept", kept);
  emit_stores(emitter, later, "");
  fill(emitter, holes, "keep", "%s", close_scope(emitter));
  fill(emitter, holes, "fetched_count", "%d", fetched.count);
  fill(emitter, holes, "ready_count", "%d", ready.count);
  fill(emitter, holes, "kept_count", "%d", kept.count);
  fill(emitter, holes, "width", "%lld", llround(indices_size(emitter->graph, phase->indices)));
  return instantiate(context, "scan_map.cu", holes);
}

static const char *write_product(Emitter *emitter, Holes *holes, const Recurrence *recurrence,
                                 const StepProduct *product) {
  fill_product(emitter, holes, recurrence, product);
  fill(emitter, holes, "tile_rows", "%d", product->tile_rows);
  fill(emitter, holes, "tile_terms", "%d", product->tile_terms);
  fill(emitter, holes, "split", "%d", product->split);
  fill(emitter, holes, "part_size", "%" PRId64,
       product->results->parts ? product->results->elements / product->split : 0);
  return instantiate(emitter->context, "scan_weights.cu", holes);
}

// The code of the threads for products, or of those for maps. Both wait at the end of each level.
typedef struct {
  Text start, step, after_level;
} Role;

static void write_phases(Emitter *emitter, Holes *holes, const Recurrence *recurrence) {
  Context *context = emitter->context;
  Text hooks = {.context = context};
  Role roles[2] = {{hooks, hooks, hooks}, {hooks, hooks, hooks}};
  for (int level = 0; level < recurrence->levels; level++) {
    bool has_product = false, has_map = false;
    for (int number = 0; number < recurrence->phases.count; number++) {
      const Phase *phase = recurrence->phases.items[number];
      if (phase->level != level) continue;
      Holes own = more_holes(context, holes);
      Role *role = &roles[!phase->product];
      fill(emitter, &own, "name", "%d", number);
      text_add(&hooks, "%s\n",
               phase->product ? write_product(emitter, &own, recurrence, phase->product)
                              : write_map_phase(emitter, &own, recurrence, phase));
      text_add(&role->start, "%s<Phase%d, Team> phase%d(a, team);\n",
               !phase->product               ? "Mapper"
               : recurrence->streams_weights ? "Streamer"
                                             : "Multiplier",
               number, number);
      text_add(&role->step, "phase%d.run(a, team, step);\n", number);
      if (!phase->product) text_add(&role->after_level, "phase%d.catch_up(a, step);\n", number);
      has_product |= phase->product != NULL;
      has_map |= !phase->product;
    }
    for (int maps = 0; maps < 2; maps++) {
      Role *role = &roles[maps];
      text_add(&role->step, "wait_for_team<%d, %d>();\n%s", has_product && recurrence->cluster > 1,
               !maps || has_map, text_string(&role->after_level));
      role->after_level = (Text){.context = context};
    }
  }
  fill(emitter, holes, "hooks", "%s", text_string(&hooks));
  fill(emitter, holes, "start_products", "%s", text_string(&roles[0].start));
  fill(emitter, holes, "step_products", "%s", text_string(&roles[0].step));
  fill(emitter, holes, "start_maps", "%s", text_string(&roles[1].start));
  fill(emitter, holes, "step_maps", "%s", text_string(&roles[1].step));
}

const char *write_cuda_scan(Emitter *emitter, Launch *launch) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  const Recurrence *first = kernel->recurrences.items[0];
  Text code = {.context = context}, choice = {.context = context};
  Holes all = {0};
  fill(emitter, &all, "prefetch_rounds", "%d", MAX_PREFETCH_ROUNDS);
  text_add(&code, "%s\n", instantiate(context, "scan_team.cu scan_product.cu", &all));
  for (int number = 0; number < kernel->recurrences.count; number++) {
    const Recurrence *recurrence = kernel->recurrences.items[number];
    Holes holes = {0};
    int64_t teams =
        fill_recurrence(emitter, &holes, recurrence,
                        emitter->schedule->target.threads / first->cluster / kernel->recurrences.count);
    fill(emitter, &holes, "number", "%d", number);
    fill(emitter, &holes, "product_threads", "%d", recurrence->product_threads);
    fill(emitter, &holes, "map_threads", "%d", recurrence->map_threads);
    fill(emitter, &holes, "cluster", "%d", recurrence->cluster);
    write_phases(emitter, &holes, recurrence);
    text_add(&code, "%s\n", instantiate(context, "scan.cu", &holes));
    const char *count = emit_parameter(emitter, teams);
    text_add(&choice, "if (task < %s) return K(scan_%d)::run(a, task, memory);\ntask -= %s;\n", count, number,
             count);
    launch->tasks += teams * recurrence->cluster;
    launch->shared_bytes =
        (int)larger(launch->shared_bytes, recurrence->slots * (recurrence->local_bytes + CHAIN_RECORD_BYTES));
  }
  launch->block_size = first->product_threads + first->map_threads;
  fill(emitter, &all, "block_size", "%d", launch->block_size);
  fill(emitter, &all, "cluster", "%d", first->cluster);
  fill(emitter, &all, "choose_scan", "%s", text_string(&choice));
  text_add(&code, "%s", instantiate(context, "scan_kernel.cu", &all));
  return text_string(&code);
}
