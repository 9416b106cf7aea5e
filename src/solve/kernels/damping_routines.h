// Damping with one scale for all unknowns.

// A large column still gets the damping that a singular matrix needs.
ROUTINE(even_out_scales, double *even; const double *squares; double least_share) {
  a.even[i] = at_least(at_most(a.least_share * a.squares[i], 1e300), 1);
}

SUMMING(measure_step, const double *step, *scales) {
  return sums_of(a.scales[i] * a.step[i] * a.step[i], a.step[i] * a.step[i], 0, 0);
}
