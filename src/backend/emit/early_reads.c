// A GPU's compiler moves no read across a branch, such as that in a division, and leaves the last terms of a
// loop to wait for memory one by one. So the elements of a patch, and batches of terms, first ask for all that
// they read.
#include "backend/emit/bulk.h"
#include "backend/emit/loop.h"
#include "schedule/analysis/work.h"

// More would take registers from other threads.
enum { MOST_BATCH_TERMS = 8, MOST_EARLY_READS = 20, MOST_EARLY_VALUES = 32 };

void read_first(Emitter *emitter, Nodes roots) {
  Nodes nodes = outer_nodes(emitter->context, roots), reads = {0};
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_LOAD && !(*node)->nesting) PUSH(emitter->context, reads, *node);
  }
  for (int i = 0; i < reads.count && reads.count <= MOST_EARLY_VALUES; i++) emit_value(emitter, reads.items[i]);
}

// The check of a subscript is a branch, behind which the next subscript would wait for memory anew.
void read_subscripts_first(Emitter *emitter) {
  Nodes nodes = nodes_under_all(emitter->context, kernel_roots(emitter->graph, emitter->kernel));
  FOR_EACH (read, nodes) {
    bool is_direct = (*read)->op == OP_LOAD && (*read)->type == TYPE_INT;
    for (int axis = 0; is_direct && axis < (*read)->count; axis++)
      is_direct = nodes_find(&emitter->kernel->indices, (*read)->args[axis]) >= 0;
    if (is_direct) emit_value(emitter, *read);
  }
}

// All real reads of the terms, if any of them differs from one thread to the next.
static Nodes streamed_reads(const Loop *loop) {
  Context *context = loop->emitter->context;
  Nodes nodes = outer_nodes(context, quick_terms(loop)), reads = {0}, own = loop->emitter->kernel->indices;
  bool streams = false;
  FOR_EACH (read, nodes) {
    if ((*read)->op != OP_LOAD || (*read)->type != TYPE_REAL || !depends_on(*read, loop->index)) continue;
    PUSH(context, reads, *read);
    streams |= !own.count || depends_on(*read, own.items[own.count - 1]);
  }
  return streams ? reads : (Nodes){0};
}

static bool has_branches(const Loop *loop) {
  Nodes nodes = outer_nodes(loop->emitter->context, quick_terms(loop));
  FOR_EACH (node, nodes) {
    if ((*node)->type == TYPE_REAL && operations[(*node)->op].cost >= operations[OP_DIV].cost &&
        depends_on(*node, loop->index))
      return true;
  }
  return false;
}

// Neighbours share one address. Rows that are looked up are served best by many threads with few registers.
static int most_early_reads(const Kernel *kernel, Nodes reads, bool has_lengths_from_data) {
  if (!kernel->neighbours) return MOST_EARLY_READS;
  if (has_lengths_from_data) return MOST_EARLY_VALUES / 2;
  FOR_EACH (read, reads) {
    if (is_looked_up(*read)) return MOST_EARLY_VALUES / 2;
  }
  return MOST_EARLY_VALUES;
}

bool emit_with_early_reads(Loop *loop) {
  Emitter *emitter = loop->emitter;
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  if (has_vectors(emitter) || !is_one_function(kernel) || kernel->rows_at_once != 1 ||
      emitter->scope->in_reducer)
    return false;
  // The compiler does as well with most long and plain loops.
  bool has_lengths_from_data = loop->index->high->has_load && !loop->index->high->known;
  if (!kernel->reads_early && !has_lengths_from_data && !has_branches(loop)) return false;
  Nodes reads = streamed_reads(loop);
  int size = MOST_BATCH_TERMS, apart = loop->has_group ? kernel->group : 1;
  while (size * reads.count > most_early_reads(kernel, reads, has_lengths_from_data)) size /= 2;
  if (!reads.count || size < 2) return false;
  const char *first = fresh_name(emitter, "t"), *step = format_string(context, "%s + n * %d", first, apart);
  // Without a test of each term, the assembler would move the reads back to where they are used.
  const char *each =
      format_string(context, "UNROLLED for (int n = 0; n < %d; n++) if (%s < %s)", size, step, loop->count);
  open_scope(emitter);
  emit_line(emitter, "real early[%d][%d];", size, reads.count);
  open_step(loop, step, NULL);
  for (int i = 0; i < reads.count; i++)
    emit_line(emitter, "early[n][%d] = %s;", i, emit_value(emitter, reads.items[i]));
  emit_block(emitter, each, close_scope(emitter));
  open_step(loop, step, NULL);
  for (int i = 0; i < reads.count; i++)
    give_name(emitter, reads.items[i], format_string(context, "early[n][%d]", i));
  FOR_EACH (fold, loop->folds) {
    take_term(loop, fold, fold->quick.term, step, NULL);
  }
  emit_block(emitter, each, close_scope(emitter));
  const char *body = close_scope(emitter);
  emit_block(emitter,
             format_string(context, "COLD_LOOP for (int %s = 0; %s < %s; %s += %d)", first, first, loop->count,
                           first, size * apart),
             body);
  return true;
}
