"""Products of 16 and 64 bits on a GPU, by cuBLASLt and by Ricci's own kernels, against PyTorch."""

import itertools

import pytest
import ricci
import torch
from support import explain_for_a_gpu

TOLERANCES = {"bfloat16": 2**-7, "float16": 2**-10, "float64": 1e-13}
LARGE_PRODUCTS = {
    "c[i,j] = sum[k](a[i,k] * b[k,j])": (lambda a, b: a @ b, (1200, 1000), (1000, 1104)),
    "c[j,i] = sum[k](a[k,i] * b[j,k])": (lambda a, b: b @ a, (1000, 1200), (1104, 1000)),
    "c[n,i,j] = sum[k](a[n,i,k] * b[n,j,k])": (lambda a, b: a @ b.mT, (3, 600, 520), (3, 704, 520)),
    "c[i,j] = sum[k](a[i,k] * b[k,j]) / 4": (lambda a, b: a @ b / 4, (2501, 2403), (2403, 2305)),
}


def large_product(text, dtype):
    twin, *shapes = LARGE_PRODUCTS[text]
    torch.manual_seed(0)
    return (
        ricci.formula(text).options(dtype=dtype),
        twin,
        [torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes],
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("text", LARGE_PRODUCTS)
def test_the_library_takes_large_products_unless_they_must_repeat(text, dtype):
    formula, _, (a, b) = large_product(text, dtype)
    plan = explain_for_a_gpu(formula, a=a, b=b)
    if "cuBLASLt, since it is not installed" in plan:
        pytest.skip("cuBLASLt is not installed")
    assert "product by cuBLASLt" in plan
    assert "product by cuBLASLt" not in explain_for_a_gpu(formula.options(deterministic=True), a=a, b=b)


@pytest.mark.parametrize(
    ("dtype", "library"), [("bfloat16", ""), *itertools.product(["float16", "float64"], ["", "none"])]
)
@pytest.mark.parametrize("text", LARGE_PRODUCTS)
def test_large_products_and_their_gradients(gpu, monkeypatch, text, dtype, library):
    def results(function, inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        c = function(*inputs)
        return c, *torch.autograd.grad(c, inputs, seed.to(c))

    monkeypatch.setenv("RICCI_CUBLAS", library)
    formula, twin, (a, b) = large_product(text, dtype)
    # The first starts at an odd address.
    a, b = torch.cat([a.new_zeros(1), a.flatten()]).to(gpu)[1:].view(a.shape), b.to(gpu)
    seed = torch.randn_like(twin(a, b))
    for got, want in zip(results(formula, (a, b)), results(twin, (a.double(), b.double())), strict=True):
        assert (got - want).abs().max() < TOLERANCES[dtype] * want.abs().max()


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("text", LARGE_PRODUCTS)
def test_a_zero_cotangent_passes_an_infinity(gpu, text, dtype):
    formula, twin, inputs = large_product(text, dtype)
    a, b = (x.to(gpu) for x in inputs)
    b[..., -1, -1] = torch.inf
    seed = torch.randn_like(twin(a, b)).where(twin(a, b).isfinite(), 0)
    wide = a.double().requires_grad_()
    [want] = torch.autograd.grad(twin(wide, b.double().nan_to_num(posinf=0)), wide, seed.double())
    assert (formula.vjp("a")(a, b, seed) - want).abs().max() < TOLERANCES[dtype] * want.abs().max()


@pytest.mark.parametrize("bound", ["k", "k <= i", "i < k < size(a,2)", "max(i - 140, 0) <= k < i"])
@pytest.mark.parametrize(("rows", "columns"), [(901, 19), (450, 64), (333, 200)])
def test_narrow_and_triangular_products_in_float64(gpu, bound, rows, columns):
    torch.manual_seed(0)
    a, b = (torch.randn(3, rows, width, dtype=torch.float64, device=gpu) for width in (rows, columns))
    i, k = torch.arange(rows, device=gpu)[:, None], torch.arange(rows, device=gpu)
    taken = {"k": i + k >= 0, "k <= i": k <= i, "i < k < size(a,2)": i < k}.get(bound, (i - 140 <= k) & (k < i))
    want = a.where(taken, 0) @ b
    # One NaN reaches only the results whose range holds it.
    b[1, 100, 7] = torch.nan
    want[1, taken[:, 100], 7] = torch.nan
    formula = ricci.formula(f"c[n,i,j] = sum[{bound}](a[n,i,k] * b[n,k,j])")
    assert "on tensor cores" in explain_for_a_gpu(formula, a=a.cpu(), b=b.cpu())
    torch.testing.assert_close(formula(a.where(taken, torch.nan), b), want, rtol=0, atol=1e-11, equal_nan=True)


def test_the_weights_of_a_layer_over_shifted_rows_get_a_split_sum(gpu):
    torch.manual_seed(0)
    w, x = torch.randn(64, 64, device=gpu) / 8, torch.randn(40, 501, 64, device=gpu)
    layer = "tanh(sum[k](w[o,k] * x[n,{},k]))"
    formula = ricci.formula(f"y = sum[n,t,o](({layer.format('t+1')} - {layer.format('t')})^2)").grad("w")
    assert "nested products on tensor cores; 1 block" not in formula.explain(w=w, x=x)
    wide = w.double().requires_grad_()
    (x.double() @ wide.T).tanh().diff(dim=1).square().sum().backward()
    assert (formula(w=w, x=x) - wide.grad).norm() < 1e-5 * wide.grad.norm()
