"""Kernels that take the rows of a matrix in a relay, against NumPy."""

import numpy as np
import pytest
import ricci
from scipy.special import expit, softmax

LOGISTIC = ricci.formula("loss = sum[i](softplus(-y[i] * sum[k](X[i,k] * w[k])))")
SCORES = "s[i] = sum[k](X[i,k] * w[k])\n"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_of_a_linear_model(rng, dtype):
    X, y = rng.standard_normal((8100, 200)).astype(dtype), rng.choice([-1, 1], 8100).astype(dtype)
    p = ricci.Params(w=rng.normal(0, 0.1, 200), dtype=dtype)
    assert "relay" in LOGISTIC.grad("w").explain(p, X=X, y=y)
    # The last run of rows is whole, has one row, or ends inside a vector.
    for rows in 8000, 8001, 8043:
        margins = y[:rows] * (X[:rows].astype(float) @ p["w"])
        value, gradient = LOGISTIC.value_and_grad(p, X=X[:rows], y=y[:rows])
        close = 300 * float(np.finfo(dtype).eps)
        assert value == pytest.approx(np.logaddexp(0, -margins).sum(), rel=close)
        np.testing.assert_allclose(gradient.flat, -(y[:rows] * expit(-margins)) @ X[:rows], atol=500 * close)
    alone = LOGISTIC.options(threads=1).value_and_grad(p, X=X[:rows], y=y[:rows])
    assert alone[0] == value and (alone[1].flat == gradient.flat).all()


@pytest.mark.parametrize(
    ("weights", "by_numpy"),
    [
        ("c[i] = tanh(s[size(X, 0) - 1 - i]) where i < size(X, 0)", lambda s: np.tanh(s[::-1])),
        ("c[i] = exp(s[i] - logsumexp[j](s[j]))", softmax),
    ],
    ids=["another row", "all rows"],
)
def test_a_row_that_needs_other_rows_waits_for_them(rng, weights, by_numpy):
    X, w = rng.standard_normal((8001, 200)), rng.normal(0, 0.1, 200)
    formula = ricci.formula(f"{SCORES}{weights}\ng[k] = sum[i](c[i] * X[i,k])", ("g", "s"))
    assert "relay" not in formula.explain(X, w).split("source:")[0]
    np.testing.assert_allclose(formula(X, w).g, by_numpy(X @ w) @ X, atol=1e-10)


def test_kernels_that_only_share_their_matrix(rng):
    X, w = rng.random((9001, 203)), rng.random(9001)
    formula = ricci.formula("inputs X, w; s[i] = sum[k](X[i,k]^2); t[k] = sum[i](X[i,k] * w[i])")
    assert "relay" in formula.explain(X, w).split("source:")[0]
    for got, want in zip(formula(X, w), ((X**2).sum(1), w @ X), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-13)
