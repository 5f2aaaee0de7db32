"""Intervals on one axis, with places in percent of its width."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fqi_jax._files import printable
from fqi_jax.logs.output.rounding import percent, rounded, to_decimals
from fqi_jax.logs.output.thresholds import CHARACTERS, NOISE


class Line(NamedTuple):
    name: str
    kind: str  # its colour's class
    figure: tuple[float, float, float] | None  # value, low and high; None if the log cannot tell
    note: str = ""


def plot(lines: Sequence[Line], mark: float, scale: float = 0) -> dict[str, Any]:
    """`mark` is where the dashed line goes, and `scale` is that of `rounded`."""
    ends = np.array([mark, *(x for line in lines for x in line.figure or ())])
    ends = ends[np.isfinite(ends)]
    ticks = _ticks(ends.min(), ends.max(), scale)
    margin = 50 * max(map(len, ticks.values())) / CHARACTERS  # for the outer labels' halves

    def place(x: Any) -> Any:
        inside = np.interp(np.nan_to_num(x), [min(ticks), max(ticks)], [margin, 100 - margin])
        return np.round(inside, 2)

    drawn = [
        line._asdict() | {"at": place(line.figure), "figure": rounded(*line.figure, scale)}
        if line.figure
        else line._asdict()
        for line in lines
    ]
    labels = [(text, place(tick)) for tick, text in ticks.items()]
    return {"lines": drawn, "ticks": labels, "mark": place(mark)}


def template(name: str) -> Any:
    """It shows every label as text, on one line."""
    import jinja2

    def shown(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, finalize=shown,
        undefined=jinja2.StrictUndefined,
    )  # fmt: skip
    environment.filters |= {"percent": percent, "whole": "{:,.0f}".format}
    return environment.get_template(name, globals={"rounded": rounded})


def _ticks(low: float, high: float, scale: float) -> dict[float, str]:
    """As many as have room for their labels."""
    from matplotlib.ticker import MaxNLocator

    size = max(abs(low), abs(high), abs(scale))
    if high - low <= NOISE * size:
        low, high = low - (size or 1) / 10, high + (size or 1) / 10
    for parts in range(6, 0, -1):
        ticks = MaxNLocator(parts, steps=[1, 2, 5, 10], min_n_ticks=1).tick_values(low, high)
        decimals = -int(np.floor(np.log10(1.001 * (ticks[1] - ticks[0]))))
        labels = {tick: to_decimals(tick, decimals) for tick in ticks}
        if len(ticks) * (max(map(len, labels.values())) + 2) <= CHARACTERS:
            return labels
    return {tick: labels[tick] for tick in (ticks[0], ticks[-1])}
