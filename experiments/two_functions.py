"""Exact suboptimality against n on the two-function class, beside the bound of Theorem B.1."""

from typing import Any

import jax
import numpy as np
import scipy.stats

import fqi_jax as fj
from experiments._common import publish, show, workspace
from fqi_jax import plots, theory

SIZES = [200, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000]
DISCOUNTS = {"one step": None, "discounted": 0.9}
SEEDS = 1000


def make_data(key: jax.Array, problem: str, n: int) -> Any:
    mdp, mu, model = theory.two_functions(n, DISCOUNTS[problem])
    return mdp, model, mdp.sample(key, n, mu)


def measure(key: jax.Array, made: Any, loss: fj.Loss) -> dict[str, Any]:
    mdp, model, data = made
    policy = fj.fqi_run(key, data, loss, model=model, discount=mdp.discount).policy
    actions = policy.act(np.arange(model.states))
    return {"decoy": actions[0], "suboptimality": mdp.suboptimality(actions)}


def bound(problem: str, n: int) -> float:
    mdp, mu, _ = theory.two_functions(n, DISCOUNTS[problem])
    value = mdp.start @ mdp.optimal_q().min(-1)
    spread = theory.concentrability(mdp, mu)
    return theory.theorem_bound(
        n=n, optimal_value=value, concentrability=spread, functions=2, discount=mdp.discount
    ).item()


def slope(summaries: list[dict[str, Any]]) -> str:
    """Least squares on logarithms, over the sizes at which some data set went wrong."""
    points = np.log([(row["n"], row["mean"]) for row in summaries if row["mean"] > 0])
    line = scipy.stats.linregress(points[:, 0], points[:, 1])
    return f"slope {line.slope:.2f} ± {scipy.stats.t.ppf(0.975, len(points) - 2) * line.stderr:.2f}"


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rows = fj.sweep(
        make_data, measure, seeds=SEEDS, data_settings={"problem": list(DISCOUNTS), "n": SIZES},
        folder=workspace("two_functions"), progress=True,
    )  # fmt: skip
    summaries = fj.summarise(rows, "suboptimality")
    figure, axes = plots.panels(2, sharey=True)
    for axis, problem in zip(axes, DISCOUNTS, strict=True):
        lines = []
        for loss in ("log", "squared"):
            own = [row for row in summaries if (row["problem"], row["loss"]) == (problem, loss)]
            lines += [row | {"loss": f"{loss}: {slope(own)}"} for row in own if row["mean"] > 0]
            print(problem, loss, slope(own))
        plots.bands(axis, [row | {"low": max(row["low"], 1e-8)} for row in lines], "n")
        axis.plot(SIZES, [bound(problem, n) for n in SIZES], "k--", label="Theorem B.1, for log")
        axis.set(title=problem, xscale="log", yscale="log", ylabel="suboptimality")
        axis.legend(frameon=False, fontsize=8)
        axis.label_outer()
    axes[0].set_ylim(bottom=1e-7)
    figure.suptitle(f"Mean over {SEEDS:,} data sets, with 95% intervals; zeros are not drawn")
    publish("two_functions", rows, figure)
    show("Share of data sets that pick the decoy", fj.summarise(rows, "decoy"))


if __name__ == "__main__":
    main()
