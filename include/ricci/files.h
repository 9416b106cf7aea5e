/* Arrays in files: NumPy's .npy and .npz, JSON, JSON Lines, and tables of numbers such as CSV. */
#ifndef RICCI_FILES_H
#define RICCI_FILES_H

#include <stdio.h>

#include "rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An array in CPU memory that owns its data. */
typedef struct ricci_array ricci_array;

/* Reads a .npy file, an array of an archive ("file.npz:name"), nested lists (.json, .jsonl, "file.json:name")
 * or a table. A table has two axes; for a `rank` of 1 or 0, one that is a single row or column loses them.
 * Numbers in text are float64. With `real_bits` of 32 or 64, real numbers are converted to that width; 0 leaves
 * them as they are. Text with only whole numbers, of which one is above 2^24, stays float64. */
RICCI_API ricci_status ricci_array_read(const char *path, int rank, int real_bits, ricci_array **array,
                                        ricci_error *error);

/* The same, but it also reads lists of unequal length, and an archive with `values` and `offsets`. The array
 * then holds the packed values. The caller destroys the rows, which are NULL if the file is dense. */
RICCI_API ricci_status ricci_array_read_ragged(const char *path, int rank, int real_bits, ricci_array **array,
                                               ricci_rows **rows, ricci_error *error);

typedef struct {
  size_t size;
  int64_t skip;               /* lines to pass over at the top */
  const char *const *columns; /* names for the columns, in order; default: those of the header line */
  int column_count;
  int real_bits; /* as above */
} ricci_table_options;

/* Reads the named columns of a table, each into a vector. The other columns may hold anything. */
RICCI_API ricci_status ricci_columns_read(const char *path, const char *const *names, int count,
                                          const ricci_table_options *options, ricci_array **arrays,
                                          ricci_error *error);
/* The same, but a cell that is empty or holds a word such as NA gives NaN. */
RICCI_API ricci_status ricci_columns_read_with_gaps(const char *path, const char *const *names, int count,
                                                    const ricci_table_options *options, ricci_array **arrays,
                                                    ricci_error *error);

/* A row-major array with the type and shape of `model`, whose elements are not set. */
RICCI_API ricci_status ricci_array_create(const DLTensor *model, ricci_array **array, ricci_error *error);
RICCI_API void ricci_array_destroy(ricci_array *array);
/* It lives as long as the array. */
RICCI_API const DLTensor *ricci_array_tensor(const ricci_array *array);

/* What the reader decided without being sure, such as to skip a row that is commented out: a line for each
 * note, or NULL. Of named columns, the first has the notes of all. They live as long as the array. */
RICCI_API const char *ricci_array_notes(const ricci_array *array);

/* Writes CPU tensors in the format that the path ends with: .npz or .json, or for one tensor also .npy, .csv,
 * .tsv or .jsonl. The file is replaced only once the new one is complete. NumPy's formats have no bfloat16,
 * and get it as float32. */
RICCI_API ricci_status ricci_tensors_write(const char *path, const DLTensor *tensors, const char *const *names,
                                           int count, ricci_error *error);
/* Prints CSV with a line for each run along the last axis; a vector is one column. */
RICCI_API ricci_status ricci_tensor_print(FILE *stream, const DLTensor *tensor, ricci_error *error);
/* The same two for packed values, with the rows of each tensor or NULL. A ragged tensor goes to .npz, .json or
 * .jsonl, and is printed as JSON Lines. */
RICCI_API ricci_status ricci_tensors_write_ragged(const char *path, const DLTensor *tensors,
                                                  const ricci_rows *const *rows, const char *const *names,
                                                  int count, ricci_error *error);
RICCI_API ricci_status ricci_tensor_print_ragged(FILE *stream, const DLTensor *tensor, const ricci_rows *rows,
                                                 ricci_error *error);

/* Writes a file of any other kind: `print` puts the content into a stream, which it leaves open. The file is
 * replaced only if all of it could be written. */
RICCI_API ricci_status ricci_file_write(const char *path, void (*print)(FILE *stream, const void *content),
                                        const void *content, ricci_error *error);

#ifdef __cplusplus
}
#endif
#endif
