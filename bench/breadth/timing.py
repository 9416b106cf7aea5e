"""Checks and times one case. Ricci and its peer get the same tensors, and allocate their results."""

import statistics
import time
from collections.abc import Iterator, Sequence

import ricci
import torch
from torch import Tensor

from .scores import Row
from .suite import Case, Peer


class Trial:
    def __init__(self, case: Case, device: str, repeats: int) -> None:
        self.wrt, self.device, self.repeats = case.wrt, device, repeats
        self.cotangent: Tensor | None = None
        torch.manual_seed(0)
        real = getattr(torch, case.dtype)
        made = {name: how() if callable(how) else torch.randn(how) for name, how in case.inputs.items()}
        self.inputs = {
            name: x.to(device, real if x.is_floating_point() else None).requires_grad_(name in case.wrt)
            for name, x in made.items()
        }

    def once(self, function: Peer) -> tuple[float, Sequence[Tensor]]:
        start = time.perf_counter()
        results: Sequence[Tensor] = [function(**self.inputs)]
        if self.wrt:
            if self.cotangent is None:
                self.cotangent = torch.rand_like(results[0])
            results = torch.autograd.grad(results, [self.inputs[name] for name in self.wrt], [self.cotangent])
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start, results

    def median_ms(self, function: Peer) -> float:
        times = [self.once(function)[0]]
        while len(times) < self.repeats and sum(times) < 1:
            times.append(self.once(function)[0])
        return 1e3 * statistics.median(times)


def difference(got: Tensor, want: Tensor) -> float:
    if not got.is_floating_point():
        return float((got != want).double().mean())
    return float((got.double() - want.double()).norm() / want.double().norm())


def measure(case: Case, device: str, repeats: int, with_ricci: bool = True) -> Iterator[Row]:
    """Yields the row each time it has grown, so that a run which is cut off still reports."""
    torch.backends.cudnn.allow_tf32 = False
    trial = Trial(case, device, repeats)
    row: Row = {"peers": {}}
    for form in case.forms:
        peer = torch.compile(case.peer) if form == "compiled" else case.peer
        row[f"{form} first"], want = trial.once(peer)
        row["peers"][form] = trial.median_ms(peer)
        yield row
    if not with_ricci:
        return
    try:
        formula = ricci.formula(case.text)
        if case.is_half:
            formula = formula.options(dtype=case.dtype)
        row["first"], got = trial.once(formula)
        row["difference"] = max(difference(a.detach(), b.detach()) for a, b in zip(got, want, strict=True))
        row["ms"] = trial.median_ms(formula)
    except (ricci.Error, TypeError) as error:
        row["refused"] = str(error).splitlines()[0]
    yield row
