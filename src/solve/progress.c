#include "solve/progress.h"

#include <time.h>

static const double SECONDS_BETWEEN_LINES = 0.2;
#define ERASE_LINE "\r\033[K"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

Progress begin_progress(FILE *terminal) {
  double time = terminal ? now() : 0;
  return (Progress){terminal, time, time};
}

void show_progress(Progress *progress, const ricci_fit_summary *summary) {
  if (!progress->terminal || now() - progress->shown < SECONDS_BETWEEN_LINES) return;
  progress->shown = now();
  fprintf(progress->terminal, ERASE_LINE "iteration %d: cost %.6g from %.6g, %s, %.1f s", summary->iterations,
          summary->cost, summary->first_cost, ricci_solver_name(summary->solver),
          progress->shown - progress->started);
  fflush(progress->terminal);
}

void end_progress(const Progress *progress) {
  if (progress->shown == progress->started) return;
  fputs(ERASE_LINE, progress->terminal);
  fflush(progress->terminal);
}
