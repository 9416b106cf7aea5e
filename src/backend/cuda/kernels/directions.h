// Squared distances from products of float16, which keep their digits where points lie in clusters. A point,
// taken about a centre, is a length and a direction:
//
//   |a u - b v|^2 = (a - b)^2 + 2 a b (1 - u.v)
//
// A direction is scaled, and split into whole numbers and a rest. Tensor cores add the products of the whole
// numbers exactly, so that nothing is lost in 1 - u.v. The three other products are small, and have sums of
// their own.

// Below 2^12, so that the sums of whole numbers fit float32.
constexpr float DIRECTION_LENGTH = 4000, DIRECTION_UNIT = DIRECTION_LENGTH * DIRECTION_LENGTH;

// NaN for a length whose square might leave the range of float32.
FUNCTION float scale_to(float wanted, float length) {
  return length > 0x1p-55f && length < 0x1p55f ? wanted / length : NOT_A_NUMBER;
}

// For two elements of a point. Adds to the square of the direction, as that is after rounding: exactly for the
// whole numbers, and apart from them for what the rests add.
FUNCTION void split_direction(float low, float high, float scale, unsigned &leading, unsigned &rest,
                              float (&square)[2]) {
  leading = as_halves(rintf(low * scale), rintf(high * scale));
  rest = as_halves(fmaf(low, scale, -half_at(leading, 0)), fmaf(high, scale, -half_at(leading, 1)));
  UNROLLED for (int n = 0; n < 2; n++) {
    square[0] += half_at(leading, n) * half_at(leading, n);
    square[1] += half_at(rest, n) * (2 * half_at(leading, n) + half_at(rest, n));
  }
}
// What rounding has added to half of that square.
FUNCTION float excess_of(double square) { return square == 0 ? 0 : (float)(square - DIRECTION_UNIT) / 2; }

// For 16 terms. Each matrix is given by its leading part and its rest.
FUNCTION void multiply_directions(float (&exact)[32], float (&small)[32], const unsigned long long (&left)[2],
                                  const unsigned long long (&right)[2], bool adds) {
  add_half_product(exact, left[0], right[0], adds);
  add_half_product(small, left[1], right[1], adds);
  add_half_product(small, left[1], right[0], true);
  add_half_product(small, left[0], right[1], true);
}

FUNCTION float distance_between(float length, float excess, float other_length, float other_excess, float exact,
                                float small) {
  const float scale = length * (2 / DIRECTION_UNIT), apart = length - other_length;
  return fmaf((DIRECTION_UNIT - exact) + (other_excess - small), scale * other_length,
              fmaf(apart, apart, excess * scale * length));
}

// Rounding moves each point by at most 2^-25 (sqrt(terms) + 6) of its length. From here on, that changes a
// squared distance by less than 1e-5.
FUNCTION float least_sure_distance(float length, whole terms) {
  return (float)(terms + 50) / 4096 * length * length;
}
