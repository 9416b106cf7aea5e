"""Running results in ragged rows take linear work, and agree with PyTorch on each row."""

import numpy as np
import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_close, planned_operations

CASES = {
    "sum[u <= t](x[s,u,f])": lambda x: x.cumsum(0),
    "sum[u < t - 1](x[s,u,f] - x[s,0,f])": lambda x: F.pad((x - x[:1]).cumsum(0), [0, 0, 2, 0])[:-2],
    "sum[u > t](x[s,u,f]^2) * x[s,t,f]": lambda x: (x.square().sum(0) - x.square().cumsum(0)) * x,
    "mean[u <= t](x[s,u,f])": lambda x: x.cumsum(0) / torch.arange(1, len(x) + 1)[:, None],
    "logsumexp[u <= t](x[s,u,f])": lambda x: x.logcumsumexp(0),
    "logsumexp[u >= t](9 * x[s,u,f]) - x[s,t,f]": lambda x: (9 * x).flip(0).logcumsumexp(0).flip(0) - x,
    "sum[u <= t](softmax[u](x[s,u,0]) * x[s,u,f])": lambda x: (x[:, :1].exp() * x).cumsum(0)
    / x[:, :1].exp().cumsum(0),
    "max[u <= t](x[s,u,f])": lambda x: x.cummax(0).values,
    "min[u >= t](tanh(x[s,u,f])) * x[s,t,f]": lambda x: x.tanh().flip(0).cummin(0).values.flip(0) * x,
    "argmax[u < t](x[s,u,f]) * x[s,t,f]": lambda x: F.pad(x.cummax(0).indices, [0, 0, 1, 0], value=-1)[:-1] * x,
    "prod[u](1 + x[s,u,f] / 500)": lambda x: (1 + x / 500).prod(0).expand(x.shape),
}


def test_the_gradient_of_a_guarded_maximum_finds_each_position_once(compiled, rng):
    x = ricci.ragged([rng.normal(size=(length, 5)) for length in (900, 0, 1, 700)])
    gradient = compiled.formula("y[s,f] = max(max[t](tanh(x[s,t,f])), -9)").vjp("x")
    want = [(row == row.max(0, initial=-9)) * (1 - np.tanh(row) ** 2) for row in x]
    assert_close(gradient(x=x, grad_y=np.ones((4, 5))).packed, np.concatenate(want), 1e-10, 1)
    assert planned_operations(gradient.explain(x=x, grad_y=np.ones((4, 5)))) < 400 * 6144 * 5


@pytest.mark.parametrize("text", CASES)
def test_values_gradients_and_work(compiled, rng, text):
    formula = compiled.formula(f"y[s,t,f] = {text} where t < size(x[s],0)")
    # The second batch is smaller, and has the kernels of the first.
    for lengths in [0, 1, 2, 1500, 0, 777, 33, 1], [1200, 0, 1, 5, 3, 64, 500, 0]:
        offsets = np.cumsum([0, *lengths])
        x = torch.tensor(rng.normal(size=(offsets[-1], 3)), requires_grad=True)
        seed = torch.tensor(rng.random(x.shape))
        want = torch.cat([CASES[text](row) for row in x.split(lengths) if len(row)])
        own = x.detach().to(compiled.name, torch.float32).requires_grad_()
        got = formula(ricci.Ragged(own, offsets)).values
        for a, b in (
            (got, want),
            (*torch.autograd.grad(got, own, seed.to(got)), *torch.autograd.grad(want, x, seed)),
        ):
            assert_close(a.detach().cpu(), b.detach(), 1e-5, float(b.detach().abs().max()))
    rows = ricci.Ragged(own.detach(), offsets)
    # All pairs would take over 10,000 operations for each element.
    most = 1000 if "logsumexp" in text or "softmax" in text else 400
    for plan in formula.explain(rows), formula.vjp("x").explain(x=rows, grad_y=rows):
        assert planned_operations(plan) < most * 6144 * 3
