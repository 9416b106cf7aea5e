// A block takes its rows past the tiles of one part of the columns. If any result of that cannot be trusted, it
// sweeps them again in float64, and if need be directly.
namespace K(sweep) {
FUNCTION void read_pairs(const Arguments &a, whole line, whole position, int count, Four *fours) {
  $read_pairs;
}

struct Rows {
  float operands[2][$row_operand_count + 1];
  State<double> states[2];
  Four reads[4][2][$given_count + 1];

  __device__ __forceinline__ void read(const Arguments &a, const Block &block, whole first) {
    EACH_FOUR {
      const whole column = s_min_int(first + four_at(group), block.high - 1);
      read_pairs(a, block.row(a, half), column, (int)s_min_int(4, block.high - column), reads[group][half]);
    }
  }

  // Turns the inner sums of a tile into weights.
  template <bool IS_WHOLE>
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
          quick_values(a, block.row(a, half), column, operands[half], column_operands,
                       $has_inner ? fragment[at] : 0, given, values);
          take_values(a, of_tile[half], values, column);
        }
        fragment[at] = values[PLAIN];
      }
    }
    UNROLLED for (int half = 0; half < 2; half++) merge(a, states[half], of_tile[half]);
  }
};

struct Shared {
#if $has_inner
  SplitRows rows;
#endif
  Pipeline pipeline;
};

FUNCTION bool sweep_quickly(const Arguments &a, Shared &shared) {
  Pipeline &pipeline = shared.pipeline;
  const Block block(a);
  pipeline.open((const Tile *)$tiles + block.first_lane / TILE * tile_count(a) + block.low / TILE,
                (int)((block.high - block.low + TILE - 1) / TILE));
  bool trusted = true;
  Rows rows;
  UNROLLED for (int half = 0; half < 2; half++) find_row_operands(a, block.row(a, half), rows.operands[half]);
#if $has_inner
  Inner inner(a, block, shared.rows);
#endif
#if $has_lanes
  double room[32 + 1];
  Lanes lanes(room);
#endif
  COLD_LOOP for (int number = 0; number < pipeline.tile_limit; number++) {
    const whole first = block.low + (whole)number * TILE;
    rows.read(a, block, first);
    const Tile &tile = pipeline.enter(number);
    Fragment fragment;
#if $has_inner
    inner.multiply(shared.rows, tile, fragment);
    if (RARELY(!inner.conclude(a, block, tile, number, fragment))) {
      trusted = false;
      pipeline.abandon(number);
    }
#endif
    if (first + TILE <= block.high)
      rows.take<true>(a, block, tile, first, fragment);
    else
      rows.take<false>(a, block, tile, first, fragment);
#if $has_lanes
    __syncwarp();
    lanes.add_products(tile, number, lanes.split(fragment));
#endif
    pipeline.leave(number);
  }
  trusted &= finish_states<true>(a, block, rows.states);
#if $has_lanes
  trusted &= lanes.finish(a, block);
#endif
  return trusted;
}

static_assert(sizeof(Shared) <= $shared_bytes && sizeof(Unpacked) <= $shared_bytes,
              "shared memory is too small");
}

extern "C" __global__ void __launch_bounds__(2 * $task_rows, 1) K(kernel)(const K(Arguments) a) {
  using namespace K(sweep);
  extern __shared__ __align__(128) char memory[];
  Shared &shared = *(Shared *)memory;
  if (!__syncthreads_or(!sweep_quickly(a, shared))) return;
  shared.pipeline.close();
#if $has_inner
  if (!__syncthreads_or(!sweep_widely(a, *(Widened *)memory))) return;
#endif
  sweep_directly(a, *(Unpacked *)memory);
}
