"""PyTorch's derivatives and `torch.vmap`. Each is again a call of a formula, so they compose to any depth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ricci._arrays import DeviceArray, needs_gradient
from ricci._errors import ArgumentError
from ricci._forms import forms_of, narrowed_scalars
from ricci._operations import Operation, Rows, batch_axis, joined_rows, without_batch_axis
from ricci._recording import (
    is_in_forward_mode,
    is_in_fx_trace,
    is_in_jit_trace,
    is_in_transform,
    is_recorded_forward,
)


class Request:
    """Autograd sees only packed values, so their rows go beside it. In a graph they are offset tensors."""

    __slots__ = ("input_rows", "is_in_graph", "operation", "output_rows")

    def __init__(self, operation: Operation, input_rows: Rows, is_in_graph: bool) -> None:
        self.operation, self.input_rows, self.is_in_graph = operation, input_rows, is_in_graph
        self.output_rows: Rows = None

    def run(self, values: Sequence[Any]) -> tuple[Any, ...]:
        runner, rows = self.operation.runner, self.input_rows
        # A seed of zeros may have no memory.
        values = [v.clone() if torch.is_tensor(v) and v._is_zerotensor() else v for v in values]
        if not (self.is_in_graph or is_in_fx_trace()):
            results, self.output_rows = runner._run(values, rows)
            return tuple(results)
        if rows and not self.is_in_graph:
            raise ArgumentError("make_fx and torch.func.linearize would keep the lengths of these ragged rows")
        from ricci._torch_operator import operator_call

        results, self.output_rows = operator_call(runner, values, rows)
        return tuple(results)


def _remember(context: Any, request: Request, values: Sequence[Any], results: Sequence[Any]) -> None:
    operation, formula = request.operation, request.operation.formula
    real = [i for i in formula._real_outputs if results[i].is_floating_point()]
    if len(real) < len(results):
        context.mark_non_differentiable(*[result for i, result in enumerate(results) if i not in real])
    context.set_materialize_grads(False)
    context.request, context.real, context.pullback = request, real, None
    context.models = [(result.shape, result.dtype, result.device) for result in results]
    if not real:
        return
    own = values[: len(formula.inputs)]
    tensors = [value if torch.is_tensor(value) else None for value in own]
    # PyTorch notices a tensor that changes before the backward pass; other arrays have to be copied.
    context.others = [None if torch.is_tensor(value) else _snapshot(value) for value in own]
    if is_in_forward_mode():
        context.save_for_forward(*tensors, *results)
    if variables := operation.variables(context.needs_input_grad[1:]):
        context.pullback = operation.pullback(variables, values)
        context.save_for_backward(*tensors, *[results[i] for i in context.pullback.saved])


def _saved(context: Any) -> tuple[list[Any], Sequence[Any]]:
    """The inputs, and the results that were kept."""
    saved = context.saved_tensors
    values = [other if tensor is None else tensor for tensor, other in zip(saved, context.others, strict=False)]
    return values, saved[len(values) :]


def _zeros(shape: Any, dtype: Any, device: Any) -> Any:
    return torch.zeros(shape, dtype=dtype, device=device)


class FormulaCall(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, request: Request, *values: Any) -> tuple[Any, ...]:
        results = request.run(values)
        _remember(context, request, values, results)
        return results

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        request, dots = context.request, [None] * len(context.models)
        operation, rows = request.operation, request.input_rows
        variables = operation.variables([seed is not None and seed.is_floating_point() for seed in tangents])
        if not (variables and context.real):
            return tuple(
                _zeros(*model) if i in context.real else None for i, model in enumerate(context.models)
            )
        values, results = _saved(context)
        found, _rows = apply(
            operation.pushforward(variables, results),
            [*values, *[tangents[i] for i in variables]],
            joined_rows((rows, range(len(values))), (rows, variables)),
            request.is_in_graph,
        )
        for i, dot in zip(operation.formula._real_outputs, found, strict=True):
            dots[i] = _shaped_like(dot, results[i]) if i in context.real else None
        return tuple(dots)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        request, pullback = context.request, context.pullback
        gradients = [None] * len(context.needs_input_grad)
        if pullback is None:
            return tuple(gradients)
        (values, saved), outputs = _saved(context), request.operation.formula._real_outputs
        seeds = [_zeros(*context.models[i]) if cotangents[i] is None else cotangents[i] for i in outputs]
        found, _rows = apply(
            pullback.operation,
            [*values, *seeds, *saved],
            joined_rows(
                (request.input_rows, range(len(values))), (request.output_rows, outputs + pullback.saved)
            ),
            request.is_in_graph,
        )
        for i, gradient in zip(pullback.variables, found, strict=True):
            gradients[i + 1] = _shaped_like(gradient, values[i])
        return tuple(gradients)


class TransformedCall(FormulaCall):
    """The form that `torch.func` asks for. PyTorch takes much longer to apply it."""

    @staticmethod
    def forward(request: Request, *values: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return request.run(values)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        _remember(context, inputs[0], inputs[1:], results)

    @staticmethod
    def vmap(_: Any, axes: tuple[int | None, ...], request: Request, *given: Any) -> tuple[Any, Any]:
        operation, rows, values = request.operation, request.input_rows, list(given)
        mapped = tuple(i for i, axis in enumerate(axes[1:]) if axis is not None)
        for i in mapped:
            values[i] = values[i].movedim(axes[i + 1], batch_axis(rows, i))
        forms = forms_of(operation.runner, values, rows)
        for i in narrowed_scalars([without_batch_axis(f) if i in mapped else f for i, f in enumerate(forms)]):
            values[i] = values[i].float() if i in mapped else values[i]
        results, request.output_rows = apply(operation.batch(mapped, forms), values, rows, request.is_in_graph)
        return tuple(results), tuple(batch_axis(request.output_rows, i) for i in range(len(results)))


def _shaped_like(gradient: Any, value: Any) -> Any:
    """A dense input may be read, and so get its gradient, in rows."""
    if type(gradient.shape[0] if gradient.ndim else 0) is not int and gradient.ndim == value.ndim:
        torch._check(gradient.shape[0] == value.shape[0])
    return (gradient if gradient.ndim == value.ndim else gradient.reshape(value.shape)).to(value)


def _snapshot(value: Any) -> Any:
    if type(value) is DeviceArray:
        raise ArgumentError("where a tensor requires a gradient, all arrays on the GPU must be tensors")
    return np.array(value) if isinstance(value, np.ndarray) else value


def apply(operation: Operation, values: Sequence[Any], rows: Rows, is_in_graph: bool) -> tuple[list[Any], Rows]:
    """The results of the operation's runner and their rows, recorded in whatever way PyTorch asks for."""
    count, is_marked = len(operation.runner.outputs), [getattr(v, "requires_grad", False) for v in values]
    if torch.is_grad_enabled() and (variables := operation.variables(is_marked)):
        operation = operation.saving(variables, values, rows)
    request = Request(operation, rows, is_in_graph)
    function: Any = TransformedCall if is_in_transform() else FormulaCall
    # A tensor from a transform that has ended has no memory until a function unwraps it.
    is_wrapped = any(torch.is_tensor(v) and torch._C._functorch.is_functorch_wrapped_tensor(v) for v in values)
    is_recorded = is_wrapped or needs_gradient(values) or is_recorded_forward(values)
    results = function.apply(request, *values) if is_recorded else request.run(values)
    if (rows or request.output_rows) and is_in_jit_trace():
        raise ArgumentError("torch.jit.trace would keep the lengths of these ragged rows for all later calls")
    return list(results[:count]), joined_rows((request.output_rows, range(count)))
