"""Whitened rows, whose Euclidean distances are those of Mahalanobis. Whitening needs float64."""

import importlib
from typing import Any

import numpy as np

from ricci._arrays import is_tensor, prepare
from ricci._errors import ArgumentError
from ricci._formula import Formula
from ricci._kinds import library_of
from ricci._library import library_formula


def as_array(name: str, value: Any) -> Any:
    if library_of(value) in ("cupy", "jax"):
        return value
    return prepare(name, value if is_tensor(value) else np.asanyarray(prepare(name, value)))


def widened(array: Any) -> Any:
    """JAX has no float64 by default, so its arrays become NumPy's."""
    if is_tensor(array):
        return array.double()
    return np.asarray(array, "float64") if library_of(array) == "jax" else array.astype("float64", copy=False)


def narrowed(array: Any) -> Any:
    return array.float() if is_tensor(array) else array.astype("float32")


def _algebra(matrix: Any) -> Any:
    return importlib.import_module(library_of(matrix)).linalg


def _cholesky(matrix: Any) -> Any:
    """None unless the matrix is positive definite."""
    algebra = _algebra(matrix)
    try:
        factor = algebra.cholesky(matrix)
    except getattr(algebra, "LinAlgError", np.linalg.LinAlgError):
        return None
    return factor if (factor == factor).all() else None  # CuPy gives NaN instead


def _definition(results: str, call: str) -> Formula:
    return library_formula(f"use mahalanobis\n{results} = {call}")


def _whitened(a: Any, b: Any, whitening: Any) -> tuple[Any, Any]:
    rows: tuple[Any, Any] = _definition("u, v", "whitened_rows(a, b, W)")(a, b, whitening)
    return rows


def whitened_by(a: Any, b: Any, inverse_covariance: Any) -> tuple[Any, Any] | None:
    """None if the matrix has no such square root."""
    factor = _cholesky(_definition("S", "symmetric_part(VI)")(inverse_covariance))
    return None if factor is None else _whitened(a, b, factor.T)


def whitened_together(a: Any, b: Any) -> tuple[Any, Any]:
    """By the covariance of all rows."""
    covariance = _definition("C", "pooled_covariance(a, b)")(a, b)
    if len(a) + len(b) <= a.shape[1]:
        raise ArgumentError("mahalanobis needs VI, or more rows than columns to estimate it from")
    if not (covariance == covariance).all():  # NaN in the data reaches every distance
        return _whitened(a, b, covariance)
    factor = _cholesky(covariance)
    if factor is not None:
        whitening = _algebra(factor).inv(factor)
        is_rough, is_singular = _definition("rough, singular", "judge_whitening(C, W)")(covariance, whitening)
        if not is_singular:
            rows = _whitened(a, b, whitening)
            return whitened_together(*rows) if is_rough else rows
    raise ArgumentError(
        "the covariance of the rows is singular, since a column is constant or follows from the others: "
        "leave that column out, or give VI"
    )


def float32_parts(rows: Any) -> list[Any]:
    return list(map(narrowed, _definition("leading, rest", "float32_parts(x)")(rows)))
