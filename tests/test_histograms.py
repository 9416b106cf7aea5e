"""Many additions into few targets, which a GPU keeps in shared memory, against NumPy."""

import re

import numpy as np
import pytest
import ricci
from support import assert_close, explain_for_a_gpu

COUNT = 4_000_003


def histogram(bins, sign="+=", start="0"):
    return f"h[c] = {start} where c < {bins}; h[at[n]] {sign} w[n]"


def test_only_few_targets_go_to_shared_memory():
    inputs = {"at": np.zeros(COUNT, int), "w": np.zeros(COUNT, "float32")}
    for bins, is_shared in (256, True), (1700, True), (5000, False):
        text = explain_for_a_gpu(ricci.formula(histogram(bins)), **inputs)
        assert ("scatter into shared memory" in text) == is_shared


@pytest.mark.parametrize("skew", [1, 20])
@pytest.mark.parametrize("bins", [1, 7, 400, 1700])
def test_sums(compiled, rng, bins, skew):
    at, w = (rng.random(COUNT) ** skew * bins).astype(int), rng.random(COUNT, "float32")
    assert_close(compiled(histogram(bins, start="2"), at=at, w=w), 2 + np.bincount(at, w, bins), 1e-6)


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize(("sign", "join"), [("+=", np.add), ("min=", np.minimum), ("max=", np.maximum)])
def test_each_kind_and_type(compiled, rng, sign, join, dtype):
    at, w = rng.integers(0, 99, COUNT), rng.integers(-50, 50, COUNT).astype(dtype)
    w[at % 2 == 0] //= 10
    want = np.full(100, 3, dtype)
    join.at(want, at, w)
    np.testing.assert_array_equal(compiled(histogram(100, sign, "3"), at=at, w=w), want)


def test_rows_under_a_condition(compiled, rng):
    at, x = rng.integers(-1, 20, COUNT // 4), rng.integers(0, 9, (COUNT // 4, 5)).astype("float32")
    text = "h[c,f] = 0 where c < 20, f < 5; h[max(at[n], 0), f] += ifelse(at[n] >= 0, x[n,f], 0)"
    np.testing.assert_array_equal(compiled(text, at=at, x=x), [x[at == c].sum(0) for c in range(20)])


def test_a_target_out_of_bounds_is_reported(compiled):
    at = np.zeros(COUNT, int)
    at[-1] = 256
    with pytest.raises(ricci.Error, match="256"):
        compiled(histogram(256), at=at, w=np.ones(COUNT, "float32"))


@pytest.mark.parametrize("reducer", ["sum", "max", "logsumexp"])
def test_groups_whose_labels_follow_from_two_summed_axes(compiled, rng, reducer):
    x = rng.normal(size=(3, 90, 700))
    i, j = np.ogrid[:90, :700]
    formula = compiled.formula(
        f"y[b,r] = {reducer}[i, j if (7 * i + i * j) % 401 == r](x[b,i,j]) where r < 400"
    )
    fold = {"sum": np.add, "max": np.maximum, "logsumexp": np.logaddexp}[reducer]
    want = np.stack([fold.reduce(x[:, (7 * i + i * j) % 401 == r], axis=1) for r in range(400)], 1)
    assert_close(formula(x), want, 1e-10, 1)
    assert int(re.search(r"workspace: (\d+)", formula.explain(x))[1]) < 400 * 90 * 3 * 8 + x.nbytes * (
        reducer == "logsumexp"
    )
