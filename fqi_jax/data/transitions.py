"""Data for discounted problems: independent rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._checks import Checks, as_array, check_count, check_shape, float_dtype
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data import _fields
from fqi_jax.data.padding import pad_rows

ROW_FIELDS = (
    *("obs", "action", "cost", "next_obs", "terminal"),
    *("weight", "allowed", "next_allowed", "episode", "decay"),
)


@pytree
class Transitions:
    """Rows of (state, action, cost, next state). Build them with `from_arrays`."""

    obs: jax.Array  # [N, ...]
    action: jax.Array  # [N]
    cost: jax.Array  # [N]
    next_obs: jax.Array  # [N, ...]
    terminal: jax.Array  # [N]
    obs_bounds: tuple[jax.Array, jax.Array]
    status: jax.Array
    num_actions: int = static()
    weight: jax.Array | None = None  # [N]
    allowed: jax.Array | None = None  # [N, A]
    next_allowed: jax.Array | None = None  # [N, A]
    episode: jax.Array | None = None  # [N]
    decay: jax.Array | None = None  # [N]

    @classmethod
    def from_arrays(
        cls,
        obs: Any,
        action: Any,
        cost: Any,
        next_obs: Any,
        terminal: Any,
        num_actions: int,
        *,
        weight: Any = None,
        allowed: Any = None,
        next_allowed: Any = None,
        episode: Any = None,
        obs_bounds: Any = None,
        decay: Any = None,
    ) -> "Transitions":
        """Check and wrap arrays. A time-out is not `terminal`: its costs would go on.

        `allowed` and `next_allowed` mask the actions at `obs` and `next_obs`, with shape [N, A];
        an `allowed` of shape [A] holds everywhere. `episode` numbers the episodes, whose rows
        must be in time order. `next_obs` is ignored in terminal rows. `decay`, from 0 to 1,
        multiplies the discount of rows that last longer than others.
        """
        check_count("num_actions", num_actions)
        checks = Checks()
        obs = _fields.observations("obs", obs)
        if obs.ndim == 0 or obs.size == 0:
            raise ValueError(f"the data set is empty: obs has shape {obs.shape}")
        next_obs = _fields.observations("next_obs", next_obs)
        check_shape("next_obs", next_obs, obs.shape)

        def column(name: str, values: Any, dtype: Any = None) -> Any:
            values = as_array(name, values, dtype)
            check_shape(name, values, obs.shape[:1])
            return values

        action = checks.indices("action", column("action", action), 0, num_actions - 1)
        cost = column("cost", cost, float_dtype())
        terminal = checks.indices("terminal", column("terminal", terminal), 0, 1).astype(bool)
        next_obs = _fields.zero_unless(~terminal, next_obs)
        shared = jnp.result_type(obs, next_obs)
        checks.finite("obs", obs, shared)
        checks.finite("cost", cost)
        checks.finite("next_obs", next_obs, shared)
        if obs.dtype != next_obs.dtype:
            obs, next_obs = obs.astype(shared), next_obs.astype(shared)
        used = np.ones(len(obs), bool)
        if weight is not None:
            weight = _fields.weights(checks, weight, obs.shape[:1])
            used = weight > 0
        if allowed is not None:
            allowed = _fields.action_mask(checks, "allowed", allowed, used, num_actions)
        goes_on = used & ~terminal
        if next_allowed is not None:
            next_allowed = _fields.action_mask(
                checks, "next_allowed", next_allowed, goes_on, num_actions
            )
        if episode is not None:
            episode = column("episode", episode)
            checks.finite("episode", episode, episode.dtype)
            if isinstance(episode, np.ndarray):  # 64-bit ids would collide in 32 bits
                episode = np.unique(episode, return_inverse=True)[1]
        if decay is not None:
            decay = column("decay", decay, float_dtype())
            checks.require("decay", decay, (decay >= 0) & (decay <= 1), "be from 0 to 1")
        box = _fields.bounds(checks, obs_bounds, obs.shape[1:], (obs, used), (next_obs, goes_on))
        data = cls(
            obs, action, cost, next_obs, terminal, box, checks.status, int(num_actions),
            weight, allowed, next_allowed, episode, decay,
        )  # fmt: skip
        return _fields.on_device(data)

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self.obs.shape[self.action.ndim :]

    @property
    def row_weight(self) -> jax.Array:
        ones = self.cost.__array_namespace__().ones_like
        return ones(self.cost) if self.weight is None else self.weight

    def decayed(self, ahead: jax.Array) -> jax.Array:
        """`ahead`, a discount or the next states' values, times each row's `decay`."""
        return ahead if self.decay is None else self.decay * ahead

    def take(self, rows: Any) -> "Transitions":
        """The rows at an index array or a slice."""
        return replace(self, **jax.tree.map(lambda x: x[rows], self.columns()))

    def padded(self, least: int = 0) -> "Transitions":
        """With spare rows of weight 0, so that data sets of similar size compile only once.

        It adds under an eighth, or under 256 rows, or makes up `least` rows. A fit changes only by
        rounding.
        """
        weight = np.ones(len(self.cost), self.cost.dtype) if self.weight is None else self.weight
        columns = jax.tree.map(lambda x: pad_rows(x, least=least), self.columns())
        columns["weight"] = pad_rows(weight, "constant", least)
        return replace(self, **jax.device_put(columns))

    def columns(self) -> dict[str, Any]:
        """The fields that have one entry per row."""
        return {name: getattr(self, name) for name in ROW_FIELDS}

    def standardiser(self) -> tuple[jax.Array, jax.Array]:
        """Mean and standard deviation of each component of the flattened observation."""
        flat = self.obs.reshape(len(self.obs), -1)
        return _fields.standardiser(flat, self.row_weight, self.obs_bounds)
