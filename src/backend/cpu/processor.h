// What this processor can do.
#pragma once

#include <stdbool.h>

// 16, or 32 with AVX2 and FMA, or 64 with AVX-512 F, DQ, VL and BW.
int widest_vector_bytes(void);
// AVX-512 BF16.
bool has_bfloat_products(void);
