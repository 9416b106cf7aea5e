"""Pairs of points at the sizes from which a GPU takes other paths, against differences in float64."""

import numpy as np
import pytest
import ricci
import torch
from support import DISTANCES, HARD, assert_close, explain_for_a_gpu, hard_points

BATCHED_SUM = "v[b,i] = sum[j](w[b,j] / (1 + sum[k]((x[b,i,k] - y[b,j,k])^2) / 100))"


def exact_distances(a, b):
    return torch.cdist(a.double(), b.double(), compute_mode="donot_use_mm_for_euclid_dist")


def test_the_sizes_below_reach_their_paths():
    def plan(formula, **shapes):
        inputs = {name: np.empty(shape, "float32") for name, shape in shapes.items()}
        return explain_for_a_gpu(ricci.formula(formula), **inputs).split("source:")[0]

    assert "from lengths and directions" in plan(DISTANCES, a=(3300, 100), b=(3333, 100))
    batched = plan(BATCHED_SUM, x=(2, 3000, 50), y=(2, 3030, 50), w=(2, 3030))
    assert "sweep on tensor cores" in batched and "for b < 2" in batched


@pytest.mark.parametrize("kind", HARD)
def test_distances_whose_blocks_differ(gpu, rng, kind):
    a, b = (torch.tensor(hard_points(rng, kind, rows, 100), device=gpu) for rows in (3300, 3333))
    # Only some blocks have these.
    b[500:520], b[3000:3200], a[77, 5] = (
        a[1000:1020],
        a[2000] * (1 + 1e-2 * torch.randn_like(b[:200])),
        torch.nan,
    )
    got, want = ricci.formula(DISTANCES)(a, b), exact_distances(a, b)
    assert_close(got.cpu().numpy(), want.cpu().numpy(), 1e-5)


@pytest.mark.parametrize(
    "shape", [(130, 17_001, 300), (17_001, 130, 257), (1500, 1501, 8300), (4700, 4800, 25)], ids=str
)
def test_distances_of_any_shape_keep_their_digits(gpu, shape):
    """The points lie far from 0, and a few of them close together."""
    torch.manual_seed(0)
    a, b = (100 + torch.randn(count, shape[2], device=gpu) for count in shape[:2])
    b[:50], b[50:100] = a[-50:], a[:50] + 1e-3
    torch.testing.assert_close(
        ricci.formula(DISTANCES)(a, b).double(), exact_distances(a, b), rtol=2e-6, atol=0
    )


def loose_clusters(kind, count, width, device):
    """The clusters range from tight to wide, so that some pairs lie at any limit of a quicker form."""
    group = torch.randint(400, (count,), device=device)
    centres = torch.randn(400, width, device=device)
    spread = torch.logspace(-1.5, 0, 400, device=device)[group, None]
    noise = torch.randn(count, width, device=device)
    if kind == "binary":
        return ((centres[group] + spread * noise) > 0).float()
    if kind == "steps":  # whose elements are all rounded the same way
        return (centres[group] + spread * noise)[:, torch.arange(width) * 6 // width]
    if kind == "rays":
        return centres[group] * (1 + spread * noise[:, :1])
    return centres[group] + spread * noise


@pytest.mark.parametrize("width", [24, 50, 128, 200, 1000])
@pytest.mark.parametrize("kind", ["round", "binary", "steps", "rays"])
def test_distances_within_loose_clusters_keep_their_digits(gpu, kind, width):
    torch.manual_seed(0)
    a, b = loose_clusters(kind, 9700, width, gpu).split([4800, 4900])
    want = exact_distances(a, b) ** 2
    squares = "sum[k]((a[i,k] - b[j,k])^2)"
    every, least = ricci.formula(f"d[i,j] = {squares}")(a, b), ricci.formula(f"d[i] = min[j]({squares})")(a, b)
    torch.testing.assert_close(every.double(), want, rtol=1e-5, atol=0)
    torch.testing.assert_close(least.double(), want.amin(1), rtol=1e-5, atol=0)


@pytest.mark.parametrize("width", [11, 16, 50, 150])
@pytest.mark.parametrize("spread", [0, 3, 3000])
def test_batches_of_kernel_sums_and_their_gradients(gpu, spread, width):
    torch.manual_seed(0)
    centres = spread * torch.randn(8, width, device=gpu)
    x, y = (centres[torch.randint(8, (2, n))] + torch.randn(2, n, width, device=gpu) for n in (3000, 3030))
    x[..., 3] = y[..., 3] = 7
    y[:, :100] = x[:, :100]
    w, seed = torch.rand(2, 3030, device=gpu), torch.rand(2, 3000, device=gpu)
    v = ricci.formula(BATCHED_SUM)(x=x.requires_grad_(), y=y.requires_grad_(), w=w)
    grad_x, grad_y = torch.autograd.grad(v, (x, y), seed)
    x, y = x.detach().double(), y.detach().double()
    shares = 1 / (1 + exact_distances(x, y) ** 2 / 100)
    assert ((v - (shares * w[:, None]).sum(2)).abs() <= 1e-5 * v).all()
    slopes = -seed[..., None] * w[:, None] * shares**2 / 50
    for k in 0, 3, width - 1:
        terms = slopes * (x[:, :, None, k] - y[:, None, :, k])
        assert ((grad_x[..., k] - terms.sum(2)).abs() <= 1e-5 * terms.abs().sum(2)).all()
        assert ((grad_y[..., k] + terms.sum(1)).abs() <= 1e-5 * terms.abs().sum(1)).all()


@pytest.mark.parametrize("spread", [0, 30])
@pytest.mark.parametrize("batch", [(1, 3), (5, 2), (70, 1)])
def test_sweeps_with_two_batch_axes_of_which_the_columns_have_one(gpu, batch, spread):
    torch.manual_seed(0)
    centres = spread * torch.randn(4, 33, device=gpu)
    x, y = (
        centres[torch.randint(4, shape)] + torch.randn(*shape, 33, device=gpu)
        for shape in [(401, *batch), (batch[1], 517)]
    )
    w = torch.rand(517, 70, device=gpu)
    text = "v[a,i,b,c] = sum[j](w[j,c] / (1 + sum[k]((x[i,a,b,k] - y[b,j,k])^2)))"
    formula = ricci.formula(text).options(workspace_limit=2**30)
    assert "sweep on tensor cores" in formula.explain(x=x, y=y, w=w)
    want = (1 / (1 + exact_distances(x.permute(1, 2, 0, 3), y) ** 2) @ w.double()).transpose(1, 2)
    assert ((formula(x=x, y=y, w=w) - want).abs() <= 1e-5 * want).all()


@pytest.mark.parametrize("largest", [1e-20, 3, 6e4, 1e9])
def test_sines_and_cosines_in_sums_keep_their_digits(compiled, rng, largest):
    x = rng.uniform(-largest, largest, (3000, 1)).astype("float32")
    x[:100] = np.pi / 2 * rng.integers(-40, 40, (100, 1))
    x[100:104, 0] = 2**16, 2**18, -(2**18), 2**18 - 1 / 32
    ones = np.ones(100, "float32")
    sines, cosines = compiled(
        "s[i] = sum[j](sin(x[i] * u[j])); c[i] = sum[j](cos(x[i] * u[j]))", x=x[:, 0], u=ones
    )
    assert_close(sines, 100 * np.sin(x[:, 0].astype(float)), 1e-5)
    assert_close(cosines, 100 * np.cos(x[:, 0].astype(float)), 1e-5)


def test_long_reducers_of_different_ranges_are_each_split(compiled, rng):
    a, b = rng.random(300_000, "float32"), rng.random((1000, 200), "float32")
    formula = compiled.formula("y = max[i](a[i]) * sum[j,k](b[j,k])")
    assert formula.explain(a, b).split("source:")[0].count("for part <") >= 2
    assert formula(a, b) == pytest.approx(a.max() * b.sum(dtype=float), rel=1e-5)


def test_a_long_reducer_may_bound_another(compiled, rng):
    x = rng.normal(size=(3, 20000))
    got = compiled("y[i] = sum[k < sum[j](x[i,j] > 3)](sin(k))", x=x)
    assert_close(got, [np.sin(np.arange(count)).sum() for count in (x > 3).sum(1)], 1e-12, 1)
