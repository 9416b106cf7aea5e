#include "ir/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/linear.h"
#include "ir/scan.h"

enum { PRINT_LIMIT_MIB = 16 };

typedef struct {
  Program *program;
  Graph *graph;
  Text text;
  Names taken; // the names of the indices in scope
  Map names;   // of indices
  Tensors inputs_seen;
  Map read;
  int subscript_depth;
  bool scalar_in_subscript; // it would parse as an index unless it is declared
  bool bounds_stated;       // for every index of this statement
  const Statement *statement;
  const char *time_names[MAX_SCAN_INDICES]; // of the scan that is open
} Printer;

static void print_node(Printer *printer, Node *node, int binding);

// Counting from 1 exists only in the text: there an index is one more than it is in the program.
static void print_position(Printer *printer, Node *node, int64_t offset, int binding) {
  print_node(printer,
             offset ? make_binary(printer->graph, OP_ADD, node, make_int(printer->graph, offset)) : node,
             binding);
}

static bool is_position(const Node *node) { return node->op == OP_INDEX || op_gives_position(node->op); }

static void note_tensor(Printer *printer, Tensor *tensor) {
  Context *context = printer->graph->context;
  if (map_visit(context, &printer->read, tensor) && tensor->input >= 0)
    PUSH(context, printer->inputs_seen, tensor);
}

static void print_subscripts(Printer *printer, Node *const *subscripts, int count) {
  printer->subscript_depth++;
  for (int axis = 0; axis < count; axis++) {
    text_add(&printer->text, "%s", axis ? "," : "[");
    print_position(printer, subscripts[axis], printer->program->base, 0);
  }
  printer->subscript_depth--;
  if (count) text_add(&printer->text, "]");
}

static void enter_index(Printer *printer, Node *index) {
  Context *context = printer->graph->context;
  const char *name = index->name;
  for (int suffix = 2; names_find(&printer->taken, name) >= 0 || program_find(printer->program, name); suffix++)
    name = format_string(context, "%s%d", index->name, suffix);
  PUSH(context, printer->taken, name);
  map_put(context, &printer->names, index, (void *)name);
}

// Whether the reader would infer the range of `index` from the axes it stands alone in.
static bool range_is_implied(Printer *printer, Node *index, Nodes nodes) {
  bool implied = false;
  FOR_EACH (item, nodes) {
    for (int axis = 0; (*item)->op == OP_LOAD && axis < (*item)->count; axis++) {
      if ((*item)->args[axis] != index) continue;
      if (tensor_extent_at(printer->graph, (*item)->tensor, axis, (*item)->args) != index->high) return false;
      implied = true;
    }
  }
  return implied && is_constant(index->low, 0) && !printer->bounds_stated;
}

static void print_range(Printer *printer, Node *index) {
  int base = printer->program->base;
  if (!is_constant(index->low, 0)) {
    print_position(printer, index->low, base, BINDS_ADD);
    text_add(&printer->text, " <= ");
  }
  text_add(&printer->text, "%s %s ", (const char *)map_get(&printer->names, index), base ? "<=" : "<");
  print_node(printer, index->high, BINDS_ADD);
}

static void print_reducer(Printer *printer, Node *node) {
  Text *text = &printer->text;
  int outer = printer->taken.count;
  Op op = node->op;
  Node *rank = reducer_rank(node);
  text_add(text, "%s[", operations[op].spelling);
  do {
    Node *index;
    node = open_reducer(printer->graph, node, &index);
    if (printer->taken.count > outer) text_add(text, ",");
    enter_index(printer, index);
    if (range_is_implied(printer, index, nodes_under(text->context, node)))
      text_add(text, "%s", (const char *)map_get(&printer->names, index));
    else
      print_range(printer, index);
  } while (op == OP_SUM && node->op == op);
  text_add(text, "](");
  print_node(printer, node, 0);
  printer->taken.count = outer;
  if (rank) {
    text_add(text, ", ");
    print_position(printer, rank, printer->program->base, 0);
  }
  text_add(text, ")");
}

static void print_constant(Text *text, Number value) {
  if (!value.is_real)
    text_add(text, "%" PRId64, value.integer);
  else
    text_add(text, "%s", isnan(value.real) ? "(inf - inf)" : format_real(text->context, value.real));
}

static bool is_imaginary_number(const Node *node) {
  if (node->op != OP_COMPLEX || !is_constant(node->args[0], 0) || node->args[1]->op != OP_CONSTANT)
    return false;
  return number_real(node->args[1]->value) > 0 && isfinite(number_real(node->args[1]->value));
}

// Prints a node as it stands, with a position as the text counts it.
static void print_plain(Printer *printer, Node *node, int binding) {
  Text *text = &printer->text;
  const Operation *operation = &operations[node->op];
  bool negative = node->op == OP_CONSTANT && signbit(number_real(node->value));
  bool bracketed = (negative ? BINDS_PREFIX : operation->binding) < binding;
  if (text->length > (size_t)PRINT_LIMIT_MIB << 20)
    fail(text->context, RICCI_ERROR_FORMULA, "the text of the formula is longer than %d MiB", PRINT_LIMIT_MIB);
  if (bracketed) text_add(text, "(");
  if (node->op == OP_CONSTANT) {
    print_constant(text, node->value);
  } else if (node->op == OP_INDEX || node->op == OP_VARIABLE) {
    const char *name = map_get(&printer->names, node);
    text_add(text, "%s", name ? name : node->name ? node->name : "n");
  } else if (node->op == OP_SIZE) {
    note_tensor(printer, node->tensor);
    text_add(text, "size(%s, %d)", node->tensor->name, (int)node->tag + printer->program->base);
  } else if (node->op == OP_LOAD) {
    printer->scalar_in_subscript |=
        node->count == 0 && printer->subscript_depth && !map_get(&printer->read, node->tensor);
    note_tensor(printer, node->tensor);
    text_add(text, "%s", node->tensor->name);
    print_subscripts(printer, node->args, node->count);
  } else if (is_imaginary_number(node)) {
    text_add(text, binding > BINDS_POWER ? "(" : "");
    print_constant(text, node->args[1]->value);
    text_add(text, binding > BINDS_POWER ? "im)" : "im");
  } else if (operation->form == FORM_REDUCER) {
    print_reducer(printer, node);
  } else if (operation->form == FORM_PREFIX) {
    text_add(text, "%s", operation->spelling);
    print_node(printer, node->args[0], BINDS_PREFIX);
  } else if (operation->form == FORM_INFIX) {
    bool power = node->op == OP_POW;
    print_node(printer, node->args[0], operation->binding + (power || operation->binding == BINDS_COMPARE));
    text_add(text, power ? "%s" : " %s ", operation->spelling);
    print_node(printer, node->args[1], operation->binding + !power);
  } else {
    text_add(text, "%s(", operation->spelling);
    for (int i = 0; i < node->count; i++) {
      if (i) text_add(text, ", ");
      print_node(printer, node->args[i], 0);
    }
    text_add(text, ")");
  }
  if (bracketed) text_add(text, ")");
}

// An integer sum when counting from 1: each position in it prints one higher, which the constant makes up for.
static void print_shifted_sum(Printer *printer, Node *node, int binding) {
  Text *text = &printer->text;
  Linear sum = linear_of(printer->graph, node);
  FOR_EACH (term, sum.terms) {
    sum.constant -= is_position(term->atom) ? term->factor : 0;
  }
  bool single = sum.terms.count == 1 && sum.terms.items[0].factor == 1 && sum.constant == 0;
  bool bracketed = !single && binding > BINDS_ADD;
  if (bracketed) text_add(text, "(");
  FOR_EACH (term, sum.terms) {
    bool first = term == sum.terms.items;
    text_add(text, "%s", term->factor < 0 ? (first ? "-" : " - ") : (first ? "" : " + "));
    if (imaxabs(term->factor) != 1) text_add(text, "%" PRId64 " * ", (int64_t)imaxabs(term->factor));
    print_plain(printer, term->atom, single ? binding : BINDS_PREFIX);
  }
  if (sum.terms.count == 0)
    text_add(text, "%" PRId64, sum.constant);
  else if (sum.constant)
    text_add(text, " %c %" PRId64, sum.constant < 0 ? '-' : '+', (int64_t)imaxabs(sum.constant));
  if (bracketed) text_add(text, ")");
}

static void print_node(Printer *printer, Node *node, int binding) {
  // Inside its scan, a read of an earlier step needs no condition.
  Node *state = earlier_step_in(printer->graph, node);
  if (state && is_constant(node->args[2], 0) && reads_state(state, printer->statement->tensor)) node = state;
  bool integer_sum = (node->op == OP_ADD || node->op == OP_SUB) &&
                     (node->type == TYPE_INT || (printer->subscript_depth && node->args[1]->op == OP_CONSTANT));
  if (printer->program->base && (is_position(node) || integer_sum))
    print_shifted_sum(printer, node, binding);
  else
    print_plain(printer, node, binding);
}

// An affine subscript would shorten a range that is left to inference.
static bool has_computed_subscript(Nodes nodes) {
  FOR_EACH (item, nodes) {
    for (int axis = 0; (*item)->op == OP_LOAD && axis < (*item)->count; axis++) {
      const Node *subscript = (*item)->args[axis];
      if (subscript->free.count && subscript->op != OP_INDEX && subscript->op != OP_LOAD) return true;
    }
  }
  return false;
}

static void print_statement(Printer *printer, const Statement *statement) {
  Text *text = &printer->text;
  Nodes nodes = statement_nodes(text->context, statement);
  Nodes times = {0};
  printer->statement = statement;
  printer->bounds_stated = statement->tensor->scan.number || has_computed_subscript(nodes);
  printer->taken.count = 0;
  for (int which = 0; which < scan_rank(statement->tensor); which++) {
    PUSH(text->context, times, statement->subscripts.items[scan_axis(statement->tensor, which)]);
    PUSH(text->context, printer->taken, printer->time_names[which]);
    map_put(text->context, &printer->names, times.items[which], (void *)printer->time_names[which]);
  }
  FOR_EACH (index, statement->indices) {
    if (nodes_find(&times, *index) < 0) enter_index(printer, *index);
  }
  text_add(text, "%s", statement->tensor->name);
  print_subscripts(printer, statement->subscripts.items, statement->subscripts.count);
  bool observes = statement->tensor->is_observed && statement->tensor->output >= 0;
  text_add(text, " %s ", observes && !statement->accumulates ? "~" : sign_of(statement->accumulates));
  print_node(printer, statement->value, 0);
  const char *separator = " where ";
  FOR_EACH (index, statement->indices) {
    if (!statement->accumulates && range_is_implied(printer, *index, nodes)) continue;
    text_add(text, "%s", separator);
    print_range(printer, *index);
    separator = ", ";
  }
  if (statement->condition) {
    text_add(text, " if ");
    print_node(printer, statement->condition, 0);
  }
}

static void print_scan(Printer *printer, Statements block) {
  const Tensor *first = block.items->tensor;
  printer->taken.count = 0;
  for (int which = 0; which < scan_rank(first); which++) {
    Node *time = block.items->subscripts.items[scan_axis(first, which)];
    enter_index(printer, time);
    printer->time_names[which] = map_get(&printer->names, time);
    text_add(&printer->text, "%s %s", which ? "," : "scan", printer->time_names[which]);
  }
  text_add(&printer->text, "%s {\n", first->scan.is_reverse ? " reverse" : "");
  FOR_EACH (statement, block) {
    text_add(&printer->text, "  ");
    print_statement(printer, statement);
    text_add(&printer->text, "\n");
  }
  text_add(&printer->text, "}");
}

static const char *declaration(Context *context, const char *keyword, Tensors declared, Tensors implied,
                               bool always) {
  bool same = declared.count == implied.count;
  Names names = {0};
  for (int i = 0; i < declared.count; i++) {
    same = same && declared.items[i] == implied.items[i];
    PUSH(context, names, declared.items[i]->name);
  }
  return (same && !always) || !names.count
             ? ""
             : format_string(context, "%s %s\n", keyword, names_join(context, &names));
}

const char *print_program(Program *program) {
  Context *context = program->graph->context;
  Printer printer = {.program = program, .graph = program->graph, .text = {.context = context}};
  for (Statements block = {0}; next_block(program->statements, &block);) {
    if (printer.text.length) text_add(&printer.text, "\n");
    if (block.items->tensor->scan.number)
      print_scan(&printer, block);
    else
      print_statement(&printer, block.items);
  }
  Tensors unread = {0};
  FOR_EACH (statement, program->statements) {
    if (!statement->accumulates && !map_get(&printer.read, statement->tensor))
      PUSH(context, unread, statement->tensor);
  }
  return format_string(
      context, "%s%s%s",
      declaration(context, "inputs", program->inputs, printer.inputs_seen, printer.scalar_in_subscript),
      declaration(context, "outputs", program->outputs, unread, program->scan_count > 0),
      text_string(&printer.text));
}
