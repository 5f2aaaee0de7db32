"""The core's plain models, on standardised columns."""

import math
from typing import Any

import numpy as np

from fqi_jax._checks import float_dtype
from fqi_jax.logs.fit.candidate import Candidate
from fqi_jax.logs.fit.thresholds import MAX_CURVATURE, RANDOM_FEATURES
from fqi_jax.logs.log.recurrence import span_of
from fqi_jax.models import Fourier, Linear, Model, RandomFourier


class OnFeatures(Candidate):
    name, ranks_inputs = "random-fourier", False

    def model(self) -> Model:
        width, encoder = self.encoder.width, self.encoder
        unscaled: Any = tuple(np.full(width, x, float_dtype()) for x in (0, 1))
        match self.config.model:
            case "linear":
                self._check_size(width + 1)
                return Linear(unscaled)
            case "fourier":
                self._check_size(3 ** min(width, 9))
                bounds = [span_of(x[self.log.now], self.log.episode, x) for x in self.obs.T]
                return Fourier(bounds=tuple(np.transpose(bounds)))
            case "mlp":
                from fqi_jax.models.neural import MLP  # Flax is slow to import

                return MLP((64, 64), unscaled)
        varying = sum(rule[-1:] != (np.inf,) for rule in encoder.columns) + len(encoder.gaps)
        return RandomFourier(RANDOM_FEATURES, math.sqrt(varying or 1), unscaled)

    def _check_size(self, features: int) -> None:
        actions = len(self.log.action.names)
        if features <= 3**8 and actions * features**2 > MAX_CURVATURE:
            raise ValueError(
                f"{actions:,} actions times {features:,} features squared is over the limit of "
                f"{MAX_CURVATURE:,}: use `model='random-fourier'`"
            )
