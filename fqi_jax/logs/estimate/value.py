"""A policy's value by estimators that fail differently, with what it rests on."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fqi_jax.logs.estimate import estimators
from fqi_jax.logs.estimate.drift import Period, gain_by_period
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.fqe import FittedQ
from fqi_jax.logs.estimate.logged_paths import doubly_robust, unexplained_gain
from fqi_jax.logs.estimate.solution import Solution
from fqi_jax.logs.estimate.statistic import Statistic, pooled
from fqi_jax.logs.estimate.target import TargetPolicy
from fqi_jax.logs.estimate.thresholds import ENDLESS


class PolicyValue(NamedTuple):
    estimates: dict[str, Statistic]  # by method; the first is the value, and the interval spans all
    doubly_robust: Statistic
    unexplained: Statistic  # the gain in the logged returns that the next states do not show
    effective_rows: float
    matching_rows: float  # in which the policy takes the logged action
    endless: bool  # with no discount, its episodes far outlast the log's
    by_period: Sequence[Period]  # its gain over the logger, if the log has a calendar
    # The rest are means over folds.
    needed_rows: float
    agreement: float  # the share of matching rows
    modelled: float  # the share of the doubly robust estimate's decisions that a model stands for
    unsupported_rows: float  # the share of the log's decisions that fall back on the logger
    unsupported: float  # the same, of the policy's own decisions
    borrowed: float  # where states recur, the share of its decisions that no row has just so
    far: float = 0  # elsewhere, the share on its own paths that no row is like

    @property
    def value(self) -> Statistic:
        return next(iter(self.estimates.values()))


def value_of(
    of: Evidence, policy: TargetPolicy, fitted: FittedQ | None, logger: Solution,
    thorough: bool = False,
) -> PolicyValue:  # fmt: skip
    """Baselines are many, so they are not `thorough`: no networks, resamples or periods."""
    log, kept = of.log, of.supported(policy)
    (solved, solve), *others = estimators.all_that_suit(of, kept, fitted, thorough)
    value, shares = solved.at_starts
    if thorough and of.resamples and log.period is None:
        refits = (solve(counts).values[of.episodes.start] for counts in of.resampled(shown=True))
        value = value._replace(draws=_resampled_means(of, refits))
    estimates = {solved.equation.method: value} | {
        x.equation.method: x.at_starts[0] for x, _ in others
    }

    lost, importance, size = kept.left_over[log.now], solved.importance, np.abs(shares.rows)
    unknown = lost + (of.behaviour.chances.sum(1) == 0)[of.behaviour.group[log.then]]
    if log.propensity is not None:
        importance = kept.chance_of_logged(log) / log.propensity + lost
    decisions, matching = shares.rows.sum(), policy.chance_of_logged(log)
    ends = log.terminal.any() and decisions < ENDLESS * len(of.episodes.steps)
    second_opinion, modelled = doubly_robust(solved, importance)
    effective, needed = estimators.effective_rows(of, solved)
    return PolicyValue(
        estimates, second_opinion, unexplained_gain(logger, importance), effective,
        float(matching @ log.copies), of.discount == 1 and not ends,
        gain_by_period(solved, logger) if thorough else (), needed,
        float(np.average(matching, weights=log.row_weight)), modelled,
        float(np.average(lost, weights=log.row_weight)),
        float(size @ unknown.clip(max=1) / size.sum()), float(shares.borrowed / decisions),
    )  # fmt: skip


def logged_value(of: Evidence, logger: Solution) -> Statistic:
    """The episodes' mean return, with a model's values after a time-out. In an extract, or where
    periods share their luck, that would rest on the first periods, and a policy's value on them
    all. So there the model's value stands for it."""
    episodes, last = of.episodes, of.episodes.last
    is_extract = of.log.time is not None and not of.log.terminal[last].all()
    if is_extract or of.log.period is not None:
        return logger.at_starts[0]
    returns = episodes.returns(logger.values)[episodes.first]
    rest = episodes.share * (episodes.reach * of.discounts)[last]
    seen = logger.mean(returns, np.bincount(of.log.then[last], rest, of.log.size))[0]
    return (
        seen._replace(draws=_resampled_means(of, [returns] * of.resamples))
        if of.resamples
        else seen
    )


def pooled_value(folds: Sequence[PolicyValue], shares: np.ndarray) -> PolicyValue:
    """Folds may differ in their methods. Where one lacks a method, its first stands in."""
    by_method, second, unexplained, effective, matching, endless, periods, *means = zip(
        *folds, strict=True
    )
    firsts = [x.value for x in folds]
    estimates = {
        " or ".join(dict.fromkeys(next(iter(x)) for x in by_method)): pooled(firsts, shares)
    }
    for method in dict.fromkeys(name for x in by_method for name in [*x][1:]):
        own = [x.get(method, first) for x, first in zip(by_method, firsts, strict=True)]
        estimates[method] = pooled(own, shares)
    return PolicyValue(
        estimates, pooled(second, shares), pooled(unexplained, shares),
        1 / (shares**2 @ (1 / np.array(effective))), sum(matching), any(endless),
        [x for fold in periods for x in fold], *(float(shares @ x) for x in means),
    )  # fmt: skip


def _resampled_means(of: Evidence, outcomes: Iterable[np.ndarray]) -> np.ndarray:
    """Each resample's mean of its `outcomes` [E]."""
    pairs = zip(outcomes, of.resampled(), strict=True)
    return np.array([np.average(x, weights=of.episodes.share * counts) for x, counts in pairs])
