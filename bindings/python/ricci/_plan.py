"""A formula made ready for one signature: it allocates the results and runs."""

import math
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import CPU, CUDA, LARGE_BYTES, TYPE_NAMES, empty_large_array, is_tensor, layout_of
from ricci._errors import ArgumentError, OutOfMemoryError

_warned: set[str] = set()


@dataclass(frozen=True)
class Options:
    device: Any = None
    threads: int | None = None
    deterministic: bool = False
    workspace_limit: int | None = None
    backend: str = "compiled"
    cuda_architecture: int | None = None

    def __post_init__(self) -> None:
        if self.backend not in ("compiled", "reference"):
            raise ArgumentError(f"backend must be 'compiled' or 'reference', not {self.backend!r}")
        if self.device is not None and not re.fullmatch(r"cpu|cuda(:\d{1,4})?", str(self.device)):
            raise ArgumentError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {self.device!r}")
        for name in ("threads", "workspace_limit", "cuda_architecture"):
            value = getattr(self, name)
            least = 0 if name == "workspace_limit" else 1
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")

    def chosen_device(self, home: tuple[int, int]) -> tuple[int, int]:
        kind, _, number = str(self.device or "").partition(":")
        if kind == "cuda":
            return CUDA, int(number) if number else home[1]
        return (CPU if kind else 0), 0


def _allocator(type_name: str, shape: tuple[int, ...], torch_device: Any) -> Callable[[], Any]:
    dtype = np.dtype(type_name)
    is_large = math.prod(shape) * dtype.itemsize >= LARGE_BYTES
    if torch_device is None:
        return partial(empty_large_array if is_large else np.empty, shape, dtype)
    torch = sys.modules["torch"]
    if is_large and torch_device.type == "cpu":
        return lambda: torch.from_numpy(empty_large_array(shape, dtype))
    # PyTorch reads one tensor much faster than a shape, a type and a device. This one has a single element.
    with torch.inference_mode(False):
        model = torch.empty((), dtype=getattr(torch, type_name), device=torch_device)
        return partial(torch.empty_like, model.expand(shape), memory_format=torch.contiguous_format)


def _stream_finder(gpu: Any) -> Callable[[], int]:
    if gpu is None:
        return lambda: 0
    torch = sys.modules["torch"]
    # The public call builds a stream object, which takes longer than a small kernel.
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return partial(raw_stream, gpu.index) if raw_stream else lambda: torch.cuda.current_stream(gpu).cuda_stream


class Plan:
    def __init__(self, formula: object, options: Options, values: Sequence[Any], places: list[Any]) -> None:
        """`values` are the inputs, then the outputs if the caller gives them."""
        layouts = [layout_of(value) for value in values]
        tensors = [value for value in values if is_tensor(value)]
        torch_device = next((t.device for t in tensors if t.is_cuda), tensors[0].device if tensors else None)
        home = next((layout[:2] for layout in layouts if layout[0] == CUDA), (CPU, 0))
        limit = 0 if options.workspace_limit is None else min(max(int(options.workspace_limit), 1), 2**62)
        self.handle, outputs, device, self.workspace_size, self._needs_wait, warning = _native.make_plan(
            formula,
            layouts,
            places,
            home,
            options.chosen_device(home),
            options.backend == "reference",
            min(options.threads or 0, 2**20),
            bool(options.deterministic),
            limit,
            options.cuda_architecture or 0,
        )
        if warning and warning not in _warned:
            warnings.warn(warning, RuntimeWarning, stacklevel=5)
            _warned.add(warning)
        # Shapes may depend on the value of a scalar, which the signature does not hold.
        self.has_scalars = any(not layout[4] for layout in layouts)
        self.requires_grad = any(tensor.requires_grad for tensor in tensors)
        self._gpu: Any = torch_device if home[0] == CUDA else None
        self._find_stream = _stream_finder(self._gpu)
        self._runs_as_it_is = device == home and not self.workspace_size
        self._gives_tensors = torch_device is not None
        self._allocators = [
            _allocator(TYPE_NAMES[code, bits], shape, torch_device) for code, bits, shape in outputs
        ]

    def run(self, places: list[Any], results: list[Any] | None) -> list[Any]:
        """`places` has those of the `results` too, if they are given."""
        try:
            if results is None:
                results = []
                for allocate in self._allocators:
                    results.append(result := allocate())
                    places.append(result.data_ptr() if self._gives_tensors else result)
            if self._runs_as_it_is:
                _native.run(self.handle, places, 0, self._find_stream(), False)
            elif self._gpu is None:
                _native.run(self.handle, places, None, 0, False)
            else:
                self._run_with_workspace(places, self._find_stream())
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":
                raise
            raise OutOfMemoryError(str(error)) from None
        return results

    def _run_with_workspace(self, places: list[Any], stream: int) -> None:
        """Every plan that can find a subscript out of bounds has one."""
        torch = sys.modules["torch"]
        workspace = torch.empty(self.workspace_size, dtype=torch.uint8, device=self._gpu)
        waits = self._needs_wait and not torch.cuda.is_current_stream_capturing()
        _native.run(self.handle, places, workspace.data_ptr(), stream, waits)
