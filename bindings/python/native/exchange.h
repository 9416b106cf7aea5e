// DLPack's table of C functions, through which a framework describes a tensor far faster than through
// attributes.
#pragma once

#include "native.h"

// (tensor type, its table, values): a signature and the addresses, or None unless all are plain tensors of the
// type.
PyObject *gather_tensors(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
