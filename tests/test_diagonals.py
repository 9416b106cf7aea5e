"""Sums along diagonals, which become plain or banded products, against float64 PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_close, assert_like_pytorch, planned_operations, plans_of_both_passes


def filtered(w, x):
    return F.conv1d(x[:, None], w[None, None])[:, 0]


def lagged(x):
    products = (x @ x.mT / 8).tanh()
    return torch.stack([products.diagonal(lag, 1, 2).sum(1) for lag in range(x.shape[1])], 1)


def relative(q, r):
    places = torch.arange(q.shape[1])
    scores = (q @ r.mT).gather(2, (places - places[:, None] + len(places) - 1).expand(len(q), -1, -1))
    return scores.div(8).softmax(2) @ q


CASES = {
    "y[b,t] = sum[l](w[l] * x[b,t+l])": (filtered, {"w": [131], "x": [70, 501]}),
    "y[t,b] = sum[l](w[l] * x[t+l,b])": (lambda w, x: filtered(w, x.T).T, {"w": [200], "x": [333, 65]}),
    "y[b,t] = sum[l <= t](w[l] * x[b,t-l]) where t < size(w,0)": (
        lambda w, x: filtered(w.flip(0), F.pad(x, [len(w) - 1, 0])),
        {"w": [301], "x": [77, 301]},
    ),
    "y[b,t] = sum[l](w[t,l] * x[b,t+l])": (
        lambda w, x: (x.unfold(1, w.shape[1], 1) * w).sum(2),
        {"w": [300, 99], "x": [50, 398]},
    ),
    "y[b,l] = sum[i < size(x,1) - l](tanh(sum[e](x[b,i,e] * x[b,i+l,e]) / 8)) where l < size(x,1)": (
        lagged,
        {"x": [9, 257, 33]},
    ),
    "s[h,i,j] = sum[e](q[h,i,e] * r[h,j-i+size(q,1)-1,e]) / 8 where j < size(q,1); "
    "y[h,i,d] = sum[j](softmax[j](s[h,i,j]) * q[h,j,d])": (relative, {"q": [7, 210, 40], "r": [7, 419, 40]}),
}


# The small limit has room for the plain product of only a part of the batch.
@pytest.mark.parametrize("limit", [2**28, 3_000_000])
@pytest.mark.parametrize("text", CASES)
def test_values_and_gradients(compiled, text, limit):
    def results(function, inputs):
        y = function(**{name: x.requires_grad_() for name, x in inputs.items()})
        seed = torch.linspace(-1, 2, y.numel(), dtype=y.dtype, device=y.device).view(y.shape)
        return y, *torch.autograd.grad(y, [*inputs.values()], seed)

    twin, shapes = CASES[text]
    torch.manual_seed(0)
    inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
    formula = compiled.formula(text).options(workspace_limit=limit)
    wanted = results(twin, {name: x.double() for name, x in inputs.items()})
    assert "pair tile" in formula.explain(**inputs).replace("not by a pair tile", "")
    # No pair is looked for among all the others.
    assert planned_operations(formula.explain(**inputs)) < 5e8
    for got, want in zip(
        results(formula, {name: x.to(compiled.name) for name, x in inputs.items()}), wanted, strict=True
    ):
        assert (got.cpu() - want).abs().max() < 2e-5 * want.abs().max()


@pytest.mark.parametrize("limit", [2**28, 1_000_000])
@pytest.mark.parametrize(
    "operand, sign, fill",
    [("ifelse(j >= d, r[b,c,j-d], 0)", 1, 0), ("ifelse(j + d < 161, r[b,c,j+d], 1)", -1, 1)],
)
def test_diagonals_that_leave_their_axis(compiled, operand, sign, fill, limit):
    def twin(a, r):
        return torch.stack([(a * F.pad(r, [sign * d, -sign * d], value=fill)).sum(1) for d in range(48)], 1)

    torch.manual_seed(0)
    text = f"y[b,d,j] = sum[c](a[b,c,j] * {operand}) where d < 48"
    inputs = {"a": torch.randn(19, 33, 161), "r": torch.randn(19, 33, 161)}
    assert_like_pytorch(compiled, text, twin, {"workspace_limit": limit}, **inputs)
    plan = compiled.formula(text).options(workspace_limit=limit).explain(**inputs)
    assert planned_operations(plan) < 5e8
    # A GPU is quicker without the plain product at this size.
    assert compiled.name == "cuda" or "pair tile" in plan.replace("not by a pair tile", "")


def test_a_nan_reaches_only_the_windows_that_hold_it(compiled):
    w, x = torch.ones(131), torch.ones(70, 501)
    x[3, 200] = torch.nan
    y = compiled.formula("y[b,t] = sum[l](w[l] * x[b,t+l])")(w=w.to(compiled.name), x=x.to(compiled.name))
    torch.testing.assert_close(y.cpu(), x.unfold(1, 131, 1).sum(2), equal_nan=True)


def offset_bias(q, r):
    places = torch.arange(6)
    gaps = places[:, None] - places + 5
    scores = torch.einsum("bijc,bmnc->bijmn", q, q) / 8 + r[gaps[:, None, :, None], gaps[:, None]]
    return (scores.flatten(3).softmax(3) @ q.flatten(1, 2)[:, None]).view(q.shape)


SHIFTED_READS = {
    "y[b,t] = sum[o]((sum[u](w[o,u] * x[b,t+u]))^2)": (
        lambda w, x: F.conv1d(x[:, None], w[:, None]).square().sum(1),
        {"w": [24, 19], "x": [5, 2001]},
    ),
    "y[b,o,t] = sum[u](w[o,u] * x[b,10*t+u])": (
        lambda w, x: F.conv1d(x[:, None], w[:, None], stride=10),
        {"w": [40, 75], "x": [7, 3003]},
    ),
    "y[i,j] = logsumexp[o](sum[u,v](w[o,u,v] * x[i+u,2*j+v]) / 4)": (
        lambda w, x: (F.conv2d(x[None], w[:, None], stride=(1, 2)) / 4).logsumexp(0),
        {"w": [25, 5, 4], "x": [99, 140]},
    ),
    "y[b,i,j,d] = sum[m,n](softmax[m,n](sum[c](q[b,i,j,c] * q[b,m,n,c]) / 8 + r[i-m+5,j-n+5]) * q[b,m,n,d])": (
        offset_bias,
        {"q": [90, 6, 6, 20], "r": [11, 11]},
    ),
}


# The small limit has no room for all the terms.
@pytest.mark.parametrize("limit", [2**28, 900_000])
@pytest.mark.parametrize("text", SHIFTED_READS)
def test_gradients_that_sum_along_diagonals_last(compiled, text, limit):
    torch.manual_seed(0)
    twin, shapes = SHIFTED_READS[text]
    inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
    assert_like_pytorch(compiled, text, twin, {"workspace_limit": limit}, **inputs)
    assert "plain#" in plans_of_both_passes(compiled.formula(text), inputs)


def test_long_inner_sums_of_a_short_moving_range_run_side_by_side(compiled):
    def twin(x):
        return torch.stack([(x[lag:] - x[: 100 - lag]).square().sum() for lag in range(13)])

    torch.manual_seed(0)
    text, x = "y[l] = sum[t < 100 - l, p]((x[t+l,p] - x[t,p])^2) where l < 13", torch.randn(100, 999)
    assert_like_pytorch(compiled, text, twin, x=x)
    assert " t < 100" in compiled.formula(text).explain(x).partition("\nsource")[0]


def test_diagonals_whose_guarded_read_leaves_its_axis(compiled, rng):
    x, w = rng.normal(size=(40, 150, 300)), rng.normal(size=(40, 300))
    text = "y[l] = sum[i < 300 - l, b](ifelse(i + l < 150, x[b,i+l,i], 0.5) * w[b,i]) where l < 300"
    padded = np.concatenate([x, np.full_like(x, 0.5)], 1)
    want = [(padded.diagonal(-lag, 1, 2) * w[:, : 300 - lag]).sum() for lag in range(300)]
    assert_close(compiled(text, x=x, w=w), want, 1e-10, 100)
