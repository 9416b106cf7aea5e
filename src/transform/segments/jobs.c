// What can be done a segment at a time.
//
//   y[u] = h[end,u] + sum[t](h[t,u] * w[t])
//
// becomes jobs that add into two tensors, and a statement that needs no step of h:
//
//   picked[u] += sum[t == end](h[t,u]);   summed[u] += sum[t](h[t,u] * w[t]);   y[u] = picked[u] + summed[u]
#include <stdlib.h>

#include "ir/interval.h"
#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/derivation.h"
#include "transform/segments/streams.h"

// The first of the indices that a read of a stream has as its time, give or take a constant.
static Node *time_among(const Segmenter *segmenter, Nodes indices, Nodes nodes, const Tensor *reader) {
  FOR_EACH (index, indices) {
    FOR_EACH (read, nodes) {
      const Stream *stream = stream_of(segmenter, *read, reader);
      if (stream && int_subtract(segmenter->graph, (*read)->args[stream->axis], *index)->op == OP_CONSTANT)
        return *index;
    }
  }
  return NULL;
}

static Node *time_of_statement(const Segmenter *segmenter, const Statement *statement) {
  const Stream *stream = map_get(&segmenter->streams, statement->tensor);
  if (stream) return statement->subscripts.items[stream->axis];
  if (statement->tensor->scan.number) return NULL;
  return time_among(segmenter, statement->indices, statement_nodes(segmenter->graph->context, statement),
                    statement->tensor);
}

static bool stays_in_axis(Graph *graph, Node *index, Tensor *tensor, int axis, Node *const *subscripts) {
  Node *extent = tensor_extent_at(graph, tensor, axis, subscripts);
  return index->op == OP_INDEX && index->low->type == TYPE_INT && index->high->type == TYPE_INT &&
         extent->type == TYPE_INT && proves_in_range(graph, index, extent, (Nodes){0});
}

static bool can_stream(const Segmenter *segmenter, Tensor *tensor, int axis) {
  if (axis < 0 || !has_plain_steps(tensor, axis) || tensor->shape[axis] > segmenter->steps) return false;
  FOR_EACH (statement, segmenter->program->statements) {
    Node *const *subscripts = statement->subscripts.items;
    if (statement->tensor == tensor &&
        !stays_in_axis(segmenter->graph, subscripts[axis], tensor, axis, subscripts))
      return false;
  }
  return true;
}

static void add_stream(Segmenter *segmenter, Tensor *tensor, int axis) {
  Stream *stream = NEW(segmenter->graph->context, Stream, 1);
  *stream = (Stream){
      .tensor = tensor, .axis = axis, .is_whole = tensor->output >= 0 || map_get(&segmenter->whole, tensor)};
  // The additions into a map may have to wait for different passes.
  if (tensor->scan.number || !stream->is_whole || !tensor->is_accumulated)
    map_put(segmenter->graph->context, &segmenter->streams, tensor, stream);
}

static void find_streams(Segmenter *segmenter) {
  segmenter->streams = (Map){0};
  for (Statements block = {0}; next_block(segmenter->program->statements, &block);) {
    Tensor *first = block.items->tensor;
    Node *time = map_get(&segmenter->streams, first) ? NULL : time_of_statement(segmenter, block.items);
    int axis = time ? nodes_find(&block.items->subscripts, time) : -1;
    if (can_stream(segmenter, first, axis)) add_stream(segmenter, first, axis);
    // A much shorter scan would be padded to the length of the others.
    bool streams = first->scan.number && 2 * first->shape[first->scan.time_axis] > segmenter->steps;
    FOR_EACH (statement, block) {
      streams = streams && can_stream(segmenter, statement->tensor, statement->tensor->scan.time_axis);
    }
    FOR_EACH (statement, block) {
      if (streams) add_stream(segmenter, statement->tensor, statement->tensor->scan.time_axis);
    }
  }
}

// Where an expression stands.
typedef struct {
  Segmenter *segmenter;
  const Tensor *reader;
  Node *time, *condition; // either may be NULL
} Site;

static bool reads_streams(const Site *site, Node *node) {
  Nodes nodes = node->has_load ? nodes_under(site->segmenter->graph->context, node) : (Nodes){0};
  FOR_EACH (read, nodes) {
    if (stream_of(site->segmenter, *read, site->reader)) return true;
  }
  return false;
}

static bool span_a_tensor(Nodes indices) {
  FOR_EACH (index, indices) {
    if (!has_known_range(*index) || !is_constant((*index)->low, 0) || (*index)->high->type != TYPE_INT)
      return false;
  }
  return indices.count < RICCI_MAX_RANK;
}

static Tensor *add_total(Segmenter *segmenter, const char *name, Type type, Nodes indices) {
  Graph *graph = segmenter->graph;
  Statement zeros = make_definition(segmenter->program, name, indices, make_int(graph, 0));
  zeros.tensor->type = type;
  zeros.tensor->is_accumulated = true;
  tensor_lay_out(zeros.tensor, segmenter->real);
  PUSH(graph->context, segmenter->jobs, (Job){.statement = zeros});
  return zeros.tensor;
}

static Node *without_streams(Rewriter *rewriter, Node *node);

static Node *rewritten_at(Site site, Node *node) {
  return rewrite_with(site.segmenter->graph, node, without_streams, &site);
}

static bool is_read_by_step(const Site *site, Stream *stream, const Node *read) {
  Graph *graph = site->segmenter->graph;
  Node *shift = site->time ? int_subtract(graph, read->args[stream->axis], site->time) : NULL;
  if (!shift || shift->op != OP_CONSTANT || shift->type != TYPE_INT ||
      !stays_in_axis(graph, site->time, read->tensor, stream->axis, read->args))
    return false;
  int64_t ahead = shift->value.integer;
  if (ahead && !read->tensor->scan.number) return false;
  Ends *ends = &stream->ends[ahead > 0];
  ends->reach = larger(ends->reach, llabs(ahead));
  return true;
}

// A job copies the steps that the read asks for. NULL if those are as large as the whole tensor.
static Node *picked(const Site *site, const Stream *stream, Node *read) {
  Segmenter *segmenter = site->segmenter;
  Graph *graph = segmenter->graph;
  Node *when = read->args[stream->axis], *zero = make_int(graph, 0);
  Nodes indices = indices_needed(graph->context, just(graph->context, when)), places = {0},
        subscripts = {NEW(graph->context, Node *, read->count), read->count, read->count};
  if (when->type != TYPE_INT || !span_a_tensor(indices) || reads_streams(site, when) ||
      !has_plain_reads(graph, &(Map){0}, when))
    return NULL;
  places = nodes_without(graph->context, indices, NULL);
  for (int axis = 0; axis < read->count; axis++) {
    Node *place = read->args[axis];
    if (axis != stream->axis &&
        (nodes_find(&indices, place) < 0 || !stays_in_axis(graph, place, read->tensor, axis, read->args))) {
      PUSH(graph->context, places, place);
      place = make_index(graph, "i", zero, make_int(graph, read->tensor->shape[axis]));
      PUSH(graph->context, indices, place);
    }
    subscripts.items[axis] = place;
  }
  Node *steps = tensor_extent_at(graph, read->tensor, stream->axis, subscripts.items);
  if (indices.count >= RICCI_MAX_RANK || steps->type != TYPE_INT ||
      indices_size(graph, indices) >= tensor_elements(read->tensor))
    return NULL;
  // One more axis, which a read that misses the steps misses too.
  Node *extent = tensor_extent_at(graph, read->tensor, stream->axis, read->args);
  Node *exists = make_binary(graph, OP_AND, make_binary(graph, OP_LE, zero, when),
                             make_binary(graph, OP_LT, when, extent));
  PUSH(graph->context, places, make_ifelse(graph, exists, zero, make_int(graph, -1)));
  PUSH(graph->context, indices, make_index(graph, "found", zero, make_int(graph, 1)));
  Tensor *total = add_total(segmenter, read->tensor->name, read->type, indices);
  total->padded_axes = 1U << (total->rank - 1);
  Node *time = subscripts.items[stream->axis] =
      make_index(graph, "t", int_extreme(graph, OP_MAX, zero, when),
                 int_extreme(graph, OP_MIN, steps, int_offset(graph, when, 1)));
  Statement copy = {total, indices, indices, load_at(graph, read->tensor, subscripts), ADDS, NULL};
  PUSH(graph->context, segmenter->jobs, (Job){copy, just(graph->context, time), time});
  return load_at(graph, total, places);
}

// The part of a condition that may keep the reads of a sum in bounds. A test of other indices cannot.
static Node *guard_of(Graph *graph, Node *condition, const Node *sum) {
  if (condition->op == OP_AND) {
    Node *first = guard_of(graph, condition->args[0], sum), *second = guard_of(graph, condition->args[1], sum);
    return first && second ? make_binary(graph, OP_AND, first, second) : first ? first : second;
  }
  bool matters = condition->has_load || !condition->free.count;
  FOR_EACH (index, condition->free) {
    matters |= depends_on(sum, *index);
  }
  return matters ? condition : NULL;
}

// NULL unless the node is a sum or a mean over the time of streams.
static Node *summed_by_segment(const Site *site, Node *node) {
  Segmenter *segmenter = site->segmenter;
  Graph *graph = segmenter->graph;
  Nodes summed = {0};
  Node *term = node, *index;
  do {
    term = open_reducer(graph, term, &index);
    PUSH(graph->context, summed, index);
  } while (node->op == OP_SUM && term->op == OP_SUM);
  Node *time = time_among(segmenter, summed, nodes_under(graph->context, term), site->reader);
  Node *condition = !site->condition || has_plain_reads(graph, &(Map){0}, node)
                        ? NULL
                        : guard_of(graph, site->condition, node);
  Nodes indices =
      indices_needed(graph->context, nodes_with(graph->context, just(graph->context, condition), node));
  if (!time || !span_a_tensor(indices) || (site->time && nodes_find(&indices, site->time) >= 0)) return NULL;
  FOR_EACH (item, summed) {
    if (reads_streams(site, (*item)->low) || reads_streams(site, (*item)->high)) return NULL;
  }
  term = rewritten_at((Site){segmenter, site->reader, time, condition}, term);
  Tensor *total = add_total(segmenter, "summed", node->type, indices);
  // There is no bound on the number of segments.
  tensor_lay_out(total, DTYPE_F64);
  PUSH(graph->context, segmenter->jobs, (Job){{total, indices, indices, term, ADDS, condition}, summed, time});
  Node *sum = load_at(graph, total, indices);
  return node->op == OP_SUM ? sum
                            : make_binary(graph, OP_DIV, sum, range_length(graph, index->low, index->high));
}

static Site under(Site site, Node *condition) {
  site.condition =
      site.condition ? make_binary(site.segmenter->graph, OP_AND, site.condition, condition) : condition;
  return site;
}

static Node *without_streams(Rewriter *rewriter, Node *node) {
  const Site *site = rewriter->state;
  Graph *graph = rewriter->graph;
  Op op = node->op;
  if (!node->has_load) return node;
  if (node->nesting && is_choice(node) && reads_streams(site, node)) {
    Node *args[3] = {rewrite(rewriter, node->args[0])};
    for (int i = 1; i < node->count; i++)
      args[i] = rewritten_at(under(*site, i == 1 && op != OP_OR ? args[0] : make_unary(graph, OP_NOT, args[0])),
                             node->args[i]);
    return remake(graph, node, args);
  }
  Node *sum = op == OP_SUM || op == OP_MEAN ? summed_by_segment(site, node) : NULL;
  if (sum) return sum;
  Node *read = rewrite_arguments(rewriter, node);
  Stream *stream = stream_of(site->segmenter, read, site->reader);
  if (!stream || is_read_by_step(site, stream, read)) return read;
  Node *copy = picked(site, stream, read);
  if (!copy) map_visit(graph->context, &site->segmenter->whole, read->tensor);
  return copy ? copy : read;
}

static void need_whole(const Site *site, Node *bound) {
  Nodes nodes = nodes_under(site->segmenter->graph->context, bound);
  FOR_EACH (read, nodes) {
    if (stream_of(site->segmenter, *read, site->reader))
      map_visit(site->segmenter->graph->context, &site->segmenter->whole, (*read)->tensor);
  }
}

static Job job_of(Segmenter *segmenter, const Statement *original) {
  Site site = {segmenter, original->tensor, time_of_statement(segmenter, original), NULL};
  Statement statement = *original;
  FOR_EACH (index, statement.indices) {
    need_whole(&site, (*index)->low);
    need_whole(&site, (*index)->high);
  }
  statement.condition = rewritten_at(site, statement.condition);
  site.condition = statement.condition;
  statement.value = rewritten_at(site, statement.value);
  statement.subscripts = (Nodes){0};
  FOR_EACH (subscript, original->subscripts) {
    PUSH(segmenter->graph->context, statement.subscripts, rewritten_at(site, *subscript));
  }
  return (Job){.statement = statement, .time = site.time};
}

void find_jobs(Segmenter *segmenter) {
  Context *context = segmenter->graph->context;
  Program *program = segmenter->program;
  // A tensor that turns out to be needed whole changes what reads it.
  for (size_t known = SIZE_MAX; known != segmenter->whole.count;) {
    known = segmenter->whole.count;
    segmenter->jobs = (Jobs){0};
    find_streams(segmenter);
    for (Statements block = {0}; next_block(program->statements, &block);) {
      Jobs own = {0};
      FOR_EACH (statement, block) {
        PUSH(context, own, job_of(segmenter, statement));
      }
      FOR_EACH (job, own) {
        PUSH(context, segmenter->jobs, *job);
      }
    }
  }
}
