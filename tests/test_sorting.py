"""Dense and ragged rows in sorted order, against NumPy's stable sort."""

import numpy as np
import pytest
import ricci

SORTS = """
up[s,r,f] = smallest[t](x[s,t,f], r) where r < size(x[s], 0)
down[s,r,f] = arglargest[t](x[s,t,f], r) where r < size(x[s], 0)
steps[s,r,f] = largest[t](x[s,t+1,f] - x[s,t,f], r - 1) where r < size(x[s], 0)"""


def hard_keys(rng, length, dtype):
    keys = np.round(rng.normal(size=(length, 2)) * [3, 1e6]).astype(dtype)
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-40] if keys.dtype.kind == "f" else [2**61, -(2**61)]
    return np.where(rng.random(keys.shape) < 0.1, rng.choice(np.array(special, dtype), keys.shape), keys)


@pytest.mark.parametrize(("dtype", "is_ragged"), [("float32", 1), ("float64", 0), ("int64", 1)])
@np.errstate(invalid="ignore")
def test_rows_in_order(compiled, rng, dtype, is_ragged):
    rows = [hard_keys(rng, n, dtype) for n in ((700, 0, 1, 37, 2, 81, 0) if is_ragged else (301, 301))]
    results = compiled(SORTS, x=ricci.ragged(rows) if is_ragged else np.array(rows))
    for row, up, down, steps in zip(rows, *results, strict=True):
        np.testing.assert_array_equal(up, np.sort(row, 0))
        np.testing.assert_array_equal(down, np.argsort(-row, 0, kind="stable"))
        np.testing.assert_array_equal(steps[1:], -np.sort(-np.diff(row, axis=0), 0))
        assert np.all(steps[:1] <= np.iinfo("int64").min)


def test_a_ragged_sort_takes_work_in_proportion(rng):
    x = ricci.ragged([rng.random(200_000), rng.random(3)])
    ordered = ricci.formula("y[s,r] = smallest[t](x[s,t], r) where r < size(x[s], 0)")
    assert "selection" in ordered.explain(x)
    weights = ricci.ragged([np.arange(len(row), dtype=float) for row in x])
    for row, ranks in zip(x, ordered.vjp("x")(x, weights), strict=True):
        np.testing.assert_array_equal(ranks, row.argsort().argsort())
