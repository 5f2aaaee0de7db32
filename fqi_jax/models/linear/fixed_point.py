"""Newton's method on FQI's fixed point, for a linear model. docs/solver.md explains it.

The fixed point is where G(w), the gradient of the loss at the targets that w itself gives, is 0.
G's Jacobian is H - C: the regression's Hessian, less what comes in through the targets.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.linalg

from fqi_jax._backend import chunk_rows, map_chunks, on_cpu, sum_over_chunks, when
from fqi_jax.losses import ScalarLoss, Targets
from fqi_jax.models.fitter import Equation, Fit, Regression, of_action
from fqi_jax.models.linear.blocks import group_by_action
from fqi_jax.solvers.quasi_newton import inverse_factor
from fqi_jax.status import Info

MAX_UNKNOWNS = 4608
"""Actions times features. Past this, factorising the Jacobian costs more than it saves."""

MAX_STEPS = 60
FASTER, SLOWER, LONGEST = 4, 2, 1e4
MAX_LOGIT_STEP = 4
CLOSE = 0.03


class _Point(NamedTuple):
    """Outputs are linear in the weights, so they are carried along and not recomputed."""

    weights: jax.Array  # [A, F]
    here: jax.Array  # [N, A], the outputs at the rows' states
    ahead: jax.Array  # [N, A], and at their next states


class _Slopes(NamedTuple):
    """Each row's weighted slope of the loss, and its derivatives."""

    slope: jax.Array  # [N]
    curvature: jax.Array  # [N], the loss's stand-in for the next
    by_output: jax.Array  # [N]
    by_ahead: jax.Array  # [N, A]
    gain: jax.Array  # how strongly the slopes answer to the targets, summed
    loss: jax.Array
    targets: Targets


class _Search(NamedTuple):
    point: _Point
    horizon: jax.Array  # about how many backups the next step stands for
    residual: jax.Array
    whitener: jax.Array  # of the first Hessian: one yardstick for all the residuals
    best: tuple[jax.Array, jax.Array]  # the least residual, and its weights
    distance: jax.Array  # how far the last step moved the values
    settled: jax.Array
    info: Info


class Newton:
    """`basis` is a `FeatureModel`'s. The penalty is half of w' `penalty` w, for flat weights."""

    def __init__(
        self, basis: Callable[[jax.Array], jax.Array], penalty: jax.Array,
        regression: Regression, equation: Equation,
    ) -> None:  # fmt: skip
        assert isinstance(regression.loss, ScalarLoss)
        self.basis, self.penalty, self.equation = basis, penalty, equation
        self.rows, self.loss, self.shards = regression.rows, regression.loss, regression.shards
        self.actions = self.rows.num_actions
        self.features = len(penalty) // self.actions
        self.obs, self.next_obs = (
            x.reshape(len(x), -1).astype(penalty.dtype) for x in (self.rows.obs, self.rows.next_obs)
        )

    def solve(self, weights: jax.Array) -> tuple[jax.Array, Info, jax.Array]:
        """The fixed point near `weights` [A, F], or the closest one seen; and whether it is one."""
        far = jnp.full((), jnp.inf, weights.dtype)
        whitener = jnp.zeros((self.actions, self.features, self.features), weights.dtype)
        start = _Search(
            self._point(weights), jnp.ones_like(far), far, whitener, (far, weights), far,
            jnp.bool_(False), Info.empty(self.equation.max_iterations),
        )  # fmt: skip

        def unfinished(search: _Search) -> jax.Array:
            cap = min(MAX_STEPS, self.equation.max_iterations)
            return ~search.settled & ~jnp.isnan(search.distance) & (search.info.count < cap)

        end = jax.lax.while_loop(unfinished, self._advance, start)
        return jnp.where(end.settled, end.point.weights, end.best[1]), end.info, end.settled

    def constant_start(self) -> jax.Array:
        """Weights that predict the mean cost, as Algorithm 1's first step roughly does."""
        weight = self.rows.row_weight
        total, count = self.shards.sum(((weight * self.rows.cost).sum(), weight.sum()))
        output = self.loss.outputs_for(total / count)
        output = output.clip(-12, 12) if self.loss.saturates else output
        return jnp.zeros((self.actions, self.features), output.dtype).at[:, 0].set(output)

    def _advance(self, search: _Search) -> _Search:
        point, first = search.point, search.info.count == 0
        slopes = self._slopes(point)
        pull = (self.penalty @ point.weights.ravel()).reshape(point.weights.shape)
        gradient = self._project(slopes.slope) + pull

        def size(whitener: jax.Array) -> jax.Array:
            return ((jnp.einsum("aef,af->ae", whitener, gradient) / slopes.gain) ** 2).sum()

        # Look further while that helps. Only a full Newton step tells how far the fixed point is.
        near = search.distance <= 4 * self.equation.tolerance
        longer = jnp.minimum(FASTER * search.horizon, LONGEST)
        shorter = jnp.maximum(search.horizon / SLOWER, 1)
        horizon = jnp.where(size(search.whitener) < search.residual, longer, shorter)
        horizon = jnp.where(first, 1, jnp.where(near, LONGEST, horizon))
        share = jnp.where(horizon < LONGEST, 1 - 1 / horizon, 1)
        # Far away, the true curvature of a loss such as the squared one may be negative.
        exact = jnp.where(search.distance < CLOSE, share, 0)
        by_output = slopes.curvature + exact * (slopes.by_output - slopes.curvature)
        jacobian = self.jacobian(by_output, share * slopes.by_ahead)

        own = jnp.arange(self.actions)
        blocks = jacobian.reshape(2 * gradient.shape)
        whitener = when(first, lambda: inverse_factor(blocks[own, :, own]), search.whitener)
        residual = size(whitener)
        step = self._point(-_solve(jacobian, gradient.ravel()).reshape(gradient.shape))
        before, after = (self._values(x) for x in (point.here, point.here + step.here))
        distance = self.equation.distance(after - before, after)
        length = self._length(point, step)

        better = residual < search.best[0]
        best = (
            jnp.minimum(residual, search.best[0]),
            jnp.where(better, point.weights, search.best[1]),
        )
        fit = Fit(point.weights, slopes.loss + 0.5 * (pull * point.weights).sum())
        return _Search(
            jax.tree.map(lambda x, change: x + length * change, point, step),
            horizon, residual, whitener, best, distance,
            (share == 1) & (distance <= self.equation.tolerance / 2),
            search.info.appended(self.equation.report(slopes.targets, fit)),
        )  # fmt: skip

    def _slopes(self, point: _Point) -> _Slopes:
        output, ahead = of_action(point.here[..., None], self.rows.action), point.ahead[..., None]
        targets = self.equation.targets(ahead)
        ones, pullback = jnp.ones_like(output), jax.vjp(self._target, point.ahead)[1]

        def slope_at(output: jax.Array, target: jax.Array) -> jax.Array:
            return jax.grad(lambda z: self.loss(z, target).sum())(output)

        slope, derivatives = jax.vjp(slope_at, output, targets.target)
        by_output, by_target = derivatives(ones)

        # A target's rounding is multiplied by 1 / (1 - discount), so take it out of the slope.
        value, none = self._values(point.here), jnp.zeros_like(ones[:, 0])
        fitted = self.loss.target(value, none, 0 * ones)
        low, high = self.loss.value_range if self.loss.saturates else (0, 1)
        error = self.equation.error(value, ahead)[:, None] / (high - low)
        rounding = by_target * (fitted - targets.target - error) - slope_at(output, fitted)
        small = 16 * jnp.finfo(value.dtype).eps * abs(by_target) * (abs(fitted) + abs(error))
        slope += jnp.where(abs(rounding) <= small, rounding, 0)

        def weighed(x: jax.Array) -> jax.Array:
            weight = self.rows.row_weight.reshape(-1, *[1] * (x.ndim - 1))
            return jnp.where(weight > 0, weight * x, 0)

        return _Slopes(
            weighed(slope[:, 0]), weighed(self.loss.curvature(output)), weighed(by_output[:, 0]),
            weighed(pullback(by_target)[0]),
            self.shards.sum(weighed(abs(by_target)).sum()),
            self.shards.sum(weighed(self.loss(output, targets.target)).sum()), targets,
        )  # fmt: skip

    def _target(self, ahead: jax.Array) -> jax.Array:
        return self.equation.targets(ahead[..., None]).target

    def _values(self, here: jax.Array) -> jax.Array:
        return self.loss.mean(self.loss.forecast(of_action(here[..., None], self.rows.action)))

    def _length(self, point: _Point, step: _Point) -> jax.Array:
        """The share of `step` to take. A logit deep in the sigmoid's tail may move further."""
        if not self.loss.saturates:
            return jnp.ones_like(step.weights[0, 0])
        output, change = (
            of_action(x.here[..., None], self.rows.action)[:, 0] for x in (point, step)
        )
        stretch = jnp.abs(change) / jnp.maximum(MAX_LOGIT_STEP, jnp.abs(output))
        return 1 / self.shards.max(jnp.max(stretch, where=self.rows.row_weight > 0, initial=1))

    def _phi(self, obs: jax.Array) -> jax.Array:
        return self.basis(obs.T[None])[0]

    def _point(self, weights: jax.Array) -> _Point:
        obs, size = jnp.concatenate([self.obs, self.next_obs]), self._chunk_rows()
        outputs = map_chunks(lambda x: (weights @ self._phi(x)).T, obs, size)
        return _Point(weights, *jnp.split(outputs, 2))

    def _project(self, slope: jax.Array) -> jax.Array:
        """The sum [A, F] of slope * features over each action's rows."""
        count = -(-len(slope) // self._chunk_rows())

        def chunked(x: jax.Array) -> jax.Array:
            return jnp.pad(x, ((0, -len(x) % count), (0, 0)), "edge").reshape(count, -1, x.shape[1])

        by_action = (
            jax.nn.one_hot(self.rows.action, self.actions, dtype=slope.dtype) * slope[:, None]
        )
        by_action = jnp.pad(by_action, ((0, -len(slope) % count), (0, 0)))
        chunks = chunked(self.obs), chunked(by_action)
        return self.shards.sum(sum_over_chunks(lambda c: self._phi(c[0]) @ c[1], chunks)).T

    def _chunk_rows(self) -> int:
        return max(256, 2**17 // self.features) if on_cpu() else chunk_rows(self.features)

    def jacobian(self, by_output: jax.Array, by_ahead: jax.Array) -> jax.Array:
        """The penalty, plus the sum of phi (`by_output` phi + `by_ahead` next phi)' over rows."""
        follow, actions = self.equation.follow, self.actions
        total = jnp.zeros((actions, actions, self.features, self.features), by_output.dtype)
        if follow is None or follow.ndim == 1:  # one next action, or a tie that one can stand for
            passed = by_ahead.sum(1)
            after = jnp.where(passed != 0, jnp.abs(by_ahead).argmax(1), self.rows.action)
            total = self._add_links(total, after, by_output, passed)
        else:

            def add(action: jax.Array, total: jax.Array) -> jax.Array:
                own = jnp.where(self.rows.action == action, by_output, 0)
                after = jnp.full_like(self.rows.action, action)
                return self._add_links(total, after, own, by_ahead[:, action])

            total = jax.lax.fori_loop(0, actions, add, total)
        return self.shards.sum(total).swapaxes(1, 2).reshape(self.penalty.shape) + self.penalty

    def _add_links(
        self, total: jax.Array, after: jax.Array, by_output: jax.Array, passed: jax.Array
    ) -> jax.Array:
        """Rows that share their action and the one `after` it meet just two blocks of `total`."""
        pairs = self.actions**2
        size = min(max(32, len(after) // (4 * pairs) // 32 * 32), 4 * self._chunk_rows())
        pair = self.rows.action * self.actions + after.astype(jnp.int32)
        blocks = group_by_action(pair, pairs, 1, size)
        slots, filled = blocks.row.reshape(-1, size), blocks.filled.reshape(-1, size)

        def add(block: jax.Array, total: jax.Array) -> jax.Array:
            row, (action, then) = slots[block], divmod(blocks.action.ravel()[block], self.actions)
            own, onward = (jnp.where(filled[block], x[row], 0)[None] for x in (by_output, passed))
            phi, later = self._phi(self.obs[row]), onward * self._phi(self.next_obs[row])
            # Near discount 1 the two nearly cancel, which is more exact before the sum than after.
            same = own * phi + jnp.where(action == then, later, 0)
            total = total.at[action, action].add(phi @ same.T)
            cross = when(action != then, lambda: phi @ later.T, jnp.zeros_like(total[0, 0]))
            return total.at[action, then].add(cross)

        return jax.lax.fori_loop(0, (-(-blocks.counts // size)).sum(), add, total)


def _solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """With just enough damping for features that the data cannot tell apart."""
    damping = 2 * jnp.finfo(matrix.dtype).eps * jnp.abs(jnp.diag(matrix)) + 1e-25
    # LAPACK reads columns first, so the transpose needs no copy.
    factors = jax.scipy.linalg.lu_factor((matrix + jnp.diag(damping)).T)
    return jax.scipy.linalg.lu_solve(factors, vector, trans=1)
