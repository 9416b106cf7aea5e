// A block finds one coordinate of a centre: the median over a sample of the columns, which outliers do not
// move.
extern "C" __global__ void __launch_bounds__(256) K(kernel)(const K(Arguments) given) {
  using namespace K(sweep);
  const Arguments a(given);
  __shared__ float samples[256];
  const whole inner_count = SQUARES ? $high - $low : 0, at = a.block, column = threadIdx.x * $columns / 256;
  const Four four =
      at < inner_count ? inner_right(a, column, $low + at, 1) : lane_right(a, column, at - inner_count, 1);
  const float own = samples[threadIdx.x] = s_is_finite(four.values[0]) ? four.values[0] : 0;
  __syncthreads();
  int rank = 0;
  HOT_LOOP(8) for (int n = 0; n < 256; n++) rank += samples[n] < own || (samples[n] == own && n < threadIdx.x);
  if (rank == 128) *(at < inner_count ? inner_centres(a) + at : lane_centres(a) + at - inner_count) = own;
}
