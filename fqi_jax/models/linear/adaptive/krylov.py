"""Newton's method on the fixed point, without forming the Jacobian.

The steps are those of `fixed_point.py`. There the Jacobian is factorised, at a cost that grows
with the cube of actions times features. Here the evidence has already inverted the regression's
Hessian, and with that as a preconditioner a few products with the features find each step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fqi_jax._backend import tree_where, when
from fqi_jax.losses import ScalarLoss
from fqi_jax.models.linear.adaptive.evidence import Posterior, to_parts, to_weights
from fqi_jax.models.linear.adaptive.fitted import ValueScale
from fqi_jax.models.linear.adaptive.matrix import FeatureMatrix

DIRECTIONS, INEXACTNESS = 10, 0.05
MAX_LOGIT_STEP = 2.0
LONGEST = 1e4

Backup = Callable[[jax.Array], jax.Array]
"""From the next states' values [N, A] to the rows' targets [N]."""


class Point(NamedTuple):
    parts: jax.Array  # [1 + A, F]
    value: jax.Array  # [N], fitted
    target: jax.Array  # [N], not clipped
    gradient: jax.Array  # [1 + A, F]
    backup_step: jax.Array  # [1 + A, F], to the regression on `target`
    curvature: jax.Array  # [N], the derivative of each row's slope in its own output
    by_ahead: jax.Array  # [N, A], and in the next state's outputs

    @property
    def residual(self) -> jax.Array:
        return jnp.sqrt(jnp.abs(jnp.vdot(self.gradient, self.backup_step)))


class Outcome(NamedTuple):
    point: Point
    horizon: jax.Array  # about how many backups the last step stood for
    error: jax.Array  # an estimate of the values' distance from the fixed point, over their size
    steps: jax.Array


_Search = tuple[Outcome, jax.Array, jax.Array]
"""So far; the parts to try next; and whether to."""


class System(NamedTuple):
    """The equation: the penalised loss has no slope at the targets that the weights give."""

    here: FeatureMatrix
    ahead: FeatureMatrix
    chosen: jax.Array  # [N, A], one-hot
    weight: jax.Array  # [N]
    doubt: jax.Array  # [N, A], added to the next states' outputs
    backup: Backup
    loss: ScalarLoss  # on the range (0, 1)
    scale: ValueScale
    posterior: Posterior

    def at(self, parts: jax.Array) -> Point:
        def slope(ahead: jax.Array) -> tuple[jax.Array, jax.Array]:
            target = self.backup(self.scale.values(ahead + self.doubt))
            share = self.scale.share_of(target).clip(0, 1)
            return self.weight * loss_slope(self.loss, output, share), target

        output, ahead = self._outputs(parts)
        slopes, pullback, target = jax.vjp(slope, ahead, has_aux=True)
        gradient = self._gradient(slopes, parts)
        return Point(
            parts, self.scale.values(output), target, gradient, self.posterior.solve(gradient),
            self.weight * self.loss.curvature(output[:, None]), pullback(jnp.ones_like(slopes))[0],
        )  # fmt: skip

    def solve(
        self, parts: jax.Array, horizon: jax.Array, patience: jax.Array,
        tolerance: jax.Array, max_steps: jax.Array,
    ) -> Outcome:  # fmt: skip
        """Steps from `parts`, each standing for more backups while that helps.

        `patience` is about how many backups it takes to reach the fixed point.
        """

        def advance(state: _Search) -> _Search:
            last, trial, _ = state
            point, first = self.at(trial), last.steps < 0
            better = point.residual < last.point.residual
            # A plain backup is always kept. A longer step is taken back if it did much harm.
            kept = first | (last.horizon <= 1) | (point.residual <= 2 * last.point.residual)
            factor = jnp.where(first, 1, jnp.where(better, 3, jnp.where(kept, 1 / 2, 1 / 6)))
            horizon = jnp.clip(factor * last.horizon, 1, LONGEST)
            moved = self._size(point.value - last.point.value) / (self._size(point.target) + 1e-30)
            error = moved * jnp.maximum(patience / last.horizon, 1)
            error = jnp.where(first, jnp.inf, jnp.where(kept, error, last.error))
            now = Outcome(tree_where(kept, point, last.point), horizon, error, last.steps + 1)
            goes_on = (error > tolerance) & (now.steps < max_steps)
            step = when(goes_on, lambda: self._step(now.point, horizon), 0 * trial)
            return now, now.point.parts - step, goes_on

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.at, parts))
        start = Outcome(blank, horizon, jnp.zeros_like(horizon), jnp.int32(-1))
        return jax.lax.while_loop(lambda s: s[2], advance, (start, parts, jnp.bool_(True)))[0]

    def _step(self, point: Point, horizon: jax.Array) -> jax.Array:
        by_ahead = (1 - 1 / horizon) * point.by_ahead

        def jacobian_times(parts: jax.Array) -> jax.Array:
            output, ahead = self._outputs(parts)
            return self._gradient(point.curvature * output + (by_ahead * ahead).sum(1), parts)

        step = _conjugate_residuals(jacobian_times, self.posterior.solve, point)
        change = jnp.abs(self.here.times(to_weights(step))).max(1)
        return step / jnp.max(change / MAX_LOGIT_STEP, where=self.weight > 0, initial=1)

    def _outputs(self, parts: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights = to_weights(parts)
        return (self.here.times(weights) * self.chosen).sum(1), self.ahead.times(weights)

    def _gradient(self, slopes: jax.Array, parts: jax.Array) -> jax.Array:
        pull = (self.posterior.penalty * parts).at[0, 0].set(0)  # the constant is free
        return to_parts(self.here.project(self.chosen * slopes[:, None])) + pull

    def _size(self, values: jax.Array) -> jax.Array:
        return jnp.sqrt(self.weight @ (values / (self.scale.high - self.scale.low)) ** 2)


def loss_slope(loss: ScalarLoss, output: jax.Array, target: jax.Array) -> jax.Array:
    return jax.grad(lambda z: loss(z[:, None], target[:, None]).sum())(output)


def _conjugate_residuals(
    times: Callable[[jax.Array], jax.Array], precondition: Callable[[jax.Array], jax.Array],
    point: Point,
) -> jax.Array:  # fmt: skip
    """Roughly solves `times(step) = point.gradient`, by the least residual over a few directions.

    A vector is kept as three: a step, its image, and that image preconditioned. The product of the
    last two measures a residual by how far it moves the values, whatever the features' scales.
    """

    def extend(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        count, left, earlier = state
        image = times(left[2])
        new = jnp.stack([left[2], image, precondition(image)])
        new -= jnp.tensordot(jnp.tensordot(earlier[:, 1], new[2], 2), earlier, 1)
        square = jnp.vdot(new[1], new[2])
        new *= jnp.where(square > 0, jax.lax.rsqrt(square), 0)
        return count + 1, left - jnp.vdot(left[1], new[2]) * new, earlier.at[count].set(new)

    def unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        count, left, _ = state
        remaining = jnp.vdot(left[1], left[2])
        return (count < DIRECTIONS) & (remaining > (INEXACTNESS * point.residual) ** 2)

    left = jnp.stack([0 * point.parts, point.gradient, point.backup_step])
    earlier = jnp.zeros((DIRECTIONS, *left.shape), left.dtype)
    start: tuple[jax.Array, ...] = jnp.int32(0), left, earlier
    return -jax.lax.while_loop(unfinished, extend, start)[1][0]
