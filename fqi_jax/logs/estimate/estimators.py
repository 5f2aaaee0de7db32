"""The ways to solve for a policy's values. Each takes a policy that the log supports.

LSTD corrects the features' bias, but can run away. The forest cannot, but is biased towards the
logger's value. Networks have no such bias and stay bounded, but are slower and less steady.
"""

import functools
from collections.abc import Callable

import numpy as np

from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.fqe import FittedQ, cross_fit_q, fit_q
from fqi_jax.logs.estimate.lstd import FeatureEquation, TableEquation
from fqi_jax.logs.estimate.networks import Ensemble, fit_networks
from fqi_jax.logs.estimate.solution import Equation, Solution
from fqi_jax.logs.estimate.target import TargetPolicy
from fqi_jax.logs.estimate.thresholds import CROSS_FITTED, DEPARTURES, MIN_PATHS, MIN_ROWS, UNDRAWN
from fqi_jax.models import Adaptive

Estimator = Callable[..., Solution]
"""It takes the `counts` [E] of a resample."""


def fitted_values(of: Evidence, policy: TargetPolicy) -> FittedQ | None:
    if of.is_table:
        return None
    # A row that counts many decisions cannot be held out, and is seldom learnt by heart.
    if (
        of.forest is None
        and np.count_nonzero(of.episodes.weight) >= CROSS_FITTED
        and (of.log.copies == 1).all()
    ):
        return cross_fit_q(of.behaviour, of.obs, policy, of.seed)
    return fit_q(of.behaviour, of.obs, policy, of.discount, of.seed)


def lstd(
    of: Evidence, policy: TargetPolicy, fitted: FittedQ | None, counts: np.ndarray | None = None
) -> Solution:
    """The fitted values, corrected by LSTD on the importance-weighted rows; or a table's."""
    log, lost, own = of.log, policy.left_over, of.importance(policy)
    importance = own + lost[log.now]
    weight = importance * log.row_weight * (1 if counts is None else counts[log.episode])
    values, control_variate = np.zeros(log.size), np.zeros(len(own))
    equation: Equation
    if fitted is None:
        equation = TableEquation(log, of.obs, weight, of.discounts)
    else:
        planned, left_over = _expected(of, policy, fitted.q)
        values, drawn = planned + left_over, fitted.q[log.now, log.action.codes]
        # This takes out the noise of which action the policy draws.
        control_variate = drawn - (planned / (1 - lost).clip(1e-12))[log.now]
        control_variate *= own / importance.clip(1e-12)
        weight *= weight.sum() / (weight**2 / log.copies).sum()  # to count effective rows
        equation = FeatureEquation(log, *fitted.basis(values, lost), weight, of.discounts)

    def residual(values: np.ndarray) -> np.ndarray:
        return log.cost + of.discounts * values[log.then] - values[log.now] - control_variate

    values = values + equation.values(residual(values))
    return Solution(of.episodes, equation, values, residual(values), importance)


def forest(
    of: Evidence, policy: TargetPolicy, fitted: FittedQ | Ensemble | None,
    counts: np.ndarray | None = None,
) -> Solution:  # fmt: skip
    """The forest's values; or the fitted ones, plus the forest's mean of their residuals, which is
    doubly robust (Kallus and Uehara, 2022)."""
    log, trees = of.log, of.forest
    assert trees is not None
    equation = trees.equation(policy, None if counts is None else counts[log.episode] + UNDRAWN)
    values, cost, members = np.zeros(log.size), log.cost, None
    if isinstance(fitted, Ensemble):
        values, cost = fitted.values.mean(0), cost - fitted.logged.mean(0)
        members = fitted.values, of.discounts * fitted.values[:, log.then] - fitted.logged
        equation.method = "networks with the forest"
    elif fitted is not None:
        values = np.add(*_expected(of, policy, fitted.q))
        cost = cost - fitted.q[log.now, log.action.codes]
        equation.method = "fitted values with the forest"
    values = values + equation.values(cost + of.discounts * values[log.then])
    importance = of.importance(policy) + policy.left_over[log.now]
    residual, error = trees.residuals(cost + of.discounts * values[log.then])
    error = 0 if fitted else error  # one allowance for empty cells is enough
    return Solution(of.episodes, equation, values, residual, importance, error, members)


def all_that_suit(
    of: Evidence, policy: TargetPolicy, fitted: FittedQ | None, thorough: bool
) -> list[tuple[Solution, Estimator]]:
    """The most trusted first. Only a `thorough` estimate trains networks."""

    def solved(way: Estimator, start: FittedQ | Ensemble | None) -> tuple[Solution, Estimator]:
        way = functools.partial(way, of, policy, start)
        return way(), way

    if of.forest is None:
        return [solved(lstd, fitted)]
    plain = solved(forest, None)
    if of.forest.recurring:
        return [plain, solved(forest, fitted)]
    found = [linear] if is_sound(of, (linear := solved(lstd, fitted))[0]) else []
    departures = plain[0].at_starts[1].rows @ (of.discounts * (1 - of.behaviour.of_logged()))
    if thorough and departures > DEPARTURES and len(of.log.action.names) <= Adaptive.max_actions:
        found.append(solved(forest, fit_networks(of, policy, second_opinion=bool(found))))
    return [*(found or [solved(forest, fitted)]), plain]


def least_biased(of: Evidence, policy: TargetPolicy, fitted: FittedQ | None) -> Solution:
    """For a figure to aim at, which has no interval to allow for the forest's bias."""
    solved = lstd(of, policy, fitted)
    return solved if of.forest is None or is_sound(of, solved) else forest(of, policy, fitted)


def quickest(of: Evidence, policy: TargetPolicy, q: np.ndarray) -> Solution:
    """It needs no further fit, and serves to rank policies. Where no row looks ahead it corrects
    the values `q` [M, A], which come from other rows."""
    if of.forest is not None:
        return forest(of, policy, None)
    q = np.pad(q, [(0, 0), (0, len(of.log.action.names) - q.shape[1])], "edge")  # outer amounts
    return lstd(of, policy, None if of.is_table else FittedQ(q, q[:, :0], np.zeros(0)))


def of_logger(of: Evidence, fitted: FittedQ | None) -> Solution:
    logger = TargetPolicy.logger(of.log)
    return (
        forest(of, logger, None) if of.forest and of.forest.recurring else lstd(of, logger, fitted)
    )


def effective_rows(of: Evidence, solved: Solution) -> tuple[float, float]:
    """Kish's, and how many it would take."""
    rows = solved.at_starts[1].rows
    needed = max(MIN_ROWS, MIN_PATHS * rows.sum())
    if of.forest is not None and not solved.equation.extrapolates:
        # Means cannot run away, and a state's own rows are evidence however few.
        needed = 0 if of.forest.recurring else MIN_ROWS
    return float(rows.sum() ** 2 / (rows**2 / of.log.copies).sum()), float(needed)


def is_sound(of: Evidence, solved: Solution) -> bool:
    value, (effective, needed) = solved.at_starts[0], effective_rows(of, solved)
    low, high = of.episodes.bounds()
    return effective >= needed and low - value.error <= value.value <= high + value.error


def _expected(of: Evidence, policy: TargetPolicy, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of `q` [M, A] in each state: over the policy's own chances, and over those left over."""
    own = (policy.chance * np.take_along_axis(q, policy.action, 1)).sum(1)
    return own, policy.left_over * (of.behaviour() * q).sum(1)
