"""Each candidate, fitted on half of a log's episodes and valued on the other half."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fqi_jax.logs.estimate import estimators
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.networks import fit_networks
from fqi_jax.logs.estimate.statistic import Statistic, pooled
from fqi_jax.logs.estimate.target import TargetPolicy, asking, target_of
from fqi_jax.logs.fit import Shortlist
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.prepare import hidden_horizon, in_blocks, with_horizon
from fqi_jax.logs.log.thresholds import MIN_EPISODES
from fqi_jax.logs.nuisance.regression import folds, splits
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.search.thresholds import BOTH_WAYS, HALF_ROWS, NEAR, PATHS
from fqi_jax.logs.tables import Labels


class Trial(NamedTuple):
    """In costs, from the held-out episodes' first states."""

    value: Statistic
    simulated: Statistic | None  # on paths that can leave the log, where states do not recur
    predicted: float | None  # by the fit itself; a clone predicts nothing
    shortfall: Statistic  # of that prediction, by the estimate that is trusted most
    logger: Statistic
    # With paths, the value again by estimators that are slow, but not biased towards the logger.
    by_lstd: Callable[[], Statistic | None] | None = None  # if enough rows follow the policy
    by_networks: Callable[[], Statistic] | None = None

    @property
    def figures(self) -> list[Statistic]:
        return [self.value] if self.simulated is None else [self.value, self.simulated]

    def checked_by(self, value: Statistic) -> "Trial":
        assert self.predicted is not None
        return self._replace(shortfall=value._replace(value=value.value - self.predicted))


def divisible(log: Log, discount: float) -> tuple[Log, int | None]:
    """The log to take folds of, and any hidden horizon to show their estimators."""
    blocks = in_blocks(log, discount)
    return blocks.but(by=None), hidden_horizon(log) if blocks is log else None


def halves(log: Log, seed: int) -> list[tuple[Log, Log]]:
    """Pairs of a log to fit and one to hold out. There are none if the log is too small."""
    units = int(np.count_nonzero(np.bincount(log.units, log.row_weight)))
    if units < MIN_EPISODES:
        return []
    if log.time is not None and len(forward := splits(log, 1, seed)) == 1:
        parts = math.ceil(len(log.cost) / (2 * HALF_ROWS))  # of a large log, only some episodes
        some = folds(log.units, log.row_weight, min(parts, units // MIN_EPISODES), seed) == 0
        if all((rows & some).any() for rows in forward[0]):
            return [(log.subset(forward[0][0] & some), log.subset(forward[0][1] & some))]
    count = np.clip(math.ceil(len(log.cost) / HALF_ROWS), 2, 2 * units // MIN_EPISODES)
    fold = folds(log.units, log.row_weight, count, seed)
    first, second = (log.subset(fold == k) for k in (0, 1))
    return [(first, second), (second, first)][: 1 + (len(log.cost) < BOTH_WAYS)]


def held_out(
    whole: Shortlist, parts: list[tuple[Log, Log]], steps: int | None, tick: Callable[[str], None]
) -> dict[str, Trial]:
    """`tick` is told of each candidate before its turn."""
    config, found = whole.config, {name: list[Trial]() for name in whole.names}
    for train, test in parts:
        part = Shortlist(train, config.but(padded=True), whole.names)
        evidence = Evidence(with_horizon(test, steps), config.discount, config.seed)
        guide = _costs(part.advisor(whole.names[0]), test)
        logger = estimators.quickest(evidence, TargetPolicy.logger(test), guide).at_starts[0]
        for name, trials in found.items():
            tick(name)
            trial = _trial(part.advisor(name, valued=False), test, evidence, guide, logger)
            trials.append(trial._replace(predicted=None) if name == "clone" else trial)
    return {name: _pooled(trials) for name, trials in found.items()}


def _trial(
    advisor: Advisor, test: Log, of: Evidence, guide: np.ndarray, logger: Statistic
) -> Trial:
    target, episodes = target_of(advisor, test), of.episodes
    solved = estimators.quickest(of, kept := of.supported(target), guide)
    own = _costs(advisor, test)[np.arange(test.size), target.likeliest]
    value, predicted = solved.at_starts[0], float(episodes.share @ own[episodes.start])
    shortfall = value._replace(value=value.value - predicted)
    if of.paths is None:
        return Trial(value, None, predicted, shortfall, logger)
    paths = of.paths.simulated(asking(advisor, test, target), PATHS)
    costs = paths.costs + paths.rest * solved.values[paths.last]
    # The paths' own spread leaves out that the log is a sample too.
    on_paths = _mean(costs - own[paths.first])._replace(hidden=value.variance)
    if paths.far <= NEAR or on_paths.value > shortfall.value:
        shortfall = on_paths

    def by_lstd() -> Statistic | None:
        linear = estimators.lstd(of, kept, estimators.fitted_values(of, kept))
        return linear.at_starts[0] if estimators.is_sound(of, linear) else None

    def by_networks() -> Statistic:
        return estimators.forest(of, kept, fit_networks(of, kept)).at_starts[0]

    return Trial(value, _mean(costs), predicted, shortfall, logger, by_lstd, by_networks)


def _mean(sample: np.ndarray) -> Statistic:
    return Statistic(float(sample.mean()), (sample - sample.mean()) / len(sample))


def _costs(advisor: Advisor, log: Log) -> np.ndarray:
    """[M, A], with the mean where it has none."""
    q = advisor(log.states, np.ones((log.size, len(advisor.labels)), bool)).costs
    place = Labels.of(log.action.names).among(advisor.labels)  # a half may lack a rare action
    q = np.where(place >= 0, q[:, place], np.inf)
    return np.where(known := np.isfinite(q), q, q[known].mean() if known.any() else 0)


def _pooled(trials: list[Trial]) -> Trial:
    shares = np.full(len(trials), 1 / len(trials))

    def mean(parts: tuple) -> Any:
        if any(x is None for x in parts):
            return None
        if callable(parts[0]):
            return lambda: mean(tuple(x() for x in parts))
        return pooled(parts, shares) if isinstance(parts[0], Statistic) else float(shares @ parts)

    return Trial(*map(mean, zip(*trials, strict=True)))
