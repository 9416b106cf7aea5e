"""First-order optimisers, each one pass over the flat vector."""

import threading
from typing import Any

from ricci import _native
from ricci._errors import ArgumentError
from ricci._params import Params

SGD_METHOD, ADAM_METHOD = range(2)


def positive(name: str, value: float | None) -> float:
    """The library takes 0 for an option that is not given."""
    if value is not None and not value > 0:
        raise ArgumentError(f"{name} must be above 0, not {value!r}")
    return 0 if value is None else value


class Optimizer:
    """`lr` may be changed between steps."""

    def __init__(self, params: Params, lr: float, method: int, *settings: Any) -> None:
        if type(params) is not Params:
            raise ArgumentError(f"an optimiser takes a ricci.Params, not {type(params).__name__}")
        if not lr >= 0:
            raise ArgumentError(f"lr must be at least 0, not {lr!r}")
        self.params, self.lr = params, lr
        self._handle = _native.make_optimizer(params._description(), method, *settings)
        self._lock = threading.Lock()

    def step(self, gradient: Any = None) -> None:
        """Takes parameters of the same layout, or a flat vector; by default PyTorch's `params.flat.grad`."""
        params = self.params
        gradient = getattr(params.flat, "grad", None) if gradient is None else gradient
        if gradient is None:
            raise ArgumentError("step needs a gradient, and params.flat.grad holds none")
        if type(gradient) is not Params:
            gradient = params.like(gradient)
        params._note_write()
        with self._lock:
            _native.step_optimizer(
                self._handle, params._description(), gradient._description(), self.lr, params._stream()
            )


class SGD(Optimizer):
    """Descent with momentum. `clip_norm` limits the length of the gradient, `clip_value` each element."""

    def __init__(
        self,
        params: Params,
        lr: float,
        momentum: float = 0.0,
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        limits = positive("clip_norm", clip_norm), positive("clip_value", clip_value)
        super().__init__(params, lr, SGD_METHOD, momentum, (0, 0), 0, *limits)


class Adam(Optimizer):
    """Adam, by Kingma and Ba. `clip_norm` limits the length of the gradient, `clip_value` each element."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        limits = positive("clip_norm", clip_norm), positive("clip_value", clip_value)
        super().__init__(params, lr, ADAM_METHOD, 0, betas, positive("eps", eps), *limits)
