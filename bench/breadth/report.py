"""Prints a Markdown table by family from the files of `run --json`.

python -m bench.breadth.report [--cpu CPU.json] [--gpu GPU.json]
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from .scores import LEAST_RATIO, TARGETS, count_losses, ratios_by_family

Families = dict[str, dict[str, float]]
WORDS = {
    "contract": "Matrix and tensor products",
    "window": "Convolutions and stencils",
    "rows": "Softmax, norms and maps",
    "attention": "Attention",
    "scatter": "Gathers and scatters",
    "prefix": "Running sums and medians",
    "pairs": "Sums over pairs of points",
    "all": "All formulas",
}
HEADINGS = ("family", "device", "rows", "mean", "target", "worst row", f"below {LEAST_RATIO}")


def cells(family: str, device: str, ratios: dict[str, float]) -> tuple[str, ...]:
    mean, target = geometric_mean(ratios.values()), TARGETS[family][device]
    worst = min(ratios, key=ratios.__getitem__)
    return (
        WORDS[family],
        device,
        str(len(ratios)),
        f"{mean:.2f}",
        f"{target:g}" + ("" if mean >= target else ", missed"),
        f"{ratios[worst]:.2f}, {worst}",
        str(count_losses(ratios.values())),
    )


def print_table(devices: dict[str, Families]) -> None:
    lines = [
        cells(family, device, ratios)
        for device, families in devices.items()
        for family, ratios in families.items()
    ]
    for line in (HEADINGS, ("---",) * len(HEADINGS), *lines):
        print(f"| {' | '.join(line)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", type=Path)
    parser.add_argument("--gpu", type=Path)
    options = parser.parse_args()
    files = {"CPU": options.cpu, "GPU": options.gpu}
    print_table(
        {device: ratios_by_family(json.loads(path.read_text())) for device, path in files.items() if path}
    )


if __name__ == "__main__":
    main()
