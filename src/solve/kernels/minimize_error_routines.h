// Conjugate gradients for one column of the inverse Hessian, among the unknowns that no bound holds.

ROUTINE(mark_unbound, double *is_free; const double *point, *gradient, *lower, *upper) {
  const double bound = a.gradient[i] > 0 ? a.lower[i] : a.upper[i];
  a.is_free[i] = one_if(a.lower[i] < a.upper[i] && (a.gradient[i] == 0 || a.point[i] != bound));
}

SUMMING(advance_column, double *column, *remainder; const double *direction, *image, *is_free; double length) {
  const double remainder = a.is_free[i] > 0 ? a.remainder[i] - a.length * a.image[i] : 0;
  a.column[i] += a.length * a.direction[i];
  a.remainder[i] = remainder;
  return one_sum(remainder * remainder);
}

ROUTINE(turn_to_remainder, double *direction; const double *remainder; double share) {
  a.direction[i] = a.remainder[i] + a.share * a.direction[i];
}
