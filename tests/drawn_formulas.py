"""Draws formulas with computed subscripts, guards and moving ranges, large enough for the laws and tiles.

Each comes with a twin in PyTorch, which evaluates every term on a grid with an axis for each index.
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch

SIZES = [2, 3, 5, 8, 12, 16, 24, 33, 40, 48, 64, 70, 96, 130, 256, 300, 520, 1100]
MOST_AXES, MOST_TERMS, MOST_ELEMENTS = 7, 6_000_000, 1_500_000
LETTERS = "ijklmnp"
FUNCTIONS = {"tanh": torch.tanh, "sin": torch.sin, "sigmoid": torch.sigmoid}


@dataclass
class Term:
    text: str
    on: Callable  # from the tensors by name to its values on the grid
    size: int = 0  # one more than the largest value of a subscript


def combined(text, function, *parts, size=0):
    return Term(
        text.format(*(part.text for part in parts)),
        lambda tensors: function(*(part.on(tensors) for part in parts)),
        size,
    )


def reduced(name, terms, counts, axes):
    terms, counts = torch.broadcast_tensors(terms, counts)
    if name in ("sum", "mean"):
        total = terms.where(counts, 0).sum(axes, keepdim=True)
        return total / counts.sum(axes, keepdim=True) if name == "mean" else total
    if name == "prod":
        terms = terms.where(counts, 1)
        for axis in axes:
            terms = terms.prod(axis, keepdim=True)
        return terms
    terms = terms.where(counts, math.inf if name == "min" else -math.inf)
    if name == "logsumexp":
        return terms.logsumexp(axes, keepdim=True)
    for axis in reversed(axes):
        terms = getattr(terms, name)(axis, keepdim=True).values
    return terms


class Drawing:
    def __init__(self, seed):
        self.rng, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        most_inputs = self.rng.choice([2, 3, 3, 4, 5])
        while True:
            self.shapes, self.data, self.lines, self.definitions = {}, {}, [], {}
            self.may_define, self.defined, self.most_terms = True, None, 0
            self.unusual = self.rng.choice([0.05, 0.1, 0.15, 0.2, 0.3])
            self.define("y", [self.rng.choice(SIZES) for _ in range(self.rng.choice([1, 2, 2, 3, 3, 4]))])
            is_small = all(math.prod(shape) <= 2 * MOST_ELEMENTS for shape in self.shapes.values())
            if is_small and self.is_sized and len(self.shapes) <= most_inputs:
                break
        self.text = "\n".join(self.lines)
        self.reals = {name: self.laid_out(shape) for name, shape in self.shapes.items()}

    def laid_out(self, shape):
        """Normal numbers, with the axes in any order in memory, and gaps between their rows."""
        order, gaps = list(range(len(shape))), [self.chance(0.3) for _ in shape]
        if self.chance():
            self.rng.shuffle(order)
        memory = torch.randn([shape[axis] + gaps[axis] for axis in order], generator=self.generator)
        return memory.permute([order.index(axis) for axis in range(len(shape))])[tuple(map(slice, shape))]

    def twin(self, **tensors):
        for name, definition in self.definitions.items():
            tensors[name] = definition(tensors)
        return tensors["y"]

    def chance(self, share=1.0):
        return self.rng.random() < share * self.unusual

    def index(self, axis, size):
        shape = [size if other == axis else 1 for other in range(MOST_AXES)]
        return Term(LETTERS[axis], lambda _: torch.arange(size).view(shape), size)

    def look_up(self, high, *indices):
        name = f"at{len(self.data)}"
        table = torch.randint(high, [index.size for index in indices], generator=self.generator)
        self.data[name] = table
        return combined(
            f"{name}[{','.join(['{}'] * len(indices))}]", lambda *at: table[at], *indices, size=high
        )

    def subscript(self, i, scope, guards):
        """Appends to `guards` what keeps it within its axis."""
        if not self.chance():
            return i
        j = self.rng.choice([other for other in scope if other is not i] or scope)
        n, c = i.size, self.rng.choice([2, 3, 4, 8, 16])
        m, pad = j.size, j.size // 2
        forms = [
            ("{} + {}", lambda i, j: i + j, n + m - 1),
            (f"{{}} - {{}} + {m - 1}", lambda i, j: i - j + m - 1, n + m - 1),
            (f"{c} * {{}} + {{}}", lambda i, j: c * i + j, c * (n - 1) + m),
            (f"{{}} + {c} * {{}}", lambda i, j: i + c * j, c * (m - 1) + n),
            (f"({{}} + {{}}) % {n}", lambda i, j: (i + j) % n, n),
            (f"({{}} - {{}}) % {n}", lambda i, j: (i - j) % n, n),
            (f"clamp({{}} + {{}} - {pad}, 0, {n - 1})", lambda i, j: (i + j - pad).clamp(0, n - 1), n),
            ("abs({} - {})", lambda i, j: (i - j).abs(), max(n, m)),
            (f"div({{}}, {c})", lambda i, _: i // c, (n - 1) // c + 1),
            (f"{{}} % {c}", lambda i, _: i % c, c),
            (f"{n - 1} - {{}}", lambda i, _: n - 1 - i, n),
            (f"{{}} + {c}", lambda i, _: i + c, n + c),
        ]
        leaving = [
            ("{} - {}", lambda i, j: i - j),
            ("{} + {}", lambda i, j: i + j),
            (f"{{}} + {{}} - {pad}", lambda i, j: i + j - pad),
            (f"2 * {{}} + {{}} - {pad}", lambda i, j: 2 * i + j - pad),
            (f"{{}} - {c}", lambda i, _: i - c),
        ]
        kind = self.rng.random()
        if kind < 0.15:
            return self.look_up(self.rng.choice(SIZES), *([i] if j is i or kind < 0.1 else [i, j]))
        if kind < 0.65:
            text, function, size = self.rng.choice(forms)
            return combined(text, function, i, j, size=size)
        place = combined(*self.rng.choice(leaving), i, j, size=n)
        guards.append(combined(f"{{0}} >= 0 && {{0}} < {n}", lambda at: (at >= 0) & (at < n), place))
        return place

    def within(self, i, size):
        return i if i.size <= size else combined(f"{{}} % {size}", lambda i: i % size, i, size=size)

    def access(self, indices, scope, guards):
        if indices and self.chance(0.3):
            indices.append(self.rng.choice(indices))
        if self.chance(2):
            self.rng.shuffle(indices)
        return [self.subscript(index, scope, guards) for index in indices]

    def read(self, indices, scope, guards):
        own = []
        places = self.access(list(indices), scope, own)
        shape = [place.size for place in places]
        alike = [name for name, other in self.shapes.items() if other == shape]
        name = f"x{len(self.shapes) + len(self.lines)}_{self.rng.randrange(100)}"
        if self.defined and len(self.defined) <= len(scope) and self.chance():
            name, own = "h", []
            places = [self.within(self.rng.choice(scope), size) for size in self.defined]
        elif alike and self.chance(2):
            name = self.rng.choice(alike)
        elif self.may_define and 0 < len(shape) <= 4 and math.prod(shape) < MOST_ELEMENTS and self.chance(1.5):
            self.may_define = False
            self.define(name := "h", shape)
            self.defined = shape
        else:
            self.shapes[name] = shape

        def values(tensors):
            return tensors[name][tuple(place.on(tensors).clamp(0, place.size - 1) for place in places)]

        read = Term(f"{name}[{', '.join(place.text for place in places)}]" if places else name, values)
        if own and self.rng.random() < 0.5:
            return self.guarded(read, own)
        guards += own
        return read

    def guarded(self, term, guards):
        fill = self.rng.choice([0, 0, 0, 0.5])
        return combined(f"ifelse({{}}, {{}}, {fill})", lambda c, x: x.where(c, fill), self.all_of(guards), term)

    def all_of(self, conditions):
        return combined(
            " && ".join(["{}"] * len(conditions)), lambda *truths: math.prod(truths) > 0, *conditions
        )

    def condition(self, k, outer):
        i, c = self.rng.choice(outer), self.rng.choice([2, 3, 4, 16, 40])
        forms = [
            ("{} != {}", lambda k, i: k != i),
            ("{} <= {}", lambda k, i: k <= i),
            (f"{{}} + {c} > {{}}", lambda k, i: k + c > i),
            (f"abs({{}} - {{}}) < {c}", lambda k, i: (k - i).abs() < c),
            (f"div({{}}, {c}) == div({{}}, {c})", lambda k, i: k // c == i // c),
            (f"{{}} % {i.size} == {{}}", lambda k, at: k % i.size == at),
            (f"({{}} + {{}}) % {c} > 0", lambda k, i: (k + i) % c > 0),
        ]
        kind = self.rng.randrange(12)
        if kind == 0:
            return combined("{} == {}", torch.eq, self.look_up(i.size, k), i)
        if kind == 1:
            return combined("{} == {}", torch.eq, self.look_up(k.size, i), k)
        if kind == 2:
            return combined("{} == {}", torch.eq, self.look_up(c, k), self.look_up(c, i))
        if kind == 3:
            return combined("{} >= {}", torch.ge, self.look_up(99, k), self.look_up(50, i))
        if kind == 4:
            return combined("{} > 0", lambda at: at > 0, self.look_up(4, *self.rng.choice([[k], [i, k]])))
        return combined(*self.rng.choice(forms), k, i)

    def bounds(self, k, outer):
        """The text of the range, and the condition that it stands for."""
        if not self.chance():
            return combined(f"{{}} < {k.size}", lambda k: k >= 0, k)
        i, n, w = self.rng.choice(outer), k.size, self.rng.choice([3, 8, 20, 48, 100])
        if self.rng.random() < 0.25:
            return combined("{} < {} + 1", torch.le, k, self.look_up(n, i))
        forms = [
            (f"{{0}} < min({n}, {{1}} + 1)", torch.le),
            (f"{{0}} < min({n}, 2 * {{1}} + {w})", lambda k, i: k < 2 * i + w),
            (f"min({{1}}, {n - 1}) <= {{0}} < {n}", lambda k, i: k >= i.clamp(max=n - 1)),
            (f"max(0, {{1}} - {w}) <= {{0}} < min({n}, {{1}} + 1)", lambda k, i: (k >= i - w) & (k <= i)),
            (f"{{0}} < {n} - {{1}}", lambda k, i: k < n - i),
        ]
        forms += [("{} <= {}", torch.le), (f"{{1}} <= {{0}} < {n}", torch.ge)] * 3 * (i.size == n)
        return combined(*self.rng.choice(forms), k, i)

    def weight(self, k, scope):
        i = self.rng.choice([other for other in scope if other is not k])
        forms = [
            ("0.9^abs({} - {})", lambda i, k: 0.9 ** (i - k).abs().double()),
            ("exp(-abs({} - {}) / 30)", lambda i, k: (-(i - k).abs().double() / 30).exp()),
            ("0.99^({} - {})", lambda i, k: 0.99 ** (i - k).double()),
            ("cos({} * {} % 12)", lambda i, k: (i * k % 12).double().cos()),
            ("({} >= {})", lambda i, k: (i >= k).double()),
            ("({} == {})", lambda i, k: (i == k).double()),
        ]
        return combined(*self.rng.choice(forms), self.look_up(k.size, i) if self.chance() else i, k)

    def term(self, scope, depths, terms, guards):
        count = self.rng.choice([1, 2, 2, 2, 2, 2, 3, 4])
        sides = [[] for _ in range(count)]
        for index in scope:
            is_shared = self.rng.random() < (0.85 if index in depths else 0.15)
            for side in self.rng.sample(sides, min(count, 1 + is_shared)):
                side.append(index)
        factors = []
        for side in sides:
            if side and len(scope) < MOST_AXES - 1 and 4 * terms < MOST_TERMS and self.rng.random() < 0.3:
                factor = self.reducer(side, scope, terms)
            else:
                factor = self.read(side, scope, guards)
            if self.chance():
                name = self.rng.choice([*FUNCTIONS])
                factor = combined(name + "({})", FUNCTIONS[name], factor)
            factors.append(factor)
        if self.chance(0.7):
            factors.insert(self.rng.randrange(count + 1), self.weight(self.rng.choice(depths), scope))
        forms = [
            ("({} - {})^2", lambda a, b: (a - b) ** 2),
            ("({} + {})", torch.add),
            ("exp(-({} - {})^2)", lambda a, b: (-((a - b) ** 2)).exp()),
            ("{} / (1 + ({})^2)", lambda a, b: a / (1 + b**2)),
        ]
        term = factors[0]
        for factor in factors[1:]:
            term = combined(
                *(self.rng.choice(forms) if self.chance() else ("{} * {}", torch.mul)), term, factor
            )
        return term

    def reducer(self, outer, scope, terms):
        depths, first = [], max(map(LETTERS.index, (index.text for index in scope))) + 1
        for axis in range(first, min(MOST_AXES, first + self.rng.choice([1, 1, 1, 2, 2, 3]))):
            fitting = [
                size for size in SIZES + [index.size for index in outer] * 5 if terms * size <= MOST_TERMS
            ]
            depths.append(self.index(axis, self.rng.choice(fitting or [1])))
            terms *= depths[-1].size
        if not depths:
            return self.read(outer, outer, [])
        self.most_terms = max(self.most_terms, terms)
        bounds = [self.bounds(k, outer + depths[:at]) for at, k in enumerate(depths)]
        guards, conditions = [], [self.condition(self.rng.choice(depths), outer)] if self.chance(0.7) else []
        term = self.term(outer + depths, depths, terms, guards)
        if guards and self.rng.random() < 0.5:
            term = self.guarded(term, guards)
        else:
            conditions += guards
        name = self.rng.choice(["mean", "max", "min", "logsumexp", "prod", "rank"]) if self.chance() else "sum"
        axes, counts = list(range(first, first + len(depths))), self.all_of(bounds + conditions)
        head = ", ".join(bound.text for bound in bounds) + f" if {self.all_of(conditions).text}" * bool(
            conditions
        )
        if name == "prod":
            term = combined("1 + tanh({}) / 64", lambda x: 1 + x.tanh() / 64, term)
        if name == "rank":
            if len(depths) == 1:
                return self.order_statistic(head, term, counts, depths[0], outer)
            name = "sum"
        if name == "sum" and self.chance(0.7):
            score = self.term(outer[-2:] + depths, depths, terms, hidden := [])
            score = self.guarded(score, hidden) if hidden else score

            def weighted(score, term, counts):
                total = reduced("logsumexp", score, counts, axes).nan_to_num(neginf=0)
                return (score - total).where(counts, -math.inf).exp() * term

            text = f"softmax[{', '.join(k.text for k in depths)}]({{}}) * {{}}"
            term = combined(text, weighted, score, term, counts)
        scale = round(math.sqrt(math.prod(k.size for k in depths))) if name == "sum" else 1
        return combined(
            f"({name}[{head}]({{}}) / {scale})", lambda x, c: reduced(name, x, c, axes) / scale, term, counts
        )

    def order_statistic(self, head, term, counts, k, outer):
        rank = self.rng.choice([Term(str(k.size // 3), lambda _: torch.tensor(k.size // 3)), *outer])
        axis = LETTERS.index(k.text)

        def ranked(terms, counts, rank):
            keys = terms.where(counts, math.inf)
            keys = keys.expand([k.size if at == axis else n for at, n in enumerate(keys.shape)])
            places = rank.clamp(max=k.size - 1) + torch.zeros_like(keys.narrow(axis, 0, 1), dtype=torch.int64)
            return keys.sort(dim=axis, stable=True).values.take_along_dim(places, axis).clamp(max=9)

        return combined(
            f"min(smallest[{head}]({{0}}, min({{2}}, {k.size - 1})), 9)", ranked, term, counts, rank
        )

    def recurrence(self, name, indices, value):
        """The value with a scan along one of its axes."""
        t = self.rng.choice(indices)
        axis, back = indices.index(t), self.rng.choice([-1, -1, 1, -2])
        earlier = ", ".join(index.text + f" + {back}" * (index is t) for index in indices)
        text, step = self.rng.choice(
            [
                ("{1} + 0.9 * {0}", lambda h, x: x + 0.9 * h),
                ("tanh({1} + 0.5 * {0})", lambda h, x: (x + 0.5 * h).tanh()),
                ("sigmoid({1}) * {0} + 1", lambda h, x: x.sigmoid() * h + 1),
            ]
        )

        def scanned(values):
            states = [0] * abs(back)
            for x in values.flip(axis).unbind(axis) if back > 0 else values.unbind(axis):
                states.append(step(states[-abs(back)], x))
            return torch.stack(states[abs(back) :][:: -1 if back > 0 else 1], axis)

        where = ", ".join(f"{index.text} < {index.size}" for index in indices if index is not t)
        left = f"{name}[{', '.join(index.text for index in indices)}]"
        body = f"{left} = {text.format(f'{name}[{earlier}]', value.text)}" + f" where {where}" * bool(where)
        self.lines.append(f"scan {t.text} < {t.size}{' reverse' * (back > 0)} {{ {body} }}")
        return scanned

    def define(self, name, shape):
        indices, elements = [self.index(axis, size) for axis, size in enumerate(shape)], math.prod(shape)
        if elements > MOST_ELEMENTS:
            self.is_sized = False
            return
        value = self.reducer(indices, indices, elements)
        where = ", ".join(f"{index.text} < {index.size}" for index in indices)
        grid = [*shape, *[1] * (MOST_AXES - len(shape))]
        self.is_sized = self.most_terms > MOST_TERMS / 8
        if name == "y" and self.chance(0.5):
            self.scatter(indices, value, where, grid)
            return
        if self.chance(0.5):
            scanned = self.recurrence(name, indices, value)
            self.definitions[name] = lambda tensors: scanned(value.on(tensors).expand(grid).reshape(shape))
            return
        self.lines.append(f"{name}[{', '.join(index.text for index in indices)}] = {value.text} where {where}")
        self.definitions[name] = lambda tensors: value.on(tensors).expand(grid).reshape(shape)

    def scatter(self, indices, value, where, grid):
        guards = []
        places = self.access(self.rng.sample(indices, self.rng.randint(1, len(indices))), indices, guards)
        places[0] = self.look_up(self.rng.choice(SIZES), indices[0]) if self.rng.random() < 0.5 else places[0]
        shape = [place.size for place in places]
        counts = self.all_of(guards or [Term("", lambda _: torch.tensor(True))])
        axes = "abcde"[: len(shape)]
        self.is_sized &= math.prod(shape) <= MOST_ELEMENTS
        self.lines += [
            f"y[{', '.join(axes)}] = 0 where {', '.join(map('{} < {}'.format, axes, shape))}",
            f"y[{', '.join(place.text for place in places)}] += {value.text} where {where}"
            + f" if {counts.text}" * bool(guards),
        ]

        def added(tensors):
            at = tuple(place.on(tensors).clamp(0, place.size - 1).expand(grid) for place in places)
            terms = value.on(tensors).where(counts.on(tensors), 0).expand(grid)
            return terms.new_zeros(shape).index_put(at, terms, accumulate=True)

        self.definitions["y"] = added
