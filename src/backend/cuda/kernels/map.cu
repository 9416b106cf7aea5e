// A group of threads for each element. They share the terms of its reducers; past the end, they repeat the
// last.
extern "C" __global__ void __launch_bounds__($block_size) K(kernel)(const K(Arguments) a) {
  const $counter thread = ($counter)blockIdx.x * $block_size + threadIdx.x;
  const $counter wanted = thread / ($group * $member_step) * $member_step + thread % $member_step;
  const int member = $group == 1 ? 0 : any_int(threadIdx.x / $member_step % $group);
  const bool stores = wanted < ($counter)$units && member == 0;
  if ($group == 1 && !$dealt_bytes && !stores) return;
  const $counter unit = wanted < ($counter)$units ? wanted : ($counter)$units - 1;
#if $staged_fours
  __shared__ Four staged[$staged_fours][BLOCK_TERMS];
#endif
#if $dealt_bytes
  __shared__ double room[$block_size / 32][32 * $dealt_bytes / 8];
  void *const dealt = room[threadIdx.x / 32];
#endif
  $element;
}
