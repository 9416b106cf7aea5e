"""Generated code for processors and GPUs other than this machine's."""

import re

import numpy as np
import pytest
import ricci
from support import DISTANCES, assert_close, explain_for_a_gpu

EVERY_SCHEDULE = f"""{DISTANCES}
c[i,j] = sum[k](abs(a[i,k] - b[j,k]) / (a[i,k] + b[j,k]))
y[i] = logsumexp[j](-sum[k < 3]((a[i,k] - b[j,k])^2) / s)
z[i] = sum[k](exp(a[i,k]) * tanh(log(a[i,k]))) + argmax[k](a[i,k]) + ifelse(i > 0, a[i-1,0], 0)
near[i,r] = smallest[j](abs(a[i,0] - b[j,0]), r) where r < 3
loss = sum[i,j](d[i,j] + c[i,j]) + sum[i](y[i] + z[i] + near[i,2])"""

SWEEPS = "loss = sum[i](sum[j](exp(-sum[k]((a[i,k] - b[j,k])^2) / s) * w[j]))"
SCANS = """use lstm
h = blstm(x, W, R, b)
loss = sum[s](logsumexp[t](sum[u](h[s,t,u])))"""


def every_schedule(rng, dtype):
    a, b = (rng.random((rows, 70)).astype(dtype) + 0.5 for rows in (300, 290))
    return ricci.formula(EVERY_SCHEDULE), {"a": a, "b": b, "s": 0.5}


def sweeps(rng, dtype):
    a, b, w = (rng.normal(size=shape).astype(dtype) for shape in ((530, 40), (520, 40), 520))
    return ricci.formula(SWEEPS), {"a": a, "b": b, "s": 40.0, "w": w}


def scans(rng, dtype, units=21):
    shapes = {"W": (2, 4, units, 5), "R": (2, 4, units, units), "b": (2, 4, units)}
    weights = {name: rng.normal(0, 0.2, shape).astype(dtype) for name, shape in shapes.items()}
    x = ricci.ragged([rng.normal(size=(length, 5)).astype(dtype) for length in (30, 1, 17, 9, 22)])
    return ricci.formula(SCANS), {"x": x, **weights}


def scans_with_large_weights(rng, dtype):
    return scans(rng, dtype, units=200)


@pytest.mark.parametrize(
    ("job", "dtype"), [(every_schedule, "float32"), (every_schedule, "float64"), (scans, "float32")]
)
def test_vector_widths_and_compilers(cpu_target, rng, job, dtype):
    loss, values = job(rng, dtype)
    for formula in (loss, loss.grad("b")):
        want = formula.options(backend="reference")(**values)
        assert_close(formula(**values), want, 1e-5 if dtype == "float32" else 1e-12, abs(want).max())


def test_sweeps_with_each_width_and_compiler(cpu_target, rng):
    loss, values = sweeps(rng, "float32")
    gradient = loss.grad("a", "b")
    assert "two-sided sweep" in gradient.explain(**values)
    differences = values["a"][:, None].astype(float) - values["b"]
    terms = np.exp(-(differences**2).sum(2) / values["s"]) * values["w"]
    slopes = (2 / values["s"] * terms)[:, :, None] * differences
    for got, want in zip(gradient(**values), (-slopes.sum(1), slopes.sum(0)), strict=True):
        assert_close(got, want, 1e-5, abs(want).max())


def test_strips_with_each_width_and_compiler(cpu_target, rng):
    x, y, w = (rng.normal(size=(8, 260, width)).astype("float32") for width in (17, 17, 37))
    both = ricci.formula(
        "p[b,i,j] = exp(sum[k](x[b,i,k] * y[b,j,k]) / 9)\n"
        "u[b,i,c] = sum[j <= i](p[b,i,j] * w[b,j,c]); v[b,j,c] = sum[i >= j](p[b,i,j] * w[b,i,c])",
        ("u", "v"),
    )
    assert both.explain(x, y, w).count("in strips") == 1
    p = np.tril(np.exp(x.astype(float) @ y.swapaxes(1, 2) / 9))
    for got, want in zip(both(x, y, w), (p @ w, p.swapaxes(1, 2) @ w), strict=True):
        assert_close(got, want, 1e-5, abs(want).max())


def gpu_text(job, rng, dtype, architecture):
    loss, values = job(rng, dtype)
    return "".join(explain_for_a_gpu(formula, architecture, **values) for formula in (loss, loss.grad("b")))


@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [
        *((number, "float32") for number in (75, 80, 86, 89, 90, 100, 120)),
        (75, "float64"),
        (90, "float64"),
        (120, "float64"),
    ],
)
def test_gpu_code_compiles(rng, architecture, dtype):
    text = gpu_text(every_schedule, rng, dtype, architecture)
    assert all(schedule in text for schedule in ("pair tile", "selection", "reduction", "scatter"))


@pytest.mark.parametrize("architecture", [75, 86, 90, 100, 120])
def test_schedules_for_newer_hardware_have_a_fallback(rng, architecture):
    uses_tensor_cores = "sweep on tensor cores" in gpu_text(sweeps, rng, "float32", architecture)
    uses_clusters = re.search(
        r"across \d+ blocks", gpu_text(scans_with_large_weights, rng, "float32", architecture)
    )
    assert (uses_tensor_cores, bool(uses_clusters)) == (architecture == 90, architecture >= 90)
