"""The scores on the simulated problems, as one figure."""

from typing import Any

from matplotlib.figure import Figure

import fqi_jax as fj
from experiments.tables.methods import OURS, PEER
from experiments.tables.report import MEAN, TITLES, Row, by_seed, summary, with_means
from fqi_jax import plots

PANELS = (("six", 2_000), ("six", 20_000), ("six", 200_000), ("held-out", 20_000))


def draw(rows: list[Row]) -> Figure:
    blocks = fj.groups(rows, ["part", "rows"])
    shown = [panel for panel in PANELS if panel in blocks]
    columns = 2 if len(shown) == 4 else len(shown)
    figure, axes = plots.panels(len(shown), columns, sharex=True)
    figure.set_figwidth(4.2 * columns + 0.6)
    for axis, (part, size) in zip(axes, shown, strict=True):
        _panel(axis, blocks[part, size])
        axis.set_title(f"{TITLES[part]}, {size:,} rows", fontsize=10)
    for axis in axes[-columns:]:
        axis.set_xlabel("score: 0 is the logger, 1 the best policy known")
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles[:2], labels[:2], loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle("The policy's true value, with defaults only. Each faint dot is one log.")
    return figure


def _panel(axis: Any, rows: list[Row]) -> None:
    problems = {name: own for (name,), own in fj.groups(with_means(rows), ["problem"]).items()}
    for line, (name, own) in enumerate(problems.items()):
        for i, method in enumerate((OURS, PEER)):
            values, height = by_seed(own, method, "value"), line + 0.3 * (i - 0.5)
            colour, size = plots.COLOURS[i], 8 if name == MEAN else 6
            axis.plot(list(values.values()), [height] * len(values), ".", color=colour, alpha=0.3)
            mean = summary(values)["mean"]
            axis.plot(mean, height, plots.MARKERS[i], color=colour, markersize=size, label=method)
    last = len(problems) - 1
    axis.axhspan(last - 0.5, last + 0.5, color="0.93", zorder=0)
    axis.axvline(0, color="grey", linewidth=1, zorder=1)
    axis.axvline(1, color="grey", linewidth=1, linestyle=":", zorder=1)
    axis.set(yticks=range(len(problems)), yticklabels=list(problems), ylim=(last + 0.5, -0.5))
    axis.tick_params(labelbottom=True)
    axis.grid(axis="x", alpha=0.25)
