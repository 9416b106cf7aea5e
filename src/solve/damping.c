#include "solve/damping.h"

#include <float.h>

#include "solve/kernels/damping_routines.h"

// The other scales get a turn after so many steps that each gain less than this share of the cost.
enum { FIRST_PATIENCE = 8, LEAST_PATIENCE = 2, MOST_PATIENCE = 32, LONGEST_TURN = 4 };
static const double SLOW_STEP = 0.2;
static const double FIRST_FACTOR = 1e-4, BOLD_FACTOR = 1e-12, BOLD_GROWTH = 1e4;

Damping first_damping(void) {
  return (Damping){.factor = FIRST_FACTOR, .growth = 2, .patience = FIRST_PATIENCE};
}

// A long chain or a mesh bends as a whole for a tiny share of what moving one unknown costs. The usual damping
// would hold that back for many steps, each with a factor of its own.
Damping opening_damping(const Search *search) {
  Damping damping = first_damping();
  damping.is_bold = search->system->kind == RICCI_SOLVER_SPARSE_CHOLESKY;
  if (damping.is_bold) damping.factor = BOLD_FACTOR;
  return damping;
}

Damping least_damping(const Search *search) {
  return (Damping){.factor = search->system->solver->least_damping, .growth = 4, .patience = FIRST_PATIENCE};
}

// The one scale that puts the same price on a step as those given.
static double mean_scale(Search *search, const double *step, const double *scales) {
  RUN_SUMMING(search->machine, measure_step, search->columns, SLOT_OTHER, step, scales);
  Sums sums = fetch_sums(search->machine, SLOT_OTHER);
  return sums.of[0] / sums.of[1];
}

Damping even_damping(Search *search) {
  Damping damping = first_damping();
  damping.is_even = true;
  damping.other_factor = damping.factor;
  damping.factor = fmax(damping.factor * mean_scale(search, search->gradient, search->squares), DBL_MIN);
  return damping;
}

const double *damping_scales(Search *search, const Damping *damping) {
  if (!damping->is_even) return usual_scales(search);
  RUN(search->machine, even_out_scales, search->columns, search->even, search->squares,
      search->system->solver->least_damping / damping->factor);
  return search->even;
}

// Nielsen's rule, but quicker to trust a model that is nearly exact.
void adapt_damping(const Search *search, Damping *damping, double quality) {
  enum { MOST_GROWTH = 16 };
  bool is_taken = quality > LEAST_QUALITY;
  damping->is_bold &= !damping->is_even && damping->factor * BOLD_GROWTH < 2 * FIRST_FACTOR;
  if (damping->is_bold && !is_taken) damping->growth = BOLD_GROWTH;
  double excess = 2 * quality - 1, least = fabs(quality - 1) < 0.02 ? 0.1 : 1.0 / 3;
  damping->factor *= is_taken ? fmax(least, 1 - excess * excess * excess) : damping->growth;
  damping->factor = fmax(damping->factor, damping->is_even ? DBL_MIN : search->system->solver->least_damping);
  damping->growth = is_taken ? 2 : fmin(2 * damping->growth, MOST_GROWTH);
}

static void change_turns(Damping *damping, double gain) {
  double factor = damping->other_factor;
  damping->other_factor = damping->factor;
  damping->other_gain = gain;
  damping->factor = factor;
  damping->growth = 2;
  damping->is_even = !damping->is_even;
}

// A challenger goes on while its damping is still finding its level.
static void judge_challenger(Damping *damping, double quality, double gain) {
  bool wins = gain > damping->other_gain, is_settled = gain > 0 && quality < GOOD_QUALITY;
  if (!wins && !is_settled && damping->turn++ < LONGEST_TURN) return;
  damping->patience = wins ? LEAST_PATIENCE : (int)smaller(2 * (int64_t)damping->patience, MOST_PATIENCE);
  damping->turn = damping->slow_steps = 0;
  if (!wins) change_turns(damping, gain);
}

void choose_scales(Search *search, Damping *damping, double quality, double gain) {
  // Those scales are even within each block already, and a slow descent has its detour.
  if (search->system->kind == RICCI_SOLVER_MATRIX_FREE) return;
  if (damping->turn) {
    judge_challenger(damping, quality, gain);
    return;
  }
  if (gain == 0 || gain >= SLOW_STEP || ++damping->slow_steps < damping->patience) return;
  if (damping->other_factor == 0)
    damping->other_factor = damping->factor * mean_scale(search, search->step, search->scales);
  if (!isnormal(damping->other_factor)) {
    damping->other_factor = 0;
    return;
  }
  change_turns(damping, gain);
  damping->turn = 1;
}
