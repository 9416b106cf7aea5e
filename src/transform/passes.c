//   loss = sum[i](logsumexp[c](z[i,c]) - z[i,y[i]])
//
// becomes
//
//   forward:   saved[i] = logsumexp[c](z[i,c]); loss = sum[i](saved[i] - z[i,y[i]])
//   backward:  grad_z[i,c] = grad_loss * exp(z[i,c] - saved[i]) - ...
//
// Shapes are not known here. So a reducer is saved if some input or output has all of its axes, which bounds
// its size. Other sums are left to kept_sums.c. The tensors of a scan are saved too, since the backward pass
// would have to store them in any case.
//
// The names are chosen for dense inputs. For ragged ones, a name that no longer fits is a 0 that nothing reads.
#include "transform/passes.h"

#include <math.h>

#include "ir/scan.h"
#include "ir/verify.h"
#include "transform/derivation.h"
#include "transform/derive.h"
#include "transform/kept_sums.h"
#include "transform/known_sums.h"
#include "transform/laws/laws.h"
#include "transform/naming.h"

typedef struct {
  Program *program;
  const Names *chosen; // NULL for all that may be saved
  NameMap savable;     // tensors
  Names sums;          // those of them that a derivative may hold again
  NameMap remainders;  // by the name of their logsumexp
  KeptSums kept;
  bool needs_one_program;

  // While reducers get statements of their own.
  Statements statements;
  const Node *root;
  Nodes loops;  // the indices of the reducers around the node at hand
  int branches; // around it
  int reducer_count;
} Forward;

// ---- What has to be computed by one program ----

enum { FROM_REDUCER = 1, FROM_SELECTION = 2, SHIFTED_BY_SELECTION = 4 };

static int origins_of(const Map *origins, const void *node_or_tensor) {
  const int *found = map_get(origins, node_or_tensor);
  return found ? *found : 0;
}

static void add_origins(Context *context, Map *origins, const void *node_or_tensor, int added) {
  int *all = NEW(context, int, 1);
  *all = added | origins_of(origins, node_or_tensor);
  map_put(context, origins, node_or_tensor, all);
}

// As in d[i,j] <= min[l](d[i,l]) and exp(s[i,j] - max[l](s[i,l])). With one side saved and the other computed
// again by other instructions, an element would have two values.
static bool rests_on_equal_values(const Program *program) {
  Context *context = program->graph->context;
  Map origins = {0};
  FOR_EACH (statement, program->statements) {
    Nodes nodes = statement->tensor->scan.number ? (Nodes){0} : statement_nodes(context, statement);
    FOR_EACH (item, nodes) {
      const Node *node = *item;
      Op op = node->op;
      int own = op == OP_LOAD ? origins_of(&origins, node->tensor) : op_is_reducer(op) ? FROM_REDUCER : 0;
      for (int i = 0; i < node->count; i++) own |= origins_of(&origins, node->args[i]);
      if (op == OP_MINIMUM || op == OP_MAXIMUM || op_is_ranked(op)) own |= FROM_SELECTION;
      if ((op == OP_SUB || op == OP_ADD) && own & FROM_SELECTION) own |= SHIFTED_BY_SELECTION;
      if (op == OP_EXP && own & SHIFTED_BY_SELECTION) return true;
      if (operations[op].binding == BINDS_COMPARE && node->args[0]->free.count && node->args[1]->has_load &&
          node->args[0]->has_load && own & FROM_REDUCER)
        return true;
      if (own && node->type >= TYPE_OPEN) add_origins(context, &origins, node, own);
    }
    add_origins(context, &origins, statement->tensor, origins_of(&origins, statement->value));
  }
  return false;
}

// ---- What may be saved ----

static bool is_same_extent(const Node *a, const Node *b) {
  return a == b || (a->op == OP_ROW_SIZE && b->op == OP_ROW_SIZE && a->tensor == b->tensor && a->tag == b->tag);
}

static bool has_axes_of(Graph *graph, Tensor *model, Nodes indices) {
  bool is_taken[RICCI_MAX_RANK] = {0};
  FOR_EACH (index, indices) {
    int axis = 0;
    while (axis < model->rank &&
           (is_taken[axis] || !is_same_extent(tensor_extent(graph, model, axis), (*index)->high)))
      axis++;
    if (axis >= model->rank) return false;
    is_taken[axis] = true;
  }
  return true;
}

static bool is_small(const Program *program, Nodes indices) {
  FOR_EACH (tensor, program->tensors) {
    if (((*tensor)->input >= 0 || (*tensor)->output >= 0) && has_axes_of(program->graph, *tensor, indices))
      return true;
  }
  return false;
}

// Whether they can be the axes of a result whose shape follows from those of the inputs.
static bool span_a_result(Context *context, Nodes indices) {
  FOR_EACH (index, indices) {
    Nodes parts = nodes_under(context, (*index)->high);
    FOR_EACH (part, parts) {
      if ((*part)->op == OP_LOAD && (*part)->count) return false;
    }
    if (!is_constant((*index)->low, 0)) return false;
  }
  return indices_needed(context, indices).count == indices.count;
}

static bool is_chosen(const Forward *forward, const char *name) {
  return !forward->chosen || names_find(forward->chosen, name) >= 0;
}

// Inside a range that is empty for some rows, its reads need not be in bounds for those.
static bool is_safe_outside(const Forward *forward, Graph *graph, Node *reducer) {
  FOR_EACH (item, forward->loops) {
    Node *index = *item;
    bool is_empty_too = index->low == reducer->args[ARG_LOW] && index->high == reducer->args[ARG_HIGH];
    if ((index->low->free.count || index->high->free.count) && !depends_on(reducer, index) && !is_empty_too)
      return has_plain_reads(graph, &(Map){0}, reducer);
  }
  return true;
}

// Unsaved, its slope follows from the row alone, and laws/target_factors.c computes that once for each row.
static bool reduces_a_looked_up_row(Context *context, Node *term, const Node *index) {
  Nodes nodes = nodes_under(context, term);
  FOR_EACH (item, nodes) {
    const Node *read = *item;
    if (read->op != OP_LOAD || !depends_on(read, index)) continue;
    if (read->count != 2 || read->args[1] != index || !read->args[0]->has_load ||
        depends_on(read->args[0], index))
      return false;
  }
  return true;
}

static Node *with_small_reducers_named(Rewriter *rewriter, Node *original) {
  Forward *forward = rewriter->state;
  Program *program = forward->program;
  Graph *graph = rewriter->graph;
  Op op = original->op;
  if (!original->nesting) return original;
  // The reads in a branch need not be in bounds outside it. It may still use what its condition has named.
  if (is_choice(original)) {
    rewrite(rewriter, original->args[0]);
    forward->branches++;
    Node *node = rewrite_arguments(rewriter, original);
    forward->branches--;
    return node;
  }
  if (!op_is_reducer(op)) return rewrite_arguments(rewriter, original);
  bool is_root = original == forward->root;
  Node *index, *term = open_reducer(graph, original, &index);
  // A reducer over several indices stays whole.
  if (term->op == op) forward->root = term;
  PUSH(graph->context, forward->loops, index);
  Node *reducer = make_reducer(graph, op, index, rewrite(rewriter, term), reducer_rank(original));
  forward->loops.count--;
  const char *name =
      program_unused_name(program, format_string(graph->context, "saved%d", ++forward->reducer_count));
  if (is_root || forward->branches || original->type < TYPE_OPEN || !is_chosen(forward, name) ||
      !span_a_result(graph->context, original->free) || !is_small(program, original->free) ||
      !is_safe_outside(forward, graph, original) ||
      (op == OP_LOGSUMEXP && reduces_a_looked_up_row(graph->context, term, index)))
    return reducer;
  Statement definition = define_apart(program, name, original->free, reducer);
  PUSH(graph->context, forward->statements, definition);
  return load_at(graph, definition.tensor, original->free);
}

static void name_small_reducers(Forward *forward) {
  Program *program = forward->program;
  FOR_EACH (statement, program->statements) {
    // An output may be rounded or changed in place, so such a sum is saved apart from it.
    bool is_apart = statement->tensor->output >= 0 && sums_exponentials(program->graph, statement->value);
    forward->root = is_apart ? NULL : statement->value;
    if (!statement->accumulates && !statement->tensor->scan.number)
      statement->value = rewrite_with(program->graph, statement->value, with_small_reducers_named, forward);
    PUSH(program->graph->context, forward->statements, *statement);
  }
  program->statements = forward->statements;
}

static bool may_be_saved(const Forward *forward, const Statement *definition) {
  const Tensor *tensor = definition->tensor;
  if (tensor->output >= 0) return true;
  if (!span_a_result(forward->program->graph->context, definition->indices)) return false;
  // A scan that is padded lays its states out in its own way, and to copy them takes as long as to compute
  // them.
  if (is_padded_scan(tensor)) return false;
  return tensor->scan.number ||
         (!forward->needs_one_program && (definition->value->nesting || tensor->is_accumulated) &&
          is_small(forward->program, definition->indices));
}

// What rounding took from a logsumexp. On paper it is 0, but laws/peaks.c subtracts the peak and the rest in
// turn.
static void define_remainder(Forward *forward, Tensor *total) {
  Program *program = forward->program;
  Graph *graph = program->graph;
  const char *name = program_unused_name(program, format_string(graph->context, "remainder_%s", total->name));
  if (!is_chosen(forward, name)) return;
  Nodes indices = indices_of_axes(graph, total);
  Node *value = load_at(graph, total, indices);
  Node *is_finite = make_is_finite(graph, value);
  Statement definition = make_definition(
      program, name, indices,
      make_ifelse(graph, is_finite, make_unary(graph, OP_NEG, BINARY(value, SUB, value)), make_real(graph, 0)));
  PUSH(graph->context, program->statements, definition);
  name_map_put(graph->context, &forward->remainders, total->name, definition.tensor);
  name_map_put(graph->context, &forward->savable, name, definition.tensor);
}

static void choose_kept_sums(Forward *forward) {
  KeptSums costly = find_costly_sums(forward->program);
  FOR_EACH (kept, costly) {
    if (is_chosen(forward, kept->name) && !is_small(forward->program, kept->sum->free))
      PUSH(forward->program->graph->context, forward->kept, *kept);
  }
}

static Forward begin_forward(Context *context, const Program *source, const Names *chosen) {
  Program *program = program_copy(context, source, NULL, NULL);
  Forward forward = {.program = program, .chosen = chosen, .needs_one_program = rests_on_equal_values(program)};
  bring_to_normal_form(program, true);
  if (!forward.needs_one_program) {
    choose_kept_sums(&forward);
    name_small_reducers(&forward);
  }
  for (int i = 0, count = program->statements.count; i < count; i++) {
    const Statement *statement = &program->statements.items[i];
    Tensor *tensor = statement->tensor;
    if (statement->accumulates || !is_chosen(&forward, tensor->name) || !may_be_saved(&forward, statement))
      continue;
    name_map_put(context, &forward.savable, tensor->name, tensor);
    if (tensor->output < 0 && sums_exponentials(program->graph, statement->value))
      PUSH(context, forward.sums, tensor->name);
    if (statement->value->op == OP_LOGSUMEXP && tensor->output < 0 && !tensor->scan.number &&
        !tensor->is_accumulated && !shares_its_terms(program->graph, statement->value))
      define_remainder(&forward, tensor);
  }
  return forward;
}

static void free_name(Program *program, const char *name) {
  Tensor *holder = program_find(program, name);
  if (holder) program_rename(program, holder, program_unused_name(program, name));
}

// ---- The two passes ----

Program *forward_pass(Context *context, const Program *source, Names saved) {
  Forward forward = begin_forward(context, source, &saved);
  Program *program = forward.program;
  Tensors outputs = program->outputs;
  keep_sums(program, forward.kept);
  FOR_EACH (kept, forward.kept) {
    name_map_put(context, &forward.savable, kept->name, program_find(program, kept->name));
  }
  FOR_EACH (name, saved) {
    Tensor *tensor = name_map_get(&forward.savable, *name);
    if (!tensor) {
      free_name(program, *name);
      Statement zero = make_definition(program, *name, (Nodes){0}, make_real(program->graph, 0));
      PUSH(context, program->statements, zero);
      tensor = zero.tensor;
    }
    if (tensor->output < 0) PUSH(context, outputs, tensor);
  }
  program_set_outputs(program, outputs);
  program_prune(program);
  verify_program(program);
  return program;
}

typedef struct {
  const Forward *forward;
  Derivation derivation;
  Map given; // tensors
} Backward;

static Tensor *remainder_of(Backward *backward, Tensor *total) {
  Program *program = backward->derivation.program;
  const Tensor *model = name_map_get(&backward->forward->remainders, total->name);
  if (!model || !map_get(&backward->given, total)) return NULL;
  Tensor *remainder = program_find(program, model->name);
  if (remainder) return remainder;
  remainder = add_partner(&backward->derivation, "remainder", total);
  program_rename(program, remainder, model->name);
  map_visit(program->graph->context, &backward->given, remainder);
  return remainder;
}

// x - z becomes (x - z) - remainder, with z under the guard by which laws/pins.c knows a saved logsumexp.
// A z of -inf is dealt with outside, so that the user's exponential and that of the derivative are one.
static Node *with_remainders(Rewriter *rewriter, Node *node) {
  Graph *graph = rewriter->graph;
  Node *difference = node->op == OP_EXP ? node->args[0] : node;
  Node *total = difference->op == OP_SUB ? without_guard(difference->args[1]) : NULL;
  Tensor *remainder = total && total->op == OP_LOAD ? remainder_of(rewriter->state, total->tensor) : NULL;
  if (!remainder) return rewrite_arguments(rewriter, node);
  bool is_guarded = total != difference->args[1];
  total = rewrite(rewriter, total);
  Node *x = rewrite(rewriter, difference->args[0]), *is_empty = BINARY(total, EQ, make_real(graph, -INFINITY));
  Node *value = BINARY(BINARY(x, SUB, make_ifelse(graph, is_empty, make_int(graph, 0), total)), SUB,
                       make_load(graph, remainder, total->args, total->count));
  if (node->op == OP_EXP) value = make_unary(graph, OP_EXP, value);
  // x + inf is inf or NaN, and so its own exponential.
  return is_guarded ? value : make_ifelse(graph, is_empty, BINARY(x, ADD, make_real(graph, INFINITY)), value);
}

// The VJP without the statements of what is saved. Of the `given`, those that it still has are read.
static Backward begin_backward(Context *context, const Forward *forward, Names variables) {
  Program *program = derive_from_known(context, forward->program, variables, forward->sums);
  Backward backward = {forward, {.program = program, .graph = program->graph}, {0}};
  FOR_EACH (tensor, program->tensors) {
    bool is_real = (*tensor)->type == TYPE_REAL && !(*tensor)->known;
    if (is_real && name_map_get(&forward->savable, (*tensor)->name))
      map_visit(context, &backward.given, *tensor);
  }
  Statements kept = {0};
  FOR_EACH (statement, program->statements) {
    if (map_get(&backward.given, statement->tensor)) continue;
    if (forward->remainders.map.count && !statement->tensor->scan.number)
      rewrite_roots(program->graph, statement, with_remainders, &backward);
    PUSH(context, kept, *statement);
  }
  program->statements = kept;
  program_prune(program);
  read_kept_sums(program, forward->kept);
  return backward;
}

static Tensor *given_tensor(const Backward *backward, const char *name) {
  Tensor *tensor = program_find(backward->derivation.program, name);
  return tensor && map_get(&backward->given, tensor) ? tensor : NULL;
}

static Tensor *kept_tensor(const Backward *backward, const char *name) {
  FOR_EACH (kept, backward->forward->kept) {
    if (same_string(kept->name, name)) return program_find(backward->derivation.program, name);
  }
  return NULL;
}

Names choose_saved(Context *context, const Program *source, Names variables) {
  Forward forward = begin_forward(context, source, NULL);
  Backward backward = begin_backward(context, &forward, variables);
  Names saved = {0};
  FOR_EACH (tensor, forward.program->tensors) {
    if (given_tensor(&backward, (*tensor)->name)) PUSH(context, saved, (*tensor)->name);
  }
  FOR_EACH (kept, forward.kept) {
    if (kept_tensor(&backward, kept->name)) PUSH(context, saved, kept->name);
  }
  return saved;
}

Program *backward_pass(Context *context, const Program *source, Names variables, Names saved) {
  Forward forward = begin_forward(context, source, &saved);
  Backward backward = begin_backward(context, &forward, variables);
  Program *program = backward.derivation.program;
  FOR_EACH (name, saved) {
    Tensor *tensor = given_tensor(&backward, *name);
    if (tensor) {
      add_input_like(&backward.derivation, tensor, tensor);
      continue;
    }
    tensor = kept_tensor(&backward, *name);
    if (!tensor) {
      free_name(program, *name);
      tensor = program_add_tensor(program, *name, TYPE_OPEN, RANK_UNKNOWN);
    }
    tensor->type = TYPE_OPEN;
    tensor->levels = program_levels_of(program, *name);
    program_add_input(program, tensor);
  }
  verify_program(program);
  return program;
}
