"""Ricci compiles formulas in index notation to fused CPU and GPU kernels, with derivatives."""

from ricci import _native
from ricci._distances import cdist, knn
from ricci._errors import (
    ArgumentError,
    BoundsError,
    DeviceError,
    Error,
    FileError,
    FormulaError,
    OutOfMemoryError,
)
from ricci._formula import Formula, formula

__version__ = _native.version
__all__ = [
    "ArgumentError",
    "BoundsError",
    "DeviceError",
    "Error",
    "FileError",
    "Formula",
    "FormulaError",
    "OutOfMemoryError",
    "cdist",
    "devices",
    "formula",
    "knn",
    "library",
]


def devices() -> list[str]:
    """The names of the devices: 'cpu', then 'cuda:0' and so on."""
    return ["cpu", *(f"cuda:{number}" for number in range(_native.count_gpus()))]


def library() -> dict[str, str]:
    """The text of each formula that `use` can bring in, by name."""
    return _native.read_library()
