"""Gaussian-process regression by conjugate gradients. The kernel matrix is never stored."""

from typing import Any

import numpy as np
import ricci

kernel_times = ricci.formula("use gaussian; y = gaussian_sum(a, b, scale, w)")


def predict(x: Any, y: Any, at: Any, scale: float, noise: float, tolerance: float = 1e-8) -> Any:
    """The posterior mean at the rows of `at`, given values y at the rows of x with noise of that variance."""
    weights, residual, direction = np.zeros_like(y), y, y
    for _ in range(len(y)):
        size = residual @ residual
        if size <= tolerance**2 * (y @ y):
            break
        product = kernel_times(x, x, scale, direction) + noise * direction
        length = size / (direction @ product)
        weights, residual = weights + length * direction, residual - length * product
        direction = residual + residual @ residual / size * direction
    return kernel_times(at, x, scale, weights)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x, at = rng.uniform(-3, 3, (5000, 1)), np.linspace(-2, 2, 5)[:, None]
    y = np.sin(x[:, 0]) + 0.1 * rng.normal(size=len(x))
    print("predicted:", predict(x, y, at, scale=1, noise=0.01).round(2))
    print("true:     ", np.sin(at[:, 0]).round(2))
