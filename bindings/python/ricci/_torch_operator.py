"""The operator `ricci::call`, which stands for a formula in the graphs of `torch.compile` and `torch.export`.

A graph outlives its process in PyTorch's caches, so it names its formula by a recipe that makes it again.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
import torch

from ricci._arrays import TYPE_NAMES, WIDENED
from ricci._errors import ArgumentError
from ricci._formula import Formula, from_recipe
from ricci._recording import is_in_forward_mode

KEPT_FORMULAS = 256
_formula_for = lru_cache(KEPT_FORMULAS)(from_recipe)


def _merged(tensors: Sequence[Any], numbers: Sequence[Any], pattern: str) -> list[Any]:
    """The pattern has a letter for each input: t for a tensor, i for an integer and f for a real."""
    rest = iter(tensors), iter(numbers)
    return [
        next(rest[0]) if letter == "t" else (int if letter == "i" else float)(next(rest[1]))
        for letter in pattern
    ]


def _call(recipe: str, tensors: list[Any], numbers: list[Any], pattern: str) -> list[Any]:
    values = _merged([tensor.detach() for tensor in tensors], numbers, pattern)
    return _formula_for(recipe)._run(values, None)[0]


def _describe(recipe: str, tensors: list[Any], numbers: list[Any], pattern: str) -> list[Any]:
    """Plans for the interpreter, over arrays of one repeated element. The graph is then for these sizes."""
    planner = _formula_for(recipe).options(backend="reference", device=None, cuda_architecture=None)

    def plan_with(element: int) -> Any:
        models = [
            np.broadcast_to(np.array(element, _host_type(t.dtype)), list(map(int, t.shape))) for t in tensors
        ]
        return planner._plan_for(_merged(models, numbers, pattern), None)[0]

    plan = plan_with(0)
    if plan.output_rows or plan is not plan_with(1):
        raise ArgumentError(
            "in a compiled graph, results must be dense and no range may depend on the values of a tensor: "
            "pass a Python number, or wrap the call in torch.compiler.disable"
        )
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), tensors[0].device)
    return [
        torch.empty(shape, dtype=getattr(torch, TYPE_NAMES[code, bits]), device=device)
        for code, bits, shape, _ in plan.outputs
    ]


def _host_type(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return WIDENED.get(name, name)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    ctx.recipe, tensors, ctx.numbers, ctx.pattern = inputs
    formula = _formula_for(ctx.recipe)
    names = [name for name, letter in zip(formula.inputs, ctx.pattern, strict=True) if letter == "t"]
    ctx.wanted = [tensor.requires_grad for tensor in tensors]
    ctx.derivative = formula._pullback(list(compress(names, ctx.wanted)), compress(tensors, ctx.wanted))
    reused = [y for name, y in zip(formula.outputs, output, strict=True) if name in ctx.derivative.inputs]
    ctx.save_for_backward(*tensors, *reused)


def _backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    saved, count = ctx.saved_tensors, len(ctx.wanted)
    seeds = [
        seed for seed, used in zip(cotangents, _formula_for(ctx.recipe)._has_derivative, strict=True) if used
    ]
    tensors = [*saved[:count], *seeds, *saved[count:]]
    found = iter(
        operator(ctx.derivative._recipe, tensors, ctx.numbers, ctx.pattern + "t" * (len(tensors) - count))
    )
    gradients = [
        next(found).to(tensor) if wanted else None for tensor, wanted in zip(saved, ctx.wanted, strict=False)
    ]
    return None, gradients, None if ctx.numbers else [], None


operator = torch.library.custom_op(
    "ricci::call",
    _call,
    mutates_args=(),
    schema="(str recipe, Tensor[] tensors, Scalar[] numbers, str pattern) -> Tensor[]",
)
operator.register_fake(_describe)
operator.register_autograd(_backward, setup_context=_save)


def _call_eagerly(formula: Formula, values: Sequence[Any], out: Any) -> list[Any]:
    return formula._call_in_full(values, out)


_disable_tracing: Any = torch.compiler.disable
_outside_the_graph = _disable_tracing(_call_eagerly)


def _operands(values: Sequence[Any]) -> tuple[list[Any], list[Any], str] | None:
    """None unless the values are dense tensors and numbers."""
    tensors, numbers, pattern = [], [], ""
    for value in values:
        if isinstance(value, torch.Tensor) and not value.is_nested:
            tensors.append(value)
            pattern += "t"
        elif isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
            numbers.append(value)
            pattern += "i" if isinstance(value, (int, torch.SymInt)) else "f"
    return (tensors, numbers, pattern) if tensors and len(pattern) == len(values) else None


def traced_call(formula: Formula, values: Sequence[Any], out: Any) -> list[Any]:
    """Only dense tensors and numbers go into the graph; any other call interrupts it."""
    operands = _operands(values)
    results: list[Any]
    # PyTorch gives an operator no way to state its forward derivative.
    if out is None and operands and not is_in_forward_mode():
        results = operator(formula._recipe, *operands)
    else:
        results = _outside_the_graph(formula, values, out)
    return results


def operator_call(formula: Formula, values: Sequence[Any], rows: Any) -> list[Any]:
    """For a graph that cannot be interrupted."""
    operands = _operands(values)
    if rows or not operands:
        raise ArgumentError("make_fx and torch.func.linearize follow only calls on dense tensors and numbers")
    results: list[Any] = operator(formula._recipe, *operands)
    return results
