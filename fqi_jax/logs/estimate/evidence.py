"""A log, with all that the estimators share."""

import functools
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from fqi_jax.logs.estimate.episodes import EpisodeIndex
from fqi_jax.logs.estimate.forest import Forest
from fqi_jax.logs.estimate.paths import Paths
from fqi_jax.logs.estimate.target import Ask, TargetPolicy
from fqi_jax.logs.estimate.thresholds import LOOP_ROWS, WELL_COVERED
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.amounts import OUTER, with_outer_levels
from fqi_jax.logs.nuisance.behaviour import BehaviourPolicy
from fqi_jax.logs.nuisance.encoders import Standardiser, StateNumbers, stands_alone


class Evidence:
    """Where the log lacks a policy's action, the policy does as the logger does."""

    def __init__(
        self, log: Log, discount: float, seed: int, resamples: int | None = None,
        progress: bool = False,
    ) -> None:  # fmt: skip
        log, levels = log.adjusted(), log.schema.preparation.levels
        if log.amount is not None and levels[1:] and not {*OUTER} & {*log.action.names}:
            log = log.but(action=with_outer_levels(log.action, log.amount, levels))
        self.log = log
        self.discount, self.seed, self.resamples, self.progress = (
            discount,
            seed,
            resamples,
            progress,
        )
        states, cells = log.recurrence.states, log.recurrence.states * len(log.action.names)
        covered = log.row_weight.sum() >= cells * min(WELL_COVERED, 2 * states)
        self.is_table = bool(covered) or stands_alone(log)
        self.encoder = (StateNumbers if self.is_table else Standardiser).of(log)
        self.obs = self.encoder(log.states)[0]
        self.behaviour, self.episodes = (
            BehaviourPolicy.of(log, self.obs),
            EpisodeIndex(log, discount),
        )
        self.ratio, self.discounts = self.behaviour.propensity_ratio(), self.episodes.discounts
        self.forest = None
        if not self.is_table and self.discounts.any():
            self.forest = Forest(self.episodes, self.obs, log.row_weight * self.ratio, seed)

    def of_spend(self) -> "Evidence":
        return Evidence(
            self.log.of_spend(), self.discount, self.seed, self.resamples, self.progress
        )

    @functools.cached_property
    def paths(self) -> Paths | None:
        if self.forest is None or self.forest.recurring:
            return None
        assert isinstance(self.encoder, Standardiser)
        return Paths(self.episodes, self.encoder, self.obs, self.forest.importance, self.seed)

    def far_share(self, ask: Ask) -> float:
        """Of the decisions on a policy's own paths. Where states recur, empty cells tell that."""
        return 0.0 if self.paths is None else self.paths.simulated(ask).far

    def supported(self, policy: TargetPolicy) -> TargetPolicy:
        """`policy` without the chances of what the logger never does in such a state."""
        chance = self.behaviour.chances[self.behaviour.group[:, None], policy.action]
        kept = TargetPolicy(
            policy.action.clip(min=0), policy.chance * ((policy.action >= 0) & (chance > 0))
        )
        if self.is_table and not self.log.terminal.all():
            return kept._replace(chance=kept.chance * ~self._thin_loops(kept)[self.obs, None])
        return kept

    def importance(self, policy: TargetPolicy) -> np.ndarray:
        """Each row's importance weight [N], for the chances that `policy` does not leave over."""
        return (
            policy.chance_of_logged(self.log) * self.ratio / self.behaviour.of_logged().clip(1e-12)
        )

    def resampled(self, shown: bool = False) -> Iterable[np.ndarray]:
        """Every call draws the same resamples."""
        draws, quiet = (
            self.episodes.resampled(self.resamples or 0, self.seed),
            not (shown and self.progress),
        )
        return tqdm(draws, total=self.resamples, unit="fit", disable=quiet, leave=False)

    def _thin_loops(self, policy: TargetPolicy) -> np.ndarray:
        """The states that a few rows lead round and round, in a log whose episodes do end.

        Taken at their word, such rows would trap the policy for ever.
        """
        log, size = self.log, int(self.obs.max()) + 1
        weight = log.row_weight * (policy.chance_of_logged(log) > 0)
        state = self.obs[log.now][weight > 0]
        ahead = np.where(log.terminal, size, self.obs[log.then])[weight > 0]
        graph = csr_array((np.ones(len(state)), (state, ahead)), shape=(size + 1,) * 2)
        count, loop = connected_components(graph, connection="strong")
        closed = np.bincount(loop[state], loop[state] != loop[ahead], count) == 0
        evidence = np.bincount(loop[state], weight[weight > 0], count)
        thin = (evidence < LOOP_ROWS) & (evidence * (1 - self.discount) < 1)
        return (closed & thin & log.terminal.any())[loop[:-1]]
