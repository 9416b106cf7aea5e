// Addresses, reads and stores.
#include <stdlib.h>

#include "backend/emit/emitter.h"
#include "ir/linear.h"
#include "schedule/analysis/work.h"

// Larger strides are arguments, so that a new size compiles nothing.
enum { MAX_COMPILED_STRIDE = 16 };
// Shorter runs of neighbours are read one element at a time.
enum { LEAST_RUN = 5 };

static Node *stride_node(const Emitter *emitter, int64_t stride) {
  bool is_compiled = llabs(stride) <= MAX_COMPILED_STRIDE;
  FOR_EACH (size, emitter->compiled_strides) {
    is_compiled |= *size == stride;
  }
  return (is_compiled ? make_int : make_parameter)(emitter->graph, stride);
}

static Node *axis_stride(Emitter *emitter, const Tensor *tensor, int axis) {
  Node *stride = map_get(&emitter->strides, &tensor->strides[axis]);
  if (!stride) stride = stride_node(emitter, tensor->strides[axis]);
  map_put(emitter->context, &emitter->strides, &tensor->strides[axis], stride);
  return stride;
}

static int scope_depth(const Emitter *emitter, const Node *node) {
  int depth = 0;
  for (const Scope *scope = home_scope(emitter, node); scope; scope = scope->outer) depth++;
  return depth;
}

// Outer terms are added first, so that their sum leaves the inner loops; the constant comes last, as a
// displacement.
Node *element_offset(Emitter *emitter, const Node *read) {
  Graph *graph = emitter->graph;
  Linear sum = {0};
  for (int axis = 0; axis < read->count; axis++) {
    Node *stride = axis_stride(emitter, read->tensor, axis);
    if (stride->op == OP_CONSTANT)
      linear_add(graph, &sum, read->args[axis], stride->value.integer);
    else if (!is_constant(read->args[axis], 0))
      linear_add(graph, &sum, make_binary(graph, OP_MUL, read->args[axis], stride), 1);
  }
  Node *offset = NULL;
  for (int depth = 0, left = sum.terms.count; left; depth++) {
    FOR_EACH (term, sum.terms) {
      if (scope_depth(emitter, term->atom) != depth) continue;
      Node *part = term->factor == 1 ? term->atom
                                     : make_binary(graph, OP_MUL, term->atom, make_int(graph, term->factor));
      offset = offset ? make_binary(graph, OP_ADD, offset, part) : part;
      left--;
    }
  }
  Node *constant = make_int(graph, sum.constant);
  return !offset ? constant : sum.constant ? make_binary(graph, OP_ADD, offset, constant) : offset;
}

const char *tensor_field(Emitter *emitter, const Tensor *tensor) {
  return argument_field(emitter, (Argument){.kind = ARGUMENT_TENSOR, .tensor = tensor});
}

// The constant is added to the pointer. Within the offset, a GPU's compiler often leaves it out of the
// instruction.
static const char *element_code(Emitter *emitter, const Node *access) {
  Node *offset = element_offset(emitter, access);
  const char *tensor = tensor_field(emitter, access->tensor);
  if (offset->op != OP_ADD || offset->args[1]->op != OP_CONSTANT)
    return format_string(emitter->context, "%s + %s", tensor, emit_value(emitter, offset));
  const char *moving = emit_value(emitter, offset->args[0]);
  return format_string(emitter->context, "%s + %s + %s", tensor, moving, emit_value(emitter, offset->args[1]));
}

Node *only_lane(const Emitter *emitter, const Node *node) {
  Node *lane = NULL;
  FOR_EACH (leaf, node->free) {
    if (!map_get(&emitter->vectors, *leaf)) continue;
    if (lane || !map_get(&emitter->lanes, *leaf)) return NULL;
    lane = *leaf;
  }
  return lane;
}

// The arguments `address of the first lane, step, count`.
static const char *strided_place(Emitter *emitter, Node *read, Node *lane) {
  Graph *graph = emitter->graph;
  const Lanes *lanes = map_get(&emitter->lanes, lane);
  const char *offset =
      emit_value(emitter, element_offset(emitter, substitute_one(graph, read, lane, lanes->first)));
  const char *step = emit_value(emitter, stride_node(emitter, step_along(graph, read, lane)));
  return format_string(emitter->context, "%s + %s, %s, %s", tensor_field(emitter, read->tensor), offset, step,
                       lanes->count);
}

// A guarded shift along one axis: all lanes are in bounds, except at the edges.
static const char *shifted_read(Emitter *emitter, Node *read, Node *lane, int axis, bool is_falling,
                                bool is_apart) {
  Graph *graph = emitter->graph;
  const Lanes *lanes = map_get(&emitter->lanes, lane);
  Node *subscripts[RICCI_MAX_RANK], *check = read->args[axis];
  for (int i = 0; i < read->count; i++) subscripts[i] = i == axis ? make_int(graph, 0) : read->args[i];
  const char *row = emit_value(emitter, element_offset(emitter, remake(graph, read, subscripts)));
  const char *first = emit_value(emitter, substitute_one(graph, check->args[0], lane, lanes->first));
  const char *extent = emit_value(emitter, check->args[1]),
             *stride = emit_value(emitter, axis_stride(emitter, read->tensor, axis));
  if (is_falling) {
    // Counted from the far end, the positions rise.
    row = format_string(emitter->context, "%s + (%s - 1) * %s", row, extent, stride);
    first = format_string(emitter->context, "%s - 1 - %s", extent, first);
    stride = format_string(emitter->context, "-%s", stride);
  }
  const char *place =
      format_string(emitter->context, "%s + %s, %s, %s, %s, %s", tensor_field(emitter, read->tensor), row,
                    stride, lanes->count, first, extent);
  return is_apart
             ? format_string(emitter->context, "v_load_shifted_apart(%s)", place)
             : format_string(emitter->context, "v_load_shifted(%s, %s)", type_name(read->type, true), place);
}

// The arguments `address, offsets of the lanes, usual step, count`; NULL unless a table lists those offsets.
static const char *listed_place(Emitter *emitter, Node *read, Node *lane) {
  Graph *graph = emitter->graph;
  int64_t step;
  Node *listed = lane ? listed_offset(graph, read, lane, &step) : NULL;
  if (!listed) return NULL;
  const Lanes *lanes = map_get(&emitter->lanes, lane);
  Rewriter unlisted = {.graph = graph};
  map_put(emitter->context, &unlisted.done, listed, make_int(graph, 0));
  const char *offset = emit_value(emitter, element_offset(emitter, rewrite(&unlisted, read)));
  const char *first =
      emit_value(emitter, element_offset(emitter, substitute_one(graph, listed, lane, lanes->first)));
  return format_string(emitter->context, "%s + %s, %s + %s, %d, %s", tensor_field(emitter, read->tensor),
                       offset, tensor_field(emitter, listed->tensor), first, step == 2 ? 2 : 1, lanes->count);
}

// The argument `address of the first`, if the access lies among neighbours that a GPU moves together.
static const char *first_neighbour(Emitter *emitter, Node *access, int count, int *place) {
  *place = count ? place_among_neighbours(emitter->graph, access, count) : -1;
  if (*place < 0) return NULL;
  const char *tensor = tensor_field(emitter, access->tensor);
  if (!tensors_contain(&emitter->aligned, access->tensor))
    PUSH(emitter->context, emitter->aligned, access->tensor);
  Node *subscripts[RICCI_MAX_RANK];
  for (int axis = 0; axis < access->count; axis++) {
    bool is_along = access->tensor->strides[axis] == 1 && access->tensor->shape[axis] > 1;
    subscripts[axis] = is_along ? int_offset(emitter->graph, access->args[axis], -*place) : access->args[axis];
  }
  return format_string(
      emitter->context, "%s + %s", tensor,
      emit_value(emitter, element_offset(emitter, remake(emitter->graph, access, subscripts))));
}

const char *read_code(Emitter *emitter, Node *read) {
  Graph *graph = emitter->graph;
  int place;
  int count = neighbours_moved(emitter->kernel, read->tensor);
  if (emitter->kernel->reads_short_rows && count > 2 && place_among_neighbours(graph, read, count) < 0)
    count = 2;
  const char *type = type_name(read->type, true), *code = NULL,
             *first = first_neighbour(emitter, read, count, &place);
  if (first)
    return format_string(emitter->context, "load_neighbour<%d>(alignment, %s, %d)", count, first, place);
  Node *lane = only_lane(emitter, read);
  int varying = 0, guarded = -1;
  for (int axis = 0; lane && axis < read->count; axis++) {
    varying += depends_on(read->args[axis], lane);
    if (depends_on(read->args[axis], lane) && read->args[axis]->op == OP_CHECKED) guarded = axis;
  }
  int64_t step = lane ? step_along(graph, read, lane) : IRREGULAR_STEP;
  bool streams = emitter->kernel->streams_columns && emitter->scope->in_reducer && step == 1;
  bool is_apart = emitter->gathers_apart && llabs(step) > 2 && read->tensor->dtype == emitter->schedule->real;
  if (step != IRREGULAR_STEP && guarded < 0 && is_apart)
    code = format_string(emitter->context, "v_load_apart(%s)", strided_place(emitter, read, lane));
  else if (step != IRREGULAR_STEP && guarded < 0)
    code = format_string(emitter->context, "%s(%s, %s)", streams ? "v_load_ahead" : "v_load", type,
                         strided_place(emitter, read, lane));
  else if (step != IRREGULAR_STEP && varying == 1 && llabs(step) == llabs(read->tensor->strides[guarded]))
    code = shifted_read(emitter, read, lane, guarded, step != read->tensor->strides[guarded], is_apart);
  if (code) return code;
  const char *listed = listed_place(emitter, read, lane);
  bool has_runs = listed && listed_offset(graph, read, lane, &step)->tensor->run >= LEAST_RUN && step == 1;
  if (listed)
    return format_string(emitter->context, "%s(%s, %s)", has_runs ? "v_load_in_runs" : "v_load_listed", type,
                         listed);
  if (emitter->schedule->target.is_gpu && !read->tensor->is_local)
    return format_string(emitter->context, "s_load(%s)", element_code(emitter, read));
  const char *offset = emit_value(emitter, element_offset(emitter, read)),
             *tensor = tensor_field(emitter, read->tensor);
  if (is_vector(emitter, read))
    return format_string(emitter->context, "v_gather(%s, %s, %s)", type, tensor, offset);
  return format_string(emitter->context, read->tensor->is_local ? "%s[%s]" : "s_load(%s + %s)", tensor, offset);
}

static bool is_checked_along(const Node *access, const Node *index) {
  for (int axis = 0; axis < access->count; axis++)
    if (access->args[axis]->op == OP_CHECKED && depends_on(access->args[axis], index)) return true;
  return false;
}

const char *extreme_name(Context *context, const Statement *store) {
  return format_string(context, "%s%s", operations[joining_op(store->accumulates)].name,
                       store->value->type == TYPE_REAL ? "" : "_int");
}

// Lanes whose targets are not neighbours add one after the other, so they may repeat.
static const char *additions_code(Emitter *emitter, const Statement *store, Node *target, Node *adding) {
  Context *context = emitter->context;
  Node *lane = only_lane(emitter, target),
       *condition = store->condition ? store->condition : make_bool(emitter->graph, true);
  const char *values = emit_as(emitter, store->value, true);
  if (lane && step_along(emitter->graph, target, lane) == 1 && !is_vector(emitter, condition) &&
      store->value->type == TYPE_REAL && !is_checked_along(target, lane)) {
    const char *guard = emit_value(emitter, condition), *place = strided_place(emitter, target, lane);
    return keeps_extreme(store) ? format_string(context, "if (%s) v_store(%s, v_%s(v_load(vreal, %s), %s));",
                                                guard, place, extreme_name(context, store), place, values)
                                : format_string(context, "if (%s) v_add_into(%s, %s);", guard, place, values);
  }
  Nodes roots = nodes_with(context, store->subscripts, condition);
  Rewriter own = open_lane(emitter, roots, adding, "l");
  const char *place =
      format_string(context, "%s + %s", tensor_field(emitter, store->tensor),
                    emit_value(emitter, element_offset(emitter, rewrite_arguments(&own, target))));
  const char *guard = emit_value(emitter, rewrite(&own, condition));
  if (keeps_extreme(store))
    emit_line(emitter, "if (%s) keep_in(s_%s, %s, (%s)[l]);", guard, extreme_name(context, store), place,
              values);
  else
    emit_line(emitter, "if (%s) *(%s) += (%s)[l];", guard, place, values);
  const char *body = close_scope(emitter);
  return format_string(context, "for (int l = 0; l < %s; l++) {\n%s}",
                       ((const Lanes *)map_get(&emitter->lanes, adding))->count, body);
}

static const char *store_code(Emitter *emitter, const Statement *store) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  Node *target = load_at(emitter->graph, store->tensor, store->subscripts), *lane = only_lane(emitter, target);
  Node *adding = kernel->scatter.lane ? kernel->scatter.lane : lane;
  if (store->accumulates && adding && map_get(&emitter->lanes, adding))
    return additions_code(emitter, store, target, adding);
  const char *value = emit_as(emitter, store->value, lane != NULL);
  const char *listed = listed_place(emitter, target, lane);
  if (listed) return format_string(context, "v_store_listed(%s, %s);", listed, value);
  if (lane && step_along(emitter->graph, target, lane) == IRREGULAR_STEP)
    return format_string(context, "v_scatter(%s, %s, %s);", tensor_field(emitter, store->tensor),
                         emit_value(emitter, element_offset(emitter, target)), value);
  if (lane) return format_string(context, "v_store(%s, %s);", strided_place(emitter, target, lane), value);
  const char *offset = emit_value(emitter, element_offset(emitter, target)),
             *tensor = tensor_field(emitter, store->tensor);
  if (is_16_bit(store->tensor->dtype))
    value = format_string(context, "to_%s(%s)", dtype_name(store->tensor->dtype), value);
  int place, count = neighbours_moved(kernel, store->tensor);
  const char *first = first_neighbour(emitter, target, count, &place);
  if (first) {
    tensor = format_string(context, "neighbours_at<%d>(alignment, %s)", count, first);
    offset = format_string(context, "%d", place);
  }
  bool atomic = kernel->collides && adds_atomically(&emitter->schedule->target);
  if (atomic && store->tensor->remainders)
    value =
        format_string(context, "%s, %s + %s", value, tensor_field(emitter, store->tensor->remainders), offset);
  const char *code =
      keeps_extreme(store)
          ? format_string(context, "%s(s_%s, %s + %s, %s);", atomic ? "keep_atomically" : "keep_in",
                          extreme_name(context, store), tensor, offset, value)
      : atomic
          ? format_string(context, "add_atomically(%s + %s, %s);", tensor, offset, value)
          : format_string(context, "%s[%s] %s %s;", tensor, offset, store->accumulates ? "+=" : "=", value);
  return store->condition ? format_string(context, "if (%s) %s", emit_value(emitter, store->condition), code)
                          : code;
}

// A CPU's compiler keeps the order of the code. So each vector serves all stores as soon as it is read, and
// then frees its register.
static void use_reads_at_once(Emitter *emitter, Nodes roots) {
  Nodes nodes = outer_nodes(emitter->context, roots);
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || !is_vector(emitter, *read)) continue;
    emit_value(emitter, *read);
    for (Node **later = read + 1; later < nodes.items + nodes.count; later++) {
      bool is_ready = (*later)->op != OP_LOAD && (*later)->type == TYPE_REAL && is_vector(emitter, *later);
      for (int i = 0; is_ready && i < (*later)->count; i++)
        is_ready = !is_vector(emitter, (*later)->args[i]) || find_name(emitter, (*later)->args[i]);
      if (is_ready) emit_value(emitter, *later);
    }
  }
}

// All values come before the first store, which the compiler could not move a read across.
void emit_stores(Emitter *emitter, Statements stores, const char *guard) {
  Nodes roots = {0};
  Names lines = {0};
  FOR_EACH (store, stores) {
    PUSH(emitter->context, roots, store->value);
  }
  await_reducers(emitter, roots);
  if (emitter->schedule->target.is_gpu && emitter->kernel->kind == KERNEL_MAP && stores.count > 1)
    read_first(emitter, roots);
  if (emitter->kernel->shares_reads) use_reads_at_once(emitter, roots);
  FOR_EACH (store, stores) {
    PUSH(emitter->context, lines, store_code(emitter, store));
  }
  FOR_EACH (line, lines) {
    emit_line(emitter, "%s%s", guard, *line);
  }
}

void emit_unravel(Emitter *emitter, Nodes indices, const char *position, const char *type) {
  for (int i = indices.count - 1; i >= 0; i--) {
    const char *name = fresh_name(emitter, "i"), *rest = fresh_name(emitter, "rest");
    if (i > 0) {
      const char *size = emit_value(emitter, indices.items[i]->high);
      emit_line(emitter, "const %s %s = %s / (%s)%s;", type, rest, position, type, size);
      emit_line(emitter, "const whole %s = %s - %s * (%s)%s;", name, position, rest, type, size);
    } else {
      emit_line(emitter, "const whole %s = %s;", name, position);
    }
    bind_leaf(emitter, indices.items[i], name, false);
    position = rest;
  }
}
