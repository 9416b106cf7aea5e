"""Random formulas over pairs of rows, large enough for the tiles and sweeps, against the interpreter."""

import os
import random

import numpy as np
import pytest
import ricci
from support import assert_close, results_by_name

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "60")) // 10)
TERMS = ["(A - B)^2", "(B - A)^2", "A * B", "abs(A - B)", "(A - B)^2 / (A + B)", "(A * u[k] - B * u[k])^2"]
KERNELS = [
    "exp(-Q / s) * w[j]",
    "sqrt(Q + 1) * v[i]",
    "1 / (s + Q)",
    "ifelse(i != j, w[j] * exp(-sqrt(Q + 1)), 0)",
    "tanh(Q / s - v[i] * w[j])",
    "g[i,j] * Q",
]
RESULTS = [
    "y[i] = sum[j](K)",
    "y[j] = logsumexp[i](K)",
    "y[i,j] = K",
    "y = mean[i,j](K)",
    "y[c,i] = sum[j](K * b[j,c])",
    "y[i,c] = sum[j](K * (a[i,c] - b[j,c]))",
    "y[i] = sum[j](K); z[j] = sum[i](K * v[i])",
]


def random_case(seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    term = pick.choice(TERMS).replace("A", "a[i,k]").replace("B", "b[j,k]")
    text = pick.choice(RESULTS).replace("K", f"({pick.choice(KERNELS)})").replace("Q", f"sum[k]({term})")
    k = pick.choice([2, 3, 25])
    n, m = (pick.randint(512, 540) if k < 25 else pick.randint(363, 390) for _ in range(2))
    if pick.random() < 0.25:
        text, m = text.replace("b[", "a["), n
    shapes = {"a": (n, k), "b": (m, k), "u": k, "v": n, "w": m, "g": (n, m)}
    inputs = {name: (rng.random(shape) + 0.1).astype("float32", pick.choice("CF")) for name, shape in shapes.items()}
    return ricci.formula(text), inputs | {"s": float(k)}, rng


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients_agree_with_the_interpreter(compiled, seed):
    formula, inputs, rng = random_case(seed)
    for checked in (formula, formula.vjp(*(name for name in formula.inputs if name in "abw"))):
        wanted = results_by_name(checked.options(backend="reference"), inputs)
        for name, got in results_by_name(checked.options(**compiled.options), inputs).items():
            assert_close(got, wanted[name], 3e-5, abs(wanted[name]).max())
            inputs[f"grad_{name}"] = rng.normal(size=np.shape(got)).astype("float32")
