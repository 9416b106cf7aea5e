// The sizes of the unknowns of a small model, for the price of doubling one. A starting value tells a size
// unless it is mostly an offset, as the place of a peak on an axis of dates is. Such an unknown is counted from
// its start, and its size is a part of how far it can move before its effect stops growing.
#include "solve/search.h"

#include "solve/kernels/size_routines.h"

// An unknown is tried only if its value is this many times the move that could explain all of the residuals.
static const double LEAST_OFFSET = 3;

// What moving one unknown does to the residuals, as a share of what its column promises.
static double share_of_effect(Search *search, int64_t unknown, double value, double promised) {
  Machine *machine = search->machine;
  copy_vector(machine, search->trial.unknowns, search->point.unknowns, search->columns);
  copy_memory(machine, machine->device, search->trial.unknowns + unknown, HOST, &value, sizeof value);
  evaluate_point(search, &search->trial);
  if (!isfinite(search->trial.cost)) return 1;
  RUN_SUMMING(machine, squared_changes, search->rows, SLOT_OTHER, search->point.residuals,
              search->trial.residuals, search->system->weights);
  return sqrt(total_of_ranks(machine, fetch_sums(machine, SLOT_OTHER).of[0])) / promised;
}

bool find_offsets(Search *search) {
  if (search->system->kind != RICCI_SOLVER_QR) return false;
  int64_t count = search->columns;
  const double *start = vector_on_host(search, search->start, count),
               *squares = vector_on_host(search, search->squares, count),
               *lower = vector_on_host(search, search->lower, count),
               *upper = vector_on_host(search, search->upper, count);
  double *sizes = vector_on_host(search, search->offset_sizes, count), length = sqrt(2 * search->point.cost);
  bool has_offsets = false;
  for (int64_t i = 0; i < count; i++) {
    double reach = length / sqrt(squares[i]),
           room = upper[i] - start[i] > start[i] - lower[i] ? upper[i] - start[i] : lower[i] - start[i];
    double move = copysign(fmin(reach, fabs(room)), room);
    if (!(fabs(start[i]) > LEAST_OFFSET * reach && fabs(move) > 16 * search->epsilon * fabs(start[i])))
      continue;
    double value = fmin(fmax(start[i] + move, lower[i]), upper[i]);
    double share = share_of_effect(search, i, value, fabs(move) * sqrt(squares[i]));
    if (share >= 0.5) continue;
    sizes[i] = share * fabs(move) / 4;
    has_offsets = true;
  }
  if (has_offsets)
    copy_memory(search->machine, search->machine->device, search->offset_sizes, HOST, sizes,
                sizeof *sizes * (size_t)count);
  return has_offsets;
}
