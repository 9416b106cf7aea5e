// The starting values, data and bounds of a fit.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "fit.h"

static int read_saved_start(Problem *problem, const char *path, ricci_params **saved) {
  ricci_error error;
  if (*saved) return complain(EXIT_USAGE, "--start takes one archive, and '%s' is a second", path);
  if (ricci_params_load(path, NULL, saved, &error)) return complain(EXIT_FAILED, "%s", error.message);
  for (int i = 0; i < ricci_params_count(*saved); i++) {
    const char *name = ricci_params_name(*saved, i);
    int position;
    int status = claim_input(problem->formula, &problem->inputs, name, strlen(name), &position);
    if (status) return status;
    problem->inputs.tensors[position] = *ricci_params_block(*saved, i);
  }
  return 0;
}

// The blocks are the inputs that have been given so far.
static int make_params(Problem *problem, const ricci_params *saved) {
  const Inputs *inputs = &problem->inputs;
  const char *names[MAX_NAMES];
  DLTensor blocks[MAX_NAMES];
  ricci_error error;
  if (inputs->given > MAX_NAMES) return complain(EXIT_FAILED, "there are more than %d blocks", MAX_NAMES);
  ricci_params_options options = {.size = sizeof options,
                                  .real_bits = problem->arguments->real_bits,
                                  .column_major = saved && ricci_params_is_column_major(saved)};
  for (int i = 0; i < inputs->given; i++) {
    names[i] = ricci_formula_input_name(problem->formula, inputs->order[i]);
    blocks[i] = inputs->tensors[inputs->order[i]];
  }
  if (ricci_params_create(names, blocks, inputs->given, &options, &problem->params, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  for (int i = 0; saved && i < inputs->given; i++)
    ricci_params_freeze(
        problem->params, i,
        ricci_params_is_frozen(saved, ricci_params_find(saved, ricci_params_name(problem->params, i))));
  return 0;
}

static int read_start(Problem *problem) {
  const FitArguments *fit = &problem->arguments->fit;
  ricci_params *saved = NULL;
  int status = 0;
  for (int i = 0; i < fit->starts.count && !status; i++) {
    const char *item = fit->starts.items[i];
    status = !strchr(item, '=') && strstr(item, ".npz")
                 ? read_saved_start(problem, item, &saved)
                 : read_operand(problem->arguments, problem->formula, item, &problem->inputs);
  }
  for (int i = 0; i < problem->inputs.count && !status; i++)
    if (problem->inputs.rows[i])
      status = complain(EXIT_FAILED, "the unknown '%s' has rows of unequal length; only data may",
                        ricci_formula_input_name(problem->formula, i));
  if (!status) status = make_params(problem, saved);
  ricci_params_destroy(saved);
  return status;
}

// Gives the path under which a pipe's text can be read more than once, or NULL. The caller closes `copy`.
static const char *copy_of_pipe(const char *path, FILE **copy, char name[static 32]) {
  FILE *pipe = fopen(path, "rb");
  char bytes[1 << 14];
  bool is_whole = pipe && (*copy = tmpfile());
  for (size_t count = sizeof bytes; is_whole && count == sizeof bytes;) {
    count = fread(bytes, 1, sizeof bytes, pipe);
    is_whole = !ferror(pipe) && fwrite(bytes, 1, count, *copy) == count;
  }
  if (pipe) fclose(pipe);
  if (!is_whole || fflush(*copy)) return NULL;
  snprintf(name, 32, "/dev/fd/%d", fileno(*copy));
  return name;
}

static ricci_status read_table(const Problem *problem, const char *path, const char **names, int count,
                               const ricci_table_options *options, ricci_array **arrays, ricci_error *error) {
  return problem->arguments->fit.omits_missing
             ? ricci_columns_read_with_gaps(path, names, count, options, arrays, error)
             : ricci_columns_read(path, names, count, options, arrays, error);
}

// In `y[i] = a * x[i]`, the column y would go unread and the model would be fitted to zero. The `count` names
// are known to be columns, and there is room for one more.
static int refuse_defined_columns(const Problem *problem, const char *path, const char **names, int count,
                                  const ricci_table_options *options) {
  for (int i = 0; (names[count] = ricci_formula_defined_vector(problem->written, i)); i++) {
    ricci_array *arrays[MAX_NAMES + 1];
    ricci_error error;
    ricci_status status = read_table(problem, path, names, count + 1, options, arrays, &error);
    for (int k = 0; k <= count; k++) ricci_array_destroy(arrays[k]);
    // A column counts even if its cells cannot be read.
    if (status == RICCI_ERROR_FILE && strstr(error.message, "' has no ")) continue;
    if (status && status != RICCI_ERROR_FILE) return complain(EXIT_FAILED, "%s", error.message);
    return complain(
        EXIT_FAILED,
        "the formula defines '%s', which is also a column of '%s'. A fit brings its outputs to zero, so "
        "write the difference, as in 'residual[i] = ... - %s[i]'; or else choose another name",
        names[count], problem->arguments->fit.data, names[count]);
  }
  return 0;
}

static bool wants_column(const Problem *problem, int input) {
  return !problem->inputs.tensors[input].dtype.bits &&
         abs(ricci_formula_input_rank(problem->formula, input)) == 1;
}

static const char *column_for(const Problem *problem, int input) {
  const char *sigma = sigma_of_input(problem, input);
  return sigma ? sigma : ricci_formula_input_name(problem->formula, input);
}

// `count` if it is not among them.
static int find_name(const char **names, int count, const char *name) {
  int at = 0;
  while (at < count && strcmp(names[at], name) != 0) at++;
  return at;
}

static int read_columns(Problem *problem, const char *path, const char **names, const int *positions,
                        int count) {
  const FitArguments *fit = &problem->arguments->fit;
  ricci_table_options options = {sizeof options, fit->skip, fit->columns.items, fit->columns.count,
                                 problem->arguments->real_bits};
  ricci_array *arrays[MAX_NAMES];
  ricci_error error;
  if (read_table(problem, path, names, count, &options, arrays, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  Inputs *inputs = &problem->inputs;
  for (int i = 0; i < count; i++) inputs->arrays[positions[i]] = arrays[i];
  for (int input = 0; input < inputs->count; input++) {
    int column = wants_column(problem, input) ? find_name(names, count, column_for(problem, input)) : count;
    if (column < count) inputs->tensors[input] = *ricci_array_tensor(arrays[column]);
  }
  return first_observed_output(problem->written) >= 0
             ? 0
             : refuse_defined_columns(problem, path, names, count, &options);
}

// The vectors that nothing else has given come from the table.
static int read_data(Problem *problem) {
  const FitArguments *fit = &problem->arguments->fit;
  Inputs *inputs = &problem->inputs;
  const char *names[MAX_NAMES + 1];
  int positions[MAX_NAMES], count = 0;
  for (int i = 0; i < inputs->count; i++) {
    const char *name = ricci_formula_input_name(problem->formula, i);
    if (inputs->tensors[i].dtype.bits) continue;
    // Nobody means to fit π, which gets a hint of its own later.
    if (ricci_formula_input_rank(problem->formula, i) == 0 && strcmp(name, "π") != 0)
      return complain(EXIT_FAILED, "no value was given for '%s': add --start %s=NUMBER to fit it, or %s=NUMBER",
                      name, name, name);
    if (!fit->data || !wants_column(problem, i) || count == MAX_NAMES) continue;
    names[count] = column_for(problem, i);
    if (find_name(names, count, names[count]) == count) positions[count++] = i;
  }
  if (fit->data && !count)
    return complain(EXIT_FAILED, "the formula has no vector left to take from '%s'", fit->data);
  if (!count) return 0;
  struct stat kind;
  FILE *copy = NULL;
  char name[32];
  bool is_pipe = !stat(fit->data, &kind) && (S_ISFIFO(kind.st_mode) || S_ISCHR(kind.st_mode));
  const char *path = is_pipe ? copy_of_pipe(fit->data, &copy, name) : fit->data;
  int status =
      path ? read_columns(problem, path, names, positions, count)
           : complain(EXIT_FAILED, "cannot copy '%s' to a temporary file: %s", fit->data, strerror(errno));
  if (copy) fclose(copy);
  return status;
}

// With --each, a number starts a whole block.
static int spread_starts(Problem *problem) {
  static int64_t no_steps[RICCI_MAX_RANK];
  Inputs *inputs = &problem->inputs;
  ricci_params *given = problem->params;
  int count = ricci_params_count(given), status = 0;
  const char *names[MAX_NAMES];
  DLTensor blocks[MAX_NAMES];
  int64_t shapes[MAX_NAMES][RICCI_MAX_RANK];
  ricci_error error;
  // The files that they came from may be gone.
  for (int i = 0; i < count; i++) inputs->tensors[inputs->order[i]] = blocks[i] = *ricci_params_block(given, i);
  for (int i = 0; i < count && !status; i++) {
    int rank = ricci_formula_input_rank(problem->formula, inputs->order[i]);
    names[i] = ricci_params_name(given, i);
    if (blocks[i].ndim || rank <= 0) continue;
    status = ricci_start_shape(problem->formula, inputs->tensors, (const ricci_rows *const *)inputs->rows,
                               inputs->order[i], shapes[i], &error);
    blocks[i].ndim = rank;
    blocks[i].shape = shapes[i];
    blocks[i].strides = no_steps;
  }
  ricci_params_options options = {.size = sizeof options,
                                  .real_bits = ricci_params_flat(given)->dtype.bits,
                                  .column_major = ricci_params_is_column_major(given)};
  ricci_params *spread;
  if (status || ricci_params_create(names, blocks, count, &options, &spread, &error))
    return complain(EXIT_FAILED, "%s", error.message);
  for (int i = 0; i < count; i++) ricci_params_freeze(spread, i, ricci_params_is_frozen(given, i));
  ricci_params_destroy(given);
  problem->params = spread;
  return 0;
}

// An empty side leaves the limit as it is.
static bool parse_limit(const char *text, char ending, double *limit) {
  char *end = (char *)text;
  if (*text != ending) *limit = strtod(text, &end);
  return *end == ending;
}

static int read_bound(Problem *problem, char *item, int64_t size) {
  char *range = strchr(item, '='), *colon = range ? strchr(range, ':') : NULL;
  double limits[] = {-INFINITY, INFINITY};
  if (!colon || !parse_limit(range + 1, ':', &limits[0]) || !parse_limit(colon + 1, 0, &limits[1]))
    return complain(EXIT_USAGE, "--bounds takes name=LOW:HIGH, where either number may be left out, not '%s'",
                    item);
  *range = 0;
  int block = ricci_params_find(problem->params, item);
  if (block < 0) return complain(EXIT_FAILED, "--bounds names '%s', which --start does not", item);
  for (int64_t i = ricci_params_offset(problem->params, block);
       i < ricci_params_offset(problem->params, block + 1); i++) {
    problem->bounds[i] = limits[0];
    problem->bounds[size + i] = limits[1];
  }
  return 0;
}

static int read_bounds(Problem *problem) {
  const Words *items = &problem->arguments->fit.bounds;
  int64_t size = ricci_params_flat(problem->params)->shape[0];
  if (!items->count) return 0;
  problem->bounds = calloc(2 * (size_t)size + 1, sizeof(double));
  if (!problem->bounds) return complain(EXIT_FAILED, "out of memory");
  for (int64_t i = 0; i < 2 * size; i++) problem->bounds[i] = i < size ? -INFINITY : INFINITY;
  int status = 0;
  for (int i = 0; i < items->count && !status; i++) status = read_bound(problem, (char *)items->items[i], size);
  return status;
}

int read_problem(Problem *problem) {
  // With room for the observations and the sigma of each output.
  int count = ricci_formula_input_count(problem->written);
  int status = make_inputs(count + 2 * ricci_formula_output_count(problem->written), &problem->inputs);
  problem->inputs.count = count;
  if (!status) status = read_start(problem);
  if (!status && !strcmp(problem->arguments->command, "fit")) status = compare_with_data(problem);
  if (!status) status = read_operands(problem->arguments, problem->formula, &problem->inputs);
  if (!status) status = read_data(problem);
  if (!status) status = require_all_inputs(problem->formula, &problem->inputs);
  if (!status && problem->arguments->fit.each) status = spread_starts(problem);
  return status ? status : read_bounds(problem);
}
