"""NumPy's einsum strings, as formulas."""

import string
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ricci import _native
from ricci._errors import ArgumentError
from ricci._formula import Formula, formula
from ricci._ragged import Ragged
from ricci._recording import constant_in_graphs, is_being_traced

KEPT = 256
LETTERS = string.ascii_uppercase + string.ascii_lowercase

_formula_of_text = lru_cache(KEPT)(formula)


@constant_in_graphs
@lru_cache(4 * KEPT)
def _formula_for(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Formula:
    return _formula_of_text(_native.einsum_text(subscripts, shapes))


def _spelled(labels: Any) -> str:
    if not isinstance(labels, Sequence | np.ndarray) or not all(
        label is ... or (isinstance(label, int | np.integer) and 0 <= label < len(LETTERS)) for label in labels
    ):
        raise ArgumentError(
            f"einsum takes a string first, or after each operand a list of numbers below {len(LETTERS)}"
        )
    return "".join("..." if label is ... else LETTERS[label] for label in labels)


def _shape_of(operand: Any) -> tuple[int, ...]:
    if isinstance(operand, Ragged):
        raise ArgumentError("einsum takes dense operands: write a formula for ragged ones")
    if is_being_traced() and hasattr(operand, "shape"):
        # The formula shows only which axes are broadcast, so one graph serves all other sizes.
        return tuple([1 if extent == 1 else 2 for extent in operand.shape])
    return tuple(map(int, np.shape(operand)))


def einsum(subscripts: Any, /, *operands: Any, out: Any = None, optimize: Any = True) -> Any:
    """As `numpy.einsum`, for any arrays that a formula takes, and with their gradients.

    It is one formula, whose products always take their cheapest order, so `optimize` changes nothing.
    """
    if not isinstance(subscripts, str):
        *pairs, last = subscripts, *operands
        result, pairs = ("", [*pairs, last]) if len(pairs) % 2 else ("->" + _spelled(last), pairs)
        subscripts, operands = ",".join(map(_spelled, pairs[1::2])) + result, tuple(pairs[::2])
    made = _formula_for(subscripts, tuple(map(_shape_of, operands)))
    return made(*operands) if out is None else made(*operands, out=out)
