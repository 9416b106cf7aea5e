#include "base/context.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 << 10, CONTEXT_LIMIT_MIB = 1024 };

struct Block {
  Block *next;
  size_t used, capacity;
  size_t start; // the bytes of the context before it
  _Alignas(16) char bytes[];
};

struct Cleanup {
  Cleanup *next;
  void (*release)(void *);
  void *resource;
};

static void describe(ricci_error *error, ricci_status status, const char *format, va_list arguments) {
  // The arguments may point into the message itself.
  char message[sizeof error->message];
  vsnprintf(message, sizeof message, format, arguments);
  memcpy(error->message, message, sizeof message);
  error->status = status;
}

ricci_status report(ricci_error *error, ricci_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (error) describe(error, status, format, arguments);
  va_end(arguments);
  return status;
}

void fail(Context *context, ricci_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  describe(context->error, status, format, arguments);
  va_end(arguments);
  longjmp(*context->exit, 1);
}

void require_ok(Context *context, ricci_status status) {
  if (status) longjmp(*context->exit, 1);
}

static bool completes(Context *context, void (*job)(Context *, void *), void *argument) {
  jmp_buf exit;
  context->exit = &exit;
  if (setjmp(exit)) {
    context->exit = NULL;
    return false;
  }
  job(context, argument);
  context->exit = NULL;
  return true;
}

ricci_status context_try(Context *context, void (*job)(Context *, void *), void *argument, ricci_error *error) {
  jmp_buf *outer_exit = context->exit;
  ricci_error *outer_error = context->error;
  ricci_error failure = {RICCI_OK, ""};
  context->error = &failure;
  if (!completes(context, job, argument) && error) *error = failure;
  context->exit = outer_exit;
  context->error = outer_error;
  return failure.status;
}

ricci_status run_job(void (*job)(Context *, void *), void *argument, ricci_error *error) {
  Context context = {0};
  ricci_status status = context_try(&context, job, argument, error);
  context_release(&context);
  return status;
}

void context_own(Context *context, void (*release)(void *), void *resource) {
  Cleanup *cleanup = malloc(sizeof *cleanup);
  if (!cleanup) {
    release(resource);
    fail(context, RICCI_ERROR_MEMORY, "out of memory");
  }
  *cleanup = (Cleanup){context->cleanups, release, resource};
  context->cleanups = cleanup;
}

void context_shrink(Context *context, size_t bytes) {
  for (Block **place = &context->blocks; *place;) {
    Block *block = *place;
    if (block->start < bytes) {
      place = &block->next;
    } else {
      *place = block->next;
      free(block);
    }
  }
  context->bytes = bytes;
}

void context_release(Context *context) {
  while (context->cleanups) {
    Cleanup *cleanup = context->cleanups;
    context->cleanups = cleanup->next;
    cleanup->release(cleanup->resource);
    free(cleanup);
  }
  context_shrink(context, 0);
}

static Block *add_block(Context *context, size_t capacity) {
  size_t limit = (size_t)CONTEXT_LIMIT_MIB << 20;
  if (capacity > limit - context->bytes)
    fail(context, RICCI_ERROR_FORMULA, "the formula is too large: compiling it needs more than %d MiB",
         CONTEXT_LIMIT_MIB);
  Block *block = calloc(1, sizeof *block + capacity);
  if (!block) fail(context, RICCI_ERROR_MEMORY, "out of memory");
  block->start = context->bytes;
  context->bytes += capacity;
  block->capacity = capacity;
  // A large block goes second, so that the room left in the first stays in use.
  Block **place = capacity > BLOCK_BYTES && context->blocks ? &context->blocks->next : &context->blocks;
  block->next = *place;
  *place = block;
  return block;
}

void *allocate(Context *context, size_t bytes) {
  bytes = (bytes + 15) & ~(size_t)15;
  Block *block = context->blocks;
  if (!block || block->capacity - block->used < bytes)
    block = add_block(context, bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES);
  block->used += bytes;
  return block->bytes + block->used - bytes;
}

void *list_reserve(Context *context, void *items, int count, int *capacity, size_t item_size) {
  if (items && count < *capacity) return items;
  *capacity = count < 2 ? 4 : 2 * count;
  void *grown = allocate(context, (size_t)*capacity * item_size);
  if (items) memcpy(grown, items, (size_t)count * item_size);
  return grown;
}
