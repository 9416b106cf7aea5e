// Scans in the form that the strategies take: over one index, with no ragged axis after it.
//
//   scan t { a[s,t,k] = e where k < n[s] }   becomes   scan t { A[s,t,k] = ifelse(k < n[s], e, any) }
//   scan i, j { D[b,i,j] = e }               becomes   scan d { S[b,d,i] = ifelse(0 <= d-i < m, e, any) }
//
// The new axes are as long as the longest row, and D[b,i,j] is read as S[b,i+j,i]. The cells of one diagonal
// read only earlier diagonals, so they fill the lanes of a vector or the threads of a block.
#include <inttypes.h>

#include "ir/interval.h"
#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "ir/scan.h"
#include "transform/lower.h"
#include "transform/rows.h"

enum { WIDTH_MULTIPLE = 8, ALIASED_WIDTH = 256, LINE_ELEMENTS = 16 };

typedef struct {
  Program *program;
  Graph *graph;
  Dtype real;
  RowMeter meter;
  Statements block;
  Map twins; // the tensor that takes the place of each of the block's
  // Of two indices.
  int across;                        // the one that runs along a diagonal
  int64_t widths[MAX_SCAN_INDICES];  // cover all their values
  bool is_per_row[MAX_SCAN_INDICES]; // its extent follows from the axes before the scan's
} Padder;

// One of few widths, so that a new batch seldom needs new kernels.
static int64_t width_for(const Padder *padder, Node *extent) {
  Program *program = padder->program;
  int64_t longest = extent->free.count ? padder->meter.longest(padder->meter.state, extent)
                                       : number_integer(extent->value),
          step = WIDTH_MULTIPLE;
  if (longest > INT64_C(1) << 52)
    fail(padder->graph->context, RICCI_ERROR_MEMORY, "a scan is too large for memory");
  while (8 * step < longest) step *= 2;
  int64_t width = round_up(larger(1, longest), step);
  // Steps that lie a large power of two apart would all fall into the same sets of a cache.
  if (width % ALIASED_WIDTH == 0) width += LINE_ELEMENTS;
  if (extent->free.count)
    program->widths =
        format_string(padder->graph->context, "%s %" PRId64, program->widths ? program->widths : "", width);
  return width;
}

static int first_scanned_axis(const Tensor *tensor) {
  return (int)smaller(tensor->scan.time_axis, scan_axis(tensor, scan_rank(tensor) - 1));
}

// Whether the twin's bounds say nothing about this axis.
static bool is_hidden_axis(const Tensor *tensor, int axis) {
  if (is_scanned_axis(tensor, axis)) return tensor->scan.has_second;
  return axis > first_scanned_axis(tensor) && tensor->extents[axis]->free.count;
}

static bool depends_on_axes_from(const Tensor *tensor, int axis, int first) {
  for (int earlier = first; earlier < axis; earlier++)
    if (tensor->axes[earlier] && depends_on(tensor->extents[axis], tensor->axes[earlier])) return true;
  return false;
}

static void plan_diagonals(Padder *padder) {
  for (int which = 0; which < MAX_SCAN_INDICES; which++) {
    const Statement *first = padder->block.items;
    padder->widths[which] = width_for(padder, first->indices.items[scan_axis(first->tensor, which)]->high);
    padder->is_per_row[which] = true;
    FOR_EACH (statement, padder->block) {
      const Tensor *tensor = statement->tensor;
      padder->is_per_row[which] &=
          !depends_on_axes_from(tensor, scan_axis(tensor, which), first_scanned_axis(tensor));
    }
  }
  padder->across = padder->widths[1] < padder->widths[0];
}

// The diagonal takes the place of the first scanned axis, and the position along it comes last.
static Nodes twin_subscripts(const Padder *padder, const Tensor *tensor, Node *const *subscripts) {
  Graph *graph = padder->graph;
  const ScanPlace *scan = &tensor->scan;
  Nodes moved = {0};
  for (int axis = 0; axis < tensor->rank; axis++) {
    if (!scan->has_second || !is_scanned_axis(tensor, axis))
      PUSH(graph->context, moved, subscripts[axis]);
    else if (axis == first_scanned_axis(tensor))
      PUSH(graph->context, moved,
           int_combine(graph, subscripts[scan->time_axis], 1, subscripts[scan->second_axis]));
  }
  if (scan->has_second) PUSH(graph->context, moved, subscripts[scan_axis(tensor, padder->across)]);
  return moved;
}

static Node *count_diagonals(const Padder *padder, const Statement *definition) {
  Graph *graph = padder->graph;
  Node *count = make_int(graph, -1);
  for (int which = 0; which < MAX_SCAN_INDICES; which++)
    count = int_combine(graph, count, 1,
                        padder->is_per_row[which]
                            ? definition->indices.items[scan_axis(definition->tensor, which)]->high
                            : make_int(graph, padder->widths[which]));
  return count;
}

static void add_twin(Padder *padder, const Statement *definition) {
  Graph *graph = padder->graph;
  const Tensor *tensor = definition->tensor;
  Tensor *twin = program_add_tensor(padder->program, tensor->name, tensor->type, tensor->rank);
  twin->scan = (ScanPlace){tensor->scan.number, tensor->scan.is_reverse, first_scanned_axis(tensor), false, 0};
  twin->is_accumulated = tensor->is_accumulated;
  int count = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    Node *extent = definition->indices.items[axis]->high;
    if (is_hidden_axis(tensor, axis)) {
      if (is_scanned_axis(tensor, axis) && axis != twin->scan.time_axis) continue;
      extent = axis == twin->scan.time_axis ? count_diagonals(padder, definition)
                                            : make_int(graph, width_for(padder, extent));
      twin->padded_axes |= 1U << count;
    }
    tensor_set_extent(graph, twin, count++, extent, definition->indices.items);
  }
  if (tensor->scan.has_second) {
    twin->padded_axes |= 1U << count;
    twin->extents[count] = make_int(graph, padder->widths[padder->across]);
  }
  if (!twin->levels) tensor_lay_out(twin, padder->real);
  map_put(graph->context, &padder->twins, tensor, twin);
}

static Node *both(Graph *graph, Node *first, Node *second) {
  return first ? make_binary(graph, OP_AND, first, second) : second;
}

static Node *and_within(Graph *graph, Node *condition, Node *position, Node *extent) {
  condition = both(graph, condition, make_binary(graph, OP_LE, make_int(graph, 0), position));
  return both(graph, condition, make_binary(graph, OP_LT, position, extent));
}

// What is known where an expression stands.
typedef struct {
  const Padder *padder;
  const Tensor *reader; // NULL outside statements
  Nodes facts;
} Reading;

static bool is_surely_inside(const Reading *reading, const Node *read, int axis, Node *extent) {
  const Tensor *tensor = read->tensor;
  if (reading->reader && reads_state(read, reading->reader) && is_scanned_axis(tensor, axis) &&
      !depends_on_axes_from(tensor, axis, first_scanned_axis(tensor)))
    return true;
  return read->args[axis]->type == TYPE_INT && extent->type == TYPE_INT &&
         proves_in_range(reading->padder->graph, read->args[axis], extent, reading->facts);
}

// A read that may miss the tensor has to miss the twin too.
static Node *read_of_twin(const Reading *reading, const Node *read, Tensor *twin) {
  Graph *graph = reading->padder->graph;
  Node *is_inside = NULL;
  for (int axis = 0; axis < read->count; axis++) {
    if (!is_hidden_axis(read->tensor, axis)) continue;
    Node *extent = tensor_extent_at(graph, read->tensor, axis, read->args);
    if (!is_surely_inside(reading, read, axis, extent))
      is_inside = and_within(graph, is_inside, read->args[axis], extent);
  }
  Nodes subscripts = twin_subscripts(reading->padder, read->tensor, read->args);
  int last = twin->rank - 1;
  while (!is_padded_axis(twin, last)) last--;
  if (is_inside)
    subscripts.items[last] = make_ifelse(graph, is_inside, subscripts.items[last], make_int(graph, -1));
  return load_at(graph, twin, subscripts);
}

static Node *from_twins(Rewriter *rewriter, Node *original);

static Rewriter given(const Rewriter *outer, Node *condition, bool truth) {
  Graph *graph = outer->graph;
  Reading *reading = NEW(graph->context, Reading, 1);
  *reading = *(const Reading *)outer->state;
  reading->facts = nodes_without(graph->context, reading->facts, NULL);
  if (condition) add_facts(graph, &reading->facts, condition, truth);
  return (Rewriter){graph, from_twins, reading, {0}};
}

static bool reads_block(const Padder *padder, Node *node) {
  return node->has_load && reads_from(nodes_under(padder->graph->context, node), &padder->twins);
}

static Node *from_twins(Rewriter *rewriter, Node *original) {
  const Reading *reading = rewriter->state;
  Op op = original->op;
  if (!original->has_load) return original;
  if (is_choice(original)) {
    Node *args[3] = {rewrite(rewriter, original->args[0])};
    for (int i = 1; i < original->count; i++) {
      args[i] = original->args[i];
      if (!reads_block(reading->padder, args[i])) continue;
      Rewriter branch = given(rewriter, args[0], i == 1 && op != OP_OR);
      args[i] = rewrite(&branch, args[i]);
    }
    return remake(rewriter->graph, original, args);
  }
  Node *node = rewrite_arguments(rewriter, original);
  Tensor *twin = op == OP_LOAD ? map_get(&reading->padder->twins, node->tensor) : NULL;
  return twin ? read_of_twin(reading, node, twin) : node;
}

static Node *redirected(const Padder *padder, const Tensor *reader, Node *condition, Node *node) {
  Rewriter outer = {padder->graph, from_twins, &(Reading){padder, reader, {0}}, {0}};
  Rewriter rewriter = given(&outer, condition, true);
  return rewrite(&rewriter, node);
}

// The statement with new indices, and with reads of twins.
static Statement with_twins_read(const Padder *padder, const Statement *original) {
  Graph *graph = padder->graph;
  Rewriter renamer = {.graph = graph};
  Nodes indices = {0};
  FOR_EACH (old, original->indices) {
    Node *index = make_index(graph, (*old)->name,
                             redirected(padder, original->tensor, NULL, rewrite(&renamer, (*old)->low)),
                             redirected(padder, original->tensor, NULL, rewrite(&renamer, (*old)->high)));
    map_put(graph->context, &renamer.done, *old, index);
    PUSH(graph->context, indices, index);
  }
  Statement statement = *original;
  statement.indices = (Nodes){0};
  statement = rewrite_statement(&renamer, &statement);
  statement.indices = indices;
  statement.condition = redirected(padder, statement.tensor, NULL, statement.condition);
  statement.value = redirected(padder, statement.tensor, statement.condition, statement.value);
  FOR_EACH (subscript, statement.subscripts) {
    *subscript = redirected(padder, statement.tensor, statement.condition, *subscript);
  }
  return statement;
}

static Node *with_plain_subscripts(Rewriter *rewriter, Node *original) {
  Node *node = rewrite_arguments(rewriter, original), *subscripts[RICCI_MAX_RANK];
  if (node->op != OP_LOAD || !node->tensor->padded_axes) return node;
  for (int axis = 0; axis < node->count; axis++)
    subscripts[axis] = int_offset(rewriter->graph, node->args[axis], 0);
  return remake(rewriter->graph, node, subscripts);
}

// From now on the scan's two indices follow from the diagonal and the position along it.
static void follow_diagonal(const Padder *padder, Rewriter *rewriter, const Statement *statement,
                            Node *diagonal, Node *position) {
  for (int which = 0; which < MAX_SCAN_INDICES; which++)
    map_put(padder->graph->context, &rewriter->done,
            statement->subscripts.items[scan_axis(statement->tensor, which)],
            which == padder->across ? position : int_subtract(padder->graph, diagonal, position));
}

// `only_scanned`: the other subscripts are not indices, but have been made safe like those of a read.
static Node *lies_inside(Rewriter *rewriter, const Statement *statement, bool only_scanned) {
  Node *inside = NULL;
  for (int axis = 0; axis < statement->subscripts.count; axis++) {
    Node *index = statement->subscripts.items[axis];
    if (is_hidden_axis(statement->tensor, axis) && (!only_scanned || is_scanned_axis(statement->tensor, axis)))
      inside = and_within(rewriter->graph, inside, rewrite(rewriter, index), rewrite(rewriter, index->high));
  }
  return inside;
}

static Statement padded_definition(const Padder *padder, const Statement *definition, Tensor *twin) {
  Graph *graph = padder->graph;
  Rewriter rewriter = {graph, with_plain_subscripts, NULL, {0}};
  Nodes indices = indices_of_axes(graph, twin),
        old = twin_subscripts(padder, definition->tensor, definition->subscripts.items);
  for (int axis = 0; axis < old.count; axis++) {
    indices.items[axis]->name = old.items[axis]->op == OP_INDEX ? old.items[axis]->name : "diagonal";
    if (old.items[axis]->op == OP_INDEX)
      map_put(graph->context, &rewriter.done, old.items[axis], indices.items[axis]);
  }
  if (definition->tensor->scan.has_second)
    follow_diagonal(padder, &rewriter, definition, indices.items[twin->scan.time_axis],
                    indices.items[twin->rank - 1]);
  Node *any = padder->program->any_value;
  Node *value =
      make_ifelse(graph, lies_inside(&rewriter, definition, false), rewrite(&rewriter, definition->value),
                  twin->type == TYPE_REAL ? make_unary(graph, OP_REAL, any) : any);
  return (Statement){.tensor = twin, .indices = indices, .subscripts = indices, .value = value};
}

static bool follows_scan(Context *context, const Statement *statement, Node *index) {
  Nodes needed = indices_needed(context, just(context, index));
  for (int which = 0; which < MAX_SCAN_INDICES; which++)
    if (nodes_find(&needed, statement->subscripts.items[scan_axis(statement->tensor, which)]) >= 0) return true;
  return false;
}

// Indices whose ranges depend on the scan's come after the diagonal, and are empty outside the tensor.
static Statement along_diagonals(const Padder *padder, const Statement *addition, Statement padded) {
  Graph *graph = padder->graph;
  Rewriter rewriter = {graph, with_plain_subscripts, NULL, {0}};
  Node *zero = make_int(graph, 0);
  Nodes indices = {0}, later = {0};
  FOR_EACH (index, addition->indices) {
    PUSH(graph->context, *(follows_scan(graph->context, addition, *index) ? &later : &indices), *index);
  }
  Node *steps = tensor_extent_at(graph, padded.tensor, padded.tensor->scan.time_axis, padded.subscripts.items);
  PUSH(graph->context, indices, make_index(graph, "diagonal", zero, steps));
  PUSH(graph->context, indices,
       make_index(graph, "along", zero, padded.tensor->extents[padded.tensor->rank - 1]));
  follow_diagonal(padder, &rewriter, addition, indices.items[indices.count - 2],
                  indices.items[indices.count - 1]);
  Node *inside = lies_inside(&rewriter, addition, true);
  FOR_EACH (old, later) {
    if (map_get(&rewriter.done, *old)) continue;
    Node *index =
        make_index(graph, (*old)->name, make_ifelse(graph, inside, rewrite(&rewriter, (*old)->low), zero),
                   make_ifelse(graph, inside, rewrite(&rewriter, (*old)->high), zero));
    map_put(graph->context, &rewriter.done, *old, index);
    PUSH(graph->context, indices, index);
  }
  Node *target = rewrite(&rewriter, load_at(graph, padded.tensor, padded.subscripts));
  padded.indices = indices;
  padded.subscripts = (Nodes){target->args, target->count, target->count};
  padded.value = rewrite(&rewriter, padded.value);
  padded.condition = padded.condition ? both(graph, inside, rewrite(&rewriter, padded.condition)) : inside;
  return padded;
}

static Statement padded_addition(const Padder *padder, const Statement *addition, Tensor *twin) {
  Node *target = redirected(padder, addition->tensor, addition->condition,
                            load_at(padder->graph, addition->tensor, addition->subscripts));
  Statement padded = *addition;
  padded.tensor = twin;
  padded.subscripts = (Nodes){target->args, target->count, target->count};
  return addition->tensor->scan.has_second ? along_diagonals(padder, addition, padded) : padded;
}

// Lengths may be made of the scan's results.
static void redirect_extents(const Padder *padder) {
  FOR_EACH (tensor, padder->program->tensors) {
    for (int axis = 0; axis < (*tensor)->rank && !map_get(&padder->twins, *tensor); axis++)
      (*tensor)->extents[axis] = redirected(padder, NULL, NULL, (*tensor)->extents[axis]);
  }
}

static void copy_out_results(const Padder *padder, Statements *statements) {
  Graph *graph = padder->graph;
  FOR_EACH (statement, padder->block) {
    Tensor *tensor = statement->tensor;
    if (statement->accumulates || tensor->output < 0 || !map_get(&padder->twins, tensor)) continue;
    Nodes indices = indices_of_axes(graph, tensor);
    PUSH(graph->context, *statements,
         (Statement){.tensor = tensor,
                     .indices = indices,
                     .subscripts = indices,
                     .value = redirected(padder, NULL, NULL, load_at(graph, tensor, indices))});
  }
}

static void pad_block(Padder *padder) {
  Context *context = padder->graph->context;
  Program *program = padder->program;
  if (padder->block.items->tensor->scan.has_second) plan_diagonals(padder);
  FOR_EACH (statement, padder->block) {
    if (!statement->accumulates && is_padded_scan(statement->tensor)) add_twin(padder, statement);
  }
  Statements statements = {0};
  FOR_EACH (original, program->statements) {
    Tensor *twin = map_get(&padder->twins, original->tensor);
    Statement statement = original < padder->block.items ? *original : with_twins_read(padder, original);
    if (twin)
      statement = (statement.accumulates ? padded_addition : padded_definition)(padder, &statement, twin);
    PUSH(context, statements, statement);
    if (original == padder->block.items + padder->block.count - 1) copy_out_results(padder, &statements);
  }
  redirect_extents(padder);
  FOR_EACH (statement, padder->block) {
    if (!map_get(&padder->twins, statement->tensor)) continue;
    statement->tensor->scan = (ScanPlace){0};
    statement->tensor->is_accumulated = false;
  }
  program->statements = statements;
}

static bool find_unpadded(const Program *program, Statements *block) {
  for (*block = (Statements){0}; next_block(program->statements, block);) {
    FOR_EACH (statement, *block) {
      if (is_padded_scan(statement->tensor)) return true;
    }
  }
  return false;
}

void pad_scans(Program *program, Dtype real, RowMeter meter) {
  for (Statements block; program->scan_count && find_unpadded(program, &block);) {
    if (!program->any_value) program->any_value = make_parameter(program->graph, 0);
    // They have been checked, and may read tensors that are about to go.
    program->agreements.count = 0;
    pad_block(
        &(Padder){.program = program, .graph = program->graph, .real = real, .meter = meter, .block = block});
  }
  if (program->any_value) program_prune(program);
}

static Node *trusted(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = rewrite_arguments(rewriter, original), *subscripts[RICCI_MAX_RANK];
  if (node->op != OP_LOAD || !node->tensor->padded_axes) return node;
  for (int axis = 0; axis < node->count; axis++) {
    Node *check = subscripts[axis] = node->args[axis];
    if (!is_padded_axis(node->tensor, axis) || check->op != OP_CHECKED) continue;
    bool may_miss = check->args[0]->op == OP_IFELSE || is_constant(check->args[0], -1);
    if (!may_miss) subscripts[axis] = safe_subscript(graph, check->args[0], check->args[1]);
  }
  return remake(graph, node, subscripts);
}

void trust_padded_reads(Program *program) {
  FOR_EACH (statement, program->statements) {
    if (program->any_value) statement->value = rewrite_with(program->graph, statement->value, trusted, NULL);
  }
}
