"""Times Ricci beside PyTorch, eager and compiled: python -m bench.breadth.run [--device cuda] [--draw SEED].

A ratio is the time of the faster peer over Ricci's, with TF32 off. Times are medians of warm calls, and means
are geometric. A "+grad" row times the call and torch.autograd.grad together. A case that is refused, cut off
or differs from its peer counts as 0.01. Each case gets two cores, or one beside a GPU. To see compile times
under "first", clear the cache.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from statistics import geometric_mean

import torch

from .cases import everyday_cases
from .chains import chained_cases
from .drawn import drawn_cases
from .scores import LEAST_RATIO, Row, count_losses, ratio, ratios_by_family
from .suite import Case
from .timing import measure

UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# A slower call of Ricci is not timed a second time.
LONGEST_REPEATED_MS = 3000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--draw", type=int, metavar="SEED", help="drawn cases, in place of the everyday ones")
    parser.add_argument("--chains", action="store_true", help="draw chains of steps, not one of each family")
    parser.add_argument("--only", nargs="+", default=[""], help="families, or the starts of names")
    parser.add_argument("--show", action="store_true", help="print the cases, and time nothing")
    parser.add_argument("--json", type=Path, help="a file for the rows")
    parser.add_argument("--limit", type=int, default=120, help="seconds for one case")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument(
        "--goal", type=float, nargs=2, default=(0, 0), metavar=("MEAN", "WORST"), help="exit 1 below these"
    )
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.chains and options.draw is None:
        parser.error("--chains needs --draw")
    return options


def measure_in_process(options: argparse.Namespace, case: Case, free_cores: Queue[str]) -> Row:
    repeats = 1 if options.device == "cuda" else options.repeats
    command = [sys.executable, "-m", f"{__package__}.run", "--device", options.device]
    command += ["--one", case.name, "--repeats", str(repeats)]
    command += [] if options.draw is None else [f"--draw={options.draw}"]
    command += ["--chains"] if options.chains else []
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    cores = free_cores.get()
    try:
        done = subprocess.run(
            ["timeout", "-sKILL", str(options.limit), "taskset", "-c", cores, *command],
            capture_output=True,
            text=True,
            env=environment | {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
        )
    finally:
        free_cores.put(cores)
    rows: list[Row] = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    return (rows[-1] if rows else {"peers": {}}) | {
        "stderr": done.stderr.strip()[-200:] if done.returncode else "",
        "family": case.family,
        "tolerance": 3e-2 if case.is_half else 1e-3,
    }


def measure_side_by_side(options: argparse.Namespace, cases: list[Case]) -> Iterator[Row]:
    allowed = sorted(os.sched_getaffinity(0))
    width = min(1 if options.device == "cuda" else 2, len(allowed))
    free_cores: Queue[str] = Queue()
    for first in range(0, len(allowed) - width + 1, width):
        free_cores.put(",".join(map(str, allowed[first : first + width])))
    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        yield from pool.map(lambda case: measure_in_process(options, case, free_cores), cases)


def time_alone_on_gpu(case: Case, row: Row, repeats: int) -> Row:
    if not row["peers"]:
        return row
    *_, again = measure(case, "cuda", repeats, with_ricci="ms" in row and row["ms"] < LONGEST_REPEATED_MS)
    torch.compiler.reset()
    torch.cuda.empty_cache()
    return row | {key: again[key] for key in ("peers", "ms") if key in again}


def measure_all(options: argparse.Namespace, cases: list[Case]) -> Iterator[Row]:
    rows = measure_side_by_side(options, cases)
    if options.device == "cpu":
        return rows
    # Those processes share the GPU, and fill the caches. All must end before a case has it alone.
    return (time_alone_on_gpu(case, row, options.repeats) for case, row in zip(cases, list(rows), strict=True))


def describe(row: Row) -> str:
    if not row["peers"]:
        return f" no peer ran, so not counted: {row['stderr'][-80:]!r}"
    ours = row.get("refused", "cut off")[:70]
    if "ms" in row:
        ours = f"{row['ms']:9.3f} ms  first {row['first']:4.1f} s  differs {row['difference']:.0e}"
    return f"{ratio(row):7.2f}x  peer {min(row['peers'].values()):8.3f} ms  Ricci {ours}"


def run(options: argparse.Namespace, cases: list[Case]) -> None:
    rows = {}
    for case, row in zip(cases, measure_all(options, cases), strict=True):
        rows[case.name] = row
        print(f"{case.name:34}{describe(row)}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows))
    families = {family: list(ratios.values()) for family, ratios in ratios_by_family(rows).items()}
    for family, ratios in families.items():
        losses = f"{count_losses(ratios)} of {len(ratios)} below {LEAST_RATIO}"
        print(f"{family:14} mean {geometric_mean(ratios):5.2f}x  worst {min(ratios):5.2f}x  {losses}")
    if not families:
        sys.exit("no case was timed")
    sys.exit(geometric_mean(families["all"]) < options.goal[0] or min(families["all"]) < options.goal[1])


def main() -> None:
    options = parse_arguments()
    draw = chained_cases if options.chains else drawn_cases
    cases = everyday_cases(options.device) if options.draw is None else draw(options.device, options.draw)
    cases = [case for case in cases if case.family in options.only or case.name.startswith(tuple(options.only))]
    if options.one:
        [case] = (case for case in cases if case.name == options.one)
        for row in measure(case, options.device, options.repeats):
            print(json.dumps(row), flush=True)
    elif options.show:
        for case in cases:
            shapes = {name: shape for name, shape in case.inputs.items() if not callable(shape)}
            print(f"{case.name}: {case.text}", shapes)
    else:
        run(options, cases)


if __name__ == "__main__":
    main()
