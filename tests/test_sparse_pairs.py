"""Pairs in a tiny part of their axis, as in many ragged rows or a narrow band, against float64 PyTorch."""

import numpy as np
import pytest
import ricci
import torch
from support import assert_tensors_close

SCORE = "sum[c](q[s,t,c] * k[s,r,c]) / 4"
ATTENTION = f"sum[r](softmax[r]({SCORE}) * v[s,r,u])"


def weights(q, k, allowed):
    return (q @ k.mT / 4).masked_fill(~allowed, -1e300).softmax(-1)


# The peers get padded rows, and for each the keys that it has.
RAGGED = {
    "attention": (f"y[s,t,u] = {ATTENTION}", lambda q, k, v, has: weights(q, k, has) @ v),
    "causal": (
        f"y[s,t,u] = sum[r <= t](softmax[r]({SCORE}) * v[s,r,u])",
        lambda q, k, v, has: weights(q, k, (has & has.mT).tril()) @ v,
    ),
    "pooled by name": (
        f"a[s,t,u] = {ATTENTION}; y[s,u] = sum[t](a[s,t,u])",
        lambda q, k, v, has: (has.double() @ weights(q, k, has) @ v)[:, 0],
    ),
    "pooled": (
        f"y[s,u] = sum[t]({ATTENTION})",
        lambda q, k, v, has: (has.double() @ weights(q, k, has) @ v)[:, 0],
    ),
    "one product": (
        "y[s,t,u] = sum[r](v[s,r,u] / (1 + (q[s,t,0] - k[s,r,1])^2))",
        lambda q, k, v, _: (1 / (1 + (q[..., :1] - k[..., 1:2].mT) ** 2)) @ v,
    ),
}


def results(function, inputs, cotangent):
    value = function(*inputs)
    return value.detach(), *torch.autograd.grad(value, inputs, cotangent.to(value))


@pytest.mark.parametrize(
    ("name", "longest", "count"),
    [("attention", 12, 1500), ("causal", 150, 300), ("pooled", 70, 400), ("one product", 90, 400)],
)
def test_many_ragged_rows(compiled, rng, name, longest, count):
    text, peer = RAGGED[name]
    lengths = rng.integers(0, longest + 1, count)
    offsets, has = np.cumsum([0, *lengths]), torch.arange(longest) < torch.tensor(lengths)[:, None]
    torch.manual_seed(0)
    packed = [
        torch.randn(offsets[-1], width, dtype=torch.float64, requires_grad=True) for width in (19, 19, 21)
    ]
    cotangent = torch.randn(count if name == "pooled" else offsets[-1], 21)
    formula = ricci.formula(text)

    def theirs(*inputs):
        rows = [x.new_zeros(count, longest, x.shape[1]).masked_scatter(has[..., None], x) for x in inputs]
        y = peer(*rows, has[:, None])
        return y if name == "pooled" else y[has]

    def ragged(inputs):
        return {key: ricci.Ragged(x, offsets) for key, x in zip("qkv", inputs, strict=True)}

    def ours(*inputs):
        y = formula(**ragged(inputs))
        return y if name == "pooled" else y.values

    there = [x.detach().float().to(compiled.name) for x in packed]
    assert name == "one product" or "nested products" in formula.explain(**ragged(there))
    found = results(ours, [x.requires_grad_() for x in there], cotangent)
    assert_tensors_close(found, results(theirs, packed, cotangent), 2e-5)


def test_attention_in_a_narrow_band(compiled):
    formula = ricci.formula(
        "y[i,u] = sum[max(i - 39, 0) <= j <= i](softmax[j](sum[c](q[i,c] * k[j,c]) / 4) * v[j,u])"
    )
    torch.manual_seed(0)
    inputs = [torch.randn(12001, width, dtype=torch.float64, requires_grad=True) for width in (19, 19, 21)]
    places, cotangent = torch.arange(12001)[:, None] - torch.arange(40), torch.randn(12001, 21)

    def theirs(q, k, v):
        return (weights(q[:, None], k[places], places[:, None] >= 0) @ v[places])[:, 0]

    there = [x.detach().float().to(compiled.name) for x in inputs]
    assert "nested products" in formula.explain(*there)
    found = results(formula, [x.requires_grad_() for x in there], cotangent)
    assert_tensors_close(found, results(theirs, inputs, cotangent), 2e-5)
