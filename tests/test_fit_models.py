"""Models written with ~: observations, sigma, missing data and counts."""

import pickle

import numpy as np
import pytest
import ricci
from scipy import optimize, special

DECAY = "y[i] ~ a * exp(-k * t[i]) + c"
START = {"a": 1, "k": 1, "c": 0.5}


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def interpreted(text, **options):
    return ricci.formula(text, **options).options(backend="reference")


def measured(count=40):
    rng = np.random.default_rng(1)
    t, sigma = np.linspace(0, 4, count), rng.uniform(0.02, 0.2, count)
    return t, decay(t, 3, 1.5, 0.4) + rng.normal(0, sigma), sigma


def by_scipy(t, y, **options):
    return optimize.curve_fit(decay, t, y, [1, 1, 0.5], xtol=1e-14, ftol=1e-14, **options)


def counted(height=6.0):
    t = np.linspace(0, 4, 60)
    return t, np.random.default_rng(2).poisson(decay(t, height, 1.5, 0.3))


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("kind", ["none", "number", "array"])
def test_weighted_fits_agree_with_scipy(kind, absolute):
    t, y, errors = measured()
    sigma = {"none": None, "number": 0.1, "array": errors}[kind]
    r = ricci.fit(interpreted(DECAY), START, {"t": t, "y": y}, sigma=sigma, absolute_sigma=absolute)
    full = np.broadcast_to(1.0 if sigma is None else sigma, t.shape)
    values, covariance = by_scipy(t, y, sigma=full, absolute_sigma=absolute)
    np.testing.assert_allclose(r.params.flat, values, 1e-6)
    np.testing.assert_allclose(r.covariance(), covariance, 1e-4)
    np.testing.assert_allclose(r.residuals, (decay(t, *r.params.flat) - y) / full, atol=1e-12)
    assert r.dof == 37


@pytest.mark.parametrize("solver", ["qr", "sparse_cholesky", "matrix_free"])
def test_what_is_missing_is_left_out(backend, solver):
    t, y, sigma = measured()
    t[3], y[[7, 8]], sigma[[8, 20]] = np.nan, np.nan, [0, np.nan]
    kept = ~np.isnan(t + y + sigma)
    if solver == "sparse_cholesky" and backend.name == "cuda":
        pytest.skip("sparse factors are only on the CPU")
    model = backend.formula(DECAY)
    r = ricci.fit(model, START, {"t": t, "y": y}, sigma=sigma, missing="omit", solver=solver)
    values, covariance = by_scipy(t[kept], y[kept], sigma=sigma[kept])
    assert r.dof == 36 - 3
    assert not r.residuals[~kept].any()
    np.testing.assert_allclose(r.params.flat, values, 1e-5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(r)).covariance(), covariance, 1e-4)


@pytest.mark.parametrize("base", [0, 1])
def test_a_plain_formula_leaves_out_the_rows_of_its_data(base):
    rng = np.random.default_rng(3)
    x, y, sigma = rng.random((12, 2)), rng.random(13), rng.uniform(1, 2, 12)
    x[4, 1] = y[9] = np.nan
    f = interpreted("u[i] = sum[k](x[i,k] * w[k]); r[i] = u[i] - (y[i+1] - y[i])", base=base)
    r = ricci.fit(f, {"w": np.zeros(2)}, {"x": x, "y": y}, sigma=sigma, missing="omit")
    kept = ~np.isin(np.arange(12), [4, 8, 9])
    expected = np.linalg.lstsq((x / sigma[:, None])[kept], (np.diff(y) / sigma)[kept])[0]
    np.testing.assert_allclose(r.params["w"], expected, 1e-9)
    assert r.dof == 7


def test_a_start_that_gives_nan_is_not_taken_for_missing_data():
    t, y, _ = measured()
    with pytest.raises(ricci.ArgumentError, match=r"residual y\[0\] is nan at the start"):
        ricci.fit(interpreted("y[i] ~ log(t[i] - c)"), {"c": 1}, {"t": t, "y": y}, missing="omit")
    with pytest.raises(ricci.ArgumentError, match="all data are missing"):
        ricci.fit(interpreted(DECAY), START, {"t": t, "y": y * np.nan}, missing="omit")


def test_ragged_observations(backend):
    rng = np.random.default_rng(4)
    t = [rng.random(n) for n in (5, 0, 9, 3)]
    y, sigma = [2 * row + rng.normal(0, 0.1, len(row)) for row in t], [rng.uniform(1, 2, len(row)) for row in t]
    y[2][4] = np.nan
    model = backend.formula("y[s,i] ~ a * t[s,i]")
    r = ricci.fit(model, {"a": 0}, {"t": t, "y": y}, sigma=sigma, missing="omit")
    ts, ys, ws = (np.delete(np.concatenate(rows), 9) for rows in (t, y, sigma))
    assert r.params["a"] == pytest.approx(np.sum(ts * ys / ws**2) / np.sum(ts**2 / ws**2), 1e-10)
    assert r.dof == 15
    sigma[3][1] = -2
    with pytest.raises(ricci.ArgumentError, match=r"sigma\[3,1\] is -2, but it must be positive"):
        ricci.fit(model, {"a": 0}, {"t": t, "y": y}, sigma=sigma, missing="omit")


def test_counts_give_the_maximum_of_the_likelihood_and_fishers_errors(backend):
    t, y = counted()
    assert (y == 0).sum() > 20
    r = ricci.fit(backend.formula(DECAY), START, {"t": t, "y": y}, loss="poisson")
    a, k, _ = r.params.flat
    m, slopes = decay(t, *r.params.flat), np.stack([np.exp(-k * t), -a * t * np.exp(-k * t), t * 0 + 1])
    assert r.converged
    np.testing.assert_allclose(slopes @ (1 - y / m), 0, atol=1e-6)
    assert r.cost == pytest.approx(special.kl_div(y, m).sum(), 1e-12)
    np.testing.assert_allclose(r.covariance(), np.linalg.inv(slopes / m @ slopes.T), 1e-7)


def test_the_deviance_keeps_its_digits_and_its_slope_near_the_count():
    mpmath = pytest.importorskip("mpmath")
    mpmath.mp.dps = 60
    ratios = [0, 1e-13, -1e-9, 1e-4, 0.05, -0.18, -0.19, 0.22, 0.23, 3, -0.999]
    m, y = np.array([7 * (1 + ratio) for ratio in ratios] + [2.5]), np.array([7] * len(ratios) + [0])

    def root(m, y):
        return mpmath.sign(m - y) * mpmath.sqrt(2 * (m - y + (y * mpmath.log(y / m) if y else 0)))

    exact = [root(mpmath.mpf(a), int(b)) for a, b in zip(m, y, strict=True)]
    slopes = [(1 - int(b) / mpmath.mpf(a)) / r if r else 7**-0.5 for a, b, r in zip(m, y, exact, strict=True)]
    p = ricci.Params(m=m)
    f, _ = ricci._comparison.compare(interpreted("y[i] ~ m[i]"), p, {"y": y}, None, "raise", True)
    np.testing.assert_allclose(f(p, y=y), np.array(exact, float), 2e-14)
    np.testing.assert_allclose(f.jacobian(p, y=y).diagonal(), np.array(slopes, float), 5e-14)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (("sigma", 0.0), {}, r"sigma\[5\] is 0, but it must be positive and finite"),
        (("sigma", -1.0), {"missing": "omit"}, r"sigma\[5\] is -1, but"),
        (("sigma", np.nan), {}, r"sigma\[5\] is NaN: .*'missing' to 'omit'"),
        (("y", np.nan), {}, r"y\[5\] is NaN: .*'missing' to 'omit'"),
        (("t", np.nan), {}, r"t\[5\] is NaN"),
        (("y", np.inf), {"missing": "omit"}, r"y\[5\] is inf, but observations must be finite"),
        (("y", -1.0), {"sigma": None, "loss": "poisson"}, r"y\[5\] is -1, but a count cannot be negative"),
        (("y", 1.0), {"sigma": -0.5}, "sigma is -0.5, but"),
        (("y", 1.0), {"sigma": np.nan, "missing": "omit"}, "sigma is nan, but"),
        (("y", 1.0), {"loss": "poisson"}, "Poisson's loss takes no sigma"),
        (("y", 1.0), {"sigma": np.ones((40, 2))}, "sigma has 2 axes, but 'y' has 1"),
        (("y", 1.0), {"sigma": np.ones(39)}, "y_sigma"),
        (("y", 1.0), {"sigma": "errors"}, "there is no column 'errors'"),
        (("y", 1.0), {"missing": "drop"}, "missing must be one of raise, omit"),
    ],
)
def test_bad_data_are_named(change, options, message):
    t, y, sigma = measured()
    data = {"t": t, "y": np.abs(y), "sigma": sigma}
    data[change[0]][5] = change[1]
    with pytest.raises(ricci.ArgumentError, match=message):
        ricci.fit(interpreted(DECAY), START, data, **{"sigma": "sigma"} | options)


def test_poissons_loss_needs_a_model_that_predicts_counts():
    t, y = counted()
    with pytest.raises(ricci.ArgumentError, match="write a model"):
        ricci.fit(interpreted("r[i] = a * t[i] - y[i]"), {"a": 1}, {"t": t, "y": y}, loss="poisson")
    with pytest.raises(ricci.ArgumentError, match="the prediction must be positive"):
        ricci.fit(interpreted(DECAY), START | {"c": -1}, {"t": t, "y": y}, loss="poisson")


@pytest.mark.parametrize("kind", ["pandas", "nullable", "arrow", "structured", "masked"])
def test_tables_as_data(kind):
    t, y, sigma = measured()
    y[6] = np.nan
    table = columns = {"t": t, "y": y, "error": sigma, "unused": t}
    if kind in ("pandas", "nullable"):
        table = pytest.importorskip("pandas").DataFrame(columns | {"k": "a name"}, index=np.arange(40)[::-1])
        table = table.convert_dtypes() if kind == "nullable" else table
    elif kind == "arrow":
        arrow = pytest.importorskip("pyarrow")
        table = arrow.table(columns | {"y": arrow.array(y, from_pandas=True)})
    elif kind == "structured":
        table = np.rec.fromarrays(list(columns.values()), names=list(columns))
    else:
        table = columns | {"y": np.ma.masked_array(np.nan_to_num(y), np.isnan(y))}
    r = ricci.fit(interpreted(DECAY), START, table, sigma="error", missing="omit")
    values, _ = by_scipy(np.delete(t, 6), np.delete(y, 6), sigma=np.delete(sigma, 6))
    np.testing.assert_allclose(r.params.flat, values, 1e-6)
    with pytest.raises(ricci.ArgumentError, match="no value was given for 'x'; the data have t, y, error"):
        ricci.fit(interpreted("y[i] ~ a * x[i]"), {"a": 1}, table)


def test_several_outputs_and_a_prior():
    t, y, sigma = measured()
    model = interpreted("y[i] ~ a * t[i]; z[i] ~ 2 * y[i]; prior = a - 1")
    r = ricci.fit(model, {"a": 0}, {"t": t, "y": y, "z": t}, sigma={"y": sigma, "prior": 0.01})
    design, wanted = np.r_[t / sigma, 2 * t, 100], np.r_[y / sigma, t, 100]
    assert r.params["a"] == pytest.approx(design @ wanted / (design @ design), 1e-10)
    assert r.residuals._fields == ("y", "z", "prior")


@pytest.mark.parametrize(
    "text",
    [
        "max[i] ~ a * max(x[i], -9) + 0 * max[j](x[j])",
        "y_model[y] = x[y]; y_sigma = 0; y[y_residual] ~ a * y_model[y_residual] + y_sigma # a remark",
        "def f(u) -> y { y[i] = a * u[i] }; v = f(x); y[y] ~ v[y]",
        "scan t { g[t] = x[t] + 0 * h[t-1]; h[t] = g[t] }; y[t] ~ a * g[t]",
    ],
)
def test_the_names_of_a_model_are_free(text):
    model, x = interpreted(text), np.arange(5.0)
    name = "max" if text.startswith("max") else "y"
    r = ricci.fit(model, {"a": 0}, {"x": x, name: 3 * x}, sigma=2, missing="omit")
    assert r.params["a"] == pytest.approx(3)
    assert r.dof == 4
