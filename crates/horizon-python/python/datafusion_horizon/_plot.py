"""Draws markout curves."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING

import pyarrow as pa

from ._offsets import SECOND, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Horizons whose lengths differ by more than this are drawn on a log scale.
_LINEAR_RANGE = 100
_MOST_TICKS = 12
_MOST_LEGEND_ENTRIES = 20


def plot_curves(table: pa.Table, groups: list[str], ax: Axes | None) -> Axes:
    """Draws the rows of a `Markouts`, which are in the order of `groups` and then horizon."""
    import numpy as np

    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError("plot() needs matplotlib; run `pip install matplotlib`") from error

    if ax is None:
        _, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
    curves = 0
    for group, rows in groupby(table.to_pylist(), lambda row: [str(row[g]) for g in groups]):
        points = [(row["horizon_s"], row["markout_bps"], row["std_error_bps"]) for row in rows]
        seconds, mean, spread = np.array(points, dtype=float).T
        # A pair of dollar signs would start a formula.
        name = ", ".join(group).replace("$", r"\$")
        (line,) = ax.plot(seconds, mean, marker="o", markersize=3, label=name)
        low, high = mean - 2 * spread, mean + 2 * spread
        ax.fill_between(seconds, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        curves += 1

    _label_horizons(ax, sorted(set(table["horizon_s"].to_pylist())))
    ax.axhline(0, color="grey", linewidth=0.6)
    ax.set_xlabel("Time from the trade")
    ax.set_ylabel("Markout in basis points, ±2 standard errors")
    ax.spines[["top", "right"]].set_visible(False)
    if groups and 0 < curves <= _MOST_LEGEND_ENTRIES:
        ax.legend(title=", ".join(groups), frameon=False)
    return ax


def _label_horizons(ax: Axes, horizons: list[float]) -> None:
    lengths = [abs(seconds) for seconds in horizons if seconds]
    if lengths and max(lengths) > _LINEAR_RANGE * min(lengths):
        ax.set_xscale("symlog", linthresh=min(lengths), linscale=0.5)
        ax.minorticks_off()
    step = -(-len(horizons) // _MOST_TICKS) or 1
    first = horizons.index(0) % step if 0 in horizons else 0
    ticks = horizons[first::step]
    ax.set_xticks(ticks, [label(round(seconds * SECOND)) for seconds in ticks])
