"""Axes that a formula only takes together become one. The values stay those of PyTorch, in any layout."""

import pytest
import ricci
import torch
from support import assert_like_pytorch, explain_for_a_gpu, plans_of_both_passes

ATTENTION = "y[b,i,j,d] = sum[m,n](softmax[m,n](sum[c](q[b,i,j,c] * k[b,m,n,c]) / 4) * v[b,m,n,d])"


def attention(q, k, v):
    weights = (q.flatten(1, 2) @ k.flatten(1, 2).mT / 4).softmax(2)
    return (weights @ v.flatten(1, 2)).view(q.shape)


CASES = {
    ATTENTION: attention,
    "y[b] = mean[j,c,i](tanh(q[b,i,j,c] * k[b,i,j,c]) + v[b,i,j,c])": lambda q, k, v: ((q * k).tanh() + v).mean(
        (1, 2, 3)
    ),
    # In each of these, something tells two neighbours apart.
    "y[b,c] = sum[i,j](q[b,i,j,c] * k[b,j,i,c] * v[b,i,j,c])": lambda q, k, v: (q * k.transpose(1, 2) * v).sum(
        (1, 2)
    ),
    "y[b,c] = sum[i](max[j](q[b,i,j,c] * k[b,i,j,c] * v[b,i,j,c]))": lambda q, k, v: (q * k * v).amax(2).sum(1),
    "y[b,c] = sum[i](tanh(sum[j](q[b,i,j,c] * k[b,i,j,c] * v[b,i,j,c])))": lambda q, k, v: (q * k * v)
    .sum(2)
    .tanh()
    .sum(1),
    "y[b,c] = sum[i, j <= i](q[b,i,j,c] * k[b,i,j,c] * v[b,i,j,c])": lambda q, k, v: (q * k * v)
    .movedim(3, 1)
    .tril()
    .sum((2, 3)),
    "y[b,c] = sum[i,j](i * q[b,i,j,c] * k[b,i,j,c] + v[b,i,i,c])": lambda q, k, v: (
        torch.arange(9)[:, None, None] * q * k + v.diagonal(0, 1, 2).mT[:, :, None]
    ).sum((1, 2)),
    "y[b,c] = sum[i,j,m](q[b,i,j,c] * k[b,i,m,c] * v[b,i,j,c])": lambda q, k, v: (
        (q * v).sum(2) * k.sum(2)
    ).sum(1),
}
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "gaps": lambda x: torch.cat([x, x], 2)[:, :, :9],
    "repeats": lambda x: x[:, :1, :1].expand(x.shape),
}


@pytest.mark.parametrize(
    "layouts",
    [["rows"] * 3, ["columns"] * 3, ["repeats", "columns", "rows"], ["rows", "gaps", "rows"]],
    ids="-".join,
)
@pytest.mark.parametrize("text", CASES)
def test_values_and_gradients(compiled, text, layouts):
    torch.manual_seed(0)
    inputs = {
        name: LAYOUTS[layout](torch.randn(2, 9, 9, 20, device=compiled.name))
        for name, layout in zip("qkv", layouts, strict=True)
    }
    assert_like_pytorch(compiled, text, CASES[text], **inputs)


def test_attention_over_pixels_has_the_kernels_of_attention_over_a_sequence():
    def kernels(text, shape):
        plans = plans_of_both_passes(
            ricci.formula(text), dict.fromkeys("qkv", torch.ones(shape)), explain=explain_for_a_gpu
        )
        return plans.count(" -> "), plans.count(": nested products")

    flat = "y[b,j,d] = sum[n](softmax[n](sum[c](q[b,j,c] * k[b,n,c]) / 4) * v[b,n,d])"
    found = kernels(ATTENTION, (8, 32, 32, 16))
    assert found == kernels(flat, (8, 1024, 16))
    assert found[1] >= 3
