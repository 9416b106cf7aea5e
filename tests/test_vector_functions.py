"""The CPU's vector functions against mpmath, and against the C library on special values."""

import functools
import itertools
import re

import mpmath
import numpy as np
import pytest
import ricci
from scipy import special

# For each call: the most units in the last place that it may be off, its exact form, and that of NumPy.
FUNCTIONS = {
    "exp(x)": (1.5, mpmath.exp, np.exp),
    "expm1(x)": (2.5, mpmath.expm1, np.expm1),
    "log(x)": (1.5, mpmath.log, np.log),
    "log1p(x)": (2, mpmath.log1p, np.log1p),
    "log2(x)": (2.5, lambda x: mpmath.log(x, 2), np.log2),
    "log10(x)": (2.5, mpmath.log10, np.log10),
    "sin(x)": (2, mpmath.sin, np.sin),
    "cos(x)": (2, mpmath.cos, np.cos),
    "tan(x)": (4, mpmath.tan, np.tan),
    "asin(x)": (2.5, mpmath.asin, np.arcsin),
    "acos(x)": (1.5, mpmath.acos, np.arccos),
    "atan(x)": (2.5, mpmath.atan, np.arctan),
    "sinh(x)": (2, mpmath.sinh, np.sinh),
    "cosh(x)": (2, mpmath.cosh, np.cosh),
    "tanh(x)": (3, mpmath.tanh, np.tanh),
    "asinh(x)": (3, mpmath.asinh, np.arcsinh),
    "erf(x)": (2, mpmath.erf, special.erf),
    "erfc(x)": (3.5, mpmath.erfc, special.erfc),
    "cbrt(x)": (1, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), np.cbrt),
    "atan2(x, y)": (2.5, mpmath.atan2, np.arctan2),
    "x^y": (1, mpmath.power, lambda x, y: np.where(y == 0.5, np.sqrt(x), np.power(x, y))),
    "floor(x)": (0, None, np.floor),
    "ceil(x)": (0, None, np.ceil),
    "round(x)": (0, None, np.rint),
    "x % y": (0, None, lambda x, y: np.where(np.fmod(x, y) == 0, np.fmod(x, y), np.mod(x, y))),
}


def hard_arguments(dtype):
    rng, limits, n = np.random.default_rng(3), np.finfo(dtype), 60
    reach = np.log(limits.max)
    sizes = [0, 0.5, 1, 2, 3, np.inf, np.nan, limits.max, limits.smallest_subnormal, 2**limits.nmant + 1]
    pairs = np.array(list(itertools.product([*sizes, *-np.array(sizes)], repeat=2)))
    anywhere = 2 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp, n)
    near_one = 1 + rng.uniform(-1, 1, n) * 2 ** -rng.uniform(1, 20, n)
    # Near a multiple of pi / 2 all the leading digits of an angle cancel.
    turns = np.floor(2 ** rng.uniform(0, limits.nmant, 2 * n)) * np.pi / 2
    spread = [rng.uniform(0, end, n) for end in (0.7, 1.2, 4, 28, reach + 1)]
    x = np.concatenate([anywhere, near_one, turns, *spread]).astype(dtype)
    x *= rng.choice([-1, 1], len(x))
    # These exponents give powers of every size, which magnify the error of a logarithm.
    bases = np.r_[anywhere, near_one, rng.uniform(1.3, 1.5, n)].astype(dtype)
    exponents = rng.uniform(-reach - 10, reach, len(bases)) / np.log(bases)
    whole = rng.integers(-12, 12, n)
    return (
        np.r_[pairs[:, 0], x, bases, -spread[2]].astype(dtype),
        np.r_[pairs[:, 1], rng.permutation(x), exponents, whole].astype(dtype),
    )


@functools.cache
def expected(dtype):
    """For each call: the rounded values, their errors in the last place, and where mpmath gave those."""
    found = {}
    with np.errstate(all="ignore"), mpmath.workprec(80):
        x, y = hard_arguments(dtype)
        for call, (_, exact, rounded) in FUNCTIONS.items():
            arguments = np.array((x, y) if "y" in call else (x,))
            want = rounded(*(arguments.astype(float) if exact else arguments)).astype(dtype)
            # SciPy's erfc gives 0 where a subnormal number is right.
            is_tiny_tail = (call == "erfc(x)") & (x > 0) & (x < 40)
            is_ordinary = np.isfinite(want) & ((want != 0) | is_tiny_tail) & bool(exact)
            is_ordinary &= (np.isfinite(arguments) & (arguments != 0)).all(0) & (
                abs(x) < 1e9 if "erf" in call else True
            )
            lost = np.zeros(len(x))
            for i in np.flatnonzero(is_ordinary):
                value = exact(*map(mpmath.mpf, arguments[:, i].tolist()))
                want[i] = float(value)
                lost[i] = (value - float(want[i])) / float(last_place(want[i]))
            found[call] = want, lost, is_ordinary
    return x, y, found


def last_place(values):
    return abs(values) - np.nextafter(abs(values), -np.ones_like(values))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_errors_and_special_values(cpu_target, dtype):
    x, y, found = expected(dtype)
    text = "".join(f"f{n}[i] = {call}\n" for n, call in enumerate(FUNCTIONS))
    results = ricci.formula(re.sub(r"\b[xy]\b", r"\g<0>[i]", text))(x=x, y=y)
    for got, (call, (want, lost, is_ordinary)) in zip(results, found.items(), strict=True):
        errors = abs((got[is_ordinary] - want[is_ordinary]) / last_place(want[is_ordinary]) - lost[is_ordinary])
        assert errors.max(initial=0) <= FUNCTIONS[call][0], call
        got, want = got[~is_ordinary], want[~is_ordinary]
        is_rounded = np.isfinite(want) & (want != np.rint(want)) & bool(FUNCTIONS[call][0])
        np.testing.assert_array_max_ulp(got[is_rounded], want[is_rounded], 2)
        np.testing.assert_array_equal(got[~is_rounded], want[~is_rounded], call)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), call)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_results_that_a_real_can_hold_are_exact(dtype):
    largest = 2 ** (np.finfo(dtype).nmant + 1)
    powers = [(base, n, base**n) for base in range(-300, 300) for n in range(54) if abs(base**n) < largest]
    base, n, want = np.array(powers, dtype).T
    power, root, digits, bits = ricci.formula(
        "p[i] = b[i]^n[i]; r[i] = cbrt(w[i]); d[i] = log10(w[i]); l[i] = log2(w[i])"
    )(b=base, n=n, w=want)
    np.testing.assert_array_equal(power, want)
    np.testing.assert_array_equal(root[n == 3], base[n == 3])
    np.testing.assert_array_equal(digits[base == 10], n[base == 10])
    np.testing.assert_array_equal(bits[base == 2], n[base == 2])


def test_a_result_does_not_depend_on_its_neighbours(rng):
    formula = ricci.formula("s[i] = sin(x[i]); p[i] = x[i]^y[i]; m[i] = x[i] % y[i]")
    x, y = rng.uniform(1, 9, (2, 256)).astype("float32")
    strange = np.where(np.arange(256) % 2, x, -1e30).astype("float32")
    np.testing.assert_array_equal(np.array(formula(x, y))[:, 1::2], np.array(formula(strange, y))[:, 1::2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_of_waves_with_huge_angles(rng, dtype):
    # Powers of two keep the angles exact.
    q, x = 2.0 ** rng.integers(-3, 4, 70).astype(dtype), rng.normal(0, 30, 333).astype(dtype)
    x[200], q[9] = 1e15, np.inf
    formula = ricci.formula("y[i] = sum[j](sin(q[i] * x[j]) - 2 * cos(q[i] * x[j])); z = sum[j](cos(x[j]))")
    angles, (y, z) = np.outer(q, x).astype(float), formula(q, x)
    with np.errstate(invalid="ignore"):
        want = (np.sin(angles) - 2 * np.cos(angles)).sum(1)
    np.testing.assert_allclose([*y, z], [*want, np.cos(x.astype(float)).sum()], atol=500 * np.finfo(dtype).eps)


def test_log1p_on_a_gpu(gpu):
    x = np.r_[hard_arguments("float32")[0], np.linspace(-1, 3, 400_001, dtype="float32")]
    got = ricci.formula("y[i] = log1p(x[i])").options(device=gpu)(x)
    with np.errstate(all="ignore"):
        want = np.log1p(x.astype(float))
    is_ordinary = np.isfinite(want) & (want != 0)
    assert (abs(got - want)[is_ordinary] <= 4 * last_place(want.astype("float32")[is_ordinary])).all()
    np.testing.assert_array_equal(got[~is_ordinary], want[~is_ordinary])
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(x[want == 0]))
