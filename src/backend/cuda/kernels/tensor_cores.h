// Hopper's tensor cores. Four warps together add the product of two matrices to sums in their registers; the
// work goes on in the background.

// A matrix lies in runs of four terms: each run has all lines, 16 bytes each, and the next is `run_bytes`
// further.
FUNCTION unsigned long long describe_matrix(const void *start, unsigned run_bytes) {
  const unsigned long long address = (unsigned)__cvta_generic_to_shared(start) & 0x3ffff,
                           eight_lines_bytes = 128;
  return address >> 4 | (unsigned long long)(run_bytes >> 4) << 16 | (eight_lines_bytes >> 4) << 32;
}

// The same with its lines taken as the terms, for operands of 16 bits.
FUNCTION unsigned long long describe_transposed(const void *start, unsigned run_bytes) {
  const unsigned long long plain = describe_matrix(start, run_bytes);
  return (plain & 0xffff) | plain >> 32 << 16 | (plain >> 16 & 0xffff) << 32;
}

// By so many times 16 bytes. Only the low word of a description changes.
FUNCTION unsigned long long moved_on(unsigned long long matrix, unsigned steps) {
  return matrix >> 32 << 32 | ((unsigned)matrix + steps);
}

#define EIGHT_SUMS(n)                                                                                          \
  "+f"(sums[n]), "+f"(sums[n + 1]), "+f"(sums[n + 2]), "+f"(sums[n + 3]), "+f"(sums[n + 4]),                   \
      "+f"(sums[n + 5]), "+f"(sums[n + 6]), "+f"(sums[n + 7])

FUNCTION void publish_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
FUNCTION void order_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// A 64 x 64 result, from 8 terms of TF32 or 16 of a 16-bit type. Unless it `adds`, it overwrites. Sum
// 4 * j + 2 * h + e of a thread is at row 16 * warp + 8 * h + lane / 4 and column 8 * j + 2 * (lane % 4) + e.
#define SMALL_SUMS EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24)
#define SMALL_PRODUCT(kind, rest)                                                                              \
  "{ .reg .pred adds; setp.ne.b32 adds, %32, 0; wgmma.mma_async.sync.aligned.m64n64" kind " "                  \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "                     \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " rest "; }"
FUNCTION void add_half_product(float (&sums)[32], unsigned long long left, unsigned long long right,
                               bool adds) {
  asm volatile(SMALL_PRODUCT("k16.f32.f16.f16", "%33, %34, adds, 1, 1, 0, 0")
               : SMALL_SUMS
               : "r"((int)adds), "l"(left), "l"(right));
}

// These take the left matrix from registers.
struct LeftMatrix {
  unsigned words[4];
};
#define LEFT_WORDS "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3])
FUNCTION void add_tf32_product(float (&sums)[32], LeftMatrix left, unsigned long long right, bool adds) {
  asm volatile(SMALL_PRODUCT("k8.f32.tf32.tf32", "{%33, %34, %35, %36}, %37, adds, 1, 1")
               : SMALL_SUMS
               : "r"((int)adds), LEFT_WORDS, "l"(right));
}
FUNCTION void add_bfloat_product(float (&sums)[32], LeftMatrix left, unsigned long long right, bool adds) {
  asm volatile(SMALL_PRODUCT("k16.f32.bf16.bf16", "{%33, %34, %35, %36}, %37, adds, 1, 1, 0")
               : SMALL_SUMS
               : "r"((int)adds), LEFT_WORDS, "l"(right));
}

FUNCTION void begin_products(float (&sums)[32]) {
  asm volatile("wgmma.fence.sync.aligned;" : SMALL_SUMS::"memory");
}
FUNCTION void await_products(float (&sums)[32]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : SMALL_SUMS::"memory");
}
// Keeps the compiler from making a left matrix between products, which would then run one by one.
template <int COUNT> FUNCTION void settle(unsigned (&words)[COUNT]) {
  UNROLLED for (int n = 0; n < COUNT; n++) asm volatile("" : "+r"(words[n]));
}

FUNCTION float approximate_root(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
FUNCTION float approximate_reciprocal(float x) {
  asm("rcp.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// A copy from global to shared memory runs in the background. Its arrival flips the parity of a barrier.
FUNCTION unsigned shared_address(const void *place) { return (unsigned)__cvta_generic_to_shared(place); }
FUNCTION void prepare_arrival(unsigned long long *arrival, int count = 1) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(arrival)), "r"(count) : "memory");
  publish_to_tensor_cores();
}
FUNCTION void retire_arrival(unsigned long long *arrival) {
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared_address(arrival)) : "memory");
}
FUNCTION void start_copy(void *to, const void *from, unsigned bytes, unsigned long long *arrival) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(arrival))
               : "memory");
}
FUNCTION void await_arrival(unsigned long long *arrival, unsigned parity) {
  unsigned arrived;
  do {
    asm volatile(
        "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2; selp.b32 %0, 1, 0, done; }"
        : "=r"(arrived)
        : "r"(shared_address(arrival)), "r"(parity)
        : "memory");
  } while (!arrived);
  __syncwarp();
}
