"""Ctrl-C ends a long call on the CPU, and leaves the library usable."""

import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest
import ricci
from support import PROGRAM, assert_close

SLOW = "y[i,j] = sum[k](abs(a[i,k] - b[j,k])^p)"
# A second is promised. The rest is for a busy machine.
PATIENCE = 3


@pytest.fixture
def ctrl_c():
    """Arms a timer, and gives the time at which it will strike."""
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    yield lambda: timer.start() or time.monotonic() + 0.2
    timer.cancel()
    signal.signal(signal.SIGINT, outer)


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2}, {"backend": "reference"}], ids=str)
def test_a_call(ctrl_c, rng, options):
    slow, a = ricci.formula(SLOW).options(**options), rng.random((2000 if "backend" in options else 8000, 64))
    out = np.zeros((len(a), len(a)))
    slow.workspace_size(a, a, 0.3)  # compiles
    struck = ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        slow(a, a, 0.3, out=out)
    assert time.monotonic() - struck < PATIENCE and out[-2, -1] == 0
    assert_close(slow(a[:40], a[:50], 0.3), (abs(a[:40, None] - a[:50]) ** 0.3).sum(-1))


def test_a_handler_that_raises_nothing_may_call_the_library(ctrl_c, rng):
    slow, a, seen = ricci.formula(SLOW).options(backend="reference"), rng.random((250, 64)), []
    signal.signal(signal.SIGINT, lambda *_: seen.append(slow([[3.0]], [[1.0]], 2).item()))
    ctrl_c()
    while not seen:
        out = slow(a, a, 0.3)
    assert seen == [4]
    assert_close(out, (abs(a[:, None] - a) ** 0.3).sum(-1))


def test_a_fit_within_its_first_evaluation(ctrl_c, rng):
    slow = ricci.formula("r[i] = sum[j](sin(c * x[i] * x[j]))").options(backend="reference")
    struck = ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        ricci.fit(slow, ricci.Params(c=1.0), data={"x": rng.random(100_000)})
    assert time.monotonic() - struck < PATIENCE


def test_the_shell():
    command = [PROGRAM, "eval", "y = sum[i < 10^6, j < 10^6](sin(i * j))", "--backend", "reference"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(PATIENCE) == -signal.SIGINT
        finally:
            process.kill()


def test_a_fit_in_the_shell_within_one_evaluation():
    text = "r = sum[i < 10^6, j < 10^6](sin(c * i * j))"
    with subprocess.Popen([PROGRAM, "fit", text, "--start", "c=1", "--backend", "reference"]) as process:
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(PATIENCE) != 0
        finally:
            process.kill()
