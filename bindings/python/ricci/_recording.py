"""What PyTorch or JAX is recording. A call that goes round it would be taken for a constant."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ParamSpec, TypeVar

from ricci._errors import ArgumentError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def is_being_traced() -> bool:
    """By `torch.compile` or `torch.export`."""
    torch = sys.modules.get("torch")
    try:
        return torch is not None and torch.compiler.is_compiling()
    except AttributeError:  # before PyTorch 2.3
        return False


class _Constants:
    """Holds what `constant_in_graphs` has made, for as long as a graph may look for it."""


def constant_in_graphs(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`torch.compile` calls the function while it traces. It takes no object for a constant, but a name."""

    def keep(*values: Parameters.args, **named: Parameters.kwargs) -> str:
        made = function(*values, **named)
        setattr(_Constants, f"at_{id(made)}", made)
        return f"at_{id(made)}"

    # As `torch.compiler.assume_constant_result` does, which would need PyTorch to be imported.
    keep._dynamo_marked_constant = True  # type: ignore[attr-defined]

    def call(*values: Parameters.args, **named: Parameters.kwargs) -> Result:
        return getattr(_Constants, keep(*values, **named)) if is_being_traced() else function(*values, **named)

    return call


def is_tracer(value: object) -> bool:
    """Of JAX."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)


def is_in_jit_trace() -> bool:
    return bool(sys.modules["torch"]._C._is_tracing())


def is_in_fx_trace() -> bool:
    """By `make_fx`, as in `torch.func.linearize`."""
    internals = sys.modules["torch"]._C
    if not internals._len_torch_dispatch_stack():
        return False
    return internals._get_dispatch_mode(internals._TorchDispatchModeKey.PROXY) is not None


def is_in_forward_mode() -> bool:
    return bool(sys.modules["torch"].autograd.forward_ad._current_level >= 0)


def is_in_transform() -> bool:
    """Such as `torch.func.jvp`."""
    return bool(sys.modules["torch"]._C._are_functorch_transforms_active())


def is_being_recorded_as_graph() -> bool:
    """So that no decision may rest on the values of a tensor."""
    return is_in_jit_trace() or is_in_fx_trace() or is_in_transform()


def may_be_recording() -> bool:
    return is_in_forward_mode() or is_being_recorded_as_graph()


@cache
def quick_recording_test() -> Callable[[], Any]:
    """For the quick way of a call, since a signature shows no tangent or trace. It shows a transform."""
    torch = sys.modules["torch"]
    forward, is_tracing, count_modes = (
        torch.autograd.forward_ad,
        torch._C._is_tracing,
        torch._C._len_torch_dispatch_stack,
    )
    return lambda: forward._current_level >= 0 or is_tracing() or count_modes()


def is_recorded_forward(values: Iterable[Any]) -> bool:
    """Whether a trace, a transform or the forward mode follows one of the values."""
    torch = sys.modules.get("torch")
    if torch is None or not may_be_recording():
        return False
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if is_being_recorded_as_graph():
        return bool(tensors)
    return any(torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


def refuse_recording(what: str, values: Iterable[Any]) -> None:
    if is_recorded_forward(values):
        raise ArgumentError(
            f"{what} would be a constant to PyTorch's forward mode, transforms and traces: "
            "call the formula or one of its derivatives instead"
        )
