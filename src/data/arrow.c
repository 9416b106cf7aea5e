// From Arrow's arrays to a ragged tensor. It walks down the nested lists a level at a time, and keeps the runs
// of items that the level above refers to. Slices, chunks and list views differ only in those runs.
#include "ricci/arrow.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/files.h"
#include "base/text.h"
#include "data/ragged.h"
#include "runtime/devices.h"

typedef struct {
  const struct ArrowSchema *schema;
  const struct ArrowArray *chunks;
  int64_t count;
} Request;

// Positions in the array's buffers, so with its own offset added.
typedef struct {
  const struct ArrowArray *array;
  int64_t begin, end;
} Run;

typedef struct {
  Run *items;
  int64_t count, total; // of runs, and of the items in them
} Runs;

typedef struct {
  int64_t rows, size;     // `size` is that of each row, if there are no offsets
  const int64_t *offsets; // into the items of the next level
} Level;

typedef struct {
  Making *making;
  Level levels[RICCI_MAX_RANK];
  int depth;
} Reader;

static _Noreturn void refuse_damaged(const Reader *reader, const char *reason) {
  fail(reader->making->context, RICCI_ERROR_ARGUMENT, "the Arrow array is damaged: %s", reason);
}

static Runs new_runs(const Reader *reader, int64_t most) {
  return (Runs){allocate_large(reader->making->context, (double)most * sizeof(Run), "the list of rows"), 0, 0};
}

static void add_run(const Reader *reader, Runs *runs, const struct ArrowArray *array, int64_t begin,
                    int64_t length) {
  if (!length) return;
  if (!array || array->offset < 0 || array->length < 0 || (array->offset | array->length) >> 56)
    refuse_damaged(reader, "it has no items, or an impossible number");
  if (begin < 0 || length < 0 || begin > array->length || length > array->length - begin)
    refuse_damaged(reader, "a list lies outside its items");
  begin += array->offset;
  Run *last = runs->count ? &runs->items[runs->count - 1] : NULL;
  if (last && last->array == array && last->end == begin)
    last->end += length;
  else
    runs->items[runs->count++] = (Run){array, begin, begin + length};
  if ((runs->total += length) >> 56) refuse_damaged(reader, "it has an impossible number of items");
}

static const void *buffer_of(const Reader *reader, const struct ArrowArray *array, int number) {
  if (array->n_buffers <= number || !array->buffers[number]) refuse_damaged(reader, "a buffer is missing");
  return array->buffers[number];
}

static bool bit_at(const void *bits, int64_t position) {
  return ((const uint8_t *)bits)[position / 8] >> position % 8 & 1;
}

static _Noreturn void refuse_null(const Reader *reader, int64_t item) {
  for (const Level *level = reader->levels + reader->depth; level-- > reader->levels;) {
    int64_t row = level->offsets ? 0 : item / level->size;
    while (level->offsets && level->offsets[row + 1] <= item) row++;
    item = row;
  }
  fail(reader->making->context, RICCI_ERROR_ARGUMENT,
       "row %" PRId64 " of the Arrow array holds a null: fill or drop it first",
       item + reader->making->options.base);
}

static void require_no_nulls(const Reader *reader, Runs runs) {
  int64_t passed = 0;
  for (const Run *run = runs.items; run < runs.items + runs.count; passed += run->end - run->begin, run++) {
    const void *is_valid = run->array->null_count && run->array->n_buffers ? run->array->buffers[0] : NULL;
    for (int64_t position = run->begin; is_valid && position < run->end; position++)
      if (!bit_at(is_valid, position)) refuse_null(reader, passed + position - run->begin);
  }
}

// ---- Lists ----

static const struct ArrowArray *items_of(const struct ArrowArray *list) {
  return list->n_children == 1 ? list->children[0] : NULL;
}

// Arrow only recommends that buffers be aligned.
static int64_t integer_at(const void *buffer, bool is_wide, int64_t position) {
  int64_t wide;
  int32_t narrow;
  if (is_wide) return *(int64_t *)memcpy(&wide, (const char *)buffer + 8 * position, 8);
  return *(int32_t *)memcpy(&narrow, (const char *)buffer + 4 * position, 4);
}

static Runs enter_lists(Reader *reader, Runs runs, bool is_view, bool is_wide) {
  int64_t *offsets = new_offsets(reader->making->context, (double)runs.total), row = 0;
  Runs inner = new_runs(reader, is_view ? runs.total : runs.count);
  for (const Run *run = runs.items; run < runs.items + runs.count; run++) {
    const void *starts = buffer_of(reader, run->array, 1);
    const void *sizes = is_view ? buffer_of(reader, run->array, 2) : NULL;
    for (int64_t position = run->begin; position < run->end; position++) {
      int64_t start = integer_at(starts, is_wide, position);
      int64_t next = sizes ? integer_at(sizes, is_wide, position) : integer_at(starts, is_wide, position + 1);
      if (start < 0 || next < (sizes ? 0 : start)) refuse_damaged(reader, "a list has a negative length");
      add_run(reader, &inner, items_of(run->array), start, sizes ? next : next - start);
      offsets[++row] = inner.total;
    }
  }
  reader->levels[reader->depth++] = (Level){runs.total, 0, offsets};
  return inner;
}

static Runs enter_fixed_lists(Reader *reader, Runs runs, const char *digits) {
  int64_t size = strtoll(digits, NULL, 10), end;
  Runs inner = new_runs(reader, runs.count);
  if (size < 0) refuse_damaged(reader, "a list has a negative length");
  for (const Run *run = runs.items; run < runs.items + runs.count; run++) {
    if (__builtin_mul_overflow(run->end, size, &end)) refuse_damaged(reader, "a list lies outside its items");
    add_run(reader, &inner, items_of(run->array), run->begin * size, end - run->begin * size);
  }
  reader->levels[reader->depth++] = (Level){runs.total, size, NULL};
  return inner;
}

// Gives the rank of the values. Lists of fixed size above others become rows of one length.
static int add_levels(const Reader *reader, int64_t items, int64_t *shape) {
  int ragged = reader->depth, rank = 1;
  while (ragged && !reader->levels[ragged - 1].offsets) ragged--;
  for (const Level *level = reader->levels; level < reader->levels + ragged; level++) {
    int64_t *even = level->offsets ? NULL : new_offsets(reader->making->context, (double)level->rows);
    for (int64_t row = 0; even && row <= level->rows; row++) even[row] = row * level->size;
    add_level(reader->making, even ? even : level->offsets, level->rows);
  }
  shape[0] = ragged < reader->depth ? reader->levels[ragged].rows : items;
  for (int level = ragged; level < reader->depth; level++) shape[rank++] = reader->levels[level].size;
  return rank;
}

// ---- Values ----

static DLDataType type_of(Context *context, const struct ArrowSchema *schema) {
  static const char letters[] = "csilCSILefgbn";
  static const DLDataType types[] = {{kDLInt, 8, 1},    {kDLInt, 16, 1},   {kDLInt, 32, 1},   {kDLInt, 64, 1},
                                     {kDLUInt, 8, 1},   {kDLUInt, 16, 1},  {kDLUInt, 32, 1},  {kDLUInt, 64, 1},
                                     {kDLFloat, 16, 1}, {kDLFloat, 32, 1}, {kDLFloat, 64, 1}, {kDLBool, 8, 1},
                                     {kDLFloat, 64, 1}};
  const char *format = schema->format, *found = strlen(format) == 1 ? strchr(letters, *format) : NULL;
  if (schema->dictionary)
    fail(context, RICCI_ERROR_ARGUMENT, "the Arrow array is encoded by a dictionary: decode it first");
  if (same_string(format, "+s"))
    fail(context, RICCI_ERROR_ARGUMENT, "an Arrow table or struct is not an array: name one of its columns");
  if (!found)
    fail(context, RICCI_ERROR_ARGUMENT,
         "the Arrow array holds values of the format '%.40s', which are not integers, reals or bool: cast it "
         "first",
         format);
  return types[found - letters];
}

static void *values_in(const Reader *reader, const Run *run, DLDataType type) {
  char *buffer = (char *)buffer_of(reader, run->array, 1);
  if (type.code != kDLBool) return buffer + run->begin * (type.bits / 8);
  uint8_t *bytes = allocate_large(reader->making->context, (double)(run->end - run->begin), "the values");
  for (int64_t position = run->begin; position < run->end; position++)
    bytes[position - run->begin] = bit_at(buffer, position);
  return bytes;
}

static void take_values(const Reader *reader, Runs runs, DLDataType type) {
  Making *making = reader->making;
  DLDevice cpu = {kDLCPU, 0};
  Dtype held = DTYPE_F64;
  dtype_that_holds(type, &held);
  place_result(making, cpu, held);
  int64_t shape[RICCI_MAX_RANK];
  int rank = add_levels(reader, runs.total, shape);
  DLTensor *arrays = allocate_large(making->context, (double)runs.count * sizeof *arrays, "the list of rows");
  int64_t *starts = new_offsets(making->context, (double)runs.count),
          *lengths = new_offsets(making->context, (double)runs.count);
  for (int64_t i = 0; i < runs.count; i++) {
    lengths[i] = runs.items[i].end - runs.items[i].begin;
    starts[i + 1] = starts[i] + lengths[i];
    arrays[i] = (DLTensor){values_in(reader, &runs.items[i], type), cpu, 1, type, &lengths[i], NULL, 0};
  }
  const DLTensor *target = &making->result->values;
  if (runs.count == 1 && type.code != kDLBool && same_device(target->device, cpu) &&
      target->dtype.code == type.code && target->dtype.bits == type.bits &&
      (uintptr_t)arrays->data % (type.bits / 8) == 0)
    view_values(making, &(DLTensor){arrays->data, cpu, rank, type, shape, NULL, 0}, 0);
  else if (fill_result(making, &(Pieces){arrays, runs.count, 0, starts, cpu}, shape, rank) >= 0)
    fail(making->context, RICCI_ERROR_ARGUMENT,
         "the Arrow array has a value that the type of the result cannot hold");
}

static void read_arrow(Making *making) {
  const Request *request = making->request;
  if (!request->schema || request->count < 0 || (request->count && !request->chunks))
    fail(making->context, RICCI_ERROR_ARGUMENT, "the schema or the chunks are NULL");
  Reader reader = {making, {{0}}, 0};
  Runs runs = new_runs(&reader, request->count);
  for (const struct ArrowArray *chunk = request->chunks; chunk < request->chunks + request->count; chunk++) {
    if (!chunk->release) refuse_damaged(&reader, "it has been released");
    add_run(&reader, &runs, chunk, 0, chunk->length);
  }
  const struct ArrowSchema *schema = request->schema;
  for (;; schema = schema->n_children == 1 ? schema->children[0] : NULL) {
    if (!schema || !schema->release || !schema->format) refuse_damaged(&reader, "its schema is incomplete");
    const char *format = schema->format;
    bool is_fixed = !strncmp(format, "+w:", 3),
         is_view = same_string(format, "+vl") || same_string(format, "+vL");
    if (!is_fixed && !is_view && !same_string(format, "+l") && !same_string(format, "+L")) break;
    if (reader.depth == RICCI_MAX_RANK - 1)
      fail(making->context, RICCI_ERROR_ARGUMENT, "the lists are nested too deeply");
    require_no_nulls(&reader, runs);
    runs = is_fixed ? enter_fixed_lists(&reader, runs, format + 3)
                    : enter_lists(&reader, runs, is_view, strchr(format, 'L'));
  }
  DLDataType type = type_of(making->context, schema);
  // That is the type of lists that are all empty.
  if (same_string(schema->format, "n") && runs.total) refuse_null(&reader, 0);
  require_no_nulls(&reader, runs);
  take_values(&reader, runs, type);
}

ricci_status ricci_ragged_from_arrow(const struct ArrowSchema *schema, const struct ArrowArray *chunks,
                                     int64_t count, const ricci_ragged_options *options, ricci_ragged **ragged,
                                     ricci_error *error) {
  return make_ragged(read_arrow, &(Request){schema, chunks, count}, options, ragged, error);
}
