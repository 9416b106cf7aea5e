"""A layer on flat axes is planned with about the work of that on separate ones, and agrees with PyTorch."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_close, explain_for_a_gpu, planned_operations


def in_heads(x):
    return x.unflatten(1, (-1, 32)).transpose(0, 1)


def attention(q, k):
    return (q @ k.mT / 8).softmax(-1) @ k


def causal_attention(q, k):
    return F.scaled_dot_product_attention(q, k, k, is_causal=True, scale=1 / 8)


ATTENTION = "y[i,d] = sum[j if {}](softmax[j](sum[e](a[i,e] * b[j,e]) / 8) * b[j,d])"
# The text, the shapes of a and b, the same in PyTorch, and its number of multiplications.
LAYERS = {
    "heads": (
        "y[h,i,j] = sum[d < 32](a[i,32*h+d] * b[j,32*h+d]) where h < 4",
        [(100, 128), (90, 128)],
        lambda a, b: in_heads(a) @ in_heads(b).mT,
        100 * 90 * 128,
    ),
    "grouped convolution": (
        "y[n,o,i] = sum[c,u](a[n,16*div(o,16)+c,i+u] * b[o,c,u]) where i < 98",
        [(3, 64, 100), (64, 16, 3)],
        lambda a, b: F.conv1d(a, b, groups=4),
        3 * 64 * 98 * 48,
    ),
    "flat parameters": (
        "y[n,j] = tanh(sum[k](a[n,k] * b[5 + size(a,1)*j + k]) / 9 + b[4000 + j]) where j < 70",
        [(200, 40), (9001,)],
        lambda a, b: (a @ b[5:2805].view(70, 40).T / 9 + b[4000:4070]).tanh(),
        200 * 70 * 40,
    ),
    "flat parameters with a written width": (
        "y[n,j] = sum[k](a[n,k] * b[77 + 40*j + k]) where j < 70",
        [(200, 40), (90_001,)],
        lambda a, b: a @ b[77:2877].view(70, 40).T,
        200 * 70 * 40,
    ),
    "circular convolution": (
        "y[o,i] = sum[c, u < 5](a[c,(i+u-2) % 300] * b[o,c,u]) where i < 300",
        [(16, 300), (20, 16, 5)],
        lambda a, b: F.conv1d(F.pad(a, (2, 2), "circular"), b),
        20 * 300 * 80,
    ),
    "mirrored convolution": (
        "y[o,i] = sum[c, u < 5](a[c,299 - abs(299 - abs(i+u-2))] * b[o,c,u]) where i < 300",
        [(16, 300), (20, 16, 5)],
        lambda a, b: F.conv1d(F.pad(a, (2, 2), "reflect"), b),
        20 * 300 * 80,
    ),
    "convolution under a condition": (
        "y[o,i] = sum[c,u if i + u >= 2 && i + u < 302](a[c,i+u-2] * b[o,c,u]) where i < 300",
        [(16, 300), (20, 16, 5)],
        lambda a, b: F.conv1d(a, b, padding=2),
        20 * 300 * 80,
    ),
    "attention in blocks": (
        ATTENTION.format("div(j, 64) == div(i, 64)"),
        [(4096, 32), (4096, 32)],
        lambda a, b: attention(a.view(-1, 64, 32), b.view(-1, 64, 32)).flatten(0, 1),
        4096 * 64 * 64,
    ),
    "attention on flat heads": (
        "s[h,i,j] = sum[e < 32](a[i,32*h+e] * b[j,32*h+e]) / 8 where h < 4\n"
        "y[i,c] = sum[j](softmax[j](s[div(c,32),i,j]) * b[j,c])",
        [(200, 128), (300, 128)],
        lambda a, b: attention(in_heads(a), in_heads(b)).transpose(0, 1).flatten(1),
        200 * 300 * 256,
    ),
    "products along diagonals": (
        "y[l] = sum[i < 300 - l](tanh(sum[e](a[i,e] * b[i+l,e]) / 8)) where l < 300",
        [(300, 40), (300, 40)],
        lambda a, b: torch.stack([(a @ b.T / 8).tanh().diagonal(lag).sum() for lag in range(300)]),
        300 * 300 * (40 + 80),  # the slope of tanh is taken anew for each element of a row
    ),
    "relative positions": (
        "y[i,j] = sum[e](a[i,e] * b[j-i+199,e]) where j < 200",
        [(200, 40), (399, 40)],
        lambda a, b: (a @ b.T).gather(1, torch.arange(200) - torch.arange(200)[:, None] + 199),
        200 * 200 * 40,
    ),
    "attention under a condition": (
        ATTENTION.format("j <= i"),
        [(500, 32), (500, 32)],
        causal_attention,
        500 * 500 * 64,
    ),
}


def operands(shapes):
    generator = torch.Generator().manual_seed(3)
    return [torch.randn(shape, dtype=torch.float64, generator=generator) for shape in shapes]


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-11), (torch.float32, 2e-5)])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(compiled, name, dtype, tolerance):
    text, shapes, twin, _ = LAYERS[name]
    inputs = [x.requires_grad_() for x in operands(shapes)]
    want = twin(*inputs)
    [seed] = operands([want.shape])
    ours = [x.detach().to(compiled.name, dtype).requires_grad_() for x in inputs]
    got = ricci.formula(text)(*ours)
    gradients = torch.autograd.grad(got, ours, seed.to(got))
    for a, b in zip([got, *gradients], [want, *torch.autograd.grad(want, inputs, seed)], strict=True):
        assert_close(a.detach().cpu(), b.detach(), tolerance, float(b.detach().abs().max()))


@pytest.mark.parametrize("explain", [lambda formula, **inputs: formula.explain(**inputs), explain_for_a_gpu])
@pytest.mark.parametrize("name", LAYERS)
def test_gradients_take_few_operations_and_no_scatter(name, explain):
    text, shapes, twin, multiplications = LAYERS[name]
    a, b = (x.float() for x in operands(shapes))
    plan = explain(ricci.formula(text).vjp("a", "b"), a=a, b=b, grad_y=twin(a, b))
    assert ": scatter" not in plan
    assert planned_operations(plan) < 50 * multiplications
