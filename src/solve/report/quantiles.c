// The distributions behind intervals and warnings. The numbers of formulas are those of Abramowitz and Stegun.
#include "solve/report/quantiles.h"

#include <math.h>

// Beyond this, the expansion in 1 / dof has float64's digits at the usual levels.
enum { MOST_SUMMED_DOF = 1000 };

// Where a function that rises over [0, high] reaches `wanted`.
static double bisect(double (*function)(double, int64_t), int64_t dof, double wanted, double high) {
  for (double low = 0;;) {
    double middle = (low + high) / 2;
    if (middle <= low || middle >= high) return middle;
    *(function(middle, dof) < wanted ? &low : &high) = middle;
  }
}

static double less_normal_tails(double reach, int64_t dof) {
  (void)dof;
  return -erfc(reach * M_SQRT1_2);
}

double normal_reach(double level) { return bisect(less_normal_tails, 0, level - 1, 40); }

// Within sqrt(dof) tan(angle) of the centre: 26.7.3 and 26.7.4.
static double student_share(double angle, int64_t dof) {
  double cosine = cos(angle), term = dof % 2 ? cosine : 1, sum = 0;
  for (int64_t power = dof % 2; power <= dof - 2; power += 2) {
    sum += term;
    term *= cosine * cosine * (double)(power + 1) / (double)(power + 2);
  }
  return dof % 2 ? (angle + sin(angle) * sum) * M_2_PI : sin(angle) * sum;
}

double student_reach(double level, int64_t dof) {
  double n = (double)dof;
  if (dof < 1) return NAN;
  if (dof <= MOST_SUMMED_DOF) return sqrt(n) * tan(bisect(student_share, dof, level, M_PI_2));
  // 26.7.5
  double z = normal_reach(level), s = z * z;
  double first = (s + 1) / 4, second = ((5 * s + 16) * s + 3) / 96,
         third = (((3 * s + 19) * s + 17) * s - 15) / 384,
         fourth = ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160;
  return z * (1 + (first + (second + (third + fourth / n) / n) / n) / n);
}

// The cube root is nearly normal: 26.4.14.
double chi_square_surprise(double chi_square, int64_t dof) {
  double variance = 2 / (9 * (double)dof);
  return (cbrt(chi_square / (double)dof) - 1 + variance) / sqrt(variance);
}
