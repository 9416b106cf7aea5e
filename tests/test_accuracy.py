"""Fast paths give what the formula as written gives, on data that is hard for them."""

import numpy as np
import pytest
import ricci
from scipy import special
from support import DISTANCES, HARD, Backend, assert_close, hard_points, pair_distances

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    np.inf,
    -np.inf,
    np.nan,
    1e-40,
    -1e-40,
    1e38,
    -1e38,
    88.5,
    -103,
    709.5,
    -740,
    0.5,
    2.5,
]
SAME_IN_NUMPY = "abs sign sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh floor ceil"
FUNCTIONS = {
    **{name: getattr(np, name) for name in SAME_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh")},
    "erf": special.erf,
    "erfc": special.erfc,
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(np.longdouble))),
    "softplus": lambda x: np.logaddexp(x, 0),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_are_within_a_few_units_in_the_last_place(backend, rng, dtype):
    sizes = 10.0 ** rng.uniform(-38, 3, 3000)
    x = np.r_[SPECIAL, sizes, -sizes, rng.uniform(-2, 2, 3000), rng.uniform(-100, 100, 3000)].astype(dtype)
    results = backend("; ".join(f"y_{name}[i] = {name}(x[i])" for name in FUNCTIONS), x=x)
    limits = np.finfo(dtype)
    for got, (name, function) in zip(results, FUNCTIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            want = function(x.astype(float)).astype(dtype)
        # SciPy's erfc is itself less accurate than this in float64, and gives 0 early.
        units = 2000 if name == "erfc" and dtype == "float64" else 5
        assert_close(
            got,
            want,
            units * float(limits.eps),
            np.maximum(abs(want.astype(float)), 1e-290 if units > 5 else limits.tiny),
        )


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("k", [3, 64, 200])
def test_distances_and_their_gradients(compiled, rng, kind, k):
    a, b = hard_points(rng, kind, 530, k), hard_points(rng, kind, 520, k)
    b[:20] = a[:20]
    g = rng.normal(size=(530, 520)).astype("float32")
    formula = compiled.formula(DISTANCES)
    want = pair_distances(a, b)
    d = formula(a, b)
    assert_close(d, want, 1e-5)
    terms = (g / np.where(want == 0, np.inf, want))[:, :, None] * (a[:, None].astype(float) - b)
    sizes = abs(terms).sum(1), abs(terms).sum(0)
    for grad_a, grad_b in (formula.vjp("a", "b")(a, b, g), formula.backward("a", "b")(a, b, g, d)):
        assert_close(grad_a, terms.sum(1), 1e-5, sizes[0])
        assert_close(grad_b, -terms.sum(0), 1e-5, sizes[1])


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("k", [40, 128])
def test_manhattan_distances(compiled, rng, kind, k):
    a, b = hard_points(rng, kind, 330, k), hard_points(rng, kind, 320, k)
    b[:20] = a[:20]
    want = abs(a[:, None].astype(float) - b).sum(2)
    assert_close(compiled("d[i,j] = sum[k](abs(a[i,k] - b[j,k]))", a=a, b=b), want, 1e-5)


@pytest.mark.parametrize("kind", HARD)
def test_matrix_products(compiled, rng, kind):
    a, b = hard_points(rng, kind, 530, 200), hard_points(rng, kind, 520, 200)
    want, sizes = a.astype(float) @ b.T.astype(float), abs(a).astype(float) @ abs(b).T.astype(float)
    assert_close(compiled("c[i,j] = sum[k](a[i,k] * b[j,k])", a=a, b=b), want, 1e-5, sizes)


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("columns", "k", "order"), [(64, 128, "C"), (333, 37, "C"), (333, 301, "F")])
def test_distances_and_products_in_float64(compiled, rng, kind, columns, k, order):
    a, b = (hard_points(rng, kind, rows, k) * (1 + 1e-9 * rng.random((rows, k))) for rows in (270, columns))
    b[60:63] = a[:3]
    a, b = np.asarray(a, order=order), np.asarray(b, order=order)
    assert_close(compiled(DISTANCES, a=a, b=b), pair_distances(a, b), 1e-13)
    assert_close(compiled("c[i,j] = sum[k](a[i,k] * b[j,k])", a=a, b=b), a @ b.T, 1e-13, abs(a) @ abs(b).T)


@pytest.mark.parametrize("strange", [np.nan, np.inf, 1e-160, 1e154, 1e200])
def test_strange_values_in_float64_distances(compiled, rng, strange):
    a, b = rng.normal(size=(270, 41)), rng.normal(size=(260, 41))
    a[3, 40], b[0, 5], b[200] = strange, strange, strange
    with np.errstate(all="ignore"):
        assert_close(compiled(DISTANCES, a=a, b=b), pair_distances(a, b), 1e-13)


@pytest.mark.parametrize("k", [3, 40])
def test_equal_rows_are_exactly_0_apart_after_scaling(compiled, rng, k):
    a, w = rng.normal(size=(600, k)).astype("float32"), rng.random(k).astype("float32")
    d = compiled("d[i,j] = sum[k]((a[i,k] * w[k] - a[j,k] * w[k])^2)", a=a, w=w)
    assert np.all(np.diag(d) == 0)


@pytest.mark.parametrize("strange", [np.nan, np.inf, 0.0, -0.0, 1e-42, 1e-25, 1e-12, 1e12, 1e19, 1e38])
@pytest.mark.parametrize("term", ["abs(E)", "E / (a[i,k] + b[j,k])", "E^2", "a[i,k] * b[j,k]"])
def test_strange_values_in_a_pair_tile(compiled, rng, term, strange):
    a, b, g = (rng.random(shape).astype("float32") + 1 for shape in ((270, 40), (260, 40), (270, 260)))
    a[3, 4:6], b[5, 4:6], b[7, 5], g[9] = strange, 2 * strange, 0, 0
    formula = ricci.formula(f"d[i,j] = sum[k]({term.replace('E', '(a[i,k] - b[j,k])')})")
    for checked, inputs in ((formula, (a, b)), (formula.vjp("a", "b"), (a, b, g))):
        wanted = checked.options(backend="reference")(*inputs)
        results = checked.options(**compiled.options)(*inputs)
        for got, want in (
            zip(results, wanted, strict=True) if isinstance(results, tuple) else [(results, wanted)]
        ):
            # Where float32 overflows on the way, the interpreter's float64 need not.
            comparable = np.isfinite(want) & (np.isfinite(got) | (abs(want) < 1e30))
            assert_close(got[comparable], want[comparable], 1e-5, abs(want[comparable]) + 300)
            assert not np.any(np.isfinite(got) & ~np.isfinite(want))


@pytest.mark.parametrize("s", [0.0, 1e-42, 1e38, np.inf, np.nan])
def test_strange_scales_in_a_kernel_sum(compiled, s):
    x = np.float32([0, 1e-43, 3e-42, 1e30] * 50)
    with np.errstate(all="ignore"):
        want = np.exp(-x[1:].astype(float) / float(np.float32(s))).sum()
    assert_close(compiled("y = sum[j](exp(-x[j] / s))", x=x[1:], s=s), want, 1e-5)


def check_quick_exponentials(compiled, rng, dtype):
    limits = np.finfo(dtype)
    edges = np.log([float(limits.tiny), float(limits.max)])
    near_edges = (edges + rng.uniform(-2, 2, (500, 1))).ravel()
    x = np.r_[SPECIAL, 1e15, -1e15, near_edges, rng.uniform(*edges, 3000), rng.uniform(-2, 2, 3000)].astype(
        dtype
    )
    # One term of each sum counts, so that no error is averaged away.
    shifts = np.r_[0, np.full(199, -1e30)].astype(dtype)
    got = compiled("y[i] = sum[j](exp(x[i] + shifts[j]))", x=x, shifts=shifts)
    with np.errstate(all="ignore"):
        want = np.exp(x.astype(float)).astype(dtype)
        # Scaling the exponent rounds it, and a subnormal result may be 0.
        allowed = np.nan_to_num((2 + abs(x)) * limits.eps * want, posinf=0) + 2 * limits.tiny
    assert_close(got, want, 1, allowed)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quick_exponentials_over_their_whole_range(compiled, rng, dtype):
    check_quick_exponentials(compiled, rng, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quick_exponentials_with_each_width_and_compiler(cpu_target, rng, dtype):
    check_quick_exponentials(Backend("cpu"), rng, dtype)


@pytest.mark.parametrize("strange", [0.0, 1e-310, 1e-200, 1e300, np.inf, np.nan])
def test_quick_quotients_in_float64(compiled, rng, strange):
    a, b = (10.0 ** rng.uniform(-9, 9, (rows, 40)) for rows in (270, 260))
    a[3, 4], b[5, 4] = strange, strange
    with np.errstate(all="ignore"):
        want = (a[:, None] / (a[:, None] + b)).sum(2)
    assert_close(compiled("d[i,j] = sum[k](a[i,k] / (a[i,k] + b[j,k]))", a=a, b=b), want, 2e-15)


@pytest.mark.parametrize("pattern", ["tenths", "one large"])
def test_long_float32_sums(compiled, pattern):
    x = np.full(10**8, 0.1 if pattern == "tenths" else 5e-8, "float32")
    x[0] = 1
    want = 1 + (len(x) - 1) * float(x[1])
    assert_close(compiled("y = sum[i](x[i])", x=x), want, 1e-5)
    assert_close(compiled("y[j] = sum[i](x[i,j])", x=x.reshape(-1, 100)).sum(dtype=float), want, 1e-5)
    assert_close(
        compiled(
            "y[j,l] = sum[i](x[i,j] * u[i,l])",
            x=x.reshape(-1, 20),
            u=np.broadcast_to(np.float32(1), (len(x) // 20, 17)),
        )[:, 3].sum(dtype=float),
        want,
        1e-5,
    )
    bins = np.zeros(10**7, "int32")
    assert_close(
        compiled("h[c] = 0 where c < 2; h[b[i]] += x[i]", b=bins, x=x[: 10**7]),
        [1 + (10**7 - 1) * float(x[1]), 0],
        1e-5,
    )


@pytest.mark.parametrize("length", [3, 40, 50_000])
def test_nan_and_infinity_in_reducers(backend, length):
    x = np.ones((6, length))
    x[0, 1:], x[1], x[2], x[3, -1], x[4, :-1], x[5, 1] = np.nan, np.inf, -np.inf, np.nan, -np.inf, np.inf
    names = ["sum", "min", "max", "argmin", "argmax", "logsumexp"]
    for given, read in ((x, "x[i,j]"), (x.T.copy(), "x[j,i]")):
        results = backend("; ".join(f"y_{name}[i] = {name}[j]({read})" for name in names), x=given)
        for got, name in zip(results, names, strict=True):
            assert_close(got, getattr(special if name == "logsumexp" else np, name)(x, 1))
    assert np.array_equal(
        backend("y[i,r] = argsmallest[j](x[i,j], r) where r < 3", x=x), np.argsort(x, 1, kind="stable")[:, :3]
    )
    assert np.array_equal(
        backend("y[i,r] = arglargest[j](x[i,j], r) where r < 3", x=x), np.argsort(-x, 1, kind="stable")[:, :3]
    )


def test_the_number_of_threads_changes_no_bit(rng):
    a, b = rng.normal(size=(700, 50)).astype("float32"), rng.normal(size=(3000, 50)).astype("float32")
    loss = ricci.formula(f"{DISTANCES}; loss = sum[i,j](d[i,j]) + sum[j,k](b[j,k]^2)")
    runs = [(loss.options(threads=n)(a, b), *loss.options(threads=n).grad("a", "b")(a, b)) for n in (1, 2, 7)]
    assert all(np.array_equal(x, y) for run in runs[1:] for x, y in zip(run, runs[0], strict=True))


def test_a_deterministic_scatter_repeats_its_bits(compiled, rng):
    bins, w = rng.integers(0, 3, 100_000), rng.normal(size=100_000)
    formula = compiled.formula("h[c] = 0 where c < 3; h[b[i]] += w[i]").options(deterministic=True)
    first = formula.options(threads=1)(bins, w)
    assert_close(first, np.bincount(bins, w), 1e-14, np.bincount(bins, abs(w)))
    assert all(np.array_equal(formula.options(threads=threads)(bins, w), first) for threads in (2, 3, 7))
