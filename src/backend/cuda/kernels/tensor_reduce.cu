// A block takes its rows past the tiles of one part of the columns. If any result of that cannot be trusted, it
// sweeps them again in float64, and if need be directly.
namespace K(sweep) {
constexpr int TRIAL_TILES = 3;

struct Shared {
  SplitRows rows;
  Pipeline pipeline;
};

FUNCTION bool sweep_quickly(const Arguments &a, const Block &block, Shared &shared) {
  Pipeline &pipeline = shared.pipeline;
  pipeline.open(first_tile(a, block), (int)((block.high - block.low + TILE - 1) / TILE));
  bool trusted = true;
  Rows rows(a, block);
  Inner inner(a, block, shared.rows);
#if $has_lanes
  double room[32 + 1];
  Lanes lanes(room);
#endif
  COLD_LOOP for (int number = 0; number < pipeline.tile_limit; number++) {
    const whole first = block.low + (whole)number * TILE;
    rows.read(a, block, first);
    const Tile &tile = pipeline.enter(number);
    Fragment fragment;
    bool goes_on = inner.find(a, block, shared.rows, tile, number, fragment);
#if $has_lanes
    // Within clusters the wide sum often fails its test, which would otherwise show only at the end.
    if (RARELY(SIGN && number == TRIAL_TILES))
      goes_on &= !(inner.is_in_clusters(number) && lanes.is_lopsided());
#endif
    if (RARELY(!goes_on)) {
      trusted = false;
      pipeline.abandon(number);
    }
#if $column_operand_count
    rows.take(a, block, tile.operands, first, fragment);
#else
    rows.take(a, block, nullptr, first, fragment);
#endif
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

extern "C" __global__ void __launch_bounds__(2 * $task_rows, 1) K(kernel)(const K(Arguments) given) {
  using namespace K(sweep);
  const Arguments a(given);
  const Block block(a);
  extern __shared__ __align__(128) char memory[];
  Shared &shared = *(Shared *)memory;
  if (!__syncthreads_or(!sweep_quickly(a, block, shared))) return;
  shared.pipeline.close();
  if (!__syncthreads_or(!sweep_widely(a, block, *(Widened *)memory))) return;
  sweep_directly(a, block, *(Unpacked *)memory);
}
