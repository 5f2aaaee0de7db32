"""Fitting a log, with defaults that need no tuning."""

import math
import warnings
from typing import Any

import jax
import numpy as np

from fqi_jax._checks import Checks, float_dtype
from fqi_jax._pytree import replace
from fqi_jax.algorithms.fqi import solve
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.data import Transitions, padded_size
from fqi_jax.logs import MODELS
from fqi_jax.logs.encoding import Encoder, Standardiser, StateNumbers
from fqi_jax.logs.fingerprint import fingerprint
from fqi_jax.logs.log import Log
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.logs.readers import Labels
from fqi_jax.models import Fourier, Linear, Model, RandomFourier, Tabular
from fqi_jax.status import FitWarning, Status, explain

MAX_CURVATURE = 2**28
RANDOM_FEATURES = 512
"""With 256, the policy depends visibly on the draw of the features."""


def fit_log(
    log: Log,
    loss: str = "log",
    *,
    model: str = "auto",
    discount: float = 0.99,
    min_count: float = 0,
    pessimism: float = 0,
    iterations: int | None = None,
    ridge: float = 1e-3,
    seed: int = 0,
    padded: bool = False,
) -> TablePolicy:
    """A stationary policy from `read_log`'s result. The options are those of `fqi-jax fit`.

    `padded` adds unused rows and states, so that logs of similar size share one compilation.
    """
    check(log, seed)
    if model not in MODELS:
        raise ValueError(f"model must be one of {', '.join(MODELS)}, got {model!r}")
    Checks().number("discount", discount, 0, 1)
    name = _automatic(log) if model == "auto" else model
    if (min_count or pessimism) and name != "tabular":
        raise ValueError(f"`min_count` and `pessimism` need a table, but the model is {name}")
    encoder: Encoder = StateNumbers.of(log) if name == "tabular" else Standardiser.of(log)
    actions = len(log.action.names)
    function_class = build_model(name, encoder, actions, min_count, pessimism)
    obs, known = encoder(log.states)
    data = Transitions.from_arrays(
        obs[log.now], log.action.codes, log.cost, obs[log.then], log.terminal, actions,
        episode=log.episode if discount == 1 else None,
    )  # fmt: skip
    if padded:
        data = data.padded()
        if isinstance(function_class, Tabular):
            function_class = replace(function_class, num_states=padded_size(function_class.states))
    result = run(
        data, loss, seed=seed, model=function_class, discount=discount, ridge=ridge,
        iterations=iterations,
    )  # fmt: skip
    report(int(result.status))
    summary = log.summary() | {"model": name, "loss": loss, "discount": float(discount)}
    summary |= {"min_count": min_count, "pessimism": pessimism, "actions": actions}
    summary |= _convergence(result)
    if isinstance(encoder, StateNumbers):
        dead_ends = int((~known[log.then]).sum())
        summary |= {"states": len(encoder.states), "rows_into_unseen_states": dead_ends}
    else:
        kinds = zip(log.roles.state, encoder.categorical, strict=True)
        summary["categorical"] = [column for column, is_text in kinds if is_text]
    return TablePolicy(
        result.policy, encoder, log.roles, log.action.names, fingerprint(log), summary
    )


def run(data: Transitions, loss: str, follow: Any = None, seed: int = 0, **options: Any) -> Result:
    """`fqi_run` with no warnings, which `report` gives in a log's own terms."""
    return solve(jax.random.key(seed), Problem.of(data, loss, **options), data, follow)


def check(log: Any, seed: Any) -> None:
    if not isinstance(log, Log):
        raise ValueError(f"log must come from read_log, got {type(log).__name__}")
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to {2**32 - 1}, got {seed!r}")


def _automatic(log: Log) -> str:
    first, *others = log.states
    text = all(isinstance(column, Labels) for column in log.states)
    whole = not others and isinstance(first, np.ndarray) and (first == np.round(first)).all()
    return "tabular" if text or whole else "random-fourier"


def build_model(name: str, encoder: Encoder, actions: int, *caution: float) -> Model:
    if isinstance(encoder, StateNumbers):
        return Tabular(len(encoder.states) + 1, *caution)
    features = {"linear": encoder.width + 1, "fourier": 3 ** min(encoder.width, 9)}.get(name, 0)
    if features <= 3**8 and actions * features**2 > MAX_CURVATURE:
        raise ValueError(
            f"{actions:,} actions times {features:,} features squared is over the limit of "
            f"{MAX_CURVATURE:,}: use `model='random-fourier'`"
        )
    as_it_is: Any = tuple(np.full(encoder.width, x, float_dtype()) for x in (0, 1))
    if name == "mlp":
        from fqi_jax.models.neural import MLP

        return MLP((64, 64), as_it_is)
    varying = sum(rule[-1] != np.inf for rule in encoder.columns)
    return {
        "linear": Linear(as_it_is),
        "fourier": Fourier(),
        "random-fourier": RandomFourier(RANDOM_FEATURES, math.sqrt(varying or 1), as_it_is),
    }[name]


def report(status: int) -> None:
    """Dead ends are counted in the summary instead."""
    if status & (Status.NON_FINITE | Status.BAD_INPUT):
        raise FloatingPointError(f"the fit failed: {'; '.join(explain(status))}")
    for text in explain(status & ~Status.UNSUPPORTED):
        warnings.warn(text, FitWarning, stacklevel=3)


def _convergence(result: Result) -> dict[str, Any]:
    unsettled = int(result.status) & (Status.NOT_CONVERGED | Status.OSCILLATING)
    return {"iterations": int(result.info.count), "settled": not unsettled}
