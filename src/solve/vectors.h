// Plain operations on vectors that are on the device of a machine.
#pragma once

#include "solve/machine.h"

// Between float32 and float64, or a copy.
void convert_vector(Machine *machine, void *to, Dtype to_type, const void *from, Dtype from_type,
                    int64_t count);
void multiply_vectors(Machine *machine, double *to, const double *left, const double *right, int64_t count);
void add_multiple(Machine *machine, double *to, double factor, const double *from, int64_t count);
void add_squares(Machine *machine, double *to, double factor, const double *from, int64_t count);
void set_unit_vector(Machine *machine, double *to, int64_t position, int64_t count);
// Uniform between -1 and 1, and the same for the same seed.
void set_noise(Machine *machine, double *to, int seed, int64_t count);
void dot_product(Machine *machine, Slot slot, const double *left, const double *right, int64_t count);
// The sum of vectors that follow each other in memory.
void sum_parts(Machine *machine, double *to, const double *parts, int64_t part_count, int64_t count);
