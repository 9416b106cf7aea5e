// Arrow's arrays and streams, from the capsules that `__arrow_c_array__` and `__arrow_c_stream__` give.
#include "ricci/arrow.h"

#include <stdio.h>
#include <stdlib.h>

#include "rows.h"

static const char capsule_name[] = "ricci.column";

// The tensor may lie over the memory of the chunks.
typedef struct {
  struct ArrowArray *chunks;
  int64_t count, room;
  ricci_ragged *ragged;
} Column;

static void release_chunks(Column *column) {
  for (struct ArrowArray *chunk = column->chunks; chunk < column->chunks + column->count; chunk++)
    if (chunk->release) chunk->release(chunk);
}

// A producer's release may run Python, which must not find an exception set.
static void destroy(PyObject *capsule) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  Column *column = PyCapsule_GetPointer(capsule, capsule_name);
  ricci_ragged_destroy(column->ragged);
  if (column->count) release_chunks(column);
  free(column->chunks);
  free(column);
  PyErr_Restore(type, value, traceback);
}

static PyObject *new_column(Column **column) {
  *column = calloc(1, sizeof **column);
  PyObject *capsule = *column ? PyCapsule_New(*column, capsule_name, destroy) : PyErr_NoMemory();
  if (!capsule) free(*column);
  return capsule;
}

// Marked as released. NULL if there is no memory.
static struct ArrowArray *add_chunk(Column *column) {
  if (column->count == column->room) {
    struct ArrowArray *chunks = realloc(column->chunks, (size_t)(2 * column->room + 1) * sizeof *chunks);
    if (!chunks) return NULL;
    *column = (Column){chunks, column->count, 2 * column->room + 1, NULL};
  }
  column->chunks[column->count] = (struct ArrowArray){0};
  return &column->chunks[column->count++];
}

// (what owns the values, their address, type code, bits, shape, rows or None)
static PyObject *describe(PyObject *owner, Column *column, const struct ArrowSchema *schema) {
  ricci_error error;
  PyThreadState *thread = PyEval_SaveThread();
  ricci_status status =
      ricci_ragged_from_arrow(schema, column->chunks, column->count, NULL, &column->ragged, &error);
  PyEval_RestoreThread(thread);
  if (status) return raise_error(&error);
  const DLTensor *values = ricci_ragged_values(column->ragged);
  return Py_BuildValue("OKiiNN", owner, (unsigned long long)(uintptr_t)values->data, values->dtype.code,
                       values->dtype.bits, as_tuple(values->shape, values->ndim),
                       share_rows(ricci_ragged_rows(column->ragged)));
}

// (the capsule of the schema, that of the array)
static PyObject *read_arrow_array(PyObject *Py_UNUSED(module), PyObject *arguments) {
  PyObject *schema_capsule, *array_capsule;
  if (!PyArg_ParseTuple(arguments, "OO", &schema_capsule, &array_capsule)) return NULL;
  const struct ArrowSchema *schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema");
  struct ArrowArray *array = schema ? PyCapsule_GetPointer(array_capsule, "arrow_array") : NULL;
  Column *column;
  PyObject *owner = array ? new_column(&column) : NULL;
  if (!owner) return NULL;
  struct ArrowArray *chunk = add_chunk(column);
  if (chunk) *chunk = *array;
  PyObject *result = chunk ? describe(owner, column, schema) : PyErr_NoMemory();
  // On success the array moves here. Otherwise it stays its capsule's.
  if (chunk) (result ? array : chunk)->release = NULL;
  Py_DECREF(owner);
  return result;
}

static ricci_status drain(struct ArrowArrayStream *stream, struct ArrowSchema *schema, Column *column,
                          ricci_error *error) {
  int failure = !stream->release || stream->get_schema(stream, schema);
  for (struct ArrowArray *chunk = NULL; !failure;) {
    if (!(chunk = add_chunk(column)))
      return (*error = (ricci_error){RICCI_ERROR_MEMORY, "out of memory"}).status;
    failure = stream->get_next(stream, chunk);
    if (!failure && chunk->release) continue;
    column->count--;
    if (!failure) return RICCI_OK;
  }
  const char *reason = stream->release ? stream->get_last_error(stream) : "it has been read before";
  snprintf(error->message, sizeof error->message, "the Arrow stream failed: %s",
           reason ? reason : "no reason is given");
  return error->status = RICCI_ERROR_ARGUMENT;
}

static PyObject *read_arrow_stream(PyObject *Py_UNUSED(module), PyObject *capsule) {
  struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
  Column *column;
  PyObject *owner = stream ? new_column(&column) : NULL;
  if (!owner) return NULL;
  struct ArrowSchema schema = {0};
  ricci_error error;
  // The producer may wait for threads of its own that need the interpreter.
  PyThreadState *thread = PyEval_SaveThread();
  ricci_status status = drain(stream, &schema, column, &error);
  PyEval_RestoreThread(thread);
  PyObject *result = status ? raise_error(&error) : describe(owner, column, &schema);
  if (schema.release) schema.release(&schema);
  Py_DECREF(owner);
  return result;
}

PyMethodDef arrow_methods[] = {{"read_arrow_array", read_arrow_array, METH_VARARGS, NULL},
                               {"read_arrow_stream", read_arrow_stream, METH_O, NULL},
                               {NULL, NULL, 0, NULL}};
