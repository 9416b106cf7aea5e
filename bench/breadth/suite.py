"""Cases for one device, and makers of their inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

Size = TypeVar("Size")
Peer = Callable[..., Tensor]
Maker = Callable[[], Tensor]
# A shape stands for normal numbers.
Input = Sequence[int] | Maker


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    text: str
    peer: Peer
    inputs: dict[str, Input]
    wrt: list[str]  # the inputs whose gradients are timed with the call
    forms: list[str]  # of the peer: eager, compiled or both
    dtype: str

    @property
    def is_half(self) -> bool:
        return self.dtype.endswith("16")


@dataclass
class Suite:
    device: str
    cases: list[Case] = field(default_factory=list)

    def size(self, cpu: Size, gpu: Size) -> Size:
        return gpu if self.device == "cuda" else cpu

    def add(
        self,
        family: str,
        name: str,
        text: str,
        peer: Peer,
        inputs: dict[str, Input],
        *,
        wrt: str = "",
        forms: str = "eager compiled",
        dtype: str = "float32",
    ) -> None:
        """With `wrt`, the case is also added with its gradient."""
        case = Case(family, name, text, peer, inputs, [], forms.split(), dtype)
        # Most processors have no such arithmetic, so the peer is no measure.
        if self.device == "cpu" and case.is_half:
            return
        self.cases.append(case)
        if wrt:
            self.cases.append(replace(case, name=f"{name} +grad", wrt=wrt.split()))


def whole(high: int, *shape: int) -> Maker:
    return lambda: torch.randint(high, shape)


def uniform(*shape: int, low: float = 0, high: float = 1) -> Maker:
    return lambda: torch.empty(shape).uniform_(low, high)


def clusters(*shape: int, groups: int = 10) -> Maker:
    """Points along the last axis. All calls with one width have the same centres."""

    def make() -> Tensor:
        centres = 3 * torch.randn(groups, shape[-1], generator=torch.Generator().manual_seed(1))
        return centres[torch.randint(groups, shape[:-1])] + torch.randn(shape)

    return make
