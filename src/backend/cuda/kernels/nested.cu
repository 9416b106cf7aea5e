// A block of 128 rows of sums whose terms hold products; schedule/strategies/nested.c has its loops. The sums
// of an inner product lie in a thread's registers just as the left operands of an outer one have to.
namespace K(pair) {
constexpr int NARROW_TILES = 32, SOME_WIDES = WIDES ? WIDES : 1, TILES = INNERS > WIDES ? INNERS : WIDES;
// Whether the cores may go on adding to the totals of a wide sum until those are widened.
constexpr bool ADDS_IN_PLACE = RUN_STAGES * STAGE_TERMS >= NARROW_TILES * TILE;
constexpr float LOWEST = -0x1.fffffep127f;
// With weights of 16 bits, the peak may lag so far behind the keys until the last tile. Most tiles then scale
// no sums.
constexpr bool PEAK_LAGS = ADDS_IN_PLACE && WIDES && PLAIN && $has_key;
constexpr float LAG = 4;

// Each lane reads for two columns of a tile, while the products before it run. A warp then shares them.
struct Columns {
  float *shared, values[2][BY_COLUMN + 1];

  __device__ __forceinline__ Columns(char *memory)
      : shared((float *)memory + threadIdx.x / 32 * BY_COLUMN * TILE) {}
  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, const Rows &rows, int tile) {
    UNROLLED for (int n = 0; n < 2; n++) column_at(
        a, block.batch, block.low + min(tile * TILE + 32 * n + (int)threadIdx.x % 32, rows.end - 1), values[n]);
  }
  __device__ __forceinline__ void share() const {
    if (BY_COLUMN) __syncwarp();
    UNROLLED for (int n = 0; n < 2; n++) UNROLLED for (int which = 0; which < BY_COLUMN; which++)
        shared[which * TILE + 32 * n + threadIdx.x % 32] = values[n][which];
    if (BY_COLUMN) __syncwarp();
  }
  __device__ __forceinline__ float at(int which, int group, int n) const {
    return ((const Four *)shared)[(which * TILE + 16 * group) / 4 + threadIdx.x % 4].values[n];
  }
};

// The tiles of which all rows of the warp take all terms.
struct WholeTiles {
  int first = 0, end;

  __device__ __forceinline__ WholeTiles(const Rows &rows) : end(rows.end / TILE) {
    if (!$is_bounded) return;
    first = (__reduce_max_sync(0xffffffff, max(rows.lows[0], rows.lows[1])) + TILE - 1) / TILE;
    end =
        __reduce_min_sync(0xffffffff, min(rows.lows[0] + rows.counts[0], rows.lows[1] + rows.counts[1])) / TILE;
  }
  __device__ __forceinline__ bool has(int tile) const {
    return ($has_whole_stages && !$is_bounded) || (first <= tile && tile < end);
  }
};

#define EACH_HALF UNROLLED for (int half = 0; half < 2; half++)

template <bool TAKES_ALL, typename Visit>
FUNCTION void each_pair(const Block &block, const Rows &rows, const Columns &columns, int tile,
                        const float (&products)[TILES][TILE / 2], Visit visit) {
  UNROLLED for (int group = 0; group < TILE / 16; group++) UNROLLED for (int n = 0; n < 4; n++) {
    const int term = tile * TILE + threadIdx.x % 4 * 4 + 16 * group + n;
    float values[BY_COLUMN + 1], inner[INNERS];
    UNROLLED for (int which = 0; which < BY_COLUMN; which++) values[which] = columns.at(which, group, n);
    EACH_HALF {
      const int place = sum_at(half, group, n);
      UNROLLED for (int which = 0; which < INNERS; which++) inner[which] = products[which][place] * UNSCALE;
      visit(half, place, block.low + (TAKES_ALL ? term : min(term, rows.end - 1)),
            TAKES_ALL || rows.takes(half, term), inner, values);
    }
  }
}

// A key that is NaN shows in a plain sum, if there is one.
FUNCTION float higher(float a, float b) { return PLAIN ? fmaxf(a, b) : s_max(a, b); }

// What a thread has summed for its two rows.
struct RowSums {
  float peak[2] = {LOWEST, LOWEST}, poison[2] = {}; // the latter is not finite once anything was not
  float most[2] = {-INFINITE, -INFINITE};           // of the thread's own keys
  double totals[2][PLAIN + 1] = {};

  // Leaves the left operands of the wide sums in place of the products, and gives the factors for the sums so
  // far. Returns false if those are 1 in the whole warp.
  template <bool TAKES_ALL>
  __device__ __forceinline__ bool take(const Arguments &a, const Block &block, const Rows &rows,
                                       const Columns &columns, int tile, bool is_last,
                                       float (&products)[TILES][TILE / 2], float (&decay)[2]) {
    // One multiply-add tells of two values. If it overflows, the row only takes longer.
    UNROLLED for (int which = 0; which < INNERS * $watches_inner; which++)
        UNROLLED for (int n = 0; n < TILE / 2; n += 2) poison[n / 2 % 2] =
            fmaf(products[which][n] * UNSCALE, products[which][n + 1] * UNSCALE, poison[n / 2 % 2]);
    float sums[2][PLAIN + 1] = {};
    if (!PEAK_LAGS) most[0] = most[1] = -INFINITE;
    if ($has_key)
      each_pair<TAKES_ALL>(
          block, rows, columns, tile, products,
          [&](int half, int, whole column, bool is_taken, const float *inner, const float *values) {
            const float key = key_at(a, block.batch, rows.rows[half], column, inner, values);
            if (is_taken) most[half] = higher(most[half], key);
          });
    const bool raises = !PEAK_LAGS || is_last ||
                        __any_sync(0xffffffff, fmaxf(most[0] * (float)$key_scale - peak[0],
                                                     most[1] * (float)$key_scale - peak[1]) > LAG);
    decay[0] = decay[1] = 1;
    if ($has_key && raises) EACH_HALF {
        float top = most[half];
        UNROLLED for (int apart = 1; apart < 4; apart *= 2) top = higher(top, exchange(top, apart));
        top = higher(peak[half], top * (float)$key_scale);
        decay[half] = s_exp2((peak[half] - top) * 1.44269504f);
        peak[half] = top;
        UNROLLED for (int plain = 0; plain < PLAIN; plain++) totals[half][plain] *= decay[half];
      }
    each_pair<TAKES_ALL>(
        block, rows, columns, tile, products,
        [&](int half, int place, whole column, bool is_taken, const float *inner, const float *values) {
          float terms[PLAIN + SOME_WIDES];
          terms_at(a, block.batch, rows.rows[half], column, inner, values, peak[half], terms);
          UNROLLED for (int plain = 0; plain < PLAIN; plain++) sums[half][plain] += is_taken ? terms[plain] : 0;
          UNROLLED for (int wide = 0; wide < WIDES; wide++) products[wide][place] =
              is_taken ? terms[PLAIN + wide] : 0;
        });
    EACH_HALF UNROLLED for (int plain = 0; plain < PLAIN; plain++) totals[half][plain] += sums[half][plain];
    return raises;
  }

  __device__ __forceinline__ void store(const Arguments &a, const Block &block, const Rows &rows, int half,
                                        const float (&wides)[SOME_WIDES][SUMS]) {
    float factors[PLAIN + SOME_WIDES], results[PLAIN + 1], doubt = poison[half] * 0;
    Four fours[COLUMNS / 16][SOME_WIDES];
    factors_at(a, block.batch, rows.rows[half], factors);
    if ($has_key) doubt = peak[half] == LOWEST ? NOT_A_NUMBER : fmaf(peak[half], 0, doubt);
    UNROLLED for (int plain = 0; plain < PLAIN; plain++) {
      double total = totals[half][plain];
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) total += exchange(total, apart);
      results[plain] = (float)total * factors[plain];
      doubt = fmaf(results[plain], 0, doubt);
    }
    UNROLLED for (int group = 0; group < COLUMNS / 16; group++)
        UNROLLED for (int wide = 0; wide < WIDES; wide++) UNROLLED for (int n = 0; n < 4; n++) {
      fours[group][wide].values[n] = wides[wide][sum_at(half, group, n)] * UNSCALE * factors[PLAIN + wide];
      doubt = fmaf(fours[group][wide].values[n], 0, doubt);
    }
    UNROLLED for (int apart = 1; apart < 4; apart *= 2) doubt += exchange(doubt, apart);
    const whole row = block.top + row_in_block(half);
    if (row_in_block(half) < block.rows && RARELY(doubt != 0)) finish_as_written(a, block, row);
    if (row_in_block(half) < block.rows && doubt == 0) {
      if (threadIdx.x % 4 == 0) finish_row(a, block.batch, row, peak[half], results);
      // Each result is reached only through those before it, so that they share what they have in common.
      UNROLLED for (int group = 0; WIDES && group < COLUMNS / 16; group++) {
        const int column = 16 * group + threadIdx.x % 4 * 4;
        if (column >= block.columns) break;
        finish(a, block.batch, row, block.side + column, min(4, block.columns - column), peak[half], results,
               fours[group]);
      }
    }
    __syncwarp();
  }
};

FUNCTION void begin_wide_stage(Pipeline<Stream> &pipeline, int wide, int own, const float (&left)[TILE / 2],
                               float (&sums)[SUMS]) {
  Fragments fragments[PARTS];
  UNROLLED for (int part = 0; part < PARTS; part++) {
    Four made[2];
    EACH_HALF UNROLLED for (int n = 0; n < 4; n++) made[half].values[n] =
        left[sum_at(half, PARTS * own + part, n)];
    fragments[part].put(as_operands(made));
#if $borrows_panels
    pipeline.multiply_transposed<TILE>(sums, fragments[part], part,
                                       INNERS - (wide ? $second_lender : $first_lender));
#else
    if (part == 0) pipeline.await();
    pipeline.multiply<COLUMNS, false>(sums, fragments[part], part, ADDS_IN_PLACE || part || own);
    if (part + 1 == PARTS) pipeline.leave();
#endif
  }
}

template <bool WAITS>
FUNCTION void add_wide_terms(Pipeline<Stream> &pipeline, const float (&lefts)[TILES][TILE / 2], bool decays,
                             const float (&decay)[2], float (&totals)[SOME_WIDES][SUMS]) {
  if (ADDS_IN_PLACE) {
    if (decays)
      UNROLLED for (int wide = 0; wide < WIDES; wide++) UNROLLED for (int n = 0; n < SUMS; n++)
          totals[wide][n] *= decay[n / 2 % 2];
    UNROLLED for (int wide = 0; wide < WIDES; wide++)
        begin_wide_stage(pipeline, wide, 0, lefts[wide], totals[wide]);
    if (!WAITS) return;
    UNROLLED for (int wide = 0; wide < WIDES; wide++) await_sums(totals[wide]);
    if (WIDES && !InnerProducts::RELEASES_LATE) pipeline.release(WIDES);
    return;
  }
  UNROLLED for (int wide = 0; wide < WIDES; wide++) {
    float sums[SUMS];
    UNROLLED for (int own = 0; own < WIDE_STAGES; own++) {
      begin_wide_stage(pipeline, wide, own, lefts[wide], sums);
      await_sums(sums);
      pipeline.release(1);
    }
    UNROLLED for (int n = 0; n < SUMS; n++) totals[wide][n] = totals[wide][n] * decay[n / 2 % 2] + sums[n];
  }
}
static_assert(!$borrows_panels ||
                  (ADDS_IN_PLACE && InnerProducts::RELEASES_LATE && SLOTS >= (2 + $runs_ahead) * INNERS),
              "borrowed panels stay until their wide sums are done");
static_assert(!ADDS_IN_PLACE || WIDE_STAGES == 1, "a wide sum that adds in place has one stage in a tile");
}

extern "C" __global__ void __launch_bounds__(256, $resident_blocks) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  if (is_spare(a)) return;
  const Block block = find_block(a);
  const Rows rows(a, block);
  const WholeTiles whole_tiles(rows);
  const int tiles = (rows.end + TILE - 1) / TILE;
  Pipeline<Stream> pipeline(memory, Stream(a, block), tiles * TILE_STAGES);
  Columns columns(memory + $pipeline_bytes + $kept_bytes);
  if (tiles > 0) columns.fetch(a, block, rows, 0);
  const InnerProducts inner(a, block, rows, memory + $pipeline_bytes);
  RowSums own;
  float totals[SOME_WIDES][SUMS] = {};
#if $has_wide_totals
  double room[WIDES * SUMS + 1], *wide_totals = outside_registers(room);
  float wide_decay[2] = {1, 1};
  UNROLLED for (int n = 0; n < WIDES * SUMS; n++) wide_totals[n] = 0;
#endif
  float products[TILES][TILE / 2];
  if ($runs_ahead && tiles > 0) inner.multiply(a, block, rows, pipeline, products);
  COLD_LOOP for (int tile = 0; tile < tiles; tile++) {
    float decay[2];
    if (!$runs_ahead) inner.multiply(a, block, rows, pipeline, products);
    columns.share();
    const bool is_last = tile + 1 == tiles,
               decays = whole_tiles.has(tile)
                            ? own.take<true>(a, block, rows, columns, tile, is_last, products, decay)
                            : own.take<false>(a, block, rows, columns, tile, is_last, products, decay);
    columns.fetch(a, block, rows, tile + 1);
#if $runs_ahead
    // The inner products of the next tile follow at once, so that one wait serves both.
    if (tile + 1 < tiles) {
      add_wide_terms<false>(pipeline, products, decays, decay, totals);
      inner.multiply(a, block, rows, pipeline, products, $borrows_panels ? INNERS : WIDES);
      UNROLLED for (int wide = 0; wide < WIDES; wide++) await_sums(totals[wide]);
      continue;
    }
#endif
    add_wide_terms<true>(pipeline, products, decays, decay, totals);
#if $has_wide_totals
    EACH_HALF wide_decay[half] *= decay[half];
    if ((tile + 1) % NARROW_TILES == 0 || tile + 1 == tiles) {
      UNROLLED for (int n = 0; n < WIDES * SUMS; n++) {
        float &total = totals[n / SUMS][n % SUMS];
        wide_totals[n] = wide_totals[n] * wide_decay[n / 2 % 2] + total;
        total = tile + 1 == tiles ? (float)wide_totals[n] : 0;
      }
      wide_decay[0] = wide_decay[1] = 1;
    }
#endif
  }
  EACH_HALF own.store(a, block, rows, half, totals);
}
#undef EACH_HALF
