"""Random formulas over ragged rows, with scans. No row reads another, so each also runs alone as dense."""

import random

import numpy as np
import ricci
from random_formulas import BINARY, SMOOTH

LENGTHS = [0, 0, 1, 1, 2, 3, 5, 8, 9, 17, 33]
WIDTHS = [1, 2, 3, 5, 8, 9, 17, 20, 33]


class RandomSequences:
    def __init__(self, seed, dtype="float64"):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.dtype = dtype
        self.width = self.random.choice(WIDTHS)
        self.lengths = [self.random.choice(LENGTHS) for _ in range(self.random.choice([1, 2, 3, 7, 19]))]
        self.label_counts = [self.random.choice([*LENGTHS, 41]) for _ in self.lengths]
        self.values = {"s0": 1.7}
        self.by_row = set()  # the inputs whose first axis counts rows
        self.frames = [self.new_input("x", None, self.width)]  # the tensors [s,t,u] that may be read
        self.reducer_count = 0
        makers = [self.plain, self.scan, self.scan, self.shortened, self.grid, self.labelled]
        statements = [self.random.choice(makers)(f"y{n}") for n in range(self.random.randint(1, 3))]
        if self.random.random() < 0.5:
            statements.append(f"pooled[s,u] = {self.over_row(self.frames, 'u')}")
        self.text = "\n".join(statements)

    def new_input(self, stem, *shape):
        """A shape that starts with None or "labels" is ragged, and with "rows" it has an entry for each."""
        name = f"{stem}{len(self.values)}"
        if shape[0] in (None, "labels"):
            lengths = self.label_counts if shape[0] else self.lengths
            values = self.numbers.normal(size=(sum(lengths), *shape[1:])).astype(self.dtype)
            self.values[name] = ricci.Ragged(values, np.cumsum([0, *lengths]))
        else:
            size = [len(self.lengths) if n == "rows" else n for n in shape]
            self.values[name] = self.numbers.normal(size=size).astype(self.dtype)
        if shape[0] in (None, "labels", "rows"):
            self.by_row.add(name)
        return name

    def new_index(self):
        self.reducer_count += 1
        return f"k{self.reducer_count}"

    def over_row(self, frames, unit, bound=""):
        k, name = self.new_index(), self.random.choice(frames)
        kind = self.random.choice(["sum", "sum", "max", "min", "logsumexp", "argmax", "largest"])
        rank = ", 1" if kind == "largest" else ""
        return f"tanh({kind}[{k}{bound}]({name}[s,{k},{unit}] / 4{rank}))"

    def mixing(self, read):
        """Weights times a vector, whose index stands for {} in `read`."""
        k, weights = self.new_index(), self.new_input("W", self.width, self.width)
        weight = self.random.choice([f"{weights}[u,{k}]", f"{weights}[{k},u]"])
        return f"sum[{k}]({weight} * {read.format(k)}) / {self.width}"

    def read(self):
        name = self.random.choice(self.frames)
        return self.random.choice(
            [
                lambda: f"{name}[s,t,u]",
                lambda: f"{name}[s,t,u]",
                lambda: f"{name}[s,end,u]",
                lambda: f"{name}[s,end-t,u]",
                lambda: f"ifelse(t > 1, {name}[s,t-2,u], 0.5)",
                lambda: f"ifelse(t < last(t), {name}[s,t+1,u], 0.5)",
                lambda: f"{name}[s,(t + 3) % size({name}[s],0),u]",
                lambda: f"((t + 1) / size({name}[s],0))",
                lambda: f"{self.new_input('a', 'rows', self.width)}[s,u]",
                lambda: f"{self.new_input('b', self.width)}[u]",
                lambda: f"{self.new_input('x', None)}[s,t]",
                lambda: self.over_row(self.frames, "u", self.random.choice(["", " <= t"])),
                lambda: self.mixing(name + "[s,t,{}]"),
            ]
        )()

    def expression(self, depth, read):
        kind = self.random.random()
        if depth <= 0 or kind < 0.15:
            return read()
        if kind < 0.45:
            return self.random.choice(SMOOTH).replace("/ s", "/ s0").format(self.expression(depth - 1, read))
        return self.random.choice(BINARY).format(*(self.expression(depth - 1, read) for _ in range(2)))

    def plain(self, name):
        text = f"{name}[s,t,u] = {self.expression(2, self.read)} + {self.frames[0]}[s,t,u]"
        self.frames.append(name)
        return text

    def shortened(self, name):
        source = self.random.choice(self.frames)
        return f"{name}[s,t,u] = tanh({source}[s,t+1,u] * {source}[s,t,u])"

    def earlier(self, index, reverse):
        return f"{index}{'+' if reverse else '-'}{self.random.choice([1, 1, 1, 2, 3, 6])}"

    def befores(self, names, values):
        return [f"before {n}{self.random.choice(values)()}" for n in names if self.random.random() < 0.5]

    def block(self, head, reverse, lines):
        return f"scan {head}{' reverse' * reverse} {{\n  " + "\n  ".join(lines) + "\n}"

    def scan(self, stem):
        reverse = self.random.random() < 0.5
        names, above = [f"{stem}_{n}" for n in range(self.random.randint(1, 3))], []

        def read():
            state = self.random.choice(
                [f"{n}[s,{self.earlier('t', reverse)},{{}}]" for n in names] + [f"{n}[s,t,{{}}]" for n in above]
            )
            k, start = self.new_index(), "last" if reverse else "first"
            return self.random.choice(
                [
                    self.read,
                    lambda: state.format("u"),
                    lambda: state.format("u"),
                    lambda: self.mixing(state),
                    lambda: self.mixing(state),
                    lambda: self.mixing(f"tanh({state})"),
                    lambda: f"ifelse(t == {start}(t), 0.3, {state.format('u')})",
                    lambda: state.format(f"(u + 1) % {self.width}"),
                    lambda: f"logsumexp[{k}]({state.format(k)})",
                ]
            )()

        starts = [
            lambda: " = 0.25",
            lambda: f"[s,u] = {self.new_input('a', 'rows', self.width)}[s,u]",
            lambda: f"[s,u] = tanh({self.mixing(self.new_input('a', 'rows', self.width) + '[s,{}]')})",
            lambda: f"[s,t,u] = {self.new_input('b', self.width)}[u] * t / 9",
        ]
        lines = self.befores(names, starts)
        for name in names:
            lines.append(f"{name}[s,t,u] = tanh({self.expression(2, read)} / 4 + {self.frames[0]}[s,t,u])")
            above.append(name)
        self.frames += names
        return self.block("t", reverse, lines)

    def pooled(self, stem, state, count):
        """What follows a scan whose tensor is `state`, with {} for the step and the label."""
        first = self.frames[0]
        kind = self.random.choice(["whole", "frames", "ends", "ends"])
        if kind == "frames":
            self.frames.append(stem)
            return f"\n{stem}[s,t,u] = {first}[s,t,u] + sum[j]({state.format('t', 'j')}) / 9"
        ends = state.format(*(self.random.choice(["end", "end", "0"]) for _ in range(2)))
        return f"\n{stem}[s] = ifelse(size({first}[s],0) > 0 && {count} > 0, {ends}, 0)" * (kind == "ends")

    def grid(self, stem):
        """A scan over the frames and the labels of each row."""
        reverse = self.random.random() < 0.5
        labels = self.new_input("z", *self.random.choice([["labels"], ["labels"], ["rows", self.width]]))
        units = self.random.choice([0, 0, 3])
        names, above = [f"{stem}_{n}" for n in range(self.random.randint(1, 2))], []
        unit = ",c" if units else ""

        def read():
            t, j = self.earlier("t", reverse), self.earlier("j", reverse)
            places = [f"{n}[s,{at}" for n in names for at in (f"{t},j", f"t,{j}", f"{t},{j}")]
            state = self.random.choice(places + [f"{n}[s,t,j" for n in above])
            if self.random.random() < 0.2:
                return self.random.choice(["(t == first(t) && j == last(j))", "(j < t)", "(t - j) / 9"])
            return state + (self.random.choice([",c]", f",(c + 1) % {units}]"]) if units else "]")

        lines = self.befores(
            names,
            [lambda: " = -0.5", lambda: f"[s,t,j{unit}] = {self.new_input('a', 'rows')}[s] * (t - j) / 9"],
        )
        for name in names:
            cost = f"{self.frames[0]}[s,t,0] * {labels}[s,j]"
            bound = f" where c < {units}" if units else ""
            lines.append(f"{name}[s,t,j{unit}] = tanh({self.expression(2, read)} / 4 + {cost}){bound}")
            if self.random.random() < 0.15:
                lines.append(f"{name}[s,t,j{',1' * bool(units)}] += {labels}[s,j] if t != 2")
            above.append(name)
        state = f"{names[-1]}[s,{{}},{{}}{',1' * bool(units)}]"
        head = self.random.choice(["t, j", "j, t"])
        return self.block(head, reverse, lines) + self.pooled(stem, state, f"size({labels}[s],0)")

    def labelled(self, stem):
        """A scan whose state has an element for each label of its row."""
        reverse = self.random.random() < 0.5
        labels, name = self.new_input("z", "labels"), f"{stem}_0"

        def read():
            state, k = f"{name}[s,{self.earlier('t', reverse)},{{}}]", self.new_index()
            return self.random.choice(
                [
                    state.format("j"),
                    f"ifelse(j > 0, {state.format('j-1')}, 0.5)",
                    f"ifelse(j + 2 <= last(j), {state.format('j+2')} * {labels}[s,j+1], 0.5)",
                    state.format("end-j"),
                    f"mean[{k}]({state.format(k)})",
                ]
            )

        lines = self.befores([name], [lambda: "[s,j] = j == 0", lambda: f"[s,j] = sin({labels}[s,j])"])
        cost = f"{self.frames[0]}[s,t,0] * {labels}[s,j]"
        lines.append(f"{name}[s,t,j] = tanh({self.expression(2, read)} / 4 + {cost})")
        return self.block("t", reverse, lines) + self.pooled(stem, name + "[s,{},{}]", f"size({labels}[s],0)")

    def alone(self, row):
        """The inputs for one row as a dense batch of one."""
        return {
            name: np.asarray(value[row])[None] if name in self.by_row else value
            for name, value in self.values.items()
        }
