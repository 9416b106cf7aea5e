"""`ricci fit --plot`."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

T = np.array([3.0, 0, 1, 4, 2])
V = np.array([10.5, 1, 2.5, 16, 4.5])
W = np.array([1.0, 2, 1, 3, 5])


@pytest.fixture
def fit(run):
    np.savetxt("points.csv", np.c_[T, V, W], delimiter=",", header="t,v,w", comments="")
    return lambda text, *words, **more: run(
        "fit", text, "--data", "points.csv", "--start", "a=1,b=1", *words, **more
    )


def drawn(path):
    """The labels, and for each series whether it is a line and its points in pixels."""
    root = ElementTree.parse(path).getroot()
    paths = [item.get("d") for item in root.iterfind(".//{*}path[@fill='none']")]
    series = [("L" in d, np.array(re.findall(r"[ML](\S+) ([\d.]+)", d), float)) for d in paths]
    return {item.text for item in root.iterfind(".//{*}text")}, series


@pytest.mark.parametrize(
    ("text", "words", "curve"),
    [
        ("r[i] = a * t[i]^2 + b - v[i]", (), lambda t: np.polyval(np.polyfit(T**2, V, 1), t**2)),
        ("r[i] = (v[i] - a * t[i] - b) * w[i]", (), lambda t: np.polyval(np.polyfit(T, V, 1, w=W), t)),
        (
            "r[i] = a * t[i] + b - log(v[i])",
            ("--axes", "t,v"),
            lambda t: np.exp(np.polyval(np.polyfit(T, np.log(V), 1), t)),
        ),
    ],
)
def test_the_curve_is_the_fitted_model(fit, text, words, curve):
    fit(text, "--plot", "fit.svg", *words)
    labels, [(_, data), (is_line, line), (_, residuals)] = drawn("fit.svg")
    assert {"t", "v", "r"} <= labels
    assert (is_line, len(residuals)) == (True, len(T))
    to_t, to_v = np.polyfit(data[:, 0], T, 1), np.polyfit(data[:, 1], V, 1)
    np.testing.assert_allclose(np.polyval(to_v, data[:, 1]), V, atol=0.01)
    np.testing.assert_allclose(np.polyval(to_v, line[:, 1]), curve(np.polyval(to_t, line[:, 0])), atol=0.03)


@pytest.mark.parametrize("term", ["a * t[i] + b * w[i]", "a * (t[i] - mean[j](t[j])) + b"])
def test_a_model_of_more_than_its_abscissa_is_shown_at_the_points(fit, term):
    fit(f"r[i] = v[i] - ({term})", "--plot=fit.svg")
    _, [(_, data), (is_line, fitted), (_, residuals)] = drawn("fit.svg")
    assert not is_line
    assert np.corrcoef(data[:, 1] - fitted[:, 1], residuals[:, 1])[0, 1] > 0.999


def test_without_an_ordinate_only_the_residuals_are_drawn(fit):
    fit("r[i,j] = a * t[i] + b - v[j]", "--plot", "fit.svg")
    labels, [(_, residuals)] = drawn("fit.svg")
    assert ("position" in labels, len(residuals)) == (True, len(T) ** 2)


def test_without_a_file_the_plot_is_text_beside_the_result(fit):
    done = fit("r[i] = v[i] - a * t[i] - b * c", "--plot", "c=1")
    assert done.stdout.startswith("name,value")
    assert sum(line.partition("|")[2].count("o") for line in done.stderr.splitlines()) == 2 * len(T)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (("--plot", "fit.png"), 2, "an .svg file"),
        (("--axes", "t"), 2, "two names"),
        (("--axes", "t,a"), 1, "--axes names 'a'"),
        (("--plot", "nowhere/fit.svg"), 1, "cannot write"),
    ],
)
def test_a_plot_that_fails_loses_no_result(fit, words, status, message):
    done = fit("r[i] = v[i] - a * t[i] - b", *words, status=status)
    assert message in done.stderr
    assert done.stdout.startswith("name,value") == (status == 1)
    assert [path.name for path in Path().iterdir()] == ["points.csv"]


def test_a_plot_is_saved_as_other_files_are(fit):
    target = Path("y" * 251 + ".svg")
    target.write_text("earlier")
    target.chmod(0o640)
    Path("link.svg").symlink_to(target)
    Path("full.svg").symlink_to("/dev/full")
    fit("r[i] = v[i] - a * t[i] - b", "--plot", "link.svg")
    assert Path("link.svg").is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert {"t", "v", "r"} <= drawn(target)[0]
    assert "No space left" in fit("r[i] = v[i] - a * t[i] - b", "--plot", "full.svg", status=1).stderr
