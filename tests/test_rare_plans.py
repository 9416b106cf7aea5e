"""Formulas in which two laws or strategies meet, at the sizes where they do, against float64 PyTorch."""

import numpy as np
import pytest
import ricci
import torch
import torch.nn.functional as F
from support import (
    assert_close,
    assert_like_pytorch,
    explain_for_a_gpu,
    interpreted,
    planned_operations,
    results_by_name,
)


def test_an_index_in_two_subscripts_of_a_grouped_side(compiled):
    torch.manual_seed(0)
    j, n = torch.arange(48)[:, None], torch.arange(48)
    assert_like_pytorch(
        compiled,
        "y[i,j,k] = sum[l](a[j,k,l-j+47] * b[i,l])",
        lambda a, b: torch.einsum("jlk,il->ijk", a[j, :, n - j + 47], b),
        a=torch.randn(48, 70, 95),
        b=torch.randn(16, 48),
    )


def test_both_gradients_of_the_best_patch_share_its_position(compiled, rng):
    w, x = torch.tensor(rng.normal(size=(20, 5, 5))), torch.tensor(rng.normal(size=(130, 150)))
    seed = torch.tensor(rng.random((126, 146)))
    formula = compiled.formula("y[i,j] = min[s](sum[u,v]((x[i+u,j+v] - w[s,u,v])^2))")
    found = formula.vjp("x", "w")(w=w, x=x, grad_y=seed)
    w.requires_grad_(), x.requires_grad_()
    y = (x.unfold(0, 5, 1).unfold(1, 5, 1)[:, :, None] - w).square().sum((3, 4)).min(2).values
    for got, want in zip(found, torch.autograd.grad(y, [x, w], seed), strict=True):
        assert_close(got.cpu(), want, 1e-10, float(want.abs().max()))


def test_a_product_whose_length_has_no_bound(compiled, rng):
    a, b, n = rng.normal(size=(3, 130, 70)), rng.normal(size=(130, 70)), np.array([5, 200, 40])
    text = "y[i,j,k] = sum[l < n[i]](ifelse(l < 70, a[i,j,l] * b[k,l], 0))"
    assert_close(compiled(text, a=a, b=b, n=n), (a * (np.arange(70) < n[:, None, None])) @ b.T, 1e-10, 1)


# The shapes of reals, and those of tables of numbers below 2.
NESTED_RANGES = {
    "y[i] = max[k](x[i,k,argmax[m](x[i,k,m] * w[m,k])] * w[0,k])": ({"x": [9, 20, 30], "w": [30, 20]}, {}),
    "y[i] = max[m](sum[n < min(3, m + 1)](sin(x[m,n]) * w[i,n]) * x[m,0])": ({"x": [40, 3], "w": [50, 3]}, {}),
    "y[a,b] = 0 where a < 2, b < 225; y[at[i], j+k] += sum[l <= at[i]]((x[j,l] * sigmoid(w[k]) - z[i,l])^2)": (
        {"x": [96, 2], "w": [130], "z": [20, 2]},
        {"at": [20]},
    ),
}


@pytest.mark.parametrize("text", NESTED_RANGES)
def test_ranges_and_positions_inside_others(compiled, rng, text):
    reals, tables = NESTED_RANGES[text]
    inputs = {name: rng.normal(size=shape) for name, shape in reals.items()}
    inputs |= {name: rng.integers(2, size=shape) for name, shape in tables.items()}
    want = interpreted(text)(**inputs)
    assert_close(compiled(text, **inputs), want, 1e-10, abs(want).max())
    inputs["grad_y"] = rng.random(want.shape)
    found = results_by_name(compiled.formula(text).vjp(*reals), inputs)
    for name, gradient in results_by_name(interpreted(text).vjp(*reals), inputs).items():
        assert_close(found[name], gradient, 1e-10, abs(gradient).max())


def test_the_gradient_of_a_product_with_lengths_takes_linear_work(compiled, rng):
    x, n = 1 + rng.normal(size=(300, 500)) / 50, rng.integers(501, size=300)
    x[::7, 3] = 0
    own = torch.tensor(x, requires_grad=True)
    own.where(torch.arange(500) < torch.tensor(n)[:, None], 1).prod(1).sum().backward()
    gradient, inputs = (
        compiled.formula("y[i] = prod[j < n[i]](x[i,j])").vjp("x"),
        {"x": x, "n": n, "grad_y": np.ones(300)},
    )
    assert_close(gradient(**inputs), own.grad, 1e-10, 1)
    assert planned_operations(gradient.explain(**inputs)) < 1000 * x.size


def test_a_sort_without_room_raises_the_limit():
    text = "a[p,n] = sum[k](w[p,k] * x[n,k]); y = mean[p, r < size(x,0)](smallest[n](a[p,n], r) * r)"
    inputs = {"w": np.ones((128, 16), "float32"), "x": np.ones((100_000, 16), "float32")}
    assert "no room" not in explain_for_a_gpu(ricci.formula(text).grad("x"), **inputs)


@pytest.mark.parametrize("width, shift", [(16, 0), (16, 1), (10, 0), (8, 0)])
def test_short_rows_that_are_looked_up(compiled, width, shift):
    torch.manual_seed(0)
    a = torch.randn(1000 * width + shift, device=compiled.name)[shift:].view(1000, width)
    at = torch.randint(1000, (3, 1_200_001), device=compiled.name)
    got = compiled("y[n] = sum[r](a[at[0,n],r] * a[at[1,n],r] * a[at[2,n],r])", a=a, at=at)
    assert_close(got[::97].cpu(), a.double()[at[:, ::97]].prod(0).sum(1).cpu(), 1e-5, 10)


def test_a_product_of_what_a_slab_has_stored_runs_in_that_slab(compiled):
    def twin(x, g):
        weights = (-(x[:, None] - x).square().sum(2) / 20).exp()
        return weights @ (g - x / 10) + weights.sum(1)[:, None] * x / 10

    torch.manual_seed(0)
    text = "y[i,c] = sum[j](exp(-sum[k]((x[i,k] - x[j,k])^2) / 20) * (g[j,c] + (x[i,c] - x[j,c]) / 10))"
    inputs = {"x": torch.randn(900, 20), "g": torch.randn(900, 20)}
    assert_like_pytorch(compiled, text, twin, {"workspace_limit": 2_000_000}, **inputs)
    large = dict.fromkeys(["x", "g", "grad_y"], np.ones((10_000, 20), "float32"))
    assert "kernel_0" in explain_for_a_gpu(ricci.formula(text).vjp("x", "g"), **large)


def test_a_triangle_of_long_products_is_split_among_blocks(compiled):
    torch.manual_seed(0)
    text = "y[i,k] = sum[j < i](sum[n](x[n,i] * x[n,j]) * v[j,k])"
    inputs = {"x": torch.randn(9001, 70), "v": torch.randn(70, 5)}
    assert_like_pytorch(compiled, text, lambda x, v: (x.T @ x).tril(-1) @ v, **inputs)
    assert "reducing n, for part" in compiled.formula(text).explain(**inputs)


@pytest.mark.parametrize("sign", "+-")
def test_added_products_of_looked_up_rows_are_made_once_for_each_row(compiled, sign):
    torch.manual_seed(0)
    at = torch.randint(200, (2, 30_001))
    inputs = {
        "a": torch.randn(40, 33),
        "b": torch.randn(40, 33),
        "x": torch.randn(200, 33),
        "z": torch.randn(200, 33),
    }
    formula = compiled.formula(f"y[e,o] = relu(sum[c](a[o,c] * x[at[0,e],c] {sign} b[o,c] * z[at[1,e],c]))")
    inputs = {name: x.double().to(compiled.name).requires_grad_() for name, x in inputs.items()}
    a, b, x, z = inputs.values()
    want, got = (
        (x[at[0]] @ a.T + int(f"{sign}1") * z[at[1]] @ b.T).relu(),
        formula(**inputs, at=at.to(compiled.name)),
    )
    for ours, theirs in zip(
        *([y, *torch.autograd.grad(y.sum(), [a, b, x, z])] for y in (got, want)), strict=True
    ):
        assert_close(ours.detach().cpu(), theirs.detach().cpu(), 1e-10, float(theirs.detach().abs().max()))
    assert compiled.name == "cuda" or planned_operations(formula.explain(**inputs, at=at)) < 30_001 * 40 * 33
    at[1, 77] = 200
    with pytest.raises(ricci.Error, match="200"):
        formula(**inputs, at=at.to(compiled.name))


def test_products_of_one_tensor_that_are_subtracted_cancel_exactly(compiled, rng):
    x, z = rng.normal(size=(2, 300, 70)).astype("float32")
    y = compiled("y[i,j] = sum[k](x[i,k] * z[j,k] - z[i,k] * x[j,k])", x=x, z=z)
    assert not np.asarray(y).diagonal().any()


def test_an_inner_range_stays_within_its_axis_all_over_a_box(compiled):
    torch.manual_seed(0)
    # Outside the band, k would run gigabytes past the end of w.
    w = torch.randn(40, 2**18, dtype=torch.float64, device=compiled.name)[:, :20]
    x = torch.randn(2000, 20).to(w)
    text = """y[i] = sum[max(0, i - 40) <= j <= i](
        tanh(sum[k < i - j](x[i,0] * x[j,1] * sum[c](w[k,c] * x[i,c] * x[j,c])))) where i < 2000"""
    want = sum(
        F.pad((x[gap:, 0] * x[:-gap, 1] * ((x[gap:] * x[:-gap]) @ w[:gap].sum(0))).tanh(), (gap, 0))
        for gap in range(1, 41)
    )
    assert_close(compiled(text, w=w, x=x).cpu(), want.cpu(), 1e-10, 40)
