"""Formulas: calls, derivatives and options."""

import sys
from collections import namedtuple
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ricci import _native
from ricci._arrays import gather, is_tensor, prepare
from ricci._errors import ArgumentError, FormulaError, reject_unknown
from ricci._model import Model, using_model
from ricci._params import Params
from ricci._plan import Options, Plan

VJP, JVP, GRAD, BACKWARD = range(4)
KEPT_SIGNATURES, KEPT_PLANS_FOR_SIGNATURE = 256, 16


class Formula:
    """Call it with its inputs, by name or in the order of `inputs`. Make one with `ricci.formula`."""

    def __init__(self, handle: object, base: int, options: Options) -> None:
        self._handle, self.base, self._options = handle, base, options
        outputs = _native.list_outputs(handle)
        self.inputs = tuple(_native.list_inputs(handle))
        self.outputs = tuple(name for name, _ in outputs)
        self._has_derivative = tuple(bool(has) for _, has in outputs)
        self._named: Any = namedtuple("Outputs", self.outputs, rename=True) if len(outputs) > 1 else None
        self._plans: dict[tuple[Any, ...], list[Plan]] = {}
        self._derivatives: dict[tuple[int | str | None, tuple[str, ...]], Formula] = {}
        self._models: list[Model] = []

    def __str__(self) -> str:
        return _native.formula_text(self._handle)

    def __repr__(self) -> str:
        return f"ricci.formula({str(self)!r}{', base=1' if self.base else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (str(self), self.base, self._options)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """One output as an array, or several as a named tuple. `out=` names existing memory for them."""
        out = named.pop("out", None) if named and "out" not in self.inputs else None
        if named or len(values) != len(self.inputs) or (values and type(values[0]) is Params):
            values = self._in_order(values, named)
        gathered = gather(values) if out is None else None
        for plan in self._plans.get(gathered[0], ()) if gathered else ():
            if (
                gathered
                and not plan.requires_grad
                and (not plan.has_scalars or _native.accepts(plan.handle, gathered[1]))
            ):
                results = plan.run(gathered[1], None)
                break
        else:
            results = self._call_in_full(values, out)
        return self._named(*results) if self._named else results[0]

    def vjp(self, *names: str) -> "Formula":
        """Reverse mode: adds an input grad_y for each real output y, and gives grad_x for each named x."""
        return self._derive(VJP, names)

    def jvp(self, *names: str) -> "Formula":
        """Forward mode: adds an input dot_x for each named x, and gives dot_y for each real output y."""
        return self._derive(JVP, names)

    def grad(self, *names: str) -> "Formula":
        """The gradient of the one scalar output."""
        return self._derive(GRAD, names)

    def backward(self, *names: str) -> "Formula":
        """Like `vjp`, but it also takes those outputs as inputs that it would otherwise compute again."""
        return self._derive(BACKWARD, names)

    def value_and_grad(self, params: Params, /, *values: Any, **named: Any) -> tuple[Any, Params]:
        """The outputs, and from the same pass the gradient of one in the layout of `params`.

        Among several outputs, `of=` names that one. `out=` names existing parameters for the gradient.
        Blocks that are frozen, or that the formula does not read, get 0.
        """
        of, out = (named.pop(key, None) if key not in self.inputs else None for key in ("of", "out"))
        inputs = [_detached(value) for value in self._in_order((_require_params(params), *values), named)]
        names = tuple(name for name in params if name in self.inputs and name not in params.frozen)
        if (of, names) not in self._derivatives:
            handle = _native.derive_with_value(self._handle, of, names)
            self._derivatives[of, names] = Formula(handle, self.base, self._options)
        both = self._derivatives[of, names]
        results = [allocate() for allocate in both._plan_for(inputs)[0]._allocators[: len(self.outputs)]]
        gradient = params._room_for_gradient(out, names)
        # Data of another type makes the call compute in that.
        written = gradient._in_type_of(results[self.outputs.index(of) if of else 0])
        both._run_into(inputs, [*results, *map(written.__getitem__, names)])
        if written is not gradient:
            gradient.flat = written.flat
        return self._named(*results) if self._named else results[0], gradient

    def jacobian(self, params: Params, /, *values: Any, **named: Any) -> Any:
        """The elements of all outputs, each in row-major order, by those of `params.flat`.

        With `sparse=True` it is in compressed rows: SciPy's for NumPy parameters, and PyTorch's for tensors.
        """
        sparse = named.pop("sparse", False) if "sparse" not in self.inputs else False
        with using_model(self, params, self._data_beside(params, values, named)) as call:
            return call.sparse_jacobian() if sparse else call.dense_jacobian()

    def options(self, **changes: Any) -> "Formula":
        """A copy with other device, threads, deterministic, workspace_limit, backend or cuda_architecture."""
        reject_unknown("option", changes, [field.name for field in fields(Options)])
        return Formula(self._handle, self.base, replace(self._options, **changes))

    def explain(self, /, *values: Any, **named: Any) -> str:
        """The kernels, schedules, workspace and generated source for these inputs."""
        return _native.explain(self._plan_for(self._in_order(values, named))[0].handle)

    def workspace_size(self, /, *values: Any, **named: Any) -> int:
        """The bytes that a call with these inputs uses beyond them and its outputs."""
        return self._plan_for(self._in_order(values, named))[0].workspace_size

    def _call_in_full(self, values: Sequence[Any], out: Any) -> list[Any]:
        if not _needs_gradient(values):
            return self._run(values) if out is None else self._run_into(values, out)
        if out is not None:
            raise ArgumentError("out= cannot be used while an input requires a gradient")
        # Importing PyTorch is slow, so it waits until a tensor shows that it is there.
        from ricci._autograd import call_with_gradient

        return call_with_gradient(self, values)

    def _derive(self, kind: int, names: tuple[str, ...]) -> "Formula":
        if not all(isinstance(name, str) for name in names):
            raise ArgumentError("name each input as a string of its own, as in f.vjp('a', 'b')")
        if (kind, names) not in self._derivatives:
            handle = _native.derive(self._handle, kind, names)
            self._derivatives[kind, names] = Formula(handle, self.base, self._options)
        return self._derivatives[kind, names]

    def _data_beside(self, params: Params, values: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        """For each input its value, or None if it is a block of the parameters."""
        others = [name for name in self.inputs if name not in _require_params(params)]
        if len(values) > len(others):
            raise ArgumentError(
                f"{len(values)} values were given, but the other inputs are {', '.join(others)}"
            )
        given = dict(zip(others, values, strict=False))
        reject_unknown("input", named, self.inputs)
        if twice := [name for name in named if name in params or name in given]:
            raise ArgumentError(f"the input '{twice[0]}' is given twice")
        given.update(named)
        if missing := [repr(name) for name in others if given.get(name) is None]:
            raise ArgumentError(f"no value was given for {', '.join(missing)}")
        return list(map(given.get, self.inputs))

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if values and type(values[0]) is Params:
            data = zip(self.inputs, self._data_beside(values[0], values[1:], named), strict=True)
            return tuple(values[0][name] if value is None else value for name, value in data)
        rest = self.inputs[len(values) :]
        if len(values) + len(named) == len(self.inputs) and all(map(named.__contains__, rest)):
            return (*values, *map(named.__getitem__, rest))
        reject_unknown("input", named, self.inputs)
        if len(values) > len(self.inputs):
            raise ArgumentError(f"{len(values)} values were given, but the inputs are {', '.join(self.inputs)}")
        if twice := [name for name in named if name not in rest]:
            raise ArgumentError(f"the input '{twice[0]}' is given twice")
        raise ArgumentError(f"no value was given for {', '.join(repr(n) for n in rest if n not in named)}")

    def _plan_for(self, values: Sequence[Any]) -> tuple[Plan, list[Any], Sequence[Any]]:
        """Also gives the places, and the values that own them."""
        gathered = gather(values)
        if gathered:
            for plan in self._plans.get(gathered[0], ()):
                if not plan.has_scalars or _native.accepts(plan.handle, gathered[1]):
                    return plan, gathered[1], values
        ready = [prepare(name, value) for name, value in zip(self.inputs + self.outputs, values, strict=False)]
        signature, places = gather(ready) or _reject_opaque()
        plans = self._plans.get(signature, [])
        found = next((plan for plan in plans if _native.accepts(plan.handle, places)), None)
        if found is None:
            found = Plan(self._handle, self._options, ready, places)
            if len(self._plans) >= KEPT_SIGNATURES:
                self._plans = dict(list(self._plans.items())[KEPT_SIGNATURES // 2 :])
            self._plans[signature] = [found, *plans[: KEPT_PLANS_FOR_SIGNATURE - 1]]
        return found, places, ready

    def _run(self, values: Sequence[Any]) -> list[Any]:
        plan, places, _owners = self._plan_for(values)
        return plan.run(places, None)

    def _run_into(self, values: Sequence[Any], out: Any) -> list[Any]:
        results = list(out) if isinstance(out, tuple | list) else [out]
        if len(results) != len(self.outputs):
            raise ArgumentError(f"out= needs an array for each of {', '.join(self.outputs)}")
        for name, result in zip(self.outputs, results, strict=True):
            writable = result.flags.writeable if isinstance(result, np.ndarray) else is_tensor(result)
            if not writable or _needs_gradient([result]) or not _is_used_in_place(name, result):
                raise ArgumentError(f"out= for '{name}' must be a writable array of the result's type")
        targets = [np.asarray(result) if isinstance(result, np.ndarray) else result for result in results]
        plan, places, _owners = self._plan_for([*values, *targets])
        for tensor in filter(is_tensor, results):
            sys.modules["torch"].autograd.graph.increment_version(tensor)
        return plan.run(places, results)


def _require_params(params: Any) -> Params:
    if type(params) is not Params:
        raise ArgumentError(f"the parameters must be a ricci.Params, not {type(params).__name__}")
    return params


def _detached(value: Any) -> Any:
    return value.detach() if is_tensor(value) else value


def _is_used_in_place(name: str, result: Any) -> bool:
    ready = prepare(name, result)
    return ready is result or (isinstance(ready, np.ndarray) and np.may_share_memory(ready, result))


def _needs_gradient(values: Iterable[Any]) -> bool:
    for value in values:
        if getattr(value, "requires_grad", False) is True:
            return is_tensor(value) and bool(sys.modules["torch"].is_grad_enabled())
    return False


def _reject_opaque() -> Any:
    raise ArgumentError("a tensor has no memory of its own, as inside torch.vmap or torch.func")


def _restore(text: str, base: int, options: Options) -> Formula:
    return Formula(_native.parse(text, (), base), base, options)


def formula(text: str, outputs: Iterable[str] | str | None = None, base: int = 0) -> Formula:
    """Parses a formula. Its outputs are those named, or else the defined names that nothing reads."""
    if not isinstance(text, str):
        raise ArgumentError(f"a formula is a string, not {type(text).__name__}")
    if "\0" in text:
        raise FormulaError("the formula holds a zero byte")
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs or ())
    return Formula(_native.parse(text, names, base), base, Options())
