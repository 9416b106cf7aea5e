// Float32 operands, each as the sum of two TF32 numbers.
namespace K(pair) {
// Scaled by this, a subnormal number loses no bit when it is cut to TF32.
constexpr float SCALE = 0x1p13f, UNSCALE = 1 / SCALE / SCALE;

// One product takes two runs. Run 4 * p + e holds the terms 16 * p + e + {0, 4, 8, 12}, so that a thread's
// left operands are neighbours. The runs of the rests follow those of the leading parts.
constexpr int RESTS = STAGE_TERMS / 4;
template <int WIDTH> struct Panel {
  Four runs[2 * RESTS][WIDTH];

  __device__ __forceinline__ void put(int part, int place, const Four (&terms)[4]) {
    UNROLLED for (int n = 0; n < 4; n++) {
      Four leading, rest;
      UNROLLED for (int four = 0; four < 4; four++) {
        const float x = terms[four].values[n] * SCALE;
        leading.values[four] = leading_part(x);
        rest.values[four] = x - leading_part(x);
      }
      runs[4 * part + n][place] = leading;
      runs[RESTS + 4 * part + n][place] = rest;
    }
  }
};

// A thread's left operands for one part, from four terms of each of its rows.
struct Operands {
  Four fours[2];
};
FUNCTION Operands as_operands(const Four (&halves)[2]) {
  Operands scaled;
  UNROLLED for (int n = 0; n < 8; n++) scaled.fours[n / 4].values[n % 4] = halves[n / 4].values[n % 4] * SCALE;
  return scaled;
}

// The same in the registers of the tensor cores: two leading parts, then their rests.
struct Fragments {
  unsigned words[4][4];

  __device__ __forceinline__ void put(const Operands &operands) {
    UNROLLED for (int half = 0; half < 2; half++) UNROLLED for (int n = 0; n < 4; n++) {
      const float x = operands.fours[half].values[n], first = leading_part(x);
      words[n / 2][n % 2 * 2 + half] = __float_as_uint(first);
      words[2 + n / 2][n % 2 * 2 + half] = __float_as_uint(x - first);
    }
  }

  // Calls multiply(words, run) for each product of a part. Their order follows the formula, so that a result
  // has the same bits whichever side gives the rows.
  template <bool IS_TURNED, typename Multiply>
  __device__ __forceinline__ void each_product(int part, Multiply multiply) const {
    UNROLLED for (int n = 0; n < 2; n++) {
      const int run = 4 * part + 2 * n;
      multiply(words[IS_TURNED ? n : 2 + n], IS_TURNED ? RESTS + run : run);
      multiply(words[IS_TURNED ? 2 + n : n], IS_TURNED ? run : RESTS + run);
      multiply(words[n], run);
    }
  }
};
}
