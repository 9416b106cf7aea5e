// A row in the registers of the GPU threads that share it. All its reads are under way at once, and the loops
// over it are written out.
#include "backend/emit/emitter.h"
#include "schedule/analysis/work.h"

enum { MOST_HELD_REGISTERS = 64 };

bool runs_over_held_row(const Emitter *emitter, const Node *index) {
  return emitter->row.column && is_constant(index->low, 0) && has_known_range(index) &&
         !index->high->is_capacity && known_size(index) == known_size(emitter->row.column);
}

static Node *at_column(Emitter *emitter, Node *read, Node *index) {
  return substitute_one(emitter->graph, read, index, emitter->row.column);
}

static bool is_worth_holding(const Emitter *emitter, const Node *read, const Node *index) {
  if (read->op != OP_LOAD || read->type != TYPE_REAL || !depends_on(read, index)) return false;
  // A kernel of rows may itself store what picks a row.
  for (int axis = 0; axis < read->count; axis++) {
    const Node *subscript = read->args[axis];
    if (subscript->has_load && !subscript->known &&
        (emitter->kernel->kind == KERNEL_ROWS || depends_on(subscript, index) || subscript->nesting))
      return false;
  }
  int rows = 0;
  FOR_EACH (row, emitter->kernel->indices) {
    rows += depends_on(read, *row);
  }
  // What all rows share stays in the cache.
  return rows && rows + 1 == read->free.count;
}

// The first loop that fills the registers gives the length.
static void find_reads(Emitter *emitter, Node *value, Node *index, Nodes *reads) {
  const Kernel *kernel = emitter->kernel;
  if (!emitter->row.column && has_known_range(index) &&
      round_up(divide_up(known_size(index), kernel->group), HELD_MULTIPLE) == kernel->held_terms)
    emitter->row.column = index;
  if (!runs_over_held_row(emitter, index)) return;
  Nodes nodes = outer_nodes(emitter->context, just(emitter->context, value));
  FOR_EACH (read, nodes) {
    if (is_worth_holding(emitter, *read, index))
      nodes_add(emitter->context, reads, at_column(emitter, *read, index));
  }
}

void emit_over_held_row(Emitter *emitter, const char *body) {
  const Kernel *kernel = emitter->kernel;
  emit_block(emitter,
             format_string(emitter->context,
                           "UNROLLED for (int n = 0; n < %d; n++) if (n < %d || n * %d < (int)%s - member)",
                           kernel->held_terms, kernel->held_terms - HELD_MULTIPLE, kernel->group,
                           emit_value(emitter, emitter->row.column->high)),
             body);
}

const char *held_position(Emitter *emitter) {
  return format_string(emitter->context, "((whole)member + n * %d)", emitter->kernel->group);
}

void hold_row(Emitter *emitter) {
  const Kernel *kernel = emitter->kernel;
  if (!kernel->held_terms) return;
  Nodes reads = {0};
  FOR_EACH (store, kernel->stores) {
    Nodes reducers = outer_reducers(emitter->context, just(emitter->context, store->value));
    FOR_EACH (reducer, reducers) {
      Node *index, *term = open_reducer(emitter->graph, *reducer, &index);
      find_reads(emitter, term, index, &reads);
    }
    if (store->indices.count == 1) find_reads(emitter, store->value, store->indices.items[0], &reads);
  }
  reads.count = (int)smaller(reads.count, MOST_HELD_REGISTERS / kernel->held_terms);
  if (!reads.count) {
    emitter->row.column = NULL;
    return;
  }
  FOR_EACH (read, reads) {
    const char *name = fresh_name(emitter, "row");
    emit_line(emitter, "real %s[%d];", name, kernel->held_terms);
    map_put(emitter->context, &emitter->row.elements, *read,
            (void *)format_string(emitter->context, "%s[n]", name));
  }
  open_scope(emitter);
  bind_leaf(emitter, emitter->row.column, held_position(emitter), false);
  FOR_EACH (read, reads) {
    emit_line(emitter, "%s = %s;", (const char *)map_get(&emitter->row.elements, *read),
              emit_value(emitter, *read));
  }
  emit_over_held_row(emitter, close_scope(emitter));
}

void name_held_reads(Emitter *emitter, Nodes values, Node *index) {
  Nodes nodes = outer_nodes(emitter->context, values);
  FOR_EACH (read, nodes) {
    const char *element = (*read)->op == OP_LOAD && depends_on(*read, index)
                              ? map_get(&emitter->row.elements, at_column(emitter, *read, index))
                              : NULL;
    if (element) give_name(emitter, *read, element);
  }
}
