// A block of 128 rows of sums whose terms hold products; schedule/strategies/nested.c has its loops. The sums
// of an inner product lie in a thread's registers just as the left operands of the outer one have to.
namespace K(pair) {
constexpr int TILE = 64, INNERS = $inner_count, PLAIN = $plain_count, NARROW_TILES = 32;
constexpr int FIRST_STAGES = $first_stages, SECOND_STAGES = $second_stages,
              WIDE_STAGES = $has_wide ? TILE / STAGE_TERMS : 0;
constexpr int TILE_STAGES = FIRST_STAGES + SECOND_STAGES + WIDE_STAGES;
constexpr float LOWEST = -0x1.fffffep127f, UNSCALE = 1 / SPLIT_SCALE / SPLIT_SCALE;

template <int INNER>
FUNCTION Four inner_left(const Arguments &a, const whole *batch, whole row, whole depth, int count) {
  if (INNER == 0) {
    $first_left;
  }
  $second_left;
}
FUNCTION float key_at(const Arguments &a, const whole *batch, whole row, whole column, const float *inner) {
  $key;
}
// The plain terms, and after them the left operand of the wide sum.
FUNCTION void terms_at(const Arguments &a, const whole *batch, whole row, whole column, const float *inner,
                       float peak, float *terms) {
  $terms;
}
FUNCTION void finish_row(const Arguments &a, const whole *batch, whole row, float peak, const float *totals) {
  $row_results;
}
FUNCTION void finish(const Arguments &a, const whole *batch, whole row, whole column, float peak,
                     const float *totals, float wide) {
  $wide_results;
}
// Each of the four threads of a row takes every fourth column.
COLD_FUNCTION void finish_as_written(const Arguments a, const Block block, whole row) {
  const whole *batch = block.batch;
  $row_as_written;
  for (whole column = block.side + threadIdx.x % 4; column < block.side + block.columns; column += 4) {
    $wide_as_written;
  }
}

// The panels in the order of their use: for each tile, those of the inner products and then those of the wide
// sum.
struct Stream {
  const Panel<TILE> *first, *second;
  const Panel<COLUMNS> *wide;

  __device__ __forceinline__ Stream(const Arguments &a, const Block &block) {
    const whole *batch = block.batch;
    $find_panels;
    const whole tile = (block.low - $box_low) / TILE,
                stages = ($box_high - $box_low + STAGE_TERMS - 1) / STAGE_TERMS;
    first = (const Panel<TILE> *)($first_panels) + tile * FIRST_STAGES;
    second = (const Panel<TILE> *)($second_panels) + tile * SECOND_STAGES;
    wide = (const Panel<COLUMNS> *)($panels) + block.side / COLUMNS * stages + tile * WIDE_STAGES;
  }
  __device__ __forceinline__ Source at(int stage) const {
    const int tile = stage / TILE_STAGES, within = stage % TILE_STAGES;
    if (within < FIRST_STAGES) return {first + tile * FIRST_STAGES + within, Panel<TILE>::USED_BYTES};
    if (within < FIRST_STAGES + SECOND_STAGES)
      return {second + tile * SECOND_STAGES + within - FIRST_STAGES, Panel<TILE>::USED_BYTES};
    return {wide + tile * WIDE_STAGES + within - FIRST_STAGES - SECOND_STAGES, Panel<COLUMNS>::USED_BYTES};
  }
};

template <int INNER>
FUNCTION void multiply_inner(const Arguments &a, const Block &block, const Rows &rows,
                             Pipeline<Stream> &pipeline, int &stage, float (&totals)[TILE / 2]) {
  constexpr int STAGES = INNER ? SECOND_STAGES : FIRST_STAGES;
  constexpr bool IS_WHOLE = INNER ? $second_is_whole : $first_is_whole;
  const whole low = INNER ? $second_low : $first_low;
  const int end = (int)((INNER ? $second_high : $first_high) - low);
  float sums[TILE / 2] = {};
  _Pragma("unroll 4") for (int own = 0; own < STAGES; own++, stage++) {
    Fragments fragments[2];
    UNROLLED for (int part = 0; part < 2; part++) {
      const int first = term_of(own, part), term = IS_WHOLE ? first : min(first, end - 1);
      UNROLLED for (int half = 0; half < 2; half++) {
        const Four made =
            inner_left<INNER>(a, block.batch, rows.rows[half], low + term, IS_WHOLE ? 4 : min(4, end - term));
        UNROLLED for (int n = 0; n < 4; n++) fragments[part].put(
            half, n, IS_WHOLE || first + n < end ? made.values[n] : 0);
      }
      if (part == 0) pipeline.await(stage);
      pipeline.template multiply<TILE, INNER ? $second_is_turned : $first_is_turned>(
          sums, fragments[part], stage, part, part || own % RUN_STAGES);
    }
    await_sums(sums);
    pipeline.release(stage);
    if (own % RUN_STAGES == RUN_STAGES - 1 || own + 1 == STAGES)
      UNROLLED for (int n = 0; n < TILE / 2; n++) totals[n] = own < RUN_STAGES ? sums[n] : totals[n] + sums[n];
  }
}

#define EACH_COLUMN                                                                                            \
  UNROLLED for (int group = 0; group < TILE / 16; group++) UNROLLED for (int n = 0; n < 4; n++)

// What one of a thread's two rows has summed.
struct Row {
  float peak = LOWEST, poison = 0; // the latter is NaN once anything was not finite
  double totals[PLAIN + 1] = {};

  // Leaves the left operands of the wide sum in place of the first product, and returns the factor for the
  // sums so far.
  __device__ __forceinline__ float take(const Arguments &a, const Block &block, const Rows &rows, int half,
                                        int tile, float (&products)[INNERS][TILE / 2]) {
    float inner[TILE / 16][4][INNERS], decay = 1, sums[PLAIN + 1] = {};
    const int first = tile * TILE + threadIdx.x % 4 * 4;
    EACH_COLUMN UNROLLED for (int which = 0; which < INNERS; which++) {
      inner[group][n][which] = products[which][sum_at(half, group, n)] * UNSCALE;
      poison = fmaf(inner[group][n][which], 0, poison);
    }
    if ($has_key) {
      float most = peak;
      EACH_COLUMN {
        const int term = first + 16 * group + n;
        const float key =
            key_at(a, block.batch, rows.rows[half], block.low + min(term, rows.end - 1), inner[group][n]);
        if (rows.takes(half, term)) most = PLAIN ? fmaxf(most, key) : s_max(most, key);
      }
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) most = s_max(most, exchange(most, apart));
      decay = s_exp2((peak - most) * 1.44269504f);
      peak = most;
    }
    EACH_COLUMN {
      const int term = first + 16 * group + n;
      float terms[PLAIN + 1] = {};
      terms_at(a, block.batch, rows.rows[half], block.low + min(term, rows.end - 1), inner[group][n], peak,
               terms);
      UNROLLED for (int plain = 0; plain < PLAIN; plain++) sums[plain] +=
          rows.takes(half, term) ? terms[plain] : 0;
      products[0][sum_at(half, group, n)] = rows.takes(half, term) ? terms[PLAIN] : 0;
    }
    UNROLLED for (int plain = 0; plain < PLAIN; plain++) totals[plain] = totals[plain] * decay + sums[plain];
    return decay;
  }

  __device__ __forceinline__ void store(const Arguments &a, const Block &block, int half,
                                        const float (&wide)[SUMS]) {
    float results[PLAIN + 1];
    if ($has_key) poison = peak == LOWEST ? NOT_A_NUMBER : fmaf(peak, 0, poison);
    UNROLLED for (int plain = 0; plain < PLAIN; plain++) {
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) totals[plain] += exchange(totals[plain], apart);
      results[plain] = (float)totals[plain];
      poison = fmaf(results[plain], 0, poison);
    }
    UNROLLED for (int group = 0; group < COLUMNS / 16; group++) UNROLLED for (int n = 0; n < 4; n++) poison =
        fmaf(wide[sum_at(half, group, n)], 0, poison);
    UNROLLED for (int apart = 1; apart < 4; apart *= 2) poison += exchange(poison, apart);
    const whole row = block.top + row_in_block(half);
    if (row_in_block(half) < block.rows && RARELY(poison != 0)) finish_as_written(a, block, row);
    if (row_in_block(half) < block.rows && poison == 0) {
      if (threadIdx.x % 4 == 0) finish_row(a, block.batch, row, peak, results);
      UNROLLED for (int group = 0; $has_wide && group < COLUMNS / 16; group++)
          UNROLLED for (int n = 0; n < 4; n++) {
        const int column = 16 * group + threadIdx.x % 4 * 4 + n;
        if (column < block.columns)
          finish(a, block.batch, row, block.side + column, peak, results,
                 wide[sum_at(half, group, n)] * UNSCALE);
      }
    }
    __syncwarp();
  }
};
#undef EACH_COLUMN

FUNCTION void multiply_wide(Pipeline<Stream> &pipeline, int &stage, const float (&left)[TILE / 2],
                            float (&sums)[SUMS]) {
  UNROLLED for (int own = 0; own < WIDE_STAGES; own++) {
    if (stage == pipeline.stages) break;
    Fragments fragments[2];
    UNROLLED for (int part = 0; part < 2; part++) {
      UNROLLED for (int half = 0; half < 2; half++) UNROLLED for (int n = 0; n < 4; n++) fragments[part].put(
          half, n, left[sum_at(half, 2 * own + part, n)]);
      if (part == 0) pipeline.await(stage);
      pipeline.template multiply<COLUMNS, false>(sums, fragments[part], stage, part, part || own);
    }
    await_sums(sums);
    pipeline.release(stage++);
  }
}
}

extern "C" __global__ void __launch_bounds__(256, 1) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  if (is_spare(a)) return;
  const Block block = find_block(a);
  const Rows rows(a, block);
  const int tiles = (rows.end + TILE - 1) / TILE;
  const int stages =
      tiles * (FIRST_STAGES + SECOND_STAGES) + $has_wide * ((rows.end + STAGE_TERMS - 1) / STAGE_TERMS);
  Pipeline<Stream> pipeline(memory, Stream(a, block), stages);
  Row own[2];
  float totals[SUMS] = {};
#if $has_wide_totals
  double room[SUMS + 1], *wide_totals = outside_registers(room);
  float wide_decay[2] = {1, 1};
  UNROLLED for (int n = 0; n < SUMS; n++) wide_totals[n] = 0;
#endif
  int stage = 0;
  COLD_LOOP for (int tile = 0; tile < tiles; tile++) {
    float products[INNERS][TILE / 2], decay[2], sums[SUMS] = {};
    multiply_inner<0>(a, block, rows, pipeline, stage, products[0]);
    if (INNERS > 1) multiply_inner<1>(a, block, rows, pipeline, stage, products[INNERS - 1]);
    UNROLLED for (int half = 0; half < 2; half++) decay[half] =
        own[half].take(a, block, rows, half, tile, products);
    multiply_wide(pipeline, stage, products[0], sums);
    UNROLLED for (int n = 0; n < SUMS; n++) totals[n] = totals[n] * decay[n / 2 % 2] + sums[n];
#if $has_wide_totals
    UNROLLED for (int half = 0; half < 2; half++) wide_decay[half] *= decay[half];
    if ((tile + 1) % NARROW_TILES == 0 || tile + 1 == tiles) {
      UNROLLED for (int n = 0; n < SUMS; n++) {
        wide_totals[n] = wide_totals[n] * wide_decay[n / 2 % 2] + totals[n];
        totals[n] = tile + 1 == tiles ? (float)wide_totals[n] : 0;
      }
      wide_decay[0] = wide_decay[1] = 1;
    }
#endif
  }
  UNROLLED for (int half = 0; half < 2; half++) own[half].store(a, block, half, totals);
}
