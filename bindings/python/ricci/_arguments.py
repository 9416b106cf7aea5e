"""The arguments of a call as arrays and rows, and its results in the form that the arguments had."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ricci._arrays import CUDA, has_plain_type, is_tensor, needs_gradient, prepare_for_call
from ricci._errors import ArgumentError
from ricci._ingest import as_ragged, is_nested_tensor
from ricci._kinds import JAX_TRACE, NUMPY, Kind, kind_of, leading_kind
from ricci._ragged import Ragged


def _is_plain(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return has_plain_type(value)
    return kind is float or kind is int or (is_tensor(value) and not value.is_nested and has_plain_type(value))


class Arguments:
    """`values` has an array or a number for each argument, and `rows` its rows; None if all are dense."""

    __slots__ = ("_gives_jagged", "_kind", "_offsets", "rows", "values")

    def __init__(self, names: Sequence[str], given: Sequence[Any]) -> None:
        self.values = values = list(given)
        self.rows: tuple[Any, ...] | None = None
        self._kind: Kind = NUMPY
        self._offsets: dict[Any, Any] = {}
        self._gives_jagged = False
        rows: list[Any] = [None] * len(values)
        foreign = []
        for i, value in enumerate(values):
            if type(value) is not Ragged:
                if _is_plain(value):
                    continue
                self._gives_jagged |= is_nested_tensor(value)
                value = values[i] = as_ragged(names[i], value, self._kind_for_lists(names, value))
            if type(value) is Ragged:
                values[i], rows[i] = value._packed, value._rows
                self._offsets.setdefault(value._rows, value._offsets)
            if not _is_plain(values[i]):
                foreign.append(i)
        if self._offsets:
            self.rows = tuple(rows)
        if foreign:
            self._kind = leading_kind(map(kind_of, values, names))
            for i in foreign:
                values[i] = self._kind.adopt(names[i], values[i])

    @property
    def is_traced_by_jax(self) -> bool:
        return self._kind is JAX_TRACE

    def _kind_for_lists(self, names: Sequence[str], value: Any) -> Kind | None:
        """Lists have to be copied in any case, so they go to the GPU that holds the other arguments."""
        if not isinstance(value, list | tuple):
            return None
        kind = leading_kind(map(kind_of, (v._packed if type(v) is Ragged else v for v in self.values), names))
        return kind if kind.home[0] == CUDA else None

    def dress(self, results: list[Any], rows: tuple[Any, ...] | None) -> list[Any]:
        if self._kind.library == "jax":
            results = list(map(self._kind.finish, results))
        for i, own in enumerate(rows or ()):
            if own is not None:
                # PyTorch takes two jagged tensors to have one shape only if they share their offsets.
                offsets = self._offsets.get(own)
                ragged = Ragged._over(results[i], own, offsets if is_tensor(offsets) else None)
                results[i] = ragged.to_jagged() if self._gives_jagged and ragged.levels == 1 else ragged
        return results


def writable_part(name: str, given: Any, kind: Kind) -> tuple[Any, Any]:
    """The array that `out=` names for an output, as the library reads it, and its rows or None."""
    target = as_ragged(name, given) if is_nested_tensor(given) else given
    array, rows = (target._packed, target._rows) if type(target) is Ragged else (target, None)
    if isinstance(array, np.ndarray):
        ready: Any = prepare_for_call(name, array)
        is_writable = array.flags.writeable and (ready is array or np.may_share_memory(ready, array))
    elif is_tensor(array):
        ready = prepare_for_call(name, array)
        is_writable = ready is array and not needs_gradient([array])
        is_writable &= target is given or array.data_ptr() == given.values().data_ptr()
    else:
        is_writable = kind_of(array, name).library == "cupy"
        ready = kind.adopt(name, array) if is_writable else None
        is_writable = is_writable and ready.address == array.data.ptr
    if not is_writable:
        raise ArgumentError(f"out= for '{name}' must be a writable array of the result's type")
    return ready, rows


def detached(value: Any) -> Any:
    if type(value) is Ragged:
        return (
            Ragged._over(value._packed.detach(), value._rows, value._offsets)
            if needs_gradient([value._packed])
            else value
        )
    return value.detach() if is_tensor(value) else value
