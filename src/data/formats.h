// The readers and writers of each format.
#pragma once

#include "base/files.h"
#include "data/name_list.h"
#include "ir/layout.h"
#include "ricci/files.h"

struct ricci_array {
  DLTensor tensor;
  int64_t shape[RICCI_MAX_RANK], strides[RICCI_MAX_RANK];
  char *notes;
};

typedef struct {
  Context *context;
  const char *path;
  int rank, real_bits; // as ricci_array_read takes them
  ricci_array *array;  // its data is freed if reading fails
  ricci_rows *rows;    // likewise; NULL for a dense array
  bool takes_rows;
  Names notes;
} Reading;

// For what was decided without being sure. The text follows the name of the file.
void add_note(Reading *reading, const char *format, ...) PRINTF_LIKE(2);
void hand_over_notes(const Reading *reading, ricci_array *array);

// Gives the array its type, shape and memory.
void *shape_array(Context *context, ricci_array *array, Dtype dtype, const int64_t *shape, int rank,
                  bool column_major);
Dtype any_dtype_of(Context *context, const DLTensor *tensor);
// The same, but it fails for a complex one.
Dtype dtype_of(Context *context, const DLTensor *tensor);
int64_t element_count(const DLTensor *tensor);
// Where the element that is `number` in row-major order lies.
int64_t element_place(const DLTensor *tensor, int64_t number);
// Whether the elements follow each other without gaps in that order.
bool lies_in_order(const DLTensor *tensor, bool column_major);

// Puts another level of rows inside those that have been read.
void add_offsets(Reading *reading, const DLTensor *offsets);

bool has_ending(const char *path, const char *ending);

bool is_npy(Bytes file);
void read_npy(Reading *reading, Bytes file);
// Passes the bytes of a .npy file to `sink`, in pieces.
void stream_npy(Context *context, const DLTensor *tensor, void (*sink)(void *, const void *, size_t),
                void *state);
static inline void write_to_file(void *file, const void *bytes, size_t size) { fwrite(bytes, 1, size, file); }

typedef struct {
  Bytes file;
  NameList members;
  LIST(size_t) entries; // where the directory describes each member
  const char *comment;
} Archive;

bool is_npz(Bytes file);
Archive open_npz(const Reading *reading, Bytes file);
Bytes npz_member(const Reading *reading, const Archive *archive, int position);
// Into a new array of the reading, which lives as long as its context.
const DLTensor *read_file_array(Reading *reading, const Archive *archive, int position);
// The .npy file for `name`, which may be NULL if there is only one.
Bytes find_in_npz(const Reading *reading, const Archive *archive, const char *name);
// The member that holds the values (level 0) or the offsets of a ragged tensor. An only tensor has no `owner`.
const char *part_name(Context *context, const char *owner, int level);
Bytes inflate_bytes(const Reading *reading, Bytes packed, size_t size);
enum { MAX_COMMENT_BYTES = 65535 };
void write_npz(Context *context, FILE *file, const DLTensor *tensors, const char *const *names, int count,
               const char *comment);

void read_table(Reading *reading, Bytes file);
void write_table(Context *context, FILE *file, const DLTensor *tensor, char separator);

bool is_json_lines(const char *path);
// `member` may be NULL. Several values in one file are read as lines in any case.
void read_json(Reading *reading, Bytes file, const char *member, bool is_lines);
void write_json(Context *context, FILE *file, const DLTensor *values, const ricci_rows *rows, bool as_lines);
// In quotes, with a colon.
void write_json_name(FILE *file, const char *name);
