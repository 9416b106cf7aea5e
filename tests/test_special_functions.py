"""Special functions and their derivatives, against mpmath."""

import functools
import re

import mpmath
import numpy as np
import pytest
import ricci
from mpmath import mp
from support import assert_close

INF, NAN = np.inf, np.nan


def erfcx_derivative(n, x):
    if x > 100:
        terms = (mp.rf(0.5, k) * (-1) ** k * mp.rf(2 * k + 1, n) / x ** (2 * k + 1 + n) for k in range(9))
        return (-1) ** n * mp.fsum(terms) / mp.sqrt(mp.pi)
    with mpmath.workprec(200):
        values = [mp.erfc(x) * mp.exp(x * x)]
        for k in range(n):
            values.append(2 * x * values[k] + (2 * k * values[k - 1] if k else -2 / mp.sqrt(mp.pi)))
    return values[n]


def sinc_derivative(n, x):
    if abs(x) > 10:
        terms = (mp.ff(n, k) * (-mp.pi * x) ** -k * mp.sinpi(x % 2 + (n - k) / 2) for k in range(n + 1))
        return mp.pi ** (n - 1) / x * mp.fsum(terms)
    first = n % 2
    series = mp.hyp1f2((n + first + 1) / 2, first + 0.5, (n + first + 3) / 2, -((mp.pi * x / 2) ** 2))
    return (-1) ** ((n + 1) // 2) * mp.pi**n * (mp.pi * x) ** first * series / (n + first + 1)


def polygamma(n, x):
    if x > 0:
        return mp.psi(n, x)
    # The derivatives of the cotangent are polynomials in it.
    factors = np.poly1d([1, 0])
    for _ in range(n):
        factors = factors.deriv() * np.poly1d([-1, 0, -1])
    cotangent = factors(mp.cospi(x) / mp.sinpi(x))
    return (-1) ** n * mp.psi(n, 1 - x) - mp.pi ** (n + 1) * cotangent


def wave(power, start=1, height=1):
    return lambda x: height * abs(x) ** -power if abs(x) > start else 0


# For each call: the most units in the last place that it may be off, its exact form, and, where it has roots,
# the size that those units are of.
FUNCTIONS = {
    "hypot(x, x * 0.5)": (2, lambda x: mp.hypot(x, x / 2), None),
    "atanh(x)": (3, lambda x: mp.atanh(x) if abs(x) < 1 else None, None),
    "acosh(x)": (3, lambda x: mp.acosh(x) if x > 1 else None, None),
    "sinc(x)": (3, mp.sincpi, None),
    "gelu(x)": (6, lambda x: x * mp.ncdf(max(min(x, 99), -99)), None),
    "erfcx(x)": (5, lambda x: erfcx_derivative(0, x) if x > -30 else None, None),
    "erfinv(x)": (4, lambda x: mp.erfinv(x) if abs(x) < 1 else None, None),
    "lgamma(x)": (8, lambda x: mp.re(mp.loggamma(x)), lambda x: 4 * (x < -1)),
    "digamma(x)": (6, lambda x: polygamma(0, x), lambda x: mp.log(3 - x) if x < 0 else 0),
    "besselj0(x)": (5, mp.j0, wave(0.5)),
    "besselj1(x)": (5, mp.j1, wave(0.5)),
}
for n in 1, 2, 5:
    limit = 6 + 2 * n
    FUNCTIONS |= {
        f"polygamma({n}, x)": (limit, functools.partial(polygamma, n), lambda x, n=n: (x < 0) * mp.psi(n, 0.5)),
        f"besselj({n + 1}, x)": (limit, functools.partial(mp.besselj, n + 1), wave(0.5, n + 1)),
        f"sinc_derivative({n}, x)": (limit, functools.partial(sinc_derivative, n), wave(1, 0.3, 3 ** (n - 1))),
        f"erfcx_derivative({n}, x)": (
            16 * n * n + 32,
            lambda x, n=n: erfcx_derivative(n, x) if x > -30 else None,
            None,
        ),
    }
EDGES = [0, 1, 2, -1, -2, INF, -INF, NAN]
AT_EDGES = {
    "hypot(x, inf - inf)": [NAN] * 5 + [INF, INF, NAN],
    "atanh(x)": [0, INF, NAN, -INF, NAN, NAN, NAN, NAN],
    "acosh(x)": [NAN, 0, np.arccosh(2), NAN, NAN, INF, NAN, NAN],
    "sinc(x)": [1, 0, 0, 0, 0, 0, 0, NAN],
    "gelu(x * 100)": [0, 100, 200, 0, 0, INF, 0, NAN],
    "erfcx(chain(x, inf))": [1, 0, 0, INF, INF, 0, INF, NAN],
    "erfinv(x)": [0, INF, NAN, -INF, NAN, NAN, NAN, NAN],
    "lgamma(x)": [INF, 0, 0, INF, INF, INF, INF, NAN],
    "digamma(x)": [-INF, -np.euler_gamma, 1 - np.euler_gamma, NAN, NAN, INF, NAN, NAN],
    "polygamma(1, x)": [INF, np.pi**2 / 6, np.pi**2 / 6 - 1, INF, INF, 0, NAN, NAN],
    "besselj0(chain(x, inf))": [1, 0, 0, 0, 0, 0, 0, NAN],
    "besselj(x, 0)": [1, 0, 0, NAN, NAN, NAN, NAN, NAN],
}


def formula_of(calls):
    text = "".join(f"f{n}[i] = {call}\n" for n, call in enumerate(calls))
    return ricci.formula(re.sub(r"\bx\b", "x[i]", text))


@functools.cache
def expected(dtype):
    rng, limits, n = np.random.default_rng(5), np.finfo(dtype), 8
    anywhere = 2 ** rng.uniform(limits.minexp, limits.maxexp - 1, n)
    near = [
        at + rng.uniform(-1, 1, n) * 2 ** -rng.uniform(1, limits.nmant, n) for at in (1, 2, 1.4616321449683622)
    ]
    x = np.concatenate([anywhere, *near, *(rng.uniform(0, end, n) for end in (1, 3, 5, 10, 30, 1e4))]).astype(
        dtype
    )
    x = np.r_[x, -x[x != np.floor(x)][::2]]
    found = {}
    with mpmath.workprec(120):
        for call, (_, exact, least) in FUNCTIONS.items():
            points = list(map(mp.mpf, x.tolist()))
            want = np.array([exact(point) for point in points], float)
            sizes = np.maximum(abs(want), [abs(float(least(point))) for point in points] if least else 0)
            found[call] = want, sizes, (sizes < limits.max) & (sizes > limits.tiny / limits.eps)
    return x, found


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_errors_and_edges(backend, dtype):
    x, found = expected(dtype)
    calls = [*FUNCTIONS, *AT_EDGES]
    results = formula_of(calls).options(**backend.options)(np.r_[x, EDGES].astype(dtype))
    too_far = {}
    for got, (call, (want, sizes, counts)) in zip(results, found.items(), strict=False):
        error = (abs(got[: len(x)][counts] - want[counts]) / sizes[counts]).max() / np.finfo(dtype).eps
        if not error <= FUNCTIONS[call][0]:
            too_far[call] = error
    assert not too_far
    for got, (call, want) in zip(results[len(FUNCTIONS) :], AT_EDGES.items(), strict=True):
        np.testing.assert_allclose(got[len(x) :], want, 8 * np.finfo(dtype).eps, err_msg=call)


SMOOTH = {
    "hypot(x, 2 - x)": lambda x: mp.hypot(x, 2 - x),
    "atanh(x / 9)": lambda x: mp.atanh(x / 9),
    "acosh(x + 4)": lambda x: mp.acosh(x + 4),
    "sinc(x)": mp.sincpi,
    "gelu(x)": lambda x: x * mp.ncdf(x),
    "erfcx(x)": lambda x: mp.erfc(x) * mp.exp(x * x),
    "erfcx(x + 1000)": lambda x: mp.erfc(x + 1000) * mp.exp((x + 1000) ** 2),
    "erfinv(x / 9)": lambda x: mp.erfinv(x / 9),
    "lgamma(x + 0.75)": lambda x: mp.log(abs(mp.gamma(x + 0.75))),
    "besselj0(x)": mp.j0,
    "besselj(size(v, 0), x)": mp.j0,
    "besselj1(x)": mp.j1,
}


@pytest.mark.parametrize("call", SMOOTH)
def test_derivatives_of_four_orders(call):
    formula = ricci.formula(f"inputs x, v; y = {call} + sum[i](v[i])").options(backend="reference")
    for order in range(1, 5):
        formula = ricci.formula(str(formula.grad("x"))).options(backend="reference")
        for x in -2.3, 0.0, 1e-7, 0.4, 7.5:
            with mpmath.workprec(80):
                want = float(mp.diff(SMOOTH[call], x, order))
            assert_close(formula(x, np.zeros(0)), want, 1e-12, abs(want) + (1e-20 if "1000" in call else 1e-4))


def test_orders_may_vary_and_single_numbers_agree(compiled, rng):
    calls = ["polygamma", "besselj", "sinc_derivative", "erfcx_derivative"]
    text = "".join(f"{call}_[i] = {call}(n[i], x[i]); {call}_0 = {call}(3, x[0])\n" for call in calls)
    n, x = np.r_[rng.integers(0, 12, 40), 30, 100, 100, 101, -1], rng.uniform(0.5, 20, 45)
    wanted = ricci.formula(text).options(backend="reference")(n, x)
    for got, want in zip(compiled(text, n=n, x=x), wanted, strict=True):
        assert_close(got, want, 1e-11)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_they_compile_for_a_gpu(dtype):
    calls = [call for call in FUNCTIONS if "5," not in call and "2, " not in call]
    formula = formula_of([*calls, "logaddexp(x, 1)", "uniform(3, i) + normal(3, i) * x"])
    assert "s_erfinv" in formula.options(cuda_architecture=90).explain(np.ones(100, dtype))


@pytest.mark.parametrize("call", ["polygamma(0.5, x)", "besselj(-1, x)", "polygamma(101, x)"])
def test_an_order_is_whole(call):
    with pytest.raises(ricci.FormulaError, match=r"order first, a whole number from 0 to 100"):
        ricci.formula(f"y = {call}")
