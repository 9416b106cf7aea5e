"""The library's line profiles, and the example of a spectrum."""

import runpy

import numpy as np
import pytest
import ricci
from manual import ROOT
from scipy import special, stats

PROFILES = """use peaks
v[i] = voigt(x[i], 1, s[i], g[i]); n[i] = gaussian(x[i], 1, s[i]); l[i] = lorentzian(x[i], 1, g[i])"""


def test_the_profiles_agree_with_scipy(backend):
    offsets = np.r_[np.linspace(-9, 9, 145), np.sqrt(2) * np.arange(0, 3, 0.125), 30, 45, -1e3, 1e8]
    widths = [(1, 0), (0, 1), (1, 1e-12), (1, 1e-3), (1, 1), (1, 8.8), (1, 9), (1e-9, 2), (300, 100)]
    x, (s, g) = 1 + np.tile(offsets, len(widths)), np.repeat(widths, len(offsets), axis=0).T
    found = backend.formula(PROFILES)(x=x, s=s, g=-g)
    np.testing.assert_allclose(found.v, special.voigt_profile(x - 1, s, g), 1e-12, 1e-300)
    np.testing.assert_allclose(found.n[s > 0], stats.norm.pdf(x[s > 0], 1, s[s > 0]), 1e-12, 1e-300)
    np.testing.assert_allclose(found.l[g > 0], stats.cauchy.pdf(x[g > 0], 1, g[g > 0]), 1e-12)


@pytest.mark.parametrize("gamma", [0, 0.01, 1, 9.5])
def test_the_slopes_of_the_voigt_profile(gamma):
    f = ricci.formula("use peaks; v[i] = voigt(x[i], c, s, g)", base=1).options(backend="reference")
    x, u = np.linspace(-6, 6, 49), 2**0.5
    z = (x + 1j * gamma) / u
    w = special.wofz(z) / (u * np.pi**0.5)
    slope = -2 * z * w + 2j / (u * np.pi)
    wanted = np.stack([-slope / u, -z * slope - w, 1j * slope / u], axis=1).real
    np.testing.assert_allclose(f.jacobian(ricci.Params(c=0, s=1, g=gamma), x=x), wanted, atol=1e-13)
    half = ricci.formula("use peaks; w = voigt_width(1, g) / 2").options(backend="reference")(gamma)
    assert special.voigt_profile(half, 1, gamma) / special.voigt_profile(0, 1, gamma) == pytest.approx(
        0.5, 4e-4
    )


def test_the_example_finds_its_lines():
    example = runpy.run_path(str(ROOT / "examples/spectrum.py"))
    r = example["fit_lines"](example["measure"]())
    assert r.converged and 0.7 < r.reduced_chi_square < 1.3
    assert (abs(r.params.flat - ricci.Params(example["TRUTH"]).flat) < 3.5 * r.stderr.flat).all()
