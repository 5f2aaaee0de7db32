"""From a caller's arguments to an untrained `Learner`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fqi_jax._backend import Params, Shards
from fqi_jax._checks import Checks, as_array, check_count
from fqi_jax._namespace import namespace
from fqi_jax._pytree import replace
from fqi_jax.algorithms.learner import Learner, common_scale_of, coverage_of
from fqi_jax.algorithms.problem import check_data, warn_of_one_sided_mask
from fqi_jax.backups import Backup, as_backup, require_bounded_drift
from fqi_jax.data import Transitions, value_range as ranges
from fqi_jax.data.multi_step import check_n_step
from fqi_jax.data.replay import Coverage
from fqi_jax.losses import Loss, as_loss
from fqi_jax.models import Model
from fqi_jax.models.fitter import DEFAULT_RIDGE
from fqi_jax.models.neural import MLP, MinAtarCNN, NatureCNN
from fqi_jax.policy import Policy
from fqi_jax.solvers import Stochastic, as_stochastic
from fqi_jax.solvers.stochastic import Optax
from fqi_jax.status import Status, flag


class DQNOptions(TypedDict, total=False):
    """The keywords of `dqn_start`, for the functions that pass them on."""

    model: Model | None
    solver: Any
    discount: ArrayLike
    value_range: Sequence[ArrayLike] | jax.Array | None
    batch_size: int
    target_period: ArrayLike | None
    polyak: ArrayLike | None
    n_step: int
    double_q: bool
    cql: ArrayLike | None
    bcq: ArrayLike | None
    logger: Policy | None
    initial_value: ArrayLike | None
    common_scale: bool
    backup: Backup | Callable[[jax.Array, jax.Array], jax.Array] | None


def dqn_start(
    key: jax.Array,
    data: Transitions,
    loss: str | Loss = "log",
    *,
    model: Model | None = None,
    solver: Any = None,
    discount: ArrayLike = 0.99,
    value_range: Sequence[ArrayLike] | jax.Array | None = None,
    batch_size: int = 32,
    target_period: ArrayLike | None = None,
    polyak: ArrayLike | None = None,
    n_step: int = 1,
    double_q: bool = False,
    cql: ArrayLike | None = None,
    bcq: ArrayLike | None = None,
    logger: Policy | None = None,
    initial_value: ArrayLike | None = None,
    common_scale: bool = False,
    backup: Backup | Callable[[jax.Array, jax.Array], jax.Array] | None = None,
) -> Learner:
    """An untrained `Learner`, for runs that pause to evaluate, or that change their data.

    Args:
        key: draws the weights and every batch.
        data: gives the input scaling, the default range and the actions that may be chosen.
            `Learner.train` widens the last two to suit the data that it is given.
        loss: a name or a `Loss`. Squared loss has a linear output here.
        model: by default `NatureCNN()` for images of 36 pixels a side or more, `MinAtarCNN()` for
            smaller ones, and otherwise `MLP()`.
        solver: `Adam()`, `RMSProp()` or any optax optimiser. Make the last once: each new one is
            compiled anew. Its numbers may be traced, as in a vmap over the rate.
        discount: of future costs.
        value_range: (low, high) of the values; by default, what the costs imply.
        batch_size: rows per update, drawn in proportion to their weights.
        target_period: updates between copies to the target network; by default 100.
        polyak: in place of copies, the share of the way that the target network moves towards the
            trained one after every update, such as 0.005.
        n_step: logged costs in each target, as in `fqi_run`.
        double_q: let the trained network choose the next action, and the target value it.
        cql: the weight of the conservative penalty, which acts on values in the data's units.
        bcq: from 0 to 1. The targets and the policy keep to the actions that are at least this
            likely beside the logger's usual one (Fujimoto, Conti, Ghavamzadeh and Pineau, 2019).
        logger: for `bcq`, the policy of a `clone_run`.
        initial_value: the cost that the untrained network predicts, up to its random weights. By
            default that is 0 under a linear link, and the middle of the range otherwise.
        common_scale: scale the loss so that its slope at the start is the error in the data's
            units. A solver's epsilon then weighs the same under every loss.
        backup: as in `fqi_run`. `Pessimistic` charges by these `data`, and by no later ones.
    """
    check_data(data)
    if not isinstance(data, Transitions):
        raise ValueError("DQN needs Transitions: call data.transitions()")
    check_n_step(n_step, data)
    warn_of_one_sided_mask(data, stacklevel=2)
    checks, loss = Checks(), as_loss(loss).with_default_link("linear")
    model = _default_model(data.obs_shape) if model is None else model
    if not isinstance(model, Model) or model.holds_values or model.outputs_values:
        raise ValueError(f"model must be a network or a feature model, got {model!r}")
    solver, backup = as_stochastic(solver), as_backup(backup, model, loss)
    check_count("batch_size", batch_size)
    discount = checks.number("discount", discount, 0, 1)
    value_range = loss.value_range if value_range is None else value_range
    if value_range is None and loss.clips:
        ranges.require_bounded_returns(data, discount)
        require_bounded_drift(data, backup, discount)
    loss = loss.with_range(ranges.checked_range(checks, value_range))
    period, polyak = _checked_target(checks, target_period, polyak)
    cql = None if cql is None else checks.number("cql", cql, 0)
    if initial_value is not None:
        low, high = (-jnp.inf, jnp.inf) if value_range is None else loss.value_range
        initial_value = checks.number("initial_value", initial_value, -jnp.inf)
        inside = (low <= initial_value) & (initial_value <= high)
        checks.require("initial_value", initial_value, inside, "be a cost within value_range")
    bcq = _checked_bcq(checks, bcq, logger, data)
    coverage = coverage_of(data, discount if value_range is None else None, backup)
    prepare_key, init_key, seed = _streams(key)
    policy, example, status = _suited_policy(
        prepare_key, data, loss, model, coverage, initial_value, checks.status
    )
    params, target = _first_params(init_key, policy.model, example, data.num_actions, loss.width)
    policy = replace(policy, params=params, logger=logger, bcq=bcq)
    if isinstance(solver, Optax):
        solver = solver.for_params(params)
    if backup is not None:
        doubt = backup.uncertainty(policy.model, data, DEFAULT_RIDGE, Shards())
        policy = replace(policy, uncertainty=doubt)
    return Learner(
        policy, target, _first_moments(solver, params), jnp.int32(0), seed, status, solver,
        discount, period, cql, int(batch_size), bool(double_q),
        common_scale_of(policy) if common_scale else None, int(n_step), polyak, coverage.values,
        backup,
    )  # fmt: skip


def _checked_target(
    checks: Checks, period: ArrayLike | None, polyak: ArrayLike | None
) -> tuple[jax.Array, jax.Array | None]:
    """The updates that the target network lags by, and its rate."""
    if polyak is None:
        period = as_array("target_period", 100 if period is None else period)
        return checks.indices("target_period", period, 1, 2**31 - 1), None
    if period is not None:
        raise ValueError("pass polyak or target_period, not both: polyak acts after every update")
    rate = checks.number("polyak", polyak, 0, 1)
    checks.require("polyak", rate, rate > 0, "be above 0, or the target would never move")
    xp = namespace(rate)
    return xp.rint(1 / xp.maximum(rate, 1e-9)).astype(jnp.int32), rate


def _checked_bcq(
    checks: Checks, bcq: ArrayLike | None, logger: object, data: Transitions
) -> jax.Array | None:
    if bcq is None and logger is None:
        return None
    if bcq is None:
        raise ValueError("logger has no effect without bcq=")
    if not isinstance(logger, Policy) or logger.link.saturates or logger.link.width > 1:
        raise ValueError("bcq needs the logger's chances: pass logger=clone_run(key, data).policy")
    found, wanted = ((x.obs_shape, x.num_actions) for x in (logger, data))
    if found != wanted:
        raise ValueError(f"logger's obs shape and actions are {found}, but the data's {wanted}")
    return checks.number("bcq", bcq, 0, 1)


def _default_model(shape: tuple[int, ...]) -> Model:
    if len(shape) != 3 or min(shape[:2]) < 3:
        return MLP()
    return NatureCNN() if min(shape[:2]) >= 36 else MinAtarCNN()


# Random draws are slow to compile. These programs keep them apart from the data, the loss and the
# solver, so that a change of those does not compile them again.


@jax.jit
def _streams(key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Keys for the model's features and for its weights, and the seed of the batches."""
    prepare_key, init_key, batch_key = jax.random.split(key, 3)
    return prepare_key, init_key, jax.random.bits(batch_key, (), "uint32")


@jax.jit
def _suited_policy(
    key: jax.Array, data: Transitions, loss: Loss, model: Model, coverage: Coverage,
    initial_value: jax.Array | None, status: jax.Array,
) -> tuple[Policy, jax.Array, jax.Array]:  # fmt: skip
    """A policy that still lacks its parameters, one row's observation, and the status."""
    if coverage.values is not None:
        loss = loss.with_range(ranges.widened(*coverage.values))
    status |= data.status | flag(loss.clips & jnp.isnan(loss.value_range[0]), Status.BAD_INPUT)
    model = model.prepare(key, data, loss.width)
    permitted, logged = coverage.permitted, coverage.logged
    offset = None if initial_value is None else loss.start(initial_value)
    policy = Policy(None, permitted, logged, model, loss, data.obs_shape, offset=offset)
    return policy, data.obs[:1], status


@functools.partial(jax.jit, static_argnames=("num_actions", "width"))
def _first_params(
    key: jax.Array, model: Model, obs: jax.Array, num_actions: int, width: int
) -> tuple[Params, Params]:
    """Twice, in separate buffers, so that a caller's jit can donate the whole learner."""
    params = model.init(key, obs, num_actions, width)
    return params, params


@jax.jit
def _first_moments(solver: Stochastic, params: Params) -> list[jax.Array]:
    return jax.tree.leaves(solver.direction().init(params))
