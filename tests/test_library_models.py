"""The library's attention, layer norm, interpolation and rotations, against PyTorch, NumPy and SciPy."""

import numpy as np
import pytest
import ricci
import torch
from scipy.interpolate import CubicHermiteSpline, CubicSpline
from scipy.spatial.transform import Rotation
from torch.nn import functional

bases = pytest.mark.parametrize("base", [0, 1])
ATTENTIONS = (
    "use attention\na = attention(q, k, v); b = causal_attention(q, k, v); c = window_attention(q, k, v, 3)"
)
INTERPOLATIONS = """use interp
line = interp(x, grid, values); spline = cubic_interp(x, grid, values)
hermite = hermite_interp(x, grid, values, slopes)"""
ROTATIONS = """use rotations
inputs w, q, x
p = quaternion_of_axis_angle(w); back = axis_angle_of_quaternion(q); both = quaternion_product(p, q)
opposite = quaternion_conjugate(q); y = rotate(w, x); z = rotate_by_quaternion(q, x); R = rotation_matrix(w)
outputs p, back, both, opposite, y, z, R"""


def interpreted(text, base=0):
    return ricci.formula(text, base=base).options(backend="reference")


def attentions_by_torch(q, k, v):
    behind = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    masks = None, behind >= 0, (behind >= 0) & (behind < 3)
    return [functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2) for mask in masks]


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(list(ours), list(theirs))
    losses = (sum(y.sin().sum() for y in outputs) for outputs in (ours, theirs))
    torch.testing.assert_close(*(torch.autograd.grad(loss, inputs) for loss in losses))


def leaves(rng, *shapes):
    return [torch.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]


@bases
def test_attention(rng, base):
    inputs = leaves(rng, (2, 7, 3, 4), (2, 7, 3, 4), (2, 7, 3, 5))
    assert_same_with_gradients(interpreted(ATTENTIONS, base)(*inputs), attentions_by_torch(*inputs), inputs)


def test_compiled_attention_on_ragged_rows(compiled, rng):
    q, k, v = ([rng.standard_normal((n, 2, 8)) for n in (5, 1, 40)] for _ in range(3))
    found = compiled.formula("use attention\no = causal_attention(q, k, v)")(q, k, v)
    for s, row in enumerate(zip(q, k, v, strict=True)):
        expected = attentions_by_torch(*(torch.tensor(x[None]) for x in row))[1]
        np.testing.assert_allclose(found[s], expected[0], atol=1e-12)


@bases
def test_layernorm(rng, base):
    text = "use layernorm\ninputs x, xs, g, b\ny = layernorm(x, g, b); z = sequence_layernorm(xs, g, b)"
    x, xs, gain, bias = inputs = leaves(rng, (3, 6), (2, 4, 6), 6, 6)
    theirs = [functional.layer_norm(rows, (6,), gain, bias) for rows in (x, xs)]
    assert_same_with_gradients(interpreted(text, base)(*inputs), theirs, inputs)


def check_interpolations(formula, rng, count):
    grid, (values, slopes) = np.cumsum(10 ** rng.uniform(-2, 1, count)), rng.standard_normal((2, count))
    x = np.r_[grid, rng.uniform(grid[0] - 0.01, grid[-1] + 0.01, 50), np.nan]
    expected = [
        np.interp(x, grid, values),
        CubicSpline(grid, values, bc_type="natural")(x),
        CubicHermiteSpline(grid, values, slopes)(x),
    ]
    np.testing.assert_allclose(formula(x, grid, values, slopes), expected, atol=1e-9)


@bases
def test_interpolation_on_grids_of_each_size(rng, base):
    formula = interpreted(INTERPOLATIONS, base)
    for count in range(2, 36):
        check_interpolations(formula, rng, count)
    with pytest.raises(ricci.ArgumentError, match="disagree"):
        formula([0.5], [0.0, 1], [1.0, 2, 3], [0.0, 0])


def test_compiled_interpolation(compiled, rng):
    check_interpolations(compiled.formula(INTERPOLATIONS), rng, 1001)


def test_derivatives_of_interpolation(rng):
    x, values, slopes = leaves(rng, 6, 5, 5)
    grid = torch.tensor([-1.5, -0.4, 0.1, 0.3, 1.2], dtype=torch.float64, requires_grad=True)
    formula = interpreted(INTERPOLATIONS)
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(lambda *inputs: tuple(formula(*inputs)), (x, grid, values, slopes), fast_mode=True)


def rotation_vectors(rng):
    """From 0 to nearly half a turn, and on both sides of where the series end."""
    angles = np.r_[0, 1e-200, 1e-9, 1e-4, 0.19, 0.2, 0.999, 1.001, 2, 3.14]
    return Rotation.random(len(angles), rng).apply([1.0, 0, 0]) * angles[:, None]


def check_rotations(formula, rng):
    w = rotation_vectors(rng)
    turn, x = Rotation.from_rotvec(w), rng.standard_normal(w.shape)
    scale = rng.choice([-3, -1, 0.5], (len(w), 1))
    other = turn[::-1]
    found = formula(w, other.as_quat() * scale, x)
    expected = [
        turn.as_quat(),
        w[::-1],
        (turn * other).as_quat() * scale,
        other.as_quat() * scale * [-1, -1, -1, 1],
    ]
    for ours, theirs in zip(found, [*expected, turn.apply(x), other.apply(x), turn.as_matrix()], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-14)


@bases
def test_rotations(rng, base):
    check_rotations(interpreted(ROTATIONS, base), rng)


def test_compiled_rotations(compiled, rng):
    check_rotations(compiled.formula(ROTATIONS), rng)


def test_two_derivatives_of_rotations_also_at_zero(rng):
    w, (x,) = torch.tensor(rotation_vectors(rng), requires_grad=True), leaves(rng, (10, 3))
    skew = torch.linalg.cross(torch.eye(3, dtype=w.dtype)[None], w[:, None])
    text = (
        "use rotations\ny = rotate(w, x); q = quaternion_of_axis_angle(w); same = axis_angle_of_quaternion(q)"
    )
    theirs = (torch.linalg.matrix_exp(skew) @ x[..., None])[..., 0], w
    slopes = [
        torch.autograd.grad((y.sin() + same.cos() * x).sum(), w, create_graph=True)
        for y, same in (interpreted(text)(w, x), theirs)
    ]
    assert_same_with_gradients(*slopes, (w, x))
