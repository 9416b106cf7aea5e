// The formula's share of a sweep: the values of one pair, in their quick form and as written.
namespace K(sweep) {
constexpr int PLAIN = $plain_count, VALUES = PLAIN + $weight_count;

// With the value of the batch that the block has, and the number of the block among those for that value.
struct Arguments : K(Arguments) {
  whole batch[$batch_rank];
  unsigned batch_number = 0, block = blockIdx.x;

  __device__ __forceinline__ explicit Arguments(const K(Arguments) & a) : K(Arguments)(a) {
    if ($batch_rank > 1) batch_number = block / (unsigned)$own_blocks, block %= (unsigned)$own_blocks;
    $find_batch;
  }
};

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
