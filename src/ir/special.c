#include "ir/special.h"

#include <math.h>

static const double BERNOULLI[] = {1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                   5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};
enum { CORRECTIONS = sizeof BERNOULLI / sizeof *BERNOULLI, LEAST_ASYMPTOTIC = 16 };

// sin(pi x + quarters pi / 2)
static double wave(double x, int quarters) {
  double turn = remainder(x, 2), steps = rint(2 * turn), rest = M_PI * (turn - steps / 2);
  if (isnan(turn)) return turn;
  quarters += (int)steps + 4;
  return (quarters & 2 ? -1 : 1) * (quarters & 1 ? cos(rest) : sin(rest));
}

// By the recurrence of kernels/special.h.
static double sinc_derivative(int order, double x) {
  double z = M_PI * x, value = 0;
  if (isinf(z)) return 0;
  if (fabs(z) > order + 0.5)
    for (int k = 0; k <= order; k++) value = (wave(x, k) - k * value) / z;
  else
    for (int k = 2 * order + 30; k > order; k--) value = (wave(x, k) - z * value) / k;
  return pow(M_PI, order) * value;
}

static double exp_of_square(double factor, double x) {
  double size = fabs(x) > 40 ? 40 : x, square = size * size;
  return exp(factor * square) * (1 + factor * fma(size, size, -square));
}

// For large x, the ratio of each derivative to the one before is a continued fraction.
static double erfcx_derivative(int order, double x) {
  if (x > (order ? 2 / sqrt(order) : 5)) {
    double ratio = 0, value = 1;
    for (int k = 100 + order * (100 + 4 * order); k > 0; k--) {
      ratio = 2 * k / (ratio - 2 * x);
      if (k <= order) value *= ratio;
    }
    return value * (M_2_SQRTPI / 2) / (x - ratio / 2);
  }
  double value = exp_of_square(1, x) * erfc(x), term = -M_2_SQRTPI;
  for (int k = 1; k <= order; k++) {
    double next = 2 * x * value + term;
    term = 2 * k * value;
    value = next;
  }
  return value;
}

static double gelu(double x) {
  double size = fmin(fabs(x), 40);
  return (x < 0 ? 0 : x) - size / 2 * erfcx_derivative(0, size * M_SQRT1_2) * exp_of_square(-0.5, size);
}

// Newton's method, on the logarithm of erfc in the tail.
static double erfinv(double x) {
  double size = fabs(x), y = size < 0.5 ? size : sqrt(-log1p(-size));
  for (int step = 0; step < 8 && size < 1; step++) {
    double miss = size < 0.5 ? size - erf(y) : erfc(y) * log(erfc(y) / (1 - size));
    y += miss * exp(y * y) / M_2_SQRTPI;
  }
  return copysign(y, x);
}

// The difference from the value at its root, term by term, so that it keeps its digits there.
static double digamma(double x) {
  if (x < 0) return x == floor(x) ? NAN : digamma(1 - x) - M_PI * wave(x, 1) / wave(x, 0);
  if (isinf(x)) return x;
  double root = 1.4616321449683622, apart = x - root - 9.549995429965697e-17;
  double a = 1 / (x + LEAST_ASYMPTOTIC), b = 1 / (root + LEAST_ASYMPTOTIC), gap = apart * a * b;
  double total = log1p(apart * b) + gap / 2, powers = 0;
  for (int j = 1; j <= CORRECTIONS; j++) {
    powers = powers * b * b + gap * (a + b) * pow(a, 2 * j - 2);
    total += BERNOULLI[j - 1] / (2 * j) * powers;
  }
  for (int k = LEAST_ASYMPTOTIC - 1; k >= 0; k--) total += apart / (root + k) / (x + k);
  return total;
}

// n! times the sum of (x + k)^-(n + 1) over all k from 0 on.
static double polygamma_size(int n, double x) {
  int terms = LEAST_ASYMPTOTIC + n;
  double far = x + terms, total = 1 + n / (2 * far), factor = 1;
  for (int j = 1; j <= CORRECTIONS; j++) {
    factor *= (n + 2. * j - 2) * (n + 2. * j - 1) / (2. * j * (2 * j - 1)) / far / far;
    total += BERNOULLI[j - 1] * factor;
  }
  total *= pow(far, -n);
  while (terms--) total += n * pow(x + terms, -n - 1);
  return tgamma(n) * total;
}

static double polygamma(int order, double x) {
  if (!order) return digamma(x);
  double sign = order % 2 ? 1 : -1, below = floor(x);
  if (!(x < 0)) return sign * polygamma_size(order, x);
  return sign * polygamma_size(order, x - below) + polygamma_size(order, below + 1 - x) -
         polygamma_size(order, 1 - x);
}

double special_value(Op op, double order, double x) {
  if (op_has_order(op) && !is_order(order)) return NAN;
  switch (op) {
  case OP_SINC: return sinc_derivative(0, x);
  case OP_GELU: return gelu(x);
  case OP_ERFCX: return erfcx_derivative(0, x);
  case OP_ERFINV: return erfinv(x);
  case OP_LGAMMA: return lgamma_r(x, &(int){0});
  case OP_DIGAMMA: return digamma(x);
  case OP_BESSELJ0: return j0(x);
  case OP_BESSELJ1: return j1(x);
  case OP_POLYGAMMA: return polygamma((int)order, x);
  case OP_BESSELJ: return jn((int)order, x);
  case OP_SINC_DERIVATIVE: return sinc_derivative((int)order, x);
  default: return erfcx_derivative((int)order, x);
  }
}
