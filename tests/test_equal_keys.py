"""Reducers over the terms with an equal key sort the keys, and give what they would as written."""

import os
import random

import numpy as np
import pytest
import ricci
from support import (
    assert_close,
    assert_values_and_gradients_as_interpreted,
    explain_for_a_gpu,
    interpreted,
    planned_operations,
)

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 8)))
LONG = 70_001
MEANS = "y[i] = sum[j if key[j] == key[i]](x[j]) / sum[j if key[j] == key[i]](1)"
SOFTMAX = "y[i] = exp(x[i] - logsumexp[j if key[j] == key[i]](x[j]))"
SORTED = [
    MEANS,
    SOFTMAX,
    "y[i] = max[j if key[j] == key[i]](x[j])",
    "y[i] = max[j <= i if key[j] == key[i]](x[j]) where i < size(x,0)",
    "same[i,j] = key[i] == key[j]\ny[i] = sum[j if same[i,j] && j != i]((x[j] - x[i])^2)",
    "y[i] = sum[j < i if key[j] == key[i]](x[j]) where i < size(x,0)",
]


def draw_formula(pick):
    key = pick.choice(["key[{}]", "keys[b,{}]", "floor(key[{}] / 3)", "(key[{}] > 5)"])
    wanted = pick.choice([key.format("i"), "wanted[i]" if ">" not in key else "(wanted[i] > 5)"])
    conditions = [" == ".join(pick.sample([key.format("j"), wanted], 2))]
    conditions += pick.choice([[], [], ["j != i"], ["x[b,j] > 0"], ["x[b,j] < z[i,b]"]])
    pick.shuffle(conditions)
    reducer = pick.choice(["sum", "sum", "sum", "max", "min", "logsumexp", "argmax", "argmin"])
    bound = pick.choice(["j", "j", "j <= i", "j < i", "5 <= j < size(x,1)"])
    term = pick.choice(
        ["x[b,j]", "x[b,j] * z[i,b]", "tanh(x[b,j] - z[i,b])", "x[b,j] / (2 + z[i,b]^2)", "j % 7"]
    )
    value = f"{reducer}[{bound} if {' && '.join(conditions)}]({term})"
    if reducer == "logsumexp" and pick.random() < 0.5:
        value = f"exp(min(x[b,i] - {value}, 3))"
    return f"y[b,i] = x[b,i] + z[i,b] + {value}"


def draw_keys(pick, rng, shape):
    keys = rng.integers(-2, pick.choice([3, 40, 2000]), shape)
    if pick.random() < 0.5:
        return keys
    strays = rng.choice([np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(rng.random(shape) < 0.05, strays, keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_reducers_and_their_gradients(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    text, rows, length = draw_formula(pick), pick.choice([1, 2]), pick.choice([512, 513, 601])
    keys = draw_keys(pick, rng, (rows, length))
    inputs = {"keys": keys, "key": keys[0], "wanted": draw_keys(pick, rng, length)}
    # Rounded, so that there are ties.
    inputs |= {"x": rng.normal(size=(rows, length)).round(1), "z": rng.normal(size=(length, rows))}
    inputs["grad_y"] = rng.normal(size=(rows, length))
    assert_values_and_gradients_as_interpreted(compiled, text, inputs, "x", "z")


@pytest.mark.parametrize("text", SORTED)
def test_the_planned_work(text):
    inputs = {"key": np.arange(LONG) // 3, "x": np.ones(LONG, np.float32), "grad_y": np.ones(LONG, np.float32)}
    formula = ricci.formula(text)
    for each in formula, formula.vjp("x"):
        values = {name: inputs[name] for name in each.inputs}
        assert planned_operations(each.explain(**values)) < LONG**2 / 2
        assert planned_operations(explain_for_a_gpu(each, **values)) < LONG**2 / 2


@pytest.mark.parametrize("groups", [1, 300, 10**6])
def test_means_by_keys_that_no_real_number_tells_apart(compiled, rng, groups):
    key, x = 2**61 + rng.integers(0, groups, LONG), rng.random(LONG, np.float32)
    _, group, counts = np.unique(key, return_inverse=True, return_counts=True)
    assert_close(compiled(MEANS, key=key, x=x), (np.bincount(group, x) / counts)[group], 1e-5)


def test_a_softmax_of_equal_scores_far_from_zero(compiled):
    y = compiled(SOFTMAX, key=np.arange(LONG - 1) % 17_500, x=np.full(LONG - 1, -1e9, np.float32))
    assert_close(y, np.full(LONG - 1, 0.25), 1e-6)


@pytest.mark.parametrize("reducer", ["sum", "prod", "max", "logsumexp", "argmin", "argmax"])
def test_a_bad_term_spoils_only_its_own_group(compiled, rng, reducer):
    text = f"y[i] = {reducer}[j if key[j] == wanted[i]](x[j])"
    inputs = {"key": rng.integers(0, 300, 700), "wanted": rng.integers(-5, 310, 600)}
    inputs["x"] = rng.choice([np.nan, np.inf, -np.inf, 0, 1.5, -2], 700)
    assert_close(compiled(text, **inputs), interpreted(text)(**inputs))
