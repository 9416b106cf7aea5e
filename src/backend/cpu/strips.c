#include "backend/cpu/strips.h"

#include <math.h>

#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

// The product as it is written, which is needed only where the plain one is not finite.
static void fill_times(Emitter *emitter, Holes *holes, Op op) {
  fill(emitter, holes, "is_plain", "%d", op == OP_MUL);
  fill(emitter, holes, "times", "v_%s", operations[op == OP_MARKED_MUL ? op : OP_CHAIN].name);
}

// A function whose lanes are rows, from `row` on.
static void open_rows(Emitter *emitter) {
  open_pair_function(emitter);
  bind_lanes(emitter, emitter->kernel->strips.row, "row", "count");
}

// Ends a function that returns where the read lies for `column`, with 0 for the index `along`.
static void fill_line(Emitter *emitter, Holes *holes, Node *read, Node *along) {
  Graph *graph = emitter->graph;
  const Strips *strips = &emitter->kernel->strips;
  open_pair_function(emitter);
  bind_leaf(emitter, strips->column, "column", false);
  if (strips->copy) bind_leaf(emitter, strips->copy, "copy", false);
  Node *offset = element_offset(emitter, substitute_one(graph, read, along, make_int(graph, 0)));
  emit_line(emitter, "return %s + %s;", tensor_field(emitter, read->tensor), emit_value(emitter, offset));
  fill(emitter, holes, "line", "%s", close_scope(emitter));
  fill(emitter, holes, "pitch", "%s", emit_parameter(emitter, step_along(graph, read, strips->column)));
}

static const char *write_product(Emitter *emitter, int number) {
  const PairTile *product = &emitter->kernel->strips.products.items[number];
  Holes holes = {0};
  fill(emitter, &holes, "product", "%d", number);
  fill(emitter, &holes, "depth", "%s", emit_parameter(emitter, product->longest));
  fill_times(emitter, &holes, product->term->op);
  open_rows(emitter);
  bind_leaf(emitter, product->depth, "depth", false);
  emit_line(emitter, "return %s;", emit_as(emitter, product->operands[LEFT].values.items[0], true));
  fill(emitter, &holes, "left", "%s", close_scope(emitter));
  fill_line(emitter, &holes, product->operands[RIGHT].values.items[0], product->depth);
  return instantiate(emitter->context, "strip_product.c", &holes);
}

// `made` has the products and the held values of the earlier passes, and gains those of this one.
static void fill_terms(Emitter *emitter, Holes *holes, const Pass *pass, Map *made) {
  Context *context = emitter->context;
  const Strips *strips = &emitter->kernel->strips;
  Nodes nodes = outer_nodes(context, (Nodes){(Node *[]){pass->term, pass->quick_term}, 2, 2}), new = {0};
  Text products = {.context = context};
  open_rows(emitter);
  open_scope(emitter);
  bind_leaf(emitter, strips->column, "(first + c)", false);
  for (int n = 0; n < strips->products.count + strips->held.count; n++) {
    bool is_product = n < strips->products.count;
    Node *value =
        is_product ? strips->products.items[n].reducer : strips->held.items[n - strips->products.count];
    if (nodes_find(&nodes, value) < 0) continue;
    bool is_new = map_visit(context, made, value);
    if (is_product)
      text_add(&products, "if (%d || !block.is_kept) K(make_product_%d)(arguments, strip, &block, scratch);\n",
               is_new, n);
    if (is_product || !is_new)
      give_name(emitter, value, format_string(context, "planes[%d][c][v]", n));
    else
      PUSH(context, new, value);
  }
  fill(emitter, holes, "quick_term", "%s", emit_as(emitter, pass->quick_term, true));
  fill(emitter, holes, "term", "%s", emit_as(emitter, pass->term, true));
  FOR_EACH (value, new) {
    emit_line(emitter, "if (quick) planes[%d][c][v] = %s;",
              strips->products.count + nodes_find(&strips->held, *value), emit_value(emitter, *value));
  }
  fill(emitter, holes, "pair_values", "%s", close_scope(emitter));
  fill(emitter, holes, "row_values", "%s", close_scope(emitter));
  fill(emitter, holes, "products", "%s", text_string(&products));
}

static void fill_results(Emitter *emitter, Holes *holes, const Pass *pass) {
  Node *place = pass->place;
  open_rows(emitter);
  if (pass->lane) bind_leaf(emitter, pass->lane, "lane", false);
  Statement store = {.tensor = place->tensor,
                     .subscripts = {place->args, place->count, place->count},
                     .value = bind_variable(emitter, "total", TYPE_REAL, true)};
  emit_stores(emitter, (Statements){&store, 1, 1}, "");
  fill(emitter, holes, "store", "%s", close_scope(emitter));
}

static const char *write_pass(Emitter *emitter, int number, Map *made) {
  const Strips *strips = &emitter->kernel->strips;
  const Pass *pass = &strips->passes.items[number];
  Holes holes = {0};
  fill(emitter, &holes, "pass", "%d", number);
  fill(emitter, &holes, "is_sum", "%d", pass->op == OP_SUM);
  fill(emitter, &holes, "start", "%s",
       pass->op == OP_SUM       ? "0"
       : pass->op == OP_MINIMUM ? "INFINITE"
                                : "-INFINITE");
  fill(emitter, &holes, "join", "%s", pass->op == OP_MINIMUM ? "v_min" : "v_max");
  fill(emitter, &holes, "has_lanes", "%d", pass->lane != NULL);
  fill_times(emitter, &holes, pass->times);
  fill_terms(emitter, &holes, pass, made);
  if (pass->lane) {
    fill(emitter, &holes, "lanes", "%s", emit_parameter(emitter, known_size(pass->lane)));
    fill_line(emitter, &holes, pass->by_column ? pass->place : pass->factor, pass->lane);
  }
  if (pass->by_column) {
    open_pair_function(emitter);
    bind_leaf(emitter, strips->row, "row", false);
    bind_lanes(emitter, pass->lane, "lane", "count");
    emit_line(emitter, "return %s;", emit_as(emitter, pass->factor, true));
    fill(emitter, &holes, "factor", "%s", close_scope(emitter));
    fill(emitter, &holes, "total_type", "%s", pass->place->tensor->dtype == DTYPE_F64 ? "double" : "float");
  } else {
    fill_results(emitter, &holes, pass);
  }
  const char *file = pass->by_column ? "strip_columns.c" : pass->lane ? "strip_rows.c" : "strip_fold.c";
  return format_string(emitter->context, "%s\n%s", instantiate(emitter->context, "strip_terms.c", &holes),
                       instantiate(emitter->context, file, &holes));
}

const char *write_cpu_strips(Emitter *emitter, Launch *launch) {
  Context *context = emitter->context;
  const Strips *strips = &emitter->kernel->strips;
  Nodes batch = emitter->kernel->indices;
  Holes holes = {0};
  Text functions = {.context = context}, calls = {.context = context};
  Map made = {0};
  for (int n = 0; n < strips->products.count; n++) {
    text_add(&functions, "%s\n", write_product(emitter, n));
    text_add(&calls, "K(pack_rows_%d)(arguments, &strip, scratch);\n", n);
  }
  for (int n = 0; n < strips->passes.count; n++) {
    text_add(&functions, "%s\n", write_pass(emitter, n, &made));
    text_add(&calls, "K(pass_%d)(arguments, &strip, scratch);\n", n);
  }
  fill(emitter, &holes, "functions", "%s", text_string(&functions));
  fill(emitter, &holes, "calls", "%s", text_string(&calls));
  fill(emitter, &holes, "strip_rows", "%d", STRIP_ROWS);
  fill(emitter, &holes, "block_columns", "%d", STRIP_COLUMNS);
  fill(emitter, &holes, "most_lanes", "%d", MAX_STRIP_LANES);
  fill(emitter, &holes, "narrow_terms", "%d", MAX_NARROW_TERMS);
  fill(emitter, &holes, "product_count", "%d", strips->products.count);
  fill(emitter, &holes, "held_count", "%d", strips->held.count);
  fill(emitter, &holes, "kept_blocks", "%s", emit_parameter(emitter, strips->kept_blocks));
  int64_t tasks = strips->copy && !strips->run_start ? known_size(strips->copy)
                                                     : divide_up(known_size(strips->row), STRIP_ROWS);
  launch->tasks = tasks * llround(indices_size(emitter->graph, batch));
  fill(emitter, &holes, "tasks_of_batch", "%s", emit_parameter(emitter, tasks));
  fill(emitter, &holes, "batch_rank", "%d", batch.count + 1);
  open_scope(emitter);
  fill(emitter, &holes, "rows", "%s", emit_value(emitter, strips->row->high));
  fill(emitter, &holes, "columns", "%s", emit_value(emitter, strips->column->high));
  fill(emitter, &holes, "batch_count", "%s", emit_count(emitter, batch));
  fill(emitter, &holes, "sizes", "%s", close_scope(emitter));
  open_scope(emitter);
  emit_unravel(emitter, batch, "batch_number", "whole");
  for (int i = 0; i < batch.count; i++)
    emit_line(emitter, "strip.batch[%d] = %s;", i, emit_value(emitter, batch.items[i]));
  fill(emitter, &holes, "find_batch", "%s", close_scope(emitter));
  open_pair_function(emitter);
  bind_leaf(emitter, strips->row, "row", false);
  emit_line(emitter, "*low = %s;", emit_value(emitter, strips->range->low));
  emit_line(emitter, "*high = %s;", emit_value(emitter, strips->range->high));
  fill(emitter, &holes, "row_range", "%s", close_scope(emitter));
  open_pair_function(emitter);
  bind_leaf(emitter, strips->row, "row", false);
  emit_line(emitter, "return %s;", strips->run_start ? emit_value(emitter, strips->run_start) : "row");
  fill(emitter, &holes, "run_start", "%s", close_scope(emitter));
  fill(emitter, &holes, "takes_runs", "%d", strips->run_start != NULL);
  return instantiate(context, "strips.c", &holes);
}
