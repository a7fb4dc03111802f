"""Draw the suite's speed-ups."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def draw_chart(speedups: Mapping[str, Sequence[float]], caption: str, path: Path) -> None:
    """Save a bar for each workload's speed-up over its fastest peer, and over scikit-learn."""
    figure = Figure(figsize=(9, 1.4 + 0.3 * len(speedups)), layout="constrained")
    titles = "Times faster than the fastest peer", "Times faster than scikit-learn"
    columns = np.transpose(list(speedups.values()))
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axes, title, ratios in zip(panels, titles, columns, strict=False):
        colours = ["#4c8bc2"] * (len(ratios) - 1) + ["#1b3f66"]
        bars = axes.barh(list(speedups), ratios, color=colours)
        axes.bar_label(bars, [f"{r:.{int(r < 20)}f}x" for r in ratios], padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.15 * ratios.max()))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel(caption, fontsize="small")
    figure.savefig(path, dpi=110)
