"""Models over S numbered states. Their outputs are values already, and pass through no link."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from fqi_jax._backend import tree_where
from fqi_jax._checks import Checks, as_array, check_count, float_dtype
from fqi_jax._namespace import namespace, sum_by
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data import Data, Transitions
from fqi_jax.data.value_range import Range, default_range
from fqi_jax.losses import Loss, ScalarLoss
from fqi_jax.models.base import Model
from fqi_jax.models.caution import tie_break, usual_action
from fqi_jax.models.fitter import Equation, Fit, Fitter, Regression, Solution
from fqi_jax.models.policy_iteration import PolicyIteration
from fqi_jax.status import Status, flag

MAX_TABLE_CELLS = 2**28

T = TypeVar("T", bound="TableModel")


@pytree
class TableModel(Model):
    """`params` is the table of values [S, A]; observations are integers [N]."""

    default_tolerance: ClassVar[float] = 1e-5
    holds_values: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def states(self) -> int: ...

    def apply(self, params: jax.Array, obs: jax.Array) -> jax.Array:
        return params[obs][..., None]

    def row_size(self, params: jax.Array) -> int:
        return params.shape[-1]

    def check_fit(self, checks: Checks, data: Data, loss: Loss) -> None:
        obs = data.obs
        if data.obs_shape or not jnp.issubdtype(obs.dtype, jnp.integer):
            raise ValueError(
                f"{type(self).__name__} needs one integer per observation, but obs is "
                f"{obs.dtype} of shape {obs.shape}"
            )
        seen = {"obs": obs} | ({"next_obs": data.next_obs} if isinstance(data, Transitions) else {})
        for name, states in seen.items():
            checks.indices(name, namespace(states).asarray(states), 0, self.states - 1)

    def checked_obs(self, checks: Checks, obs: jax.Array) -> jax.Array:
        return checks.indices("obs", obs, 0, self.states - 1)


class _TableFitter(Fitter[T]):
    def __init__(self, model: T, regression: Regression) -> None:
        super().__init__(model, regression)
        self.shape: tuple[int, int] = regression.start.shape
        self.cell = self.rows.obs.astype(int) * self.rows.num_actions + self.rows.action
        self.counts = self.per_cell(self.rows.row_weight)

    def per_cell(self, column: jax.Array) -> jax.Array:
        sums = sum_by(column, self.cell, self.shape[0] * self.shape[1])
        return self.shards.sum(sums).reshape(self.shape)

    def logged(self) -> jax.Array:
        return self.counts.sum(0)

    def legal(self) -> jax.Array:
        """[S, A], false where a row forbids the action in that state."""
        if self.rows.allowed is None:
            return namespace(self.rows).ones(self.shape, bool)
        bans = (~self.rows.allowed & (self.rows.row_weight > 0)[:, None]).astype(jnp.int32)
        return self.shards.sum(jax.ops.segment_sum(bans, self.rows.obs, self.shape[0])) == 0


@pytree
class TableCharges:
    """What caution holds against each action of a table [S, A], beside its value."""

    later: Any  # the discounted sum of the policy's charges at later steps
    variance: Any  # of the action's value, times the level of caution squared
    preference: Any  # the logger's

    MAX_VARIANCE: ClassVar[float] = 1e37
    """Single precision still holds the sum of two."""

    @classmethod
    def upgraded(cls, old: dict[str, Any]) -> Any:
        return cls(old["later"], old["variance"], old["appeal"]) if "appeal" in old else None

    def of(self, state: Any, value: Any, allowed: Any) -> Any:
        """[N, A], at states [N] that have these values [N, A] and allow these actions [N, A]."""
        usual, gap = self.gaps(state, allowed)
        return self.later[state] + gap + tie_break(value, usual)

    def gaps(self, state: Any, allowed: Any) -> tuple[Any, Any]:
        """The usual action [N], and the charge [N, A] for leaving it at this step."""
        xp, variance = namespace(self, state), self.variance[state]
        usual = usual_action(self.preference[state], allowed)
        gap = xp.sqrt(variance + xp.take_along_axis(variance, usual[:, None], 1))
        return usual, (np.arange(gap.shape[1])[None] != usual[:, None]) * gap


@pytree
class Tabular(TableModel):
    """One free value per state and action: the mean target, which minimises every mean loss.

    Actions logged fewer than `min_count` times in a state are not chosen there, unless none
    qualifies; then the most logged one is. `pessimism` times the value range, over the root of
    the count, is added to each cost.
    """

    num_states: int = static()
    min_count: ArrayLike = 0.0
    pessimism: ArrayLike = 0.0
    charges: TableCharges | None = None  # set by a cautious fit of a log
    default_max_iterations: ClassVar[int] = 20_000

    def __post_init__(self) -> None:
        check_count("num_states", self.num_states)
        Checks().number("min_count", self.min_count, 0)
        Checks().number("pessimism", self.pessimism, 0)

    @property
    def states(self) -> int:
        return self.num_states

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> jax.Array:
        if self.num_states * num_actions > MAX_TABLE_CELLS:
            raise ValueError(
                f"a table of {self.num_states:,} states by {num_actions:,} actions is over "
                f"the limit of {MAX_TABLE_CELLS:,} cells"
            )
        return jnp.zeros((self.num_states, num_actions))

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        return replace(self, charges=None)

    def handicap(
        self, params: jax.Array, obs: jax.Array, allowed: jax.Array | None = None
    ) -> jax.Array | None:
        if self.charges is None:
            return None
        return self.charges.of(obs, params[obs], allowed)[..., None]

    def fitter(self, regression: Regression) -> Fitter:
        return _MeanFitter(self, regression)

    def default_value_range(self, data: Data, discount: jax.Array) -> Range:
        """Only pessimism and dead ends use it. If the returns have no bound, one step's will do."""
        low, high = default_range(data, discount)
        step_low, step_high = default_range(data, jnp.zeros_like(discount))
        return jnp.where(jnp.isnan(low), step_low, low), jnp.where(jnp.isnan(low), step_high, high)

    def check_fit(self, checks: Checks, data: Data, loss: Loss) -> None:
        if not loss.estimates_mean:
            raise ValueError(f"a table holds means, which {type(loss).__name__} does not estimate")
        super().check_fit(checks, data, loss)


class _MeanFitter(_TableFitter[Tabular]):
    def permitted(self) -> jax.Array:
        xp = namespace(self.counts)
        counts = xp.where(self.legal(), self.counts, 0)
        qualified = (counts > 0) & (counts >= self.model.min_count)
        favourite = (counts > 0) & (counts.argmax(1)[:, None] == np.arange(counts.shape[1])[None])
        return xp.where(qualified.any(1, keepdims=True), qualified, favourite)

    def regress(self, params: jax.Array, target: jax.Array, memory: None) -> Fit:
        counts = jnp.where(self.counts > 0, self.counts, jnp.inf)
        # Summing corrections instead of targets keeps the rounding of long float32 sums small.
        error = target[:, 0] - (params - self._margin()).ravel()[self.cell]
        weighted = self.rows.row_weight * error
        correction = self.per_cell(weighted) / counts
        spread = self.shards.sum((weighted * error).sum()) - (self.counts * correction**2).sum()
        return Fit(params + correction, jnp.maximum(spread, 0))

    def fixed_point(self, equation: Equation) -> Solution:
        search = self._search(equation)
        # At discount 1, a loop that costs nothing allows many fixed points. Backups pick ours.
        backs_up = (equation.discount == 1) | ~search.by_state
        plain = equation.repeat(backs_up)
        diverged = plain.info.last_status & (Status.OSCILLATING | Status.NON_FINITE)
        found, settled = search.solve(plain.params, diverged == 0)
        found = found._replace(info=found.info.flagged(flag(~settled, Status.NOT_CONVERGED)))
        return tree_where(backs_up & ~settled, plain, found)

    def imbalance(self, params: jax.Array, target: jax.Array) -> jax.Array:
        error = (params - self._margin()).ravel()[self.cell] - target[:, 0]
        counts = jnp.where(self.counts > 0, self.counts, 1)
        return jnp.where(self.counts > 0, self.per_cell(self.rows.row_weight * error) / counts, 0)

    def inverse_jacobian(
        self, equation: Equation, params: jax.Array
    ) -> Callable[[jax.Array], jax.Array]:
        def imbalance(values: jax.Array) -> jax.Array:
            unlogged = jnp.where(self.counts > 0, 0, values)
            return unlogged + self.imbalance(values, equation.backup(values).target)

        return self._search(equation).inverse(jax.linearize(imbalance, params)[1], params)

    def _search(self, equation: Equation) -> PolicyIteration:
        return PolicyIteration(self.regression, equation, self.cell, self.counts, self._margin())

    def surcharge(self) -> jax.Array:
        return namespace(self.counts).max(self._margin(), where=self.permitted(), initial=0)

    def _margin(self) -> jax.Array:
        low, high = self.loss.value_range
        counts = namespace(self.counts).where(self.counts > 0, self.counts, np.inf)
        return self.model.pessimism * (high - low) / counts**0.5


@pytree
class FiniteClass(TableModel):
    """K candidate functions, `tables` [K, S, A]. A fit scores them all and keeps the best."""

    tables: jax.Array
    default_max_iterations: ClassVar[int] = 2000

    def __post_init__(self) -> None:
        tables = as_array("tables", self.tables, float_dtype())
        if tables.ndim != 3 or tables.size == 0:
            raise ValueError(f"tables must have shape (K, states, actions), got {tables.shape}")
        Checks().finite("tables", tables)
        object.__setattr__(self, "tables", jnp.asarray(tables))

    @property
    def states(self) -> int:
        return self.tables.shape[-2]

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> jax.Array:
        if self.tables.shape[-1] != num_actions:
            raise ValueError(f"tables has {self.tables.shape[-1]} actions, the data {num_actions}")
        return self.tables[0]

    def fitter(self, regression: Regression) -> Fitter:
        return _BestOfClass(self, regression)

    def default_value_range(self, data: Data, discount: jax.Array) -> Range:
        """The paper's [0, 1], unless the class or the costs leave it."""
        low, high = default_range(data, jnp.zeros_like(discount))
        least, most = jnp.minimum(self.tables.min(), 0), jnp.maximum(self.tables.max(), 0)
        # With room to spare: at an end of the range, log-loss is infinite.
        return 1.1 * (low + least), jnp.where(jnp.maximum(high, most) > 1, 1.1 * (high + most), 1)

    def check_fit(self, checks: Checks, data: Data, loss: Loss) -> None:
        if not isinstance(loss, ScalarLoss):
            name = type(loss).__name__
            raise ValueError(f"FiniteClass holds values, but {name} needs histograms")
        super().check_fit(checks, data, loss)


class _BestOfClass(_TableFitter[FiniteClass]):
    def permitted(self) -> jax.Array:
        return self.legal() & (self.logged() > 0)[None]

    def regress(self, params: jax.Array, target: jax.Array, memory: None) -> Fit:
        loss = self.loss
        assert isinstance(loss, ScalarLoss)
        wanted = loss.target(target[:, 0], jnp.zeros(()), target)

        def row_losses(table: jax.Array) -> jax.Array:
            outputs = loss.outputs_for(table).ravel()[self.cell, None]
            return self.rows.row_weight * loss(outputs, wanted)

        totals = self.shards.sum(jax.lax.map(lambda t: row_losses(t).sum(), self.model.tables))
        return Fit(self.model.tables[totals.argmin()], totals.min(), len(totals))
