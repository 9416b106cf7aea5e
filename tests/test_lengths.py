"""Ranges from the data, as in padded or packed sequences, against PyTorch with masks."""

import math

import numpy as np
import pytest
import ricci
import torch
import torch.nn.functional as F
from support import (
    assert_close,
    assert_values_and_gradients_as_interpreted,
    explain_for_a_gpu,
    planned_operations,
)

STEPS, WIDTH = 200, 32
PLACES = torch.arange(STEPS)


def attention(x, mask):
    scores = (x @ x.mT / 8).masked_fill(~mask, -math.inf)
    return scores.softmax(-1) @ x


def scattered_ranges(n):
    products = PLACES[:, None] * n[:, None, None]
    return (products % 50 <= PLACES) & (60 + products % 130 > PLACES)


def nearest(x, n):
    squares = (x[:, :, None] - x[:, None] / 2).square().sum(-1)
    inside = n[:, None] > PLACES
    return (squares.masked_fill(~inside[:, None], math.inf).min(-1).values * inside).sum(1)


ATTENTION = "y[b,i,d] = sum[{}](softmax[j](sum[e](x[b,i,e] * x[b,j,e]) / 8) * x[b,j,d]) + 0 * n[b]"
FORMULAS = {
    ATTENTION.format("j < n[b]"): lambda x, n: attention(x, n[:, None, None] > PLACES),
    ATTENTION.format("j >= n[b] - 1"): lambda x, n: attention(x, n[:, None, None] - 1 <= PLACES),
    ATTENTION.format("j <= i if (x[b,j,0] > 0) == (x[b,i,0] > 0)"): lambda x, n: attention(
        x, ((x[..., :1] > 0) == (x[..., :1] > 0).mT).tril()
    ),
    ATTENTION.format("i - i % n[b] <= j <= i"): lambda x, n: attention(
        x, (PLACES // n[:, None, None] == PLACES[:, None] // n[:, None, None]).tril()
    ),
    "y[b,i,d] = sum[i * n[b] % 50 <= j < 60 + i * n[b] % 130](sum[e](x[b,i,e] * x[b,j,e]) * x[b,j,d])": (
        lambda x, n: (x @ x.mT * scattered_ranges(n)) @ x
    ),
    "y[b,i,j] = sum[j <= k <= i](x[b,i,k % 32] * x[b,k,j]) + 0 * n[b] where j < 32": lambda x, n: (
        x[..., PLACES % 32].tril() @ x.tril()
    ),
    ATTENTION.format("j < n[b] if j != i || j == 0"): lambda x, n: attention(
        x, (n[:, None, None] > PLACES) & ((PLACES[:, None] != PLACES) | (PLACES == 0))
    ),
    "y[b,c,d] = sum[t < n[b] - 1](x[b,t,c] * x[b,t+1,d])": lambda x, n: (
        x * (n[:, None] - 1 > PLACES)[..., None]
    ).mT
    @ F.pad(x[:, 1:], (0, 0, 0, 1)),
    "y[b] = sum[i < n[b]](min[j < n[b]](sum[e]((x[b,i,e] - x[b,j,e] / 2)^2)))": nearest,
}


def operands():
    x = torch.randn(5, STEPS, WIDTH, dtype=torch.float64, generator=torch.Generator().manual_seed(2))
    return x, torch.tensor([1, STEPS, 77, 128, STEPS - 1])


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-11), (torch.float32, 2e-5)])
@pytest.mark.parametrize("text", FORMULAS)
def test_values_and_gradients(compiled, text, dtype, tolerance):
    x, n = operands()
    want = FORMULAS[text](x.requires_grad_(), n)
    seed, own = want.detach().cos(), x.detach().to(compiled.name, dtype).requires_grad_()
    got = ricci.formula(text)(x=own, n=n.to(compiled.name))
    pairs = (got, want), (*torch.autograd.grad(got, own, seed.to(got)), *torch.autograd.grad(want, x, seed))
    for a, b in pairs:
        assert_close(a.detach().cpu(), b.detach(), tolerance, float(b.detach().abs().max()))


@pytest.mark.parametrize("explain", [lambda formula, **inputs: formula.explain(**inputs), explain_for_a_gpu])
@pytest.mark.parametrize("text", FORMULAS)
def test_gradients_take_a_few_products(text, explain):
    x, n = operands()
    plan = explain(ricci.formula(text).vjp("x"), x=x.float(), n=n, grad_y=FORMULAS[text](x, n).float())
    assert planned_operations(plan) < 100 * x.numel() * STEPS


@pytest.mark.parametrize(
    "text",
    [
        "y[b] = sum[m[b] <= t < n[b]](x[b,t])",
        "y[b] = max[m[b] - 2 <= t < n[b] - 2](x[b,t+2])",
        "y[b] = sum[m[b] <= t < n[b] if t != 3](x[b,t])",
        "y[b] = 0 where b < 3; y[b] += x[b,t] where m[b] <= t < n[b]",
    ],
)
def test_a_length_beyond_the_axis_is_an_error_unless_the_range_is_empty(backend, text):
    x, counts = torch.ones(3, 9), torch.tensor
    got = backend(text, x=x, m=counts([8, 50, -4]), n=counts([9, 20, -7]))
    assert got[0] == 1 and got[1] == got[2] <= 0
    for m, n, place in [(0, 10, 9), (0, 2**20, 9), (-1, 3, -1), (12, 14, 12)]:
        with pytest.raises(ricci.Error, match=rf" {place}\b"):
            backend(text, x=x, m=counts([0, m, 0]), n=counts([1, n, 9]))


@pytest.mark.parametrize(
    "text",
    [
        "y[i,f] = sum[at[i] <= p < at[i+1]](softmax[p](v[p]) * x[p,f])",
        "y[i,f] = sum[at[i] <= p < at[i+1]](v[p] * x[(7 * p) % 900,f])",
        "y[i,f] = mean[at[i] % 800 <= p < at[i] % 800 + 40, at[i] % 9 <= q < 20](x[p+q,f] * v[q])",
        "y[i,f] = sum[at[i] <= p < at[i+1] if v[p] > 0](sum[e](x[i,e] * x[p,e]) * x[p,f])",
    ],
)
@pytest.mark.parametrize("is_sorted", [True, False])
def test_rows_between_offsets(compiled, rng, text, is_sorted):
    at = rng.integers(901, size=71)
    inputs = {
        "at": np.sort(at) if is_sorted else at,
        "v": rng.normal(size=900),
        "x": rng.normal(size=(900, 19)),
    }
    inputs["grad_y"] = rng.normal(size=(70, 19))
    assert_values_and_gradients_as_interpreted(compiled, f"{text} where i < 70", inputs, "v", "x")


def test_a_condition_may_keep_a_long_range_in_bounds(backend):
    x, n = np.ones((2, 9)), np.array([50, 4])
    assert backend("y[b] = sum[t < n[b] if t < 9](x[b,t])", x=x, n=n).tolist() == [9, 4]
    assert backend("y[b] = sum[t < n[b]](ifelse(t < 9, x[b,t], 2))", x=x, n=n).tolist() == [91, 4]
