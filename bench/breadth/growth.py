"""Times jobs that should grow linearly, at one size and at ten times that: python -m bench.breadth.growth."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import ricci

Job = Callable[[], object]
STEEPEST, SHORTEST_SECONDS = 25, 1e-3
rng = np.random.default_rng(0)


def gradient(text: str, n: int) -> Job:
    return partial(ricci.formula(text).vjp("x"), *rng.random((2, n)) * 0.001 + 0.9995)


def running_sum(n: int) -> Job:
    return partial(ricci.formula("y[i] = sum[j <= i](x[j]) where i < size(x,0)"), rng.random(n))


def on_rows(text: str, n: int) -> Job:
    return partial(ricci.formula(text), ricci.ragged([rng.random(n), rng.random(5)]))


def shared_error(n: int) -> Job:
    formula = ricci.formula("r[s,i] = a[s] * exp(-k * t[s,i]) - y[s,i]")
    t = np.tile(np.linspace(0, 4, 10), (n, 1))

    def job() -> object:
        data = {"t": t, "y": np.exp(-t) + rng.normal(0, 0.01, t.shape)}
        return ricci.fit(formula, ricci.Params(a=np.ones(n), k=1), data=data).stderr["k"]

    return job


def checkpoint(n: int) -> Job:
    def job() -> None:
        optimizer = ricci.Adam(ricci.Params({f"b{k}": np.ones(3) for k in range(n)}))
        with tempfile.TemporaryDirectory() as folder:
            optimizer.save(Path(folder, "c.npz"))
            optimizer.load(Path(folder, "c.npz"))

    return job


JOBS: dict[str, tuple[Callable[[int], Job], int]] = {
    "gradient of a softmax": (partial(gradient, "y[i] = exp(x[i]) / sum[j](exp(x[j]))"), 10**4),
    "gradient of x / max": (partial(gradient, "y[i] = x[i] / max[j](x[j])"), 10**4),
    "gradient with a product": (partial(gradient, "y[i] = x[i] + prod[j](x[j])"), 3000),
    "running sum": (running_sum, 10**4),
    "ragged sum of squares": (partial(on_rows, "l = sum[s,t]((x[s,t] - mean[u](x[s,u]))^2)"), 10**4),
    "ragged median": (partial(on_rows, "y[s] = smallest[t](x[s,t], div(size(x[s],0), 2))"), 3000),
    "ragged sort": (partial(on_rows, "y[s,r] = smallest[t](x[s,t], r) where r < size(x[s],0)"), 100),
    "error of a shared unknown": (shared_error, 1500),
    "checkpoint of many blocks": (checkpoint, 1500),
}


def warm_seconds(job: Job) -> float:
    job()
    start = time.process_time()
    job()
    return time.process_time() - start


def main() -> None:
    steep = []
    for name, (make, n) in JOBS.items():
        small, large = warm_seconds(make(n)), warm_seconds(make(10 * n))
        print(f"{name:28}{small:9.4f} s {large:9.4f} s", flush=True)
        if large > STEEPEST * max(small, SHORTEST_SECONDS):
            steep.append(name)
    print(f"{len(steep)} of {len(JOBS)} grow over {STEEPEST} times: {', '.join(steep)}")
    sys.exit(bool(steep))


if __name__ == "__main__":
    main()
