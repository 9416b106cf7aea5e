"""Running sums whose weights decay with a gap take linear time, and give what they would as written."""

import os
import random

import numpy as np
import pytest
import ricci
from scipy.signal import lfilter
from support import assert_close, explain_for_a_gpu, interpreted, planned_operations, results_by_name

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 3)))
LONG = 70_001
RETURNS = "y[t] = sum[u >= t](g^(u-t) * x[u]) where t < size(x,0)"
HAWKES = "y[i] = sum[j < i](x[j] * g * exp(-g * (time[i] - time[j])))"
LINEAR = [
    RETURNS,
    HAWKES,
    "y[t] = sum[u if u > t](x[u] / (1 + g)^(u-t)) where t < size(x,0)",
    "w[t,u] = exp(-(t-u) / g) where t < size(x,0), u < size(x,0)\n"
    "y[t] = sum[u <= t](w[t,u] * x[u]) / sum[u <= t](w[t,u])",
    "y[t] = sum[u](g^abs(t-u) * x[u]) where t < size(x,0)",
    "y[t] = sum[u <= t]((t-u) * x[u]) * g where t < size(x,0)",
]


def draw_formula(pick):
    is_timed, bound = pick.random() < 0.4, pick.choice(["u <= t", "u < t", "u >= t", "u > t", "3 <= u < t - 2"])
    late, early = ("t", "u") if "<" in bound else ("u", "t")
    clock = pick.choice(["time[{}]", "times[b,{}]"]) if is_timed else "{}"
    gap, back = (f"({clock.format(a)} - {clock.format(b)})" for a, b in [(late, early), (early, late)])
    if not is_timed and pick.random() < 0.25:
        bound, gap, back = "u", "abs(t - u)", "(-abs(u - t))"
    weights = [f"exp(-{gap} * g)", f"exp({back} / h[b])", f"0.97^{gap}", f"(exp(-g * {gap}) - 0.5^{gap} / 3)"]
    weights += [] if is_timed else [f"g^{gap}", f"(-h[b])^({gap} + 1)", f"1 / (1 + g)^{gap}", f"1.01^{gap}"]
    factors = [pick.choice(weights), pick.choice(["x[b,u]", "tanh(z[u,b]) * x[b,u]", "x[b,u] * z[t,b]"])]
    factors += pick.choice([[], [], [gap], [f"({gap} * g)^2"]])
    pick.shuffle(factors)
    return f"y[b,t] = sum[{bound}]({' * '.join(factors)}) where t < size(x,1)"


@pytest.mark.parametrize("seed", SEEDS)
def test_random_sums_and_their_gradients(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    text, rows, length = draw_formula(pick), pick.choice([1, 2, 3]), pick.choice([257, 400, 513, 1025])
    steps = rng.exponential(size=(rows, length)) * (rng.random((rows, length)) < 0.9)
    times = steps.cumsum(1) + 1e3
    if pick.random() < 0.4:
        times[0, pick.choice([0, 100, -1])] += pick.choice([-5, 5])
    inputs = {"g": 0.8, "h": rng.uniform(0.5, 1, rows), "times": times, "time": times[0]}
    inputs |= {"x": rng.normal(size=(rows, length)), "z": rng.normal(size=(length, rows))}
    inputs["grad_y"] = rng.normal(size=(rows, length))
    ours, theirs = compiled.formula(text), interpreted(text)
    for a, b in [(ours, theirs), (ours.vjp(*ours.inputs), theirs.vjp(*ours.inputs))]:
        got = results_by_name(a, inputs)
        for name, want in results_by_name(b, inputs).items():
            assert_close(got[name], want, 1e-10, np.abs(want).max())


@pytest.mark.parametrize("text", LINEAR)
def test_the_planned_work(text):
    inputs = {"g": np.float32(0.9), "x": np.ones(LONG, np.float32), "time": np.arange(LONG, dtype=np.float32)}
    inputs["grad_y"] = inputs["x"]
    formula = ricci.formula(text)
    for each in formula, formula.vjp(*formula.inputs):
        values = {name: inputs[name] for name in each.inputs}
        assert planned_operations(each.explain(**values)) < LONG**2 / 2
        assert planned_operations(explain_for_a_gpu(each, **values)) < LONG**2 / 2


@pytest.mark.parametrize("g", [0, 1e-30, 0.5, -0.999, 1, 1.0001])
def test_discounted_returns_and_their_slope(compiled, rng, g):
    x, formula = rng.normal(size=LONG), compiled.formula(RETURNS)
    want = lfilter([1], [1, -g], x[::-1])
    assert_close(formula(g=g, x=x), want[::-1], 1e-10, np.abs(want).max())
    slopes = lfilter([0, 1], [1, -g], want)
    assert_close(formula.vjp("g")(g=g, x=x, grad_y=np.ones(LONG)), slopes.sum(), 1e-10, np.abs(slopes).sum())


def test_a_slow_decay_keeps_its_digits_in_float32(compiled, rng):
    x = rng.random(LONG, np.float32)
    got = compiled.formula("y[t] = sum[u <= t](exp(-(t-u) / 30000) * x[u]) where t < size(x,0)")(x)
    assert_close(got, lfilter([1], [1, -np.exp(-1 / 30000)], x.astype(float)), 1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_term_spoils_only_the_sums_that_hold_it(compiled, bad):
    x = np.ones(LONG)
    x[1000] = bad
    y = compiled.formula(RETURNS)(g=0.9999, x=x)
    np.testing.assert_array_equal(y[:1001], bad)
    assert_close(y[1001:], (1 - 0.9999 ** np.arange(LONG - 1001, 0, -1)) / (1 - 0.9999))


@pytest.mark.parametrize("place", [0, 500, 998, 999])
@pytest.mark.parametrize("stray", [-1e4, 1e4, np.nan, np.inf])
def test_times_out_of_order_give_the_written_sum(compiled, place, stray):
    time, x = np.arange(1000.0), np.ones(1000)
    time[place] = stray
    assert_close(compiled.formula(HAWKES)(x=x, g=0.5, time=time), interpreted(HAWKES)(x=x, g=0.5, time=time))
