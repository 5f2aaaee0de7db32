"""Figures for people, with no more digits than their intervals support."""

import math
from typing import NamedTuple

from fqi_jax.logs.output.thresholds import EXACT_DIGITS, LARGEST, MOST_DECIMALS, NOISE, WIDTH_DIGITS


class Rounded(NamedTuple):
    value: str
    low: str
    high: str

    def __str__(self) -> str:
        return f"{self.value} [{self.low}, {self.high}]"


def rounded(value: float, low: float, high: float, scale: float = 0) -> Rounded:
    """To the second digit of the interval's width. A difference gives its terms' size as `scale`.

    >>> print(rounded(0.6778, -0.003246, 1.438))
    0.7 [0.0, 1.4]
    """
    width, size = high - low, max(abs(value), abs(scale))
    if math.isfinite(width) and width > NOISE * size:
        decimals = _decimals(width, WIDTH_DIGITS)
    else:
        decimals = _decimals(size, EXACT_DIGITS)

    def text(x: float) -> str:
        # An interval that clears 0 must be seen to, or it would contradict its verdict.
        hidden = (low > 0 or high < 0) and round(x, decimals) == 0 and abs(x) > NOISE * size
        return to_decimals(x, _decimals(x, 1) if hidden else decimals)

    return Rounded(text(value), text(low), text(high))


def to_decimals(x: float, decimals: int) -> str:
    """Negative `decimals` round to tens, hundreds and so on."""
    if not math.isfinite(x):
        return str(x)
    x = round(float(x), decimals) + 0.0  # the sum drops the sign of -0.0
    if abs(x) >= LARGEST or decimals > MOST_DECIMALS:
        return f"{x:.{max(decimals - _decimals(x, 1), 0)}e}" if x else "0"
    return f"{x:,.{max(decimals, 0)}f}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    text = f"{share:.0%}"
    if NOISE < share < 1 - NOISE:
        return {"0%": "<1%", "100%": ">99%"}.get(text, text)
    return text


def _decimals(x: float, digits: int) -> int:
    """How many show the first `digits` of `x`."""
    return digits - 1 - math.floor(math.log10(abs(x))) if x and math.isfinite(x) else 0
