"""The chart in docs/performance.md."""

from pathlib import Path


def draw(hits: dict[str, dict[str, float]], path: Path) -> None:
    """`hits` has the microseconds of each contender, for each size of request."""
    import matplotlib.pyplot as plt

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
