#include "solve/vectors.h"

#include "solve/kernels/vector_routines.h"

void convert_vector(Machine *machine, void *to, Dtype to_type, const void *from, Dtype from_type,
                    int64_t count) {
  if (to_type == from_type)
    copy_memory(machine, machine->device, to, machine->device, from, (size_t)(count * dtype_size(to_type)));
  else if (to_type == DTYPE_F64)
    RUN(machine, widen_elements, count, to, from);
  else
    RUN(machine, narrow_elements, count, to, from);
}

void multiply_vectors(Machine *machine, double *to, const double *left, const double *right, int64_t count) {
  RUN(machine, multiply_elements, count, to, left, right);
}

void add_multiple(Machine *machine, double *to, double factor, const double *from, int64_t count) {
  RUN(machine, add_elements, count, to, from, factor);
}

void add_squares(Machine *machine, double *to, double factor, const double *from, int64_t count) {
  RUN(machine, square_elements, count, to, from, factor);
}

void set_unit_vector(Machine *machine, double *to, int64_t position, int64_t count) {
  RUN(machine, unit_elements, count, to, position);
}

void set_noise(Machine *machine, double *to, int seed, int64_t count) {
  RUN_HEAVY(machine, noise_elements, count, 4, to, (uint64_t)seed << 40);
}

void dot_product(Machine *machine, Slot slot, const double *left, const double *right, int64_t count) {
  RUN_SUMMING(machine, dot_elements, count, slot, left, right);
}

void sum_parts(Machine *machine, double *to, const double *parts, int64_t part_count, int64_t count) {
  RUN_HEAVY(machine, add_parts, count, (double)part_count, to, parts, part_count);
}
