"""Additions of rows at the sizes from which they are sorted by their target, against NumPy in float64."""

import numpy as np
import pytest
import ricci
from support import assert_close, explain_for_a_gpu, planned_operations

TARGETS = 65600
EDGES = """y[n,f] = x[n,f] / 2
           y[to[e],f] += w[e] * tanh(x[of[e],f]) * x[to[e],f]
           y[of[e] % size(x,0),f] += ifelse(f < 3 && e > 0, w[e-1], x[to[e],f])"""


def skewed(rng, targets, shape):
    """The first target has many thousands of terms, and most have few or none."""
    return (rng.random(shape) ** 9 * targets).astype(int)


def test_rows_that_are_added_into_a_large_table(compiled, rng):
    formula = compiled.formula(
        f"y[t,f] = 0.5 where t < {TARGETS}, f < size(x,1); y[at[b,n],f] += w[b,n] * x[b,f] if w[b,n] > -1"
    )
    x, w = (rng.normal(size=shape).astype("float32") for shape in ((300, 65), (300, 140)))
    at = skewed(rng, TARGETS, w.shape)
    at[w <= -1], at[7, 7], w[7, 7] = -5, TARGETS - 1, 1
    want, (b, n) = np.full((TARGETS, 65), 0.5), np.nonzero(w > -1)
    np.add.at(want, at[b, n], w[b, n, None].astype(float) * x[b])
    assert_close(formula(x=x, at=at, w=w), want, 1e-5, 1 + abs(want).max(1, keepdims=True))
    assert "counting sort" in formula.explain(x=x, at=at, w=w)
    at[7, 7] += 1
    with pytest.raises(IndexError):
        formula(x=x, at=at, w=w)


def graph(rng, nodes, edges, width, dtype):
    """No edge touches the last node, which is NaN."""
    x, w = rng.normal(size=(nodes, width)).astype(dtype), rng.normal(size=edges).astype(dtype)
    x[-1] = np.nan
    return {"x": x, "w": w, "to": skewed(rng, nodes - 1, edges), "of": rng.integers(nodes - 1, size=edges)}


def test_a_gpu_sorts_each_of_several_additions(rng):
    plan = explain_for_a_gpu(ricci.formula(EDGES), **graph(rng, 9, 300_000, 14, "float32"))
    assert plan.count("counting sort") == 2 and ": scatter" not in plan


@pytest.mark.parametrize(
    ("nodes", "edges", "width", "dtype"),
    [
        (3, 400_001, 13, "float32"),
        (70_000, 300_001, 21, "float64"),
        (40_000, 4000, 130, "float32"),
        (70_000, 300_001, 24, "float32"),
        (9000, 900_001, 20, "float32"),
        (50_000, 200_000, 22, "float64"),
    ],
)
def test_messages_on_a_graph(gpu, rng, nodes, edges, width, dtype):
    inputs = graph(rng, nodes, edges, width, dtype)
    x, w, to, of = inputs["x"].astype(float), inputs["w"].astype(float), inputs["to"], inputs["of"]
    second = x[to]
    second[1:, :3] = w[:-1, None]
    want, scale = x / 2, abs(x)
    for at, terms in (to, w[:, None] * np.tanh(x[of]) * x[to]), (of, second):
        np.add.at(want, at, terms)
        np.add.at(scale, at, abs(terms))
    formula = ricci.formula(EDGES).options(device=gpu)
    assert_close(formula(**inputs), want, 2e-6 if dtype == "float32" else 1e-13, scale)
    of[-1] = nodes
    with pytest.raises(IndexError):
        formula(**inputs)


@pytest.mark.parametrize(
    "term",
    [
        "tanh(x[of[e],f])",
        "sin(x[of[e],f]) * w[e] - exp(x[to[e],f])^2",
        "ifelse(w[e] > 0, sqrt(x[of[e],f]), 0)",
        "sin(x[of[e],f] * x[to[e],f] + f)",
    ],
)
def test_the_slope_of_a_looked_up_element_is_taken_once(compiled, rng, term):
    x, g, w = rng.random((1001, 3)), rng.normal(size=(1001, 3)), rng.normal(size=30_001)
    of, to = rng.integers(1000, size=(2, len(w)))
    x[-1] = np.nan  # which no edge reads
    text = f"inputs x, w, of, to; y[n,f] = 0 where n < size(x,0), f < size(x,1); y[to[e],f] += w[e] * ({term})"
    gradient = compiled.formula(text).vjp("x")
    assert term != "tanh(x[of[e],f])" or "-> total" in gradient.explain(x, w, of, to, g)
    want = ricci.formula(text).options(backend="reference").vjp("x")(x, w, of, to, g)
    assert_close(gradient(x, w, of, to, g), want, 1e-13, 1000)
    of[7], w[7] = 1001, 1
    with pytest.raises(ricci.Error, match="1001"):
        gradient(x, w, of, to, g)


def test_plans_with_many_and_few_counters_share_a_kernel(gpu, rng):
    text = "inputs x, to, z; y[n,f] = 0 where n < size(z,0), f < size(x,1); y[to[e],f] += x[e,f]"
    formula, x = ricci.formula(text).options(device=gpu), rng.integers(9, size=(400_000, 16)).astype("float32")
    for targets in 50_000, 15_000, 50_000:
        to, want = skewed(rng, targets, len(x)), np.zeros((targets, 16))
        np.add.at(want, to, x)
        assert (formula(x, to, np.empty(targets, "float32")) == want).all()


def test_a_product_that_is_scattered_keeps_its_tiles():
    text = """m[e,o] = tanh(sum[f](x[e,f] * W[o,f]))
              y[n,o] = 0 where n < 5000, o < size(W,0); y[to[e],o] += m[e,o]"""
    x, to = np.empty((200_000, 64), "float32"), np.empty(200_000, int)
    assert "tensor cores" in explain_for_a_gpu(ricci.formula(text), x=x, W=x[:64], to=to).split("source:")[0]


@pytest.mark.parametrize("scale", [1, 1e-30, 1e-42])
@pytest.mark.parametrize("count", [2, 128, 129])
def test_few_additions_keep_tiny_terms(compiled, rng, count, scale):
    w, at = (scale * rng.normal(size=(300, count))).astype("float32"), rng.integers(3, size=(300, count))
    got = compiled("y[i,k] = 0 where i < 300, k < 3; y[i,at[i,t]] += w[i,t]", w=w, at=at)
    terms = w[..., None].astype(float) * (at[..., None] == np.arange(3))
    assert_close(got, terms.sum(1), 1e-5, abs(terms).sum(1))


def test_the_gradient_of_a_layer_on_looked_up_rows_multiplies_each_row_once(compiled, rng):
    formula = compiled.formula("y[i,o] = sum[m](a[i,m] * relu(sum[k](x[at[i,m],k] * w[k,o])))").vjp("x")
    # Small whole numbers put no sum near the kink.
    x, w = rng.integers(-3, 4, (900, 40)) + 0.0, rng.integers(-3, 4, (40, 33)) + 0.0
    a, seed, at = rng.normal(size=(7001, 9)), rng.normal(size=(7001, 33)), skewed(rng, 900, (7001, 9))
    rows = np.zeros((900, 33))
    np.add.at(rows, at, a[:, :, None] * seed[:, None])
    inputs = {"a": a, "x": x, "at": at, "w": w, "grad_y": seed}
    assert_close(formula(**inputs), (rows * (x @ w > 0)) @ w.T, 1e-9)
    assert planned_operations(formula.explain(**inputs)) < at.size * w.size


def test_totals_beyond_a_gpus_cache_keep_their_digits(gpu, rng):
    targets, count = 5_500_000, 9_000_000
    formula = ricci.formula(f"y[t] = 0 where t < {targets}; y[at[n]] += x[n]").options(device=gpu)
    at, x = rng.integers(9, targets, count), rng.random(count, "float32")
    at[:3_000_000], x[:3_000_000] = 1, 0.1
    at[-6:], x[-6:] = [2, 2, 3, 3, 4, 4], [1e-42, 3e-42, np.inf, 1, np.inf, -np.inf]
    assert "remainders#" in formula.explain(at=at, x=x)
    np.testing.assert_allclose(formula(at=at, x=x), np.bincount(at, x, targets), rtol=2e-6)
