"""Maps that share a kernel with the maps that they read."""

import pytest
import ricci
import torch
from support import assert_like_pytorch, explain_for_a_gpu

SOFTMAX = "y[i,k] = exp(x[i,k] - logsumexp[l](x[i,l]))"


@pytest.mark.parametrize("length", [2, 7, 16, 17])
def test_a_short_softmax(compiled, length):
    torch.manual_seed(0)
    assert_like_pytorch(compiled, SOFTMAX, lambda x: x.softmax(1), x=3 * torch.randn(4099, length))


def test_a_short_softmax_is_one_kernel_that_stores_only_its_result():
    formula, x = ricci.formula(SOFTMAX), torch.empty(100_000, 5)
    for plan in formula.explain(x=x), explain_for_a_gpu(formula, x=x):
        assert plan.count(" -> ") == 1 and "workspace: 0 bytes" in plan


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_short_rows_go_into_a_wider_array_and_no_further(compiled, dtype):
    torch.manual_seed(0)
    x = torch.randint(-9, 9, (5, 203, 9)).to(compiled.name, dtype)
    canvas = torch.ones(5, 210, 12, dtype=dtype, device=compiled.name)
    want = canvas.clone()
    want[:, :203, :9] = x - x.amax(2, True)
    formula = compiled.formula("top[b,i] = max[k](x[b,i,k]); y[b,i,k] = x[b,i,k] - top[b,i]")
    formula.options(dtype=str(dtype).removeprefix("torch."))(x, out=canvas[:, :203, :9])
    assert torch.equal(canvas, want)


def test_results_that_are_read_elsewhere_too(compiled):
    text = """a[i] = tanh(x[i,0]) * exp(x[i,1]); b[i,k] = sin(a[i] * x[i,k])
              y[i] = b[i,0] * b[i,2] + a[size(x,0) - 1 - i] + sum[j](b[j,1]) / 9999 where i < size(x,0)"""

    def plain(x):
        a = x[:, 0].tanh() * x[:, 1].exp()
        b = (a[:, None] * x).sin()
        return b[:, 0] * b[:, 2] + a.flip(0) + b[:, 1].sum() / 9999

    torch.manual_seed(0)
    assert_like_pytorch(compiled, text, plain, x=torch.rand(9999, 3))


def test_a_bad_subscript_is_an_error_where_only_others_are_read(compiled):
    formula = compiled.formula("a[i,k] = x[at[i,k]]; y[i] = 2 * a[i,0]")
    with pytest.raises(ricci.Error, match="out of bounds"):
        formula(x=torch.ones(5, device=compiled.name), at=torch.tensor([[0, 1], [2, 5]], device=compiled.name))
