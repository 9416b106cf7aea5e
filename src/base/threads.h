// One pool of worker threads for the process. It starts on first use and survives fork.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { MAX_THREADS = 256, THREAD_STACK_BYTES = 8 << 20 };

// `worker` is below the thread count of the call, and no two tasks run with the same one at the same time.
typedef void (*Task)(void *argument, int64_t task, int worker);

// The thread blocks all signals, which belong to the host program.
bool start_thread(pthread_t *thread, void *(*function)(void *), void *argument, size_t stack_bytes);

int default_thread_count(void);
// Runs tasks 0 to count - 1. While the pool serves another caller, they all run on the calling thread.
// Once the caller's watch is cancelled, no more of them start.
void parallel_for(int threads, int64_t count, Task task, void *argument);
