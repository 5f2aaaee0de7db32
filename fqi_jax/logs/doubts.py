"""What a check found, as data. `messages.py` has each code's outcome and words."""

import re
import string
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from fqi_jax._pytree import pytree, replace, static
from fqi_jax.logs.messages import FINAL, MESSAGES, Outcome
from fqi_jax.status import FitWarning

Accept = str | Iterable[str] | None
"""The codes of doubts that the user vouches are harmless."""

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
        if self.outcome == Outcome.ACCEPTED:
            return f"{self.finding}. This was accepted as harmless"
        return f"{self.finding}: {self.advice}" if self.advice else self.finding

    @property
    def advice(self) -> str:
        """The remedy, with how to overrule a check that stands in the way."""
        if self.outcome in (Outcome.REFUSED, Outcome.WITHHELD) and self.code not in FINAL:
            overrule = f"if it is harmless, add `accept='{self.code}'`"
            return f"{self.remedy}; or {overrule}" if self.remedy else overrule
        return self.remedy

    def anonymous(self) -> "Diagnostic":
        """With no place and no cell of the log, for a file that will be handed on."""
        return replace(doubt(self.code, **self.figures), outcome=self.outcome)


def doubt(code: str, place: str = "", quote: str = "", **figures: Any) -> Diagnostic:
    """`quote` shows cells of the log, so only the words keep it."""
    figures = {name: x.item() if isinstance(x, np.generic) else x for name, x in figures.items()}
    known = figures | {"place": place, "quote": quote}

    def optional(part: re.Match[str]) -> str:
        names = [name for _, name, _, _ in string.Formatter().parse(part[1]) if name]
        return part[1] if all(known.get(name) for name in names) else part[2] or ""

    outcome, *templates = MESSAGES[code]
    finding, remedy = (_OPTIONAL.sub(optional, x).format(**known) for x in templates)
    outcome = Outcome.WARNING if figures.get("minor") else outcome
    return Diagnostic(code, outcome, finding, remedy, figures, place)


def distinct(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    return tuple({x.message: x for x in found}.values())


def accepted_codes(accept: Accept) -> frozenset[str]:
    codes = frozenset([accept] if isinstance(accept, str) else accept or ())
    if wrong := codes - (MESSAGES.keys() - FINAL):
        raise ValueError(f"`accept` takes the code of a doubt about the log, got {min(wrong)!r}")
    return codes


def with_accepted(found: Iterable[Diagnostic], codes: frozenset[str]) -> tuple[Diagnostic, ...]:
    """Of the corrections, only that for clusters is undone."""

    def yields(x: Diagnostic) -> bool:
        return x.code in codes and (x.outcome != Outcome.CORRECTED or x.code == "clusters")

    return tuple(replace(x, outcome=Outcome.ACCEPTED) if yields(x) else x for x in found)


def refuse(found: Iterable[Diagnostic]) -> None:
    for diagnostic in found:
        if diagnostic.outcome == Outcome.REFUSED:
            raise ValueError(diagnostic.message)


def warn(found: Iterable[Diagnostic], stacklevel: int = 3) -> None:
    """By default as from the caller of the function that calls this one."""
    for diagnostic in distinct(x for x in found if x.outcome != Outcome.ACCEPTED):
        vars(warning := FitWarning(diagnostic.message))["diagnostic"] = diagnostic
        warnings.warn(warning, stacklevel=stacklevel)
