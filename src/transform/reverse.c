// Reverse mode: cotangents flow from each statement back to the tensors that it reads.
#include "ir/linear.h"
#include "ir/scan.h"
#include "transform/algebra.h"
#include "transform/derivation.h"
#include "transform/picks.h"
#include "transform/slopes.h"
#include "transform/transpose.h"

// A tensor that thousands of statements read would otherwise get one expression too large to compile.
enum { MAX_DENSE_TERMS = 64 };

// What a tensor has received so far.
typedef struct {
  Tensor *model;
  Tensor *tensor; // holds the total, once the statements for it are made
  bool complete;
  Nodes indices;
  Node *dense;
  int dense_terms;
  Statements scatters;
} Adjoint;

typedef struct {
  Derivation *derivation;
  Graph *graph;
  Map adjoints, plain_reads;
  const Statement *statement; // that is being pulled back
  Statements shares;          // that the adjoint of the scan at hand ends with
} Reverse;

static void pull_back(Reverse *reverse, const Enclosure *enclosure, Node *root, Node *value, Node *cotangent);

static Adjoint *adjoint_of(Reverse *reverse, Tensor *tensor) {
  Adjoint *adjoint = map_get(&reverse->adjoints, tensor);
  if (adjoint) return adjoint;
  adjoint = NEW(reverse->graph->context, Adjoint, 1);
  *adjoint = (Adjoint){.model = tensor, .indices = indices_over(reverse->derivation, tensor)};
  map_put(reverse->graph->context, &reverse->adjoints, tensor, adjoint);
  return adjoint;
}

// Whether the derivative of the node's arguments has to be built inside a loop or a condition of its own.
static bool encloses(void *state, Node *node) {
  Reverse *reverse = state;
  if (node->op != OP_IFELSE) return op_is_reducer(node->op);
  if (is_guarded_logsumexp(node)) return false;
  return !has_plain_reads(reverse->graph, &reverse->plain_reads, node->args[1]) ||
         !has_plain_reads(reverse->graph, &reverse->plain_reads, node->args[2]);
}

// A scan adds into its tensors at the current step only. So an addition into a later one waits for that step.
static Statement at_target_step(Graph *graph, Statement scatter, int time_axis) {
  Node *target = scatter.subscripts.items[time_axis];
  if (target->op == OP_INDEX) return scatter;
  Node *old = target->free.items[0];
  int64_t shift = int_subtract(graph, target, old)->value.integer;
  Rewriter rewriter = {.graph = graph};
  Nodes indices = {0};
  Node *time = NULL, *in_range = NULL;
  FOR_EACH (index, scatter.indices) {
    if (*index != old) {
      Node *low = rewrite(&rewriter, (*index)->low), *high = rewrite(&rewriter, (*index)->high);
      if (in_range && low->has_load) low = make_ifelse(graph, in_range, low, make_int(graph, 0));
      if (in_range && high->has_load) high = make_ifelse(graph, in_range, high, make_int(graph, 0));
      PUSH(graph->context, indices, make_index(graph, (*index)->name, low, high));
      map_put(graph->context, &rewriter.done, *index, indices.items[indices.count - 1]);
      continue;
    }
    time = rewrite_index(&rewriter, old);
    Node *source = int_offset(graph, time, -shift);
    in_range = shift < 0 ? make_binary(graph, OP_LT, source, time->high)
                         : make_binary(graph, OP_LE, make_int(graph, 0), source);
    PUSH(graph->context, indices, time);
    map_put(graph->context, &rewriter.done, old, source);
  }
  scatter.indices = (Nodes){0};
  scatter = rewrite_statement(&rewriter, &scatter);
  scatter.indices = indices;
  scatter.subscripts.items[time_axis] = time;
  scatter.condition =
      scatter.condition ? make_ifelse(graph, in_range, scatter.condition, make_int(graph, 0)) : in_range;
  return scatter;
}

// Nothing can be defined while a scan is pulled back, since its adjoints do not exist yet.
static void add_dense_term(Reverse *reverse, Adjoint *adjoint, Node *term) {
  Graph *graph = reverse->graph;
  adjoint->dense = add_terms(graph, adjoint->dense, term);
  if (++adjoint->dense_terms < MAX_DENSE_TERMS || !adjoint->dense || reverse->statement->tensor->scan.number)
    return;
  Statement share = define_apart(reverse->derivation->program,
                                 format_string(graph->context, "share_%s", adjoint->model->name),
                                 adjoint->indices, real_or_zero(graph, adjoint->dense));
  add_statement(reverse->derivation, share);
  adjoint->dense = load_at(graph, share.tensor, adjoint->indices);
  adjoint->dense_terms = 0;
}

static int count_earlier_reads(const Reverse *reverse, Node *node) {
  Nodes nodes = nodes_under(reverse->graph->context, node);
  int count = 0;
  FOR_EACH (read, nodes) {
    count += reads_state(*read, reverse->statement->tensor) && has_step_of(reverse->graph, *read);
  }
  return count;
}

// Where a step joins several earlier values, as min(D[i-1,j], D[i,j-1]) does, their slopes have most of their
// work in common. So that step works out each one's share, and the earlier places only add up what they get.
static bool hand_on(Reverse *reverse, const Enclosure *enclosure, Node *read, Node *cotangent, Node **total) {
  Graph *graph = reverse->graph;
  const Statement *statement = reverse->statement;
  if (!reads_state(read, statement->tensor) || statement->accumulates || !has_step_of(graph, read) ||
      read->free.count != statement->indices.count || count_earlier_reads(reverse, cotangent) < 2)
    return false;
  for (; enclosure && enclosure->condition; enclosure = enclosure->outer)
    cotangent = only_if(graph, enclosure->condition, cotangent);
  if (!enclosure || enclosure->index != statement->indices.items[statement->indices.count - 1]) return false;
  Statement share =
      define_apart(reverse->derivation->program, format_string(graph->context, "share_%s", read->tensor->name),
                   statement->indices, real_or_zero(graph, cotangent));
  share.tensor->scan = adjoint_of(reverse, statement->tensor)->tensor->scan;
  if (!transpose_as_read(graph, enclosure, read, load_at(graph, share.tensor, statement->indices),
                         adjoint_of(reverse, read->tensor)->indices, total))
    return false;
  PUSH(graph->context, reverse->shares, share);
  return true;
}

// `guard` keeps the read in bounds, and no more: a transposed read has no need of it.
static void pull_back_read(Reverse *reverse, const Enclosure *enclosure, Node *guard, Node *read,
                           Node *cotangent) {
  Graph *graph = reverse->graph;
  Adjoint *adjoint = adjoint_of(reverse, read->tensor);
  Node *total;
  if (hand_on(reverse, enclosure, read, cotangent, &total) ||
      transpose_as_read(graph, enclosure, read, cotangent, adjoint->indices, &total)) {
    add_dense_term(reverse, adjoint, total);
    return;
  }
  Statement scatter =
      transpose_as_scatter(graph, guard ? &(Enclosure){enclosure, NULL, guard} : enclosure, read, cotangent);
  for (int axis = 0; axis < read->count && reads_state(read, reverse->statement->tensor); axis++)
    if (is_scanned_axis(read->tensor, axis)) scatter = at_target_step(graph, scatter, axis);
  PUSH(graph->context, adjoint->scatters, scatter);
}

// The enclosure with `shorter` in place of the index that it is a part of.
static const Enclosure *with_shorter(Rewriter *renamer, const Enclosure *enclosure, Node *index,
                                     Node *shorter) {
  if (!enclosure) return NULL;
  Enclosure *copy = NEW(renamer->graph->context, Enclosure, 1);
  copy->outer = with_shorter(renamer, enclosure->outer, index, shorter);
  copy->condition = rewrite(renamer, enclosure->condition);
  if (enclosure->index)
    copy->index = rewrite_index(renamer, enclosure->index == index ? shorter : enclosure->index);
  if (enclosure->index == index) map_put(renamer->graph->context, &renamer->done, index, copy->index);
  return copy;
}

// The steps at which the read lies before the range of `time`.
static Node *first_steps(Graph *graph, const Node *read, Node *time) {
  Node *shift = int_subtract(graph, read->args[read->tensor->scan.time_axis], time);
  if (read->tensor->scan.is_reverse)
    return make_index(graph, time->name,
                      int_extreme(graph, OP_MAX, time->low, int_subtract(graph, time->high, shift)),
                      time->high);
  return make_index(graph, time->name, time->low,
                    int_extreme(graph, OP_MIN, time->high, int_subtract(graph, time->low, shift)));
}

// A `before` counts only at the first steps, so its derivative is no sum over all.
static void pull_back_otherwise(Reverse *reverse, const Enclosure *outer, Node *choice, Node *cotangent) {
  Graph *graph = reverse->graph;
  Node *value = choice->args[2], *earlier = earlier_step_in(graph, choice),
       *time = time_index(reverse->statement);
  if (!is_active(reverse->derivation, value)) return;
  const Enclosure own = {outer, NULL, make_unary(graph, OP_NOT, choice->args[0])}, *enclosure = &own;
  if (earlier && reads_state(earlier, reverse->statement->tensor) && scan_rank(earlier->tensor) == 1) {
    Rewriter renamer = {.graph = graph};
    enclosure = with_shorter(&renamer, enclosure, time, first_steps(graph, earlier, time));
    value = rewrite(&renamer, value);
    cotangent = rewrite(&renamer, cotangent);
  }
  pull_back(reverse, enclosure, value, value, cotangent);
}

static void pull_back_enclosed(Reverse *reverse, const Enclosure *outer, Node *node, Node *value,
                               Node *cotangent) {
  Graph *graph = reverse->graph;
  if (node->op == OP_IFELSE) {
    Node *condition = node->args[0];
    if (earlier_step_in(graph, node) && is_active(reverse->derivation, node->args[1]))
      pull_back_read(reverse, outer, condition, node->args[1], cotangent);
    else
      pull_back(reverse, &(Enclosure){outer, NULL, condition}, node->args[1], node->args[1], cotangent);
    pull_back_otherwise(reverse, outer, node, cotangent);
    return;
  }
  Node *exists, *index, *winner = winning_position(graph, node, &exists);
  if (winner) {
    Node *term = picked_term(reverse->derivation, node, winner);
    pull_back(reverse, &(Enclosure){outer, NULL, exists}, term, term, cotangent);
    return;
  }
  Node *term = open_reducer(graph, node, &index);
  const Enclosure inner = {outer, index, NULL};
  // Over several indices, each term of a logsumexp is measured from the whole.
  if (node->op == OP_LOGSUMEXP && term->op == OP_LOGSUMEXP)
    pull_back_enclosed(reverse, &inner, term, value, cotangent);
  else
    pull_back(reverse, &inner, term, term, chain(graph, cotangent, term_slope(graph, node, value, index)));
}

// Slopes within one enclosure are multiplied out first, and the cotangent comes in last. That keeps the factor
// that does not depend on the innermost index apart from the one that does.
static void pull_back(Reverse *reverse, const Enclosure *enclosure, Node *root, Node *value, Node *cotangent) {
  Graph *graph = reverse->graph;
  if (!cotangent) return;
  Nodes order = active_nodes(reverse->derivation, root, encloses, reverse);
  Map slopes = {0};
  map_put(graph->context, &slopes, root, make_int(graph, 1));
  for (int i = order.count - 1; i >= 0; i--) {
    Node *node = order.items[i], *slope = map_get(&slopes, node), *own_value = node == root ? value : node;
    if (node->op == OP_LOAD || encloses(reverse, node)) {
      Node *arriving = chain(graph, cotangent, slope);
      if (arriving && node->op == OP_LOAD) pull_back_read(reverse, enclosure, NULL, node, arriving);
      if (arriving && node->op != OP_LOAD) pull_back_enclosed(reverse, enclosure, node, own_value, arriving);
    } else {
      pass_to_operands(reverse->derivation, node, own_value, &slopes);
    }
  }
}

static void store_adjoint(Reverse *reverse, Adjoint *adjoint) {
  if (!adjoint->tensor) adjoint->tensor = add_partner(reverse->derivation, "grad", adjoint->model);
  add_statement(reverse->derivation, (Statement){.tensor = adjoint->tensor,
                                                 .indices = adjoint->indices,
                                                 .subscripts = adjoint->indices,
                                                 .value = real_or_zero(reverse->graph, adjoint->dense)});
  FOR_EACH (scatter, adjoint->scatters) {
    scatter->tensor = adjoint->tensor;
    add_statement(reverse->derivation, *scatter);
  }
}

// All that reads a tensor comes after all that writes it, so by now its adjoint has received everything.
static Node *cotangent_of(Reverse *reverse, const Statement *statement) {
  Adjoint *adjoint = map_get(&reverse->adjoints, statement->tensor);
  if (!adjoint || (!adjoint->dense && !adjoint->scatters.count)) return NULL;
  bool trivial =
      !adjoint->scatters.count && (adjoint->dense->op == OP_CONSTANT || adjoint->dense->op == OP_LOAD);
  if (trivial)
    return substitute(reverse->graph, adjoint->dense, adjoint->indices.items, statement->subscripts.items,
                      adjoint->indices.count);
  if (!adjoint->complete) store_adjoint(reverse, adjoint);
  adjoint->complete = true;
  return load_at(reverse->graph, adjoint->tensor, statement->subscripts);
}

static void pull_back_statement(Reverse *reverse, Statement statement, Node *cotangent) {
  reverse->statement = &statement;
  Enclosure *enclosures = NEW(reverse->graph->context, Enclosure, statement.indices.count + 1);
  const Enclosure *enclosure = NULL;
  for (int i = 0; i < statement.indices.count + (statement.condition != NULL); i++) {
    enclosures[i] = i < statement.indices.count ? (Enclosure){enclosure, statement.indices.items[i], NULL}
                                                : (Enclosure){enclosure, NULL, statement.condition};
    enclosure = &enclosures[i];
  }
  pull_back(reverse, enclosure, statement.value, stored_value(reverse->derivation, &statement), cotangent);
  reverse->statement = NULL;
}

// What the block's tensors have received from after it. A scatter cannot wait for the steps, so it gets a
// tensor.
static bool gather_from_outside(Reverse *reverse, Statements block) {
  bool received = false;
  FOR_EACH (statement, block) {
    Adjoint *adjoint = adjoint_of(reverse, statement->tensor);
    received |= adjoint->dense || adjoint->scatters.count;
    if (!adjoint->scatters.count) continue;
    store_adjoint(reverse, adjoint);
    Nodes indices = indices_over(reverse->derivation, adjoint->model);
    *adjoint = (Adjoint){.model = adjoint->model,
                         .indices = indices,
                         .dense = load_at(reverse->graph, adjoint->tensor, indices)};
  }
  return received;
}

// The adjoints of a scan's tensors make a scan in the other direction, with its statements in the other order.
static void pull_back_scan(Reverse *reverse, Statements block) {
  Derivation *derivation = reverse->derivation;
  if (!gather_from_outside(reverse, block)) return;
  int number = ++derivation->program->scan_count;
  Tensors models = {0};
  for (const Statement *statement = block.items + block.count - 1; statement >= block.items; statement--) {
    Tensor *model = statement->tensor;
    if (!map_get(&derivation->active_tensors, model)) continue;
    Adjoint *adjoint = adjoint_of(reverse, model);
    if (!adjoint->tensor) {
      adjoint->tensor = add_partner(derivation, "grad", model);
      adjoint->tensor->scan = model->scan;
      adjoint->tensor->scan.number = number;
      adjoint->tensor->scan.is_reverse = !model->scan.is_reverse;
      PUSH(reverse->graph->context, models, model);
    }
    pull_back_statement(reverse, *statement, load_at(reverse->graph, adjoint->tensor, statement->subscripts));
  }
  FOR_EACH (model, models) {
    store_adjoint(reverse, adjoint_of(reverse, *model));
  }
  FOR_EACH (share, reverse->shares) {
    add_statement(derivation, *share);
  }
  reverse->shares = (Statements){0};
}

Tensors derive_reverse(Derivation *derivation, bool seeded_with_one) {
  Graph *graph = derivation->graph;
  Program *program = derivation->program;
  Reverse reverse = {.derivation = derivation, .graph = graph};
  Tensors outputs = {0};
  FOR_EACH (output, program->outputs) {
    if ((*output)->type <= TYPE_INT) continue;
    Adjoint *adjoint = adjoint_of(&reverse, *output);
    Tensor *seed = seeded_with_one ? NULL : add_partner(derivation, "grad", *output);
    if (seed) add_input_like(derivation, seed, *output);
    adjoint->dense = seed ? load_at(graph, seed, adjoint->indices) : make_int(graph, 1);
  }
  FOR_EACH (variable, derivation->variables) {
    Adjoint *adjoint = adjoint_of(&reverse, *variable);
    adjoint->tensor = add_partner(derivation, "grad", *variable);
    PUSH(graph->context, outputs, adjoint->tensor);
  }
  LIST(Statements) blocks = {0};
  for (Statements block = {0}; next_block(program->statements, &block);) PUSH(graph->context, blocks, block);
  for (int i = blocks.count - 1; i >= 0; i--) {
    const Statement *first = blocks.items[i].items;
    if (first->tensor->scan.number)
      pull_back_scan(&reverse, blocks.items[i]);
    else if (is_active(derivation, first->value))
      pull_back_statement(&reverse, *first, cotangent_of(&reverse, first));
  }
  FOR_EACH (variable, derivation->variables) {
    store_adjoint(&reverse, adjoint_of(&reverse, *variable));
  }
  return outputs;
}
