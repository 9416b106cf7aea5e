"""k-means: one formula assigns each point and moves the centres."""

from typing import Any

import numpy as np
import ricci

step = ricci.formula(
    """label[i] = argmin[c](sum[k]((x[i,k] - old[c,k])^2))
    count[c] = 0 where c < size(old, 0); count[label[i]] += 1
    total[c,k] = 0 * old[c,k]; total[label[i],k] += x[i,k]
    centres[c,k] = ifelse(count[c] > 0, total[c,k] / count[c], old[c,k])""",
    outputs=("centres", "label"),
)


def kmeans(x: Any, centres: Any, steps: int = 20) -> tuple[Any, Any]:
    label = None
    for _ in range(steps):
        centres, label = step(x=x, old=centres)
    return centres, label


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(size=(90_000, 2)) + np.tile([[0, 0], [8, 0], [0, 8]], (30_000, 1))
    print(kmeans(x, x[:3])[0].round(1))
