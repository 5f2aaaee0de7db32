"""Choosing each loss's settings on seeds of their own."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fqi_jax._checks import check_count
from fqi_jax.status import FitWarning
from fqi_jax.sweeps.summary import Row, groups

FIRST_SEED = 2**30
"""Of the tuning seeds. No sweep reports so many."""


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Every loss tries every combination of `settings` on the same `seeds` data sets.

    It keeps the one with the least mean of `column`, or with `maximise` the greatest. A tie goes to
    the one listed first, and a mean that is not finite loses.
    """

    settings: Mapping[str, Sequence[Any]]
    column: str
    seeds: int
    maximise: bool = False

    def __post_init__(self) -> None:
        check_count("the tuning's seeds", self.seeds)
        if not self.settings:
            raise ValueError("the tuning's settings must name something to tune")

    def choose(self, trials: Sequence[Row], by: Sequence[str]) -> dict[tuple[Any, ...], Row]:
        """The best settings in each group of `trials`, which are in the order of the grid."""
        chosen, at_edge = {}, set()
        for cell, rows in groups(trials, by).items():
            costs = {
                values: self._cost(own) for values, own in groups(rows, list(self.settings)).items()
            }
            best, *others = sorted(costs, key=costs.__getitem__)
            chosen[cell] = dict(zip(self.settings, best, strict=True))
            if all(costs[best] < costs[other] for other in others):
                at_edge |= {
                    f"{name}={value} for {rows[0]['loss']}"
                    for name, value in chosen[cell].items()
                    if _is_an_end(value, self.settings[name])
                }
        if at_edge:
            text = f"tuning chose an end of its grid, so widen it: {', '.join(sorted(at_edge))}"
            warnings.warn(text, FitWarning, stacklevel=3)
        return chosen

    def _cost(self, rows: Sequence[Row]) -> float:
        mean = float(np.mean([row[self.column] for row in rows]))
        return (-mean if self.maximise else mean) if np.isfinite(mean) else np.inf


def _is_an_end(value: Any, tried: Sequence[Any]) -> bool:
    ordered = len(tried) > 2 and np.asarray(tried).dtype.kind in "iuf"
    return ordered and value in (min(tried), max(tried))
