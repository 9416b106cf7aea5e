// Tensors as Python describes them.
#include "native.h"

bool read_layout(PyObject *description, Layout *layout) {
  DLTensor *tensor = &layout->tensor;
  PyObject *shape, *strides;
  int device_type;
  if (!PyArg_ParseTuple(description, "iibbO!O!p", &device_type, &tensor->device.device_id, &tensor->dtype.code,
                        &tensor->dtype.bits, &PyTuple_Type, &shape, &PyTuple_Type, &strides,
                        &layout->is_number))
    return false;
  tensor->device.device_type = (DLDeviceType)device_type;
  tensor->dtype.lanes = 1;
  tensor->ndim = (int)PyTuple_Size(shape);
  tensor->shape = layout->shape;
  tensor->strides = layout->strides;
  for (int axis = 0; axis < tensor->ndim && axis < RICCI_MAX_RANK && !PyErr_Occurred(); axis++) {
    layout->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    layout->strides[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
  }
  return !PyErr_Occurred();
}

void *address_of(PyObject *object) {
  if (PyLong_CheckExact(object)) return PyLong_AsVoidPtr(object);
  Py_buffer view;
  if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES)) return NULL;
  void *address = view.buf;
  PyBuffer_Release(&view);
  return address;
}

PyObject *as_tuple(const int64_t *values, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *value = PyLong_FromLongLong(values[i]);
    if (!value || PyTuple_SetItem(tuple, i, value)) Py_CLEAR(tuple);
  }
  return tuple;
}

void place_tensor(const Layout *layout, PyObject *place, DLTensor *tensor, Number *number) {
  tensor->data = layout->is_number ? number : address_of(place);
  if (layout->is_number && tensor->dtype.code == kDLFloat) number->real = PyFloat_AsDouble(place);
  if (layout->is_number && tensor->dtype.code != kDLFloat) number->integer = PyLong_AsLongLong(place);
}

int as_address(PyObject *place, void *address) {
  *(void **)address = place == Py_None ? NULL : address_of(place);
  return !PyErr_Occurred();
}
