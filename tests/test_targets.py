"""Generated code for processors and GPUs other than this machine's."""

import shutil

import numpy as np
import pytest
import ricci
from support import DISTANCES, assert_close

EVERY_SCHEDULE = f"""{DISTANCES}
c[i,j] = sum[k](abs(a[i,k] - b[j,k]) / (a[i,k] + b[j,k]))
y[i] = logsumexp[j](-sum[k < 3]((a[i,k] - b[j,k])^2) / s)
z[i] = sum[k](exp(a[i,k]) * tanh(log(a[i,k]))) + argmax[k](a[i,k]) + ifelse(i > 0, a[i-1,0], 0)
near[i,r] = smallest[j](abs(a[i,0] - b[j,0]), r) where r < 3
loss = sum[i,j](d[i,j] + c[i,j]) + sum[i](y[i] + z[i] + near[i,2])"""


def inputs(dtype):
    rng = np.random.default_rng(0)
    return rng.random((300, 70)).astype(dtype) + 0.5, rng.random((290, 70)).astype(dtype) + 0.5, 0.5


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_widths_and_compilers(monkeypatch, compiler, bits, dtype):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("RICCI_CC", compiler)
    monkeypatch.setenv("RICCI_VECTOR_BITS", str(bits))
    loss, values = ricci.formula(EVERY_SCHEDULE), inputs(dtype)
    if f"VECTOR_BYTES {bits // 8}\n" not in loss.explain(*values):
        pytest.skip(f"this processor has no {bits}-bit vectors")
    for formula in (loss, loss.grad("b")):
        want = formula.options(backend="reference")(*values)
        assert_close(formula(*values), want, 1e-5 if dtype == "float32" else 1e-12, abs(want).max())


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gpu_code_compiles(architecture, dtype):
    loss = ricci.formula(EVERY_SCHEDULE).options(cuda_architecture=architecture)
    try:
        texts = [formula.explain(*inputs(dtype)) for formula in (loss, loss.grad("b"))]
    except ricci.DeviceError as error:
        if "need NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")
    assert all(schedule in "".join(texts) for schedule in ("pair tile", "selection", "reduction", "scatter"))
