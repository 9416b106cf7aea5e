"""The distances between two 4096 x 128 matrices and their gradient, with time, memory and error."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import ricci

MIB = 2**20


def timed(call: Callable[[], Any]) -> tuple[Any, str]:
    seconds = []
    for _ in range(6):
        result, start = None, time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, f"{1e3 * statistics.median(seconds[1:]):.1f} ms (first call {1e3 * seconds[0]:.0f} ms)"


def main() -> None:
    a, b = np.random.default_rng(0).standard_normal((2, 4096, 128), dtype=np.float32)
    distances = ricci.formula("d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2))")
    backward = distances.backward("a", "b")
    d, forward_time = timed(lambda: distances(a, b))
    ones = np.broadcast_to(np.float32(1), d.shape)
    gradients, backward_time = timed(lambda: backward(a, b, ones, d))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    apart = a[:8, None].astype(np.float64) - b
    exact = np.sqrt((apart**2).sum(2))
    terms = apart / exact[:, :, None]
    gradient_error = abs(gradients.grad_a[:8] - terms.sum(1)) / abs(terms).sum(1)
    workspace = max(distances.workspace_size(a, b), backward.workspace_size(a, b, ones, d))
    print(f"{distances}    with a and b 4096 x 128, on the CPU")
    print(f"distances  {forward_time}, error {abs(d[:8] / exact - 1).max():.1e} against float64")
    print(f"gradients  {backward_time}, error {gradient_error.max():.1e} against float64")
    print(f"memory     result {d.nbytes / MIB:.0f} MiB, workspace {workspace / MIB:.1f} MiB", end=", ")
    print(f"whole process {peak / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
