"""Attention and its kin in a CPU's strips, against float64 PyTorch and the interpreter."""

import numpy as np
import pytest
import ricci
from support import assert_close, packed, results_by_name

torch = pytest.importorskip("torch")

SCORE = "sum[e](q[i,h,e] * k[j,h,e]) / 4"


def attention(bounds):
    return ricci.formula(f"o[i,h,d] = sum[{bounds}](softmax[j]({SCORE}) * v[j,h,d])")


def count_strips(formula, inputs):
    return formula.explain(*(inputs[name] for name in formula.inputs)).count("in strips")


def draw(rng, rows, columns, heads, dtype="float32"):
    shapes = {"q": (rows, heads, 19), "k": (columns, heads, 19), "v": (columns, heads, 21)}
    return {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


def by_torch(inputs, cotangent, allowed):
    q, k, v = (torch.tensor(inputs[name].astype(float), requires_grad=True) for name in "qkv")
    scores = (torch.einsum("ihe,jhe->hij", q, k) / 4).masked_fill(~torch.tensor(allowed), -np.inf)
    value = torch.einsum("hij,jhd->ihd", scores.softmax(2), v)
    return [value.detach(), *torch.autograd.grad(value, (q, k, v), torch.tensor(cotangent.astype(float)))]


def by_passes(formula, inputs, cotangent):
    forward, backward = formula.passes("q", "k", "v")
    inputs = inputs | results_by_name(forward, inputs) | {"grad_o": cotangent}
    return [inputs["o"], *results_by_name(backward, inputs).values()], count_strips(backward, inputs)


@pytest.mark.parametrize(
    ("bounds", "mask", "shape", "dtype"),
    [
        ("j <= i", lambda i, j: j <= i, (530, 530, 4), "float32"),
        ("max(i - 70, 0) <= j <= i", lambda i, j: (j <= i) & (j >= i - 70), (289, 289, 8), "float64"),
        # More columns than are kept, and than float32 may add up.
        ("j", lambda i, j: i + j >= 0, (41, 8300, 19), "float32"),
    ],
    ids=["causal", "band", "long"],
)
def test_values_and_gradients(rng, bounds, mask, shape, dtype):
    inputs, formula = draw(rng, *shape, dtype), attention(bounds).options(workspace_limit=1 << 28)
    cotangent = rng.normal(size=(shape[0], shape[2], 21)).astype(dtype)
    found, count = by_passes(formula, inputs, cotangent)
    assert count == 1 and count_strips(formula, inputs) == 1
    wanted = by_torch(inputs, cotangent, mask(np.arange(shape[0])[:, None], np.arange(shape[1])))
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, want, 1e-5 if dtype == "float32" else 1e-12, float(want.abs().max()))
    for got, again in zip(found, by_passes(formula.options(threads=1), inputs, cotangent)[0], strict=True):
        np.testing.assert_array_equal(got, again)


# With few heads, the sums for each column get strips of their own.
@pytest.mark.parametrize(("heads", "kernels"), [(2, 2), (6, 1)])
def test_ragged_rows_of_any_length(rng, heads, kernels):
    offsets = np.cumsum([0, 150, 0, 1, 333, 47, 240])
    formula = ricci.formula("use attention\no = causal_attention(q, k, v)")
    inputs, cotangent = draw(rng, 771, 771, heads), rng.normal(size=(771, heads, 21)).astype("float32")
    ragged = {name: ricci.Ragged(value, offsets) for name, value in inputs.items()}
    found, count = by_passes(formula, ragged, ricci.Ragged(cotangent, offsets))
    assert count == kernels
    rows, scale = np.searchsorted(offsets, np.arange(771), "right"), 4 / 19**0.5
    wanted = by_torch(inputs | {"q": inputs["q"] * scale}, cotangent, np.tril(rows[:, None] == rows))
    wanted[1] *= scale
    for got, want in zip(found, wanted, strict=True):
        assert_close(packed(got), want, 1e-5, float(want.abs().max()))


def test_what_is_not_finite_reaches_only_the_rows_that_read_it(rng):
    inputs = draw(rng, 96, 96, 8) | {"bias": np.zeros((96, 96), "float32")}
    inputs["k"][90, 0, 3] = inputs["q"][20, 1, 0] = np.nan
    inputs["v"][70, 2, 5], inputs["bias"][30], inputs["bias"][:, 8] = np.inf, -np.inf, -np.inf
    inputs["grad_o"] = rng.normal(size=(96, 8, 21)).astype("float32")
    inputs["grad_o"][65:, 2] = 0
    formula = ricci.formula(
        f"s[h,i,j] = {SCORE} + bias[i,j]; z[h,i] = logsumexp[j <= i](s[h,i,j])\n"
        "o[i,h,d] = sum[j <= i](exp(s[h,i,j] - z[h,i]) * v[j,h,d])"
    )
    for each in formula, formula.vjp("q", "k", "v"):
        assert count_strips(each, inputs) == 1
        wanted = results_by_name(each.options(backend="reference"), inputs)
        for name, got in results_by_name(each, inputs).items():
            assert_close(got, wanted[name], 1e-5, 1)


def test_a_plain_vjp_repeats_no_pass(rng):
    inputs = draw(rng, 260, 260, 8) | {"grad_o": rng.normal(size=(260, 8, 21)).astype("float32")}
    derivative = attention("j <= i").vjp("q", "k", "v")
    assert count_strips(derivative, inputs) == 1
    wanted = by_torch(inputs, inputs["grad_o"], np.tri(260, dtype=bool))[1:]
    for got, want in zip(derivative(**inputs), wanted, strict=True):
        assert_close(got, want, 1e-5, float(want.abs().max()))


def test_both_passes_find_the_same_huge_scores(rng):
    inputs, cotangent = draw(rng, 530, 530, 4), np.ones((530, 4, 21), "float32")
    inputs["q"] *= 1e9
    (_, _, _, grad_v), _ = by_passes(attention("j <= i"), inputs, cotangent)
    assert_close(grad_v.sum(0), cotangent.sum(0), 1e-6)


def test_other_folds_and_operands(rng):
    score = "sum[e](tanh(q[i,h,e]) * k[size(k,0) - 1 - j,h,e])"
    formula = ricci.formula(
        f"s[h,i,j] = {score} where j < size(k,0)\n"
        "o[d,h,i] = sum[j < i](relu(s[h,i,j] - min[l < i](s[h,i,l])) * v[j,h,d]^2)"
        " / (1 + sum[j < i](s[h,i,j]^2))"
    )
    inputs = draw(rng, 130, 130, 6)
    inputs["k"] = inputs["k"].astype("float16")
    assert count_strips(formula, inputs) == 1
    want = formula.options(backend="reference")(**inputs)
    assert_close(formula(**inputs), want, 1e-5, np.abs(want).max())
