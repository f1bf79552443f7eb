"""The chart in docs/performance.md: `chart.py HITS_AS_JSON FILE`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def draw(hits: dict[str, dict[str, float]], path: Path) -> None:
    """`hits` has the microseconds of each contender, for each size of request."""
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "lmcache", "font.family": "sans-serif"}
    figure, panels = plt.subplots(1, len(hits), figsize=(9, 2.6), sharey=True, layout="tight")
    for panel, (size, times) in zip(panels, hits.items(), strict=True):
        colours = ["#0b7285" if name.startswith("lmcache") else "#adb5bd" for name in times]
        bars = panel.barh(list(times), list(times.values()), color=colours)
        panel.bar_label(bars, fmt="{:,.0f} µs", padding=3)
        panel.set(title=f"A durable hit, {size} request", xticks=[])
        panel.margins(x=0.22)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(json.loads(sys.argv[1]), Path(sys.argv[2]))
