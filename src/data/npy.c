// NumPy's .npy: a magic string, a version, the length of a header that is a Python dictionary, and the
// elements.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "data/formats.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, HEADER_MULTIPLE = 64 };
#define IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

typedef struct {
  char kind;       // f, i, u or b
  int size, parts; // a complex number has two, each a real of that size
  bool big_endian, column_major;
  int rank;
  int64_t shape[RICCI_MAX_RANK];
} Header;

static _Noreturn void refuse(const Reading *reading, const char *reason) {
  fail(reading->context, RICCI_ERROR_FILE, "cannot read '%s': %s", reading->path, reason);
}

bool is_npy(Bytes file) { return file.size >= MAGIC_BYTES && memcmp(file.data, magic, MAGIC_BYTES) == 0; }

static const char *value_of(const Reading *reading, const char *header, const char *key) {
  const char *at = strstr(header, key), *colon = at ? strchr(at, ':') : NULL;
  if (!colon) refuse(reading, format_string(reading->context, "its header lacks '%s'", key));
  return colon + 1 + strspn(colon + 1, " ");
}

static void parse_type(const Reading *reading, const char *text, Header *header) {
  if (*text == '[') refuse(reading, "it is a structured array: save its fields as arrays of their own");
  const char *type = text + (*text != 0);
  header->big_endian = *type == '>' || (*type == '=' && IS_BIG_ENDIAN);
  type += *type && strchr("<>|=", *type);
  header->kind = *type;
  header->size = *type ? (int)smaller(99, strtol(type + 1, NULL, 10)) : 0;
  header->parts = header->kind == 'c' && (header->size == 8 || header->size == 16) ? 2 : 1;
  if (header->parts == 2) header->kind = 'f';
  header->size /= header->parts;
  if (header->kind == 'O') refuse(reading, "it holds Python objects, not numbers");
  bool is_sized =
      header->size == 2 || header->size == 4 || header->size == 8 || (header->size == 1 && header->kind != 'f');
  if (!header->kind || !strchr("fiub", header->kind) || !is_sized)
    refuse(reading, format_string(reading->context,
                                  "its type '%.*s' is not a real or complex number, an integer or bool",
                                  (int)strcspn(type, "'\""), type));
}

static Header parse_header(const Reading *reading, const char *text) {
  Header header = {.column_major = *value_of(reading, text, "fortran_order") == 'T'};
  parse_type(reading, value_of(reading, text, "descr"), &header);
  char *at = (char *)value_of(reading, text, "shape");
  for (at += strspn(at, "( "); *at != ')'; at += strspn(at, "L, ")) {
    if (*at < '0' || *at > '9') refuse(reading, "the shape in its header is damaged");
    if (header.rank == RICCI_MAX_RANK) refuse(reading, "it has too many axes");
    header.shape[header.rank++] = strtoll(at, &at, 10);
  }
  return header;
}

static Number decode(const Reading *reading, const Header *header, const unsigned char *bytes) {
  uint64_t bits = 0;
  for (int i = 0; i < header->size; i++)
    bits = bits << 8 | bytes[header->big_endian ? i : header->size - 1 - i];
  union {
    uint64_t wide_bits;
    double wide;
  } wide = {bits};
  union {
    uint32_t narrow_bits;
    float narrow;
  } narrow = {(uint32_t)bits};
  if (header->kind == 'f')
    return real_number(header->size == 8   ? wide.wide
                       : header->size == 4 ? narrow.narrow
                                           : float16_value((uint16_t)bits));
  if (header->kind != 'i' && bits >> 63) refuse(reading, "it holds an integer of 2^63 or more");
  int unused = header->kind == 'i' ? 64 - 8 * header->size : 0;
  return integer_number((int64_t)(bits << unused) >> unused);
}

void read_npy(Reading *reading, Bytes file) {
  const unsigned char *bytes = (const unsigned char *)file.data;
  if (!is_npy(file) || file.size < MAGIC_BYTES + 6) refuse(reading, "it is not a .npy file");
  if (bytes[MAGIC_BYTES] < 1 || bytes[MAGIC_BYTES] > 3) refuse(reading, "its .npy version is not 1, 2 or 3");
  size_t start = MAGIC_BYTES + (bytes[MAGIC_BYTES] == 1 ? 4 : 6), length = 0;
  for (size_t at = start; at > MAGIC_BYTES + 2; at--) length = length << 8 | bytes[at - 1];
  if (length > file.size - start || length > 1 << 20) refuse(reading, "it is cut short in its header");
  Header header =
      parse_header(reading, format_string(reading->context, "%.*s", (int)length, file.data + start));
  bytes += start + length;
  double count = header.parts;
  for (int axis = 0; axis < header.rank; axis++) count *= (double)header.shape[axis];
  if (count * header.size > (double)(file.size - start - length))
    refuse(reading, format_string(reading->context, "it is cut short: %s needs %.0f bytes, and there are %zu",
                                  format_shape(reading->context, header.shape, header.rank),
                                  count * header.size, file.size - start - length));
  int real_bits = reading->real_bits ? reading->real_bits : 8 * header.size;
  Dtype dtype = header.kind == 'f' ? (real_bits == 64 ? DTYPE_F64 : DTYPE_F32) : DTYPE_I64;
  void *data = shape_array(reading->context, reading->array,
                           header.parts == 1    ? dtype
                           : dtype == DTYPE_F32 ? DTYPE_C64
                                                : DTYPE_C128,
                           header.shape, header.rank, header.column_major);
  if (header.kind == 'f' && header.size == dtype_size(dtype) && header.big_endian == IS_BIG_ENDIAN)
    memcpy(data, bytes, (size_t)count * (size_t)header.size);
  else
    for (int64_t i = 0; i < (int64_t)count; i++)
      write_element(data, dtype, i, decode(reading, &header, bytes + i * header.size));
}

// The format has no bfloat16, and float32 holds all of its values.
static const DLTensor *as_float32(Context *context, const DLTensor *tensor) {
  int64_t count = element_count(tensor);
  float *values = allocate_large(context, (double)count * sizeof *values, "a float32 copy for the file");
  for (int64_t i = 0; i < count; i++)
    values[i] = (float)read_element(dltensor_data(tensor), DTYPE_BF16, element_place(tensor, i)).real;
  DLTensor *copy = NEW(context, DLTensor, 1);
  *copy = (DLTensor){values, tensor->device, tensor->ndim, dtype_to_dlpack(DTYPE_F32), tensor->shape, NULL, 0};
  return copy;
}

void stream_npy(Context *context, const DLTensor *tensor, void (*sink)(void *, const void *, size_t),
                void *state) {
  Dtype dtype = any_dtype_of(context, tensor);
  if (dtype == DTYPE_BF16) {
    tensor = as_float32(context, tensor);
    dtype = DTYPE_F32;
  }
  Text header = {.context = context};
  bool column_major = lies_in_order(tensor, true) && !lies_in_order(tensor, false);
  text_add(&header, "{'descr': '%c%c%d', 'fortran_order': %s, 'shape': (", IS_BIG_ENDIAN ? '>' : '<',
           is_real_dtype(dtype)      ? 'f'
           : is_complex_dtype(dtype) ? 'c'
           : dtype == DTYPE_BOOL     ? 'b'
                                     : 'i',
           dtype_size(dtype), column_major ? "True" : "False");
  for (int axis = 0; axis < tensor->ndim; axis++) text_add(&header, "%" PRId64 ", ", tensor->shape[axis]);
  text_add(&header, "), }");
  int64_t used = MAGIC_BYTES + 4 + (int64_t)header.length + 1;
  text_add(&header, "%*s\n", (int)(round_up(used, HEADER_MULTIPLE) - used), "");
  sink(state, magic, MAGIC_BYTES);
  sink(state, (unsigned char[]){1, 0, header.length & 255, (unsigned char)(header.length >> 8)}, 4);
  sink(state, header.bytes, header.length);
  int last = tensor->ndim - 1, size = dtype_size(dtype);
  int64_t run = last >= 0 && dltensor_stride(tensor, last) == 1 ? tensor->shape[last] : 1;
  if (column_major) run = element_count(tensor);
  for (int64_t number = 0; number < element_count(tensor); number += run)
    sink(state, (const char *)dltensor_data(tensor) + element_place(tensor, number) * size,
         (size_t)(run * size));
}
