#include "exchange.h"

enum { MAX_SIGNATURE_WORDS = 512, HEAD_WORDS = 6 };

// DLPackExchangeAPI of major version 1.
typedef struct {
  uint32_t major, minor;
  void *older_table, *allocate, *take_managed, *give_managed;
  int (*describe)(void *object, DLTensor *tensor);
} Exchange;

// Takes the reference.
static bool flag_of(PyObject *answer) {
  Py_XDECREF(answer);
  return answer != Py_False;
}

bool describe_tensor(PyObject *table, PyObject *value, DLTensor *tensor, bool *requires_grad) {
  static PyObject *requires_grad_name, *is_neg;
  if (!requires_grad_name) requires_grad_name = PyUnicode_InternFromString("requires_grad");
  if (!is_neg) is_neg = PyUnicode_InternFromString("is_neg");
  const Exchange *exchange = PyCapsule_GetPointer(table, "dlpack_exchange_api");
  if (!requires_grad_name || !is_neg || !exchange || exchange->major != 1 || !exchange->describe ||
      flag_of(PyObject_CallMethodObjArgs(value, is_neg, NULL)))
    return false;
  *requires_grad = flag_of(PyObject_GetAttr(value, requires_grad_name));
  // The description holds only until Python code runs again, so it comes last.
  return !PyErr_Occurred() && !exchange->describe(value, tensor) && (!tensor->ndim || tensor->strides);
}

static bool is_supported(const DLTensor *tensor) {
  DLDataType type = tensor->dtype;
  bool is_number = (type.code == kDLFloat || type.code == kDLInt) && (type.bits == 32 || type.bits == 64);
  bool is_16_bit = (type.code == kDLFloat || type.code == kDLBfloat) && type.bits == 16;
  return (is_number || is_16_bit || type.code == kDLBool) && type.lanes == 1 &&
         (tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDA);
}

// Appends to the signature, and returns the address; or NULL, perhaps with an exception set.
static PyObject *take_tensor(PyObject *table, PyObject *value, int64_t *words, int *used) {
  DLTensor tensor;
  bool requires_grad;
  if (!describe_tensor(table, value, &tensor, &requires_grad) || !is_supported(&tensor) ||
      *used + HEAD_WORDS + 2 * tensor.ndim > MAX_SIGNATURE_WORDS)
    return NULL;
  const int64_t head[HEAD_WORDS] = {tensor.device.device_type,
                                    tensor.device.device_type == kDLCPU ? 0 : tensor.device.device_id,
                                    tensor.dtype.code,
                                    tensor.dtype.bits,
                                    tensor.ndim,
                                    requires_grad};
  for (int i = 0; i < HEAD_WORDS; i++) words[(*used)++] = head[i];
  for (int axis = 0; axis < tensor.ndim; axis++) words[(*used)++] = tensor.shape[axis];
  for (int axis = 0; axis < tensor.ndim; axis++) words[(*used)++] = tensor.strides[axis];
  return PyLong_FromUnsignedLongLong((uintptr_t)tensor.data + tensor.byte_offset);
}

PyObject *gather_tensors(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
  if (count != 3) return PyErr_Format(PyExc_TypeError, "wrong number of arguments");
  // Not PySequence_List: Python 3.11 leaks its argument when it cannot allocate.
  Py_ssize_t length = PySequence_Size(arguments[2]);
  PyObject *places = length < 0 ? NULL : PyList_New(length);
  bool is_plain = places;
  int64_t words[MAX_SIGNATURE_WORDS];
  int used = 0;
  for (Py_ssize_t i = 0; is_plain && i < length; i++) {
    PyObject *value = PySequence_GetItem(arguments[2], i);
    PyObject *address = value && (PyObject *)Py_TYPE(value) == arguments[0]
                            ? take_tensor(arguments[1], value, words, &used)
                            : NULL;
    Py_XDECREF(value);
    is_plain = address && !PyList_SetItem(places, i, address);
  }
  if (is_plain)
    return Py_BuildValue("(y#)N", (const char *)words, (Py_ssize_t)used * (Py_ssize_t)sizeof *words, places);
  Py_XDECREF(places);
  // The caller's slower way names the cause.
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  PyErr_Clear();
  return Py_NewRef(Py_None);
}

PyObject *read_signature(PyObject *Py_UNUSED(module), PyObject *signature) {
  int64_t words[MAX_SIGNATURE_WORDS];
  Py_ssize_t size = PyBytes_Size(signature);
  if (size < 0 || (size_t)size > sizeof words) return PyErr_Format(PyExc_TypeError, "this is no signature");
  memcpy(words, PyBytes_AsString(signature), (size_t)size);
  PyObject *layouts = PyList_New(0);
  for (const int64_t *head = words; layouts && head < words + (size_t)size / sizeof *words;) {
    const int64_t *shape = head + HEAD_WORDS;
    int rank = (int)head[4];
    PyObject *layout = Py_BuildValue("iiiiNNO", (int)head[0], (int)head[1], (int)head[2], (int)head[3],
                                     as_tuple(shape, rank), as_tuple(shape + rank, rank), Py_False);
    if (!layout || PyList_Append(layouts, layout)) Py_CLEAR(layouts);
    Py_XDECREF(layout);
    head = shape + rank + rank;
  }
  return layouts;
}
