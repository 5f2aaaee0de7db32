"""Where experiments keep their work, and where they publish it."""

from pathlib import Path
from typing import Any

import pandas as pd
import scipy.stats

import fqi_jax as fj
from fqi_jax import plots

ROOT = Path(__file__).parent.parent


def workspace(name: str) -> Path:
    """The folder that a run resumes from. Delete it to start afresh."""
    return ROOT / "results" / name


def _table(name: str) -> Path:
    return ROOT / "experiments" / "results" / f"{name}.csv"


def publish(name: str, rows: Any = None, figure: Any = None) -> None:
    if rows is not None:
        fj.write_csv(_table(name), rows)
    if figure is not None:
        plots.write(ROOT / "docs" / "figures" / f"{name}.png", figure)


def published(name: str) -> list[dict[str, Any]]:
    return pd.read_csv(_table(name)).to_dict("records")


def share(hits: pd.Series) -> str:
    """With Wilson's interval."""
    if not len(hits):
        return "-"
    low, high = scipy.stats.binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{hits.sum()} of {len(hits)} [{low:.0%}, {high:.0%}]"


def show(title: str, summaries: list[dict[str, Any]]) -> None:
    print(title)
    for row in summaries:
        setting = ", ".join(f"{name} {row[name]}" for name in list(row)[: list(row).index("mean")])
        print("  {}: {mean:.3g} [{low:.3g}, {high:.3g}], {seeds} seeds".format(setting, **row))
