// Where the two operands of a single product come from.
namespace K(pair) {
// A thread's left operands on their way from global memory.
struct LeftShare : Rows {
  Four raw[PARTS][2][LeftHooks::READS + 1]; // for each part of the stage and each of the rows
  using Rows::Rows;

  __device__ __forceinline__ int within(int term) const {
    return $has_whole_stages ? term : min(term, end - 1);
  }
  __device__ __forceinline__ int count_at(int term) const { return $has_whole_stages ? 4 : min(4, end - term); }

  __device__ __forceinline__ void fetch(const Arguments &a, const Block &block, int stage, int part) {
    const int term = within(term_of(stage, part));
    UNROLLED for (int half = 0; half < 2; half++)
        LeftHooks::read(a, block.batch, rows[half], block.low + term, count_at(term), raw[part][half]);
  }

  __device__ __forceinline__ Operands make(const Arguments &a, const Block &block, int stage, int part) const {
    const int first = term_of(stage, part), term = within(first);
    Four made[2];
    UNROLLED for (int half = 0; half < 2; half++) {
      LeftHooks::make(a, block.batch, rows[half], block.low + term, count_at(term), raw[part][half],
                      &made[half]);
      UNROLLED for (int n = 0; n < 4; n++) if (!takes(half, first + n)) made[half].values[n] = 0;
    }
    return as_operands(made);
  }
};

struct Stream {
  const Panel<COLUMNS> *first;

  __device__ __forceinline__ Stream(const Arguments &a, const Block &block) {
    const whole *batch = block.batch;
    $find_panels;
    const whole stages = ($box_high - $box_low + STAGE_TERMS - 1) / STAGE_TERMS;
    first = (const Panel<COLUMNS> *)($panels) + block.side / COLUMNS * stages +
            (block.low - $box_low) / STAGE_TERMS;
  }
  __device__ __forceinline__ Source at(int stage) const { return {first + stage, sizeof *first}; }
};
}
