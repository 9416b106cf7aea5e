"""Formulas that are quadratic as written, or whose derivatives are, take linear time. Against PyTorch."""

import re

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import explain_for_a_gpu, planned_operations

N = 30_011
AT = torch.randint(N, (N,), generator=torch.Generator().manual_seed(1))
ODD = torch.arange(N) % 2


def reversed_along(running, x):
    return running(x.flip(0), 0).flip(0)


def before(x, first):
    return F.pad(x[:-1], (1, 0), value=first)


def flat_convolution(x, w):
    images, weights = x[:8192].view(4, 8, 16, 16), w[:1152].view(16, 8, 3, 3)
    return F.conv2d(images, weights)


# All read x and w, which have N elements.
FORMULAS = {
    "y = mean[n]((x[n] * w[n] - mean[m](x[m]))^2)": lambda x, w: (x * w - x.mean()).square().mean(),
    "y[t] = sum[u <= t](x[at[u]]) * w[t]": lambda x, w: x[AT].cumsum(0) * w,
    "y[t] = sum[u < t](x[at[u]] * x[at[0]]) * w[t]": lambda x, w: before(x[AT].cumsum(0), 0) * x[AT[0]] * w,
    "y[t] = logsumexp[u >= t](x[at[u]]) * w[t]": lambda x, w: reversed_along(torch.logcumsumexp, x[AT]) * w,
    "y[t] = sum[u < 7 * t](x[u] * w[u]) where t < 4000": lambda x, w: before((x * w).cumsum(0), 0)[:28000:7],
    "y[t] = sum[u > 3 * t](x[u] + w[u]) where t < 9000": lambda x, w: reversed_along(torch.cumsum, x + w)[
        1:27000:3
    ],
    "c[t] = sum[u <= t](x[u]) * w[t]; y[t] = c[at[t]]": lambda x, w: (x.cumsum(0) * w)[AT],
    "y[t] = sum[u <= t](x[u] + w[0]) * w[t]": lambda x, w: (x + w[0]).cumsum(0) * w,
    "y[t] = sum[u if u % 2 == 1 && u <= t](x[u]) * w[t]": lambda x, w: (x * ODD).cumsum(0) * w,
    "y[t] = prod[u <= t](1 + x[u] / 999) * w[t]": lambda x, w: (1 + x / 999).cumprod(0) * w,
    "y[t] = prod[u < t](1 + x[u] / 999) * w[t]": lambda x, w: before((1 + x / 999).cumprod(0), 1) * w,
    "y[t] = prod[u >= t](1 + x[u] / 999) * w[t]": lambda x, w: reversed_along(torch.cumprod, 1 + x / 999) * w,
    "y = sum[i, j < i](w[i] * x[j])": lambda x, w: (w * before(x.cumsum(0), 0)).sum(),
    "y[i] = tanh(x[i] * w[0] + sum[k < 8](x[at[i]]^k * w[100 + k]))": lambda x, w: (
        x * w[0] + x[AT, None] ** torch.arange(8) @ w[100:108]
    ).tanh(),
    "y = max[t](tanh(sum[u <= t](x[u]^2 - 1) / 999) - w[t]^2)": lambda x, w: (
        ((x.square() - 1).cumsum(0) / 999).tanh() - w.square()
    ).max(),
    "y = max[i](x[at[i]] * w[i])": lambda x, w: (x[AT] * w).max(),
    "y[i] = sum[j if abs(i - j) < 4](x[j]) * w[i]": lambda x, w: F.pad(x, (3, 3)).unfold(0, 7, 1).sum(1) * w,
    "y[a] = mean[b < 4](mean[c < 4](x[16*a + 4*b + c])^2 * w[b]) where a < 1875": lambda x, w: (
        x[:30000].view(-1, 4, 4).mean(2).square() * w[:4]
    ).mean(1),
    "y[n,o,i,j] = sum[c < 8, u < 3, v < 3](x[2048*n + 256*c + 16*(i+u) + j+v] * w[72*o + 9*c + 3*u + v])"
    " where n < 4, o < 16, i < 14, j < 14": flat_convolution,
}


def inputs_of(formula, device="cpu"):
    torch.manual_seed(0)
    made = {"x": torch.randn(N, dtype=torch.float64), "w": torch.randn(N, dtype=torch.float64), "at": AT}
    return {name: made[name].to(device) for name in formula.inputs}


@pytest.mark.parametrize("text", FORMULAS)
def test_values_and_gradients(compiled, text):
    formula = ricci.formula(text)
    inputs = inputs_of(formula, "cuda" if compiled.name == "cuda" else "cpu")
    reals = [inputs[name].requires_grad_() for name in "xw"]
    copies = [real.detach().cpu().requires_grad_() for real in reals]
    got, want = formula(**inputs), FORMULAS[text](*copies)
    seed = torch.rand_like(want)
    slopes = torch.autograd.grad(got, reals, seed.to(got.device))
    for ours, theirs in zip([got, *slopes], [want, *torch.autograd.grad(want, copies, seed)], strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=0, atol=1e-9 * theirs.abs().max().item())


@pytest.mark.parametrize("text", FORMULAS)
def test_the_planned_work(text):
    formula = ricci.formula(text)
    inputs = inputs_of(formula)
    cotangent = torch.ones_like(formula(**inputs))
    gradient = formula.vjp("x", "w")
    assert planned_operations(formula.explain(**inputs)) < N * N / 10
    assert planned_operations(gradient.explain(**inputs, grad_y=cotangent)) < N * N / 10
    assert ricci.formula(str(gradient)).inputs == gradient.inputs


def test_a_running_product_has_a_gradient_at_its_zeros(backend):
    x = torch.tensor([[2.0, 0, 3, 0, 5], [1, 2, 3, 4, 0]], dtype=torch.float64, requires_grad=True)
    seed = torch.arange(10.0, dtype=torch.float64).view(2, 5)
    gradient = backend.formula("y[b,t] = prod[u <= t](x[b,u]) where t < size(x,1)").vjp("x")
    (want,) = torch.autograd.grad(x.cumprod(1), x, seed)
    assert gradient(x.detach().numpy(), seed.numpy()).tolist() == want.tolist()


def test_a_running_product_of_ragged_rows(backend):
    rows = [torch.rand(n, dtype=torch.float64, requires_grad=True) for n in (4, 0, 1, 7)]
    formula = backend.formula("loss = sum[s,t](prod[u <= t](1 - x[s,u]) * x[s,t])")
    want = torch.autograd.grad(sum(((1 - row).cumprod(0) * row).sum() for row in rows), rows)
    got = formula.grad("x")(ricci.ragged([row.detach().numpy() for row in rows]))
    torch.testing.assert_close(torch.as_tensor(got.values), torch.cat(want))


def test_only_the_subscripts_that_are_reached_are_checked(compiled):
    formula, at = compiled.formula("y[t] = sum[u < t](x[at[u]]) where t < size(at,0)"), AT.numpy().copy()
    x = torch.ones(N, dtype=torch.float64).numpy()
    at[-1] = N
    assert formula(x, at)[-1] == N - 1
    assert formula.vjp("x")(x, at, x).sum() == N * (N - 1) / 2
    at[-2] = N
    with pytest.raises(IndexError):
        formula(x, at)


def test_an_infinite_factor_leaves_an_empty_sum_0(compiled):
    x, w = torch.ones(2, N, dtype=torch.float64).numpy()
    w[0] = float("inf")
    assert compiled.formula("y[t] = sum[u < t](x[u] * w[t])")(x, w).tolist() == list(range(N))


@pytest.mark.parametrize(
    "text",
    [
        "v = mean[i]((x[i,0] - x[i,1])^2); y = logsumexp[i](x[i,0] / v)",
        "m[k] = mean[i](x[i,k]); y[k] = m[k] == max[l](m[l])",
        "y[k] = sum[i](x[i,0] * tanh(x[i,1]) * x[i,1]^k) where k < 12",
        "y[k] = sum[i if i >= k](x[i,0] * x[i-k,1]) where k < 20",
        "y[c] = 0 where c < 2; y[k % 2] += mean[i](tanh(x[i,k]))",
    ],
)
def test_many_gpu_threads_share_a_long_sum(text):
    plan = explain_for_a_gpu(ricci.formula(text), x=torch.empty(4, 4_000_000).T)
    kernels = re.findall(r"; (\d+) blocks?\n +about (\S+) operations", plan)
    assert max(float(work) / int(blocks) for blocks, work in kernels) < 3e7


def test_slabs_do_not_cut_running_results():
    formula = ricci.formula(
        "c[t,k] = sum[u <= t](x[u,k]) where t < size(x,0); y[t] = logsumexp[k]((c[t,k] - x[t,k])^2)"
    )
    x = torch.empty(3_000_000, 10)
    assert planned_operations(explain_for_a_gpu(formula, x=x)) < 100 * x.numel()
