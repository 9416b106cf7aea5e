"""PyTorch gradients. The backward pass is itself a formula call, so it can be differentiated again."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from ricci._formula import Formula


class FormulaCall(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, formula: "Formula", *values: Any) -> tuple[Any, ...]:
        results = formula._run(values)
        context.mark_non_differentiable(*(result for result in results if not result.is_floating_point()))
        wanted = [
            name for name, needed in zip(formula.inputs, context.needs_input_grad[1:], strict=True) if needed
        ]
        if any(result.is_floating_point() for result in results):
            context.formula, context.derivative = formula, formula.backward(*wanted)
            reused = [
                result
                for name, result in zip(formula.outputs, results, strict=True)
                if name in context.derivative.inputs
            ]
            context.save_for_backward(*(value if torch.is_tensor(value) else None for value in values), *reused)
            # PyTorch notices a tensor that changes before the backward pass; other arrays have to be copied.
            context.others = [None if torch.is_tensor(value) else _snapshot(value) for value in values]
        return tuple(results)

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        saved, count = context.saved_tensors, len(context.others)
        values = [
            other if tensor is None else tensor for tensor, other in zip(saved, context.others, strict=False)
        ]
        seeds = [seed for seed, used in zip(cotangents, context.formula._has_derivative, strict=True) if used]
        found = context.derivative(*values, *seeds, *saved[count:])
        gradients = iter(found if isinstance(found, tuple) else (found,))
        needed = context.needs_input_grad[1:]
        return None, *(
            next(gradients).to(value) if is_needed else None
            for value, is_needed in zip(values, needed, strict=True)
        )


def _snapshot(value: Any) -> Any:
    return value if isinstance(value, int | float) else np.array(value)


def call_with_gradient(formula: "Formula", values: Sequence[Any]) -> list[Any]:
    return list(FormulaCall.apply(formula, *values))
