"""Data on which a faster form of a formula would give another answer than the formula as written."""

import numpy as np
import pytest
import ricci
import torch
from scipy.special import expit, softmax
from support import assert_close

SQUARES = "z[i,j] = sum[k]((a[i,k] - b[j,k])^2)\n"


@pytest.mark.parametrize("blur", [1e-5, 1e-7])
def test_the_gradient_of_a_sharp_soft_minimum(compiled, rng, blur):
    a, b = rng.normal(size=(2, 200, 64)).astype("float32")
    apart = a.astype(float)[:, None] - b
    want = -2 / blur * (softmax(-(apart**2).sum(-1) / blur, 1)[..., None] * apart).sum(1)
    gradient = compiled.formula("y[i] = logsumexp[j](-sum[k]((a[i,k] - b[j,k])^2) / e)").vjp("a")
    got = gradient(a=a, b=b, e=blur, grad_y=np.ones(200, "float32"))
    assert (np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)).max() < 1e-3


@pytest.mark.parametrize(
    ("shape", "limit"), [((3, 2, 90001), None), ((300, 1, 700), None), ((2000, 1, 257), 4096)]
)
def test_the_gradient_of_a_sharp_soft_minimum_of_long_sums(compiled, rng, shape, limit):
    x, m = rng.normal(size=shape).astype("float32"), np.zeros(shape[1:], "float32")
    nearest = x[(x.astype(float) ** 2).sum((1, 2)).argmin()]
    text = "d[c] = sum[r,t]((x[c,r,t] - m[r,t])^2); y = logsumexp[c](-1e4 * d[c])"
    formula = compiled.formula(text).options(workspace_limit=limit)
    assert_close(formula.grad("m")(x, m), 2e4 * nearest, 1e-5, 2e4)
    learned = torch.tensor(m, device=compiled.name, requires_grad=True)
    formula(torch.tensor(x, device=compiled.name), learned).backward()
    assert_close(learned.grad.cpu().numpy(), 2e4 * nearest, 1e-5, 2e4)


@pytest.mark.parametrize(
    ("term", "plain"),
    [
        ("exp(x[a,j] - logsumexp[c](x[c,j]))", lambda x: x.softmax(0)),
        ("x[a,j] / sum[c](x[c,j]^2)", lambda x: x / x.square().sum(0)),
        ("x[a,j] + sum[c,e](x[c,j] * sin(x[e,j]))", lambda x: x + x.sum(0) * x.sin().sum(0)),
    ],
)
def test_the_gradient_of_a_maximum_breaks_a_near_tie_in_one_way(compiled, rng, term, plain):
    first, *others = rng.normal(size=60)
    columns = np.array([[first, *rng.permutation(others)] for _ in range(1000)], "float32")
    x = torch.tensor(columns.T.copy(), device=compiled.name, requires_grad=True)
    formula = compiled.formula(f"y[a] = max[j]({term})")
    formula(x)[0].backward()
    for got in x.grad, formula.vjp("x")(x.detach(), torch.eye(60, device=compiled.name)[0]):
        [chosen] = got.any(0).nonzero()[:, 0]
        column = x.detach()[:, chosen].double().requires_grad_()
        plain(column)[0].backward()
        assert_close(got[:, chosen].cpu().numpy(), column.grad.cpu().numpy(), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tensor_has_one_value(compiled, rng, dtype):
    a, b = rng.normal(size=(2, 1500, 64)).astype(dtype)
    nearest = compiled.formula(SQUARES + "n[i] = argmin[j](z[i,j]); c[i] = z[i,n[i]] == min[j](z[i,j])")
    assert nearest(a, b).all()
    counts = compiled.formula(SQUARES + "m[i] = smallest[j](z[i,j], 4); c[i] = sum[j](z[i,j] <= m[i])")(a, b)
    below = compiled.formula(SQUARES + "m[i] = smallest[j](z[i,j], 4); c[i] = sum[j](z[i,j] < m[i])")(a, b)
    assert (counts >= 5).all() and (below <= 4).all()


@pytest.mark.parametrize(
    ("text", "value", "scale", "dtype", "want"),
    [("x[j] * s * s", 1e30, 1e-25, "float32", 1e-17), ("x[j] / s / s", 1e300, 1e200, "float64", 1e-97)],
)
def test_scales_do_not_underflow_together(compiled, text, value, scale, dtype, want):
    got = compiled.formula(f"y = sum[j]({text})")(np.full(1000, value, dtype), scale)
    assert got == pytest.approx(want, rel=100 * float(np.finfo(dtype).eps), abs=0)


def test_the_gradient_of_a_cosine_of_large_rows(compiled, rng):
    a, b = (rng.normal(size=(2, 33, 33)) * 1e16).astype("float32")
    cosines = "y[i,j] = sum[k](a[i,k] * b[j,k]) / sqrt(sum[k](a[i,k]^2)) / sqrt(sum[k](b[j,k]^2))"
    got = compiled.formula(cosines).vjp("a", "b")(a, b, np.ones((33, 33), "float32")).grad_a
    lengths = np.linalg.norm(a.astype(float), axis=1, keepdims=True)
    units, total = a / lengths, (b / np.linalg.norm(b.astype(float), axis=1, keepdims=True)).sum(0)
    want = (total - units * (units @ total)[:, None]) / lengths
    assert abs(got - want).max() < 1e-4 * abs(want).max()


def test_lanes_of_a_product_do_not_overflow_apart(compiled):
    assert compiled.formula("y = prod[i](x[i])")(np.tile([2.0, 0.5], 50000)) == 1


def test_a_sum_of_subnormal_exponentials(compiled):
    got = compiled.formula("y = log(sum[j](exp(x[j])))")(np.full(1000, -88, "float32"))
    assert got == pytest.approx(np.log(1000) - 88, rel=1e-4)


def test_a_tile_keeps_the_sign_of_zero(compiled):
    ones = np.ones((70, 70), "float32")
    assert (compiled.formula("y[i,j] = sum[k](a[i,k] / b[j,k])")(ones, -0.0 * ones) == -np.inf).all()


@pytest.mark.parametrize("shift", [0, 1e5, 1e8, -1e9])
def test_a_softmax_does_not_depend_on_a_shift(compiled, shift):
    logits = np.full(4, shift, "float32")
    assert_close(compiled.formula("p[k] = exp(x[k] - logsumexp[l](x[l]))")(logits), np.full(4, 0.25), 1e-5)
    gradient = compiled.formula("l = logsumexp[k](z[k]) - z[1]").grad("z")
    assert_close(gradient(logits), np.array([0.25, -0.75, 0.25, 0.25]), 1e-5)


def test_the_gradient_of_a_gate_is_a_product(compiled, rng):
    h, g = rng.normal(size=(2, 200, 150)).astype("float32")
    w, cotangent = rng.normal(size=(150, 90)).astype("float32"), rng.normal(size=(200, 90)).astype("float32")
    gradient = compiled.formula("y[n,k] = sum[j](h[n,j] * sigmoid(h[n,j]) * g[n,j] * w[j,k])").vjp("h")
    gate = expit(h.astype(float))
    want = cotangent.astype(float) @ w.T * g * gate * (1 + h * (1 - gate))
    assert_close(gradient(h, g, w, cotangent), want, 1e-5, abs(want).max())


@pytest.mark.parametrize("limit", [None, 2 << 20])
def test_a_product_that_is_added_into_overlapping_places(compiled, rng, limit):
    x, w = rng.normal(size=(5, 40, 701)).astype("float32"), rng.normal(size=(40, 18, 7)).astype("float32")
    text = "y[b,o,t] = 0 where b < 5, o < 18, t < 1407; y[b,o,2*s+k] += sum[c](x[b,c,s] * w[c,o,k])"
    want = np.zeros((5, 18, 1407))
    for k in range(7):
        want[..., k : k + 1401 : 2] += w[..., k].T.astype(float) @ x
    assert_close(compiled.formula(text).options(workspace_limit=limit)(x, w), want, 1e-5, abs(want).max())


def test_explain_gives_the_reasons_of_other_strategies():
    a = np.ones((300, 300), "float32")
    product = ricci.formula("c[i,j] = sum[k](a[i,k] * b[k,j])")
    assert "not by" not in product.explain(a, a).split("source:")[0]
    own = ricci.formula("c[i,j] = sum[k](t[i,k,j])").explain(np.ones((40, 40, 40)))
    assert "not by a pair tile, since its rows and columns would share too few reads" in own


def test_a_product_whose_batch_runs_fastest(compiled, rng):
    u, v = (rng.normal(size=(rows, 45, 17)).astype("float32") for rows in (401, 450))
    want = np.einsum("ikb,jkb->bij", u.astype(float), v.astype(float), optimize=True)
    got = compiled.formula("y[b,i,j] = sum[k](u[i,k,b] * v[j,k,b])")(u, v)
    assert_close(got, want, 1e-5, abs(want).max())
