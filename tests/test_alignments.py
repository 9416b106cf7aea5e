"""The library's ctc, crf and dtw, against PyTorch and against lists of all paths."""

import itertools

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, packed

# The last three cannot be aligned: a repeat needs a blank between, and each label a frame.
FRAMES = [30, 90, 4, 0, 3, 2, 1, 0]
LABELS = [[1, 2, 2, 4, 1], [3, 1, 4, 4] * 10, [], [], [2, 2], [2, 2], [1, 3], [1]]


def ragged(rows, dtype):
    return ricci.Ragged(np.concatenate(rows).astype(dtype), np.cumsum([0, *map(len, rows)]))


def pytorch_ctc(scores):
    """The loss of each row, and the gradient of the finite ones with respect to the scores."""
    scores = torch.tensor(scores, dtype=torch.float64, requires_grad=True)
    frames = torch.nn.utils.rnn.pad_sequence(scores.log_softmax(1).split(FRAMES))
    arguments = frames, torch.tensor(ragged(LABELS, "int64").values), FRAMES, list(map(len, LABELS))
    torch.nn.functional.ctc_loss(*arguments, reduction="sum", zero_infinity=True).backward()
    return torch.nn.functional.ctc_loss(*arguments, reduction="none").detach().numpy(), scores.grad


def test_ctc_equals_pytorch(backend, rng):
    base, dtype, tolerance = (1, "float64", 1e-12) if backend.name == "reference" else (0, "float32", 1e-5)
    z = ricci.Ragged(rng.normal(size=(sum(FRAMES), 5)).astype(dtype), np.cumsum([0, *FRAMES]))
    y = ragged([np.array(row) + base for row in LABELS], "int64")
    formula = backend.formula(
        "use ctc; x[s,t,c] = z[s,t,c] - logsumexp[d](z[s,t,d]); loss = ctc(x, y)", base=base
    )
    losses, slopes = pytorch_ctc(z.values)
    assert np.isinf(losses).tolist() == [False] * 5 + [True] * 3
    assert_close(formula(z=z, y=y), losses, tolerance, 1 + losses)
    assert_close(formula.vjp("z")(z=z, y=y, grad_loss=np.ones(8, dtype)).values, slopes, 10 * tolerance, 1)


def test_ctc_of_padded_arrays(backend, rng):
    x, lengths = torch.tensor(rng.normal(size=(3, 9, 4))).log_softmax(2), np.array([9, 5, 7])
    y, counts = np.array([[1, 2, 3], [3, 3, -1], [-1, -1, -1]]), np.array([3, 2, 0])
    text = """use ctc
        frames[s,t,c] = x[s,t,c] where t < lengths[s]
        labels[s,k] = y[s,k] where k < counts[s]
        loss = ctc(frames, labels)"""
    want = torch.nn.functional.ctc_loss(
        x.transpose(0, 1), *map(torch.tensor, (y.clip(0), lengths, counts)), reduction="none"
    )
    assert_close(backend(text, x=x.numpy(), y=y, lengths=lengths, counts=counts), want, 1e-12)


def test_ctc_refuses_a_label_without_a_class(backend):
    with pytest.raises(ricci.Error, match="out of bounds"):
        backend("use ctc; loss = ctc(x, y)", x=np.zeros((1, 4, 3)), y=np.array([[1, 3]]))


def test_crf_equals_the_sum_over_all_paths(backend, rng):
    base = int(backend.name == "reference")
    tags = [[0, 2, 1, 1], [], [2], [1, 0]]  # the last makes a forbidden move
    x, moves = ragged([rng.normal(size=(len(row), 3)) for row in tags], float), rng.normal(size=(3, 3))
    moves[1, 0] = -np.inf
    variables = [torch.tensor(values, requires_grad=True) for values in (x.values, moves)]
    losses, decoded = [], []
    for row, own in zip(variables[0].split(list(map(len, tags))), tags, strict=True):
        paths = list(itertools.product(range(3), repeat=len(row)))
        steps = torch.tensor(paths, dtype=torch.int64)
        scores = row[torch.arange(len(row)), steps].sum(1) + variables[1][steps[:, :-1], steps[:, 1:]].sum(1)
        losses.append(scores.logsumexp(0) - scores[paths.index(tuple(own))])
        decoded += paths[scores.argmax()]
    inputs = {"x": x, "A": moves, "y": ragged([np.array(row) + base for row in tags], "int64")}
    loss, best = backend.formula("use crf; loss = crf(x, A, y); best = crf_decode(x, A)", base=base)(**inputs)
    assert_close(loss, torch.stack(losses).detach(), 1e-12, 1)
    assert (best.values - base).tolist() == decoded
    gradient = backend.formula("use crf; loss = crf(x, A, y)", base=base).vjp("x", "A")
    wanted = torch.autograd.grad(sum(losses[:3]), variables)
    for got, want in zip(gradient(**inputs, grad_loss=np.ones(4)), wanted, strict=True):
        assert_close(packed(got), want, 1e-12, 1)


def warp(a, b, gamma):
    cells = {(-1, -1): torch.zeros((), dtype=a.dtype)}
    for i, j in np.ndindex(len(a), len(b)):
        earlier = torch.stack([cells[at] for at in ((i - 1, j - 1), (i - 1, j), (i, j - 1)) if at in cells])
        least = earlier.min() if gamma is None else -gamma * (-earlier / gamma).logsumexp(0)
        cells[i, j] = ((a[i] - b[j]) ** 2).sum() + least
    return cells.get((len(a) - 1, len(b) - 1), torch.tensor(np.inf))


@pytest.mark.parametrize(
    ("soft", "sides"),
    [(True, ([7, 1, 34, 0, 3, 0], [4, 6, 29, 2, 0, 0])), (False, ([3, 0, 0], [4, 2, 0])), (False, None)],
    ids=["soft", "plain", "dense"],
)
def test_dtw_equals_a_loop(backend, rng, soft, sides):
    lengths = sides or ([9, 9], [5, 5])
    a, b = (ragged([rng.normal(size=(n, 2)) for n in side], float) for side in lengths)
    variables = [torch.tensor(values, requires_grad=True) for values in (a.values, b.values, np.array(0.7))]
    rows = zip(variables[0].split(lengths[0]), variables[1].split(lengths[1]), strict=True)
    want = torch.stack([warp(*pair, variables[2] if soft else None) for pair in rows])
    inputs = {"a": a, "b": b} if sides else {"a": np.stack(list(a)), "b": np.stack(list(b))}
    inputs |= {"gamma": 0.7} if soft else {}
    formula = backend.formula(f"use dtw; d = {'soft_' * soft}dtw({', '.join(inputs)})", base=int(soft))
    assert_close(formula(**inputs), want.detach(), 1e-12, 1)
    slopes = torch.autograd.grad(want[want.isfinite()].sum(), variables[: len(inputs)])
    for got, slope in zip(formula.vjp(*inputs)(**inputs, grad_d=np.ones(len(want))), slopes, strict=True):
        assert_close(packed(got).reshape(slope.shape), slope, 1e-11, 1)


def test_a_band_that_leaves_no_path(backend, rng):
    text = """use dtw
        banded[s,i,j] = ifelse(abs(i - j) <= width[s], c[s,i,j], inf)
        d = soft_dtw_of_costs(banded, 1)"""
    inputs = {"c": rng.random((2, 3, 5)), "width": np.array([1, 2])}
    assert np.isinf(backend(text, **inputs)).tolist() == [True, False]
    occupancy = backend.formula(text).vjp("c")(**inputs, grad_d=np.ones(2))
    assert not occupancy[0].any()
    assert_close(occupancy[1, [0, 2, 0], [0, 4, 3]], [1.0, 1, 0], 1e-12)
