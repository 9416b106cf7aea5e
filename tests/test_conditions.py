"""Conditions that become a scatter or a sort, and computed subscripts, against the interpreter."""

import re
from functools import partial

import numpy as np
import pytest
import ricci
from support import assert_close, explain_for_a_gpu, results_by_name

GROUPS = """
total[c,k] = mean[i if label[i] == c](x[i,k]) where c < 260
count[c] = sum[i](floor(x[i,0] * 99) == c - 3) where c < 260
most[c] = max[i if c == label[i] && x[i,1] < 1](x[i,0] * x[i,1]) where c < 260
first[c] = argmin[i](ifelse(label[i] == c, round(x[i,0]), inf)) where c < 260
soft[c] = logsumexp[i if label[i] == c](100 * x[i,1]) where c < 260
table[a,b] = sum[i if label[i] == a && b + 1 == round(x[i,0])](x[i,1]) where a < 90, b < 3
own[i] = sum[c < 260 if c == label[i]](x[i,0] * c)"""
THRESHOLDS = """
rank[i] = sum[j](t[j] < u[i])
risk[s,i] = sum[j if t[j] >= u[i]](exp(x[s,j]))
most[i] = max[j if n[i] > n[j]](x[0,j])
soft[i] = logsumexp[j if -u[i] <= t[j]](x[1,j])"""
GRIDS = """
n = size(x, 1)
ring[i,j] = x[(i + 1) % size(x, 0), (j - 1) % size(x, 1)] * x[i, (3 - j) % size(x, 1)] + x[i,j] * x[i, j % 3]
mirror[i,j] = x[i, abs(j - 2)] + x[i, min(j + 2, n - 1)] * x[i,j]
wave[i,j] = sum[u < 4](u * x[i, (j - u) % size(x, 1)]) * x[i,j]
fine[i,j] = x[div(i, 2), div(j + 1, 3)] where i < 2 * size(x, 0) - 1, j < 3 * size(x, 1) - 2"""


def assert_as_interpreted(backend, formula, inputs):
    want = results_by_name(formula.options(backend="reference"), inputs)
    for name, got in results_by_name(formula.options(**backend.options), inputs).items():
        assert_close(got, want[name], 1e-11, 1 + abs(want[name]))
    return want


def with_derivatives(backend, rng, text, inputs):
    formula = ricci.formula(text)
    results = assert_as_interpreted(backend, formula, inputs)
    seeds = {f"grad_{name}": rng.normal(size=value.shape) for name, value in results.items()}
    assert_as_interpreted(backend, formula.vjp("x"), inputs | seeds)
    return formula


def test_groups(compiled, rng):
    inputs = {"x": rng.normal(size=(400, 2)), "label": rng.integers(-20, 280, 400)}
    formula = with_derivatives(compiled, rng, GROUPS, inputs)
    assert formula.options(**compiled.options).explain(**inputs).count("-> groups") >= 8
    inputs["x"].flat[rng.choice(800, 90)] = [np.nan, np.inf, -np.inf] * 30
    assert_as_interpreted(compiled, formula, inputs)


def test_a_product_for_each_of_a_few_groups(compiled, rng):
    x, label = rng.normal(size=(40_000, 60)), rng.integers(-1, 7, 40_000)
    x[label == 6] = np.nan
    formula = compiled.formula("y[g,a,b] = sum[n if label[n] == g](x[n,a] * x[n,b]) where g < 6")
    assert "counting sort" in formula.explain(x=x, label=label)
    assert_close(formula(x=x, label=label), [x[label == g].T @ x[label == g] for g in range(6)], 1e-9, 1)


def test_groups_compile_for_a_gpu():
    assert "-> groups" in explain_for_a_gpu(ricci.formula(GROUPS), x=np.ones((400, 2)), label=np.arange(400))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_ranks_in_many_rows_with_little_room(compiled, rng, dtype):
    x = rng.integers(0, 300, (700, 700)).astype(dtype)
    formula = compiled.formula("y[t,i] = sum[j](x[t,j] < x[t,i])").options(workspace_limit=5 * x.nbytes)
    assert "keys#" in formula.explain(x=x)
    assert_close(formula(x), [np.searchsorted(np.sort(row), row) for row in x], 0)


def test_many_values_among_few_edges(compiled, rng):
    x, edges = rng.normal(size=3_000_000), rng.normal(size=100)
    assert_close(compiled("y[i] = sum[k](x[i] > e[k])", x=x, e=edges), np.searchsorted(np.sort(edges), x), 0)


def test_thresholds(compiled, rng):
    t, u = (np.round(30 * rng.normal(size=count)) for count in (515, 530))
    t[:4] = u[:4] = np.nan, np.inf, -np.inf, -0.0
    inputs = {"t": t, "u": u, "n": rng.integers(-99, 99, 515), "x": rng.normal(size=(2, 515))}
    formula = with_derivatives(compiled, rng, THRESHOLDS, inputs)
    assert formula.explain(**inputs).split("source:")[0].count("keys#") == 4


@pytest.mark.parametrize("width", [3, 37])
def test_periodic_mirrored_and_coarse_grids(compiled, rng, width):
    with_derivatives(compiled, rng, GRIDS, {"x": rng.normal(size=(5, width))})


def test_running_positions(compiled, rng):
    text = """up[s,i] = argmax[j < i](x[s,j]) + 0 * x[s,i]; down[s,i] = argmin[j >= i](x[s,j]) + 0 * x[s,i]
        peak[s,i] = max[j <= i](x[s,j]) * x[s,i]"""
    x = np.round(rng.normal(size=(3, 200)) * 3)
    formula = with_derivatives(compiled, rng, text, {"x": x})
    assert re.search(r"argmax#\d+: running results", formula.vjp("x").explain(x, x, x, x))
    x[0, [50, 90]], x[1, :9], x[1, -9:] = np.nan, -np.inf, np.inf
    assert_as_interpreted(compiled, ricci.formula(text.replace("0 * x[s,i]", "0 * (x[s,i] > 0)")), {"x": x})


def test_products_through_quotients_and_remainders(compiled, rng):
    text = "y[n,p,o] = sum[q](x[n, 3 * div(p, 5) + div(q, 7), 7 * (p % 5) + q % 7] * w[o,q]) where p < 20"
    with_derivatives(compiled, rng, text, {"x": rng.normal(size=(2, 12, 35)), "w": rng.normal(size=(18, 21))})


def test_the_derivative_of_a_periodic_or_coarse_read_is_a_read():
    for read in ("x[(i + 1) % size(x, 0)] * x[i]", "x[div(i, 2)] where i < 2 * size(x, 0)"):
        assert "+=" not in str(ricci.formula(f"y[i] = {read}").vjp("x"))


@pytest.mark.parametrize("read", ["x[div(i, 2)]", "x[i % 41]", "x[abs(i - 1)]"])
def test_computed_subscripts_are_still_checked(compiled, read):
    with pytest.raises(ricci.BoundsError):
        compiled(f"y[i] = {read} where i < 81", x=np.ones(40))


def test_rows_that_look_up_a_matrix(compiled, rng):
    formula = compiled.formula("y[n,o] = sum[k](gate[n,k] * sum[f](x[n,f] * W[e[n,k],o,f]))")
    rows = 700 if compiled.name == "cpu" else 31_001
    x, gate, W, seed = (rng.normal(size=shape) for shape in ((rows, 45), (rows, 2), (6, 50, 45), (rows, 50)))
    # One matrix has most rows, one a single row, and the first and the last have none.
    e = rng.choice([1, 2, 4], (rows, 2), p=[0.8, 0.1, 0.1])
    e[333, 1], W[0] = 3, np.nan
    inputs, shares = {"gate": gate, "x": x, "W": W, "e": e}, np.einsum("nk,nkg->ng", gate, np.eye(6)[e])
    einsum = partial(np.einsum, optimize=True)
    assert_close(formula(**inputs), einsum("ng,nf,gof->no", shares[:, 1:], x, W[1:]), 1e-12, 10)
    derivative = formula.vjp("x", "W")
    grad_x, grad_W = derivative(**inputs, grad_y=seed)
    assert_close(grad_x, einsum("ng,no,gof->nf", shares[:, 1:], seed, W[1:]), 1e-12, 10)
    assert_close(grad_W, einsum("ng,no,nf->gof", shares, seed, x), 1e-12, 100)
    assert formula.explain(**inputs).count("-> products") == 1
    assert derivative.explain(**inputs, grad_y=seed).count("-> products") == 2
    e[9, 0] = 6
    with pytest.raises(IndexError):
        formula(**inputs)


def test_long_windows(compiled, rng):
    formula = compiled.formula("total[i,c] = sum[k < 150](x[i+k,c]^2); most[i,c] = max[k < 144](x[i+143-k,c])")
    x = rng.normal(size=(80_000, 3))
    # A difference of running sums would lose what follows these.
    x[100, 0], x[200, 1] = 1e100, np.nan
    windows, (total, most) = np.lib.stride_tricks.sliding_window_view, formula(x)
    assert_close(total, windows(x**2, 150, 0).sum(2), 1e-13)
    np.testing.assert_array_equal(most, windows(x, 144, 0).max(2))
    assert formula.explain(x).count("-> pieces") == 2


@pytest.mark.parametrize(("order", "step"), [("ncijk", 1), ("nijkc", 1), ("ncijk", 2)])
def test_the_gradient_of_a_convolution_of_small_volumes(order, step):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    at = {"i": f"{step}*i + 2*p", "j": "j + q", "k": f"{step}*k + r"}
    x, y = ",".join(at.get(axis, axis) for axis in order), ",".join(order.replace("c", "o"))
    derivative = ricci.formula(f"y[{y}] = sum[c,p,q,r](x[{x}] * w[o,c,p,q,r])").vjp("x")
    volume, w = torch.randn(2, 3, 14, 11, 12, requires_grad=True), torch.randn(40, 3, 4, 5, 6)
    value = torch.nn.functional.conv3d(volume.double(), w.double(), None, (step, 1, step), 0, (2, 1, 1))
    seed = torch.randn(value.shape)

    def laid_out(tensor):
        return torch.einsum(f"ncijk->{order}", tensor.detach()).contiguous()

    want = laid_out(*torch.autograd.grad(value, volume, seed.double()))
    inputs = {"x": laid_out(volume), "w": w, "grad_y": laid_out(seed)}
    assert_close(derivative(**inputs), want, 1e-5, float(want.abs().max()))
    assert "-> taps" in derivative.explain(**inputs)
