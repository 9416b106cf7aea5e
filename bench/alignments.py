"""Times the losses CTC and soft DTW with their gradients, beside PyTorch and JAX.

python bench/alignments.py [--device cuda] [--row ctc|dtw]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import ricci
import torch
from measure import median_time
from torch.nn.utils.rnn import pad_sequence

SEQUENCES, CLASSES, MOST_LABELS = 32, 61, 80
SIDE, GAMMA = 300, 1.0
# Stands for infinity in JAX, whose logsumexp of only infinities has no gradient.
FAR = 1e10
Calls = dict[str, Callable[[], list[Any]]]


def with_gradient(losses: torch.Tensor, variable: torch.Tensor) -> list[torch.Tensor]:
    return [losses.detach(), *torch.autograd.grad(losses.sum(), variable)]


def ctc_calls(device: str) -> tuple[Calls, Callable[[str, Any], Any]]:
    """Each takes log-probabilities in its own layout. The second result brings a gradient to one form."""
    rng = np.random.default_rng(0)
    frames = rng.integers(100, 601, SEQUENCES).tolist()
    counts = [int(rng.integers(10, min(MOST_LABELS, length // 2) + 1)) for length in frames]
    packed = torch.randn(sum(frames), CLASSES, device=device).log_softmax(1).requires_grad_()
    padded = pad_sequence(list(torch.split(packed.detach(), frames))).requires_grad_()
    labels = torch.randint(1, CLASSES, (sum(counts),), device=device)
    lengths = torch.tensor(frames), torch.tensor(counts)
    formula = ricci.formula("use ctc; loss = ctc(x, y)")
    x, y = ricci.Ragged(packed, np.cumsum([0, *frames])), ricci.Ragged(labels, np.cumsum([0, *counts]))

    def comparable(name: str, gradient: Any) -> Any:
        if name == "Ricci":
            return gradient
        # PyTorch adds the probabilities, which a log_softmax before the loss would take away again.
        return torch.cat([gradient[:length, s] for s, length in enumerate(frames)]) - packed.detach().exp()

    return {
        "PyTorch": lambda: with_gradient(
            torch.nn.functional.ctc_loss(padded, labels, *lengths, reduction="none"), padded
        ),
        "Ricci": lambda: with_gradient(formula(x, y), packed),
    }, comparable


def warp_in_jax(costs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The table by diagonals, and the soft minimum that went into each cell."""
    pairs, rows, columns = costs.shape
    # Padding each row and reading it back one element shorter lines the diagonals up without a gather.
    padded = jnp.pad(costs, ((0, 0), (0, 0), (0, rows)), constant_values=FAR).reshape(pairs, -1)
    diagonals = padded[:, : rows * (rows + columns - 1)].reshape(pairs, rows, -1).transpose(2, 0, 1)

    def step(earlier: Any, cost: jax.Array) -> Any:
        two_back, one_back = earlier
        a, b, c = two_back[:, :-1], one_back[:, :-1], one_back[:, 1:]
        least = jax.lax.stop_gradient(jnp.minimum(jnp.minimum(a, b), c))
        total = jnp.exp((least - a) / GAMMA) + jnp.exp((least - b) / GAMMA) + jnp.exp((least - c) / GAMMA)
        soft = least - GAMMA * jnp.log(total)
        return (one_back, jnp.pad(cost + soft, ((0, 0), (1, 0)), constant_values=FAR)), (cost + soft, soft)

    far = jnp.full((pairs, rows + 1), FAR, costs.dtype)
    table, soft = jax.lax.scan(step, (far.at[:, 0].set(0), far), diagonals)[1]
    return table, soft


def by_autodiff(costs: jax.Array) -> tuple[jax.Array, jax.Array]:
    values, pull_back = jax.vjp(lambda costs: warp_in_jax(costs)[0][-1, :, -1], costs)
    return values, pull_back(jnp.ones_like(values))[0]


def by_a_backward_scan(costs: jax.Array) -> tuple[jax.Array, jax.Array]:
    pairs, rows, columns = costs.shape
    table, soft = warp_in_jax(costs)

    def widened(shares: jax.Array, minima: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.pad(shares, ((0, 0), (0, 1))), jnp.pad(minima, ((0, 0), (0, 1)), constant_values=-FAR)

    def step(later: Any, diagonal: Any) -> Any:
        (two_on, one_on), (cells, minima) = later, diagonal
        readers = (one_on, slice(-1)), (one_on, slice(1, None)), (two_on, slice(1, None))
        shares: Any = sum(e[:, at] * jnp.exp((m[:, at] - cells) / GAMMA) for (e, m), at in readers)
        return (one_on, widened(shares, minima)), shares

    zeros = jnp.zeros((pairs, rows), costs.dtype)
    last = zeros.at[:, -1].set(1)
    start = widened(zeros, zeros - FAR), widened(last, soft[-1])
    shares = jax.lax.scan(step, start, (table[:-1], soft[:-1]), reverse=True)[1]
    flat = jnp.concatenate([shares, last[None]]).transpose(1, 2, 0).reshape(pairs, -1)
    return table[-1, :, -1], jnp.pad(flat, ((0, 0), (0, rows))).reshape(pairs, rows, -1)[:, :, :columns]


def dtw_calls(device: str) -> tuple[Calls, Callable[[str, Any], Any]]:
    costs = torch.rand(256 if device == "cuda" else 32, SIDE, SIDE, device=device).requires_grad_()
    theirs = jax.device_put(costs.detach().cpu().numpy(), jax.devices("gpu" if device == "cuda" else "cpu")[0])
    formula = ricci.formula(f"use dtw; d = soft_dtw_of_costs(c, {GAMMA})")
    automatic, written = jax.jit(by_autodiff), jax.jit(by_a_backward_scan)
    return {
        "JAX, autodiff": lambda: list(jax.block_until_ready(automatic(theirs))),
        "JAX, own backward": lambda: list(jax.block_until_ready(written(theirs))),
        "Ricci": lambda: with_gradient(formula(costs), costs),
    }, lambda _, gradient: gradient


def on_host(array: Any) -> Any:
    return np.asarray(array.cpu() if isinstance(array, torch.Tensor) else array)


def main() -> None:
    rows = {"ctc": ctc_calls, "dtw": dtw_calls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--row", choices=rows, action="append")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    for row in arguments.row or rows:
        calls, comparable = rows[row](arguments.device)
        results, times = [], []
        for name, call in calls.items():
            start = time.perf_counter()
            values, gradient = call()
            first_call = time.perf_counter() - start
            results.append([on_host(values), on_host(comparable(name, gradient))])
            time.sleep(0.5)  # for the threads of the last library to stop spinning
            times.append(median_time(call, arguments.device, 1))
            print(f"{row} {name:18} {1e3 * times[-1]:8.2f} ms  first call {first_call:.2f} s")
        errors = [
            max(np.abs(got[part] - results[-1][part]).max() for got in results)
            / np.abs(results[-1][part]).max()
            for part in range(2)
        ]
        ratio = min(times[:-1]) / times[-1]
        print(f"{row} ratio {ratio:.2f}; values and gradients differ by {errors[0]:.0e}, {errors[1]:.0e}")
        if not np.max(errors) < 1e-2:
            raise SystemExit("the results disagree")


if __name__ == "__main__":
    main()
