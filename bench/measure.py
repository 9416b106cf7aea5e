"""Inputs, the check against float64, and the clock."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from peers import Call, Inputs, Peer, broadcast, with_autograd
from rows import Case

CHECKED_TERMS = 2**26
# A call that takes longer is timed only once.
SLOW_SECONDS = 1.5


@dataclass
class Result:
    seconds: float
    first_call: float
    error: float
    peak_bytes: int | None  # of PyTorch's GPU memory, beyond the inputs


def make_inputs(case: Case) -> tuple[Inputs, Any]:
    """The inputs, and a cotangent if the row has gradients."""
    n, m, k = case.sizes
    work = case.row.work
    generator = torch.Generator(case.device).manual_seed(1)
    options: dict[str, Any] = {
        "generator": generator,
        "device": case.device,
        "dtype": getattr(torch, case.dtype),
    }

    def draw(*shape: int, positive: bool = False) -> Any:
        values = torch.rand(shape, **options) + 0.01 if positive else torch.randn(shape, **options)
        return values.T.contiguous().T if case.column_major and len(shape) == 2 else values

    drawn = {"a": draw(n, k, positive=work.positive), "b": draw(m, k, positive=work.positive), "w": draw(m)}
    inputs = {
        name: drawn[name].requires_grad_(case.row.gradients) if name in drawn else 0.5 * k
        for name in work.inputs
    }
    if not case.row.gradients:
        return inputs, None
    return inputs, draw(n) if "w" in inputs else draw(n, m)


def checked_rows(case: Case) -> int:
    return min(case.sizes[0], max(2, CHECKED_TERMS // (case.sizes[1] * case.sizes[2])))


def expected_results(case: Case, inputs: Inputs, cotangent: Any) -> list[Any]:
    """Float64 results for the first rows of `a`, under a cotangent that is zero in the others."""
    rows = checked_rows(case)
    wide = {
        name: value.detach()[: rows if name == "a" else None].double().requires_grad_()
        if isinstance(value, torch.Tensor)
        else value
        for name, value in inputs.items()
    }
    weights = None if cotangent is None else cotangent[:rows].double()
    return with_autograd(partial(broadcast, torch, case.row.work), wide, weights)()


def largest_error(results: list[Any], expected: list[Any]) -> float:
    """Relative to the largest value of each array; for neighbours, the share that differ."""
    errors = []
    for result, wanted in zip(results, expected, strict=True):
        head = result[: len(wanted)]
        got = head.detach().cpu().numpy() if isinstance(head, torch.Tensor) else np.asarray(head)
        want = wanted.detach().cpu().numpy()
        errors.append(
            np.mean(got != want) if want.dtype.kind == "i" else abs(got - want).max() / abs(want).max()
        )
    return float(np.max(errors))


def time_once(call: Call, device: str, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
        if device == "cuda":
            torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def median_time(call: Call, device: str, budget: float) -> float:
    warm = time_once(call, device)
    if warm > SLOW_SECONDS:
        return warm
    repeats = max(1, int(2e-4 / warm))
    count = max(3, min(101, int(budget / (warm * repeats))))
    return statistics.median(time_once(call, device, repeats) for _ in range(count))


def timed(solve: Callable[[], Any], budget: float = 1) -> tuple[float, Any]:
    """The median of warm calls, and the last result. One that takes longer than the budget stands alone."""
    times: list[float] = []
    while sum(times) < budget and len(times) < 201:
        start = time.perf_counter()
        found = solve()
        times.append(time.perf_counter() - start)
    return statistics.median(times), found


def times_in_turns(calls: list[Call], device: str) -> list[float]:
    """For calls so short that the machine's drift between two measurements outweighs their difference."""
    turns = [[time_once(call, device, 20) for call in calls] for _ in range(201)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def measure(peer: Peer, case: Case, inputs: Inputs, cotangent: Any, budget: float) -> Result:
    expected = expected_results(case, inputs, cotangent)
    sparse = None
    if cotangent is not None:
        sparse = cotangent.clone()
        sparse[checked_rows(case) :] = 0
    start = time.perf_counter()
    results = peer(case, inputs, sparse)()
    error = largest_error(results, expected)
    first_call = time.perf_counter() - start
    del results, expected, sparse
    call = peer(case, inputs, cotangent)
    if case.device == "cpu":
        time.sleep(0.5)  # for the threads of the last library to stop spinning
    call()
    if case.device != "cuda":
        return Result(median_time(call, case.device, budget), first_call, error, None)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds = median_time(call, case.device, budget)
    peak = torch.cuda.max_memory_allocated() - before
    torch.cuda.empty_cache()
    return Result(seconds, first_call, error, peak or None)
