"""Schedules that pass over all pairs once for several reducers, against NumPy in float64."""

import numpy as np
import pytest
import ricci
from scipy import special
from support import HARD, Backend, assert_close, hard_points

SQUARES = "sum[k]((a[i,k] - b[j,k])^2)"
KERNEL_SUM = f"y[i] = sum[j](exp(-{SQUARES} / s) * w[j])"
ATTENTION = "y[i,c] = sum[j](exp(sum[k](a[i,k] * b[j,k]) / s) * v[j,c])"


def check_kernel_sum(backend, a, b, s, w, g):
    apart = a[:, None].astype(float) - b
    exponents = (apart**2).sum(2) / float(s)
    kernel = np.exp(-exponents)
    # An exponential multiplies the error of its argument, and underflows.
    size = kernel * np.maximum(1, exponents / 8) + 1e-32
    slopes = (-2 / float(s) * g[:, None] * w)[:, :, None] * apart
    formula = backend.formula(KERNEL_SUM)
    results = [formula(a, b, s, w), *formula.vjp("a", "b", "w")(a, b, s, w, g)]
    expected = [("ij,j->i", w), ("ij,ijk->ik", slopes), ("ij,ijk->jk", -slopes), ("ij,i->j", g)]
    tolerance = 1e-5 if a.dtype == "float32" else 1e-13
    for got, (axes, factor) in zip(results, expected, strict=True):
        assert_close(
            got, np.einsum(axes, kernel, factor), tolerance, np.einsum(axes, size, abs(factor)) + 1e-30
        )


@pytest.mark.parametrize(
    ("batch", "n", "m", "k"), [((3,), 257, 700, 35), ((2, 3), 400, 259, 3), ((70,), 256, 300, 2)], ids=str
)
def test_a_batch_of_sweeps(rng, batch, n, m, k):
    at = ",".join("pq"[: len(batch)])
    formula = ricci.formula(
        f"y[{at},i] = sum[j](exp(-sum[k]((a[{at},i,k] - b[{at},j,k])^2) / s[p]) * w[{at},j])"
    )
    a, b, w, g = (rng.normal(size=batch + size) for size in ((n, k), (m, k), (m,), (n,)))
    s = k + rng.random(batch[0])
    gradient = formula.vjp("a", "b", "w").options(workspace_limit=1 << 23)
    assert ", for p <" in gradient.explain(a, b, s, w, g).split("two-sided sweep")[1].splitlines()[0]
    found = gradient(a, b, s, w, g)
    for own in np.ndindex(batch):
        apart = a[own][:, None] - b[own]
        kernel = np.exp(-(apart**2).sum(2) / s[own[0]])
        slopes = (-2 / s[own[0]] * kernel * g[own][:, None] * w[own])[:, :, None] * apart
        for got, want in zip(found, (slopes.sum(1), -slopes.sum(0), g[own] @ kernel), strict=True):
            assert_close(got[own], want, 1e-13, 100)
    for got, want in zip(gradient.options(threads=3)(a, b, s, w, g), found, strict=True):
        np.testing.assert_array_equal(got, want)


def test_the_shapes_below_reach_the_sweeps(rng):
    a, b, w = (np.ones(shape, "float32") for shape in ((530, 40), (520, 40), 520))
    gradient, given = ricci.formula(KERNEL_SUM).vjp("a", "b", "w"), (1.0, w, np.ones(530, "float32"))
    assert "two-sided sweep over i < 530, j < 520, k < 40, with an inner" in gradient.explain(a, b, *given)
    nearest = ricci.formula(f"near[i,r] = argsmallest[j]({SQUARES}, r) where r < 5")
    assert "selection from a bilinear pair tile" in nearest.explain(a, b)
    try:
        hopper = gradient.options(cuda_architecture=90)
        assert hopper.explain(a, b, *given).count("sweep on tensor cores over") == 2
        assert "two-sided sweep over" in hopper.explain(a[:, :3], b[:, :3], *given)
        assert "two-sided" not in hopper.options(deterministic=True).explain(a[:, :3], b[:, :3], *given)
    except ricci.DeviceError as error:
        if "need NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("k", [3, 40])
def test_kernel_sums_on_hard_data(compiled, rng, kind, k):
    a, b = hard_points(rng, kind, 530, k), hard_points(rng, kind, 520, k)
    b[:20] = a[:20]
    w, g = rng.normal(size=520).astype("float32"), rng.normal(size=530).astype("float32")
    squares = ((a[:50, None].astype(float) - b) ** 2).sum(2)
    for share in (0.5, 0.02):
        check_kernel_sum(compiled, a, b, np.float32(np.quantile(squares[squares > 0], share)), w, g)


@pytest.mark.parametrize(
    "shape",
    [
        (512, 512, 33),
        (513, 639, 35),
        (257, 8300, 25),
        (8300, 257, 27),
        (383, 641, 127),
        (513, 8225, 3),
        (8300, 543, 3),
    ],
    ids=str,
)
def test_sizes_around_blocks_groups_and_tiles(compiled, rng, shape):
    n, m, k = shape
    a, b, w, g = (rng.normal(size=size).astype("float32") for size in ((n, k), (m, k), m, n))
    check_kernel_sum(compiled, a, b, np.float32(k), w, g)


@pytest.mark.parametrize("k", [40, 128])
def test_a_long_sweep_keeps_all_digits_of_its_terms(gpu, rng, k):
    """Many rows make long parts. Random errors grow as the root of the summed squares."""
    a, b, w, g = (rng.normal(size=size).astype("float32") for size in ((16_890, k), (2250, k), 2250, 16_890))
    formula, rows = ricci.formula(KERNEL_SUM).options(device=gpu), np.r_[0:20, -20:0]
    apart = a[rows, None].astype(float) - b
    terms = np.exp(-(apart**2).sum(2) / (k / 2)) * w
    slopes = (-4 / k * g[rows, None] * terms)[:, :, None] * apart
    assert_close(formula(a, b, k / 2, w)[rows], terms.sum(1), 1e-5, np.linalg.norm(terms, axis=1))
    assert_close(formula.vjp("a")(a, b, k / 2, w, g)[rows], slopes.sum(1), 1e-5, np.linalg.norm(slopes, axis=1))


@pytest.mark.parametrize("k", [24, 50, 64, 96, 128])
def test_a_long_sweep_over_clusters(gpu, rng, k):
    """The float64 tensor cores take these, with room for one tile or for two."""
    points = np.float32(30 * rng.normal(size=(4, k))[rng.integers(0, 4, 3400)] + rng.normal(size=(3400, k)))
    a, b, w, g = points[:330], points[330:], *(rng.normal(size=n).astype("float32") for n in (3070, 330))
    check_kernel_sum(Backend(gpu), a, b, np.float32(k), w, g)


@pytest.mark.parametrize("k", [2, 33])
def test_float64_in_column_major_order(compiled, rng, k):
    a, b, w, g = (np.asfortranarray(rng.normal(size=size)) for size in ((530, k), (520, k), 520, 530))
    check_kernel_sum(compiled, a, b, np.float64(k), w, g)


@pytest.mark.parametrize("order", "CF")
def test_differences_under_weights_of_either_order(compiled, rng, order):
    a, b, g = (rng.normal(size=size).astype("float32", order) for size in ((390, 150), (450, 150), (390, 450)))
    terms = 2 * g[:, :, None] * (a[:, None].astype(float) - b)
    grad_a, grad_b = compiled.formula(f"d[i,j] = {SQUARES}").vjp("a", "b")(a, b, g)
    assert_close(grad_a, terms.sum(1), 1e-5, abs(terms).sum(1))
    assert_close(grad_b, -terms.sum(0), 1e-5, abs(terms).sum(0))


@pytest.mark.parametrize("kind", ["plain", "clusters"])
def test_other_reducers_over_an_inner_sum(compiled, rng, kind):
    a, b = hard_points(rng, kind, 300, 50), hard_points(rng, kind, 1000, 50)
    b[700:720] = b[:20] = a[:20]
    squares = ((a[:, None].astype(float) - b) ** 2).sum(2)
    text = f"e[i] = logsumexp[j](-{SQUARES}); m[i] = min[j]({SQUARES}); p[i] = argmin[j]({SQUARES})"
    e, m, p = compiled(text, a=a, b=b)
    assert_close(e, special.logsumexp(-squares, 1), 1e-5, squares.min(1) + 1)
    assert_close(m, squares.min(1), 1e-5)
    assert_close(squares[np.arange(300), p], squares.min(1), 2e-5)
    assert np.array_equal(p[:20], np.arange(20))


@pytest.mark.parametrize("spread", [0, 8])
def test_attention(compiled, rng, spread):
    scales = np.logspace(-spread, spread, 48)
    a, b = (
        rng.normal(size=(n, 48)).astype("float32") * np.float32(scales**p) for n, p in ((300, 1), (700, -1))
    )
    a[5], v = 0, rng.normal(size=(700, 70)).astype("float32")
    weights = np.exp(a.astype(float) @ b.T.astype(float) / 7)
    assert_close(compiled(ATTENTION, a=a, b=b, s=7.0, v=v), weights @ v, 1e-5, weights @ abs(v))


@pytest.mark.parametrize("strange", [np.nan, np.inf, 1e-42, 1e30])
@pytest.mark.parametrize("k", [3, 24])
def test_strange_values_stay_in_their_own_results(compiled, rng, k, strange):
    a, b, w, g = (rng.normal(size=size).astype("float32") for size in ((520, k), (515, k), 515, 520))
    a[3, 1], g[3] = strange, 0
    apart = np.delete(a, 3, 0)[:, None].astype(float) - b
    slopes = (-2 / k * np.delete(g, 3)[:, None] * np.exp(-(apart**2).sum(2) / k) * w)[:, :, None] * apart
    grad_a, grad_b = compiled.formula(KERNEL_SUM).vjp("a", "b")(a, b, float(k), w, g)
    assert np.all(grad_a[3] == 0)
    assert_close(np.delete(grad_a, 3, 0), slopes.sum(1), 1e-5, abs(slopes).sum(1))
    assert_close(grad_b, -slopes.sum(0), 1e-5, abs(slopes).sum(0))


# The slopes of the first term multiply the reciprocal by one value, and those of the second by several.
QUOTIENTS = {
    "(a[i,k] - b[j,k])^2": lambda a, b: ((a - b) * (a + 3 * b), (b - a) * (b + 3 * a)),
    "a[i,k] * b[j,k]": lambda a, b: (b * b, a * a),
}


@pytest.mark.parametrize("scale", [1, 1e-12, 1e15])
@pytest.mark.parametrize("numerator", QUOTIENTS)
def test_both_gradients_of_a_sum_of_quotients(compiled, rng, numerator, scale):
    a, b = (np.float32(scale * rng.uniform(0.1, 1, (n, 40))) for n in (530, 520))
    g = rng.normal(size=(530, 520)).astype("float32")
    a[3, 1] = b[4, 1] = g[3, 4] = 0
    left, right = a[:, None].astype(float), b.astype(float)
    weights = g[:, :, None] / np.where(left + right == 0, 1, left + right) ** 2
    formula = compiled.formula(f"d[i,j] = sum[k]({numerator} / (a[i,k] + b[j,k]))")
    found = formula.vjp("a", "b")(a, b, g)
    for got, slopes, axis in zip(found, QUOTIENTS[numerator](left, right), (1, 0), strict=True):
        assert_close(got, (weights * slopes).sum(axis), 1e-5, abs(weights * slopes).sum(axis))


def test_a_term_may_hold_a_sum_whose_range_is_the_rows_own(compiled, rng):
    x, z = rng.random(700), rng.random(300)
    y = compiled("y[i] = sum[j](exp(-(x[i] - z[j])^2) * sum[l < i](x[l]))", x=x, z=z)
    assert_close(y, np.exp(-((x[:, None] - z) ** 2)).sum(1) * (np.cumsum(x) - x), 1e-12, 1e5)


def test_a_logsumexp_whose_terms_rise_steeply(compiled, rng):
    x, z = rng.random(600).astype("float32"), np.sort(rng.random(1000)).astype("float32")
    w = np.where(np.arange(1000) < 200, -np.inf, 0).astype("float32")
    x[7] = np.nan
    want = special.logsumexp(w - 1e4 * (x[:, None].astype(float) - z) ** 2, 1)
    got = compiled("y[i] = logsumexp[j](w[j] - 1e4 * (x[i] - z[j])^2)", w=w, x=x, z=z)
    assert_close(got, want, 1e-6, abs(want) + 1)


@pytest.mark.parametrize("kind", ["plain", "offset", "clusters"])
def test_nearest_neighbours_from_a_pair_tile(compiled, rng, kind):
    a, b = hard_points(rng, kind, 277, 130), hard_points(rng, kind, 3100, 130)
    squares = np.stack([((row.astype(float) - b) ** 2).sum(1) for row in a])
    near = compiled(f"near[i,r] = argsmallest[j]({SQUARES}, r) where r < 5", a=a, b=b)
    assert_close(np.take_along_axis(squares, near, 1), np.sort(squares, 1)[:, :5], 2e-5)
