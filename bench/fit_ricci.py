"""Times Ricci on one of the fits F2 to F4."""

import time

import ricci
from fit_problems import Fit
from measure import timed

MANY_STEPS = 10**6


def time_fit(
    fit: Fit, device: str, seconds: float, steps: int = MANY_STEPS, is_fresh: bool = False
) -> tuple[float, ricci.FitResult]:
    """A fresh fit has its kernels, but makes its plans, analyses its Jacobian and allocates."""
    formula, start, data = ricci.formula(fit.formula), *fit.on(device)

    def solve(limit: float) -> ricci.FitResult:
        deadline = time.perf_counter() + limit
        callback = (lambda _: time.perf_counter() > deadline) if fit.row == "F3" else None
        used = formula.options() if is_fresh else formula
        return ricci.fit(used, start, data, target_cost=fit.target, max_iterations=steps, callback=callback)

    solve(0)
    return timed(lambda: solve(seconds))
