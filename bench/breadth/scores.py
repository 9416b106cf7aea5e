"""The rows that run.py writes, their ratios, and the targets for those."""

from collections.abc import Iterable
from typing import Any

# It may hold: peers (milliseconds for each form), ms, first (seconds), difference, tolerance, family, refused.
Row = dict[str, Any]

FAILED, LEAST_RATIO = 0.01, 0.8
# Geometric means. That for all rows asks more than those of the families together.
TARGETS: dict[str, dict[str, float]] = {
    "contract": {"CPU": 1.5, "GPU": 1.3},
    "window": {"CPU": 1.5, "GPU": 1.3},
    "rows": {"CPU": 2, "GPU": 1.05},
    "attention": {"CPU": 1.5, "GPU": 1.5},
    "scatter": {"CPU": 2, "GPU": 1.5},
    "prefix": {"CPU": 2, "GPU": 1.5},
    "pairs": {"CPU": 5, "GPU": 2},
    "all": {"CPU": 2.5, "GPU": 1.5},
}


def ratio(row: Row) -> float:
    """The fastest peer's time over Ricci's, or FAILED if Ricci refused, was cut off or differs from it."""
    if "ms" not in row or not row.get("difference", 1) < row["tolerance"]:
        return FAILED
    return max(float(min(row["peers"].values()) / row["ms"]), FAILED)


def ratios_by_family(rows: dict[str, Row]) -> dict[str, dict[str, float]]:
    """The last family is "all". A row without a peer does not count."""
    families = {
        family: {
            name: ratio(row) for name, row in rows.items() if row["peers"] and family in (row["family"], "all")
        }
        for family in TARGETS
    }
    return {family: ratios for family, ratios in families.items() if ratios}


def count_losses(ratios: Iterable[float]) -> int:
    return sum(value < LEAST_RATIO for value in ratios)
