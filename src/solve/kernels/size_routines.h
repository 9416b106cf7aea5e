// What a move has done to the residuals.

SUMMING(squared_changes, const double *before, *after, *weights) {
  const double change = (a.weights ? a.weights[i] : 1) * (a.after[i] - a.before[i]);
  return one_sum(change * change);
}
