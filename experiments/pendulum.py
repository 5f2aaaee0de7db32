"""The inverted pendulum over data sizes, Fourier orders and value ranges."""

import jax

import fqi_jax as fj
from experiments._common import publish
from experiments._contest import WITH_WEIGHTED, Row, contest, fit, report
from fqi_jax import plots

EPISODES = [30, 100, 300]
ROWS_PER_EPISODE = 16  # random episodes average about 8 steps; too little room is BAD_INPUT
RIDGES = [1e-4, 1e-3, 1e-2, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0]
SEEDS, TUNING_SEEDS = 90, 30


def make_data(key: jax.Array) -> fj.Episodes:
    return fj.collect(key, fj.pendulum(horizon=60), max(EPISODES))


def measure(
    key: jax.Array, data: fj.Episodes, loss: fj.Loss, order: int, top: jax.Array, episodes: int,
    ridge: jax.Array,
) -> Row:  # fmt: skip
    rows = data.prefix(episodes).transitions(size=ROWS_PER_EPISODE * episodes)
    result = fit(
        key, rows, loss, model=fj.Fourier(order), discount=0.95, value_range=(0, top), ridge=ridge,
        max_iterations=300,
    )  # fmt: skip
    run = fj.evaluate(key, fj.pendulum(horizon=3000), result.policy)
    return {"fell": run.cost, "status": result.status}


def main() -> None:
    rows = contest(
        "pendulum", make_data, measure, "fell", RIDGES, TUNING_SEEDS, ["top"], seeds=SEEDS,
        losses=WITH_WEIGHTED, settings={"order": [2, 4], "top": [1.0, 2.0], "episodes": EPISODES},
    )  # fmt: skip
    falls = [
        row | {"model": f"order {row['order']}, range (0, {row['top']:g})"}
        for row in fj.summarise(rows, "fell")
    ]
    title = f"Pendulum: share of {SEEDS} runs that fall within 3,000 steps, with 95% intervals"
    figure = plots.curves(falls, "episodes", ["penalty", "model"], title, ylabel="falls")
    publish("pendulum", rows, figure)
    report(rows, "fell")


if __name__ == "__main__":
    main()
