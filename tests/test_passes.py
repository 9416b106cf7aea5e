"""The two passes of reverse mode give what the VJP does. RICCI_TEST_SEEDS=1000 tries more formulas."""

import os
import pickle
import re

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, packed, results_by_name
from test_batch import dense_forms, ragged_forms

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "12")))
ATTENTION = """
score[b,i,j] = sum[e](q[b,i,e] * k[b,j,e])
total[b,i] = logsumexp[j](score[b,i,j])
o[b,i,d] = sum[j](exp(score[b,i,j] - total[b,i]) * v[b,j,d])"""
CAUSAL = "o[b,i,d] = sum[j <= i](softmax[j](sum[e](q[b,i,e] * k[b,j,e])) * v[b,j,d])"
ENTROPY = "loss = sum[i](logsumexp[c](z[i,c]) - z[i,y[i]])"
NORM = """
m[i] = mean[c](x[i,c])
y[i,c] = (x[i,c] - m[i]) * rsqrt(mean[u]((x[i,u] - m[i])^2) + 1e-5)"""


def check_passes(forms, seed, options):
    _, (formula, *derivatives), inputs = forms(seed)
    if not derivatives:
        pytest.skip("this formula has no derivative")
    plain = derivatives[0]
    forward, backward = formula.passes(*(name.removeprefix("grad_") for name in plain.outputs))
    saved = results_by_name(forward.options(**options), inputs)
    found = saved | results_by_name(backward.options(**options), inputs | saved)
    for name, want in (results_by_name(formula, inputs) | results_by_name(plain, inputs)).items():
        want = packed(want)
        assert_close(packed(found[name]), want, 1e-10, 1 + np.abs(want[np.isfinite(want)]).max(initial=0))


@pytest.mark.parametrize("forms", [dense_forms, ragged_forms])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas(forms, seed):
    check_passes(forms, seed, {})


@pytest.mark.parametrize("forms", [dense_forms, ragged_forms])
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 12])
def test_compiled_random_formulas(compiled, forms, seed):
    check_passes(forms, seed, {"backend": "compiled", **compiled.options})


@pytest.mark.parametrize(
    ("text", "names", "reducer"),
    [
        (ATTENTION, "qkv", "logsumexp"),
        (CAUSAL, "qkv", "logsumexp"),
        (ENTROPY, "z", "logsumexp"),
        (NORM, "x", "^2"),
    ],
)
def test_the_backward_pass_does_not_reduce_again(text, names, reducer):
    formula = ricci.formula(text)
    forward, backward = formula.passes(*names)
    assert reducer in str(formula.vjp(*names)) and reducer in str(forward)
    assert reducer not in str(pickle.loads(pickle.dumps(backward)))


@pytest.mark.parametrize(
    "term",
    [
        "sum[j < i](x[j,0] * sum[k](x[at[i],k])^2)",
        "ifelse(i > 0, sum[k](x[at[i],k])^2, 0)",
        "sum[j < i](softmax[j](x[at[i],j]) * j)",
    ],
)
def test_a_reducer_stays_under_its_guard(term, rng):
    formula = ricci.formula(f"y[i] = x[i,0] * {term}").options(backend="reference")
    inputs = {"x": rng.random((3, 3)), "at": np.array([-5, 0, 1]), "grad_y": rng.random(3)}
    forward, backward = formula.passes("x")
    found = results_by_name(backward, inputs | results_by_name(forward, inputs))
    assert_close(found["grad_x"], formula.vjp("x")(**inputs), 1e-12, 1)


def saved_elements(formula, *inputs):
    """Beyond the inputs."""
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        formula(*inputs)
    return sum(sizes) - sum(x.numel() for x in inputs)


def test_what_autograd_keeps_is_linear():
    attention = ricci.formula(ATTENTION).options(backend="reference")
    inputs = (torch.rand(3, 1, n, 2, requires_grad=True) for n in (20, 40))
    short, long = (saved_elements(attention, *parts) for parts in inputs)
    assert 0 < short <= 5 * 20 and long == 2 * short


LAYERS = "h[i,u] = tanh(sum[f](x[i,f] * W[u,f])); y[i,c] = sum[u](h[i,u] * V[c,u])"
LONG_SUMS = {
    "layers": (LAYERS, dict(x=(5, 130), W=(7, 130), V=(3, 7)), 5 * 7),
    "layers in one statement": (
        "y[i] = sum[c](sin(sum[u](tanh(mean[f](x[i,f] * W[u,f])) * V[c,u])))",
        dict(x=(5, 130), W=(140, 130), V=(3, 140)),
        5 * 140 + 5 * 3,
    ),
    "distances": (
        "y[b,i] = sum[j](w[j] / (1 + sum[k]((x[b,i,k] - z[b,j,k])^2)))",
        dict(w=(6,), x=(2, 5, 200), z=(2, 6, 200)),
        2 * 5 * 6,
    ),
    "convolutions": (
        "h[o,i] = relu(sum[c,u](x[c,i+u] * w[o,c,u])); y[i] = sum[o,u](h[o,i+u] * v[o,u])",
        dict(x=(50, 12), w=(4, 50, 3), v=(4, 2)),
        4 * 10,
    ),
    "a gate": (
        "a[i,u] = sum[f](x[i,f] * W[u,f]); y[i,c] = sum[u](V[c,u] * sum[f](x[i,f] * U[u,f]) * sigmoid(a[i,u]))",
        dict(x=(5, 130), W=(7, 130), V=(3, 7), U=(7, 130)),
        2 * 5 * 7,
    ),
    "short sums": (LAYERS, dict(x=(5, 128), W=(7, 128), V=(3, 7)), 0),
    "one of each row": (
        "s[i,j] = sum[k](x[i,k] * z[j,k]); y[i] = sin(s[i,div(i,2)])",
        dict(x=(5, 130), z=(7, 130)),
        0,
    ),
    "a band": (
        "s[i,j] = sum[k](x[i,k] * z[j,k]); y[i] = sum[j](ifelse(abs(i - j) < 2, sin(s[i,j]), 0))",
        dict(x=(5, 130), z=(7, 130)),
        0,
    ),
    "a product that has a cheaper order": (
        "s[i,j] = sum[k](x[i,k] * z[j,k]); y[i] = sum[j](s[i,j] * w[j])",
        dict(x=(5, 130), z=(7, 130), w=(7,)),
        0,
    ),
}


@pytest.mark.parametrize("case", LONG_SUMS)
def test_long_sums_are_kept_if_they_are_computed_in_full(backend, rng, case):
    text, shapes, count = LONG_SUMS[case]
    formula = backend.formula(text)
    forward, backward = formula.passes(*shapes)
    inputs = {name: rng.normal(size=shape) / 4 for name, shape in shapes.items()}
    saved = results_by_name(forward, inputs)
    kept = [name for name in saved if name.startswith("kept")]
    assert sum(saved[name].size for name in kept) == count
    assert_close(saved["y"], formula(**inputs), 1e-12, 10)
    inputs["grad_y"] = rng.normal(size=saved["y"].shape)
    found, wanted = results_by_name(backward, inputs | saved), results_by_name(formula.vjp(*shapes), inputs)
    for name, want in wanted.items():
        assert_close(found[name], want, 1e-12, 100)
    spoilt = results_by_name(backward, inputs | saved | {name: saved[name] + 1 for name in kept})
    assert any(not np.allclose(spoilt[name], want) for name, want in wanted.items()) == (count > 0)


@pytest.mark.parametrize(("points", "count"), [(2000, 2000**2), (3000, 0)])
def test_long_sums_are_kept_only_while_they_are_few(points, count):
    formula = ricci.formula("y[i] = sum[j](tanh(sum[k](x[i,k] * z[j,k])))")
    assert saved_elements(formula, *torch.rand(2, points, 130, requires_grad=True)) == count


@pytest.mark.parametrize("how", ["vmap", "compile"])
def test_kept_sums_under_the_transforms_of_pytorch(how):
    formula = ricci.formula(LAYERS)
    if how == "vmap":
        formula = torch.vmap(formula, in_dims=(0, None, None))
    else:
        formula = torch.compile(formula, backend="aot_eager", dynamic=True, fullgraph=True)
    for terms in 130, 20:
        shapes = (2, 5, terms)[how != "vmap" :], (7, terms), (3, 7)
        x, w, v = inputs = [(torch.randn(shape, dtype=torch.float64) / 9).requires_grad_() for shape in shapes]
        got, want = formula(x, w, v), (x @ w.T).tanh() @ v.T
        torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), inputs) for y in (got, want)))


def test_states_past_the_workspace_limit_are_not_kept():
    chain = ricci.formula("scan t { h[t,u] = tanh(h[t-1,u] * w[u] + x[t]) }; y[u] = h[end,u]")
    inputs = torch.rand(10, requires_grad=True), torch.rand(30)
    assert saved_elements(chain.options(backend="reference"), *inputs) >= 300
    assert saved_elements(chain.options(backend="reference", workspace_limit=1000), *inputs) <= 10


def test_large_scores_keep_their_digits(compiled):
    """A saved logsumexp of 1e6 is off by up to 0.03 in float32."""
    z = (1e6 + 3 * torch.randn(5, 40, device=compiled.name)).requires_grad_()
    z.data[0, 1:] = -torch.inf
    y = torch.zeros(5, dtype=torch.int64, device=compiled.name)
    (got,) = torch.autograd.grad(compiled.formula(ENTROPY)(z, y), z)
    (want,) = torch.autograd.grad(torch.nn.functional.cross_entropy(z.double(), y, reduction="sum"), z)
    torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-6)


def test_a_row_of_minus_infinity_spoils_only_a_gradient_that_reads_it(backend):
    formula = backend.formula("z[i] = logsumexp[j](s[i,j]); y[i] = sum[j](exp(s[i,j] - z[i]) * (j + 1))")
    forward, backward = formula.passes("s")
    inputs = {"s": np.full((3, 2), -np.inf), "grad_y": np.array([1.0, 0, 1])}
    inputs["s"][0] = 0
    found = results_by_name(backward, inputs | results_by_name(forward, inputs))
    np.testing.assert_allclose(found["grad_s"], [[-0.25, 0.25], [0, 0], [np.nan, np.nan]])


def test_what_is_saved_is_not_rounded():
    forward, _ = ricci.formula(ENTROPY).options(backend="reference", dtype="float16").passes("z")
    loss, *saved = forward(np.ones((2, 3), "float16"), [0, 1])
    assert loss.dtype == "float16" and {array.dtype.name for array in saved} == {"float32"}


@pytest.mark.parametrize("text", [ATTENTION, CAUSAL, CAUSAL.replace("* v", "* (i - j) * v")])
def test_attention_reads_its_result_in_place_of_a_pass_over_the_pairs(backend, rng, text):
    formula = backend.formula(text)
    forward, backward = formula.passes(*"qkv")
    assert re.search(r"grad_total\[b,i\] = -sum\[d\]\(chain\(grad_o\[b,i,d\], saved", str(backward))
    inputs = dict(zip(["q", "k", "v", "grad_o"], rng.normal(size=(4, 2, 9, 3)), strict=True))
    found = results_by_name(backward, inputs | results_by_name(forward, inputs))
    for name, want in results_by_name(formula.vjp(*"qkv"), inputs).items():
        assert_close(found[name], want, 1e-12, 10)


def test_the_result_of_attention_may_be_changed_in_place():
    attention, inputs = (
        ricci.formula(ATTENTION),
        torch.rand(3, 1, 5, 2, dtype=torch.float64, requires_grad=True),
    )
    (got,) = torch.autograd.grad(attention(*inputs).mul_(2).sum(), inputs)
    plain = torch.nn.functional.scaled_dot_product_attention(*inputs, scale=1)
    torch.testing.assert_close(got, *torch.autograd.grad(2 * plain.sum(), inputs))
