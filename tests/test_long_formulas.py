"""What keeps long formulas quick to compile changes no result."""

import numpy as np
import pytest
import ricci
from support import assert_close


def source_of(formula, *inputs, **named):
    return formula.explain(*inputs, **named).partition("source:")[2]


def test_the_gradient_of_a_long_chain_takes_few_kernels(compiled, monkeypatch):
    monkeypatch.setenv("RICCI_COMPILE_JOBS", "3")
    factors = 1 - 1 / np.arange(2.0, 2102)
    steps = [f"x{n + 1}[i] = {factor} * x{n}[i] + x0[i]" for n, factor in enumerate(factors)]
    gradient = compiled.formula("\n".join(steps)).vjp("x0")
    slope, x = 1, np.arange(1.0, 21)
    for factor in factors:
        slope = factor * slope + 1
    assert_close(gradient(x, x), slope * x)
    assert source_of(gradient, x, x).count("#undef K") < 30


def test_a_kernel_with_many_functions_and_arguments(compiled, rng):
    forms = ["sin({})", "tanh({})", "log({})", "({})^1.7", "atan2({}, 2)"] * 20
    text = "y[i] = " + " + ".join(form.format(f"a{n} + x[i]") for n, form in enumerate(forms))
    formula, inputs = (
        compiled.formula(text),
        {f"a{n}": rng.random() for n in range(100)} | {"x": rng.random(21)},
    )
    assert_close(formula(**inputs), ricci.formula(text).options(backend="reference")(**inputs))
    assert source_of(formula, **inputs).count("_atan2_apart(") > 20


def test_a_large_scalar_derivative_keeps_zero_times_infinity():
    slope = ricci.formula("y = exp(sin(x)) / (1 + x^2) + relu(x - 9) * log(x)")
    for _ in range(5):
        slope = slope.grad("x")
    assert "s_chain_apart(" in source_of(slope, 0.0)
    # The Taylor series of the first term has 14/15 x^5.
    assert slope(0.0) == pytest.approx(112)


def test_the_source_holds_only_the_functions_that_it_uses():
    source = source_of(ricci.formula("y[i] = tanh(x[i])"), np.ones(100))
    assert "vreal v_expm1(" in source and "v_erf" not in source


def test_the_jacobian_of_300_scalar_unknowns_is_read_off_the_formula():
    formula = ricci.formula("\n".join(f"r{n} = a{n}^2 - a{(n + 1) % 300} - 2" for n in range(300)))
    start = ricci.Params({f"a{n}": 1.5 + n / 300 for n in range(300)})
    assert_close(ricci.fit(formula, start, solver="sparse_cg").params.flat, np.full(300, 2.0), 1e-6)
