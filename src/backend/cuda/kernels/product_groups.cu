// For sm_90: each group of four warps multiplies the panels in the background.
namespace K(pair) {
template <typename Stream> struct Pipeline : Copies<Stream> {
  using Copies<Stream>::Copies;

  template <int WIDTH> __device__ __forceinline__ unsigned long long describe_run(int run) const {
    return moved_on(describe_matrix(this->shared.slots, WIDTH * sizeof(Four)),
                    this->slot * (SLOT_BYTES / sizeof(Four)) + run * WIDTH);
  }

  template <int WIDTH, bool IS_TURNED>
  __device__ __forceinline__ void multiply(float (&sums)[WIDTH / 2], Fragments &left, int part, bool adds) {
    UNROLLED for (auto &words : left.words) settle(words);
    order_products();
    left.each_product<IS_TURNED>(part, [&](const unsigned(&words)[4], int run) {
      add_product(sums, words, describe_run<WIDTH>(run), adds);
      adds = true;
    });
    end_products();
  }

  // Adds the product with 16 lines of the panel that it left so many stages back.
  template <int LINES, int COUNT>
  __device__ __forceinline__ void multiply_transposed(float (&sums)[COUNT], Fragments &left, int part,
                                                      int back) {
    const int own = this->slot - back + (this->slot < back ? SLOTS : 0);
    settle(left.words[0]);
    order_products();
    add_product<1>(sums, left.words[0],
                   moved_on(describe_transposed(this->shared.slots, LINES * sizeof(Four)),
                            own * (SLOT_BYTES / sizeof(Four)) + 16 * part),
                   true);
    end_products();
  }
};
}
