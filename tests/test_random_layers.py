"""Drawn stacks of layers over one long signal or image, in too little workspace, against float64 PyTorch."""

import math
import os
from random import Random

import pytest
import ricci
import torch
import torch.nn.functional as F

SEEDS = int(os.environ.get("RICCI_TEST_SEEDS", "4"))


class Stack:
    """Each layer reads the last one, whose axes are a channel and one or two places."""

    def __init__(self, seed):
        self.pick = pick = Random(seed)
        self.extents = pick.choice([[pick.randint(5000, 9000)], [pick.randint(150, 300), pick.randint(24, 40)]])
        self.places, self.taps = "ij"[: len(self.extents)], "uv"[: len(self.extents)]
        self.at = ",".join(self.places)
        self.channels, self.last = 2, "x"
        self.shapes = {"x": (2, *self.extents)}
        self.lines, self.steps = [], []
        self.workspace = 1_000_000

    def add(self, value, step, bounded=False):
        name = f"h{len(self.lines)}"
        bounds = ", ".join(f"{i} < {n}" for i, n in zip(self.places, self.extents, strict=True))
        self.lines.append(f"{name}[o,{self.at}] = {value}" + f" where {bounds}" * bounded)
        self.steps.append(step)
        self.last = name

    def weights(self, *shape):
        name = f"w{len(self.shapes)}"
        self.shapes[name] = shape
        return name


def convolve(stack):
    pick, rank = stack.pick, len(stack.extents)
    width, channels = pick.choice([1, 2, 3, 3, 5]), pick.choice([8, 13, 16])
    stride, gap = pick.choice([(1, 1), (1, 1), (2, 1), (1, 2)] if min(stack.extents) > 16 else [(1, 1)])
    width = min(width, min(stack.extents))
    padding = pick.choice([0, gap * (width // 2)])
    w, taps = stack.weights(channels, stack.channels, *[width] * rank), ",".join(stack.taps)
    places = [f"{stride}*{i} + {gap}*{u} - {padding}" for i, u in zip(stack.places, stack.taps, strict=True)]
    term = f"{stack.last}[c,{','.join(places)}]"
    if padding:
        inside = " && ".join(f"{p} >= 0 && {p} < {n}" for p, n in zip(places, stack.extents, strict=True))
        term = f"ifelse({inside}, {term}, 0)"
    scale = round(math.sqrt(stack.channels * width**rank), 2)
    stack.extents = [(n + 2 * padding - gap * (width - 1) - 1) // stride + 1 for n in stack.extents]
    # For the rows of an image that lie beyond a portion.
    stack.workspace += 100_000 * gap * (width - 1) * (rank - 1)
    stack.channels, peer = channels, [F.conv1d, F.conv2d][rank - 1]
    stack.add(
        f"tanh(sum[c,{taps}]({w}[o,c,{taps}] * {term}) / {scale})",
        lambda h, given: (peer(h, given[w], None, stride, padding, gap) / scale).tanh(),
        bounded=padding > 0,
    )


def pool(stack):
    width, stride = stack.pick.choice([(2, 2), (3, 2), (3, 3), (3, 1)] if min(stack.extents) > 8 else [(1, 1)])
    reducer, rank = stack.pick.choice(["max", "mean"]), len(stack.extents)
    peer = getattr(F, f"{'max' if reducer == 'max' else 'avg'}_pool{rank}d")
    places = ",".join(f"{stride}*{i} + {u}" for i, u in zip(stack.places, stack.taps, strict=True))
    stack.extents = [(n - width) // stride + 1 for n in stack.extents]
    taps = ",".join(f"{u} < {width}" for u in stack.taps)
    stack.add(f"{reducer}[{taps}]({stack.last}[o,{places}])", lambda h, _: peer(h, width, stride))


def centre(stack):
    others = ",".join(stack.taps)
    stack.add(
        f"{stack.last}[o,{stack.at}] - mean[{others}]({stack.last}[o,{others}])",
        lambda h, _: h - h.mean([*range(1, h.dim())], keepdim=True),
    )


def enlarge(stack):
    places = ",".join(["div(i, 2)", *stack.places[1:]])
    stack.extents[0] *= 2
    stack.add(f"{stack.last}[o,{places}]", lambda h, _: h.repeat_interleave(2, 1), bounded=True)


def add_skip(stack):
    source, width, depth = stack.last, stack.extents[0], len(stack.steps)
    shift = stack.pick.randint(1, min(4, width - 1))
    w, rest = stack.weights(stack.channels, stack.channels), ",".join(["", *stack.places[1:]])
    stack.extents[0] -= shift
    stack.add(
        f"{source}[o,i + {shift}{rest}] + sin(sum[c]({w}[o,c] * {source}[c,i{rest}]) / {depth + 3})",
        lambda h, given: h[:, shift:] + (torch.tensordot(given[w], h[:, :-shift], 1) / (depth + 3)).sin(),
        bounded=True,
    )


def finish(stack):
    w, at = stack.weights(3, stack.channels), stack.at
    value = f"sum[c]({w}[o,c] * {stack.last}[c,{at}])"
    text, step = stack.pick.choice(
        [
            (f"y[o,{at}] = {value}", lambda z: z),
            (f"y[o] = max[{at}]({value})", lambda z: z.flatten(1).max(1).values),
            (f"y[o] = mean[{at}]({value}^2)", lambda z: z.flatten(1).square().mean(1)),
            (f"y[o] = logsumexp[{at}]({value})", lambda z: z.flatten(1).logsumexp(1)),
        ]
    )
    stack.lines.append(text)
    stack.steps.append(lambda h, given: step(torch.tensordot(given[w], h, 1)))


def draw_stack(seed):
    stack = Stack(seed)
    convolve(stack)
    for _ in range(stack.pick.randint(1, 3)):
        stack.pick.choice([convolve, convolve, convolve, pool, pool, centre, enlarge, add_skip])(stack)
    finish(stack)
    return stack


@pytest.mark.parametrize("seed", range(SEEDS))
def test_values_and_gradients(compiled, seed):
    stack = draw_stack(seed)
    torch.manual_seed(seed)
    given = {
        name: torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for name, shape in stack.shapes.items()
    }
    want = given["x"]
    for step in stack.steps:
        want = step(want, given)
    cotangent = torch.randn_like(want)
    wanted = want, *torch.autograd.grad(want, [*given.values()], cotangent)
    formula = ricci.formula("\n".join(stack.lines)).options(workspace_limit=stack.workspace)
    there = {name: x.detach().to(compiled.name) for name, x in given.items()}
    results = formula(**there), *formula.vjp(*given)(**there, grad_y=cotangent.to(compiled.name))
    for got, expected in zip(results, wanted, strict=True):
        assert (got.cpu() - expected).abs().max() <= 1e-10 * max(1, expected.abs().max())
