"""Lists of the points within a radius."""

from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import is_tensor, layout_of, place_of
from ricci._errors import ArgumentError
from ricci._kinds import NUMPY, kind_of, leading_kind
from ricci._packing import run_natively, target_for
from ricci._ragged import Ragged


def neighbors(x: Any, y: Any, radius: float, box: Any = None) -> Ragged:
    """For each row of `x`, the numbers of the rows of `y` that lie at most `radius` away, in rising order.

    `box` makes space periodic: it is one side, or a side for each column. 0 and inf leave an axis open.
    """
    try:
        radius = float(radius)
    except (TypeError, ValueError):
        raise ArgumentError(f"the radius must be one number, not {type(radius).__name__}") from None
    given = {"x": x, "y": y, "box": 0.0 if box is None else box}
    kind = leading_kind(kind_of(given[name], name) for name in ("x", "y"))
    arrays = [kind.adopt(name, value.detach() if is_tensor(value) else value) for name, value in given.items()]
    arrays = [NUMPY.adopt("a number", np.array(a)) if type(a) in (int, float) else a for a in arrays]
    described = [(layout_of(array), place_of(array)) for array in arrays]
    found, rows, _ = run_natively(_native.neighbors, *described, radius, target_for(kind, kind, "int64", False))
    return Ragged._over(kind.finish(found), rows)
