// A GPU's compiler moves no read across a branch, such as that in a division, and leaves the last terms of a
// loop to wait for memory one by one. So the terms come in batches, each of which first asks for all that it
// reads.
#include "backend/emit/bulk.h"
#include "backend/emit/loop.h"
#include "schedule/analysis/work.h"

// More would take registers from other threads.
enum { BATCH_TERMS = 4, MOST_EARLY_READS = 20 };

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

typedef struct {
  Nodes reads;
  int size, apart; // the terms of one batch, and the distance between them
  const char *first;
} Batch;

static const char *batch_code(Loop *loop, const Batch *batch, bool is_whole) {
  Emitter *emitter = loop->emitter;
  Context *context = emitter->context;
  const char *step = format_string(context, "%s + n * %d", batch->first, batch->apart),
             *each = format_string(context, "UNROLLED for (int n = 0; n < %d; n++)", batch->size);
  if (!is_whole)
    each = format_string(context, "%s if (n * %d < %s - %s)", each, batch->apart, loop->count, batch->first);
  open_scope(emitter);
  emit_line(emitter, "real early[%d][%d];", batch->size, batch->reads.count);
  open_step(loop, step, NULL);
  for (int i = 0; i < batch->reads.count; i++)
    emit_line(emitter, "early[n][%d] = %s;", i, emit_value(emitter, batch->reads.items[i]));
  emit_block(emitter, each, close_scope(emitter));
  open_step(loop, step, NULL);
  for (int i = 0; i < batch->reads.count; i++)
    give_name(emitter, batch->reads.items[i], format_string(context, "early[n][%d]", i));
  FOR_EACH (fold, loop->folds) {
    take_term(loop, fold, fold->quick.term, step, NULL);
  }
  emit_block(emitter, each, close_scope(emitter));
  return close_scope(emitter);
}

bool emit_with_early_reads(Loop *loop) {
  Emitter *emitter = loop->emitter;
  const Kernel *kernel = emitter->kernel;
  if (has_vectors(emitter) || !is_one_function(kernel) || kernel->rows_at_once != 1 ||
      emitter->scope->in_reducer)
    return false;
  Batch batch = {.reads = streamed_reads(loop), .apart = loop->has_group ? kernel->group : 1};
  batch.size = batch.reads.count == 1 ? 2 * BATCH_TERMS : BATCH_TERMS;
  if (batch.size * batch.reads.count > MOST_EARLY_READS) batch.size /= 2;
  if (!batch.reads.count || batch.size * batch.reads.count > MOST_EARLY_READS) return false;
  const char *first = batch.first = fresh_name(emitter, "t");
  int span = batch.size * batch.apart;
  emit_line(emitter, "int %s = 0;", first);
  // Where the data give each thread a length of its own, a second loop would keep the threads of a warp apart.
  if (!loop->index->high->has_load || loop->index->high->known)
    emit_block(emitter,
               format_string(emitter->context, "COLD_LOOP for (; %s + %d < %s; %s += %d)", first,
                             span - batch.apart, loop->count, first, span),
               batch_code(loop, &batch, true));
  emit_block(
      emitter,
      format_string(emitter->context, "COLD_LOOP for (; %s < %s; %s += %d)", first, loop->count, first, span),
      batch_code(loop, &batch, false));
  return true;
}
