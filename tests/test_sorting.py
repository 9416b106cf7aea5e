"""Dense and ragged rows in sorted order, against NumPy's stable sort."""

import numpy as np
import pytest
import ricci
from support import Backend, explain_for_a_gpu

SORTS = """
up[s,r,f] = smallest[t](x[s,t,f], r) where r < size(x[s], 0)
down[s,r,f] = arglargest[t](x[s,t,f], r) where r < size(x[s], 0)
steps[s,r,f] = largest[t](x[s,t+1,f] - x[s,t,f], r - 1) where r < size(x[s], 0)"""


def hard_keys(rng, length, dtype):
    keys = np.round(rng.normal(size=(length, 2)) * [3, 1e6]).astype(dtype)
    special = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 1e-40] if keys.dtype.kind == "f" else [2**61, -(2**61)]
    return np.where(rng.random(keys.shape) < 0.1, rng.choice(np.array(special, dtype), keys.shape), keys)


@pytest.mark.parametrize(
    ("dtype", "is_ragged", "lengths"),
    [
        ("float32", 1, (700, 0, 1, 37, 2, 81, 0)),
        ("int64", 1, (700, 0, 1, 37, 2, 81, 0)),
        ("float64", 0, (301, 301)),
        # Around the tiles of a GPU, and with more rows and places than 31 bits tell apart.
        ("float32", 0, (19,) * 200),
        ("float32", 0, (2816,) * 3),
        ("int64", 0, (2817,) * 3),
        ("float32", 0, (100_003,)),
        ("float64", 1, (0, 5000, 3, 0, 0, 9001, 2816, 1)),
        ("float32", 1, (2, 0, 1) * 2800 + (300_000,)),
    ],
    ids=lambda value: len(value) if isinstance(value, tuple) else value,
)
@np.errstate(invalid="ignore")
def test_rows_in_order(compiled, rng, dtype, is_ragged, lengths):
    rows = [hard_keys(rng, n, dtype) for n in lengths]
    results = compiled(SORTS, x=ricci.ragged(rows) if is_ragged else np.array(rows))
    for row, up, down, steps in zip(rows, *results, strict=True):
        np.testing.assert_array_equal(up, np.sort(row, 0))
        np.testing.assert_array_equal(down, np.argsort(-row, 0, kind="stable"))
        np.testing.assert_array_equal(steps[1:], -np.sort(-np.diff(row, axis=0), 0))
        assert np.all(steps[:1] <= np.iinfo("int64").min)


def test_a_ragged_sort_takes_work_in_proportion(rng):
    x = ricci.ragged([rng.random(200_000), rng.random(3)])
    ordered = ricci.formula("y[s,r] = smallest[t](x[s,t], r) where r < size(x[s], 0)")
    assert ": sort" in ordered.explain(x)
    weights = ricci.ragged([np.arange(len(row), dtype=float) for row in x])
    for row, ranks in zip(x, ordered.vjp("x")(x, weights), strict=True):
        np.testing.assert_array_equal(ranks, row.argsort().argsort())


@pytest.mark.parametrize("ranks", [40, 1500, 3100])
def test_some_ranks_of_rows_whose_ranges_differ(compiled, rng, ranks):
    x = rng.integers(0, 500, (3, 3000)).astype("float32")
    found = compiled(f"y[i,r] = argsmallest[100 * i <= j < 3000 - 1400 * i](x[i,j], r) where r < {ranks}", x=x)
    for i, got in enumerate(found):
        order = 100 * i + np.argsort(x[i, 100 * i : 3000 - 1400 * i], kind="stable")
        np.testing.assert_array_equal(got, np.r_[order, np.full(ranks, -1)][:ranks])


def test_ranks_and_risk_sets_of_many_keys(compiled, rng):
    formula = compiled.formula("rank[i] = sum[j](t[j] < t[i]); risk[i] = sum[j if t[j] >= t[i]](e[j])")
    t, e = rng.integers(0, 9000, 50_000).astype("float32"), rng.random(50_000)
    rank, risk = formula(t=t, e=e)
    np.testing.assert_array_equal(rank, np.searchsorted(np.sort(t), t))
    np.testing.assert_allclose(risk, np.cumsum(np.bincount(t.astype(int), e)[::-1])[::-1][t.astype(int)], 1e-12)


def test_a_gpu_sorts_long_rows_ragged_rows_and_thresholds(rng):
    x = rng.random(50_000, "float32")
    for text, given in [
        ("y[r] = smallest[t](x[t], r) where r < size(x, 0)", x),
        ("y[s,r] = smallest[t](x[s,t], r) where r < size(x[s], 0)", ricci.ragged([x, x[:3]])),
        ("y[i] = sum[j](x[j] < x[i])", x),
    ]:
        assert explain_for_a_gpu(ricci.formula(text), x=given).count("merging sorted runs") == 5


@pytest.mark.parametrize("length", [17, 129, 1000, 2048, 2049, 30_001, 40_000])
def test_a_median_and_its_place(compiled, rng, length):
    x, middle = hard_keys(rng, 20 * length, "float32").reshape(40, length), length // 2
    value, place = compiled(
        f"m[i] = smallest[t](x[i,t], {middle}); at[i] = arglargest[t](2 * x[i,t], {middle})", x=x
    )
    np.testing.assert_array_equal(value, np.sort(x)[:, middle])
    np.testing.assert_array_equal(place, np.argsort(-x, kind="stable")[:, middle])


@pytest.mark.parametrize("reducer", ["smallest", "largest", "argsmallest", "arglargest"])
@pytest.mark.parametrize("count", [1, 2, 9, 16])
def test_ranks_among_a_few_terms(compiled, rng, reducer, count):
    reals = rng.choice([np.nan, -np.inf, np.inf, 0.0, -0.0, 1, 2, -3], (301, count))
    whole = rng.choice([-(2**63), 2**63 - 1, 2**53, 2**53 + 1, 0], (301, count))
    text = f"y[i,r] = {reducer}[k](x[i,k], at[i] + r) where r < 2"
    for x in reals, reals.astype("float32"), whole:
        for fixed in text, text.replace("at[i]", f"{count // 2} + 0 * size(at,0)"):
            inputs = {"x": x, "at": rng.integers(-1, count, 301)}
            np.testing.assert_array_equal(compiled(fixed, **inputs), Backend("reference")(fixed, **inputs))
