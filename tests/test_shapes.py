"""Sizes around every tile, block and slab, and very large ones, against NumPy in float64."""

import numpy as np
import pytest
import ricci
from support import DISTANCES, assert_close, pair_distances

# Below, at and above the vector widths, the limit of unrolling, and each tile, panel and block of both devices.
EDGES = sorted(
    {0, 1, 2} | {n + d for n in (4, 6, 8, 16, 24, 32, 48, 64, 96, 128, 256, 288) for d in (-1, 0, 1)}
)
TERMS = {
    "squares": ("(a[i,k] - b[j,k])^2", lambda a, b: ((a - b) ** 2, 2 * (a - b), -2 * (a - b))),
    "sizes": ("abs(a[i,k] - b[j,k])", lambda a, b: (abs(a - b), np.sign(a - b), -np.sign(a - b))),
    "products": ("a[i,k] * b[j,k]", lambda a, b: (a * b, b + 0 * a, a + 0 * b)),
    "chi-square": (
        "(a[i,k] - b[j,k])^2 / (a[i,k] + b[j,k])",
        lambda a, b: (
            (a - b) ** 2 / (a + b),
            (a - b) * (a + 3 * b) / (a + b) ** 2,
            (b - a) * (b + 3 * a) / (a + b) ** 2,
        ),
    ),
}


def check_pair_sum(backend, rng, term, shape, dtype):
    n, m, k = shape
    text, closed_form = TERMS[term]
    a, b = (rng.random((rows, k)).astype(dtype) + 0.1 for rows in (n, m))
    g = rng.normal(size=(n, m)).astype(dtype)
    values, by_a, by_b = closed_form(a[:, None].astype(float), b[None].astype(float))
    tolerance = 1e-5 if dtype == "float32" else 1e-13
    formula = backend.formula(f"d[i,j] = sum[k]({text})")
    assert_close(formula(a, b), values.sum(2), tolerance)
    for got, slopes, axis in zip(formula.vjp("a", "b")(a, b, g), (by_a, by_b), (1, 0), strict=True):
        terms = g[:, :, None] * slopes
        assert_close(got, terms.sum(axis), tolerance, abs(terms).sum(axis))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("part", range(4))
def test_each_size_along_each_axis(compiled, rng, axis, part):
    for size in EDGES[part::4]:
        shape = [70, 35, 19]
        shape[axis] = size
        check_pair_sum(compiled, rng, "squares", shape, "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("shape", [(131, 257, 129), (1537, 47, 33), (20, 4500, 21), (1100, 1030, 17)], ids=str)
def test_pair_terms(compiled, rng, term, shape, dtype):
    check_pair_sum(compiled, rng, term, shape, dtype)


@pytest.mark.parametrize(
    "shape", [(9_000_000, 2, 3), (2, 9_000_000, 3), (9_000_000, 17, 17), (17, 9_000_000, 17)], ids=str
)
def test_nine_million_rows(compiled, rng, shape):
    n, m, k = shape
    a, b = rng.random((n, k), np.float32), rng.random((m, k), np.float32)
    formula = compiled.formula(DISTANCES)
    d = formula(a, b)
    picked = np.r_[0:100, rng.integers(0, 9_000_000, 1000), -100:0]
    rows, columns = (picked, slice(None)) if n > m else (slice(None), picked)
    assert_close(d[rows][:, columns], pair_distances(a[rows], b[columns]), 1e-5)
    grad_a, grad_b = formula.backward("a", "b")(a, b, np.broadcast_to(np.float32(1), d.shape), d)
    many, few, grad_many, grad_few = (a, b, grad_a, grad_b) if n > m else (b, a, grad_b, grad_a)
    units = (many[picked, None].astype(float) - few[None]) / pair_distances(many[picked], few)[:, :, None]
    assert_close(grad_many[picked], units.sum(1), 1e-5, abs(units).sum(1))
    total, size = np.zeros(k), np.zeros(k)
    for chunk in np.array_split(many, 100):
        units = (few[-1].astype(float) - chunk) / pair_distances(chunk, few[-1:])
        total, size = total + units.sum(0), size + abs(units).sum(0)
    assert_close(grad_few[-1], total, 1e-5, size)


@pytest.mark.parametrize("k", [3, 20])
def test_a_result_past_two_to_the_31_elements(gpu, k):
    torch = pytest.importorskip("torch")
    a, b = torch.rand(2, 46_341, k, device=gpu)
    d = ricci.formula(DISTANCES)(a, b)
    assert d.numel() > 2**31
    for start in range(0, len(a), 2048):
        wide = torch.cdist(a[start : start + 2048].double(), b.double(), compute_mode="use_mm_for_euclid_dist")
        assert ((d[start : start + 2048] - wide).abs() <= 1e-5 * wide + 1e-10).all()


def test_a_kernel_sum_over_a_million_points_each_way(gpu):
    torch = pytest.importorskip("torch")
    a, b = (torch.randn(1_000_000, 3, device=gpu, requires_grad=True) for _ in range(2))
    w = torch.rand(1_000_000, device=gpu, requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    y = ricci.formula("y[i] = sum[j](exp(-sum[k]((a[i,k] - b[j,k])^2) / s) * w[j])")(a, b, 0.5, w)
    y.sum().backward()
    assert torch.cuda.max_memory_allocated() < 256 * 2**20
    apart = a.detach()[-4:, None].double() - b.detach().double()
    terms = (-(apart**2).sum(2) / 0.5).exp() * w.detach()
    slopes = -4 * terms[:, :, None] * apart
    assert_close(y.detach()[-4:].cpu(), terms.sum(1).cpu(), 1e-5)
    assert_close(a.grad[-4:].cpu(), slopes.sum(1).cpu(), 1e-5, slopes.abs().sum(1).cpu().numpy())
    kernel = (-((a.detach().double() - b.detach()[-1].double()) ** 2).sum(1) / 0.5).exp()
    assert_close(w.grad[-1].cpu(), kernel.sum().cpu(), 1e-5)


@pytest.mark.parametrize(
    "shape", [(1, 100_003), (3, 70_001), (70_001, 3), (517, 1030), (1500, 300), (33, 129)], ids=str
)
def test_row_and_column_reductions(compiled, rng, shape):
    x = rng.normal(size=shape).round(1)
    names = {
        "sum": np.sum,
        "mean": np.mean,
        "min": np.min,
        "max": np.max,
        "argmin": np.argmin,
        "argmax": np.argmax,
    }
    names["logsumexp"] = lambda values, axis: np.log(np.exp(values).sum(axis))
    for axis, (kept, reduced) in enumerate(["ji", "ij"]):
        results = compiled("; ".join(f"y_{name}[{kept}] = {name}[{reduced}](x[i,j])" for name in names), x=x)
        for got, function in zip(results, names.values(), strict=True):
            assert_close(got, function(x, axis), 1e-13, abs(x).sum(axis) + 1)
    assert_close(compiled("y = sum[i,j](x[i,j]^2)", x=x), np.sum(x**2), 1e-13)


@pytest.mark.parametrize("shape", [(1000, 3001, 3), (5, 40_001, 2), (300, 700, 40)], ids=str)
@pytest.mark.parametrize("limit", [None, 2**19])
def test_kernel_sums_and_their_gradients(compiled, rng, shape, limit):
    n, m, k = shape
    a, b, w, g = (rng.normal(size=size).astype("float32") for size in ((n, k), (m, k), m, n))
    apart = a[:, None].astype(float) - b
    kernel = np.exp(-(apart**2).sum(2) / k)
    formula = compiled.formula("y[i] = sum[j](exp(-sum[k]((a[i,k] - b[j,k])^2) / s) * w[j])").options(
        workspace_limit=limit
    )
    derivative = formula.vjp("a", "b", "w")
    assert max(formula.workspace_size(a, b, k, w), derivative.workspace_size(a, b, k, w, g)) <= (limit or 2**26)
    slopes = (-2 / k * g[:, None] * kernel * w)[:, :, None] * apart
    expected = [(kernel * w, 1), (slopes, 1), (-slopes, 0), (g[:, None] * kernel, 0)]
    for got, (terms, axis) in zip([formula(a, b, k, w), *derivative(a, b, k, w, g)], expected, strict=True):
        assert_close(got, terms.sum(axis), 1e-5, abs(terms).sum(axis))


@pytest.mark.parametrize(
    "shape",
    [(100, 3000, 3, 10), (2, 200_000, 2, 1), (3, 70_000, 3, 1024), (150, 1000, 40, 7), (9, 5, 2, 8)],
    ids=str,
)
@pytest.mark.parametrize("limit", [None, 2**19])
def test_nearest_neighbours_with_ties(compiled, rng, shape, limit):
    n, m, k, count = shape
    a, b = (rng.integers(0, 6, (rows, k)).astype("float32") for rows in (n, m))
    text = f"use euclidean; d = euclidean(a, b); near[i,r] = argsmallest[j](d[i,j], r) where r < {count}"
    formula = compiled.formula(f"{text}; far[i,r] = largest[j](d[i,j], r) where r < {count}")
    near, far = formula.options(workspace_limit=limit)(a, b)
    distances = pair_distances(a, b)
    assert np.array_equal(near[:, :m], np.argsort(distances, 1, kind="stable")[:, :count])
    assert_close(far[:, :m], -np.sort(-distances, 1)[:, :count], 1e-6)
    assert np.all(near[:, m:] == -1)
    assert np.all(far[:, m:] == -np.inf)


def test_batches_and_other_reducers_in_a_pair_tile(compiled, rng):
    a, b = rng.normal(size=(3, 40, 150)), rng.normal(size=(3, 150, 33))
    text = "p[s,i,j] = sum[k](a[s,i,k] * b[s,k,j]); q[j,s,i] = max[k](a[s,i,k] + b[s,k,j]) + a[s,i,0]"
    assert compiled.formula(text).explain(a, b).count("pair tile of") == 2
    p, q = compiled(text, a=a, b=b)
    assert_close(p, a @ b, 1e-13, abs(a) @ abs(b))
    assert_close(q, ((a[:, :, :, None] + b[:, None]).max(2) + a[:, :, :1]).transpose(2, 0, 1), 1e-15)


def test_a_new_size_compiles_nothing(compiled):
    formula = compiled.formula(DISTANCES)
    texts = [
        formula.explain(np.ones((n, k), "float32"), np.ones((m, k), "float32"))
        for n, m, k in ((2000, 3000, 100), (2501, 2702, 87))
    ]
    assert texts[0].split("source:")[1] == texts[1].split("source:")[1]
