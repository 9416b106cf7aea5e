// A block whose points lie in clusters: the same products on the float64 tensor cores, which have the digits
// for that.
namespace K(sweep) {
// Of the parts that cancel, a distance and a wide sum must keep these shares.
// A distance is held against its row's norm alone: the column's is at most twice the sum of the two.
constexpr double LEAST_DISTANCE = 0x1p-22, LEAST_WIDE_SUM = 0x1p-30;
constexpr int WIDE_TILES = $wide_tiles;

// Two neighbouring terms for each line, and each of its four threads.
typedef double2 Pairs[TILE][4];
struct WideTile {
  Pairs right[2 * STEPS];
  double starts[TILE]; // minus half the norms
  Four operands[$column_operand_count + 1][TILE / 4];
#if $has_lanes
  Pairs lanes[TILE / 8];
#endif
};
struct Widened {
  Four left[4 * STEPS][$task_rows + 2];
  double centres[16 * STEPS], lane_centres[TILE];
  WideTile tiles[WIDE_TILES];
};

static_assert(sizeof(Widened) <= $shared_bytes, "shared memory is too small");

FUNCTION void add_wide_products(double (&sums)[32], const double (&left)[2][4], const Pairs *right, int lines) {
  UNROLLED for (int eight = 0; eight < 8; eight++) {
    if (eight % 2 == 0 && eight >= 4 && 8 * eight >= lines) break;
    const int line = 8 * eight + threadIdx.x % 32 / 4;
    add_wide_product(sums + 4 * eight, left, right[0][line][threadIdx.x % 4], right[1][line][threadIdx.x % 4]);
  }
}

// Adds their squares to the norm.
FUNCTION void centre_four(const Widened &widened, int step, const Four &four, double (&centred)[4],
                          double &norm) {
  UNROLLED for (int n = 0; n < 4; n++) {
    centred[n] = SQUARES ? s_sub((double)four.values[n], widened.centres[four_at(step) + n]) : four.values[n];
    norm += centred[n] * centred[n];
  }
}

FUNCTION void widen_rows(const Arguments &a, const Block &block, Widened &widened, double (&norms)[2]) {
  if (threadIdx.x < 16 * STEPS)
    widened.centres[threadIdx.x] = SQUARES && threadIdx.x < $high - $low ? inner_centres(a)[threadIdx.x] : 0;
  if (threadIdx.x < TILE)
    widened.lane_centres[threadIdx.x] =
        SIGN ? lane_centres(a)[s_min_int(block.first_lane + threadIdx.x, $lanes - 1)] : 0;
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

// Four threads take each column.
FUNCTION void widen_tile(const Arguments &a, const Block &block, whole first, const Widened &widened,
                         WideTile &tile) {
  if (threadIdx.x >= 4 * TILE) return;
  const int column = threadIdx.x / 4, own = threadIdx.x % 4;
  const whole line = s_min_int(first + column, block.high - 1);
  Four fours[STEPS];
  UNROLLED for (int step = 0; step < STEPS; step++) fours[step] = padded_four<true>(a, line, four_at(step));
#if $has_lanes
  Four lanes[4];
  UNROLLED for (int group = 0; group < 4; group++) lanes[group] =
      lane_four<true>(a, line, block.first_lane + four_at(group));
#endif
#if $column_operand_count
  if (threadIdx.x < $column_operand_count * TILE / 4)
    tile.operands[threadIdx.x / 16][threadIdx.x % 16] =
        first_tile(a, block)[(first - block.low) / TILE].operands[threadIdx.x / 16][threadIdx.x % 16];
#endif
  double centred[4], norm = 0;
  UNROLLED for (int step = 0; step < STEPS; step++) {
    centre_four(widened, step, fours[step], centred, norm);
    UNROLLED for (int n = 0; n < 2; n++)
        tile.right[2 * step + n][place_of(column)][own] = {centred[2 * n], centred[2 * n + 1]};
  }
  norm = sum_of_line(norm);
  if (own == 0) tile.starts[column] = -0.5 * norm;
#if $has_lanes
  UNROLLED for (int group = 0; group < 4; group++) UNROLLED for (int n = 0; n < 4; n++) {
    const int lane = four_at(group) + n;
    double2 &pair = tile.lanes[column / 16 * 2 + column % 4 / 2][place_of(lane)][column % 16 / 4];
    ((double *)&pair)[column % 2] = s_sub((double)lanes[group].values[n], widened.lane_centres[lane]);
  }
#endif
}

// Returns a bit for each group of the thread's columns that is in doubt.
FUNCTION unsigned find_wide_inner_sums(const Widened &widened, const WideTile &tile, const double (&norms)[2],
                                       Fragment &sums) {
  double products[32];
  EACH_FOUR EACH_IN_FOUR products[at] = SQUARES ? fma(-0.5, norms[half], tile.starts[four_at(group) + n]) : 0;
  UNROLLED for (int step = 0; step < STEPS; step++) {
    double left[2][4], unused = 0;
    UNROLLED for (int half = 0; half < 2; half++)
        centre_four(widened, step, widened.left[four_at(step) / 4][own_row(half)], left[half], unused);
    add_wide_products(products, left, tile.right + 2 * step, TILE);
  }
  const float least[2] = {(float)(LEAST_DISTANCE * norms[0]), (float)(LEAST_DISTANCE * norms[1])};
  unsigned doubts = 0;
  UNROLLED for (int group = 0; group < 4; group++) {
    bool is_sure = true;
    UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
      const float sum = (SQUARES ? -2 : 1) * (float)products[at];
      is_sure &= s_is_finite(sum) & (!SQUARES || sum >= least[half]);
      sums[at] = SQUARES ? s_abs(sum) : sum;
    }
    doubts |= !is_sure << group;
  }
  return doubts;
}

#if $has_lanes
struct WideLanes {
  double sums[32] = {};
  Weights of_rows;

  __device__ __forceinline__ void add(const WideTile &tile, int lanes, const Fragment &weights) {
    UNROLLED for (int group = 0; group < 4; group++) {
      double left[2][4];
      UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
        of_rows.totals[half] += left[half][n] = weights[at];
        of_rows.sizes[half] += s_abs(weights[at]);
      }
      add_wide_products(sums, left, tile.lanes + 2 * group, lanes);
    }
  }

  // Stores the sums, and returns whether they can be trusted.
  __device__ __forceinline__ bool finish(const Arguments &a, const Block &block) {
    double room[32 + 1], *products = outside_registers(room);
    UNROLLED for (int n = 0; n < 32; n++) products[n] = sums[n];
    return of_rows.finish(a, block, products, [](int, double sum, double apart, float size) {
      return fabs(sum) >= LEAST_WIDE_SUM * size * fabs(apart);
    });
  }
};
#endif

// Returns whether the results can be trusted.
COLD_FUNCTION bool sweep_widely(const Arguments a, const Block block, Widened &widened) {
  Rows rows(a, block);
  double norms[2];
  widen_rows(a, block, widened, norms);
#if $has_lanes
  WideLanes lanes;
#endif
  // Half of the warps widen their share of a tile ahead, so that the cores always have work from the others.
  const int tiles = (int)((block.high - block.low + TILE - 1) / TILE),
            ahead = WIDE_TILES > 1 && threadIdx.x / 128 % 2;
  int repairs = 0; // tiles in which the warp has made any
  COLD_LOOP for (int number = -ahead; number < tiles; number++) {
    const bool gives_up = repairs > 2 + number / 4;
    if (((ahead && number >= 0) || WIDE_TILES == 1) && meet_with_any(gives_up, 1, THREADS)) return false;
    const whole first = block.low + (whole)number * TILE;
    if (number + ahead < tiles)
      widen_tile(a, block, first + ahead * TILE, widened, widened.tiles[(number + ahead) % WIDE_TILES]);
    if (number < 0) continue;
    if (!ahead && meet_with_any(gives_up, 1, THREADS)) return false;
    const WideTile &tile = widened.tiles[number % WIDE_TILES];
    rows.read(a, block, first);
    Fragment fragment;
    const unsigned doubts = find_wide_inner_sums(widened, tile, norms, fragment);
    if (RARELY(__any_sync(ALL, doubts))) {
      repairs++;
      Inner::repair_all(a, block, first, doubts, fragment);
    }
    rows.take_in_turns(a, block, tile.operands, first, fragment);
#if $has_lanes
    __syncwarp();
    lanes.add(tile, (int)s_min_int(TILE, $lanes - block.first_lane), fragment);
#endif
  }
  bool trusted = finish_states<true>(a, block, rows.states);
#if $has_lanes
  trusted &= lanes.finish(a, block);
#endif
  return trusted;
}
}
