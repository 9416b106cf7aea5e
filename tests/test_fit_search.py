"""Where a search may end early, crawl or fall off a table: against SciPy, closed forms and published minima."""

import mgh
import numpy as np
import pytest
import ricci
import scipy.optimize
from mgh_problems import PROBLEMS
from support import assert_close
from test_ranks import in_threads

SOLVERS = ["qr", "cholesky", "matrix_free"]
POWELL = "p = x + 10*y; q = sqrt(5) * (z - w); r = (y - 2*z)^2; s = sqrt(10) * (x - w)^2"
LOOKUP = "r[i] = T[floor(u)] + (u - floor(u)) * (T[floor(u) + 1] - T[floor(u)]) - y[i]"
TABLE = np.arctan((np.arange(200) - 100) / 3)
CURVES = {
    "a / (1 + ((x[i] - c) / w)^2)": lambda u, a, w: a / (1 + (u / w) ** 2),
    "a * tanh((x[i] - c) / w)": lambda u, a, w: a * np.tanh(u / w),
    "a * sin(w * (x[i] - c))": lambda u, a, w: a * np.sin(w * u),
}


def interpreted(text, **options):
    return ricci.formula(text, **options).options(backend="reference")


def least_squares(residuals, start):
    return scipy.optimize.least_squares(residuals, start, "cs", xtol=1e-15, ftol=1e-15, gtol=None)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("offset", [1.7e9, 9_192_631_770.0, -1.7e12, 4e14])
@pytest.mark.parametrize("model", CURVES)
def test_an_offset_changes_nothing_but_the_last_digit(model, offset, solver, rng):
    x = offset + np.linspace(-5, 5, 101)
    curve, u = CURVES[model], x - offset
    for noise in (0.01, 0):
        y = curve(u - 0.3, 2, 0.8) + rng.normal(0, noise, 101)
        centre = least_squares(lambda p, y=y: curve(u - p[0], *p[1:]) - y, [0.3, 2, 0.8]).x[0] + offset
        want = least_squares(lambda p, y=y, c=centre - offset: curve(u - c, *p) - y, [2, 0.8])
        start = {"c": offset - 0.5, "a": 1, "w": 0.9}
        result = ricci.fit(interpreted(f"r[i] = {model} - y[i]"), start, {"x": x, "y": y}, solver=solver)
        assert result.converged and result.iterations < 30
        assert result.cost <= want.cost * (1 + 1e-6) + 1e-27


@pytest.mark.parametrize("tolerance", [None, 1e-6])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_a_line_at_nine_gigahertz(compiled, unit, tolerance, rng):
    centre, u = 9_192_631_770.0, np.linspace(-5, 5, 101)
    y = 2 / (1 + ((u - 0.3) / 0.8) ** 2) + rng.normal(0, 0.01, 101)
    want = least_squares(lambda p: 2 / (1 + ((u - p) / 0.8) ** 2) - y, [0.0])
    formula = compiled.formula("r[i] = a / (1 + ((x[i] - c) / w)^2) - y[i]")
    start = ricci.Params(c=(centre - 0.5) * unit, a=2, w=0.8 * unit).freeze("a", "w")
    result = ricci.fit(formula, start, {"x": (centre + u) * unit, "y": y}, step_tolerance=tolerance)
    assert result.converged
    assert result.params["c"] / unit - centre == pytest.approx(want.x[0], abs=1e-5)


@pytest.mark.parametrize(
    ("offset", "span", "solver"),
    [*((1.7e9, 10, solver) for solver in SOLVERS), (1.7e12, 1000, "qr"), (1.7e12, 1000, "cholesky")],
)
def test_a_line_over_unix_times(offset, span, solver, rng):
    t, z = offset + np.linspace(0, span, 100), rng.normal(size=100)
    y = 2 + 3 * (t - offset) / span + z + rng.normal(0, 0.01, 100)
    want = np.linalg.lstsq(np.c_[t - offset, np.ones(100), z], y)[1][0] / 2
    formula = interpreted("r[i] = a * t[i] + b + c * z[i] - y[i]")
    result = ricci.fit(formula, {"a": 1, "b": 0, "c": 0}, {"t": t, "z": z, "y": y}, solver=solver)
    assert (result.converged, result.cost) == (True, pytest.approx(want, rel=1e-3))


def test_an_unknown_that_came_from_afar_goes_all_the_way():
    formula = interpreted("coarse = 1e-3 * (t - 1.7e9); fine = (t - 1.7e9 - 0.1) / sqrt(1e-4 + (t - 1.7e9)^2)")
    want = least_squares(lambda d: np.r_[1e-3 * d, (d - 0.1) / np.sqrt(1e-4 + d**2)], [0.09]).x[0]
    result = ricci.fit(formula, {"t": 3e9})
    assert (result.converged, result.params["t"] - 1.7e9) == (True, pytest.approx(want, abs=1e-6))


@pytest.mark.parametrize("offset", [0, 1000, 1.7e9])
def test_a_peak_that_starts_far_too_low_stays_with_its_data(compiled, offset):
    u = np.linspace(-5, 5, 101)
    data = {"x": offset + u, "y": 2 * np.exp(-(((u - 0.3) / 0.8) ** 2)) + 1}
    formula = compiled.formula("r[i] = a * exp(-((x[i] - c) / w)^2) + b - y[i]")
    for place in (-0.7, -0.3, 0.9, 1.3):
        result = ricci.fit(formula, {"a": 0.1, "w": 1.5, "b": 0, "c": offset + place}, data)
        assert result.params["c"] - offset == pytest.approx(0.3, abs=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("text", "start", "want"),
    [
        (POWELL, {"x": 300, "y": -100, "z": 0, "w": 100}, [0, 0, 0, 0]),
        ("r = (x - 1.7e9)^2", {"x": 1.7e9 + 3}, [1.7e9]),
        ("r = exp(x) - 1 - x", {"x": 1}, [0]),
        ("r = x * x - 0.6 * x + 0.09", {"x": 1}, [0.3]),
        ("p = x^2 + y^2 - 2; q = x + y - 2", {"x": 3, "y": 0.5}, [1, 1]),
        ("r[i] = a * i + b^2 - 2.1 * i where i < 20", {"a": 1, "b": 1}, [2.1, 0]),
        ("r[i] = exp(-k * i / 6) + exp(-m * i / 6) - 2 * exp(-i / 6) where i < 20", {"k": 0.5, "m": 2}, [1, 1]),
    ],
)
def test_singular_roots_converge(text, start, want, solver):
    result = ricci.fit(interpreted(text), start, solver=solver)
    assert result.converged and result.iterations < 100, result.reason
    assert_close(result.params.flat, np.array(want, float), 1e-4, 1)


def test_powells_singular_function_reaches_zero(compiled):
    result = ricci.fit(compiled.formula(POWELL), {"x": 3, "y": -1, "z": 0, "w": 1})
    assert result.converged and result.cost < 1e-30


@pytest.mark.parametrize("number", [3, 10, 16, 22, 23, 24])
def test_problems_of_more_garbow_and_hillstrom(number):
    problem = PROBLEMS[number - 1]
    formula = interpreted(problem.formula, base=1)
    # From the last start, the third leads into a valley without end.
    for factor in (1, 10) if number == 3 else (1, 10, 100):
        outcome = mgh.with_ricci(problem, formula, factor)
        assert outcome.converged and outcome.evaluations < 600
        assert mgh.is_stationary(problem, outcome.point)
        assert mgh.is_solved(problem, outcome.point)


@pytest.mark.parametrize(("count", "solver"), [(4, "auto"), (60, "auto"), (300, "auto"), (300, "sparse_cg")])
def test_large_residuals_do_not_make_a_fit_crawl(compiled, count, solver):
    # All unknowns are equal at the minimum.
    want = least_squares(lambda x: np.r_[np.sqrt(1e-5 * count) * (x - 1), count * x**2 - 0.25], [1.0]).cost
    formula = compiled.formula("r[i] = sqrt(1e-5) * (x[i] - 1); s = sum[i](x[i]^2) - 0.25")
    result = ricci.fit(formula, {"x": 100.0 * np.arange(1, count + 1)}, solver=solver)
    assert result.converged and result.iterations < 150
    assert result.cost == pytest.approx(want, rel=1e-8)


@pytest.mark.parametrize(("number", "start"), [(3, [0, 100]), (5, [-100, 1.01])])
def test_a_valley_without_end_is_no_minimum(number, start):
    problem = PROBLEMS[number - 1]
    result = ricci.fit(interpreted(problem.formula, base=1), {"x": start}, problem.data)
    assert (result.converged, "valley" in result.reason) == (False, True)
    assert abs(result.params.flat).max() > 1e5


@pytest.mark.parametrize("solver", ["qr", "matrix_free"])
def test_a_trial_off_a_table_is_only_rejected(backend, solver):
    def fit(start, y):
        return ricci.fit(backend.formula(LOOKUP), {"u": start}, {"T": TABLE, "y": [y]}, solver=solver)

    for start in (130.5, 2.5):
        result = fit(start, 0.0)
        assert (result.converged, result.params["u"]) == (True, pytest.approx(100))
    beyond = fit(130.5, 2.0)
    assert (beyond.converged, beyond.params["u"]) == (False, pytest.approx(199))
    assert "table" in beyond.reason
    with pytest.raises(ricci.BoundsError, match="'T'"):
        fit(230.5, 0.0)


def test_a_trial_off_the_table_of_one_rank_is_rejected_by_all():
    def job(ranks):
        data = {"T": TABLE if ranks.rank else TABLE[:140], "y": [0.0]}
        return ricci.fit(interpreted(LOOKUP), {"u": 92.5}, data, comm=ranks).params["u"]

    assert in_threads(2, job) == [pytest.approx(100)] * 2
