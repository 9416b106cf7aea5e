// Preconditioned conjugate gradients on the normal equations, for any form of the Jacobian.
#include "solve/system.h"

#include "solve/kernels/conjugate_routines.h"

typedef struct {
  Iterates iterates;
  double *product;
} Vectors;

// A step is good enough once the last iterations, at their rate, would have brought less than this share of the
// gain (the rule of Nash and Sofer), or once the remainder is this small.
static const double ENOUGH_GAIN = 0.1, HASTY_GAIN = 0.2, ROUGH_REMAINDER = 1e-6;

// The first steps of a fit are far from its minimum, and need not be good.
enum { EARLY_ITERATIONS = 500, LEAST_SPAN = 5 };

static void factor(System *system) { (void)system; }

static void iterate(System *system, const Vectors *vectors, const double *gradient, Slot before, Slot after) {
  Machine *machine = system->machine;
  Iterates iterates = vectors->iterates;
  system->form->times(system, iterates.direction, vectors->product);
  transposed_product(system, vectors->product, iterates.image, NULL);
  RUN_SUMMING(machine, damp_image, system->columns, SLOT_CG_DIRECTION, iterates);
  RUN_SUMMING(machine, advance_iterates, system->columns, after, iterates, gradient, machine->sums + before,
              machine->sums + SLOT_CG_DIRECTION);
  RUN(machine, turn_direction, system->columns, iterates, machine->sums + before, machine->sums + after);
  system->iterations++;
}

// Along a valley one step is much like the last, and the iterations would be slow to find that direction anew.
// Gives the gain, and leaves the sums where the start did.
static double follow_guess(System *system, const Vectors *vectors, const double *gradient) {
  RUN_SUMMING(system->machine, aim_at_guess, system->columns, SLOT_CG_ODD, vectors->iterates, system->guess);
  iterate(system, vectors, gradient, SLOT_CG_ODD, SLOT_CG_EVEN);
  RUN(system->machine, restart_direction, system->columns, vectors->iterates);
  system->guess = NULL;
  return fetch_sums(system->machine, SLOT_CG_EVEN).of[1];
}

static bool solve(System *system, Equations equations) {
  Machine *machine = system->machine;
  Vectors *vectors = system->factors;
  vectors->iterates.solution = equations.solution;
  vectors->iterates.damping = system->damping;
  vectors->iterates.scales = system->scales;
  RUN_SUMMING(machine, start_iterates, system->columns, SLOT_CG_EVEN, vectors->iterates, equations.gradient);
  double tolerance = !equations.is_exact ? ROUGH_REMAINDER : system->model->real == DTYPE_F32 ? 1e-10 : 1e-20;
  double small_remainder = tolerance * fetch_sums(machine, SLOT_CG_EVEN).of[0], last_gain = 0;
  double guessed = system->guess ? follow_guess(system, vectors, equations.gradient) : 0;
  bool is_thorough = !system->is_hasty && system->iterations >= EARLY_ITERATIONS;
  for (int64_t count = 1, last_asked = 0; count <= system->most_iterations; count++) {
    Slot after = count % 2 ? SLOT_CG_ODD : SLOT_CG_EVEN;
    iterate(system, vectors, equations.gradient, count % 2 ? SLOT_CG_EVEN : SLOT_CG_ODD, after);
    // Iterations gain by fits and starts, so a thorough solve judges them in spans. So does any solve on a GPU,
    // which each question leaves idle.
    int64_t span = is_thorough ? larger(LEAST_SPAN, count / 8) : machine->is_gpu ? count / 8 : 0;
    if (count - last_asked <= span && count < system->most_iterations) continue;
    Sums sums = fetch_sums(machine, after);
    double gain = sums.of[1] - guessed, recent = (gain - last_gain) / (double)(count - last_asked);
    if (!(sums.of[0] > small_remainder) ||
        (!equations.is_exact && (double)count * recent <= (system->is_hasty ? HASTY_GAIN : ENOUGH_GAIN) * gain))
      return true;
    system->was_interrupted = poll_interrupt(system);
    if (system->was_interrupted) break;
    last_gain = gain;
    last_asked = count;
  }
  return false;
}

void use_conjugate_gradients(System *system) {
  static const LinearSolver solver = {factor, solve, 1e-13, true, NULL};
  int64_t columns = system->columns;
  Vectors *vectors = ON_HOST(system->machine, &system->memory, Vectors, 1);
  double *memory = ON_DEVICE(system->machine, &system->memory, double, 3 * columns + system->rows);
  *vectors = (Vectors){{.remainder = memory, .direction = memory + columns, .image = memory + 2 * columns},
                       memory + 3 * columns};
  system->factors = vectors;
  system->solver = &solver;
}
