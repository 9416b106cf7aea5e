"""Prints a Markdown table by family from two files of `run --json`, and draws their chart.

python -m bench.breadth.report CPU.json GPU.json [--chart docs/breadth.svg]
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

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
MET, MISSED = "#0072b2", "#d55e00"
TICKS = (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 100, 1000)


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


def draw_device(axes: Any, device: str, families: Families, limits: tuple[float, float]) -> None:
    for family, ratios in families.items():
        place, mean, target = (
            list(WORDS).index(family),
            geometric_mean(ratios.values()),
            TARGETS[family][device],
        )
        axes.barh(place, mean - 1, left=1, height=0.6, color=MET if mean >= target else MISSED)
        axes.plot([target, target], [place - 0.42, place + 0.42], color="black", linewidth=1.2)
        axes.text(1, place, f"{mean:.2f}", va="center", transform=axes.get_yaxis_transform())
        if family != "all":
            axes.plot(
                list(ratios.values()), [place] * len(ratios), "o", ms=3.5, mfc="white", mec="black", mew=0.6
            )
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", title=device, xlabel="PyTorch's time over Ricci's")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.set_xlim(limits)
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


def draw_chart(devices: dict[str, Families], path: Path) -> None:
    # The table needs no plotting library.
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ricci", "font.size": 9})
    figure, panels = plt.subplots(1, len(devices), sharey=True, figsize=(9.5, 3.8), layout="constrained")
    shown = [ratio for families in devices.values() for ratio in families["all"].values()]
    shown += [1, *(target for targets in TARGETS.values() for target in targets.values())]
    for axes, (device, families) in zip(panels, devices.items(), strict=True):
        draw_device(axes, device, families, (min(shown) / 1.3, max(shown) * 1.3))
    panels[0].set_yticks(range(len(WORDS)), WORDS.values())
    panels[0].set_ylim(len(WORDS) - 0.4, -0.6)
    legend = (
        "A dot is one formula, a bar their geometric mean, and a black mark its target. Orange bars miss it."
    )
    figure.supxlabel(legend, fontsize=9)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cpu", type=Path)
    parser.add_argument("gpu", type=Path)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()
    files = {"CPU": options.cpu, "GPU": options.gpu}
    devices = {device: ratios_by_family(json.loads(path.read_text())) for device, path in files.items()}
    print_table(devices)
    if options.chart:
        draw_chart(devices, options.chart)


if __name__ == "__main__":
    main()
