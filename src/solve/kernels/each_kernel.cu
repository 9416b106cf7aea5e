// A thread for each fit of a batch.
extern "C" __global__ void __launch_bounds__(FIT_BLOCK_THREADS) make_fits(const FitBatch batch) {
  const int64_t thread = (int64_t)blockIdx.x * FIT_BLOCK_THREADS + threadIdx.x, lane = thread % SPACING;
  if (thread >= batch.count) return;
#if UNKNOWNS <= FEW_UNKNOWNS
  double state[FIT_STATE_SIZE(UNKNOWNS)];
#else
  double *state = batch.states + thread * FIT_STATE_SIZE(UNKNOWNS);
#endif
  const int64_t tables_size = TABLE_COUNT * (UNKNOWNS + FURTHER_COLUMNS) * batch.fits->stride;
  Fit fit;
  lay_out_fit(&fit, batch.fits, state, batch.tables + (thread - lane) * tables_size + lane,
              batch.scratch + thread * batch.scratch_bytes);
  make_fit(&fit, batch.first + thread);
}
