namespace K(pair) {
FUNCTION void add_product(float (&sums)[$columns / 2], const unsigned (&left)[4], const Four *right,
                          bool adds) {
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, $adds_number, 0; wgmma.mma_async.sync.aligned.m64n$columns"
               "k8.f32.tf32.tf32 $operands, adds, 1, 1; }"
               : $sums
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]),
                 "l"(describe_matrix(right, $columns * sizeof(Four))), "r"((int)adds));
}
FUNCTION void await_sums(float (&sums)[$columns / 2]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : $sums::"memory");
}
}
