"""Rows that sum up the others, as a spreadsheet's last one often does."""

import contextlib
import re

import numpy as np

from fqi_jax.logs.log.thresholds import SHEET_ROWS, TOTAL_ROUNDING, TOTAL_TERMS
from fqi_jax.logs.tables import Labels, Part, Table, columns

_TOTAL = re.compile(
    r"(?i)(.*\s)?((sub-?)?tota(l|ls|le|al|ux)(\s.*)?"
    r"|sum|summe|somme|suma|gesamt\w*|average|mean)\W*"
)


def check_totals(table: Table, action: Labels, outcome: np.ndarray) -> None:
    """`action` and `outcome` are those of all the table's rows."""
    named = action.mask(_TOTAL.fullmatch)
    for file, start in zip(table.parts, table.starts, strict=True):
        if file.rows < 3:
            continue
        own = slice(start, start + file.rows)
        codes, values, marked = action.codes[own], np.nan_to_num(outcome[own]), named[own].copy()
        margin = _totals_in_margin(file)
        marked[-1] |= margin[-1] and not margin[-2]
        for rows in (marked | margin, marked):  # the margin's others may be real labels
            if rows.any() and _sum_up(values, rows):
                cause = "sums up other rows, and is no decision: remove the rows of totals"
                raise ValueError(f"{file.name}: {file.position(int(rows.argmax()))} {cause}")
        is_sum = np.isclose(values[-1], values[:-1].sum(), 1e-9, 0) and values[-1] != 0
        suspect = marked[-1] or (is_sum and np.count_nonzero(values[:-1]) >= TOTAL_TERMS)
        if suspect and codes[-1] not in codes[:-1] and action.names[codes[-1]]:
            table.note("total-row", own.stop - 1)


def _totals_in_margin(file: Part) -> np.ndarray:
    """The rows [N] that their first cell calls a total. Its column may have no role."""
    found = np.zeros(file.rows, bool)
    with contextlib.suppress(ValueError):  # it was not kept
        if columns.is_text(first := file.at(0)):
            last = columns.plain(first[max(file.rows - SHEET_ROWS, 0) :])
            found[-SHEET_ROWS:] = columns.mask_of(last, rf"^\s*(?:{_TOTAL.pattern})$")
    return found


def _sum_up(values: np.ndarray, marked: np.ndarray) -> bool:
    """Whether each `marked` row has the sum or the mean of the rows since the last, or of all."""
    sums, counts = (np.cumsum(x * ~marked) for x in (values, 1))
    since = [np.diff(x[marked], prepend=0) for x in (sums, counts)]
    if counts[-1] < 2:
        return False
    found = [since[0], since[0] / since[1].clip(min=1), sums[-1], sums[-1] / counts[-1]]
    fits = np.any([np.isclose(values[marked], x, TOTAL_ROUNDING, 0) for x in found], 0)
    return bool(fits.all() and values[marked].any())
