"""Draws the two tables of docs/performance.md as docs/breadth.svg and docs/speed.svg: python bench/chart.py."""

import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
MET, MISSED = "#0072b2", "#d55e00"
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
WORDS = {
    "P1": "Euclidean distances",
    "P2": "Euclidean distances, gradients",
    "P3 Manhattan": "Manhattan distances",
    "P3 chi-square": "Chi-square distances",
    "P4 Manhattan": "Manhattan distances, gradients",
    "P4 chi-square": "Chi-square distances, gradients",
    "K1": "Kernel sum in 3-D",
    "K2": "Kernel sum in 3-D, gradients",
    "K3 value": "Logsumexp over pairs",
    "K3 gradients": "Logsumexp over pairs, gradients",
    "K4 value": "Kernel sum in 64-D",
    "K4 gradients": "Kernel sum in 64-D, gradients",
    "N1": "Nearest points in 3-D",
    "N2": "Nearest points in 128-D",
    "L1": "A tiny call",
    "F1": "NIST's fits",
    "F2": "A fit of two matrices",
    "F3": "A fit of a network",
    "F4": "Bundle adjustment",
    "U1": "Packing ragged data",
    "R1": "BLSTM, one sequence",
    "R2": "BLSTM, 32 sequences",
    "R3": "A larger BLSTM",
    "R4": "A cell of one's own",
}
Line = dict[str, str]


def read_table(heading: str) -> list[Line]:
    section = (DOCS / "performance.md").read_text().partition(f"## {heading}\n")[2]
    table = section[section.index("\n|") + 1 :].partition("\n\n")[0]
    lines = [list(map(str.strip, line.split("|")[1:-1])) for line in table.splitlines()]
    return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def number_in(cell: str) -> float:
    return float(re.findall(r"[\d.]+", cell)[0])


def draw_line(axes: Any, place: int, line: Line, column: str) -> None:
    ratio, target = number_in(line[column]), number_in(line["target"])
    axes.barh(place, ratio - 1, left=1, height=0.66, color=MET if ratio >= target else MISSED)
    axes.plot([target, target], [place - 0.45, place + 0.45], color="black", linewidth=1.2)
    axes.text(1.06 * max(ratio, target), place, line[column], va="center", fontsize=8)
    if worst := re.match(r"[\d.]+", line.get("worst row", "")):
        axes.plot(float(worst[0]), place, "o", ms=4, mfc="white", mec="black")


def draw(file: str, heading: str, column: str, limits: tuple[float, float], legend: str) -> None:
    lines = read_table(heading)
    key = next(iter(lines[0]))
    rows = list(dict.fromkeys(line[key] for line in lines))
    size = (9, 1.2 + 0.22 * len(rows))
    figure, panels = plt.subplots(1, 2, sharey=True, figsize=size, layout="constrained")
    for axes, device in zip(panels, ("CPU", "GPU"), strict=True):
        for line in (line for line in lines if line["device"] == device):
            draw_line(axes, rows.index(line[key]), line, column)
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.set(xscale="log", title=device, xlabel="the fastest peer's time over Ricci's")
        axes.set_xticks(TICKS, map(str, TICKS))
        axes.set_xlim(limits)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(rows)), [WORDS.get(row, row) for row in rows])
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.supxlabel(f"{legend}A black mark is the target. Orange bars miss it.", fontsize=9)
    figure.savefig(DOCS / file, metadata={"Date": None})


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ricci", "font.size": 9})
    legend = "A bar is a geometric mean, and a dot the worst formula. "
    draw("breadth.svg", "Everyday formulas", "mean", (0.1, 8), legend)
    draw("speed.svg", "Distances, fits and sequences", "ratio", (0.95, 80), "")


if __name__ == "__main__":
    main()
