"""The Mountain Car study of section 5.2 of the paper, as a sweep and two figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from fqi_jax import plots
from fqi_jax._checks import check_count
from fqi_jax.data import Episodes
from fqi_jax.fqi import fqi_run
from fqi_jax.losses import Loss
from fqi_jax.rollout import collect, evaluate
from fqi_jax.sweeps import summarise, sweep
from fqi_jax.sweeps.summary import Row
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
    return plots.curves(summaries, "episodes", ["successes"], title, **style)


def value_figure(episodes: int, successes: int, losses: Sequence[str]) -> Figure:
    """For a sweep's seed 0: each loss's value over the state space, and the car's path."""
    data_key, key = jax.random.split(jax.random.key(0))
    data = collect(data_key, TASK, episodes, successes)
    low, high = TASK.obs_bounds
    grid = np.stack(np.meshgrid(*np.linspace(low, high, 120).T), -1)
    figure, axes = plots.panels(len(losses), sharey=True)
    figure.suptitle(f"Seed 0: {episodes:,} trajectories, {successes} successful", fontsize=11)
    for axis, name in zip(axes, losses, strict=True):
        policy = fqi_run(key, data, name).policy
        value = np.log10(np.asarray(policy.q(grid, 0)).min(-1).clip(1e-6))
        image = axis.pcolormesh(*grid.transpose(2, 0, 1), value, vmin=-6, vmax=0, cmap="viridis")
        path = np.asarray(collect(key, TASK, 1, policy=policy).obs)[0]
        arrivals = np.flatnonzero(path[:, 0] >= 0.5)
        axis.plot(*path.T, color="#D55E00", linewidth=0.9)
        axis.plot(*START, "o", color="white", markeredgecolor="black")
        axis.axvline(0.5, color="grey", linestyle="--")
        outcome = f"goal at step {arrivals[0]}" if len(arrivals) else "goal not reached"
        axis.set(title=f"{name}: {outcome}", xlabel="position", ylabel="velocity")
        axis.label_outer()
    figure.colorbar(image, ax=axes, label="log10 of the predicted cost at step 0")
    return figure
