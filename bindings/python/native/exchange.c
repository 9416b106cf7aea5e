#include "exchange.h"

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

// Of Python's own two types.
static bool describe_number(PyObject *value, Number *number, DLTensor *tensor) {
  bool is_real = PyFloat_CheckExact(value);
  if (!is_real && !PyLong_CheckExact(value)) return false;
  *number = is_real ? (Number){.real = PyFloat_AsDouble(value)} : (Number){.integer = PyLong_AsLongLong(value)};
  *tensor = (DLTensor){number, {kDLCPU, 0}, .dtype = {is_real ? kDLFloat : kDLInt, 64, 1}};
  return !PyErr_Occurred();
}

// A tensor of zeros may have none.
static bool has_memory(const DLTensor *tensor) {
  for (int axis = 0; axis < tensor->ndim && !tensor->data; axis++)
    if (!tensor->shape[axis]) return true;
  return tensor->data;
}

static bool sign_value(PyObject *tables, PyObject *value, Signature *signature) {
  if (signature->count == MAX_SIGNED_VALUES) return false;
  PyObject *table = PyDict_GetItemWithError(tables, (PyObject *)Py_TYPE(value));
  DLTensor tensor;
  bool requires_grad = false;
  bool is_plain = table ? table != Py_None && describe_tensor(table, value, &tensor, &requires_grad)
                        : describe_number(value, &signature->numbers[signature->count], &tensor);
  if (!is_plain || !is_supported(&tensor) || !has_memory(&tensor) ||
      signature->used + HEAD_WORDS + 2 * tensor.ndim > MAX_SIGNATURE_WORDS)
    return false;
  const int64_t head[HEAD_WORDS] = {tensor.device.device_type,
                                    tensor.device.device_type == kDLCPU ? 0 : tensor.device.device_id,
                                    tensor.dtype.code,
                                    tensor.dtype.bits,
                                    tensor.ndim,
                                    !table,
                                    requires_grad};
  for (int i = 0; i < HEAD_WORDS; i++) signature->words[signature->used++] = head[i];
  for (int axis = 0; axis < tensor.ndim; axis++) signature->words[signature->used++] = tensor.shape[axis];
  for (int axis = 0; axis < tensor.ndim; axis++) signature->words[signature->used++] = tensor.strides[axis];
  signature->addresses[signature->count++] = tensor.data ? (char *)tensor.data + tensor.byte_offset : NULL;
  signature->tensor_count += table != NULL;
  return true;
}

bool sign_values(PyObject *tables, PyObject *values, Signature *signature) {
  signature->used = signature->count = signature->tensor_count = 0;
  // Not PySequence_List: Python 3.11 leaks its argument when it cannot allocate.
  Py_ssize_t length = PySequence_Size(values);
  bool is_plain = length >= 0;
  for (Py_ssize_t i = 0; is_plain && i < length; i++) {
    PyObject *value = PySequence_GetItem(values, i);
    is_plain = value && sign_value(tables, value, signature);
    Py_XDECREF(value);
  }
  return is_plain;
}

PyObject *leave_to_python(void) {
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
  PyErr_Clear();
  return Py_NewRef(Py_None);
}

PyObject *gather_tensors(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
  if (count != 2) return PyErr_Format(PyExc_TypeError, "wrong number of arguments");
  Signature signature;
  if (!sign_values(arguments[0], arguments[1], &signature) || !signature.tensor_count) return leave_to_python();
  PyObject *places = PyList_New(signature.count);
  for (int i = 0; places && i < signature.count; i++) {
    PyObject *place = signature.addresses[i] == &signature.numbers[i]
                          ? PySequence_GetItem(arguments[1], i)
                          : PyLong_FromVoidPtr(signature.addresses[i]);
    if (!place || PyList_SetItem(places, i, place)) Py_CLEAR(places);
  }
  return Py_BuildValue("(y#)N", (const char *)signature.words,
                       (Py_ssize_t)signature.used * (Py_ssize_t)sizeof *signature.words, places);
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
    PyObject *layout =
        Py_BuildValue("iiiiNNO", (int)head[0], (int)head[1], (int)head[2], (int)head[3], as_tuple(shape, rank),
                      as_tuple(shape + rank, rank), head[5] ? Py_True : Py_False);
    if (!layout || PyList_Append(layouts, layout)) Py_CLEAR(layouts);
    Py_XDECREF(layout);
    head = shape + rank + rank;
  }
  return layouts;
}
