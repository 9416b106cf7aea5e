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

static QuickTerm quick_form(Emitter *emitter, Node *term, bool has_factor) {
  return quick_loop_term(emitter->graph, term, just(emitter->context, emitter->kernel->pair.depth), has_factor);
}

// Returns how many values each column has.
static int fill_terms(Emitter *emitter, Holes *holes) {
  Context *context = emitter->context;
  const Kernel *kernel = emitter->kernel;
  const Nested *nested = &kernel->nested;
  Nodes terms = nodes_joined(context, nested->terms, nested->lefts), factors = {0}, by_column = {0};
  FOR_EACH (term, terms) {
    QuickTerm quick = quick_form(emitter, *term, true);
    *term = quick.term;
    PUSH(context, factors, quick.factor ? quick.factor : make_real(emitter->graph, 1));
  }
  open_pair_function(emitter);
  bind_leaf(emitter, kernel->pair.row, "row", false);
  emit_into(emitter, "factors", factors, false);
  fill(emitter, holes, "factors", "%s", close_scope(emitter));
  double key_scale = 1;
  Node *key =
      nested->key
          ? quick_form(emitter, without_exact_scale(emitter->graph, nested->key, &key_scale), false).term
          : make_real(emitter->graph, 0);
  fill(emitter, holes, "key_scale", "%a", key_scale);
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
  bool fits =
      kernel->pair.block_columns <= NESTED_TILE && kernel->nested.terms.count <= 1 &&
      nested_registers(&kernel->pair, &kernel->nested) <= MOST_SHARED_REGISTERS &&
      all_parts(kernel) * part_bytes(kernel) + column_bytes(column_values) <= room_beside_pipeline(emitter, 2);
  return fits ? 2 : 1;
}

// The parts of the left operands that have room in shared memory.
static int kept_parts(const Emitter *emitter, int column_values, int resident) {
  int64_t room = larger(0, room_beside_pipeline(emitter, resident) - column_bytes(column_values));
  return (int)smaller(all_parts(emitter->kernel), room / part_bytes(emitter->kernel));
}

// All panels of a tile's inner products are then held at once, while the next ones arrive.
static bool reads_lefts_in_place(const Emitter *emitter, int kept, int slots) {
  const Kernel *kernel = emitter->kernel;
  int parts = product_stage_terms(&kernel->pair) / PART_TERMS;
  return emitter->schedule->target.tensor_cores == GROUP_TENSOR_CORES &&
         kernel->pair.format == ROUNDED_OPERANDS && kept == all_parts(kernel) &&
         2 * (divide_up(inner_parts(kernel, 0), parts) + divide_up(inner_parts(kernel, 1), parts)) <= slots;
}

static bool is_wide_store(const Emitter *emitter, const Statement *store) {
  return depends_on(load_at(emitter->graph, store->tensor, store->subscripts), emitter->kernel->pair.column);
}

static void fill_results(Emitter *emitter, Holes *holes, bool wide) {
  const Kernel *kernel = emitter->kernel;
  const Nested *nested = &kernel->nested;
  open_pair_function_at(emitter, kernel->pair.row, "row", kernel->pair.column, "column");
  if (nested->peak) bind_leaf(emitter, nested->peak, "peak", false);
  for (int i = 0; i < nested->totals.count; i++)
    bind_leaf(emitter, nested->totals.items[i], format_string(emitter->context, "totals[%d]", i), false);
  FOR_EACH (store, nested->results) {
    if (is_wide_store(emitter, store) != wide) continue;
    if (wide)
      emit_store_of_four(emitter, store, kernel->pair.column, nested->wide_totals);
    else
      emit_stores(emitter, (Statements){store, 1, 1}, "");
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

// Without a second of a kind, its hole repeats another.
static void fill_panels(Emitter *emitter, Holes *holes) {
  const Nested *nested = &emitter->kernel->nested;
  fill(emitter, holes, "borrows_panels", "%d", nested->borrows_panels);
  open_pair_function(emitter);
  for (int number = 0; number < 2; number++) {
    fill(emitter, holes, inner_hole(emitter, number, "lender"), "%d", nested->lenders[number]);
    int wide = (int)smaller(nested->inner_count + number, nested->panels.count - 1);
    fill(emitter, holes, inner_hole(emitter, number, "panels"), "%s",
         address_code(emitter, nested->panels.items[number % nested->inner_count]));
    fill(emitter, holes, inner_hole(emitter, number, "wide_panels"), "%s",
         address_code(emitter, nested->panels.items[wide]));
  }
  fill(emitter, holes, "find_panels", "%s", close_scope(emitter));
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
  // These have the range of float32, so an inner product that is not finite would be none as written either.
  fill(emitter, &holes, "watches_inner", "%d", emitter->schedule->operands != DTYPE_BF16);
  fill(emitter, &holes, "wide_count", "%d", nested->rights.count);
  fill(emitter, &holes, "has_wide_totals", "%d",
       nested->rights.count && kernel->pair.longest > MAX_NARROW_TERMS);
  fill_panels(emitter, &holes);
  for (int number = 0; number < MAX_INNER_PRODUCTS; number++) fill_inner(emitter, &holes, number);
  int column_values = fill_terms(emitter, &holes), resident = resident_blocks(emitter, column_values);
  int kept = kept_parts(emitter, column_values, resident);
  int further_bytes = kept * part_bytes(kernel) + column_bytes(column_values);
  fill(emitter, &holes, "kept_parts", "%d", kept);
  fill(emitter, &holes, "kept_bytes", "%d", kept * part_bytes(kernel));
  for (int wide = 0; wide < 2; wide++) fill_results(emitter, &holes, wide);
  fill_as_written(emitter, &holes);
  Context *context = emitter->context;
  const char *block = instantiate(context, "pair_block.cu", &holes),
             *pipeline = write_pipeline(emitter, &holes, launch, resident, further_bytes);
  int slots = pipeline_slots(emitter, resident, further_bytes), wides = nested->rights.count;
  bool is_in_place = reads_lefts_in_place(emitter, kept, slots);
  // The operands of the wide sums then keep their registers for longer.
  fill(emitter, &holes, "runs_ahead", "%d",
       is_in_place && wides && 2 * wides <= slots && kernel->pair.longest <= MAX_NARROW_TERMS && resident == 1);
  return format_string(context, "%s%s%s", block, pipeline,
                       instantiate(context,
                                   is_in_place ? "nested_hooks.cu nested_in_place.cu nested.cu"
                                               : "nested_hooks.cu nested_loaded.cu nested.cu",
                                   &holes));
}
