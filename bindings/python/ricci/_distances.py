"""`cdist` and `knn`, from the formulas of the library."""

from functools import cache
from typing import Any

import numpy as np

from ricci._arrays import is_tensor, prepare
from ricci._errors import ArgumentError, reject_unknown
from ricci._formula import Formula, formula

# For each metric, the arguments that SciPy gives it. All but `w` have a default.
METRICS: dict[str, tuple[str, ...]] = {
    "braycurtis": ("w",),
    "canberra": ("w",),
    "chebyshev": ("w",),
    "cityblock": ("w",),
    "correlation": ("w",),
    "cosine": ("w",),
    "euclidean": ("w",),
    "hamming": ("w",),
    "jensenshannon": (),
    "mahalanobis": ("VI",),
    "minkowski": ("p", "w"),
    "seuclidean": ("V",),
    "sqeuclidean": ("w",),
}
ALIASES = {"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}
MINKOWSKI_CASES = {1: "cityblock", 2: "euclidean", float("inf"): "chebyshev"}
NEAREST = """
distance[i,r] = smallest[j](d[i,j], r) where r < count
index[i,r] = argsmallest[j](d[i,j], r) where r < count"""


@cache
def _metric_formula(metric: str, definition: str, names: tuple[str, ...], ending: str) -> Formula:
    return formula(f"use {metric}\nd = {definition}({', '.join(names)}){ending}")


def _inverse_covariance(a: Any, b: Any) -> Any:
    if len(a) + len(b) <= a.shape[1]:
        raise ArgumentError("mahalanobis needs VI, or more rows than columns to estimate it from")
    covariance = _metric_formula("mahalanobis", "pooled_covariance", ("a", "b"), "")(a, b)
    return covariance.inverse() if is_tensor(covariance) else np.linalg.inv(covariance)


def _resolve(a: Any, b: Any, metric: str, given: dict[str, Any], ending: str) -> tuple[Formula, dict[str, Any]]:
    metric = ALIASES.get(str(metric).lower(), str(metric).lower())
    reject_unknown("metric", [metric], list(METRICS))
    given = {name: value for name, value in given.items() if value is not None}
    if unknown := [name for name in given if name not in METRICS[metric]]:
        raise ArgumentError(f"the metric '{metric}' takes no argument '{unknown[0]}'")
    if metric == "minkowski":
        power = given.setdefault("p", 2)
        if not power > 0:
            raise ArgumentError(f"p must be above 0, not {power}")
        if not is_tensor(power) and power in MINKOWSKI_CASES:
            metric = MINKOWSKI_CASES[given.pop("p")]
    if metric == "seuclidean" and "V" not in given:
        given["V"] = _metric_formula(metric, "pooled_variance", ("a", "b"), "")(a, b)
    if metric == "mahalanobis" and "VI" not in given:
        given["VI"] = _inverse_covariance(prepare("a", a), prepare("b", b))
    names = ("a", "b", *(name for name in METRICS[metric] if name in given))
    definition = f"weighted_{metric}" if "w" in given else metric
    return _metric_formula(metric, definition, names, ending), {"a": a, "b": b, **given}


def cdist(a: Any, b: Any, metric: str = "euclidean", *, out: Any = None, **arguments: Any) -> Any:
    """The distance from each row of `a` to each row of `b`, under SciPy's names and arguments."""
    if metric == "euclidean" and not arguments:
        return _metric_formula(metric, metric, ("a", "b"), "")(a, b, out=out)
    distances, inputs = _resolve(a, b, metric, arguments, "")
    return distances(**inputs, out=out)


def knn(queries: Any, points: Any, k: int, metric: str = "euclidean", **arguments: Any) -> tuple[Any, Any]:
    """For each query, the distances to its `k` nearest points and their rows, nearest first.

    Ties go to the lower row. Past the number of points, the distance is inf and the row is -1.
    """
    if not isinstance(k, int | np.integer) or k < 0:
        raise ArgumentError(f"k must be a whole number of at least 0, not {k!r}")
    nearest, inputs = _resolve(queries, points, metric, arguments, NEAREST)
    found: tuple[Any, Any] = nearest(**inputs, count=int(k))
    return found
