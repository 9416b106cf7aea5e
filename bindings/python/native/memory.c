// CPU memory from the library, with the buffer protocol.
#include "native.h"

typedef struct {
  PyObject base;
  void *data;
  Py_ssize_t size;
} Memory;

static const DLDevice cpu = {kDLCPU, 0};

static PyObject *create(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
  Py_ssize_t size;
  if (!PyArg_ParseTuple(arguments, "n", &size)) return NULL;
  Memory *memory = (Memory *)PyType_GenericAlloc(type, 0);
  if (!memory) return NULL;
  memory->size = size;
  ricci_error error;
  if (!ricci_memory_create(cpu, (size_t)size, &memory->data, &error)) return (PyObject *)memory;
  Py_DECREF((PyObject *)memory);
  return raise_error(&error);
}

static void destroy(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  ricci_memory_destroy(cpu, ((Memory *)self)->data);
  PyObject_Free(self);
  Py_DECREF((PyObject *)type);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
  return PyBuffer_FillInfo(view, self, ((Memory *)self)->data, ((Memory *)self)->size, 0, flags);
}

static PyType_Slot slots[] = {{Py_tp_new, (void *)create},
                              {Py_tp_dealloc, (void *)destroy},
                              {Py_bf_getbuffer, (void *)get_buffer},
                              {0, NULL}};
PyType_Spec memory_spec = {"ricci._native.Memory", sizeof(Memory), 0, Py_TPFLAGS_DEFAULT, slots};
