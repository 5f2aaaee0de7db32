"""Whether a column can be the logger's chance of the action that it took."""

import math
from collections.abc import Iterator

import numpy as np

from fqi_jax.logs.diagnostics.thresholds import BETS, CHANCE, COMMON, SLACK
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.actions import allowed_masks
from fqi_jax.logs.tables import Labels


def wrong_propensities(log: Log) -> Iterator[Diagnostic]:
    if log.propensity is None or not (flaw := _flaw(log, log.propensity)):
        return
    action = None
    for code, name in enumerate(log.action.names if len(log.action.names) == 2 else ()):
        turned = np.where(log.action.codes == code, log.propensity, 1 - log.propensity)
        action = name if turned.min() > 0 and not _flaw(log, turned) else action
    yield doubt("propensity", column=log.roles.propensity, flaw=flaw, action=action)


def _flaw(log: Log, chance: np.ndarray) -> str | None:
    """Each test holds whatever the logger saw, and wherever it never takes some action."""
    names, codes, weight = log.action.names, log.action.codes, log.row_weight
    choices = np.full(len(codes), len(names))
    if log.allowed is not None:
        lists = Labels(np.arange(len(log.allowed.names)), log.allowed.names)
        choices = allowed_masks(lists, names).sum(1)[log.allowed.codes[log.now]]
    # 0.01 may be what rounding left of 0.0149.
    digits = [x for x in (2, 3, 4) if np.allclose(chance, chance.round(x), 1e-6, 0)]
    inverse = 1 / (chance + (0.5 * 10.0 ** -digits[0] if digits else 1e-12))

    def mean(x: np.ndarray) -> float:
        return float(np.average(x, weights=weight))

    # The importance weight of a uniform policy averages at most 1, as does that of any other.
    common = np.bincount(codes, log.copies)[codes] >= COMMON
    if _above_one(log, common * inverse / choices / (1 + SLACK)):
        return (
            f"1 over it averages {mean(1 / chance):.3g}, and should be at most "
            f"{mean(choices):.3g}, the number of actions"
        )
    code = np.bincount(codes, weight * inverse).argmax()
    if _above_one(log, (codes == code) * inverse / (1 + SLACK), tries=len(names)):
        implied = mean((codes == code) / chance)
        return f"{names[code]!r} was taken {implied:.3g} times as often as it allows"
    # Where one action has a chance p above a half, the others are taken 1 - p of the time.
    unlikely, odds = chance < 0.5, np.where(chance > 0.5, (1 / chance.clip(0.5, 1) - 1), 0)
    expected = odds * (1 - SLACK) - SLACK / 2
    if _above_one(log, 1 + (expected - unlikely) / (1 + SLACK)):
        return (
            f"by its high values, at least {mean(odds):.0%} of rows should have one under 0.5, "
            f"but {mean(unlikely):.0%} do"
        )
    # Of two actions, the less likely one is taken just as often as it says.
    least = np.minimum(chance, 1 - chance) * (chance != 0.5)
    if len(names) == 2 and _above_one(log, 1 + unlikely - least * (1 + SLACK / 2) - SLACK / 5):
        shares = f"{mean(unlikely):.0%} of rows, not {mean(least):.0%}"
        return f"the less likely action is taken in {shares}"
    return None


def _above_one(log: Log, values: np.ndarray, tries: int = 1) -> bool:
    """Whether `values` [N], none negative, clearly average over 1.

    A bet on each fair value cannot multiply a stake by 1 / CHANCE with more than that chance
    (Markov's inequality), however heavy the tails that small propensities give.
    """
    gains, copies = (values - 1) * log.row_weight, log.copies
    if gains.sum() <= 0:
        return False
    follows = ~log.opens[1:]
    sticks = follows.any() and not np.diff(log.action.codes)[follows].any()
    if log.cluster is not None or sticks:  # one draw may have set the action of many rows
        gains, stakes = (np.bincount(log.units, x) for x in (gains, log.row_weight))
        copies = np.ones(len(gains))
    else:
        gains, stakes = gains / copies, log.row_weight / copies
    best = max(float(copies @ np.log1p(bet * gains / stakes.max())) for bet in BETS)
    return best > math.log(tries * len(BETS) / CHANCE)
