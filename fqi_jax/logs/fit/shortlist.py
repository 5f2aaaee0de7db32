"""The candidates that suit a log, each fitted when it is first asked for."""

import numpy as np

from fqi_jax.logs.fit.adaptive import SelfTuning
from fqi_jax.logs.fit.candidate import Candidate, Fitted
from fqi_jax.logs.fit.config import FitConfig
from fqi_jax.logs.fit.dose_response import DoseResponse
from fqi_jax.logs.fit.features import OnFeatures
from fqi_jax.logs.fit.neural import Network
from fqi_jax.logs.fit.support import support_of
from fqi_jax.logs.fit.table import Lookup
from fqi_jax.logs.fit.thresholds import FEW_COLUMNS, LINKED, NARROW
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.schema import PERIOD
from fqi_jax.logs.nuisance.encoders import Standardiser, stands_alone
from fqi_jax.logs.nuisance.thresholds import KEPT_CATEGORIES
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.tables import Labels
from fqi_jax.losses import as_loss
from fqi_jax.models import Adaptive
from fqi_jax.models.trees.boosting import is_available

# For each model: the candidate that has its inputs, and the method that fits it.
_MODELS: dict[str, tuple[type[Candidate], str]] = {
    "adaptive": (SelfTuning, "fit"),
    "trees": (SelfTuning, "with_trees"),
    "multi-step": (SelfTuning, "multi_step"),
    "near-logger": (SelfTuning, "near_logger"),
    "clone": (SelfTuning, "clone"),
    "tabular": (Lookup, "fit"),
    "neural": (Network, "fit"),
    "dose-response": (DoseResponse, "fit"),
} | dict.fromkeys(("linear", "fourier", "random-fourier", "mlp"), (OnFeatures, "fit"))


class Shortlist:
    """`names` are what `auto` may take, its first choice first. A part of a log is given the whole
    log's."""

    def __init__(self, log: Log, config: FitConfig, names: tuple[str, ...] | None = None) -> None:
        self.log, self.config, self.names = log, config, names or _suited(log, config)
        self._candidates: dict[type[Candidate], Candidate] = {}
        self._fits: dict[str, Fitted] = {}

    def candidate(self, name: str) -> Candidate:
        kind = Lookup if name == "clone" and self.names[0] == "tabular" else _MODELS[name][0]
        if kind not in self._candidates:
            self._candidates[kind] = kind(self.log, self.config)
        return self._candidates[kind]

    def fit(self, name: str) -> Fitted:
        if name not in self._fits:
            self._fits[name] = getattr(self.candidate(name), _MODELS[name][1])()
        return self._fits[name]

    def advisor(self, name: str, valued: bool = True) -> Advisor:
        """Unless `valued`, it acts as it should, but its values may be another's."""
        log, candidate = self.log, self.candidate(name)
        adjust = [x for x in log.roles.adjust if x != PERIOD]
        quick = name == "clone" and not valued and isinstance(candidate, SelfTuning)
        found = candidate.clone(valued=False) if quick else self.fit(name)  # type: ignore[attr-defined]
        return Advisor(
            log.schema.replace(rule=None, by=None, adjust=adjust), log.action.names,
            float(self.config.discount),
            candidate.scorer(found.policy, found.caution), candidate.stages,
        )  # fmt: skip


def has_many_ids(log: Log) -> bool:
    first = log.states[0]
    return isinstance(first, Labels) and len(first.names) > KEPT_CATEGORIES and stands_alone(log)


def _suited(log: Log, config: FitConfig) -> tuple[str, ...]:
    model = config.full_model
    curve = model in ("auto", "adaptive") and not (config.needs_table or has_many_ids(log))
    if log.schema.preparation.amounts and curve:
        return ("dose-response",)
    if model not in ("auto", "clone"):
        return (model,)
    names = _by_states(log, config)
    if config.iterations is None and not config.needs_table:
        return names
    # These options spell out one fit, so there is nothing to choose.
    return (next(name for name in names if _MODELS[name][1] == "fit" and name != "neural"),)


def _by_states(log: Log, config: FitConfig) -> tuple[str, ...]:
    if stands_alone(log, config.needs_table):
        if log.reveals_rows:
            states, *_, lone = log.recurrence
            raise ValueError(
                f"`state` ({', '.join(log.roles.state)}) looks like an id: {lone:,} of its "
                f"{states:,} values are seen only once. A table could compare no actions there, "
                "and its file would show those rows: name other columns, or insist with "
                "`model='tabular'`"
            )
        return "tabular", "clone"
    recur = log.recurrence.in_states
    table = ("tabular",) if recur and not log.reveals_rows else ()
    if not Adaptive.serves(as_loss(config.loss)) or len(log.action.names) > Adaptive.max_actions:
        return (*table, "clone") if table else ("random-fourier",)
    if not log.discounts(config.discount).any():
        return *(("trees",) if is_available() else ()), "adaptive", *table, "clone"
    longer = ("multi-step", "near-logger")[:: 1 if recur else -1] if _rows_follow_on(log) else ()
    plain = config.caution is None and log.spend is None and config.model == "auto"
    if plain and not recur and _is_narrow(log):
        return "neural", *longer[:1], "adaptive", *longer[1:], "clone"
    return "adaptive", *longer, *table, "clone"


def _is_narrow(log: Log) -> bool:
    """The leaves of a mask are coarse, and a linear model's errors in their corners feed on
    themselves. No trial on the same narrow log can show that."""
    if len(log.states) <= FEW_COLUMNS:
        return False
    rows = np.bincount(sample_rows(len(log.cost)), minlength=len(log.cost)) > 0
    some = log.subset(rows)
    obs = Standardiser.of(some)(some.states)[0]
    support = support_of(some, obs)
    return support is not None and support.narrowed(obs[some.now], None).mean() < 1 - NARROW


def _rows_follow_on(log: Log) -> bool:
    """Whether most rows that look ahead have a next row, which starts where they ended."""
    rows = np.flatnonzero(~log.terminal[:-1] & ~log.opens[1:])
    some = rows[sample_rows(len(rows))]
    linked = np.ones(len(some), bool)
    for column in log.states:
        codes = column.codes if isinstance(column, Labels) else column
        ended, began = codes[log.then[some]], codes[log.now[some + 1]]
        linked &= (ended == began) | (ended != ended) & (began != began)
    return bool(len(some) and len(rows) * linked.mean() > LINKED * (~log.terminal).sum())
