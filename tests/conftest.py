import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ricci
from support import PROGRAM, Backend

# The NIST models serve tests and benchmarks alike.
sys.path.append(str(Path(__file__).parents[1] / "bench"))

HAS_GPU = len(ricci.devices()) > 1
CUDA = pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")])


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: runs on a GPU")
    config.addinivalue_line("markers", "xdist_group: shares a costly fixture, and so a worker")
    if os.environ.get("PYTEST_XDIST_WORKER"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        # The other workers keep the processors busy.
        os.environ.setdefault("RICCI_COMPILE_JOBS", "1")
        # A sanitizer that this process has preloaded would only slow the C compiler down.
        if "libasan" in os.environ.get("LD_PRELOAD", ""):
            del os.environ["LD_PRELOAD"]


@pytest.fixture(params=["reference", "cpu", CUDA])
def backend(request):
    return Backend(request.param)


@pytest.fixture(params=["cpu", CUDA])
def compiled(request):
    return Backend(request.param)


@pytest.fixture(params=list(itertools.product(["gcc", "clang"], [128, 256, 512])), ids=str)
def cpu_target(request, monkeypatch):
    compiler, bits = request.param
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("RICCI_CC", compiler)
    monkeypatch.setenv("RICCI_VECTOR_BITS", str(bits))
    if f"VECTOR_BYTES {bits // 8}\n" not in ricci.formula("y[i] = -x[i]").explain(np.ones(100)):
        pytest.skip(f"this processor has no {bits}-bit vectors")


@pytest.fixture(params=[CUDA])
def gpu(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def data_folder():
    folder = os.environ.get("RICCI_DATA")
    if not folder or not Path(folder, "digits").is_dir():
        pytest.skip("RICCI_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, **environment):
        done = subprocess.run(
            [PROGRAM, *map(str, words)], capture_output=True, text=True, env=os.environ | environment
        )
        assert done.returncode == status, done.stderr
        return done

    return run
