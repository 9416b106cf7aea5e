"""A map of decay times from a stack of images, with one fit for each pixel.

python examples/decay_map.py [picture.png]

The stack is simulated: photon counts of a fluorescent sample, with a disc that decays faster than the rest.
"""

import importlib
import sys

import numpy as np
import ricci

SIDE, FRAMES = 96, 48
DECAY = ricci.formula("counts[f,u,v] ~ height[u,v] * exp(-t[f] / tau[u,v]) + dark[u,v]")


def simulate(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stack and its true decay times. One pixel of the camera is dead."""
    v, u = np.meshgrid(np.linspace(-1, 1, SIDE), np.linspace(-1, 1, SIDE))
    tau = np.where(np.hypot(u - 0.2, v) < 0.4, 1.0, 2.5 + 0.5 * v)
    stack = np.random.default_rng(0).poisson(300 * np.exp(-(u**2) - t[:, None, None] / tau) + 3).astype(float)
    stack[:, 10, 20] = np.nan
    return stack, tau


def draw(path: str, tau: np.ndarray, errors: np.ndarray) -> None:
    figure, panels = importlib.import_module("matplotlib.pyplot").subplots(1, 2, figsize=(9, 4))
    for panel, image, title in zip(
        panels, (tau, errors), ("decay time (ns)", "its standard error"), strict=True
    ):
        figure.colorbar(panel.imshow(image), ax=panel)
        panel.set_title(title)
    figure.savefig(path)


def main() -> None:
    t = np.linspace(0, 12, FRAMES)
    stack, truth = simulate(t)
    start = {"height": stack[0], "tau": np.full((SIDE, SIDE), 2.0), "dark": np.ones((SIDE, SIDE))}
    bounds = {"tau": (0.01, None), "dark": (1e-6, None)}
    r = ricci.fit(DECAY, start, data={"t": t, "counts": stack}, each=("u", "v"), loss="poisson", bounds=bounds)
    print(r.summary())

    tau = np.where(r.converged, r.params["tau"], np.nan)
    is_near = abs(tau - truth) <= 1.96 * r.stderr["tau"]
    print(f"\nThe 95% interval holds the true decay time in {is_near[r.converged].mean():.1%} of the pixels.")
    if len(sys.argv) > 1:
        draw(sys.argv[1], tau, r.stderr["tau"])


if __name__ == "__main__":
    main()
