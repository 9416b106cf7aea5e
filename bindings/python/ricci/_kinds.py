"""The kinds of array that results go out as. Each knows its library's memory and stream on one device."""

import importlib
import importlib.util
import math
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import (
    CPU,
    CUDA,
    LARGE_BYTES,
    TYPE_NAMES,
    TYPES,
    DeviceArray,
    empty_large_array,
    is_tensor,
    numpy_type,
    prepare_for_call,
    readable_type,
    unsupported,
)
from ricci._errors import ArgumentError, DeviceError, OutOfMemoryError
from ricci._recording import is_tracer

Device = tuple[int, int]
Shape = tuple[int, ...]
# DLPack's number for the stream that CUDA calls 0.
LEGACY_STREAM = 1
KEPT_ALLOCATORS = 1024


class Kind:
    """NumPy's, and the base of the others."""

    library = "numpy"
    uses_openmp = False

    def __init__(self, home: Device) -> None:
        self.home = home
        self.stream: Callable[[], int] = int  # which gives 0
        # None where an array is its own place.
        self.place: Callable[[Any], Any] | None = None
        # Each new batch needs a plan, and most of its results have the shapes that the last had.
        self.allocator_for = lru_cache(KEPT_ALLOCATORS)(
            lambda code, bits, shape: self.allocator(TYPE_NAMES[code, bits], shape)
        )

    def allocator(self, type_name: str, shape: Shape) -> Callable[[], Any]:
        empty = empty_large_array if math.prod(shape) * TYPES[type_name][1] >= 8 * LARGE_BYTES else np.empty
        # A plan that is only explained or described needs no package for that type.
        if type_name == "bfloat16":
            return lambda: empty(shape, numpy_type(type_name))
        return partial(empty, shape, np.dtype(type_name))

    def allocate(self, code: int, bits: int, shape: Shape) -> tuple[Any, Any]:
        """An array and its place."""
        array = self.allocator_for(code, bits, shape)()
        return array, self.place_of(array)

    def place_of(self, array: Any) -> Any:
        return self.place(array) if self.place else array

    def is_capturing(self) -> bool:
        return False

    def finish(self, array: Any) -> Any:
        """What the caller gets for an array from `allocate`, once the work on it has been given."""
        return array

    def adopt(self, name: str, value: Any) -> Any:
        """Like `prepare_for_call`, but also for GPU arrays of CuPy and JAX, in the order of this stream."""
        library = library_of(value)
        if library not in ("cupy", "jax") or device_of(name, value)[0] != CUDA:
            return prepare_for_call(name, value)
        type_name = readable_type(value.dtype.name, keeps_16_bits=True)
        if type_name not in TYPES:
            raise unsupported(name, type_name)
        source = _kind(library, device_of(name, value))
        if type_name != value.dtype.name:
            value = value.astype(type_name)
        stream = (self if self.home[0] == CUDA else source).stream()
        return DeviceArray(value.__dlpack__(stream=stream or LEGACY_STREAM), source)


class Torch(Kind):
    library = "torch"
    uses_openmp = True

    def __init__(self, home: Device) -> None:
        super().__init__(home)
        self._torch = torch = sys.modules["torch"]
        self.device = torch.device("cuda", home[1]) if home[0] == CUDA else torch.device("cpu")
        self.place = torch.Tensor.data_ptr
        self._models: dict[str, Any] = {}
        if home[0] == CUDA:
            torch.cuda.init()
            # The public call builds a stream object, which takes longer than a small kernel.
            raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
            public = lambda: torch.cuda.current_stream(self.device).cuda_stream  # noqa: E731
            self.stream = partial(raw_stream, home[1]) if raw_stream else public

    def allocator(self, type_name: str, shape: Shape) -> Callable[[], Any]:
        torch = self._torch
        if self.home[0] == CPU and math.prod(shape) * TYPES[type_name][1] >= 8 * LARGE_BYTES:
            if type_name == "bfloat16":
                return lambda: torch.from_numpy(empty_large_array(shape, np.dtype("int16"))).view(
                    torch.bfloat16
                )
            return lambda: torch.from_numpy(empty_large_array(shape, np.dtype(type_name)))
        # PyTorch reads one tensor much faster than a type and a device. This one holds no memory.
        if type_name not in self._models:
            with torch.inference_mode(False):
                self._models[type_name] = torch.empty(0, dtype=getattr(torch, type_name), device=self.device)
        return partial(self._models[type_name].new_empty, *(shape or [()]))

    def is_capturing(self) -> bool:
        return self.home[0] == CUDA and bool(self._torch.cuda.is_current_stream_capturing())


class CuPy(Kind):
    library = "cupy"

    def __init__(self, home: Device) -> None:
        super().__init__(home)
        self._cupy = cupy = sys.modules["cupy"]
        self.stream = lambda: cupy.cuda.get_current_stream(home[1]).ptr
        self.place = lambda array: array.data.ptr

    def allocator(self, type_name: str, shape: Shape) -> Callable[[], Any]:
        def allocate() -> Any:
            with self._cupy.cuda.Device(self.home[1]):
                return self._cupy.empty(shape, numpy_type(type_name))

        return allocate

    def is_capturing(self) -> bool:
        return bool(self._cupy.cuda.get_current_stream(self.home[1]).is_capturing())


class Jax(Kind):
    """Its arrays never change, so a result is written first and handed over then."""

    library = "jax"

    def __init__(self, home: Device) -> None:
        super().__init__(home)
        if home[0] == CUDA:
            self.place = lambda array: array.address

    def allocator(self, type_name: str, shape: Shape) -> Callable[[], Any]:
        if self.home[0] == CPU:
            return super().allocator(type_name, shape)
        return partial(DeviceArray.empty, self, type_name, shape)

    def finish(self, array: Any) -> Any:
        jax = sys.modules["jax"]
        if self.home[0] == CPU:
            return jax.device_put(array, jax.devices("cpu")[0])
        _native.wait(self.home, 0)
        return jax.numpy.from_dlpack(array)


class JaxTrace(Kind):
    """Arrays that JAX traces. They have no memory, and no device yet."""

    library = "jax trace"

    def is_capturing(self) -> bool:
        return True

    def adopt(self, name: str, value: Any) -> Any:
        if is_tensor(value):
            raise ArgumentError(f"'{name}' is a PyTorch tensor, which cannot be in a call that JAX traces")
        return value if library_of(value) == "jax" else prepare_for_call(name, value)


@cache
def _kind(library: str, home: Device) -> Kind:
    return {kind.library: kind for kind in (Kind, Torch, CuPy, Jax, JaxTrace)}[library](home)


NUMPY, JAX_TRACE = _kind("numpy", (CPU, 0)), _kind("jax trace", (CPU, 0))


@cache
def _library_of_type(kind: type) -> str:
    roots = {base.__module__.partition(".")[0].removesuffix("lib") for base in kind.__mro__}
    return next((name for name in ("torch", "cupy", "jax", "pyarrow") if name in roots), "numpy")


def library_of(value: object) -> str:
    kind: type = type(value)
    return _library_of_type(kind)


def name_of_type(dtype: Any) -> str:
    """From a name, or from a type of any of the libraries."""
    try:
        return str(dtype).removeprefix("torch.") if library_of(dtype) == "torch" else np.dtype(dtype).name
    except TypeError:
        return str(dtype)


def device_of(name: str, array: Any) -> Device:
    """Of an array of CuPy or JAX."""
    try:
        kind, number = array.__dlpack_device__()
    except (AttributeError, BufferError):
        raise ArgumentError(f"'{name}' is spread over several devices: make the call inside jax.jit") from None
    return (CPU, 0) if kind in (CPU, 3) else (int(kind), number)


def kind_of(value: Any, name: str = "the array") -> Kind:
    if type(value) is np.ndarray:
        return NUMPY
    if is_tensor(value):
        return _kind("torch", (CUDA, value.get_device()) if value.is_cuda else (CPU, 0))
    if type(value) is DeviceArray:
        kind: Kind = value.kind
        return kind
    library = library_of(value)
    if library == "jax":
        # From now on a Ragged may hold its arrays.
        importlib.import_module("ricci._jax_trees")
        if is_tracer(value):
            return JAX_TRACE
    return _kind(library, device_of(name, value)) if library in ("cupy", "jax") else NUMPY


def leading_kind(kinds: Iterable[Kind]) -> Kind:
    """That of the results: a trace, else one on a GPU, and then PyTorch, CuPy, JAX and NumPy in turn."""
    order, distinct = ("numpy", "jax", "cupy", "torch"), [*dict.fromkeys(kinds)]
    if len(distinct) == 1:
        return distinct[0]
    if JAX_TRACE in distinct:
        return JAX_TRACE
    return max(distinct, key=lambda kind: (kind.home[0], order.index(kind.library)), default=NUMPY)


def parse_device(device: Any) -> tuple[int, int | None]:
    if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", str(device)):
        raise ArgumentError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}")
    kind, _, number = str(device).partition(":")
    return (CUDA, int(number) if number else None) if kind == "cuda" else (CPU, 0)


def kind_on(device: Any, source: Kind) -> Kind:
    """For arrays that move to a device or kind. On a GPU, NumPy's become those of another library."""
    if device is None or isinstance(device, Kind):
        return device or source
    kind, number = parse_device(device)
    if kind == CPU:
        return NUMPY if source.library == "cupy" else _kind(source.library, (CPU, 0))
    if (number or 0) >= _native.count_gpus():
        raise DeviceError(f"there is no device {device}")
    library = _gpu_library() if source is NUMPY else source.library
    if number is None and source.home[0] == CPU and library == "torch":
        number = sys.modules["torch"].cuda.current_device()
    return _kind(library, (CUDA, source.home[1] if number is None else number))


@cache
def _gpu_library() -> str:
    for name in sorted(("torch", "cupy", "jax"), key=lambda name: name not in sys.modules):
        if importlib.util.find_spec(name):
            module = importlib.import_module(name)
            if name == "cupy" or (
                module.cuda.is_available() if name == "torch" else module.default_backend() == "gpu"
            ):
                return name
    raise DeviceError("arrays on a GPU need PyTorch, CuPy or JAX; f.options(device='cuda') works without")


def as_own_error(error: Exception) -> Exception:
    """PyTorch and CuPy each have an exception of their own for a full GPU."""
    return OutOfMemoryError(str(error)) if type(error).__name__ == "OutOfMemoryError" else error
