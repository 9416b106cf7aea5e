// A block packs one tile of columns, for one chunk of the lanes. Past the end it repeats the last column.
extern "C" __global__ void __launch_bounds__(256) K(kernel)(const K(Arguments) given) {
  using namespace K(sweep);
  const Arguments a(given);
  extern __shared__ __align__(128) char memory[];
  Tile &tile = *(Tile *)memory;
  const int own = threadIdx.x / 4, member = threadIdx.x % 4, place = place_of(own);
  const whole column = s_min_int(a.block % tile_count(a) * TILE + own, $columns - 1);
  const SplitLine split = split_line<true>(a, column);
  UNROLLED for (int run = 0; run < 2 * STEPS; run++) {
    tile.leading[run][place][member] = split.leading[run];
    tile.rest[run][place][member] = split.rest[run];
  }
  if (member == 0) tile.lengths[own / 4].values[own % 4] = split.length;
  if (member == 1) tile.excesses[own / 4].values[own % 4] = split.excess;
#if $column_operand_count
  float operands[$column_operand_count];
  find_column_operands(a, column, operands);
  UNROLLED for (int n = 0; n < $column_operand_count; n++) if (member == 0) tile.operands[n][own / 4]
      .values[own % 4] = operands[n];
#endif
#if $has_lanes
  const whole first_lane = a.block / tile_count(a) * TILE;
  UNROLLED for (int group = 0; group < 4; group++) {
    const Four four = lane_four<true>(a, column, first_lane + four_at(group));
    UNROLLED for (int n = 0; n < 4; n++) {
      const int lane = four_at(group) + n, run = own / 16 * 4 + own % 4;
      float x = four.values[n];
      if (SIGN) x = s_sub(x, lane_centres(a)[s_min_int(first_lane + lane, $lanes - 1)]);
      const float leading = tile.lane_leading[run][place_of(lane)][own % 16 / 4] = leading_part(x);
      tile.lane_rest[run][place_of(lane)][own % 16 / 4] =
          x != 0 && s_abs(x) < LEAST_PLAIN_OPERAND ? NOT_A_NUMBER : x - leading;
#if $difference_sign
      tile.signs[place / 8][place_of(lane)][place % 8] = (unsigned short)as_bfloats(s_sign(x), 0);
#endif
    }
  }
#endif
  __syncthreads();
  Four *packed = (Four *)(tiles_of(a) + a.block);
  for (int n = threadIdx.x; n < sizeof(Tile) / sizeof(Four); n += 256) packed[n] = ((const Four *)memory)[n];
}
