"""The commands minimize, einsum, pdist and neighbors."""

import json
from pathlib import Path

import numpy as np
import pytest
import ricci
from scipy.spatial import cKDTree, distance

NORMAL = ("minimize", "nll = sum[i](log(s) + ((y[i] - m) / s)^2 / 2)", "--start", "m=0,s=1", "--data", "y.csv")
INTERPRETED = ("--backend", "reference")


@pytest.fixture
def y(run, rng):
    y = rng.normal(3, 0.5, 50)
    np.savetxt("y.csv", y, header="y", comments="")
    return y


@pytest.mark.parametrize("method", ["newton", "lbfgs"])
def test_a_likelihood(run, y, method):
    found = json.loads(run(*NORMAL, "--json", "--method", method).stdout)
    assert found["converged"] and found["method"] == method
    assert found["value"] == pytest.approx(50 * np.log(y.std()) + 25)
    np.testing.assert_allclose(list(found["params"].values()), [y.mean(), y.std()])
    np.testing.assert_allclose(list(found["stderr"].values()), y.std() / np.sqrt([50, 100]))


def test_bounds_files_and_the_exit_status(run, y):
    assert run(*NORMAL, *INTERPRETED, "--bounds", "m=:2").stdout.startswith("name,value,stderr\nm,2,0\n")
    stopped = run(*NORMAL, *INTERPRETED, "--max-iterations", 1, "-o", "p.npz", status=3)
    assert "did not converge" in stopped.stderr and list(ricci.Params.load("p.npz")) == ["m", "s"]
    assert "newton or lbfgs" in run(*NORMAL, *INTERPRETED, "--method", "bfgs", status=2).stderr
    assert "belongs to the command fit" in run(*NORMAL, "--solver", "qr", status=2).stderr
    assert (
        "one number" in run("minimize", "r[i] = y[i] - m", "--start", "m=0", "--data", "y.csv", status=1).stderr
    )


def test_einsum(run, rng):
    a, v = rng.random((2, 3, 4)), rng.random(4)
    np.save("a.npy", a)
    np.savetxt("v.csv", v)
    run("einsum", "...k,k,->...", "a.npy", "v.csv", 2.5, "-o", "c.npy", *INTERPRETED)
    np.testing.assert_allclose(np.load("c.npy"), 2.5 * a @ v)
    assert "for 1 operand, but 2" in run("einsum", "k", "v.csv", "a.npy", status=1).stderr
    Path("rows.json").write_text("[[1], [2, 3]]")
    assert "is ragged" in run("einsum", "st->s", "rows.json", status=1).stderr


def test_pdist(run, rng):
    x = rng.random((9, 3))
    np.save("x.npy", x)
    found = np.loadtxt(run("pdist", "minkowski", "x=x.npy", "p=3", *INTERPRETED).stdout.splitlines())
    np.testing.assert_allclose(found, distance.pdist(x, "minkowski", p=3))
    run("pdist", "cityblock", "x=x.npy", "-o", "d.npy")
    np.testing.assert_allclose(np.load("d.npy"), distance.pdist(x, "cityblock"))
    assert "no value was given for 'p'" in run("pdist", "minkowski", "x=x.npy", status=1).stderr
    for name in ("lstm", "chamfer", "nothing"):
        assert "no metric" in run("pdist", name, "x=x.npy", status=1).stderr


def test_neighbors(run, rng):
    x, y = rng.random((2, 30, 2))
    np.save("x.npy", x)
    np.savetxt("y.csv", y)

    def lists(*words):
        return list(map(json.loads, run("neighbors", "x=x.npy", "radius=0.2", *words).stdout.splitlines()))

    assert lists() == list(cKDTree(x).query_ball_point(x, 0.2))
    periodic = cKDTree(y, boxsize=1).query_ball_point(x, 0.2)
    assert lists("y=y.csv", "box=1", "--base", 1) == [[j + 1 for j in row] for row in periodic]
    assert "no value was given for 'radius'" in run("neighbors", "x=x.npy", status=1).stderr
