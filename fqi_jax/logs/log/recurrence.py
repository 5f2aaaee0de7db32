"""How often a log's states recur, and which of its values too few episodes share to be stored."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fqi_jax.logs.log import cells
from fqi_jax.logs.log.thresholds import CROWD, MANY_VALUES, MIN_EPISODES, PRIVATE_ROWS, RECURRING


class Recurrence(NamedTuple):
    states: int  # different ones in which a decision was made; at least, if they do not recur
    in_states: bool  # whether most rows share their state with another
    in_cells: bool  # and their action too
    lone: int  # the states that only one episode has


def recurrence(
    states: Sequence[cells.Column], now: np.ndarray, action: np.ndarray, episode: np.ndarray,
    copies: np.ndarray,
) -> Recurrence:  # fmt: skip
    for column in states:  # one with many values settles it, and is much quicker to count
        values = len(np.unique(column[now])) if isinstance(column, np.ndarray) else 0
        if values > max(MANY_VALUES, copies.sum() * (1 - RECURRING / 2)):
            return Recurrence(values, False, False, values)
    state = cells.row_numbers([cells.levels_of(column)[now] for column in states])

    def mostly_shared(group: np.ndarray) -> bool:
        counts = np.bincount(group, copies)
        return bool(counts[counts > 1].sum() > RECURRING * counts.sum())

    lone = int((holders(state, episode, copies, MIN_EPISODES) <= 1).sum())
    cell = cells.row_numbers([state, action])
    return Recurrence(int(state.max()) + 1, mostly_shared(state), mostly_shared(cell), lone)


def holders(
    codes: np.ndarray, episode: np.ndarray, copies: np.ndarray, least: int = CROWD
) -> np.ndarray:
    """How many episodes have each code; or how many rows, if the episodes are under `least`."""
    if least <= episode[-1] + 1 < len(episode):
        first = np.unique(episode * (int(codes.max()) + 1) + codes, return_index=True)[1]
        codes, copies = codes[first], copies[first]
    return np.bincount(codes, copies)


def top_coded(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """With the few most extreme moved in to the next, for a model that stores quantiles."""
    each = once_an_episode(values, episode)
    if len(each := each[~np.isnan(each)]) < PRIVATE_ROWS:
        return values
    ends = [CROWD - 1, len(each) - CROWD]
    return values.clip(*np.partition(each, ends)[ends])


def once_an_episode(values: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """A patient's weight is in all of their rows, yet theirs alone. A log of few episodes has no
    crowd to hide one in, and is left as it is."""
    if episode[-1] + 1 < PRIVATE_ROWS:
        return values
    return values[np.append(True, (values[1:] != values[:-1]) | (episode[1:] != episode[:-1]))]


def rounded_range(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """A range that follows from the extremes of `values`. An end that few of them reach moves out
    to a round number, by up to a tenth of the width."""
    if not 0 < (width := high / 2 - low / 2) < math.inf:
        return low, high
    power = 10.0 ** math.floor(math.log10(width / 5))
    step = power * max(x for x in (1, 2, 5) if x == 1 or x * power <= width / 5)
    rare = [(values == end.reduce(values)).sum() < CROWD for end in (np.fmin, np.fmax)]
    return (
        step * math.ceil(low / step - 1.001) if rare[0] and low else low,
        step * math.floor(high / step + 1.001) if rare[1] and high else high,
    )


def span_of(
    values: np.ndarray, episode: np.ndarray, within: np.ndarray | None = None
) -> tuple[float, float]:
    """The rounded range of a column [N]; or of more numbers that it lies `within`."""
    ends = (float(end.reduce(values if within is None else within)) for end in (np.fmin, np.fmax))
    return rounded_range(once_an_episode(values, episode), *ends)
