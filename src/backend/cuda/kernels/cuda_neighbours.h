// Neighbouring elements that move with one instruction, if their tensor starts at a multiple of their size.
template <bool IS_ALIGNED> struct Alignment {};

// The compiler makes one read of those that are the same, since they have no side effect.
FUNCTION void read_words(const void *address, unsigned (&words)[1]) {
  asm("ld.global.nc.u32 %0, [%1];" : "=r"(words[0]) : "l"(address));
}
FUNCTION void read_words(const void *address, unsigned (&words)[2]) {
  asm("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(address));
}
FUNCTION void read_words(const void *address, unsigned (&words)[4]) {
  asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
      : "l"(address));
}

template <int COUNT, bool IS_ALIGNED, typename Element>
FUNCTION real load_neighbour(Alignment<IS_ALIGNED>, const Element *first, int number) {
  if (!IS_ALIGNED) return s_load(first + number);
  unsigned words[COUNT * sizeof(Element) / 4];
  read_words(first, words);
  if constexpr (sizeof(Element) == 2)
    return widened(Element{(unsigned short)(words[number / 2] >> number % 2 * 16)});
  else if constexpr (sizeof(Element) == 4)
    return __uint_as_float(words[number]);
  else
    return __hiloint2double(words[2 * number + 1], words[2 * number]);
}

// The compiler joins the stores into such a group.
template <int COUNT, bool IS_ALIGNED, typename Element>
FUNCTION Element *neighbours_at(Alignment<IS_ALIGNED>, Element *first) {
  return IS_ALIGNED ? (Element *)__builtin_assume_aligned(first, COUNT * sizeof(Element)) : first;
}

// Each thread of a warp has a run that starts at `first`. Neighbouring threads store neighbours of those runs.
template <int COUNT, typename Element>
FUNCTION void store_run(Element *first, void *room, const Element (&values)[COUNT]) {
  const auto runs = (Element(*)[COUNT | 1]) room;
  const int lane = threadIdx.x % 32;
  UNROLLED for (int n = 0; n < COUNT; n++) runs[lane][n] = values[n];
  __syncwarp();
  UNROLLED for (int n = 0; n < COUNT; n++) {
    const int owner = (32 * n + lane) / COUNT, place = (32 * n + lane) % COUNT;
    ((Element *)__shfl_sync(0xffffffff, (whole)first, owner))[place] = runs[owner][place];
  }
  __syncwarp();
}
