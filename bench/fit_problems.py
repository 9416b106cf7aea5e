"""The fits F2 to F4, and their residuals as array code for the peers."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ricci
import torch

EXAMPLES = Path(__file__).parents[1] / "examples"
LADYBUG = Path("bal", "problem-49-7776-pre.txt")
Arrays = dict[str, Any]
Sizes = tuple[int, int, int]  # of a network: inputs, hidden units, samples


@dataclass
class Fit:
    row: str
    formula: str
    start: Arrays
    data: Arrays
    residuals: Callable[[Any, Arrays, Arrays], Any]  # of an array library, the unknowns and the data
    target: float = 0
    order: str = "C"

    def on(self, device: str) -> tuple[ricci.Params, Arrays]:
        if device == "cpu":
            return ricci.Params(self.start, order=self.order), self.data
        data = {name: torch.from_numpy(values).to(device) for name, values in self.data.items()}
        return ricci.Params(self.start, order=self.order, device=device), data

    def cost(self, flat: Any) -> float:
        """In float64 NumPy, whoever found the point."""
        flat = np.asarray(flat.cpu() if torch.is_tensor(flat) else flat).astype(np.float64)
        blocks = ricci.Params(self.start, order=self.order).like(flat)
        data = {
            name: values.astype(np.float64) if values.dtype.kind == "f" else values
            for name, values in self.data.items()
        }
        return float(np.sum(self.residuals(np, dict(blocks.items()), data) ** 2) / 2)

    def to_share(self, share: float) -> "Fit":
        self.target = share * self.cost(ricci.Params(self.start, order=self.order).flat)
        return self


def two_matrices(size: int = 100, seed: int = 0) -> Fit:
    def residuals(xp: Any, p: Arrays, d: Arrays) -> Any:
        return (p["A"] - p["A"] * p["B"] - xp.diagonal(p["B"])[:, None]) / (d["x"] + 1) - d["y"]

    rng = np.random.default_rng(seed)
    truth = {name: rng.normal(size=(size, size)) for name in "AB"}
    data = {"x": rng.random((size, size)), "y": np.zeros((size, size))}
    data["y"] = residuals(np, truth, data)
    start = {name: block * (1 + 0.1 * rng.normal(size=block.shape)) for name, block in truth.items()}
    text = "r[i,j] = (A[i,j] - A[i,j]*B[i,j] - B[i,i]) / (x[i,j] + 1) - y[i,j]"
    return Fit("F2", text, start, data, residuals).to_share(1e-12)


def network(inputs: int, hidden: int, samples: int, seed: int = 0) -> Fit:
    def residuals(xp: Any, p: Arrays, d: Arrays) -> Any:
        return xp.tanh(d["x"] @ p["W"].T + p["b"]) @ p["v"] + p["c"] - d["y"]

    def draw() -> Arrays:
        shapes: Arrays = {
            "W": ((hidden, inputs), inputs),
            "b": (hidden, inputs),
            "v": (hidden, hidden),
            "c": ((), hidden),
        }
        return {
            name: np.array(rng.normal(0, fan**-0.5, shape), np.float32) for name, (shape, fan) in shapes.items()
        }

    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=(samples, inputs)).astype(np.float32), "y": np.zeros(samples, np.float32)}
    data["y"] = residuals(np, draw(), data)
    text = "r[n] = sum[h](v[h] * tanh(sum[k](W[h,k] * x[n,k]) + b[h])) + c - y[n]"
    return Fit("F3", text, draw(), data, residuals).to_share(1e-4)


def ladybug(folder: Path) -> Fit:
    def residuals(xp: Any, p: Arrays, d: Arrays) -> Any:
        camera, point = p["cameras"][d["camera"]], p["points"][d["point"]]
        angle = xp.linalg.norm(camera[:, :3], axis=1, keepdims=True)
        axis, cosine = camera[:, :3] / angle, xp.cos(angle)
        along = xp.sum(axis * point, axis=1, keepdims=True) * (1 - cosine)
        moved = cosine * point + xp.sin(angle) * xp.cross(axis, point) + along * axis + camera[:, 3:6]
        image = -moved[:, :2] / moved[:, 2:]
        radius = xp.sum(image**2, axis=1, keepdims=True)
        return camera[:, 6:7] * (1 + camera[:, 7:8] * radius + camera[:, 8:] * radius**2) * image - d["seen"]

    start, data = runpy.run_path(str(EXAMPLES / "bundle_adjustment.py"))["read_problem"](folder / LADYBUG)
    text = (EXAMPLES / "bundle_adjustment.ricci").read_text()
    return Fit("F4", text, dict(start.items()), data, residuals, 1.335e4)
