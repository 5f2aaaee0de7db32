"""States with their advice beside them, a batch at a time."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fqi_jax._files import atomic
from fqi_jax.logs.doubts import Diagnostic
from fqi_jax.logs.log.actions import by_column, typed
from fqi_jax.logs.log.schema import STEPS_LEFT
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.advice import (
    Advice,
    Tally,
    action_names,
    advise,
    caveats,
    gain_names,
    needs_caveats,
    request_for,
)
from fqi_jax.logs.policy.capacity import ration
from fqi_jax.logs.policy.past import Past, lacks_past, past_columns, past_of
from fqi_jax.logs.tables import File, Part, Table, columns, opened
from fqi_jax.logs.tables.folders import PARQUET
from fqi_jax.logs.tables.writing import Batch, Writer


class Wish(NamedTuple):
    """The flags of `fqi-jax act`."""

    allowed: str | None = None
    values: bool = False
    explore: float | None = None
    seed: int | None = None
    at_most: Mapping[str, int] | None = None
    accept: frozenset[str] = frozenset()
    caveats: bool = False  # whether any row has one, and so the output a column for them


def write_advice(
    out: Path | None, advisor: Advisor, states: Path, wish: Wish, **reading: str | None
) -> list[Diagnostic]:
    """In the format of the suffix of `out`; or as CSV on stdout."""
    suffix, notes = ".csv" if out is None else out.suffix.lower(), list[Diagnostic]()
    nothing = Advice.of_no_rows(len(advisor.labels), wish.values and bool(advisor.scorer.caution))
    with opened([states], request_for(advisor, **reading), notes) as files:
        past = _past(advisor, files, tally := Tally(len(files) > 1))
        wish = wish._replace(caveats=_has_caveats(advisor, files, wish, past))
        added = _added(advisor, nothing, wish, suffix == ".csv")
        writer = Writer(suffix, _samples(advisor, files), added)
        mode = "wb" if suffix in PARQUET else "w"
        target: Any = contextlib.nullcontext(sys.stdout) if out is None else atomic(out, mode)
        with target as file:
            writer.write(file, _advised(advisor, files, wish, suffix == ".csv", past, tally))
    return [*notes, *writer.diagnostics, *tally.diagnostics()]


def _samples(advisor: Advisor, files: Sequence[File]) -> Iterator[Part]:
    """The batches that show every column and its type. In JSON, any line may bring a new one."""
    for file in files:
        for part in file.batches():
            yield _without_earlier_advice(advisor, part)
            if part.objects is None:
                break


def _has_caveats(advisor: Advisor, files: Sequence[File], wish: Wish, past: Past) -> bool:
    """The header comes first, so the rows are checked in a pass of their own."""
    return any(
        needs_caveats(advisor, table, wish.allowed, own, wish.accept)
        for table, _, own in _batches(advisor, files, past)
    )


def _advised(
    advisor: Advisor, files: Sequence[File], wish: Wish, as_text: bool, past: Past, tally: Tally
) -> Iterator[Batch]:
    draws, rationed = np.random.default_rng(wish.seed), None
    if wish.at_most:  # any row may be the one that gains most, so all are seen first
        parts = (
            advise(advisor, x, wish.allowed, past=y, accept=wish.accept)
            for x, _, y in _batches(advisor, files, past)
        )
        rationed = ration(parts, wish.at_most, advisor.labels, wish.explore)
    for table, rows, own in _batches(advisor, files, past):
        advice = advise(
            advisor, table, wish.allowed, explore=wish.explore or 0, seed=draws, past=own,
            gains=wish.values and bool(advisor.scorer.caution), accept=wish.accept,
        )  # fmt: skip
        tally.add(table, advice.flags)
        advice = advice if rationed is None else advice._replace(action=rationed[rows])
        yield table.parts[0], list(_added(advisor, advice, wish, as_text).values())


def _batches(
    advisor: Advisor, files: Sequence[File], past: Past
) -> Iterator[tuple[Table, np.ndarray, Past]]:
    """Each one, with its rows' places in the whole input and their part of the `past`."""
    done = 0
    for part in (part for file in files for part in file.batches()):
        rows, done = done + np.arange(part.rows), done + part.rows
        own = {name: column.take(rows) for name, column in past.items()}
        yield Table(_without_earlier_advice(advisor, part)), rows, own


def _past(advisor: Advisor, files: Sequence[File], tally: Tally) -> Past:
    """An episode's rows may be in any batch, so the few columns that tell its past are held."""
    parts, schema = list[Part](), advisor.schema
    for table, *_ in _batches(advisor, files, {}) if schema.previous else ():
        if not (parts or lacks_past(table, schema)):
            return {}
        (part,), steps = table.parts, [STEPS_LEFT] if table.has(STEPS_LEFT) else []
        kept: list[Any] = list(map(part.column, names := past_columns(table, schema) + steps))
        parts.append(
            Part(part.name, names, kept, part.rows, part.lines, part.unit, 0, part.spelling)
        )
    if not sum(part.rows for part in parts):
        return {}
    past = past_of(whole := Table(*parts), schema)
    tally.others += whole.diagnostics
    return past


def _without_earlier_advice(advisor: Advisor, part: Part) -> Part:
    """So that the output can be read again, without its columns piling up."""
    roles, best = advisor.schema.roles, action_names(advisor, "best")
    if best[0] not in part.names or best[0] in set(roles.columns) - {roles.propensity}:
        return part
    first = part.names.index(best[0])
    if "value" in part.names[first:]:  # advice always has one, or else this is the user's own
        ours = {*best, "value", "propensity", "caveat", *gain_names(advisor)}
        ours.update(f"value_{label}" for label in advisor.labels)
        kept = [at for at, name in enumerate(part.names) if at < first or name not in ours]
        part.names, part.columns = (
            [part.names[at] for at in kept],
            [part.columns[at] for at in kept],
        )
    return part


def _added(
    advisor: Advisor, advice: Advice, wish: Wish, as_text: bool
) -> dict[str, columns.Column]:
    """The advice's own columns."""

    def actions(codes: np.ndarray) -> Iterator[columns.Column]:
        for labels in by_column(advisor.labels, advisor.schema.roles.action):
            cells = columns.of(labels if as_text else typed(labels))
            yield columns.plain(cells).take(pa.array(codes))

    def numbers(values: np.ndarray) -> columns.Column:
        printed = np.char.mod(f"%.{12 if advisor.offset else 6}g", values) if as_text else values
        return columns.of(pa.array(printed, pa.string() if as_text else None, np.isnan(values)))

    found = dict(zip(action_names(advisor, "best"), actions(advice.action), strict=True))
    found["value"] = numbers(advice.values[np.arange(len(advice.action)), advice.action])
    if wish.values:
        found |= {
            f"value_{x}": numbers(y) for x, y in zip(advisor.labels, advice.values.T, strict=True)
        }
    if wish.explore is not None:
        found["propensity"] = numbers(advice.propensity)
    if (gains := advice.gains) is not None:
        shown = [*actions(gains.usual), *map(numbers, [*gains.gain.T, *gains.error.T])]
        found |= zip(gain_names(advisor), shown, strict=True)
    if wish.caveats:
        found["caveat"] = columns.of(pa.array(caveats(advice), pa.string()))
    return found
