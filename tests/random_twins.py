"""Random formulas, each with the same function in the operations of PyTorch or of JAX."""

import random

import numpy as np

INDICES = "ijk"
UNARY = [
    ("tanh({})", lambda xp, a: xp.tanh(a)),
    ("sin({})", lambda xp, a: xp.sin(a)),
    ("exp(-({})^2)", lambda xp, a: xp.exp(-(a**2))),
    ("sqrt(1 + ({})^2)", lambda xp, a: xp.sqrt(1 + a**2)),
    ("abs({})", lambda xp, a: xp.abs(a)),
]
BINARY = [
    ("({} + {})", lambda xp, a, b: a + b),
    ("({} * {})", lambda xp, a, b: a * b),
    ("({} - {})^2", lambda xp, a, b: (a - b) ** 2),
    ("({} / (2 + cos({})))", lambda xp, a, b: a / (2 + xp.cos(b))),
]
REDUCERS = [
    ("sum", lambda xp, a, axis: xp.sum(a, axis)),
    ("mean", lambda xp, a, axis: xp.mean(a, axis)),
    ("max", lambda xp, a, axis: xp.amax(a, axis)),
    ("logsumexp", lambda xp, a, axis: xp.log(xp.sum(xp.exp(a), axis))),
]


class RandomTwins:
    """In the twin each value has an axis for each index, of extent 1 where it does not depend on that."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.sizes = {index: self.random.choice([1, 2, 3, 5, 17, 20]) for index in INDICES}
        self.axes = {}  # of each input
        text, self._value = self.joined(self.read("i"), self.reducer("i", 3))
        self.text = f"y[i] = {text}"

    def twin(self, xp, **inputs):
        return self._value(xp, inputs).reshape(-1)

    def inputs(self, mapped, count):
        """Those that are `mapped` get a first axis over that many samples."""
        return {
            name: self.numbers.normal(size=[count] * (name in mapped) + [self.sizes[index] for index in axes])
            for name, axes in self.axes.items()
        }

    def read(self, indices):
        axes = "".join(sorted(set(indices)))
        name = f"{self.random.choice('xw')}{axes}"
        self.axes[name] = axes
        shape = [self.sizes[index] if index in axes else 1 for index in INDICES]
        return f"{name}[{','.join(axes)}]" if axes else name, lambda xp, inputs: inputs[name].reshape(shape)

    def joined(self, left, right):
        text, function = self.random.choice(BINARY)
        return text.format(left[0], right[0]), lambda xp, v: function(xp, left[1](xp, v), right[1](xp, v))

    def reducer(self, scope, depth):
        index = self.random.choice([index for index in INDICES if index not in scope])
        anchor = self.read(index + self.random.choice(scope))
        text, term = self.joined(anchor, self.expression(scope + index, depth - 1))
        (name, fold), axis = self.random.choice(REDUCERS), INDICES.index(index)

        def value(xp, inputs):
            terms = xp.sin(term(xp, inputs))
            return fold(xp, terms, axis).reshape(*terms.shape[:axis], 1, *terms.shape[axis + 1 :])

        return f"{name}[{index}](sin({text}))", value

    def expression(self, scope, depth):
        kind = self.random.random()
        if depth <= 0 or kind < 0.1:
            return self.read(self.random.choices(scope, k=self.random.randint(0, 2)))
        if kind < 0.5 and len(scope) < len(INDICES):
            return self.reducer(scope, depth)
        if kind < 0.75:
            return self.joined(self.expression(scope, depth - 1), self.expression(scope, depth - 1))
        (text, function), (inner, value) = self.random.choice(UNARY), self.expression(scope, depth - 1)
        return text.format(inner), lambda xp, inputs: function(xp, value(xp, inputs))


def some_samples(case, count=3):
    """The inputs by name, and for each its axis over the samples or None."""
    mapped = case.random.sample(list(case.axes), case.random.randint(1, len(case.axes)))
    return case.inputs(mapped, count), {name: 0 if name in mapped else None for name in case.axes}
