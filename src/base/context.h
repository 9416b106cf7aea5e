// The memory and the error exit of one job, such as a parse or a plan.
// All that a job allocates belongs to its context, so `fail` can leave from any depth without a leak.
#pragma once

#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>

#include "ricci/ricci.h"

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct Block Block;
typedef struct Cleanup Cleanup;

typedef struct {
  Block *blocks;
  Cleanup *cleanups;
  size_t bytes;
  jmp_buf *exit;
  ricci_error *error;
} Context;

// Runs `job`; returns RICCI_OK, or the status it failed with. Attempts may nest.
ricci_status context_try(Context *context, void (*job)(Context *, void *), void *argument, ricci_error *error);
// The same in a context of its own, which is released afterwards.
ricci_status run_job(void (*job)(Context *, void *), void *argument, ricci_error *error);
// Calls `release(resource)` when the context is released, or at once if that cannot be arranged.
void context_own(Context *context, void (*release)(void *), void *resource);
// Frees the blocks that were added since the context had so many bytes.
void context_shrink(Context *context, size_t bytes);
void context_release(Context *context);

_Noreturn void fail(Context *context, ricci_status status, const char *format, ...) PRINTF_LIKE(3);
// Leaves the job if a call that was given `context->error` failed.
void require_ok(Context *context, ricci_status status);
// For code that has no context: fills `error`, which may be NULL, and returns `status`.
ricci_status report(ricci_error *error, ricci_status status, const char *format, ...) PRINTF_LIKE(3);

// Zeroed.
void *allocate(Context *context, size_t bytes) __attribute__((returns_nonnull));
#define NEW(context, Type, count) ((Type *)allocate(context, sizeof(Type) * (size_t)(count)))

// A growing array; all zero is empty.
#define LIST(Type)                                                                                             \
  struct {                                                                                                     \
    Type *items;                                                                                               \
    int count, capacity;                                                                                       \
  }
void *list_reserve(Context *context, void *items, int count, int *capacity, size_t item_size)
    __attribute__((returns_nonnull));
// The item is evaluated first, since making it may itself add to the list.
#define PUSH(context, list, ...)                                                                               \
  do {                                                                                                         \
    __typeof__(*(list).items) pushed_ = (__VA_ARGS__);                                                         \
    (list).items = list_reserve(context, (list).items, (list).count, &(list).capacity, sizeof pushed_);        \
    (list).items[(list).count++] = pushed_;                                                                    \
  } while (0)
// `item` points at each element in turn. The list must not grow meanwhile.
#define FOR_EACH(item, list)                                                                                   \
  for (__typeof__(*(list).items) *item = (list).items; item && item < (list).items + (list).count; item++)

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t multiple) { return divide_up(a, multiple) * multiple; }
