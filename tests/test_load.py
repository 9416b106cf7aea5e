"""Dense calls for a long time, when memory runs out, and after a fork. Each has a process of its own."""

import contextlib
import os
import signal

import numpy as np
import pytest
import ricci
import torch
from support import DISTANCES, assert_close, in_a_new_process, memory_in_use, pair_distances

distances = ricci.formula(DISTANCES)
A, B = np.random.default_rng(0).random((2, 300, 40))


def apart(function, *arguments):
    in_a_new_process(f"import test_load; test_load.{function.__name__}(*{arguments})")


def make_many_calls(device):
    on_device, gather = distances.options(device=device), ricci.formula("y[i] = x[at[i]]")
    a, b, want = torch.tensor(A, device=device), torch.tensor(B, device=device), pair_distances(A, B)
    leaf = a[:20].clone().requires_grad_()

    def call(turns):
        """Ten calls a turn. There are more shapes than a formula keeps plans for."""
        for turn in range(turns):
            rows = 17 + turn % 250
            for _ in range(3):
                assert_close(on_device(A[:rows], B[:17]), want[:rows, :17], 1e-12)
                distances(a[:3], b[:4])
            distances(leaf, b[:rows]).sum().backward()
            assert ricci.formula(f"y = {turn} + x").options(backend="reference")(1) == turn + 1
            with pytest.raises(ricci.BoundsError):
                gather([1.0], [turn + 1])
        return memory_in_use()

    before = call(1000)
    size, blocks = call(10_000) - before
    # A leak of 32 bytes for each call would exceed this.
    assert size < 3 << 20 and blocks < 5000, (size, blocks)


def test_memory_stays_flat_over_100_000_calls(compiled):
    apart(make_many_calls, compiled.name)


def fill_the_gpu():
    a, b = torch.tensor(A, device="cuda"), torch.tensor(B, device="cuda")
    outer = ricci.formula("y[i,j] = x[i] * x[j]")
    x, tensor = np.ones(2**14), torch.ones(2**14, device="cuda")
    model = ricci.formula("r[i,j] = p[i] * p[j] * (i + j + 1) - 4 * (i + j + 1)")
    calls = [
        lambda: outer(tensor)[-1, -1].item(),
        lambda: outer.options(device="cuda")(x)[-1, -1],
        lambda: ricci.ragged([np.ones(2**27)], device="cuda").values[-1].item(),
        lambda: ricci.fit(model.options(device="cuda"), ricci.Params(p=np.ones(2000))).params["p"][0] / 2,
    ]
    assert_close(distances(a, b).cpu(), pair_distances(A, B), 1e-12)
    # The library frees what it kept when it runs short, so the GPU is filled again before each call.
    ballast = []
    for call in calls:
        for size in (2**32, 2**28, 2**24):
            with contextlib.suppress(torch.OutOfMemoryError):
                while True:
                    ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        with pytest.raises(ricci.OutOfMemoryError, match=r"iB|memory"):
            call()
        assert_close(distances(a, b).cpu(), pair_distances(A, B), 1e-12)
    ballast.clear()
    torch.cuda.empty_cache()
    assert_close([call() for call in calls], np.ones(4))


def test_a_full_gpu_is_an_error_after_which_all_goes_on(gpu):
    if os.environ.get("PYTEST_XDIST_WORKER"):
        pytest.skip("it would take the memory of the other tests: run it without -n")
    apart(fill_the_gpu)


def fork_after_the_gpu():
    on_gpu = distances.options(device="cuda")
    on_gpu(A, B)
    if not (child := os.fork()):
        signal.alarm(60)
        with pytest.raises(ricci.DeviceError, match="forked"):
            on_gpu(A, B)
        assert_close(distances(A, B), pair_distances(A, B), 1e-12)
        del on_gpu
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert_close(on_gpu(A, B), pair_distances(A, B), 1e-12)


def test_a_forked_child_is_told_that_it_has_only_the_cpu(gpu):
    apart(fork_after_the_gpu)
