"""Products and attention with drawn ranges, conditions and subscripts, at sizes that reach the laws.

Values are held against the interpreter, and gradients against its differences along a random direction.
"""

import os
import random

import numpy as np
import pytest
from support import assert_close, interpreted

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 5)))
RANGES = [
    "k < {n}",
    "k < {n}",
    "k <= i",
    "k < len[b]",
    "max(len[b] - 40, 0) <= k < {n}",
    "lo[i] <= k <= i",
    "lo[i] <= k < min(lo[i] + len[b], {n})",
    "d <= k <= i",
]
CONDITIONS = [
    "m[b,k] > 0",
    "m[b,i] > m[b,k]",
    "lo[k] == lo[i]",
    "k != i",
    "k % 3 == i % 3",
    "k % 8 == d",
    "div(k, 16) == div(i, 16)",
    "div(k, 32) <= div(i, 20)",
    "(k < 9 || i - k < 30)",
    "k + d >= 2",
    "m[b,d] > -1",
]
PLACES = ["{}"] * 8 + [
    "div({}, 2)",
    "div({}, 16)",
    "({} + 3) % {n}",
    "abs({} - 4)",
    "min({} + 2, {n} - 1)",
    "lo[{}]",
]
TERMS = [
    "{score} * v[b,{k},d]",
    "softmax[k]({score} / 4) * v[b,{k},d]",
    "softmax[k](m[b,{i}] * x[b,{k},0]) * v[b,{k},d]",
    "a[{i},{k}] * v[b,{k},d]",
    "a[{i},{k}] * v[b,{k},d] * m[b,k]",
    "(a[{i},{k}] - v[b,{k},d])^2",
    "tanh(sum[e](x[b,i,e] * w[k-i+{n},e]) / 4) * v[b,{k},d]",
    "sum[e](x[b,{i},e] * x[b,{k},e] * v[b,e,d])",
]


def draw_text(pick, n, width):
    i, k = (pick.choice(PLACES).format(index, n=n) for index in "ik")
    term = pick.choice(TERMS).format(i=i, k=k, n=n, score=f"sum[e](x[b,{i},e] * x[b,{k},e])")
    conditions = " && ".join(pick.sample(CONDITIONS, pick.choice([0, 1, 1, 2])))
    header = pick.choice(RANGES).format(n=n)
    total = f"sum[{header}{' if ' * bool(conditions)}{conditions}]({term.replace('sum[e]', 'sum[e < 17]')})"
    return f"inputs x, v, a, w, m, len, lo; y[b,i,d] = {total} where b < 2, i < {n}, d < {width}"


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    n, width = pick.choice([96, 128, 141]), pick.choice([9, 16, 33])
    text = draw_text(pick, n, width)
    shapes = {"x": (2, n, 17), "v": (2, n, width), "a": (n, n), "w": (2 * n, 17), "m": (2, n)}
    inputs = {name: rng.normal(size=shape).astype("float32").astype(float) for name, shape in shapes.items()}
    inputs |= {"len": rng.integers(n + 1, size=2), "lo": rng.integers(n, size=n) // 20 * 20}
    if seed % 2:
        inputs["lo"].sort()
    reference, formula = interpreted(text), compiled.formula(text)
    want = reference(**inputs)
    dtype, tolerance = pick.choice([("float64", 1e-6), ("float32", 3e-5)])
    own = {name: value.astype(dtype) if name in shapes else value for name, value in inputs.items()}
    assert_close(formula(**own), want, tolerance, 1 + abs(want).max())
    seeds, names = rng.normal(size=want.shape), [name for name in "xva" if f"{name}[" in text]
    gradients = formula.vjp(*names)(**own, grad_y=seeds.astype(dtype))
    for name, gradient in zip(names, gradients if len(names) > 1 else [gradients], strict=True):
        direction = rng.normal(size=shapes[name])
        ends = [reference(**inputs | {name: inputs[name] + step * direction}) for step in (1e-5, -1e-5)]
        slopes = seeds * (ends[0] - ends[1]) / 2e-5
        error = abs((gradient * direction).sum() - slopes.sum())
        assert error <= tolerance * (1 + np.linalg.norm(slopes)), text
