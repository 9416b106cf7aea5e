"""Many independent fits at once."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import is_tensor, place_of
from ricci._covariance import Covariance, Problem
from ricci._errors import ArgumentError
from ricci._formula import Formula
from ricci._params import Params, empty_beside

# Of the cost, the first cost, `converged`, the stop, the iterations, the evaluations and `dof`.
RESULT_TYPES = (np.float64, np.float64, np.bool_, np.int32, np.int32, np.int32, np.int64)


def _beside(params: Params, array: Any) -> Any:
    """Of the kind and on the device of the parameters."""
    flat = params.flat
    return sys.modules["torch"].from_numpy(array).to(flat.device) if is_tensor(flat) else array


@dataclass(eq=False, repr=False)
class EachResult:
    """The ends of many fits. The arrays have an element for each; one that could not start has a NaN cost."""

    params: Params
    stderr: Params
    cost: Any
    first_cost: Any
    converged: Any
    iterations: Any
    evaluations: Any
    dof: Any
    _stop: Any
    _indices: str
    _places: tuple[int, ...]  # in the flat vector, of the unknowns of the first fit
    _covariance: Covariance
    _model: Formula | None

    @cached_property
    def reason(self) -> Any:
        """Why each fit ended: a NumPy array of strings."""
        stops = range(int(self._stop.max(initial=0)) + 1)
        return np.array([_native.each_reason(stop) for stop in stops], object)[self._stop]

    @cached_property
    def residuals(self) -> Any:
        """Shaped like the outputs."""
        problem, reached = self._covariance.require_problem(), self._covariance.reached
        with problem.open(reached) as call:
            values = empty_beside(reached.flat, call.model.residual_count)
            _native.each_errors(
                call.native, self._indices, problem.settings(reached), False, None, place_of(values)
            )
        parts, named = call.model.split(values, reached._home()), getattr(problem.residuals, "_named", None)
        return named(*parts) if named else parts[0]

    def covariance(self, name: str | None = None, *, absolute_sigma: bool | None = None) -> Any:
        """A matrix for each fit: of its elements of one block, or of all its unknowns, block by block."""
        reached = self._covariance.reached
        matrices = self._matrices(
            self._covariance.absolute_sigma if absolute_sigma is None else bool(absolute_sigma)
        )
        if name is not None:
            own = [k for k, place in enumerate(self._places) if place in range(self._size)[reached.slice(name)]]
            if not own:
                raise ArgumentError(f"the block '{name}' holds no unknowns of the fits")
            matrices = matrices[:, own[0] : own[-1] + 1, own[0] : own[-1] + 1]
        shaped = matrices.reshape(
            *self._stop.shape, *matrices.shape[1:], order="F" if reached.order == "F" else "C"
        )
        return _beside(reached, shaped.astype(f"float{8 * reached.flat.itemsize}", copy=False))

    def explain(self, cuda_architecture: int | None = None) -> str:
        """The generated source. For an architecture such as 90 it is compiled even without that GPU."""
        problem, reached = self._covariance.require_problem(), self._covariance.reached
        with problem.open(reached) as call:
            return _native.explain_each(
                call.native, self._indices, problem.settings(reached), cuda_architecture or 0
            )

    def __repr__(self) -> str:
        return f"EachResult({int(self.converged.sum())} of {self._stop.size} fits converged; {self.params!r})"

    def __getstate__(self) -> dict[str, Any]:
        # The type of a formula's outputs has no name to be pickled by.
        return {name: value for name, value in self.__dict__.items() if name not in ("residuals", "reason")}

    @property
    def _size(self) -> int:
        return len(self.params.flat)

    def _matrices(self, absolute_sigma: bool) -> Any:
        problem, reached = self._covariance.require_problem(), self._covariance.reached
        matrices = np.empty((self._stop.size, len(self._places), len(self._places)))
        with problem.open(reached) as call:
            _native.each_errors(
                call.native, self._indices, problem.settings(reached), absolute_sigma, matrices, None
            )
        return matrices


def fit_each(
    problem: Problem, model: Formula | None, point: Params, each: str | Sequence[str], absolute_sigma: bool
) -> EachResult:
    """`point` moves to the results."""
    names = [each] if isinstance(each, str) else each
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"each names an index of the outputs, as in each='s', or several; it is {each!r}")
    indices, settings = ",".join(names), problem.settings(point)
    with problem.open(point) as call:
        shape, places = _native.split_model(call.native, indices, settings)
        errors, found = np.empty(len(point.flat)), [np.empty(math.prod(shape), kind) for kind in RESULT_TYPES]
        _native.fit_each(call.native, indices, settings, absolute_sigma, errors, *found)
    kept = Covariance("there was no memory for a copy of its data", point.copy(), absolute_sigma)
    # Fits that are done are worth more than their covariances. PyTorch's lack of memory is a RuntimeError.
    with suppress(MemoryError, RuntimeError):
        kept.problem = problem.with_own_data(call)
    stderr = point._over(_beside(point, errors.astype(f"float{8 * point.flat.itemsize}", copy=False)))
    arrays = [vector.reshape(shape, order="F" if point.order == "F" else "C") for vector in found]
    stop = arrays.pop(3)
    cost, first_cost, converged, iterations, evaluations, dof = (_beside(point, array) for array in arrays)
    return EachResult(
        point,
        stderr,
        cost,
        first_cost,
        converged,
        iterations,
        evaluations,
        dof,
        stop,
        indices,
        places,
        kept,
        model,
    )
