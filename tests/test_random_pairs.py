"""Random formulas over pairs of rows, at sizes that reach the tiles and sweeps, against float64 PyTorch."""

import os
import random
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_close, results_by_name

torch = pytest.importorskip("torch")

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "60")) // 6)
TERMS = {
    "(A - B)^2": lambda a, b, x: (a - b) ** 2,
    "(B - A)^2": lambda a, b, x: (b - a) ** 2,
    "A * B": lambda a, b, x: a * b,
    "abs(A - B)": lambda a, b, x: abs(a - b),
    "(A - B)^2 / (A + B)": lambda a, b, x: (a - b) ** 2 / (a + b),
    "(A * u[k] - B * u[k])^2": lambda a, b, x: ((a - b) * x.u) ** 2,
}
KERNELS = {
    "exp(-Q / s) * w[j]": lambda q, x: torch.exp(-q / x.s) * x.w,
    "sqrt(Q + 1) * v[i]": lambda q, x: torch.sqrt(q + 1) * x.v[:, None],
    "1 / (s + Q)": lambda q, x: 1 / (x.s + q),
    "ifelse(i != j, w[j] * exp(-sqrt(Q + 1)), 0)": lambda q, x: (
        x.w * torch.exp(-torch.sqrt(q + 1)) * (1 - torch.eye(*q.shape))
    ),
    "tanh(Q / s - v[i] * w[j])": lambda q, x: torch.tanh(q / x.s - x.v[:, None] * x.w),
    "g[i,j] * Q / s": lambda q, x: x.g * q / x.s,
}
RESULTS = {
    "y[i] = sum[j](K)": lambda kernel, x: [kernel.sum(1)],
    "y[j] = logsumexp[i](K)": lambda kernel, x: [kernel.logsumexp(0)],
    "y[i,j] = K": lambda kernel, x: [kernel],
    "y = mean[i,j](K)": lambda kernel, x: [kernel.mean()],
    "y[c,i] = sum[j](K * b[j,c])": lambda kernel, x: [(kernel @ x.b).T],
    "y[i,c] = sum[j](K * (a[i,c] - b[j,c]))": lambda kernel, x: [kernel.sum(1)[:, None] * x.a - kernel @ x.b],
    "y[i] = sum[j](K); z[j] = sum[i](K * v[i])": lambda kernel, x: [kernel.sum(1), x.v @ kernel],
}


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    term, kernel, result = (pick.choice(list(table)) for table in (TERMS, KERNELS, RESULTS))
    inner = f"sum[k]({term.replace('A', 'a[i,k]').replace('B', 'b[j,k]')})"
    text = result.replace("K", f"({kernel.replace('Q', inner)})")
    n, m, k = pick.randint(512, 540), pick.randint(512, 540), pick.choice([2, 3, 25, 26])
    has_one_cloud = pick.random() < 0.25
    if has_one_cloud:
        text, m = text.replace("b[", "a["), n
    shapes = {"a": (n, k), "b": (m, k), "u": k, "v": n, "w": m, "g": (n, m)}
    inputs = {
        name: (rng.random(shape) + 0.1).astype("float32", pick.choice("CF")) for name, shape in shapes.items()
    }
    x = SimpleNamespace(
        s=float(k), **{name: torch.tensor(value).double().requires_grad_() for name, value in inputs.items()}
    )
    x.b = x.a if has_one_cloud else x.b
    wanted = RESULTS[result](KERNELS[kernel](TERMS[term](x.a[:, None], x.b, x).sum(2), x), x)

    formula = compiled.formula(text)
    variables = [name for name in formula.inputs if name in "abw"]
    seeds = [torch.tensor(rng.normal(size=output.shape)).float() for output in wanted]
    wanted += torch.autograd.grad(wanted, [getattr(x, name) for name in variables], seeds)
    inputs |= {"s": x.s} | {
        f"grad_{name}": seed.numpy() for name, seed in zip(formula.outputs, seeds, strict=True)
    }
    results = results_by_name(formula, inputs) | results_by_name(formula.vjp(*variables), inputs)
    for got, want in zip(results.values(), wanted, strict=True):
        assert_close(got, want.detach(), 3e-5, float(want.detach().abs().max()))
