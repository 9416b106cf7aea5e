"""The 35 problems of Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (1981).

Each is a formula that counts from 1, and the same residuals in NumPy, which also take complex unknowns.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import cos, exp, pi, r_, sin, sqrt


@dataclass
class Problem:
    name: str
    start: Any
    least: float  # the least sum of squares that the paper gives
    formula: str
    residuals: Callable[..., Any]  # of the unknowns, and then of the data
    data: dict[str, Any] = field(default_factory=dict)

    def start_at(self, factor: float) -> Any:
        """As in the paper, a start of zeros becomes one of the factor itself."""
        start = np.array(self.start, float)
        return factor * start if start.any() or factor == 1 else start + factor

    def values(self, x: Any) -> Any:
        return np.asarray(self.residuals(x, **self.data))

    def jacobian(self, x: Any) -> Any:
        """Exact, by complex steps."""
        return np.transpose([self.values(x + step).imag * 1e100 for step in 1e-100j * np.eye(len(x))])


def _numbers(text: str) -> Any:
    return np.array(text.split(), float)


def _upto(count: int) -> Any:
    return np.arange(1.0, count + 1)


def _padded(x: Any) -> Any:
    return r_[0, x, 0]


def _helix(x: Any) -> Any:
    turn = np.arctan(x[1] / x[0]) / (2 * pi) + (x[0].real < 0) / 2
    return [10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def _gulf(x: Any, t: Any) -> Any:
    gap = 25 + (-50 * np.log(t)) ** (2 / 3) - x[1]
    return exp(-((gap * np.sign(gap.real)) ** x[2]) / x[0]) - t


def _powell(x: Any) -> Any:
    a, b, c, d = x.reshape(-1, 4).T
    return r_[a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2]


def _wood(x: Any) -> Any:
    a, b, c, d = x
    return [10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)]


def _biggs(x: Any, t: Any) -> Any:
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


def _osborne(x: Any, t: Any, y: Any) -> Any:
    return y - x[0] * exp(-t * x[4]) - exp(-((t[:, None] - x[8:]) ** 2) * x[5:8]) @ x[1:4]


def _watson(x: Any, t: Any) -> Any:
    curve = np.polynomial.Polynomial(x)
    return r_[curve.deriv()(t) - curve(t) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1]


def _penalty(x: Any) -> Any:
    grown, wanted = exp(x / 10), exp(_upto(len(x)) / 10)
    small = r_[grown[1:] + grown[:-1] - wanted[1:] - wanted[:-1], grown[1:] - exp(-0.1)]
    return r_[x[0] - 0.2, sqrt(1e-5) * small, _upto(len(x))[::-1] @ x**2 - 1]


def _integral(x: Any, t: Any) -> Any:
    kernel = np.minimum.outer(t, t) * (1 - np.maximum.outer(t, t))
    return x + kernel @ (x + t + 1) ** 3 / 22


def _banded(x: Any) -> Any:
    band = np.tri(10, k=1) - np.tri(10, k=-6) - np.eye(10)
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


def _chebyquad(x: Any) -> Any:
    integrals = [0 if i % 2 else -1 / (i * i - 1) for i in range(1, len(x) + 1)]
    return np.polynomial.chebyshev.chebvander(2 * x - 1, len(x))[:, 1:].mean(0) - integrals


_BARD = _numbers(".14 .18 .22 .25 .29 .32 .35 .39 .37 .58 .73 .96 1.34 2.10 4.39")
_GAUSS = _numbers(".0009 .0044 .0175 .0540 .1295 .2420 .3521 .3989 .3521 .2420 .1295 .0540 .0175 .0044 .0009")
_MEYER = _numbers("34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872")
_KOWALIK = {
    "u": _numbers("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625"),
    "y": _numbers(".1957 .1947 .1735 .1600 .0844 .0627 .0456 .0342 .0323 .0235 .0246"),
}
_OSBORNE_1 = _numbers(""".844 .908 .932 .936 .925 .908 .881 .850 .818 .784 .751 .718 .685 .658 .628 .603 .580
    .558 .538 .522 .506 .490 .478 .467 .457 .448 .438 .431 .424 .420 .414 .411 .406""")
_OSBORNE_2 = _numbers("""1.366 1.191 1.112 1.013 .991 .885 .831 .847 .786 .725 .746 .679 .608 .655 .616 .606
    .602 .626 .651 .724 .649 .649 .694 .644 .624 .661 .612 .558 .533 .495 .500 .423 .395 .375 .372 .391 .396
    .405 .428 .429 .523 .562 .607 .653 .672 .708 .633 .668 .645 .632 .591 .559 .597 .625 .739 .710 .729 .720
    .636 .581 .428 .292 .162 .098 .054""")
_GRID = _upto(10) / 11
_ROSENBROCK = "a[i] = 10 * (x[2*i] - x[2*i-1]^2); b[i] = 1 - x[2*i-1]"
_POWELL = """a[i] = x[4*i-3] + 10 * x[4*i-2]; b[i] = sqrt(5) * (x[4*i-1] - x[4*i])
    c[i] = (x[4*i-2] - 2 * x[4*i-1])^2; d[i] = sqrt(10) * (x[4*i-3] - x[4*i])^2"""
_NEIGHBOURS = (
    "left[i] = ifelse(i > 1, x[i-1], 0) where i <= 10; right[i] = ifelse(i < 10, x[i+1], 0) where i <= 10\n"
)

# fmt: off
PROBLEMS = [
    Problem("Rosenbrock", [-1.2, 1], 0, _ROSENBROCK, lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]]),
    Problem("Freudenstein and Roth", [0.5, -2], 0,
            "a = x[1] - 13 + ((5 - x[2]) * x[2] - 2) * x[2]; b = x[1] - 29 + ((x[2] + 1) * x[2] - 14) * x[2]",
            lambda x: [x[0] + np.polyval([-1, 5, -2, -13], x[1]), x[0] + np.polyval([1, 1, -14, -29], x[1])]),
    Problem("Powell badly scaled", [0, 1], 0,
            "a = 1e4 * x[1] * x[2] - 1; b = exp(-x[1]) + exp(-x[2]) - 1.0001",
            lambda x: [1e4 * x.prod() - 1, exp(-x).sum() - 1.0001]),
    Problem("Brown badly scaled", [1, 1], 0,
            "a = x[1] - 1e6; b = x[2] - 2e-6; c = x[1] * x[2] - 2",
            lambda x: r_[x - [1e6, 2e-6], x.prod() - 2]),
    Problem("Beale", [1, 1], 0,
            "r[i] = y[i] - x[1] * (1 - x[2]^i)",
            lambda x, y: y - x[0] * (1 - np.cumprod([x[1]] * 3)), {"y": _numbers("1.5 2.25 2.625")}),
    Problem("Jennrich and Sampson", [0.3, 0.4], 124.362,
            "r[i] = 2 + 2 * i - sum[j](exp(i * x[j])) where i <= 10",
            lambda x: 2 + 2 * _upto(10) - exp(_upto(10) * x[0]) - exp(_upto(10) * x[1])),
    Problem("helical valley", [-1, 0, 0], 0,
            """a = 10 * (x[3] - 10 * (atan(x[2] / x[1]) / (2 * pi) + (x[1] < 0) / 2))
            b = 10 * (sqrt(x[1]^2 + x[2]^2) - 1); c = x[3]""", _helix),
    Problem("Bard", [1, 1, 1], 8.21487e-3,
            "r[i] = y[i] - x[1] - i / ((16 - i) * x[2] + min(i, 16 - i) * x[3])",
            lambda x, y: y - x[0] - _upto(15) / (_upto(15)[::-1] * x[1] + (8 - abs(_upto(15) - 8)) * x[2]),
            {"y": _BARD}),
    Problem("Gaussian", [0.4, 1, 0], 1.12793e-8,
            "r[i] = x[1] * exp(-x[2] * (t[i] - x[3])^2 / 2) - y[i]",
            lambda x, t, y: x[0] * exp(-x[1] * (t - x[2]) ** 2 / 2) - y, {"t": 4 - _upto(15) / 2, "y": _GAUSS}),
    Problem("Meyer", [0.02, 4000, 250], 87.9458,
            "r[i] = x[1] * exp(x[2] / (t[i] + x[3])) - y[i]",
            lambda x, t, y: x[0] * exp(x[1] / (t + x[2])) - y, {"t": 45 + 5 * _upto(16), "y": _MEYER}),
    Problem("Gulf", [5, 2.5, 0.15], 0,
            "r[i] = exp(-abs(25 + (-50 * log(t[i]))^(2/3) - x[2])^x[3] / x[1]) - t[i]",
            _gulf, {"t": _upto(99) / 100}),
    Problem("Box", [0, 10, 20], 0,
            "r[i] = exp(-t[i] * x[1]) - exp(-t[i] * x[2]) - x[3] * (exp(-t[i]) - exp(-10 * t[i]))",
            lambda x, t: exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t)),
            {"t": _upto(10) / 10}),
    Problem("Powell singular", [3, -1, 0, 1], 0, _POWELL, _powell),
    Problem("Wood", [-3, -1, -3, -1], 0,
            """a = 10 * (x[2] - x[1]^2); b = 1 - x[1]; c = sqrt(90) * (x[4] - x[3]^2); d = 1 - x[3]
            e = sqrt(10) * (x[2] + x[4] - 2); f = (x[2] - x[4]) / sqrt(10)""", _wood),
    Problem("Kowalik and Osborne", [0.25, 0.39, 0.415, 0.39], 3.07505e-4,
            "r[i] = y[i] - x[1] * (u[i]^2 + u[i] * x[2]) / (u[i]^2 + u[i] * x[3] + x[4])",
            lambda x, u, y: y - x[0] * u * (u + x[1]) / (u * (u + x[2]) + x[3]), _KOWALIK),
    Problem("Brown and Dennis", [25, 5, -5, -1], 85822.2,
            "r[i] = (x[1] + t[i] * x[2] - exp(t[i]))^2 + (x[3] + x[4] * sin(t[i]) - cos(t[i]))^2",
            lambda x, t: (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2,
            {"t": _upto(20) / 5}),
    Problem("Osborne 1", [0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5,
            "r[i] = y[i] - x[1] - x[2] * exp(-t[i] * x[4]) - x[3] * exp(-t[i] * x[5])",
            lambda x, t, y: y - x[0] - exp(-np.outer(t, x[3:])) @ x[1:3],
            {"t": 10 * (_upto(33) - 1), "y": _OSBORNE_1}),
    # The paper's 5.65565e-3 is a saddle: the data are those of (1, 10, 1, 5, 4, 3).
    Problem("Biggs", [1, 2, 1, 1, 1, 1], 0,
            """y[i] = exp(-t[i]) - 5 * exp(-10 * t[i]) + 3 * exp(-4 * t[i])
            r[i] = x[3] * exp(-t[i] * x[1]) - x[4] * exp(-t[i] * x[2]) + x[6] * exp(-t[i] * x[5]) - y[i]""",
            _biggs, {"t": _upto(13) / 10}),
    Problem("Osborne 2", [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2,
            "r[i] = y[i] - x[1] * exp(-t[i] * x[5]) - sum[k <= 3](x[1+k] * exp(-(t[i] - x[8+k])^2 * x[5+k]))",
            _osborne, {"t": (_upto(65) - 1) / 10, "y": _OSBORNE_2}),
    Problem("Watson", [0] * 9, 1.39976e-6,
            """r[i] = sum[j]((j - 1) * x[j] * t[i]^(j - 2)) - sum[j](x[j] * t[i]^(j - 1))^2 - 1
            a = x[1]; b = x[2] - x[1]^2 - 1""", _watson, {"t": _upto(29) / 29}),
    Problem("extended Rosenbrock", [-1.2, 1] * 5, 0, _ROSENBROCK,
            lambda x: r_[10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]]),
    Problem("extended Powell singular", [3, -1, 0, 1] * 3, 0, _POWELL, _powell),
    Problem("penalty 1", _upto(10), 7.08765e-5,
            "r[i] = sqrt(1e-5) * (x[i] - 1); s = sum[i](x[i]^2) - 0.25",
            lambda x: r_[sqrt(1e-5) * (x - 1), x @ x - 0.25]),
    Problem("penalty 2", [0.5] * 10, 2.93660e-4,
            """a = x[1] - 0.2; e[i] = exp(x[i] / 10)
            b[i] = sqrt(1e-5) * (e[i+1] + e[i] - exp((i + 1) / 10) - exp(i / 10)) where i < 10
            c[i] = sqrt(1e-5) * (e[i+1] - exp(-0.1)); d = sum[j]((11 - j) * x[j]^2) - 1""", _penalty),
    Problem("variably dimensioned", 1 - _upto(10) / 10, 0,
            "r[i] = x[i] - 1; a = sum[j](j * (x[j] - 1)); b = sum[j](j * (x[j] - 1))^2",
            lambda x: r_[x - 1, _upto(10) @ (x - 1), (_upto(10) @ (x - 1)) ** 2]),
    Problem("trigonometric", [0.1] * 10, 0,
            "r[i] = 10 - sum[j](cos(x[j])) + i * (1 - cos(x[i])) - sin(x[i])",
            lambda x: 10 - cos(x).sum() + _upto(10) * (1 - cos(x)) - sin(x)),
    Problem("Brown almost linear", [0.5] * 10, 0,
            "r[i] = x[i] + sum[j](x[j]) - 11 where i < 10; p = prod[j](x[j]) - 1",
            lambda x: r_[x[:-1] + x.sum() - 11, x.prod() - 1]),
    Problem("discrete boundary value", _GRID * (_GRID - 1), 0,
            _NEIGHBOURS + "r[i] = 2 * x[i] - left[i] - right[i] + (x[i] + t[i] + 1)^3 / 242",
            lambda x, t: -np.diff(_padded(x), 2) + (x + t + 1) ** 3 / 242, {"t": _GRID}),
    Problem("discrete integral equation", _GRID * (_GRID - 1), 0,
            """c[j] = (x[j] + t[j] + 1)^3
            below[i] = (1 - t[i]) * sum[j <= i](t[j] * c[j])
            r[i] = x[i] + (below[i] + t[i] * sum[j > i]((1 - t[j]) * c[j])) / 22""",
            _integral, {"t": _GRID}),
    Problem("Broyden tridiagonal", [-1] * 10, 0,
            _NEIGHBOURS + "r[i] = (3 - 2 * x[i]) * x[i] - left[i] - 2 * right[i] + 1",
            lambda x: (3 - 2 * x) * x - _padded(x)[:-2] - 2 * _padded(x)[2:] + 1),
    Problem("Broyden banded", [-1] * 10, 0,
            """near[i] = sum[j]((j != i && j >= i - 5 && j <= i + 1) * x[j] * (1 + x[j])) where i <= 10
            r[i] = x[i] * (2 + 5 * x[i]^2) + 1 - near[i]""", _banded),
    Problem("linear, full rank", [1] * 10, 10,
            "r[i] = ifelse(i <= 10, x[i], 0) - sum[j](x[j]) / 10 - 1 where i <= 20",
            lambda x: r_[x, [0] * 10] - x.sum() / 10 - 1),
    Problem("linear, rank 1", [1] * 10, 380 / 82,
            "r[i] = i * sum[j](j * x[j]) - 1 where i <= 20",
            lambda x: _upto(20) * (_upto(10) @ x) - 1),
    Problem("linear, rank 1, with zeros", [1] * 10, 454 / 74,
            "r[i] = (i < 20) * (i - 1) * sum[2 <= j < 10](j * x[j]) - 1 where i <= 20",
            lambda x: _padded(_upto(18)) * (_upto(10) @ _padded(x[1:-1])) - 1),
    Problem("Chebyquad", _upto(8) / 9, 3.51687e-3,
            """scan i <= 8 {
              T[i,j] = ifelse(i == 1, 2 * x[j] - 1, (4 * x[j] - 2) * T[i-1,j] - before[i-1,j])
              before[i,j] = ifelse(i == 1, 1, T[i-1,j]) where j <= 8
            }
            r[i] = mean[j](T[i,j]) + ifelse(i % 2 == 0, 1 / (i^2 - 1), 0)
            outputs r""", _chebyquad),
]
# fmt: on
