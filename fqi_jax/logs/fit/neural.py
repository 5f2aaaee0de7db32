"""A small conservative network: duelling double DQN (Wang et al., 2016) with the penalty of CQL
(Kumar et al., 2020). It is trained in units of the costs' spread, and stored as a plain `MLP`."""

from typing import Any

import jax
import numpy as np

from fqi_jax import _random
from fqi_jax._checks import float_dtype
from fqi_jax._namespace import on_host
from fqi_jax._pytree import replace
from fqi_jax.logs.fit import thresholds as t
from fqi_jax.logs.fit.candidate import Candidate, Fitted
from fqi_jax.logs.log import Log
from fqi_jax.losses import Loss, as_loss
from fqi_jax.policy import Policy
from fqi_jax.solvers import Adam
from fqi_jax.status import Status


class Network(Candidate):
    name, ranks_inputs = "neural", False

    def model(self) -> Any:
        from fqi_jax.models.neural import Duelling  # Flax is slow to import

        unscaled: Any = tuple(np.full(self.encoder.width, x, float_dtype()) for x in (0, 1))
        return Duelling(t.HIDDEN, unscaled)

    def fit(self) -> Fitted:
        from fqi_jax.algorithms.start import dqn_start

        if as_loss(self.config.loss).width > 1:  # the penalty would swamp it
            raise ValueError("`model='neural'` needs a loss of one output, such as log or squared")
        log, config, updates = self.log, self.config, self.config.iterations or t.UPDATES
        spread = np.sqrt(np.cov(log.cost, aweights=log.row_weight, ddof=0)) or abs(log.cost).max()
        unit = float(t.TEMPERATURE * spread) or 1.0  # the penalty's softmax takes values as given
        data, discount = log.encoded(self.obs, config.discount, self.masks)
        bounds = np.asarray(self.posed(self.model(), data, discount).loss.value_range) / unit
        data = log.but(cost=log.cost / unit).encoded(self.obs, config.discount, self.masks)[0]
        loss = as_loss(config.loss).with_default_link("linear").with_range(tuple(bounds))
        start = np.clip(_typical_value(log, config.discount) / unit, *bounds)
        slope = float(_slope(loss, start))
        model = replace(self.model(), gain=np.asarray(1 / t.TEMPERATURE / slope, float_dtype()))
        learner = dqn_start(
            _random.key_of([0, config.seed]), data := data.padded(), loss, model=model,
            solver=Adam(t.RATE, anneal=updates), discount=discount, batch_size=t.BATCH,
            polyak=t.POLYAK, double_q=True, cql=t.CQL / t.TEMPERATURE / slope, initial_value=start,
            common_scale=True,
        ).train(data, updates, config.devices)[0]  # fmt: skip
        if int(learner.status) & (Status.NON_FINITE | Status.BAD_INPUT):
            raise FloatingPointError("the fit failed: the network's loss is not finite")
        return Fitted(
            _in_units(on_host(learner.policy), unit), {"iterations": updates, "settled": True}, []
        )


def _typical_value(log: Log, discount: float) -> float:
    """Of the logger, if each row were drawn afresh."""
    cost, ending = (
        np.average(x, weights=log.row_weight) for x in (log.cost, 1 - log.discounts(discount))
    )
    return float(cost / max(ending, 1 / len(log.cost)))


@jax.jit
def _slope(loss: Loss, value: Any) -> jax.Array:
    """Of the cost in the outputs, where they start."""
    return abs(jax.grad(lambda z: loss.mean(loss.forecast(z)))(loss.start(value))).max()


def _in_units(policy: Policy, unit: float) -> Policy:
    assert policy.offset is not None
    outputs = 1.0 if policy.link.saturates else unit
    trained: Any = policy.model
    model, params = trained.plain(policy.params, outputs)
    link = policy.link.with_range(tuple(unit * x for x in policy.link.value_range))
    return replace(policy, model=model, params=params, link=link, offset=policy.offset * outputs)
