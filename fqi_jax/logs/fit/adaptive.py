"""The self-tuning model, and the candidates that start from its fit but fail in other ways."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fqi_jax._namespace import on_host
from fqi_jax._pytree import replace
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.fit.candidate import Candidate, Fitted
from fqi_jax.logs.fit.clone import cloned_habit
from fqi_jax.logs.fit.thresholds import MATTERS, N_STEP, NEAR_CAUTION, NEAR_STEPS, NEVER
from fqi_jax.models import Adaptive, Trees


class SelfTuning(Candidate):
    name, has_caution = "adaptive", True

    def model(self) -> Adaptive:
        return Adaptive(self.config.caution)

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from super().diagnostics()
        if self.log.cost.min() == self.log.cost.max():
            yield doubt("same-outcome")

    def fit(self) -> Fitted:
        return self._plain

    def with_trees(self) -> Fitted:
        """Trees on its residuals, for the sharp edges that its features round off."""
        found = self.fit_with(Trees(self.model(), fitted_base=self._params))
        grown = int((np.asarray(found.policy.params.ensemble.left)[:, 0] > 0).sum())
        policy = replace(found.policy, model=replace(found.policy.model, fitted_base=None))
        summary = self._plain.summary | found.summary | {"trees": grown}
        return Fitted(policy, summary, found.faults, self._plain.caution)

    def multi_step(self) -> Fitted:
        """Fewer minima in each target, so fewer chances for the features' errors to add up."""
        return self._refitted(self._params, n_step=N_STEP)

    def near_logger(self) -> Fitted:
        """Mostly the logger's own returns, and its usual action unless another clearly wins."""
        return self._refitted(self._with_habit(NEAR_CAUTION), n_step=NEAR_STEPS)

    def clone(self, valued: bool = True) -> Fitted:
        """Unless `valued`, no time is spent on its values, which are then another policy's."""
        if valued:
            return self._refitted(self._with_habit(NEVER))
        return self._plain._replace(
            policy=replace(self._plain.policy, params=self._with_habit(NEVER))
        )

    @functools.cached_property
    def _plain(self) -> Fitted:
        plain, names = super().fit(), self.log.names
        owners, relevance = self.encoder.owners, np.asarray(plain.policy.params.relevance)
        shares, peaks = np.bincount(owners, relevance, len(names)), np.zeros(len(names))
        np.maximum.at(peaks, owners, relevance)  # many small shares of one column are no sign
        order = [i for i in np.argsort(-shares) if peaks[i] >= MATTERS * peaks.max()]
        learned = {"columns_that_matter": {names[i]: round(float(shares[i]), 3) for i in order}}
        return plain._replace(
            summary=plain.summary | learned, caution=float(plain.policy.params.caution)
        )

    @property
    def _params(self) -> Any:
        return on_host(self._plain.policy.params)

    @functools.cached_property
    def _habit(self) -> np.ndarray:
        return cloned_habit(self._params, self.log, self.obs, self.masks)

    def _with_habit(self, least_caution: float) -> Any:
        caution = np.maximum(self._params.caution, least_caution)
        return replace(self._params, habit=self._habit, caution=caution)

    def _refitted(self, earlier: Any, **settings: Any) -> Fitted:
        if self.config.iterations is not None:
            raise ValueError(f"`iterations` does not apply to the model {self.config.model}")
        found = self.fit_with(Adaptive(float(earlier.caution), earlier=earlier), **settings)
        policy = replace(found.policy, model=replace(found.policy.model, earlier=None))
        summary = self._plain.summary | found.summary
        return Fitted(policy, summary, found.faults, float(earlier.caution))
