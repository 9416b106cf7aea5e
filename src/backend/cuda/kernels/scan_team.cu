// How the threads of a team wait for each other, and those of them that do the maps of a step.
#ifndef HAS_SCAN_TEAM
#define HAS_SCAN_TEAM

// Whole warps reach it, from two places. Only those that `PUBLISH` wait for their stores to be seen.
template <bool ACROSS_CLUSTER, bool PUBLISH> FUNCTION void wait_for_team() {

  if constexpr (!ACROSS_CLUSTER)
    asm volatile("barrier.sync 0;" ::: "memory");
  else if constexpr (PUBLISH)
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
  else
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

// Keeps a value in its register. The compiler would rather work it out again at each step, from slow ones.
FUNCTION unsigned held(unsigned value) { return __shfl_sync(~0u, value, threadIdx.x % 32); }
FUNCTION unsigned held_address(const void *shared) { return held((unsigned)__cvta_generic_to_shared(shared)); }
FUNCTION char *at_address(unsigned address) { return (char *)__cvta_shared_to_generic(address); }

// Memory answers more slowly than a step takes, so it is asked ahead: once in so many steps, with neighbouring
// threads, which share a cache line, each taking one of them.
constexpr int ANNOUNCED_STEPS = 8;

// One element of a map, through all steps. Every block of a cluster has it, and one of them stores it.
template <typename Phase, typename Team> struct Element {
  unsigned steps, element, local, chain;
  whole first;
  bool stores;
  real fetched[Phase::FETCHED + 1], ready[Phase::READY + 1], kept[Phase::KEPT + 1];

  __device__ __forceinline__ void place(const Team &team, int round) {
    const unsigned place = threadIdx.x - Team::PRODUCT_THREADS + round * Team::MAP_THREADS;
    const unsigned slot = min(place / Phase::WIDTH, Team::SLOTS - 1u);
    steps = place < Team::SLOTS * Phase::WIDTH ? team.chains[slot].steps : 0;
    first = team.chains[slot].first;
    element = held(place - slot * Phase::WIDTH);
    local = held_address(team.locals + slot * Team::LOCAL_BYTES);
    chain = held_address(&team.chains[slot]);
    stores = (slot + element / 32) % Team::CLUSTER == blockIdx.x % Team::CLUSTER;
  }

#define AT_STEP(step)                                                                                          \
  a, (const typename Team::Chain *)at_address(chain), first + Team::DIRECTION *(whole)(step), step, steps,     \
      element
  __device__ __forceinline__ void announce(const typename Team::Arguments &a, unsigned step) {
    step += ANNOUNCED_STEPS / 2 + element % ANNOUNCED_STEPS;
    if (step < steps) Phase::announce(AT_STEP(step));
  }
  __device__ __forceinline__ void fetch(const typename Team::Arguments &a, unsigned step) {
    if (step < steps) Phase::fetch(AT_STEP(step), fetched);
  }
  __device__ __forceinline__ void prepare(const typename Team::Arguments &a, unsigned step) {
    if (step < steps) Phase::prepare(AT_STEP(step), fetched, ready);
  }
  __device__ __forceinline__ void run(const typename Team::Arguments &a, unsigned step) {
    if (step < steps) Phase::run(AT_STEP(step), ready, at_address(local), step & 1, kept, stores);
  }
  __device__ __forceinline__ void keep(const typename Team::Arguments &a, unsigned step) {
    if (step < steps && stores) Phase::keep(AT_STEP(step), kept);
  }
#undef AT_STEP
};

template <typename Phase, typename Team> struct Mapper {
  static constexpr int ROUNDS = (Team::SLOTS * Phase::WIDTH + Team::MAP_THREADS - 1) / Team::MAP_THREADS;
  static constexpr int AHEAD = ROUNDS < $prefetch_rounds ? ROUNDS : $prefetch_rounds;
  Element<Phase, Team> elements[AHEAD];

  __device__ __forceinline__ Mapper(const typename Team::Arguments &a, const Team &team) {
    UNROLLED for (int round = 0; round < AHEAD; round++) {
      elements[round].place(team, round);
      elements[round].fetch(a, 0);
      elements[round].prepare(a, 0);
      elements[round].fetch(a, 1);
    }
  }

  __device__ __forceinline__ void run(const typename Team::Arguments &a, const Team &team, unsigned step) {
    UNROLLED for (int round = 0; round < AHEAD; round++) elements[round].run(a, step);
    COLD_LOOP for (int round = AHEAD; round < ROUNDS; round++) {
      Element<Phase, Team> late;
      late.place(team, round);
      late.fetch(a, step);
      late.prepare(a, step);
      late.run(a, step);
      late.keep(a, step);
    }
  }

  // While other threads are at work.
  __device__ __forceinline__ void catch_up(const typename Team::Arguments &a, unsigned step) {
    UNROLLED for (int round = 0; round < AHEAD; round++) {
      elements[round].prepare(a, step + 1);
      elements[round].fetch(a, step + 2);
      elements[round].keep(a, step);
      if (step % ANNOUNCED_STEPS == 0) elements[round].announce(a, step);
    }
  }
};
#endif
