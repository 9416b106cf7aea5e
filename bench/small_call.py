"""Times a warm call on 8 x 8 x 3 distances with its gradients, beside the framework's own operations.

python bench/small_call.py [--device cuda]

The forms take turns, and a time is the median over the rounds.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import ricci
import torch

ROUNDS, CALLS = 21, 200
DISTANCES = ricci.formula("d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2))")
Calls = dict[str, Callable[[], Any]]


def broadcast(a: Any, b: Any) -> Any:
    return ((a[:, None] - b) ** 2).sum(-1) ** 0.5


def torch_calls(arrays: list[Any], device: str) -> Calls:
    a, b, seed = (torch.tensor(array, device=device) for array in arrays)
    inputs = a.requires_grad_(), b.requires_grad_()
    forms = {
        "Ricci": DISTANCES,
        "torch.cdist": torch.cdist,
        "norm": lambda a, b: torch.linalg.vector_norm(a[:, None] - b, dim=-1),
        "broadcast": broadcast,
    }

    def call(form: Any) -> Any:
        return torch.autograd.grad(form(a, b), inputs, seed)

    return {name: partial(call, form) for name, form in forms.items()}


def jax_calls(arrays: list[Any], device: str, with_gradients: bool) -> Calls:
    placed = [jax.device_put(array, jax.devices(device)[0]) for array in arrays]
    forms = {
        "Ricci": DISTANCES,
        "norm": lambda a, b: jax.numpy.linalg.norm(a[:, None] - b, axis=-1),
        "broadcast": broadcast,
    }

    def traced(form: Any, a: Any, b: Any, seed: Any) -> Any:
        d, pullback = jax.vjp(form, a, b)
        return (d, *pullback(seed)) if with_gradients else (d,)

    def call(compiled: Any) -> Any:
        results = compiled(*placed)
        results[-1].block_until_ready()
        return results

    return {name: partial(call, jax.jit(partial(traced, form))) for name, form in forms.items()}


def report(title: str, calls: Calls, wait: Callable[[], Any]) -> None:
    ours, *others = ([np.array(result.tolist()) for result in call()] for call in calls.values())
    for results in others:
        for got, want in zip(ours, results, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            wait()
            times[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    medians = {name: statistics.median(own) for name, own in times.items()}
    ratio = min(median for name, median in medians.items() if name != "Ricci") / medians["Ricci"]
    print(
        f"{title:24} {ratio:4.2f}x  " + "  ".join(f"{name} {median:.1f} us" for name, median in medians.items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    device, rng = parser.parse_args().device, np.random.default_rng(0)
    arrays = [rng.random(shape, "float32") for shape in [(8, 3), (8, 3), (8, 8)]]
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    report("autograd", torch_calls(arrays, device), wait)
    report("jax.jit", jax_calls(arrays, device, False), wait)
    report("jax.jit with gradients", jax_calls(arrays, device, True), wait)


if __name__ == "__main__":
    main()
