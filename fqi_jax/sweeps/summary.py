"""Means over seeds, with 95% intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

Row = dict[str, Any]

_Z = float(scipy.stats.norm.ppf(0.975))


def groups(rows: Sequence[Row], by: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    grouped: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        grouped.setdefault(tuple(row[name] for name in by), []).append(row)
    return grouped


def summarise(rows: Sequence[Row], column: str, by: Sequence[str] | None = None) -> list[Row]:
    """The `mean`, `low`, `high`, `standard_error` and `seeds` of `column` in each group.

    `by` defaults to the columns before "seed". The interval is Student's; for a column of zeros
    and ones it is Wilson's, which keeps a width when all seeds agree.
    """
    by = _settings(rows) if by is None else by
    binary = all(row[column] in (0, 1) for row in rows)
    summaries = []
    for values, group in groups(rows, by).items():
        summary = _student([row[column] for row in group])
        if binary:
            test = scipy.stats.binomtest(int(sum(row[column] for row in group)), len(group))
            summary["low"], summary["high"] = map(float, test.proportion_ci(method="wilson"))
        summaries.append(dict(zip(by, values, strict=True)) | summary)
    return summaries


def paired_difference(
    rows: Sequence[Row], column: str, first: str = "log", second: str = "squared"
) -> list[Row]:
    """As `summarise`, for `column` under loss `first` minus under `second`, seed by seed.

    For zeros and ones the interval is Agresti and Min's (2005).
    """
    by = [name for name in _settings(rows) if name != "loss"]
    if missing := {first, second} - {row["loss"] for row in rows}:
        raise ValueError(f"the table has no loss {missing.pop()!r}")
    binary = all(row[column] in (0, 1) for row in rows)
    summaries = []
    for values, group in groups(rows, by).items():
        a, b = ({r["seed"]: r[column] for r in group if r["loss"] == x} for x in (first, second))
        differences = np.array([a[seed] - b[seed] for seed in a if seed in b], float)
        summary = _student(differences)
        if binary:
            count = len(differences) + 2
            centre = float(differences.sum()) / count
            half = _Z * float(((np.abs(differences).sum() + 1) / count - centre**2) / count) ** 0.5
            summary["low"], summary["high"] = max(-1, centre - half), min(1, centre + half)
        summaries.append(dict(zip(by, values, strict=True)) | summary)
    return summaries


def _settings(rows: Sequence[Row]) -> list[str]:
    columns = list(rows[0])
    return columns[: columns.index("seed")]


def _student(values: Any) -> Row:
    mean, count = float(np.mean(values)), len(values)
    error = float(scipy.stats.sem(values)) if count > 1 else np.nan
    half = float(scipy.stats.t.ppf(0.975, count - 1)) * error
    bounds = {"low": mean - half, "high": mean + half}
    return {"mean": mean, **bounds, "standard_error": error, "seeds": count}
