"""Doses and prices: one curve over the amounts."""

from typing import Any, ClassVar

import jax
import numpy as np

from fqi_jax._namespace import namespace
from fqi_jax._pytree import pytree
from fqi_jax.logs.policy.thresholds import REACH
from fqi_jax.models import Model
from fqi_jax.models.trees.ensemble import Ensemble


@pytree
class OverAmounts(Model):
    """The `base` has one action, and the amount as its last input. It is fitted by itself."""

    base: Model
    levels: Any  # [A], as inputs

    outputs_values: ClassVar[bool] = True
    has_kernels: ClassVar[bool] = True

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> Any:
        return self.base.init(key, self._beside(obs, 0), 1, width)

    def apply(self, params: Any, obs: jax.Array) -> jax.Array:
        each = [self.base.apply(params, self._beside(obs, x)) for x in self.levels]
        return namespace(each).concatenate(each, 1)

    @staticmethod
    def _beside(obs: Any, level: Any) -> Any:
        xp = namespace(obs, level)
        return xp.concatenate([obs, xp.full((len(obs), 1), level, obs.dtype)], 1)


@pytree
class Ranges:
    """What a policy of format 2 has for its `Support`."""

    trees: Ensemble  # two outputs: the lowest rank, and the highest
    start: Any  # [2], before any tree
    rank: Any  # [A], of each action's amount

    def narrowed(self, obs: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The `masks` [N, A] within the range; or where none is, the nearest that they allow."""
        low, high = (np.asarray(self.start) + self.trees(obs, 2)).T[..., None]
        rank = np.asarray(self.rank)
        outside = np.maximum(np.maximum(low - rank, rank - high), REACH)
        outside = outside if masks is None else np.where(masks, outside, np.inf)
        return (outside <= outside.min(1, keepdims=True)) & np.isfinite(outside)
