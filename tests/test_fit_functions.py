"""Plain functions as models."""

import math
import pickle

import nist
import numpy as np
import pytest
import ricci
import torch
from test_fit_models import START, by_scipy, measured

T, Y, _ = measured()
VALUES, COVARIANCE = by_scipy(T, Y)


def in_numpy(p):
    return p["a"] * np.exp(-p["k"] * T) + p["c"] - Y


def in_torch(p):
    return p["a"] * torch.exp(-p["k"] * torch.from_numpy(T)) + p["c"] - torch.from_numpy(Y)


def in_jax(p):
    return p["a"] * pytest.importorskip("jax.numpy").exp(-p["k"] * T) + p["c"] - Y


def past_autograd(p):
    return p["a"] * torch.exp(-p["k"].item() * torch.from_numpy(T)) + p["c"] - torch.from_numpy(Y)


@pytest.mark.parametrize("solver", ["auto", "matrix_free"])
@pytest.mark.parametrize("function", [in_numpy, in_torch, in_jax, past_autograd])
def test_fits_agree_with_scipy(function, solver):
    r = pickle.loads(pickle.dumps(ricci.fit(function, START, solver=solver)))
    assert r.converged
    np.testing.assert_allclose(r.params.flat, VALUES, 1e-4)
    np.testing.assert_allclose(r.covariance(), COVARIANCE, 2e-3)
    assert r.derived("2 * k") == pytest.approx((2 * VALUES[1], 2 * COVARIANCE[1, 1] ** 0.5), 1e-3)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_a_framework_gives_the_derivatives(library):
    arrays, calls = pytest.importorskip(library), []
    wanted = np.linspace(-0.9, 0.9, 600, dtype=np.float32).reshape(20, 30)

    def residuals(p):
        calls.append(1)
        return arrays.tanh(p["w"]) - arrays.asarray(wanted)

    r = ricci.fit(residuals, ricci.Params(w=np.zeros((20, 30)), order="F"), solver="matrix_free")
    np.testing.assert_allclose(r.params["w"], np.arctanh(wanted), atol=1e-5)
    assert len(calls) < 200


def test_tensors_as_parameters():
    r = ricci.fit(
        in_torch, {name: torch.tensor(float(value), dtype=torch.float64) for name, value in START.items()}
    )
    np.testing.assert_allclose(r.stderr.flat.numpy(), COVARIANCE.diagonal() ** 0.5, 1e-5)


def test_the_report_outlives_the_function():
    y = Y.copy()
    r = ricci.fit(lambda p: p["a"] * np.exp(-p["k"] * T) + p["c"] - y, START, bounds={"c": (0.5, 0.5)})
    text = r.summary()
    y += 1
    assert pickle.loads(pickle.dumps(r)).summary() == text and "fixed" in text


@pytest.mark.parametrize("name", sorted(set(nist.MODELS) - {"Nelson"}))
def test_differences_on_nists_problems(data_folder, name):
    problem = nist.read_problem(data_folder, name)
    code = compile(nist.residual(name).replace("^", "**"), name, "eval")
    names = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "atan": np.arctan, "pi": np.pi} | problem.columns
    with np.errstate(all="ignore"):
        r = ricci.fit(lambda p: eval(code, names | dict(p.items())), problem.start(1))
    assert r.converged
    assert nist.correct_digits(r.params.flat, problem.certified) >= 6
    assert name == "Lanczos1" or nist.correct_digits(r.stderr.flat, problem.deviations) >= 4


@pytest.mark.parametrize(("date", "width", "floor"), [(1.7e9, 1, 1e-13), (0, 1e-9, 0), (1e-12, 1e6, 1e7)])
def test_differences_find_their_own_steps(date, width, floor):
    t = date + width * np.linspace(-4, 4, 41)
    y = floor + 3 * np.exp(-(((t - date) / width - 0.3) ** 2)) + np.random.default_rng(0).normal(0, 0.01, 41)
    start = {"h": 2, "at": date, "w": 1.2 * width, "b": floor}
    model = ricci.formula("y[i] ~ b + h * exp(-((t[i] - at) / w)^2)").options(backend="reference")
    exact = ricci.fit(model, start, {"t": t, "y": y})
    r = ricci.fit(lambda p: p["b"] + p["h"] * np.exp(-(((t - p["at"]) / p["w"]) ** 2)) - y, start)
    assert r.converged and (abs(r.params.flat - exact.params.flat) < 0.01 * exact.stderr.flat).all()
    np.testing.assert_allclose(r.stderr.flat, exact.stderr.flat, 1e-3)


def test_differences_stay_within_the_bounds():
    r = ricci.fit(
        lambda p: [math.sqrt(p["x"] - 1) ** 2 + 1, p["y"] - p["x"]], {"x": 3, "y": 0}, bounds={"x": (1, 3)}
    )
    assert r.converged and r.params.flat == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("model", "options", "kind", "message"),
    [
        (lambda p: None, {}, ricci.ArgumentError, "it returned None"),
        (lambda p: p.a, {}, AttributeError, "'Params' object has no attribute 'a'"),
        (lambda p: p["b"], {}, ricci.ArgumentError, "there is no block 'b'"),
        (in_numpy, {"sigma": 1}, ricci.ArgumentError, "a function weighs its own residuals"),
        (ricci.Residuals(in_numpy, jvp=print), {}, ricci.ArgumentError, "both of jvp and vjp or neither"),
    ],
)
def test_mistakes(model, options, kind, message):
    with pytest.raises(kind, match=message):
        ricci.fit(model, START, **options)
