"""Which candidate `auto` takes. docs/method/selection.md has the reasons and the figures."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tqdm import tqdm

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.estimate.thresholds import ROUNDING
from fqi_jax.logs.fit import Shortlist
from fqi_jax.logs.search.thresholds import MARGIN, SHORTFALL, SURE
from fqi_jax.logs.search.trials import Trial, divisible, halves, held_out

TIMID = "near-logger", "clone"
CONSERVATIVE = *TIMID, "neural"


class Choice(NamedTuple):
    name: str
    summary: dict[str, Any]
    diagnostics: list[Diagnostic]


def choose(shortlist: Shortlist, progress: bool = False, offset: float = 0) -> Choice:
    """The first fit on the list that there is no cause to distrust, unless another clearly beats
    it. The figures that are shown get the `offset` that the costs lack."""
    names, caution, trials = shortlist.names, shortlist.config.caution, _tried(shortlist, progress)

    def shown(cost: float) -> float:
        return float(shortlist.log.roles.sign * (cost + offset))

    causes = {x: _distrust(x, trials, shown) for x in names if caution != 0 and x != "clone"}
    while True:
        name = _unless_beaten(
            [x for x in names if not causes.get(x)] or [names[0]], trials, caution
        )
        if causes.get(name) != {} or name == "tabular":  # whose values are exact
            break
        causes[name] = _closer_look(name, shortlist, trials, shown)
        if not causes[name]:
            break

    notes, first = [], names[0]
    if name not in (first, "tabular") and causes.get(first):  # a table needs no excuse
        notes.append(doubt("fallback", first=first, model=name, **causes[first]))
    if name in trials and _overpromises(trials[name]):
        notes.append(doubt("overpromise", model=name, **_denied(trials[name], shown)))
    told = [_told(x, trials.get(x), shown) | {"chosen": x == name} for x in trials or [name]]
    return Choice(name, {"candidates": told}, notes)


def _tried(shortlist: Shortlist, progress: bool) -> dict[str, Trial]:
    if len(names := shortlist.names) == 1:
        return {}
    log, horizon = divisible(shortlist.log, shortlist.config.discount)
    if not (parts := halves(log, shortlist.config.seed)):
        return {}
    layout = "{desc} {n} of {total}: {elapsed}"
    steps = len(parts) * len(names)
    with tqdm(total=steps, bar_format=layout, disable=not progress, leave=False) as bar:

        def tick(name: str) -> None:
            bar.n += 1
            bar.set_description_str(f"Trying {name} on held-out episodes,")

        return held_out(shortlist, parts, horizon, tick)


def _unless_beaten(names: list[str], trials: dict[str, Trial], caution: float | None) -> str:
    standing = names[0]

    def lead(name: str) -> float:
        margin = MARGIN - (caution or 0) * ((name in TIMID) - (standing in TIMID))
        pairs = zip(trials[standing].figures, trials[name].figures, strict=True)
        gaps = [old - new for old, new in pairs]
        # Only the paths show a bolder fit drifting off the log. They lack the log's own noise.
        paths_suffice = name == "clone" or (name == "near-logger" and standing not in CONSERVATIVE)
        least = gaps[-1].value if paths_suffice else min(x.value for x in gaps)
        return least - margin * sum(x.variance for x in gaps) ** 0.5

    leads = {name: lead(name) for name in names[1:] if trials}
    return max((x for x in leads if leads[x] > 0), key=leads.__getitem__, default=standing)


def _distrust(
    name: str, trials: dict[str, Trial], shown: Callable[[float], float]
) -> dict[str, Any]:
    """The figures of a fit that trails the logger, or whose values held-out episodes deny."""
    if (trial := trials.get(name)) is None:
        return {}
    gap, rounding = trial.value - trial.logger, ROUNDING * abs(trial.logger.value)
    ahead_on_paths = trial.simulated is not None and trial.simulated.value < trial.logger.value
    if gap.value > SURE * gap.error + rounding and not ahead_on_paths:
        return {"behind": gap.value}
    if "tabular" in trials and _blurs(trial, trials["tabular"]):
        return _denied(trial, shown)
    # A policy that stays in the log may gain far more than the forest and the paths show.
    if _overpromises(trial) and trial.by_lstd and (value := trial.by_lstd()):
        trial = trials[name] = trial.checked_by(value)
    ranks_first = trial.value.value <= min(trials[x].value.value for x in trials if x != "clone")
    excused = name in CONSERVATIVE or (trial.simulated is None and ranks_first)
    return _denied(trial, shown) if _overpromises(trial) and not excused else {}


def _closer_look(
    name: str, shortlist: Shortlist, trials: dict[str, Trial], shown: Callable[[float], float]
) -> dict[str, Any]:
    """The causes for distrust that are slow to find, and so are sought only in the fit that stands.

    The evaluator's networks must confirm `neural`, which can learn noise by heart, and must not
    deny `near-logger`. They excuse no bolder fit, as they can share its errors off the log. Only
    the fit to the whole log shows whether its values settle.
    """
    trial = trials.get(name)
    if trial and trial.by_networks and (name == "neural" or _overpromises(trial)):
        trials[name] = trial.checked_by(trial.by_networks())
        if _overpromises(trials[name], 0 if name == "neural" else SURE):
            return _denied(trials[name], shown)
    faults = shortlist.fit(name).faults
    return {"fault": faults[0].finding} if faults else {}


def _overpromises(trial: Trial, sure: float = SURE) -> bool:
    promised = 0 if trial.predicted is None else trial.logger.value - trial.predicted
    return 0 < SHORTFALL * promised < trial.shortfall.value - sure * trial.shortfall.error


def _blurs(fit: Trial, table: Trial) -> bool:
    """Whether a fit acts no better than the table, and predicts far too little, as when one huge
    cost spreads through its features."""
    miss = -fit.shortfall.value - abs(table.shortfall.value)
    return fit.value.value >= table.value.value and miss > SURE * fit.shortfall.error


def _denied(trial: Trial, shown: Callable[[float], float]) -> dict[str, Any]:
    assert trial.predicted is not None
    supported = trial.predicted + trial.shortfall.value
    return {"predicted": shown(trial.predicted), "supported": shown(supported)}


def _told(name: str, trial: Trial | None, shown: Callable[[float], float]) -> dict[str, Any]:
    """In the log's own sign and units. What was not found is None."""
    value, simulated, predicted = (None,) * 3 if trial is None else trial[:3]
    costs = {
        "estimate": value and value.value, "simulated": simulated and simulated.value,
        "predicted": predicted,
    }  # fmt: skip
    signed = {key: None if x is None else shown(x) for key, x in costs.items()}
    return {"model": name} | signed | {"standard_error": value and value.error}
