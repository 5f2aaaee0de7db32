"""The ways to solve for a policy's values. Each takes a policy that the log supports.

LSTD corrects the features' bias, but can run away. The forest cannot, but is biased towards the
logger's value.
"""

import functools
from collections.abc import Callable

import numpy as np

from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.fqe import FittedQ, fit_q
from fqi_jax.logs.estimate.lstd import FeatureEquation, TableEquation
from fqi_jax.logs.estimate.solution import Equation, Solution
from fqi_jax.logs.estimate.target import TargetPolicy
from fqi_jax.logs.estimate.thresholds import MIN_PATHS, MIN_ROWS, UNDRAWN

Estimator = Callable[..., Solution]
"""It takes the `counts` [E] of a resample."""


def fitted_values(of: Evidence, policy: TargetPolicy) -> FittedQ | None:
    return None if of.is_table else fit_q(of.behaviour, of.obs, policy, of.discount, of.seed)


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
    of: Evidence, policy: TargetPolicy, fitted: FittedQ | None, counts: np.ndarray | None = None
) -> Solution:
    """The forest's values; or the fitted ones, plus the forest's mean of their residuals."""
    log, trees = of.log, of.forest
    assert trees is not None
    equation = trees.equation(policy, None if counts is None else counts[log.episode] + UNDRAWN)
    values, cost = np.zeros(log.size), log.cost
    if fitted is not None:
        values = np.add(*_expected(of, policy, fitted.q))
        cost = cost - fitted.q[log.now, log.action.codes]
        equation.method = "fitted values with the forest"
    values = values + equation.values(cost + of.discounts * values[log.then])
    importance = of.importance(policy) + policy.left_over[log.now]
    residual, error = trees.residuals(cost + of.discounts * values[log.then])
    # One allowance for empty cells is enough.
    return Solution(of.episodes, equation, values, residual, importance, 0 if fitted else error)


def all_that_suit(
    of: Evidence, policy: TargetPolicy, fitted: FittedQ | None
) -> list[tuple[Solution, Estimator]]:
    """The most trusted first: the forest beside LSTD; or where that fails, or states recur, beside
    its own correction of the fitted values."""
    ways = [
        functools.partial(x, of, policy, y)
        for x, y in ((lstd, fitted), (forest, None), (forest, fitted))
    ]
    if of.forest is None:
        return [(ways[0](), ways[0])]
    if not of.forest.recurring and is_sound(of, solved := ways[0]()):
        return [(solved, ways[0]), (ways[1](), ways[1])]
    return [(way(), way) for way in ways[1:]]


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
