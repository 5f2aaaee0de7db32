"""The inverted pendulum over data sizes, Fourier orders and penalties."""

from typing import Any

import jax

import fqi_jax as fj
from experiments._common import publish, show, workspace
from fqi_jax import plots

EPISODES = [30, 100, 300, 1000]
ROWS_PER_EPISODE = 16  # random episodes average about 8 steps; too little room is BAD_INPUT
SEEDS = 90


def make_data(key: jax.Array) -> fj.Episodes:
    return fj.collect(key, fj.pendulum(horizon=60), max(EPISODES))


def measure(
    key: jax.Array, data: fj.Episodes, loss: fj.Loss, episodes: int, order: int, ridge: jax.Array
) -> dict[str, Any]:
    rows = data.prefix(episodes).transitions(size=ROWS_PER_EPISODE * episodes)
    result = fj.fqi_run(key, rows, loss, model=fj.Fourier(order), discount=0.95, ridge=ridge)
    run = fj.evaluate(key, fj.pendulum(horizon=3000), result.policy)
    return {"fell": run.cost, "iterations": result.info.count, "status": result.status}


def main() -> None:
    settings: dict[str, Any] = {
        "order": [2, 3, 4],
        "ridge": [1e-6, 1e-3, 1e-1],
        "episodes": EPISODES,
    }
    rows = fj.sweep(
        make_data, measure, seeds=SEEDS, settings=settings, traced=("ridge",),
        folder=workspace("pendulum"), progress=True,
    )  # fmt: skip
    falls = fj.summarise(rows, "fell")
    title = f"Pendulum: share of {SEEDS} runs that fall within 3,000 steps, with 95% intervals"
    figure = plots.curves(
        falls, "episodes", ["order", "ridge"], title, xscale="log", ylabel="falls"
    )
    publish("pendulum", rows, figure)
    show("Falls", falls)
    show("Falls, log minus squared", fj.paired_difference(rows, "fell"))


if __name__ == "__main__":
    main()
