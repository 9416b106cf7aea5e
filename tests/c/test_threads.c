// Eight threads on one formula, each with sizes, plans and models of its own. ThreadSanitizer runs this too.
#include <math.h>
#include <pthread.h>
#include <ricci/fit.h>
#include <ricci/ragged.h>
#include <string.h>

#include "check.h"

enum { THREADS = 8, ROUNDS = 3, MOST_ROWS = 256, WIDTH = 40 };
static double points[MOST_ROWS * WIDTH];
static ricci_formula *spread, *running, *line;
static ricci_plan *shared_plan;
static pthread_barrier_t start;

static DLTensor doubles(double *data, int rank, int64_t *shape) {
  return (DLTensor){data, cpu, rank, {kDLFloat, 64, 1}, shape, NULL, 0};
}

// The gradient of the sum of all squared distances is 4 n (x - mean).
static void check_gradient(const ricci_plan *plan, int64_t rows) {
  double gradient[MOST_ROWS * WIDTH];
  DLTensor x = doubles(points, 2, (int64_t[]){rows, WIDTH}), output = doubles(gradient, 2, x.shape);
  CHECK(!ricci_plan_run_from_host(plan, &x, &output, &error));
  for (int k = 0; k < WIDTH; k++) {
    double total = 0;
    for (int i = 0; i < rows; i++) total += points[i * WIDTH + k];
    for (int i = 0; i < rows; i++)
      CHECK(fabs(gradient[i * WIDTH + k] - 4 * ((double)rows * points[i * WIDTH + k] - total)) < 1e-9);
  }
}

static ricci_plan *plan_gradient(int64_t rows) {
  ricci_formula *gradient;
  ricci_plan *plan;
  char *text;
  DLTensor x = doubles(points, 2, (int64_t[]){rows, WIDTH});
  ricci_plan_options options = {.size = sizeof options, .threads = 3};
  CHECK(!ricci_formula_derive(spread, RICCI_GRAD, (const char *[]){"x"}, 1, &gradient, &error));
  CHECK(!ricci_formula_text(spread, &text, &error) && strstr(text, "sum"));
  CHECK(!ricci_plan_create(gradient, &x, NULL, &options, &plan, &error) && !ricci_plan_warning(plan));
  ricci_text_destroy(text);
  ricci_formula_destroy(gradient);
  return plan;
}

static void check_running_sums(int64_t length) {
  double sums[MOST_ROWS], total = 0;
  DLTensor arrays[] = {doubles(points, 1, (int64_t[]){3}), doubles(points, 1, &length)};
  ricci_ragged *x;
  ricci_plan *plan;
  CHECK(!ricci_ragged_pack(arrays, 2, NULL, NULL, &x, &error));
  ricci_plan_options options = {.size = sizeof options, .rows = (const ricci_rows *[]){ricci_ragged_rows(x)}};
  CHECK(!ricci_plan_create(running, ricci_ragged_values(x), NULL, &options, &plan, &error));
  DLTensor output = doubles(sums, 1, (int64_t[]){3 + length});
  CHECK(!ricci_plan_run_from_host(plan, ricci_ragged_values(x), &output, &error));
  for (int t = 0; t < length; t++) CHECK(fabs(sums[3 + t] - (total += points[t])) < 1e-12);
  ricci_plan_destroy(plan);
  ricci_ragged_destroy(x);
}

static void check_fit(double slope) {
  DLTensor inputs[] = {doubles(&(double){0}, 0, NULL), doubles(&slope, 0, NULL),
                       doubles(points, 1, (int64_t[]){50})};
  ricci_params *params;
  ricci_model *model;
  CHECK(!ricci_params_create((const char *[]){"a"}, inputs, 1, NULL, &params, &error));
  CHECK(!ricci_model_create(line, params, inputs, NULL, &model, &error));
  CHECK(!ricci_fit(model, params, inputs, NULL, NULL, &error));
  CHECK(fabs(*(double *)ricci_params_flat(params)->data - slope) < 1e-9);
  ricci_model_destroy(model);
  ricci_params_destroy(params);
}

static bool is_second_check(void *count) { return ++*(int *)count == 2; }

// The check serves this thread alone, so the others go on.
static void check_cancelling(void) {
  enum { COUNT = 20000 };
  static double sums[COUNT];
  ricci_formula *slow;
  ricci_plan *plan;
  DLTensor x = doubles(points, 0, NULL), output = doubles(sums, 1, (int64_t[]){COUNT});
  ricci_plan_options options = {.size = sizeof options, .backend = RICCI_BACKEND_REFERENCE};
  CHECK(!ricci_formula_create("y[i] = sum[j < 10^6](sin(x * i * j)) where i < 20000", NULL, &slow, &error));
  CHECK(!ricci_plan_create(slow, &x, NULL, &options, &plan, &error));
  ricci_set_cancel_check((ricci_cancel_check){is_second_check, &(int){0}});
  CHECK(ricci_plan_run_from_host(plan, &x, &output, &error) == RICCI_ERROR_CANCELLED);
  ricci_set_cancel_check((ricci_cancel_check){0});
  ricci_plan_destroy(plan);
  ricci_formula_destroy(slow);
}

static void *work(void *argument) {
  int number = *(const int *)argument;
  pthread_barrier_wait(&start);
  for (int round = 0; round < ROUNDS; round++) {
    int64_t rows = 200 + THREADS * round + number;
    ricci_plan *plan = plan_gradient(rows);
    check_gradient(plan, rows);
    check_gradient(shared_plan, MOST_ROWS);
    ricci_plan_destroy(plan);
    check_running_sums(rows);
    check_fit(number + 1);
  }
  return NULL;
}

int main(void) {
  for (int i = 0; i < MOST_ROWS * WIDTH; i++) points[i] = sin(i);
  CHECK(!ricci_formula_create("loss = sum[i,j,k]((x[i,k] - x[j,k])^2)", NULL, &spread, &error));
  CHECK(!ricci_formula_create("scan t { y[s,t] = y[s,t-1] + x[s,t] }", NULL, &running, &error));
  CHECK(!ricci_formula_create("r[i] = (a - b) * x[i]", NULL, &line, &error));
  shared_plan = plan_gradient(MOST_ROWS);
  pthread_t threads[THREADS];
  int numbers[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (int i = 0; i < THREADS; i++) {
    numbers[i] = i;
    CHECK(!pthread_create(&threads[i], NULL, work, &numbers[i]));
  }
  check_cancelling();
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  ricci_plan_destroy(shared_plan);
  ricci_formula_destroy(spread);
  ricci_formula_destroy(running);
  ricci_formula_destroy(line);
  return 0;
}
