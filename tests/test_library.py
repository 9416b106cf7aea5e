"""The library of formulas, against SciPy and closed forms."""

import numpy as np
import pytest
import ricci
import torch
from ricci._distances import METRICS
from scipy.spatial import distance
from scipy.special import softmax
from support import assert_close, pair_distances

W = np.r_[0, np.linspace(0.5, 2, 19)]
VARIANTS = [(metric, {}) for metric in METRICS] + [
    (metric, {"w": W}) for metric in METRICS if "w" in METRICS[metric]
]
VARIANTS += [("minkowski", {"p": p}) for p in (0.5, 1, 3, np.inf)] + [("minkowski", {"p": 2.5, "w": W})]
VARIANTS += [("seuclidean", {"V": W + 1}), ("mahalanobis", {"VI": np.diag(W) + 0.1})]


@pytest.mark.parametrize(("metric", "arguments"), VARIANTS, ids=[f"{m} {' '.join(a)}" for m, a in VARIANTS])
def test_cdist_equals_scipy(compiled, rng, metric, arguments):
    a, b = (rng.integers(0, 5, (n, 20)) * rng.choice([1, 1.5], (n, 20)) for n in (37, 21))
    a, b = (a, b) if metric == "jensenshannon" else (a - 1, b - 1)
    b[0] = a[0]

    def on_device(value):
        return torch.tensor(value, device=compiled.name) if isinstance(value, np.ndarray) else value

    got = ricci.cdist(
        on_device(a), on_device(b), metric, **{name: on_device(v) for name, v in arguments.items()}
    )
    want = distance.cdist(a, b, metric, **arguments)
    assert_close(got.cpu(), want, 1e-12, want + 0.01)


def test_knn(compiled, rng):
    a, b = rng.normal(size=(50, 5)), rng.normal(size=(400, 5))
    for metric in ("euclidean", "cityblock", "cosine"):
        found, rows = ricci.knn(*(torch.tensor(x, device=compiled.name) for x in (a, b)), 4, metric)
        want = distance.cdist(a, b, metric)
        assert np.array_equal(rows.cpu(), np.argsort(want, 1)[:, :4])
        assert_close(found.cpu(), np.sort(want, 1)[:, :4])


def test_unknown_metrics_and_arguments():
    with pytest.raises(ricci.ArgumentError, match="Did you mean 'euclidean'"):
        ricci.cdist([[1.0]], [[1.0]], "euclidian")
    with pytest.raises(ricci.ArgumentError, match="takes no argument 'p'"):
        ricci.cdist([[1.0]], [[1.0]], "cosine", p=2)


@pytest.mark.parametrize("base", [0, 1])
def test_kernels_and_chamfer(backend, rng, base):
    a, b = rng.normal(size=(5, 3)), rng.normal(size=(7, 3))
    r = pair_distances(a, b) / 2
    expected = {
        "gaussian(a, b, 2)": np.exp(-(r**2) / 2),
        "laplacian(a, b, 2)": np.exp(-r),
        "matern32(a, b, 2)": (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        "matern52(a, b, 2)": (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
        "chamfer(a, b)": 4 * ((r**2).min(0).mean() + (r**2).min(1).mean()),
        "pooled_variance(a, b)": np.vstack([a, b]).var(0, ddof=1),
    }
    text = "use gaussian, laplacian, matern, chamfer, seuclidean\n" + "\n".join(
        f"y{n} = {call}" for n, call in enumerate(expected)
    )
    for got, want in zip(backend.formula(text, base=base)(a, b), expected.values(), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("name", ricci.library())
def test_each_library_file_is_a_formula(name):
    formula = ricci.formula(ricci.library()[name])
    assert formula.inputs
    assert formula.outputs


def hard_rows(rng, kind, columns):
    x = rng.normal(size=(2, 20, columns))
    if kind == "near":
        x[1] = x[0] * (1 + 3e-4 * x[1])
    elif kind == "correlated":
        x[..., 2] = x[..., 0] + x[..., 1] + 1e-4 * x[..., 2]
    return ({"tiny": 1e-30 * x, "huge": 1e30 * x, "offset": x + 1e3}.get(kind, x)).astype("float32")


# Float32 does not hold the squares of huge and tiny distances.
HARD_VARIANTS = [(metric, {}, 4) for metric in METRICS if metric not in ("minkowski", "sqeuclidean", "hamming")]
HARD_VARIANTS += [("minkowski", {"p": 9}, 4), ("cosine", {}, 20)]
HARD_VARIANTS += [(metric, {"w": np.float32([2, 0, 0.3, 1])}, 4) for metric in ("euclidean", "cosine")]
HARD_VARIANTS += [
    ("mahalanobis", {"VI": np.float32(np.outer(v, v) + extra * np.eye(4))}, 4)
    for v, extra in [([1024, 1024, -1024, 0], 1), ([1, 1, -1, 0], 0)]
]


@pytest.mark.parametrize(
    ("metric", "arguments", "columns"), HARD_VARIANTS, ids=lambda x: " ".join(x) if isinstance(x, dict) else x
)
def test_float32_distances_keep_their_digits(compiled, rng, metric, arguments, columns):
    on_device = {
        name: torch.tensor(v, device=compiled.name) if name != "p" else v for name, v in arguments.items()
    }
    for kind in ("near", "correlated", "tiny", "huge", "offset"):
        a, b = hard_rows(rng, kind, columns)
        a, b = (abs(a), abs(b)) if metric == "jensenshannon" else (a, b)
        got = ricci.cdist(*(torch.tensor(x, device=compiled.name) for x in (a, b)), metric, **on_device).cpu()
        want = distance.cdist(a.astype(float), b.astype(float), metric, **arguments)
        assert got.dtype == torch.float32
        # SciPy's own cosine is off by some 1e-16.
        assert_close(got, want, 1e-5, want + (1e-10 if metric in ("cosine", "correlation") else 0))


def test_neighbours_among_huge_points(rng):
    a, b = hard_rows(rng, "huge", 4)
    found, rows = ricci.knn(a, b, 3)
    assert np.array_equal(rows, np.argsort(pair_distances(a, b))[:, :3])
    assert_close(found, np.sort(pair_distances(a, b))[:, :3], 1e-5)


def test_one_huge_row_costs_the_others_no_digits(rng):
    a, b = hard_rows(rng, "near", 4)
    b[0] = 3e38
    assert_close(ricci.cdist(a, b)[:, 1:], pair_distances(a, b)[:, 1:], 1e-5)


def test_shares_that_have_almost_underflowed():
    p = softmax([[0, -103.3, -5], [0, -200, -4]], axis=1).astype("float32")
    assert_close(
        ricci.cdist(p, p, "jensenshannon"), distance.cdist(*[p.astype(float)] * 2, "jensenshannon"), 1e-5
    )


def test_float32_gradients_pass_through_the_parts(rng):
    a, b, step = rng.uniform(0.5, 2, (3, 20, 4)).astype("float32").astype(float)
    x = torch.tensor(a, dtype=torch.float32, requires_grad=True)
    ricci.cdist(x, torch.tensor(b).float(), "cosine").sum().backward()
    above, below = (distance.cdist(a + h * step, b, "cosine").sum() for h in (1e-6, -1e-6))
    assert_close(
        (x.grad.numpy() * step).sum(), (above - below) / 2e-6, 1e-5, np.abs(x.grad.numpy() * step).sum()
    )


def test_singular_covariances_and_negative_weights_are_refused(rng):
    for x in [rng.multinomial(12, [0.25] * 4, size=40) for _ in range(5)] + [
        rng.random((40, 4)) * [1, 1, 0, 1] + 0.1
    ]:
        with pytest.raises(ricci.ArgumentError, match="singular"):
            ricci.cdist(x[:20], x[20:], "mahalanobis")
    with pytest.raises(ricci.ArgumentError, match="negative weight"):
        ricci.cdist([[0.0, 1]], [[1.0, 3]], "cityblock", w=[1, -1])
    with pytest.raises(ricci.ArgumentError, match="negative variance"):
        ricci.knn([[0.0, 1]], [[1.0, 3]], 1, "seuclidean", V=[1, -1])


def test_kernels_at_any_scale(compiled, rng):
    kernels = compiled.formula(
        "use gaussian, laplacian, matern\n"
        "K1 = gaussian(a, b, s); K2 = laplacian(a, b, s); K3 = matern32(a, b, s); K4 = matern52(a, b, s)"
    )
    for kind, scale in [("tiny", 1e-30), ("huge", 1e30), ("near", 0.1), ("huge", 1.0)]:
        a, b = hard_rows(rng, kind, 4)
        r = pair_distances(a, b) / scale
        z3, z5 = 3**0.5 * r, 5**0.5 * r
        wanted = np.exp(-(r**2) / 2), np.exp(-r), (1 + z3) * np.exp(-z3), (1 + z5 + z5**2 / 3) * np.exp(-z5)
        for got, want in zip(kernels(a, b, scale), wanted, strict=True):
            assert_close(got, want, 1e-5, want + 1e-3)


@pytest.mark.parametrize("r", [0, 1e-12, 1e-3, 0.01, 1])
def test_the_curvature_of_matern_kernels(backend, r):
    z3, z5 = 3**0.5 * r, 5**0.5 * r
    curvatures = {"matern32": 3 * (z3 - 1) * np.exp(-z3), "matern52": 5 / 3 * (z5**2 - z5 - 1) * np.exp(-z5)}
    for name, want in curvatures.items():
        total = backend.formula(f"use matern\nK = {name}(a, b, 1)\ny = sum[i,j](K[i,j])")
        assert_close(total.grad("a").jvp("a")([[r, 1.0]], [[0.0, 1]], [[1.0, 0]])[0, 0], want, 1e-9)
