// It asks the processor itself, since `__builtin_cpu_supports` denies everything in what Zig has linked.
#include "backend/cpu/processor.h"

#include <pthread.h>

static int vector_bytes = 16;
static bool multiplies_bfloats;

#ifdef __x86_64__
#include <cpuid.h>

// The registers that the system saves between threads, as bits of XCR0.
enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe0 };

// In leaf 7.1. Older compilers have no name for it.
enum { BFLOAT_PRODUCTS = 1 << 5 };

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static void ask_processor(void) {
  unsigned eax, ebx, ecx, edx, saved;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (!has_all(saved, SAVES_AVX) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || !has_all(ebx, bit_AVX2))
    return;
  bool has_avx512 = has_all(ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW);
  vector_bytes = has_avx512 && has_all(saved, SAVES_AVX512) ? 64 : 32;
  multiplies_bfloats = __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && has_all(eax, BFLOAT_PRODUCTS);
}
#else
static void ask_processor(void) {}
#endif

// A virtual machine traps each question, which takes as long as a small call.
int widest_vector_bytes(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, ask_processor);
  return vector_bytes;
}

bool has_bfloat_products(void) { return widest_vector_bytes() == 64 && multiplies_bfloats; }
