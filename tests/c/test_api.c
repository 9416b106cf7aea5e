// The C interface as a program sees it.
#include <math.h>
#include <pthread.h>
#include <ricci/ricci.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { ROWS = 300, COLUMNS = 40, THREADS = 8 };
static double points[ROWS][COLUMNS];
static int64_t points_shape[] = {ROWS, COLUMNS};

static DLTensor doubles(void *data, int rank, int64_t *shape) {
  return (DLTensor){data, cpu, rank, {kDLFloat, 64, 1}, shape, NULL, 0};
}

static ricci_formula *parse(const char *text) {
  ricci_formula *formula;
  CHECK(!ricci_formula_create(text, NULL, &formula, &error));
  return formula;
}

// The gradient of the sum of all squared distances is 4 n (x - mean).
static void *check_gradient(void *shared_plan) {
  const ricci_plan *plan = shared_plan;
  DLTensor input = doubles(points, 2, points_shape), output = ricci_plan_outputs(plan)[0];
  void *workspace;
  CHECK(!ricci_memory_create(cpu, sizeof points, &output.data, &error));
  CHECK(!ricci_memory_create(cpu, ricci_plan_workspace_size(plan), &workspace, &error));
  CHECK(!ricci_plan_run(plan, &input, &output, workspace, NULL, &error));
  CHECK(!ricci_plan_wait(plan, workspace, NULL, &error));
  for (int k = 0; k < COLUMNS; k++) {
    double total = 0;
    for (int i = 0; i < ROWS; i++) total += points[i][k];
    for (int i = 0; i < ROWS; i++)
      CHECK(fabs(((double *)output.data)[i * COLUMNS + k] - 4 * (ROWS * points[i][k] - total)) < 1e-9);
  }
  ricci_memory_destroy(cpu, workspace);
  ricci_memory_destroy(cpu, output.data);
  return NULL;
}

static void test_a_plan_outlives_its_formula_and_serves_threads_and_forks(void) {
  ricci_formula *loss = parse("loss = sum[i,j,k]((x[i,k] - x[j,k])^2)"), *gradient;
  CHECK(!ricci_formula_derive(loss, RICCI_GRAD, (const char *[]){"x"}, 1, &gradient, &error));
  ricci_formula_destroy(loss);
  CHECK(!strcmp(ricci_formula_output_name(gradient, 0), "grad_x") && !ricci_formula_output_name(gradient, 1));
  DLTensor input = doubles(points, 2, points_shape);
  ricci_plan *plan;
  CHECK(!ricci_plan_create(gradient, &input, NULL,
                           &(ricci_plan_options){.size = sizeof(ricci_plan_options), .threads = 3}, &plan,
                           &error));
  ricci_formula_destroy(gradient);
  CHECK(!ricci_plan_warning(plan));
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, check_gradient, plan));
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  pid_t child = fork();
  if (child == 0) _exit(check_gradient(plan) != NULL);
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  ricci_plan_destroy(plan);
}

static void test_a_run_checks_its_tensors(void) {
  ricci_formula *formula = parse("y[i] = x[at[i]]");
  double x[] = {-1, 10, 20}, at[] = {1, 0}, y[2];
  int64_t two = 2, one = 1, workspace[2] __attribute__((aligned(16)));
  DLTensor inputs[] = {doubles(x, 1, &two), doubles(at, 1, &two)}, output = doubles(y, 1, &two);
  inputs[0].byte_offset = sizeof(double);
  ricci_plan *plan;
  CHECK(!ricci_plan_create(formula, inputs, NULL, NULL, &plan, &error));
  CHECK(ricci_plan_workspace_size(plan) == sizeof workspace);
  CHECK(!ricci_plan_run(plan, inputs, &output, workspace, NULL, &error) && y[0] == 20 && y[1] == 10);
  CHECK(ricci_plan_run(plan, inputs, &output, NULL, NULL, &error) == RICCI_ERROR_ARGUMENT &&
        strstr(error.message, "workspace"));
  at[1] = 7;
  CHECK(ricci_plan_run(plan, inputs, &output, workspace, NULL, &error) == RICCI_ERROR_BOUNDS &&
        strstr(error.message, "7"));
  inputs[0].shape = &one;
  CHECK(!ricci_plan_accepts(plan, inputs, NULL));
  CHECK(ricci_plan_run(plan, inputs, &output, workspace, NULL, NULL) == RICCI_ERROR_ARGUMENT);
  ricci_plan_destroy(plan);
  ricci_formula_destroy(formula);
}

static bool is_third_check(void *count) { return ++*(int *)count == 3; }

static void test_a_cancelled_plan_serves_again(ricci_backend backend) {
  // The cosine reads both indices, so that no law can shorten the work.
  ricci_formula *formula = parse("y[i] = sum[j < n[0]](x[i] * cos(x[i] * j))");
  enum { COUNT = 100000 };
  static double x[COUNT], y[COUNT];
  double n = 1e5;
  int64_t count = COUNT, one = 1;
  for (int i = 0; i < COUNT; i++) x[i] = i;
  DLTensor inputs[] = {doubles(&n, 1, &one), doubles(x, 1, &count)}, output = doubles(y, 1, &count);
  ricci_plan *plan;
  ricci_plan_options options = {.size = sizeof options, .backend = backend, .threads = 2};
  CHECK(!ricci_plan_create(formula, inputs, NULL, &options, &plan, &error));
  int checks = 0;
  CHECK(!ricci_set_cancel_check((ricci_cancel_check){is_third_check, &checks}).is_cancelled);
  CHECK(ricci_plan_run_from_host(plan, inputs, &output, &error) == RICCI_ERROR_CANCELLED && checks == 3);
  n = 1;
  CHECK(!ricci_plan_run_from_host(plan, inputs, &output, &error) && y[COUNT - 1] == x[COUNT - 1]);
  CHECK(ricci_set_cancel_check((ricci_cancel_check){0}).state == &checks);
  ricci_plan_destroy(plan);
  ricci_formula_destroy(formula);
}

static void test_options_of_another_size(void) {
  ricci_formula *formula;
  ricci_formula_options options = {.size = offsetof(ricci_formula_options, base), .base = 99};
  CHECK(!ricci_formula_create("y = 1", &options, &formula, &error));
  ricci_formula_destroy(formula);
  options.size = 0;
  CHECK(ricci_formula_create("y = 1", &options, &formula, &error) == RICCI_ERROR_ARGUMENT && !formula);
}

// Each is refused or parses; under the sanitizers, none may leak or read past its end.
static void test_every_beginning_of_a_formula(void) {
  static const char text[] =
      "use euclidean\ndef f(x, c) -> p, q { p[i] = x[i+1] * c; q = argmin[0 <= j < 3](p[j]) }\n"
      "u, v = f(θ, 2.5e-1); h[c] = 0 where c < n; h[div(i, 2)] += u[end - i] where i < 2 if v > 0";
  int parsed = 0;
  for (size_t length = 0; length < sizeof text; length++) {
    char *beginning = strndup(text, length);
    ricci_formula *formula;
    ricci_status status = ricci_formula_create(beginning, NULL, &formula, &error);
    CHECK(status == RICCI_OK || (status == RICCI_ERROR_FORMULA && length + 1 < sizeof text));
    parsed += !status;
    ricci_formula_destroy(formula);
    free(beginning);
  }
  CHECK(parsed > 3);
}

static void test_each_result_has_the_type_that_is_stated(void) {
  ricci_formula *formula = parse("y[i] = x[i] / 3; z[i] = x[i] / 3");
  const DLDataType float16 = {kDLFloat, 16, 1}, stated[] = {{kDLBfloat, 16, 1}, {0}};
  uint16_t one = 0x3c00, y = 0;
  float z = 0;
  DLTensor input = {&one, cpu, 1, float16, (int64_t[]){1}, NULL, 0};
  ricci_plan_options options = {.size = sizeof options, .backend = RICCI_BACKEND_REFERENCE};
  ricci_type_options types = {.size = sizeof types, .dtype = float16, .output_types = stated};
  ricci_plan *plan;
  CHECK(!ricci_plan_create_typed(formula, &input, NULL, &options, &types, &plan, &error));
  DLTensor outputs[] = {ricci_plan_outputs(plan)[0], ricci_plan_outputs(plan)[1]};
  outputs[0].data = &y;
  outputs[1].data = &z;
  CHECK(!ricci_plan_run_from_host(plan, &input, outputs, &error));
  CHECK(y == 0x3eab && z == 1.0F / 3);
  ricci_plan_destroy(plan);
  types.dtype.code = kDLInt;
  CHECK(ricci_plan_create_typed(formula, &input, NULL, &options, &types, &plan, &error) ==
        RICCI_ERROR_ARGUMENT);
  CHECK(strstr(error.message, "must be float16, bfloat16"));
  ricci_formula_destroy(formula);
}

int main(void) {
  for (int i = 0; i < ROWS; i++)
    for (int k = 0; k < COLUMNS; k++) points[i][k] = sin(i * COLUMNS + k);
  test_a_plan_outlives_its_formula_and_serves_threads_and_forks();
  test_a_run_checks_its_tensors();
  test_a_cancelled_plan_serves_again(RICCI_BACKEND_COMPILED);
  test_a_cancelled_plan_serves_again(RICCI_BACKEND_REFERENCE);
  test_options_of_another_size();
  test_each_result_has_the_type_that_is_stated();
  test_every_beginning_of_a_formula();
  return 0;
}
