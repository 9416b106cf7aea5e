// A block of 128 rows of a product on tensor cores; schedule/strategies/product.c has its loops.
extern "C" __global__ void __launch_bounds__(256, $resident_blocks) K(kernel)(const K(Arguments) a) {
  using namespace K(pair);
  extern __shared__ __align__(128) char memory[];
  if (is_spare(a)) return;
  const Block block = find_block(a);
  if (!is_needed(a, block)) return;
  const int stages = (int)((block.high - block.low + STAGE_TERMS - 1) / STAGE_TERMS);
  LeftShare left(a, block);
  UNROLLED for (int part = 0; part < PARTS; part++) if (stages > 0) left.fetch(a, block, 0, part);
  Pipeline<Stream> pipeline(memory, Stream(a, block), stages);
  float sums[SUMS] = {};
#if $has_runs
  float totals[SUMS] = {};
#endif
#if $has_wide_totals
  double room[SUMS + 1], *wide_totals = outside_registers(room);
  UNROLLED for (int n = 0; n < SUMS; n++) wide_totals[n] = 0;
#endif
  COLD_LOOP for (int stage = 0; stage < stages; stage++) {
    Fragments fragments[PARTS];
    UNROLLED for (int part = 0; part < PARTS; part++) {
      fragments[part].put(left.make(a, block, stage, part));
      if (stage + 1 < stages) left.fetch(a, block, stage + 1, part);
      if (part == 0) pipeline.await();
      pipeline.multiply<COLUMNS, $is_turned>(sums, fragments[part], part, part || stage % RUN_STAGES);
      // With two blocks, there are other warps to keep the cores busy, but no registers for two split parts.
      if (part == PARTS - 1 || (PARTS == 2 && $resident_blocks > 1)) await_sums(sums);
    }
    pipeline.leave();
    pipeline.release(1);
#if $has_runs
    if (stage % RUN_STAGES == RUN_STAGES - 1 || stage + 1 == stages)
      UNROLLED for (int n = 0; n < SUMS; n++) totals[n] += sums[n];
#endif
#if $has_wide_totals
    if ((stage + 1) % (RUN_STAGES * $narrow_runs) == 0)
      UNROLLED for (int n = 0; n < SUMS; n++) wide_totals[n] += totals[n], totals[n] = 0;
#endif
  }
#if $has_wide_totals
  UNROLLED for (int n = 0; n < SUMS; n++) totals[n] = (float)(wide_totals[n] + totals[n]);
#endif
#if $has_runs
  finish_block(a, block, totals);
#else
  finish_block(a, block, sums);
#endif
}
