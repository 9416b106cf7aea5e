"""Columns of any library that speaks Arrow's protocol of capsules."""

from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import TYPE_NAMES
from ricci._kinds import library_of
from ricci._ragged import Ragged


class _Values:
    """NumPy makes an array over the memory that this describes, and keeps it alive."""

    def __init__(self, owner: object, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self._owner = owner
        self.__array_interface__ = {"version": 3, "data": (address, True), "typestr": dtype.str, "shape": shape}


def is_arrow(value: Any) -> bool:
    """Data frames and their columns of numbers are left to NumPy, since Arrow would take a NaN for a null."""
    if type(value) is Ragged or not (
        hasattr(value, "__arrow_c_array__") or hasattr(value, "__arrow_c_stream__")
    ):
        return False
    if library_of(value) == "pyarrow" or not hasattr(value, "__array__"):
        return True
    return not hasattr(value, "columns") and "list" in str(getattr(value, "dtype", "list")).lower()


def from_arrow(column: Any) -> Any:
    """A NumPy array if no level is a list of varying length."""
    owner, address, code, bits, shape, rows = (
        _native.read_arrow_array(*column.__arrow_c_array__())
        if hasattr(column, "__arrow_c_array__")
        else _native.read_arrow_stream(column.__arrow_c_stream__())
    )
    dtype = np.dtype(TYPE_NAMES[code, bits])
    values = np.empty(shape, dtype) if 0 in shape else np.asarray(_Values(owner, address, dtype, shape))
    return values if rows is None else Ragged._over(values, rows)
