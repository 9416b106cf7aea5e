"""Times sparse fits beside a plain solver on SciPy's sparse LU, and pose graphs beside Ceres too.

python bench/fit_sparse.py [intel sphere2500 town lattice curve image volume] [--peers plain,ceres]
"""

import argparse
import itertools
import os
from collections.abc import Callable
from pathlib import Path

import fit_ceres
import fit_sparse_problems as problems
import numpy as np
import ricci
from fit_sparse_problems import SparseFit
from measure import timed

THREADS = len(os.sched_getaffinity(0))
CERES_RADII = (1e4, 1e8, 1e12)  # its default, and first steps that are nearer to Gauss-Newton's


def time_ricci(fit: SparseFit, is_fresh: bool) -> tuple[float, ricci.FitResult]:
    """A fresh fit has its kernels, but makes its plans, orders the unknowns and allocates."""

    def solve() -> ricci.FitResult:
        formula = fit.formula.options() if is_fresh else fit.formula
        return ricci.fit(formula, fit.start, fit.data, target_cost=fit.target)

    solve()
    return timed(solve)


def time_ceres(fit: SparseFit) -> float:
    """The best of its settings that reach the target."""
    poses, times = np.column_stack(list(fit.start.values())), [np.inf]
    dimensions = fit.start["t"].shape[1]
    if dimensions == 3:
        poses[:, 3:] /= np.linalg.norm(poses[:, 3:], axis=1, keepdims=True)
    edges = [fit.data[name] for name in ("of", "to", "dR", "dt", "kappa", "tau")]
    for threads, radius in itertools.product({1, THREADS}, CERES_RADII):
        name = "plane" if dimensions == 2 else "space"
        seconds, found = fit_ceres.solve(
            name, "SPARSE_NORMAL_CHOLESKY", threads, fit.target, 3, poses, *edges, radius
        )
        if (
            fit.cost(ricci.Params(problems.EXAMPLE["as_poses"](found.reshape(poses.shape), dimensions)))
            <= fit.target
        ):
            times.append(seconds)
    return min(times)


def race(name: str, fit: SparseFit, peers: list[str]) -> None:
    (warm, result), (fresh, _) = time_ricci(fit, False), time_ricci(fit, True)
    if fit.cost(result.params) > fit.target:
        warm = fresh = np.inf
    print(f"{name}: {len(result.params.flat)} unknowns, {result.iterations} steps with {result.solver}")
    print(f"  Ricci {warm:8.4f} s, fresh {fresh:.4f} s, workspace {result.workspace_size / 2**20:.0f} MiB")
    times = {}
    if "plain" in peers:
        seconds, found = timed(fit.solve_plainly)
        times["plain"] = seconds if fit.cost(found) <= fit.target else np.inf
    if "ceres" in peers and "kappa" in fit.data:
        times["Ceres"] = time_ceres(fit)
    for peer, seconds in times.items():
        print(f"  {peer} {seconds:8.4f} s, ratio {seconds / warm:.1f}, fresh {seconds / fresh:.1f}", flush=True)


def main() -> None:
    folder = Path(os.environ.get("RICCI_DATA", ""))
    makers: dict[str, Callable[[], SparseFit]] = {
        "intel": lambda: problems.public_graph(folder, "intel"),
        "sphere2500": lambda: problems.public_graph(folder, "sphere2500"),
        "town": lambda: problems.town(10_000),
        "lattice": lambda: problems.lattice(10),
        "curve": lambda: problems.smooth_curve(200_000, 1000),
        "image": lambda: problems.fill_image(512, 0.05),
        "volume": lambda: problems.fill_volume(32, 0.05),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(makers))
    parser.add_argument("--peers", default="plain,ceres")
    arguments = parser.parse_args()
    for row in arguments.rows:
        if row not in makers:
            parser.error(f"there is no row {row}: choose from {', '.join(makers)}")
        if row in problems.CERTIFIED_SUMS and "RICCI_DATA" not in os.environ:
            print(f"{row} is skipped: RICCI_DATA does not name the folder of public data sets")
        else:
            race(row, makers[row](), arguments.peers.split(","))


if __name__ == "__main__":
    main()
