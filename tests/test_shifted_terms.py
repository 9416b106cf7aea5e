"""Costly terms that are written out inside sliding windows, and their gradients, against PyTorch."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_like_pytorch, planned_operations


def slide(x, w):
    """Along the last axis."""
    return x.unfold(-1, len(w), 1) @ w


def trail(x, w):
    return slide(F.pad(x, (len(w) - 1, 0)), w.flip(0))


# All read x[c,t] and w[u].
FORMULAS = {
    "y[t] = sum[u](w[u] * max[c](tanh(x[c,t+u])))": lambda x, w: slide(x.tanh().amax(0), w),
    "y[c,t] = sum[u](w[u] * tanh(sum[v](w[v] * x[c,t+u+v])))": lambda x, w: slide(slide(x, w).tanh(), w),
    "y[c,t] = sum[u](w[u] * sin(sum[v](w[v] * x[c,t+u+8-v]))) where t < 9": lambda x, w: slide(
        trail(x, w).sin(), w
    )[:, 8:17],
    "y[t] = sum[u if t >= u](w[u] * tanh(mean[c](x[c,t-u] + sum[v if t-u >= v](w[v] * sin(x[c,t-u-v])))))"
    " where t < size(x,1)": lambda x, w: trail((x + trail(x.sin(), w)).mean(0).tanh(), w),
    "y[c,t] = sum[u](w[u] * exp(x[c,t+2*u] - x[c,t+2*u+1]))": lambda x, w: (
        (-x.diff()).exp().unfold(1, 2 * len(w) - 1, 1)[..., ::2] @ w
    ),
    "y[c,t] = sum[a < 2, u](w[u] * sin(x[c+a,t+u]))": lambda x, w: slide(x[1:].sin() + x[:-1].sin(), w),
    "y[c,t] = sum[u](w[u] * tanh(sum[v](w[v] * x[c,3*t+u+v])))": lambda x, w: slide(slide(x, w).tanh(), w)[
        :, ::3
    ],
    "y[c,t] = max[u < 2](tanh(sum[v](w[v] * x[c,2*t+u+v])))": lambda x, w: F.max_pool1d(slide(x, w).tanh(), 2),
    # Only the conditions and ranges keep these reads in bounds.
    "y[c,t] = sum[j < c, u](w[u] * sin(x[c-1,t+u])) where c < size(x,0), t < 20": lambda x, w: F.pad(
        slide(x[:-1].sin(), w), (0, 0, 1, 0)
    )[:, :20]
    * torch.arange(len(x))[:, None],
    "y[c,t] = sum[u](w[u] * ifelse(c > 0, sin(x[c-1,t+u]), 0)) where c < size(x,0), t < 20": lambda x, w: F.pad(
        slide(x[:-1].sin(), w), (0, 0, 1, 0)
    )[:, :20],
    "y[c,t] = sum[u if t+u >= 3](w[u] * sin(x[c,t+u] * x[c,t+u-3])) where t < 20": lambda x, w: slide(
        (x * F.pad(x, (3, -3))).sin(), w
    )[:, :20],
}


@pytest.mark.parametrize("text", FORMULAS)
def test_terms_in_windows(backend, text):
    torch.manual_seed(0)
    x, w = (torch.randn(size, dtype=torch.float64, requires_grad=True) for size in ((19, 61), (9,)))
    want = FORMULAS[text](x, w)
    seed = torch.randn_like(want)
    formula, inputs = backend.formula(text), {"x": x.detach().numpy(), "w": w.detach().numpy()}
    got = formula(**inputs), *formula.vjp("x", "w")(**inputs, grad_y=seed.numpy())
    for ours, theirs in zip(got, (want, *torch.autograd.grad(want, (x, w), seed)), strict=True):
        torch.testing.assert_close(torch.as_tensor(ours), theirs)


def test_a_window_past_the_end_names_its_tensor(backend):
    formula = backend.formula("y[t] = sum[u < 5](tanh(x[t+u])) where t < 100")
    with pytest.raises(ricci.BoundsError, match="of 'x' has 100"):
        formula(torch.ones(100).numpy())


def test_a_tensor_shorter_than_the_window_has_no_gradient(backend):
    formula = backend.formula("y[t] = sum[u](w[u] * tanh(sum[v](w[v] * x[t+u+v])))").vjp("x")
    assert formula(x=torch.ones(2).numpy(), w=torch.ones(5).numpy(), grad_y=torch.ones(0).numpy()).tolist() == [
        0,
        0,
    ]


def test_the_work_of_two_layers_adds_up():
    formula = ricci.formula("y[t] = sum[u](w[u] * tanh(sum[v](w[v] * x[t+u+v])))")
    x, w, seed = torch.ones(20_000), torch.ones(200), torch.ones(19_602)
    for plan in formula.explain(x=x, w=w), formula.vjp("x", "w").explain(x=x, w=w, grad_y=seed):
        assert planned_operations(plan) < 100 * len(x) * len(w)


def test_a_convolution_inside_a_mean_is_not_repeated_for_each_tap_of_its_gradient(compiled):
    text = "y[n,o] = mean[t](sin(sum[c,u](w[o,c,u] * x[n,c,t+u]) / 9))"
    torch.manual_seed(0)
    x, w = torch.randn(5, 24, 400), torch.randn(20, 24, 15)
    assert_like_pytorch(compiled, text, lambda x, w: (torch.conv1d(x, w) / 9).sin().mean(2), x=x, w=w)
    plan = compiled.formula(text).vjp("x").explain(x=x, w=w, grad_y=torch.ones(5, 20))
    assert planned_operations(plan) < 12 * x.numel() * 20 * 15
