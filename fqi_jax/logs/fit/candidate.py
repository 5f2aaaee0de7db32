"""What every fit of a log shares: its inputs, its weights and masks, and the call of FQI."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fqi_jax import _random
from fqi_jax._backend import running_on_host
from fqi_jax._namespace import on_host
from fqi_jax._pytree import replace
from fqi_jax.algorithms.fqi import solve
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.data import Transitions
from fqi_jax.data.padding import pad_rows
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.fit.adjustment import deconfounded
from fqi_jax.logs.fit.config import FitConfig
from fqi_jax.logs.fit.support import support_of
from fqi_jax.logs.log import Log, cells
from fqi_jax.logs.log.actions import Stages
from fqi_jax.logs.log.recurrence import holders, once_an_episode, rounded_range, top_coded
from fqi_jax.logs.log.thresholds import CROWD, PRIVATE_ROWS
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.encoders import Standardiser
from fqi_jax.logs.nuisance.thresholds import FEW_CATEGORIES
from fqi_jax.logs.policy.scorers import ModelScorer, Scorer
from fqi_jax.logs.tables import Labels
from fqi_jax.models import Adaptive, Model, Trees
from fqi_jax.policy import Policy
from fqi_jax.status import Status, explain


class Fitted(NamedTuple):
    policy: Policy
    summary: dict[str, Any]
    faults: list[Diagnostic]  # that its status shows
    caution: float = 0.0


def run(problem: Problem, data: Transitions, seed: int, follow: Any = None) -> Result:
    """`fqi_run` with no warnings. A numerical failure is an error."""
    result = solve(_random.key_of([0, seed]), problem, data, follow)
    if (status := int(result.status)) & (Status.NON_FINITE | Status.BAD_INPUT):
        raise FloatingPointError(f"the fit failed: {'; '.join(explain(status))}")
    return result


def fitted(result: Result, iterations: int | None = None) -> Fitted:
    status = int(result.status)
    summary = {
        "iterations": int(result.info.count) if iterations is None else iterations,
        "settled": not status & (Status.NOT_CONVERGED | Status.OSCILLATING),
    }
    # Dead ends get a diagnostic of their own, with their count.
    texts = (text.partition(": ") for text in explain(status & ~Status.UNSUPPORTED))
    faults = [doubt("fit-status", finding=x, advice=y) for x, _, y in texts]
    return Fitted(result.policy, summary, faults)


class Candidate(abc.ABC):
    """A model for one log. By default it reads robustly scaled columns, and has no caution."""

    name: ClassVar[str]
    has_caution: ClassVar[bool] = False
    is_table: ClassVar[bool] = False
    ranks_inputs: ClassVar[bool] = True

    def __init__(self, log: Log, config: FitConfig) -> None:
        found = f"but the model is {self.name if config.full_model == 'auto' else config.model}"
        if config.needs_table and not self.is_table:
            raise ValueError(f"`min_count` and `pessimism` need a table, {found}")
        if config.caution and not self.has_caution:
            raise ValueError(f"`caution` needs the adaptive model or a table, {found}")
        self.source = log = deconfounded(log, config.seed)  # before its propensities become weights
        self.log, self.config = log, config
        self.encoder = self.encode(log)
        self.obs, self.known = self.encoder(log.states)
        self.masks, self.stages = log.masks()
        self.support = None
        if not self.is_table:  # a table shows its states anyway, and knows each one's amounts
            self.stages = self.stages and _common_stages(self.stages, log)
            if self.ranks_inputs and len(log.now) >= PRIVATE_ROWS:  # their quantiles are stored
                for column in self.obs.T:
                    logged = top_coded(column[log.now], log.episode)
                    column.clip(logged.min(), logged.max(), out=column)
            amounts = levels_of(log) if log.schema.preparation.amounts else None
            if support := support_of(log, self.obs, amounts):
                self.support, self.masks = support, support.narrowed(self.obs, self.masks)
        if log.propensity is not None:
            self.log = log.but(weight=BehaviourPolicy.of(log, self.obs).fitting_weights())

    @property
    def shows_cells(self) -> bool:
        """Whether it holds all of its log's states, however rare."""
        return False

    def encode(self, log: Log) -> Any:
        return Standardiser.of(log, self.ranks_inputs)

    @abc.abstractmethod
    def model(self) -> Model: ...

    def scorer(self, policy: Policy, caution: float = 0.0) -> Scorer:
        return ModelScorer(policy, self.encoder, caution, self.support)

    def diagnostics(self) -> Iterator[Diagnostic]:
        """Of its inputs."""
        for at in self.encoder.open_ended:
            name, kept, labels = self.log.names[at], self.encoder.columns[at], self.log.states[at]
            assert isinstance(labels, Labels)
            if 1 < len(labels.names) <= FEW_CATEGORIES:
                yield doubt("rare-labels", column=name)
            elif labels.names[1:] and not any(kept):
                yield doubt("id-column", column=name)

    def about_states(self) -> dict[str, Any]:
        kinds = zip(self.log.roles.state, self.encoder.categorical, strict=False)
        return {"categorical": [column for column, is_text in kinds if is_text]}

    def fit(self) -> Fitted:
        return self.fit_with(self.model())

    def fit_to_follow(self, action: np.ndarray) -> Policy:
        """The values, if each state [M] is later given its `action`."""
        problem, data = self.problem(self.model())
        data = replace(data, allowed=None, next_allowed=None)
        follow = pad_rows(action[self.log.then], least=len(data.cost))[: len(data.cost)]
        return run(problem, data, self.config.seed, follow).policy

    def fit_with(self, model: Model, **settings: Any) -> Fitted:
        problem, data = self.problem(model, **settings)
        padded = self.config.padded and not model.has_kernels
        result = run(problem, data.padded() if padded else data, self.config.seed)
        newton_steps = int(np.asarray(result.info.evaluations).sum())
        return fitted(result, newton_steps if isinstance(model, Adaptive) else None)

    def problem(self, model: Model, **settings: Any) -> tuple[Problem, Transitions]:
        config, log, has_trees = self.config, self.log, isinstance(model, Trees)
        tiled = isinstance(model, Adaptive | Trees) and config.iterations is None
        data, discount = log.encoded(
            self.obs, config.discount, self.masks, model.has_kernels, tiled
        )
        settings |= {
            "iterations": config.iterations,
            "devices": None if has_trees else config.devices,
        }
        problem = self.posed(model, data, discount, **settings)
        if has_trees and log.cluster is not None:  # they stop on held-out episodes
            data = replace(data, episode=log.units.astype(np.int32))
        return problem, data

    def posed(self, model: Model, data: Transitions, discount: float, **settings: Any) -> Problem:
        """The range of values is stored, so it must not show the exact extreme cost."""
        settings |= {"model": model, "discount": discount, "ridge": self.config.ridge}
        problem = Problem.of(data, self.config.loss, **settings)
        if problem.loss.value_range is not None:
            return problem
        with running_on_host():
            exact = [*map(float, model.default_value_range(*on_host((data, problem.discount))))]
        costs = once_an_episode(self.log.cost, self.log.episode)
        bounds = np.array(
            exact if self.shows_cells else rounded_range(costs, *exact), data.cost.dtype
        )
        return replace(problem, loss=problem.loss.with_range((bounds[0], bounds[1])))


def levels_of(log: Log) -> np.ndarray:
    """The amount [A] that each action stands for."""
    assert log.amount is not None
    if log.schema.preparation.levels:
        return np.array(log.action.names, float)
    return log.amount[np.unique(log.action.codes, return_index=True)[1]]


def _common_stages(stages: Stages, log: Log) -> Stages | None:
    codes = cells.positions(log.states[stages.column].take(log.now), stages.levels)
    common = np.flatnonzero(holders(codes, log.episode, log.copies) >= CROWD)
    levels = [stages.levels[at] for at in common]
    return Stages(stages.column, levels, stages.masks[common]) if levels else None
