"""The chart of markout times."""

from math import inf
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .cases import OURS
from .results import RIVALS, Results, Row, best_rival, speedup

OUR_COLOUR, RIVAL_COLOUR = "#d9480f", "#adb5bd"
BAR = 0.38


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    sources = {"memory": "From memory", "parquet": "From Parquet"}
    for axes, (source, title) in zip(figure.subplots(1, 2), sources.items(), strict=True):
        _panel(axes, results.select("markouts", source))
        axes.set_title(title, loc="left", fontweight="bold")
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=2, frameon=False)
    # The same results give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "horizon"}):
        figure.savefig(path, metadata={"Date": None})


def _panel(axes: Axes, rows: dict[str, Row]) -> None:
    rows = {name: row for name, row in rows.items() if speedup(row, OURS.label)}
    ours, theirs, our_labels, their_labels = [], [], [], []
    for row in rows.values():
        ours.append(row[OURS.label].best * 1000)
        theirs.append(best_rival(row) * 1000)
        fastest = min(RIVALS, key=lambda name: row[name].best if name in row else inf)
        our_labels.append(f"{speedup(row, OURS.label):.1f}×")
        their_labels.append(RIVALS[fastest])
    for shift, times, labels, colour, name in (
        (-BAR / 2, ours, our_labels, OUR_COLOUR, "datafusion-horizon"),
        (BAR / 2, theirs, their_labels, RIVAL_COLOUR, "fastest other engine"),
    ):
        places = [index + shift for index in range(len(rows))]
        bars = axes.barh(places, times, BAR, color=colour, label=name)
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("milliseconds")
    axes.spines[["top", "right"]].set_visible(False)
