"""Sums down columns that a GPU takes while it reads the rows, against PyTorch in float64."""

import numpy as np
import pytest
import ricci
import torch
from support import explain_for_a_gpu

REGRESSION = "loss = sum[i](softplus(-y[i] * sum[k](x[i,k] * w[k])))"
NORM = """
m[i] = mean[k](x[i,k]); v[i] = mean[k]((x[i,k] - m[i])^2)
z[i,k] = (x[i,k] - m[i]) * rsqrt(v[i]) * w[k] + b[k]
"""
SHAPES = [(260_003, 37), (70_001, 200), (20_011, 1000), (4099, 5000)]


def planned(formula, rows, columns):
    shapes = {"x": (rows, columns), "grad_z": (rows, columns), "y": rows, "w": columns, "b": columns}
    inputs = {name: np.empty(shapes.get(name, ()), "float32") for name in formula.inputs}
    return explain_for_a_gpu(formula, **inputs).split("source:")[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_large_matrix_is_read_once(shape):
    assert "also adds up the columns" in planned(ricci.formula(REGRESSION).vjp("w"), *shape)
    assert "also adds up the columns" in planned(ricci.formula(NORM).vjp("x", "w", "b"), *shape)


def test_a_matrix_that_fits_the_cache_is_read_twice():
    assert "also adds up the columns" not in planned(ricci.formula(REGRESSION).vjp("w"), 5000, 200)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_gradient_of_a_regression(gpu, shape, dtype):
    torch.manual_seed(0)
    x, y, w = (torch.randn(size, dtype=dtype, device=gpu) for size in (shape, shape[:1], shape[1:]))
    w /= shape[1] ** 0.5
    got = ricci.formula(REGRESSION).vjp("w")(x=x, y=y, w=w, grad_loss=1.0)
    x, y, w = x.double(), y.double(), w.double()
    terms = (-y * torch.sigmoid(-y * (x @ w)))[:, None] * x
    # Small enough to show one row that is left out or taken twice.
    assert ((got - terms.sum(0)).abs() < 8 * torch.finfo(dtype).eps * terms.abs().sum(0)).all()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_gradients_of_a_norm(gpu, shape):
    torch.manual_seed(0)
    x, seed, w, b = (torch.randn(size, device=gpu) for size in (shape, shape, shape[1:], shape[1:]))
    found = ricci.formula(NORM).vjp("x", "w", "b")(x=x, w=w, b=b, grad_z=seed)
    wide = [value.double().requires_grad_() for value in (x, w, b)]
    z = torch.nn.functional.layer_norm(wide[0], shape[1:], *wide[1:], eps=0)
    for got, want in zip(found, torch.autograd.grad(z, wide, seed.double()), strict=True):
        assert (got - want).abs().max() < 1e-5 * want.abs().max()
