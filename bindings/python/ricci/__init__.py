"""Ricci compiles formulas in index notation to fused CPU and GPU kernels, with derivatives."""

from ricci import _native
from ricci._distances import cdist, knn, pdist
from ricci._each import EachResult
from ricci._einsum import einsum
from ricci._errors import (
    ArgumentError,
    BoundsError,
    DeviceError,
    Error,
    FileError,
    FormulaError,
    OutOfMemoryError,
    RankError,
)
from ricci._fit import FitResult, Progress, fit
from ricci._formula import Formula, formula
from ricci._ingest import ragged, to_device
from ricci._minimize import MinimizeProgress, MinimizeResult, minimize
from ricci._model import Residuals
from ricci._neighbors import neighbors
from ricci._optimizers import SGD, Adam
from ricci._params import Params
from ricci._ragged import Ragged
from ricci._ranks import Ranks
from ricci._weights import weights_from_torch

__version__ = _native.version
__all__ = [
    "SGD",
    "Adam",
    "ArgumentError",
    "BoundsError",
    "DeviceError",
    "EachResult",
    "Error",
    "FileError",
    "FitResult",
    "Formula",
    "FormulaError",
    "MinimizeProgress",
    "MinimizeResult",
    "OutOfMemoryError",
    "Params",
    "Progress",
    "Ragged",
    "RankError",
    "Ranks",
    "Residuals",
    "cdist",
    "devices",
    "einsum",
    "fit",
    "formula",
    "knn",
    "library",
    "minimize",
    "neighbors",
    "pdist",
    "ragged",
    "to_device",
    "weights_from_torch",
]


def devices() -> list[str]:
    """The names of the devices: 'cpu', then 'cuda:0' and so on."""
    return ["cpu", *(f"cuda:{number}" for number in range(_native.count_gpus()))]


def library() -> dict[str, str]:
    """The text of each formula that `use` can bring in, by name."""
    return _native.read_library()
