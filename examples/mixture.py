"""A mixture of three normal distributions by maximum likelihood, with standard errors."""

from typing import Any

import numpy as np
import ricci

DENSITY = """
    share[c] = softmax[c](logit[c])
    part[i,c] = log(share[c] / width[c]) - ((x[i] - centre[c]) / width[c])^2 / 2
    log_density[i] = logsumexp[c](part[i,c]) - log(2 * pi) / 2
"""
nll = ricci.formula(DENSITY + "nll = -sum[i](log_density[i])")
SHARES, CENTRES, WIDTHS = np.array([[0.5, 0.3, 0.2], [-1, 1.5, 4], [1, 0.4, 0.8]])


def draw(count: int = 5000) -> Any:
    rng = np.random.default_rng(0)
    component = rng.choice(3, count, p=SHARES)
    return rng.normal(CENTRES[component], WIDTHS[component])


def estimate(x: Any) -> ricci.MinimizeResult:
    start = dict(logit=np.zeros(3), centre=np.quantile(x, [0.2, 0.6, 0.9]), width=np.ones(3))
    # Only the differences of the logits matter, so equal bounds fix the first.
    bounds = {"logit": ([0, -np.inf, -np.inf], [0, np.inf, np.inf]), "width": (0.01, None)}
    return ricci.minimize(nll, start, data={"x": x}, bounds=bounds)


if __name__ == "__main__":
    result = estimate(draw())
    for centre, error, truth in zip(result.params["centre"], result.stderr["centre"], CENTRES, strict=True):
        print(f"centre {centre:6.3f} +- {error:.3f}, truly {truth}")
