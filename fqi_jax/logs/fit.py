"""Fitting a log, with defaults that need no tuning."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fqi_jax._checks import Checks, float_dtype
from fqi_jax._pytree import replace
from fqi_jax.algorithms.fqi import solve
from fqi_jax.algorithms.problem import Problem, Result
from fqi_jax.data import Transitions, padded_size
from fqi_jax.logs import MODELS
from fqi_jax.logs.automatic import automatic_model
from fqi_jax.logs.encoding import Encoder, Standardiser, StateNumbers
from fqi_jax.logs.fingerprint import fingerprint
from fqi_jax.logs.log import Log
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.logs.table_caution import default_table_caution, gap_errors
from fqi_jax.models import Adaptive, Fourier, Linear, Model, RandomFourier, Tabular
from fqi_jax.models.linear.adaptive.fitted import AdaptiveParams
from fqi_jax.status import FitWarning, Status, explain

MAX_CURVATURE = 2**28
RANDOM_FEATURES = 512
"""With 256, the policy depends visibly on the draw of the features."""

COMPARED_ROWS = 16_384
MATTERS = 0.1
"""A column is named in the summary if it has this share of the first one's relevance."""

ENCODERS: dict[str, Callable[[Log], Encoder]] = {
    "tabular": StateNumbers.of,
    "adaptive": Standardiser.robust,
}


def fit_log(
    log: Log,
    loss: str = "log",
    *,
    model: str = "auto",
    discount: float = 0.99,
    caution: float | None = None,
    min_count: float = 0,
    pessimism: float = 0,
    iterations: int | None = None,
    ridge: float = 1e-3,
    seed: int = 0,
    padded: bool = False,
) -> TablePolicy:
    """A stationary policy from `read_log`'s result. The options are those of `fqi-jax fit`.

    `padded` adds unused rows and states, so that logs of similar size share one compilation.
    The adaptive model always does so, and a table always pads its rows.
    """
    check(log, seed)
    Checks().number("discount", discount, 0, 1)
    wants_table = bool(min_count or pessimism)
    name = _model_name(log, loss, model, wants_table, caution)
    encoder: Encoder = ENCODERS.get(name, Standardiser.of)(log)
    actions, (obs, known) = len(log.action.names), encoder(log.states)
    function_class = (
        Adaptive(caution)
        if name == "adaptive"
        else build_model(name, encoder, actions, min_count, pessimism)
    )
    if padded and isinstance(function_class, Tabular):
        function_class = replace(function_class, num_states=padded_size(function_class.states))

    def fit(cost: np.ndarray) -> Result:
        data = Transitions.from_arrays(
            obs[log.now], log.action.codes, cost, obs[log.then], log.terminal, actions,
            episode=log.episode if discount == 1 else None,
        )  # fmt: skip
        return run(
            data.padded() if padded or name in ("adaptive", "tabular") else data, loss, seed=seed,
            model=function_class, discount=discount, ridge=ridge, iterations=iterations,
        )  # fmt: skip

    result = fit(log.cost)
    if name == "tabular" and (caution or (caution is None and model == "auto" and not wants_table)):
        result, caution = _cautious_table(log, obs, discount, caution, result, fit)
    report(int(result.status))
    if name == "adaptive" and log.cost.min() == log.cost.max():
        text = "every row has the same cost or reward, so only the episodes' lengths can differ"
        warnings.warn(text, FitWarning, stacklevel=2)
    summary = log.summary() | {"model": name, "loss": loss, "discount": float(discount)}
    summary |= {"min_count": min_count, "pessimism": pessimism, "actions": actions}
    summary |= {"caution": float(caution or 0)} | _convergence(result)
    summary |= _about_states(log, encoder, known) | _learned(log, encoder, obs, result)
    if dead_ends := summary.get("rows_into_unseen_states"):
        warnings.warn(
            f"{dead_ends:,} of {len(log.cost):,} rows lead to a state in which no decision was "
            "logged. It counts as the worst that the log allows; mark real endings with `terminal`",
            FitWarning,
            stacklevel=2,
        )
    return TablePolicy(
        result.policy, encoder, log.roles, log.action.names, fingerprint(log), summary
    )


def _model_name(log: Log, loss: str, model: str, wants_table: bool, caution: float | None) -> str:
    if model not in MODELS:
        raise ValueError(f"model must be one of {', '.join(MODELS)}, got {model!r}")
    if caution is not None:
        Checks().number("caution", caution, 0)
    name = automatic_model(log, loss, wants_table) if model == "auto" else model
    if wants_table and name != "tabular":
        raise ValueError(f"`min_count` and `pessimism` need a table, but the model is {name}")
    if caution and name not in ("adaptive", "tabular"):
        raise ValueError(f"`caution` needs the adaptive model or a table, but the model is {name}")
    return name


def _cautious_table(
    log: Log, obs: np.ndarray, discount: float, caution: float | None,
    plain: Result, fit: Callable[[np.ndarray], Result],
) -> tuple[Result, float]:  # fmt: skip
    """The `plain` fit shows how noisy each cell is. A second one pays for leaving the habit."""
    table, state, action = np.asarray(plain.policy.params, float), obs[log.now], log.action.codes
    cell = state.astype(np.int64) * table.shape[1] + action
    counts = np.bincount(cell, minlength=table.size).reshape(table.shape)
    caution = default_table_caution(counts) if caution is None else caution
    if not caution or not np.isfinite(table).all():
        return plain, caution
    best = np.min(table, 1, where=np.asarray(plain.policy.permitted), initial=np.inf)
    ahead = np.where(log.terminal, 0, np.nan_to_num(best, posinf=0)[obs[log.then]])
    target = log.cost + discount * ahead
    residual = target - np.bincount(cell, target)[cell] / counts[state, action]
    return fit(log.cost + caution * gap_errors(counts, state, residual)[state, action]), caution


def run(data: Transitions, loss: str, follow: Any = None, seed: int = 0, **options: Any) -> Result:
    """`fqi_run` with no warnings, which `report` gives in a log's own terms."""
    return solve(jax.random.key(seed), Problem.of(data, loss, **options), data, follow)


def check(log: Any, seed: Any) -> None:
    if not isinstance(log, Log):
        raise ValueError(f"log must come from read_log, got {type(log).__name__}")
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to {2**32 - 1}, got {seed!r}")


def build_model(name: str, encoder: Encoder, actions: int, *for_table: float) -> Model:
    if isinstance(encoder, StateNumbers):
        return Tabular(len(encoder.states) + 1, *for_table)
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
    """Dead ends get a message of their own, with their count."""
    if status & (Status.NON_FINITE | Status.BAD_INPUT):
        raise FloatingPointError(f"the fit failed: {'; '.join(explain(status))}")
    for text in explain(status & ~Status.UNSUPPORTED):
        warnings.warn(text, FitWarning, stacklevel=3)


def _convergence(result: Result) -> dict[str, Any]:
    unsettled = int(result.status) & (Status.NOT_CONVERGED | Status.OSCILLATING)
    return {"iterations": int(result.info.count), "settled": not unsettled}


def _about_states(log: Log, encoder: Encoder, known: np.ndarray) -> dict[str, Any]:
    if isinstance(encoder, StateNumbers):
        dead_ends = int((~known[log.then]).sum())
        return {"states": len(encoder.states), "rows_into_unseen_states": dead_ends}
    kinds = zip(log.roles.state, encoder.categorical, strict=True)
    return {"categorical": [column for column, is_text in kinds if is_text]}


def _learned(log: Log, encoder: Encoder, obs: np.ndarray, result: Result) -> dict[str, Any]:
    """How often the policy departs from the log; and what the adaptive model chose."""
    rows = np.random.default_rng(0).permutation(len(log.cost))[:COMPARED_ROWS]
    advice = np.asarray(result.policy.act(obs[log.now[rows]]))
    learned: dict[str, Any] = {"departures": float((advice != log.action.codes[rows]).mean())}
    if not isinstance(params := result.policy.params, AdaptiveParams):
        return learned
    assert isinstance(encoder, Standardiser)
    shares = np.bincount(encoder.owners, params.relevance, len(log.states))
    peaks = np.zeros(len(log.states))  # many small shares of one category column are no sign
    np.maximum.at(peaks, encoder.owners, np.asarray(params.relevance))
    order = [i for i in np.argsort(-shares) if peaks[i] >= MATTERS * peaks.max()]
    return learned | {
        "caution": float(params.caution),
        "columns_that_matter": {log.roles.state[i]: round(float(shares[i]), 3) for i in order},
        "iterations": int(result.info.evaluations.sum()),
    }
