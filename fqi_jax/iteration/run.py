"""From a caller's arguments to one compiled fit."""

import functools
import math
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._backend import lanes_in_turn
from fqi_jax._checks import Checks, as_array, check_count, check_shape, is_traced, namespace
from fqi_jax._pytree import replace
from fqi_jax.algorithms import value_range as ranges
from fqi_jax.algorithms.sharding import fit_sharded
from fqi_jax.data import Data, Episodes, Transitions
from fqi_jax.iteration.backward import fit_backwards
from fqi_jax.iteration.fixed_point import fit_to_fixed_point
from fqi_jax.iteration.problem import Problem, Result
from fqi_jax.losses import Loss, ScalarLoss, as_loss
from fqi_jax.models import (
    FeatureModel,
    FiniteClass,
    Fourier,
    Model,
    RandomFourier,
    TableModel,
    Tabular,
)
from fqi_jax.solvers import LBFGS, QuasiNewton
from fqi_jax.status import FitWarning, Status, flag


def run(
    key: jax.Array,
    data: Data,
    loss: str | Loss,
    follow: Any = None,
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
    devices: Any = None,
) -> Result:
    """Check the arguments, fill in their defaults, and call the jitted core."""
    check_data(data)
    checks, finite_horizon = Checks(), isinstance(data, Episodes)
    loss = as_loss(loss).with_default_link("sigmoid")
    if model is None:
        model = Fourier() if math.prod(data.obs_shape) <= 3 else RandomFourier()
    _check_model(checks, model, loss, data)
    if isinstance(data, Transitions) and not isinstance(model, TableModel):
        warn_of_one_sided_mask(data)
    if not isinstance(solver, QuasiNewton | None):
        raise ValueError(f"solver must be LBFGS() or BFGS(), got {solver!r}")
    if discount is None:
        discount = 1.0 if finite_horizon else 0.99
    discount = checks.number("discount", discount, 0, 1)
    value_range = ranges.checked_range(
        checks, loss.value_range if value_range is None else value_range
    )
    if value_range is None and loss.clips and not isinstance(model, TableModel):
        ranges.require_bounded_returns(data, discount)
    if tolerance is None:
        tolerance = 1e-5 if isinstance(model, TableModel) else 1e-3
    if finite_horizon and (iterations is not None or max_iterations is not None):
        raise ValueError("iterations and max_iterations apply to Transitions, not to Episodes")
    if max_iterations is None:
        max_iterations = _default_cap(model, iterations)
    check_count("max_iterations", max_iterations)
    if iterations is not None:
        iterations = checks.indices("iterations", as_array("iterations", iterations), 1, 2**31 - 1)
    if target_actions is not None:
        target_actions = as_array("target_actions", target_actions, bool)
        check_shape("target_actions", target_actions, (data.num_actions,))
        checks.require("target_actions", target_actions, target_actions.any(), "allow an action")
    problem = Problem(
        loss.with_range(value_range), model, solver or LBFGS(), discount,
        checks.number("ridge", 1e-3 if ridge is None else ridge, 0),
        checks.number("tolerance", tolerance, 0),
        iterations, target_actions, max_iterations, warm_start,
    )  # fmt: skip
    if is_traced(checks.status):
        data = replace(data, status=data.status | checks.status)
    return _compiled(key, problem, data, follow, None if devices is None else tuple(devices))


def check_data(data: Any) -> None:
    if not isinstance(data, Episodes | Transitions):
        raise ValueError(f"data must be Episodes or Transitions, got {type(data).__name__}")
    if data.status.ndim:
        raise ValueError("data holds several data sets: use jax.vmap to fit each of them")


def warn_of_one_sided_mask(data: Transitions) -> None:
    """Only a table can tell from `allowed` what a next state allows."""
    if data.allowed is None or data.next_allowed is not None or is_traced(data):
        return
    allowed = np.asarray(data.allowed)
    if (allowed != allowed[0]).any() and not np.all(data.terminal):
        text = "`allowed` differs between rows, but the targets need `next_allowed` to follow it"
        warnings.warn(text, FitWarning, stacklevel=4)


def _default_cap(model: Model, iterations: Any) -> int:
    if iterations is not None and not is_traced(iterations):
        check_count("iterations", iterations)
        return int(iterations)
    if isinstance(model, Tabular):
        return 20_000
    return 2000 if isinstance(model, FeatureModel | FiniteClass) else 200


def _check_model(checks: Checks, model: Any, loss: Loss, data: Data) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be a Model such as Fourier(order=2), got {model!r}")
    if isinstance(model, Tabular) and not loss.estimates_mean:
        raise ValueError(f"a table holds means, which {type(loss).__name__} does not estimate")
    if isinstance(model, FiniteClass) and not isinstance(loss, ScalarLoss):
        raise ValueError(f"FiniteClass holds values, but {type(loss).__name__} needs histograms")
    if isinstance(model, TableModel):
        seen = {"obs": data.obs}
        if data.obs_shape or not jnp.issubdtype(seen["obs"].dtype, jnp.integer):
            raise ValueError(
                f"{type(model).__name__} needs one integer per observation, but obs is "
                f"{seen['obs'].dtype} of shape {seen['obs'].shape}"
            )
        if isinstance(data, Transitions):
            seen["next_obs"] = data.next_obs
        for name, obs in seen.items():
            checks.indices(name, namespace(obs).asarray(obs), 0, model.states - 1)


@functools.partial(jax.jit, static_argnames="devices")
def _compiled(key: jax.Array, problem: Problem, data: Data, follow: Any, devices: Any) -> Result:
    loop: Any = fit_backwards if isinstance(data, Episodes) else fit_to_fixed_point
    if devices is not None:
        loop = functools.partial(fit_sharded, loop, devices)

    def fit(key: jax.Array, problem: Problem, data: Data, follow: Any) -> Result:
        prepare_key, init_key = jax.random.split(key)
        loss = problem.loss
        if loss.value_range is None:
            loss = loss.with_range(_range_for(problem.model, data, problem.discount))
        if loss.clips:
            unbounded = flag(jnp.isnan(loss.value_range[0]), Status.BAD_INPUT)
            data = replace(data, status=data.status | unbounded)
        model = problem.model.prepare(prepare_key, data, loss.width)
        rows = data.step(0) if isinstance(data, Episodes) else data
        start = model.init(init_key, rows.obs[:1], data.num_actions, loss.width)
        with jax.default_matmul_precision("highest"):
            return loop(replace(problem, loss=loss, model=model), data, start, follow)

    return lanes_in_turn(fit)(key, problem, data, follow)


def _range_for(model: Model, data: Data, discount: jax.Array) -> ranges.Range:
    if isinstance(model, FiniteClass):  # the paper's [0, 1], unless the class or costs leave it
        low, high = ranges.default_range(data, jnp.zeros_like(discount))
        least, most = jnp.minimum(model.tables.min(), 0), jnp.maximum(model.tables.max(), 0)
        # With room to spare: at an end of the range, log-loss is infinite.
        return 1.1 * (low + least), jnp.where(jnp.maximum(high, most) > 1, 1.1 * (high + most), 1)
    low, high = ranges.default_range(data, discount)
    if isinstance(model, Tabular):  # only its pessimism uses the range
        step_low, step_high = ranges.default_range(data, jnp.zeros_like(discount))
        return jnp.where(jnp.isnan(low), step_low, low), jnp.where(jnp.isnan(low), step_high, high)
    return low, high
