"""The contract between a solver and the function that it minimises."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Objective(NamedTuple):
    """A function of `params`, with optional knowledge of its shape."""

    value_and_grad: Callable[[Any], tuple[jax.Array, Any]]

    curvature: Callable[[jax.Array], jax.Array] | None = None
    """For params [G, W, F]: G matrices [F, F], each close to the Hessian of one group's rows."""

    reach: Callable[[jax.Array, jax.Array], jax.Array] | None = None
    """(direction, limit) -> how far the direction moves any logit; a bound will do if it is
    within the limit."""


class SolveInfo(NamedTuple):
    loss: jax.Array
    evaluations: jax.Array
    status: jax.Array
