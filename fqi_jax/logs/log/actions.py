"""A log's actions: their labels, which may span several columns, and which of them are allowed."""

import csv
import io
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs.log import cells
from fqi_jax.logs.log.thresholds import ID_ROWS, MANY_AMOUNTS, MANY_IDS, MAX_ACTIONS, MAX_STAGES
from fqi_jax.logs.tables import Labels, Table, nested
from fqi_jax.logs.tables.columns import text_of
from fqi_jax.logs.tables.labels import MISSING, code_key

JOINT = "+"


def read_actions(table: Table, columns: Sequence[str]) -> tuple[Labels, np.ndarray]:
    """Each row's action, and which rows have one."""
    parts, filled = zip(*(_part(table, column, not columns[1:]) for column in columns), strict=True)
    labels, acted = parts[0], np.any(filled, 0)
    if len(parts) > 1:
        number = cells.row_numbers([part.codes for part in parts])
        first = np.unique(number, return_index=True)[1][: MAX_ACTIONS + 2]
        names = [joined([part.names[part.codes[row]] for part in parts]) for row in first]
        labels = Labels(number.clip(max=len(names) - 1), names)
    if len(np.unique(labels.codes[acted])) > MAX_ACTIONS:
        raise ValueError(f"{table.name}: {too_many_actions(columns)}")
    return labels, acted


def too_many_actions(columns: Sequence[str]) -> str:
    found = f"{', '.join(map(repr, columns))} has too many different actions"
    return f"{found}; the limit is {MAX_ACTIONS:,}: if they are doses or prices, add `amounts`"


def _part(table: Table, column: str, alone: bool) -> tuple[Labels, np.ndarray]:
    """Among numbers, words such as NA mean no action."""
    labels = cells.exact_labels(table, column)
    if len(labels.names) > MAX_ACTIONS + 1:  # about to be refused
        return labels, labels.mask(bool)
    words = [name for name in labels.names if not cells.like_a_number(name)]
    strays = [word for word in words if word.lower() not in MISSING - {"none"}]
    cells.note_spellings(table, column, labels)
    if len(words) == len(labels.names) or strays:
        if len(words) < len(labels.names):
            table.note("numbers-and-words", quote=repr(strays[0]), column=column)
        cells.note_missing(table, column, labels)
        return labels, labels.mask(bool)
    acted, count = labels.mask(cells.like_a_number), len(labels.names) - len(words)
    ids = [int(key) for key in map(code_key, labels.names) if key.isdecimal()]
    counts_up = len(ids) == count and max(ids) - min(ids) < 2 * count
    rare = count > MANY_IDS and acted.sum() < ID_ROWS * count
    if MANY_AMOUNTS < count <= MAX_ACTIONS and (rare or not counts_up):
        usable = alone and np.isfinite(table.numbers(column)[acted]).all()
        table.note("many-amounts", column=column, count=count, numbers="numbers" if usable else "")
    return labels, acted


def joined(parts: Sequence[str]) -> str:
    """One label for an action of several columns, from which `split` gets them back.

    >>> joined(["phone", "a+b", "1.0"])
    'phone+"a+b"+1'
    """
    text = io.StringIO()
    plain = (code_key(part) if cells.like_a_number(part) else part for part in parts)
    csv.writer(text, delimiter=JOINT).writerow(plain)
    return text.getvalue().removesuffix("\r\n")


def label_of(action: Any) -> str:
    """Of one that a user gives as a value, or as a value for each of its columns."""
    several = isinstance(action, tuple | list)
    return joined(list(map(text_of, action))) if several else text_of(action)


def split(label: str) -> list[str]:
    return next(csv.reader([label], delimiter=JOINT))


def typed(labels: list[str]) -> list[Any]:
    """As numbers or as booleans, if all of them are and nothing is lost."""
    if {label.lower() for label in labels} <= {"true", "false"}:
        return [label.lower() == "true" for label in labels]
    for kind in (int, float):
        try:
            if all(str(kind(label)) == label for label in labels):
                return list(map(kind, labels))
        except ValueError:
            continue
    return labels


def by_column(labels: list[str], columns: str | tuple[str, ...]) -> list[list[str]]:
    """The labels of each of the action's `columns`."""
    if isinstance(columns, str):
        return [labels]
    return list(map(list, zip(*map(split, labels), strict=True)))


def typed_actions(labels: list[str], columns: str | tuple[str, ...]) -> list[Any]:
    parts = list(map(typed, by_column(labels, columns)))
    return parts[0] if isinstance(columns, str) else list(zip(*parts, strict=True))


def allowed_masks(lists: Labels, actions: list[str]) -> np.ndarray:
    """[N, A] from cells that hold a list, or labels joined by a bar. A blank allows them all."""
    members = [_members(cell, actions) for cell in lists.names]
    owner = np.repeat(np.arange(len(members)), list(map(len, members)))
    action = Labels.of(label for labels in members for label in labels).among(actions)
    masks = np.zeros((len(members), len(actions)), bool)
    masks[owner[action >= 0], action[action >= 0]] = True
    masks[[not cell for cell in lists.names]] = True
    return masks[lists.codes]


def _members(cell: str, actions: list[str]) -> list[str]:
    if cell in actions:
        return [cell]
    if not isinstance(found := nested.parsed(cell), list | tuple):
        return cell.split("|")
    return list(map(label_of, found))


@pytree
class Stages:
    """A state column that tells which actions are allowed, for rows that do not say."""

    column: int = static()
    levels: list[Any] = static()
    masks: Any  # [L, A]

    @classmethod
    def find(cls, states: Sequence[cells.Column], masks: np.ndarray) -> Self | None:
        """The first such column, if there is one. `masks` [N, A] are those of the `states`."""
        for at, column in enumerate(states):
            codes = cells.levels_of(column)
            first = np.unique(codes, return_index=True)[1]
            few = len(first) <= min(MAX_STAGES, len(codes) // 2)
            if few and (masks[first][codes] == masks).all():
                levels = column.names if isinstance(column, Labels) else column[first].tolist()
                return cls(at, levels, masks[first])
        return None

    def __call__(self, states: Sequence[cells.Column]) -> tuple[np.ndarray, np.ndarray]:
        """The masks [N, A], and where they are known. Elsewhere they allow every action."""
        codes = cells.positions(states[self.column], self.levels)
        return np.asarray(self.masks)[codes] | (codes < 0)[:, None], codes >= 0
