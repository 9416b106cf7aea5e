"""Attention on a GPU, in batches so large that gradients share a kernel, against PyTorch in float64."""

import pytest
import ricci
import torch
from support import explain_for_a_gpu

BOUNDS = {
    "j": lambda i, j: i + j >= 0,
    "j <= i": lambda i, j: j <= i,
    "j < i": lambda i, j: j < i,
    "max(i - 150, 0) <= j <= i": lambda i, j: (j <= i) & (j >= i - 150),
}
HEADS = 27


def attention(bounds, dtype):
    return ricci.formula(
        f"""s[h,i,j] = sum[e](q[h,i,e] * k[h,j,e]) / 7 + bias[j]
            z[h,i] = logsumexp[{bounds}](s[h,i,j])
            o[h,i,d] = sum[{bounds}](exp(s[h,i,j] - z[h,i]) * v[h,j,d])"""
    ).options(dtype=dtype)


def test_two_gradients_take_one_kernel():
    x, rows = torch.empty(HEADS, 333, 40), torch.empty(HEADS, 333)
    backward = attention("j <= i", "float32").passes("k", "v")[1]
    # All other inputs, the saved result among them, have the shape of the queries.
    inputs = dict.fromkeys(backward.inputs, x) | dict(bias=rows[0], z=rows, remainder_z=rows)
    plan = explain_for_a_gpu(backward, **inputs)
    assert "-> grad_k, grad_v: nested products" in plan


@pytest.mark.parametrize(
    ("bounds", "length", "width", "dtype", "features"),
    [
        ("j <= i", 333, 40, "float32", ""),
        ("j < i", 345, 64, "float32", "80"),
        ("j", 1350, 21, "bfloat16", ""),
        ("j < i", 700, 128, "bfloat16", ""),
        ("max(i - 150, 0) <= j <= i", 640, 64, "float16", ""),
        ("j <= i", 4200, 32, "bfloat16", "80"),
        ("j", 4130, 24, "float32", ""),
    ],
)
def test_values_and_gradients(gpu, monkeypatch, bounds, length, width, dtype, features):
    monkeypatch.setenv("RICCI_GPU_FEATURES", features)
    torch.manual_seed(0)
    kind, heads = getattr(torch, dtype), HEADS if length < 4000 else 3
    q, k, v, seed = (torch.randn(heads, length, width, device=gpu).to(kind) for _ in range(4))
    bias, steps = torch.randn(length, device=gpu).to(kind), torch.arange(length, device=gpu)
    bias[5::9] = -torch.inf
    inputs = [x.requires_grad_() for x in (q, k, v)]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    allowed = BOUNDS[bounds](steps[:, None], steps)
    has_terms = allowed.any(1, keepdim=True)
    scores = (wide[0] @ wide[1].mT / 7 + bias).masked_fill(~allowed & has_terms, -torch.inf)
    want = scores.softmax(2) * has_terms @ wide[2]
    got = attention(bounds, dtype)(q=q, k=k, v=v, bias=bias)
    gradients = zip(
        torch.autograd.grad(got, inputs, seed), torch.autograd.grad(want, wide, seed.double()), strict=True
    )
    for ours, theirs in (got, want), *gradients:
        assert (ours - theirs).norm() < max(2e-6, torch.finfo(kind).eps) * theirs.norm()
