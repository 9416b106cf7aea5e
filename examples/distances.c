// Distances between the rows of two matrices: parse, plan, run.
#include <ricci/files.h>
#include <ricci/ricci.h>

int main(void) {
  float a[2][2] = {{0, 0}, {3, 4}}, b[3][2] = {{0, 0}, {3, 4}, {6, 8}}, d[2][3];
  DLTensor inputs[] = {
      {.data = a, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = (int64_t[]){2, 2}},
      {.data = b, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = (int64_t[]){3, 2}}};
  ricci_formula *formula = NULL;
  ricci_plan *plan = NULL;
  ricci_error error;
  ricci_status status =
      ricci_formula_create("d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2))", NULL, &formula, &error);
  if (!status) status = ricci_plan_create(formula, inputs, NULL, NULL, &plan, &error);
  if (!status) {
    DLTensor output = ricci_plan_outputs(plan)[0];
    output.data = d;
    status = ricci_plan_run_from_host(plan, inputs, &output, &error);
    if (!status) status = ricci_tensor_print(stdout, &output, &error);
  }
  if (status) fprintf(stderr, "%s\n", error.message);
  ricci_plan_destroy(plan);
  ricci_formula_destroy(formula);
  return status != RICCI_OK;
}
