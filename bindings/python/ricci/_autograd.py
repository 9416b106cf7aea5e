"""PyTorch's derivatives and `torch.vmap`. Each is again a call of a formula, so they compose to any depth."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from ricci._arrays import DeviceArray, gather, has_derivative, needs_gradient
from ricci._errors import ArgumentError
from ricci._forms import NARROWED, forms_of, narrowed_scalars
from ricci._operations import Operation, Rows, batch_axis, joined_rows, without_batch_axis
from ricci._recording import (
    is_in_forward_mode,
    is_in_fx_trace,
    is_in_jit_trace,
    is_in_transform,
    is_recorded_forward,
    may_be_recording,
)
from ricci._repeats import offer_repeat


class Request:
    """Autograd sees only packed values, so their rows go beside it. In a graph they are offset tensors."""

    __slots__ = ("input_rows", "is_in_graph", "operation", "output_rows", "record")

    def __init__(self, operation: Operation, input_rows: Rows, is_in_graph: bool) -> None:
        self.operation, self.input_rows, self.is_in_graph = operation, input_rows, is_in_graph
        self.output_rows: Rows = None
        self.record: Record | None = None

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


class Record:
    """What the derivatives of a call need beside its arrays. Calls with one signature share it."""

    def __init__(self, request: Request, values: Sequence[Any], results: Sequence[Any], needs: Any) -> None:
        operation = request.operation
        self.operation, self.is_in_graph = operation, request.is_in_graph
        self.input_rows, self.output_rows = request.input_rows, request.output_rows
        self.is_plain = not (self.is_in_graph or self.input_rows or self.output_rows)
        self.models = [(result.shape, result.dtype, result.device) for result in results]
        self.real = [i for i in operation.formula._real_outputs if has_derivative(results[i])]
        self.constant = [i for i in range(len(results)) if i not in self.real]
        self.input_count, self.value_count = len(operation.formula.inputs), len(values)
        self.others = [i for i in range(self.input_count) if not torch.is_tensor(values[i])]
        variables = operation.variables(needs) if self.real else ()
        self.pullback = operation.pullback(variables, values) if variables else None
        self.output_count = len(operation.formula.outputs)
        # From the gradients and a last None, what PyTorch wants for each argument.
        self.spread = itemgetter(
            -1, *[variables.index(i) if i in variables else -1 for i in range(len(values))]
        )
        self.is_repeated = False
        self.run_backward: Any = None

    def keep(self, context: Any, values: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """Gives the inputs that are tensors, with None for the others."""
        context.record = self
        context.set_materialize_grads(False)
        if self.constant:
            context.mark_non_differentiable(*[results[i] for i in self.constant])
        tensors = list(values[: self.input_count])
        if self.others and self.real:
            # PyTorch notices a tensor that changes before the backward pass; other arrays have to be copied.
            context.others = [_snapshot(values[i]) for i in self.others]
            for i in self.others:
                tensors[i] = None
        if self.pullback:
            context.save_for_backward(*tensors, *[results[i] for i in self.pullback.saved])
        return tensors

    def kept(self, context: Any) -> list[Any]:
        """The inputs, then the results that were kept."""
        values = list(context.saved_tensors)
        if self.others:
            for i, other in zip(self.others, context.others, strict=True):
                values[i] = other
        return values

    def backward_inputs(self, context: Any, cotangents: Sequence[Any]) -> list[Any]:
        values, count = self.kept(context), self.input_count
        values[count:count] = [
            _zeros(*self.models[i]) if cotangents[i] is None else cotangents[i]
            for i in self.operation.formula._real_outputs
        ]
        return values

    def pull_back(self, values: list[Any]) -> Any:
        assert self.pullback
        pullback, outputs, count = self.pullback, self.operation.formula._real_outputs, self.input_count
        rows = joined_rows((self.input_rows, range(count)), (self.output_rows, outputs + pullback.saved))
        found, _rows = apply(pullback.operation, values, rows, self.is_in_graph)
        if (
            self.is_repeated
            and (gathered := gather(values))
            and (plan := pullback.runner._plan_at_hand(*gathered))
        ):
            self.run_backward = plan.for_tensors(gathered[0], is_checked=True)
        return self.spread([*map(shaped_like, found, [values[i] for i in pullback.variables]), None])


def _remember(context: Any, request: Request, values: Sequence[Any], results: Sequence[Any]) -> None:
    record = request.record = Record(request, values, results, context.needs_input_grad[1:])
    tensors = record.keep(context, values, results)
    # A graph enters the forward mode in a way that does not show.
    if record.real and (request.is_in_graph or is_in_forward_mode()):
        context.save_for_forward(*tensors, *results)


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
        record, dots = context.record, [None] * len(context.record.models)
        operation, rows, count = record.operation, record.input_rows, record.input_count
        variables = operation.variables([seed is not None and has_derivative(seed) for seed in tangents])
        if not (variables and record.real):
            return tuple(_zeros(*model) if i in record.real else None for i, model in enumerate(record.models))
        kept = record.kept(context)
        values, results = kept[:count], kept[count:]
        found, _rows = apply(
            operation.pushforward(variables, results),
            [*values, *[tangents[i] for i in variables]],
            joined_rows((rows, range(count)), (rows, variables)),
            record.is_in_graph,
        )
        for i, dot in zip(operation.formula._real_outputs, found, strict=True):
            dots[i] = shaped_like(dot, results[i]) if i in record.real else None
        return tuple(dots)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        record = context.record
        if record.pullback is None:
            return (None,) * (1 + record.value_count)
        return record.pull_back(record.backward_inputs(context, cotangents))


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
            values[i] = values[i].to(getattr(torch, NARROWED[forms[i].type_name])) if i in mapped else values[i]
        results, request.output_rows = apply(operation.batch(mapped, forms), values, rows, request.is_in_graph)
        return tuple(results), tuple(batch_axis(request.output_rows, i) for i in range(len(results)))


def shaped_like(gradient: Any, value: Any) -> Any:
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
    is_whole = operation.runner is operation.formula
    if torch.is_grad_enabled() and (variables := operation.variables(is_marked)):
        operation = operation.saving(variables, values, rows)
    request = Request(operation, rows, is_in_graph)
    function: Any = TransformedCall if is_in_transform() else FormulaCall
    # A tensor from a transform that has ended has no memory until a function unwraps it.
    is_wrapped = any(torch.is_tensor(v) and torch._C._functorch.is_functorch_wrapped_tensor(v) for v in values)
    is_recorded = is_in_graph or is_wrapped or needs_gradient(values) or is_recorded_forward(values)
    results = function.apply(request, *values) if is_recorded else request.run(values)
    if (rows or request.output_rows) and is_in_jit_trace():
        raise ArgumentError("torch.jit.trace would keep the lengths of these ragged rows for all later calls")
    record = request.record
    if is_whole and record and record.pullback and record.is_plain and not (is_wrapped or may_be_recording()):
        offer_repeat(record, values)
    return list(results[:count]), joined_rows((request.output_rows, range(count)))
