"""Subscripts from the data in windows, bands and rows, whose terms are moved or shared. Against PyTorch."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import planned_operations

STEPS, TAPS = 300_001, 5
ROWS = "y[n,t] = sum[u](w[u] * x[at[n], t+u])"
PLACES = "y[t] = sum[u](w[u] * x[0, at[t+u]])"
GUARDED = "y[n,t] = sum[u](w[u] * ifelse(at[n] >= 0, x[at[n], t+u], 0)) where t < size(x,1) - 4"


@pytest.fixture
def x(compiled):
    torch.manual_seed(0)
    return torch.randn(4, STEPS, device=compiled.name, requires_grad=True)


def taps_like(x):
    return torch.linspace(-1, 2, TAPS, device=x.device)


@pytest.mark.parametrize(
    ("text", "subscripts", "look_up"),
    [
        (ROWS, [3, 0, 3], lambda x, at: x[at]),
        (PLACES, [(7 * t) % 1000 for t in range(STEPS)], lambda x, at: x[0, at]),
        (GUARDED, [3, -1, 1], lambda x, at: x[at] * (at >= 0)[:, None]),
    ],
    ids=["rows", "places", "guarded"],
)
def test_windows_over_what_is_looked_up(compiled, x, text, subscripts, look_up):
    at, w = torch.tensor(subscripts, device=x.device), taps_like(x)
    got, want = compiled.formula(text)(w=w, x=x, at=at), look_up(x, at).unfold(-1, TAPS, 1) @ w
    torch.testing.assert_close(got, want)
    seed = torch.randn_like(want)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, seed) for y in (got, want)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("text", "count"), [(ROWS, 3), (PLACES, STEPS), (GUARDED, 3)])
@pytest.mark.parametrize("place", [0, -1])
def test_a_bad_subscript_in_a_window_is_reported(compiled, x, text, count, place):
    at = torch.zeros(count, dtype=torch.int64, device=x.device)
    at[place] = 400_000
    with pytest.raises(ricci.BoundsError, match=r"400000 \(from 'at'\).*'x'"):
        compiled.formula(text)(w=taps_like(x), x=x.detach(), at=at)


def test_a_softmax_of_looked_up_rows_is_taken_once_for_each_row(compiled):
    torch.manual_seed(0)
    x = torch.randn(200, 200, device=compiled.name, requires_grad=True)
    rows, columns = torch.randint(199, (2, 100_000), device=x.device)
    x.data[199] = torch.nan  # nothing looks it up
    formula = compiled.formula("inputs x, r, c; y = mean[n](x[r[n], c[n]] - logsumexp[k](x[r[n], k]))")
    formula(x, rows, columns).backward()
    wide = x.detach().double().nan_to_num().requires_grad_()
    wide.log_softmax(1)[rows, columns].mean().backward()
    torch.testing.assert_close(x.grad.double(), wide.grad, rtol=1e-4, atol=1e-9)
    plan = formula.vjp("x").explain(x.detach(), rows, columns, torch.ones((), device=x.device))
    assert planned_operations(plan) < 200 * len(rows)


def test_causal_attention_over_looked_up_keys(compiled):
    torch.manual_seed(0)
    q, keys, values = (torch.randn(shape, device=compiled.name) for shape in ((3, 300, 32), (50, 32), (50, 32)))
    at = torch.randint(50, (3, 301), device=q.device)
    at[:, -1] = -1  # no query reaches it
    formula = compiled.formula(
        "inputs q, K, V, at; y[b,i,d] = sum[j <= i](softmax[j](sum[e](q[b,i,e] * K[at[b,j],e])) * V[at[b,j],d])"
    )
    assert "nested products" in formula.explain(q, keys, values, at).split("source:")[0]
    wide = [x.double().requires_grad_() for x in (q, keys, values)]
    want = F.scaled_dot_product_attention(wide[0], *(x[at[:, :-1]] for x in wide[1:]), is_causal=True, scale=1)
    inputs, seed = [x.requires_grad_() for x in (q, keys, values)], torch.randn_like(q)
    got = formula(*inputs, at)
    gradients = zip(
        torch.autograd.grad(got, inputs, seed), torch.autograd.grad(want, wide, seed.double()), strict=True
    )
    for ours, theirs in (got, want), *gradients:
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
    at[2, 299] = 50
    with pytest.raises(ricci.BoundsError, match=r"50 \(from 'at'\)"):
        formula(*inputs, at)
