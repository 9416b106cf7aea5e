// The words for losses, solvers and the ends of a fit.
#include "base/context.h"
#include "ricci/fit.h"

#define WORD_AT(words, position) ((unsigned)(position) < (unsigned)COUNT_OF(words) ? (words)[position] : NULL)

const char *ricci_loss_name(ricci_loss loss) {
  static const char *const names[] = {"linear", "huber", "soft_l1", "cauchy", "poisson"};
  return WORD_AT(names, loss);
}

const char *ricci_solver_name(ricci_solver solver) {
  static const char *const names[] = {"auto",      "qr",          "cholesky",       "schur",
                                      "sparse_cg", "matrix_free", "sparse_cholesky"};
  return WORD_AT(names, solver);
}

const char *ricci_stop_reason(ricci_stop stop) {
  static const char *const reasons[] = {
      [RICCI_STOP_ZERO_COST] = "the residuals are zero",
      [RICCI_STOP_SMALL_GAIN] = "a full step would gain less than the cost tolerance",
      [RICCI_STOP_SMALL_STEP] = "a full step would change each unknown by less than the step tolerance",
      [RICCI_STOP_ROUNDING] = "the point is a minimum to within rounding",
      [RICCI_STOP_TARGET_COST] = "the cost reached its target",
      [RICCI_STOP_MAX_ITERATIONS] = "the limit on iterations was reached",
      [RICCI_STOP_CALLBACK] = "stopped by the callback",
      [RICCI_STOP_INTERRUPTED] = "interrupted",
      [RICCI_STOP_NO_DESCENT] =
          ("no step lowers the cost, despite its slope: a kink, a wall of NaN, the edge of a table, "
           "a valley without end or a wrong derivative"),
      [RICCI_STOP_NOT_A_MINIMUM] =
          "some unknowns have no effect here, at a saddle, a peak or a plateau: start elsewhere"};
  return WORD_AT(reasons, stop);
}
