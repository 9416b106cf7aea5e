"""Nearest points through a tree, and lists of neighbours, against all pairs in NumPy."""

import numpy as np
import pytest
import ricci
import torch
from derivatives import assert_same_to_second_order
from scipy.spatial import cKDTree
from support import assert_close

GAP = "(x[i,k] - y[j,k])"
ROWS, POINTS = 520, 2083


def searched(text, **inputs):
    formula = ricci.formula(text)
    inputs = {name: inputs[name] for name in formula.inputs}
    assert "found through a tree" in formula.explain(**inputs)
    return formula(**inputs)


def lattices(rng, width, rows=ROWS, points=POINTS):
    """Sets whose distances are exact, and often equal."""
    for kind in ("plain", "offset", "clusters", "line", "one place", "not finite"):
        sets = [rng.integers(-40, 40, (count, width)) / 8 for count in (rows, points)]
        for own in sets:
            own += {"offset": 2**20, "clusters": 256 * rng.integers(-1, 2, own.shape)}.get(kind, 0)
            own[:, : {"line": -1, "one place": width}.get(kind, 0)] = 1
            if kind == "not finite":
                own[rng.choice(len(own), 3, replace=False), -1] = np.inf, -np.inf, np.nan
        yield sets


def wrapped(gaps, side):
    return gaps - side * np.round(gaps / side)


KEYS = {
    f"sum[k](w[k] * {GAP} * {GAP})": lambda d, w: (w * d * d).sum(2),
    f"ifelse(j != i, max[k](abs({GAP} * w[k])) - 3, inf)": lambda d, w: np.where(
        np.eye(ROWS, POINTS), np.inf, abs(d * w).max(2) - 3
    ),
    f"sum[k](abs({GAP} - 4 * round({GAP} / 4))) / w[0]": lambda d, w: abs(wrapped(d, 4)).sum(2) / w[0],
}


@pytest.mark.parametrize("key", KEYS)
@np.errstate(invalid="ignore")
def test_keys_ties_and_hard_points(rng, key):
    text = f"""near[i,r] = argsmallest[j]({key}, r) where r < 5
        least[i] = min[j]({key}); first[i] = argmin[j]({key})"""
    for (x, y), w in zip(lattices(rng, 2), [[1, 2], [2, 1], [1, 0], [-1, 2], [1, 1], [4, 1]], strict=True):
        keys = KEYS[key](x[:, None] - y, np.array(w))
        near, least, first = searched(text, x=x, y=y, w=np.array(w, float))
        np.testing.assert_array_equal(near, np.argsort(keys, 1, kind="stable")[:, :5])
        np.testing.assert_array_equal(least, keys.min(1))
        np.testing.assert_array_equal(first, keys.argmin(1))


def test_batches_and_derivatives(rng):
    x, y = (torch.tensor(rng.normal(size=(2, count, 3)), requires_grad=True) for count in (ROWS, POINTS))
    text = "q[s,i,j] = sum[k]((x[s,i,k] - y[s,j,k])^2); d[s,i,r] = smallest[j](sqrt(q[s,i,j]), r) where r < 40"
    got = searched(text, x=x, y=y)
    assert "grad_q" not in str(ricci.formula(text).vjp("x", "y"))
    near = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist").topk(40, largest=False).indices
    want = (x[:, :, None] - y[torch.arange(2)[:, None, None], near]).norm(dim=3)
    assert_same_to_second_order(got, want, (x, y))


@pytest.mark.parametrize(("rows", "arguments"), [(250_000, {}), (600, {"metric": "minkowski", "p": 1})])
def test_knn_also_in_slabs(rng, rows, arguments):
    x, y = rng.random((rows, 3), "float32"), rng.random((20_000, 3), "float32")
    distances, numbers = ricci.knn(x, y, 10, **arguments)
    some = slice(None, None, rows // 600)
    want = cKDTree(y).query(x[some], 10, p=arguments.get("p", 2))
    assert_close(distances[some], want[0], 1e-5)
    assert np.mean(numbers[some] == want[1]) > 0.999


@pytest.mark.parametrize("width", [0, 1, 3, 6])
@np.errstate(invalid="ignore")
def test_lists_of_neighbours(rng, width):
    for x, y in lattices(rng, width, 70, 333) if width else [(np.zeros((2, 0)), np.zeros((3, 0)))]:
        sides = np.resize([4, 0, 0.5, np.inf, 2], width)
        for radius, box in [(0, None), (0.625 * width, None), (1.25, 4), (width, sides), (1e9, None)]:
            gaps, side = x[:, None] - y, np.broadcast_to(0 if box is None else box, width)
            gaps = np.where((side > 0) & (side < np.inf), wrapped(gaps, np.maximum(side, 0.1)), gaps)
            want = [np.flatnonzero(row).tolist() for row in (gaps**2).sum(2) <= radius**2]
            assert [row.tolist() for row in ricci.neighbors(x, y, radius, box)] == want


def test_neighbours_of_tensors_lists_and_nothing(rng):
    x = torch.rand(3, 500, requires_grad=True).T
    found = ricci.neighbors(x, x, 0.2, box=torch.ones(3))
    want = cKDTree(x.detach(), boxsize=1).query_ball_point(x.detach(), 0.2)
    assert found.packed.dtype == torch.int64 and [row.tolist() for row in found] == list(want)
    assert [row.tolist() for row in ricci.neighbors([[0], [5]], [[1], [0], [3]], 1)] == [[0, 1], []]
    assert [len(row) for row in ricci.neighbors(np.zeros((2, 3)), np.zeros((0, 3)), 1)] == [0, 0]
    assert len(ricci.neighbors(np.zeros((0, 3)), np.zeros((2, 3)), 1)) == 0


def test_neighbours_on_a_gpu(gpu):
    x = torch.rand(500, 3)
    found = ricci.neighbors(x.to(gpu), x.to(gpu), 0.2, box=1)
    assert found.packed.is_cuda and torch.equal(found.packed.cpu(), ricci.neighbors(x, x, 0.2, box=1).packed)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"radius": -1}, "radius is -1"),
        ({"radius": np.nan}, "radius is nan"),
        ({"radius": np.ones(2)}, "radius must be one number"),
        ({"box": [1, 2]}, "each of the 3 columns"),
        ({"box": -2}, "side of the box is -2"),
        ({"x": np.ones(3)}, "'x' must have 2 axes"),
        ({"y": np.ones((2, 2))}, "have 3 coordinates, but those of 'y' 2"),
    ],
)
def test_bad_requests_for_neighbours(changes, message):
    with pytest.raises(ricci.Error, match=message):
        ricci.neighbors(**{"x": np.ones((2, 3)), "y": np.ones((2, 3)), "radius": 1} | changes)


def test_both_gradients_of_a_chamfer_distance_share_their_searches(rng):
    x, y = rng.random((2, 2100, 3)), rng.random((2, 2100, 3))
    text = (
        "D[b,i,j] = sum[k]((x[b,i,k] - y[b,j,k])^2); "
        "c = sum[b,i](min[j](D[b,i,j])) + sum[b,j](min[i](D[b,i,j]))"
    )
    gradient = ricci.formula(text).grad("x", "y")
    assert gradient.explain(x, y).count("found through a tree") == 2
    want = np.zeros((2, *x.shape))
    for b in range(2):
        for side, (own, other) in enumerate([(x[b], y[b]), (y[b], x[b])]):
            near = ((own[:, None] - other) ** 2).sum(-1).argmin(1)
            want[side, b] += 2 * (own - other[near])
            np.add.at(want[1 - side, b], near, 2 * (other[near] - own))
    assert_close(np.stack(gradient(x, y)), want, 1e-13)
