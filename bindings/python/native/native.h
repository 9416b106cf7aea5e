// The C half of the Python package. It holds no policy: Python describes arrays, and this passes them on.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "ricci/ricci.h"

// Sets the exception that fits the error, and returns NULL.
PyObject *raise_error(const ricci_error *error);
// The string, which is freed; or the error, if `status` is one.
PyObject *take_text(ricci_status status, char *text, const ricci_error *error);
const ricci_formula *formula_in(PyObject *capsule);

extern PyMethodDef formula_methods[], plan_methods[];
extern PyType_Spec memory_spec;
