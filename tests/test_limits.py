"""Past a stated limit a formula is refused, under a cap on memory and time. Just below it, it runs."""

import os
import pickle
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ricci
from support import assert_close, with_mount


def joined(term, count):
    """A sum that is wide, and not deep."""
    groups = (range(start, start + 300) for start in range(0, count, 300))
    return " + ".join(f"({' + '.join(map(term.format, group))})" for group in groups)


def chain(count):
    return "\n".join(f"x{n + 1}[i] = x{n}[i] + 1" for n in range(count))


def doubling(count):
    steps = (f"def f{n + 1}(x) -> y {{ u = f{n}(x); y = f{n}(u) }}" for n in range(count))
    return "\n".join(["def f0(x) -> y { y = x + 1 }", *steps, f"z = f{count}(a)"])


def indices(count, form="i{}"):
    return ",".join(map(form.format, range(count)))


TOO_LARGE = {
    "text": (lambda: "y = 1" + " " * 2**24, "longer than 16 MiB"),
    "name": (lambda: "y = " + "x" * 10**6, "longer than 255 bytes"),
    "statements": (lambda: chain(100_000), "more than 10000 statements"),
    "doubling definitions": (lambda: doubling(40), "more than 10000 statements"),
    "long definitions": (
        lambda: "def g(x) -> y { y = x" + "\n" * 10**6 + "}\n" + indices(9000, "z{} = g(a)").replace(",", "\n"),
        "expand to more than",
    ),
    "scan": (lambda: f"scan t {{ {indices(1001, 'h{}[t] = x[t]').replace(',', ';')} }}", "at most 1000"),
    "brackets": (lambda: "y = " + "(" * 10**5 + "x" + ")" * 10**5, "more than 200 levels"),
    "signs": (lambda: "y = " + "-" * 10**5 + "x", "more than 200 levels"),
    "powers": (lambda: "y = " + "x^" * 10**5 + "x", "more than 200 levels"),
    "depth": (lambda: "y = " + "x+" * 10**5 + "x", "more than 2000 operations deep"),
    "rank": (lambda: f"y[{indices(17)}] = 1 where {indices(17, 'i{} < 1')}", "more than 16 axes"),
    "indices": (lambda: f"y = 0; y += 1 where {indices(10**5, 'i{} < 1')}", "more than 200 indices"),
    "reducers": (lambda: "y = " + joined("sum[i](x[i] * {})", 90_000), "more than 10000 reducers"),
    "outputs": (lambda: f"outputs {indices(10**5)}\ni0 = 1", "does not define the output"),
    "memory": (lambda: "y[i] = " + joined("sin(x[i] * {}.5)", 90_000), "needs more than 1024 MiB"),
    "arguments": (lambda: "y = " + joined("x{}", 3000), "too many tensors"),
}
CALL = "f = ricci.formula(sys.stdin.read()); f(*[np.ones(3) if '[i]' in str(f) else 1.0] * len(f.inputs))"


def refusal(code, text=""):
    """The caps are far above what a refusal takes. They turn a hang into a failure."""

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    done = subprocess.run(
        [sys.executable, "-c", f"import sys, ricci, numpy as np\n{code}"],
        input=text,
        capture_output=True,
        text=True,
        preexec_fn=cap,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert done.returncode == 1, done.stderr[-1000:]
    return done.stderr


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_a_formula_past_a_limit(kind):
    make, words = TOO_LARGE[kind]
    assert words in refusal(CALL, make()).partition("FormulaError")[2]


def test_derivatives_that_grow_without_end():
    code = "f = ricci.formula(sys.stdin.read())\nwhile True: f = f.grad('x')"
    assert "FormulaError" in refusal(code, "y = " + "tanh(" * 30 + "x" + ") * x" * 30)


def test_a_derivative_too_large_to_compile():
    code = "f = ricci.formula('y = exp(sin(x)) / (1 + x^2)')\nfor order in range(10): f = f.grad('x')"
    assert "FormulaError: the derivative is too large to compile" in refusal(code)


def test_a_result_past_the_cap_is_refused_with_its_size():
    assert "no room for 7.451 GiB" in refusal("ricci.formula('y[i] = 1.0 where i < n')(10**9)")


def test_a_result_past_the_limit_of_a_container():
    with open("/proc/swaps") as swaps:
        if len(swaps.readlines()) > 1:
            pytest.skip("swap would hold the result")
    code = "import ricci; f = ricci.formula('y[i] = 1.0 where i < n'); print(f(10**6).sum()); f(2**27)"
    pretence = "mount -t tmpfs none /sys/fs/cgroup; echo 536870912 > /sys/fs/cgroup/memory.max"
    done = with_mount(pretence, sys.executable, "-c", code)
    assert done.stdout == "1000000.0\n" and "no room for 1 GiB" in done.stderr


def test_formulas_just_within_the_limits(compiled):
    assert compiled(chain(10_000), x0=np.zeros(3)).tolist() == [10_000] * 3
    assert compiled(doubling(12), a=0.5) == 4096.5
    ones = np.ones((1,) * 16)
    assert compiled(f"y[{indices(16)}] = 2 * x[{indices(16)}]", x=ones).sum() == 2
    assert len(ricci.formula("y = " + joined("x{}", 60_000)).inputs) == 60_000


def test_printing_adds_no_brackets_to_signs():
    assert ricci.formula(str(ricci.formula("y = " + "-" * 151 + "x")))(2.0) == -2


def test_a_derivative_too_deep_for_its_text_still_runs_and_pickles():
    slope = ricci.formula("y = " + " * ".join(f"(x + {n}.5 / 1000)" for n in range(210))).grad("x")
    factors = 0.9 + (np.arange(210) + 0.5) / 1000
    assert_close(pickle.loads(pickle.dumps(slope))(0.9), factors.prod() * (1 / factors).sum())
    with pytest.raises(ricci.FormulaError, match="more than 200 levels"):
        ricci.formula(str(slope))


def test_the_deepest_formula_on_a_small_stack(backend):
    text = "y[i] = " + "x[i] / 2 + " * 1900 + "relu(" * 190 + "x[i]" + ")" * 190 + " - 951"

    def work():
        formula, start = backend.formula(text), ricci.Params(x=[3.0, 2])
        assert str(formula).count("relu") == 190 and formula.explain(start)
        assert_close(formula.vjp("x")(start["x"], np.ones(2)), [951, 951])
        for solver in ("sparse_cg", "matrix_free"):
            assert_close(ricci.fit(formula, start, solver=solver).params["x"], [1, 1])

    usual = threading.stack_size(128 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
    finally:
        threading.stack_size(usual)
