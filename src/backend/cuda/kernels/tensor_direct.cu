// A block that tensor cores could not be trusted with: the same tiles, unpacked and with all terms as written.
namespace K(sweep) {
struct Unpacked {
  Four left[4 * STEPS][$task_rows], right[4 * STEPS][TILE + 1];
#if $has_lanes
  Four lanes[TILE][TILE / 4 + 1];
#endif
};

// Zero past the last term.
template <bool IS_RIGHT> FUNCTION Four padded_four(const Arguments &a, whole line, int term) {
  Four four = inner_four<IS_RIGHT>(a, line, term);
  UNROLLED for (int n = 0; n < 4; n++) four.values[n] = term + n < $high - $low ? four.values[n] : 0;
  return four;
}

// The columns of four neighbouring threads lie side by side.
FUNCTION int place_of_column(int column) { return column % 4 * 16 + column / 4; }

FUNCTION void find_inner_sums(const Arguments &a, const Unpacked &unpacked, Fragment &sums) {
  COLD_LOOP for (int run = 0; run < 4 * STEPS; run++) {
    const Four left[2] = {unpacked.left[run][own_row(0)], unpacked.left[run][own_row(1)]};
    UNROLLED for (int column = 0; column < 16; column++) {
      const Four right = unpacked.right[run][place_of_column(four_at(column / 4) + column % 4)];
      UNROLLED for (int k = 0; k < 4; k++) UNROLLED for (int half = 0; half < 2; half++)
          sums[place_in_fragment(column / 4, half, column % 4)] +=
          inner_step(a, left[half].values[k], right.values[k]);
    }
  }
}

#if $has_lanes
// Returns whether the sums of the warp are finite. The quick form is a plain product.
template <bool QUICK>
FUNCTION bool find_wide_sums(const Arguments &a, const Unpacked &unpacked, const Four (&fixed)[4][2],
                             const float *weights, int count, Fragment &sums) {
  UNROLLED for (int n = 0; n < 32; n++) sums[n] = 0;
  COLD_LOOP for (int turn = 0; turn < TILE; turn++) {
    const int member = turn / 16, held = turn % 16;
    const int column = held / 4 * 16 + 4 * member + held % 4;
    if (!QUICK && column >= count) continue;
    float own[2];
    UNROLLED for (int half = 0; half < 2; half++) own[half] =
        __shfl_sync(ALL, weights[place_in_fragment(held / 4, half, held % 4)], member, 4);
    UNROLLED for (int group = 0; group < 4; group++) {
      const Four right = unpacked.lanes[column][four_at(group) / 4];
      UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
        const float r = right.values[n], f = fixed[group][half].values[n];
        sums[at] += QUICK ? own[half] * (SIGN > 0   ? s_sub(f, r)
                                         : SIGN < 0 ? s_sub(r, f)
                                                    : r)
                          : lane_step(a, own[half], r, f);
      }
    }
  }
  float poison = 0;
  UNROLLED for (int n = 0; n < 32; n++) poison += sums[n] * 0;
  return __all_sync(ALL, poison == 0);
}
#endif

FUNCTION void unpack_tile(const Arguments &a, const Block &block, whole first, Unpacked &unpacked) {
  __syncthreads();
  COLD_LOOP for (int n = threadIdx.x; n < TILE * 4 * STEPS; n += THREADS) {
    const int column = n / (4 * STEPS), run = n % (4 * STEPS);
    unpacked.right[run][place_of_column(column)] =
        padded_four<true>(a, s_min_int(first + column, block.high - 1), 4 * run);
  }
#if $has_lanes
  COLD_LOOP for (int n = threadIdx.x; n < TILE * TILE / 4; n += THREADS) unpacked.lanes[n / 16][n % 16] =
      lane_four<true>(a, s_min_int(first + n / 16, block.high - 1), block.first_lane + n % 16 * 4);
#endif
  __syncthreads();
}

COLD_FUNCTION void sweep_directly(const Arguments a, const Block block, Unpacked &unpacked) {
  State<double> states[2];
  COLD_LOOP for (int run = threadIdx.x % 4; run < 4 * STEPS; run += 4)
      UNROLLED for (int half = 0; half < 2; half++)
          unpacked.left[run][own_row(half)] = padded_four<false>(a, block.row(a, half), 4 * run);
#if $has_lanes
  double room[32 + 1];
  Totals totals(room);
  Four fixed[4][2];
  EACH_FOUR fixed[group][half] = lane_four<false>(a, block.row(a, half), block.first_lane + four_at(group));
#endif
  COLD_LOOP for (whole first = block.low; first < block.high; first += TILE) {
    unpack_tile(a, block, first, unpacked);
    Fragment fragment = {};
    find_inner_sums(a, unpacked, fragment);
    // In local memory, so that the code of a term stands only a few times. Those wait for their reads together.
    float spare[32 + 1], *indexed = outside_registers(spare);
    UNROLLED for (int n = 0; n < 32; n++) indexed[n] = fragment[n];
    State<float> of_tile[2];
    COLD_LOOP for (int group = 0; group < 4; group++) {
      float values[2][4][VALUES + 1] = {};
      UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR written_values(
          a, block.row(a, half), s_min_int(first + four_at(group) + n, block.high - 1), indexed[at],
          values[half][n]);
      UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
        const whole column = first + four_at(group) + n;
        if (column < block.high) take_values(a, of_tile[half], values[half][n], column);
        indexed[at] = column < block.high ? values[half][n][PLAIN] : 0;
      }
    }
    UNROLLED for (int half = 0; half < 2; half++) merge(a, states[half], of_tile[half]);
#if $has_lanes
    const int count = (int)s_min_int(TILE, block.high - first);
    Fragment sums;
    if (RARELY(!find_wide_sums<true>(a, unpacked, fixed, indexed, count, sums)))
      find_wide_sums<false>(a, unpacked, fixed, indexed, count, sums);
    totals.add(sums, (int)((first - block.low) / TILE));
#endif
  }
  finish_states<false>(a, block, states);
#if $has_lanes
  totals.widen();
  store_wide_sums(a, block, [&](int at, int, whole, float) { return (float)totals.wide[at]; });
#endif
}
}
