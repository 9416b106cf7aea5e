// Many independent fits of one model.
#include "ricci/each.h"

#include "model.h"

// Begins the call. NULL only if that fails; otherwise end it with the status.
static Model *begin_each_call(PyObject *call, const char *indices, FitSettings *settings, ricci_params **params,
                              ricci_each **each, ricci_status *status, ricci_error *error) {
  Model *model = settings->options.state = begin_model_call(call, params);
  if (model)
    *status =
        ricci_model_split(model->model, *params, model->inputs, indices, settings->options.stream, each, error);
  return model;
}

// (call, indices, options); gives the extents, and the place of each unknown of the first fit.
static PyObject *split(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call;
  const char *indices;
  FitSettings settings;
  if (!PyArg_ParseTuple(arguments, "OsO&", &call, &indices, read_fit_settings, &settings)) return NULL;
  ricci_params *params;
  ricci_each *each;
  ricci_status status;
  ricci_error error;
  Model *model = begin_each_call(call, indices, &settings, &params, &each, &status, &error);
  if (!model || !end_model_call(model, params, status, &error)) return NULL;
  int64_t extents[RICCI_MAX_EACH_INDICES + 1], count = ricci_each_unknown_count(each);
  int64_t *places = PyMem_Calloc((size_t)count, sizeof *places);
  if (!places) return PyErr_NoMemory();
  int rank = 0;
  while ((extents[rank] = ricci_each_extent(each, rank)) >= 0) rank++;
  for (int64_t k = 0; k < count; k++) places[k] = ricci_each_place(each, 0, k);
  PyObject *layout = Py_BuildValue("NN", as_tuple(extents, rank), as_tuple(places, (int)count));
  PyMem_Free(places);
  return layout;
}

// (call, indices, options, absolute_sigma, standard errors, and then cost, first_cost, converged, stop,
// iterations, evaluations and dof)
static PyObject *fit(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call;
  const char *indices;
  FitSettings settings;
  int absolute_sigma;
  ricci_each_results results = {.size = sizeof results};
  if (!PyArg_ParseTuple(arguments, "OsO&pO&O&O&O&O&O&O&O&", &call, &indices, read_fit_settings, &settings,
                        &absolute_sigma, as_address, &results.standard_errors, as_address, &results.cost,
                        as_address, &results.first_cost, as_address, &results.converged, as_address,
                        &results.stop, as_address, &results.iterations, as_address, &results.evaluations,
                        as_address, &results.dof))
    return NULL;
  results.absolute_sigma = absolute_sigma;
  ricci_params *params;
  ricci_each *each;
  ricci_status status;
  ricci_error error;
  Model *model = begin_each_call(call, indices, &settings, &params, &each, &status, &error);
  if (!model) return NULL;
  if (!status) status = ricci_each_fit(each, params, model->inputs, &settings.options, &results, &error);
  if (end_model_call(model, params, status, &error)) return Py_NewRef(Py_None);
  // After Ctrl-C the fits that were finished are kept.
  if (status || !PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) return NULL;
  PyErr_Clear();
  return Py_NewRef(Py_None);
}

// (call, indices, options, absolute_sigma, covariance or None, place of the residuals or None)
static PyObject *errors(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call;
  const char *indices;
  FitSettings settings;
  int absolute_sigma;
  ricci_each_results results = {.size = sizeof results};
  if (!PyArg_ParseTuple(arguments, "OsO&pO&O&", &call, &indices, read_fit_settings, &settings, &absolute_sigma,
                        as_address, &results.covariance, as_address, &settings.options.residuals))
    return NULL;
  results.absolute_sigma = absolute_sigma;
  ricci_params *params;
  ricci_each *each;
  ricci_status status;
  ricci_error error;
  Model *model = begin_each_call(call, indices, &settings, &params, &each, &status, &error);
  if (!model) return NULL;
  if (!status) status = ricci_each_errors(each, params, model->inputs, &settings.options, &results, &error);
  return end_model_call(model, params, status, &error) ? Py_NewRef(Py_None) : NULL;
}

// (call, indices, options, CUDA architecture or 0)
static PyObject *explain(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *call;
  const char *indices;
  FitSettings settings;
  int architecture;
  if (!PyArg_ParseTuple(arguments, "OsO&i", &call, &indices, read_fit_settings, &settings, &architecture))
    return NULL;
  ricci_params *params;
  ricci_each *each;
  ricci_status status;
  ricci_error error;
  char *text = NULL;
  Model *model = begin_each_call(call, indices, &settings, &params, &each, &status, &error);
  if (!model) return NULL;
  if (!status) status = ricci_each_explain(each, params, model->inputs, architecture, &text, &error);
  if (end_model_call(model, params, status, &error)) return take_text(status, text, &error);
  ricci_text_destroy(text);
  return NULL;
}

static PyObject *reason(PyObject *Py_UNUSED(module), PyObject *stop) {
  int number = (int)PyLong_AsLong(stop);
  return PyErr_Occurred() ? NULL : Py_BuildValue("z", ricci_each_reason(number));
}

PyMethodDef each_methods[] = {
    {"split_model", split, METH_VARARGS, NULL},  {"fit_each", fit, METH_VARARGS, NULL},
    {"each_errors", errors, METH_VARARGS, NULL}, {"explain_each", explain, METH_VARARGS, NULL},
    {"each_reason", reason, METH_O, NULL},       {NULL, NULL, 0, NULL}};
