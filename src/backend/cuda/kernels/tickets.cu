// Each row draws a ticket from its counter. Atomic additions in global memory are slow, and those to one
// counter wait for each other. So a block counts its rows in shared memory, draws all the tickets of a counter
// at once, and then hands them out. If the counters outnumber its slots, the first to come owns a slot, and the
// rows of the others draw their own.
namespace K(tickets) {
constexpr int BATCH = 8, NO_OWNER = -1;

FUNCTION whole counter_of(const K(Arguments) & a, $counter unit) { $key; }

FUNCTION void hand_out(const K(Arguments) & a, $counter unit, whole ticket) { $element; }

FUNCTION whole draw(const K(Arguments) & a, whole counter, whole count) {
  return atomicAdd((unsigned long long *)$counts + counter, (unsigned long long)count);
}

// Each wave of blocks takes its own run of the rows. The counters of a batch are read before any is used.
template <typename Visit> FUNCTION void visit_rows(const K(Arguments) & a, Visit visit) {
  const unsigned blocks = $wave_blocks;
  const whole start = blockIdx.x / blocks * $wave_rows, end = s_min_int(start + $wave_rows, $units),
              apart = blocks * $block_size;
  COLD_LOOP for (whole first = start + blockIdx.x % blocks * $block_size + threadIdx.x; first < end;
                 first += BATCH * apart) {
    $counter counters[BATCH];
    UNROLLED for (int n = 0; n < BATCH; n++) if (first + n * apart < end) {
      counters[n] = counter_of(a, first + n * apart);
    }
    UNROLLED for (int n = 0; n < BATCH; n++) if (first + n * apart < end) visit(first + n * apart, counters[n]);
  }
}
}

extern "C" __global__ void __launch_bounds__($block_size, 1 + $shares_slots) K(kernel)(const K(Arguments) a) {
  using namespace K(tickets);
  extern __shared__ __align__(128) char memory[];
  constexpr bool SHARES_SLOTS = $shares_slots;
  const unsigned slots = $slots;
  $counter *const next = ($counter *)memory;
  int *const owners = (int *)(next + slots);
  for (int slot = threadIdx.x; slot < slots; slot += $block_size) {
    next[slot] = 0;
    if (SHARES_SLOTS) owners[slot] = NO_OWNER;
  }
  __syncthreads();
  visit_rows(a, [&](whole, $counter counter) {
    const int slot = SHARES_SLOTS ? counter % slots : counter, own = counter / slots;
    int owner = SHARES_SLOTS ? *(volatile int *)(owners + slot) : own;
    if (SHARES_SLOTS && owner == NO_OWNER) owner = atomicCAS(owners + slot, NO_OWNER, own);
    if (owner == NO_OWNER || owner == own) atomicAdd(next + slot, 1);
  });
  __syncthreads();
  COLD_LOOP for (int first = threadIdx.x; first < slots; first += BATCH * $block_size) {
    $counter drawn[BATCH] = {};
    UNROLLED for (int n = 0; n < BATCH; n++) {
      const int slot = first + n * $block_size;
      if (slot < slots && next[slot])
        drawn[n] = draw(a, SHARES_SLOTS ? (whole)owners[slot] * slots + slot : slot, next[slot]);
    }
    UNROLLED for (int n = 0; n < BATCH; n++) if (first + n * $block_size < slots)
        next[first + n * $block_size] = drawn[n];
  }
  __syncthreads();
  visit_rows(a, [&](whole unit, $counter counter) {
    const int slot = SHARES_SLOTS ? counter % slots : counter;
    const bool is_counted = !SHARES_SLOTS || owners[slot] == counter / slots;
    hand_out(a, unit, is_counted ? atomicAdd(next + slot, 1) : draw(a, counter, 1));
  });
}
