"""Times many fits of Gaussian spots, with their errors, beside Levenberg-Marquardt under jax.vmap and SciPy.

python bench/fit_each.py [--device cuda] [--count 100000] [--dtype float32] [--peers jax,scipy]

A spot has 7 x 7 pixels and 5 unknowns. The costs of each peer are compared with those of Ricci.
"""

import argparse
import importlib
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import ricci
from measure import timed
from scipy import optimize

SPOT = "z[s,i,j] ~ h[s] * exp(-((x[i] - u[s])^2 + (x[j] - v[s])^2) / (2 * w[s]^2)) + b[s]"
NAMES, SIDE = "huvwb", 7
SCIPY_SAMPLE = 500
# All fits of a batch step until its slowest is done, and a small batch stays in the cache.
JAX_BATCHES = {"cpu": (250, 2000), "cuda": (50_000, 1_000_000)}
# Costs agree to this share. The peers stop at a thousandth of it, or in float32 at a tenth.
AGREEMENT = {"float64": 1e-6, "float32": 1e-4}
STOPS = {"float64": 1e-9, "float32": 1e-5}


def spot(numpy: Any, p: Any) -> Any:
    x = numpy.arange(SIDE, dtype=p.dtype)
    return p[0] * numpy.exp(-((x[:, None] - p[1]) ** 2 + (x - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4]


def make_spots(count: int, dtype: str) -> tuple[Any, Any]:
    """Counts with Poisson's noise, and starts from each spot's brightest and darkest pixels."""
    rng = np.random.default_rng(0)
    truth = rng.uniform([200, 2.3, 2.3, 0.9, 10], [800, 3.7, 3.7, 1.5, 30], (count, 5))
    images = rng.poisson(np.stack([spot(np, p) for p in truth])).astype(dtype)
    pixels = images.reshape(count, -1)
    starts = [np.ptp(pixels, axis=1), *divmod(pixels.argmax(1), SIDE), np.full(count, 1.2), pixels.min(1)]
    return images, np.stack(starts, 1).astype(dtype)


def ricci_solver(images: Any, starts: Any, device: str) -> Callable[[], Any]:
    f, data = ricci.formula(SPOT), {"x": np.arange(SIDE, dtype=images.dtype), "z": images}
    p = ricci.Params(dict(zip(NAMES, starts.T, strict=True)), device=None if device == "cpu" else device)
    if device != "cpu":
        data = {name: ricci.to_device(value, device) for name, value in data.items()}
    return lambda: ricci.fit(f, p, data, each="s")


def jax_solver(images: Any, starts: Any, device: str, batch: int) -> Callable[[], Any]:
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    jnp, stop = jax.numpy, STOPS[images.dtype.name]

    def solve(matrix: Any, vector: Any) -> Any:
        """By Gauss and Jordan, written out so that XLA can fuse it."""
        rows = list(jnp.column_stack([matrix, vector]))
        for k in range(5):
            pivot = rows[k] / rows[k][k]
            rows = [pivot if i == k else row - row[k] * pivot for i, row in enumerate(rows)]
        return jnp.stack(rows)[:, 5:]

    def fit_one(image: Any, start: Any) -> Any:
        def linearise(p: Any) -> Any:
            slopes, r = jax.jacfwd(lambda q: ((spot(jnp, q) - image).ravel(),) * 2, has_aux=True)(p)
            return p, r @ r / 2, slopes.T @ slopes, slopes.T @ r

        def step(state: Any) -> Any:
            point, damping, steps, _ = state
            p, cost, products, gradient = point
            change = solve(products + damping * jnp.diag(jnp.diag(products)), gradient)[:, 0]
            trial = linearise(p - change)
            is_better = trial[1] < cost
            point = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), trial, point)
            return (
                point,
                damping * jnp.where(is_better, 0.1, 10).astype(p.dtype),
                steps + 1,
                gradient @ change > stop * cost,
            )

        first = (linearise(start), jnp.asarray(1e-3, start.dtype), 0, True)
        (p, cost, products, _), *_ = jax.lax.while_loop(lambda state: state[3] & (state[2] < 100), step, first)
        variances = jnp.diag(solve(products, jnp.eye(5, dtype=p.dtype))) * 2 * cost / (SIDE**2 - 5)
        return cost, p, jnp.sqrt(variances)

    fit_all = jax.jit(
        lambda *all: jax.lax.map(lambda one: fit_one(*one), all, batch_size=min(batch, len(images)))
    )
    inputs = jax.device_put((images, starts), jax.devices("cpu" if device == "cpu" else "gpu")[0])
    return lambda: jax.block_until_ready(fit_all(*inputs))[0]


def scipy_costs(images: Any, starts: Any) -> Any:
    def fit_one(image: Any, start: Any) -> float:
        found = optimize.leastsq(lambda p: (spot(np, p) - image).ravel(), start, full_output=True, ftol=1e-9)
        return float((found[2]["fvec"] ** 2).sum() / 2)

    return np.array(list(map(fit_one, images, starts.astype(float))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--count", type=int)
    parser.add_argument("--dtype", default="float64", choices=list(AGREEMENT))
    parser.add_argument("--peers", default="jax,scipy")
    options = parser.parse_args()
    count = options.count or (100_000 if options.device == "cpu" else 1_000_000)
    images, starts = make_spots(count, options.dtype)

    solve, begun = ricci_solver(images, starts, options.device), perf_counter()
    solve()
    first, (seconds, result) = perf_counter() - begun, timed(solve)
    costs = np.array(result.cost.tolist())
    print(f"Ricci {seconds:.4f} s for {count} fits, first call {first:.2f} s")
    converged, evaluations = int(result.converged.sum()), int(result.evaluations.sum()) / count
    print(f"  {converged} converged, in {evaluations:.1f} evaluations each")

    def show(peer: str, time: float, found: Any) -> None:
        gaps = np.asarray(found) / costs[: len(found)] - 1
        higher, lower = (int((sign * gaps > AGREEMENT[options.dtype]).sum()) for sign in (1, -1))
        print(f"{peer} {time:.4f} s, ratio {time / seconds:.1f}; {higher} costs are higher, {lower} lower")

    for batch in JAX_BATCHES[options.device] if "jax" in options.peers else ():
        peer = jax_solver(images, starts, options.device, batch)
        peer()
        show(f"JAX in batches of {batch}:", *timed(peer))
    if "scipy" in options.peers:
        sample = min(count, SCIPY_SAMPLE)
        peer_seconds, found = timed(lambda: scipy_costs(images[:sample], starts[:sample]))
        show(f"SciPy, scaled from {sample} fits:", peer_seconds * count / sample, found)


if __name__ == "__main__":
    main()
