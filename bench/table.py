"""Prints the figures of `run.py --json FILE` as a Markdown table: python bench/table.py FILE."""

import json
import sys
from pathlib import Path
from typing import Any

from rows import MIB, ROWS

HEADINGS = (
    "row",
    "device",
    "Ricci, ms",
    "fastest peer",
    "its ms",
    "ratio",
    "target",
    "workspace, MiB",
    "worst variation",
)


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:.3g}" if seconds < 1 else f"{1e3 * seconds:.0f}"


def cells(record: dict[str, Any]) -> tuple[str, ...]:
    target = next(row for row in ROWS if row.name == record["row"]).targets[record["device"]]
    ours = record["ricci"]["seconds"]
    name, peer = min(record["peers"].items(), key=lambda item: item[1]["seconds"])
    ratio = peer["seconds"] / ours
    worst = max(record["variations"].items(), key=lambda item: item[1], default=None)
    return (
        record["row"],
        "CPU" if record["device"] == "cpu" else "GPU",
        milliseconds(ours)
        + (f" ({milliseconds(record['autograd']['seconds'])})" if "autograd" in record else ""),
        name,
        milliseconds(peer["seconds"]),
        f"{ratio:.2f}",
        f"{target:g}" + ("" if ratio >= target else ", missed"),
        f"{record['workspace'] / MIB:.1f}",
        f"{worst[1]:.1f}, {worst[0]}" if worst else "",
    )


if __name__ == "__main__":
    records = json.loads(Path(sys.argv[1]).read_text())
    for line in (HEADINGS, ("---",) * len(HEADINGS), *map(cells, records)):
        print(f"| {' | '.join(line)} |")
