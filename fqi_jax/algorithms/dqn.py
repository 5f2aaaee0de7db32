"""Offline DQN under any loss: DQN-LOG, DQN-SQ, C51 and their kin."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fqi_jax._backend import Params
from fqi_jax._checks import Checks, as_array, check_count, is_traced
from fqi_jax._pytree import replace
from fqi_jax.algorithms.learner import Learner
from fqi_jax.algorithms.problem import Result, check_data, warn_of_one_sided_mask
from fqi_jax.data import Transitions, value_range as ranges
from fqi_jax.losses import Loss, as_loss
from fqi_jax.models import Model
from fqi_jax.models.neural import MLP, MinAtarCNN, NatureCNN
from fqi_jax.policy import Policy
from fqi_jax.solvers import Adam, Stochastic
from fqi_jax.status import Info, Status, flag, warn_about

UPDATES_PER_ENTRY = 1000


def dqn_run(
    key: jax.Array,
    data: Transitions,
    loss: str | Loss = "log",
    *,
    updates: int = 20_000,
    devices: Sequence[jax.Device] | None = None,
    **options: Any,
) -> Result:
    """Train a network on minibatches of `data`, and return its greedy policy.

    `options` are those of `dqn_start`, but two defaults follow `updates`: Adam's learning rate
    falls to 0 over the run, and the target is refreshed about 500 times. `info` has one entry
    per 1,000 updates. `devices` split each batch.
    """
    check_count("updates", updates)
    period = min(2000, max(10, updates // 500))
    defaults: dict[str, Any] = {"solver": Adam(anneal=updates), "target_period": period}
    given = {name: value for name, value in options.items() if value is not None}
    learner = dqn_start(key, data, loss, **defaults | given)
    counts = jnp.minimum(updates - jnp.arange(0, updates, UPDATES_PER_ENTRY), UPDATES_PER_ENTRY)

    def train(learner: Learner, count: jax.Array) -> tuple[Learner, Info]:
        return learner.train(data, count, devices)

    if is_traced(learner, data, counts):
        learner, info = jax.lax.scan(train, learner, counts)
    else:  # from the host, a run can be interrupted
        entries = []
        for count in counts:
            learner, entry = jax.block_until_ready(train(learner, count))
            entries.append(entry)
        info = jax.tree.map(lambda *x: jnp.stack(x), *entries)
    count = info.count.sum(dtype=jnp.int32)
    status = info.status[count - 1]
    info = info._replace(status=jnp.where(info.count, info.status, 0), count=count)
    warn_about(status)
    return Result(learner.policy, info, status)


def dqn_start(
    key: jax.Array,
    data: Transitions,
    loss: str | Loss = "log",
    *,
    model: Model | None = None,
    solver: Stochastic | None = None,
    discount: ArrayLike = 0.99,
    value_range: Sequence[ArrayLike] | jax.Array | None = None,
    batch_size: int = 32,
    target_period: ArrayLike = 100,
    double_q: bool = False,
    cql: ArrayLike | None = None,
) -> Learner:
    """An untrained `Learner`, for runs that pause to evaluate, or that change their data.

    Args:
        key: draws the weights and every batch.
        data: gives the input scaling, the default range and the actions that may be chosen.
        loss: a name or a `Loss`. Squared loss has a linear output here.
        model: by default `NatureCNN()` for images of 36 pixels a side or more, `MinAtarCNN()` for
            smaller ones, and otherwise `MLP()`.
        solver: `Adam()` or `RMSProp()`.
        discount: of future costs.
        value_range: (low, high) of the values; by default, what the costs imply.
        batch_size: rows per update, drawn in proportion to their weights.
        target_period: updates between copies to the target network.
        double_q: let the trained network choose the next action, and the target value it.
        cql: the weight of the conservative penalty, which acts on values in the data's units.
    """
    check_data(data)
    if not isinstance(data, Transitions):
        raise ValueError("DQN needs Transitions: call data.transitions()")
    warn_of_one_sided_mask(data, stacklevel=2)
    checks, loss = Checks(), as_loss(loss).with_default_link("linear")
    model = _default_model(data.obs_shape) if model is None else model
    if not isinstance(model, Model) or model.holds_values or model.outputs_values:
        raise ValueError(f"model must be a network or a feature model, got {model!r}")
    if not isinstance(solver, Stochastic | None):
        raise ValueError(f"solver must be Adam() or RMSProp(), got {solver!r}")
    check_count("batch_size", batch_size)
    discount = checks.number("discount", discount, 0, 1)
    value_range = loss.value_range if value_range is None else value_range
    if value_range is None and loss.clips:
        ranges.require_bounded_returns(data, discount)
    loss = loss.with_range(ranges.checked_range(checks, value_range))
    period = checks.indices("target_period", as_array("target_period", target_period), 1, 2**31 - 1)
    cql = None if cql is None else checks.number("cql", cql, 0)
    solver = solver or Adam()
    state: tuple[Policy, Params, list[jax.Array], jax.Array, jax.Array, jax.Array]
    state = _initial_state(key, data, loss, model, solver, discount, checks.status)
    return Learner(*state, solver, discount, period, cql, int(batch_size), bool(double_q))


def _default_model(shape: tuple[int, ...]) -> Model:
    if len(shape) != 3 or min(shape[:2]) < 3:
        return MLP()
    return NatureCNN() if min(shape[:2]) >= 36 else MinAtarCNN()


@jax.jit
def _initial_state(
    key: jax.Array, data: Transitions, loss: Loss, model: Model, solver: Stochastic,
    discount: jax.Array, status: jax.Array,
) -> tuple[Policy, Params, list[jax.Array], jax.Array, jax.Array, jax.Array]:  # fmt: skip
    prepare_key, init_key, batch_key = jax.random.split(key, 3)
    if loss.value_range is None:
        loss = replace(loss, value_range=ranges.default_range(data, discount))
    status |= data.status | flag(loss.clips & jnp.isnan(loss.value_range[0]), Status.BAD_INPUT)
    model = model.prepare(prepare_key, data, loss.width)
    params = model.init(init_key, data.obs[:1], data.num_actions, loss.width)
    logged = jax.ops.segment_sum(data.row_weight, data.action, data.num_actions)
    permitted = logged > 0
    if data.allowed is not None:
        permitted &= (data.allowed & (data.row_weight > 0)[:, None]).any(0)
    policy = Policy(params, permitted, logged, model, loss, data.obs_shape)
    moments = jax.tree.leaves(solver.direction().init(params))
    return policy, params, moments, jnp.int32(0), jax.random.bits(batch_key, (), "uint32"), status
