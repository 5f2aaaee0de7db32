"""The sparse-cost Mountain Car of section 5.2 of the paper."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments.classic_control import mountain_car

from fqi_jax._pytree import pytree, static
from fqi_jax.tasks.base import Step, Task

_ENV = mountain_car.MountainCar()
_PARAMS = _ENV.default_params


@pytree
class MountainCar(Task):
    """gymnax's car, started at rest at -0.5. Once at the goal it stays there.

    The only cost is 1 at the last step, if the car has not reached the goal.
    """

    horizon: int = static(default=800)

    @property
    def num_actions(self) -> int:
        return 3

    @property
    def obs_bounds(self) -> Any:
        return (_PARAMS.min_position, -_PARAMS.max_speed), (_PARAMS.max_position, _PARAMS.max_speed)

    @property
    def ends_early(self) -> bool:
        return False

    def reset(self, key: jax.Array) -> tuple[jax.Array, Any]:
        position, velocity = jnp.zeros(()) - 0.5, jnp.zeros(())
        return jnp.stack([position, velocity]), (position, velocity)

    def step(self, key: jax.Array, state: Any, action: jax.Array, step: jax.Array) -> Step:
        before = mountain_car.EnvState(position=state[0], velocity=state[1], time=0)
        after = _ENV.step_env(key, before, action, _PARAMS)[1]
        parked = _ENV.is_terminated(before, _PARAMS)
        after = jax.tree.map(lambda old, new: jnp.where(parked, old, new), before, after)
        last = step == self.horizon - 1
        cost = last & ~_ENV.is_terminated(after, _PARAMS)
        state = after.position, after.velocity
        return Step(jnp.stack(state), state, cost.astype(after.position.dtype), last)
