#include "backend/cuda/runs.h"

#include "backend/cuda/fours.h"
#include "schedule/analysis/work.h"

// The cache joins the stores of a shorter run about as quickly.
enum { SHORTEST_RUN = 6, LONGEST_RUN = 16 };

static Node *target_of(Emitter *emitter, const Statement *store) {
  return load_at(emitter->graph, store->tensor, store->subscripts);
}

// The store that lies so many elements after the first; NULL if there is none.
static const Statement *store_after(Emitter *emitter, const Statement *first, int elements) {
  FOR_EACH (store, emitter->kernel->stores) {
    bool is_fixed = store->tensor == first->tensor;
    int64_t gap = 0;
    for (int axis = 0; is_fixed && axis < store->subscripts.count; axis++) {
      const Node *own = store->subscripts.items[axis], *other = first->subscripts.items[axis];
      if (own == other) continue;
      is_fixed = own->op == OP_CONSTANT && other->op == OP_CONSTANT;
      if (is_fixed) gap += (own->value.integer - other->value.integer) * store->tensor->strides[axis];
    }
    if (is_fixed && gap == elements) return store;
  }
  return NULL;
}

// The run that starts at the store; nothing if that is short, or the store lies inside another.
static Statements run_from(Emitter *emitter, const Statement *first) {
  Statements run = {0};
  if (first->tensor->type != TYPE_REAL || store_after(emitter, first, -1)) return run;
  for (const Statement *next; run.count < LONGEST_RUN && (next = store_after(emitter, first, run.count));)
    PUSH(emitter->context, run, *next);
  return run.count < SHORTEST_RUN ? (Statements){0} : run;
}

int emit_stores_in_runs(Emitter *emitter) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  if (kernel->kind != KERNEL_MAP || !is_plain_kernel(kernel) || kernel->stages_terms || kernel->neighbours ||
      kernel->stores.items[0].condition || !kernel->indices.count)
    return 0;
  LIST(Statements) runs = {0};
  Map in_runs = {0};
  Nodes values = {0};
  int longest = 0;
  FOR_EACH (store, kernel->stores) {
    Statements run = run_from(emitter, store);
    if (run.count) PUSH(context, runs, run);
    longest = (int)larger(longest, run.count);
    FOR_EACH (member, run) {
      map_visit(context, &in_runs, target_of(emitter, member));
    }
    PUSH(context, values, store->value);
  }
  if (!longest) return 0;
  await_reducers(emitter, values);
  read_first(emitter, values);
  FOR_EACH (value, values) {
    emit_value(emitter, *value);
  }
  FOR_EACH (store, kernel->stores) {
    if (!map_get(&in_runs, target_of(emitter, store))) emit_stores(emitter, (Statements){store, 1, 1}, "");
  }
  FOR_EACH (run, runs) {
    Names names = {0};
    FOR_EACH (store, *run) {
      const char *name = emit_value(emitter, store->value);
      PUSH(context, names,
           is_16_bit(store->tensor->dtype)
               ? format_string(context, "to_%s(%s)", dtype_name(store->tensor->dtype), name)
               : format_string(context, "(%s)%s", element_type(store->tensor), name));
    }
    emit_line(emitter, "store_run<%d>(%s, dealt, {%s});", run->count,
              address_code(emitter, target_of(emitter, run->items)), names_join(context, &names));
  }
  return longest;
}
