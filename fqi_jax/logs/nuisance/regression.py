"""One way to split a log, and one regression that predicts each part from the others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.calendar import periods_of
from fqi_jax.logs.log.prepare import fixed_length
from fqi_jax.logs.nuisance.thresholds import (
    ENOUGH_SIDE,
    FOLDS,
    MOST_TREES,
    STOPPING,
    THIN_SIDE,
    TREE_LEAVES,
)
from fqi_jax.models.trees.boosting import LEAF_ROWS, PATIENCE, SETTINGS, is_available, library

Predict = Callable[[np.ndarray], np.ndarray]


def folds(units: np.ndarray, weight: np.ndarray, count: int, seed: Any) -> np.ndarray:
    """Each row's fold [N]. A unit, which is a cluster or else an episode, is never divided. One of
    no weight is in no fold, and gets -1."""
    fold = np.full(units.max() + 1, -1, np.int32)
    order = np.random.default_rng(seed).permutation(np.flatnonzero(np.bincount(units, weight)))
    fold[order] = np.arange(len(order)) % count
    return fold[units]


def splits(log: Log, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks [N] of the rows to fit and of those to hold out, for each of `count` folds.

    On a calendar there is one more stretch of time than that, and a fit has only what came before
    its fold. So a short calendar gives fewer folds. If nearly all rows have one time, the folds
    are drawn at random.
    """
    if (placed := _place_in_time(log, count)) is not None and log.time is not None:
        stretch = periods_of(placed, count + 1, log.row_weight)
        least = min(ENOUGH_SIDE, THIN_SIDE * len(stretch) / (count + 1))
        held = [stretch == k for k in range(1, stretch.max() + 1)]
        pairs = [(log.time < placed[rows].min(), rows) for rows in held]
        pairs = [(past, rows) for past, rows in pairs if past.sum() >= least]
        if sum(rows.sum() for _, rows in pairs) >= least:
            return pairs
    fold = folds(log.units, log.row_weight, count, seed)
    return [((fold != k) & (fold >= 0), fold == k) for k in range(fold.max() + 1)]


def _place_in_time(log: Log, count: int) -> np.ndarray | None:
    """Short episodes go whole to where they start. There is no place for those that go through
    the same stages side by side, since the past would lack the later stages."""
    if log.time is None:
        return None
    begun = log.time[log.opens][log.episode]
    if np.ptp(begun) and np.mean(log.time - begun) <= np.ptp(log.time) / (4 * count):
        return begun
    return None if fixed_length(log) else log.time


def nested_folds(units: np.ndarray, weight: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's fold, and whether it stops the trees. If the units are too few, rows stand in."""
    count = FOLDS * STOPPING
    fold = folds(
        units if len(np.unique(units)) >= count else np.arange(len(units)), weight, count, seed
    )
    return fold % FOLDS, fold < FOLDS


def cross_predict(
    inputs: np.ndarray, target: np.ndarray, weight: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    ask: Callable[[Predict, np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:  # fmt: skip
    """Each row's `target` [N], by a linear model and trees on its errors, from the other folds of
    the `split`. By default at the row's own `inputs` [N, D]; or else as `ask(model, rows)` says."""
    from sklearn.linear_model import Ridge

    (fold, stops), found = split, np.full(len(target), np.average(target, weights=weight + 1e-300))
    for held in (fold == k for k in range(FOLDS)):
        if not (held.any() and len(train := _some_of(~held & (weight > 0)))):
            continue
        seen, unit = inputs[train], target[train].std() or 1
        aim, mass = target[train] / unit, weight[train] / weight[train].mean()
        line = Ridge().fit(_tamed(seen), aim, mass)
        trees = boosted(seen, aim, mass, stops[train], line.predict(_tamed(seen)), objective="l2")

        def model(x: np.ndarray, line: Any = line, trees: Any = trees, unit: Any = unit) -> Any:
            return unit * (line.predict(_tamed(x)) + (trees.predict(x) if trees else 0))

        found[held] = model(inputs[held]) if ask is None else ask(model, held)
    return found


def boosted(
    inputs: np.ndarray, target: np.ndarray, weight: np.ndarray, stops: np.ndarray,
    start: np.ndarray, **settings: Any,
) -> Any:  # fmt: skip
    """Trees from the outputs `start`, as many as the rows where `stops` approve; or None."""
    train, test = (_some_of(x & (weight > 0)) for x in (~stops, stops))
    if len(train) < 4 * LEAF_ROWS or not len(test) or not np.ptp(inputs[train], 0).any():
        return None
    if not is_available():  # the linear model alone is rougher, but no less valid
        return None
    small = {
        "num_leaves": TREE_LEAVES,
        "min_data_in_leaf": 2 * LEAF_ROWS,
        "feature_fraction_bynode": 1,
    }
    lightgbm, settings = library(), SETTINGS | small | {"metric": settings["objective"]} | settings
    sets = [
        lightgbm.Dataset(inputs[x], target[x], None, weight[x], None, start[x], params=settings)
        for x in (train, test)
    ]  # fmt: skip
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return lightgbm.train(settings, sets[0], MOST_TREES, sets[1:], callbacks=[stop])


def _some_of(rows: np.ndarray) -> np.ndarray:
    """The places of a mask's rows, or of enough of them."""
    return np.flatnonzero(rows)[sample_rows(int(rows.sum()))]


def _tamed(inputs: np.ndarray) -> np.ndarray:
    """Nearly linear in the bulk of a standardised column, where no outlier can pull a line."""
    return 4 * np.arcsinh(inputs / 4, dtype=float)
