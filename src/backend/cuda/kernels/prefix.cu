// A thread for each chain, or a warp that shares its steps. Several steps are read before the first is joined.
namespace K(prefix) {
constexpr int STEP = $lanes_take_steps ? 32 : 1, AT_ONCE = $run_steps > 1 ? 4 : 1;
#define EACH_PART(DO, ...) $each_part
#define DECLARED(Type, part, ...) Type part;
struct State {
  EACH_PART(DECLARED, )
};
#define STATE(...) (State{__VA_ARGS__})
#define SHUFFLED(Type, part, state, lane) __shfl_sync(0xffffffff, state.part, lane),

FUNCTION State join(const K(Arguments) & a, State earlier, State later) {
  $join;
  return later;
}
FUNCTION State from_lane(State state, int lane) { return {EACH_PART(SHUFFLED, state, lane)}; }
// Of the steps of all lanes up to this one.
FUNCTION State join_lanes(const K(Arguments) & a, State state, int member) {
  UNROLLED for (int apart = 1; apart < STEP; apart *= 2) {
    const State earlier = from_lane(state, member - apart);
    if (member >= apart) state = join(a, earlier, state);
  }
  return state;
}
}

extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  using namespace K(prefix);
  const $counter unit = (($counter)blockIdx.x * $block_size + threadIdx.x) / STEP;
  const int member = threadIdx.x % STEP;
  if (unit >= ($counter)$units) return;
  $chain;
  if ($skips) return;
  State start, total, state;
  $begin;
  if ($carried_parts > 0) {
    const int share = ((int)$carried_parts + STEP - 1) / STEP;
    _Pragma("unroll 16") for (int n = 0; n < share; n++) {
      const whole part = min(member * share + n, (int)$carried_parts - 1);
      $carried_state;
      total = join(a, total, member * share + n < $carried_parts ? state : start);
    }
    if (STEP > 1) total = from_lane(join_lanes(a, total, member), STEP - 1);
  }
  State run = start;
  int taken = 0;
  for (whole first = $low; first < $high; first += AT_ONCE * STEP) {
    State terms[AT_ONCE];
    UNROLLED for (int n = 0; n < AT_ONCE; n++) {
      const whole step = s_min_int(first + n * STEP + member, $high - 1);
      $term;
      terms[n] = first + n * STEP + member < $high ? state : start;
    }
    UNROLLED for (int n = 0; n < AT_ONCE; n++) {
      state = join_lanes(a, terms[n], member);
      run = state = $run_steps > 1 ? join(a, run, state) : state;
      if (STEP > 1) run = from_lane(state, STEP - 1);
      const whole step = first + n * STEP + member;
      if ($stores_last || step >= $high) continue;
      state = join(a, total, state);
#if !$stores_last
      $finish;
#endif
    }
    if ((taken += AT_ONCE) % $run_steps == 0) total = join(a, total, run), run = start;
  }
#if $stores_last
  state = join(a, total, run);
  if (member) return;
  $finish;
#endif
}
#undef EACH_PART
#undef DECLARED
#undef SHUFFLED
#undef STATE
