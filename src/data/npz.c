// NumPy's .npz: a ZIP archive of .npy files. It is written without compression, up to 4 GiB in all.
#include <string.h>

#include "data/formats.h"

enum { LOCAL_HEADER = 0x04034b50, DIRECTORY_ENTRY = 0x02014b50, DIRECTORY_END = 0x06054b50 };
enum { ZIP64_END = 0x06064b50, ZIP64_END_BYTES = 56, ZIP64_VERSION = 45 };
enum { ZIP64_LOCATOR = 0x07064b50, ZIP64_LOCATOR_BYTES = 20, ZIP64_RECORD = 1 };
enum { STORED = 0, DEFLATED = 8, ENCRYPTED = 1 };
enum {
  LOCAL_HEADER_BYTES = 30,
  DIRECTORY_ENTRY_BYTES = 46,
  DIRECTORY_END_BYTES = 22,
  UTF8_NAMES = 1 << 11,
  FIRST_OF_1980 = 33
};

typedef struct {
  uint32_t table[256], checksum;
  uint64_t size, offset;
} Member;

bool is_npz(Bytes file) { return file.size >= 4 && memcmp(file.data, "PK", 2) == 0 && file.data[2] <= 5; }

static size_t field(const Reading *reading, Bytes file, size_t offset, size_t size) {
  if (offset > file.size || size > file.size - offset)
    fail(reading->context, RICCI_ERROR_FILE, "cannot read '%s': it is cut short, or is not an .npz archive",
         reading->path);
  size_t value = 0;
  while (size--) value = value << 8 | (unsigned char)file.data[offset + size];
  return value;
}

static void begin_checksum(Member *member) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    member->table[byte] = byte;
    for (int bit = 0; bit < 8; bit++)
      member->table[byte] = member->table[byte] >> 1 ^ (member->table[byte] & 1 ? 0xedb88320 : 0);
  }
}

static void add_to_checksum(void *state, const void *bytes, size_t size) {
  Member *member = state;
  uint32_t sum = ~member->checksum;
  for (size_t i = 0; i < size; i++)
    sum = sum >> 8 ^ member->table[(sum ^ ((const unsigned char *)bytes)[i]) & 255];
  member->checksum = ~sum;
  member->size += size;
}

// A size or an offset that is too large for its field stands in the ZIP64 record among the extra ones.
static void widen_fields(const Reading *reading, Bytes file, size_t entry, size_t *const fields[3]) {
  size_t at = entry + DIRECTORY_ENTRY_BYTES + field(reading, file, entry + 28, 2),
         end = at + field(reading, file, entry + 30, 2);
  while (at + 4 <= end && field(reading, file, at, 2) != ZIP64_RECORD)
    at += 4 + field(reading, file, at + 2, 2);
  at += 4;
  for (int i = 0; i < 3 && at + 8 <= end; i++) {
    if (*fields[i] != UINT32_MAX) continue;
    *fields[i] = field(reading, file, at, 8);
    at += 8;
  }
}

Bytes npz_member(const Reading *reading, const Archive *archive, int position) {
  Bytes file = archive->file;
  size_t entry = archive->entries.items[position], method = field(reading, file, entry + 10, 2);
  size_t size = field(reading, file, entry + 24, 4), packed = field(reading, file, entry + 20, 4),
         local = field(reading, file, entry + 42, 4);
  widen_fields(reading, file, entry, (size_t *[]){&size, &packed, &local});
  if ((method != STORED && method != DEFLATED) || field(reading, file, entry + 8, 2) & ENCRYPTED)
    fail(reading->context, RICCI_ERROR_FILE,
         "cannot read '%s': it is encrypted, or compressed otherwise than NumPy does", reading->path);
  field(reading, file, local, 0);
  field(reading, file, packed, 0);
  size_t start =
      local + LOCAL_HEADER_BYTES + field(reading, file, local + 26, 2) + field(reading, file, local + 28, 2);
  field(reading, file, start + packed, 0);
  Bytes bytes = {file.data + start, packed};
  if (method == DEFLATED) bytes = inflate_bytes(reading, bytes, size);
  Member member = {0};
  begin_checksum(&member);
  add_to_checksum(&member, bytes.data, bytes.size);
  if (member.checksum != field(reading, file, entry + 16, 4))
    fail(reading->context, RICCI_ERROR_FILE, "cannot read '%s': it is damaged (wrong checksum)", reading->path);
  return bytes;
}

Archive open_npz(const Reading *reading, Bytes file) {
  Context *context = reading->context;
  size_t end = file.size - DIRECTORY_END_BYTES;
  while (field(reading, file, end, 4) != DIRECTORY_END) end--;
  size_t count = field(reading, file, end + 10, 2), entry = field(reading, file, end + 16, 4);
  if (end >= ZIP64_LOCATOR_BYTES && field(reading, file, end - ZIP64_LOCATOR_BYTES, 4) == ZIP64_LOCATOR) {
    size_t wide_end = field(reading, file, end - ZIP64_LOCATOR_BYTES + 8, 8);
    count = field(reading, file, wide_end + 32, 8);
    entry = field(reading, file, wide_end + 48, 8);
  }
  // The comment comes last, and tells which arrays are parameters.
  size_t comment = end + DIRECTORY_END_BYTES, comment_bytes = field(reading, file, end + 20, 2);
  field(reading, file, comment + comment_bytes, 0);
  Archive archive = {.file = file,
                     .comment = format_string(context, "%.*s", (int)comment_bytes, file.data + comment)};
  for (size_t i = 0; i < count; i++) {
    if (field(reading, file, entry, 4) != DIRECTORY_ENTRY)
      fail(context, RICCI_ERROR_FILE, "cannot read '%s': its directory is damaged", reading->path);
    size_t length = field(reading, file, entry + 28, 2), next = entry + DIRECTORY_ENTRY_BYTES + length;
    field(reading, file, next, 0);
    const char *stored = file.data + entry + DIRECTORY_ENTRY_BYTES;
    if (length >= 4 && memcmp(stored + length - 4, ".npy", 4) == 0) length -= 4;
    add_name(context, &archive.members, format_string(context, "%.*s", (int)length, stored));
    PUSH(context, archive.entries, entry);
    entry = next + field(reading, file, entry + 30, 2) + field(reading, file, entry + 32, 2);
  }
  return archive;
}

Bytes find_in_npz(const Reading *reading, const Archive *archive, const char *name) {
  Context *context = reading->context;
  int position = name ? name_position(&archive->members, name) : archive->members.names.count == 1 ? 0 : -1;
  if (position >= 0 && archive->entries.items) return npz_member(reading, archive, position);
  fail(context, RICCI_ERROR_FILE, "'%s' names no array of the archive: write file.npz:name with one of %s.%s",
       reading->path, names_join(context, &archive->members.names),
       name ? suggestion(context, name, &archive->members.names) : "");
}

static void put(FILE *file, uint64_t value, int size) {
  for (int i = 0; i < size; i++) fputc((int)(value >> 8 * i & 255), file);
}

// What a local header and an entry of the directory have in common.
static void put_description(FILE *file, const Member *member, const char *name) {
  const uint64_t fields[][2] = {{20, 2},
                                {UTF8_NAMES, 2},
                                {0, 2},
                                {0, 2},
                                {FIRST_OF_1980, 2},
                                {member->checksum, 4},
                                {member->size, 4},
                                {member->size, 4},
                                {strlen(name), 2},
                                {0, 2}};
  for (int i = 0; i < COUNT_OF(fields); i++) put(file, fields[i][0], (int)fields[i][1]);
}

// For more members than the end of the directory can count.
static void put_wide_end(FILE *file, uint64_t count, uint64_t directory_bytes, uint64_t offset) {
  const uint64_t fields[][2] = {{ZIP64_END, 4},
                                {ZIP64_END_BYTES - 12, 8},
                                {ZIP64_VERSION, 2},
                                {ZIP64_VERSION, 2},
                                {0, 8},
                                {count, 8},
                                {count, 8},
                                {directory_bytes, 8},
                                {offset, 8},
                                {ZIP64_LOCATOR, 4},
                                {0, 4},
                                {offset + directory_bytes, 8},
                                {1, 4}};
  for (int i = 0; i < COUNT_OF(fields); i++) put(file, fields[i][0], (int)fields[i][1]);
}

void write_npz(Context *context, FILE *file, const DLTensor *tensors, const char *const *names, int count,
               const char *comment) {
  Member *members = NEW(context, Member, count + 1);
  const char **file_names = NEW(context, const char *, count + 1);
  uint64_t offset = 0, directory_bytes = 0;
  for (int i = 0; i < count; i++) {
    file_names[i] = format_string(context, "%s.npy", names[i]);
    begin_checksum(&members[i]);
    stream_npy(context, &tensors[i], add_to_checksum, &members[i]);
    members[i].offset = offset;
    offset += LOCAL_HEADER_BYTES + strlen(file_names[i]) + members[i].size;
    if (offset >= UINT32_MAX)
      fail(context, RICCI_ERROR_FILE, "an .npz archive is limited to 4 GiB: write each output as .npy");
    put(file, LOCAL_HEADER, 4);
    put_description(file, &members[i], file_names[i]);
    fputs(file_names[i], file);
    stream_npy(context, &tensors[i], write_to_file, file);
  }
  for (int i = 0; i < count; i++) {
    put(file, DIRECTORY_ENTRY, 4);
    put(file, 20, 2);
    put_description(file, &members[i], file_names[i]);
    put(file, 0, 6); // no comment, the first disk, no internal attributes
    put(file, 0, 4);
    put(file, members[i].offset, 4);
    fputs(file_names[i], file);
    directory_bytes += DIRECTORY_ENTRY_BYTES + strlen(file_names[i]);
  }
  if (count >= UINT16_MAX) put_wide_end(file, (uint64_t)count, directory_bytes, offset);
  uint64_t short_count = (uint64_t)smaller(count, UINT16_MAX);
  const uint64_t ending[][2] = {{DIRECTORY_END, 4},   {0, 4},      {short_count, 2},    {short_count, 2},
                                {directory_bytes, 4}, {offset, 4}, {strlen(comment), 2}};
  for (int i = 0; i < COUNT_OF(ending); i++) put(file, ending[i][0], (int)ending[i][1]);
  fputs(comment, file);
}
