"""`ricci fit --each`."""

import json

import numpy as np
import pytest
import ricci
from scipy import optimize
from test_fit_each import RAGGED_SPOT, SPOT, TIGHT, spot, spots

X, Y, _ = spots(3)
WANTED = [optimize.curve_fit(spot, X, y, [1, 0, 1], **TIGHT) for y in Y]


@pytest.fixture
def fit(run):
    np.save("x.npy", X)
    np.save("y.npy", Y)
    common = ("x=x.npy", "y=y.npy", "--each", "s", "--start", "h=1,c=0,w=1", "--backend", "reference")
    return lambda *words, text=SPOT, **more: run("fit", text, *common, *words, **more)


def test_a_line_for_each_fit(fit):
    done = fit("--derived", "twice = 2 * w", "--bounds", "w=0:")
    titles, *lines = done.stdout.splitlines()
    assert titles == "s,h,h_stderr,c,c_stderr,w,w_stderr,twice,twice_stderr,cost,dof,iterations,converged"
    assert done.stderr.startswith("3 of 3 fits converged")
    for s, (line, (values, covariance)) in enumerate(
        zip(np.loadtxt(lines, delimiter=","), WANTED, strict=True)
    ):
        pairs = np.c_[values, covariance.diagonal() ** 0.5]
        cost = ((spot(X, *values) - Y[s]) ** 2).sum() / 2
        np.testing.assert_allclose(np.delete(line, -2), [s, *pairs.flat, *2 * pairs[2], cost, 20, 1], 1e-5)


def test_a_bad_curve_in_ragged_json(run):
    with open("x.json", "w") as x, open("y.json", "w") as y:
        json.dump([X.tolist(), [0.0], X.tolist()], x)
        json.dump([Y[0].tolist(), [1.0], Y[2].tolist()], y)
    words = (
        "x=x.json",
        "y=y.json",
        "--each",
        "s",
        "--start",
        "h=1,c=0,w=1",
        "--json",
        "--backend",
        "reference",
    )
    found = json.loads(run("fit", RAGGED_SPOT, *words, status=3).stdout)
    assert (
        found["converged"] == [True, False, True] and found["cost"][1] is None and "fewer" in found["reason"][1]
    )
    np.testing.assert_allclose(found["params"]["c"], [WANTED[0][0][1], 0, WANTED[2][0][1]], 1e-5)


def test_a_report_a_prediction_and_a_saved_result(fit):
    assert fit("--report").stdout.startswith("3 of 3 fits converged")
    name, *numbers = fit("--predict", "x=0.5").stdout.splitlines()[3].rsplit(",", 4)
    assert name == '"y[2,0]"' and float(numbers[0]) == pytest.approx(spot(0.5, *WANTED[2][0]))
    assert not fit("-o", "fitted.npz").stdout
    np.testing.assert_allclose(ricci.Params.load("fitted.npz")["h"], [values[0] for values, _ in WANTED])


def test_two_indices_from_a_column_major_start(run, rng):
    y = rng.normal(size=(2, 3, 5))
    np.save("y.npy", y)
    ricci.Params(m=np.zeros((2, 3)), order="F").save("start.npz")
    words = ("y=y.npy", "--each", "u,v", "--start", "start.npz", "--backend", "reference")
    lines = np.loadtxt(
        run("fit", "r[u,v,i] = m[u,v] - y[u,v,i]", *words).stdout.splitlines()[1:], delimiter=","
    )
    np.testing.assert_allclose(lines[:, :3], [[*at, y[at].mean()] for at in np.ndindex(2, 3)])


def test_mistakes(fit):
    assert "would share the block 'c'" in fit(text=SPOT.replace("c[s]", "c"), status=1).stderr
    assert "axis 1 of 'h'" in fit(text=SPOT.replace("h[s]", "sum[p](h[s,p])"), status=1).stderr
    assert "--plot draws one fit" in fit("--plot", status=2).stderr
