"""Rows that a GPU keeps in registers or takes side by side, and its long loops, against PyTorch in float64."""

import numpy as np
import pytest
import ricci
import torch
from support import explain_for_a_gpu

SOFTMAX = "p[a,b,c] = exp(x[a,b,c] - logsumexp[B](x[a,B,c]))"
ONE_PASS = "in one pass over each row"
# Around the lengths at which a row takes more threads or registers, or no longer fits.
LENGTHS = 33, 128, 129, 300, 513, 2049, 8192, 8193, 16_384, 16_385, 32_768, 32_769
ALONG_MEMORY = [(300, length, 1) for length in LENGTHS]
SIDE_BY_SIDE = [(131, 17, 37), (5, 42, 1001), (67, 129, 70), (3, 257, 1500), (2, 1000, 2201), (1, 2048, 4300)]
SHAPES = ALONG_MEMORY + SIDE_BY_SIDE


def assert_near(got, want, tolerance):
    scale = want[want.isfinite()].abs().max().item()
    torch.testing.assert_close(got.double(), want, rtol=0, atol=tolerance * scale, equal_nan=True)


@pytest.mark.parametrize("shape", [SHAPES[3], *SIDE_BY_SIDE[1::2]], ids=str)
def test_a_softmax_over_any_axis_reads_its_rows_once(shape):
    text = explain_for_a_gpu(ricci.formula(SOFTMAX), x=np.empty(shape, "float32"))
    kernels, source = text.split("source:")
    assert kernels.count("kernel_") == 1 and ONE_PASS in kernels and "real row" in source


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_softmax_and_its_gradient(gpu, shape, dtype):
    torch.manual_seed(0)
    x, seed = 3 * torch.randn(2, *shape, dtype=dtype, device=gpu)
    x[0, 1:, 0], x[-1, -1, -1] = -torch.inf, torch.nan
    wide = x.double().detach().requires_grad_()
    got, want = ricci.formula(SOFTMAX)(x.requires_grad_()), wide.softmax(1)
    tolerance = 80 * torch.finfo(dtype).eps
    assert_near(got, want, tolerance)
    assert_near(*torch.autograd.grad(got, x, seed), *torch.autograd.grad(want, wide, seed.double()), tolerance)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_other_reducers_of_a_row(gpu, shape):
    text = """
    top[a,c] = argmax[b](x[a,b,c]); whole[a,c] = prod[b](1 + x[a,b,c] / 100); first[a,c] = sum[b < 20](x[a,b,c])
    y[a,b,c] = (b == top[a,c]) + x[a,b,c] * whole[a,c] * w[b] + first[a,c]"""
    torch.manual_seed(0)
    x = torch.randint(-9, 10, shape, device=gpu).float()
    w, wide = torch.rand(shape[1], device=gpu), x.double()
    is_top = torch.arange(shape[1], device=gpu)[:, None] == x.argmax(1, True)
    want = is_top + wide * (1 + wide / 100).prod(1, True) * w[:, None] + wide[:, :20].sum(1, True)
    assert_near(ricci.formula(text.replace("20", str(min(20, shape[1]))))(x=x, w=w), want, 3e-5)


@pytest.mark.parametrize("length", [17, 31, 32, 33, 127, 129, 1025, 4099])
@pytest.mark.parametrize("order", ["ik", "ki"])
def test_sums_of_any_length_take_each_term_once(gpu, length, order):
    """Whole numbers add exactly."""
    x, z = torch.randint(1, 9, (2, *({"i": 301, "k": length}[axis] for axis in order)), device=gpu).float()
    at, axis = ",".join(order), order.index("k")
    plain, ratios = ricci.formula(f"s[i] = sum[k](x[{at}]); r[i] = sum[k](840 * x[{at}] / z[{at}])")(x, z)
    assert plain.equal(x.sum(axis))
    torch.testing.assert_close(ratios.double(), (840 * x.double() / z).sum(axis), rtol=1e-6, atol=0)


@pytest.mark.parametrize("length", [17, 24, 25, 100, 129, 512, 513, 1025])
def test_reducers_of_looked_up_rows(compiled, rng, length):
    u, v = rng.normal(size=(2, 50, length)).astype("float32")
    of, to = rng.integers(50, size=(2, 1001))
    terms = u[of].astype(float) * v[to]
    for reducer, want in {"sum": terms.sum(1), "argmax": terms.argmax(1), "max": terms.max(1)}.items():
        formula = compiled.formula(f"inputs u, v, of, to; y[e] = {reducer}[k](u[of[e],k] * v[to[e],k])")
        np.testing.assert_allclose(formula(u, v, of, to), want, atol=1e-4)
    to[-1] = 50
    with pytest.raises(ricci.Error, match="50"):
        formula(u, v, of, to)


@pytest.mark.parametrize("divisor", ["3", "10", "-7", "1.9999999", "1e15"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_division_by_a_number_rounds_as_any_other(compiled, rng, divisor, dtype):
    edges = [0, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).min]
    x = np.r_[edges, rng.normal(size=200_000) * 10.0 ** rng.integers(-10, 30, 200_000)].astype(dtype)
    got, want = compiled(f"y[i] = x[i] / {divisor}", x=x), x / np.dtype(dtype).type(divisor)
    np.testing.assert_array_equal(got, want)
    assert np.array_equal(np.signbit(got[:2]), np.signbit(want[:2]))


NEIGHBOURS = {
    "y[b,k] = sum[t](x[at[b,t],k] * w[b,0])": lambda x, w, at: x[at].sum(1) * w[:, :1],
    "y[b,t] = sum[k](x[at[b,t],k] * w[b,k])": lambda x, w, at: (x[at] * w[:, None]).sum(2),
}


@pytest.mark.parametrize("text", NEIGHBOURS)
def test_looked_up_rows_are_read_four_at_a_time(text):
    x = np.empty((20_000, 32), "float32")
    assert "load_neighbour<4>" in explain_for_a_gpu(
        ricci.formula(text), x=x, w=x, at=np.empty((20_000, 20), int)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("width", "offset"), [(32, 0), (32, 1), (36, 2), (50, 0), (50, 1), (200, 4)])
@pytest.mark.parametrize("text", NEIGHBOURS)
def test_neighbours_at_any_alignment(gpu, text, width, offset, dtype):
    torch.manual_seed(0)
    flat = torch.randn(offset + 2 * 20_001 * width, device=gpu).to(dtype)
    x, w = flat[offset:].view(2, 20_001, width)
    at = torch.randint(len(x), (len(w), 19), device=gpu)
    got = ricci.formula(text)(x=x, w=w, at=at)
    assert_near(got, NEIGHBOURS[text](x.double(), w.double(), at), 8 * torch.finfo(got.dtype).eps)
