// Packing, copying and batching. Python allocates the values, with a function of their type and shape that
// gives (array, place). A target is (that function, device, stream, type code, bits, whether integers stay).
#include <ricci/neighbors.h>

#include "lists.h"

typedef struct {
  ricci_ragged_options options;
  PyObject *allocate, *allocated;
  PyThreadState *thread;
} Target;

static void *allocate_values(void *state, const DLTensor *model) {
  Target *target = state;
  PyEval_RestoreThread(target->thread);
  target->allocated = PyObject_CallFunction(target->allocate, "iiN", model->dtype.code, model->dtype.bits,
                                            as_tuple(model->shape, model->ndim));
  PyObject *place = target->allocated ? PyTuple_GetItem(target->allocated, 1) : NULL;
  void *address = place ? address_of(place) : NULL;
  target->thread = PyEval_SaveThread();
  return address;
}

static int as_target(PyObject *description, void *result) {
  Target *target = result;
  ricci_ragged_options *options = &target->options;
  *target = (Target){
      .options = {.size = sizeof *options, .dtype.lanes = 1, .allocate = allocate_values, .state = target}};
  int keeps_integers = 0;
  int is_read =
      PyArg_ParseTuple(description, "OO&O&bbp", &target->allocate, as_device, &options->device, as_address,
                       &options->stream, &options->dtype.code, &options->dtype.bits, &keeps_integers);
  options->keeps_integers = keeps_integers;
  return is_read;
}

// Takes the interpreter back, and gives (values, rows or None, extra).
static PyObject *finish(Target *target, ricci_status status, ricci_ragged *ragged, const ricci_error *error,
                        PyObject *extra) {
  PyEval_RestoreThread(target->thread);
  PyObject *result = PyErr_Occurred() ? NULL
                     : status         ? raise_error(error)
                                      : Py_BuildValue("ONO", PyTuple_GetItem(target->allocated, 0),
                                                      share_rows(ricci_ragged_rows(ragged)), extra);
  Py_XDECREF(target->allocated);
  ricci_ragged_destroy(ragged);
  return result;
}

// (lists, axis, levels, target, (array type, tensor type, its table, convert)). The extra is a list of the
// arrays, if one may require a gradient.
static PyObject *pack(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *outermost, *result = NULL;
  Target target;
  Lists lists = {0};
  int axis, levels;
  if (!PyArg_ParseTuple(arguments, "OiiO&(OOOO)", &outermost, &axis, &levels, as_target, &target,
                        &lists.array_type, &lists.tensor_type, &lists.exchange, &lists.convert))
    return NULL;
  target.options.axis = axis;
  target.options.levels = levels;
  if (read_lists(&lists, outermost)) {
    ricci_ragged *ragged;
    ricci_error error;
    target.thread = PyEval_SaveThread();
    ricci_status status =
        ricci_ragged_pack((DLTensor *)lists.arrays.bytes, (int64_t)(lists.arrays.used / sizeof(DLTensor)),
                          lists.lists, &target.options, &ragged, &error);
    result = finish(&target, status, ragged, &error,
                    lists.has_gradient || lists.has_converted ? lists.owners : Py_None);
  }
  release_lists(&lists);
  return result;
}

// (layout, place, rows or None, target, the place of int64 numbers, their count or -1 to copy all)
static PyObject *take(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *description;
  Layout layout = {0};
  const ricci_rows *rows;
  Target target;
  const int64_t *numbers;
  Py_ssize_t count;
  if (!PyArg_ParseTuple(arguments, "OO&O&O&O&n", &description, as_address, &layout.tensor.data, as_rows, &rows,
                        as_target, &target, as_address, &numbers, &count) ||
      !read_layout(description, &layout))
    return NULL;
  ricci_ragged *whole, *part = NULL;
  ricci_error error;
  target.thread = PyEval_SaveThread();
  ricci_status status = ricci_ragged_create(&layout.tensor, rows, &whole, &error);
  if (!status)
    status = count < 0 ? ricci_ragged_copy(whole, &target.options, &part, &error)
                       : ricci_ragged_take(whole, numbers, count, &target.options, &part, &error);
  ricci_ragged_destroy(whole);
  return finish(&target, status, part, &error, Py_None);
}

// ((layout, place) of x, of y and of the box, radius, target)
static PyObject *neighbors(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *descriptions[3];
  Layout x = {0}, y = {0}, box = {0};
  Target target;
  double radius;
  if (!PyArg_ParseTuple(arguments, "(OO&)(OO&)(OO&)dO&", &descriptions[0], as_address, &x.tensor.data,
                        &descriptions[1], as_address, &y.tensor.data, &descriptions[2], as_address,
                        &box.tensor.data, &radius, as_target, &target) ||
      !read_layout(descriptions[0], &x) || !read_layout(descriptions[1], &y) ||
      !read_layout(descriptions[2], &box))
    return NULL;
  ricci_ragged *found;
  ricci_error error;
  target.thread = PyEval_SaveThread();
  ricci_status status =
      ricci_neighbors(&x.tensor, &y.tensor, radius, &box.tensor, &target.options, &found, &error);
  return finish(&target, status, found, &error, Py_None);
}

// (the layout of the values, [(layout, place) of each level's offsets]) gives (rows, first value, end).
static PyObject *pick_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *description, *levels;
  Layout values = {0}, layouts[RICCI_MAX_RANK] = {0};
  DLTensor offsets[RICCI_MAX_RANK];
  if (!PyArg_ParseTuple(arguments, "OO!", &description, &PyList_Type, &levels) ||
      !read_layout(description, &values))
    return NULL;
  int count = PyList_Size(levels) < RICCI_MAX_RANK ? (int)PyList_Size(levels) : RICCI_MAX_RANK;
  for (int i = 0; i < count; i++) {
    if (!PyArg_ParseTuple(PyList_GetItem(levels, i), "OO&", &description, as_address,
                          &layouts[i].tensor.data) ||
        !read_layout(description, &layouts[i]))
      return NULL;
    offsets[i] = layouts[i].tensor;
  }
  ricci_ragged *ragged;
  ricci_error error;
  int64_t first;
  if (ricci_ragged_from_offsets(&values.tensor, offsets, count, &ragged, &first, &error))
    return raise_error(&error);
  const ricci_rows *rows = ricci_ragged_rows(ragged);
  PyObject *result =
      Py_BuildValue("NLL", share_rows(rows), (long long)first, (long long)first + ricci_rows_total(rows));
  ricci_ragged_destroy(ragged);
  return result;
}

PyMethodDef ragged_methods[] = {{"pick_rows", pick_rows, METH_VARARGS, NULL},
                                {"pack", pack, METH_VARARGS, NULL},
                                {"take", take, METH_VARARGS, NULL},
                                {"neighbors", neighbors, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
