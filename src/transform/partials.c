// Reverse mode for all rows at once. A row reaches only a few elements of each tensor, so the adjoint of a
// tensor is kept as a list of the reads that reach it, each with its weight.
#include "transform/partials.h"

#include "ir/layout.h"
#include "ir/linear.h"
#include "ir/prove.h"
#include "transform/algebra.h"
#include "transform/derivation.h"
#include "transform/lower.h"
#include "transform/naming.h"
#include "transform/slopes.h"

enum { MAX_READS = 4000, MAX_FAMILIES = 1024, MAX_UNROLLED_FAMILIES = 64, MAX_INLINE_WEIGHT_DEPTH = 200 };

// The subscripts depend on the row and on the loops.
typedef struct {
  Node *read, *weight;
  Nodes loops;
} Site;
typedef LIST(Site) Sites;

typedef struct {
  Derivation derivation;
  Graph *graph;
  Statements statements; // as they were
  Map changing;          // tensors that depend on the variables in any way
  int64_t unrolled;      // the longest range to write out
  Nodes row;
  Nodes standard_loops[RICCI_MAX_RANK]; // for each position, one for each extent, so that equal reads are equal
  Map sites;                            // of each tensor, for the present rows
  int reads;
  bool declined;
  Tensors values, places;
  Partials *partials;
} Reader;

static void pull_back(Reader *reader, Nodes loops, Node *root, Node *value, Node *weight);

static Node *as_integer(Graph *graph, Node *node) {
  return node->type == TYPE_REAL ? make_unary(graph, OP_INT, node) : node;
}

static int64_t known_value(const Node *node) { return number_integer(node->value); }

static Node *standard_loop(Reader *reader, int position, Node *loop) {
  FOR_EACH (standard, reader->standard_loops[position]) {
    if (known_value((*standard)->high) == known_value(loop->high)) return *standard;
  }
  Node *standard = make_index(reader->graph, loop->name, loop->low, loop->high);
  PUSH(reader->graph->context, reader->standard_loops[position], standard);
  return standard;
}

static void receive(Reader *reader, Nodes loops, Node *read, Node *weight) {
  Graph *graph = reader->graph;
  Context *context = graph->context;
  Nodes kept = {0}, standard = {0};
  for (int axis = 0; axis < read->count; axis++) {
    reader->declined |= reads_from(nodes_under(context, read->args[axis]), &reader->changing);
    FOR_EACH (loop, loops) {
      if (depends_on(read->args[axis], *loop)) nodes_add(context, &kept, *loop);
    }
  }
  reader->declined |= ++reader->reads > MAX_READS || kept.count + reader->row.count > RICCI_MAX_RANK;
  if (reader->declined) return;
  for (int i = loops.count - 1; i >= 0; i--)
    if (nodes_find(&kept, loops.items[i]) < 0) weight = sum_over(graph, loops.items[i], weight);
  for (int i = 0; i < kept.count; i++) PUSH(context, standard, standard_loop(reader, i, kept.items[i]));
  read = substitute(graph, read, kept.items, standard.items, kept.count);
  weight = substitute(graph, weight, kept.items, standard.items, kept.count);
  Sites *sites = map_get(&reader->sites, read->tensor);
  if (!sites) map_put(context, &reader->sites, read->tensor, sites = NEW(context, Sites, 1));
  FOR_EACH (site, *sites) {
    if (site->read != read) continue;
    site->weight = add_terms(graph, site->weight, weight);
    return;
  }
  PUSH(context, *sites, (Site){read, weight, standard});
}

static void pull_back_term(Reader *reader, Nodes loops, Node *index, Node *position, Node *term, Node *slope,
                           Node *weight) {
  Graph *graph = reader->graph;
  term = simplify(graph, substitute_one(graph, term, index, position));
  pull_back(reader, loops, term, term, chain(graph, weight, substitute_one(graph, slope, index, position)));
}

// The loop gets a range that is the same for all rows. Terms that do not count there get a weight of 0.
static void pull_back_reducer(Reader *reader, Nodes loops, Node *reducer, Node *value, Node *weight) {
  Graph *graph = reader->graph;
  Node *exists, *index, *term = open_reducer(graph, reducer, &index), *one = make_int(graph, 1);
  Node *winner = winning_position(graph, reducer, &exists);
  Node *slope = winner ? only_if(graph, make_binary(graph, OP_EQ, index, winner), one)
                       : term_slope(graph, reducer, value, index);
  Node *low = index->low, *high = index->high;
  bool is_whole = low->type != TYPE_REAL && high->type != TYPE_REAL;
  Node *length = is_whole ? int_subtract(graph, high, low) : NULL;
  if (length && !length->known) {
    Node *inside = make_binary(graph, OP_AND, make_binary(graph, OP_LE, low, index),
                               make_binary(graph, OP_LT, index, high));
    slope = only_if(graph, inside, slope);
    low = extreme_over_ranges(graph, low, false);
    high = extreme_over_ranges(graph, high, true);
    length = low && high ? int_subtract(graph, high, low) : NULL;
  }
  reader->declined |= !length || !length->known;
  if (!length || reader->declined) return;
  for (int64_t step = 0; step < known_value(length) && known_value(length) <= reader->unrolled; step++)
    pull_back_term(reader, loops, index, int_offset(graph, low, step), term, slope, weight);
  if (known_value(length) <= reader->unrolled) return;
  Node *loop = make_index(graph, index->name, make_int(graph, 0), length);
  pull_back_term(reader, nodes_with(graph->context, loops, loop), index, int_combine(graph, low, 1, loop), term,
                 slope, weight);
}

static void pull_back(Reader *reader, Nodes loops, Node *root, Node *value, Node *weight) {
  Graph *graph = reader->graph;
  Nodes order = active_nodes(&reader->derivation, root, NULL, NULL);
  Map weights = {0};
  map_put(graph->context, &weights, root, weight);
  for (int i = order.count - 1; i >= 0 && !reader->declined; i--) {
    Node *node = order.items[i], *arriving = map_get(&weights, node), *own_value = node == root ? value : node;
    if (!arriving) continue;
    if (node->op == OP_LOAD) {
      receive(reader, loops, node, arriving);
    } else if (op_is_reducer(node->op)) {
      pull_back_reducer(reader, loops, node, own_value, arriving);
    } else {
      pass_to_operands(&reader->derivation, node, own_value, &weights);
    }
  }
}

static Tensor *define(Reader *reader, const char *name, Nodes indices, Node *value) {
  Statement statement = define_apart(reader->derivation.program, name, indices, value);
  add_statement(&reader->derivation, statement);
  return statement.tensor;
}

static void pass_through(Reader *reader, const Statement *statement, const Site *site) {
  Graph *graph = reader->graph;
  Node *weight = site->weight, *subscripts[RICCI_MAX_RANK];
  if (weight->nesting || weight->depth > MAX_INLINE_WEIGHT_DEPTH || (site->loops.count && weight->depth > 1)) {
    Nodes indices = {0}, all = nodes_joined(graph->context, site->loops, reader->row);
    FOR_EACH (index, all) {
      if (depends_on(weight, *index)) PUSH(graph->context, indices, *index);
    }
    weight = load_at(graph, define(reader, "weight", indices, real_or_zero(graph, weight)), indices);
  }
  for (int axis = 0; axis < site->read->count; axis++)
    subscripts[axis] = as_integer(graph, site->read->args[axis]);
  Node *root = simplify(
      graph, substitute(graph, statement->value, statement->indices.items, subscripts, site->read->count));
  pull_back(reader, site->loops, root, statement->tensor->is_accumulated ? root : site->read, weight);
}

// Both branches of every ifelse are evaluated here, so a subscript is moved into its axis. That changes only
// terms whose weight is 0.
static Node *kept_in_bounds(Rewriter *rewriter, Node *original) {
  Graph *graph = rewriter->graph;
  Node *node = original->has_load ? rewrite_arguments(rewriter, original) : original,
       *subscripts[RICCI_MAX_RANK];
  if (node->op != OP_LOAD) return node;
  for (int axis = 0; axis < node->count; axis++) {
    Tensor *tensor = node->tensor;
    Node *extent =
        as_integer(graph, tensor->input >= 0 ? make_size(graph, tensor, axis) : tensor->extents[axis]);
    Node *subscript = as_integer(graph, node->args[axis]);
    subscripts[axis] =
        proves_in_range(graph, subscript, extent, (Nodes){0})
            ? subscript
            : make_binary(graph, OP_MIN, make_binary(graph, OP_MAX, subscript, make_int(graph, 0)),
                          int_offset(graph, extent, -1));
  }
  return make_load(graph, node->tensor, subscripts, node->count);
}

// In terms of sizes rather than numbers, so that another shape needs no other kernel.
static Node *place_of(Graph *graph, Node *read) {
  Tensor *tensor = read->tensor;
  bool column_major = tensor->rank > 1 && tensor->strides[0] < tensor->strides[tensor->rank - 1];
  Node *place = make_int(graph, 0);
  read = rewrite_with(graph, read, kept_in_bounds, NULL);
  for (int i = 0; i < tensor->rank; i++) {
    int axis = column_major ? tensor->rank - 1 - i : i;
    place = make_binary(graph, OP_ADD, make_binary(graph, OP_MUL, place, make_size(graph, tensor, axis)),
                        read->args[axis]);
  }
  return place;
}

static void add_family(Reader *reader, Family family, const Site *site) {
  Graph *graph = reader->graph;
  Context *context = graph->context;
  Node *place = place_of(graph, site->read);
  Nodes all = nodes_joined(context, site->loops, reader->row);
  double width = 1;
  FOR_EACH (loop, site->loops) {
    width *= (double)known_value((*loop)->high);
  }
  reader->declined |=
      width > INT32_MAX || reader->values.count == (reader->unrolled ? MAX_UNROLLED_FAMILIES : MAX_FAMILIES);
  if (reader->declined) return;
  FOR_EACH (index, reader->row) {
    family.places_vary_by_row |= depends_on(place, *index);
  }
  family.variable = site->read->tensor->input;
  family.width = (int64_t)width;
  family.places_output = place->known ? -1 : reader->places.count;
  family.place = known_value(place);
  reader->partials->places_read_data |= place->has_load && !place->known;
  if (!place->known)
    PUSH(context, reader->places,
         define(reader, "place", family.places_vary_by_row ? all : site->loops, place));
  PUSH(context, reader->values, define(reader, "entry", all, real_or_zero(graph, site->weight)));
  PUSH(context, reader->partials->families, family);
}

static Sites sites_of(const Reader *reader, const Tensor *tensor) {
  const Sites *sites = map_get(&reader->sites, tensor);
  return sites ? *sites : (Sites){0};
}

static void read_rows(Reader *reader, Node *element, Family rows) {
  reader->sites = (Map){0};
  receive(reader, (Nodes){0}, element, make_int(reader->graph, 1));
  for (int i = reader->statements.count - 1; i >= 0; i--) {
    const Statement *statement = &reader->statements.items[i];
    Sites sites = sites_of(reader, statement->tensor);
    FOR_EACH (site, sites) {
      reader->declined |=
          keeps_extreme(statement) && map_get(&reader->derivation.active_tensors, statement->tensor);
      if (!site->weight || !is_active(&reader->derivation, statement->value)) continue;
      reader->declined |= statement->accumulates;
      if (!reader->declined) pass_through(reader, statement, site);
    }
  }
  FOR_EACH (variable, reader->derivation.variables) {
    Sites sites = sites_of(reader, *variable);
    FOR_EACH (site, sites) {
      if (site->weight) add_family(reader, rows, site);
    }
  }
}

// A short last axis is written out, so that its rows share their work and find their reads to be constant.
static void read_output(Reader *reader, Tensor *output, int64_t first_row) {
  Graph *graph = reader->graph;
  Nodes subscripts = reader->row = indices_over(&reader->derivation, output);
  int last = output->rank - 1;
  bool is_short = last >= 0 && output->shape[last] <= reader->unrolled;
  int64_t step = is_short ? output->shape[last] : 1, rows = (int64_t)tensor_elements(output) / step;
  reader->row.count -= is_short;
  for (int64_t i = 0; i < step; i++) {
    if (is_short) subscripts.items[last] = make_int(graph, i);
    read_rows(reader, load_at(graph, output, subscripts),
              (Family){.first_row = first_row + i, .row_step = step, .rows = rows});
  }
}

static Program *with_outputs(Program *program, Tensors outputs) {
  program_set_outputs(program, outputs);
  Program *copy = program_copy(program->graph->context, program, NULL, NULL);
  program_prune(copy);
  return copy;
}

static void find_changing(Reader *reader) {
  Context *context = reader->graph->context;
  FOR_EACH (variable, reader->derivation.variables) {
    map_visit(context, &reader->changing, *variable);
  }
  FOR_EACH (statement, reader->statements) {
    if (reads_from(statement_nodes(context, statement), &reader->changing))
      map_visit(context, &reader->changing, statement->tensor);
  }
}

bool read_partials(Program *program, Names variables, bool unrolls, Partials *partials) {
  *partials = (Partials){0};
  FOR_EACH (tensor, program->tensors) {
    if (tensor_elements(*tensor) == 0 && (*tensor)->output < 0) return false;
  }
  name_costly_terms(program, variables, false, INT32_MAX);
  Reader reader = {.derivation = begin_derivation(program, variables),
                   .graph = program->graph,
                   .statements = program->statements,
                   .unrolled = unrolls ? SHORT_RANGE : 0,
                   .partials = partials};
  find_changing(&reader);
  int64_t first_row = 0;
  FOR_EACH (output, program->outputs) {
    if (tensor_elements(*output) > 0) read_output(&reader, *output, first_row);
    first_row += (int64_t)tensor_elements(*output);
  }
  if (reader.declined || !reader.values.count) return false;
  FOR_EACH (statement, program->statements) {
    if (tensor_elements(statement->tensor) > 0 || !statement->tensor->is_bound)
      statement->value = rewrite_with(program->graph, statement->value, kept_in_bounds, NULL);
  }
  partials->values = with_outputs(program, reader.values);
  partials->places = reader.places.count ? with_outputs(program, reader.places) : NULL;
  return true;
}
