// A block whose points lie in clusters: the same products on the float64 tensor cores, which have the digits for
// that. The terms around them are as written.
namespace K(sweep) {
// Of the parts that cancel, a distance and a wide sum must keep these shares.
constexpr double LEAST_DISTANCE = 0x1p-24, LEAST_WIDE_SUM = 0x1p-30;

// Two neighbouring terms for each line, and each of its four threads.
typedef double2 Pairs[TILE][4];
struct Widened {
  Four left[4 * STEPS][$task_rows + 2];
  Pairs right[2 * STEPS];
  double centres[16 * STEPS], norms[TILE];
#if $has_lanes
  Pairs lanes[TILE / 8];
#endif
};

static_assert(sizeof(Widened) <= $shared_bytes, "shared memory is too small");

FUNCTION void add_wide_products(double (&sums)[32], const double (&left)[2][4], const Pairs *right) {
  UNROLLED for (int eight = 0; eight < 8; eight++) {
    const int line = 8 * eight + threadIdx.x % 32 / 4;
    add_wide_product(sums + 4 * eight, left, right[0][line][threadIdx.x % 4], right[1][line][threadIdx.x % 4]);
  }
}

// Adds their squares to the norm.
FUNCTION void centre_four(const Widened &widened, int step, const Four &four, double (&centred)[4], double &norm) {
  UNROLLED for (int n = 0; n < 4; n++) {
    centred[n] = SQUARES ? s_sub((double)four.values[n], widened.centres[four_at(step) + n]) : four.values[n];
    norm += centred[n] * centred[n];
  }
}

FUNCTION void widen_rows(const Arguments &a, const Block &block, Widened &widened, double (&norms)[2]) {
  if (threadIdx.x < 16 * STEPS)
    widened.centres[threadIdx.x] = SQUARES && threadIdx.x < $high - $low ? inner_centres(a)[threadIdx.x] : 0;
  __syncthreads();
  UNROLLED for (int half = 0; half < 2; half++) {
    double centred[4], norm = 0;
    COLD_LOOP for (int step = 0; step < STEPS; step++) {
      const Four four = padded_four<false>(a, block.row(a, half), four_at(step));
      widened.left[four_at(step) / 4][own_row(half)] = four;
      centre_four(widened, step, four, centred, norm);
    }
    norms[half] = sum_of_line(norm);
  }
}

// The first threads take the terms of the columns, and the last ones their lanes.
FUNCTION void widen_tile(const Arguments &a, const Block &block, whole first, Widened &widened) {
  const int column = threadIdx.x % (4 * TILE) / 4, own = threadIdx.x % 4;
  const whole line = s_min_int(first + column, block.high - 1);
  if (threadIdx.x < 4 * TILE) {
    double centred[4], norm = 0;
    UNROLLED for (int step = 0; step < STEPS; step++) {
      centre_four(widened, step, padded_four<true>(a, line, four_at(step)), centred, norm);
      UNROLLED for (int n = 0; n < 2; n++) widened.right[2 * step + n][place_of(column)][own] = {centred[2 * n], centred[2 * n + 1]};
    }
    norm = sum_of_line(norm);
    if (own == 0) widened.norms[column] = norm;
  }
#if $has_lanes
  UNROLLED for (int group = 0; group < 4; group++) {
    const whole lane = block.first_lane + four_at(group);
    const Four four = lane_four<true>(a, line, lane);
    UNROLLED for (int n = 0; n < 4; n++) {
      const double centre = SIGN ? lane_centres(a)[s_min_int(lane + n, $lanes - 1)] : 0;
      double2 &pair = widened.lanes[column / 16 * 2 + column % 4 / 2][place_of(four_at(group) + n)][column % 16 / 4];
      ((double *)&pair)[column % 2] = s_sub((double)four.values[n], centre);
    }
  }
#endif
}

// Returns a bit for each group of the thread's columns that is in doubt.
FUNCTION unsigned find_wide_inner_sums(const Widened &widened, const double (&norms)[2], float *sums) {
  double products[32] = {};
  COLD_LOOP for (int step = 0; step < STEPS; step++) {
    double left[2][4], unused = 0;
    UNROLLED for (int half = 0; half < 2; half++)
        centre_four(widened, step, widened.left[four_at(step) / 4][own_row(half)], left[half], unused);
    add_wide_products(products, left, widened.right + 2 * step);
  }
  unsigned doubts = 0;
  EACH_FOUR EACH_IN_FOUR {
    const double both = norms[half] + widened.norms[four_at(group) + n], sum = SQUARES ? fma(-2.0, products[at], both) : products[at];
    const float rounded = sums[at] = (float)sum;
    if (!s_is_finite(rounded) || (SQUARES && sum < LEAST_DISTANCE * both)) doubts |= 1 << group;
  }
  return doubts;
}

#if $has_lanes
struct WideLanes {
  double sums[32] = {}, weight[2] = {};
  float weight_size[2] = {};

  __device__ __forceinline__ void add(const Widened &widened, const float *weights) {
    COLD_LOOP for (int group = 0; group < 4; group++) {
      double left[2][4];
      UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
        weight[half] += left[half][n] = weights[at];
        weight_size[half] += s_abs(weights[at]);
      }
      add_wide_products(sums, left, widened.lanes + 2 * group);
    }
  }

  // Stores the sums, and returns whether they can be trusted.
  __device__ __forceinline__ bool finish(const Arguments &a, const Block &block) {
    bool trusted = true;
    double sizes[2];
    UNROLLED for (int half = 0; half < 2; half++) weight[half] = sum_of_line(weight[half]), sizes[half] = sum_of_line(weight_size[half]);
    EACH_FOUR {
      const whole lane = block.first_lane + four_at(group), row = block.row(a, half);
      if (lane >= $lanes || !block.has_row(a, half)) continue;
      const int count = (int)s_min_int(4, $lanes - lane);
      Four results = lane_four<false>(a, row, lane);
      EACH_IN_FOUR {
        const double apart = SIGN ? (double)results.values[n] - lane_centres(a)[lane + min(n, count - 1)] : 0;
        const double total = SIGN ? SIGN * (apart * weight[half] - sums[at]) : sums[at];
        trusted &= s_is_finite(results.values[n] = (float)total) && fabs(total) >= LEAST_WIDE_SUM * sizes[half] * fabs(apart);
      }
      store_lanes(a, block.part, row, lane, count, results);
    }
    return trusted;
  }
};
#endif

// Returns whether the results can be trusted.
COLD_FUNCTION bool sweep_widely(const Arguments a, Widened &widened) {
  const Block block(a);
  State<double> states[2];
  double norms[2];
  widen_rows(a, block, widened, norms);
#if $has_lanes
  WideLanes lanes;
#endif
  int repairs = 0; // tiles in which the warp has made any
  COLD_LOOP for (whole first = block.low; first < block.high; first += TILE) {
    if (__syncthreads_or(repairs > 2 + (first - block.low) / TILE / 4)) return false;
    widen_tile(a, block, first, widened);
    __syncthreads();
    float spare[32 + 1], *indexed = outside_registers(spare);
    unsigned doubts = find_wide_inner_sums(widened, norms, indexed);
    repairs += __any_sync(ALL, doubts);
    for (; doubts; doubts &= doubts - 1) Inner::repair(a, block, first, __ffs(doubts) - 1, indexed);
    weigh_as_written(a, block, first, indexed, states);
    __syncwarp();
#if $has_lanes
    lanes.add(widened, indexed);
#endif
  }
  finish_states<false>(a, block, states);
#if $has_lanes
  return lanes.finish(a, block);
#else
  return true;
#endif
}
}
