// A block of 128 rows of sums whose terms hold products; schedule/strategies/nested.c has its loops. The sums
// of an inner product lie in a thread's registers just as the left operands of the outer one have to.
namespace K(pair) {
constexpr int TILE = 64, INNERS = $inner_count, PLAIN = $plain_count, NARROW_TILES = 32;
constexpr int FIRST_PARTS = $first_parts, SECOND_PARTS = $second_parts, KEPT_PARTS = $kept_parts,
              BY_COLUMN = $column_count;
constexpr int FIRST_STAGES = (FIRST_PARTS + PARTS - 1) / PARTS,
              SECOND_STAGES = (SECOND_PARTS + PARTS - 1) / PARTS,
              WIDE_STAGES = $has_wide ? TILE / STAGE_TERMS : 0;
constexpr int TILE_STAGES = FIRST_STAGES + SECOND_STAGES + WIDE_STAGES;
// Whether the cores may go on adding to the totals of the wide sum until those are widened.
constexpr bool ADDS_IN_PLACE = RUN_STAGES * STAGE_TERMS >= NARROW_TILES * TILE;
constexpr float LOWEST = -0x1.fffffep127f;

template <int INNER>
FUNCTION Four inner_left(const Arguments &a, const whole *batch, whole row, whole depth, int count) {
  if (INNER == 0) {
    $first_left;
  }
  $second_left;
}
// The parts of the terms that all rows share.
FUNCTION void column_at(const Arguments &a, const whole *batch, whole column, float *values) { $column_values; }
FUNCTION float key_at(const Arguments &a, const whole *batch, whole row, whole column, const float *inner,
                      const float *values) {
  $key;
}
// The plain terms, and after them the left operand of the wide sum.
FUNCTION void terms_at(const Arguments &a, const whole *batch, whole row, whole column, const float *inner,
                       const float *values, float peak, float *terms) {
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
    if (within < FIRST_STAGES) return {first + tile * FIRST_STAGES + within, sizeof *first};
    if (within < FIRST_STAGES + SECOND_STAGES)
      return {second + tile * SECOND_STAGES + within - FIRST_STAGES, sizeof *first};
    return {wide + tile * WIDE_STAGES + within - FIRST_STAGES - SECOND_STAGES, sizeof *wide};
  }
};

template <int INNER>
FUNCTION Operands make_left(const Arguments &a, const Block &block, const Rows &rows, int part) {
  constexpr bool IS_WHOLE = INNER ? $second_is_whole : $first_is_whole;
  const whole low = INNER ? $second_low : $first_low;
  const int end = (int)((INNER ? $second_high : $first_high) - low), first = term_of(0, part),
            term = IS_WHOLE ? first : min(first, end - 1);
  Four made[2];
  UNROLLED for (int half = 0; half < 2; half++) {
    made[half] =
        inner_left<INNER>(a, block.batch, rows.rows[half], low + term, IS_WHOLE ? 4 : min(4, end - term));
    UNROLLED for (int n = 0; n < 4; n++) if (!IS_WHOLE && first + n >= end) made[half].values[n] = 0;
  }
  return as_operands(made);
}

// What a block keeps in shared memory, beside its panels: the left operands of the inner products, as many as
// have room, and each warp's values of the columns of a tile.
struct Kept {
  static constexpr int FOURS = sizeof(Operands) / sizeof(Four);
  Four *lefts;
  float *columns;

  __device__ __forceinline__ Kept(const Arguments &a, const Block &block, const Rows &rows, Four *memory)
      : lefts(memory + threadIdx.x),
        columns((float *)(memory + KEPT_PARTS * FOURS * THREADS) + threadIdx.x / 32 * BY_COLUMN * TILE) {
    _Pragma("unroll 4") for (int part = 0; part < min(KEPT_PARTS, FIRST_PARTS); part++)
        keep(part, make_left<0>(a, block, rows, part));
    _Pragma("unroll 4") for (int part = FIRST_PARTS; part < KEPT_PARTS; part++)
        keep(part, make_left<1>(a, block, rows, part - FIRST_PARTS));
  }
  __device__ __forceinline__ void keep(int part, const Operands &operands) {
    UNROLLED for (int n = 0; n < FOURS; n++) lefts[(part * FOURS + n) * THREADS] = operands.fours[n];
  }

  template <int INNER>
  __device__ __forceinline__ Operands left(const Arguments &a, const Block &block, const Rows &rows,
                                           int part) const {
    const int place = INNER * FIRST_PARTS + part;
    if (KEPT_PARTS < FIRST_PARTS + SECOND_PARTS && place >= KEPT_PARTS)
      return make_left<INNER>(a, block, rows, part);
    Operands operands;
    UNROLLED for (int n = 0; n < FOURS; n++) operands.fours[n] = lefts[(place * FOURS + n) * THREADS];
    return operands;
  }
};

// Each lane reads for two columns of a tile, while the inner products run.
struct Columns {
  float values[2][BY_COLUMN + 1];

  __device__ __forceinline__ Columns(const Arguments &a, const Block &block, const Rows &rows, int tile) {
    UNROLLED for (int n = 0; n < 2; n++) column_at(
        a, block.batch, block.low + min(tile * TILE + 32 * n + (int)threadIdx.x % 32, rows.end - 1), values[n]);
  }
  __device__ __forceinline__ void share(const Kept &kept) const {
    UNROLLED for (int n = 0; n < 2; n++) UNROLLED for (int which = 0; which < BY_COLUMN; which++)
        kept.columns[which * TILE + 32 * n + threadIdx.x % 32] = values[n][which];
    if (BY_COLUMN) __syncwarp();
  }
};

template <int INNER>
FUNCTION void multiply_inner(const Arguments &a, const Block &block, const Rows &rows, const Kept &kept,
                             Pipeline<Stream> &pipeline, float (&totals)[TILE / 2]) {
  constexpr int STAGES = INNER ? SECOND_STAGES : FIRST_STAGES, ALL_PARTS = INNER ? SECOND_PARTS : FIRST_PARTS;
  float sums[TILE / 2] = {};
  _Pragma("unroll 4") for (int own = 0; own < STAGES; own++) {
    Fragments fragments[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++) {
      // A branch between products would make them run one by one.
      if (STAGES <= 4 && own * PARTS + part >= ALL_PARTS) break;
      const bool is_spare = ALL_PARTS % PARTS && own * PARTS + part >= ALL_PARTS;
      fragments[part].put(is_spare ? Operands{} : kept.left<INNER>(a, block, rows, own * PARTS + part));
      if (part == 0) pipeline.await();
      pipeline.multiply<TILE, INNER ? $second_is_turned : $first_is_turned>(sums, fragments[part], part,
                                                                            part || own % RUN_STAGES);
    }
    await_sums(sums);
    pipeline.release();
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
  template <bool TAKES_ALL>
  __device__ __forceinline__ float take(const Arguments &a, const Block &block, const Rows &rows,
                                        const Kept &kept, int half, int tile,
                                        float (&products)[INNERS][TILE / 2]) {
    float inner[TILE / 16][4][INNERS], values[TILE / 16][4][BY_COLUMN + 1], decay = 1, sums[PLAIN + 1] = {};
    const int first = tile * TILE + threadIdx.x % 4 * 4;
    const auto takes = [&](int term) { return TAKES_ALL || rows.takes(half, term); };
    const auto column = [&](int term) { return block.low + (TAKES_ALL ? term : min(term, rows.end - 1)); };
    EACH_COLUMN {
      UNROLLED for (int which = 0; which < INNERS; which++) {
        inner[group][n][which] = products[which][sum_at(half, group, n)] * UNSCALE;
        poison = fmaf(inner[group][n][which], 0, poison);
      }
      UNROLLED for (int which = 0; which < BY_COLUMN; which++) values[group][n][which] =
          ((const Four *)kept.columns)[(which * TILE + 16 * group) / 4 + threadIdx.x % 4].values[n];
    }
    if ($has_key) {
      float most = peak;
      EACH_COLUMN {
        const int term = first + 16 * group + n;
        const float key =
            key_at(a, block.batch, rows.rows[half], column(term), inner[group][n], values[group][n]);
        if (takes(term)) most = PLAIN ? fmaxf(most, key) : s_max(most, key);
      }
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) most = s_max(most, exchange(most, apart));
      decay = s_exp2((peak - most) * 1.44269504f);
      peak = most;
    }
    EACH_COLUMN {
      const int term = first + 16 * group + n;
      float terms[PLAIN + 1] = {};
      terms_at(a, block.batch, rows.rows[half], column(term), inner[group][n], values[group][n], peak, terms);
      UNROLLED for (int plain = 0; plain < PLAIN; plain++) sums[plain] += takes(term) ? terms[plain] : 0;
      products[0][sum_at(half, group, n)] = takes(term) ? terms[PLAIN] : 0;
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
      // Each result is reached only through those before it, so that they share what they have in common.
      UNROLLED for (int own = 0; $has_wide && own < COLUMNS / 4; own++) {
        const int column = own / 4 * 16 + threadIdx.x % 4 * 4 + own % 4;
        if (column >= block.columns) break;
        finish(a, block.batch, row, block.side + column, peak, results, wide[sum_at(half, own / 4, own % 4)] * UNSCALE);
      }
    }
    __syncwarp();
  }
};
#undef EACH_COLUMN

FUNCTION void multiply_wide(Pipeline<Stream> &pipeline, const float (&left)[TILE / 2], float (&sums)[SUMS]) {
  UNROLLED for (int own = 0; own < WIDE_STAGES; own++) {
    if (own && pipeline.stage == pipeline.stages) break;
    Fragments fragments[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++) {
      Four made[2];
      UNROLLED for (int half = 0; half < 2; half++) UNROLLED for (int n = 0; n < 4; n++) made[half].values[n] =
          left[sum_at(half, PARTS * own + part, n)];
      fragments[part].put(as_operands(made));
      if (part == 0) pipeline.await();
      pipeline.multiply<COLUMNS, false>(sums, fragments[part], part, ADDS_IN_PLACE || part || own);
    }
    await_sums(sums);
    pipeline.release();
  }
}
}

extern "C" __global__ void __launch_bounds__(256, $resident_blocks) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  if (is_spare(a)) return;
  const Block block = find_block(a);
  const Rows rows(a, block);
  const int tiles = (rows.end + TILE - 1) / TILE;
  const int stages =
      tiles * (FIRST_STAGES + SECOND_STAGES) + $has_wide * ((rows.end + STAGE_TERMS - 1) / STAGE_TERMS);
  Pipeline<Stream> pipeline(memory, Stream(a, block), stages);
  const Kept kept(a, block, rows, (Four *)(memory + $pipeline_bytes));
  Row own[2];
  float totals[SUMS] = {};
#if $has_wide_totals
  double room[SUMS + 1], *wide_totals = outside_registers(room);
  float wide_decay[2] = {1, 1};
  UNROLLED for (int n = 0; n < SUMS; n++) wide_totals[n] = 0;
#endif
  COLD_LOOP for (int tile = 0; tile < tiles; tile++) {
    float products[INNERS][TILE / 2], decay[2], sums[SUMS];
    const Columns columns(a, block, rows, tile);
    multiply_inner<0>(a, block, rows, kept, pipeline, products[0]);
    if (INNERS > 1) multiply_inner<1>(a, block, rows, kept, pipeline, products[INNERS - 1]);
    columns.share(kept);
    if (rows.take_all(tile * TILE, TILE))
      UNROLLED for (int half = 0; half < 2; half++) decay[half] =
          own[half].take<true>(a, block, rows, kept, half, tile, products);
    else
      UNROLLED for (int half = 0; half < 2; half++) decay[half] =
          own[half].take<false>(a, block, rows, kept, half, tile, products);
    if (BY_COLUMN) __syncwarp();
    if (ADDS_IN_PLACE) {
      UNROLLED for (int n = 0; n < SUMS; n++) totals[n] *= decay[n / 2 % 2];
      multiply_wide(pipeline, products[0], totals);
    } else {
      multiply_wide(pipeline, products[0], sums);
      UNROLLED for (int n = 0; $has_wide && n < SUMS; n++) totals[n] = totals[n] * decay[n / 2 % 2] + sums[n];
    }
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
