"""Squared loss's suboptimality over log-loss's, as the optimal cost of a multi-step MDP falls."""

from typing import Any

import jax
import numpy as np
import scipy.stats

import fqi_jax as fj
from experiments._common import publish, show, workspace
from fqi_jax import plots, theory

OPTIMAL_COSTS = [0.3, 0.1, 0.03, 0.01, 0.003, 0.001]
SIZES = [1000, 4000, 16_000]
RIDGES = [1e-3, 1e-1]
SEEDS = 200


def make_data(key: jax.Array, optimal_cost: jax.Array) -> Any:
    mdp_key, sample_key = jax.random.split(key)
    mdp, phi = theory.dial_mdp(mdp_key, optimal_cost)
    rows = mdp.sample(sample_key, max(SIZES))
    data = fj.Transitions.from_arrays(
        phi[rows.obs], rows.action, rows.cost, phi[rows.next_obs], rows.terminal, rows.num_actions
    )
    return mdp, phi, data


def measure(key: jax.Array, made: Any, loss: fj.Loss, n: int, ridge: jax.Array) -> dict[str, Any]:
    mdp, phi, data = made
    options: dict[str, Any] = {"model": fj.Linear(), "discount": mdp.discount, "ridge": ridge}
    result = fj.fqi_run(key, data.take(slice(n)), loss, **options)
    return {"suboptimality": mdp.suboptimality(result.policy.act(phi)), "status": result.status}


def ratios(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Ratios of means, with intervals from resampling the paired data sets."""
    names, summaries = ("ridge", "n", "optimal_cost"), []
    for setting, group in fj.groups(rows, names).items():
        pair = [[r["suboptimality"] for r in group if r["loss"] == x] for x in ("squared", "log")]
        low, high = scipy.stats.bootstrap(
            pair, lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True, rng=0
        ).confidence_interval
        ratio = {"mean": np.mean(pair[0]) / np.mean(pair[1]), "low": low, "high": high}
        summaries.append(dict(zip(names, setting, strict=True)) | ratio | {"seeds": SEEDS})
    return summaries


def main() -> None:
    rows = fj.sweep(
        make_data, measure, seeds=SEEDS, data_settings={"optimal_cost": OPTIMAL_COSTS},
        settings={"n": SIZES, "ridge": RIDGES}, traced=("optimal_cost", "ridge"),
        folder=workspace("small_cost"), progress=True,
    )  # fmt: skip
    summaries = ratios(rows)
    figure, axes = plots.panels(len(RIDGES), sharey=True)
    for axis, ridge in zip(axes, RIDGES, strict=True):
        plots.bands(axis, [row for row in summaries if row["ridge"] == ridge], "optimal_cost", "n")
        axis.axhline(1, color="black", linewidth=0.8)
        axis.set(title=f"ridge: {ridge}", xscale="log", xlabel="optimal cost")
    axes[0].set_ylabel("squared over log (above 1, log wins)")
    axes[0].legend(title="rows", frameon=False)
    figure.suptitle(f"Ratio of mean suboptimalities over {SEEDS} MDPs, with 95% intervals")
    publish("small_cost", rows, figure)
    show("Squared over log", summaries)


if __name__ == "__main__":
    main()
