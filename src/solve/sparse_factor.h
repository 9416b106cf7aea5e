// The Cholesky factor of J'J + damping for a sparse Jacobian, on the CPU.
#pragma once

#include "base/threads.h"
#include "solve/panel_algebra.h"

typedef struct {
  System *system;
  const Panels *plan;
  const PanelAlgebra *algebra;
  double *elements;
  int threads;
  int32_t *row_numbers; // for each thread and position, its row in the panel that the thread works on
} SparseFactor;

SparseFactor make_sparse_factor(System *system, const Panels *plan);
// For the present Jacobian and damping of the system.
void compute_sparse_factor(SparseFactor *factor);
// Runs tasks of so much work in all, on as many threads as that repays. Fails if the call is cancelled.
void share_tasks(const SparseFactor *factor, double work, int64_t count, Task task, void *argument);

static inline double *elements_of(const SparseFactor *factor, const Panel *panel) {
  return factor->elements + panel->offset;
}
