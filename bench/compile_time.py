"""Times the first call of formulas with 50 and 500 statements: python bench/compile_time.py [--device cuda]."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable

import numpy as np
import ricci

SHORT, LONG = 50, 500
# Statement n of each kind. The first reads x0, and all differ in a constant.
STATEMENTS: dict[str, Callable[[int], str]] = {
    "a chain": lambda n: f"x{n + 1}[i] = tanh(x{n}[i]) * {n}.5 + x0[i]",
    "outputs side by side": lambda n: f"y{n}[i] = exp(x0[i] / {n}.5)",
    "a chain of sums": lambda n: f"x{n + 1}[i] = x{n}[i] / sum[j](x{n}[j] + {n}.5)",
}


def time_first_call(statement: Callable[[int], str], count: int, device: str) -> float:
    x = ricci.to_device(np.ones(1000, "float32"), device)
    start = time.perf_counter()
    ricci.formula("\n".join(map(statement, range(count))))(x)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    device = parser.parse_args().device
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["RICCI_CACHE"] = empty_cache
        for name, statement in STATEMENTS.items():
            short, long = (time_first_call(statement, count, device) for count in (SHORT, LONG))
            print(f"{name:22}{short:6.2f} s, {long:6.2f} s: {long / short:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
