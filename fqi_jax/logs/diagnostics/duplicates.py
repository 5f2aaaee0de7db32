"""Files and episodes that a log holds twice, told from those that agree by chance."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from fqi_jax.logs.diagnostics import content
from fqi_jax.logs.diagnostics.content import Content, twins
from fqi_jax.logs.diagnostics.thresholds import (
    EVIDENCE,
    FILE_CHANCE,
    MOST_COPIES,
    NEAR_MISSES,
    NEARLY_ALL,
    OWN_STATES,
    SCREENED,
    TELLING,
)
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log
from fqi_jax.logs.tables import Part, Table
from fqi_jax.logs.tables.labels import name_key


def copies(log: Log, table: Table) -> Iterator[Diagnostic]:
    rows = content.own_rows(log)
    if table.parts[1:] and (files := _copied_file(table, log.source_row, rows.whole)):
        yield doubt("copied-file", files[1].name, files[0].name)
        return
    episodes = content.episodes_of(log, rows)
    _, first, kind, count = np.unique(episodes.whole, True, True, True)
    if len(first) == log.episodes:
        return
    source, each = first[kind], np.arange(log.episodes)
    source = np.where(
        _copied(log, rows, episodes, source == each, count[kind])[source], source, each
    )
    if (source == each).all():
        source = _by_arrangement(log, table, episodes)
    if (found := source != each).any():
        copy, starts = int(found.argmax()), log.source_row[log.opens]
        places = (table.position(int(starts[x])) for x in (copy, source[copy]))
        unit = "rows" if log.episodes == len(log.cost) else "episodes"
        yield doubt("copies", *places, count=found.sum(), episodes=log.episodes, unit=unit)


def _by_arrangement(log: Log, table: Table, episodes: Content) -> np.ndarray:
    """The one [E] that each episode is a copy of, or itself. Episodes with few possible values
    agree by chance, but not as a whole log that repeats, in runs of one length, or by an id."""
    whole, each = episodes.whole, np.arange(log.episodes)
    luck, runs = content.surprise(episodes.choice, whole), np.flatnonzero(np.diff(whole)) + 1
    for times in (x for x in range(MOST_COPIES, 1, -1) if not log.episodes % x):
        part = log.episodes // times
        if (whole[part:] == whole[:-part]).all():  # a short pattern that repeats is a design
            short = any((whole[x:] == whole[:-x]).all() for x in range(1, min(part, SCREENED)))
            return each % part if luck[:part].sum() > TELLING and not short else each
    if len(runs) > 2 * EVIDENCE and (times := np.gcd.reduce([*runs, log.episodes])) > 1:
        varied = len(np.unique(np.diff(runs))) > 2  # a design's runs are alike
        return each - each % times if varied and luck.sum() > times * TELLING else each
    used, kinds = set(map(name_key, log.roles.columns)), len(np.unique(whole))
    for name in (x for x in table.names if name_key(x) not in used and log.episodes < 2**20):
        with contextlib.suppress(ValueError):  # it was not kept
            ids = table.labels(name).codes[log.source_row[log.opens]]
            _, first, same = np.unique(ids, return_index=True, return_inverse=True)
            copied = first[same] != each
            is_id = len(first) > max(EVIDENCE * kinds, log.episodes / MOST_COPIES)
            if is_id and luck[copied].sum() > TELLING and (whole[first[same]] == whole).all():
                return first[same]
    return each


def _copied_file(table: Table, places: np.ndarray, rows: np.ndarray) -> tuple[Part, ...]:
    from scipy.special import gammaln

    order = np.argsort(places)
    cuts = np.searchsorted(places[order], table.starts[1:])
    parts = np.split(rows[order], cuts)
    shares = np.split(np.log(twins(rows) / len(rows))[order], cuts)
    unlikely = math.log(FILE_CHANCE / math.comb(len(parts), 2))
    seen: dict[int, int] = {}
    for at, part in enumerate(parts):
        if (earlier := seen.setdefault(int(part.sum()), at)) == at or not len(part):
            continue
        counts = np.unique(part, return_counts=True)[1]
        multinomial = gammaln(len(part) + 1) - gammaln(counts + 1).sum() + shares[at].sum()
        in_order = (
            np.array_equal(part, parts[earlier]) and np.count_nonzero(np.diff(part)) > EVIDENCE
        )
        files = table.parts[earlier], table.parts[at]
        if (in_order or multinomial < unlikely) and _same_cells(*files):
            return files
    return ()


def _same_cells(first: Part, second: Part) -> bool:
    """A column that the log does not use, such as a date, may tell two files apart."""
    names = [x for x in first.names if first.names.count(x) == second.names.count(x) == 1]
    for name in names:
        with contextlib.suppress(ValueError):  # it was not kept, or it has errors
            cells = (Table(part).labels(name) for part in (first, second))
            sums = (content.mixed(content.hashed(x)).sum() for x in cells)
            if len(set(sums)) > 1:
                return False
    return True


def _copied(
    log: Log, rows: Content, episodes: Content, original: np.ndarray, count: np.ndarray
) -> np.ndarray:
    """Which `original` episodes [E] have copies that chance does not explain."""
    kept, repeated = original[log.episode], original & (count > 1)
    rows, episode, opens = rows.take(kept), log.episode[kept], log.opens[kept]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(episode, values, log.episodes)

    own_states, long = total(twins(rows.state) == 1), np.zeros_like(repeated)
    if not opens.all():
        # By the log's own frequencies, as a Markov chain: a path with no choices is no surprise.
        luck = total(content.surprise(np.roll(rows.whole, 1) * ~opens, rows.whole))
        long = repeated & ((luck > TELLING) | (own_states >= OWN_STATES))
    # Chance gives some episodes twice and some three times. A mistake copies them all alike.
    if long.any() and _all_alike(count[long]):
        return long
    if _too_fine_to_recur(log.cost[kept], count[episode]):
        return repeated
    # The same subjects, seen again, would sometimes get another action or outcome.
    near = max(content.lone_pairs(x, episodes.whole)[1] for x in (episodes.state, episodes.choice))
    own = repeated & (own_states > 0)
    if own.sum() >= max(EVIDENCE, NEAR_MISSES * near) and _all_alike(count[own]):
        return own
    everything = repeated.sum() >= EVIDENCE and np.gcd.reduce(count[original]) > 1
    # Where an action always has one result, a balanced design looks like copies.
    by_luck = len(np.unique(episodes.choice)) < original.sum()
    return repeated & (everything and by_luck)


def _all_alike(counts: np.ndarray) -> bool:
    return bool(np.bincount(counts).max() >= NEARLY_ALL * len(counts))


def _too_fine_to_recur(outcomes: np.ndarray, count: np.ndarray) -> bool:
    """Whether outcomes are repeated far more often than they miss by the smallest step."""
    values, place, counts = np.unique(outcomes, return_inverse=True, return_counts=True)
    found = count[(count > 1) & (counts[place] == 1)]
    if len(found) < EVIDENCE:
        return False
    gaps = np.diff(values)
    step = np.maximum(gaps.min(), np.spacing(np.abs(values[1:]).astype(np.float32)))
    near = (gaps < 1.5 * step).sum() + (counts == 2).sum()
    return bool(len(found) > 10 * near and _all_alike(found))
