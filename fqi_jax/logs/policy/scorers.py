"""Each action's predicted cost in a log's own states, from a table or from any other model."""

from typing import Any, NamedTuple

import jax
import numpy as np

from fqi_jax._backend import running_on_host
from fqi_jax._namespace import on_host
from fqi_jax._pytree import pytree, static
from fqi_jax.logs.log import Column
from fqi_jax.logs.nuisance.encoders import Standardiser, StateNumbers
from fqi_jax.logs.policy.amounts import Ranges
from fqi_jax.logs.policy.support import Support
from fqi_jax.models.tables import TableCharges, Tabular
from fqi_jax.policy import Policy


class Scored(NamedTuple):
    costs: np.ndarray  # [N, A], infinite for an action that is untried or not allowed
    best: np.ndarray  # [N]
    known: np.ndarray  # [N], whether the log had the state's labels and blanks

    @property
    def valued(self) -> np.ndarray:
        return np.isfinite(self.costs).any(1)


@pytree
class ModelScorer:
    policy: Policy
    encoder: Standardiser
    caution: float = static(default=0.0)  # the standard errors that it takes to leave the habit
    support: Support | Ranges | None = None  # the actions that it keeps to

    def __call__(self, states: list[Column], masks: np.ndarray) -> Scored:
        obs, known = self.encoder(states)
        masks = masks if self.support is None else self.support.narrowed(obs, masks)
        costs, best = self.policy.decide(obs, allowed=masks)
        return Scored(np.asarray(costs, float), np.asarray(best), known)

    def charges(self, states: list[Column], costs: np.ndarray) -> np.ndarray:
        """What caution holds against each action [N, A], given the `costs`."""
        model: Any = self.policy.model
        with running_on_host():
            found = model.handicap(self.policy.params, self.encoder(states)[0], np.isfinite(costs))
        return np.zeros_like(costs) if found is None else np.asarray(found, float)[..., 0]

    def gap_errors(self, states: list[Column], valued: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The usual action [N] among the `valued`, and the standard error [N, A] of a gap to it."""
        model: Any = self.policy.model  # one with kernels, which takes NumPy's arrays
        with running_on_host():
            return model.gap_errors(self.policy.params, self.encoder(states)[0], valued)


@pytree
class TableScorer:
    """Its methods are those of `ModelScorer`."""

    policy: Policy
    encoder: StateNumbers
    caution: float = static(default=0.0)

    def __call__(self, states: list[Column], masks: np.ndarray) -> Scored:
        state, table, charges, known = self._rows(states)
        costs = np.where(masks, table[state], np.inf)
        ranks = costs + _charged(charges, state, costs)
        familiar = np.where(masks, np.asarray(self.policy.logged), -1).argmax(1)
        return Scored(costs, np.where(np.isfinite(costs).any(1), ranks.argmin(1), familiar), known)

    def charges(self, states: list[Column], costs: np.ndarray) -> np.ndarray:
        state, _, charges, _ = self._rows(states)
        return _charged(charges, state, costs)

    def gap_errors(self, states: list[Column], valued: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state, _, charges, _ = self._rows(states)
        assert charges is not None
        usual, charge = charges.gaps(state, valued)
        clipped = charge**2 >= charges.MAX_VARIANCE * 0.99
        return usual, np.where(clipped, np.nan, charge / self.caution)

    def lookup(
        self, fallbacks: bool = True
    ) -> tuple[StateNumbers, np.ndarray, TableCharges | None]:
        """The states, their costs [S + 1, A], and any charges. The last row is for all others."""
        encoder, policy = self.encoder, on_host(self.policy)
        assert isinstance(policy.model, Tabular)
        parts, layout = jax.tree.flatten(policy.model.charges)
        tables = [np.where(policy.permitted, x, np.inf) for x in (policy.params, *parts)]
        joined = np.hstack(tables, dtype=float)[: len(encoder.states)]
        encoder, joined = encoder.with_fallbacks(joined) if fallbacks else (encoder, joined)
        q, *parts = np.hsplit(np.vstack([joined, np.full_like(joined[:1], np.inf)]), len(tables))
        return encoder, q, jax.tree.unflatten(layout, [np.nan_to_num(x, posinf=0) for x in parts])

    def _rows(self, states: list[Column]) -> tuple[np.ndarray, np.ndarray, Any, np.ndarray]:
        state, known = self.encoder(states)
        encoder, table, charges = self.lookup(fallbacks=not known.all())
        return state if known.all() else encoder(states)[0], table, charges, known


def _charged(charges: TableCharges | None, state: np.ndarray, costs: np.ndarray) -> np.ndarray:
    if charges is None:
        return np.zeros_like(costs)
    return charges.of(state, np.nan_to_num(costs, posinf=0), np.isfinite(costs))


def usual_action(scorer: "Scorer", states: list[Column], scored: Scored) -> np.ndarray:
    """The logger's [N], among the actions with a value. Without caution, the most logged one."""
    valued = np.isfinite(scored.costs)
    usual = np.where(valued, np.asarray(scorer.policy.logged), -1).argmax(1)
    usual = scorer.gap_errors(states, valued)[0] if scorer.caution else usual
    return np.where(scored.valued, usual, scored.best)


Scorer = ModelScorer | TableScorer
