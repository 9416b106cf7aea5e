"""Products under a condition leave out their terms whole, whatever those hold, and pass on all others."""

import numpy as np
import pytest
import ricci
import torch
import torch.nn.functional as F
from support import assert_close, assert_like_pytorch, explain_for_a_gpu, interpreted

ROWS, COLUMNS, DEPTH = 190, 173, 230
I, J, K = np.ix_(range(ROWS), range(COLUMNS), range(DEPTH))  # noqa: E741
CONDITIONS = {
    "m[i,k] > 0": lambda m, n: m[:, None] > 0,
    "n[j,k] > 0": lambda m, n: n > 0,
    "m[0,k] > 0": lambda m, n: m[0] > 0,
    "m[i,k] > 0 && n[j,k] > -1 && k != 5": lambda m, n: (m[:, None] > 0) & (n > -1) & (K != 5),
    "j <= k && k <= i": lambda m, n: (J <= K) & (K <= I),
    "k != i": lambda m, n: K != I,
}


def operands(rng, dtype, strange):
    a, b, m, n = (rng.normal(size=(rows, DEPTH)).astype(dtype) for rows in [ROWS, COLUMNS] * 2)
    for x in a, b:
        x[rng.random(x.shape) < 0.2] = rng.choice([0.0, -0.0])
        x.flat[rng.choice(x.size, strange)] = rng.choice([np.nan, np.inf, -np.inf], strange)
    return {"a": a, "b": b, "m": m, "n": n}


def text_of(condition):
    return f"inputs a, b, m, n; y[i,j] = sum[k if {condition}](a[i,k] * b[j,k]) + 0 * m[i,0] * n[j,0]"


@pytest.mark.parametrize("dtype, strange", [("float32", 0), ("float32", 40), ("float64", 40)])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_against_numpy(compiled, rng, condition, strange, dtype):
    inputs = operands(rng, dtype, strange)
    with np.errstate(invalid="ignore"):
        products = inputs["a"][:, None].astype(float) * inputs["b"]
        terms = np.where(CONDITIONS[condition](inputs["m"], inputs["n"]), products, 0)
        assert_close(compiled(text_of(condition), **inputs), terms.sum(2), 1e-5, abs(terms).sum(2))


@pytest.mark.parametrize("condition", CONDITIONS)
def test_tensor_cores_take_them(rng, condition):
    plan = explain_for_a_gpu(ricci.formula(text_of(condition)), **operands(rng, "float32", 0))
    assert "pair tile on tensor cores" in plan


@pytest.mark.parametrize("condition", ["m[h,j] > 0", "m[h,j] > m[h,i] - 1"])
def test_attention_ignores_what_its_masked_keys_hold(compiled, rng, condition):
    q, k, v = rng.normal(size=(3, 4, 384, 32)).astype("float32")
    m = rng.normal(size=(4, 384)).astype("float32")
    m[:, ::50] = -9
    m[:, 1] = 9
    k[:, 50], v[:, 100], v[:, 150], v[0, 1, 3] = np.nan, np.nan, np.inf, np.nan
    score, text = "sum[e](q[h,i,e] * k[h,j,e]) / 8", "y[h,i,d] = sum[j if {}](softmax[j]({}) * v[h,j,d])"
    inputs = {"q": q, "k": k, "v": v, "m": m}
    # The interpreter would compute a score that has no name again for each d.
    want = interpreted(f"s[h,i,j] = {score}; {text.format(condition, 's[h,i,j]')}")(**inputs)
    assert_close(compiled(text.format(condition, score), **inputs), want, 1e-5, 1)


def test_counts_of_two_conditions_are_exact(compiled, rng):
    x = rng.normal(size=(5003, 130)).astype("float32")
    got = compiled("y[a,b] = sum[t](x[t,a] > -2 && x[t,b] < 2)", x=x)
    np.testing.assert_array_equal(got, (x > -2).T.astype(int) @ (x < 2))


def test_the_paths_through_a_leaky_score_make_one_product(compiled):
    text = "y[i,d] = sum[j if (i + j) % 3 > 0](softmax[j](max(a[i] + c[j], 0.2 * (a[i] + c[j]))) * x[j,d])"
    torch.manual_seed(0)
    inputs = {"a": torch.randn(1301), "c": torch.randn(1400), "x": torch.randn(1400, 64)}
    is_left_out = (torch.arange(1301)[:, None] + torch.arange(1400)) % 3 == 0

    def plain(a, c, x):
        return F.leaky_relu(a[:, None] + c, 0.2).masked_fill(is_left_out, -torch.inf).softmax(1) @ x

    assert_like_pytorch(compiled, text, plain, **inputs)
    plan = explain_for_a_gpu(ricci.formula(text).vjp("a", "c"), **inputs, grad_y=torch.ones(1301, 64))
    assert "pair tile of" not in plan
