"""Any kind of policy, as what it does in each of a log's states."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from fqi_jax.logs.log import Column, Log
from fqi_jax.logs.log.actions import label_of
from fqi_jax.logs.log.cells import no_state
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.advice import states_of
from fqi_jax.logs.tables import Labels, Request, open_table


class TargetPolicy(NamedTuple):
    """K is 1 for a policy that draws nothing at random."""

    action: np.ndarray  # [M, K], positions among the log's actions; -1 for one never logged
    chance: np.ndarray  # [M, K]

    @classmethod
    def certain(cls, action: np.ndarray) -> Self:
        return cls(action[:, None], np.ones((len(action), 1)))

    @classmethod
    def logger(cls, log: Log) -> Self:
        """It leaves every decision over."""
        return cls(np.zeros((log.size, 1), int), np.zeros((log.size, 1)))

    def chance_of_logged(self, log: Log) -> np.ndarray:
        """That it takes each row's [N] action."""
        return (self.chance[log.now] * (self.action[log.now] == log.action.codes[:, None])).sum(1)

    def chances(self, logger: np.ndarray) -> np.ndarray:
        """Of every action [M, A]. What it leaves over goes by the `logger`'s chances [M, A]."""
        chances = logger * self.left_over[:, None]
        np.add.at(chances, (np.arange(len(logger))[:, None], self.action), self.chance)
        return chances

    def in_like_states(self, _: Log, like: np.ndarray) -> "TargetPolicy":
        """An `Ask`, for a policy that is known only in the logged states."""
        return TargetPolicy(self.action[like], self.chance[like])

    @property
    def left_over(self) -> np.ndarray:
        """The chance [M] that it gives to no action, once those that the log lacks are gone."""
        return (1 - self.chance.sum(1)).clip(0, 1)

    @property
    def likeliest(self) -> np.ndarray:
        return np.take_along_axis(self.action, self.chance.argmax(1)[:, None], 1)[:, 0]


Ask = Callable[[Log, np.ndarray], TargetPolicy]
"""What a policy does in the states of a log. The array has a logged state that is like each."""


def target_of(policy: Any, log: Log) -> TargetPolicy:
    target = _unchecked(policy, log)
    if not isinstance(policy, Advisor) and (target.action < 0).all():
        some = ", ".join(map(repr, log.action.names[:10]))
        raise ValueError(f"the policy takes none of the log's actions, which include {some}")
    return target


def _unchecked(policy: Any, log: Log) -> TargetPolicy:
    if isinstance(policy, Advisor):
        best = policy(states := columns_for(policy, log), policy.masks_in(log, states)).best
        return TargetPolicy.certain(log.codes_of(Labels(best, policy.labels)))
    if isinstance(policy, str):
        if log.rule is None or policy != log.roles.rule:
            raise ValueError(f"to evaluate the column {policy!r}, give it to read_log as `rule`")
        return TargetPolicy.certain(log.codes_of(log.rule))
    if callable(policy):
        frame = log.frame()
        if log.allowed is not None:
            frame[log.roles.allowed] = log.allowed.texts()
        return _as_target(policy(frame), log)
    raise ValueError("this policy was not fitted to a log: evaluate it with fqe_run")


def asking(policy: Any, log: Log, target: TargetPolicy) -> Ask:
    """How to put new states to `policy`, which does as `target` in those of `log`."""

    def ask(some: Log, like: np.ndarray) -> TargetPolicy:
        # The estimators may have been shown more than the policy reads.
        columns = dict(zip(some.names, some.states, strict=True))
        states = [columns[name] for name in log.schema.inputs] or no_state(some.size)
        shown = some.but(schema=log.schema, states=states)
        if isinstance(policy, Advisor):
            return _unchecked(policy, shown)
        try:
            return _unchecked(policy, shown)
        except Exception:  # a user's function may know only the logged states
            return target.in_like_states(some, like)

    return ask


def columns_for(advisor: Advisor, log: Log) -> list[Column]:
    """The states as `advisor` reads them: by name, or else by position."""
    inputs, kinds = advisor.schema.inputs, advisor.scorer.encoder.categorical
    if {*map(str.casefold, inputs)} <= {*map(str.casefold, log.schema.inputs)}:
        own = dict(zip(map(str.casefold, log.names), log.states, strict=True))
        columns = [own[name.casefold()] for name in inputs]
        if columns and [isinstance(x, Labels) for x in columns] == kinds:
            return columns
        return states_of(advisor, open_table(log.frame(), Request()))
    if [isinstance(column, Labels) for column in log.states] != kinds:
        raise ValueError("the log's state columns are not of the kinds that the policy reads")
    return log.states


def _as_target(answer: Any, log: Log) -> TargetPolicy:
    """From labels; from chances in the order of the log's actions; or from chances by label."""
    names, parts = log.action.names, log.roles.action_columns

    def codes(labels: Any) -> np.ndarray:
        return log.codes_of(Labels.of(map(label_of, labels)))

    if isinstance(answer, Mapping) or hasattr(answer, "columns"):
        keys = list(answer)
        columns = [np.broadcast_to(np.asarray(answer[key]), log.size) for key in keys]
        if set(keys) != set(parts):
            return _checked(codes(keys), np.stack(columns, 1), log)
        answer = np.stack([columns[keys.index(name)].astype(object) for name in parts], 1)
    given = np.asarray(answer)
    if given.shape == (log.size, len(names)) and given.dtype.kind == "f":
        return _checked(np.arange(len(names)), given, log)
    if given.shape not in ((), (log.size,), (log.size, len(parts))):
        raise ValueError(
            f"the policy must return a label for each of the frame's {log.size:,} rows, or "
            f"{len(names)} probabilities for each, but its answer has shape {given.shape}"
        )
    given = given[:, 0] if given.shape[1:] == (1,) else given
    return TargetPolicy.certain(np.broadcast_to(codes(np.atleast_1d(given).tolist()), log.size))


def _checked(actions: np.ndarray, chances: np.ndarray, log: Log) -> TargetPolicy:
    chances = chances.astype(float)
    if not (valid := (chances.min(1) >= 0) & (np.abs(chances.sum(1) - 1) < 1e-3)).all():
        found = f"row {valid.argmin()} has {chances[valid.argmin()].tolist()}"
        raise ValueError(f"the policy's probabilities must be at least 0 and sum to 1, but {found}")
    chances /= chances.sum(1, keepdims=True)
    return TargetPolicy(np.broadcast_to(actions, chances.shape), chances)
