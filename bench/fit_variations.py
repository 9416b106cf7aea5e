"""The fits at odd sizes, in float64, column-major, spelled another way and ten times as large.

A varied fit takes another path, so its time is divided by its operations: residuals times iterations.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nist
import numpy as np
import ricci
from fit_problems import Arrays, Fit, Sizes, ladybug, network, two_matrices
from fit_ricci import MANY_STEPS, time_fit
from measure import timed

RESPELLED = {
    "F2": "e[i,j] = A[i,j] * (1 - B[i,j]); m[i,j] = (e[i,j] - B[i,i]) / (1 + x[i,j]); r[i,j] = y[i,j] - m[i,j]",
    "F3": "z[n,h] = b[h] + sum[k](x[n,k] * W[h,k]); t[n,h] = tanh(z[n,h])\n"
    "r[n] = y[n] - (c + sum[h](t[n,h] * v[h]))",
    "F4": """turn[c] = sqrt(sum[k<3](cameras[c,k]^2))
axis[c,k] = cameras[c,k] / turn[c] where k < 3
u[o,k] = axis[camera[o],k]
q[o,k] = points[point[o],k]
turned[o,k] = (q[o,(k+2) % 3] * u[o,(k+1) % 3] - q[o,(k+1) % 3] * u[o,(k+2) % 3]) * sin(turn[camera[o]]) +
    q[o,k] * cos(turn[camera[o]]) + u[o,k] * sum[m](q[o,m] * u[o,m]) * (1 - cos(turn[camera[o]])) where k < 3
moved[o,k] = cameras[camera[o],3+k] + turned[o,k] where k < 3
square[o] = (moved[o,0]^2 + moved[o,1]^2) / moved[o,2]^2
zoom[o] = ((square[o] * cameras[camera[o],8] + cameras[camera[o],7]) * square[o] + 1) * cameras[camera[o],6]
r[o,a] = seen[o,a] + zoom[o] * moved[o,a] / moved[o,2] where a < 2""",
}


def _converted(fit: Fit, dtype: Any = None, order: Any = "C") -> Fit:
    def convert(arrays: Arrays) -> Arrays:
        return {
            name: np.array(values, dtype if values.dtype.kind == "f" else None, order=order)
            for name, values in arrays.items()
        }

    return replace(fit, start=convert(fit.start), data=convert(fit.data), order=order)


def _first_of_scene(fit: Fit, cameras: int, points: int) -> Fit:
    kept = (fit.data["camera"] < cameras) & (fit.data["point"] < points)
    start = {"cameras": fit.start["cameras"][:cameras], "points": fit.start["points"][:points]}
    return replace(fit, start=start, data={name: values[kept] for name, values in fit.data.items()}, target=0)


def _repeated_points(fit: Fit, copies: int) -> Fit:
    points = fit.start["points"]
    data = {name: np.concatenate([values] * copies) for name, values in fit.data.items()}
    data["point"] += np.arange(copies, dtype=np.int32).repeat(len(fit.data["point"])) * len(points)
    start = fit.start | {"points": np.tile(points, (copies, 1))}
    return replace(fit, start=start, data=data, target=copies * fit.target)


def _varied(row: str, sizes: Sizes, folder: Path) -> dict[str, Fit]:
    if row == "F2":
        plain, odd, large = two_matrices(), two_matrices(97), two_matrices(316)
    elif row == "F3":
        inputs, hidden, samples = sizes
        plain, large = network(*sizes), network(inputs, hidden, 10 * samples)
        odd = network(inputs - 3, hidden - 1, samples - 3)
    else:
        plain = ladybug(folder)
        odd, large = _first_of_scene(plain, 47, 7001), _repeated_points(plain, 10)
    return {
        "as it stands": plain,
        "odd sizes": odd,
        **({"float64": _converted(plain, np.float64)} if row == "F3" else {}),
        "column-major": _converted(plain, order="F"),
        "respelled": replace(plain, formula=RESPELLED[row]),
        "ten times": large,
    }


def _operations(fit: Fit, result: ricci.FitResult) -> int:
    """Only in F3 does a residual read all unknowns."""
    residuals = int(np.prod(result.residuals.shape))
    if fit.row == "F3":
        return (result.iterations + result.linear_iterations) * residuals * len(result.params.flat)
    return result.iterations * residuals


def run_variations(row: str, sizes: Sizes, folder: Path, device: str, seconds: float) -> None:
    """A fit with no known target takes as many steps as the row's own."""
    own_time, own_steps = 0.0, 0
    for name, fit in _varied(row, sizes, folder).items():
        taken, result = time_fit(fit, device, seconds, MANY_STEPS if fit.target else own_steps)
        each = taken / _operations(fit, result)
        own_time, own_steps = own_time or each, own_steps or result.iterations
        cost = fit.cost(result.params.flat)
        print(
            f"{row} {name:14}{taken * 1e3:10.2f} ms  {each / own_time:5.2f} times the row's time per operation"
            f"  {result.solver}, {result.iterations} steps, {result.linear_iterations} inner iterations to "
            f"{cost / result.first_cost:.1e} of the first cost, error {abs(result.cost / cost - 1):.0e}",
            flush=True,
        )


def _varied_nist(problem: nist.Problem) -> dict[str, tuple[str, Arrays]]:
    """NIST sets the sizes, of which many are odd. Repeated rows keep the certified values."""
    model, observed = problem.formula.removeprefix("r[i] = ").rsplit(" - ", 1)
    table = np.stack(list(problem.columns.values()), 1)
    return {
        "as it stands": (problem.formula, problem.columns),
        "strided": (problem.formula, dict(zip(problem.columns, table.T, strict=True))),
        "respelled": (f"m[i] = {model}; r[i] = {observed} - m[i]", problem.columns),
        "ten times": (problem.formula, {name: np.tile(values, 10) for name, values in problem.columns.items()}),
    }


def _run_nist(problem: nist.Problem, number: int, text: str, data: Arrays) -> tuple[float, int, float]:
    formula, start = ricci.formula(text), ricci.Params(problem.start(number))
    ricci.fit(formula, start, data)
    seconds, result = timed(lambda: ricci.fit(formula, start, data), 0.02)
    digits = nist.correct_digits(result.params.flat, problem.certified)
    return seconds, result.iterations * len(result.residuals), digits


def run_nist_variations(folder: Path) -> None:
    runs: dict[str, list[tuple[float, int, float]]] = {}
    for problem in (nist.read_problem(folder, name) for name in nist.MODELS):
        for name, (text, data) in _varied_nist(problem).items():
            runs.setdefault(name, []).extend(_run_nist(problem, number, text, data) for number in (0, 1))
    own_time = 0.0
    for name, figures in runs.items():
        seconds, operations, digits = np.array(figures).T
        each = seconds.sum() / operations.sum()
        own_time = own_time or each
        print(
            f"F1 {name:14}{seconds.sum() * 1e3:10.2f} ms  {each / own_time:5.2f} times the row's time"
            f" per operation  digits: mean {digits.mean():.2f}, least {digits.min():.1f}"
        )
