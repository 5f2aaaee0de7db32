"""Mountain Car as the paper's text describes it, and as the authors' released code runs it."""

from typing import Any

import jax

import fqi_jax as fj
from experiments._common import publish, show, workspace
from fqi_jax import plots, study

AS_WRITTEN: dict[str, Any] = {"solver": fj.BFGS(), "ridge": 0.0, "warm_start": False}
PROTOCOLS = {
    "as written": AS_WRITTEN,
    "as released": AS_WRITTEN
    | {
        "model": fj.Fourier(bounds=((-2 / 3, -1 / 2), (1 / 3, 1 / 2))),  # a shift, and no scaling
        "target_actions": (True, True, False),
    },
}


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rows = [
        {"protocol": name} | row
        for name, options in PROTOCOLS.items()
        for row in study.mountain_car_sweep(
            [1000, 3000, 9000],
            [1, 30, 0],
            options=options,
            seeds=32,
            folder=workspace(name.replace(" ", "_")),
            progress=True,
        )
    ]
    costs = fj.summarise(rows, "cost")
    title = "Mountain Car without a penalty: mean cost over 32 data sets, with 95% intervals"
    style = {"xlabel": "trajectories", "ylabel": "cost of the greedy policy"}
    figure = plots.curves(costs, "episodes", ["protocol", "successes"], title, **style)
    publish("protocols", rows, figure)
    show("Cost", costs)
    show("Cost, log minus squared", fj.paired_difference(rows, "cost"))


if __name__ == "__main__":
    main()
