// The inner products, with left operands that pass through registers. A block keeps as many of them in shared
// memory as have room, and makes the others anew for each tile.
namespace K(pair) {
struct InnerProducts {
  static constexpr bool RELEASES_LATE = false;
  static constexpr int FOURS = sizeof(Operands) / sizeof(Four), KEPT_PARTS = $kept_parts;
  Four *lefts;

  __device__ __forceinline__ InnerProducts(const Arguments &a, const Block &block, const Rows &rows,
                                           char *memory)
      : lefts((Four *)memory + threadIdx.x) {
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

  template <int INNER>
  __device__ __forceinline__ void multiply_one(const Arguments &a, const Block &block, const Rows &rows,
                                               Pipeline<Stream> &pipeline, float (&totals)[TILE / 2]) const {
    constexpr int STAGES = INNER ? SECOND_STAGES : FIRST_STAGES, ALL_PARTS = INNER ? SECOND_PARTS : FIRST_PARTS;
    float sums[TILE / 2] = {};
    _Pragma("unroll 4") for (int own = 0; own < STAGES; own++) {
      Fragments fragments[PARTS];
      UNROLLED for (int part = 0; part < PARTS; part++) {
        // A branch between products would make them run one by one.
        if (STAGES <= 4 && own * PARTS + part >= ALL_PARTS) break;
        const bool is_spare = ALL_PARTS % PARTS && own * PARTS + part >= ALL_PARTS;
        fragments[part].put(is_spare ? Operands{} : left<INNER>(a, block, rows, own * PARTS + part));
        if (part == 0) pipeline.await();
        pipeline.multiply<TILE, INNER ? $second_is_turned : $first_is_turned>(sums, fragments[part], part,
                                                                              part || own % RUN_STAGES);
      }
      await_sums(sums);
      pipeline.leave();
      pipeline.release(1);
      if (own % RUN_STAGES == RUN_STAGES - 1 || own + 1 == STAGES)
        UNROLLED for (int n = 0; n < TILE / 2; n++) totals[n] =
            own < RUN_STAGES ? sums[n] : totals[n] + sums[n];
    }
  }

  __device__ __forceinline__ void multiply(const Arguments &a, const Block &block, const Rows &rows,
                                           Pipeline<Stream> &pipeline, float (*products)[TILE / 2]) const {
    multiply_one<0>(a, block, rows, pipeline, products[0]);
    if (INNERS > 1) multiply_one<1>(a, block, rows, pipeline, products[INNERS - 1]);
  }
};
}
