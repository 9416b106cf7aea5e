namespace K(pair) {
template <int IS_TRANSPOSED = 0>
FUNCTION void add_product(float (&sums)[$columns / 2], const unsigned (&left)[4], unsigned long long right,
                          bool adds) {
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, $adds_number, 0; wgmma.mma_async.sync.aligned.m64n$columns"
               "$depth.f32.$type.$type $operands, adds, $modifiers; }"
               : $sums
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "r"((int)adds),
                 "n"(IS_TRANSPOSED));
}
FUNCTION void await_sums(float (&sums)[$columns / 2]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : $sums::"memory");
}
}
