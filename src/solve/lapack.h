// LAPACK, opened at run time.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Integers go by address, and on a little-endian machine a small 64-bit one is also the 32-bit one. So these
// serve libraries of either width, if sizes stay below 2^31 and results start as 0. Fortran also takes the
// length of each string.
typedef struct {
  void (*dsyrk)(const char *, const char *, const int64_t *, const int64_t *, const double *, const double *,
                const int64_t *, const double *, double *, const int64_t *, size_t, size_t);
  void (*dpotrf)(const char *, const int64_t *, double *, const int64_t *, int64_t *, size_t);
  void (*dgeqrf)(const int64_t *, const int64_t *, double *, const int64_t *, double *, double *,
                 const int64_t *, int64_t *);
} Lapack;

// NULL if there is none.
const Lapack *find_lapack(void);
