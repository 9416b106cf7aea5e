// Operands in float64, about a centre. The holes are `is_squares` and `difference_sign`.
namespace K(pair) {
constexpr bool SQUARES = $is_squares;
constexpr int SIGN = $difference_sign;

// For squares, the centre is the first column of a panel. For differences, it is the first term of each column.
FUNCTION double about_centre(real x, real centre) {
  return SQUARES || SIGN ? s_sub((double)x, (double)(s_is_finite(centre) ? centre : 0)) : x;
}

template <int WIDTH> struct Panel {
  double2 pairs[2 * PARTS][WIDTH][4]; // for each thread of a quad, one half of its four terms

  __device__ __forceinline__ void put(int part, int place, const Four (&terms)[4], const Four (&centres)[4]) {
    UNROLLED for (int n = 0; n < 4; n += 2) UNROLLED for (int four = 0; four < 4; four++) pairs[2 * part + n / 2][place][four] = {
        about_centre(terms[four].values[n], centres[four].values[n]), about_centre(terms[four].values[n + 1], centres[four].values[n + 1])};
  }
};

struct Operands {
  Four fours[2];
};
FUNCTION Operands as_operands(const Four (&halves)[2]) { return {{halves[0], halves[1]}}; }
}
