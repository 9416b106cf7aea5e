"""Drawn running results, thresholds and equal keys with exponentials or positions, against the interpreter."""

import os
import random

import numpy as np
import pytest
import ricci
from support import assert_close, interpreted, packed, results_by_name

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "16")))
RANGES = ["u <= t", "u < t", "u >= t", "u > t", "u < t - 2"]
CONDITIONS = ["u if key[b,u] == key[b,t]", "u if key[b,u] >= key[b,t]", "u if key[b,u] < key[b,t] - 1"]
VALUES = [
    "logsumexp[{0}](s[b,u]) * v[b,t]",
    "s[b,t] - logsumexp[{0}](s[b,u] + v[b,u])",
    "sum[{0}](softmax[u](s[b,u]) * v[b,u])",
    "sum[{0}](v[b,t] * exp(s[b,u] - s[b,t]) * v[b,u])",
    "sum[{0}](exp(s[b,t] - s[b,u]) * v[b,t] / 3)",
    "max[{0}](round(s[b,u]) + v[b,u] * 0) * v[b,t]",
    "min[{0}](s[b,u]) + v[b,t]",
    "argmin[{0}](round(s[b,u])) * v[b,t]",
    "argmax[{0}](key[b,u]) * v[b,t] * s[b,t]",
]


def assert_as_interpreted(ours, theirs, inputs):
    got = results_by_name(ours, inputs)
    for name, want in results_by_name(theirs, inputs).items():
        found, want = packed(got[name]), packed(want)
        # Infinite terms of both signs share one factor, so their sum may be infinite in place of NaN.
        found = np.where(np.isinf(found) & np.isnan(want), np.nan, found)
        assert_close(found, want, 1e-9, np.abs(want[np.isfinite(want)]).max(initial=1))


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(compiled, seed):
    choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
    terms, lengths = choose(RANGES + CONDITIONS), choose([[601], [530, 530], [700, 0, 1, 90]])
    text = f"y[b,t] = {choose(VALUES).format(terms)} + 0 * key[b,t]"
    count, spread, special = sum(lengths), choose([1, 1, 30]), choose([None, None, -np.inf, np.nan])
    flat = {
        "s": rng.normal(size=count) * spread + choose([0, 0, -2000]),
        "v": rng.normal(size=count) * (rng.random(count) < 0.9),
        "key": rng.integers(choose([3, 200]), size=count),
        "grad_y": rng.normal(size=count) * (rng.random(count) < 0.9),
    }
    if special:
        flat["s"][[0, 333, -1] if special < 0 else [333]] = special
    gather = np.stack if len(set(lengths)) == 1 else ricci.ragged
    inputs = {name: gather(np.split(x, np.cumsum(lengths)[:-1])) for name, x in flat.items()}
    ours, theirs = compiled.formula(text), interpreted(text)
    assert_as_interpreted(ours, theirs, inputs)
    if not special:
        assert_as_interpreted(ours.vjp("s", "v"), theirs.vjp("s", "v"), inputs)
