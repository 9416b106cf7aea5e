// A block takes its rows past the tiles of one part of the columns. If any result of that cannot be trusted, it
// takes them past again, with the terms as written and the wide sum directly.
namespace K(sweep) {
// Of the plain members, for one row.
template <typename Sum> struct State {
  $state_fields;
  __device__ __forceinline__ State() { $state_start; }
};

FUNCTION void take_values(const Arguments &a, State<float> &state, const float *values, whole column) { $state_step; }
template <typename Sum> FUNCTION void merge(const Arguments &a, State<double> &state, const State<Sum> &other) {
  $state_merge;
}
// Scales the sums of quick terms, and returns whether they are finite.
FUNCTION bool conclude(const Arguments &a, State<double> &state) { $state_conclude; }
FUNCTION void store_state(const Arguments &a, const State<double> &state, whole part, whole row, whole low, whole high) {
  $state_store;
}
FUNCTION void read_pairs(const Arguments &a, whole line, whole position, int count, Four *fours) { $read_pairs; }

FUNCTION State<double> exchange_state(const State<double> &state, int apart) {
  State<double> other;
  unsigned words[sizeof state / 4 + 1];
  memcpy(words, &state, sizeof state);
  UNROLLED for (int n = 0; n < sizeof state / 4; n++) words[n] = exchange(words[n], apart);
  memcpy(&other, words, sizeof state);
  return other;
}

struct Rows {
  float operands[2][$row_operand_count + 1];
  State<double> states[2];
  Four reads[4][2][$given_count + 1];

  __device__ __forceinline__ void read(const Arguments &a, const Block &block, whole first) {
    EACH_FOUR {
      const whole column = s_min_int(first + four_at(group), block.high - 1);
      read_pairs(a, block.rows[half], column, (int)s_min_int(4, block.high - column), reads[group][half]);
    }
  }

  // Turns the inner sums of a tile into weights.
  template <bool QUICK, bool IS_WHOLE>
  __device__ __forceinline__ void take(const Arguments &a, const Block &block, const Tile &tile, whole first,
                                       Fragment &fragment) {
    State<float> of_tile[2];
    UNROLLED for (int group = 0; group < 4; group++) {
      Four fours[$column_operand_count + 1];
#if $column_operand_count
      UNROLLED for (int i = 0; i < $column_operand_count; i++) fours[i] = tile.operands[i][four_at(group) / 4];
#endif
      UNROLLED for (int half = 0; half < 2; half++) EACH_IN_FOUR {
        const whole column = first + four_at(group) + n;
        float values[VALUES + 1] = {}, column_operands[$column_operand_count + 1], given[$given_count + 1];
        UNROLLED for (int i = 0; i < $column_operand_count; i++) column_operands[i] = fours[i].values[n];
        UNROLLED for (int i = 0; i < $given_count; i++) given[i] = reads[group][half][i].values[n];
        if (IS_WHOLE || column < block.high) {
          const float inner = $has_inner ? fragment[at] : 0;
          if (QUICK) quick_values(a, block.rows[half], column, operands[half], column_operands, inner, given, values);
          if (!QUICK) written_values(a, block.rows[half], column, inner, values);
          take_values(a, of_tile[half], values, column);
        }
        fragment[at] = values[PLAIN];
      }
    }
    UNROLLED for (int half = 0; half < 2; half++) merge(a, states[half], of_tile[half]);
  }

  // Stores the results, and returns whether they can be trusted.
  template <bool QUICK> __device__ __forceinline__ bool finish(const Arguments &a, const Block &block) {
    bool trusted = true;
    UNROLLED for (int half = 0; half < 2; half++) {
      UNROLLED for (int apart = 1; apart < 4; apart *= 2) merge(a, states[half], exchange_state(states[half], apart));
      if (QUICK) trusted &= conclude(a, states[half]);
      if (block.has_row[half] && threadIdx.x % 4 == 0 && block.first_lane == 0)
        store_state(a, states[half], block.part, block.rows[half], block.low, block.high);
    }
    return trusted;
  }
};

template <bool QUICK> FUNCTION bool attempt(const Arguments &a, Pipeline &pipeline) {
  const Block block = find_block(a);
  unsigned turn = QUICK ? 0 : block.tiles_taken;
  if (threadIdx.x < STAGES) pipeline.fetch(block, threadIdx.x, turn + threadIdx.x);
  Rows rows;
  UNROLLED for (int half = 0; QUICK && half < 2; half++) find_row_operands(a, block.rows[half], rows.operands[half]);
#if $has_inner
  const Inner inner(a, block);
#endif
#if $has_lanes
  double room[32 + 1];
  Lanes lanes(outside_registers(room));
#endif
  COLD_LOOP for (int number = 0; number < block.tiles_taken; number++, turn++) {
    const whole first = block.low + (whole)number * TILE;
    if (QUICK) rows.read(a, block, first);
    const Tile &tile = pipeline.enter(turn);
    Fragment fragment;
#if $has_inner
    inner.compute(a, block, tile, first, fragment);
#endif
    if (QUICK && first + TILE <= block.high)
      rows.take<QUICK, true>(a, block, tile, first, fragment);
    else
      rows.take<QUICK, false>(a, block, tile, first, fragment);
#if $has_lanes
    __syncwarp();
    if (QUICK) lanes.add_products(tile, fragment);
    if (!QUICK) lanes.add_directly(a, block, first, fragment);
    lanes.widen_after(number, block);
#endif
    pipeline.leave(block, number, turn);
  }
  bool trusted = rows.finish<QUICK>(a, block);
#if $has_lanes
  trusted &= lanes.finish<QUICK>(a, block);
#endif
  return trusted;
}
#undef EACH_FOUR
#undef EACH_IN_FOUR
}

extern "C" __global__ void __launch_bounds__(2 * $task_rows, 1) K(kernel)(const K(Arguments) a) {
  using namespace K(sweep);
  extern __shared__ __align__(128) char memory[];
  Pipeline &pipeline = *(Pipeline *)memory;
  pipeline.open();
  if (__syncthreads_or(!attempt<true>(a, pipeline))) attempt<false>(a, pipeline);
}
