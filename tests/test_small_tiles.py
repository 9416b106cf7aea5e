"""Products with short sides or few terms, against float64 PyTorch."""

import random

import pytest
import ricci
import torch
from support import assert_like_pytorch, explain_for_a_gpu

BATCH = "y[b,i,j] = sum[k](x[b,i,k] * w[b,k,j])"
ATTENTION = "y[b,i,d] = sum[j](softmax[j](sum[e](q[b,i,e] * k[b,j,e]) / 4) * v[b,j,d])"


def transposed(x):
    return x.mT.contiguous().mT


@pytest.mark.parametrize("seed", range(6))
def test_batches_of_any_shape_and_layout(compiled, seed):
    pick = random.Random(seed)
    rows, columns = pick.choice([17, 24, 33, 70, 131]), pick.choice([6, 8, 15, 16, 23, 24, 49, 100])
    terms, dtype = pick.choice([9, 16, 31, 40, 259]), pick.choice([torch.float32] * 3 + [torch.float64])
    count = 2**24 // (rows * terms * columns) + 1
    torch.manual_seed(seed)
    x, w = torch.randn(count, rows, terms, dtype=dtype), torch.randn(count, terms, columns, dtype=dtype)
    x, w = (pick.choice([transposed, torch.clone])(a) for a in (x, w))
    assert_like_pytorch(compiled, BATCH, lambda x, w: x @ w, x=x, w=w)


def test_small_tiles_of_other_terms_and_with_bounds(compiled):
    torch.manual_seed(0)
    x, w = torch.randn(500, 27, 27), torch.randn(500, 27, 18)
    text = "y[b,i,j] = sum[k](abs(x[b,i,k] - w[b,k,j]))"
    assert_like_pytorch(compiled, text, lambda x, w: torch.cdist(x, w.mT, 1), x=x, w=w)
    x, w = torch.randn(200, 70, 70), torch.randn(200, 70, 18)
    assert_like_pytorch(compiled, BATCH.replace("[k]", "[k <= i]"), lambda x, w: x.tril() @ w, x=x, w=w)


@pytest.mark.parametrize(("queries", "keys", "width"), [(49, 49, 16), (150, 333, 12)])
def test_attention_with_narrow_heads(compiled, queries, keys, width):
    torch.manual_seed(0)
    count = 2**24 // (queries * keys * width) + 1
    q, k, v = (torch.randn(count, length, width) for length in (queries, keys, keys))
    assert_like_pytorch(compiled, ATTENTION, lambda q, k, v: (q @ k.mT / 4).softmax(2) @ v, q=q, k=k, v=v)


@pytest.mark.parametrize("width", [5, 8, 16])
def test_causal_attention_with_narrow_heads(compiled, width):
    def attend(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.25)

    torch.manual_seed(0)
    q, k, v = torch.randn(3, 30, 500, width)
    text = ATTENTION.replace("sum[j]", "sum[j <= i]")
    assert_like_pytorch(compiled, text, attend, q=q, k=k, v=v)


def test_the_columns_of_a_causal_sum_share_their_copies_of_the_keys():
    q = torch.empty(8, 700, 5)
    plan = ricci.formula("y[b,i,d] = sum[j <= i](tanh(sum[e](q[b,i,e] * k[b,j,e])) * v[b,j,d])").explain(
        q, q, q
    )
    assert plan.split("source:")[0].count("operand#") == 5 + 5


def test_a_window_of_outer_products(compiled):
    def products(x):
        return x.unfold(0, 40, 1) @ x.unfold(0, 40, 1).mT

    torch.manual_seed(0)
    assert_like_pytorch(
        compiled, "y[t,a,b] = sum[u < 40](x[t+u,a] * x[t+u,b])", products, x=torch.randn(300, 26)
    )


@pytest.mark.parametrize(("channels", "outputs", "stride"), [(6, 16, 1), (7, 7, 2), (50, 21, 2)])
def test_convolutions_into_few_channels_that_lie_last(compiled, channels, outputs, stride):
    def convolve(x, w):
        return torch.conv2d(x.movedim(3, 1), w, stride=stride).movedim(1, 3)

    torch.manual_seed(0)
    text = f"y[n,i,j,o] = sum[c,p,q](x[n,{stride}*i+p,{stride}*j+q,c] * w[o,c,p,q])"
    x, w = torch.randn(3, 47, 51, channels), torch.randn(outputs, channels, 3, 3)
    assert_like_pytorch(compiled, text, convolve, x=x, w=w)


@pytest.mark.parametrize("arrange", [torch.clone, transposed])
def test_a_narrow_product_keeps_each_infinity_in_its_row(cpu_target, arrange):
    torch.manual_seed(0)
    for columns in 3, 6, 12:
        x, w = torch.randint(-9, 9, (2, 130, 141)).float(), torch.randint(1, 9, (2, 141, columns)).float()
        x[0, 4, 140], x[0, 7, 0], x[1, 129, 77] = torch.inf, -torch.inf, torch.inf
        assert torch.equal(ricci.formula(BATCH)(x=arrange(x), w=w), x @ w)


def test_explain_compares_a_plain_tile_with_tensor_cores():
    def plan(count, side):
        x = torch.empty(count, side, side)
        return explain_for_a_gpu(ricci.formula(BATCH), x=x, w=x)

    assert "not by tensor cores, since that would take about" in plan(5000, 24)
    assert "not by a plain pair tile, since that would take about" in plan(8, 512)
