"""Whether a log shares rows with a policy's training log.

Equal rows prove nothing, since rows recur by chance. But if two logs are independent, a row's twin
is no likelier to lie in the other log than in its own. Each test here looks for such an excess.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs.diagnostics import content, first_format
from fqi_jax.logs.diagnostics.content import Content, joint, twins
from fqi_jax.logs.diagnostics.thresholds import (
    CHANCE,
    CROWDED,
    DRIFT,
    EDITED,
    KEPT,
    KEPT_EPISODES,
    KEPT_STRETCHES,
    LENGTHS,
    NEARLY_ALL,
    SPANS,
    TELLING,
)
from fqi_jax.logs.log import Column, Log, Roles
from fqi_jax.logs.tables import Labels

ALL = 2**32


@pytree
class Sample:
    """The different rows or episodes [K] whose hash is below `limit`: a bottom-k sketch."""

    state: Any
    action: Any
    whole: Any
    count: Any
    length: Any
    crowded: Any
    limit: int = static()
    pairs: tuple[int, int] = static()  # `lone_pairs` by state, in the whole log


@pytree
class Sketch:
    """Hashes of rows. Whoever holds them can test guesses, and so recover a simple log."""

    rows: Sample
    episodes: Sample | None  # None if each is one row
    stretches: Any  # [S, 2], the halves of each hash, since JAX has no 64-bit integers by default
    total: int = static()  # of the rows, in any order
    decisions: int = static()  # the same, without their outcomes
    weighted: bool = static()
    ids: Any = None  # [3, K]: for some ids their hash, their episode's, and its surprise in 1/100


@pytree
class Training:
    """What a policy knows of its training log. Only the digests are in the policy's own file."""

    rows: str = static(default="")
    decisions: str = static(default="")
    weighted: bool = static(default=False)
    # A list in the first format. `save` writes it to a second file, for its owner alone.
    sketch: Sketch | list[int] | None = None

    @classmethod
    def of(cls, sketch: Sketch | list[int]) -> "Training":
        if not isinstance(sketch, Sketch):
            return cls(sketch=sketch)
        return cls(_digest(sketch.total), _digest(sketch.decisions), sketch.weighted, sketch)


def _digest(total: Any) -> str:
    return hashlib.sha256(str(int(total)).encode()).hexdigest()


def sketch_of(log: Log) -> Sketch:
    rows = episodes = content.own_rows(log)
    longer = None
    if log.episodes < len(log.cost):
        longer = _sample(episodes := content.episodes_of(log, rows), KEPT_EPISODES)
    sample = _sample(rows, KEPT - (0 if longer is None else len(longer.count)))
    stretches = _telling_stretches(log, rows).view(np.uint32).reshape(-1, 2)
    totals, ids = (int(rows.whole.sum()), int(rows.choice.sum())), None
    if log.id_hash is not None:
        name, surprise = log.id_hash[log.opens], content.surprise(episodes.choice, episodes.whole)
        first = np.unique(name, return_index=True)[1][:KEPT_EPISODES]
        ids = np.array([x[first] for x in (name, _short(episodes)[2], 100 * surprise)], np.uint32)
    return Sketch(sample, longer, stretches, *totals, content.has_counts(log), ids)


def overlaps(log: Log, roles: Roles, training: Training) -> bool:
    """`roles` are those of the policy."""
    named = dict(zip(map(str.casefold, log.roles.state), log.states, strict=False))
    if not named.keys() >= set(map(str.casefold, roles.state)):
        return False  # the policy cannot act on this log, and will say so
    columns, sketch = [named[name.casefold()] for name in roles.state], training.sketch
    if isinstance(sketch, list):
        return first_format.matches(log, columns, sketch)
    rows = content.rows_of(log, columns, training.weighted)
    if _digest(rows.whole.sum()) == training.rows:
        return True
    if _outcome(log.roles) != _outcome(roles) and _digest(rows.choice.sum()) == training.decisions:
        return True
    return sketch is not None and _shares_a_part(log, columns, rows, sketch)


def _shares_a_part(log: Log, columns: Sequence[Column], rows: Content, sketch: Sketch) -> bool:
    kept = np.array(sketch.stretches, order="C").view(np.uint64).ravel()
    if len(kept) and any(_among(x, kept).any() for _, x in _stretches(rows.whole)):
        return True
    # Paths that meet by chance go on together, so an episode's rows count as one. Not so where
    # measurements are too fine to meet.
    pairs = content.lone_pairs(rows.state, rows.whole)
    apart = pairs[0] == sketch.rows.pairs[0] == 0 and any(map(_is_fine, [log.cost, *columns]))
    if _shared(sketch.rows, rows, pairs, np.arange(len(log.cost)) if apart else log.episode):
        return True
    if sketch.episodes is None:
        return _same_under_their_ids(sketch, log.id_hash, rows)
    episodes = content.episodes_of(log, rows)
    if log.id_hash is not None and _same_under_their_ids(sketch, log.id_hash[log.opens], episodes):
        return True
    pairs = content.lone_pairs(episodes.state, episodes.whole)
    return _shared(sketch.episodes, episodes, pairs, np.arange(log.episodes))


def _same_under_their_ids(sketch: Sketch, ids: np.ndarray | None, episodes: Content) -> bool:
    """A likelihood ratio: of copies, against the same subjects with fresh outcomes."""
    if ids is None or sketch.ids is None:
        return False
    known, whole, surprise = np.array(sketch.ids, np.uint64)
    met = _among(known, ids)
    same = _among(known << 32 | whole, ids.astype(np.uint64) << 32 | _short(episodes)[2])[met]
    ratio = np.sum(np.where(same, surprise[met] / 100 + np.log1p(-EDITED), np.log(EDITED)))
    return bool(ratio > -np.log(CHANCE) and same.mean() >= NEARLY_ALL)


def _outcome(roles: Roles) -> set[str]:
    return {name.casefold() for name in (roles.cost, roles.gain) if name}


def _is_fine(column: Column) -> bool:
    return not isinstance(column, Labels) and 2 * len(np.unique(column)) > len(column)


def _among(values: np.ndarray, few: np.ndarray) -> np.ndarray:
    """`np.isin` would sort the `values`."""
    if not len(few):
        return np.zeros(len(values), bool)
    few = np.sort(few)
    return few[np.searchsorted(few, values).clip(max=len(few) - 1)] == values


def _stretches(rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each span, and a hash of the rows from each place on."""
    span = 1
    while span < min(SPANS[-1], len(rows)):
        rows, span = joint(rows[:-span], rows[span:]), 2 * span
        if span in SPANS:
            yield span, rows


def _telling_stretches(log: Log, rows: Content) -> np.ndarray:
    """Only outcomes count as luck: a fresh log may list the same subjects, treated alike."""
    outcome = content.hashed(log.cost)
    # A rare state would seem to foretell its own outcome.
    given = np.where(twins(rows.state) > CROWDED, rows.choice, content.hashed(log.action))
    luck = content.surprise(joint(given, np.roll(outcome, 1)), outcome)
    so_far, kept = np.append(0, np.cumsum(luck)), [np.zeros(0, np.uint64)]
    for span, hashes in _stretches(rows.whole):
        telling = hashes[so_far[span:] - so_far[:-span] > TELLING]
        # If some recur, the outcomes follow a pattern and are not luck.
        if len(telling) and np.diff(np.sort(telling)).all():
            kept.append(telling[:: -(-len(telling) // KEPT_STRETCHES)])
    return np.concatenate(kept)


def _short(units: Content) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    state, whole = ((x >> 32).astype(np.uint32) for x in (units.state, units.whole))
    return state, units.choice.astype(np.uint16), whole


def _sample(units: Content, size: int) -> Sample:
    _, first, count = np.unique(units.whole, return_index=True, return_counts=True)
    crowded = (twins(units.state) > CROWDED)[first]
    state, action, whole = _short(units.take(first))
    key = np.where(crowded, whole, state)
    limit = int(np.partition(key, size)[size]) if len(key) > size else ALL
    length = units.length[first].clip(max=LENGTHS[-1]).astype(np.uint8)
    fields = state, action, whole, count.astype(np.uint32), length, crowded
    pairs = content.lone_pairs(units.state, units.whole)
    kept: list[Any] = [*(x[key < limit] for x in fields), limit, pairs]
    return Sample(*kept)


class _Cells(NamedTuple):
    """The different contents [C] of both logs, within the sample."""

    state: np.ndarray
    stratum: np.ndarray  # a number for each state and action
    old: np.ndarray  # the count in the training log
    new: np.ndarray
    length: np.ndarray
    crowded: np.ndarray
    owner: np.ndarray  # the independent part of the new log in which it is found

    def totals(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The counts of each cell's group, in each log."""
        return np.bincount(groups, self.old)[groups], np.bincount(groups, self.new)[groups]

    def bunch(self, found: np.ndarray) -> float:
        """How many of the cells that are `found` come together."""
        return float(found.sum()) / len(np.unique(self.owner[found])) if found.any() else 1.0


def _pooled(sample: Sample, units: Content, owner: np.ndarray) -> _Cells:
    state, action, whole = _short(units)
    crowded = _among(state, np.asarray(sample.state)[np.asarray(sample.crowded)])
    inside = np.where(crowded, whole, state) < sample.limit

    def both(old: Any, new: np.ndarray) -> np.ndarray:
        return np.append(np.asarray(old), new[inside])

    state, count = both(sample.state, state), np.asarray(sample.count)
    choice = joint(state.astype(np.uint64), both(sample.action, action))
    keys = joint(choice, both(sample.whole, whole))
    _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    old, new = np.split(cell, [len(count)])
    owners = np.zeros(len(first), int)
    owners[new] = owner[inside]
    return _Cells(
        np.unique(state[first], return_inverse=True)[1],
        np.unique(choice[first], return_inverse=True)[1],
        np.bincount(old, count, len(first)), np.bincount(new, minlength=len(first)),
        both(sample.length, units.length)[first], both(sample.crowded, crowded)[first], owners,
    )  # fmt: skip


def _shared(sample: Sample, units: Content, pairs: tuple[int, int], owner: np.ndarray) -> bool:
    cells = _pooled(sample, units, owner)
    return _rare_states_recur(cells, sample, pairs) or _twins_split(cells) or _too_alike(cells)


def _rare_states_recur(cells: _Cells, sample: Sample, pairs: tuple[int, int]) -> bool:
    """Whether states that each log has once are in both too often, and with the same sequel."""
    from scipy.special import pdtrc

    old, new = cells.totals(cells.state)
    met = (old == 1) & (new == 1) & (cells.new == 1) & ~cells.crowded

    def chance(differ: bool, margin: float) -> float:
        """By Cauchy-Schwarz, pairs across logs are at most twice the geometric mean of those
        within them. The `margin` on a root is half its standard errors."""
        found = met & (cells.old == (0 if differ else 1))
        bunch = cells.bunch(found)
        roots = [np.sqrt(x[differ] / bunch) + margin for x in (sample.pairs, pairs)]
        expected = 2 * roots[0] * roots[1] * sample.limit / ALL
        return float(pdtrc(round(found.sum() / bunch) - 1, expected)) if found.any() else 1.0

    # If other sequels are too common as well, the logs share their subjects and not their rows.
    return chance(False, margin=1.5) < CHANCE and chance(True, margin=0.5) > 0.01


def _twins_split(cells: _Cells) -> bool:
    """Whether contents that occur twice are split between the logs too often, given how many
    rows each log has of their state and action."""
    from scipy.special import betainc

    twice = cells.old + cells.new == 2
    old, new = cells.totals(cells.stratum)
    across = 2 * old * new / ((old + new) * (old + new - 1)).clip(min=1)
    across = np.maximum(across, (DRIFT * across).clip(max=0.5))
    for length in LENGTHS:
        tested = twice & (cells.length >= length) & (across > 0) & (across < 1)
        if (split := tested & (cells.old == 1)).any():
            found, others = np.array([split.sum(), (tested & ~split).sum()]) / cells.bunch(split)
            if betainc(found, others + 1, across[tested].mean()) < CHANCE:  # a binomial tail
                return True
    return False


def _too_alike(cells: _Cells) -> bool:
    """The lower tail of Pearson's test that both logs have one law, given a state and action."""
    from scipy.special import chdtr

    old, new = cells.totals(cells.stratum)
    size, count = old + new, cells.old + cells.new
    share, freedom = old / size, 1 - count / size
    variance = count * share * (1 - share) * (size - count) / (size - 1).clip(min=1)
    # Whole counts can tie exactly. So sparse cells are left out, and rounding's variance is added.
    dense, rounding = variance >= 0.5, 1 / 12
    terms = freedom * ((cells.old - count * share) ** 2 + rounding) / (variance + rounding)
    return bool(dense.any() and chdtr(freedom[dense].sum(), terms[dense].sum()) < CHANCE)
