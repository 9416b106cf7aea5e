// Minima of losses, and their covariances.
#include "model.h"

#include "ricci/minimize.h"

static bool report_step(void *state, const ricci_minimize_summary *summary) {
  Model *model = state;
  PyEval_RestoreThread(model->thread);
  PyObject *answer = PyErr_Occurred() ? NULL
                                      : PyObject_CallFunction(model->callback, "idd", summary->iterations,
                                                              summary->value, summary->gradient_norm);
  bool stops = !answer || PyObject_IsTrue(answer);
  Py_XDECREF(answer);
  model->thread = PyEval_SaveThread();
  return stops;
}

typedef struct {
  ricci_minimize_options options;
  ricci_ranks ranks;
} Settings;

// From (lower, upper, method, max_iterations, gradient_tolerance, ranks, stream).
static int read_options(PyObject *settings, void *result) {
  ricci_minimize_options *options = &((Settings *)result)->options;
  ricci_ranks *ranks = &((Settings *)result)->ranks;
  int method;
  *options = (ricci_minimize_options){.size = sizeof *options, .is_interrupted = is_model_interrupted};
  if (!PyArg_ParseTuple(settings, "O&O&iidO&O&", as_address, &options->lower, as_address, &options->upper,
                        &method, &options->max_iterations, &options->gradient_tolerance, read_ranks, ranks,
                        as_address, &options->stream))
    return false;
  options->method = (ricci_minimizer)method;
  options->ranks = ranks->count ? ranks : NULL;
  return true;
}

// (call, options, callback or None)
static PyObject *minimize(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call, *callback;
  Settings settings;
  ricci_minimize_options *options = &settings.options;
  if (!PyArg_ParseTuple(arguments, "OO&O", &call, read_options, &settings, &callback)) return NULL;
  ricci_params *params;
  Model *model = options->state = begin_model_call(call, &params);
  if (!model) return NULL;
  model->callback = callback;
  options->callback = callback == Py_None ? NULL : report_step;
  ricci_minimize_summary summary = {.size = sizeof summary};
  ricci_error error;
  ricci_status status = ricci_minimize(model->model, params, model->inputs, options, &summary, &error);
  if (!end_model_call(model, params, status, &error)) {
    // Once the descent has begun, the best point is in the parameters.
    if (!summary.evaluations || !PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) return NULL;
    PyErr_Clear();
    summary.end = RICCI_END_INTERRUPTED;
    summary.converged = false;
  }
  return Py_BuildValue("dddNssiii", summary.value, summary.first_value, summary.gradient_norm,
                       PyBool_FromLong(summary.converged), ricci_end_reason(summary.end),
                       ricci_minimizer_name(summary.method), summary.iterations, summary.evaluations,
                       summary.hessians);
}

// (call, options, first, count, standard errors or None, covariance or None)
static PyObject *invert_hessian(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call;
  Settings settings;
  long long first, count;
  void *standard_errors, *matrix;
  if (!PyArg_ParseTuple(arguments, "OO&LLO&O&", &call, read_options, &settings, &first, &count, as_address,
                        &standard_errors, as_address, &matrix))
    return NULL;
  ricci_params *params;
  Model *model = settings.options.state = begin_model_call(call, &params);
  if (!model) return NULL;
  ricci_error error;
  ricci_status status = ricci_minimize_covariance(model->model, params, model->inputs, &settings.options, first,
                                                  count, standard_errors, matrix, &error);
  return end_model_call(model, params, status, &error) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef minimize_methods[] = {{"minimize", minimize, METH_VARARGS, NULL},
                                  {"invert_hessian", invert_hessian, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};
