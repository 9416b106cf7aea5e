// The plain members of a sweep on tensor cores, for the two rows of a thread.
namespace K(sweep) {
template <typename Sum> struct State {
  $state_fields;
  __device__ __forceinline__ State() { $state_start; }
};

FUNCTION void take_values(const Arguments &a, State<float> &state, const float *values, whole column) {
  $state_step;
}
template <typename Sum> FUNCTION void merge(const Arguments &a, State<double> &state, const State<Sum> &other) {
  $state_merge;
}
// Scales the sums of quick terms, and returns whether they are finite.
FUNCTION bool conclude(const Arguments &a, State<double> &state, whole row) { $state_conclude; }
FUNCTION void store_state(const Arguments &a, const State<double> &state, whole part, whole row, whole low,
                          whole high) {
  $state_store;
}

FUNCTION State<double> exchange_state(const State<double> &state, int apart) {
  State<double> other;
  unsigned words[sizeof state / 4 + 1];
  memcpy(words, &state, sizeof state);
  UNROLLED for (int n = 0; n < sizeof state / 4; n++) words[n] = exchange(words[n], apart);
  memcpy(&other, words, sizeof state);
  return other;
}

// Stores the results, and returns whether they can be trusted.
template <bool QUICK>
FUNCTION bool finish_states(const Arguments &a, const Block &block, State<double> (&states)[2]) {
  bool trusted = true;
  UNROLLED for (int half = 0; half < 2; half++) {
    UNROLLED for (int apart = 1; apart < 4; apart *= 2)
        merge(a, states[half], exchange_state(states[half], apart));
    if (QUICK) trusted &= conclude(a, states[half], block.row(a, half));
    if (block.has_row(a, half) && threadIdx.x % 4 == 0 && block.first_lane == 0)
      store_state(a, states[half], block.part, block.row(a, half), block.low, block.high);
  }
  return trusted;
}
}
