// The floor of the CPU rows on an x86 processor with AVX2 or AVX-512: the time of their arithmetic alone,
// issued without loads, stores or dependencies. Build with `cc -O2 -march=native bench/floors.c`, and pass the
// number of cores.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TRIALS = 20, REPEATS = 50000, ROUNDS = 12 };

#ifdef __AVX512F__
enum { LANES = 16 };
#define REGISTER "%%zmm"
#define GAUSSIAN BOTH BOTH BOTH BOTH BOTH MUL MUL MUL MUL MUL MUL
#else
enum { LANES = 8 };
#define REGISTER "%%ymm"
#define GAUSSIAN BOTH BOTH BOTH BOTH BOTH BOTH BOTH BOTH MUL MUL MUL BIT
#endif

#define INSTRUCTION(name, result) name " " REGISTER "14, " REGISTER "15, " REGISTER result ";"
#define ADD INSTRUCTION("vaddps", "0")
#define MUL INSTRUCTION("vmulps", "1")
#define BIT INSTRUCTION("vandps", "2")
#define DIV INSTRUCTION("vdivps", "3")
#define BOTH ADD MUL
// A multiply-add counts as a multiplication, and a minimum as an addition.
#define QUOTIENTS BOTH BOTH BOTH BOTH BOTH ADD DIV
#define QUOTIENT_SLOPES BOTH BOTH BOTH BOTH DIV

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

#define CLOBBERED "xmm0", "xmm1", "xmm2", "xmm3", "xmm14", "xmm15"
// The least seconds for one pass of the instructions, for one lane.
#define TIME(instructions)                                                                                     \
  ({                                                                                                           \
    double least = 1;                                                                                          \
    for (int trial = 0; trial < TRIALS; trial++) {                                                             \
      double start = now();                                                                                    \
      long left = REPEATS;                                                                                     \
      __asm__ volatile("vbroadcastss %1, " REGISTER "14; vbroadcastss %1, " REGISTER                           \
                       "15; 1: .rept %c2;" instructions ".endr; dec %0; jnz 1b; vzeroupper"                    \
                       : "+r"(left)                                                                            \
                       : "m"(operand), "i"(ROUNDS)                                                             \
                       : CLOBBERED, "cc");                                                                     \
      double seconds = now() - start;                                                                          \
      least = seconds < least ? seconds : least;                                                               \
    }                                                                                                          \
    least / REPEATS / ROUNDS / LANES;                                                                          \
  })

int main(int count, char **words) {
  const float operand = 1.3F;
  double milliseconds = 1e3 / (count > 1 ? strtod(words[1], NULL) : 1),
         terms = 4096.0 * 4096 * 128 * milliseconds;
  double squares = TIME(BOTH), quotients = TIME(QUOTIENTS) / 2, slopes = TIME(QUOTIENT_SLOPES);
  double gaussian = TIME(GAUSSIAN), slope = TIME(GAUSSIAN MUL MUL MUL MUL MUL MUL MUL MUL),
         pairs = 1e8 * milliseconds;
  printf("P1 %.0f ms\nP2 %.0f ms\n", terms * squares, 3 * terms * squares);
  printf("P3 Manhattan %.0f ms\nP4 Manhattan %.0f ms\n", terms * squares,
         terms * (squares + TIME(BOTH MUL BIT)));
  printf("P3 chi-square %.0f ms, or %.0f ms with a division for each term\n", terms * quotients,
         terms * TIME(DIV));
  printf("P4 chi-square %.0f ms\n", terms * (quotients + slopes));
  printf("K1 %.0f ms\nK2 %.0f ms\n", pairs * gaussian, pairs * (gaussian + slope));
  printf("K4 value %.0f ms\nK4 gradients %.0f ms\n", pairs * 64 * squares, 4 * pairs * 64 * squares);
  printf("N1 %.0f ms\nN2 %.0f ms\n", 2 * pairs * TIME(BOTH BOTH BOTH ADD), 2 * pairs * 128 * squares);
  return 0;
}
