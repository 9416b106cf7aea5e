"""What a release stored still opens, and means the same. stored/write.py wrote it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import ricci
import torch
from support import assert_close

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("stored/*/params.npz"))
BLOCKS = {"A": [[0, 1, 2], [3, 4, 5]], "b": [0.5, -1.5], "k": 2}
NESTED = [[[1], [], [2, 3]], [], [[4]]]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request):
    return request.param


def described(params):
    blocks = {name: block.tolist() for name, block in params.items()}
    return blocks, params.flat.dtype, params.order, params.frozen


def test_parameters(stored):
    assert described(ricci.Params.load(stored / "params.npz")) == (BLOCKS, "float64", "C", {"b"})
    assert described(ricci.Params.load(stored / "params_f32_columns.npz")) == (BLOCKS, "float32", "F", set())


@pytest.mark.parametrize(
    ("name", "method", "settings", "order"),
    [("adam", "Adam", {}, "C"), ("sgd", "SGD", {"momentum": 0.9}, "C"), ("julia_adam", "Adam", {}, "F")],
)
def test_training_goes_on_from_a_checkpoint(stored, name, method, settings, order):
    params = ricci.Params(BLOCKS, order=order)
    want = torch.tensor(params.flat)
    unbroken = getattr(torch.optim, method)([want], 0.1, **settings)
    for step in (1, 2, 3):
        want.grad = torch.cos(step * torch.arange(9.0, dtype=torch.float64))
        unbroken.step()
    optimizer = getattr(ricci, method)(params, 5.0, **settings)
    assert optimizer.load(stored / f"{name}.npz")["epoch"] == 7
    optimizer.step(want.grad.numpy())
    assert_close(params.flat, want, 1e-12, 1)
    assert list(ricci.Params.load(stored / f"{name}.npz")) == list(BLOCKS)


def test_ragged_archives(stored, run):
    assert run("eval", "y[s] = sum[t](x[s,t])", f"x={stored}/ragged.npz").stdout.split() == ["9", "0", "4"]
    run("eval", "y[d,s,t] = x[d,s,t]", f"x={stored}/nested.npz:y", "-o", "y.json")
    assert json.loads(Path("y.json").read_text()) == NESTED


def scanned(x, w):
    states = [0]
    for step in x:
        states.append(torch.tanh(step + w * states[-1]))
    return sum(state**2 for state in states)


@pytest.mark.parametrize(
    ("name", "shape", "others", "loss"),
    [
        ("distances", (4, 3), {"b": torch.eye(3).double()}, lambda a, b: torch.cdist(a, b).sum()),
        ("scan", 5, {"w": 0.5}, scanned),
        ("picks", 5, {"at": torch.tensor([3])}, lambda x, at: x.sort()[0][1] + x.max() * x[at[0]]),
    ],
)
def test_printed_formulas(stored, rng, name, shape, others, loss):
    x = torch.tensor(rng.normal(size=shape), requires_grad=True)
    value = loss(x, **others)
    value.backward()
    for ending, want in (("", value.detach()), ("_gradient", x.grad)):
        formula = ricci.formula((stored / f"{name}{ending}.ricci").read_text()).options(backend="reference")
        assert_close(formula(x.detach(), **others), want, 1e-12, 1)


def test_pickles(stored):
    objects = pickle.loads((stored / "objects.pickle").read_bytes())
    assert objects["formula"](np.ones(3)).tolist() == [1, 2, 3]
    assert objects["gradient"](ricci.ragged([[1.0, 3], [5.0]])).tolist() == [[2, 2], [10]]
    assert described(objects["params"]) == (BLOCKS, "float64", "F", {"b"})
    ricci.SGD(objects["params"], 1).step(np.ones(9))
    assert objects["params"].flat.tolist() == [-1, 2, 0, 3, 1, 4, 0.5, -1.5, 1]
    assert (objects["ragged"].tolist(), objects["ragged"].dtype) == (NESTED, "float32")
    assert isinstance(objects["error"], ricci.FileError)
