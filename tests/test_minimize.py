"""`minimize`, against closed forms and SciPy."""

import copy
import os
import pickle
import signal
import threading

import numpy as np
import pytest
import ricci
import scipy.optimize
import scipy.signal
import scipy.special
from mgh import is_solved
from mgh_problems import PROBLEMS
from minimize_mgh import loss_of

methods = pytest.mark.parametrize("method", ["newton", "lbfgs"])
ROSENBROCK = "loss = sum[i](100 * (x[i+1] - x[i]^2)^2 + (1 - x[i])^2)"
LOGISTIC = "loss = sum[i](softplus(-y[i] * (sum[k](X[i,k] * w[k]) + b)))"
NORMAL = "loss = sum[i](log(s) + ((y[i] - m) / s)^2 / 2)"


def minimize(text, start, data=None, **options):
    return ricci.minimize(ricci.formula(text).options(backend="reference"), start, data, **options)


def classes(rng, rows, columns):
    X = rng.standard_normal((rows, columns))
    chances = scipy.special.expit(X @ rng.standard_normal(columns) / columns**0.5 + 0.3)
    return {"X": X, "y": np.where(rng.random(rows) < chances, 1.0, -1.0)}


def logistic_by_numpy(X, y):
    """The estimate, with the intercept last, and its covariance."""
    X, w = np.c_[X, np.ones(len(X))], np.zeros(X.shape[1] + 1)
    for _ in range(20):
        wrong = scipy.special.expit(-y * (X @ w))
        covariance = np.linalg.inv(X.T * (wrong * (1 - wrong)) @ X)
        w = w + covariance @ (X.T @ (y * wrong))
    return w, covariance


@methods
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logistic_regression_and_its_errors(compiled, rng, method, dtype):
    data = classes(rng, 1003, 21)
    estimate, covariance = logistic_by_numpy(**data)
    start = ricci.Params(w=np.zeros(21), b=0.0, dtype=dtype)
    given = {name: array.astype(dtype) for name, array in data.items()}
    result = ricci.minimize(LOGISTIC, start, given, method=method, device=compiled.name)
    close = 2e-5 if dtype is np.float32 else 1e-11
    assert result.converged and result.method == method and not start.flat.any()
    np.testing.assert_allclose(result.params.flat, estimate, atol=close)
    np.testing.assert_allclose(result.covariance(), covariance, atol=close / 10)
    np.testing.assert_allclose(result.stderr["w"], covariance.diagonal()[:21] ** 0.5, rtol=10 * close)
    margins = data["y"] * (data["X"] @ estimate[:21] + estimate[21])
    assert result.value == pytest.approx(np.logaddexp(0, -margins).sum(), rel=close)


@pytest.mark.parametrize("number", [1, 3, 4, 6, 7, 8, 10, 13, 14, 16, 17, 20, 25, 33], ids=str)
@methods
def test_problems_of_more_garbow_and_hillstrom(number, method):
    problem = PROBLEMS[number - 1]
    loss = loss_of(problem).options(backend="reference")
    result = ricci.minimize(loss, {"x": problem.start_at(1)}, problem.data, method=method, errors=False)
    assert result.converged and is_solved(problem, result.params.flat)


@methods
@pytest.mark.parametrize(
    ("offset", "factor", "unit", "origin"),
    [
        (1e12, 1, 1, 0),
        (-1e9, 1, 1, 0),
        (0, 1e-200, 1, 0),
        (0, 1e200, 1, 0),
        (0, 1, 1e-9, 0),
        (0, 1, 1e9, 0),
        (0, 1, 1, 1e6),
    ],
)
def test_offsets_and_scales_change_nothing(method, offset, factor, unit, origin):
    text = "u = (a - origin) / unit; loss = offset + factor * (100 * (b - u^2)^2 + (1 - u)^2)"
    data = {"offset": float(offset), "factor": float(factor), "unit": float(unit), "origin": float(origin)}
    result = minimize(text, {"a": origin - 1.2 * unit, "b": 1.0}, data, method=method)
    assert result.converged
    np.testing.assert_allclose([(result.params["a"] - origin) / unit, result.params["b"]], 1, rtol=1e-8)


@methods
@pytest.mark.parametrize("seed", range(6))
def test_bounds_against_scipy(method, seed):
    rng = np.random.default_rng(seed)
    A, y = rng.standard_normal((40, 25)) * 10 ** rng.uniform(-1, 1, 25) + 1, 3 * rng.standard_normal(40)
    low, high = -rng.random(25) * (rng.random(25) < 0.7), rng.random(25)
    expected = scipy.optimize.lsq_linear(A, y, (low, high), method="bvls", tol=1e-14)
    text = "loss = sum[i]((sum[k](A[i,k] * x[k]) - y[i])^2) / 2"
    result = minimize(text, {"x": np.zeros(25)}, {"A": A, "y": y}, bounds={"x": (low, high)}, method=method)
    assert result.converged
    np.testing.assert_allclose(result.params["x"], expected.x, atol=1e-9)
    free = expected.active_mask == 0
    assert 0 < free.sum() < 25 and not result.stderr["x"][~free].any()
    np.testing.assert_allclose(
        result.stderr["x"][free] ** 2, np.linalg.inv(A[:, free].T @ A[:, free]).diagonal()
    )


@methods
def test_frozen_blocks_fixed_elements_and_unread_blocks(method):
    start = ricci.Params(unread=5.0, c=2.0, x=np.zeros(3))
    start.freeze("c")
    bounds = {"x": ([-np.inf, 7, -np.inf], [np.inf, 7, np.inf])}
    result = minimize("loss = sum[i]((x[i] - c)^2) + c^2", start, bounds=bounds, method=method)
    np.testing.assert_allclose(result.params.flat, [5, 2, 2, 7, 2])
    np.testing.assert_allclose(result.stderr.flat, [0, 0, 0.5**0.5, 0, 0.5**0.5])


@methods
@pytest.mark.parametrize("start", [(0.0, 1.0), (50.0, 1e-3), (0.0, 1e4)])
def test_a_likelihood_that_is_nan_for_a_negative_scale(rng, method, start):
    y = 3 + 0.01 * rng.standard_normal(50)
    result = minimize(NORMAL, dict(zip("ms", start, strict=True)), {"y": y}, method=method)
    assert result.converged
    np.testing.assert_allclose(result.params.flat, [y.mean(), y.std()], rtol=1e-10)
    np.testing.assert_allclose(result.stderr.flat, y.std() / np.sqrt([50, 100]), rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "start", "least"),
    [
        ("loss = a^2 + (b^2 - 1)^2", (1.0, 0.0), 0),  # the gradient leads straight to the saddle
        ("loss = a^2 + (b^2 - 1)^2", (0.0, 0.0), 0),
        ("loss = (a * b - 2)^2", (0.0, 0.0), 0),
        ("loss = a^2 + b^3 + b^4", (1.0, 0.0), -27 / 256),  # no curvature there either
        ("loss = cos(a) + cos(b)", (0.0, 0.0), -2),
        ("loss = a^4 + b^4", (1.0, -3.0), 0),
        ("loss = exp(a) - a + cosh(b)", (200.0, -50.0), 2),
        ("loss = log(cosh(a - 40)) + sqrt(1 + b^2)", (0.0, 1e6), 1),
    ],
)
def test_newton_ends_at_no_saddle(text, start, least):
    result = minimize(text, dict(zip("ab", start, strict=True)), method="newton")
    assert result.converged and result.value == pytest.approx(least, abs=1e-14)


@methods
def test_a_peak_at_the_start_beside_a_bound(method):
    result = minimize("loss = (a^2 - 4)^2", {"a": 0.0}, bounds={"a": (None, 0)}, method=method)
    assert result.converged and result.params["a"] == pytest.approx(-2)


@methods
@pytest.mark.parametrize(
    "text",
    [
        "loss = a + b^2",
        "loss = b^2 - a^2",
        "loss = a^3 + b^2",
        "loss = b^2 - log(a)",
        "loss = log(a) + b^2",
        "loss = b^2 - exp(a)",
        "loss = exp(-a) + b^2",
        "loss = 1 + exp(-a) + (b - 3)^2",
        "loss = 1 / a^2 + b^2",
        "loss = b^2 - tanh(a)",
        "loss = ifelse(a > 0.5, a + b^2, log(-1))",
    ],
)
def test_losses_without_a_minimum_do_not_converge(method, text):
    result = minimize(text, {"a": 1.0, "b": 1.0}, method=method)
    assert not result.converged and result.value < result.first_value and np.isfinite(result.params.flat).all()


@methods
@pytest.mark.parametrize("seed", [1, 2])
def test_a_kink_is_not_taken_for_a_minimum(method, seed):
    rng = np.random.default_rng(seed)
    A, y = rng.standard_normal((30, 5)), rng.standard_normal(30)
    least = scipy.optimize.linprog(
        np.r_[np.zeros(5), np.ones(60)],
        A_eq=np.c_[A, np.eye(30), -np.eye(30)],
        b_eq=y,
        bounds=[(None, None)] * 5 + [(0, None)] * 60,
    ).fun
    result = minimize(
        "loss = sum[i](abs(sum[k](A[i,k] * x[k]) - y[i]))", {"x": np.zeros(5)}, {"A": A, "y": y}, method=method
    )
    assert not result.converged or result.value == pytest.approx(least)


@methods
def test_classes_that_can_be_separated_have_no_estimate(rng, method):
    X = rng.standard_normal((40, 3))
    result = minimize(LOGISTIC, {"w": np.zeros(3), "b": 0.0}, {"X": X, "y": np.sign(X[:, 0])}, method=method)
    assert not result.converged and result.value < 1e-10


@methods
def test_a_gauge_has_no_errors_and_spoils_no_others(rng, method):
    y, z = rng.standard_normal((2, 30)) + 2
    for product in ("a + b", "a * b"):
        text = f"loss = sum[i](({product} - y[i])^2 + (c - z[i])^2) / 2"
        result = minimize(text, {"a": 1.0, "b": 0.5, "c": 0.0}, {"y": y, "z": z}, method=method)
        assert result.converged and result.value == pytest.approx(15 * (y.var() + z.var()))
        np.testing.assert_allclose(result.stderr.flat, [np.nan, np.nan, 30**-0.5])


@methods
def test_a_second_descent_stays(rng, method):
    data = classes(rng, 100, 3)
    first = minimize(LOGISTIC, {"w": np.zeros(3), "b": 0.0}, data, method=method)
    second = minimize(LOGISTIC, first.params, data, method=method)
    assert second.converged and second.evaluations < 30
    np.testing.assert_allclose(second.params.flat, first.params.flat, atol=1e-12)


def test_many_unknowns_with_bounds_and_the_errors_of_a_small_block(compiled, rng):
    n = 20011
    y, weight = rng.standard_normal(n), 10 ** rng.uniform(-2, 2, n)
    text = "loss = sum[i](w[i] * (x[i] - y[i])^2 + 0.1 * (x[i] - m)^2) / 2"
    data, bounds = {"y": y, "w": weight}, {"x": (0, None)}
    result = ricci.minimize(text, {"x": np.zeros(n), "m": 0.0}, data, bounds=bounds, device=compiled.name)

    def best_x(m):
        return np.maximum((weight * y + 0.1 * m) / (weight + 0.1), 0)

    m = scipy.optimize.brentq(lambda m: best_x(m).mean() - m, 0, 1, xtol=1e-14)
    assert result.converged and result.method == "lbfgs"
    np.testing.assert_allclose(result.params.flat, np.r_[best_x(m), m], atol=1e-4)
    curvature = 0.1 * n - (0.01 / (weight + 0.1))[result.params["x"] > 0].sum()
    assert result.stderr["m"] == pytest.approx(curvature**-0.5, rel=1e-5)
    with pytest.raises(ricci.ArgumentError, match="smaller block"):
        result.stderr["x"]


def test_the_choice_of_the_method(rng):
    assert minimize(ROSENBROCK, {"x": np.zeros(5)}).method == "newton"
    assert minimize("loss = sum[i]((x[i] - i)^2)", {"x": np.zeros(300)}).method == "lbfgs"
    # A chain's condition grows with the square of its length, so L-BFGS soon has cost more than a Hessian.
    text = "loss = (x[0] - 1)^2 + sum[i](1e4 * (x[i+2] - 2 * x[i+1] + x[i])^2) + (x[end] - 2)^2"
    result = ricci.minimize(text, {"x": np.zeros(210)}, errors=False)
    assert result.converged and result.method == "newton" and result.evaluations > 100
    np.testing.assert_allclose(result.params["x"], np.linspace(1, 2, 210), atol=1e-6)


@methods
def test_ragged_data_and_a_scan(rng, method):
    rows = [rng.standard_normal(length) + 2 for length in (5, 1, 9, 30)]
    data = {"y": ricci.ragged(rows)}
    result = minimize("loss = sum[s,t]((y[s,t] - m[s])^2) / 2", {"m": np.zeros(4)}, data, method=method)
    np.testing.assert_allclose(result.params["m"], [row.mean() for row in rows])
    np.testing.assert_allclose(result.stderr["m"], [len(row) ** -0.5 for row in rows])

    def by_numpy(p):
        return sum(((scipy.signal.lfilter([p[1]], [1, -p[0]], np.ones(len(y))) - y) ** 2).sum() for y in rows)

    text = "scan t { h[s,t] = a * h[s,t-1] + c + 0 * y[s,t] }\nloss = sum[s,t]((h[s,t] - y[s,t])^2)"
    result = minimize(text, {"a": 0.1, "c": 1.0}, data, method=method)
    expected = scipy.optimize.minimize(by_numpy, [0.1, 1], method="Nelder-Mead", options={"xatol": 1e-9})
    np.testing.assert_allclose(result.params.flat, expected.x, atol=1e-6)


@methods
def test_a_step_outside_a_table_is_taken_back(method):
    table = (np.arange(12.0) - 10.5) ** 2
    text = "loss = (a - 10.5)^2 + log(cosh(a - 10.5)) * 100 + 0 * table[floor(a)]"
    result = minimize(text, {"a": 0.5}, {"table": table}, method=method)
    assert result.converged and result.params["a"] == pytest.approx(10.5)


@methods
def test_functions_as_the_loss(method):
    loss = ricci.Residuals(
        lambda p: scipy.optimize.rosen(p.flat), None, lambda p, seed: seed * scipy.optimize.rosen_der(p.flat)
    )
    result = ricci.minimize(loss, {"x": [-1.2, 1, 0.5]}, method=method)
    np.testing.assert_allclose(result.params.flat, 1, atol=1e-9)
    np.testing.assert_allclose(result.covariance(), np.linalg.inv(scipy.optimize.rosen_hess(np.ones(3))), 1e-6)


def test_a_plain_function_needs_a_framework(rng):
    torch = pytest.importorskip("torch")
    y = torch.tensor(rng.normal(3, 0.5, 50))
    result = ricci.minimize(lambda p: (p["s"].log() + ((y - p["m"]) / p["s"]) ** 2 / 2).sum(), {"m": 0, "s": 1})
    np.testing.assert_allclose(result.params.flat, [y.mean(), y.numpy().std()])
    np.testing.assert_allclose(result.stderr.flat, y.numpy().std() / np.sqrt([50, 100]), rtol=1e-6)
    with pytest.raises(ricci.ArgumentError, match="needs its gradient"):
        ricci.minimize(lambda p: scipy.optimize.rosen(np.asarray(p.flat)), {"x": np.zeros(2)})


@methods
def test_a_result_owns_its_data_and_pickles(rng, method):
    data = classes(rng, 60, 2)
    errors = logistic_by_numpy(**data)[1].diagonal() ** 0.5
    result = minimize(LOGISTIC, {"w": np.zeros(2), "b": 0.0}, data, method=method)
    data["X"][:] = 0
    result.params.flat[:] = 9
    for kept in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result), result):
        np.testing.assert_allclose(kept.stderr.flat, errors)
    with pytest.raises(ricci.ArgumentError, match="errors=False"):
        minimize(LOGISTIC, {"w": np.zeros(2), "b": 0.0}, data, errors=False).stderr  # noqa: B018


@methods
def test_ways_to_stop_early(method):
    start, seen = {"x": np.zeros(4)}, []
    limited = minimize(ROSENBROCK, start, method=method, max_iterations=3)
    stopped = minimize(
        ROSENBROCK, start, method=method, callback=lambda at: seen.append(at.value) or at.iteration == 3
    )
    assert not limited.converged and not stopped.converged and limited.iterations == stopped.iterations == 3
    assert (
        seen[0] > seen[1] > seen[2] == limited.value == pytest.approx(scipy.optimize.rosen(limited.params.flat))
    )
    loose = minimize(ROSENBROCK, start, method=method, gradient_tolerance=1e-3)
    first, last = (np.linalg.norm(scipy.optimize.rosen_der(x)) for x in (start["x"], loose.params.flat))
    assert loose.converged and 1e-12 < last <= 1e-3 * first and loose.gradient_norm == pytest.approx(last)
    with pytest.raises(ZeroDivisionError):
        minimize(ROSENBROCK, start, method=method, callback=lambda at: 1 / 0)


def test_ctrl_c_gives_the_best_point():
    # A job that a shell starts in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt(at):
        if at.iteration == 2:
            os.kill(os.getpid(), signal.SIGINT)

    result = minimize(ROSENBROCK, {"x": np.zeros(300)}, callback=interrupt)
    assert result.reason == "interrupted" and not result.converged and result.value < result.first_value
    assert result.value == pytest.approx(scipy.optimize.rosen(result.params.flat))


@methods
def test_ranks_add_their_losses(rng, method):
    data, ends = classes(rng, 90, 3), [0, 0, 31, 90]
    barrier, parts, results = threading.Barrier(3, timeout=60), [None] * 3, [None] * 3

    def run(rank):
        def add_up(values):
            parts[rank] = values.copy()
            barrier.wait()
            values[:] = sum(parts)
            barrier.wait()

        shard = {name: array[ends[rank] : ends[rank + 1]] for name, array in data.items()}
        result = minimize(LOGISTIC, {"w": np.zeros(3), "b": 0.0}, shard, method=method, comm=(rank, 3, add_up))
        results[rank] = np.r_[result.params.flat, result.stderr.flat]

    threads = [threading.Thread(target=run, args=(rank,)) for rank in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    estimate, covariance = logistic_by_numpy(**data)
    np.testing.assert_allclose(results[0], np.r_[estimate, covariance.diagonal() ** 0.5])
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("r[i] = x[i] - 1", {}, "'r' has axes: sum it, or use fit"),
        ("y ~ x[0]^2", {}, "is a model and not a loss"),
        ("a = x[0]^2; b = x[1]^2", {}, "the outputs are a, b"),
        ("loss = log(x[0] - 5)", {}, "the loss is nan at the start"),
        ("loss = x[0] + asin(x[1])", {}, r"derivative by x\[1\] is not finite"),
        ("loss = x[0]^2", {"bounds": {"x": (2, 3)}}, "outside its bounds"),
        ("loss = x[0]^2", {"method": "bfgs"}, "auto, newton, lbfgs"),
        ("loss = x[0]^2", {"gradient_tolerance": 2}, "between 0 and 1"),
    ],
)
def test_bad_input(text, options, words):
    with pytest.raises(ricci.ArgumentError, match=words):
        minimize(text, {"x": np.ones(2)}, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_result_owns_large_data(rng, dtype):
    x = rng.normal(size=(400_000, 3)).astype(dtype)
    want = np.sqrt(np.diag(np.linalg.inv(x.T.astype(float) @ x)))
    loss = "loss = sum[i]((sum[k](x[i,k] * w[k]) - 1)^2) / 2"
    found = ricci.minimize(loss, {"w": np.zeros(3, dtype)}, {"x": x})
    x[:] = 0
    np.testing.assert_allclose(found.stderr["w"], want, rtol=1e-4)
