// Each allocation fails in turn. The call says so, and gives the right result when it is made again. The
// sanitizer finds what leaks.
#include <dirent.h>
#include <fcntl.h>
#include <math.h>
#include <ricci/arrow.h>
#include <ricci/each.h>
#include <ricci/files.h>
#include <ricci/fit.h>
#include <ricci/forms.h>
#include <ricci/ragged.h>
#include <string.h>
#include <unistd.h>

#include "check.h"
#include "failing.h"

enum { ROWS = 70, WIDTH = 30, POINTS = 200 };
static double table[ROWS * WIDTH];
static DLDevice device;

int command_line(int count, char **words);

static DLTensor doubles(double *data, int rank, int64_t *shape) {
  return (DLTensor){data, cpu, rank, {kDLFloat, 64, 1}, shape, NULL, 0};
}

static double *numbers_of(const ricci_params *params) { return ricci_params_flat(params)->data; }
static bool is_near(double value, double wanted) { return fabs(value - wanted) < 1e-7 * (1 + fabs(wanted)); }

static ricci_formula *parse(const char *text) {
  ricci_formula *formula;
  PERSIST(ricci_formula_create(text, NULL, &formula, &error));
  return formula;
}

// The sum of the squares of the output.
static double evaluate(const ricci_formula *formula, const DLTensor *inputs, ricci_plan_options options) {
  ricci_plan *plan;
  ricci_array *array;
  char *text;
  PERSIST(ricci_plan_create(formula, inputs, NULL, &options, &plan, &error));
  CHECK(!ricci_plan_warning(plan) && ricci_formula_output_count(formula) == 1);
  PERSIST(ricci_plan_explain(plan, &text, &error));
  ricci_text_destroy(text);
  PERSIST(ricci_array_create(ricci_plan_outputs(plan), &array, &error));
  const DLTensor *output = ricci_array_tensor(array);
  PERSIST(ricci_plan_run_from_host(plan, inputs, output, &error));
  double total = 0;
  for (int64_t i = 0; i < (output->ndim ? output->shape[0] * output->strides[0] : 1); i++)
    total += pow(((double *)output->data)[i], 2);
  ricci_array_destroy(array);
  ricci_plan_destroy(plan);
  return total;
}

// The one input is x.
static void test_formula(const char *text, const ricci_rows *rows) {
  ricci_formula *formula = parse(text), *gradient;
  char *printed;
  PERSIST(ricci_formula_derive(formula, RICCI_GRAD, (const char *[]){"x"}, 1, &gradient, &error));
  PERSIST(ricci_formula_text(gradient, &printed, &error));
  ricci_text_destroy(printed);
  DLTensor x = doubles(table, 2, (int64_t[]){ROWS, WIDTH});
  ricci_plan_options compiled = {.size = sizeof compiled, .device = device, .rows = rows ? &rows : NULL};
  ricci_plan_options reference = {
      .size = sizeof reference, .backend = RICCI_BACKEND_REFERENCE, .rows = compiled.rows};
  double wanted = evaluate(gradient, &x, reference);
  // With rows, the second call shares the kernels of the first.
  for (int i = 0; i < (rows ? 2 : 1); i++)
    CHECK(wanted > 0 && is_near(evaluate(gradient, &x, compiled), wanted));
  ricci_formula_destroy(gradient);
  ricci_formula_destroy(formula);
}

static void test_passes_and_forms(void) {
  ricci_formula *formula = parse("y[s,t] = x[s,t] - logsumexp[u](x[s,u])"), *forward, *backward;
  PERSIST(ricci_formula_passes(formula, (const char *[]){"x"}, 1, &forward, &backward, &error));
  CHECK(ricci_formula_output_count(forward) == 3 && ricci_formula_input_count(backward) == 4);
  ricci_form x = {{kDLFloat, 32, 1}, .rank = 2, .levels = 1};
  ricci_forms *forms;
  PERSIST(ricci_forms_create(forward, &x, NULL, &forms, &error));
  const ricci_form *y = &forms->outputs[0], *saved = &forms->outputs[1];
  CHECK(y->levels == 1 && y->rows_of == 0 && saved->rank == 1 && saved->dtype.bits == 32);
  CHECK(!strcmp(forms->terms[saved->extents[0]].operation, "size"));
  ricci_forms_destroy(forms);
  ricci_formula_destroy(backward);
  ricci_formula_destroy(forward);
  ricci_formula_destroy(formula);
}

static void release_schema(struct ArrowSchema *schema) { schema->release = NULL; }
static void release_array(struct ArrowArray *array) { array->release = NULL; }

// Two chunks, which are slices of one array of lists.
static void test_arrow(void) {
  struct ArrowSchema reals = {"g", .release = release_schema};
  struct ArrowSchema lists = {"+l", .n_children = 1, .children = &(struct ArrowSchema *){&reals},
                              .release = release_schema};
  struct ArrowArray values = {6, .n_buffers = 2, .buffers = (const void *[]){NULL, table},
                              .release = release_array};
  struct ArrowArray first = {1,
                             .n_buffers = 2,
                             .n_children = 1,
                             .buffers = (const void *[]){NULL, (int32_t[]){0, 1, 4, 6}},
                             .children = &(struct ArrowArray *){&values},
                             .release = release_array};
  struct ArrowArray chunks[] = {first, first};
  chunks[0].offset = 2;
  ricci_ragged *ragged;
  PERSIST(ricci_ragged_from_arrow(&lists, chunks, 2, NULL, &ragged, &error));
  const double *packed = ricci_ragged_values(ragged)->data;
  CHECK(ricci_rows_host_offsets(ricci_ragged_rows(ragged))[1] == 2 && packed[1] == table[5] &&
        packed[2] == table[0]);
  ricci_ragged_destroy(ragged);
}

// Code for a GPU can be made without one.
static void test_gpu_code(void) {
  ricci_formula *formula =
      parse("y[i] = sum[j](exp(-sum[k]((x[i,k] - x[j,k])^2))) + smallest[j](x[i,0] * x[j,1], 1)\n"
            "p[i,j] = sum[k](x[i,k] * x[j,k])\n"
            "scan t { h[t,u] = tanh(x[t,u] + sum[v](h[t-1,v] * x[u,v])) where u < 32 }");
  DLTensor x = {NULL, cpu, 2, {kDLFloat, 32, 1}, (int64_t[]){4096, 32}, NULL, 0};
  ricci_plan_options options = {.size = sizeof options, .cuda_architecture = 90};
  ricci_plan *plan;
  ricci_status status;
  PERSIST((status = ricci_plan_create(formula, &x, NULL, &options, &plan, &error)) == RICCI_ERROR_DEVICE &&
                  strstr(error.message, "need NVRTC")
              ? RICCI_OK
              : status);
  if (status) puts("skipped GPU code: there is no NVRTC");
  ricci_plan_destroy(plan);
  ricci_formula_destroy(formula);
}

static void test_ragged(void) {
  DLTensor arrays[] = {doubles(table, 2, (int64_t[]){1, WIDTH}),
                       doubles(table, 2, (int64_t[]){ROWS - 1, WIDTH})};
  ricci_ragged_options options = {.size = sizeof options, .device = device},
                       back = {.size = sizeof back, .device = cpu};
  ricci_ragged *all, *batch, *copy;
  PERSIST(ricci_ragged_pack(arrays, 2, NULL, &options, &all, &error));
  PERSIST(ricci_ragged_take(all, (int64_t[]){1, 0}, 2, &options, &batch, &error));
  PERSIST(ricci_ragged_copy(batch, &back, &copy, &error));
  const ricci_rows *rows = ricci_ragged_rows(copy);
  CHECK(((double *)ricci_ragged_values(copy)->data)[ROWS * WIDTH - 1] == table[WIDTH - 1]);
  test_formula("scan t { h[s,t,u] = tanh(x[s,t,u] + sum[v](h[s,t-1,v] * x[0,0,v])) }\n"
               "loss = sum[s](logsumexp[t](sum[u](h[s,t,u])))",
               rows);
  const char *paths[] = {"rows.npz", "rows.json", "rows.jsonl"};
  for (int i = 0; i < 3; i++) {
    ricci_array *array;
    ricci_rows *read;
    PERSIST(ricci_tensors_write_ragged(paths[i], ricci_ragged_values(copy), &rows, (const char *[]){"x"}, 1,
                                       &error));
    PERSIST(ricci_array_read_ragged(paths[i], 3, 0, &array, &read, &error));
    CHECK(ricci_rows_equal(read, rows) && ((double *)ricci_array_tensor(array)->data)[7] == table[7]);
    ricci_array_destroy(array);
    ricci_rows_destroy(read);
    remove(paths[i]);
  }
  ricci_ragged_destroy(all);
  ricci_ragged_destroy(batch);
  ricci_ragged_destroy(copy);
}

// The residuals are 0 where each a is sqrt(2) and b is 3.
static void test_fit(ricci_solver solver) {
  double ones[POINTS], errors[POINTS + 1];
  for (int i = 0; i < POINTS; i++) ones[i] = 1;
  DLTensor blocks[] = {doubles(ones, 1, (int64_t[]){POINTS}), doubles(ones, 0, NULL)};
  ricci_formula *formula = parse("r[i,k] = (a[i]^2 - 2) * (k + 1) + (b - 3) * k^2 where k < 3");
  ricci_params *params;
  ricci_model *model;
  ricci_sparse_matrix matrix;
  ricci_plan_options place = {.size = sizeof place, .device = device};
  ricci_fit_options options = {.size = sizeof options, .solver = solver};
  ricci_fit_summary summary = {.size = sizeof summary};
  start_failing();
  PERSIST(ricci_params_create((const char *[]){"a", "b"}, blocks, 2, NULL, &params, &error));
  PERSIST(ricci_model_create(formula, params, NULL, &place, &model, &error));
  PERSIST(ricci_fit(model, params, NULL, &options, &summary, &error));
  CHECK(summary.converged && is_near(numbers_of(params)[5], sqrt(2)) && is_near(numbers_of(params)[POINTS], 3));
  PERSIST(ricci_fit_covariance(model, params, NULL, &options, true, POINTS, 1, errors, NULL, &error));
  CHECK(is_near(errors[0], 1 / sqrt(POINTS * (17 - 14))));
  PERSIST(ricci_model_sparse_jacobian(model, params, NULL, &matrix, NULL, &error));
  CHECK(matrix.columns[0] == 0 && is_near(matrix.values[0], 2 * sqrt(2)));
  ricci_model_destroy(model);
  ricci_params_destroy(params);
  ricci_formula_destroy(formula);
}

// Two straight lines through counts, which they meet exactly.
static void test_each(void) {
  double errors[4], cost[2], values[2], spreads[2];
  int32_t stops[2];
  int64_t dof[2], shape[1];
  char *text;
  DLTensor start = doubles((double[]){1, 1}, 1, (int64_t[]){2}), blocks[] = {start, start};
  DLTensor inputs[] = {doubles((double[]){0, 1, 2}, 1, (int64_t[]){3}), start, start,
                       doubles((double[]){2, 5, 8, 4, 5, 6}, 2, (int64_t[]){2, 3})};
  ricci_formula *written = parse("t[i] = sum[j <= i](x[j] > 0) + 0 * x[i]; y[s,i] ~ a[s] * t[i] + b[s]"),
                *formula;
  ricci_params *params;
  ricci_model *model, *quantity;
  ricci_each *each;
  ricci_plan_options place = {.size = sizeof place, .backend = RICCI_BACKEND_REFERENCE};
  ricci_each_results results = {sizeof results, cost, .stop = stops, .dof = dof, .standard_errors = errors};
  start_failing();
  PERSIST(ricci_params_create((const char *[]){"a", "b"}, blocks, 2, NULL, &params, &error));
  ricci_residual_options compared = {sizeof compared, NULL, true, params, RICCI_LOSS_POISSON};
  PERSIST(ricci_formula_residuals(written, &compared, &formula, &error));
  PERSIST(ricci_start_shape(formula, inputs, NULL, 1, shape, &error));
  PERSIST(ricci_model_create(formula, params, inputs, &place, &model, &error));
  PERSIST(ricci_model_split(model, params, inputs, "s", NULL, &each, &error));
  PERSIST(ricci_each_fit(each, params, inputs, NULL, &results, &error));
  CHECK(shape[0] == 2 && dof[1] == 1 && is_near(numbers_of(params)[0], 3) && is_near(numbers_of(params)[3], 4));
  PERSIST(ricci_each_report(each, params, &results, &text, &error));
  CHECK(strstr(text, "2 of 2 fits converged"));
  ricci_text_destroy(text);
  PERSIST(ricci_each_derived_text(each, "2 * a", &text, &error));
  ricci_formula *doubled = parse(text);
  PERSIST(ricci_model_create(doubled, params, NULL, &place, &quantity, &error));
  ricci_each_call call = {sizeof call, each, params, inputs, NULL, false};
  ricci_band band = {.size = sizeof band, .values = values, .errors = spreads};
  PERSIST(ricci_each_band(&call, quantity, NULL, &band, &error));
  CHECK(is_near(values[1], 2) && is_near(spreads[1], 2 * errors[1]));
  ricci_text_destroy(text);
  ricci_model_destroy(quantity);
  ricci_model_destroy(model);
  ricci_params_destroy(params);
  ricci_formula_destroy(doubled);
  ricci_formula_destroy(formula);
  ricci_formula_destroy(written);
}

static void test_checkpoint(void) {
  DLTensor block = doubles((double[]){1, 2}, 1, (int64_t[]){2});
  ricci_params *params, *gradient, *loaded;
  ricci_optimizer *optimizer;
  ricci_params_options place = {.size = sizeof place, .device = device};
  ricci_optimizer_options options = {.size = sizeof options, .method = RICCI_ADAM, .clip_norm = 1};
  PERSIST(ricci_params_create((const char *[]){"a"}, &block, 1, &place, &params, &error));
  PERSIST(ricci_params_create((const char *[]){"a"}, &block, 1, &place, &gradient, &error));
  PERSIST(ricci_optimizer_create(params, &options, &optimizer, &error));
  for (int step = 0; step < 2; step++) {
    PERSIST(ricci_optimizer_step(optimizer, params, gradient, 0.25, NULL, &error));
    PERSIST(ricci_optimizer_save(optimizer, params, "state.npz", NULL, NULL, 0, NULL, &error));
    PERSIST(ricci_optimizer_load(optimizer, params, "state.npz", NULL, &error));
  }
  PERSIST(ricci_params_load("state.npz", NULL, &loaded, &error));
  CHECK(is_near(numbers_of(loaded)[0], 0.5) && is_near(numbers_of(loaded)[1], 1.5));
  remove("state.npz");
  ricci_params_destroy(loaded);
  ricci_optimizer_destroy(optimizer);
  ricci_params_destroy(gradient);
  ricci_params_destroy(params);
}

// Words are parted by spaces. Returns what the command printed.
static const char *run_command(const char *command) {
  static char printed[1 << 16];
  int output = dup(STDOUT_FILENO), errors = dup(STDERR_FILENO);
  CHECK(output >= 0 && errors >= 0);
  for (int status = 1; status;) {
    char line[256], *rest = line, *words[32];
    int count = 0;
    snprintf(line, sizeof line, "%s", command);
    while ((words[count] = strsep(&rest, " "))) count++;
    int log = open("printed", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(log >= 0 && dup2(log, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0);
    optind = 0;
    status = command_line(count, words);
    CHECK(!fflush(stdout) && dup2(output, STDOUT_FILENO) >= 0 && dup2(errors, STDERR_FILENO) >= 0);
    memset(printed, 0, sizeof printed);
    CHECK(pread(log, printed, sizeof printed - 1, 0) >= 0 && !close(log) && !remove("printed"));
    snprintf(error.message, sizeof error.message, "%.1000s", printed);
    ran_out(status ? RICCI_ERROR_MEMORY : RICCI_OK, &error, __LINE__);
  }
  close(output);
  close(errors);
  return printed;
}

static void write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static void test_command_line(void) {
  write_text("line.csv", "x;y\n0;1,0\n1;3\n2;5\n");
  write_text("line.ricci", "r[i] = a * x[i] + b - y[i]");
  CHECK(!strcmp(run_command("ricci eval y=s*sum[i,j](x[i,j]) x=line.csv s=2"), "24\n"));
  CHECK(strstr(
      run_command("ricci fit line.ricci --data line.csv --start a=1,b=0 --bounds a=0:1.5 --plot line.svg"),
      "a,1.5"));
  CHECK(strstr(run_command("ricci fit y[i]~a*x[i]+b --data line.csv --start a=1,b=0 --sigma 2 --report "
                           "--derived twice=2*a --backend reference"),
               "twice = 4 +-"));
  CHECK(strstr(
      run_command("ricci minimize l=sum[i]((a*x[i]-y[i])^2) --data line.csv --start a=1 --bounds a=0:1.5 "
                  "--backend reference"),
      "a,1.5"));
  CHECK(!strcmp(run_command("ricci einsum ij-> line.csv --backend reference"), "12\n"));
  CHECK(strstr(run_command("ricci cache"), "entr") && strstr(run_command("ricci devices"), "cpu: "));
  CHECK(!remove("line.csv") && !remove("line.ricci") && !remove("line.svg"));
}

static int count_entries(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  CHECK(folder);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void test_all(void) {
  start_failing();
  test_formula(
      "use euclidean\nd = euclidean(x, x)\nloss = sum[i,j](exp(-d[i,j])) + sum[i](smallest[j](d[i,j], 2))",
      NULL);
  test_formula("h[c] = 0 where c < 4\nh[i % 4] += x[i,0]^2\nloss = max[c](h[c]) + sum[i](x[i,1] * x[i+1,2])",
               NULL);
  test_ragged();
  test_checkpoint();
  for (ricci_solver solver = RICCI_SOLVER_QR; ricci_solver_name(solver); solver++)
    if (solver != RICCI_SOLVER_SPARSE_CHOLESKY || device.device_type == kDLCPU) test_fit(solver);
}

int main(void) {
  char folder[] = "allocations-XXXXXX";
  CHECK(mkdtemp(folder) && !chdir(folder) && !setenv("TMPDIR", ".", 1));
  for (int i = 0; i < ROWS * WIDTH; i++) table[i] = sin(i * i) / 4;
  device = cpu;
  ricci_cuda_device_count();
  int descriptors = count_entries("/proc/self/fd");
  test_all();
  CHECK(count_entries("/proc/self/fd") == descriptors);
  test_each();
  test_passes_and_forms();
  test_arrow();
  test_command_line();
  test_gpu_code();
  device = (DLDevice){kDLCUDA, 0};
  if (ricci_cuda_device_count())
    test_all();
  else
    puts("skipped on a GPU: there is none");
  // No draft or temporary folder is left.
  CHECK(!chdir("..") && !rmdir(folder));
  printf("%d allocations failed\n", failures_so_far());
  CHECK(failures_so_far() > 1000);
  return 0;
}
