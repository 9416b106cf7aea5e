"""`ricci fit` of models: sigma, missing data, counts, the report, predictions and their plot."""

import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from test_cli_plot import drawn
from test_fit_models import DECAY, by_scipy, counted, decay, measured
from test_fit_report import errors_from, slopes_at, table_of

T, Y, SIGMA = measured()
VALUES, COVARIANCE = by_scipy(T, Y, sigma=SIGMA)
ERRORS = COVARIANCE.diagonal() ** 0.5


@pytest.fixture
def fit(run):
    np.savetxt("points.csv", np.c_[T, Y, SIGMA], delimiter=",", header="t,y,Error (V)", comments="")
    common = ("--data", "points.csv", "--start", "a=1,k=1,c=0.5", "--backend", "reference")
    return lambda *words, text=DECAY, **more: run("fit", text, *common, *words, **more)


def rows_of(text):
    return {name: list(map(float, numbers)) for name, *numbers in list(csv.reader(text.splitlines()))[1:]}


@pytest.mark.parametrize("sigma", ["error", "y=error", "sigma.npy"])
def test_a_weighted_model_with_a_derived_quantity(fit, sigma):
    np.save("sigma.npy", SIGMA)
    done = fit("--sigma", sigma, "--derived", "twice = 2 * k")
    wanted = [*np.c_[VALUES, ERRORS], [2 * VALUES[1], 2 * ERRORS[1]]]
    np.testing.assert_allclose(list(rows_of(done.stdout).values()), wanted, 1e-5)
    assert "reduced chi-square" in done.stderr


@pytest.mark.parametrize("text", [DECAY, "r[i] = a * exp(-k * t[i]) + c - y[i]"])
def test_gaps_in_the_table(fit, text):
    with open("points.csv", "a") as table:
        table.write("1,,0.1\n2,NA,0.1\n#N/A,3,0.1\n3,1,\n")
    assert "line 42: column 2 is empty" in fit("--sigma", "error", text=text, status=1).stderr
    found = json.loads(
        fit("--sigma", "error", "--missing", "omit", "--json", "--plot", "f.svg", text=text).stdout
    )
    np.testing.assert_allclose(
        [list(found[key].values()) for key in ("params", "stderr")], [VALUES, ERRORS], 1e-5
    )
    chi_square = np.sum(((decay(T, *VALUES) - Y) / SIGMA) ** 2)
    assert (found["dof"], found["aic"]) == (37, pytest.approx(40 * np.log(chi_square / 40) + 6))
    assert drawn("f.svg")[1][1][0]


def test_counts(fit):
    t, y = counted()
    np.savetxt("points.csv", np.c_[t, y], header="t y")
    values = list(json.loads(fit("--loss", "poisson", "--json").stdout)["params"].values())
    np.testing.assert_allclose((1 - y / decay(t, *values)) @ slopes_at(t, *values), 0, atol=1e-6)


def test_the_report(fit):
    text = fit("--sigma", "error", "--report", "--level", "0.9", "--derived", "2 * k").stdout
    shown = np.array([table_of(text)[name] for name in "akc"], float).T
    np.testing.assert_allclose(shown, [VALUES, ERRORS, *stats.t.interval(0.9, 37, VALUES, ERRORS)], 1e-3)
    assert float(re.search(r"^value = (\S+) \+- ", text, re.MULTILINE)[1]) == pytest.approx(2 * VALUES[1])


def test_predictions(fit):
    np.save("grid.npy", grid := np.array([0.5, 6.0]))
    curve, errors = decay(grid, *VALUES), errors_from(slopes_at(grid, *VALUES), COVARIANCE)
    rows = rows_of(fit("--sigma", "error", "--predict", "t=grid.npy").stdout)
    wanted = np.c_[curve, errors, *stats.t.interval(0.95, 37, curve, errors)]
    np.testing.assert_allclose([rows["y[0]"], rows["y[1]"]], wanted, 1e-5)
    found = json.loads(fit("--sigma", "error", "--predict", "t=6", "--prediction=0.2", "--json").stdout)
    noise = 0.2 * found["reduced_chi_square"] ** 0.5
    assert found["prediction"]["y"]["stderr"] == [pytest.approx(np.hypot(errors[1], noise), 1e-5)]


@pytest.mark.parametrize("log", [False, True])
def test_the_plot_has_bars_and_a_band(fit, log):
    fit("--sigma", "error", "--plot", "fit.svg", *(("--log", "xy") if log else ()))
    labels, [(_, data), (_, line), _] = drawn("fit.svg")
    scale, back, shown = (np.log, np.exp, T > 0) if log else (np.asarray, np.asarray, T >= 0)
    to_t, to_y = (np.poly1d(np.polyfit(data[:, i], scale(values[shown]), 1)) for i, values in enumerate((T, Y)))
    assert {"t", "y", "(data - fit) / sigma"} <= labels and (not log or {"0.2", "0.5", "1", "2"} <= labels)
    np.testing.assert_allclose(back(to_y(line[:, 1])), decay(back(to_t(line[:, 0])), *VALUES), atol=0.005)
    root = ElementTree.parse("fit.svg").getroot()
    tops = np.array(re.findall(r"V([\d.]+)", root.find(".//{*}path[@class='bars']").get("d")), float)
    np.testing.assert_allclose(back(to_y(tops)), (Y + SIGMA)[shown], atol=0.005)
    band = np.array([point.split(",") for point in root.find(".//{*}polygon").get("points").split()], float)[
        :400
    ]
    t = back(to_t(band[:, 0]))
    low = decay(t, *VALUES) - stats.t.ppf(0.975, 37) * errors_from(slopes_at(t, *VALUES), COVARIANCE)
    np.testing.assert_allclose(back(to_y(band[:, 1])), low, atol=0.005)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("--sigma", "0"), 1, "sigma is 0, but it must be positive"),
        (("--sigma", "errors"), 1, "has no column 'errors'"),
        (("--sigma", "z=1"), 1, "--sigma names 'z', which is no output"),
        (("--missing", "drop"), 2, "--missing takes omit or raise"),
        (("--level", "95"), 2, "--level takes a number between 0 and 1"),
        (("--log", "z"), 2, "--log takes x, y or xy"),
        (("--prediction",), 2, "--prediction needs --predict"),
        (("--sigma", "error", "--predict", "t=1", "--prediction"), 1, "with --prediction=SIGMA"),
        (("--predict", "k=1"), 1, "'k' is fitted"),
        (("--derived", "1 / q"), 1, "no input 'q'"),
        (("--axes", "t,t"), 1, "the model's first observations are 'y'"),
    ],
)
def test_mistakes(fit, words, status, message):
    assert message in fit(*words, status=status).stderr
    assert [path.name for path in Path().iterdir()] == ["points.csv"]
