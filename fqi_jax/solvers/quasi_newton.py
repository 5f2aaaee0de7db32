"""One safeguarded driver for L-BFGS and BFGS. docs/solver.md gives the reasons."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from fqi_jax._checks import Checks, check_count
from fqi_jax._pytree import pytree, static
from fqi_jax.solvers import whitening
from fqi_jax.solvers.base import Objective, SolveInfo
from fqi_jax.status import Status, flag

LINE_SEARCH_STEPS = 20


class _Point(NamedTuple):
    position: Any
    value: jax.Array
    grad: jax.Array | None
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
    def optimiser(self, line_search: Any, whitened: bool) -> optax.GradientTransformationExtraArgs:
        """The update rule, ending in `line_search`."""

    def minimise(
        self, objective: Objective, params: Any, whitener: Any = None, refresh: Any = True
    ) -> tuple[Any, Any, SolveInfo]:
        """Returns the minimiser, the last whitener and a report.

        A `whitener` from a similar objective is used until the first restart, unless `refresh`.
        """
        curvature = objective.curvature if self.whiten else None

        def rebuilt(at: Any) -> Any:
            return None if curvature is None else whitening.inverse_factor(curvature(at))

        def run_round(carry: tuple[_Point, Any, jax.Array]) -> tuple[_Point, Any, jax.Array]:
            point, old, _ = carry
            if refresh is True or curvature is None:
                new = rebuilt(point.position)
            else:
                stale = refresh | (point.iterations > 0)
                new = jax.lax.cond(stale, rebuilt, lambda _: old, point.position)
            point, converged = self._descend(objective, point, new)
            return point, new, converged

        def unfinished(carry: tuple[_Point, Any, jax.Array]) -> jax.Array:
            point, _, converged = carry
            return ~converged & ~point.stalled & (point.iterations < self.max_iterations)

        zero, no = jnp.int32(0), jnp.bool_(False)
        start = _Point(params, jnp.zeros((), ravel_pytree(params)[0].dtype), None, zero, zero, no)
        if whitener is None:
            whitener = jax.tree.map(jnp.zeros_like, jax.eval_shape(rebuilt, params))
        point, whitener, converged = jax.lax.while_loop(
            unfinished, run_round, (start, whitener, no)
        )
        finite = jnp.isfinite(point.value)
        status = jnp.where(point.stalled, Status.STALLED, Status.SOLVER_CAP).astype(jnp.int32)
        status = jnp.where(finite & ~converged, status, flag(~finite, Status.NON_FINITE))
        return point.position, whitener, SolveInfo(point.value, point.evaluations, status)

    def _descend(
        self, objective: Objective, start: _Point, whitener: jax.Array | None
    ) -> tuple[_Point, jax.Array]:
        """Iterate in fixed coordinates, until convergence, a stall or the next restart."""
        origin, unravel = ravel_pytree(start.position)
        whitened = whitener is not None
        limit = jnp.int32(self.max_iterations)
        if whitened and self.restart is not None:
            limit = jnp.minimum(limit, start.iterations + self.restart)

        def as_change(step: jax.Array) -> Any:
            return whitening.to_params(whitener, unravel(step))

        def params_at(step: jax.Array) -> Any:
            return optax.apply_updates(start.position, as_change(step))

        def evaluate_params(params: Any) -> tuple[jax.Array, jax.Array]:
            value, grad = objective.value_and_grad(params)
            return value, ravel_pytree(whitening.to_whitened(whitener, grad))[0]

        # optax differentiates its `value_fn`; hand it the objective's own gradient.
        value_fn = jax.custom_vjp(lambda step: evaluate_params(params_at(step))[0])
        value_fn.defvjp(lambda step: evaluate_params(params_at(step)), lambda g, c: (c * g,))

        def shorten(direction: jax.Array, _: Any) -> jax.Array:
            if objective.reach is None or self.max_step is None:
                return direction
            reach = objective.reach(as_change(direction), self.max_step)
            return direction * jnp.minimum(1, self.max_step / reach)

        zoom = optax.scale_by_zoom_linesearch(LINE_SEARCH_STEPS, initial_guess_strategy="one")
        optimiser = self.optimiser(optax.chain(optax.stateless(shorten), zoom), whitened)

        def converged(point: _Point) -> jax.Array:
            assert point.grad is not None
            return (point.grad**2).sum() <= self.rtol * jnp.abs(point.value) + self.atol

        def iterate(carry: tuple[_Point, Any]) -> tuple[_Point, Any]:
            point, state = carry
            update, state = optimiser.update(
                point.grad, state, point.position,
                value=point.value, grad=point.grad, value_fn=value_fn,
            )  # fmt: skip
            search = state[-1][-1]
            accepted = (
                (search.value <= point.value + 1e-6 * jnp.abs(point.value))
                & jnp.isfinite(search.grad).all()
                & (point.position + update != point.position).any()
            )
            trials = search.info.num_linesearch_steps.astype(jnp.int32)
            failed = (trials >= LINE_SEARCH_STEPS) & ~(search.value < point.value)
            moved = optax.tree.where(
                accepted, (point.position + update, search.value, search.grad), point[:3]
            )
            counts = point.iterations + 1, point.evaluations + trials
            return _Point(*moved, *counts, ~accepted | failed), state

        value, grad = evaluate_params(start.position)
        finite = jnp.isfinite(value) & jnp.isfinite(grad).all()
        point = _Point(
            jnp.zeros_like(origin), jnp.where(finite, value, jnp.nan), grad,
            start.iterations, start.evaluations + 1, ~finite,
        )  # fmt: skip
        point, _ = jax.lax.while_loop(
            lambda c: ~converged(c[0]) & ~c[0].stalled & (c[0].iterations < limit),
            iterate,
            (point, optimiser.init(point.position)),
        )
        params = optax.tree.where(finite, params_at(point.position), start.position)
        return point._replace(position=params, grad=None), converged(point)


@pytree
class LBFGS(QuasiNewton):
    """`optax.lbfgs` with a zoom line search, remembering `memory` steps."""

    memory: int = static(default=10, kw_only=True)

    def optimiser(self, line_search: Any, whitened: bool) -> optax.GradientTransformationExtraArgs:
        memory = self.memory
        if whitened and self.restart is not None:  # more would never be filled
            memory = max(1, min(memory, self.restart - 1))
        return optax.lbfgs(
            memory_size=memory, scale_init_precond=not whitened, linesearch=line_search
        )
