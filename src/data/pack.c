// From lists of arrays to a ragged tensor. Its levels are first those of the lists, then the axes of the
// arrays.
#include <inttypes.h>
#include <string.h>

#include "data/ragged.h"
#include "runtime/devices.h"

typedef struct {
  const DLTensor *arrays;
  int64_t count;
  const ricci_rows *lists;
} Request;

typedef struct {
  Making *making;
  const DLTensor *arrays;
  int64_t count;
  const ricci_rows *lists[RICCI_MAX_RANK];
  int list_levels;
  int64_t model;   // the first array that has a length, else the one with most axes; -1 if there is none
  int rank;        // of that array
  int64_t *starts; // as in Pieces
  int64_t odd[RICCI_MAX_RANK]; // for each axis, the first array that differs from the model there, or -1
  Dtype held;
  DLDataType noted; // the last type that went into `held`
  DLDevice source;
} Survey;

static int64_t extent_of(const Survey *survey, int64_t array, int position) {
  const DLTensor *tensor = &survey->arrays[array];
  return position < tensor->ndim ? tensor->shape[moved_axis(tensor, survey->making->options.axis, position)]
                                 : 0;
}

// As the caller would subscript the lists. The item is one of those that `depth` levels of lists group.
static const char *row_name(const Survey *survey, int depth, int64_t item) {
  Context *context = survey->making->context;
  int base = survey->making->options.base;
  const char *name = "";
  for (int level = depth - 1; level >= 0; level--) {
    const int64_t *offsets = ricci_rows_host_offsets(survey->lists[level]);
    int64_t row = 0;
    while (offsets[row + 1] <= item) row++;
    name = format_string(context, "[%" PRId64 "]%s", item - offsets[row] + base, name);
    item = row;
  }
  return format_string(context, depth ? "row [%" PRId64 "]%s" : "row %" PRId64 "%s", item + base, name);
}

static _Noreturn void refuse(const Survey *survey, int64_t array, const char *reason) {
  fail(survey->making->context, RICCI_ERROR_ARGUMENT, "%s %s", row_name(survey, survey->list_levels, array),
       reason);
}

static _Noreturn void refuse_shape(const Survey *survey, int64_t array) {
  Context *context = survey->making->context;
  const DLTensor *odd = &survey->arrays[array], *model = &survey->arrays[survey->model];
  refuse(survey, array,
         format_string(context, "has the shape %s, which does not go with %s of %s",
                       format_shape(context, odd->shape, odd->ndim),
                       format_shape(context, model->shape, model->ndim),
                       row_name(survey, survey->list_levels, survey->model)));
}

static void check_axes(const Survey *survey, int64_t array) {
  const DLTensor *tensor = &survey->arrays[array];
  int axis = survey->making->options.axis;
  if (tensor->ndim < 1) refuse(survey, array, "is a number, where an array or a list is needed");
  if (tensor->ndim + survey->list_levels >= RICCI_MAX_RANK) refuse(survey, array, "has too many axes");
  if ((axis >= tensor->ndim || axis < -tensor->ndim) && (tensor->ndim > 1 || tensor->shape[0]))
    refuse(survey, array, format_string(survey->making->context, "has no axis %d", axis));
}

static void find_model(Survey *survey) {
  for (int64_t i = 0; i < survey->count; i++) {
    check_axes(survey, i);
    bool has_length = extent_of(survey, i, 0);
    if (has_length || survey->model < 0 || survey->arrays[i].ndim > survey->rank) {
      survey->model = i;
      survey->rank = survey->arrays[i].ndim;
    }
    if (has_length) break;
  }
  if (survey->model < 0) return;
  survey->source = plain_device(survey->arrays[survey->model].device);
  dtype_that_holds(survey->arrays[survey->model].dtype, &survey->held);
}

static void note_type(Survey *survey, int64_t array) {
  if (!memcmp(&survey->arrays[array].dtype, &survey->noted, sizeof survey->noted) && survey->noted.bits) return;
  survey->noted = survey->arrays[array].dtype;
  Dtype dtype, held = survey->held;
  if (!dtype_that_holds(survey->arrays[array].dtype, &dtype))
    refuse(survey, array, "does not hold numbers or bool");
  if (dtype != held && dtype != DTYPE_BOOL)
    survey->held = held == DTYPE_BOOL                                  ? dtype
                   : is_complex_dtype(held) || is_complex_dtype(dtype) ? DTYPE_C128
                   : held > DTYPE_F64 && dtype > DTYPE_F64             ? DTYPE_I64
                                                                       : DTYPE_F64;
}

static int64_t survey_array(Survey *survey, int64_t array) {
  const DLTensor *tensor = &survey->arrays[array];
  if (tensor->ndim != survey->rank) check_axes(survey, array);
  int64_t elements = 1;
  for (int position = 0; position < survey->rank && elements; position++) {
    if (position && tensor->ndim != survey->rank) break;
    int64_t extent = extent_of(survey, array, position);
    if (extent < 0 || __builtin_mul_overflow(elements, extent, &elements))
      refuse(survey, array, "has an impossible shape");
    if (survey->odd[position] < 0 && extent != extent_of(survey, survey->model, position))
      survey->odd[position] = array;
  }
  if (!elements && !extent_of(survey, array, 0)) return 0;
  if (tensor->ndim != survey->rank) refuse_shape(survey, array);
  if (!same_device(plain_device(tensor->device), survey->source))
    refuse(survey, array, "is on another device than the rest");
  if (elements && !tensor->data) refuse(survey, array, "has no data");
  note_type(survey, array);
  return elements;
}

static int64_t odd_row(const ricci_rows *level) {
  return find_odd_row(ricci_rows_host_offsets(level), ricci_rows_count(level));
}

static int choose_levels(const Survey *survey) {
  int stated = survey->making->options.levels, most = survey->list_levels + survey->rank;
  if (stated > most || stated < RICCI_FEWEST_LEVELS)
    fail(survey->making->context, RICCI_ERROR_ARGUMENT,
         "the number of ragged levels must be from 1 to %d, not %d", most, stated);
  if (stated > 0) return stated;
  int levels = survey->odd[0] >= 0 ? survey->list_levels + 1 : survey->list_levels;
  while (survey->odd[0] < 0 && levels && odd_row(survey->lists[levels - 1]) < 0) levels--;
  return stated ? levels : (int)larger(1, levels);
}

// Gives the number of elements in all rows of the level.
static int64_t add_ragged_level(const Survey *survey, int level, int64_t rows) {
  if (level < survey->list_levels) {
    add_level(survey->making, ricci_rows_host_offsets(survey->lists[level]), rows);
    return ricci_rows_total(survey->lists[level]);
  }
  int position = level - survey->list_levels;
  int64_t *offsets = new_offsets(survey->making->context, (double)rows), used = 0;
  for (int64_t array = 0; array < survey->count; array++) {
    int64_t repeats = 1, extent = extent_of(survey, array, position);
    for (int above = 0; above < position; above++) repeats *= extent_of(survey, array, above);
    for (; repeats; repeats--, used++) offsets[used + 1] = offsets[used] + extent;
  }
  add_level(survey->making, offsets, rows);
  return offsets[rows];
}

static int64_t dense_extent(const Survey *survey, int level) {
  int position = level - survey->list_levels;
  if (position >= 0 && survey->odd[position] >= 0) refuse_shape(survey, survey->odd[position]);
  if (position >= 0) return survey->model < 0 ? 0 : extent_of(survey, survey->model, position);
  const int64_t *offsets = ricci_rows_host_offsets(survey->lists[level]);
  int64_t odd = odd_row(survey->lists[level]);
  if (odd >= 0)
    fail(survey->making->context, RICCI_ERROR_ARGUMENT, "%s has the length %" PRId64 ", but %s has %" PRId64,
         row_name(survey, level, odd), offsets[odd + 1] - offsets[odd], row_name(survey, level, 0), offsets[1]);
  return ricci_rows_count(survey->lists[level]) ? offsets[1] : 0;
}

static void pack(Making *making) {
  Context *context = making->context;
  const Request *request = making->request;
  if (request->count < 0 || (request->count && !request->arrays))
    fail(context, RICCI_ERROR_ARGUMENT, "the arrays are NULL");
  if (request->lists && ricci_rows_total(request->lists) != request->count)
    fail(context, RICCI_ERROR_ARGUMENT, "the lists hold %" PRId64 " arrays, but there are %" PRId64,
         ricci_rows_total(request->lists), request->count);
  Survey survey = {making,    request->arrays,   request->count,       .model = -1,
                   .rank = 1, .held = DTYPE_F64, .source = {kDLCPU, 0}};
  survey.list_levels = list_levels(request->lists, survey.lists);
  memset(survey.odd, -1, sizeof survey.odd);
  find_model(&survey);
  survey.starts = new_offsets(context, (double)survey.count);
  for (int64_t i = 0; i < survey.count; i++)
    if (__builtin_add_overflow(survey.starts[i], survey_array(&survey, i), &survey.starts[i + 1]) ||
        survey.starts[i + 1] >> 56)
      fail(context, RICCI_ERROR_MEMORY, "out of memory: the arrays have more than 2^56 elements");
  int levels = choose_levels(&survey), rank = 1;
  int64_t shape[RICCI_MAX_RANK + 1] = {survey.list_levels ? ricci_rows_count(survey.lists[0]) : survey.count};
  for (int level = levels; level < survey.list_levels + survey.rank; level++)
    shape[rank++] = dense_extent(&survey, level);
  if (rank + levels > RICCI_MAX_RANK) fail(context, RICCI_ERROR_ARGUMENT, "the lists are nested too deeply");
  place_result(making, survey.source, survey.held);
  for (int level = 0; level < levels; level++) shape[0] = add_ragged_level(&survey, level, shape[0]);
  Pieces pieces = {survey.arrays, survey.count, making->options.axis, survey.starts, survey.source};
  int64_t misfit = fill_result(making, &pieces, shape, rank);
  Dtype dtype;
  if (misfit >= 0 && dtype_from_dlpack(making->result->values.dtype, &dtype))
    refuse(&survey, misfit, format_string(context, "has a value that %s cannot hold", dtype_name(dtype)));
}

ricci_status ricci_ragged_pack(const DLTensor *arrays, int64_t count, const ricci_rows *lists,
                               const ricci_ragged_options *options, ricci_ragged **ragged, ricci_error *error) {
  return make_ragged(pack, &(Request){arrays, count, lists}, options, ragged, error);
}
