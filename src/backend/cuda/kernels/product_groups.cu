// For sm_90: each group of four warps multiplies the panels in the background.
namespace K(pair) {
template <typename Stream> struct Pipeline : Copies<Stream> {
  using Copies<Stream>::Copies;

  template <int WIDTH, bool IS_TURNED>
  __device__ __forceinline__ void multiply(float (&sums)[WIDTH / 2], Fragments &left, int part, bool adds) {
    // Only the low word of a description changes, by a 16th of the bytes.
    const unsigned long long first = describe_matrix(this->shared.slots, WIDTH * sizeof(Four));
    const unsigned own = (unsigned)first + this->slot * (SLOT_BYTES / 16);
    UNROLLED for (auto &words : left.words) settle(words);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    left.each_product<IS_TURNED>(part, [&](const unsigned(&words)[4], int run) {
      add_product(sums, words, first >> 32 << 32 | (own + run * WIDTH), adds);
      adds = true;
    });
    end_products();
  }
};
}
