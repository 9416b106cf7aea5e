"""Times the fits F1 to F4 beside their peers, and checks each result in float64.

python bench/fits.py [F1 F2 F3 F4] [--device cuda] [--peers jax,ceres] [--seconds 20] [--seeds 3] [--variations]
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fit_ceres
import fit_peers
import nist
import numpy as np
import ricci
import scipy.optimize
from fit_problems import Fit, ladybug, network, two_matrices
from fit_ricci import time_fit
from fit_variations import run_nist_variations, run_variations
from measure import timed

Timing = tuple[float, Any]  # the seconds, and the unknowns that were found
THREADS = len(os.sched_getaffinity(0))
CERES_SOLVERS = {
    "F2": ("SPARSE_NORMAL_CHOLESKY", "DENSE_SCHUR", "CGNR"),
    "F4": ("DENSE_SCHUR", "SPARSE_SCHUR", "ITERATIVE_SCHUR"),
}


def scipy_on_nist(problem: nist.Problem, number: int, method: str) -> Timing:
    names = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "pi")} | {"atan": np.arctan}
    code = f"lambda {', '.join(problem.start(0))}: {nist.residual(problem.name).replace('^', '**')}"
    model = eval(code, names | problem.columns)
    steps = 1e-30j * np.eye(len(problem.certified))

    def jacobian(b: Any) -> Any:  # exact, by complex steps, and all columns in one call
        return model(*(b + steps).T[:, :, None]).imag.T * 1e30

    options: dict[str, Any] = {
        "method": method,
        "ftol": 1e-15,
        "xtol": 1e-15,
        "gtol": 1e-15,
        "max_nfev": 10_000,
    }
    return timed(
        lambda: scipy.optimize.least_squares(
            lambda b: model(*b), problem.starts[number], jacobian, **options
        ).x,
        0.02,
    )


def ceres_on_nist(problem: nist.Problem, number: int, solver: str) -> Timing:
    y, *x = problem.columns.values()
    return fit_ceres.solve(problem.name, solver, 1, 0, 9, problem.starts[number], y, x[0], x[-1])


def ricci_on_nist(problem: nist.Problem, number: int, **options: Any) -> Timing:
    solve = partial(
        ricci.fit, ricci.formula(problem.formula), ricci.Params(problem.start(number)), problem.columns
    )
    solve()
    return timed(lambda: solve(**options).params.flat, 0.02)


def run_nist(folder: Path, wanted: Callable[[str], bool]) -> None:
    runs = [(nist.read_problem(folder, name), number) for name in nist.MODELS for number in (0, 1)]
    solvers: dict[str, Callable[[nist.Problem, int], Timing]] = {"ricci": ricci_on_nist}
    solvers["ricci tight"] = partial(ricci_on_nist, **nist.TIGHT)
    solvers |= {f"ceres {s}": partial(ceres_on_nist, solver=s) for s in ("DENSE_QR", "DENSE_NORMAL_CHOLESKY")}
    solvers |= {f"scipy {method}": partial(scipy_on_nist, method=method) for method in ("lm", "trf")}
    for name in filter(wanted, solvers):
        timings = [solvers[name](*run) for run in runs]
        digits = [
            nist.correct_digits(found, run[0].certified) for (_, found), run in zip(timings, runs, strict=True)
        ]
        seconds = sum(seconds for seconds, _ in timings)
        found_digits = f"digits: mean {np.mean(digits):.2f}, least {min(digits):.1f}"
        print(f"F1 {name:32} {seconds * 1e3:10.2f} ms  {found_digits}")


def with_ricci(fit: Fit, device: str, seconds: float, is_fresh: bool) -> Timing:
    taken, result = time_fit(fit, device, seconds, is_fresh=is_fresh)
    work = f"{result.iterations} steps, {result.linear_iterations} inner iterations"
    print(f"   {result.solver}: {work}, workspace {result.workspace_size / 2**20:.0f} MiB")
    return taken, result.params.flat


def with_ceres(fit: Fit, solver: str, threads: int) -> Timing:
    if fit.row == "F4":
        return fit_ceres.solve(
            "F4", solver, threads, fit.target, 3, ricci.Params(fit.start).flat, *fit.data.values()
        )
    pairs = np.stack(list(fit.start.values()), -1)
    seconds, found = fit_ceres.solve("F2", solver, threads, fit.target, 5, pairs, *fit.data.values())
    return seconds, found.reshape(-1, 2).T.ravel()


def contenders(fit: Fit, device: str, seconds: float) -> Iterator[tuple[str, Callable[[], Timing]]]:
    def limited(prepare: Callable[..., Callable[[float], Any]], *arguments: Any) -> Timing:
        solve = prepare(fit, *arguments)
        if fit.row == "F2":
            solve(seconds)
        return timed(partial(solve, seconds))

    yield "ricci", partial(with_ricci, fit, device, seconds, False)
    if fit.row != "F3":
        yield "ricci fresh", partial(with_ricci, fit, device, seconds, True)
    for solver in CERES_SOLVERS.get(fit.row, ()):
        for threads in {THREADS} if fit.row == "F4" else {1, THREADS}:
            yield f"ceres {solver} x{threads}", partial(with_ceres, fit, solver, threads)
    if fit.row != "F3":
        yield "scipy", partial(limited, fit_peers.with_scipy)
    for gain in {"F2": (0.1, 0.01, 0.001), "F3": (0.3, 0.1, 0.03, None)}.get(fit.row, ()):
        for name, prepare in (("jax", fit_peers.with_jax), ("torch", fit_peers.with_torch)):
            yield (
                f"{name} {f'matrix-free {gain}' if gain else 'dense'}",
                partial(limited, prepare, device, gain),
            )
            if fit.row == "F3" and gain:
                yield f"{name} with decay {gain}", partial(limited, prepare, device, gain, True)


def run_fits(fits: list[Fit], device: str, seconds: float, wanted: Callable[[str], bool]) -> None:
    """Prints the mean time over the fits, and the worst cost as a multiple of the target."""
    for entries in zip(*(contenders(fit, device, seconds) for fit in fits), strict=True):
        if not wanted(name := entries[0][0]):
            continue
        time.sleep(0.3)  # for the threads of the last library to stop spinning
        timings = [measure() for _, measure in entries]
        excess = max(fit.cost(found) / fit.target for fit, (_, found) in zip(fits, timings, strict=True))
        verdict = "reached" if excess <= 1.001 else f"NOT REACHED: {excess:.4g} times the target"
        print(f"{fits[0].row} {name:32} {np.mean([t for t, _ in timings]) * 1e3:10.2f} ms  {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["F1", "F2", "F3", "F4"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--peers", default="", help="only those whose name starts with one of these")
    parser.add_argument("--seconds", type=float, default=20, help="after which a peer is stopped")
    parser.add_argument("--seeds", type=int, default=3, help="of F3, whose path is chaotic")
    parser.add_argument("--variations", action="store_true")
    arguments = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    folder = Path(os.environ.get("RICCI_DATA", ""))
    sizes = (40, 48, 10_000) if arguments.device == "cpu" else (100, 198, 40_000)
    makers: dict[str, Callable[[], list[Fit]]] = {
        "F2": lambda: [two_matrices()],
        "F3": lambda: [network(*sizes, seed) for seed in range(arguments.seeds)],
        "F4": lambda: [ladybug(folder)],
    }

    def wanted(name: str) -> bool:
        return name.startswith(tuple(arguments.peers.split(",")))

    warnings.simplefilter("ignore", RuntimeWarning)  # trial steps overflow
    for row in arguments.rows:
        if row in ("F1", "F4") and "RICCI_DATA" not in os.environ:
            print(f"{row} is skipped: RICCI_DATA does not name the folder of public data sets")
        elif row == "F1":
            run_nist(folder, wanted)
            if arguments.variations:
                run_nist_variations(folder)
        else:
            run_fits(makers[row](), arguments.device, arguments.seconds, wanted)
            if arguments.variations:
                run_variations(row, sizes, folder, arguments.device, arguments.seconds)


if __name__ == "__main__":
    main()
