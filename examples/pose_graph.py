"""A robot's map, from measurements of where one pose lies as seen from another.

No pose is pinned down, so the whole map may turn and shift. Give it a g2o file, in the
plane or in space, or nothing for a walk through a town that it makes itself.
"""

import lzma
import sys
from pathlib import Path
from typing import Any

import numpy as np
import ricci

PLANE = "R[n,a,b] = ifelse(a == b, cos(angle[n]), (a - b) * sin(angle[n])) where a < 2, b < 2"
SPACE = """
u[n,k] = q[n,k] * rsqrt(sum[l](q[n,l]^2))
skew[n,a,b] = ifelse(a == b, 0, ifelse((a + 1) % 3 == b, -u[n,(a+2)%3], u[n,(a+1)%3])) where a < 3, b < 3
R[n,a,b] = (a == b) * (2*u[n,3]^2 - 1) + 2*u[n,a]*u[n,b] + 2*u[n,3]*skew[n,a,b] where a < 3, b < 3
"""
EDGES = """
turn[e,a,b] = kappa[e] * (R[to[e],a,b] - sum[c](R[of[e],a,c] * dR[e,c,b]))
move[e,a] = tau[e] * (t[to[e],a] - t[of[e],a] - sum[c](R[of[e],a,c] * dt[e,c]))
"""
Arrays = dict[str, Any]


def residuals(poses: Arrays) -> ricci.Formula:
    return ricci.formula((PLANE if "angle" in poses else SPACE) + EDGES)


def rotations(poses: Arrays) -> Any:
    if "angle" in poses:
        return ricci.formula(PLANE)(angle=poses["angle"])
    return ricci.formula(SPACE)(q=poses["q"])


def as_poses(table: Any, dimensions: int) -> Arrays:
    """A row has the position, and then an angle or a quaternion."""
    return {"t": table[:, :dimensions]} | ({"angle": table[:, 2]} if dimensions == 2 else {"q": table[:, 3:7]})


def read_graph(path: Path) -> tuple[Arrays, Arrays]:
    """The weights are those of Rosen, Carlone, Bandeira and Leonard's SE-Sync."""
    text = lzma.decompress(path.read_bytes()).decode() if path.suffix == ".xz" else path.read_text()
    vertices, edges = (
        np.array([line.split()[1:] for line in text.splitlines() if line.startswith(kind)], float)
        for kind in ("VERTEX", "EDGE")
    )
    vertices = vertices[vertices[:, 0].argsort()]
    d, freedoms = (2, 3) if vertices.shape[1] == 4 else (3, 6)
    rows, columns = np.triu_indices(freedoms)
    information = np.empty((len(edges), freedoms, freedoms))
    information[:, rows, columns] = information[:, columns, rows] = edges[:, -len(rows) :]
    moving, turning = (
        np.linalg.inv(block).trace(axis1=1, axis2=2)
        for block in (information[:, :d, :d], information[:, d:, d:])
    )
    of, to = np.searchsorted(vertices[:, 0], edges[:, :2].T)
    steps = as_poses(edges[:, 2:], d)
    data = {"of": of, "to": to, "dt": steps["t"].copy(), "dR": rotations(steps)}
    weights = {"tau": np.sqrt(d / moving), "kappa": np.sqrt((1 if d == 2 else 1.5) / turning)}
    return as_poses(vertices[:, 1:], d), data | weights


def make_graph(count: int = 2000, noise: float = 0.01, seed: int = 0) -> tuple[Arrays, Arrays]:
    """A walk along a grid of streets, which knows each place that it has seen. The start adds up its steps."""
    rng = np.random.default_rng(seed)
    angle = np.cumsum(rng.choice([-1, 0, 0, 0, 1], count)) * np.pi / 2
    place = np.cumsum(np.exp(1j * angle)).round()
    pairs = [(n, n + 1) for n in range(count - 1)]
    last_visits: dict[complex, int] = {}
    for n, here in enumerate(place):
        if here in last_visits:
            pairs.append((last_visits[here], n))
        last_visits[here] = n
    of, to = np.array(pairs).T.copy()
    errors = rng.normal(0, noise, (3, len(pairs)))
    turn = angle[to] - angle[of] + errors[0]
    move = (place[to] - place[of]) * np.exp(-1j * angle[of]) + errors[1] + 1j * errors[2]
    heading = np.r_[0, np.cumsum(turn[: count - 1])]
    guess = np.r_[0, np.cumsum(move[: count - 1] * np.exp(1j * heading[:-1]))]
    data = {"of": of, "to": to, "dt": np.c_[move.real, move.imag], "dR": rotations({"angle": turn})}
    weights = {"tau": np.full(len(pairs), 1 / noise), "kappa": np.full(len(pairs), 0.5**0.5 / noise)}
    return {"t": np.c_[guess.real, guess.imag], "angle": heading}, data | weights


if __name__ == "__main__":
    start, data = read_graph(Path(sys.argv[1])) if len(sys.argv) > 1 else make_graph()
    result = ricci.fit(residuals(start), start, data)
    print(
        f"cost {result.first_cost:.6g} to {result.cost:.6g} in {result.iterations} steps with {result.solver}"
    )
    print(result.reason)
