"""Products whose operands are products or windows in turn: values, gradients and planned work."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_like_pytorch, explain_for_a_gpu, planned_operations, plans_of_both_passes

HEADS = "y[h,t,d] = sum[s <= t](softmax[s](sum[c](q[h,t,c] * k[div(h,4),s,c]) / 8) * v[div(h,4),s,d])"
TRAIN = "y[n,p,q,r] = sum[i,j,k,a,b](x[n,i,j,k] * A[i,p,a] * B[a,j,q,b] * C[b,k,r])"


def train(x, A, B, C):
    inner = torch.einsum("nijbr,ajqb->niaqr", torch.einsum("nijk,bkr->nijbr", x, C), B)
    return torch.einsum("niaqr,ipa->npqr", inner, A)


def rotated(C, g):
    for _ in range(4):
        g = torch.tensordot(g, C, ([0], [0]))
    return g


# The twin, the shapes, and the operations that the gradient may take.
CASES = {
    "y[p,q,r,s] = sum[a,b,c,d](C[a,p] * C[b,q] * C[c,r] * C[d,s] * g[a,b,c,d])": (
        rotated,
        {"C": [21, 21], "g": [21] * 4},
        5e8,
    ),
    TRAIN: (train, {"x": [131, 12, 12, 12], "A": [12, 12, 8], "B": [8, 12, 12, 8], "C": [8, 12, 12]}, 6e9),
    HEADS: (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=1 / 8, enable_gqa=True),
        {"q": [8, 200, 32], "k": [2, 200, 32], "v": [2, 200, 32]},
        4e8,
    ),
    "y[i,j] = logsumexp[o](sum[u,v](w[o,u,v] * x[i+u,j+v]) / 7)": (
        lambda w, x: (F.conv2d(x[None], w[:, None]) / 7).logsumexp(0),
        {"w": [32, 7, 7], "x": [60, 70]},
        4e8,
    ),
    "y[l,a,b] = sum[t < 3001 - l](x[t,a] * x[t+l,b]) where l < 12": (
        lambda x: torch.stack([x[: len(x) - lag].T @ x[lag:] for lag in range(12)]),
        {"x": [3001, 33]},
        6e8,
    ),
    "y[b,t,o] = sum[u <= min(t,4), c](w[u,c,o] * x[b,t-u,c]) where t < size(x,1)": (
        lambda w, x: F.conv1d(F.pad(x.mT, [4, 0]), w.flip(0).permute(2, 1, 0)).mT,
        {"w": [5, 33, 40], "x": [7, 301, 33]},
        3e8,
    ),
}


def drawn(shapes):
    torch.manual_seed(0)
    return {name: torch.randn(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("text", CASES)
def test_values_gradients_and_work(compiled, text):
    twin, shapes, most = CASES[text]
    inputs = drawn(shapes)
    assert_like_pytorch(compiled, text, twin, **inputs)
    plan = compiled.formula(text).vjp(*inputs).explain(**inputs, grad_y=twin(**inputs).contiguous())
    assert planned_operations(plan) < most


def test_a_sum_over_grouped_axes_is_cut_along_one_of_them(compiled):
    twin, shapes, most = CASES[TRAIN]
    inputs = drawn(shapes)
    seed = torch.rand_like(twin(**inputs)).contiguous()
    gradient = compiled.formula(TRAIN).vjp("A").options(workspace_limit=4 << 20)
    plan = gradient.explain(**inputs, grad_y=seed)
    assert "slabs" in plan and planned_operations(plan) < most
    exact = {name: x.double().requires_grad_() for name, x in inputs.items()}
    (want,) = torch.autograd.grad(twin(**exact), exact["A"], seed.double())
    assert (gradient(**inputs, grad_y=seed).cpu() - want).abs().max() < 1e-5 * want.abs().max()


def test_shared_keys_keep_nested_products_on_a_gpu():
    inputs = drawn({"q": [8, 1024, 64], "k": [2, 1024, 64], "v": [2, 1024, 64]})
    plan = explain_for_a_gpu(ricci.formula(HEADS).vjp("k", "v"), **inputs, grad_y=inputs["q"])
    assert "nested products" in plan and "pair tile of" not in plan


@pytest.mark.parametrize("taps", [3, 5, 40])
def test_the_gradient_of_a_dilated_convolution_pads_its_operand_and_has_no_phases(compiled, taps):
    torch.manual_seed(0)
    text = "y[n,o,i] = sum[c,p](x[n,c,i+2*p] * w[o,c,p])"
    inputs = {"x": torch.randn(4, 30, 901), "w": torch.randn(33, 30, taps)}
    assert_like_pytorch(compiled, text, lambda x, w: F.conv1d(x, w, dilation=2), **inputs)
    plans = plans_of_both_passes(compiled.formula(text), inputs)
    assert "padded#" in plans
    assert "phases#" not in plans


@pytest.mark.parametrize("bound, gap", [("t", 1), ("div(t, 3)", 3)])
def test_a_causal_convolution_with_a_range_pads_its_operand(compiled, bound, gap):
    def twin(w, x):
        return F.conv1d(F.pad(x.mT, (4 * gap, 0)), w.flip(0).permute(2, 1, 0), dilation=gap).mT

    torch.manual_seed(0)
    text = f"y[b,t,o] = sum[u <= min({bound}, 4), c](w[u,c,o] * x[b,t-{gap}*u,c]) where t < size(x,1)"
    inputs = {"w": torch.randn(5, 40, 33), "x": torch.randn(4, 501, 40)}
    assert_like_pytorch(compiled, text, twin, **inputs)
    assert "padded#" in compiled.formula(text).explain(**inputs)
