"""Gradients of both sides of a product that is made in slabs, against float64 PyTorch."""

import pytest
import torch

FORMULAS = {
    "v[i] = sum[j](w[j] * exp(-sum[k]((x[i,k] - y[j,k])^2) / 300))": (
        lambda x, y, w: (-torch.cdist(x, y).square() / 300).exp() @ w
    ),
    "v[i] = logsumexp[j](sum[k](x[i,k] * y[j,k]) / 9 + w[j])": lambda x, y, w: (x @ y.T / 9 + w).logsumexp(1),
    "s[i,j] = sum[k](x[i,k] * y[j,k]) / 9; v[i] = sum[j](w[j] * tanh(s[i,j])) / max[j](s[i,j])": (
        lambda x, y, w: (x @ y.T / 9).tanh() @ w / (x @ y.T / 9).amax(1)
    ),
}


def gradient_in_slabs(compiled, text, dtype):
    formula = compiled.formula(f"inputs x, y, w; {text}").vjp("x", "y", "w")
    return formula.options(workspace_limit=3_500_000 * dtype.itemsize)


def points(rows, dtype):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype) for shape in [(rows, 150), (1201, 150), (1201,), (rows,)]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("rows", [4096, 4999])
@pytest.mark.parametrize("text", FORMULAS)
def test_gradients(compiled, text, rows, dtype):
    *inputs, seed = tensors = points(rows, dtype)
    wide = [x.double().requires_grad_() for x in inputs]
    wanted = torch.autograd.grad(FORMULAS[text](*wide), wide, seed.double())
    results = gradient_in_slabs(compiled, text, dtype)(*(x.to(compiled.name) for x in tensors))
    for got, want in zip(results, wanted, strict=True):
        assert (got.cpu() - want).abs().max() < 200 * torch.finfo(dtype).eps * want.abs().max()


@pytest.mark.parametrize("text", [*FORMULAS][1:])
def test_the_product_is_made_in_one_pass(compiled, text):
    plan = gradient_in_slabs(compiled, text, torch.float64).explain(*points(4999, torch.float64))
    # On a CPU, a product with a name runs in portions. The rows left over have kernels of their own.
    is_named = text.startswith("s[") and compiled.name == "cpu"
    assert (" portions, " in plan) == is_named
    assert plan.count(" slabs of ") == (0 if is_named else 1)
    assert plan.count("reducing k") == (2 if is_named else 1)


def test_an_infinity_in_rows_that_two_slabs_have_is_counted_once(compiled):
    x, y, w, seed = points(4999, torch.float64)
    x[:, 0], seed[:] = 1, 1
    x[3500:4500, 0] = torch.inf
    text = "v[i] = sum[j](w[j] * sigmoid(sum[1 <= k < 150](x[i,k] * y[j,k])) * x[i,0])"
    grad_w = gradient_in_slabs(compiled, text, torch.float64)(x, y / 9, w, seed)[2]
    assert grad_w.isposinf().all()


@pytest.mark.parametrize("rows", [40_960, 41_001])
def test_gradients_of_small_layers_over_many_rows(compiled, rows):
    text = "l = sum[i,v](c[v] * tanh(sum[u](b[v,u] * tanh(sum[k](a[u,k] * x[i,k]))) / 5))"
    torch.manual_seed(0)
    shapes = {"a": (24, 3), "b": (20, 24), "c": (20,), "x": (rows, 3)}
    a, b, c, x = wide = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in shapes.values()]
    wanted = torch.autograd.grad((((x @ a.T).tanh() @ b.T / 5).tanh() @ c).sum(), [a, b, c])
    gradient = compiled.formula(text).vjp("a", "b", "c").options(workspace_limit=2_000_000)
    given = {name: t.detach().float().to(compiled.name) for name, t in zip(shapes, wide, strict=True)}
    assert "sum[" not in gradient.explain(**given, grad_l=1.0).split("recomputed")[1].splitlines()[0]
    for got, want in zip(gradient(**given, grad_l=1.0), wanted, strict=True):
        assert (got.cpu() - want).abs().max() < 2e-5 * want.abs().max()
