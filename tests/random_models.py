"""Everyday formulas with random axes, layouts, bounds and awkward sizes, each with its meaning in PyTorch."""

import math
import random
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

FUNCTIONS = {"tanh": torch.tanh, "softplus": F.softplus, "sin": torch.sin, "": lambda x: x}


@dataclass
class Model:
    text: str
    meaning: Any
    shapes: dict  # of the real inputs
    fixed: Any = None  # further inputs, without gradients


def read(name, axes):
    return f"{name}[{','.join(axes)}]"


class Draw(random.Random):
    def shuffled(self, letters):
        return "".join(self.sample(letters, len(letters)))

    def extents(self, total, letters):
        """Extents with about this product."""
        shares = [self.uniform(1, 3) for _ in letters]
        return {c: max(2, round(total ** (s / sum(shares)))) for c, s in zip(letters, shares, strict=True)}

    def contraction(self):
        batch, rows, columns, depth = (
            letters[: self.randint(least, 2)] for letters, least in (("bc", 0), ("ip", 1), ("jq", 1), ("kl", 1))
        )
        sides = [
            self.randint(130, 300),
            self.choice([5, 20, 70, 140, 270]),
            self.choice([9, 40, 64, 200, 4500]),
        ]
        n = self.extents(6, batch)
        for side, letters in zip(sides, (rows, columns, depth), strict=True):
            n |= self.extents(side, letters)
        u, v, y = (self.shuffled(batch + own) for own in (rows + depth, depth + columns, rows + columns))
        name, scale = self.choice(list(FUNCTIONS)), sides[2] ** -0.5
        return Model(
            f"{read('y', y)} = {name}({scale} * sum[{','.join(depth)}]({read('u', u)} * {read('v', v)}))",
            lambda **x: FUNCTIONS[name](scale * torch.einsum(f"{u},{v}->{y}", x["u"], x["v"])),
            {"u": [n[c] for c in u], "v": [n[c] for c in v]},
        )

    def network(self):
        letters = "ijklm"[: self.randint(4, 5)]
        n = {c: self.randint(17, 60) for c in letters}
        factors = [self.shuffled(letters[at : at + 2]) for at in range(len(letters) - 1)]
        factors = self.sample([*factors, "".join(self.sample(letters, self.randint(1, 2)))], len(letters))
        kept = "".join(self.sample(letters, 2))
        product = " * ".join(read(f"x{at}", axes) for at, axes in enumerate(factors))
        return Model(
            f"{read('y', kept)} = sum[{','.join(c for c in letters if c not in kept)}]({product} / 3)",
            lambda **x: torch.einsum(f"{','.join(factors)}->{kept}", *x.values()) / 3,
            {f"x{at}": [n[c] for c in axes] for at, axes in enumerate(factors)},
        )

    def window(self):
        rank, step, gap = self.randint(1, 3), self.choice([1, 1, 2, 3]), self.choice([1, 1, 2])
        taps, margin = self.choice([2, 3, 5] if rank < 3 else [2, 3]), self.choice([0, 0, 1, 2])
        ins, outs, is_last = self.choice([1, 3, 10, 21]), self.choice([2, 16, 45]), self.random() < 0.5
        side = round(self.randint(1500, 3000) ** (1 / rank)) * step + gap * taps - self.randint(0, 2)
        places, shifts = "ijk"[:rank], "pqr"[:rank]
        at = [f"{step}*{i} + {gap}*{p} - {margin}" for i, p in zip(places, shifts, strict=True)]

        def order(channel, rest):
            return [*rest, channel] if is_last else [channel, *rest]

        def meaning(x, w):
            y = getattr(F, f"conv{rank}d")(x.movedim(-1, 1) if is_last else x, w, None, step, margin, gap)
            return y.movedim(1, -1) if is_last else y

        x, bounds = read("x", ["n", *order("c", at)]), ""
        if margin:
            x = f"ifelse({' && '.join(f'{a} >= 0 && {a} < {side}' for a in at)}, {x}, 0)"
            length = (side + 2 * margin - gap * (taps - 1) - 1) // step + 1
            bounds = " where " + ", ".join(f"{i} < {length}" for i in places)
        y = read("y", ["n", *order("o", places)])
        return Model(
            f"{y} = sum[c,{','.join(shifts)}]({x} * {read('w', 'oc' + shifts)}){bounds}",
            meaning,
            {"x": [3, *order(ins, [side] * rank)], "w": [outs, ins, *[taps] * rank]},
        )

    def pooling(self):
        op, taps, step = self.choice(["max", "mean"]), self.randint(2, 3), self.randint(1, 3)
        return Model(
            f"y[c,i,j] = {op}[u < {taps}, v < {taps}](x[c,{step}*i+u,{step}*j+v])",
            lambda x: (F.max_pool2d if op == "max" else F.avg_pool2d)(x, taps, step),
            {"x": [self.randint(50, 200), self.randint(20, 90), self.randint(20, 90)]},
        )

    def attention(self):
        n = {"b": 2, "h": self.randint(1, 3), "i": self.randint(260, 700), "e": self.choice([8, 24, 40, 130])}
        order, band = self.choice(["bhi", "bih"]), self.randint(30, 90)
        bounds, mask = self.choice(
            [
                ("j", lambda i, j: j >= 0),
                ("j <= i", lambda i, j: j <= i),
                ("j >= i", lambda i, j: j >= i),
                (f"max(i - {band}, 0) <= j <= i", lambda i, j: (j <= i) & (j >= i - band)),
                (f"max(i - {band}, 0) <= j < min(i + 9, {n['i']})", lambda i, j: (j < i + 9) & (j >= i - band)),
            ]
        )
        q, k, v, o = (read(name, order.replace("i", i) + e) for name, i, e in ("qie", "kje", "vjd", "oid"))
        score = f"sum[e]({q} * {k}) / sqrt({n['e']})"
        text = f"s[b,h,i,j] = {score}; z[b,h,i] = logsumexp[{bounds}](s[b,h,i,j])\n"
        text += f"{o} = sum[{bounds}](exp(s[b,h,i,j] - z[b,h,i]) * {v})"
        if self.random() < 0.3:
            total = f"logsumexp[{bounds}]({score})".replace("j", "l")
            text = f"{o} = sum[{bounds}](exp({score} - {total}) * {v})"

        def meaning(**x):
            turn, at = (lambda a: a) if order == "bhi" else (lambda a: a.transpose(1, 2)), torch.arange(n["i"])
            allowed = mask(at[:, None], at).expand(n["i"], n["i"])
            return turn(F.scaled_dot_product_attention(*map(turn, x.values()), allowed))

        return Model(text, meaning, {name: [n[c] for c in order + "e"] for name in "qkv"})

    def cross_entropy(self):
        rows, classes, width = self.randint(64, 300), self.choice([700, 5000]), self.choice([20, 64, 150])
        return Model(
            "z[i,c] = sum[k](h[i,k] * W[c,k]) / 3; y[i] = logsumexp[c](z[i,c]) - min[c](z[i,c])",
            lambda h, W: (h @ W.T / 3).logsumexp(1) - (h @ W.T / 3).amin(1),
            {"h": [rows, width], "W": [classes, width]},
        )

    def triangle(self):
        n, width = self.randint(140, 400), self.choice([17, 70, 150])
        term, meaning = self.choice(
            [("a[i,j] * b[j,c]", torch.mul), ("(a[i,j] - b[j,c])^2", lambda a, b: (a - b) ** 2)]
        )
        spelling = self.choice(["sum[j < i]({})", "sum[j](ifelse(j < i, {}, 0))"])
        mask = torch.ones(n, n).tril(-1)[:, :, None]
        return Model(
            f"y[i,c] = {spelling.format(term)}",
            lambda a, b: (meaning(a[:, :, None], b) * mask).sum(1),
            {"a": [n, n], "b": [n, width]},
        )

    def rows(self):
        axes = "abcd"[: self.randint(2, 4)]
        n = self.extents(self.choice([3e4, 1.3e6]), axes)
        over = self.choice([[len(axes) - 1], sorted(self.sample(range(len(axes)), len(axes) - 1))])
        x, each = read("x", axes), read("x", [c.upper() if at in over else c for at, c in enumerate(axes)])
        bound, out = ",".join(axes[at].upper() for at in over), self.choice([axes, self.shuffled(axes)])
        term, meaning = self.choice(
            [
                (f"exp({x} - logsumexp[{bound}]({each}))", lambda x: (x - x.logsumexp(over, True)).exp()),
                (f"{x} * rsqrt(mean[{bound}]({each}^2))", lambda x: x * x.square().mean(over, True).rsqrt()),
                (f"sin({x} - max[{bound}]({each}))", lambda x: (x - x.amax(over, True)).sin()),
            ]
        )
        order = [axes.index(c) for c in out]
        return Model(
            f"{read('y', out)} = {term}", lambda x: meaning(x).permute(order), {"x": [n[c] for c in axes]}
        )

    def scatter(self):
        width, targets = self.choice([1, 3, 20, 70]), self.choice([7, 300, 40_000])
        edges = self.choice([1_200_000, 7_000_000]) // (width + 10)
        numbers = torch.Generator().manual_seed(self.randrange(1000))
        to = (torch.rand(edges, generator=numbers) ** self.choice([1, 5]) * (targets - 1)).long()
        of = torch.randint(edges // 8, (edges,), generator=numbers)
        return Model(
            f"y[n,f] = 1 where n < {targets}, f < size(x,1); y[to[e],f] += w[e] * tanh(x[of[e],f])",
            lambda x, w: x.new_ones(targets, width).index_add(0, to, w[:, None] * x[of].tanh()),
            {"x": [edges // 8, width], "w": [edges]},
            {"to": to, "of": of},
        )

    def prefix(self):
        axes, steps = self.shuffled("bt"), self.choice([33, 100, 2500, 70_001])
        n, along = {"t": steps, "b": self.choice([1, 3, 37] if steps < 9000 else [1, 5])}, axes.index("t")
        x, y, each = read("x", axes), read("y", axes), read("x", axes.replace("t", "u"))
        before, after, where = y.replace("t", "t-1"), y.replace("t", "t+1"), f"where t < size(x,{along})"

        def gated(x):
            states = [x.new_zeros(n["b"])]
            for step in x.unbind(along):
                states.append(step.sigmoid() * states[-1] + step)
            return torch.stack(states[1:], along)

        choices = [
            (f"scan t {{ {y} = {before} + {x} }}", lambda x: x.cumsum(along)),
            (
                f"scan t reverse {{ {y} = {x}^2 + {after} }}",
                lambda x: (x * x).flip(along).cumsum(along).flip(along),
            ),
            (f"{y} = sum[u < t]({each}) {where}", lambda x: x.cumsum(along) - x),
            (f"{y} = {x} * sum[u >= t]({each})", lambda x: x * x.flip(along).cumsum(along).flip(along)),
            (f"{y} = logsumexp[u <= t]({each}) {where}", lambda x: x.logcumsumexp(along)),
            *[(f"y[b] = prod[t](1 + {x} / 9)", lambda x: (1 + x / 9).prod(along))] * (steps <= 100),
            *[(f"scan t {{ {y} = sigmoid({x}) * {before} + {x} }}", gated)] * (2 * (steps < 9000)),
        ]
        return Model(*self.choice(choices), {"x": [n[c] for c in axes]})

    def order_statistic(self):
        shape = [self.randint(3, 300), self.choice([20, 75, 600, 5000])]
        rank, name = self.randint(math.ceil(shape[1] / 3), shape[1] - 1), self.choice(["smallest", "largest"])
        if self.random() < 0.5:
            ranks = min(rank, self.choice([17, 100, 1000]))
            return Model(
                f"y[i,r] = {name}[k](x[i,k], r) where r < {ranks}",
                lambda x: x.sort(dim=1, descending=name == "largest", stable=True).values[:, :ranks],
                {"x": shape},
            )
        return Model(
            f"y[i] = {name}[k](x[i,k], {rank})",
            lambda x: x.sort(dim=1, descending=name == "largest", stable=True).values[:, rank],
            {"x": shape},
        )


FAMILIES = [
    "contraction", "network", "window", "pooling", "attention", "triangle", "rows", "scatter", "prefix",
    "order_statistic", "cross_entropy",
]  # fmt: skip
