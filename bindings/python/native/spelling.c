// The texts of formulas that the library writes.
#include "native.h"
#include "ricci/einsum.h"

// (subscripts, a tuple with the shape of each operand)
static PyObject *einsum_text(PyObject *Py_UNUSED(module), PyObject *arguments) {
  const char *subscripts;
  PyObject *shapes;
  if (!PyArg_ParseTuple(arguments, "sO!", &subscripts, &PyTuple_Type, &shapes)) return NULL;
  size_t count = (size_t)PyTuple_Size(shapes);
  DLTensor *operands = PyMem_Calloc(count + 1, sizeof(DLTensor) + sizeof(int64_t[RICCI_MAX_RANK]));
  if (!operands) return PyErr_NoMemory();
  for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
    PyObject *shape = PyTuple_GetItem(shapes, (Py_ssize_t)i);
    operands[i].ndim = (int)PyTuple_Size(shape);
    operands[i].shape = (int64_t *)(operands + count) + i * RICCI_MAX_RANK;
    for (int axis = 0; axis < operands[i].ndim && axis < RICCI_MAX_RANK && !PyErr_Occurred(); axis++)
      operands[i].shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
  }
  char *text = NULL;
  ricci_error error;
  ricci_status status =
      PyErr_Occurred() ? RICCI_OK : ricci_einsum_text(subscripts, operands, (int)count, 0, &text, &error);
  PyMem_Free(operands);
  return PyErr_Occurred() ? NULL : take_text(status, text, &error);
}

PyMethodDef spelling_methods[] = {{"einsum_text", einsum_text, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
