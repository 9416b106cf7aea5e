"""Optimal transport between two clouds of points by Sinkhorn's iteration. The cost matrix is never stored."""

from typing import Any

import numpy as np
import ricci

COST = "cost[i,j] = sum[k]((x[i,k] - y[j,k])^2)"
step = ricci.formula(
    f"""{COST}
    f[i] = -blur * (logsumexp[j]((old[j] - cost[i,j]) / blur) - log(size(y, 0)))
    g[j] = -blur * (logsumexp[i]((f[i] - cost[i,j]) / blur) - log(size(x, 0)))""",
    outputs=("f", "g"),
)
destination = ricci.formula(f"{COST}; to[i,c] = mean[j](exp((f[i] + g[j] - cost[i,j]) / blur) * y[j,c])")


def transport(x: Any, y: Any, blur: float = 0.05, steps: int = 100) -> Any:
    """Where each point of x goes, on average."""
    f, g = None, np.zeros(len(y), y.dtype)
    for _ in range(steps):
        f, g = step(x=x, y=y, old=g, blur=blur)
    return destination(x=x, y=y, f=f, g=g, blur=blur)


if __name__ == "__main__":
    x, y = np.random.default_rng(0).random((2, 3000, 2), dtype=np.float32)
    print("mean move:", (transport(x, y + np.array([1, 0], np.float32)) - x).mean(0).round(2))
