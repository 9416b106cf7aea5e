"""Running results up to a strided, computed or given bound take linear time, and give what is written."""

import os
import random

import numpy as np
import pytest
import ricci
from support import assert_close, explain_for_a_gpu, interpreted, results_by_name

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 12)))
LONG = 300_007
BOUNDS = ["u <= 3 * t", "u >= 2 * t", "u < (t + 5) % size(x,1)", "u < 90 - t", "u > div(t, 3)", "u < 2 * t + k"]
GIVEN = ["u < at[t]", "u <= at[t]", "u >= at[t] + 3", "at[t] + 3 < u < 100", "2 <= u < at[t]"]
TERMS = ["x[b,u]", "tanh(x[b,u] * w[u])", "x[b,u] + w[u]^2", "ifelse(w[u] > 0, x[b,u], 1)"]


def draw_inputs(pick, rng):
    rows, length, count = pick.choice([1, 3]), pick.choice([150, 257, 700]), pick.choice([2, 40, 49])
    at = rng.integers(-3, 140, count) + pick.choice([0, 0, 0.0, 0.5])
    # Rounded, so that there are ties.
    x = rng.normal(size=(rows, length)).round(1)
    return {"x": x, "w": rng.normal(size=length), "at": at, "grad_y": rng.normal(size=(rows, count))}


@pytest.mark.parametrize("seed", SEEDS)
def test_random_bounds_and_their_gradients(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    inputs, bound = draw_inputs(pick, rng), pick.choice(BOUNDS + GIVEN)
    reducer, term = pick.choice(["sum", "sum", "max", "min", "logsumexp", "prod"]), pick.choice(TERMS)
    term = f"1 + ({term}) / 30" if reducer == "prod" else term
    value = f"sum[k < 2](tanh({reducer}[{bound}]({term}) / (k + 9)))"
    text = f"y[b,t] = {value} + w[0] where t < {len(inputs['at'])}"
    if ">" not in bound:
        # No range reaches these.
        inputs["x"][:, 147:] = pick.choice([np.nan, np.inf, 1])
    formula = ricci.formula(text)
    ours = compiled.formula(text)
    assert_close(*(results_by_name(each, inputs)["y"] for each in (ours, interpreted(text))), 1e-10, 1)
    # A derivative of either back end is made in the same way, so differences are the measure.
    step = {name: rng.normal(size=inputs[name].shape) for name in "xw"}
    inputs["x"] = inputs["x"] + 1e-2 * rng.random(inputs["x"].shape)
    slopes = results_by_name(ours.vjp("x", "w"), inputs)
    moved = (inputs | {name: inputs[name] + size * step[name] for name in step} for size in (1e-7, -1e-7))
    above, below = (results_by_name(formula.options(backend="reference"), each)["y"] for each in moved)
    want = np.sum(inputs["grad_y"] * (above - below)) / 2e-7
    assert_close(sum(np.sum(slopes[f"grad_{name}"] * step[name]) for name in step), want, 1e-5, 1)


@pytest.mark.parametrize("reducer", ["sum", "max", "logsumexp"])
@pytest.mark.parametrize("bound", ["u <= 7 * t", "u < (t + 1) % size(x,0)", "u < at[t]", "u >= at[t]"])
def test_running_results_are_planned(reducer, bound):
    formula = ricci.formula(f"y[t] = {reducer}[{bound}](x[u]^2) where t < 9000")
    inputs = {"x": np.ones(LONG, np.float32), "at": np.arange(9000), "grad_y": np.ones(9000, np.float32)}
    for each in formula, formula.vjp("x"):
        values = {name: inputs[name] for name in each.inputs}
        assert "running results" in each.explain(**values)
        assert "running results" in explain_for_a_gpu(each, **values)


@pytest.mark.parametrize(("bound", "bad"), [("u < at[t]", 1001), ("u < at[t]", 2**40), ("u >= at[t]", -1)])
def test_a_given_bound_beyond_the_terms_is_an_error(compiled, rng, bound, bad):
    x, at = rng.random(1000), rng.integers(1001, size=300)
    formula = compiled.formula(f"y[t] = sum[{bound}](x[u])")
    sums = np.concatenate([[0], np.cumsum(x)])
    assert_close(formula(x=x, at=at), sums[at] if "<" in bound else sums[-1] - sums[at], 1e-10, 1)
    at[77] = bad
    with pytest.raises(ricci.Error, match="'x'"):
        formula(x=x, at=at)
    with pytest.raises(ricci.Error):
        formula.vjp("x")(x=x, at=at, grad_y=np.ones(300))


def test_a_running_logsumexp_ignores_what_lies_past_its_cotangents(compiled, rng):
    x, g = rng.normal(size=(2, 400))
    x[300:], g[300:] = np.nan, 0
    got = compiled.formula("y[t] = logsumexp[u <= t](x[u]) where t < size(x,0)").vjp("x")(x=x, grad_y=g)
    shares = np.tril(np.exp(x[:300]) / np.exp(x[:300]).cumsum()[:, None])
    assert_close(got, np.pad(g[:300] @ shares, (0, 100)), 1e-10, 1)


def test_a_bound_may_pass_what_a_condition_reads(compiled, rng):
    x, at, g = rng.random(200), rng.integers(400, size=90), rng.random(90)
    formula = compiled.formula("y[t] = sum[u < at[t] if u < size(x,0)](x[u])")
    reaches = np.arange(200) < at[:, None]
    assert_close(formula(x=x, at=at), reaches @ x, 1e-10, 1)
    assert_close(formula.vjp("x")(x=x, at=at, grad_y=g), g @ reaches, 1e-10, 1)


def test_a_stride_in_ragged_rows(compiled, rng):
    rows = [rng.random(length) for length in (70, 9, 130)]
    gradient = compiled.formula("y[s,t] = max[u <= 2 * t](x[s,u]) where t < 5").vjp("x")
    got = gradient(x=ricci.ragged(rows), grad_y=np.ones((3, 5)))
    want = [np.bincount([row[: 2 * t + 1].argmax() for t in range(5)], minlength=len(row)) for row in rows]
    assert_close(got.packed, np.concatenate(want))


@pytest.mark.parametrize("shape", [(70001, 1), (9001, 1), (500, 40)])
def test_the_parts_of_a_short_call_are_joined_in_order(compiled, rng, shape):
    a, x = 1 - 1e-3 * rng.random(shape), rng.random(shape)
    want = x.copy()
    for t in range(1, len(x)):
        want[t] += a[t] * want[t - 1]
    assert_close(compiled("scan t { h[t,u] = a[t,u] * h[t-1,u] + x[t,u] }", a=a, x=x), want)
    assert_close(compiled("y[t,u] = sum[s <= t](x[s,u]) where t < size(x,0)", x=x), x.cumsum(0))
