"""Turns and shifts one cloud of points onto another, without knowing which points belong together."""

from typing import Any

import numpy as np
import ricci

MOVE = """
    use rotations
    R = rotation_matrix(turn)
    moved[i,k] = sum[l](R[0,k,l] * x[i,l]) + shift[k]
"""
move = ricci.formula(MOVE)
# Each point is drawn to those of the target within about `reach` of it. The pairs are never stored.
loss = ricci.formula(
    MOVE + "loss = -mean[i](logsumexp[j](-sum[k]((moved[i,k] - target[j,k])^2) / (2 * reach^2)))"
)
TURN, SHIFT = np.array([[0.3, -0.2, 0.6]]), np.array([0.8, -0.4, 0.3])


def scan_twice(count: int = 600) -> tuple[Any, Any]:
    """Two samples of a knot, of which the second has been moved."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2 * np.pi, (2, count))
    knot = [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), np.sin(3 * t)]
    first, second = rng.normal(np.stack(knot, -1) / 2, 0.02)
    return first, move(turn=TURN, x=second, shift=SHIFT)


def align(x: Any, target: Any) -> ricci.Params:
    """A long reach finds the rough place, and a short one the exact."""
    pose = ricci.Params(turn=np.zeros((1, 3)), shift=target.mean(0) - x.mean(0))
    for reach in (0.5, 0.15, 0.04):
        data = {"x": x, "target": target, "reach": reach}
        pose = ricci.minimize(loss, pose, data, method="lbfgs", gradient_tolerance=1e-4, errors=False).params
    return pose


if __name__ == "__main__":
    pose = align(*scan_twice())
    print("turn: ", pose["turn"][0].round(2), "truly", TURN[0])
    print("shift:", pose["shift"].round(2), "truly", SHIFT)
