"""Fits the polynomials of generated code, and writes vector_tables.h and special_tables.h. It needs mpmath."""

import itertools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mpmath import mp

mp.dps = 50
Real = Any
HEADER = Path(__file__).parents[1] / "src/backend/cpu/kernels/vector_tables.h"
SPECIAL_HEADER = Path(__file__).parents[1] / "src/backend/emit/kernels/special_tables.h"
OPENING = "// Written by scripts/fit_polynomials.py. The factors of a polynomial P start with the constant one."
GRID_POINTS = 600


@dataclass
class Fit:
    """A polynomial P for `target`, whose errors times `weight` are relative errors of the function."""

    name: str
    meaning: str
    low: Real
    high: Real
    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    tolerance: Real = None


def odd(name: str, function: Callable[[Real], Real], reach: Real) -> Fit:
    return Fit(
        name,
        f"{name.lower()}(x) = x + x^3 P(x^2) up to {float(reach):.4g}",
        0,
        mp.mpf(reach) ** 2,
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def scaled_erfc(t: Real) -> Real:
    x = 3 * t / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def fits(bits: int) -> list[Fit]:
    # A large angle's count of quarter turns is itself rounded, so the rest can pass an eighth of a turn.
    eighth = mp.pi / 4 + (0.03 if bits == 32 else 0.001)
    erf_end, erfc_end = (4, mp.mpf(10.5)) if bits == 32 else (6, mp.mpf(27.5))
    root, half = mp.sqrt(2), mp.mpf(0.5)
    return [
        odd("SIN", mp.sin, eighth),
        Fit(
            "COS",
            "cos(x) = 1 - x^2 / 2 + x^4 P(x^2) as far",
            0,
            eighth**2,
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2,
            lambda z: z**2 / mp.cos(mp.sqrt(z)),
        ),
        odd("ASIN", mp.asin, 0.5),
        odd("ATAN", mp.atan, 1),
        odd("SINH", mp.sinh, 1),
        odd("ASINH", mp.asinh, 0.5625),
        Fit(
            "ATANH",
            "2 atanh(x) = 2 x + 2 x^3 / 3 + x^5 P(x^2) up to 0.1716, with the digits that a power needs",
            0,
            ((root - 1) / (root + 1)) ** 2,
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / 2 * (256 if bits == 32 else 2048),
        ),
        Fit(
            "LOG1P",
            "log1p(x) = x + x^2 P(x - 1/2) from 0 to 1",
            -half,
            half,
            lambda w: (mp.log1p(w + half) - w - half) / (w + half) ** 2,
            lambda w: (w + half) ** 2 / mp.log1p(w + half),
        ),
        Fit(
            "INVERSE_CBRT",
            "1 / cbrt(1 + x) = P(x) from -0.2929 to 0.4142, as a first guess",
            1 / root - 1,
            root - 1,
            lambda x: 1 / mp.cbrt(1 + x),
            lambda x: mp.cbrt(1 + x),
            1e-5,
        ),
        Fit(
            "ERF",
            "erf(x) = x + x P(x^2) up to 1",
            0,
            1,
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        ),
        Fit(
            "ERF_TAIL",
            f"erf(x) = 1 - 2^P(x - 1) from 1 to {erf_end}",
            0,
            erf_end - 1,
            lambda x: mp.log(mp.erfc(1 + x), 2),
            lambda x: mp.erfc(1 + x) + mp.mpf(2) ** (-18 if bits == 32 else -46),
        ),
        Fit(
            "ERFC",
            f"erfc(x) exp(x^2) (1 + 2 x) = 1 + t P(t - 1/2) with t = x / (x + 3), up to {erfc_end}",
            -half,
            erfc_end / (erfc_end + 3) - half,
            lambda w: (scaled_erfc(w + half) - 1) / (w + half),
            lambda w: (w + half) / scaled_erfc(w + half),
        ),
    ]


def relative(name: str, meaning: str, low: Real, high: Real, target: Callable[[Real], Real]) -> Fit:
    return Fit(name, meaning, mp.mpf(low), mp.mpf(high), target, lambda x: 1 / abs(target(x)))


def erfinv_at_depth(w: Real) -> Real:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def bessel_fits(n: int) -> list[Fit]:
    def near(s: Real) -> Real:
        return (mp.besselj(n, mp.sqrt(s + 8)) / mp.sqrt(s + 8) ** n - mp.mpf(0.5) ** n) / (s + 8)

    def amplitudes(w: Real) -> Real:
        return mp.sqrt(4 / w) * mp.conj(mp.hankel1(n, 4 / w)) * mp.expj(4 / w)

    far = f"sqrt(x) J{n}(x) has P(4 / x) as the factor of its"
    return [
        Fit(f"j{n}", f"J{n}(x) / x^{n} = {0.5**n} + x^2 P(x^2 - 8) up to 4", -8, 8, near, lambda _: 16),
        relative(f"j{n}_cosine", f"{far} cosine, from 4 on", 0, 1, lambda w: amplitudes(w).real),
        relative(f"j{n}_sine", f"{far} sine, from 4 on", 0, 1, lambda w: amplitudes(w).imag),
    ]


def special_fits(bits: int) -> list[Fit]:
    half, root = mp.mpf(0.5), mp.findroot(mp.digamma, 1.46)
    deepest = 16 if bits == 32 else 37
    return [
        Fit(
            "sinc",
            "sinc(x) = 1 + x^2 P(x^2) up to 1/2",
            0,
            half**2,
            lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.sincpi(mp.sqrt(z)),
        ),
        Fit(
            "erfcx",
            "erfcx(x) (1 + 2 x) = 1 + t P(t - 1/2) with t = x / (x + 3), from 0 on",
            -half,
            half,
            lambda w: (scaled_erfc(w + half) - 1) / (w + half),
            lambda w: (w + half) / scaled_erfc(w + half),
        ),
        relative(
            "erfinv",
            "erfinv(x) = x P(w - 2) with w = -log(1 - x^2), up to w = 4",
            -2,
            2,
            lambda w: erfinv_at_depth(w + 2),
        ),
        relative(
            "erfinv_tail",
            "erfinv(x) = x sqrt(w) P(4 / sqrt(w) - 1.375) from there on",
            4 / mp.sqrt(deepest) - 1.375,
            0.625,
            lambda u: erfinv_at_depth((4 / (u + 1.375)) ** 2) * (u + 1.375) / 4,
        ),
        relative(
            "lgamma",
            "lgamma(1 + t) = t (t - 1) P(t - 1/2) from 0 to 1",
            -half,
            half,
            lambda u: mp.loggamma(u + 1.5) / (u * u - 0.25),
        ),
        Fit(
            "lgamma_tail",
            "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x from 8 on",
            0,
            half**6,
            lambda z: (mp.loggamma(x := z**-half) - (x - half) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x,
            lambda _: half**5,
        ),
        relative(
            "digamma",
            "digamma(1 + t) = (1 + t - root) P(t - 1/2) from 0 to 1",
            -half,
            half,
            lambda u: mp.digamma(u + 1.5) / (u + 1.5 - root),
        ),
        Fit(
            "digamma_tail",
            "digamma(x) = log(x) - 1 / (2 x) - P(1 / x^2) / x^2 from 8 on",
            0,
            half**6,
            lambda z: (mp.log(x := z**-half) - half / x - mp.digamma(x)) / z,
            lambda _: half**6,
        ),
        *bessel_fits(0),
        *bessel_fits(1),
    ]


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), lambda n: errors[n] > 0)
    peaks = [max(run, key=lambda n: abs(errors[n])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(grid: list[tuple[Real, Real, Real]], terms: int) -> tuple[list[Real], Real]:
    """The factors with the least weighted error on a grid of (x, target, weight), and that error."""
    chosen = [(2 * n + 1) * len(grid) // (2 * terms + 2) for n in range(terms + 1)]
    for _ in range(30):
        points = [grid[n] for n in chosen]
        rows = [[*(x**k for k in range(terms)), (-1) ** n / w] for n, (x, _, w) in enumerate(points)]
        *factors, level = mp.lu_solve(mp.matrix(rows), mp.matrix([y for _, y, _ in points]))
        errors = [(mp.polyval(factors[::-1], x) - y) * w for x, y, w in grid]
        worst = max(map(abs, errors))
        if worst < 1.02 * abs(level):
            break
        chosen = alternating_peaks(errors, terms + 1)
    return factors, worst


def shortest_polynomial(fit: Fit, tolerance: Real) -> list[Real]:
    shares = [(1 - mp.cos(mp.pi * (n + 0.5) / GRID_POINTS)) / 2 for n in range(GRID_POINTS)]
    grid = [(x, fit.target(x), fit.weight(x)) for x in (fit.low + (fit.high - fit.low) * s for s in shares)]
    terms = 2
    while True:
        factors, error = remez(grid, terms)
        if error < tolerance:
            return factors
        terms += 1 + int(mp.log(error / tolerance, 1000))


def declaration(start: str, values: list[Real], bits: int) -> list[str]:
    numbers = ", ".join(str(np.dtype(f"float{bits}").type(float(value))) for value in values)
    return textwrap.wrap(f"{start}[] = {{{numbers}}};", 112, subsequent_indent="    ")


def table(name: str, meaning: str, values: list[Real], bits: int) -> str:
    return "\n".join([f"// {meaning}.", *declaration(f"static const real {name}", values, bits)])


def parts(value: Real, *widths: int) -> list[Real]:
    """Numbers of so many bits each, whose sum is nearest to the value."""
    found: list[Real] = []
    for width in widths:
        rest = value - sum(found)
        with mp.workprec(width):
            found.append(+rest)
    return found


def tables(bits: int) -> list[str]:
    digits, exponent_digits = (24, 8) if bits == 32 else (53, 11)
    short = digits - exponent_digits
    constants = [
        ("HALF_PI", "pi / 2 as a sum", parts(mp.pi / 2, digits, digits, digits)),
        ("TWO_THIRDS", "2 / 3 as a sum", parts(mp.mpf(2) / 3, digits, digits)),
        (
            "LN_2",
            "log(2) as a sum, whose first part times an exponent is exact",
            parts(mp.log(2), short, digits),
        ),
        ("LOG10_2", "log10(2) likewise", parts(mp.log10(2), short, digits)),
    ]
    polynomials = [
        (f"{fit.name}_FACTORS", fit.meaning, shortest_polynomial(fit, fit.tolerance or 0.55 * 2.0**-digits))
        for fit in fits(bits)
    ]
    return [table(*entry, bits) for entry in constants + polynomials]


def special_tables() -> list[str]:
    """Each is inside a function, so that a kernel gets only those that it uses."""
    lines = []
    for single, double in zip(special_fits(32), special_fits(64), strict=True):
        lines += [f"// {single.meaning}.", f"FUNCTION vreal v_fitted_{single.name}(vreal x) {{"]
        for branch, fit, bits, digits in ("#if REAL_BITS == 32", single, 32, 24), ("#else", double, 64, 53):
            factors = shortest_polynomial(fit, 0.55 * 2.0**-digits)
            lines += [branch, *declaration("  const real factors", factors, bits)]
        lines += ["#endif", "  return v_polynomial(x, factors, sizeof factors / sizeof(real));", "}"]
    return lines


def write(header: Path, lines: list[str]) -> None:
    header.write_text("\n".join([OPENING, "// clang-format off", *lines, "// clang-format on", ""]))


if __name__ == "__main__":
    write(HEADER, ["#if REAL_BITS == 32", *tables(32), "#else", *tables(64), "#endif"])
    write(SPECIAL_HEADER, special_tables())
