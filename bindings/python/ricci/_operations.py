"""A call as PyTorch and JAX record it, with its derivatives and batches. Each of those is such a call again."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ricci._arrays import sixteen_bit_type
from ricci._errors import ArgumentError
from ricci._forms import Form, forms_of, has_known_shape, result_forms

if TYPE_CHECKING:
    from ricci._formula import Formula

# For each value its rows, or None if all are dense.
Rows = tuple[Any, ...] | None
Positions = tuple[int, ...]
# The default workspace limit, which also bounds what a forward pass keeps.
ALLOWED_BYTES, ALLOWED_FACTOR = 64 << 20, 4


def _sixteen_bit_types(arrays: Sequence[Any], positions: Positions) -> tuple[str | None, ...]:
    return tuple([sixteen_bit_type(arrays[i]) for i in positions])


class Operation:
    """`formula` is what it means, and `runner` what it runs: that formula, or one of its two passes.

    The further outputs of a forward pass and the further inputs of a backward pass have no derivative. So
    derivatives of any order are those of `formula`, and are right whatever was saved.
    """

    def __init__(self, formula: "Formula", runner: "Formula | None" = None) -> None:
        self.formula, self.runner = formula, runner or formula
        self._pullbacks: dict[tuple[Any, ...], Pullback] = {}
        self._forward_passes: dict[tuple[Any, ...], Operation] = {}

    def variables(self, is_moved: Sequence[bool]) -> Positions:
        """Those of the marked inputs that the results depend on."""
        return tuple([i for i in self.formula._read_inputs if is_moved[i]])

    def _names(self, positions: Positions) -> list[str]:
        return [self.formula.inputs[i] for i in positions]

    def pullback(self, variables: Positions, values: Sequence[Any]) -> "Pullback":
        key = variables, _sixteen_bit_types(values, variables)
        if key not in self._pullbacks:
            formula, names = self.formula, self._names(variables)
            # A rounded result cannot stand in for the one that was computed.
            backward = (formula.vjp if formula._is_rounded() else formula.backward)(*names)
            self._pullbacks[key] = Pullback(self, variables, backward._giving_types(key[1]))
        return self._pullbacks[key]

    def pushforward(self, variables: Positions, results: Sequence[Any]) -> "Operation":
        types = _sixteen_bit_types(results, self.formula._real_outputs)
        return self.formula.jvp(*self._names(variables))._giving_types(types)._operation

    def saving(self, variables: Positions, values: Sequence[Any], rows: Rows) -> "Operation":
        """The forward pass for a gradient by these inputs, or itself if nothing is worth keeping."""
        if self.runner is not self.formula or not self.formula._real_outputs:
            return self
        key = variables, _sixteen_bit_types(values, variables)
        if key not in self._forward_passes:
            self._forward_passes[key] = self._make_forward_pass(key)
        forward = self._forward_passes[key]
        return self if forward is self or not forward._keeps_little(values, rows) else forward

    def _make_forward_pass(self, key: tuple[Any, ...]) -> "Operation":
        formula, count = self.formula, len(self.formula.outputs)
        forward, backward = formula.passes(*self._names(key[0]))
        if len(forward.outputs) == count:
            return self
        operation = Operation(formula, forward)
        pullback = operation._pullbacks[key] = Pullback(operation, key[0], backward._giving_types(key[1]))
        return self if formula._is_rounded() and min(pullback.saved) < count else operation

    def _keeps_little(self, values: Sequence[Any], rows: Rows) -> bool:
        inputs = forms_of(self.formula, values, rows)
        results, count = result_forms(self.runner, inputs), len(self.formula.outputs)
        if not all(map(has_known_shape, results[count:])):
            return False
        limit = self.formula._options.workspace_limit
        if limit is None:
            held = filter(has_known_shape, [*inputs, *results[:count]])
            limit = ALLOWED_BYTES + ALLOWED_FACTOR * sum(map(Form.count_bytes, held))
        kept = sum(map(Form.count_bytes, results[count:]))
        fits = kept <= limit
        if isinstance(fits, bool):
            return fits and not (type(kept) is int and kept == 0)
        return bool(sys.modules["torch.fx.experimental.symbolic_shapes"].guard_or_false(fits))

    def batch(self, positions: Positions, inputs: Sequence[Form]) -> "Operation":
        """With a batch axis in these inputs of `runner`, and in all outputs. `inputs` have that axis."""
        runner = self.runner.batch(*[self.runner.inputs[i] for i in positions])
        sample = [without_batch_axis(form) if i in positions else form for i, form in enumerate(inputs)]
        alone, together = result_forms(self.runner, sample), result_forms(runner, inputs)
        for name, one, many in zip(runner.outputs, alone, together, strict=True):
            if one.levels != many.levels:
                raise ArgumentError(
                    f"inside vmap all samples have one shape, but that of '{name}' depends on a mapped input"
                )
        if self.runner is self.formula:
            return runner._operation
        own = tuple(i for i in positions if i < len(self.formula.inputs))
        return Operation(self.formula.batch(*self._names(own)), runner)


def batch_axis(rows: Rows, position: int) -> int:
    """Samples share their rows, so in packed values it comes second."""
    return 1 if rows and rows[position] else 0


def without_batch_axis(form: Form) -> Form:
    axis = min(form.levels, 1)
    return form._replace(shape=form.shape[:axis] + form.shape[axis + 1 :])


class Pullback:
    """Takes the inputs, a cotangent for each real output, and then the results at the positions `saved`."""

    def __init__(self, forward: Operation, variables: Positions, runner: "Formula") -> None:
        formula = forward.formula
        self.variables, self._source, self.runner = variables, formula, runner
        further = runner.inputs[len(formula.inputs) + len(formula._real_outputs) :]
        self.saved = tuple(map(forward.runner.outputs.index, further))

    @cached_property
    def operation(self) -> Operation:
        source, runner = self._source, self.runner
        if not self.saved:
            return runner._operation
        plain = source.vjp(*[source.inputs[i] for i in self.variables])
        types = runner._options._output_types
        return Operation(plain._giving(types) if types else plain, runner)


def joined_rows(*parts: tuple[Rows, Sequence[int]]) -> Rows:
    """Each part is some rows, and the positions to take from them."""
    joined = tuple([rows and rows[i] for rows, positions in parts for i in positions])
    return joined if any(joined) else None
