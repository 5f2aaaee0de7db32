"""The greedy policy of a fitted action-value function."""

from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax._backend import chunk_rows, map_chunks
from fqi_jax._checks import Checks, as_array
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.losses import Loss
from fqi_jax.models import Model, TableModel


@pytree
class Policy:
    """Picks the action of least predicted cost among those that the data support.

    With a `horizon`, the three array fields have a leading axis of steps.
    """

    params: Any
    permitted: jax.Array  # [A], or [S, A] for a table
    logged: jax.Array  # [A], how often each action was logged
    model: Model
    link: Loss  # turns the model's outputs into costs
    obs_shape: tuple[int, ...] = static()
    horizon: int | None = static(default=None)

    @property
    def num_actions(self) -> int:
        return self.logged.shape[-1]

    def q(self, obs: Any, step: Any = None, allowed: Any = None) -> jax.Array:
        """Predicted costs [..., A]; infinite for actions that are untried or not `allowed`."""
        return self.decide(obs, step, allowed)[0]

    def act(self, obs: Any, step: Any = None, allowed: Any = None) -> jax.Array:
        """The best action [...]. Where none is supported, the most logged `allowed` one."""
        return self.decide(obs, step, allowed)[1]

    def decide(
        self, obs: Any, step: Any = None, allowed: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """`q` and `act` in one pass."""
        return _decide(self, *self._checked(obs, step, allowed))

    def at_step(self, step: Any) -> "Policy":
        """The stationary policy that a finite-horizon one follows at `step`."""
        if self.horizon is None:
            return self
        fields = {"params": self.params, "permitted": self.permitted, "logged": self.logged}
        return replace(self, horizon=None, **jax.tree.map(lambda x: x[step], fields))

    def outputs(self, obs: jax.Array, allowed: Any = None) -> tuple[jax.Array, jax.Array]:
        """A stationary policy's model outputs [N, A, W], and its candidate actions [N or 1, A]."""
        by_state = self.permitted.ndim == 2
        candidates = self.permitted[obs] if by_state else self.permitted[None]
        if allowed is not None:
            candidates &= allowed
        return self.model.apply(self.params, obs), candidates

    def _checked(self, obs: Any, step: Any, allowed: Any) -> tuple[Any, Any, Any]:
        obs, checks = as_array("obs", obs), Checks()
        if obs.shape[max(0, obs.ndim - len(self.obs_shape)) :] != self.obs_shape:
            raise ValueError(f"obs must end in shape {self.obs_shape}, got {obs.shape}")
        checks.finite("obs", obs)
        if isinstance(self.model, TableModel):
            obs = checks.indices("obs", obs, 0, self.model.states - 1)
        if self.horizon is None:
            step = None
        elif step is None:
            raise ValueError(f"a finite-horizon policy needs a step from 0 to {self.horizon - 1}")
        else:
            step = checks.indices("step", as_array("step", step), 0, self.horizon - 1)
        if allowed is not None:
            allowed = as_array("allowed", allowed, bool)
            if allowed.shape[-1:] != (self.num_actions,):
                raise ValueError(f"allowed must end in {self.num_actions}, got {allowed.shape}")
            checks.require("allowed", allowed, allowed.any(-1), "leave an allowed action")
        return obs, step, allowed


@jax.jit
@jax.default_matmul_precision("highest")  # as in the fit
def _decide(policy: Policy, obs: jax.Array, step: Any, allowed: Any) -> tuple[jax.Array, jax.Array]:
    batch, actions = obs.shape[: obs.ndim - len(policy.obs_shape)], policy.num_actions
    batch = jnp.broadcast_shapes(batch, jnp.shape(0 if step is None else step))
    if 0 in batch:
        return jnp.zeros((*batch, actions)), jnp.zeros(batch, jnp.int32)
    obs = jnp.broadcast_to(obs, (*batch, *policy.obs_shape)).reshape(-1, *policy.obs_shape)
    allowed = jnp.broadcast_to(True if allowed is None else allowed, (*batch, actions))
    allowed = allowed.reshape(-1, actions)
    if step is None or step.ndim == 0:
        current = policy.at_step(step)
        size = chunk_rows(current.model.row_size(current.params))
        q, action = map_chunks(lambda rows: _greedy(current, *rows), (obs, allowed), size)
    else:
        q, action = jax.vmap(lambda t, *row: _greedy(policy.at_step(t), *row))(
            jnp.broadcast_to(step, batch).ravel(), obs[:, None], allowed[:, None]
        )
    return q.reshape(*batch, actions), action.reshape(batch)


def _greedy(policy: Policy, obs: jax.Array, allowed: jax.Array) -> tuple[jax.Array, jax.Array]:
    outputs, candidates = policy.outputs(obs, allowed)
    link = policy.link
    best = jnp.where(candidates, link.rank(outputs), jnp.inf).argmin(-1)
    familiar = jnp.where(allowed, policy.logged[None], -1).argmax(-1)
    q = jnp.where(candidates, link.mean(link.forecast(outputs)), jnp.inf)
    return q, jnp.where(candidates.any(-1), best, familiar).astype(jnp.int32)
