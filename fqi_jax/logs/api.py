"""The public functions. Here, and in `TablePolicy`, diagnostics become warnings."""

from collections.abc import Mapping, Sequence
from typing import Any

from fqi_jax._checks import check_count
from fqi_jax._files import PathLike, atomic, check_writable
from fqi_jax.logs.diagnostics.checks import diagnosed
from fqi_jax.logs.doubts import Accept, Diagnostic, accepted_codes, warn
from fqi_jax.logs.estimate.analysis import Analysis, analyse
from fqi_jax.logs.fit.config import FitConfig, check_seed
from fqi_jax.logs.log import Log, Schema, prepare
from fqi_jax.logs.log.read import read_decisions
from fqi_jax.logs.output.estimate import Estimate, estimate_of
from fqi_jax.logs.output.report import render
from fqi_jax.logs.policy import TablePolicy
from fqi_jax.logs.search.cross_fitting import cross_fitted
from fqi_jax.logs.search.fitting import fit_policy
from fqi_jax.logs.tables import Request, open_table

_AIMS = "cost", "reward", "outcome"
_OF_FILES = "encoding", "decimal", "sheet"
_OTHERS = *_OF_FILES, "accept"


def read_log(source: Any, **options: Any) -> Log:
    """Read a file, a list or a folder of files, a data frame, a mapping of columns, or a Minari
    data set, its folder or its id.

    The `options` are the flags of `fqi-jax fit`. These name columns: `action`; `cost`, `reward` or
    `outcome`; and optionally `state`, `next_state`, `episode`, `step`, `terminal`, `truncated`,
    `categorical`, `allowed`, `duration`, `weight`, `propensity`, `cluster`, `spend`, `adjust`,
    `time`, `continues`, `rule` and `by`. The others are `wait`, `levels`,
    `max_steps`, `horizon`, `history`, `amounts`, `date_format`,
    `weight_kind`, `ids`, `duration_unit`, `encoding`, `decimal` and `sheet`. `accept` has the codes
    of doubts that are harmless here.
    """
    return _read(source, None, {}, options)


def read_for(policies: Sequence[TablePolicy], source: Any, **options: Any) -> Log:
    """`source` as the first policy's log was read, with any further columns of the second."""
    given = {name: value for name, value in options.items() if value is not None}
    advisor, other = policies[0].advisor, policies[-1].advisor
    first, last = advisor.schema.roles, other.schema.roles
    extra = [at for at, name in enumerate(last.state) if name not in first.state]
    if extra and "state" not in given:
        given["state"] = [*first.state, *(last.state[at] for at in extra)]
        if first.next_state and last.next_state:
            given["next_state"] = [*first.next_state, *(last.next_state[at] for at in extra)]
        labels = (last.state[at] for at in extra if other.kinds[last.state[at]])
        given["categorical"] = [*first.categorical, *labels]
    # A column that the estimators read anyway needs no adjusting for.
    adjust = dict.fromkeys([*first.adjust, *last.adjust])
    given.setdefault("adjust", [x for x in adjust if x not in given.get("state", first.state)])
    aims = dict.fromkeys(_AIMS if given.keys() & _AIMS else ())
    return _read(source, advisor.schema.replace(**aims | _columns(given)), advisor.kinds, given)


def _columns(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in options.items() if x is not None and name not in _OTHERS}


def _read(
    source: Any, schema: Schema | None, kinds: Mapping[str, bool], options: Mapping[str, Any]
) -> Log:
    given, accepted = _columns(options), accepted_codes(options.get("accept"))
    # Minari names its own columns, so what is missing is not known yet.
    unnamed: dict[str, Any] = {"action": "", "cost": None if given.keys() & _AIMS else ""}
    roles = (schema or Schema.of(**unnamed | given)).roles
    amounts = roles.cost, roles.gain, roles.spend, roles.weight, roles.duration, roles.propensity
    numeric = [
        x for x in (*roles.state, *amounts) if x and not kinds.get(x, x in roles.categorical)
    ]
    of_files = {name: options.get(name) for name in _OF_FILES}
    table = open_table(source, Request(roles.columns, numeric, False, **of_files))
    try:
        log = read_decisions(table, schema or Schema.of(**{**table.parts[0].roles, **given}), kinds)
    except ValueError:  # what was noticed on the way may explain it
        warn(table.diagnostics, stacklevel=4)
        raise
    log = diagnosed(log, table).accepting(accepted)
    warn(log.diagnostics, stacklevel=4)
    return log


def fit_log(
    log: Log,
    loss: str = "log",
    *,
    model: str = "auto",
    discount: float | None = None,
    caution: float | None = None,
    min_count: float = 0,
    pessimism: float = 0,
    iterations: int | None = None,
    ridge: float = 1e-3,
    seed: int = 0,
    horizon: int | None = None,
    padded: bool = False,
    devices: Any = None,
    progress: bool = False,
    budget: float | None = None,
    depth: int | None = None,
    history: int | None = None,
    amounts: bool = False,
    half_life: float | None = None,
    accept: Accept = None,
) -> TablePolicy:
    """A policy from `read_log`'s result. The options are those of `fqi-jax fit`.

    `discount` is by default 0.99, or 1 for a log with an `outcome`. `padded` adds unused rows, so
    that logs of similar size share one compilation. A table always does so, and the adaptive model
    has no need to. `devices` share the rows between them, as in `fqi_run`. `progress` shows which
    candidate `auto` is trying.
    """
    log = _checked(log, accept)
    discount = log.default_discount if discount is None else discount
    config = FitConfig(
        loss, model, discount, caution, min_count, pessimism, iterations, ridge, seed, padded,
        devices, budget, depth, half_life,
    )  # fmt: skip
    policy, found = fit_policy(prepare(log, horizon, history, amounts), config, progress)
    _warn_of_news(found, log)
    return policy


def cross_fit(
    log: Log, folds: int = 5, *, resamples: int | None = None, seed: int = 0,
    progress: bool = False, discount: float | None = None, accept: Accept = None, **options: Any,
) -> Estimate:  # fmt: skip
    """Fit on all folds of episodes but one, and evaluate on that one, in turn.

    It estimates what `fit_log(log, **options)` is worth, given a fold less of data.
    """
    added = {x: options.pop(x) for x in ("horizon", "history", "amounts") if x in options}
    log = _checked(log, accept, resamples)
    discount = log.default_discount if discount is None else discount
    prepared, config = prepare(log, **added), FitConfig(discount=discount, seed=seed, **options)
    judgement, found = cross_fitted(prepared, config, folds, resamples, progress)
    _warn_of_news(found, log)
    return estimate_of(judgement, prepared, discount, found)


def evaluate_log(
    policy: Any, log: Any, *, discount: float | None = None, against: Any = None,
    horizon: int | None = None, resamples: int | None = None, seed: int = 0, progress: bool = False,
    by: str | None = None, budget: float | None = None, half_life: float | None = None,
    accept: Accept = None,
) -> Estimate:  # fmt: skip
    """Estimate `policy`'s value from a `Log`, or from a table with the training log's columns.

    `policy` and `against` are each a `TablePolicy`; the name of the log's `rule` column; or a
    function of a pandas frame of states, which returns labels or probabilities. `discount` is by
    default that of a fitted policy, or else as in `fit_log`. With `resamples`, the intervals come
    from that many refits to resampled episodes. `by` names a column to give each group's gain for.
    If the log has a `spend`, baselines must be within the `budget`, by default a fitted policy's.
    """
    return _analysed(
        policy, log, against, horizon, by, resamples, seed, accept, discount=discount,
        budget=budget, progress=progress, half_life=half_life,
    )[1]  # fmt: skip


def write_report(
    path: PathLike, policy: Any, log: Any, *, name: str = "", **options: Any
) -> Estimate:
    """Write the page, and return its estimate. It calls the policy by `name`, such as its file's.
    The other arguments are those of `evaluate_log`."""
    check_writable(path)
    found, estimate = _analysed(policy, log, **options)
    page = render(policy, found, estimate, name)
    with atomic(path, "w") as file:
        file.write(page)
    return estimate


def _analysed(
    policy: Any, log: Any, against: Any = None, horizon: int | None = None, by: str | None = None,
    resamples: int | None = None, seed: int = 0, accept: Accept = None, **options: Any,
) -> tuple[Analysis, Estimate]:  # fmt: skip
    fitted = [x for x in (policy, against) if isinstance(x, TablePolicy)]
    if fitted and not isinstance(log, Log):
        rule = next((x for x in (policy, against) if isinstance(x, str)), None)
        log = read_for(fitted, log, rule=rule, horizon=horizon, by=by, accept=accept)
    elif not (fitted or callable(policy) or isinstance(policy, str)):
        raise ValueError("this policy was not fitted to a log: evaluate it with fqe_run")
    check_seed(seed)
    log = _checked(log, accept, resamples)
    if by not in (None, log.roles.by):
        raise ValueError(f"for the groups of the column {by!r}, give it to read_log as `by`")
    found = analyse(
        policy, log, against=against, horizon=horizon, resamples=resamples, seed=seed, **options
    )
    _warn_of_news(found.diagnostics, log, stacklevel=5)
    return found, estimate_of(
        found.judgement,
        found.log,
        found.evidence.discount,
        found.diagnostics,
        found.unfamiliar,
        found.differs,
    )


def _checked(log: Any, accept: Accept, resamples: int | None = None) -> Log:
    if not isinstance(log, Log):
        raise ValueError(f"log must come from read_log, got {type(log).__name__}")
    if resamples is not None:
        check_count("resamples", resamples, 2)
    return log.accepting(accepted_codes(accept))


def _warn_of_news(found: Sequence[Diagnostic], log: Log, stacklevel: int = 4) -> None:
    """Reading the `log` has warned of its own."""
    known = {x.finding for x in log.diagnostics}
    warn((x for x in found if x.finding not in known), stacklevel)
