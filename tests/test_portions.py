"""Networks whose layers do not fit the workspace, with their gradients, against float64 PyTorch."""

import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_tensors_close

FIRST = "sum[c,u,v](a[o,c,u,v] * x[n,c,i+u,j+v]) / 5"
SECOND = "sum[o,u,v](b[p,o,u,v] * h[n,o,i+u,j+v]) / 12"
IMAGES = {"a": (16, 2, 3, 3), "b": (16, 16, 3, 3), "x": (23, 2, 30, 30)}


def second_layer(h, b):
    return (F.conv2d(h, b) / 12).tanh()


def first_layer(x, a):
    return F.conv2d(x, a) / 5


def field(a, b, d):
    i, j = torch.arange(211)[:, None, None], torch.arange(90)[:, None]
    return ((i * a / 200 + j * d / 90).sin() @ b.T / 5).sin() @ d


NETWORKS = {
    "a result for each image": (
        f"h[n,o,i,j] = tanh({FIRST}); y[n,p] = mean[i,j](tanh({SECOND}))",
        lambda a, b, x: second_layer(first_layer(x, a).tanh(), b).mean((2, 3)),
        IMAGES,
    ),
    "a sum over the images, whose number counts": (
        f"h[n,o,i,j] = tanh({FIRST} + n / 20); y[p] = sqrt(mean[i,n,j](tanh({SECOND})^2))",
        lambda a, b, x: (
            second_layer((first_layer(x, a) + torch.arange(23.0).double().view(-1, 1, 1, 1) / 20).tanh(), b)
            .square()
            .mean((0, 2, 3))
            .sqrt()
        ),
        IMAGES,
    ),
    "a batch norm": (
        f"r[n,o,i,j] = {FIRST}; m[o] = mean[n,i,j](r[n,o,i,j]); s[o] = mean[n,i,j]((r[n,o,i,j] - m[o])^2)\n"
        f"h[n,o,i,j] = tanh((r[n,o,i,j] - m[o]) * rsqrt(s[o] + 1e-5)); y[n,p] = mean[i,j](tanh({SECOND}))",
        lambda a, b, x: second_layer(F.batch_norm(first_layer(x, a), None, None, training=True).tanh(), b).mean(
            (2, 3)
        ),
        IMAGES,
    ),
    "a softmax over the images": (
        f"h[n,o,i,j] = tanh({FIRST}); z[n,p] = mean[i,j](tanh({SECOND})); y[n,p] = softmax[n](z[n,p])",
        lambda a, b, x: second_layer(first_layer(x, a).tanh(), b).mean((2, 3)).softmax(0),
        IMAGES,
    ),
    "a field on a grid": (
        "h[i,j,u] = sin(i * a[u] / 200 + j * d[u] / 90) where i < 211, j < 90\n"
        "y[i,j] = sum[v](d[v] * sin(sum[u](h[i,j,u] * b[v,u]) / 5))",
        field,
        {"a": (40,), "b": (40, 40), "d": (40,)},
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_values_and_gradients(compiled, name):
    text, peer, shapes = NETWORKS[name]
    torch.manual_seed(0)
    inputs = {key: torch.randn(shape, dtype=torch.float64, requires_grad=True) for key, shape in shapes.items()}
    want = peer(**inputs)
    seed = torch.randn_like(want)
    formula = ricci.formula(text).options(workspace_limit=2_000_000)
    there = {key: x.detach().float().to(compiled.name) for key, x in inputs.items()}
    backward = formula.vjp(*shapes)
    there_back = there | {"grad_y": seed.float().to(compiled.name)}
    assert " portions, " in backward.explain(**there_back)
    assert backward.workspace_size(**there_back) <= 2_000_000
    wanted = want, *torch.autograd.grad(want, [*inputs.values()], seed)
    assert_tensors_close([formula(**there), *backward(**there_back)], wanted, 3e-5)


def test_rows_that_are_looked_up_and_added_back(compiled):
    text = f"x[n,c,i,j] = pool[at[n],c,i,j]; h[n,o,i,j] = tanh({FIRST}); y[n,p] = mean[i,j](tanh({SECOND}))"
    torch.manual_seed(0)
    a, b, pool = reals = [torch.randn(s, dtype=torch.float64, requires_grad=True) for s in IMAGES.values()]
    at = torch.randint(5, (37,))
    want = second_layer(first_layer(pool[at], a).tanh(), b).mean((2, 3))
    backward = ricci.formula(text).vjp("a", "b", "pool").options(workspace_limit=2_500_000)
    given = {"a": a.float(), "b": b.float(), "pool": pool.float(), "at": at, "grad_y": torch.ones(37, 16)}
    given = {key: x.detach().to(compiled.name) for key, x in given.items()}
    assert " portions, " in backward.explain(**given)
    assert_tensors_close(backward(**given), torch.autograd.grad(want.sum(), reals), 3e-5)
    given["at"][20] = 23
    with pytest.raises(ricci.BoundsError, match="23"):
        backward(**given)


def test_many_layers_that_fit_only_one_by_one(compiled):
    layers = "; ".join(f"h{k + 1}[n,u] = tanh(sum[c](h{k}[n,c] * w[{k},u,c]) / 5)" for k in range(12))
    torch.manual_seed(0)
    h0, w = torch.randn(700, 24, dtype=torch.float64), torch.randn(12, 24, 24, dtype=torch.float64)
    want = h0
    for matrix in w.requires_grad_():
        want = (want @ matrix.T / 5).tanh()
    backward = ricci.formula(f"{layers}; y = sum[n,u](h12[n,u])").grad("w").options(workspace_limit=1_000_000)
    given = {"h0": h0.to(compiled.name), "w": w.detach().to(compiled.name)}
    assert " portions, " in backward.explain(**given)
    assert_tensors_close([backward(**given)], torch.autograd.grad(want.sum(), w), 1e-12)


def test_a_sharp_soft_maximum_over_all_portions(compiled):
    text = (
        f"h[n,o,i,j] = tanh({FIRST}); z[n,p,i,j] = tanh({SECOND} / 4); y = logsumexp[n,p,i,j](1e4 * z[n,p,i,j])"
    )
    torch.manual_seed(0)
    inputs = {key: torch.randn(shape).double().requires_grad_() for key, shape in IMAGES.items()}
    z = second_layer(first_layer(inputs["x"], inputs["a"]).tanh(), inputs["b"] / 4)
    backward = ricci.formula(text).grad(*IMAGES).options(workspace_limit=2_000_000)
    given = {key: x.detach().float().to(compiled.name) for key, x in inputs.items()}
    assert " portions, " in backward.explain(**given)
    assert_tensors_close(
        backward(**given), torch.autograd.grad((1e4 * z).flatten().logsumexp(0), [*inputs.values()]), 3e-3
    )
