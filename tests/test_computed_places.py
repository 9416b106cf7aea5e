"""Reads and additions at places that wrap around, are clamped or mirrored, or are digits of a flat axis."""

import os
import random

import numpy as np
import pytest
import ricci
from support import (
    assert_close,
    assert_values_and_gradients_as_interpreted,
    explain_for_a_gpu,
)

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 8)))
LONG = 70_001
WRAPPED = [
    f"y[i] = tanh(x[(i + 1) % {LONG}]) - x[i]",
    f"y[i] = x[(i - 3) % size(x,0)]^2 where i < {LONG + 6}",
    f"y[i] = sum[k < 4](x[(4 * i + k + 2) % {LONG}]^2) where i < {LONG // 4}",
    f"y[i] = x[((i + 1) % {LONG} + 5) % {LONG}] * x[i]",
    f"y[i] = sum[k < 3](x[min(max(i + k - 1, 0), end)]^2) where i < {LONG}",
    f"y[i] = x[end - abs(end - abs(i - 4))]^2 where i < {LONG + 8}",
    "y[p,q] = x[16 * 320 * div(p, 20) + 320 * div(q, 16) + 16 * (p % 20) + q % 16]^2 where p < 260, q < 256",
    "y[o,i] = sum[c < 4](x[(4 * div(o, 4) + c) * 100 + i]^2) where o < 700, i < 100",
]


def draw_place(pick, index, size):
    number = pick.choice(["{}", "{} + 1", "{} - 7", "3 - {}", "{} + k", "3 * {} + k", "2 * {}", "{} - k + 40"])
    place = f"({number.format(index)}) % {pick.choice([size, size, size, max(1, size // 3)])}"
    return pick.choice(
        [place, place, place, f"({place} + 2) % {size}", f"{size - 1} - {place}", f"{index} % 1"]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_random_places_and_their_gradients(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    rows, columns = pick.choice([1, 2, 5, 18]), pick.choice([3, 16, 37, 301])
    lengths = [max(1, round(size * pick.choice([1, 1, 0.34, 0.8, 1.1, 3]))) for size in (rows, columns)]
    ranges = f"where i < {lengths[0]}, j < {lengths[1]}"
    places = [f"{draw_place(pick, 'i', rows)}, {draw_place(pick, 'j', columns)}" for _ in range(3)]
    condition = pick.choice(["", "if w[i,j,k] > 0"])
    text = (
        f"y[i,j] = sum[k < 3](w[i,j,k] * tanh(x[{places[0]}]) + x[{places[1]}]) {ranges}\n"
        f"z[i,j] = x[i,j]; z[at[i], 0] += x[i,0]; z[{places[2]}] += w[i,j,k]^2 {ranges}, k < 3 {condition}\n"
        "outputs y, z"
    )
    shapes = {"x": (rows, columns), "w": (*lengths, 3), "grad_y": lengths, "grad_z": (rows, columns)}
    inputs = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    inputs["at"] = rng.integers(rows, size=rows)
    assert_values_and_gradients_as_interpreted(compiled, text, inputs, "x", "w")


def draw_subscript(pick, names, depth=2):
    """An integer of the indices, which reads alike in a formula and in Python."""
    if depth == 0 or pick.random() < 0.15:
        return pick.choice(names)
    a, b = (draw_subscript(pick, names, depth - 1) for _ in range(2))
    radix, shift = pick.choice([2, 3, 4, 6, 12, 20]), pick.choice([0, 0, 0, 1, -2, 5])
    return pick.choice(
        [
            f"div({a} + {shift}, {radix})",
            f"(({a} + {shift}) % {radix})",
            f"({radix} * {a} + {b})",
            f"({radix} * {a} + {b} % {radix})",
            f"({radix} * ({a} % 2) + div({a}, 2))",
            f"(size(v,0) * {a} + k)",
            f"div({a}, size(v,0))",
            f"({a} - {b})",
            f"abs({a} - {radix})",
            f"min({a}, {radix})",
            f"max({shift}, {a} - 3)",
        ]
    )


@pytest.mark.parametrize("seed", range(3 * len(SEEDS)))
def test_random_subscripts_against_numpy(compiled, seed):
    pick, rng = random.Random(seed), np.random.default_rng(seed)
    sizes = [pick.choice([1, 6, 12, 25]), pick.choice([12, 24, 37, 120]), pick.choice([1, 2, 4, 6, 20])]
    grids = dict(zip("ijk", np.indices(sizes), strict=True))
    functions = {"div": np.floor_divide, "min": np.minimum, "max": np.maximum, "size": lambda *_: sizes[2]}
    subscripts, places, shape = [], [], []
    for names in pick.choice([["i", "jjk"], ["ij", "k"], ["ijk"], ["iik", "jk"], ["j", "i", "j"]]):
        subscript = draw_subscript(pick, names)
        place = eval(subscript, functions | grids | {"v": None})
        start = pick.choice([0, 0, 3]) - place.min()
        subscripts.append(f"{subscript} + {start}")
        places.append(place + start)
        shape.append(places[-1].max() + pick.choice([1, 1, 4]))
    x, w, v, g = (rng.normal(size=size) for size in (shape, sizes, sizes[2], sizes[:2]))
    ranges = f"where i < {sizes[0]}, j < {sizes[1]}"
    formula = compiled.formula(
        f"y[i,j] = sum[k < size(v,0)](x[{', '.join(subscripts)}] * w[i,j,k] * v[k]) {ranges}"
    )
    grad_x = np.zeros(shape)
    np.add.at(grad_x, tuple(places), g[..., None] * w * v)
    assert_close(formula(x=x, w=w, v=v), (x[tuple(places)] * w) @ v, 1e-10, 1)
    assert_close(formula.vjp("x")(x=x, w=w, v=v, grad_y=g), grad_x, 1e-10, 1)


@pytest.mark.parametrize("reducer", ["sum", "max", "logsumexp"])
@pytest.mark.parametrize(
    "condition",
    ["t % 24 == h", "(t - h) % 7 == 0", "(t + 3) % 30 == at[h]", "div(t, 70) == h", "div(t, 9) < h"],
)
def test_conditions_on_digits(compiled, rng, reducer, condition):
    inputs = {
        "x": rng.normal(size=(3, 2003)),
        "at": rng.integers(-2, 33, 26),
        "grad_y": rng.normal(size=(3, 26)),
    }
    text = f"y[b,h] = {reducer}[t if {condition}](x[b,t]) + at[h]"
    assert_values_and_gradients_as_interpreted(compiled, text, inputs, "x")


@pytest.mark.parametrize("text", WRAPPED)
def test_gradients_take_no_scatter(text):
    formula, x = ricci.formula(text), np.ones(LONG, np.float32)
    inputs = {"x": x, "grad_y": formula(x)}
    assert ": scatter" not in formula.vjp("x").explain(**inputs)
    assert ": scatter" not in explain_for_a_gpu(formula.vjp("x"), **inputs)


def test_a_periodic_table_against_numpy(compiled, rng):
    g = rng.random(LONG, np.float32)
    got = compiled("y[r] = 0 where r < 24; y[(i + 5) % 24] += g[i]", g=g)
    assert_close(got, np.bincount((np.arange(LONG) + 5) % 24, g.astype(float)), 1e-6)


def test_a_modulus_beyond_the_axis_is_an_error(compiled):
    with pytest.raises(ricci.Error, match="y"):
        compiled("y[r] = 0 where r < 9; y[(i + 1) % 10] += g[i]", g=np.ones(10))
