"""Bundle adjustment, from the formula alone: the solver finds the cameras and points in its reads.

Give it a problem file of "Bundle Adjustment in the Large", or nothing for a scene that it makes itself.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import ricci

residuals = ricci.formula(Path(__file__).with_suffix(".ricci").read_text())


def read_problem(path: Path) -> tuple[ricci.Params, dict[str, Any]]:
    numbers = np.array(path.read_text().split(), float)
    cameras, _, observations = numbers[:3].astype(int)
    table, values = np.split(numbers[3:], [4 * observations])
    table = table.reshape(-1, 4)
    data = {
        "camera": table[:, 0].astype(np.int32),
        "point": table[:, 1].astype(np.int32),
        "seen": table[:, 2:].copy(),
    }
    return ricci.Params(
        cameras=values[: 9 * cameras].reshape(-1, 9), points=values[9 * cameras :].reshape(-1, 3)
    ), data


def make_problem(
    cameras: int = 12, points: int = 300, noise: float = 0.5
) -> tuple[ricci.Params, dict[str, Any]]:
    """Each point is seen by five cameras, to within `noise` pixels."""
    rng = np.random.default_rng(0)
    typical, spread = [0, 0, 0, 0, 0, -10, 500, 0, 0], [0.3, 0.3, 0.3, 2, 2, 1, 20, 0.01, 0.001]
    scene = ricci.Params(cameras=rng.normal(typical, spread, (cameras, 9)), points=rng.normal(size=(points, 3)))
    data: dict[str, Any] = {
        "camera": rng.random((points, cameras)).argsort()[:, :5].ravel(),
        "point": np.arange(points).repeat(5),
    }
    data["seen"] = residuals(scene, **data, seen=rng.normal(0, noise, (5 * points, 2)))
    scene.flat *= rng.normal(1, 0.02, len(scene.flat))
    return scene, data


if __name__ == "__main__":
    start, data = read_problem(Path(sys.argv[1])) if len(sys.argv) > 1 else make_problem()
    result = ricci.fit(residuals, start, data, cost_tolerance=1e-6)
    print(
        f"cost {result.first_cost:.6g} to {result.cost:.6g} in {result.iterations} steps with {result.solver}"
    )
    print(result.reason)
