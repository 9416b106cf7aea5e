// DLPack's table of C functions, through which a framework describes a tensor far faster than through
// attributes.
#pragma once

#include "native.h"

enum { MAX_SIGNATURE_WORDS = 512, HEAD_WORDS = 7, MAX_SIGNED_VALUES = MAX_SIGNATURE_WORDS / HEAD_WORDS };

// What a plan depends on, and where the data is.
typedef struct {
  int64_t words[MAX_SIGNATURE_WORDS];
  int used, count, tensor_count;
  void *addresses[MAX_SIGNED_VALUES];
  Number numbers[MAX_SIGNED_VALUES];
} Signature;

// `tables` has the table of each type of tensor. False, perhaps with an exception set, unless all the values
// are numbers or plain tensors.
bool sign_values(PyObject *tables, PyObject *values, Signature *signature);
// Gives None, and clears an exception whose cause the caller's slower way will name.
PyObject *leave_to_python(void);
// (tables, values): a signature and the places, or None.
PyObject *gather_tensors(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
// False, perhaps with an exception set, unless it is a plain tensor. The description lasts until it changes.
bool describe_tensor(PyObject *table, PyObject *value, DLTensor *tensor, bool *requires_grad);
// The layouts of the tensors, from the bytes of a signature that gather_tensors gave.
PyObject *read_signature(PyObject *module, PyObject *signature);
