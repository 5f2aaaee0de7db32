"""What every loss provides. W is its `width`: the model outputs it reads per action."""

import abc
import inspect
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from fqi_jax._backend import least
from fqi_jax._pytree import pytree, replace
from fqi_jax.losses import inverse, shapes

INSIDE = 0.01
"""A start stays this share of the range from its ends, where a link has no slope."""


class Targets(NamedTuple):
    target: jax.Array  # [N, W], in the form that the loss regresses on
    value: jax.Array  # [N], the target as a cost
    clipped: jax.Array  # [N]
    unsupported: jax.Array  # [N], true where the next state offered nothing to back up


@pytree
class Loss(abc.ABC):
    """Turns model outputs into forecasts of the cost, and scores them against targets.

    A forecast [..., W] is linear in the cost distribution, so forecasts can be averaged.

    Shapes are checked, in a subclass's methods too. A loss of width 1 also takes flat arrays [N].
    """

    value_range: Any = None
    estimates_mean: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        """Put the checks of shapes around the new methods, and drop inherited derivatives if
        `__call__` is new: they were written for the old one."""

        def depth(name: str) -> int:
            return next(i for i, base in enumerate(cls.__mro__) if name in vars(base))

        for name in ("loss_and_slope", "curvature"):
            if depth(name) > depth("__call__"):
                setattr(cls, name, getattr(Loss, name))
        for name in shapes.CHECKS:
            method = inspect.getattr_static(cls, name)
            if inspect.isfunction(method) and not shapes.is_checked(method):
                setattr(cls, name, shapes.checked(method, name))

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @property
    def saturates(self) -> bool:
        """Whether the link flattens out, so that the solver must limit its steps."""
        return True

    @property
    def plateau(self) -> float | None:
        """The output past which even a wrong forecast has no slope that a solver can see."""
        return None

    @property
    def clips(self) -> bool:
        """Whether targets are confined to `value_range`."""
        return True

    def with_default_link(self, link: str) -> Self:
        """Settle a link that the user left to the algorithm."""
        return self

    def with_range(self, value_range: Any) -> Self:
        return replace(self, value_range=value_range)

    def _range(self) -> tuple[Any, Any]:
        if self.value_range is None:
            name = type(self).__name__
            raise ValueError(f"loss has no range to scale by: pass {name}(value_range=(low, high))")
        return self.value_range

    @abc.abstractmethod
    @shapes.checked
    def forecast(self, outputs: jax.Array) -> jax.Array:
        """Outputs [..., W] through the link."""

    @abc.abstractmethod
    @shapes.checked
    def mean(self, forecast: jax.Array) -> jax.Array:
        """The expected cost [...] of a forecast, in the data's units."""

    def start(self, value: jax.Array) -> jax.Array:
        """Outputs [W] that forecast `value`, and can still learn."""
        raise ValueError(f"initial_value needs {type(self).__name__} to define `start`")

    def common_scale(self, outputs: jax.Array) -> jax.Array:
        """The factor that makes the slope near `outputs` [W] an error in the data's units."""
        gain = jax.grad(lambda z: self.mean(self.forecast(z)))(outputs)
        return jnp.abs(gain).max() / self.curvature(outputs)

    def rank(self, outputs: jax.Array) -> jax.Array:
        """A number [...] that orders actions as their expected costs do."""
        return self.mean(self.forecast(outputs))

    def best(
        self, outputs: jax.Array, allowed: jax.Array, judge: jax.Array | None = None
    ) -> jax.Array:
        """Of `outputs` [..., A, W], those of the allowed action that `judge` ranks first."""
        ranks = jnp.where(allowed, self.rank(outputs if judge is None else judge), jnp.inf)
        return jnp.take_along_axis(outputs, ranks.argmin(-1)[..., None, None], -2)[..., 0, :]

    @abc.abstractmethod
    @shapes.checked
    def target(self, cost: jax.Array, discount: jax.Array, forecast: jax.Array) -> jax.Array:
        """The regression target [..., W] for `cost + discount * forecast`."""

    @abc.abstractmethod
    @shapes.checked
    def __call__(self, outputs: jax.Array, target: jax.Array) -> jax.Array:
        """The unreduced loss [...]."""

    @shapes.checked
    def loss_and_slope(self, outputs: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The loss [...] and its derivative [..., W] in the outputs."""
        loss, pullback = jax.vjp(lambda z: self(z, target), outputs)
        return loss, pullback(jnp.ones_like(loss))[0]

    @shapes.checked
    def curvature(self, outputs: jax.Array) -> jax.Array:
        """A non-negative stand-in [...] for the second derivative. It affects speed only.

        By default it is the second derivative at a target that the outputs fit exactly, which is
        the Gauss-Newton one. Where a loss has none, such as an absolute error, the link's serves.
        """
        zero = jnp.zeros_like(outputs[..., 0])

        def fitted(z: jax.Array) -> jax.Array:
            return self.target(zero, zero + 1, self.forecast(z))

        def along(direction: jax.Array) -> jax.Array:
            direction = jnp.broadcast_to(direction, outputs.shape)
            target, gain = jax.jvp(fitted, (outputs,), (direction,))
            slope = jax.grad(lambda z: self(z, target).sum())
            bend = (jax.jvp(slope, (outputs,), (direction,))[1] * direction).sum(-1)
            return jnp.where(bend > 0, bend, (gain**2).sum(-1))

        return jax.vmap(along)(jnp.eye(self.width, dtype=outputs.dtype)).max(0)


@pytree
class ScalarLoss(Loss):
    """A loss on one output z, which predicts `low + (high - low) * sigmoid(z)`.

    Targets are scaled into [0, 1]. If `saturates` is false, z and the targets are values in the
    data's own units instead. A subclass may override `forecast` with any increasing link.
    """

    @property
    def width(self) -> int:
        return 1

    def forecast(self, outputs: jax.Array) -> jax.Array:
        if not self.saturates:
            return outputs
        low, high = self._range()
        return low + (high - low) * jax.nn.sigmoid(outputs)

    def outputs_for(self, values: jax.Array) -> jax.Array:
        """The inverse of `forecast`, kept finite at the ends of the range."""
        if self._has_own_link:
            values = jnp.asarray(values, jnp.result_type(values, float))
            values = jnp.clip(values, *self._range()) if self.saturates else values
            return inverse.inverse(self._link, values)
        if not self.saturates:
            return values
        return jnp.clip(jax.scipy.special.logit(self._scaled(values)), -1e6, 1e6)

    def start(self, value: jax.Array) -> jax.Array:
        value = jnp.asarray(value)
        if self._has_own_link:
            return self.outputs_for(self._inside(value))[None]
        if not self.saturates:
            return value[None]
        return jax.scipy.special.logit(self._scaled(value).clip(INSIDE, 1 - INSIDE))[None]

    @property
    def _has_own_link(self) -> bool:
        return type(self).forecast is not ScalarLoss.forecast

    def _link(self, outputs: jax.Array) -> jax.Array:
        return self.forecast(outputs[..., None])[..., 0]

    def _inside(self, value: jax.Array) -> jax.Array:
        """`value`, kept away from wherever the link flattens out."""
        least, most = inverse.limits(self._link)
        low, high = (0, 1) if self.value_range is None else self.value_range
        if self.saturates:
            least, most = jnp.maximum(least, low), jnp.minimum(most, high)
        margin = INSIDE * jnp.minimum(most - least, jnp.nan_to_num(high - low, nan=1))
        return jnp.clip(value, least + margin, most - margin)

    def mean(self, forecast: jax.Array) -> jax.Array:
        return forecast[..., 0]

    def rank(self, outputs: jax.Array) -> jax.Array:
        return outputs[..., 0]  # logits still differ where their sigmoids have rounded to 1

    def best(
        self, outputs: jax.Array, allowed: jax.Array, judge: jax.Array | None = None
    ) -> jax.Array:
        if judge is not None:
            return super().best(outputs, allowed, judge)
        masked = jnp.where(allowed, outputs[..., 0], jnp.finfo(outputs.dtype).max)
        return least(masked)[..., None]

    def target(self, cost: jax.Array, discount: jax.Array, forecast: jax.Array) -> jax.Array:
        value = (cost + discount * forecast[..., 0])[..., None]
        if self.saturates:
            return self._scaled(value)
        return jnp.clip(value, *self._range()) if self.clips else value

    def _scaled(self, values: jax.Array) -> jax.Array:
        low, high = self._range()
        return jnp.clip((values - low) / (high - low), 0, 1)
