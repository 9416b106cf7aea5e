// A task takes a run of units. A unit is one chain whose steps the lanes share, or a vector of chains.
#define EACH_PART(DO, ...) $each_part
#define DECLARED(Type, part, ...) Type part;
typedef struct {
  EACH_PART(DECLARED, )
} K(State);
#define STATE(...) ((K(State)){__VA_ARGS__})
#define PICKED_vreal SHUFFLED
#define PICKED_vint(x, y, position)                                                                            \
  LANEWISE(vint, (position) < LANES ? (x)[(position) % LANES] : (y)[(position) % LANES])
#define PICKED(Type, part, x, y, position) PICKED_##Type((x).part, (y).part, position),
#define PICKED_STATE(x, y, position) STATE(EACH_PART(PICKED, x, y, position))
#define REPEATED(Type, part, x, lane) LANEWISE(Type, (x).part[lane]),

FUNCTION K(State) K(join)(const K(Arguments) a, K(State) earlier, K(State) later) {
  $join;
  return later;
}

void K(kernel)(const K(Arguments) * arguments, whole task, char *scratch) {
  enum { STEP = $lanes_take_steps ? LANES : 1, CHAINS = LANES / STEP };
  const K(Arguments) a = *arguments;
  $uniform;
  const whole units_in_row = ($width + CHAINS - 1) / CHAINS;
  for (whole unit = task * $task_units; unit < s_min_int((task + 1) * $task_units, $row_count * units_in_row);
       unit++) {
    if (RARELY((unit & $unwatched_units) == 0) && is_cancelled()) return;
    const whole row = unit / units_in_row, lane = (unit - row * units_in_row) * CHAINS;
    const int count = (int)s_min_int(CHAINS, $width - lane);
    $row;
    $chain;
    K(State) start, total, state;
    $begin;
    for (whole first = $low; first < $high; first += $run_steps * STEP) {
      K(State) run = start;
      for (whole step = first; step < s_min_int($high, first + $run_steps * STEP); step += STEP) {
        const int steps = (int)s_min_int(STEP, $high - step);
        {
          $term;
        }
        UNROLLED for (int power = 0; power < 4; power++) if (1 << power < STEP) state =
            K(join)(a, PICKED_STATE(state, start, l < 1 << power ? LANES + l : l - (1 << power)), state);
        run = state = K(join)(a, run, state);
        if (STEP > 1 && steps == STEP) run = PICKED_STATE(state, state, LANES - 1);
        if (STEP > 1 && RARELY(steps < STEP)) run = STATE(EACH_PART(REPEATED, state, steps - 1));
#if !$stores_last
        state = K(join)(a, total, state);
        $finish;
#endif
      }
      total = K(join)(a, total, run);
    }
#if $stores_last
    state = total;
    $finish;
#endif
  }
}
#undef EACH_PART
#undef DECLARED
#undef REPEATED
#undef PICKED_vreal
#undef PICKED_vint
#undef STATE
#undef PICKED
#undef PICKED_STATE
