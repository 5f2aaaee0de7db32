"""Caution: an action is charged B standard errors of its gap to the logger's usual action.

Tables and the self-tuning model estimate those errors in their own ways, and share this rule.
"""

from typing import Any

import numpy as np

from fqi_jax._namespace import namespace

LEAST = 0.05
"""With plenty of evidence, B only breaks ties in favour of the logger."""

# Each term is (its largest B, the count at which half of that is asked for).
FEW_TRIALS = 1, 40
"""The logger seldom tries another action, so its value is a guess."""

FEW_SURPRISES = 2, 15
"""A handful of failures hold all the residual variance, so the standard errors are too small."""

TIE = 1e-6, 1e-20
"""A gain under this share of the value, plus this much, is rounding: the usual action stands."""


def usual_action(preference: Any, allowed: Any = None) -> Any:
    """The allowed action [N] that the logger most likely takes.

    In Luce's model each action has a `preference` [N, A], and the allowed ones share the chance in
    proportion. Its logarithm will do as well.
    """
    if allowed is not None:
        preference = namespace(preference, allowed).where(allowed, preference, -np.inf)
    return preference.argmax(1).astype(np.int32)


def tie_break(value: Any, usual: Any) -> Any:
    """What to add to each `value` [N, A], so that the `usual` action [N] wins ties."""
    other = np.arange(value.shape[1])[None] != usual[:, None]
    return other * (TIE[0] * abs(value) + TIE[1])


def default_caution(residual: Any, weight: Any, trials: Any) -> Any:
    """B: near 0 with plenty of evidence, and more as that gets scarce.

    `trials` has the number of rows behind each estimate of an action's value.
    """
    squares = (residual / (abs(residual).max() + 1e-30)) ** 2
    surprises = (weight @ squares) ** 2 / (weight @ squares**2 + 1e-30)  # Kish's effective number
    return LEAST + _scarcity(trials, *FEW_TRIALS).mean() + _scarcity(surprises, *FEW_SURPRISES)


def _scarcity(count: Any, most: float, few: float) -> Any:
    return most / (1 + (count / few) ** 2)
