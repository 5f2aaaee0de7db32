"""One figure of where the losses differ, from the published runs of four experiments."""

from typing import Any

import fqi_jax as fj
from experiments import small_cost, table_losses
from experiments._common import publish, published
from fqi_jax import plots

MDP_ROWS, TABLE_ROWS = 16_000, 20_000


def rare_failures(axis: Any) -> None:
    rows = [row for row in published("small_cost") if row["n"] == MDP_ROWS]
    cells, ratios = fj.groups(rows, ["penalty", "loss", "optimal_cost"]), []
    for (penalty, loss, cost), own in cells.items():
        if loss == "squared":
            label = {"ridge": f"{penalty} ridge", "optimal_cost": cost}
            ratios.append(label | small_cost.ratio(own, cells[penalty, "log", cost]))
    plots.bands(axis, ratios, "optimal_cost", "ridge")
    axis.axhline(1, color="black", linewidth=0.8)
    axis.set(title=f"Rare failures: 200 MDPs, {MDP_ROWS:,} rows", xscale="log", yscale="log")
    axis.set(xlabel="optimal cost", ylabel="suboptimality, squared over log")
    axis.set_yticks([1, 2, 5, 10], ["1", "2", "5", "10"])
    axis.legend(frameon=False)


def tables(axis: Any) -> None:
    rows = [row for row in published("table_losses") if row["rows"] == TABLE_ROWS]
    (mean,) = fj.paired_difference(table_losses.averaged(rows), "score")
    for row in [*fj.paired_difference(rows, "score"), mean | {"problem": "mean"}]:
        colour = "black" if row["problem"] == "mean" else plots.COLOURS[0]
        axis.plot([row["low"], row["high"]], [row["problem"]] * 2, color=colour)
        axis.plot(row["mean"], row["problem"], "o", color=colour, markersize=4)
    axis.axvline(0, color="black", linewidth=0.8)
    axis.set(title=f"Logs of decisions: 8 each, of {TABLE_ROWS:,} rows")
    axis.set(xlabel="score, log minus squared")
    axis.invert_yaxis()


def mountain_car(axis: Any) -> None:
    rows = [row for row in published("few_trajectories") if row["penalty"] == "tuned"]
    differences = fj.paired_difference(rows, "cost", "squared", "log")
    plots.bands(axis, differences, "episodes", "penalty")
    axis.axhline(0, color="black", linewidth=0.8)
    axis.set(title="Mountain Car, tuned: 200 data sets", xscale="log", ylim=(-0.3, 0.3))
    axis.set(xlabel="trajectories, one of them a success", ylabel="cost, squared minus log")


def pendulum(axis: Any) -> None:
    rows = [row for row in published("pendulum") if (row["penalty"], row["top"]) == ("tuned", 1)]
    differences = [
        row | {"features": f"{(row['order'] + 1) ** 2} features"}
        for row in fj.paired_difference(rows, "fell", "squared", "log")
    ]
    plots.bands(axis, differences, "episodes", "features")
    axis.axhline(0, color="black", linewidth=0.8)
    axis.set(title="Pendulum, tuned: 90 data sets", ylabel="falls, squared minus log")
    axis.legend(frameon=False)


def main() -> None:
    figure, axes = plots.panels(4, 2)
    figure.set_figwidth(9)
    for draw, axis in zip((rare_failures, tables, mountain_car, pendulum), axes, strict=True):
        draw(axis)
        axis.title.set_fontsize(10)
    figure.suptitle("Log-loss wins above the line, or right of it. Intervals are paired, at 95%.")
    publish("which_loss", figure=figure)


if __name__ == "__main__":
    main()
