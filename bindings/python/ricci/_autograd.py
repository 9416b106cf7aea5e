"""PyTorch's derivatives. In either mode one is itself a formula call, so it can be differentiated again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ricci._arrays import DeviceArray
from ricci._errors import ArgumentError
from ricci._ragged import Ragged
from ricci._recording import is_in_forward_mode, is_in_fx_trace, is_in_jit_trace, is_in_transform

if TYPE_CHECKING:
    from ricci._formula import Formula

Rows = tuple[Any, ...] | None


@dataclass
class Request:
    """Autograd sees only packed values, so their rows go beside it."""

    formula: "Formula"
    input_rows: Rows
    output_rows: Rows = None

    def run(self, values: Sequence[Any]) -> tuple[Any, ...]:
        if is_in_fx_trace():
            from ricci._torch_operator import operator_call

            return tuple(operator_call(self.formula, values, self.input_rows))
        results, self.output_rows = self.formula._run(values, self.input_rows)
        return tuple(results)


def _with_rows(arrays: Iterable[Any], rows: Rows) -> list[Any]:
    if rows is None:
        return list(arrays)
    return [a if r is None or a is None else Ragged._over(a, r) for a, r in zip(arrays, rows, strict=True)]


def _remember(context: Any, request: Request, values: Sequence[Any], results: Sequence[Any]) -> None:
    formula = request.formula
    context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
    context.request = request
    if not any(result.is_floating_point() for result in results):
        return
    tensors = [value if torch.is_tensor(value) else None for value in values]
    # PyTorch notices a tensor that changes before the backward pass; other arrays have to be copied.
    context.others = [None if torch.is_tensor(value) else _snapshot(value) for value in values]
    if is_in_forward_mode():
        context.save_for_forward(*tensors, *results)
    wanted = [name for name, needed in zip(formula.inputs, context.needs_input_grad[1:], strict=True) if needed]
    if wanted:
        context.derivative = formula._pullback(wanted, compress(values, context.needs_input_grad[1:]))
        reused = [
            result if name in context.derivative.inputs else None
            for name, result in zip(formula.outputs, results, strict=True)
        ]
        context.save_for_backward(*tensors, *reused)


def _saved(context: Any) -> tuple[list[Any], Sequence[Any]]:
    """The inputs, and the results that were kept."""
    saved = context.saved_tensors
    values = [other if tensor is None else tensor for tensor, other in zip(saved, context.others, strict=False)]
    return values, saved[len(values) :]


class FormulaCall(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, request: Request, *values: Any) -> tuple[Any, ...]:
        results = request.run(values)
        _remember(context, request, values, results)
        return results

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        request, formula = context.request, context.request.formula
        if not hasattr(context, "others"):
            return (None,) * len(formula.outputs)
        values, results = _saved(context)
        seeds = zip(formula.inputs, _with_rows(map(_stored, tangents), request.input_rows), strict=True)
        moved = {name: seed for name, seed in seeds if seed is not None}
        derivative = formula.jvp(*moved)._giving_types_of(compress(results, formula._has_derivative))
        found = derivative(*_with_rows(values, request.input_rows), *moved.values())
        dots = iter(found if isinstance(found, tuple) else (found,))
        matched = (next(dots) if has else None for has in formula._has_derivative)
        return tuple(
            _shaped_like(dot, result) if result.is_floating_point() else None
            for dot, result in zip(matched, results, strict=True)
        )

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        request, (values, results) = context.request, _saved(context)
        seeds = zip(_with_rows(cotangents, request.output_rows), request.formula._has_derivative, strict=True)
        found = context.derivative(
            *_with_rows(values, request.input_rows),
            *(seed for seed, used in seeds if used),
            *(result for result in _with_rows(results, request.output_rows) if result is not None),
        )
        gradients = iter(found if isinstance(found, tuple) else (found,))
        needed = context.needs_input_grad[1:]
        return None, *(
            _shaped_like(next(gradients), value) if is_needed else None
            for value, is_needed in zip(values, needed, strict=True)
        )


class TransformedCall(FormulaCall):
    """The form that `torch.func` asks for. PyTorch takes much longer to apply it."""

    @staticmethod
    def forward(request: Request, *values: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return request.run(values)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        _remember(context, inputs[0], inputs[1:], results)

    @staticmethod
    def vmap(batch: Any, axes: tuple[int | None, ...], request: Request, *values: Any) -> tuple[Any, Any]:
        """One call for each sample."""
        if not batch.batch_size:
            raise ArgumentError("torch.vmap over a formula needs at least one sample")
        samples: list[list[Any]] = []
        for i in range(batch.batch_size):
            sample = [
                v if axis is None else v.select(axis, i) for v, axis in zip(values, axes[1:], strict=True)
            ]
            results, rows = call_with_gradient(request.formula, sample, request.input_rows)
            if samples and not all(
                a is b or a.equals(b) for a, b in zip(rows or (), request.output_rows or (), strict=True)
            ):
                raise ArgumentError(
                    "inside torch.vmap, a ragged result must have the same rows for all samples"
                )
            samples.append(results)
            request.output_rows = rows
        stacked = tuple(map(torch.stack, zip(*samples, strict=True)))
        return stacked, (0,) * len(stacked)


def _stored(tangent: Any) -> Any:
    """None for the tangent of an integer. One of zeros may have no memory."""
    if tangent is None or not tangent.is_floating_point():
        return None
    return tangent.clone() if tangent._is_zerotensor() else tangent


def _shaped_like(gradient: Any, value: Any) -> Any:
    packed = gradient.packed if type(gradient) is Ragged else gradient
    return (packed if packed.shape == value.shape else packed.reshape(value.shape)).to(value)


def _snapshot(value: Any) -> Any:
    if type(value) is DeviceArray:
        raise ArgumentError("where a tensor requires a gradient, all arrays on the GPU must be tensors")
    return value if isinstance(value, int | float) else np.array(value)


def call_with_gradient(formula: "Formula", values: Sequence[Any], rows: Rows) -> tuple[list[Any], Rows]:
    request = Request(formula, rows)
    apply: Any = (TransformedCall if is_in_transform() else FormulaCall).apply
    results = list(apply(request, *values))
    if (rows or request.output_rows) and is_in_jit_trace():
        raise ArgumentError("torch.jit.trace would keep the lengths of these ragged rows for all later calls")
    return results, request.output_rows
