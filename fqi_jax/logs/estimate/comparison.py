"""One policy beside the logger, beside each fixed action, and within groups."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fqi_jax.logs.doubts import Diagnostic
from fqi_jax.logs.estimate import estimators, obstacles
from fqi_jax.logs.estimate.episodes import EpisodeIndex
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.statistic import Statistic, pooled
from fqi_jax.logs.estimate.target import Ask, TargetPolicy
from fqi_jax.logs.estimate.thresholds import BASELINE_ROWS, MAX_BASELINES, MAX_FAR, MAX_GROUPS
from fqi_jax.logs.estimate.value import PolicyValue, logged_value, pooled_value, value_of
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.actions import typed, typed_actions
from fqi_jax.logs.log.amounts import OUTER

ValueOf = Callable[[TargetPolicy], PolicyValue | None]
"""Another policy's value, from the same fitted values; or None if it leaves the log."""


class Group(NamedTuple):
    episodes: int
    found: "Comparison | Diagnostic"


class Comparison(NamedTuple):
    """All that one log, or one fold of it, says."""

    units: float  # independent episodes, or clusters
    weight: float  # of its episodes
    bounds: tuple[float, float]  # of a return, in costs
    policy: PolicyValue
    logged: Statistic
    modelled: Statistic  # the logged value again, by the model that values the policy
    always: dict[Any, PolicyValue]
    other: PolicyValue | None = None
    groups: Mapping[Any, Group] = MappingProxyType({})


def combined(parts: Sequence[Comparison]) -> Comparison:
    """The folds as one. A baseline is kept if every fold has it."""
    shares = np.array([part.weight for part in parts]) / sum(part.weight for part in parts)
    units, weight, bounds, policy, logged, modelled, always, *_ = zip(*parts, strict=True)
    common = [action for action in always[0] if all(action in x for x in always)]
    return Comparison(
        sum(units), sum(weight), (np.min(bounds), np.max(bounds)), pooled_value(policy, shares),
        pooled(logged, shares), pooled(modelled, shares),
        {x: pooled_value([fold[x] for fold in always], shares) for x in common},
    )  # fmt: skip


def compare(
    of: Evidence, target: TargetPolicy, ask: Ask, baselines: bool = True
) -> tuple[Comparison, ValueOf]:
    episodes, fitted = of.episodes, estimators.fitted_values(of, of.supported(target))
    logger = estimators.of_logger(of, fitted)

    def value_of_other(other: TargetPolicy) -> PolicyValue | None:
        leaves = of.far_share(other.in_like_states) > MAX_FAR
        return None if leaves else value_of(of, other, fitted, logger)

    value = value_of(of, target, fitted, logger, thorough=True)._replace(far=of.far_share(ask))
    always = {x: value_of_other(y) for x, y in _fixed_actions(of).items()} if baselines else {}
    return Comparison(
        episodes.units, float(episodes.weight.sum()), episodes.bounds(), value,
        logged_value(of, logger), logger.at_starts[0], {x: y for x, y in always.items() if y},
    ), value_of_other  # fmt: skip


def _fixed_actions(of: Evidence) -> dict[Any, TargetPolicy]:
    """The commonest, if the logger takes them in most kinds of state."""
    log, masks = of.log, of.log.masks()[0]
    names = [x for x in log.action.names if log.amount is None or x not in OUTER]
    counts = np.bincount(log.action.codes, log.copies, len(names))[: len(names)]
    labels, always = typed_actions(names, log.roles.action), {}
    for action in np.argsort(-counts, stable=True)[:MAX_BASELINES]:
        allowed = np.ones(log.size, bool) if masks is None else masks[:, action]
        fixed = TargetPolicy.certain(np.where(allowed, action, -1))
        if counts[action] >= BASELINE_ROWS and of.supported(fixed).chance[log.now].mean() > 1 / 2:
            always[labels[action]] = fixed
    return always


def group_rows(log: Log) -> dict[Any, np.ndarray]:
    """Each one's rows [N], by the label in their episode's first."""
    if log.by is None:
        return {}
    labels = log.by.take(np.flatnonzero(log.opens)[log.episode])
    if len(labels.names) > MAX_GROUPS:
        raise ValueError(
            f"`by` has {len(labels.names):,} groups in {log.roles.by!r}; the limit is "
            f"{MAX_GROUPS}: add a column that puts its values into a few bands"
        )
    groups = {label: labels.codes == at for at, label in enumerate(typed(labels.names))}
    return dict(sorted(groups.items(), key=lambda group: group[0]))


def in_group(whole: Evidence, target: TargetPolicy, rows: np.ndarray) -> Group:
    """From its own rows alone: a model of all of them would pull it towards the others."""
    log, own = whole.log, whole.log.subset(rows)
    units = EpisodeIndex(own, whole.discount).units if own.row_weight[own.opens].any() else 0
    if why := obstacles.of_size(units, own.clustered):
        return Group(own.episodes, why)
    state, codes = np.zeros(own.size, int), np.full(len(log.action.names) + 1, -1)
    state[own.then], state[own.now] = log.then[rows], log.now[rows]
    codes[log.action.codes[rows]] = own.action.codes
    target = TargetPolicy(codes[target.action[state]], target.chance[state])
    evidence = Evidence(own, whole.discount, whole.seed)
    return Group(own.episodes, compare(evidence, target, target.in_like_states, False)[0])
