"""Running results under exponentials, and their positions, take linear work and agree with float64 PyTorch."""

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, assert_like_pytorch, planned_operations, plans_of_both_passes

STEPS = 3000


def risk_sets(s, t):
    return s.where(t >= t[:, None], -torch.inf).logsumexp(1)


EXPONENTIALS = {
    "y = sum[i](v[i,0] * (s[i,0] - logsumexp[j <= i](s[j,0])))": (
        lambda s, v: v[:, 0] @ (s[:, 0] - s[:, 0].logcumsumexp(0))
    ),
    "y[t,d] = sum[u <= t](softmax[u](s[u,d]) * v[u,d]) where t < size(s,0)": (
        lambda s, v: (s.exp() * v).cumsum(0) / s.exp().cumsum(0)
    ),
    "y[t,d] = sum[u < t](v[t,0] * exp(s[u,d] - s[t,d]) * v[u,d])": (
        lambda s, v: v[:, :1] * ((s.exp() * v).cumsum(0) - s.exp() * v) / s.exp()
    ),
}


@pytest.mark.parametrize("text", EXPONENTIALS)
def test_exponentials_that_are_measured_from_each_step(compiled, text):
    torch.manual_seed(0)
    inputs = {"s": torch.randn(STEPS, 3), "v": torch.randn(STEPS, 3)}
    assert_like_pytorch(compiled, text, EXPONENTIALS[text], **inputs)
    assert planned_operations(plans_of_both_passes(compiled.formula(text), inputs)) < 2000 * 3 * STEPS


@pytest.mark.parametrize("spread, offset", [(1, 0), (300, 0), (1, -1e4)])
def test_the_gradient_of_a_logsumexp_over_risk_sets(compiled, spread, offset):
    torch.manual_seed(0)
    count = 17_000 if compiled.name == "cuda" else STEPS
    s = (torch.randn(count, dtype=torch.float64) * spread + offset).to(compiled.name).requires_grad_()
    t, seed = (x.to(compiled.name) for x in (torch.randint(900, (count,)), torch.randn_like(s)))
    formula = compiled.formula("y[i] = logsumexp[j if t[j] >= t[i]](s[j])")
    got, want = (torch.autograd.grad(f(s=s, t=t), s, seed)[0].cpu() for f in (formula, risk_sets))
    assert_close(got, want, 1e-9, 1)
    assert planned_operations(plans_of_both_passes(formula, {"s": s.detach(), "t": t}, "s")) < count**2


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("bounds", ["j <= i", "i < j < 60000", "5 <= j < 7 * i", "3 * i <= j < 60000"])
def test_positions_with_ties(compiled, rng, bounds, dtype):
    x = (rng.normal(size=60_000) * 2 + np.sin(np.arange(60_000) / 900) * 9).round().astype(dtype)
    formula = compiled.formula(f"y[i] = argmax[{bounds}](x[j]) where i < 8000")
    places = np.arange(0, 8000, 37)
    j = np.arange(len(x))
    want = []
    for i in places:
        counts = {
            "j <= i": j <= i,
            "i < j < 60000": i < j,
            "5 <= j < 7 * i": (j >= 5) & (j < 7 * i),
            "3 * i <= j < 60000": 3 * i <= j,
        }[bounds]
        want.append(np.where(counts, x, -99).argmax() if counts.any() else -1)
    np.testing.assert_array_equal(formula(x)[places], want)
    assert planned_operations(formula.explain(x)) < 300 * len(x)


@pytest.mark.parametrize("spread", [1, 300])
def test_a_softmax_over_few_groups_of_equal_keys(compiled, spread):
    def twin(s, key):
        return s - s.where(key == key[:, None], -torch.inf).logsumexp(1)

    torch.manual_seed(0)
    count = 17_000 if compiled.name == "cuda" else STEPS
    s = (torch.randn(count, dtype=torch.float64) * spread).to(compiled.name).requires_grad_()
    key, seed = torch.randint(3, (count,)).to(compiled.name), torch.randn_like(s)
    formula = compiled.formula("y[i] = s[i] - logsumexp[j if key[j] == key[i]](s[j])")
    found = ([y.detach(), *torch.autograd.grad(y, s, seed)] for y in (formula(s=s, key=key), twin(s, key)))
    for got, want in zip(*found, strict=True):
        assert_close(got.cpu(), want.cpu(), 1e-10, float(want.abs().max()))
    plans = plans_of_both_passes(formula, {"s": s.detach(), "key": key}, "s")
    assert planned_operations(plans) < 2000 * count


def test_a_step_takes_its_range_from_the_terms(backend):
    x = np.arange(1.0, 7)
    assert_close(backend("c[t] = sum[u <= t](x[u])", x=x), x.cumsum())
    assert_close(backend("c[t] = prod[u > t](x[u])", x=x), 720 / x.cumprod())
    assert_close(backend("c = sum[t](max[u < t + 1](x[u]))", x=x), x.sum())
    rows = backend("c[s,t] = sum[u <= t](x[s,u])", x=ricci.ragged([x, x[:0], x[:2]]))
    assert_close(rows.packed, [*x.cumsum(), 1, 3])
    with pytest.raises(ValueError, match=r"6.*5"):
        backend("c[t] = sum[u <= t](x[u] * w[u])", x=x, w=x[:5])
    for text in "c[t] = sum[u < 2 * t](x[u])", "c[t] = sum[s, u <= t](x[s,u] * t)":
        with pytest.raises(ricci.FormulaError, match="'t' has no range"):
            backend(text, x=ricci.ragged([x, x[:2]]) if "s," in text else x)


@pytest.mark.parametrize("terms", [17, 40])
def test_the_gradient_of_a_short_product_computes_its_terms_a_few_times(compiled, terms):
    torch.manual_seed(0)
    text = "y[i,o] = prod[j](1 + tanh(x[i,j] * w[o,j]) / 9)"
    inputs = {"x": torch.randn(301, terms), "w": torch.randn(33, terms)}
    assert_like_pytorch(compiled, text, lambda x, w: (1 + (x[:, None] * w).tanh() / 9).prod(2), **inputs)
    formula = compiled.formula(text)
    assert planned_operations(plans_of_both_passes(formula, inputs)) < 10 * planned_operations(
        formula.explain(**inputs)
    )
