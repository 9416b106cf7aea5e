"""Draws the table of results in docs/performance.md as docs/speed.svg: python bench/chart.py."""

import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
MET, MISSED = "#0072b2", "#d55e00"
TICKS = (1, 2, 5, 10, 20, 50)
Line = dict[str, str]


def read_table() -> list[Line]:
    section = (DOCS / "performance.md").read_text().partition("## Results")[2].partition("\n## ")[0]
    lines = [
        list(map(str.strip, line.split("|")[1:-1])) for line in section.splitlines() if line.startswith("|")
    ]
    return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def number_in(cell: str) -> float:
    return float(re.findall(r"[\d.]+", cell)[0])


def draw_device(axes: Any, rows: list[str], lines: list[Line]) -> None:
    for line in lines:
        place, ratio, target = rows.index(line["row"]), number_in(line["ratio"]), number_in(line["target"])
        axes.barh(place, ratio - 1, left=1, height=0.66, color=MET if ratio >= target else MISSED)
        axes.plot([target, target], [place - 0.45, place + 0.45], color="black", linewidth=1.2)
        axes.text(1.06 * max(ratio, target), place, line["ratio"], va="center", fontsize=8)
    axes.set(xscale="log", xlim=(0.95, 80), xlabel="the fastest peer's time over Ricci's")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    lines = read_table()
    rows = list(dict.fromkeys(line["row"] for line in lines))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ricci", "font.size": 9})
    figure, panels = plt.subplots(1, 2, sharey=True, figsize=(8.5, 6), layout="constrained")
    for axes, device in zip(panels, ("CPU", "GPU"), strict=True):
        draw_device(axes, rows, [line for line in lines if line["device"] == device])
        axes.set_title(device)
    panels[0].set_yticks(range(len(rows)), rows)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.supxlabel("A black mark is the row's target. Orange bars miss it.", fontsize=9)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
