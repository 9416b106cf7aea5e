#include "runtime/parts.h"

#include <stdlib.h>
#include <string.h>

#include "base/jobs.h"
#include "base/threads.h"

// A compiler takes some hundred MiB, and starting one costs about as much as this much source.
enum { MAX_PARTS = 16, LEAST_PART_BYTES = 2000 };
enum { BINARY_ALIGNMENT = 16 };

typedef struct {
  const Backend *backend;
  const Target *target;
  const Module *module;
  Parts parts;
} Compilation;

typedef struct {
  int kernel;
  size_t bytes;
} Share;

static int count_parts(const Target *target, const Module *module) {
  const char *stated = getenv("RICCI_COMPILE_JOBS");
  int64_t jobs = stated ? strtol(stated, NULL, 10) : 0, bytes = 0;
  if (jobs < 1) jobs = smaller(default_thread_count(), target->is_gpu ? MAX_PARTS : target->threads);
  FOR_EACH (kernel, module->kernels) {
    bytes += (int64_t)strlen(*kernel);
  }
  return (int)larger(
      1, smaller(smaller(jobs, MAX_PARTS), smaller(module->kernels.count, bytes / LEAST_PART_BYTES)));
}

static int longer_first(const void *first, const void *second) {
  const Share *a = first, *b = second;
  return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->kernel - b->kernel;
}

// Each kernel goes to the part with the least source so far.
static void deal_kernels(Context *context, Names kernels, Parts *parts) {
  Share *shares = NEW(context, Share, kernels.count);
  for (int n = 0; n < kernels.count; n++) shares[n] = (Share){n, strlen(kernels.items[n])};
  qsort(shares, (size_t)kernels.count, sizeof *shares, longer_first);
  size_t bytes[MAX_PARTS] = {0};
  for (int n = 0; n < kernels.count; n++) {
    int least = 0;
    for (int part = 1; part < parts->count; part++) least = bytes[part] < bytes[least] ? part : least;
    bytes[least] += shares[n].bytes;
    parts->part_of[shares[n].kernel] = least;
  }
}

static void compile_part(Context *context, void *argument, int part) {
  const Compilation *compilation = argument;
  const Module *module = compilation->module;
  Names kernels = {0};
  for (int n = 0; n < module->kernels.count; n++)
    if (compilation->parts.part_of[n] == part) PUSH(context, kernels, module->kernels.items[n]);
  const char *source =
      compilation->parts.count > 1 ? source_of_kernels(context, module->prelude, kernels) : module->source;
  compilation->parts.binaries[part] = compilation->backend->compile(context, compilation->target, source);
}

Parts compile_in_parts(Context *context, const Backend *backend, const Target *target, const Module *module) {
  Parts parts = {.count = count_parts(target, module), .kernel_count = (int)larger(1, module->kernels.count)};
  parts.part_of = NEW(context, int, parts.kernel_count);
  parts.binaries = NEW(context, Bytes, parts.count);
  deal_kernels(context, module->kernels, &parts);
  run_side_by_side(context, parts.count, compile_part, &(Compilation){backend, target, module, parts});
  return parts;
}

// The binaries follow it.
typedef struct {
  int64_t sizes[MAX_PARTS];
  int count, kernel_count;
  int part_of[];
} Header;

static int64_t start_of_part(const Header *header, int part) {
  int64_t start =
      round_up((int64_t)(sizeof *header + sizeof(int) * (size_t)header->kernel_count), BINARY_ALIGNMENT);
  for (int n = 0; n < part; n++) start += round_up(header->sizes[n], BINARY_ALIGNMENT);
  return start;
}

Bytes pack_parts(Context *context, Parts parts) {
  Header header = {.count = parts.count, .kernel_count = parts.kernel_count};
  for (int part = 0; part < parts.count; part++) header.sizes[part] = (int64_t)parts.binaries[part].size;
  size_t size = (size_t)start_of_part(&header, parts.count);
  char *data = memcpy(allocate(context, size), &header, sizeof header);
  memcpy(data + offsetof(Header, part_of), parts.part_of, sizeof(int) * (size_t)parts.kernel_count);
  for (int part = 0; part < parts.count; part++)
    memcpy(data + start_of_part(&header, part), parts.binaries[part].data, parts.binaries[part].size);
  return (Bytes){data, size};
}

Parts unpack_parts(Context *context, Bytes packed) {
  Header *header = (Header *)packed.data;
  Parts parts = {header->count, header->kernel_count, header->part_of, NEW(context, Bytes, header->count)};
  for (int part = 0; part < parts.count; part++)
    parts.binaries[part] = (Bytes){packed.data + start_of_part(header, part), (size_t)header->sizes[part]};
  return parts;
}
