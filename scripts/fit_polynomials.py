"""Fits the polynomials of the CPU's vector functions, and writes them to vector_tables.h. It needs mpmath."""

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


def table(name: str, meaning: str, values: list[Real], bits: int) -> str:
    numbers = ", ".join(str(np.dtype(f"float{bits}").type(float(value))) for value in values)
    lines = textwrap.wrap(f"static const real {name}[] = {{{numbers}}};", 112, subsequent_indent="    ")
    return "\n".join([f"// {meaning}.", *lines])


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


if __name__ == "__main__":
    opening = (
        "// Written by scripts/fit_polynomials.py. The factors of a polynomial P start with the constant one."
    )
    lines = [opening, "// clang-format off", "#if REAL_BITS == 32", *tables(32), "#else", *tables(64), "#endif"]
    HEADER.write_text("\n".join([*lines, "// clang-format on", ""]))
