"""Means over seeds, with 95% intervals."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

Row = dict[str, Any]

_Z = NormalDist().inv_cdf(0.975)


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
            summary |= _wilson(summary["mean"], len(group))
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
    columns = list(rows[0]) if rows else ["seed"]
    return columns[: columns.index("seed")]


def _wilson(share: float, count: int) -> Row:
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    half = (pull * share * (1 - share) + pull**2 / 4) ** 0.5 / (1 + pull)
    return {"low": centre - half if share > 0 else 0.0, "high": centre + half if share < 1 else 1.0}


def _student(values: Any) -> Row:
    from scipy.special import stdtrit  # `scipy.stats` takes a second longer to import

    mean, count = float(np.mean(values)), len(values)
    with np.errstate(invalid="ignore"):  # a failed run's infinity gives NaN
        error = float(np.std(values, ddof=1)) / count**0.5 if count > 1 else np.nan
    half = float(stdtrit(count - 1, 0.975)) * error
    bounds = {"low": mean - half, "high": mean + half}
    return {"mean": mean, **bounds, "standard_error": error, "seeds": count}
