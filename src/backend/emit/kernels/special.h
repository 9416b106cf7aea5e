// Special functions. They are written for vectors, and emit/special.c spells them again for single numbers.
FUNCTION vreal v_hypot(vreal x, vreal y) {
  const real far = REAL_BITS == 32 ? 0x1p50 : 0x1p500, step = REAL_BITS == 32 ? 0x1p90 : 0x1p600;
  const vreal size = v_max(v_abs(x), v_abs(y));
  const vreal scale = v_if(size > far, 1 / step, v_if(size < 1 / far, step, 1)), a = x * scale, b = y * scale;
  const vreal length = v_sqrt(a * a + b * b) * v_if(size > far, step, v_if(size < 1 / far, 1 / step, 1));
  return v_if((v_abs(x) == INFINITE) | (v_abs(y) == INFINITE), INFINITE, length);
}

FUNCTION vreal v_atanh(vreal x) {
  const vreal size = v_abs(x), half = (real)0.5 * v_log1p(2 * size / (1 - size));
  return v_if(size > 1, NOT_A_NUMBER, v_with_sign(half, x));
}

// Where the square might overflow, acosh(x) is log(2 x).
FUNCTION vreal v_acosh(vreal x) {
  const real far = 0x1p28;
  const vreal excess = x - 1, root = v_sqrt(excess * (x + 1));
  return v_log1p(excess + v_if(x > far, 0, root)) +
         v_if(x > far, (real)0.6931471805599453, v_if(x < 1, NOT_A_NUMBER, 0));
}

// What is left of x after the nearest whole number, and -1 to the power of that number.
FUNCTION vreal v_half_turns(vreal x, vreal *sign) {
  const vreal nearest = v_round(x), half = (real)0.5 * nearest;
  *sign = v_if(half == v_floor(half), 1, -1);
  return v_if(v_abs(x) == INFINITE, 0, x - nearest);
}
// sin(pi x) / pi, up to a half.
FUNCTION vreal v_small_wave(vreal x) { return x * (x * x) * v_fitted_sinc(x * x) + x; }

FUNCTION vreal v_sinc(vreal x) {
  vreal sign;
  const vreal rest = v_half_turns(x, &sign);
  return v_if(x == 0, 1, sign * v_small_wave(rest) / x);
}

// With z = pi x, the derivatives f(k) of sin(z) / z obey z f(k) + k f(k - 1) = sin(z + k pi / 2). Errors
// shrink on the way up to k = |z|, and on the way down to it.
FUNCTION vreal v_sinc_derivative_of(int order, vreal x) {
  if (order == 0) return v_sinc(x);
  const real pi = 3.141592653589793;
  vreal sign;
  const vreal rest = v_half_turns(x, &sign), z = pi * x, inverse = 1 / z;
  const vreal sine = pi * sign * v_small_wave(rest), cosine = pi * sign * v_small_wave((real)0.5 - v_abs(rest));
  const vreal near = v_if(v_abs(z) > (real)order, 0, z);
  vreal rising = sine * inverse, falling = near * 0;
  real scale = 1;
  for (int k = 1; k <= order; k++, scale *= pi)
    rising = ((real)(1 - (k & 2)) * (k & 1 ? cosine : sine) - (real)k * rising) * inverse;
  for (int k = 2 * order + (REAL_BITS == 32 ? 12 : 24); k > order; k--)
    falling = ((real)(1 - (k & 2)) * (k & 1 ? cosine : sine) - near * falling) * (1 / (real)k);
  return scale * v_if(v_abs(z) > (real)order, rising, falling);
}
FUNCTION vreal v_sinc_derivative(vreal order, vreal x) { return v_by_order(v_sinc_derivative_of, order, x); }

// exp(factor * x^2), for a factor that is a power of two. The exponential would magnify the rounding of x^2.
FUNCTION vreal v_exp_of_square(real factor, vreal x) {
  const vreal size = v_min(v_abs(x), v_splat(40)), square = v_pinned(size * size);
  return v_exp(factor * square) * (1 - factor * v_less_product(square, size, size));
}

FUNCTION vreal v_erfcx_of_size(vreal size) {
  const vreal bounded = v_min(size, v_splat(0x1p60)), share = bounded / (bounded + 3);
  return ((real)0.5 * share * v_fitted_erfcx(share - (real)0.5) + (real)0.5) / (size + (real)0.5);
}

FUNCTION vreal v_erfcx(vreal x) {
  const vreal mirrored = v_erfcx_of_size(v_abs(x));
  return v_any(x < 0) ? v_if(x < 0, 2 * v_exp_of_square(1, x) - mirrored, mirrored) : mirrored;
}

// The derivatives obey f(k + 1) = 2 x f(k) + 2 k f(k - 1), which cancels for large x. There f(k) is
// (-1)^k k! h(k) / (sqrt(pi) x^(k + 1)), where h(k - 1) = h(k) + (k + 1) h(k + 1) / (2 x^2) and h(-1) = 1.
FUNCTION vreal v_erfcx_derivative_of(int order, vreal x) {
  const real root = 0.5641895835477563, turn = order < 3 ? 2 : 4 / s_sqrt(order + 2);
  const int start = (order + 2) * (order + 2) + (REAL_BITS == 32 ? 16 : 64) * (order + 2) / 3;
  vreal rising = v_erfcx(x), before = v_splat(-root);
  for (int k = 0; k < order; k++) {
    const vreal next = 2 * x * rising + (real)(k ? 2 * k : 2) * before;
    before = rising;
    rising = next;
  }
  if (order == 0 || !v_any(x > turn)) return rising;
  const vreal inverse = 1 / v_max(x, v_splat(turn)), step = (real)0.5 * inverse * inverse;
  vreal here = v_splat(1), after = here, wanted = here, scale = root * inverse;
  for (int k = start; k >= 0; k--) {
    // This keeps h from overflowing.
    if (k % 16 == 15) after /= here, wanted /= here, here = v_splat(1);
    if (k == order) wanted = here;
    const vreal next = here + (real)(k + 1) * step * after;
    after = here;
    here = next;
  }
  for (int k = 1; k <= order; k++) scale *= (real)-k * inverse;
  return v_if(x > turn, wanted / here * scale, rising);
}
FUNCTION vreal v_erfcx_derivative(vreal order, vreal x) { return v_by_order(v_erfcx_derivative_of, order, x); }

FUNCTION vreal v_gelu(vreal x) {
  const vreal size = v_min(v_abs(x), v_splat(40));
  const vreal tail =
      (real)0.5 * size * v_erfcx_of_size((real)0.7071067811865476 * size) * v_exp_of_square(-0.5, size);
  return v_if(x > 0, x, 0) - tail;
}

FUNCTION vreal v_erfinv(vreal x) {
  const vreal depth = -v_log((1 - x) * (1 + x));
  vreal ratio = v_fitted_erfinv(depth - 2);
  if (v_any(depth > 4)) {
    const vreal root = v_sqrt(depth);
    ratio = v_if(depth > 4, root * v_fitted_erfinv_tail(4 / root - (real)1.375), ratio);
  }
  return x * v_if(depth == INFINITE, INFINITE, ratio);
}

// Below 8, gamma(x) is gamma(1 + t) for the fraction t of x, times the numbers from 1 + t to x - 1. From there
// on it follows Stirling's series. Negative numbers are reflected.
FUNCTION vreal v_lgamma(vreal x) {
  const vreal y = v_if(x < 0, 1 - x, x), fraction = y - v_floor(y), inverse = 1 / v_max(y, v_splat(8));
  vreal product = v_if((y < 1) | (y >= 8), y, 1);
  UNROLLED for (int k = 1; k < 7; k++) product *= v_if((y >= (real)(k + 1)) & (y < 8), fraction + (real)k, 1);
  const vreal logarithm = v_log(product);
  const vreal small = fraction * (fraction - 1) * v_fitted_lgamma(fraction - (real)0.5);
  const vreal series = inverse * v_fitted_lgamma_tail(inverse * inverse) + (real)0.4189385332046728;
  const vreal result =
      v_if(y < 8, small + v_if(y < 1, -logarithm, logarithm), (y - (real)0.5) * (logarithm - 1) + series);
  if (!RARELY(v_any(x < 0))) return result;
  vreal sign;
  const vreal wave = v_abs(v_small_wave(v_half_turns(x, &sign)));
  return v_if(x < 0, v_if(wave == 0, INFINITE, -v_log(wave) - result), result);
}

// In the same three parts. The root of digamma lies at 1 + t for the t below, which comes in two parts.
FUNCTION vreal v_digamma(vreal x) {
  const double root = 0.46163214496836236;
  const vreal y = v_if(x < 0, 1 - x, x), fraction = y - v_floor(y), inverse = 1 / y;
  const vreal apart = fraction - (real)root - (real)(root - (real)root - 1.5522348162858677e-17);
  vreal above = v_splat(0), below = v_splat(1);
  UNROLLED for (int k = 1; k < 7; k++) {
    above = v_if(y >= (real)(k + 1), above * (fraction + (real)k) + below, above);
    below *= v_if(y >= (real)(k + 1), fraction + (real)k, 1);
  }
  const vreal small = apart * v_fitted_digamma(fraction - (real)0.5) + v_if(y < 1, -inverse, above / below);
  const vreal series = inverse * (inverse * v_fitted_digamma_tail(inverse * inverse) + (real)0.5);
  const vreal result = v_if(y < 8, small, v_log(y) - series);
  if (!RARELY(v_any(x < 0))) return result;
  vreal sign;
  const vreal rest = v_half_turns(x, &sign),
              cosine = (real)3.141592653589793 * v_small_wave((real)0.5 - v_abs(rest));
  return v_if(x < 0, v_if(rest == 0, NOT_A_NUMBER, result - cosine / v_small_wave(rest)), result);
}

FUNCTION vreal v_whole_power(vreal x, int exponent) {
  vreal power = v_splat(1);
  for (; exponent; exponent /= 2, x *= x)
    if (exponent % 2) power *= x;
  return power;
}

// n! times the sum of (x + k)^-(n + 1): a few terms as they are, and the others by Euler and Maclaurin.
FUNCTION vreal v_polygamma_size(int order, vreal x) {
  enum { TERMS = REAL_BITS == 32 ? 5 : 10, CORRECTIONS = REAL_BITS == 32 ? 4 : 8 };
  const real bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510};
  const real n = order;
  const vreal bounded = v_min(x, v_splat(0x1p100)), inverse = 1 / x, far = 1 / (bounded + (real)TERMS);
  vreal series = v_splat(0), sum = series, scale = inverse;
  UNROLLED for (int j = CORRECTIONS; j > 0; j--) series =
      (series + bernoulli[j - 1]) * (far * far) * ((n + 2 * j - 2) * (n + 2 * j - 1) / (2 * j * (2 * j - 1)));
  UNROLLED for (int k = TERMS - 1; k > 0; k--) sum += v_whole_power(bounded / (bounded + (real)k), order + 1);
  for (int k = 1; k < order; k++) scale *= (real)k * inverse;
  return scale * (n * inverse * (sum + 1) + v_whole_power(bounded * far, order) * (series + n / 2 * far + 1));
}

// The terms below 0 are the difference of two such sums.
COLD_FUNCTION vreal v_polygamma_below_zero(int order, vreal x) {
  const vreal below = v_floor(x), starts[] = {x - below, below + 1 - x, 1 - x};
  vreal total = v_splat(0);
  for (int n = 0; n < 3; n++)
    total += (real)(n == 1 || (n == 0 && order % 2) ? 1 : -1) * v_polygamma_size(order, starts[n]);
  return total;
}

FUNCTION vreal v_polygamma_of(int order, vreal x) {
  if (order == 0) return v_digamma(x);
  const vreal result = (real)(order % 2 ? 1 : -1) * v_polygamma_size(order, v_abs(x));
  return RARELY(v_any(x < 0)) ? v_if(x < 0, v_polygamma_below_zero(order, x), result) : result;
}
FUNCTION vreal v_polygamma(vreal order, vreal x) { return v_by_order(v_polygamma_of, order, x); }

// A Bessel function far from 0 is a wave whose two amplitudes change slowly.
FUNCTION vreal v_bessel_wave(vreal size, vreal of_cosine, vreal of_sine) {
  const vreal angle = v_if(size == INFINITE, 0, size);
  return (of_cosine * v_cos(angle) + of_sine * v_sin(angle)) / v_sqrt(size);
}

FUNCTION vreal v_besselj0(vreal x) {
  const vreal size = v_abs(x), square = x * x, near = square * v_fitted_j0(square - 8) + 1;
  if (!v_any(size > 4)) return near;
  const vreal inverse = 4 / size;
  return v_if(size > 4, v_bessel_wave(size, v_fitted_j0_cosine(inverse), v_fitted_j0_sine(inverse)), near);
}

FUNCTION vreal v_besselj1(vreal x) {
  const vreal size = v_abs(x), square = x * x, near = x * (square * v_fitted_j1(square - 8) + (real)0.5);
  if (!v_any(size > 4)) return near;
  const vreal inverse = 4 / size;
  const vreal far = v_bessel_wave(size, v_fitted_j1_cosine(inverse), v_fitted_j1_sine(inverse));
  return v_if(size > 4, v_if(x < 0, -far, far), near);
}

// J(k + 1) = 2 k J(k) / x - J(k - 1) cancels past k = |x|. There J(k) is (x / 2)^k h(k) / k!, where h comes
// from above, up to a factor that J(0) and J(1) give.
FUNCTION vreal v_besselj_of(int order, vreal x) {
  if (order < 2) return order ? v_besselj1(x) : v_besselj0(x);
  const vreal first = v_besselj0(x), second = v_besselj1(x), inverse = 2 / x;
  const vreal half = v_if(v_abs(x) > (real)order, 0, (real)0.5 * x);
  vreal rising = second, before = first, here = v_splat(1), after = here, wanted = here, scale = here;
  for (int k = 1; k < order; k++) {
    const vreal next = (real)k * inverse * rising - before;
    before = rising;
    rising = next;
  }
  for (int k = order + order / 2 + (REAL_BITS == 32 ? 6 : 12); k > 0; k--) {
    if (k == order) wanted = here;
    const vreal next = here - half * half * (1 / (real)(k * (k + 1))) * after;
    after = here;
    here = next;
  }
  for (int k = 1; k <= order; k++) scale *= half * (1 / (real)k);
  after *= half;
  const vreal falling = wanted * (first * here + second * after) / (here * here + after * after) * scale;
  return v_if(v_abs(x) > (real)order, rising, falling);
}
FUNCTION vreal v_besselj(vreal order, vreal x) { return v_by_order(v_besselj_of, order, x); }
