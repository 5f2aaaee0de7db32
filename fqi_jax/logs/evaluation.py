"""A policy's value from a log, with an interval from resampling whole episodes."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from tqdm import trange

from fqi_jax._checks import check_count
from fqi_jax.logs import fit
from fqi_jax.logs.estimators import FeatureEstimator, TableEstimator
from fqi_jax.logs.fingerprint import overlaps
from fqi_jax.logs.log import Log
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.logs.readers import Labels
from fqi_jax.status import FitWarning

MIN_EPISODES = 20


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Discounted values from the log's start states, in its own sign and units."""

    value: float
    low: float  # the 95% interval
    high: float
    logged_value: float
    improvement: float  # over the logged policy; positive is better
    improvement_low: float
    improvement_high: float
    unsupported: float  # the share of decisions that fell back to the logged behaviour
    episodes: int
    training_log: bool
    verdict: str


class _Draws(NamedTuple):
    """Sums over episodes. Entry 0 is from the log itself, and the others from resamples."""

    value: np.ndarray
    logged: np.ndarray
    unsupported: int
    misfit: float  # the model's value of the logged behaviour, less its logged returns


def evaluate_log(
    policy: TablePolicy, log: Any, *, resamples: int | None = None, seed: int = 0,
    progress: bool = False,
) -> Estimate:  # fmt: skip
    """Estimate `policy`'s value from a `Log`, or from a table with the training log's columns.

    Each of the `resamples` is a new fit: by default 100 for a table, else 20.
    """
    if not isinstance(policy, TablePolicy):
        raise ValueError("this policy was not fitted to a log: evaluate it with fqe_run")
    if not isinstance(log, Log):
        log = policy.read(log)
    fit.check(log, seed)
    if [isinstance(column, Labels) for column in log.states] != policy.encoder.categorical:
        raise ValueError(
            "the log's state columns are not of the kinds that the policy was fitted to"
        )
    if seen := overlaps(log, policy.fingerprint):
        _warn(
            "THIS IS THE TRAINING LOG, or overlaps it. The estimate is optimistic and its interval "
            "is not valid: evaluate on held-out episodes, or cross-fit with `folds`"
        )
    draws = _draw(policy, log, resamples, np.random.default_rng(seed), progress)
    return _estimate(log, [draws], seen)


def cross_fit(
    log: Log, folds: int = 5, *, resamples: int | None = None, seed: int = 0,
    progress: bool = False, **options: Any,
) -> Estimate:  # fmt: skip
    """Fit on all folds of episodes but one, and evaluate on that one, in turn.

    It estimates what `fit_log(log, **options)` is worth, given a fold less of data.
    """
    fit.check(log, seed)
    check_count("folds", folds, 2)
    if folds > log.episodes:
        raise ValueError(f"{folds} folds need as many episodes, but the log has {log.episodes}")
    rng = np.random.default_rng(seed)
    fold_of, draws = rng.permutation(log.episodes)[log.episode] % folds, []
    for fold in range(folds):
        policy = fit.fit_log(log.subset(fold_of != fold), seed=seed, padded=True, **options)
        draws.append(_draw(policy, log.subset(fold_of == fold), resamples, rng, progress))
    return _estimate(log, draws, False)


def _estimator(policy: TablePolicy, log: Log, choice: np.ndarray) -> Any:
    name, discount = policy.summary["model"], policy.summary["discount"]
    if name == "tabular":
        return TableEstimator(log, choice, discount)
    return FeatureEstimator(log, choice, discount, policy)


def _draw(
    policy: TablePolicy, log: Log, resamples: int | None, rng: np.random.Generator, progress: bool
) -> _Draws:
    choice = Labels(policy.choose(log.states)[0], policy.labels).among(log.action.names)
    estimator = _estimator(policy, log, choice)
    resamples = estimator.resamples if resamples is None else resamples
    check_count("resamples", resamples, 2)
    first = np.flatnonzero(np.diff(log.episode, prepend=-1))
    never = np.full(len(choice), -1)
    habit = _estimator(policy, log, never).values(np.ones(len(log.cost)))
    returns, sums = _logged_returns(log, policy.summary["discount"], first, habit), []
    for draw in trange(resamples + 1, unit="fit", disable=not progress, leave=False):
        picks = rng.integers(log.episodes, size=log.episodes) if draw else np.arange(log.episodes)
        counts = np.bincount(picks, minlength=log.episodes)
        values = estimator.values(counts[log.episode])
        sums.append((counts @ values[log.now[first]], counts @ returns))
        if not draw:
            fit.report(estimator.status)
    value, logged = np.transpose(sums)
    misfit = habit[log.now[first]].sum() - logged[0]
    return _Draws(value, logged, int((~estimator.supported[log.now]).sum()), misfit)


def _logged_returns(log: Log, discount: float, first: np.ndarray, habit: np.ndarray) -> np.ndarray:
    """Each episode's discounted cost. The behaviour's values, `habit`, complete those cut short."""
    last = np.append(first[1:], len(log.cost)) - 1
    weight = discount ** (np.arange(len(log.cost)) - first[log.episode])
    rest = np.where(log.terminal[last], 0, discount * weight[last] * habit[log.then[last]])
    return np.bincount(log.episode, weight * log.cost) + rest


def _estimate(log: Log, parts: Sequence[_Draws], seen: bool) -> Estimate:
    value, logged, unsupported, misfit = (np.sum(column, 0) for column in zip(*parts, strict=True))
    value, logged, sign = value / log.episodes, logged / log.episodes, log.roles.sign
    if log.roles.episode is None and not log.terminal.all():
        _warn(
            f"with no episode column, {log.episodes:,} episodes were inferred from the rows' order"
        )
    if log.episodes < MIN_EPISODES:
        _warn(f"a sound interval and a verdict need {MIN_EPISODES} episodes, not {log.episodes}")
    factor = scipy.stats.t.ppf(0.975, min(log.episodes, len(value) - 1) - 1)
    if len(parts) > 1:  # each fold trains the others' policies, which can double the variance
        factor *= 2**0.5

    def interval(draws: np.ndarray) -> tuple[float, float, float]:
        centre, half = float(draws[0]) + 0.0, float(factor * draws[1:].std(ddof=1))
        return centre, centre - half, centre + half

    # A model that misjudges the logged behaviour may misjudge the policy by as much.
    gain, doubt = interval(logged - value), float(misfit / log.episodes)
    gain = gain[0], gain[1] + min(doubt, 0), gain[2] + max(doubt, 0)
    rounding = 1e-3 * max(abs(value[0]), abs(logged[0]))  # the fits' own tolerance
    verdict = "no evidence of improvement"
    if not seen and log.episodes >= MIN_EPISODES and gain[1] > rounding:
        verdict = "better than the logged policy"
    elif log.episodes >= MIN_EPISODES and gain[2] < -rounding:
        verdict += ": worse than the logged policy"
    share = float(unsupported / len(log.cost))
    logged_value = float(sign * logged[0]) + 0.0
    return Estimate(
        *interval(sign * value), logged_value, *gain, share, log.episodes, seen, verdict
    )


def _warn(text: str) -> None:
    warnings.warn(text, FitWarning, stacklevel=3)
