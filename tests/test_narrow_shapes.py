"""Products, positions and maps with one short axis, against float64 PyTorch."""

import pytest
import ricci
import torch
from support import assert_like_pytorch, explain_for_a_gpu

LAYER = "y[i,c] = tanh(sum[k](x[i,k] * w[k,c]) / 9)"


@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize(("terms", "columns"), [(20, 3), (17, 5), (12, 12), (131, 10), (40, 16)])
def test_a_narrow_layer_and_its_gradients(compiled, terms, columns, is_turned):
    torch.manual_seed(0)
    x = torch.randn(terms, 30011).T if is_turned else torch.randn(30011, terms)
    assert_like_pytorch(compiled, LAYER, lambda x, w: (x @ w / 9).tanh(), x=x, w=torch.randn(terms, columns))


def test_ten_columns_get_a_tile():
    formula, inputs = ricci.formula(LAYER), {"x": torch.empty(30011, 131), "w": torch.empty(131, 10)}
    assert "y: pair tile" in formula.explain(**inputs)
    assert "y: pair tile on tensor cores" in explain_for_a_gpu(formula, **inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("length", [19, 100, 5003])
def test_the_first_of_equal_extremes_in_a_part_of_a_row(compiled, length, dtype):
    torch.manual_seed(0)
    x = torch.randint(9, (300, length)).to(dtype)
    x[0], x[1, -1], x[2, -2:], x[3, -1] = -torch.inf, 9, torch.nan, -1
    formula = compiled.formula("a[i] = argmax[2 <= k < size(x,1)](x[i,k]); b[i] = argmin[k](x[i,k])")
    most, least = formula(x.to(compiled.name))
    assert torch.equal(most.cpu(), x[:, 2:].argmax(1) + 2) and torch.equal(least.cpu(), x.argmin(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("width", [1, 2, 7, 12, 15])
def test_short_rows_are_read_and_stored_no_further_than_they_reach(compiled, width, dtype):
    torch.manual_seed(0)
    x, canvas = (torch.randint(-9, 9, (70001, 17)).to(compiled.name, dtype) for _ in range(2))
    want = canvas.clone()
    want[:, :width] = x[:, :width]
    want[:, 1:width] += x[:, : width - 1]
    formula = compiled.formula("y[i,k] = x[i,k] + ifelse(k > 0, x[i,k-1], 0)")
    formula.options(dtype=str(dtype).removeprefix("torch."))(x[:, :width], out=canvas[:, :width])
    assert torch.equal(canvas, want)


@pytest.mark.parametrize("width", [1, 5, 8, 9, 15, 21])
def test_every_other_element_of_a_short_row(compiled, width):
    x = torch.arange(3000.0 * (2 * width - 1), device=compiled.name).view(3000, -1)
    y = compiled.formula("y[i,k] = sum[u < 40](x[i+u,2*k] % 7)")(x)
    assert torch.equal(y, (x[:, ::2] % 7).unfold(0, 40, 1).sum(2))


@pytest.mark.parametrize("parts", [7, 70, 333])
def test_the_gradient_of_means_over_uneven_ranges(compiled, parts):
    torch.manual_seed(0)
    x, seed = torch.randn(600, 1000).double().requires_grad_(), torch.randn(600, parts).double()
    [want] = torch.autograd.grad(torch.nn.functional.adaptive_avg_pool1d(x, parts), x, seed)
    bounds = f"div(i*1000, {parts}) <= t < div((i+1)*1000 + {parts - 1}, {parts})"
    formula = compiled.formula(f"y[n,i] = mean[{bounds}](x[n,t]) where i < {parts}").vjp("x")
    torch.testing.assert_close(formula(x.detach().to(compiled.name), seed.to(compiled.name)).cpu(), want)


def test_sums_over_tensors_in_opposite_orders(compiled):
    torch.manual_seed(0)
    a, b = torch.randn(701, 512).double(), torch.randn(512, 701).double()
    y = compiled.formula("y[i] = sum[k](a[i,k] * b[k,i])")(a.to(compiled.name), b.to(compiled.name))
    torch.testing.assert_close(y.cpu(), (a * b.T).sum(1))
