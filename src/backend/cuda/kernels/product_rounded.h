// Operands that are rounded to 16 bits, with the same interface as product_split.h. The hole is
// `two_in_a_word`.
namespace K(pair) {
constexpr float UNSCALE = 1;

FUNCTION float word_of(const Four &terms, int pair) {
  return __uint_as_float($two_in_a_word(terms.values[2 * pair], terms.values[2 * pair + 1]));
}

// One product takes two runs. Run 2 * p + e holds the terms 16 * p + 2 * e + {0, 1, 4, 5, 8, 9, 12, 13}.
template <int WIDTH> struct Panel {
  Four runs[STAGE_TERMS / 8][WIDTH];

  __device__ __forceinline__ void put(int part, int place, const Four (&terms)[4]) {
    UNROLLED for (int n = 0; n < 2; n++) runs[2 * part + n][place] =
        Four{{word_of(terms[0], n), word_of(terms[1], n), word_of(terms[2], n), word_of(terms[3], n)}};
  }
};

struct Operands {
  Four fours[1];
};
FUNCTION Operands as_operands(const Four (&halves)[2]) {
  return {{{{word_of(halves[0], 0), word_of(halves[1], 0), word_of(halves[0], 1), word_of(halves[1], 1)}}}};
}

struct Fragments {
  unsigned words[1][4];

  __device__ __forceinline__ void put(const Operands &operands) {
    UNROLLED for (int n = 0; n < 4; n++) words[0][n] = __float_as_uint(operands.fours[0].values[n]);
  }
  template <bool, typename Multiply>
  __device__ __forceinline__ void each_product(int part, Multiply multiply) const {
    multiply(words[0], 2 * part);
  }
};
}
