"""Reads and additions at places that data pick, one for each lane, against NumPy."""

import numpy as np
import pytest
import ricci
from support import assert_close, assert_values_and_gradients_as_interpreted

COUNT = 70_003


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_interpolation_and_its_gradient(rng, dtype):
    table, p, g = rng.random(101, dtype), 99 * rng.random(COUNT, dtype), rng.random(COUNT, dtype)
    formula = ricci.formula(
        "inputs t, p; f[n] = p[n] - floor(p[n]); y[n] = t[floor(p[n])] * (1 - f[n]) + t[floor(p[n]) + 1] * f[n]"
    )
    assert_close(formula(table, p), np.interp(p, np.arange(101), table), 1e-6)
    below, share = p.astype(int), p.astype(float) % 1
    want = np.bincount(below, g * (1 - share), 101) + np.bincount(below + 1, g * share, 101)
    assert_close(formula.vjp("t")(table, p, g), want, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bad", [-1, 37, 2.5, 2**31, -(2**32), 2**32, np.inf, np.nan])
def test_a_real_that_is_no_place(rng, dtype, bad):
    p = rng.integers(37, size=COUNT).astype(dtype)
    p[1001] = bad
    for text in "y[n] = tanh(w[p[n]])", "h[c] = 0 where c < 37; h[p[n]] += tanh(p[n] * w[0])":
        with pytest.raises(ricci.Error):
            ricci.formula(text)(p=p, w=np.ones(37, dtype))


def test_a_histogram_of_two_coordinates(rng):
    x, y, w = rng.random((3, COUNT), "float32")
    text = (
        "inputs x, y, w; h[a,b] = 0 where a < 32, b < 16; h[floor(32 * x[n]), floor(16 * y[n])] += w[n]; "
        "most[a] = 0 where a < 32; most[floor(32 * x[n])] max= tanh(w[n]) if y[n] < 0.5"
    )
    sums, most = ricci.formula(text)(x, y, w)
    assert_close(sums, np.histogram2d(x, y, (32, 16), ((0, 1), (0, 1)), weights=w.astype(float))[0], 1e-6)
    want = np.zeros(32)
    np.maximum.at(want, (32 * x[y < 0.5]).astype(int), np.tanh(w[y < 0.5]))
    assert_close(most, want, 1e-6)


def test_a_place_for_each_element(rng):
    x, at = rng.random((301, 50), "float32"), rng.integers(50, size=(301, 203))
    got = ricci.formula("inputs x, at; y[i,j] = tanh(x[i,at[i,j]])")(x, at)
    assert_close(got, np.tanh(np.take_along_axis(x, at, 1)), 1e-6)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_histogram_of_each_column(rng, threads):
    at, w = rng.integers(9, size=(301, 603)), rng.random((301, 603))
    formula = ricci.formula("inputs at, w; h[c,b] = 0 where c < 9, b < size(w,1); h[at[n,b],b] += w[n,b]")
    want = np.zeros((9, 603))
    np.add.at(want, (at, np.arange(603)), w)
    np.testing.assert_array_equal(formula.options(threads=threads)(at, w), want)


TABULATED = {
    "y[n] = tanh(a[at[n],0] * b[at[n],1]) * x[n]": lambda a, b, at, x: np.tanh(a[at, 0] * b[at, 1]) * x,
    "y[n,o] = sum[k](exp(a[at[n],k]) * b[o,k]) + x[n] where o < 3": lambda a, b, at, x: (
        np.exp(a[at]) @ b[:3].T + x[:, None]
    ),
    "y[k] = sum[n](x[n] * sin(a[at[n],k] - b[at[n],k]))": lambda a, b, at, x: (x @ np.sin(a[at] - b[at])),
    "y[n] = ifelse(x[n] > 0.5, log(a[at[n],2]), b[at[n],3])": lambda a, b, at, x: np.where(
        x > 0.5, np.log(a[at, 2]), b[at, 3]
    ),
}


@pytest.mark.parametrize("text", TABULATED)
def test_what_follows_from_a_place_is_computed_once_for_each(rng, text):
    inputs = {"a": rng.random((97, 20)), "b": rng.random((97, 20)), "x": rng.random(3 * COUNT)}
    inputs["at"] = rng.integers(1, 97, size=3 * COUNT)
    # No place is 0, so nothing may show of that row.
    inputs["a"][0] = np.nan
    formula = ricci.formula(text)
    assert_close(formula(**inputs), TABULATED[text](**inputs), 1e-9, 1)
    assert "-> table" in formula.explain(**inputs)
    inputs["at"][77], inputs["x"][77] = 97, 1
    with pytest.raises(ricci.Error, match="97"):
        formula(**inputs)


def test_a_bad_place_that_nothing_looks_up_is_no_error(rng):
    x, inner, at = rng.random(50), rng.integers(50, size=40), rng.integers(39, size=COUNT)
    inner[39] = 50
    got = ricci.formula("y[n] = sin(x[inner[at[n]]])")(x=x, inner=inner, at=at)
    assert_close(got, np.sin(x[inner[at]]))


@pytest.mark.parametrize("term", ["g[k,n]", "g[k,n] * tanh(s[at[n]] + g[k,n])"])
@pytest.mark.parametrize("target", ["k,at[n]", "at[n],k"])
def test_targets_that_are_asked_for_ahead(rng, target, term):
    count = 300_007
    g, s, at = rng.random((2, COUNT)), rng.random(count), rng.integers(count, size=COUNT)
    axes = target.replace("at[n]", "r")
    formula = ricci.formula(f"inputs g, s, at; y[{axes}] = s[r] where k < 2; y[{target}] += {term}")
    terms = g if term == "g[k,n]" else g * np.tanh(s[at] + g)
    want = s + np.array([np.bincount(at, row, count) for row in terms])
    assert_close(formula(g, s, at), want if axes == "k,r" else want.T)
    at[-1] = 2**60
    with pytest.raises(ricci.Error, match=str(2**60)):
        formula(g, s, at)


def test_additions_at_the_same_targets_are_made_together(rng):
    (a, b), (at, to) = rng.random((2, COUNT)), rng.integers(50_000, size=(2, COUNT))
    formula = ricci.formula(
        "inputs a, b, at, to; y[r] = 0 where r < 50000; y[at[n]] += a[n]; y[to[n]] += b[n]; y[at[m]] += b[m]^2;"
        "y[at[n]] += a[n] where n < 100; y[at[n]] += a[n] if b[n] > 0.5"
    )
    want = np.bincount(at, a + b**2 + a * (np.arange(COUNT) < 100) + a * (b > 0.5), 50_000)
    assert_close(formula(a, b, at, to), want + np.bincount(to, b, 50_000))
    assert formula.explain(a, b, at, to).count(": scatter") == 4


REPEATED = [
    "d[n] = 0 where n < size(x,0); d[at[e,a]] += sum[b](w[e,a] * w[e,b] * x[at[e,b],0])",
    "y[e] = softmax[e]((x[at[e,0],1] - x[at[e,0],2])^2) * mean[f](x[at[f,0],1] * w[f,0]) + x[at[e,0],1]",
    "y[k,e] = ifelse(w[e,0] > 0, sigmoid(x[at[e,0] + (w[e,0] <= 0) * 999999,k] - w[e,k]), 0) where k < 3",
]


@pytest.mark.parametrize("text", REPEATED)
def test_look_ups_that_are_needed_again(compiled, rng, text):
    inputs = {"x": rng.normal(size=(90_001, 3)), "w": rng.normal(size=(70_003, 4))}
    inputs["at"] = rng.integers(90_001, size=(70_003, 4))
    formula = compiled.formula(text)
    inputs[f"grad_{formula.outputs[0]}"] = rng.normal(size=formula(*map(inputs.get, formula.inputs)).shape)
    assert_values_and_gradients_as_interpreted(compiled, text, inputs, "x", "w")
    inputs["at"][-1], inputs["w"][-1] = 90_001, 1
    with pytest.raises(ricci.Error, match="90001"):
        formula(*map(inputs.get, formula.inputs))


def test_many_tables_at_the_same_codes(compiled, rng):
    tables, code = rng.normal(size=(19, 3, 50)), rng.integers(0, 50, (20_000, 3))
    formula = compiled.formula("y[q,n] = sum[m](T[q,m,code[n,m]])")
    assert "-> turned" in formula.explain(T=tables, code=code)
    assert_close(formula(T=tables, code=code), tables[:, np.arange(3), code].sum(2), 1e-12, 1)
    code[-1, 1] = 50
    with pytest.raises(ricci.Error, match="'T'"):
        formula(T=tables, code=code)
