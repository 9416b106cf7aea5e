"""Fits, against certified values, closed forms and SciPy."""

import ctypes.util
import os
import runpy
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import fit_detour
import fit_problems
import nist
import numpy as np
import pytest
import ricci
import scipy.linalg
import scipy.optimize
import torch
from support import assert_close

ROOT = Path(__file__).parents[1]
SOLVERS = ["qr", "cholesky", "schur", "sparse_cholesky", "sparse_cg", "matrix_free"]
DECAY = "r[i] = a * exp(-k * x[i]) + c - y[i]"
CURVES = "r[s,i] = a[s] * exp(-k * x[i]) + c[s] - y[s,i]"
ROSENBROCK = "p = 10 * (y - x^2); q = 1 - x"
START = {"a": 1, "k": 1, "c": 0}


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


@pytest.fixture
def points(rng):
    x = np.linspace(0, 4, 60)
    return {"x": x, "y": decay(x, 3, 1.5, 0.5) + rng.normal(0, 0.05, 60)}


@pytest.fixture(autouse=True)
def skip_what_a_gpu_refuses(request):
    chosen = getattr(request.node, "callspec", None)
    if chosen and chosen.params.get("solver") == "sparse_cholesky" and request.node.get_closest_marker("gpu"):
        pytest.skip("sparse_cholesky runs only on the CPU")


def scipy_fit(points, **options):
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "method": "trf", "jac": "cs"}
    return scipy.optimize.curve_fit(decay, points["x"], points["y"], [1, 1, 0.1], **tight, **options)


def interpreted(text):
    """For tests of the search, which need no compiler."""
    return ricci.formula(text).options(backend="reference")


def test_nist(data_folder):
    digits = []
    for name in nist.MODELS:
        problem = nist.read_problem(data_folder, name)
        formula = ricci.formula(problem.formula)
        for start in (problem.start(0), problem.start(1)):
            plain = ricci.fit(formula, start, problem.columns)
            tight = ricci.fit(formula, start, problem.columns, **nist.TIGHT)
            digits.append(nist.correct_digits(tight.params.flat, problem.certified))
            assert plain.converged and tight.converged, name
            assert nist.correct_digits(plain.params.flat, problem.certified) >= 4, name
            assert digits[-1] >= 9, name
            assert name == "Lanczos1" or nist.correct_digits(tight.stderr.flat, problem.deviations) >= 9, name
    assert len(digits) == 54
    assert np.mean(digits) >= 10.5


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_against_scipy(compiled, solver, points):
    want, covariance = scipy_fit(points)
    start = ricci.Params(START)
    result = ricci.fit(compiled.formula(DECAY), start, points, solver=solver)
    assert (result.converged, result.solver, result.dof, list(start.flat)) == (True, solver, 57, [1, 1, 0])
    assert_close(result.params.flat, want, 1e-6)
    assert_close(result.residuals, decay(points["x"], *result.params.flat) - points["y"], 1e-12, 1)
    assert result.cost == pytest.approx(np.sum(result.residuals**2) / 2)
    assert_close(result.covariance(), covariance, 1e-5)
    assert_close(result.stderr.flat, np.sqrt(np.diag(covariance)), 1e-5)
    assert_close(
        result.covariance("k", absolute_sigma=True), scipy_fit(points, absolute_sigma=True)[1][1:2, 1:2], 1e-5
    )


@pytest.mark.parametrize("solver", ["qr", "schur", "matrix_free"])
@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_losses(compiled, loss, solver, points):
    points["y"][::9] += 2
    want, covariance = scipy_fit(points, loss=loss, f_scale=0.1)
    result = ricci.fit(
        compiled.formula(DECAY), START, points, loss=loss, loss_scale=0.1, solver=solver, cost_tolerance=1e-15
    )
    cost = scipy.optimize.least_squares(
        lambda p: decay(points["x"], *p) - points["y"], want, loss=loss, f_scale=0.1
    ).cost
    assert result.converged
    assert result.cost == pytest.approx(cost, 1e-10)
    assert_close(result.params.flat, want, 1e-6)
    assert_close(result.covariance(), covariance, 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_bounds_by_element(compiled, solver, rng):
    matrix, y = rng.normal(size=(70, 45)), rng.normal(size=70)
    lower, upper = np.full(45, -0.05), np.where(np.arange(45) % 2, 0.1, np.inf)
    lower[3] = upper[3] = 0.25
    formula = compiled.formula("r[i] = sum[j](M[i,j] * w[j]) - y[i]")
    result = ricci.fit(
        formula, {"w": np.zeros(45)}, {"M": matrix, "y": y}, bounds={"w": (lower, upper)}, solver=solver
    )
    free = np.arange(45) != 3
    want = scipy.optimize.lsq_linear(
        matrix[:, free], y - 0.25 * matrix[:, 3], (lower[free], upper[free]), "bvls"
    ).x
    assert (result.converged, result.params["w"][3], result.dof, result.stderr["w"][3]) == (True, 0.25, 26, 0)
    assert_close(result.params["w"][free], want, 1e-6, 1)


@pytest.mark.parametrize("solver", SOLVERS)
def test_rosenbrock_with_a_bound(compiled, solver):
    formula = compiled.formula(ROSENBROCK)
    result = ricci.fit(formula, {"x": -1.2, "y": 1}, bounds={"x": (None, 0.5)}, solver=solver)
    assert result.converged
    assert_close(result.params.flat, [0.5, 0.25])
    assert (result.residuals.p, result.residuals.q) == pytest.approx((0, 0.5))


def test_a_step_onto_a_bound_where_the_slope_is_lost():
    result = ricci.fit(interpreted("r = sqrt(x) - 0.01"), {"x": 9}, bounds={"x": (0, None)})
    assert (result.converged, result.params["x"]) == (True, pytest.approx(1e-4))


def test_acceleration_pays_in_a_valley():
    formula = interpreted("p = 1000 * (y - x^2); q = 1 - x")
    plain, accelerated = (ricci.fit(formula, {"x": -1.2, "y": 1}, acceleration=uses) for uses in (False, True))
    assert_close(plain.params.flat, [1, 1])
    assert_close(accelerated.params.flat, [1, 1])
    assert 2 * accelerated.iterations < plain.iterations


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("text", "start", "want"),
    [
        ("r = atan(x)", {"x": 1.3917452}, [0]),
        ("r = log(x) + 5", {"x": 50}, [np.exp(-5)]),
        ("r = sqrt(x) - 0.01", {"x": 9}, [1e-4]),
        ("r = exp(x) - 2", {"x": 100}, [np.log(2)]),
        ("r = x^2 + 1", {"x": 3}, [0]),
        ("r = x - 5", {"x": 1e-40}, [5]),
        ("p = x - 1e9; q = y - 1e-9", {"x": 1, "y": 1}, [1e9, 1e-9]),
        ("p = x - 1e9; q = 1e-9 * atan(y - 2)", {"x": 1e9, "y": 7}, [1e9, 2]),
        ("p = x * y - 1; q = log(x / 1e9) + 3 * (y * 1e9 - 1)", {"x": 2e9, "y": 3e-9}, [1e9, 1e-9]),
        (
            "p = x + 10*y; q = sqrt(5) * (z - w); r = (y - 2*z)^2; s = sqrt(10) * (x - w)^2",
            dict(x=3, y=-1, z=0, w=1),
            [0] * 4,
        ),
    ],
)
def test_hard_starts(text, start, want, solver):
    result = ricci.fit(interpreted(text), start, solver=solver)
    assert result.converged, result.reason
    assert_close(result.params.flat, np.array(want, float), 1e-7, np.where(want, np.abs(want), 100))


def test_a_trial_that_is_not_finite_shrinks_the_step():
    tried = []

    def value(p):
        tried.append(float(p["x"]))
        return np.log(p["x"]) + 5 if p["x"] > 0 else np.nan

    result = ricci.fit(
        ricci.Residuals(value, lambda p, v: v["x"] / p["x"], lambda p, u: {"x": u / p["x"]}), {"x": 50}
    )
    assert min(tried) < 0
    assert result.converged
    assert result.params["x"] == pytest.approx(np.exp(-5))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("text", "start", "words"),
    [
        ("r = x^2 - 1", {"x": 0}, "saddle"),
        ("r = x * y + 1", {"x": 0, "y": 0}, "saddle"),
        ("r = ifelse(x < 1, x - 2, log(-x))", {"x": 0}, "no step lowers"),
        ("r = x - 2 + 5 * (x > 1)", {"x": 0}, "no step lowers"),
    ],
)
@pytest.mark.filterwarnings("ignore:a fit squares")
def test_what_is_no_minimum_has_not_converged(text, start, words, solver):
    result = ricci.fit(interpreted(text), start, solver=solver)
    assert not result.converged
    assert words in result.reason


def test_a_wrong_derivative_does_not_converge():
    wrong = ricci.Residuals(lambda p: p["x"] - 1, lambda p, v: -v["x"], lambda p, u: {"x": -u})
    result = ricci.fit(wrong, {"x": 3})
    assert (result.converged, result.params["x"]) == (False, 3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_singular_jacobian(compiled, solver, points):
    want, covariance = scipy_fit(points)
    formula = compiled.formula("r[i] = a * b * exp(-k * x[i]) + c - y[i]")
    result = ricci.fit(formula, {"a": 1, "b": 2, "k": 1, "c": 0, "unread": 7}, points, solver=solver)
    a, b, k, c, unread = result.params.flat
    assert result.converged
    assert_close([a * b, k, c, unread], [*want, 7], 1e-6)
    assert np.isnan(result.stderr.flat[[0, 1, 4]]).all()
    assert_close(result.stderr.flat[2:4], np.sqrt(np.diag(covariance)[1:] * 57 / 56), 1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_float32(compiled, solver, points):
    single = {name: values.astype(np.float32) for name, values in points.items()}
    want, covariance = scipy_fit(points)
    result = ricci.fit(compiled.formula(DECAY), ricci.Params(START, dtype="float32"), single, solver=solver)
    assert (result.converged, result.params.flat.dtype, result.residuals.dtype) == (
        True,
        np.float32,
        np.float32,
    )
    assert_close(result.params.flat, want, 1e-5)
    assert_close(result.stderr.flat, np.sqrt(np.diag(covariance)), 1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_fewer_residuals_than_unknowns(compiled, solver, rng):
    data = {"M": rng.normal(size=(30, 75)), "y": rng.normal(size=30)}
    formula = compiled.formula("r[i] = sum[j](M[i,j] * w[j]) - y[i]")
    result = ricci.fit(formula, {"w": np.zeros(75)}, data, solver=solver)
    assert (result.converged, result.dof) == (True, -45)
    assert_close(data["M"] @ result.params["w"], data["y"], 1e-10, 1)
    assert np.isnan(result.stderr.flat).all()
    assert np.isnan(result.covariance(absolute_sigma=True)).all()


def test_an_ill_conditioned_polynomial():
    x, want = np.linspace(0, 1, 100), np.arange(1.0, 13)
    data = {"M": x[:, None] ** np.arange(12), "y": np.polyval(want[::-1], x)}
    result = ricci.fit(ricci.formula("r[i] = sum[j](M[i,j] * w[j]) - y[i]"), {"w": np.zeros(12)}, data)
    assert (result.converged, result.solver) == (True, "qr")
    assert_close(result.params["w"], want, 1e-6)


@pytest.mark.parametrize(
    ("rows", "solver", "chosen"), [(700, "auto", "cholesky"), (400, "cholesky", "cholesky"), (700, "qr", "qr")]
)
def test_large_dense_factors(compiled, rows, solver, chosen, rng):
    data = {"M": rng.normal(size=(rows, 601)), "y": rng.normal(size=rows)}
    result = ricci.fit(
        compiled.formula("r[i] = sum[j](M[i,j] * w[j]) - y[i]"), {"w": np.zeros(601)}, data, solver=solver
    )
    assert (result.converged, result.solver) == (True, chosen)
    assert_close(
        data["M"] @ result.params["w"], data["M"] @ np.linalg.lstsq(data["M"], data["y"], None)[0], 1e-7, 1
    )


@pytest.mark.parametrize("library", ["none", "lapack"])
def test_other_algebra_libraries(compiled, library):
    """The built-in factors, and a LAPACK with 32-bit integers and plain names where NumPy's has neither."""
    path = ctypes.util.find_library(library)
    if library != "none" and (not path or compiled.name == "cuda"):
        pytest.skip("there is no LAPACK of the system, or it is not used")
    size = 601 if path else 70
    script = f"""
import numpy as np, ricci
M, y = np.random.default_rng(0).normal(size=(700, {size})), np.arange(700.0)
f = ricci.formula("r[i] = sum[j](M[i,j] * w[j]) - y[i]").options(device="{compiled.name}")
for solver in ("qr", "cholesky"):
    found = ricci.fit(f, dict(w=np.zeros({size})), dict(M=M, y=y), solver=solver).params["w"]
    assert np.allclose(found, np.linalg.lstsq(M, y, None)[0], atol=1e-6)"""
    subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"RICCI_LAPACK": path or "none", "RICCI_CUSOLVER": "none"},
        check=True,
    )


def test_shared_and_own_parameters(compiled, rng):
    x, a, c = np.linspace(0, 4, 20), rng.uniform(1, 2, 400), rng.normal(size=400)
    data = {"x": x, "y": decay(x, a[:, None], 1.5, c[:, None])}
    formula = compiled.formula(CURVES)
    start = ricci.Params(a=np.ones(400), k=1, c=np.zeros(400))
    result = ricci.fit(formula, start, data)
    assert (result.converged, result.solver) == (True, "schur")
    assert_close(result.params.flat, [*a, 1.5, *c], 1e-9, 1)
    start["k"] = 1.5
    frozen = ricci.fit(formula, start.freeze("k"), data)
    assert (frozen.converged, frozen.stderr["k"], frozen.dof) == (True, 0, 7200)
    assert_close(frozen.params.flat, [*a, 1.5, *c], 1e-9, 1)
    cramped = ricci.fit(formula.options(workspace_limit=1 << 20), start.unfreeze(), data)
    assert (cramped.converged, cramped.solver) == (True, "matrix_free")
    assert_close(cramped.params.flat, [*a, 1.5, *c], 1e-8, 1)


def test_a_long_chain_takes_a_sparse_factor_or_on_a_gpu_iterations(compiled, rng):
    y = rng.normal(size=20_000)
    result = ricci.fit(
        compiled.formula("r[i] = u[i] - y[i]; s[i] = 2 * (u[i+1] - u[i])"), {"u": 0 * y}, {"y": y}
    )
    bands = np.array([np.full(len(y), -4.0), [5, *[9] * (len(y) - 2), 5]])
    assert result.converged and result.solver == ("sparse_cg" if compiled.name == "cuda" else "sparse_cholesky")
    assert_close(result.params["u"], scipy.linalg.solveh_banded(bands, y), 1e-7, 1)


def test_slow_iterations_give_way_to_a_direct_solver(rng):
    left, right = (np.linalg.qr(rng.normal(size=(rows, 700)))[0] for rows in (1500, 700))
    data = {"M": left * np.logspace(0, -5, 700) @ right, "y": rng.normal(size=1500)}
    result = ricci.fit(ricci.formula("r[i] = sum[j](M[i,j] * w[j]) - y[i]"), {"w": np.zeros(700)}, data)
    assert (result.converged, result.solver, result.linear_iterations > 0) == (True, "cholesky", True)
    assert_close(result.residuals, left @ (left.T @ data["y"]) - data["y"], 1e-6, 1)


def test_a_detour_leaves_a_plateau(compiled):
    fit = fit_problems.network(16, 31, 900, seed=0)
    costs = []

    def note(progress):
        costs.append((progress.cost, fit.cost(progress.params.flat)))

    options = {"solver": "matrix_free", "max_iterations": 400, "target_cost": fit.target}
    formula = compiled.formula(fit.formula)
    result = ricci.fit(formula, fit.start, fit.data, callback=note, **options)
    assert fit.cost(result.params.flat) < 1.01 * fit.target
    assert np.linalg.norm(result.params["W"]) < 1.2 * 31**0.5  # the size of the true weights
    told, true = np.transpose(costs)
    assert np.all(np.diff(told) <= 0)
    np.testing.assert_allclose(told, true, rtol=1e-3)


def slow_linear_problem(rng):
    return rng.normal(size=(120, 100)) @ scipy.linalg.toeplitz(0.9 ** np.arange(100)), rng.normal(size=120)


def test_callbacks_see_the_best_point_while_a_detour_climbs(rng):
    # Near the least cost of a linear problem, any pull towards zero leads uphill.
    matrix, y = slow_linear_problem(rng)
    costs = []

    def note(progress):
        costs.append((progress.cost, np.sum((matrix @ progress.params.flat - y) ** 2) / 2))

    formula = ricci.formula("r[i] = sum[j](A[i,j] * w[j]) - y[i]")
    ricci.fit(formula, {"w": np.zeros(100)}, {"A": matrix, "y": y}, solver="matrix_free", callback=note)
    told, true = np.transpose(costs)
    assert np.all(np.diff(told) <= 0)
    assert np.any((np.diff(told) == 0) & (told[1:] > (1 + 1e-6) * told[-1]))
    np.testing.assert_allclose(told, true, rtol=1e-10)


def fit_without_a_matrix(compiled, problem, **options):
    formula = compiled.formula("r[i] = sum[j](A[i,j] * w[j]) - y[i]")
    data = dict(zip("Ay", problem, strict=True))
    return ricci.fit(formula, {"w": np.zeros(100)}, data, solver="matrix_free", **options)


def test_a_detour_leaves_no_trace_in_the_result(compiled, rng):
    def takes_a_detour(problem):
        usual, plain = (fit_without_a_matrix(compiled, problem, detour=detour) for detour in (True, False))
        return usual.iterations > plain.iterations

    # Rounding decides which problems do.
    matrix, y = problem = next(filter(takes_a_detour, (slow_linear_problem(rng) for _ in range(20))))
    for steps in *range(3, 40, 6), np.inf:
        result = fit_without_a_matrix(compiled, problem, callback=lambda at, last=steps: at.iteration >= last)
        assert_close(result.residuals, matrix @ result.params.flat - y, 1e-9)
        assert result.cost == pytest.approx(result.residuals @ result.residuals / 2, rel=1e-12)
    assert result.converged
    assert_close(result.params.flat, np.linalg.lstsq(matrix, y)[0], 1e-5)


@pytest.mark.parametrize("seed", [7, 9])
def test_a_badly_conditioned_fit_without_a_matrix_does_not_crawl(compiled, seed):
    rng = np.random.default_rng(seed)
    matrix, y = (
        rng.normal(size=(120, 100)) @ scipy.linalg.toeplitz(0.97 ** np.arange(100)),
        rng.normal(size=120),
    )
    result = fit_without_a_matrix(compiled, (matrix, y), detour=False)
    assert result.converged and result.linear_iterations < 20_000
    assert result.cost == pytest.approx(np.linalg.lstsq(matrix, y)[1][0] / 2, rel=1e-8)


def test_a_fit_that_is_settling_takes_no_detour():
    problem = fit_detour.phase_retrieval(np.random.default_rng(1))
    usual, plain = (ricci.fit(*problem, solver="matrix_free", detour=detour) for detour in (True, False))
    assert usual.converged and usual.linear_iterations == plain.linear_iterations > 300


def test_bundle_adjustment(compiled):
    example = runpy.run_path(str(ROOT / "examples" / "bundle_adjustment.py"))
    result = ricci.fit(example["residuals"], *example["make_problem"](), device=compiled.name)
    assert (result.converged, result.solver) == (True, "schur")
    # The noise is half a pixel, and seven degrees of freedom move the whole scene.
    assert np.sqrt(2 * result.cost / (result.dof + 7)) == pytest.approx(0.5, 0.05)


def test_ladybug(compiled, data_folder):
    example = runpy.run_path(str(ROOT / "examples" / "bundle_adjustment.py"))
    problem = example["read_problem"](data_folder / "bal" / "problem-49-7776-pre.txt")
    result = ricci.fit(
        example["residuals"], *problem, target_cost=1.335e4, max_iterations=30, device=compiled.name
    )
    assert result.first_cost == pytest.approx(850912.46)
    assert (result.cost <= 1.335e4, result.converged, result.workspace_size < 256 << 20) == (True, False, True)


@pytest.mark.parametrize("solver", ["auto", "matrix_free"])
def test_callbacks_as_residuals(compiled, solver, points):
    x, y = (torch.tensor(points[name], device=compiled.name) for name in "xy")
    start = ricci.Params(
        a=torch.tensor(1.0), spare=[2, 3], k=1, c=0, dtype="float64", device=compiled.name
    ).freeze("spare")

    def columns(p):
        fall = torch.exp(-p["k"] * x)
        return torch.stack([fall, x, x, -p["a"] * x * fall, torch.ones_like(x)], 1)

    model = ricci.Residuals(
        lambda p: p["a"] * torch.exp(-p["k"] * x) + p["c"] - y,
        lambda p, v: columns(p) @ v.flat,
        lambda p, u: u @ columns(p),
    )
    result = ricci.fit(model, start, solver=solver)
    want, covariance = scipy_fit(points)
    assert (result.converged, result.params.flat.device) == (True, x.device)
    assert_close(result.params.flat.cpu(), [want[0], 2, 3, *want[1:]], 1e-6)
    assert float(result.stderr["k"]) == pytest.approx(covariance[1, 1] ** 0.5, 1e-4)


def test_tensors_stay_on_their_device(compiled, points):
    data = {name: torch.tensor(values, device=compiled.name) for name, values in points.items()}
    start = ricci.Params(
        {name: torch.tensor(value * 1.0, requires_grad=True) for name, value in START.items()},
        dtype="float64",
        device=compiled.name,
    )
    result = ricci.fit(DECAY, start, data, bounds={"c": (0, None)})
    assert {
        t.device for t in (result.params.flat, result.residuals, result.stderr.flat, result.covariance())
    } == {data["x"].device}
    assert_close(result.params.flat.cpu(), scipy_fit(points)[0], 1e-7)


def test_stopping(points):
    formula, seen = ricci.formula(DECAY), []

    def watch(progress):
        seen.append((progress.cost, progress.params.flat.copy()))
        return len(seen) == 2

    def interrupt(progress):
        if watch(progress):
            raise KeyboardInterrupt

    for callback, words in [(watch, "callback"), (interrupt, "interrupted")]:
        seen.clear()
        result = ricci.fit(formula, START, points, callback=callback)
        assert (result.converged, words in result.reason, result.cost) == (False, True, seen[1][0])
        assert np.array_equal(result.params.flat, seen[1][1])
        assert result.cost == pytest.approx(np.sum(formula(result.params, **points) ** 2) / 2)
    with pytest.raises(ZeroDivisionError):
        ricci.fit(formula, START, points, callback=lambda _: 1 / 0)
    limited = ricci.fit(formula, START, points, max_iterations=2)
    assert (limited.converged, limited.iterations) == (False, 2)


def test_ctrl_c_keeps_the_best_point(capfd):
    # A job that a shell starts in the background ignores the signal, and this fit would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    formula = ricci.formula("p[i] = 1e5 * (u[i+1] - u[i]^2); q[i] = 1 - u[i]")
    start = {"u": np.full(20_000, -1.2)}
    ricci.fit(formula, start, max_iterations=1)
    threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
    result = ricci.fit(formula, start, max_iterations=10**9, progress=True)
    assert (result.converged, result.reason) == (False, "interrupted")
    assert result.cost == pytest.approx(sum(np.sum(r**2) for r in formula(result.params)) / 2)
    assert result.cost < result.first_cost
    assert "cost" in capfd.readouterr().err


def test_threads_share_a_formula(points):
    formula, found = ricci.formula(DECAY), []
    threads = [
        threading.Thread(target=lambda: found.extend(ricci.fit(formula, START, points).cost for _ in range(20)))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [found[0]] * 80


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data": {"x": [1, 2, 3], "y": [1, np.nan, np.inf]}}, r"the residual r\[1\] is nan at the start"),
        ({"params": {"a": 1, "k": -1e3, "c": 0}}, r"r\[0\] is inf"),
        ({"params": {"a": 1e200, "k": 1, "c": 0}}, "overflows"),
        ({"params": {"a": 1, "k": 1}}, "no value was given for 'c'"),
        ({"params": ricci.Params(START).freeze("a", "k", "c")}, "no unknowns"),
        ({"data": {"x": [], "y": []}}, "no residuals"),
        ({"data": {"x": [1, 2], "y": [1]}}, "disagree"),
        ({"bounds": {"k": (2, 3)}}, "k starts at 1.0, which is outside its bounds"),
        ({"bounds": {"k": (3, 2)}}, "leave it no value"),
        ({"bounds": {"K": (0, 2)}}, "Did you mean 'k'"),
        ({"bounds": {"k": 0}}, "pairs"),
        ({"bounds": {"k": ([0, 1], None)}}, "does not fit"),
        ({"residuals": "r[i] = 1e-200 * (a * k + c - x[i] * y[i])"}, "square underflows"),
        ({"loss": "l2"}, "one of linear, huber"),
        ({"loss_scale": 0}, "above 0"),
        ({"cost_tolerance": -1}, "positive"),
        ({"residuals": "r[i] = asin(a) + k * c * x[i] * y[i]"}, "derivative by a is not finite"),
    ],
)
def test_mistakes(changes, words):
    arguments = {"residuals": DECAY, "params": START, "data": {"x": [1.0, 2.0], "y": [1.0, 2.0]}} | changes
    with pytest.raises(ricci.ArgumentError, match=words):
        ricci.fit(**arguments | {"residuals": interpreted(arguments["residuals"])})


def test_the_routines_compile_for_a_gpu(tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("there is no CUDA compiler")
    folder = ROOT / "src" / "solve" / "kernels"
    files = [folder / "routine_prelude.cu", folder / "routine_common.h", *sorted(folder.glob("*_routines.h"))]
    # NVRTC has no headers, so the prelude defines integer types that nvcc's own would clash with.
    (tmp_path / "all.cu").write_text("namespace own {\n" + "".join(file.read_text() for file in files) + "}")
    subprocess.run(["nvcc", "-ptx", "-arch=sm_75", "-o", tmp_path / "all.ptx", tmp_path / "all.cu"], check=True)
    assert "reduce_band" in (tmp_path / "all.ptx").read_text()
