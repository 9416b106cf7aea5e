"""A formula made ready for one signature and its rows: it allocates the results and runs."""

import struct
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import (
    CUDA,
    TYPES,
    DeviceArray,
    Layout,
    _tensor_types,
    gather,
    is_of_ready_tensors,
    is_tensor,
)
from ricci._errors import ArgumentError
from ricci._kinds import as_own_error, kind_of, leading_kind, name_of_type, parse_device
from ricci._recording import quick_recording_test

RESULT_TYPES = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "autocast")
_warned: set[str] = set()
# A CUDA graph replays kernels that read the rows of their plan, and nothing tells when the graph is gone.
_captured: set["Plan"] = set()


@dataclass(frozen=True)
class Options:
    device: Any = None
    threads: int | None = None
    deterministic: bool = False
    workspace_limit: int | None = None
    backend: str = "compiled"
    cuda_architecture: int | None = None
    dtype: Any = None
    # For gradients: a name for each output in place of `dtype`, or None for the type that the call computes in.
    _output_types: tuple[str | None, ...] | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", name_of_type(self.dtype))
            if self.dtype not in RESULT_TYPES:
                raise ArgumentError(f"dtype must be one of {', '.join(RESULT_TYPES)}, not {self.dtype}")
        if self.backend not in ("compiled", "reference"):
            raise ArgumentError(f"backend must be 'compiled' or 'reference', not {self.backend!r}")
        if self.device is not None:
            parse_device(self.device)
        for name in ("threads", "workspace_limit", "cuda_architecture"):
            value = getattr(self, name)
            least = 0 if name == "workspace_limit" else 1
            if value is not None and not (isinstance(value, int | np.integer) and value >= least):
                raise ArgumentError(f"{name} must be a whole number of at least {least}, not {value!r}")

    def for_plan(self, home: tuple[int, int]) -> tuple[tuple[int, int], bool, int, bool, int]:
        """As the extension takes them, for arrays on that device."""
        limit = 0 if self.workspace_limit is None else min(max(int(self.workspace_limit), 1), 2**62)
        threads = min(self.threads or 0, 2**20)
        kind, number = (0, 0) if self.device is None else parse_device(self.device)
        device = kind, home[1] if number is None else number
        return device, self.backend == "reference", threads, bool(self.deterministic), limit

    def result_types(self) -> tuple[tuple[int, int], bytes | None]:
        return _type_codes(self.dtype), _as_dlpack_types(self._output_types) if self._output_types else None


def _type_codes(name: str | None) -> tuple[int, int]:
    return TYPES[name] if name else (0, 0)


def _as_dlpack_types(names: Sequence[str | None]) -> bytes:
    return b"".join(struct.pack("BBH", *_type_codes(name), 1) for name in names)


class Plan:
    def __init__(
        self,
        formula: object,
        options: Options,
        values: Sequence[Any],
        layouts: list[Layout],
        places: list[Any],
        rows: tuple[Any, ...] | None,
    ) -> None:
        """`values` are the inputs, then the outputs if the caller gives them. `rows` go with the inputs."""
        self.kind = kind = leading_kind(map(kind_of, values))
        (
            self.handle,
            self.outputs,
            device,
            self.workspace_size,
            self._needs_wait,
            self.reads_lengths,
            warning,
        ) = _native.make_plan(
            formula,
            layouts,
            places,
            rows,
            kind.home,
            options.for_plan(kind.home),
            options.cuda_architecture or 0,
            options.result_types(),
            kind.uses_openmp,
        )
        if warning and warning not in _warned:
            warnings.warn(warning, RuntimeWarning, stacklevel=6)
            _warned.add(warning)
        output_rows = tuple([output[3] for output in self.outputs])
        self.output_rows = output_rows if any(output_rows) else None
        # Shapes may depend on the value of a scalar, which the signature does not hold.
        self.has_scalars = () in [layout[4] for layout in layouts]
        self.gives_plain_arrays = not (
            rows or self.output_rows or any(getattr(value, "requires_grad", False) for value in values)
        )
        self.is_recording = quick_recording_test() if any(map(is_tensor, values)) else None
        on_gpu = kind.home[0] == CUDA
        # JAX, or a library with another stream, may reuse an array's memory as soon as the call returns.
        self._always_waits = (
            on_gpu
            and DeviceArray in map(type, values)
            and any(type(v) is DeviceArray and (v.kind is not kind or kind.library == "jax") for v in values)
        )
        self._has_rows_on_gpu = on_gpu and bool(rows or self.output_rows)
        self._runs_as_it_is = device == kind.home and not (
            self.workspace_size or self._always_waits or self._has_rows_on_gpu
        )
        self._find_stream, self._place = kind.stream, kind.place
        self.allocators = [kind.allocator_for(code, bits, shape) for code, bits, shape, _ in self.outputs]
        self._allocate_workspace = (
            kind.allocator_for(*TYPES["bool"], (self.workspace_size,)) if on_gpu else None
        )

    def run(self, places: list[Any], results: list[Any] | None, is_checked: bool = False) -> list[Any]:
        """`places` has those of the `results` too, if they are given."""
        try:
            if results is None:
                results = []
                for allocate in self.allocators:
                    results.append(result := allocate())
                    places.append(self._place(result) if self._place else result)
            if self._runs_as_it_is:
                _native.run(self.handle, places, 0, self._find_stream(), False)
            elif self._allocate_workspace is None:
                _native.run(self.handle, places, None, 0, False)
            else:
                self._run_on_gpu(places, self._allocate_workspace(), is_checked)
        except (RuntimeError, MemoryError) as error:
            raise as_own_error(error) from None
        return results

    def for_tensors(
        self, signature: tuple[Any, ...], is_checked: bool = False
    ) -> Callable[[Sequence[Any]], Any] | None:
        """A quick function from values to results. It gives None for any other signature.

        If a forward pass has checked the same subscripts, the host need not wait for a GPU to do so again.
        """
        if not is_of_ready_tensors(signature) or self.output_rows:
            return None
        if not self._runs_as_it_is and self._allocate_workspace:
            return partial(self._run_if_signed, signature, is_checked)
        stream = self._find_stream if self._runs_as_it_is else None
        return partial(
            _native.run_tensors,
            self.handle,
            _tensor_types,
            signature[0],
            tuple(self.allocators),
            self._place,
            stream,
        )

    def _run_if_signed(
        self, signature: tuple[Any, ...], is_checked: bool, values: Sequence[Any]
    ) -> tuple[Any, ...] | None:
        gathered = gather(values)
        if (
            not gathered
            or gathered[0] != signature
            or (self.has_scalars and not _native.accepts(self.handle, gathered[1]))
        ):
            return None
        return tuple(self.run(gathered[1], None, is_checked))

    def _run_on_gpu(self, places: list[Any], workspace: Any, is_checked: bool) -> None:
        waits = (self._needs_wait and not is_checked) or self._always_waits
        if (waits or self._has_rows_on_gpu) and self.kind.is_capturing():
            waits = False
            if self._has_rows_on_gpu:
                _captured.add(self)
        _native.run(self.handle, places, self.kind.place_of(workspace), self._find_stream(), waits)
