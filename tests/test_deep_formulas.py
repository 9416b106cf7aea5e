"""Formulas of many layers, at the default workspace limit and at a stated one, against float64 PyTorch."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_tensors_close

RAISED = "that limit was raised"


def diffusion(steps):
    around = "u{0}[(i+1) % 1200,j] + u{0}[(i+1199) % 1200,j] + u{0}[i,(j+1) % 1200] + u{0}[i,(j+1199) % 1200]"
    lines = [f"u{k + 1}[i,j] = sin(u{k}[i,j] + ({around.format(k)}) / 8)" for k in range(steps)]
    return ricci.formula("; ".join(lines) + f"; y = sum[i,j](u{steps}[i,j]^2)").grad("u0")


def test_the_default_limit_rises_for_steps_that_cannot_run_in_portions(compiled):
    torch.manual_seed(0)
    u = start = torch.randn(1200, 1200, dtype=torch.float64, requires_grad=True)
    for _ in range(16):
        u = (u + (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)) / 8).sin()
    backward, given = diffusion(16), start.detach().to(compiled.name)
    assert RAISED in backward.explain(given)
    assert backward.workspace_size(given) < 40 * given.nbytes
    assert_tensors_close([backward(given)], torch.autograd.grad(u.square().sum(), start), 1e-12)


def test_a_stated_limit_does_not_rise():
    with pytest.raises(ricci.OutOfMemoryError, match=r"workspace_limit is 9\.537 MiB.*raise workspace_limit"):
        diffusion(16).options(workspace_limit=10**7)(torch.zeros(1200, 1200))


def test_the_default_limit_stays_for_pairs(compiled):
    text = (
        "d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2)); m[i] = mean[j](d[i,j]); y = sum[i,j](sin(d[i,j] / m[i]))"
    )
    a = torch.randn(6000, 5, device=compiled.name)
    assert ricci.formula(text).grad("a", "b").workspace_size(a, a) < 65 * 2**20


def test_the_blocks_of_a_transformer_are_not_computed_inside_each_other(compiled):
    blocks = [
        f"q{n}[t,h,e] = sum[g,c](x{n}[t,g,c] * w[{n},g,c,h,e]) / 12\n"
        f"a{n}[t,h,e] = sum[s <= t](softmax[s](sum[c](q{n}[t,h,c] * x{n}[s,h,c]) / 8) * x{n}[s,h,e])\n"
        f"x{n + 1}[t,h,e] = x{n}[t,h,e] + tanh(sum[g,c](a{n}[t,g,c] * w[{n},h,e,g,c]) / 12)\n"
        for n in range(6)
    ]
    torch.manual_seed(0)
    x = x0 = torch.randn(1100, 2, 64, dtype=torch.float64)
    w = torch.randn(6, 2, 64, 2, 64, dtype=torch.float64)
    for matrix in w:
        q, keys = (torch.tensordot(x, matrix) / 12).transpose(0, 1), x.transpose(0, 1)
        x = (
            x
            + (
                torch.einsum(
                    "gtc,hegc->the", F.scaled_dot_product_attention(q, keys, keys, is_causal=True), matrix
                )
                / 12
            ).tanh()
        )
    got = ricci.formula("".join(blocks))(x0=x0.to(compiled.name), w=w.to(compiled.name))
    assert_tensors_close([got], [x], 1e-11)
