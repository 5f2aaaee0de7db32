"""One safeguarded driver for L-BFGS and BFGS. docs/solver.md gives the reasons."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from fqi_jax._checks import Checks, check_count
from fqi_jax._pytree import pytree, static
from fqi_jax.solvers import line_search, whitening
from fqi_jax.solvers.base import Objective, SolveInfo
from fqi_jax.status import Status, flag


class _Point(NamedTuple):
    position: Any
    value: jax.Array
    grad: Any
    iterations: jax.Array
    evaluations: jax.Array
    stalled: jax.Array


@pytree
class QuasiNewton(abc.ABC):
    """Stops when |gradient|^2 <= rtol |loss| + atol, in whitened coordinates if it whitens.

    `whiten`, `restart` and `max_step` act on feature models. Every `restart` iterations the
    whitening is rebuilt and the memory cleared. `max_step` limits how far the first trial of a
    line search moves any logit. None turns either off.
    """

    rtol: Any = 1e-9
    atol: Any = 1e-11
    max_step: Any = 10.0
    max_iterations: int = static(default=100, kw_only=True)
    whiten: bool = static(default=True, kw_only=True)
    restart: int | None = static(default=5, kw_only=True)

    def __post_init__(self) -> None:
        check_count("max_iterations", self.max_iterations)
        if self.restart is not None:
            check_count("restart", self.restart)
        Checks().number("rtol", self.rtol, 0)
        Checks().number("atol", self.atol, 0)

    @abc.abstractmethod
    def optimiser(self, whitened: bool) -> optax.GradientTransformation:
        """Turns the gradient at a position into a search direction."""

    def no_whitener(self, objective: Objective, params: Any) -> jax.Array | None:
        """What to pass to `minimise` before any whitener has been built."""
        if objective.curvature is None or not self.whiten:
            return None
        return jnp.full_like(jax.eval_shape(objective.curvature, params), jnp.nan)

    def minimise(
        self, objective: Objective, params: Any, whitener: Any = None, refresh: Any = True
    ) -> tuple[Any, Any, SolveInfo]:
        """Returns the minimiser, the last whitener and a report.

        A `whitener` from a similar objective saves building one if `params` is clearly optimal
        already. Without `refresh`, it also serves until the first restart.
        """
        if whitener is None:
            whitener = self.no_whitener(objective, params)

        def rebuilt(at: Any) -> jax.Array:
            assert objective.curvature is not None
            return whitening.inverse_factor(objective.curvature(at))

        def run_round(carry: tuple[_Point, Any, jax.Array]) -> tuple[_Point, Any, jax.Array]:
            point, whitener, _ = carry
            value, grad = objective.value_and_grad(point.position)
            if whitener is not None:
                old = whitener
                idle = self._converged(value, whitening.to_whitened(old, grad))
                stale = (refresh | (point.iterations > 0)) & ~idle
                whitener = jax.lax.cond(stale, rebuilt, lambda _: old, point.position)
            point, converged = self._descend(
                objective, point._replace(value=value, grad=grad), whitener
            )
            return point, whitener, converged

        def unfinished(carry: tuple[_Point, Any, jax.Array]) -> jax.Array:
            point, _, converged = carry
            return ~converged & ~point.stalled & (point.iterations < self.max_iterations)

        zero, no = jnp.int32(0), jnp.bool_(False)
        start = _Point(params, jnp.zeros((), ravel_pytree(params)[0].dtype), None, zero, zero, no)
        point, whitener, converged = jax.lax.while_loop(
            unfinished, run_round, (start, whitener, no)
        )
        finite = jnp.isfinite(point.value)
        status = jnp.where(point.stalled, Status.STALLED, Status.SOLVER_CAP).astype(jnp.int32)
        status = jnp.where(finite & ~converged, status, flag(~finite, Status.NON_FINITE))
        return point.position, whitener, SolveInfo(point.value, point.evaluations, status)

    def _converged(self, value: jax.Array, grad: jax.Array) -> jax.Array:
        return (grad**2).sum() <= self.rtol * jnp.abs(value) + self.atol

    def _descend(
        self, objective: Objective, start: _Point, whitener: jax.Array | None
    ) -> tuple[_Point, jax.Array]:
        """Iterate in fixed coordinates, until convergence, a stall or the next restart."""
        origin, unravel = ravel_pytree(start.position)
        optimiser = self.optimiser(whitened=whitener is not None)
        limit = jnp.int32(self.max_iterations)
        if whitener is not None and self.restart is not None:
            limit = jnp.minimum(limit, start.iterations + self.restart)

        def as_change(step: jax.Array) -> Any:
            return whitening.to_params(whitener, unravel(step))

        def flat(grad: Any) -> jax.Array:
            return ravel_pytree(whitening.to_whitened(whitener, grad))[0]

        def evaluate(step: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, grad = objective.value_and_grad(optax.tree.add(start.position, as_change(step)))
            return value, flat(grad)

        def iterate(carry: tuple[_Point, Any]) -> tuple[_Point, Any]:
            point, state = carry
            direction, state = optimiser.update(point.grad, state, point.position)
            if objective.reach is not None and self.max_step is not None:
                reach = objective.reach(as_change(direction), self.max_step)
                direction *= jnp.minimum(1, self.max_step / reach)
            found = line_search.search(evaluate, point.position, direction, point.value, point.grad)
            counts = point.iterations + 1, point.evaluations + found.trials
            return _Point(found.position, found.value, found.grad, *counts, found.stalled), state

        def unfinished(carry: tuple[_Point, Any]) -> jax.Array:
            point = carry[0]
            done = self._converged(point.value, point.grad) | point.stalled
            return ~done & (point.iterations < limit)

        grad = flat(start.grad)
        finite = jnp.isfinite(start.value) & jnp.isfinite(grad).all()
        point = _Point(
            jnp.zeros_like(origin), jnp.where(finite, start.value, jnp.nan), grad,
            start.iterations, start.evaluations + 1, ~finite,
        )  # fmt: skip
        point, _ = jax.lax.while_loop(unfinished, iterate, (point, optimiser.init(point.position)))
        moved = optax.tree.add(start.position, as_change(point.position))
        params = optax.tree.where(finite, moved, start.position)
        return point._replace(position=params, grad=None), self._converged(point.value, point.grad)


@pytree
class LBFGS(QuasiNewton):
    """`optax.lbfgs`, remembering `memory` steps."""

    memory: int = static(default=10, kw_only=True)

    def optimiser(self, whitened: bool) -> optax.GradientTransformation:
        memory = self.memory
        if whitened and self.restart is not None:  # more would never be filled
            memory = max(1, min(memory, self.restart - 1))
        return optax.lbfgs(memory_size=memory, scale_init_precond=not whitened, linesearch=None)
