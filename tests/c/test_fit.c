// Parameters, optimisers and fits through the public headers.
#include <math.h>
#include <ricci/report.h>
#include <string.h>

#include "check.h"

static const DLDataType float64 = {kDLFloat, 64, 1};

static DLTensor tensor_of(double *data, int rank, int64_t *shape) {
  return (DLTensor){.data = data, .device = cpu, .ndim = rank, .dtype = float64, .shape = shape};
}

static double *numbers_of(const ricci_params *params) { return ricci_params_flat(params)->data; }
static bool is_near(double value, double wanted) { return fabs(value - wanted) < 1e-9; }

static ricci_params *two_matrices(bool column_major) {
  DLTensor block = tensor_of((double[]){1, 3, 2, 4}, 2, (int64_t[]){2, 2});
  ricci_params_options options = {.size = sizeof options, .column_major = column_major};
  ricci_params *params;
  CHECK(!ricci_params_create((const char *[]){"A", "B"}, (DLTensor[]){block, block}, 2, &options, &params,
                             &error));
  return params;
}

static void test_flat_gradient(bool column_major) {
  ricci_params *params = two_matrices(column_major), *gradient;
  ricci_formula *loss, *both;
  ricci_plan *plan;
  ricci_optimizer *optimizer;
  double value;
  CHECK(!ricci_params_like(params, NULL, &gradient, &error));
  CHECK(!ricci_formula_create("loss = sum[i,j](abs((A[i,j] - A[i,j]*B[i,j] - B[i,i]) / (x[i,j] + 1)))", NULL,
                              &loss, &error));
  CHECK(!ricci_formula_value_and_grad(loss, NULL, (const char *[]){"A", "B"}, 2, &both, &error));
  DLTensor inputs[] = {*ricci_params_block(params, 0), *ricci_params_block(params, 1),
                       tensor_of((double[]){2, 6, 4, 8}, 2, (int64_t[]){2, 2})};
  DLTensor outputs[] = {tensor_of(&value, 0, NULL), *ricci_params_block(gradient, 0),
                        *ricci_params_block(gradient, 1)};
  CHECK(!ricci_plan_create(both, inputs, outputs, NULL, &plan, &error));
  CHECK(!ricci_plan_run_from_host(plan, inputs, outputs, &error));
  CHECK(is_near(value, 194.0 / 45) && is_near(numbers_of(gradient)[4], 17.0 / 21));
  CHECK(is_near(numbers_of(gradient)[1], column_major ? 0.2 : 2.0 / 7));

  ricci_params_freeze(params, ricci_params_find(params, "A"), true);
  CHECK(!ricci_optimizer_create(params, NULL, &optimizer, &error));
  CHECK(!ricci_optimizer_step(optimizer, params, gradient, 21, NULL, &error));
  const DLTensor *held = ricci_params_hold_block(params, 1);
  CHECK(numbers_of(params)[3] == 4);
  ricci_params_destroy(params);
  CHECK(is_near(*(double *)held->data, 1 - 17));
  ricci_params_release_block(held);
  ricci_optimizer_destroy(optimizer);
  ricci_plan_destroy(plan);
  ricci_formula_destroy(both);
  ricci_formula_destroy(loss);
  ricci_params_destroy(gradient);
}

static ricci_params *rosenbrock_start(void) {
  DLTensor blocks[] = {tensor_of(&(double){-1.2}, 0, NULL), tensor_of(&(double){1}, 0, NULL)};
  ricci_params *params;
  CHECK(!ricci_params_create((const char *[]){"x", "y"}, blocks, 2, NULL, &params, &error));
  return params;
}

static void test_formula_fit(ricci_solver solver) {
  ricci_params *params = rosenbrock_start(), *loaded, *other = two_matrices(false);
  ricci_formula *formula;
  ricci_model *model;
  CHECK(!ricci_formula_create("p = 10 * (y - x^2); q = 1 - x", NULL, &formula, NULL));
  CHECK(!ricci_model_create(formula, params, NULL, NULL, &model, &error));
  ricci_formula_destroy(formula);
  double residuals[2], covariance[4], jacobian[4];
  ricci_fit_options options = {
      .size = sizeof options, .upper = (double[]){0.5, INFINITY}, .solver = solver, .residuals = residuals};
  ricci_fit_summary summary = {.size = sizeof summary};
  CHECK(!ricci_fit(model, params, NULL, &options, &summary, &error) && summary.converged &&
        summary.solver == solver);
  CHECK(numbers_of(params)[0] == 0.5 && is_near(numbers_of(params)[1], 0.25) && residuals[1] == 0.5);
  CHECK(!ricci_fit_covariance(model, params, NULL, &options, true, 0, 2, NULL, covariance, &error));
  CHECK(is_near(covariance[0], 1) && is_near(covariance[1], 1) && is_near(covariance[3], 1.01));
  CHECK(!ricci_model_jacobian(model, params, NULL, jacobian, NULL, &error));
  CHECK(jacobian[0] == -10 && jacobian[1] == -1 && jacobian[2] == 10 && jacobian[3] == 0);
  CHECK(ricci_fit(model, other, NULL, NULL, NULL, &error) == RICCI_ERROR_ARGUMENT &&
        strstr(error.message, "differ"));
  CHECK(!ricci_params_save(params, "fitted.npz", NULL, &error) &&
        !ricci_params_load("fitted.npz", NULL, &loaded, &error));
  CHECK(ricci_model_accepts(model, loaded, NULL) && numbers_of(loaded)[0] == 0.5);
  remove("fitted.npz");
  ricci_model_destroy(model);
  ricci_params_destroy(loaded);
  ricci_params_destroy(other);
  ricci_params_destroy(params);
}

static int value(void *calls_left, const void *point, void *residuals, void *stream) {
  const double *p = point;
  memcpy(residuals, (double[]){10 * (p[1] - p[0] * p[0]), 1 - p[0]}, 2 * sizeof(double));
  return stream || --*(int *)calls_left < 0;
}

static int jvp(void *state, const void *point, const void *tangent, void *product, void *stream) {
  const double *p = point, *v = tangent;
  memcpy(product, (double[]){10 * v[1] - 20 * p[0] * v[0], -v[0]}, 2 * sizeof(double));
  return stream || !state;
}

static int vjp(void *state, const void *point, const void *cotangent, void *gradient, void *stream) {
  const double *p = point, *u = cotangent;
  memcpy(gradient, (double[]){-20 * p[0] * u[0] - u[1], 10 * u[0]}, 2 * sizeof(double));
  return stream || !state;
}

static void test_callbacks(ricci_solver solver) {
  ricci_params *params = rosenbrock_start();
  int calls_left = 10;
  ricci_callbacks callbacks = {sizeof callbacks, 2, &calls_left, value, jvp, vjp};
  ricci_model *model;
  ricci_fit_options options = {.size = sizeof options, .solver = solver};
  ricci_fit_summary summary = {.size = sizeof summary};
  CHECK(!ricci_model_create_from_callbacks(&callbacks, params, NULL, &model, &error));
  CHECK(ricci_fit(model, params, NULL, &options, &summary, &error) == RICCI_ERROR_CALLBACK);
  CHECK(!summary.converged && summary.cost < summary.first_cost && numbers_of(params)[0] != -1.2);
  calls_left = 10000;
  CHECK(!ricci_fit(model, params, NULL, &options, &summary, &error) && summary.converged);
  CHECK(is_near(numbers_of(params)[0], 1) && is_near(numbers_of(params)[1], 1));
  ricci_model_destroy(model);
  ricci_params_destroy(params);
}

static void test_what_is_no_residual(void) {
  ricci_params *params = rosenbrock_start();
  const char *texts[] = {"scan t < 5 { h[t] = h[t-1] + x; g[t] = h[t-1] - y }", "loss = x^2 + y^2"};
  for (int is_loss = 0; is_loss < 2; is_loss++) {
    ricci_formula *formula;
    ricci_model *model;
    CHECK(!ricci_formula_create(texts[is_loss], NULL, &formula, &error));
    CHECK(!ricci_model_create(formula, params, NULL, NULL, &model, &error));
    CHECK(is_loss ? !ricci_formula_defined_vector(formula, 0)
                  : !strcmp(ricci_formula_defined_vector(formula, 1), "g"));
    ricci_formula_destroy(formula);
    CHECK(is_loss ? strstr(ricci_fit_warning(model), "'loss'") != NULL : !ricci_fit_warning(model));
    CHECK(ricci_fit(model, params, NULL, NULL, NULL, &error) == (is_loss ? RICCI_OK : RICCI_ERROR_ARGUMENT));
    ricci_model_destroy(model);
  }
  ricci_params_destroy(params);
}

// On a lattice that wraps round, the waves are the eigenvectors of J'J, which gives the variance.
static void test_sparse_factor(void) {
  enum { SIDE = 16, COUNT = SIDE * SIDE * SIDE };
  static double zeros[COUNT], errors[COUNT];
  DLTensor block = tensor_of(zeros, 3, (int64_t[]){SIDE, SIDE, SIDE});
  ricci_params *params;
  ricci_formula *formula;
  ricci_model *model;
  CHECK(!ricci_params_create((const char *[]){"u"}, &block, 1, NULL, &params, &error));
  CHECK(!ricci_formula_create("r[i,j,k] = u[i,j,k] - 2; a[i,j,k] = u[(i+1)%16,j,k] - u[i,j,k]\n"
                              "b[i,j,k] = u[i,(j+1)%16,k] - u[i,j,k]; c[i,j,k] = u[i,j,(k+1)%16] - u[i,j,k]",
                              NULL, &formula, &error));
  CHECK(!ricci_model_create(formula, params, NULL,
                            &(ricci_plan_options){.size = sizeof(ricci_plan_options), .threads = 3}, &model,
                            &error));
  ricci_fit_options options = {.size = sizeof options, .max_iterations = 1};
  ricci_fit_summary summary = {.size = sizeof summary};
  CHECK(!ricci_fit(model, params, NULL, &options, &summary, &error) &&
        summary.solver == RICCI_SOLVER_SPARSE_CHOLESKY);
  CHECK(!ricci_fit_covariance(model, params, NULL, &options, true, 0, COUNT, errors, NULL, &error));
  double variance = 0, angle = 2 * acos(-1) / SIDE;
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++)
      for (int k = 0; k < SIDE; k++)
        variance += 1 / (7 - 2 * (cos(angle * i) + cos(angle * j) + cos(angle * k))) / COUNT;
  for (int i = 0; i < COUNT; i++)
    CHECK(is_near(numbers_of(params)[i], 2) && is_near(errors[i], sqrt(variance)));
  ricci_model_destroy(model);
  ricci_formula_destroy(formula);
  ricci_params_destroy(params);
}

static int deviations(void *data, const void *mean, void *residuals, void *stream) {
  (void)stream;
  for (int i = 0; i < 3; i++) ((double *)residuals)[i] = *(const double *)mean - ((double *)data)[i];
  return 0;
}

// The mean of 1, 2 and 6 is 3, with a variance of 7 / 3. Student's t for 2 degrees of freedom has a closed
// form.
static void test_report_of_differences(void) {
  ricci_callbacks callbacks = {sizeof callbacks, 3, (double[]){1, 2, 6}, deviations, NULL, NULL};
  DLTensor start = tensor_of(&(double){0}, 0, NULL);
  ricci_params *params;
  ricci_model *model, *square;
  ricci_formula *formula;
  ricci_fit_summary summary = {.size = sizeof summary};
  CHECK(!ricci_params_create((const char *[]){"mean"}, &start, 1, NULL, &params, &error));
  CHECK(!ricci_model_create_from_callbacks(&callbacks, params, NULL, &model, &error));
  CHECK(!ricci_fit(model, params, NULL, NULL, &summary, &error) && summary.converged);

  ricci_fit_result result = {.size = sizeof result, .model = model, .params = params, .summary = &summary};
  ricci_fit_statistics statistics = {.size = sizeof statistics};
  char *text;
  CHECK(!ricci_result_statistics(&result, &statistics, &error));
  CHECK(statistics.observations == 3 && is_near(statistics.reduced_chi_square, 7));
  CHECK(!ricci_result_report(&result, 0.95, &text, &error) && strstr(text, "1.528"));
  ricci_text_destroy(text);

  double value, high;
  CHECK(!ricci_derived_text("mean^2", &text, &error) && !ricci_formula_create(text, NULL, &formula, &error));
  CHECK(!ricci_model_create(formula, params, NULL, NULL, &square, &error));
  ricci_band band = {.size = sizeof band, .level = 0.5, .values = &value, .high = &high};
  CHECK(!ricci_result_band(&result, square, NULL, &band, &error));
  CHECK(fabs(value - 9) < 1e-7 && fabs(high - 9 - sqrt(2.0 / 3) * 6 * sqrt(7.0 / 3)) < 1e-7);
  CHECK(ricci_result_band(&result, model, NULL, &band, &error) == RICCI_ERROR_ARGUMENT);
  ricci_text_destroy(text);
  ricci_model_destroy(square);
  ricci_formula_destroy(formula);
  ricci_model_destroy(model);
  ricci_params_destroy(params);
}

int main(void) {
  test_flat_gradient(false);
  test_flat_gradient(true);
  for (ricci_solver solver = RICCI_SOLVER_QR; ricci_solver_name(solver); solver++) test_formula_fit(solver);
  test_sparse_factor();
  test_callbacks(RICCI_SOLVER_AUTO);
  test_callbacks(RICCI_SOLVER_MATRIX_FREE);
  test_what_is_no_residual();
  test_report_of_differences();
  return 0;
}
