// With `x` as the batched input,
//
//   n = sum[k](w[k]^2)                      n = sum[k](w[k]^2)
//   y[i] = sum[k](x[i,k] * w[k]) / n   ->   y[b,i] = sum[k](x[b,i,k] * w[k]) / n
//
// A tensor gains the axis if it reads one that has it, so what the samples share is computed once. The axis
// comes first, or after the ragged axes, so that the samples share their rows too. If lengths differ between
// samples, it comes first again and is one more level of rows.
#include "transform/batch.h"

#include "ir/verify.h"

typedef struct {
  Program *program;
  Graph *graph;
  Map axes;    // of each batched tensor, the place of its new axis
  Node *count; // of samples
  Node *index; // over them, in the statement at hand
} Batch;

// -1 if the tensor has no such axis.
static int batch_axis(const Batch *batch, const Tensor *tensor) {
  const int *axis = map_get(&batch->axes, tensor);
  return axis ? *axis : -1;
}

static void set_batch_axis(Batch *batch, const Tensor *tensor, int axis) {
  if (tensor->rank >= RICCI_MAX_RANK)
    fail(batch->graph->context, RICCI_ERROR_FORMULA, "with a batch axis, '%s' would have more than %d axes",
         tensor->name, RICCI_MAX_RANK);
  int *place = NEW(batch->graph->context, int, 1);
  *place = axis;
  map_put(batch->graph->context, &batch->axes, tensor, place);
}

static int after_rows(const Tensor *tensor) { return tensor->levels ? tensor->levels + 1 : 0; }

static int moved_axis(const Batch *batch, const Tensor *tensor, int axis) {
  int place = batch_axis(batch, tensor);
  return axis + (place >= 0 && place <= axis);
}

static Nodes with_inserted(Context *context, Nodes nodes, int place, Node *added) {
  Nodes longer = {0};
  for (int i = 0; i <= nodes.count; i++) {
    if (i == place) PUSH(context, longer, added);
    if (i < nodes.count) PUSH(context, longer, nodes.items[i]);
  }
  return longer;
}

static bool has_batched_range(const Batch *batch, Nodes indices) {
  Context *context = batch->graph->context;
  FOR_EACH (index, indices) {
    if (reads_from(nodes_under(context, (*index)->low), &batch->axes) ||
        reads_from(nodes_under(context, (*index)->high), &batch->axes))
      return true;
  }
  return false;
}

// The tensors of a scan step together, so they all gain the axis if one does.
static void find_batched_tensors(Batch *batch) {
  Context *context = batch->graph->context;
  const Program *program = batch->program;
  bool *scans = NEW(context, bool, program->scan_count + 1);
  for (size_t found = 0; found < batch->axes.count;) {
    found = batch->axes.count;
    FOR_EACH (statement, program->statements) {
      const Tensor *tensor = statement->tensor;
      if (batch_axis(batch, tensor) >= 0 ||
          !(scans[tensor->scan.number] || reads_from(statement_nodes(context, statement), &batch->axes)))
        continue;
      set_batch_axis(batch, tensor, after_rows(tensor));
      scans[tensor->scan.number] = tensor->scan.number != 0;
    }
  }
  FOR_EACH (statement, program->statements) {
    if (!statement->accumulates && has_batched_range(batch, statement->indices))
      set_batch_axis(batch, statement->tensor, 0);
  }
}

static Node *for_one_sample(Rewriter *rewriter, Node *node) {
  const Batch *batch = rewriter->state;
  Graph *graph = rewriter->graph;
  if (node->op == OP_SIZE)
    return make_size(graph, node->tensor, moved_axis(batch, node->tensor, (int)node->tag));
  if (node->op != OP_LOAD) return rewrite_arguments(rewriter, node);
  Nodes subscripts = {0};
  for (int axis = 0; axis < node->count; axis++)
    PUSH(graph->context, subscripts, rewrite(rewriter, node->args[axis]));
  return load_at(graph, node->tensor,
                 with_inserted(graph->context, subscripts, batch_axis(batch, node->tensor), batch->index));
}

static Node *new_sample_index(const Batch *batch) {
  return make_index(batch->graph, "b", make_int(batch->graph, 0), batch->count);
}

// New indices in place of these, with the one over samples at `place`, or nowhere if that is -1.
static Nodes enter_indices(Batch *batch, Rewriter *rewriter, Nodes indices, int place) {
  Context *context = batch->graph->context;
  Nodes entered = {0};
  *rewriter = (Rewriter){batch->graph, for_one_sample, batch, {0}};
  batch->index = new_sample_index(batch);
  for (int i = 0; i <= indices.count; i++) {
    // Indices have to be made from the outermost to the innermost.
    if (i == place) PUSH(context, entered, batch->index = new_sample_index(batch));
    if (i < indices.count) PUSH(context, entered, rewrite_index(rewriter, indices.items[i]));
  }
  return entered;
}

// A += has the index where a definition over its indices would.
static int place_of_index(const Batch *batch, const Statement *statement) {
  int axis = batch_axis(batch, statement->tensor), place = 0;
  if (axis < 0 || !statement->accumulates) return axis;
  for (int i = 0; i < statement->indices.count; i++)
    if (statement->indices.items[i]->high->has_load && statement->indices.items[i]->high->free.count)
      place = i + 1;
  return has_batched_range(batch, statement->indices) ? 0 : place;
}

static void batch_statement(Batch *batch, Statement *statement) {
  Rewriter rewriter;
  Nodes indices = enter_indices(batch, &rewriter, statement->indices, place_of_index(batch, statement));
  statement->indices = (Nodes){0};
  *statement = rewrite_statement(&rewriter, statement);
  statement->indices = indices;
  statement->subscripts = with_inserted(batch->graph->context, statement->subscripts,
                                        batch_axis(batch, statement->tensor), batch->index);
}

static void batch_tensor(Batch *batch, Tensor *tensor) {
  Graph *graph = batch->graph;
  if (tensor->rank == RANK_UNKNOWN) return;
  int place = batch_axis(batch, tensor);
  Rewriter rewriter;
  Nodes old = indices_of_axes(graph, tensor), indices = enter_indices(batch, &rewriter, old, place);
  // Such an input has one shape for all samples. Its agreements still compare that with the lengths.
  bool is_untied = tensor->input >= 0 && has_batched_range(batch, old);
  if (tensor->scan.number) tensor->scan.time_axis = moved_axis(batch, tensor, tensor->scan.time_axis);
  if (tensor->scan.has_second) tensor->scan.second_axis = moved_axis(batch, tensor, tensor->scan.second_axis);
  tensor->rank = indices.count;
  for (int axis = 0; axis < tensor->rank; axis++) {
    Node *extent = is_untied && axis != place ? stored_extent_at(graph, tensor, axis, indices.items)
                                              : indices.items[axis]->high;
    tensor_set_extent(graph, tensor, axis, extent, indices.items);
  }
}

static void batch_agreement(Batch *batch, Agreement *agreement) {
  Context *context = batch->graph->context;
  Nodes extents = just(context, agreement->limit);
  FOR_EACH (axis, agreement->axes) {
    PUSH(context, extents, axis->extent);
  }
  Rewriter rewriter;
  enter_indices(batch, &rewriter, indices_needed(context, extents), 0);
  agreement->limit = rewrite(&rewriter, agreement->limit);
  FOR_EACH (axis, agreement->axes) {
    axis->extent = rewrite(&rewriter, axis->extent);
    axis->axis = moved_axis(batch, program_find(batch->program, axis->tensor), axis->axis);
  }
}

// The tensor stays as it is for its readers, and a copy for each sample takes its name and its place as output.
static Tensor *repeat_for_samples(const Batch *batch, Tensor *shared) {
  Program *program = batch->program;
  Context *context = batch->graph->context;
  const char *name = shared->name;
  program_rename(program, shared, program_unused_name(program, format_string(context, "shared_%s", name)));
  Nodes own = indices_of_axes(batch->graph, shared);
  Statement copy =
      make_definition(program, name, with_inserted(context, own, after_rows(shared), new_sample_index(batch)),
                      load_at(batch->graph, shared, own));
  copy.tensor->is_complex = shared->is_complex;
  copy.tensor->is_observed = shared->is_observed;
  PUSH(context, program->statements, rewrite_statement(&(Rewriter){.graph = batch->graph}, &copy));
  return copy.tensor;
}

// A derivative may read fewer saved results for ragged inputs than for dense ones. Their samples still count.
static Tensor *input_named(Program *program, const char *name) {
  Tensor *input = program_find(program, name);
  if (input) return input;
  input = program_add_tensor(program, name, TYPE_OPEN, RANK_UNKNOWN);
  input->levels = program_levels_of(program, name);
  program_add_input(program, input);
  return input;
}

Program *batch_program(Context *context, const Program *source, Names names) {
  Program *program = program_copy(context, source, NULL, NULL);
  Batch batch = {.program = program, .graph = program->graph};
  Agreement samples = {.index = "batch"};
  FOR_EACH (name, names) {
    Tensor *input = input_named(program, *name);
    int axis = after_rows(input);
    set_batch_axis(&batch, input, axis);
    PUSH(context, samples.axes, (Axis){input->name, axis, make_size(batch.graph, input, axis)});
    if (!batch.count) batch.count = samples.axes.items[0].extent;
  }
  find_batched_tensors(&batch);
  FOR_EACH (statement, program->statements) {
    batch_statement(&batch, statement);
  }
  FOR_EACH (tensor, program->tensors) {
    batch_tensor(&batch, *tensor);
  }
  FOR_EACH (agreement, program->agreements) {
    batch_agreement(&batch, agreement);
  }
  PUSH(context, program->agreements, samples);
  Tensors outputs = {0};
  FOR_EACH (output, program->outputs) {
    PUSH(context, outputs, batch_axis(&batch, *output) >= 0 ? *output : repeat_for_samples(&batch, *output));
  }
  program_set_outputs(program, outputs);
  verify_program(program);
  return program;
}
