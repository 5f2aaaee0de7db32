"""A log's states and actions as they are, in the arrays that `fqi_run` and `dqn_run` take."""

import re
from collections.abc import Sequence

import numpy as np

from fqi_jax.logs.log.cells import Column, length
from fqi_jax.logs.log.thresholds import MAX_ACTIONS
from fqi_jax.logs.tables.labels import Labels, label_key
from fqi_jax.logs.tables.table import check_size


def own_numbers(action: Labels) -> Labels:
    """An environment's actions keep their numbers, though some were never taken."""
    keys = list(map(label_key, action.names))
    if not all(re.fullmatch(r"0|[1-9]\d*", key) and int(key) < MAX_ACTIONS for key in keys):
        return action
    numbers = np.array(list(map(int, keys)), np.int32)
    return Labels(numbers[action.codes], list(map(str, range(numbers.max() + 1))))


def observations(names: Sequence[str], states: Sequence[Column]) -> np.ndarray:
    for name, column in zip(names, states, strict=True):
        if not isinstance(column, Labels) and np.isnan(column).any():
            raise ValueError(f"column {name!r} has blanks: fill them, or use fit_log")
    first, *others = states
    if not others and isinstance(first, Labels):
        return first.codes
    if not others and (np.asarray(first).clip(0, 2**31 - 1) // 1 == first).all():
        return np.asarray(first, np.int32)
    width = sum(len(x.names) if isinstance(x, Labels) else 1 for x in states)
    check_size("the log, with an indicator for each category,", length(first), width)
    parts = [
        x.codes[:, None] == np.arange(len(x.names)) if isinstance(x, Labels) else x for x in states
    ]
    return np.column_stack(parts).astype(float)
