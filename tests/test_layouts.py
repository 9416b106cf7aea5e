"""Large tensors in awkward orders and at random places, against NumPy, with the same bits on any threads."""

import numpy as np
import pytest
import ricci
from support import assert_close

SIZES = {"b": 2, "c": 7, "i": 101, "j": 131, "k": 139}
TERMS = {
    "sum[k]({} * {})": lambda u, v: np.einsum("bcik,bcjk->bcij", u, v),
    "sum[k](({} - {})^2)": lambda u, v: ((u[:, :, :, None] - v[:, :, None]) ** 2).sum(-1),
    "min[k](sqrt({}) + {})": lambda u, v: (np.sqrt(u)[:, :, :, None] + v[:, :, None]).min(-1),
}


def on_any_threads(text, *inputs, **options):
    first, *others = (ricci.formula(text).options(threads=n, **options)(*inputs) for n in (1, 2, 7))
    for other in others:
        np.testing.assert_array_equal(other, first)
    return first


@pytest.mark.parametrize(
    ("term", "orders", "dtype"),
    [
        (0, "ikbc kjcb jibc", "float32"),
        (0, "bikc bcjk cijb", "float64"),
        (1, "kicb cjkb bcij", "float32"),
        (2, "bcik kjbc ijcb", "float32"),
    ],
)
def test_a_batch_that_runs_fastest(rng, term, orders, dtype):
    reducer, meaning = list(TERMS.items())[term]
    left, right, out = orders.split()
    u, v = (rng.random([SIZES[c] for c in order]).astype(dtype) for order in (left, right))
    reads = f"u[{','.join(left)}]", f"v[{','.join(right)}]"
    text = f"y[{','.join(out)}] = log1p({reducer.format(*reads)}) + i"
    plain = meaning(np.einsum(f"{left}->bcik", u).astype(float), np.einsum(f"{right}->bcjk", v).astype(float))
    want = np.einsum(f"bcij->{out}", np.log1p(plain) + np.arange(SIZES["i"])[:, None])
    assert "-> turned" in ricci.formula(text).explain(u, v)
    assert_close(on_any_threads(text, u, v), want, 1e-6 if dtype == "float32" else 1e-13)
    assert_close(ricci.formula(text).options(workspace_limit=1 << 19)(u, v), want, 1e-6)


def test_a_batch_that_runs_fastest_in_a_triangle_that_is_read_backwards(rng):
    u, v = rng.random((2, 130, 130, 9), dtype="float32")[:, ::-1]
    got = on_any_threads("y[i,j,b] = sum[k <= i](u[i,k,b] * v[k,j,b])", u, v)
    assert_close(got, np.einsum("ikb,ik,kjb->ijb", u.astype(float), np.tri(130), v, optimize=True), 1e-5)


@pytest.mark.parametrize("width", [3, 37])
def test_additions_that_threads_share_out(rng, width):
    edges, targets = 70_001, 90_000
    x, w = rng.random((50_000, width), dtype="float32"), rng.normal(size=edges).astype("float32")
    w[-1] = 1
    to, of = (rng.random(edges) ** 5 * targets).astype(int), rng.integers(len(x), size=edges)
    text = (
        f"inputs x, w, to, of; y[n,f] = 0 where n < {targets}, f < size(x,1); "
        "y[to[e],f] += ifelse(w[e] > -1, w[e]^2 * x[of[e],f], 0)"
    )
    want = np.zeros((targets, width))
    np.add.at(want, to, np.where(w > -1, w.astype(float) ** 2, 0)[:, None] * x[of])
    assert_close(on_any_threads(text, x, w, to, of), want, 1e-6)
    for subscripts in to, of:
        kept, subscripts[-1] = subscripts[-1], 10**12
        with pytest.raises(ricci.Error, match="1000000000000"):
            ricci.formula(text)(x, w, to, of)
        subscripts[-1] = kept


@pytest.mark.parametrize(
    ("orders", "shape"),
    [("ncj njc", (3, 3, 150_001)), ("abcd dcba", (12, 101, 99, 10)), ("nab ban", (200_003, 2, 3))],
)
def test_permutations_with_short_axes(rng, orders, shape):
    before, after = orders.split()
    x = rng.random(shape, dtype="float32")
    got = on_any_threads(f"y[{','.join(after)}] = 2 * x[{','.join(before)}]", x)
    np.testing.assert_array_equal(got, 2 * np.einsum(f"{before}->{after}", x))


def test_a_rotation_of_each_point(rng):
    turns, x, g = rng.random((130_001, 3, 3)), *rng.random((2, 130_001, 3))
    formula = ricci.formula("y[n,i] = sum[k](R[n,i,k] * x[n,k])")
    assert_close(formula(turns, x), np.einsum("nik,nk->ni", turns, x), 1e-14)
    by_turns, by_x = formula.vjp("R", "x")(turns, x, g)
    assert_close(by_turns, g[:, :, None] * x[:, None], 1e-14)
    assert_close(by_x, np.einsum("nik,ni->nk", turns, g), 1e-14)


@pytest.mark.parametrize(("rows", "columns"), [(1001, 19), (19, 1001)])
def test_a_narrow_product_of_looked_up_rows(rng, rows, columns):
    x, w, at = rng.random((50, 517)), rng.random((columns, 517)), rng.integers(50, size=rows)
    text = "y[n,o] = sum[c](x[at[n],c] * w[o,c])"
    assert_close(on_any_threads(text, x, at, w), x[at] @ w.T, 1e-13)
    at[-1] = 50
    with pytest.raises(ricci.Error, match="50"):
        ricci.formula(text)(x, at, w)


@pytest.mark.parametrize("limit", [None, 1 << 18])
def test_the_gradient_of_a_layer_on_looked_up_rows(compiled, rng, limit):
    x, w, g = (rng.random(shape, dtype="float32") for shape in ((300, 21), (5, 21, 37), (1001, 37)))
    near = rng.integers(-1, 300, size=(1001, 5))
    text = "inputs x, near, w; y[n,o] = sum[t,c](ifelse(near[n,t] >= 0, x[near[n,t],c], 0) * w[t,c,o])"
    want = np.zeros(x.shape)
    np.add.at(want, near[near >= 0], np.einsum("no,tco->ntc", g.astype(float), w)[near >= 0])
    gradient = compiled.formula(text).options(workspace_limit=limit).vjp("x")
    assert_close(gradient(x, near, w, g), want, 1e-5)
    assert limit or "reducing o" in gradient.explain(x, near, w, g)


def test_a_large_matrix_plus_its_transpose(rng):
    a = rng.random((1031, 1031), dtype="float32")
    np.testing.assert_array_equal(on_any_threads("s[i,j] = a[i,j] + a[j,i]", a), a + a.T)


def test_a_kernel_in_few_dimensions_times_a_matrix(rng):
    x, y, w = rng.random((2, 401, 5)), rng.random((2, 707, 5)), rng.random((2, 707, 35))
    text = "v[b,i,c] = sum[j](exp(-sum[k]((x[b,i,k] - y[b,j,k])^2)) * w[b,j,c])"
    assert "-> operand" in ricci.formula(text).explain(x, y, w)
    assert_close(on_any_threads(text, x, y, w), np.exp(-((x[:, :, None] - y[:, None]) ** 2).sum(-1)) @ w, 1e-13)


@pytest.mark.parametrize(
    ("width", "terms", "dtype"), [(13, 50, "float32"), (128, 50, "float32"), (75, 300, "float64")]
)
def test_sums_of_looked_up_rows(rng, width, terms, dtype):
    table, w = rng.random((30_000, width), dtype=dtype), rng.random((901, terms), dtype=dtype)
    word = rng.integers(len(table), size=w.shape)
    text = "inputs w, E, word; y[b,f] = sum[t](w[b,t] * E[word[b,t],f]) + f"
    want = np.einsum("bt,btf->bf", w.astype(float), table[word]) + np.arange(width)
    assert_close(on_any_threads(text, w, table, word), want, 1e-6)
    word[-1, -1] = 10**12
    with pytest.raises(ricci.Error, match="1000000000000"):
        ricci.formula(text)(w, table, word)


@pytest.mark.parametrize(("order", "outputs"), [("ncij", 16), ("nijc", 45), ("ncij", 90), ("nijc", 130)])
def test_a_convolution_that_reads_its_image_in_place(rng, order, outputs):
    x, w = rng.random((3, 21, 39, 37), dtype="float32"), rng.random((outputs, 21, 3, 3), dtype="float32")
    g = rng.random((3, outputs, 19, 18), dtype="float32")
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))[:, :, ::2, ::2]
    x, laid_g = (np.einsum(f"ncij->{order}", a).copy() for a in (x, g))
    places = ",".join(order).replace("i", "2*i+p").replace("j", "2*j+q")
    text = f"y[{','.join(order.replace('c', 'o'))}] = sum[c,p,q](x[{places}] * w[o,c,p,q])"
    want = np.einsum(f"ncijpq,ocpq->{order.replace('c', 'o')}", windows, w, optimize=True)
    assert_close(on_any_threads(text, x, w), want, 1e-5)
    want = np.einsum("ncijpq,noij->ocpq", windows, g, optimize=True)
    assert_close(ricci.formula(text).vjp("w")(x, w, laid_g), want, 1e-5)


@pytest.mark.parametrize(
    ("order", "step", "gap", "taps", "sides"),
    [
        ("ncij", 2, 1, 3, (30, 27)),
        ("nijc", 2, 1, 5, (25, 28)),
        ("ncij", 3, 2, 4, (31, 32)),
        ("ncijk", 2, 1, 3, (9, 12, 11)),
    ],
)
def test_the_gradient_of_a_strided_convolution_takes_only_real_taps(rng, order, step, gap, taps, sides):
    places, shifts = "ijk"[: len(sides)], "pqr"[: len(sides)]
    counts = [(side - gap * (taps - 1) - 1) // step + 1 for side in sides]
    w, g = rng.normal(size=(130, 21, *[taps] * len(sides))), rng.normal(size=(3, 130, *counts))
    g[1, 2].flat[-1] = np.nan
    want = np.zeros((3, 21, *sides))
    for tap in np.ndindex(w.shape[2:]):
        window = (slice(gap * t, gap * t + step * n, step) for t, n in zip(tap, counts, strict=True))
        want[(..., *window)] += np.einsum("no...,oc->nc...", g, w[(..., *tap)])
    at = dict(zip(places, (f"{step}*{i}+{gap}*{p}" for i, p in zip(places, shifts, strict=True)), strict=True))
    text = (
        f"y[{','.join(order.replace('c', 'o'))}] = "
        f"sum[c,{','.join(shifts)}](x[{','.join(at.get(c, c) for c in order)}] * w[o,c,{','.join(shifts)}])"
    )
    want, g = (np.einsum(f"nc{places}->{order}", a).copy() for a in (want, g))
    gradient = ricci.formula(text).vjp("x")
    assert gap > 1 or "-> taps" in gradient.explain(want, w, g)
    np.testing.assert_allclose(gradient(np.zeros_like(want), w, g), want, atol=1e-11)


@pytest.mark.parametrize(("sides", "taps"), [((2, 203, 211), (5, 5)), ((37, 23, 41), (7, 6))])
def test_rows_of_a_stencil_that_share_their_reads(rng, sides, taps):
    x, w = rng.random(sides, dtype="float32"), rng.random((sides[0], *taps), dtype="float32")
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), taps, (1, 2))
    text = "inputs x, w; y[c,i,j] = sum[u,v](w[c,u,v] * x[c,i+u,j+v])"
    assert f"i < {-(-windows.shape[1] // 4)}," in ricci.formula(text).explain(x, w)
    assert_close(on_any_threads(text, x, w), np.einsum("cijuv,cuv->cij", windows, w), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [32, 37, 43, 400_001])
def test_a_map_with_conditions_at_its_ends(rng, width, dtype):
    x = rng.random((400_001 // width, width), dtype=dtype)
    text = (
        "y[i,j] = ifelse(j == 0, 9, x[i,j]) + ifelse(j >= 4 && i > 0, x[i-1,j-4], 0)"
        " + ifelse(j >= 11, x[i,j-11], 0) + ifelse(j + 4 < size(x,1), x[i,j+4], 0)"
        " + ifelse(j + 5 < size(x,1), x[i,j+5], 0)"
    )
    want = x.astype(float)
    want[:, 0] = 9
    want[1:, 4:] += x[:-1, :-4]
    want[:, 11:] += x[:, :-11]
    want[:, :-4] += x[:, 4:]
    want[:, :-5] += x[:, 5:]
    assert_close(on_any_threads(text, x), want, 1e-6)


def test_few_long_sums_over_a_sliding_window(compiled, rng):
    x, g = rng.random(300_100, dtype="float32"), rng.random(300_001, dtype="float32")
    got = compiled.formula("inputs x, g; y[k] = sum[i](g[i] * x[i+k])")(x, g)
    assert_close(got, np.correlate(x.astype(float), g), 1e-5)


@pytest.mark.parametrize("shape", [(71, 33, 29, 60), (9, 300, 70, 11)])
def test_a_sum_over_tensors_in_two_orders(compiled, rng, shape):
    x = rng.random(shape, dtype="float32")
    g = rng.random([shape[axis] for axis in (2, 1, 3, 0)], dtype="float32")
    got = compiled.formula("inputs x, g; y[d,a] = sum[c,b](g[c,b,d,a] * exp(x[a,b,c,d]))")(x, g)
    assert_close(got, np.einsum("cbda,abcd->da", g, np.exp(x.astype(float))), 1e-5)


@pytest.mark.parametrize("shape", [(4099, 2111), (300_001, 29), (21, 800_003)])
def test_sums_down_the_columns_of_a_large_matrix(compiled, rng, shape):
    a, x = rng.random(shape, dtype="float32"), rng.random(shape[0], dtype="float32")
    assert_close(compiled.formula("inputs x, a; y[j] = sum[i](x[i] * a[i,j])")(x, a), x.astype(float) @ a, 1e-5)
