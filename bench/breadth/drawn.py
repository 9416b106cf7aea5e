"""Cases drawn from a seed: the families of cases.py with other axes, orders, sizes, terms and data.

A seed names its cases for good, so the order of the draws must stay.
"""

from collections.abc import Callable, Iterable
from random import Random
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from .suite import Case, Input, Peer, Suite, clusters, uniform

Item = TypeVar("Item")
Function = Callable[[Tensor], Tensor]
# The text, the peer, the inputs, and the forms of the peer.
Drawn = tuple[str, Peer, dict[str, Input], str]
FUNCTIONS: dict[str, Function] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": F.softplus,
    "sin": torch.sin,
    "erf": torch.erf,
}


def shuffled(pick: Random, letters: str) -> str:
    return "".join(pick.sample(letters, len(letters)))


def read(name: str, axes: Iterable[str]) -> str:
    return f"{name}[{','.join(axes)}]"


def split(pick: Random, total: float, letters: str) -> dict[str, int]:
    """Extents with about this product."""
    shares = [pick.uniform(1, 2) for _ in letters]
    return {c: max(2, round(total ** (s / sum(shares)))) for c, s in zip(letters, shares, strict=True)}


def contract(pick: Random, suite: Suite) -> Drawn:
    groups = ("bc", 0), ("ip", 1), ("jq", 1), ("kl", 1)
    batch, rows, columns, depth = (letters[: pick.randint(least, 2)] for letters, least in groups)
    count = pick.choice([6, 40]) if batch else 1
    side = (suite.size(6e8, 3e10) / count) ** (1 / 3)
    skew = pick.choice([1, 1, 4, 0.25])
    n: dict[str, int] = {}
    for total, letters in (count, batch), (side * skew, rows), (side, columns), (side / skew, depth):
        n |= split(pick, total, letters)
    left, right, out = (shuffled(pick, batch + own) for own in (rows + depth, depth + columns, rows + columns))
    name, scale = pick.choice(list(FUNCTIONS)), round((side / skew) ** -0.5, 4)
    text = f"{read('y', out)} = {name}({scale} * {read('sum', depth)}({read('u', left)} * {read('v', right)}))"

    def peer(u: Tensor, v: Tensor) -> Tensor:
        return FUNCTIONS[name](scale * torch.einsum(f"{left},{right}->{out}", u, v)).contiguous()

    return text, peer, {"u": [n[c] for c in left], "v": [n[c] for c in right]}, "eager compiled"


def window(pick: Random, suite: Suite) -> Drawn:
    rank, step, gap = pick.randint(1, 3), pick.choice([1, 1, 2]), pick.choice([1, 1, 2])
    taps, ins, outs = pick.choice([2, 3, 5]), pick.choice([3, 24, 50]), pick.choice([16, 45, 96])
    channels_last = pick.random() < 0.5
    by_work = suite.size(6e8, 2e10) / (4 * ins * outs * taps**rank)
    by_memory = suite.size(1e6, 2e7) / (ins * step**rank + outs)
    side = round(min(by_work, by_memory) ** (1 / rank)) * step + gap * taps
    places, shifts = "ijk"[:rank], "pqr"[:rank]
    at = [f"{step}*{i}+{gap}*{p}" for i, p in zip(places, shifts, strict=True)]

    def order(batch: Item, channel: Item, rest: Iterable[Item]) -> list[Item]:
        return [batch, *rest, channel] if channels_last else [batch, channel, *rest]

    def peer(x: Tensor, w: Tensor) -> Tensor:
        convolve: Peer = getattr(F, f"conv{rank}d")
        if not channels_last:
            return convolve(x, w, stride=step, dilation=gap)
        return convolve(x.movedim(-1, 1), w, stride=step, dilation=gap).movedim(1, -1).contiguous()

    term = f"{read('x', order('n', 'c', at))} * {read('w', 'oc' + shifts)}"
    text = f"{read('y', order('n', 'o', places))} = {read('sum', 'c' + shifts)}({term})"
    return text, peer, {"x": order(4, ins, [side] * rank), "w": [outs, ins, *[taps] * rank]}, "eager"


def rows(pick: Random, suite: Suite) -> Drawn:
    axes = "abcd"[: pick.randint(2, 4)]
    n = split(pick, suite.size(6e6, 6e7), axes)
    over = sorted(pick.sample(range(len(axes)), pick.randint(1, len(axes) - 1)))
    inner = [c.upper() if at in over else c for at, c in enumerate(axes)]
    own, each, bound = read("x", axes), read("x", inner), ",".join(axes[at].upper() for at in over)
    name, out = pick.choice(list(FUNCTIONS)), pick.choice([axes, axes, shuffled(pick, axes)])
    norms: dict[str, Function] = {
        f"{own} - logsumexp[{bound}]({each})": lambda x: x - x.logsumexp(over, True),
        f"{own} * rsqrt(mean[{bound}]({each}^2))": lambda x: x * x.square().mean(over, True).rsqrt(),
        f"{own} - mean[{bound}]({each})": lambda x: x - x.mean(over, True),
    }
    term, plain = pick.choice(list(norms.items()))
    order = [axes.index(c) for c in out]

    def peer(x: Tensor) -> Tensor:
        return FUNCTIONS[name](plain(x) / 10).permute(order).contiguous()

    return f"{read('y', out)} = {name}(({term}) / 10)", peer, {"x": [n[c] for c in axes]}, "eager compiled"


def attention(pick: Random, suite: Suite) -> Drawn:
    length = round(suite.size(700, 2500) * pick.uniform(0.6, 1.4))
    width, order, band = pick.choice([24, 32, 80, 128]), pick.choice(["bhi", "bih"]), pick.choice([0, 1, 200])
    bound = {0: "j", 1: "j <= i"}.get(band, f"max(i - {band}, 0) <= j <= i")

    def at(name: str, position: str, feature: str) -> str:
        return read(name, order.replace("i", position) + feature)

    def turn(a: Tensor) -> Tensor:
        return a if order == "bhi" else a.transpose(1, 2)

    def peer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        mask = None
        if band > 1:
            mask = torch.ones(length, length, dtype=torch.bool, device=q.device).tril().triu(-band)
        result = F.scaled_dot_product_attention(turn(q), turn(k), turn(v), mask, is_causal=band == 1)
        return turn(result).contiguous()

    text = (
        f"s[b,h,i,j] = sum[e]({at('q', 'i', 'e')} * {at('k', 'j', 'e')}) / sqrt({width}); "
        f"z[b,h,i] = logsumexp[{bound}](s[b,h,i,j]); "
        f"{at('o', 'i', 'd')} = sum[{bound}](exp(s[b,h,i,j] - z[b,h,i]) * {at('v', 'j', 'd')})"
    )
    shape = [*({"b": suite.size(1, 4), "h": 6, "i": length}[c] for c in order), width]
    return text, peer, {"q": shape, "k": shape, "v": shape}, "eager"


def scatter(pick: Random, suite: Suite) -> Drawn:
    width, skew = pick.choice([3, 20, 100]), pick.choice([1, 5])
    edges = suite.size(10_000_000, 150_000_000) // (width + 10)
    sources, targets = edges // 8, edges // pick.choice([4, 100, 5000])
    text = f"y[n,f] = 0 where n < {targets}, f < size(x,1); y[to[e],f] += tanh(x[of[e],f])"
    inputs: dict[str, Input] = {
        "x": [sources, width],
        "to": lambda: (torch.rand(edges) ** skew * (targets - 1)).long(),
        "of": lambda: torch.randint(sources, (edges,)),
    }

    def peer(x: Tensor, to: Tensor, of: Tensor) -> Tensor:
        return x.new_zeros(targets, width).index_add(0, to, x[of].tanh())

    return text, peer, inputs, "eager compiled"


def prefix(pick: Random, suite: Suite) -> Drawn:
    axes, length = shuffled(pick, "bt"), pick.choice([100, 3000, 100_000])
    n, along = {"t": length, "b": suite.size(2_000_000, 20_000_000) // length}, axes.index("t")
    y, each = read("y", axes), read("x", axes.replace("t", "u"))
    peers: dict[str, Peer] = {
        f"scan t {{ {y} = {y.replace('t', 't-1')} + {read('x', axes)} }}": lambda x: x.cumsum(along),
        f"{y} = sum[u <= t]({each}) where t < size(x,{along})": lambda x: x.cumsum(along),
        f"{y} = logsumexp[u <= t]({each}) where t < size(x,{along})": lambda x: x.logcumsumexp(along),
    }
    text, peer = pick.choice(list(peers.items()))
    return text, peer, {"x": [n[c] for c in axes]}, "eager"


def pairs(pick: Random, suite: Suite) -> Drawn:
    width, count, groups = pick.choice([2, 5, 16, 50, 200]), pick.choice([1, 12]), pick.choice([1, 8])
    n = round((suite.size(5e8, 2e10) / count / (width + 20)) ** 0.5)
    kernels: dict[str, Function] = {
        "exp(-D[b,i,j])": lambda D: (-D).exp(),
        "1 / (1 + D[b,i,j])": lambda D: 1 / (1 + D),
        "log1p(D[b,i,j])": torch.log1p,
    }
    term, plain = pick.choice(list(kernels.items()))

    def squares(x: Tensor, y: Tensor) -> Tensor:
        if width < 10:
            return (x[:, :, None] - y[:, None]).square().sum(-1)
        return x.square().sum(-1)[:, :, None] + y.square().sum(-1)[:, None] - 2 * x @ y.mT

    def peer(x: Tensor, y: Tensor, w: Tensor) -> Tensor:
        return (w[:, None] * plain(squares(x, y) / (2 * width))).sum(-1)

    text = f"D[b,i,j] = sum[k]((x[b,i,k] - y[b,j,k])^2) / {2 * width}; v[b,i] = sum[j](w[b,j] * {term})"
    inputs: dict[str, Input] = {
        "x": clusters(count, n, width, groups=groups),
        "y": clusters(count, n + 37, width, groups=groups),
        "w": uniform(count, n + 37),
    }
    return text, peer, inputs, "compiled"


def drawn_cases(device: str, seed: int) -> list[Case]:
    pick, suite = Random(seed), Suite(device)
    for family in contract, window, rows, attention, scatter, prefix, pairs:
        for number in range(2):
            text, peer, inputs, forms = family(pick, suite)
            real = " ".join(name for name in inputs if name not in ("to", "of"))
            name = f"{family.__name__} {seed}.{number}"
            suite.add(family.__name__, name, text, peer, inputs, wrt=real, forms=forms)
    return suite.cases
