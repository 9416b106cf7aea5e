// Fits and covariances.
#include "model.h"

static bool report_step(void *state, const ricci_fit_summary *summary) {
  Model *model = state;
  PyEval_RestoreThread(model->thread);
  PyObject *answer = PyErr_Occurred()
                         ? NULL
                         : PyObject_CallFunction(model->callback, "id", summary->iterations, summary->cost);
  bool stops = !answer || PyObject_IsTrue(answer);
  Py_XDECREF(answer);
  model->thread = PyEval_SaveThread();
  return stops;
}

// From (lower, upper, loss, loss_scale, solver, max_iterations, cost_tolerance, step_tolerance, target_cost,
// without_acceleration, without_detour, ranks, stream).
int read_fit_settings(PyObject *settings, void *result) {
  ricci_fit_options *options = &((FitSettings *)result)->options;
  ricci_ranks *ranks = &((FitSettings *)result)->ranks;
  int loss, solver, without_acceleration, without_detour;
  *options = (ricci_fit_options){.size = sizeof *options, .is_interrupted = is_model_interrupted};
  if (!PyArg_ParseTuple(settings, "O&O&idiidddppO&O&", as_address, &options->lower, as_address, &options->upper,
                        &loss, &options->loss_scale, &solver, &options->max_iterations,
                        &options->cost_tolerance, &options->step_tolerance, &options->target_cost,
                        &without_acceleration, &without_detour, read_ranks, ranks, as_address,
                        &options->stream))
    return false;
  options->loss = (ricci_loss)loss;
  options->solver = (ricci_solver)solver;
  options->without_acceleration = without_acceleration;
  options->without_detour = without_detour;
  options->ranks = ranks->count ? ranks : NULL;
  return true;
}

// (call, options, place of the residuals, callback or None, whether to show progress)
static PyObject *fit(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call, *callback;
  FitSettings settings;
  ricci_fit_options *options = &settings.options;
  void *residuals;
  int shows_progress;
  if (!PyArg_ParseTuple(arguments, "OO&O&Op", &call, read_fit_settings, &settings, as_address, &residuals,
                        &callback, &shows_progress))
    return NULL;
  ricci_params *params;
  Model *model = options->state = begin_model_call(call, &params);
  if (!model) return NULL;
  model->callback = callback;
  options->callback = callback == Py_None ? NULL : report_step;
  options->residuals = residuals;
  options->progress = shows_progress ? stderr : NULL;
  ricci_fit_summary summary = {.size = sizeof summary};
  ricci_error error;
  ricci_status status = ricci_fit(model->model, params, model->inputs, options, &summary, &error);
  if (!end_model_call(model, params, status, &error)) {
    // Ctrl-C may also strike inside a callback. Once the search has begun, the best point is in the parameters.
    if (!summary.evaluations || !PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) return NULL;
    PyErr_Clear();
    summary.stop = RICCI_STOP_INTERRUPTED;
    summary.converged = false;
  }
  return Py_BuildValue("ddNssiiLLn", summary.cost, summary.first_cost, PyBool_FromLong(summary.converged),
                       ricci_stop_reason(summary.stop), ricci_solver_name(summary.solver), summary.iterations,
                       summary.evaluations, (long long)summary.linear_iterations, (long long)summary.dof,
                       (Py_ssize_t)summary.workspace_bytes);
}

// (call, options, absolute_sigma, first, count, standard errors or None, covariance or None)
static PyObject *covariance(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call;
  FitSettings settings;
  ricci_fit_options *options = &settings.options;
  int absolute_sigma;
  long long first, count;
  void *standard_errors, *matrix;
  if (!PyArg_ParseTuple(arguments, "OO&pLLO&O&", &call, read_fit_settings, &settings, &absolute_sigma, &first,
                        &count, as_address, &standard_errors, as_address, &matrix))
    return NULL;
  ricci_params *params;
  Model *model = options->state = begin_model_call(call, &params);
  if (!model) return NULL;
  ricci_error error;
  ricci_status status = ricci_fit_covariance(model->model, params, model->inputs, options, absolute_sigma,
                                             first, count, standard_errors, matrix, &error);
  return end_model_call(model, params, status, &error) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef fit_methods[] = {
    {"fit", fit, METH_VARARGS, NULL}, {"covariance", covariance, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
