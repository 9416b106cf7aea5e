"""Times a Lennard-Jones energy and its forces in a periodic box, and searches for neighbours.

python bench/cutoff.py [--device cuda]
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import ricci
import torch
from measure import median_time
from scipy.spatial import cKDTree

CUT, NEIGHBOURS = 2.5, 50
ENERGY = """
s[i,j] = sum[k]((x[i,k] - x[j,k] - L * round((x[i,k] - x[j,k]) / L))^2)
u = sum[i, j < i if s[i,j] < cut^2](4 * (s[i,j]^-6 - s[i,j]^-3))
"""


def liquid(count: int) -> tuple[Any, float]:
    """Points that are shaken about a lattice, in random order, and the side of their box."""
    rng, across = np.random.default_rng(0), int(np.ceil(count ** (1 / 3)))
    side = (count * 4 / 3 * np.pi * CUT**3 / NEIGHBOURS) ** (1 / 3)
    sites = np.stack(np.unravel_index(rng.permutation(across**3)[:count], (across,) * 3), 1)
    return ((sites + rng.uniform(0.4, 0.6, sites.shape)) * side / across).astype("float32"), side


def by_tree(x: Any, side: float) -> Any:
    i, j = cKDTree(x, boxsize=side).query_pairs(CUT, output_type="ndarray").T
    d = x[i] - x[j]
    d -= side * np.round(d / side)
    inverse = 1 / np.einsum("pk,pk->p", d, d)
    cubes = inverse * inverse * inverse
    np.sum(cubes * (cubes - 1))
    slopes = d * (24 * cubes * (1 - 2 * cubes) * inverse)[:, None]
    return np.stack([np.bincount(i, along, len(x)) - np.bincount(j, along, len(x)) for along in slopes.T], 1)


def gradient(energy: Callable[[Any], Any], x: Any) -> Any:
    return torch.autograd.grad(energy(x), x)[0]


def listed_energy(x: Any, pairs: Any, side: float) -> Any:
    d = x[pairs[:, 0]] - x[pairs[:, 1]]
    cubes = ((d - side * (d / side).round()) ** 2).sum(1) ** -3
    return 4 * (cubes * (cubes - 1)).sum()


def compare(title: str, device: str, forms: dict[str, Callable[[], Any]]) -> None:
    want = None
    for name, form in forms.items():
        got = torch.as_tensor(form()).cpu().double()
        seconds = median_time(form, device, budget=0.5)
        want = got if want is None else want
        difference = (got - want).norm() / want.norm()
        print(f"{title:12}{name:24} {1e3 * seconds:8.1f} ms  differs {difference:.0e}")


def compare_nearest(title: str, device: str, rows: int, count: int) -> None:
    rng = np.random.default_rng(0)
    queries, points = (rng.random((n, 3), "float32") for n in (rows, count))
    x, y = torch.tensor(queries, device=device), torch.tensor(points, device=device)
    forms: dict[str, Callable[[], Any]] = {
        "cKDTree": lambda: cKDTree(points).query(queries, 10, workers=-1)[0],
        "Ricci": lambda: ricci.knn(x, y, 10)[0],
    }
    compare(title, device, forms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    device = parser.parse_args().device
    points, side = liquid(1_000_000 if device == "cuda" else 100_000)
    x, energy = torch.tensor(points, device=device, requires_grad=True), ricci.formula(ENERGY)
    forms: dict[str, Callable[[], Any]] = {"cKDTree and NumPy": lambda: by_tree(points, side)}
    if device == "cuda":
        pairs = torch.tensor(
            cKDTree(points, boxsize=side).query_pairs(CUT, output_type="ndarray"), device=device
        )
        forms = {"PyTorch, given the pairs": lambda: gradient(lambda x: listed_energy(x, pairs, side), x)}
    forms["Ricci"] = lambda: gradient(lambda x: energy(x=x, L=side, cut=CUT), x)
    compare("cutoff", device, forms)
    # Lists are always made on the CPU.
    if device == "cpu":
        lists: dict[str, Callable[[], Any]] = {
            "cKDTree": lambda: cKDTree(points, boxsize=side).query_ball_point(points, CUT, workers=-1).size,
            "Ricci": lambda: len(ricci.neighbors(x, x, CUT, box=side)),
        }
        compare("lists", device, lists)
    for title, rows in (("N1", 10_000 if device == "cuda" else 2_000), ("all nearest", len(points))):
        compare_nearest(title, device, rows, len(points))


if __name__ == "__main__":
    main()
