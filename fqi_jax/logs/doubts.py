"""What a check found, as data. `messages.py` has each code's outcome and words."""

import re
import string
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs.messages import MESSAGES
from fqi_jax.status import FitWarning

_OPTIONAL = re.compile(r"\[([^\]|]*)(?:\|([^\]]*))?\]")


@pytree
class Diagnostic:
    """It travels with the `Log`, the policy and the `Estimate`."""

    code: str = static()
    outcome: str = static()  # an `Outcome`
    finding: str = static()
    remedy: str = static()
    figures: dict[str, Any] = static()  # counts and column names, but nothing from any one row
    place: str = static(default="")  # the first line that shows it

    @property
    def message(self) -> str:
        return f"{self.finding}: {self.remedy}" if self.remedy else self.finding

    def anonymous(self) -> "Diagnostic":
        """With no place and no cell of the log, for a file that will be handed on."""
        return doubt(self.code, **self.figures) if self.code in MESSAGES else self


def doubt(code: str, place: str = "", quote: str = "", **figures: Any) -> Diagnostic:
    """`quote` shows cells of the log, so only the words keep it."""
    figures = {name: x.item() if isinstance(x, np.generic) else x for name, x in figures.items()}
    known = figures | {"place": place, "quote": quote}

    def optional(part: re.Match[str]) -> str:
        names = [name for _, name, _, _ in string.Formatter().parse(part[1]) if name]
        return part[1] if all(known.get(name) for name in names) else part[2] or ""

    outcome, *templates = MESSAGES[code]
    finding, remedy = (_OPTIONAL.sub(optional, x).format(**known) for x in templates)
    return Diagnostic(code, outcome, finding, remedy, figures, place)


def distinct(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple({x.message: x for x in found}.values())


def warn(found: Iterable[Diagnostic], stacklevel: int = 3) -> None:
    """By default as from the caller of the function that calls this one."""
    for diagnostic in distinct(found):
        warnings.warn(diagnostic.message, FitWarning, stacklevel=stacklevel)
