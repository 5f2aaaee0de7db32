"""The self-tuning model with the amount as one more input, so that neighbours share evidence.

Its fit has one action and so no minimum. A sequential log takes rounds of policy iteration, as in
LSPI (Lagoudakis and Parr, 2003).
"""

import numpy as np

from fqi_jax._pytree import replace
from fqi_jax.logs.fit.candidate import Candidate, Fitted, fitted, levels_of, run
from fqi_jax.logs.fit.thresholds import COSINES, ROUNDS, SETTLED
from fqi_jax.logs.log.recurrence import top_coded
from fqi_jax.logs.policy.amounts import OverAmounts
from fqi_jax.logs.tables import Labels
from fqi_jax.models import Adaptive
from fqi_jax.models.linear.adaptive.constants import SMALL_LOG
from fqi_jax.policy import Policy


class DoseResponse(Candidate):
    name = "dose-response"

    def model(self) -> Adaptive:
        return Adaptive(0, cosines=COSINES if len(self.log.cost) > SMALL_LOG else None)

    def fit(self) -> Fitted:
        log, masks, levels = self.log, self.masks, levels_of(self.log)
        masks = np.ones((log.size, len(levels)), bool) if masks is None else masks
        middle = masks @ levels / masks.sum(1).clip(1)
        action = np.where(masks, np.abs(levels - middle[:, None]), np.inf).argmin(1)
        ahead = np.unique(log.then[log.discounts(self.config.discount) > 0])
        usable = (masks | ~masks.any(1, keepdims=True))[ahead]
        for _ in range(self.config.iterations or ROUNDS):
            found = self._fitted(action)
            if not len(ahead):
                break
            q, best = map(np.asarray, found.policy.decide(self.obs[ahead], allowed=usable))
            gain = q[np.arange(len(q)), action[ahead]].clip(max=1e30) - q.min(1)
            if gain.mean() <= SETTLED * (q.max(1, where=usable, initial=-np.inf) - q.min(1)).mean():
                break
            action[ahead] = best
        return found

    def fit_to_follow(self, action: np.ndarray) -> Policy:
        return self._fitted(action).policy

    def _fitted(self, action: np.ndarray) -> Fitted:
        """The values, if each state [M] is later given its `action`."""
        log, config, levels = self.log, self.config, levels_of(self.log)
        assert log.amount is not None
        rows, middle, span = np.arange(len(log.cost)), np.median(levels), np.ptp(levels) or 1
        taken, levels = (((x - middle) / span).astype(self.obs.dtype) for x in (log.amount, levels))
        amount = np.append(top_coded(taken, log.episode), levels[action[log.then]])
        obs = np.column_stack([self.obs[np.append(log.now, log.then)], amount])
        pairs = log.but(now=rows, then=rows + len(rows), action=Labels(0 * rows, [""]))
        data, discount = pairs.encoded(obs, config.discount, episodes=True)
        problem = self.posed(self.model(), data, discount, devices=config.devices)
        found = fitted(run(problem, data, config.seed))
        logged = np.bincount(log.action.codes, log.row_weight).astype(obs.dtype)
        policy = replace(
            found.policy, model=OverAmounts(found.policy.model, levels), logged=logged,
            permitted=np.ones(len(levels), bool), obs_shape=self.obs.shape[1:],
        )  # fmt: skip
        return found._replace(policy=policy)
