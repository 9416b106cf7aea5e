// A block packs eight points. Its warps take turns with the terms, and a thread has four of every 16. Past the
// last point, it repeats that.
namespace K(pair) {
constexpr int WARPS = $packing_threads / 32, LINES = $packed_lines;

FUNCTION double sum_of_point(double share, double (&shares)[WARPS][LINES]) {
  share = sum_of_line(share);
  if (threadIdx.x % 4 == 0) shares[threadIdx.x / 32][threadIdx.x % 32 / 4] = share;
  __syncthreads();
  double total = 0;
  UNROLLED for (int warp = 0; warp < WARPS; warp++) total += shares[warp][threadIdx.x % 32 / 4];
  return total;
}
}

extern "C" __global__ void __launch_bounds__($packing_threads) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  __shared__ double shares[2][WARPS][LINES];
  const int stages = (int)(($box_high - $box_low + STAGE_TERMS - 1) / STAGE_TERMS), member = threadIdx.x % 4;
  const unsigned in_batch = (unsigned)(($columns + COLUMNS - 1) / COLUMNS * (COLUMNS / LINES));
  if (blockIdx.x >= in_batch * $batch_count) return;
  const unsigned batch_number = blockIdx.x / in_batch;
  const whole own = (whole)(blockIdx.x % in_batch) * LINES + threadIdx.x % 32 / 4,
              column = s_min_int(own, $columns - 1);
  whole batch[$batch_rank];
  $find_batch;
  $find_panels;
  const Points points($panels, own, stages);
  const int line = own % COLUMNS;
  double squares = 0;
  _Pragma("unroll 2") for (int part = threadIdx.x / 32; part < stages * PARTS; part += WARPS) {
    const Four four = padded_four(a, batch, column, $box_low + 16 * part + 4 * member);
    UNROLLED for (int n = 0; n < 4; n++) squares += (double)four.values[n] * four.values[n];
  }
  squares = sum_of_point(squares, shares[0]);
  const float length = (float)sqrt(squares);
  const float scale = squares == 0 ? 0 : scale_to(DIRECTION_LENGTH, length);
  float square[2] = {};
  _Pragma("unroll 2") for (int part = threadIdx.x / 32; part < stages * PARTS; part += WARPS) {
    const Four four = padded_four(a, batch, column, $box_low + 16 * part + 4 * member);
    auto &parts = points.panels[part / PARTS].parts;
    UNROLLED for (int n = 0; n < 2; n++) {
      const int run = part % PARTS * 2 + n;
      split_direction(four.values[2 * n], four.values[2 * n + 1], scale, parts[0][run][place_of(line)][member],
                      parts[1][run][place_of(line)][member], square);
    }
  }
  const float excess = excess_of(sum_of_point((double)square[0] + square[1], shares[1]));
  if (threadIdx.x >= 32 || member) return;
  points.sizes->lengths[line / 4].values[line % 4] = length;
  points.sizes->excesses[line / 4].values[line % 4] = excess;
}
