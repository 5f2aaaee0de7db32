"""The Mountain Car study of section 5.2 of the paper, as a sweep and two figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from fqi_jax import plots
from fqi_jax._checks import check_count
from fqi_jax.algorithms.fqi import fqi_run
from fqi_jax.data import Episodes
from fqi_jax.losses import Loss
from fqi_jax.sweeps import summarise, sweep
from fqi_jax.sweeps.summary import Row
from fqi_jax.tasks.collect import collect
from fqi_jax.tasks.evaluate import evaluate
from fqi_jax.tasks.mountain_car import MountainCar

TASK = MountainCar()
START = np.array([-0.5, 0])


def mountain_car_sweep(
    episodes: Sequence[int],
    successes: Sequence[int],
    *,
    options: Mapping[str, Any] | None = None,
    ridges: Sequence[float] | None = None,
    **sweep_options: Any,
) -> list[Row]:
    """Cost and estimated start value for each size; smaller data sets are prefixes of the largest.

    `options` go to `fqi_run`, and `sweep_options` to `sweep`.
    """
    for size in episodes:
        check_count("episodes", size)
    for count in successes:
        check_count("successes", count, 0)
    if max(successes) > min(episodes):
        raise ValueError(f"successes ({max(successes)}) must not exceed episodes ({min(episodes)})")

    def make_data(key: jax.Array, successes: jax.Array) -> Episodes:
        return collect(key, TASK, max(episodes), successes)

    def measure(key: jax.Array, data: Episodes, loss: Loss, episodes: int, **ridge: Any) -> Row:
        result = fqi_run(key, data.prefix(episodes), loss, **{**(options or {}), **ridge})
        return {
            "cost": evaluate(key, TASK, result.policy).cost,
            "start_value": result.policy.q(START, 0).min(),
            "evaluations": result.info.evaluations.mean(),
            "status": result.status,
        }

    penalties = {} if ridges is None else {"ridge": ridges}
    return sweep(
        make_data,
        measure,
        data_settings={"successes": successes},
        settings={"episodes": episodes, **penalties},
        traced=("successes", *penalties),
        about=repr(options),
        **sweep_options,
    )


def cost_figure(rows: Sequence[Row]) -> Figure:
    summaries = summarise(rows, "cost")
    title = f"Mountain Car: mean cost over {summaries[0]['seeds']} data sets, with 95% intervals"
    style = {"xlabel": "trajectories", "ylabel": "cost of the greedy policy", "ylim": (-0.03, 1.03)}
    return plots.curves(summaries, "episodes", ["successes"], title, xscale="log", **style)


def value_figure(episodes: int, successes: int, losses: Sequence[str]) -> Figure:
    """For a sweep's seed 0: each loss's value at three steps, and the car's path up to each."""
    data_key, key = jax.random.split(jax.random.key(0))
    data = collect(data_key, TASK, episodes, successes)
    low, high = TASK.obs_bounds
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 120).T), -1)
    figure, axes = plots.panels(3 * len(losses), 3, sharex=True, sharey=True)
    title = f"Learned value and the car's path: {episodes:,} trajectories, {successes} successful"
    figure.suptitle(title, fontsize=11)
    for name, row in zip(losses, np.reshape(axes, (-1, 3)), strict=True):
        policy = fqi_run(key, data, name).policy
        path = np.asarray(collect(key, TASK, 1, policy=policy).obs)[0]
        last = np.flatnonzero(path[:-1, 0] < 0.5)[-1]
        for axis, step in zip(row, np.maximum(last - np.array([200, 60, 0]), 0), strict=True):
            value = np.asarray(policy.q(grid, step)).min(-1)
            image = axis.pcolormesh(*grid.transpose(2, 0, 1), value, vmin=0, vmax=1, cmap="Blues")
            axis.plot(*path[: step + 1].T, color=plots.COLOURS[4], linewidth=1)
            axis.plot(*path[step], "o", color=plots.COLOURS[1], markeredgecolor="white")
            axis.axvline(0.5, color="grey", linestyle="--")
            axis.set(title=f"{name}, step {step}", xlabel="position", ylabel="velocity")
            axis.label_outer()
    figure.colorbar(image, ax=axes, label="predicted cost; the dashed line is the goal")
    return figure
