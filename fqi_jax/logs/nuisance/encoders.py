"""From state columns to observations: a table's state numbers, or standardised features."""

from typing import Any, Self

import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax._pytree import pytree, static
from fqi_jax.logs.log import Column, Log
from fqi_jax.logs.log.cells import length, positions, row_numbers
from fqi_jax.logs.log.recurrence import holders, top_coded
from fqi_jax.logs.log.thresholds import CROWD, HANDFUL
from fqi_jax.logs.nuisance import thresholds as t
from fqi_jax.logs.tables import Labels


@pytree
class StateNumbers:
    """Numbers the states that decisions were made in. All others share the last number."""

    levels: list[list[Any]] = static()  # per column, its labels or its sorted numbers
    states: Any  # [S, C], positions in `levels`
    counts: Any = None  # [S], of the decisions

    @classmethod
    def of(cls, log: Log) -> Self:
        levels = [x.names if isinstance(x, Labels) else np.unique(x).tolist() for x in log.states]
        codes = [x.astype(np.int32)[log.now] for x in map(positions, log.states, levels)]
        _, first, state = np.unique(row_numbers(codes), return_index=True, return_inverse=True)
        counts = np.bincount(state, log.row_weight).astype(np.float32)
        return cls(levels, np.stack([x[first] for x in codes], 1), counts)

    @property
    def categorical(self) -> list[bool]:
        return [isinstance(levels[0], str) for levels in self.levels]

    @property
    def takes_blanks(self) -> list[bool]:
        return [any(x == "" or x != x for x in levels) for levels in self.levels]

    def __call__(self, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
        """Observations [M], and which states are known."""
        pairs = zip(np.asarray(self.states).T, map(positions, columns, self.levels), strict=True)
        numbers = row_numbers([np.concatenate(pair, dtype=np.int32) for pair in pairs])
        count = len(self.states)
        lookup = np.full(numbers.max() + 1, count, np.int32)
        lookup[numbers[:count]] = np.arange(count)
        obs = lookup[numbers[count:]]
        return obs, obs < count

    def with_fallbacks(self, q: np.ndarray) -> tuple["StateNumbers", np.ndarray]:
        """More states, in each of which one column is new; and the table `q` [S, A] with them.

        Such a state has the mean of the finite values of those that share its other columns.
        """
        states, tried = np.asarray(self.states), np.isfinite(q)
        weight = tried * (1.0 if self.counts is None else np.asarray(self.counts, float)[:, None])
        every, values = [states], [q]
        for column in range(len(self.levels)) if len(self.levels) > 1 else ():
            blurred = np.where(np.arange(len(self.levels)) == column, -1, states)
            distinct, group = np.unique(blurred, axis=0, return_inverse=True)
            sums, total = np.zeros((2, len(distinct), q.shape[1]))
            np.add.at(sums, group, weight * np.where(tried, q, 0))
            np.add.at(total, group, weight)
            every.append(distinct)
            values.append(np.divide(sums, total, out=np.full_like(sums, np.inf), where=total > 0))
        return StateNumbers(self.levels, np.concatenate(every)), np.concatenate(values)


@pytree
class Standardiser:
    """Numbers are centred and scaled, in float64. Categories become indicators."""

    columns: list[Any] = static()  # per column, its labels or (centre, spread)
    open_ended: tuple[int, ...] = static(default=())  # columns in which other labels are expected
    gaps: tuple[int, ...] = static(default=())  # numeric ones with blanks: an indicator each, last

    @classmethod
    def of(cls, log: Log, robust: bool = True) -> Self:
        """A `robust` one is for a model that ranks its inputs: no outlier rounds the other numbers
        together. Otherwise they get mean 0 and deviation 1. Rare labels get no indicator."""
        columns, open_ended, gaps = list[Any](), [], []
        for at, column in enumerate(x.take(log.now) for x in log.states):
            if isinstance(column, Labels):
                most = t.KEPT_CATEGORIES if robust else t.MAX_CATEGORIES
                columns.append(kept := common_labels(column, log, most))
                pooled = (column.among(kept) < 0).mean()
                if pooled > t.POOLED or (pooled and len(column.names) > t.FEW_CATEGORIES):
                    open_ended.append(at)
                continue
            filled = top_coded(column, log.episode)[~np.isnan(column)]
            gaps += [at] if len(filled) < len(column) else []
            scale = _middle_and_spread if robust else _moments
            columns.append(scale(filled) if len(filled) else (0.0, np.inf))
        return cls(columns, tuple(open_ended), tuple(gaps))

    @property
    def owners(self) -> np.ndarray:
        """The column [width] that each input comes from."""
        sizes = [len(column) if isinstance(column, list) else 1 for column in self.columns]
        owners = np.append(np.repeat(np.arange(len(sizes)), sizes), self.gaps).astype(int)
        return owners if len(owners) else np.zeros(1, int)

    @property
    def categorical(self) -> list[bool]:
        return [isinstance(column, list) for column in self.columns]

    @property
    def takes_blanks(self) -> list[bool]:
        return [at in self.gaps or "" in rule for at, rule in enumerate(self.columns)]

    @property
    def width(self) -> int:
        return len(self.owners)

    def __call__(self, columns: list[Column]) -> tuple[np.ndarray, np.ndarray]:
        """Observations [M, width], and which states have only known categories and blanks."""
        rows = length(columns[0])
        if self.width > t.MAX_INPUTS or rows * self.width > t.MAX_NUMBERS:
            raise ValueError(
                f"{rows:,} states of {self.width:,} inputs, one per number and category, are too "
                f"many: the limits are {t.MAX_INPUTS:,} inputs and {t.MAX_NUMBERS:,} values in all"
            )
        obs, known, at = np.zeros((rows, self.width), float_dtype()), np.ones(rows, bool), 0
        for index, (column, rule) in enumerate(zip(columns, self.columns, strict=True)):
            if isinstance(column, Labels):
                codes = column.among(rule)
                obs[codes >= 0, at + codes[codes >= 0]] = 1
                known, at = known & ((codes >= 0) | (index in self.open_ended)), at + len(rule)
            else:
                with np.errstate(over="ignore"):
                    obs[:, at] = np.nan_to_num((column - rule[0]) / rule[1]).clip(-1e6, 1e6)
                known, at = known & (~np.isnan(column) | (index in self.gaps)), at + 1
        for place, index in enumerate(self.gaps, at):
            obs[:, place] = np.isnan(np.asarray(columns[index]))
        return obs, known


def stands_alone(log: Log, wants_table: bool = False) -> bool:
    """Whether no state says anything of another: ids, or a handful of labels. `wants_table` says
    that an option for tables alone was given."""
    first, *others = given = log.states[: len(log.schema.untimed) or 1]
    if not others and isinstance(first, Labels):
        return True
    labels = all(isinstance(column, Labels) for column in given)
    if not (labels or (not others and not (np.asarray(first)[log.now] % 1 > 0).any())):
        return False
    if wants_table or log.recurrence.states <= HANDFUL * (log.schema.preparation.horizon or 1):
        return True
    # Whole numbers are ids if they recur. If most rows have their own, they are an amount.
    return not labels and log.recurrence.in_states and not log.reveals_rows


def common_labels(labels: Labels, log: Log, most: int) -> list[str]:
    """Of each row's `labels` [N], those that enough episodes have for a policy to hold them."""
    counts = np.where(
        np.array(labels.names) == "", np.inf, holders(labels.codes, log.episode, log.copies)
    )
    common = np.argsort(-counts, kind="stable")[:most]
    return [labels.names[code] for code in np.sort(common[counts[common] >= CROWD])]


def _moments(values: np.ndarray) -> tuple[float, float]:
    if values.min() == values.max():  # it says nothing, so no later value may matter
        return float(values[0]), np.inf
    size = np.abs(values).max()  # squares of the raw values could overflow
    return float(size * (values / size).mean()), float(size * (values / size).std())


def _middle_and_spread(values: np.ndarray) -> tuple[float, float]:
    middle = np.quantile(values, 0.5, method="lower")
    halves = np.abs(values / 2 - middle / 2)  # a whole distance could overflow
    return float(middle), float(np.median(halves[halves > 0])) if halves.any() else np.inf


Encoder = StateNumbers | Standardiser
