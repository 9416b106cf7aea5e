"""NIST's reference problems for nonlinear regression: their models, and the reading of their files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

_PEAKS = "b1*exp(-b2*x) + b3*exp(-(x-b4)^2/b5^2) + b6*exp(-(x-b7)^2/b8^2)"
_DECAYS = "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)"
_CUBICS = "(b1 + b2*x + b3*x^2 + b4*x^3) / (1 + b5*x + b6*x^2 + b7*x^3)"
MODELS = {
    "Bennett5": "b1*(b2 + x)^(-1/b3)",
    "BoxBOD": "b1*(1 - exp(-b2*x))",
    "Chwirut1": "exp(-b1*x) / (b2 + b3*x)",
    "Chwirut2": "exp(-b1*x) / (b2 + b3*x)",
    "DanWood": "b1*x^b2",
    "ENSO": "b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4) + b6*sin(2*pi*x/b4)"
    " + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)",
    "Eckerle4": "b1/b2 * exp(-0.5*((x - b3)/b2)^2)",
    "Gauss1": _PEAKS,
    "Gauss2": _PEAKS,
    "Gauss3": _PEAKS,
    "Hahn1": _CUBICS,
    "Kirby2": "(b1 + b2*x + b3*x^2) / (1 + b4*x + b5*x^2)",
    "Lanczos1": _DECAYS,
    "Lanczos2": _DECAYS,
    "Lanczos3": _DECAYS,
    "MGH09": "b1*(x^2 + x*b2) / (x^2 + x*b3 + b4)",
    "MGH10": "b1*exp(b2/(x + b3))",
    "MGH17": "b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Misra1a": "b1*(1 - exp(-b2*x))",
    "Misra1b": "b1*(1 - (1 + b2*x/2)^(-2))",
    "Misra1c": "b1*(1 - (1 + 2*b2*x)^(-0.5))",
    "Misra1d": "b1*b2*x / (1 + b2*x)",
    "Nelson": "b1 - b2*x1*exp(-b3*x2)",
    "Rat42": "b1 / (1 + exp(b2 - b3*x))",
    "Rat43": "b1 / (1 + exp(b2 - b3*x))^(1/b4)",
    "Roszman1": "b1 - b2*x - atan(b3/(x - b4))/pi",
    "Thurber": _CUBICS,
}
HEADER_LINES = 60
# The one set of options under which all runs reach their certified digits.
TIGHT: dict[str, Any] = {"cost_tolerance": 1e-24, "step_tolerance": 1e-12}


def residual(name: str) -> str:
    """In terms of whole columns."""
    return f"{MODELS[name]} - {'log(y)' if name == 'Nelson' else 'y'}"


@dataclass
class Problem:
    name: str
    columns: dict[str, Any]
    starts: Any
    certified: Any
    deviations: Any

    @property
    def formula(self) -> str:
        return "r[i] = " + re.sub(r"\b(y|x\d?)\b", r"\1[i]", residual(self.name))

    def start(self, number: int) -> dict[str, float]:
        return {f"b{k + 1}": float(value) for k, value in enumerate(self.starts[number])}


def read_problem(folder: Path, name: str) -> Problem:
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    table = np.array(
        [line.split()[2:] for line in lines[:HEADER_LINES] if re.match(r"\s*b\d+ *=", line)], float
    ).T
    data = np.loadtxt(lines[HEADER_LINES:]).T.copy()
    names = ("y", "x1", "x2") if name == "Nelson" else ("y", "x")
    return Problem(name, dict(zip(names, data, strict=True)), table[:2], table[2], table[3])


def correct_digits(found: Any, certified: Any) -> float:
    """Of the worst element, and at most the 11 that are certified."""
    error = np.max(np.abs(np.asarray(found) / certified - 1))
    return float(np.clip(-np.log10(max(error, 1e-11)), 0, 11)) if np.isfinite(error) else 0.0
