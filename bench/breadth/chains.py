"""Chains of everyday steps, drawn from a seed: where one strategy meets another, on shapes of any aspect.

The peer takes the same steps one by one. A step is named, or is written out where it is read.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from .suite import Case, Input, Suite, whole

CHAINS_OF_A_SEED, LONGEST_PRODUCT, POOLED, TAPS = 20, 1500, 4, 5
# For some axes, the subscripts that stand in their place.
Places = dict[str, str]
Tensors = dict[str, Tensor]

UNARY: dict[str, Callable[[Tensor], Tensor]] = {"{}": lambda x: x, "tanh({})": torch.tanh, "{}^2": torch.square}
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "{} * {}": torch.mul,
    "{} + {}": torch.add,
    "({} - {})^2": lambda x, y: (x - y).square(),
    "sigmoid({} - {})": lambda x, y: (x - y).sigmoid(),
    "{} / (1 + {}^2)": lambda x, y: x / (1 + y.square()),
}
REDUCERS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "mean": torch.mean,
    "logsumexp": torch.logsumexp,
    # Unlike amax, this passes the gradient to the first of equal values.
    "max": lambda x, dims: x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims)).max(-1).values,
}


@dataclass(frozen=True)
class Value:
    axes: list[str]
    text: Callable[[Places], str]
    compute: Callable[[Tensors], Tensor]

    def with_axis(self, old: str, new: str) -> list[str]:
        return [new if axis == old else axis for axis in self.axes]


def stored(name: str, axes: list[str]) -> Value:
    def text(at: Places) -> str:
        return f"{name}[{','.join(at.get(axis, axis) for axis in axes)}]" if axes else name

    return Value(axes, text, lambda tensors: tensors[name])


def spread(value: Value, axes: list[str], tensors: Tensors) -> Tensor:
    order = [value.axes.index(axis) for axis in axes if axis in value.axes]
    places = tuple(slice(None) if axis in value.axes else None for axis in axes)
    return value.compute(tensors).permute(order)[places]


@dataclass
class Chain:
    pick: Random
    extents: dict[str, int] = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    steps: dict[str, Value] = field(default_factory=dict)
    values: list[Value] = field(default_factory=list)

    def new_axis(self, extent: int) -> str:
        name = f"i{len(self.extents)}"
        self.extents[name] = max(2, extent)
        return name

    def new_input(self, axes: list[str], below: int = 0) -> Value:
        name, shape = f"{'at' if below else 'x'}{len(self.inputs)}", [self.extents[axis] for axis in axes]
        self.inputs[name] = whole(below, *shape) if below else shape
        return stored(name, axes)

    def bound(self, axis: str, text: str) -> str:
        """The index, with its extent unless it stands alone in a read of the text."""
        return (
            axis
            if re.search(rf"\b(x|at|step|sums)\d+\[([^\[\]]*,)?{axis}[,\]]", text)
            else f"{axis} < {self.extents[axis]}"
        )

    def reducer(self, name: str, axes: Iterable[str], term: str) -> str:
        return f"{name}[{', '.join(self.bound(axis, term) for axis in axes)}]({term})"

    def add_line(self, left: str, text: str, axes: list[str]) -> None:
        bounds = ", ".join(bound for axis in axes if (bound := self.bound(axis, text)) != axis)
        self.lines.append(f"{left} {text} where {bounds}" if bounds else f"{left} {text}")

    def define(self, name: str, axes: list[str], text: str) -> Value:
        value = stored(name, axes)
        self.add_line(f"{value.text({})} =", text, axes)
        return value

    def peer(self, **tensors: Tensor) -> Tensor:
        for name, step in self.steps.items():
            tensors[name] = step.compute(tensors)
        return tensors[name].contiguous()


def mapped(chain: Chain, x: Value) -> Value:
    """A function of the value alone, or also of an earlier one or of a new input."""
    pick = chain.pick
    if pick.random() < 0.35:
        form, unary = pick.choice(list(UNARY.items()))
        return Value(x.axes, lambda at: f"({form.format(x.text(at))})", lambda t: unary(x.compute(t)))
    fitting = [y for y in chain.values[:-1] if set(y.axes) <= set(x.axes) or set(x.axes) <= set(y.axes)]
    if fitting and pick.random() < 0.8:
        y = max(fitting, key=lambda y: len(y.axes) + 2 * pick.random())
    else:
        y = chain.new_input(pick.sample(x.axes, pick.randint(min(1, len(x.axes)), len(x.axes))))
    (form, binary), axes = pick.choice(list(BINARY.items())), max(x.axes, y.axes, key=len)
    return Value(
        axes,
        lambda at: f"({form.format(x.text(at), y.text(at))})",
        lambda t: binary(spread(x, axes, t), spread(y, axes, t)),
    )


def reduced(chain: Chain, x: Value, _: str) -> Value:
    over = chain.pick.sample(x.axes, chain.pick.randint(1, max(1, len(x.axes) - 1)))
    name, own = (
        chain.pick.choice(["mean", *REDUCERS]),
        {axis: chain.new_axis(chain.extents[axis]) for axis in over},
    )
    return Value(
        [axis for axis in x.axes if axis not in over],
        lambda at: chain.reducer(name, own.values(), x.text(at | own)),
        lambda t: REDUCERS[name](x.compute(t), [x.axes.index(axis) for axis in over]),
    )


def turned(chain: Chain, x: Value, _: str) -> Value:
    axes = chain.pick.sample(x.axes, len(x.axes))
    return Value(axes, x.text, lambda t: spread(x, axes, t))


def running(chain: Chain, x: Value, axis: str) -> Value:
    length, dim, rises = chain.extents[axis], x.axes.index(axis), chain.pick.random() < 0.7
    own = chain.new_axis(length)

    def text(at: Places) -> str:
        bound = f"{own} <= {at.get(axis, axis)}" if rises else f"{at.get(axis, axis)} <= {own} < {length}"
        return f"(sum[{bound}]({x.text(at | {axis: own})}) / {length})"

    def compute(t: Tensors) -> Tensor:
        terms = x.compute(t)
        return (terms.cumsum(dim) if rises else terms.flip(dim).cumsum(dim).flip(dim)) / length

    return Value(x.axes, text, compute)


def normalised(chain: Chain, x: Value, axis: str) -> Value:
    own = chain.new_axis(chain.extents[axis])
    return Value(
        x.axes,
        lambda at: f"exp({x.text(at)} - {chain.reducer('logsumexp', [own], x.text(at | {axis: own}))})",
        lambda t: x.compute(t).softmax(x.axes.index(axis)),
    )


def rolled(chain: Chain, x: Value, axis: str) -> Value:
    def text(at: Places) -> str:
        after = f"({at.get(axis, axis)} + 1) % {chain.extents[axis]}"
        return f"({x.text(at | {axis: after})} - {x.text(at)} / 2)"

    def compute(t: Tensors) -> Tensor:
        values = x.compute(t)
        return values.roll(-1, x.axes.index(axis)) - values / 2

    return Value(x.axes, text, compute)


def pooled(chain: Chain, x: Value, axis: str) -> Value:
    count, dim = chain.extents[axis] // POOLED, x.axes.index(axis)
    if count < 2:
        return reduced(chain, x, axis)
    new, own = chain.new_axis(count), chain.new_axis(POOLED)
    return Value(
        x.with_axis(axis, new),
        lambda at: f"mean[{own} < {POOLED}]({x.text(at | {axis: f'{POOLED} * ({at.get(new, new)}) + {own}'})})",
        lambda t: torch.unflatten(x.compute(t).narrow(dim, 0, POOLED * count), dim, (count, -1)).mean(dim + 1),
    )


def filtered(chain: Chain, x: Value, axis: str) -> Value:
    length, dim, own = chain.extents[axis], x.axes.index(axis), chain.new_axis(TAPS)
    weights = chain.new_input([own])

    def text(at: Places) -> str:
        place = f"({at.get(axis, axis)}) - {own}"
        return f"sum[{own} < {TAPS} if {place} >= 0]({weights.text({})} * {x.text(at | {axis: place})})"

    def compute(t: Tensors) -> Tensor:
        padded = F.pad(x.compute(t), [0, 0] * (len(x.axes) - 1 - dim) + [TAPS - 1, 0])
        terms: list[Tensor] = [
            weight * padded.narrow(dim, TAPS - 1 - n, length) for n, weight in enumerate(weights.compute(t))
        ]
        return functools.reduce(torch.add, terms)

    return Value(x.axes, text, compute)


def multiplied(chain: Chain, x: Value, axis: str) -> Value:
    depth, dim = chain.extents[axis], x.axes.index(axis)
    if depth > LONGEST_PRODUCT:
        return reduced(chain, x, axis)
    new, own = chain.new_axis(round(depth * chain.pick.choice([0.1, 0.5, 1, 2]))), chain.new_axis(depth)
    matrix = chain.new_input([new, own])
    return Value(
        x.with_axis(axis, new),
        lambda at: f"(sum[{own}]({matrix.text(at)} * {x.text(at | {axis: own})}) / {depth})",
        lambda t: (x.compute(t).movedim(dim, -1) @ matrix.compute(t).T).movedim(-1, dim) / depth,
    )


def gathered(chain: Chain, x: Value, axis: str) -> Value:
    new = chain.new_axis(chain.extents[axis])
    places = chain.new_input([new], chain.extents[axis])
    return Value(
        x.with_axis(axis, new),
        lambda at: x.text(at | {axis: places.text(at)}),
        lambda t: x.compute(t).index_select(x.axes.index(axis), places.compute(t)),
    )


def scattered(chain: Chain, x: Value, axis: str) -> Value:
    terms = chain.pick.choice([2, 32, 1024])
    new = chain.new_axis(chain.extents[axis] // terms)
    places, axes = chain.new_input([axis], chain.extents[new]), x.with_axis(axis, new)
    totals = chain.define(f"sums{len(chain.lines)}", axes, "0")
    chain.add_line(f"{totals.text({new: places.text({})})} +=", f"{x.text({})} / {terms}", x.axes)

    def compute(t: Tensors) -> Tensor:
        values = x.compute(t)
        zeros = values.new_zeros([chain.extents[axis] for axis in axes])
        return zeros.index_add(x.axes.index(axis), places.compute(t), values, alpha=1 / terms)

    return Value(axes, totals.text, compute)


STEPS = (
    [reduced] * 4
    + [multiplied] * 2
    + [turned, running, normalised, rolled, pooled, filtered, gathered, scattered]
)


def draw_extents(pick: Random, elements: float) -> list[int]:
    """One axis takes what the others leave. Those are often very short."""
    extents: list[int] = []
    for _ in range(pick.choice([0, 1, 1, 1, 2, 2, 3])):
        most = (elements / math.prod(extents)) ** 0.7
        extents.append(
            pick.choice([pick.choice([2, 3, 4, 7, 10, 16, 24]), max(2, round(most ** pick.random()))])
        )
    extents.append(round(elements / math.prod(extents)))
    return pick.sample(extents, len(extents))


def draw_chain(seed: int, elements: float) -> Chain:
    pick = Random(seed)
    chain = Chain(pick)
    extents = draw_extents(pick, elements * pick.uniform(0.5, 1.5))
    chain.values.append(chain.new_input([chain.new_axis(extent) for extent in extents]))
    for left in range(pick.randint(2, 4), 0, -1):
        x, name = mapped(chain, chain.values[-1]), f"step{len(chain.steps)}"
        step = chain.steps[name] = pick.choice(STEPS)(chain, x, pick.choice(x.axes)) if x.axes else x
        is_named = left == 1 or pick.random() < 0.7
        value = chain.define(name, step.axes, step.text({})) if is_named else stored(name, step.axes)
        chain.values.append(value if is_named else Value(step.axes, step.text, value.compute))
    return chain


def chained_cases(device: str, seed: int) -> list[Case]:
    suite = Suite(device)
    for number in range(seed * CHAINS_OF_A_SEED, (seed + 1) * CHAINS_OF_A_SEED):
        chain = draw_chain(number, suite.size(2e6, 3e7))
        reals = " ".join(name for name, how in chain.inputs.items() if not callable(how))
        text = "; ".join(chain.lines)
        suite.add("chains", f"chain {number}", text, chain.peer, chain.inputs, wrt=reals, forms="eager")
    return suite.cases
