"""Fits the rates of a differential equation, and its starting point, through the steps that solve it.

python examples/runge_kutta.py

Prey x and predators y follow x' = x (a - b y) and y' = y (d x - c). SciPy makes the counts, with 5% of noise.
"""

from typing import Any

import numpy as np
import ricci
from scipy.integrate import solve_ivp

TRUTH = {"a": 1.1, "b": 0.4, "c": 0.9, "d": 0.25}
START, INTERVAL, COUNTS, NOISE = [6.0, 2.0], 0.25, 60, 0.05

# Four steps of the classical Runge-Kutta method lie between two counts.
model = ricci.formula("""
    slope(species, x, y) = ifelse(species == 0, x * (a - b * y), y * (d * x - c))
    h = interval / 4
    scan t < 4 * n {
      before u[s] = start[s]
      k1[t,s] = slope(s, u[t-1,0], u[t-1,1]) where s < 2
      k2[t,s] = slope(s, u[t-1,0] + h/2 * k1[t,0], u[t-1,1] + h/2 * k1[t,1]) where s < 2
      k3[t,s] = slope(s, u[t-1,0] + h/2 * k2[t,0], u[t-1,1] + h/2 * k2[t,1]) where s < 2
      k4[t,s] = slope(s, u[t-1,0] + h * k3[t,0], u[t-1,1] + h * k3[t,1]) where s < 2
      u[t,s] = u[t-1,s] + h/6 * (k1[t,s] + 2 * k2[t,s] + 2 * k3[t,s] + k4[t,s])
    }
    counts[i,s] ~ u[4*i+3, s]
""")


def solution(a: float, b: float, c: float, d: float, *start: float) -> Any:
    times = INTERVAL * np.arange(1, COUNTS + 1)
    path = solve_ivp(
        lambda _, u: [u[0] * (a - b * u[1]), u[1] * (d * u[0] - c)],
        (0, times[-1]),
        start,
        t_eval=times,
        rtol=1e-10,
        atol=0,
    )
    return path.y.T


def make_counts() -> Any:
    exact = solution(*TRUTH.values(), *START)
    return exact * np.random.default_rng(0).normal(1, NOISE, exact.shape)


def fit_rates(counts: Any) -> Any:
    guess = ricci.Params(a=1, b=0.5, c=1, d=0.3, start=counts[0])
    data = {"counts": counts, "interval": INTERVAL, "n": len(counts)}
    return ricci.fit(model, guess, data=data, sigma=NOISE * counts)


if __name__ == "__main__":
    result = fit_rates(make_counts())
    print(f"{result.reason}, after {result.iterations} iterations")
    for name, value in TRUTH.items():
        print(f"{name} = {result.params[name]:.3f} +- {result.stderr[name]:.3f}   (made with {value})")
