"""The command line built for AArch64 and run under qemu, against this machine's reference interpreter."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import ricci
from manual import ROOT, succeed
from support import DISTANCES, assert_close, hard_points, pair_distances
from test_targets import every_schedule, scans, sweeps

COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
pytestmark = [
    pytest.mark.skipif(
        not all(map(shutil.which, (COMPILER, EMULATOR))), reason=f"needs {COMPILER} and {EMULATOR}"
    ),
    pytest.mark.xdist_group("aarch64"),
]


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    build = tmp_path_factory.mktemp("aarch64")
    options = [f"-DCMAKE_C_COMPILER={COMPILER}", "-DCMAKE_BUILD_TYPE=None", "-DRICCI_WARNINGS_AS_ERRORS=ON"]
    succeed("cmake", "-S", ROOT, "-B", build, "-DCMAKE_SYSTEM_NAME=Linux", *options)
    succeed("cmake", "--build", build, "--target", "ricci_cli", "--parallel", "2")
    system = Path(succeed(COMPILER, "-print-file-name=libc.so.6").strip()).resolve().parents[1]
    return [EMULATOR, "-L", system, build / "ricci"]


@pytest.fixture
def emulated(command, tmp_path, monkeypatch):
    """Runs the command line, and gives what it prints. The compiler of its kernels is not emulated."""
    monkeypatch.chdir(tmp_path)

    def run(*words, **values):
        for name, value in values.items():
            if isinstance(value, ricci.Ragged):
                np.savez(f"{name}.npz", values=value.packed, offsets=value.offsets)
            elif np.ndim(value):
                np.save(f"{name}.npy", value)
        given = [f"{name}={next(Path().glob(f'{name}.np?'), value)}" for name, value in values.items()]
        environment = os.environ | {"RICCI_CC": COMPILER}
        done = subprocess.run([*command, *words, *given], capture_output=True, text=True, env=environment)
        assert done.returncode == 0 and "interpreter" not in done.stderr, done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("job", "dtype"), [(every_schedule, "float32"), (sweeps, "float32"), (scans, "float64")]
)
def test_gradients(emulated, rng, job, dtype):
    loss, values = job(rng, dtype)
    values |= {name: values[name][:130] for name in "abw" if job is not scans and name in values}
    emulated("grad", str(loss), "--wrt", "b", "-o", "got.npy", **values)
    want = loss.grad("b").options(backend="reference")(**values)
    assert_close(np.load("got.npy"), want, 1e-5 if dtype == "float32" else 1e-12, abs(want).max())


@pytest.mark.parametrize("kind", ["offset", "near duplicates", "tiny", "huge"])
def test_distances_of_hard_points(emulated, rng, kind):
    a = hard_points(rng, kind, 150, 70)
    emulated("eval", DISTANCES, "-o", "got.npy", a=a, b=a)
    assert_close(np.load("got.npy"), pair_distances(a, a), 1e-5)


def test_vector_functions_and_16_bits(emulated):
    x = np.linspace(0.01, 9, 1001).astype("float16")
    text = "y[i] = exp(x[i]) + log(x[i]) * tanh(x[i]) + sin(x[i]) / sqrt(x[i]) + max(floor(x[i]), 2)"
    emulated("eval", text, "-o", "got.npy", x=x)
    x = x.astype(float)
    want = np.exp(x) + np.log(x) * np.tanh(x) + np.sin(x) / np.sqrt(x) + np.maximum(np.floor(x), 2)
    assert_close(np.load("got.npy"), want, 1e-6)


def test_a_fit(emulated):
    t = np.linspace(0, 4, 50)
    words = ["fit", "r[i] = a * exp(-k * t[i]) - y[i]", "--start", "a=1,k=1", "--json"]
    found = json.loads(emulated(*words, t=t, y=3 * np.exp(-1.5 * t)))
    assert found["params"] == pytest.approx({"a": 3, "k": 1.5}, 1e-8)
