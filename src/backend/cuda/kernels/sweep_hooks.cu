// The formula's share of a sweep: the values of one pair, in their quick form and as written.
namespace K(sweep) {
typedef K(Arguments) Arguments;
constexpr int PLAIN = $plain_count, VALUES = PLAIN + $weight_count;

#if $is_on_tensor_cores
// Their sums are not exact, so these need not be rounded exactly either.
FUNCTION float s_sqrt(float x) { return approximate_root(x); }
FUNCTION float s_reciprocal(float x) { return approximate_reciprocal(x); }
#endif

FUNCTION void find_row_operands(const Arguments &a, whole row, real *values) { $row_operands; }
FUNCTION void find_column_operands(const Arguments &a, whole column, real *values) { $column_operands; }
FUNCTION void quick_values(const Arguments &a, whole row, whole column, const real *row_operands,
                           const real *column_operands, real inner, const real *given, real *values) {
  $quick_values;
}
FUNCTION void written_values(const Arguments &a, whole row, whole column, real inner, real *values) {
  $written_values;
}
}
