"""Forms of the notation against closed forms, and what is said about text that is not a formula."""

import numpy as np
import pytest
import ricci
from support import assert_close

INF, NAN = np.inf, np.nan
X = [1.0, 4, 9, 16]
FORMS = [
    ("y = -2^2 + 2^-1 + 2**3^2 + 7 % -3 + 7 / 2", {}, -4 + 0.5 + 512 - 2 + 3.5),
    ("y = (1 < 2) + !0 + (1 && 0) + (0 || 3) + round(2.5) + round(3.5) + div(-7, 2)", {}, 3 + 6 - 4),
    ("σ² = θ \u2212\u00a01 +\n 2 # a comment\ny = (σ²\n * pi)", {"θ": 3}, 4 * np.pi),
    ("y[i] = sum[k](x[i+k] * w[k])", {"x": X, "w": [1, 10]}, [41, 94, 169]),
    ("y[i] = x[2*i+1]", {"x": X}, [4, 16]),
    ("y[i] = x[i+lag] - x[i]", {"x": X, "lag": 2}, [8, 12]),
    ("y[i] = x[i+9]", {"x": X}, []),
    ("y[i] = x[end-i] + x[end] + last(i) + size(x, 0)", {"x": X}, [39, 32, 27, 24]),
    ("y[i] = x[floor(u[i])]", {"x": X, "u": [2.7, 0.1]}, [9, 1]),
    ("y[i] = sum[lo[i] <= j < hi[i]](x[j])", {"x": X, "lo": [0, 3, 2], "hi": [2, 1, 4]}, [5, 0, 25]),
    ("y[i] = sum[j < i](x[i-j] * x[i-1]) where i < 3", {"x": X}, [0, 4, 52]),
    ("y = mean[i, j <= i](x[i] * x[j])", {"x": [1.0, 2]}, 7 / 3),
    ("y = sum[i < 2](x[i]) + prod[i >= 2](x[i])", {"x": X}, 5 + 144),
    ("y[r] = largest[j](x[j], r - 1) where r < 6", {"x": X}, [-INF, 16, 9, 4, 1, -INF]),
    ("y[i] = smallest[j](x[j], q[i])", {"x": [5, 3, 4], "q": [2, 0]}, [5, 3]),
    ("y = smallest[j](x[j], div(size(x,0), 2))", {"x": [5.0, 1, 9, 2, 7]}, 5),
    ("y[i] = m[i] * 3 + (m[i] || 0)", {"m": np.array([True, False])}, [4, 0]),
    ("y = sum[i](n[i] * n[i])", {"n": np.int32([2**30, 2**30 + 1])}, 2**61 + 2**31 + 1),
    ("y[i,j] = 0 where i < 2, j < 2; y[i,i] += x[i]; y[0,1] += 5", {"x": [1.0, 2]}, [[1, 5], [0, 2]]),
    ("y[c] = 1 where c < 2; y[b[i]] += 1 if b[i] < 2", {"b": [0, 7, 0]}, [3, 1]),
    ("def f(x, c) -> p, q { p = x * c; q = p + 1 }; u, v = f(a, 2 * a); y = u * v", {"a": 3}, 18 * 19),
    ("y[i] = ifelse(size(e,0) > 0, e[0], x[i])", {"e": np.zeros(0), "x": X}, X),
]
EMPTY = {
    "sum": 0,
    "prod": 1,
    "mean": NAN,
    "min": INF,
    "max": -INF,
    "logsumexp": -INF,
    "argmin": -1,
    "argmax": -1,
}
MISTAKES = [
    ("y[i] = x[i] +", "expected a value"),
    ("y[i] = x[i] 2", "expected an operator"),
    ("y[i] = (x[i]", r"expected '\)'"),
    ("y[i] = sqrtt(x[i])", "Did you mean 'sqrt'"),
    ("y = summ[i](x[i])", "Did you mean 'sum'"),
    ("y = sum(x)", "needs an index"),
    ("y[i] = sum[i](x[i])", "'i' is already in use"),
    ("y[i,i] = x[i]", "twice on the left"),
    ("y[i+1] = x[i]", "plain indices"),
    ("y[i] = 1", "'i' has no range"),
    ("y[i,j] = x[i+j]", "has no range"),
    ("y = 1; y = 2", "defined twice"),
    ("y = x; x = 1", "read before it is defined"),
    ("y[i] = x[i] + x[i,i]", "subscripts here"),
    ("y = 1 < x < 3", "do not chain"),
    ("y = atan2(x)", "takes 2 arguments"),
    ("y = x @ z", "'@' has no meaning"),
    ("y[i] += x[i]", "is not defined"),
    ("y[i] = x[i]; z = y[0]; y[i] += 1", "is read before"),
    ("y = argmin[i,j](x[i,j])", "takes one index"),
    ("y[i] = x[i] where 1 <= i < 3", "no lower bound"),
    ("def f(x) -> y { y = f(x) }; z = f(a)", "uses itself"),
    ("def f(x) -> y { u = x }; z = f(a)", "does not define its result"),
    ("use euclidian", "Did you mean 'euclidean'"),
    ("# nothing", "defines nothing"),
    ("y = " + "(" * 5000 + "1" + ")" * 5000, "nests more than 200"),
    ("y = " + " + ".join(["x"] * 5000), "more than 2000 operations deep"),
]


@pytest.mark.parametrize(("text", "inputs", "expected"), FORMS, ids=[form[0][:50] for form in FORMS])
def test_form(backend, text, inputs, expected):
    formula = backend.formula(text)
    assert_close(formula(**inputs), expected, 1e-15)
    assert_close(ricci.formula(str(formula)).options(backend="reference")(**inputs), expected, 1e-15)


@pytest.mark.parametrize("name", EMPTY)
def test_empty_ranges(backend, name):
    assert_close(backend(f"y[i] = {name}[j](x[i,j])", x=np.zeros((2, 0))), [EMPTY[name]] * 2)
    assert_close(backend(f"y[i] = {name}[j < n[i]](x[j])", x=X, n=[0, -1]), [EMPTY[name]] * 2)


@pytest.mark.parametrize(("text", "words"), MISTAKES, ids=[words for _, words in MISTAKES])
def test_mistake(text, words):
    with pytest.raises(ricci.FormulaError, match=words):
        ricci.formula(text)


def test_the_caret_stands_under_the_mistake():
    with pytest.raises(ricci.FormulaError) as caught:
        ricci.formula("u = 1\nθ[i] = A[i,j]")
    assert str(caught.value).startswith("line 2: the index 'j'")
    assert str(caught.value).splitlines()[1:] == ["  θ[i] = A[i,j]", "             ^"]


@pytest.mark.parametrize(
    ("text", "inputs", "words"),
    [
        ("y[i] = x[i] - x[i-1]", {"x": X}, "subscript -1 is out of bounds: axis 0 of 'x' has 4"),
        ("y = sum[i < 5](x[i])", {"x": X}, "subscript 4 is out of bounds"),
        ("y = x[0]", {"x": np.zeros(0)}, "has 0 positions"),
        ("y[i] = ifelse(i > 0, x[i+1], 0) where i < 4", {"x": X}, "subscript 4 is out"),
        ("y[i] = x[u[i]]", {"x": X, "u": [1.5]}, r"\(from 'u'\) .* is not a whole number"),
        ("y[i] = x[u[i]]", {"x": X, "u": [NAN]}, "is not a whole number"),
        ("y[c] = 0 where c < 2; y[b[i]] += 1", {"b": [0, -(2**40)]}, "-1099511627776"),
        ("y[c] = 0 where c < 0; y[b[i]] += 1", {"b": [0]}, "has 0 positions"),
    ],
)
def test_subscripts_out_of_bounds(backend, text, inputs, words):
    with pytest.raises(ricci.BoundsError, match=words):
        backend(text, **inputs)


def test_types(backend):
    single, double = np.ones(2, "float32"), np.ones(2)
    add = backend.formula("y[i] = x[i] + z[i] * s")
    assert add(single, single, 2.5).dtype == add(single, [1, 2], np.float64(2)).dtype == np.float32
    assert add(single, double, 2).dtype == add([1, 2], [1, 2], 2.5).dtype == np.float64
    assert add(np.int32([1, 2]), [True, False], 2).dtype == np.int64


def test_inputs_and_outputs_keep_their_order():
    formula = ricci.formula("u[i] = b[i] * a where i < n; w = c; v[i] = u[i]")
    assert (formula.inputs, formula.outputs) == (("b", "a", "n", "c"), ("w", "v"))
    assert ricci.formula("u = a; v = u", outputs=("v", "u")).outputs == ("v", "u")
    assert ricci.formula("y = grad_a * a").grad("a").outputs == ("grad_a_2",)


def test_a_long_chain_of_statements(compiled):
    text = "\n".join(f"x{n + 1}[i] = sin(x{n}[i]) + x{n}[i] / 2" for n in range(500))
    x = want = np.linspace(-1, 1, 20)
    for _ in range(500):
        want = np.sin(want) + want / 2
    assert_close(compiled(text, x0=x), want, 1e-12)


@pytest.mark.parametrize(
    ("text", "x", "gradient"),
    [
        ("abs(x[0]) + relu(x[1]) + sqrt(x[0]) + cbrt(x[1]) + atan2(x[0], x[1])", [0.0, 0], [0, 0]),
        ("min(x[0], x[1]) + 2 * max(x[1], x[0])", [1.0, 1], [1, 2]),
        ("max[i](x[i]) + clamp(x[2], 0, 3)", [3.0, 3, 3], [1, 0, 1]),
        ("logsumexp[i](x[i])", [-INF, -INF], [0, 0]),
        ("prod[i](x[i])", [2.0, 0, 5], [0, 10, 0]),
        ("min(1, 1 / x[0]) + min[i](1 / x[i])", [0.0, 1], [0, -1]),
        ("smallest[i](x[i], 1) + x[0]^x[2]", [2.0, 9, 3], [12, 0, 1 + 8 * np.log(2)]),
    ],
)
def test_derivatives_at_kinks(backend, text, x, gradient):
    formula = backend.formula(f"y = {text}")
    assert_close(formula.grad("x")(x), gradient)
    assert_close([formula.jvp("x")(x, unit) for unit in np.eye(len(x))], gradient)


def test_derivatives_print_in_the_notation():
    derivative = ricci.formula("d[i,j] = sum[k]((a[i,k] - b[j,k])^2)").vjp("a")
    assert str(derivative) == "grad_a[i,k] = 2 * sum[j](chain(grad_d[i,j], a[i,k] - b[j,k]))".join(
        ["inputs a, b, grad_d\n", ""]
    )


def test_an_inner_sum_is_not_mistaken_for_the_outer_one(compiled, rng):
    x, w = rng.random((20, 30)), rng.random(5)
    assert_close(compiled("y[c] = w[c] * sum[i,j](x[i,j])", x=x, w=w), w * x.sum())


def test_and_and_or_guard_reads(backend):
    formula = backend.formula("""
        up[i] = i > 0 && x[i] > x[i-1]
        jumps[i] = i == 0 || x[i] > 3 * x[i-1]
        nested[i] = i > 0 && (i < 2 || x[i-2] > 2) && x[i-1] < x[i]
        found[n] = !(at[n] < 0 || at[n] > 3) && sum[j](x[j] * x[at[n]]) > 200
        h[c] = 0 where c < 2; h[0] += x[i] where i < 4 if i > 1 && x[i-2] > 2""")
    got = formula(X, [-1, 3, 0, 4])
    assert [y.tolist() for y in got] == [[0, 1, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [0, 1, 0, 0], [16, 0]]
    rising = backend("y[s,t] = t > 0 && x[s,t] > x[s,t-1]", x=[[1.0, 2], [], [3.0]])
    assert rising.packed.tolist() == [0, 1, 0]
    with pytest.raises(ricci.BoundsError):
        backend("y[i] = x[i] > 0 && x[i-1] > 0", x=X)


def test_derivatives_keep_such_guards(backend):
    loss = backend.formula(
        "y = sum[i](ifelse(i > 0 && x[i] > x[i-1], (x[i] - x[i-1])^2, 0) + (i == 0 || x[i-1] > 2) * x[i])"
    )
    assert_close(loss.grad("x")(X), [-5, -4, -3, 15])
    assert_close(loss.jvp("x")(X, [0.0, 1, 0, 1]), 11)


@pytest.mark.parametrize(
    ("text", "base", "advice"),
    [
        ("d[i] = x[i] - x[i-1]", 0, ["ifelse(i-1 >= 0, x[i-1], 0)", "x[i+1] - x[i]"]),
        ("d = sum[k](x[k] - x[k-2])", 1, ["ifelse(k-2 >= 1, x[k-2], 0)", "x[k+2] - x[k]"]),
        ("y[i] = sum[k < 2](x[i] * x[i-k])", 0, ["ifelse(i-k >= 0, x[i-k], 0)"]),
        ("y[i] = x[2*i+1] where i < 4", 0, ["ifelse(2*i+1 < size(x, 0), x[2*i+1], 0)"]),
        ("y[i] = x[i]; y[i-1] += x[i]", 0, ["'if i-1 >= 0'"]),
    ],
)
def test_a_shift_out_of_bounds_shows_what_to_write(backend, text, base, advice):
    with pytest.raises(ricci.BoundsError) as failure:
        backend.formula(text, base=base)(X)
    assert all(words in str(failure.value) for words in advice), failure.value


def test_an_own_definition_hides_the_librarys_only_from_the_formula():
    text = "use euclidean\n"
    text += "def rescaled_by(x) -> y { y[i,k] = 2 * x[i,k] }; u = rescaled_by(a); d = euclidean(u, b)"
    assert ricci.formula(text).options(backend="reference")([[3.0, 4]], [[0.0, 0]]).item() == 10


def test_such_guards_hold_in_long_rows_and_in_the_gradient_of_a_scan(compiled):
    rows = ricci.Ragged(np.ones(5002), [0, 5000, 5001, 5002])
    assert compiled("y[s] = s > 0 && sum[t](x[s-1,t]) > sum[t](x[s,t])", x=rows).tolist() == [0, 1, 0]
    scan = compiled.formula("scan t { h[t] = x[t] * (t > 0 && tanh(h[t-1] + x[t-1]) > 0) }")
    assert scan.vjp("x")(X, np.ones(4)).tolist() == [0, 1, 1, 1]


def test_a_bound_that_names_the_size_of_an_input():
    formula = ricci.formula("n = size(d, 0); s[i] = 2 * i where i < n; y[i] = s[i] + d[i]")
    assert formula.options(backend="reference")([1.0, 1, 1]).tolist() == [1, 3, 5]


def test_the_letter_pi_is_a_name_whose_absence_suggests_the_constant(run):
    formula = ricci.formula("y = 2π * r").options(backend="reference")
    assert formula(π=3, r=1) == 6
    for call in (lambda: formula(r=1), lambda: formula(ricci.Params(r=1))):
        with pytest.raises(ricci.ArgumentError, match="'π'; the constant is written pi"):
            call()
    assert "written pi" in run("eval", "y = 2π", status=1).stderr
    assert "written pi" in run("fit", "y = 2π - r", "--start", "r=1", status=1).stderr
