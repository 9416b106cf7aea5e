// Plans, as capsules that keep the layout of each tensor. A run then needs only where the data is: an address,
// an object with the buffer protocol or, for a number, the number.
#include "exchange.h"
#include "rows.h"

static const char capsule_name[] = "ricci.plan";
enum { TENSORS_ON_STACK = 16 };

typedef struct {
  ricci_plan *plan;
  int input_count, count;
  int uses_openmp;
  Layout layouts[];
} Plan;

typedef struct {
  DLTensor *tensors, few_tensors[TENSORS_ON_STACK];
  Number *numbers, few_numbers[TENSORS_ON_STACK];
} Call;

static void destroy_plan(Plan *plan) {
  ricci_plan_destroy(plan->plan);
  PyMem_Free(plan);
}
static void destroy(PyObject *capsule) { destroy_plan(PyCapsule_GetPointer(capsule, capsule_name)); }

static void end_call(Call *call) {
  if (call->tensors != call->few_tensors) PyMem_Free(call->tensors);
}

static bool make_room(Call *call, const Plan *plan) {
  bool few = plan->count <= TENSORS_ON_STACK;
  call->tensors =
      few ? call->few_tensors : PyMem_Calloc((size_t)plan->count, sizeof(DLTensor) + sizeof(Number));
  if (!call->tensors) return PyErr_NoMemory();
  call->numbers = few ? call->few_numbers : (Number *)(call->tensors + plan->count);
  return true;
}

// `places` may stop after the inputs.
static bool begin_call(Call *call, const Plan *plan, PyObject *places) {
  if (!make_room(call, plan)) return false;
  for (int i = 0; i < plan->count && !PyErr_Occurred(); i++) {
    DLTensor *tensor = &call->tensors[i];
    *tensor = plan->layouts[i].tensor;
    PyObject *place = i < plan->input_count || i < PyList_Size(places) ? PyList_GetItem(places, i) : NULL;
    if (place) place_tensor(&plan->layouts[i], place, tensor, &call->numbers[i]);
  }
  if (PyErr_Occurred()) end_call(call);
  return !PyErr_Occurred();
}

// The object that an input came with, if the result shares its rows.
static PyObject *rows_of_result(const ricci_rows *rows, PyObject *given, DLDevice home) {
  for (Py_ssize_t i = 0; rows && given != Py_None && i < PyTuple_Size(given); i++) {
    const ricci_rows *known;
    if (as_rows(PyTuple_GetItem(given, i), &known) && ricci_rows_equal(known, rows))
      return Py_NewRef(PyTuple_GetItem(given, i));
  }
  ricci_rows *moved;
  ricci_error error;
  PyObject *object = ricci_rows_to(rows, home, &moved, &error) ? raise_error(&error) : share_rows(moved);
  ricci_rows_destroy(moved);
  return object;
}

// (capsule, [(type code, bits, shape, rows)], device, workspace bytes, needs a wait, reads lengths, warning)
static PyObject *describe(Plan *plan, PyObject *rows, DLDevice home) {
  PyObject *outputs = PyList_New(plan->count - plan->input_count);
  for (int i = plan->input_count; outputs && i < plan->count; i++) {
    DLTensor *tensor = &plan->layouts[i].tensor;
    if (!tensor->dtype.bits) {
      *tensor = ricci_plan_outputs(plan->plan)[i - plan->input_count];
      tensor->device = home;
    }
    PyObject *entry =
        Py_BuildValue("iiNN", tensor->dtype.code, tensor->dtype.bits, as_tuple(tensor->shape, tensor->ndim),
                      rows_of_result(ricci_plan_output_rows(plan->plan, i - plan->input_count), rows, home));
    if (!entry || PyList_SetItem(outputs, i - plan->input_count, entry)) Py_CLEAR(outputs);
  }
  PyObject *capsule = outputs ? PyCapsule_New(plan, capsule_name, destroy) : NULL;
  if (!capsule) {
    Py_XDECREF(outputs);
    destroy_plan(plan);
    return NULL;
  }
  DLDevice device = ricci_plan_device(plan->plan);
  return Py_BuildValue("NN(ii)nNNz", capsule, outputs, (int)device.device_type, device.device_id,
                       (Py_ssize_t)ricci_plan_workspace_size(plan->plan),
                       PyBool_FromLong(ricci_plan_needs_wait(plan->plan)),
                       PyBool_FromLong(ricci_plan_reads_lengths(plan->plan)), ricci_plan_warning(plan->plan));
}

static PyObject *make_plan(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *capsule, *descriptions, *places, *rows, *result_types;
  ricci_plan_options options;
  ricci_type_options types;
  DLDevice home;
  int uses_openmp;
  if (!PyArg_ParseTuple(arguments, "OO!O!OO&O&iOp", &capsule, &PyList_Type, &descriptions, &PyList_Type,
                        &places, &rows, as_device, &home, as_plan_options, &options, &options.cuda_architecture,
                        &result_types, &uses_openmp))
    return NULL;
  const ricci_formula *formula = formula_in(capsule);
  if (!formula || !read_type_options(result_types, formula, &types)) return NULL;
  int input_count = ricci_formula_input_count(formula),
      count = input_count + ricci_formula_output_count(formula);
  Plan *plan = PyMem_Calloc(1, sizeof(Plan) + (size_t)count * (sizeof(Layout) + sizeof(ricci_rows *)));
  if (!plan) return PyErr_NoMemory();
  plan->input_count = input_count;
  plan->count = count;
  plan->uses_openmp = uses_openmp;
  bool ready = true, has_outputs = PyList_Size(descriptions) == count;
  for (int i = 0; ready && i < count && i < PyList_Size(descriptions); i++)
    ready = read_layout(PyList_GetItem(descriptions, i), &plan->layouts[i]);
  const ricci_rows **input_rows = (const ricci_rows **)(plan->layouts + count);
  for (int i = 0; ready && rows != Py_None && i < input_count; i++) {
    PyObject *item = PyTuple_GetItem(rows, i);
    ready = item && as_rows(item, &input_rows[i]);
  }
  options.rows = rows == Py_None ? NULL : input_rows;
  Call call;
  if (!ready || !begin_call(&call, plan, places)) {
    destroy_plan(plan);
    return NULL;
  }
  ricci_error error;
  PyThreadState *thread = PyEval_SaveThread();
  ricci_status status =
      ricci_plan_create_typed(formula, call.tensors, has_outputs ? call.tensors + input_count : NULL, &options,
                              &types, &plan->plan, &error);
  PyEval_RestoreThread(thread);
  end_call(&call);
  if (status) destroy_plan(plan);
  return status ? raise_error(&error) : describe(plan, rows, home);
}

static const Plan *plan_in(PyObject *const *arguments, Py_ssize_t count, Py_ssize_t expected) {
  if (count == expected) return PyCapsule_GetPointer(arguments[0], capsule_name);
  PyErr_SetString(PyExc_TypeError, "wrong number of arguments");
  return NULL;
}

// (plan, places)
static PyObject *accepts(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
  const Plan *plan = plan_in(arguments, count, 2);
  Call call;
  if (!plan || !begin_call(&call, plan, arguments[1])) return NULL;
  bool fits = ricci_plan_accepts(plan->plan, call.tensors, call.tensors + plan->input_count);
  end_call(&call);
  return PyBool_FromLong(fits);
}

static ricci_status run_plan(const Plan *plan, const DLTensor *tensors, bool from_host, void *workspace,
                             void *stream, ricci_error *error) {
  const DLTensor *outputs = tensors + plan->input_count;
  bool outer = ricci_use_openmp_threads(plan->uses_openmp);
  ricci_status status = from_host ? ricci_plan_run_from_host(plan->plan, tensors, outputs, error)
                                  : ricci_plan_run(plan->plan, tensors, outputs, workspace, stream, error);
  ricci_use_openmp_threads(outer);
  return status;
}

// (plan, places, workspace, stream, whether to wait); with no workspace, the tensors are in CPU memory.
static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
  const Plan *plan = plan_in(arguments, count, 5);
  if (!plan) return NULL;
  bool from_host = arguments[2] == Py_None, waits = arguments[4] == Py_True;
  void *workspace = from_host ? NULL : PyLong_AsVoidPtr(arguments[2]), *stream = PyLong_AsVoidPtr(arguments[3]);
  Call call;
  if (PyErr_Occurred() || !begin_call(&call, plan, arguments[1])) return NULL;
  ricci_error error;
  PyThreadState *thread = PyEval_SaveThread();
  ricci_status status = run_plan(plan, call.tensors, from_host, workspace, stream, &error);
  if (!status && waits) status = ricci_plan_wait(plan->plan, workspace, stream, &error);
  PyEval_RestoreThread(thread);
  end_call(&call);
  return status ? raise_error(&error) : Py_NewRef(Py_None);
}

static bool is_signed_as(const Signature *signature, PyObject *bytes) {
  size_t size = (size_t)signature->used * sizeof *signature->words;
  return (size_t)PyBytes_Size(bytes) == size && !memcmp(PyBytes_AsString(bytes), signature->words, size);
}

// Gives the results, and notes their places.
static PyObject *allocate_results(const Plan *plan, PyObject *allocators, PyObject *place_of,
                                  DLTensor *outputs) {
  PyObject *results = PyTuple_New(plan->count - plan->input_count);
  for (int i = 0; results && i < plan->count - plan->input_count; i++) {
    PyObject *allocate = PyTuple_GetItem(allocators, i),
             *result = allocate ? PyObject_CallNoArgs(allocate) : NULL;
    PyObject *place = result && !PyTuple_SetItem(results, i, result)
                          ? PyObject_CallFunctionObjArgs(place_of, result, NULL)
                          : NULL;
    outputs[i].data = place ? PyLong_AsVoidPtr(place) : NULL;
    Py_XDECREF(place);
    if (PyErr_Occurred()) Py_CLEAR(results);
  }
  return results;
}

static PyObject *run_into_new_results(const Plan *plan, DLTensor *tensors, PyObject *allocators,
                                      PyObject *place_of, PyObject *find_stream) {
  DLTensor *outputs = tensors + plan->input_count;
  PyObject *number = find_stream == Py_None ? NULL : PyObject_CallNoArgs(find_stream);
  void *stream = number ? PyLong_AsVoidPtr(number) : NULL;
  Py_XDECREF(number);
  PyObject *results = PyErr_Occurred() ? NULL : allocate_results(plan, allocators, place_of, outputs);
  if (!results) return NULL;
  ricci_error error;
  PyThreadState *thread = PyEval_SaveThread();
  ricci_status status = run_plan(plan, tensors, find_stream == Py_None, NULL, stream, &error);
  PyEval_RestoreThread(thread);
  if (status) Py_CLEAR(results);
  return status ? raise_error(&error) : results;
}

// A whole call, for the many that repeat an earlier one. It gives None unless the values have the signature.
// (plan, the tables of sign_values, signature, allocators, the function that gives the place of a result, the
// one that gives the stream or None for CPU memory, values). On a GPU, the plan must need no workspace.
static PyObject *run_tensors(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
  const Plan *plan = plan_in(arguments, count, 7);
  if (!plan) return NULL;
  Signature signature;
  if (!sign_values(arguments[1], arguments[6], &signature) || signature.count != plan->input_count ||
      !is_signed_as(&signature, arguments[2]))
    return leave_to_python();
  Call call;
  if (!make_room(&call, plan)) return NULL;
  for (int i = 0; i < plan->count; i++) {
    call.tensors[i] = plan->layouts[i].tensor;
    if (i < plan->input_count) call.tensors[i].data = signature.addresses[i];
  }
  PyObject *results = ricci_plan_accepts(plan->plan, call.tensors, NULL)
                          ? run_into_new_results(plan, call.tensors, arguments[3], arguments[4], arguments[5])
                          : leave_to_python();
  end_call(&call);
  return results;
}

static PyObject *explain(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const Plan *plan = plan_in(&capsule, 1, 1);
  if (!plan) return NULL;
  char *text = NULL;
  ricci_error error;
  ricci_status status = ricci_plan_explain(plan->plan, &text, &error);
  return take_text(status, text, &error);
}

PyMethodDef plan_methods[] = {
    {"make_plan", make_plan, METH_VARARGS, NULL},
    {"accepts", (PyCFunction)(void (*)(void))accepts, METH_FASTCALL, NULL},
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL, NULL},
    {"run_tensors", (PyCFunction)(void (*)(void))run_tensors, METH_FASTCALL, NULL},
    {"gather_tensors", (PyCFunction)(void (*)(void))gather_tensors, METH_FASTCALL, NULL},
    {"read_signature", read_signature, METH_O, NULL},
    {"explain", explain, METH_O, NULL},
    {NULL, NULL, 0, NULL}};
