"""The operators that stand for a formula in the graphs of `torch.compile` and `torch.export`.

A graph outlives its process in PyTorch's caches, so it names its formula by a recipe that makes it again.
A pattern has a letter for each input: t for a tensor, i for an integer and f for a real. A digit stands for
packed values with that many levels of rows, whose offsets follow them among the tensors. Likewise, the results
are followed by the offsets of those that do not have the rows of an input.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch._library.fake_impl import allocate_size

from ricci._autograd import apply, shaped_like
from ricci._errors import ArgumentError
from ricci._forms import Form, forms_of, result_forms
from ricci._formula import Formula, from_recipe
from ricci._kinds import Device, kind_of
from ricci._operations import Rows, joined_rows
from ricci._ragged import Ragged, make_rows, offsets_in

KEPT_FORMULAS, KEPT_ROWS = 256, 32
SCHEMA = "(str recipe, Tensor[] tensors, Scalar[] numbers, str pattern) -> Tensor[]"
_formula_for = lru_cache(KEPT_FORMULAS)(from_recipe)


def offset_tensors(rows: Any) -> tuple[Any, ...]:
    """For `Rows.tensors`. They are made in a way that no trace or transform sees."""
    with torch.inference_mode(False):
        return tuple(torch.frombuffer(bytearray(level), dtype=torch.int64) for level in offsets_in(rows))


@lru_cache(KEPT_ROWS)
def _rows_for(levels: tuple[bytes, ...], home: Device) -> Any:
    """Equal offsets give one object, and so one plan."""
    return make_rows([np.frombuffer(level, np.int64) for level in levels], home)


def _packed_operands(values: Sequence[Any], rows: Rows) -> tuple[list[Any], list[Any], str]:
    tensors, numbers, pattern = [], [], ""
    for value, own in zip(values, rows or [None] * len(values), strict=True):
        if isinstance(value, torch.Tensor):
            tensors += [value, *(own or ())]
            pattern += str(len(own)) if own else "t"
        elif isinstance(value, int | float | torch.SymInt | torch.SymFloat):
            numbers.append(value)
            pattern += "i" if isinstance(value, int | torch.SymInt) else "f"
        else:
            raise ArgumentError("make_fx and torch.func.linearize follow only calls on tensors and numbers")
    return tensors, numbers, pattern


def _unpacked_operands(tensors: Sequence[Any], numbers: Sequence[Any], pattern: str) -> tuple[list[Any], Rows]:
    next_tensors, next_numbers, values, rows = iter(tensors), iter(numbers), [], []
    for letter in pattern:
        values.append(next(next_numbers if letter in "if" else next_tensors))
        rows.append(tuple(islice(next_tensors, int(letter))) if letter.isdigit() else None)
    return values, tuple(rows) if any(rows) else None


def _unpacked_results(forms: Sequence[Form], returned: Sequence[Any], rows: Rows) -> tuple[list[Any], Rows]:
    offsets = iter(returned[len(forms) :])
    found = tuple(
        tuple(islice(offsets, form.levels)) or None if form.rows_of is None else rows and rows[form.rows_of]
        for form in forms
    )
    return list(returned[: len(forms)]), found if any(found) else None


def _call(recipe: str, tensors: list[Any], numbers: list[Any], pattern: str) -> list[Any]:
    formula = _formula_for(recipe)
    values, offsets = _unpacked_operands([tensor.detach() for tensor in tensors], numbers, pattern)
    values = [float(v) if letter == "f" else v for v, letter in zip(values, pattern, strict=True)]
    rows = offsets and tuple(
        own and _rows_for(tuple(level.numpy().tobytes() for level in own), kind_of(value).home)
        for value, own in zip(values, offsets, strict=True)
    )
    results, output_rows = formula._run(values, rows)
    if output_rows:
        for form, own in zip(result_forms(formula, forms_of(formula, values, rows)), output_rows, strict=True):
            results += offset_tensors(own) if own and form.rows_of is None else ()
    return results


def _describe(recipe: str, tensors: list[Any], numbers: list[Any], pattern: str) -> list[Any]:
    formula = _formula_for(recipe)
    forms = result_forms(formula, forms_of(formula, *_unpacked_operands(tensors, numbers, pattern)))
    device = next((tensor.device for tensor in tensors if tensor.is_cuda), tensors[0].device)

    def size(extent: Any) -> Any:
        # The context's own method would interrupt the graph, unless a setting of PyTorch's says otherwise.
        allocate: Any = allocate_size
        return allocate(torch.library.get_ctx()._shape_env) if extent is None else extent

    results = [
        torch.empty(list(map(size, form.shape)), dtype=getattr(torch, form.type_name), device=device)
        for form in forms
    ]
    return results + [
        torch.empty(size(None if level else form.row_count) + 1, dtype=torch.int64, device="cpu")
        for form in forms
        for level in range(form.levels if form.rows_of is None else 0)
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Any]) -> None:
    """For an exported program. Any other graph holds the derivative that `_autograd` made."""
    recipe, tensors, ctx.numbers, ctx.pattern = inputs
    ctx.formula, ctx.count = _formula_for(recipe), len(tensors)
    values, rows = _unpacked_operands(tensors, ctx.numbers, ctx.pattern)
    operation = ctx.formula._operation
    ctx.pullback = operation.pullback(
        operation.variables([getattr(value, "requires_grad", False) for value in values]), values
    )
    ctx.forms = result_forms(ctx.formula, forms_of(ctx.formula, values, rows))
    is_kept = [i in ctx.pullback.saved or i >= len(ctx.forms) for i in range(len(output))]
    ctx.save_for_backward(*tensors, *[y if kept else None for y, kept in zip(output, is_kept, strict=True)])


def _backward(ctx: Any, cotangents: list[Any]) -> tuple[Any, ...]:
    saved, pullback, outputs = ctx.saved_tensors, ctx.pullback, ctx.formula._real_outputs
    values, rows = _unpacked_operands(saved[: ctx.count], ctx.numbers, ctx.pattern)
    places, _ = _unpacked_operands(range(ctx.count), ctx.numbers, ctx.pattern)
    results, output_rows = _unpacked_results(ctx.forms, saved[ctx.count :], rows)
    found, _ = apply(
        pullback.operation,
        [*values, *[cotangents[i] for i in outputs], *[results[i] for i in pullback.saved]],
        joined_rows((rows, range(len(values))), (output_rows, outputs + pullback.saved)),
        is_in_graph=True,
    )
    gradients = [None] * ctx.count
    for i, gradient in zip(pullback.variables, found, strict=True):
        gradients[places[i]] = shaped_like(gradient, values[i])
    return None, gradients, None if ctx.numbers else [], None


def _define(name: str, tags: tuple[Any, ...]) -> Any:
    defined = torch.library.custom_op(name, _call, mutates_args=(), schema=SCHEMA, tags=tags)
    defined.register_fake(_describe)
    defined.register_autograd(_backward, setup_context=_save)
    return defined


operator = _define("ricci::call", ())
# A CUDA graph would replay the rows that it was captured with.
ragged_operator = _define("ricci::ragged_call", (torch.Tag.cudagraph_unsafe,))


def operator_call(formula: Formula, values: Sequence[Any], rows: Rows) -> tuple[list[Any], Rows]:
    forms = result_forms(formula, forms_of(formula, values, rows))
    chosen = ragged_operator if rows or any(form.levels for form in forms) else operator
    return _unpacked_results(forms, chosen(formula._recipe, *_packed_operands(values, rows)), rows)


def _record(recipe: str, values: list[Any], offsets: list[list[Any]]) -> tuple[list[Any], list[Any]]:
    """Gives the results and their offsets."""
    formula = _formula_for(recipe)
    unwrap: Any = torch.func.debug_unwrap
    rows = tuple(tuple(map(unwrap, own)) or None for own in offsets) if any(offsets) else None
    if torch.compiler.is_exporting():
        results, found = operator_call(formula, values, rows)
    else:
        results, found = apply(formula._operation, values, rows, is_in_graph=True)
    return results, [list(own or ()) for own in found or [None] * len(results)]


def _call_eagerly(formula: Formula, values: Sequence[Any], out: Any) -> list[Any]:
    return formula._call_in_full(values, out)


_compiler: Any = torch.compiler
_outside_the_graph = _compiler.disable(_call_eagerly)
_record_unseen = _compiler.disable(_record)


def _recorded_call(recipe: str, values: list[Any], offsets: list[list[Any]]) -> Any:
    """Dynamo takes it whole, and the later stages trace what it does."""
    return _record_unseen(recipe, values, offsets)


_compiler.allow_in_graph(_recorded_call)


def _is_plain_jagged(value: Any) -> bool:
    is_jagged = isinstance(value, torch.Tensor) and value.is_nested and value.layout == torch.jagged
    return is_jagged and value.lengths() is None and value._ragged_idx == 1


def _fits_in_graph(value: Any) -> bool:
    if isinstance(value, Ragged):
        return isinstance(value._packed, torch.Tensor)
    if isinstance(value, torch.Tensor):
        return not value.is_nested or _is_plain_jagged(value)
    return isinstance(value, (int, float, torch.SymInt, torch.SymFloat))


def traced_call(formula: Formula, given: Sequence[Any], out: Any) -> list[Any]:
    """Tensors, rows of them and numbers go into the graph; any other call interrupts it."""
    has_tensors = any(isinstance(value, (torch.Tensor, Ragged)) for value in given)
    results: list[Any]
    if out is not None or not has_tensors or not all(_fits_in_graph(value) for value in given):
        results = _outside_the_graph(formula, given, out)
        return results
    sources = [Ragged(value.values(), value.offsets()) if _is_plain_jagged(value) else value for value in given]
    values = [value._packed if isinstance(value, Ragged) else value for value in sources]
    offsets = [list(value._offset_tensors()) if isinstance(value, Ragged) else [] for value in sources]
    results, found = _recorded_call(formula._typed_for(values)._recipe, values, offsets)
    return [_dressed(result, own, given, offsets) for result, own in zip(results, found, strict=True)]


def _dressed(result: Any, own: list[Any], given: Sequence[Any], offsets: list[list[Any]]) -> Any:
    """In the form that the arguments had."""
    if not own:
        return result
    sharers = [value for value, its in zip(given, offsets, strict=True) if its and its[-1] is own[-1]]
    if len(own) == 1 and any(_is_plain_jagged(value) for value in given):
        # PyTorch takes two jagged tensors to have one shape only if they share their offsets.
        shared = [value.offsets() for value in sharers if not isinstance(value, Ragged)]
        return torch.nested.nested_tensor_from_jagged(result, shared[0] if shared else own[0].to(result.device))
    return Ragged._over(
        result, sharers[0]._held_rows if sharers and isinstance(sharers[0], Ragged) else tuple(own)
    )
