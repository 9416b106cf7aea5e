"""What the tests share."""

import gc
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import ricci

PLAIN_PROGRAM = shutil.which("ricci", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
PROGRAM = os.environ.get("RICCI_CLI") or PLAIN_PROGRAM
DISTANCES = "d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2))"


@dataclass
class Backend:
    name: str

    @property
    def options(self):
        return {"backend": "reference"} if self.name == "reference" else {"device": self.name}

    def formula(self, text, **arguments):
        return ricci.formula(text, **arguments).options(**self.options)

    def __call__(self, text, /, **inputs):
        return self.formula(text)(**inputs)


def interpreted(text, **arguments):
    return Backend("reference").formula(text, **arguments)


def explain_for_a_gpu(formula, architecture=90, **values):
    """Compiles the formula for a GPU that need not be there."""
    try:
        return formula.options(cuda_architecture=architecture).explain(**values)
    except ricci.DeviceError as error:
        if "need NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")


def planned_operations(plan):
    return sum(map(float, re.findall(r"about (\S+) operations", plan)))


def plans_of_both_passes(formula, inputs, *variables, explain=ricci.Formula.explain):
    """What autograd runs for a formula with one output, without the source of the kernels."""
    forward, backward = formula.passes(*variables or inputs)
    values = inputs | results_by_name(forward, inputs)
    values[f"grad_{formula.outputs[0]}"] = values[formula.outputs[0]]
    plans = (explain(part, **{name: values[name] for name in part.inputs}) for part in (forward, backward))
    return "".join(plan.partition("\nsource")[0] for plan in plans)


def in_a_new_process(script):
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": paths, "RICCI_THREADS": "2"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def memory_in_use():
    """Resident bytes, and blocks of Python's allocator."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([pages * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()])


def with_mount(mount, *command):
    """Runs the command after `mount`, whose effect no other process sees."""
    trial = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/tmp"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("no private mount can be made")
    script = f'{mount}; exec "$@"'
    return subprocess.run(
        ["unshare", "-rm", "sh", "-ec", script, "sh", *command], capture_output=True, text=True
    )


def results_by_name(formula, inputs):
    results = formula(*(inputs[name] for name in formula.inputs))
    return dict(zip(formula.outputs, results if isinstance(results, tuple) else (results,), strict=True))


def packed(value):
    """The elements of a ragged or a dense array."""
    return value.packed if isinstance(value, ricci.Ragged) else np.asarray(value)


def assert_close(got, want, tolerance=1e-9, scale=None):
    """Each element within `tolerance` of `scale`, which is the element itself unless given."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    allowed = tolerance * np.broadcast_to(np.abs(want) if scale is None else scale, want.shape)[finite]
    errors = np.abs(got[finite].astype(np.float64) - want[finite])
    assert np.all(errors <= allowed), (
        f"{np.sum(~(errors <= allowed))} elements are off, by up to {errors.max()}"
    )


def assert_tensors_close(ours, theirs, tolerance):
    """Each within `tolerance` of its largest element."""
    for got, want in zip(ours, theirs, strict=True):
        assert (got.cpu() - want).abs().max() <= tolerance * want.abs().max()


def assert_values_and_gradients_as_interpreted(backend, text, inputs, *variables):
    ours, theirs = backend.formula(text), interpreted(text)
    for a, b in [(ours, theirs), (ours.vjp(*variables), theirs.vjp(*variables))]:
        got = results_by_name(a, inputs)
        for name, want in results_by_name(b, inputs).items():
            assert_close(got[name], want, 1e-10, 1)


def assert_like_pytorch(backend, text, plain, options=None, /, **tensors):
    """The result and all gradients, against `plain` in float64."""
    import torch

    def results(function, inputs):
        y = function(**{name: x.requires_grad_() for name, x in inputs.items()})
        seed = torch.rand(y.shape, generator=torch.Generator().manual_seed(1))
        return y.detach(), *torch.autograd.grad(y, [*inputs.values()], seed.to(y))

    wanted = results(plain, {name: x.detach().cpu().double() for name, x in tensors.items()})
    formula = backend.formula(text).options(**options or {})
    found = results(formula, {name: x.detach().to(backend.name) for name, x in tensors.items()})
    for got, want in zip(found, wanted, strict=True):
        assert_close(got.cpu(), want, 1e-5, float(want.abs().max()))


def pair_distances(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(-1))


def hard_points(rng, kind, n, k):
    x = rng.normal(size=(n, k))
    centres = np.random.default_rng(1).normal(size=(4, k))
    return {
        "plain": x,
        "offset": x + 1e4,
        "clusters": 1e-3 * x + 100 * centres[rng.integers(0, 4, n)],
        "near duplicates": centres[rng.integers(0, 4, n)] * (1 + 1e-6 * x),
        "flat rows": x[:, :1] + 0 * x,
        "tiny": 1e-15 * x,
        "huge": 1e15 * x,
        "mixed scales": x * 10.0 ** rng.integers(-8, 8, (n, 1)),
        "uneven columns": x * np.logspace(-6, 3, k),
        "outliers": x * np.where(rng.random((n, 1)) < 0.01, 1e9, 1),
    }[kind].astype("float32")


HARD = [
    "plain",
    "offset",
    "clusters",
    "near duplicates",
    "flat rows",
    "tiny",
    "huge",
    "mixed scales",
    "uneven columns",
    "outliers",
]
