"""What the detour costs or gains on matrix-free fits: their inner iterations, and the costs they reach.

python bench/fit_detour.py [--seeds 3] [NAME...]
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import ricci

Arrays = dict[str, Any]
Problem = tuple[str, Arrays, Arrays]  # the formula, the start and the data


def deblurring(rng: np.random.Generator) -> Problem:
    """Linear, badly conditioned and noisy."""
    at = np.linspace(0, 1, 300)
    blur = np.exp(-(((at[:, None] - at) / 0.03) ** 2))
    y = blur @ (2 + (np.sin(20 * at) > 0)) + rng.normal(0, 0.1, 300)
    text = "r[i] = sum[j](K[i,j] * z[j]) - y[i]; smooth[j] = 0.05 * (z[j+1] - z[j])"
    return text, {"z": np.zeros(300)}, {"K": blur, "y": y}


def phase_retrieval(rng: np.random.Generator) -> Problem:
    """Few measurements for its unknowns, so that it has false minima."""
    a = rng.normal(size=(300, 100))
    data = {"A": a, "y": (a @ rng.normal(size=100)) ** 2 + rng.normal(0, 0.1, 300)}
    return "r[i] = sum[j](A[i,j] * z[j])^2 - y[i]", {"z": rng.normal(size=100)}, data


def completion(rng: np.random.Generator) -> Problem:
    """A matrix of rank 5, from a fifth of its elements."""
    whole = rng.normal(size=(80, 5)) * 0.5 ** np.arange(5) @ rng.normal(size=(5, 80))
    data = {"y": whole + rng.normal(0, 0.01, whole.shape), "seen": 1.0 * (rng.random(whole.shape) < 0.2)}
    start = {name: rng.normal(size=(80, 5)) for name in "UV"}
    return "r[i,j] = seen[i,j] * (sum[k](U[i,k] * V[j,k]) - y[i,j])", start, data


def steering(rng: np.random.Generator) -> Problem:
    """The forces that lead a pendulum along a path."""
    text = """scan t {
      speed[t] = 0.98 * speed[t-1] + 0.1 * (u[t] - sin(angle[t-1]))
      angle[t] = angle[t-1] + 0.1 * speed[t]
    }
    miss[t] = angle[t] - path[t]; effort[t] = 0.03 * u[t]; outputs miss, effort"""
    return text, {"u": np.zeros(400)}, {"path": np.sin(np.arange(400) / 30) + rng.normal(0, 0.05, 400)}


def regression(rng: np.random.Generator) -> Problem:
    """Rates from features that are much alike."""
    x = rng.normal(size=(1000, 100)) * np.geomspace(1, 0.003, 100) @ rng.normal(size=(100, 100)) / 10
    data = {"x": x, "y": np.exp(x @ rng.normal(0, 0.2, 100)) + rng.normal(0, 0.1, 1000)}
    return "r[i] = exp(sum[j](x[i,j] * w[j])) - y[i]", {"w": np.zeros(100)}, data


PROBLEMS: list[Callable[[np.random.Generator], Problem]] = [
    deblurring,
    phase_retrieval,
    completion,
    steering,
    regression,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'':21}{'with the detour':>30}{'without':>30}")
    for problem in PROBLEMS:
        for seed in range(arguments.seeds if not arguments.names or problem.__name__ in arguments.names else 0):
            text, start, data = problem(np.random.default_rng(seed))
            print(f"{problem.__name__:19}{seed:2}", end="")
            for detour in True, False:
                r = ricci.fit(
                    text, start, data, solver="matrix_free", detour=detour, max_iterations=150, progress=False
                )
                print(f"{r.linear_iterations:12} to {r.cost:13.7g}{' ' if r.converged else '*'}", end="")
            print(flush=True)
    print("* did not converge")


if __name__ == "__main__":
    main()
