"""How the Mountain Car result depends on the ridge penalty."""

import fqi_jax as fj
from experiments._common import publish, show, workspace
from fqi_jax import plots, study

RIDGES = [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0]


def main() -> None:
    rows = study.mountain_car_sweep(
        [1000], [1, 30, 0], ridges=RIDGES, seeds=90, folder=workspace("penalty"), progress=True
    )
    costs = fj.summarise(rows, "cost")
    title = "Mountain Car, 1,000 trajectories: mean cost over 90 data sets, with 95% intervals"
    style = {"xscale": "log", "ylabel": "cost of the greedy policy"}
    publish("penalty", rows, plots.curves(costs, "ridge", ["successes"], title, **style))
    show("Cost", costs)
    show("Cost, log minus squared", fj.paired_difference(rows, "cost"))


if __name__ == "__main__":
    main()
