// Plain operations on vectors.

ROUTINE(widen_elements, double *to; const float *from) { a.to[i] = a.from[i]; }
ROUTINE(narrow_elements, float *to; const double *from) { a.to[i] = (float)a.from[i]; }
ROUTINE(multiply_elements, double *to; const double *left, *right) { a.to[i] = a.left[i] * a.right[i]; }
ROUTINE(add_elements, double *to; const double *from; double factor) { a.to[i] += a.factor * a.from[i]; }
ROUTINE(unit_elements, double *to; int64_t position) { a.to[i] = one_if(i == a.position); }
ROUTINE(noise_elements, double *to; uint64_t seed) { a.to[i] = noise_at(a.seed + (uint64_t)i); }
ROUTINE(square_elements, double *to; const double *from; double factor) {
  a.to[i] += a.factor * a.from[i] * a.from[i];
}
SUMMING(dot_elements, const double *left, *right) { return one_sum(a.left[i] * a.right[i]); }

ROUTINE(add_parts, double *to; const double *parts; int64_t part_count) {
  double total = 0;
  for (int64_t part = 0; part < a.part_count; part++) total += a.parts[part * a.head.count + i];
  a.to[i] = total;
}
