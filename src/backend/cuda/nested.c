#include "backend/cuda/nested.h"

#include "backend/cuda/fours.h"
#include "backend/cuda/product.h"
#include "backend/emit/holes.h"
#include "schedule/analysis/work.h"

enum { PART_TERMS = 16, WARPS = 8 };
// For sums and operands, of the 128 that a thread has beside a second block.
enum { MOST_SHARED_REGISTERS = 112 };

static int inner_parts(const Kernel *kernel, int number) {
  return number < kernel->nested.inner_count ? (int)divide_up(kernel->nested.inner[number].longest, PART_TERMS)
                                             : 0;
}

static const char *inner_hole(Emitter *emitter, int number, const char *name) {
  return format_string(emitter->context, "%s_%s", number ? "second" : "first", name);
}

// Without a second product, its holes repeat those of the first, and it has no parts.
static void fill_inner(Emitter *emitter, Holes *holes, int number) {
  const Kernel *kernel = emitter->kernel;
  const PairTile *inner = &kernel->nested.inner[number % kernel->nested.inner_count];
  fill(emitter, holes, inner_hole(emitter, number, "parts"), "%d", inner_parts(kernel, number));
  fill(emitter, holes, inner_hole(emitter, number, "is_whole"), "%d", inner->longest % PART_TERMS == 0);
  fill(emitter, holes, inner_hole(emitter, number, "is_turned"), "%d", is_turned(inner));
  open_pair_function_at(emitter, inner->row, "row", inner->depth, "depth");
  fill(emitter, holes, inner_hole(emitter, number, "low"), "%s", emit_value(emitter, inner->depth->low));
  fill(emitter, holes, inner_hole(emitter, number, "high"), "%s", emit_value(emitter, inner->depth->high));
  emit_line(emitter, "return %s;", four_code(emitter, inner->operands[LEFT].values.items[0], inner->depth));
  fill(emitter, holes, inner_hole(emitter, number, "left"), "%s", close_scope(emitter));
}

static void open_term(Emitter *emitter, Nodes by_column) {
  const Kernel *kernel = emitter->kernel;
  open_pair_function_at(emitter, kernel->pair.row, "row", kernel->pair.depth, "column");
  for (int i = 0; i < kernel->nested.inner_count; i++)
    give_name(emitter, kernel->nested.inner[i].reducer, format_string(emitter->context, "inner[%d]", i));
  for (int i = 0; i < by_column.count; i++)
    give_name(emitter, by_column.items[i], format_string(emitter->context, "values[%d]", i));
  if (kernel->nested.peak) bind_leaf(emitter, kernel->nested.peak, "peak", false);
}

static Node *quick_form(Emitter *emitter, Node *term) {
  return quick_loop_term(emitter->graph, term, just(emitter->context, emitter->kernel->pair.depth), false).term;
}

// Returns how many values each column has.
static int fill_terms(Emitter *emitter, Holes *holes) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  const Nested *nested = &kernel->nested;
  Nodes terms = nodes_joined(context, nested->terms, kernel->pair.operands[LEFT].values), by_column = {0};
  FOR_EACH (term, terms) {
    *term = quick_form(emitter, *term);
  }
  Node *key = nested->key ? quick_form(emitter, nested->key) : make_real(emitter->graph, 0);
  Nodes shared = shared_operands(context, nodes_with(context, terms, key), kernel->pair.depth, kernel->pair.row,
                                 MAX_SHARED_OPERANDS);
  FOR_EACH (value, shared) {
    if (!nested->peak || !depends_on(*value, nested->peak)) PUSH(context, by_column, *value);
  }
  open_pair_function(emitter);
  bind_leaf(emitter, kernel->pair.depth, "column", false);
  emit_into(emitter, "values", by_column, false);
  fill(emitter, holes, "column_values", "%s", close_scope(emitter));
  fill(emitter, holes, "column_count", "%d", by_column.count);
  open_term(emitter, by_column);
  emit_line(emitter, "return %s;", emit_value(emitter, key));
  fill(emitter, holes, "key", "%s", close_scope(emitter));
  open_term(emitter, by_column);
  emit_into(emitter, "terms", terms, false);
  fill(emitter, holes, "terms", "%s", close_scope(emitter));
  return by_column.count;
}

static int column_bytes(int values) { return values * WARPS * NESTED_TILE * (int)sizeof(float); }
static int part_bytes(const Kernel *kernel) {
  return PRODUCT_ROWS * PART_TERMS * (kernel->pair.format == ROUNDED_OPERANDS ? 2 : 4);
}
static int all_parts(const Kernel *kernel) { return inner_parts(kernel, 0) + inner_parts(kernel, 1); }

// A second block has the cores while the first works out its terms. It takes half of the registers and of the
// shared memory.
static int resident_blocks(const Emitter *emitter, int column_values) {
  const Kernel *kernel = emitter->kernel;
  int tiles = kernel->nested.inner_count, columns = kernel->nested.wide_total ? kernel->pair.block_columns : 0;
  for (int i = 0; i < kernel->nested.inner_count; i++)
    tiles += kernel->nested.inner[i].longest > product_run_terms(&kernel->pair);
  int registers = (tiles * NESTED_TILE + columns) / 2 + (kernel->pair.format == ROUNDED_OPERANDS ? 16 : 32);
  bool fits =
      columns <= NESTED_TILE && registers <= MOST_SHARED_REGISTERS && kernel->nested.terms.count <= 1 &&
      all_parts(kernel) * part_bytes(kernel) + column_bytes(column_values) <= room_beside_pipeline(emitter, 2);
  return fits ? 2 : 1;
}

// Returns the bytes of shared memory.
static int fill_kept(Emitter *emitter, Holes *holes, int column_values, int resident) {
  int64_t room = larger(0, room_beside_pipeline(emitter, resident) - column_bytes(column_values));
  int parts = (int)smaller(all_parts(emitter->kernel), room / part_bytes(emitter->kernel));
  fill(emitter, holes, "kept_parts", "%d", parts);
  return parts * part_bytes(emitter->kernel) + column_bytes(column_values);
}

static bool is_wide_store(const Emitter *emitter, const Statement *store) {
  return depends_on(load_at(emitter->graph, store->tensor, store->subscripts), emitter->kernel->pair.column);
}

static void fill_results(Emitter *emitter, Holes *holes, bool wide) {
  const Kernel *kernel = emitter->kernel;
  const Nested *nested = &kernel->nested;
  open_pair_function_at(emitter, kernel->pair.row, "row", kernel->pair.column, "column");
  if (nested->peak) bind_leaf(emitter, nested->peak, "peak", false);
  if (nested->wide_total) bind_leaf(emitter, nested->wide_total, "wide", false);
  for (int i = 0; i < nested->totals.count; i++)
    bind_leaf(emitter, nested->totals.items[i], format_string(emitter->context, "totals[%d]", i), false);
  FOR_EACH (store, nested->results) {
    if (is_wide_store(emitter, store) == wide) emit_stores(emitter, (Statements){store, 1, 1}, "");
  }
  fill(emitter, holes, wide ? "wide_results" : "row_results", "%s", close_scope(emitter));
}

static void fill_as_written(Emitter *emitter, Holes *holes) {
  const Kernel *kernel = emitter->kernel;
  open_pair_function(emitter);
  bind_leaf(emitter, kernel->pair.row, "row", false);
  for (int wide = 0; wide < 2; wide++) {
    if (wide) open_scope(emitter), bind_leaf(emitter, kernel->pair.column, "column", false);
    FOR_EACH (store, kernel->stores) {
      if (is_wide_store(emitter, store) == wide) emit_and_keep(emitter, (Statements){store, 1, 1}, "");
    }
  }
  fill(emitter, holes, "wide_as_written", "%s", close_scope(emitter));
  fill(emitter, holes, "row_as_written", "%s", close_scope(emitter));
}

const char *write_cuda_nested(Emitter *emitter, Launch *launch) {
  const Kernel *kernel = emitter->kernel;
  const Nested *nested = &kernel->nested;
  Holes holes = {0};
  fill_block(emitter, &holes);
  fill(emitter, &holes, "has_whole_stages", "%d",
       kernel->pair.longest % NESTED_TILE == 0 && !kernel->pair.box->high->is_capacity);
  fill(emitter, &holes, "inner_count", "%d", nested->inner_count);
  fill(emitter, &holes, "plain_count", "%d", nested->terms.count);
  fill(emitter, &holes, "has_key", "%d", nested->key != NULL);
  fill(emitter, &holes, "has_wide", "%d", nested->wide_total != NULL);
  fill(emitter, &holes, "has_wide_totals", "%d", nested->wide_total && kernel->pair.longest > MAX_NARROW_TERMS);
  open_pair_function(emitter);
  for (int number = 0; number < MAX_INNER_PRODUCTS; number++)
    fill(emitter, &holes, inner_hole(emitter, number, "panels"), "%s",
         address_code(emitter, nested->panels[number % nested->inner_count]));
  fill(emitter, &holes, "panels", "%s", kernel->panels ? address_code(emitter, kernel->panels) : "0");
  fill(emitter, &holes, "find_panels", "%s", close_scope(emitter));
  for (int number = 0; number < MAX_INNER_PRODUCTS; number++) fill_inner(emitter, &holes, number);
  int column_values = fill_terms(emitter, &holes), resident = resident_blocks(emitter, column_values);
  int kept_bytes = fill_kept(emitter, &holes, column_values, resident);
  for (int wide = 0; wide < 2; wide++) fill_results(emitter, &holes, wide);
  fill_as_written(emitter, &holes);
  const char *block = instantiate(emitter->context, "pair_block.cu", &holes),
             *pipeline = write_pipeline(emitter, &holes, launch, resident, kept_bytes);
  return format_string(emitter->context, "%s\n%s\n%s", block, pipeline,
                       instantiate(emitter->context, "nested.cu", &holes));
}
