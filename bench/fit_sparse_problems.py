"""Sparse fits: pose graphs, and linear problems on a line, an image and a volume."""

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ricci
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

Arrays = dict[str, Any]
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "pose_graph.py"))
CERTIFIED_SUMS = {"intel": 52.35, "sphere2500": 1687}  # of squares, from the paper on SE-Sync


@dataclass
class SparseFit:
    formula: ricci.Formula
    start: Arrays
    data: Arrays
    target: float = 0

    def residuals(self, params: ricci.Params) -> Any:
        return np.concatenate([np.ravel(output) for output in self.formula(params, **self.data)])

    def step(self, params: ricci.Params, residuals: Any, damping: float) -> ricci.Params:
        """By SciPy's sparse LU, with Ricci's Jacobian."""
        jacobian = self.formula.jacobian(params, sparse=True, **self.data)
        matrix = (jacobian.T @ jacobian + damping * sparse.identity(jacobian.shape[1])).tocsc()
        factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return params.like(params.flat - factors.solve(jacobian.T @ residuals))

    def solve_plainly(self, most_steps: int = 100) -> ricci.Params:
        """Levenberg-Marquardt as one would write it in ten lines."""
        params, damping = ricci.Params(self.start), 1e-6
        residuals = self.residuals(params)
        for _ in range(most_steps):
            if residuals @ residuals / 2 <= self.target:
                break
            trial = self.step(params, residuals, damping)
            new = self.residuals(trial)
            if new @ new < residuals @ residuals:
                params, residuals, damping = trial, new, max(damping / 10, 1e-9)
            else:
                damping *= 30
        return params

    def cost(self, params: ricci.Params) -> float:
        return float(np.sum(self.residuals(params) ** 2) / 2)


def public_graph(folder: Path, name: str) -> SparseFit:
    start, data = EXAMPLE["read_graph"](folder / "poses" / f"{name}.g2o.xz")
    return SparseFit(EXAMPLE["residuals"](start), start, data, CERTIFIED_SUMS[name] / 2 * 1.001)


def _made_graph(start: Arrays, data: Arrays) -> SparseFit:
    fit = SparseFit(EXAMPLE["residuals"](start), start, data)
    fit.target = 1.001 * fit.cost(fit.solve_plainly(12))
    return fit


def town(count: int, noise: float = 0.01, seed: int = 0) -> SparseFit:
    return _made_graph(*EXAMPLE["make_graph"](count, noise, seed))


def lattice(side: int, noise: float = 0.02) -> SparseFit:
    """Poses that fill a cube, each measured from its neighbours. Its factor is far denser than a surface's."""
    rng, numbers = np.random.default_rng(0), np.arange(side**3).reshape(side, side, side)
    place, turned = np.argwhere(numbers >= 0).astype(float), Rotation.from_quat(rng.normal(size=(side**3, 4)))
    of, to = (np.concatenate([np.delete(numbers, end, axis).ravel() for axis in range(3)]) for end in (-1, 0))
    turn = turned[of].inv() * turned[to] * Rotation.from_rotvec(rng.normal(0, noise, (len(of), 3)))
    move = turned[of].inv().apply(place[to] - place[of]) + rng.normal(0, noise, (len(of), 3))
    weights = {"tau": np.full(len(of), 1 / noise), "kappa": np.full(len(of), 0.5**0.5 / noise)}
    guess = turned * Rotation.from_rotvec(rng.normal(0, 0.3, place.shape))
    start = {"t": place + rng.normal(0, 0.3, place.shape), "q": guess.as_quat()}
    return _made_graph(start, {"of": of, "to": to, "dt": move, "dR": turn.as_matrix()} | weights)


def _linear(text: str, start: Arrays, data: Arrays) -> SparseFit:
    """The target is the cost of the exact solution, and a millionth more."""
    fit, params = SparseFit(ricci.formula(text), start, data), ricci.Params(start)
    fit.target = (1 + 1e-6) * fit.cost(fit.step(params, fit.residuals(params), 0))
    return fit


def smooth_curve(count: int, stiffness: float) -> SparseFit:
    y = np.sin(np.arange(count) / 700) + np.random.default_rng(0).normal(0, 0.3, count)
    text = f"near[i] = z[i] - y[i]; bend[i] = {stiffness} * (z[i+2] - 2*z[i+1] + z[i])"
    return _linear(text, {"z": np.zeros(count)}, {"y": y})


def fill_image(side: int, share: float) -> SparseFit:
    rng, at = np.random.default_rng(0), np.arange(side)
    y = np.outer(np.sin(at / 30), np.cos(at / 17)) + rng.normal(0, 0.1, (side, side))
    text = """near[i,j] = seen[i,j] * (u[i,j] - y[i,j])
              down[i,j] = 5 * (u[i+1,j] - u[i,j]); across[i,j] = 5 * (u[i,j+1] - u[i,j])"""
    return _linear(text, {"u": np.zeros_like(y)}, {"y": y, "seen": 1.0 * (rng.random(y.shape) < share)})


def fill_volume(side: int, share: float) -> SparseFit:
    rng = np.random.default_rng(0)
    y = np.sin(np.indices((side,) * 3).sum(0) / 9) + rng.normal(0, 0.1, (side,) * 3)
    text = """near[i,j,k] = seen[i,j,k] * (u[i,j,k] - y[i,j,k]); down[i,j,k] = 5 * (u[i+1,j,k] - u[i,j,k])
              across[i,j,k] = 5 * (u[i,j+1,k] - u[i,j,k]); deep[i,j,k] = 5 * (u[i,j,k+1] - u[i,j,k])"""
    return _linear(text, {"u": np.zeros_like(y)}, {"y": y, "seen": 1.0 * (rng.random(y.shape) < share)})
