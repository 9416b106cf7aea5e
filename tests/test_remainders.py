"""Additions at places that wrap around are read by their targets, and give what they would as written."""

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

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 12)))
LONG = 70_001
WRAPPED = [
    f"y[i] = tanh(x[(i + 1) % {LONG}]) - x[i]",
    f"y[i] = x[(i - 3) % size(x,0)]^2 where i < {LONG + 6}",
    f"y[i] = sum[k < 4](x[(4 * i + k + 2) % {LONG}]^2) where i < {LONG // 4}",
    f"y[i] = x[((i + 1) % {LONG} + 5) % {LONG}] * x[i]",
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
