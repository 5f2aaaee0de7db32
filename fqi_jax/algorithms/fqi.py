"""Fitted Q-iteration."""

from collections.abc import Sequence
from typing import Any

import jax

from fqi_jax.data import Data
from fqi_jax.iteration import Result
from fqi_jax.iteration.run import run
from fqi_jax.losses import Loss
from fqi_jax.models import Model
from fqi_jax.solvers import QuasiNewton
from fqi_jax.status import warn_about


def fqi_run(
    key: jax.Array,
    data: Data,
    loss: str | Loss = "log",
    *,
    model: Model | None = None,
    solver: QuasiNewton | None = None,
    discount: Any = None,
    iterations: Any = None,
    ridge: Any = None,
    value_range: Any = None,
    max_iterations: int | None = None,
    tolerance: Any = None,
    warm_start: bool = True,
    target_actions: Any = None,
    devices: Sequence[Any] | None = None,
) -> Result:
    """Fit action values to `data`, and return their greedy policy.

    `Episodes` get one regression per step, backwards. `Transitions` get Algorithm 1 of the
    paper. Numbers are traced, so they can be vmapped and never cause a new compilation.

    Args:
        key: draws random features and network weights.
        data: `Episodes` or `Transitions`.
        loss: a name such as "log" or "squared", or a `Loss`.
        model: by default `Fourier(order=2)` up to three observation components, and
            `RandomFourier()` above.
        solver: `LBFGS()` by default. Tables and finite classes need none.
        discount: 1 for `Episodes` and 0.99 for `Transitions` by default.
        iterations: run exactly this many, instead of stopping at `tolerance`.
        ridge: half of it times the squared weights is added to the summed loss. Constant
            features, biases and tables are free. 1e-3 by default.
        value_range: (low, high) of the values; by default, what the costs imply.
        max_iterations: a static cap: 20,000 for `Tabular`, 200 for networks, else 2,000.
        tolerance: the distance from the fixed point at which to stop, as a share of the largest
            value: 1e-5 for tables, else 1e-3.
        warm_start: start each regression from the previous one's weights.
        target_actions: a mask [A] on the target's minimum alone; the policy ignores it.
        devices: split the rows across these devices.
    """
    result = run(
        key, data, loss, model=model, solver=solver, discount=discount, iterations=iterations,
        ridge=ridge, value_range=value_range, max_iterations=max_iterations, tolerance=tolerance,
        warm_start=warm_start, target_actions=target_actions, devices=devices,
    )  # fmt: skip
    warn_about(result.status)
    return result
