// The library finds a compiler and NVIDIA's libraries among the packages that Python can import.
#include "native.h"

#include <ricci/tools.h>

int search_python_path(void) {
  PyObject *folders = PySys_GetObject("path");
  for (Py_ssize_t i = 0; folders && PyList_Check(folders) && i < PyList_Size(folders); i++) {
    PyObject *folder = PyList_GetItem(folders, i);
    if (!PyUnicode_Check(folder)) continue;
    PyObject *path = PyUnicode_EncodeFSDefault(folder);
    if (!path) return -1;
    ricci_error error;
    bool has_failed = *PyBytes_AsString(path) == '/' && ricci_search_folder(PyBytes_AsString(path), &error);
    Py_DECREF(path);
    if (has_failed) {
      raise_error(&error);
      return -1;
    }
  }
  return 0;
}
