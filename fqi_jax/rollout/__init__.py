"""Running policies in simulators, on the device."""

from fqi_jax.rollout.collect import collect
from fqi_jax.rollout.evaluate import Evaluation, evaluate

__all__ = ["Evaluation", "collect", "evaluate"]
