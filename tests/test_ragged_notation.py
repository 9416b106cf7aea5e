"""Ragged indices in each part of the notation, against PyTorch run on one row at a time."""

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, packed

SHORT = [3, 0, 1, 20, 2, 0]
SKEWED = [5, 0, 9000, *range(60), 7000]


def rows_of(rng, lengths, *shape, dtype="float64"):
    return ricci.Ragged(rng.normal(size=(sum(lengths), *shape)).astype(dtype), np.cumsum([0, *lengths]))


def padded(row, empty):
    return torch.cat([row, torch.full((1, *row.shape[1:]), empty, dtype=row.dtype)])


def attention(x, w):
    return torch.softmax(x @ x.T, 1) @ x * w


# Each has x[s,t,f] and w[f] as its inputs, and the result of one row.
FORMULAS = {
    "sum": ("y[s,f] = sum[t](x[s,t,f]^2) * w[f]", lambda x, w: (x**2).sum(0) * w),
    "centred": ("y[s,t,f] = (x[s,t,f] - mean[k](x[s,k,f])) * w[f]", lambda x, w: (x - x.mean(0)) * w),
    "max": ("y[s,f] = tanh(max[t](x[s,t,f] * w[f]))", lambda x, w: padded(x * w, -np.inf).max(0)[0].tanh()),
    "softmax": (
        "e[s,t] = sum[f](x[s,t,f] * w[f]); y[s,t] = exp(e[s,t] - logsumexp[k](e[s,k]))",
        lambda x, w: torch.softmax(x @ w, 0),
    ),
    "two indices": ("y[s] = sum[f,t](x[s,t,f] * w[f])", lambda x, w: (x * w).sum()),
    "shift": ("y[s,t,f] = (x[s,t+1,f] - x[s,t,f]) * w[f]", lambda x, w: (x[1:] - x[:-1]) * w),
    "sum of a shift": (
        "y[s] = sum[t,f]((x[s,t+1,f] - x[s,t,f])^2 * w[f])",
        lambda x, w: ((x[1:] - x[:-1]) ** 2 * w).sum(),
    ),
    "reversed": ("y[s,t,f] = x[s,end-t,f] * w[f]", lambda x, w: x.flip(0) * w),
    "position": (
        "y[s,t,f] = x[s,t,f] * w[f] * t / size(x[s],0)",
        lambda x, w: x * w * torch.arange(len(x))[:, None] / len(x),
    ),
    "size by axis": ("y[s,f] = sum[t](x[s,t,f]) * w[f] * size(x,1)", lambda x, w: x.sum(0) * w * len(x)),
    "stated": ("y[s,t,f] = x[s,t,f] * w[f] where t < min(2, size(x[s],0))", lambda x, w: x[:2] * w),
    "guarded end": ("y[s,f] = ifelse(size(x[s],0) > 0, x[s,end,f], 0) * w[f]", lambda x, w: x[-1:].sum(0) * w),
    "added into": (
        "y[s,t,f] = x[s,t,f]; y[s,t+1,f] += x[s,t,f] * w[f]",
        lambda x, w: x + torch.cat([0 * x[:1], x[:-1] * w]),
    ),
    "cumulative": (
        "y[s,t,f] = sum[k <= t](x[s,k,f]) * w[f] where t < size(x[s],0)",
        lambda x, w: x.cumsum(0) * w,
    ),
    "attention": (
        """a[s,t,u] = sum[f](x[s,t,f] * x[s,u,f]); l[s,t] = logsumexp[u](a[s,t,u])
        y[s,t,f] = sum[u](exp(a[s,t,u] - l[s,t]) * x[s,u,f]) * w[f]""",
        attention,
    ),
}


def check_against_torch(backend, rng, name, lengths):
    text, of_row = FORMULAS[name]
    x, w = rows_of(rng, lengths, 3), rng.normal(size=3)
    values, weights = (torch.tensor(part, requires_grad=True) for part in (x.values, w))
    rows = [of_row(row, weights) for row in values.split(lengths)]
    formula = backend.formula(text)
    y = formula(x=x, w=w)
    if isinstance(y, ricci.Ragged):
        assert list(np.diff(y.offsets)) == [len(row) for row in rows]
    want = torch.cat(rows) if isinstance(y, ricci.Ragged) else torch.stack(rows)
    assert_close(packed(y), want.detach(), 1e-11, 1 + want.detach().abs().numpy())
    seed = rng.normal(size=want.shape)
    expected = torch.autograd.grad(want, (values, weights), torch.tensor(seed))
    got = formula.vjp("x", "w")(x=x, w=w, grad_y=y.with_values(seed) if isinstance(y, ricci.Ragged) else seed)
    for found, gradient in zip(got, expected, strict=True):
        assert_close(packed(found), gradient, 1e-11, 1 + gradient.abs().max().item())


@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_gradients(backend, rng, name):
    check_against_torch(backend, rng, name, SHORT)


@pytest.mark.parametrize("name", ["sum", "centred", "max", "softmax", "two indices", "sum of a shift"])
def test_rows_that_hold_half_of_the_elements(compiled, rng, name):
    check_against_torch(compiled, rng, name, SKEWED)


def test_a_long_row_is_reduced_in_pieces(compiled, rng):
    x = rows_of(rng, SKEWED, dtype="float32")
    formula = compiled.formula("y[s] = argmax[t](x[s,t]); z[s] = mean[t](x[s,t])")
    y, z = formula(x)
    assert list(y) == [np.argmax(row) if len(row) else -1 for row in x.tolist()]
    assert_close(z, [np.mean(row, dtype=float) if len(row) else np.nan for row in x.tolist()], 1e-5, 1)
    assert "pieces" in formula.explain(x)


@pytest.mark.parametrize("lengths", [[], [0], [0, 0, 0]], ids=str)
@pytest.mark.parametrize("name", ["centred", "shift", "added into", "attention"])
def test_no_elements(backend, rng, name, lengths):
    y = backend(FORMULAS[name][0], x=rows_of(rng, lengths, 3), w=np.ones(3))
    assert (len(y), y.values.shape) == (len(lengths), (0, 3))


def test_a_mean_weighs_elements_not_rows(backend, rng):
    x = rows_of(rng, SHORT, 3)
    loss = backend.formula("loss = mean[s,t,f](x[s,t,f]^2)")
    assert_close(loss(x), np.mean(x.values**2))
    assert_close(loss.grad("x")(x).values, 2 * x.values / x.values.size)


def test_a_sparse_product(backend, rng):
    values, x = rows_of(rng, SHORT), rng.normal(size=7)
    columns = values.with_values(rng.integers(0, 7, sum(SHORT)))
    matrix = np.zeros((len(SHORT), 7))
    np.add.at(matrix, (np.repeat(range(len(SHORT)), SHORT), columns.values), values.values)
    product = backend.formula("y[i] = sum[t](val[i,t] * x[col[i,t]])")
    assert_close(product(values, x, columns), matrix @ x, 1e-12, 1)
    seed = rng.normal(size=len(SHORT))
    assert_close(product.vjp("x")(values, x, columns, seed), seed @ matrix, 1e-12, 1)


def test_two_levels(backend, rng):
    words = rows_of(rng, [2, 0, 5, 1, 3], 2)
    x = ricci.ragged([words.tolist()[:3], [], words.tolist()[3:]], levels=2)
    formula = backend.formula(
        "n[d,s] = sum[t,f](x[d,s,t,f]); y[d,s,t] = x[d,s,end-t,0] * d; m[d] = sum[s](n[d,s]^2)",
        outputs=("n", "y", "m"),
    )
    n, y, m = formula(x)
    sums = np.array([np.sum(word) for word in words.tolist()])
    assert_close(n.values, sums, 1e-12, 1)
    assert_close(m, [np.sum(sums[:3] ** 2), 0, np.sum(sums[3:] ** 2)])
    assert_close(y[2][1], 2 * words[4][::-1, 0])
    gradient = backend.formula("loss = sum[d,s](sum[t,f](x[d,s,t,f])^2)").grad("x")(x)
    assert_close(packed(gradient), np.repeat(2 * sums, [2, 0, 5, 1, 3])[:, None].repeat(2, 1), 1e-12, 1)


def test_pairs_of_rows_and_pairs_in_a_row(backend, rng):
    x = rows_of(rng, SHORT)
    rows = [np.array(row) for row in x.tolist()]
    kernel = backend("k[s,r] = sum[t,u](exp(-(x[s,t] - x[r,u])^2))", x=x)
    assert_close(kernel, [[np.exp(-(np.subtract.outer(a, b) ** 2)).sum() for b in rows] for a in rows])
    assert_close(
        packed(backend("p[s,t,u] = x[s,t] * x[s,u]", x=x)),
        np.concatenate([np.outer(a, a).ravel() for a in rows]),
    )


def test_lengths_from_data_and_from_an_index(backend, rng):
    x = rng.normal(size=(3, 4))
    cut = backend.formula("y[s,t] = x[s,t]^2 where t < len[s]")
    for lengths in ([2, 0, 4], [1, 3, 2]):
        mask = np.arange(4) < np.array(lengths)[:, None]
        y = cut(x, np.array(lengths))
        assert_close(y.values, x[mask] ** 2)
        assert_close(cut.vjp("x")(x, np.array(lengths), y.with_values(np.ones(mask.sum()))), 2 * x * mask)
    assert_close(backend("y[i,j] = x[i,j] where j <= i", x=x).values, x[np.tril_indices(3)])
    with pytest.raises(ricci.Error, match="out of bounds"):
        cut(x, np.array([5, 0, 0]))


def test_rows_of_one_length_go_with_a_dense_axis(backend, rng):
    x, w = rows_of(rng, [4, 4, 4]), rng.normal(size=4)
    assert_close(backend("y[s] = sum[t](x[s,t] * w[t])", x=x, w=w), x.values.reshape(3, 4) @ w)


def test_one_row_by_its_number_and_rows_by_a_table(backend, rng):
    third, chosen = backend.formula("y[t] = x[2,t] * x[2,end]"), backend.formula("y[i,t] = 2 * x[pick[i],t]")
    for lengths in ([1, 0, 4], [3, 5, 2]):
        x = rows_of(rng, lengths)
        assert_close(third(x), x[2] * x[2][-1])
        assert_close(chosen(x, np.array([2, 1, 2])).values, 2 * np.r_[x[2], x[1], x[2]])


def test_a_kernel_sum_at_each_element(compiled, rng):
    formula = compiled.formula("loss = sum[s,t,j](exp(-sum[k]((x[s,t,k] - z[j,k])^2)) * w[j])").grad("x", "z")
    z, w = rng.normal(size=(300, 3)), rng.normal(size=300)
    for lengths in ([200, 0, 321], [40, 500, 7]):
        x = rows_of(rng, lengths, 3)
        gaps = x.values[:, None] - z
        pulls = -2 * gaps * (np.exp(-(gaps**2).sum(2)) * w)[:, :, None]
        by_x, by_z = formula(x, z, w)
        assert_close(by_x.values, pulls.sum(1), 1e-11, 1)
        assert_close(by_z, -pulls.sum(0), 1e-11, 1)


def test_counting_from_one(backend, rng):
    x = rows_of(rng, [3, 1, 2])
    y, best = backend.formula(
        "y[s,t] = x[s,1] * t where t <= size(x[s],1); best[s] = argmax[t](x[s,t])", base=1
    )(x)
    assert_close(y.values, x.values[[0, 0, 0, 3, 4, 4]] * [1, 2, 3, 1, 1, 2])
    assert list(best) == [np.argmax(row) + 1 for row in x.tolist()]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("y[s] = x[s,1]", "row of 'x' has no such position"),
        ("y[s] = x[s,end]", "out of bounds"),
        ("y[s,t] = x[s,t] - x[s,t-1]", "out of bounds"),
        ("y[t] = sum[s](x[s,t])", "depends on 's'"),
        ("y[s] = sum[t](x[s,t] * w[t])", "where s = 1: axis 1 of 'x' has 0, but axis 0 of 'w' has 3"),
        ("y = size(x,1)", "name the row"),
        ("y[s] = x[s]", "ragged"),
    ],
)
def test_mistakes(backend, rng, text, words):
    formula = backend.formula(text)
    with pytest.raises(ricci.Error, match=words):
        formula(*(rows_of(rng, SHORT), np.ones(3))[: len(formula.inputs)])


@pytest.mark.parametrize("lengths", [[300, 0, 1, 170, 515], [40] * 9])
@pytest.mark.parametrize("keys", ["j <= i", "j"])
def test_attention_within_long_rows(compiled, rng, lengths, keys):
    score = "sum[d](q[s,i,h,d] * k[s,j,h,d]) / 6"
    formula = compiled.formula(
        f"z[s,i,h] = logsumexp[{keys}]({score}); o[s,i,h,e] = sum[{keys}](exp({score} - z[s,i,h]) * v[s,j,h,e])"
    )
    q, k, v, cotangent = (rows_of(rng, lengths, 2, 40, dtype="float32") for _ in range(4))
    exact = [torch.tensor(x.values.astype(float), requires_grad=True) for x in (q, k, v)]
    rows = zip(*(x.transpose(0, 1).split(lengths, 1) for x in exact), strict=True)
    attend = torch.nn.functional.scaled_dot_product_attention
    want = torch.cat([attend(*row, is_causal=keys != "j", scale=1 / 6) for row in rows], 1).transpose(0, 1)
    wanted = [want.detach(), *torch.autograd.grad(want, exact, torch.tensor(cotangent.values).double())]
    found = [formula(q, k, v), *formula.vjp("q", "k", "v")(q, k, v, cotangent)]
    for got, expected in zip(found, wanted, strict=True):
        assert_close(packed(got), expected, 3e-5, float(expected.abs().max()))
