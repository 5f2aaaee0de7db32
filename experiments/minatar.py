"""The counterparts of the paper's Figures 2 and 3, on MinAtar and at reduced scale."""

import argparse
import functools
from typing import Any

import jax

import fqi_jax as fj
from experiments._common import publish, show, workspace
from fqi_jax import plots

GAMES = ["asterix", "seaquest"]
LOSSES = ["log", "squared", "c51", "hl_gauss", "squared_unclipped"]
FIGURES = {"minatar": LOSSES[:4], "minatar_clipping": ["log", "squared", "squared_unclipped"]}
SEEDS, STEPS, EPOCHS, UPDATES, EPISODES = 5, 1_000_000, 10, 15_000, 64
SHARED: dict[str, Any] = {"solver": fj.Adam(2.5e-4, 3.125e-4), "target_period": 250}


def score(key: jax.Array, game: str, policy: Any) -> jax.Array:
    return -fj.evaluate(key, fj.minatar(game), policy, EPISODES, epsilon=0.001).cost


def make_data(game: str, key: jax.Array) -> Any:
    play_key, score_key = jax.random.split(key)
    data, policy = fj.collect_replay(play_key, fj.minatar(game), STEPS, envs=125, **SHARED)
    return data, {
        "random": score(score_key, game, None),
        "collector": score(score_key, game, policy),
        "replay": -data.cost.sum() / data.terminal.sum(),
    }


def measure(game: str, key: jax.Array, made: Any, loss: fj.Loss) -> dict[str, Any]:
    (data, references), (learner_key, score_key) = made, jax.random.split(key)

    def epoch(learner: fj.Learner, key: jax.Array) -> tuple[fj.Learner, jax.Array]:
        learner, _ = learner.train(data, UPDATES)
        return learner, score(key, game, learner.policy)

    learner = fj.dqn_start(learner_key, data, loss, value_range=(-10, 0), **SHARED)
    learner, scores = jax.lax.scan(epoch, learner, jax.random.split(score_key, EPOCHS))
    curve = {f"epoch_{number + 1:02}": scores[number] for number in range(EPOCHS)}
    return curve | references | {"status": learner.status}


def run(game: str) -> list[dict[str, Any]]:
    rows = fj.sweep(
        functools.partial(make_data, game), functools.partial(measure, game), seeds=SEEDS,
        losses=LOSSES, folder=workspace(f"minatar_{game}"), progress=True,
        about=[game, STEPS, EPOCHS, UPDATES, EPISODES],
    )  # fmt: skip
    return [{"game": game} | row for row in rows]


def best_epochs(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each run's return at the epoch where its game and loss have their highest mean."""
    picked = []
    for own in fj.groups(rows, ["game", "loss"]).values():
        columns = [name for name in own[0] if name.startswith("epoch_")]
        best = max(columns, key=lambda name: sum(row[name] for row in own))
        picked += [row | {"best": best, "return": row[best]} for row in own]
    return picked


def figure(rows: list[dict[str, Any]], losses: list[str]) -> Any:
    drawn, axes = plots.panels(len(GAMES))
    for axis, ((game,), own) in zip(axes, fj.groups(rows, ["game"]).items(), strict=True):
        points = [
            row | {"epoch": epoch, "low": row["mean"] - error, "high": row["mean"] + error}
            for epoch in range(1, EPOCHS + 1)
            for row in fj.summarise(own, f"epoch_{epoch:02}")
            if row["loss"] in losses
            for error in [row["standard_error"]]
        ]
        plots.bands(axis, points, "epoch")
        for name, style in (("collector", "--"), ("replay", "-."), ("random", ":")):
            level = fj.summarise(own, name)[0]["mean"]
            axis.axhline(level, color="grey", linestyle=style, linewidth=1, label=name)
        axis.set(title=game, xlabel=f"epochs of {UPDATES:,} updates", ylabel="return")
    drawn.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    drawn.suptitle(f"MinAtar, reduced scale: mean of {SEEDS} data sets, with one standard error")
    drawn.set_figwidth(9.5)
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=GAMES, help="run one game, and publish nothing yet")
    only = parser.parse_args().only
    rows = [row for game in ([only] if only else GAMES) for row in run(game)]
    if not only:
        publish("minatar", rows)
        for name, losses in FIGURES.items():
            publish(name, figure=figure(rows, losses))
    last = f"epoch_{EPOCHS:02}"
    show("Return after the last epoch", fj.summarise(rows, last))
    show("The same, log minus squared", fj.paired_difference(rows, last))
    show("At the best epoch", fj.summarise(best_epochs(rows), "return", ["game", "loss", "best"]))
    for name in ("random", "replay", "collector"):
        show(name, fj.summarise([row for row in rows if row["loss"] == "log"], name, ["game"]))


if __name__ == "__main__":
    main()
