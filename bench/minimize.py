"""Logistic regression to 1e-6 of the first gradient, beside SciPy's L-BFGS-B with JAX and PyTorch's L-BFGS.

python bench/minimize.py [--rows 100000] [--columns 200] [--dtype float32] [--device cuda] [--spread 10]

Each time is the best of some warm runs, and NumPy checks each result in float64. The columns are independent,
with scales that differ by the factor `spread`. Ricci's time includes the copy of the data that its result
keeps.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import ricci
import scipy.optimize
import scipy.special

TOLERANCE = 1e-6
LOSS = ricci.formula("loss = mean[i](softplus(-y[i] * sum[k](X[i,k] * w[k])))")
Solver = Callable[[], tuple[Any, int]]


def gradient_norm(X: Any, y: Any, w: Any) -> float:
    X = X.astype(float)
    return float(np.linalg.norm((y * scipy.special.expit(-y * (X @ w))) @ X) / len(X))


def with_ricci(X: Any, y: Any, device: str, **options: Any) -> Solver:
    data = (
        {"X": X, "y": y}
        if device == "cpu"
        else {"X": ricci.to_device(X, device), "y": ricci.to_device(y, device)}
    )

    def solve() -> tuple[Any, int]:
        found = ricci.minimize(LOSS, {"w": np.zeros(X.shape[1], X.dtype)}, data, device=device, **options)
        return found.params.flat, found.evaluations

    return solve


def with_scipy(X: Any, y: Any, device: str, target: float) -> Solver:
    import jax

    jax.config.update("jax_enable_x64", X.dtype == np.float64)
    jax.config.update("jax_default_matmul_precision", "highest")
    data = jax.device_put((X, y), jax.devices("cpu" if device == "cpu" else "gpu")[0])
    both = jax.jit(jax.value_and_grad(lambda w, X, y: jax.nn.softplus(-y * (X @ w)).mean()))

    def solve() -> tuple[Any, int]:
        norms = []

        def evaluate(w: Any) -> tuple[float, Any]:
            value, gradient = both(w.astype(X.dtype), *data)
            norms.append(np.linalg.norm(gradient))
            return float(value), np.asarray(gradient, float)

        def stop_at_target(_: Any) -> None:
            if norms[-1] <= target:
                raise StopIteration

        found = scipy.optimize.minimize(
            evaluate,
            np.zeros(X.shape[1]),
            jac=True,
            method="L-BFGS-B",
            callback=stop_at_target,
            options={"ftol": 0, "gtol": 0},
        )
        return found.x, found.nfev

    return solve


def with_torch(X: Any, y: Any, device: str, target: float) -> Solver:
    import torch

    X, y = torch.from_numpy(X).to(device), torch.from_numpy(y).to(device)

    def solve() -> tuple[Any, int]:
        w, reached, count = torch.zeros_like(X[0], requires_grad=True), [], 0
        optimizer = torch.optim.LBFGS(
            [w], max_iter=500, tolerance_grad=0, tolerance_change=1e-14, line_search_fn="strong_wolfe"
        )

        def evaluate() -> Any:
            nonlocal count
            count += 1
            optimizer.zero_grad()
            loss = torch.nn.functional.softplus(-y * (X @ w)).mean()
            torch.autograd.backward(loss)
            if w.grad is not None and w.grad.norm() <= target:
                reached.append(w.detach().clone())
                raise StopIteration
            return loss

        with suppress(StopIteration):
            optimizer.step(evaluate)  # type: ignore[no-untyped-call]
        return (reached[0] if reached else w.detach()).cpu().numpy(), count

    return solve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=200)
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--spread", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", default="scipy,torch")
    arguments = parser.parse_args()
    rng, device = np.random.default_rng(0), arguments.device
    X = rng.standard_normal((arguments.rows, arguments.columns), np.float32)
    chances = scipy.special.expit(
        X @ rng.standard_normal(arguments.columns, np.float32) * 2 / arguments.columns**0.5
    )
    y = np.where(rng.random(len(X)) < chances, 1, -1).astype(arguments.dtype)
    X = (X * np.geomspace(1, arguments.spread, arguments.columns, dtype=np.float32)).astype(arguments.dtype)
    first = gradient_norm(X, y, np.zeros(arguments.columns))
    solvers = {
        "ricci": with_ricci(X, y, device, gradient_tolerance=TOLERANCE),
        "ricci, errors=False": with_ricci(X, y, device, gradient_tolerance=TOLERANCE, errors=False),
        "ricci, default tolerance": with_ricci(X, y, device),
    }
    for name, make in (("scipy", with_scipy), ("torch", with_torch)):
        if name in arguments.peers:
            solvers[name] = make(X, y, device, TOLERANCE * first)
    print(
        f"{'':26}{'first call':>11}{'seconds':>9}{'of CPU':>8}{'evaluations':>13}{'gradient':>10}{'ratio':>7}"
    )
    own = 0.0
    for name, solve in solvers.items():
        times = []
        for _ in range(1 + arguments.repeats):
            wall, used = time.perf_counter(), time.process_time()
            w, evaluations = solve()
            times.append((time.perf_counter() - wall, time.process_time() - used))
        seconds, cpu = min(times[1:])
        own, share = own or seconds, gradient_norm(X, y, w) / first
        missed = "  did not reach the tolerance" if share > 1.1 * TOLERANCE else ""
        timings = f"{times[0][0]:11.3f}{seconds:9.3f}{cpu:8.3f}"
        print(f"{name:26}{timings}{evaluations:13}{share:10.1e}{seconds / own:7.2f}{missed}")


if __name__ == "__main__":
    main()
