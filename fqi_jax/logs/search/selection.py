"""Which candidate `auto` takes. docs/method/selection.md has the reasons and the figures."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tqdm import tqdm

from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.fit import Shortlist
from fqi_jax.logs.search.thresholds import MARGIN, SHORTFALL, SURE
from fqi_jax.logs.search.trials import Trial, divisible, halves, held_out

FALLBACKS = "near-logger", "multi-step"
TIMID = "near-logger", "clone"


class Choice(NamedTuple):
    name: str
    summary: dict[str, Any]
    diagnostics: list[Diagnostic]


def choose(shortlist: Shortlist, progress: bool = False, offset: float = 0) -> Choice:
    """The first choice stands, or its fallback if it is in doubt, until clearly beaten. The
    figures that are shown get the `offset` that the costs lack."""
    first, caution = shortlist.names[0], shortlist.config.caution
    trials = _tried(shortlist, progress)

    def shown(cost: float) -> float:
        return float(shortlist.log.roles.sign * (cost + offset))

    fallback = next((x for x in shortlist.names if x in FALLBACKS and caution != 0), first)
    others = {x: y for x, y in trials.items() if x != first or x == fallback}
    share = 0 if _behind_on_paths(trials.get(first), trials.get(fallback)) else SHORTFALL
    fault = _overpromise(trials.get(first), shown, share)
    stand_in = _unless_beaten(fallback, others, caution)
    name = stand_in if fault else _unless_beaten(first, trials, caution)
    if name in TIMID and _upheld(first, name, trials, caution):
        name = first
    if name == first != fallback and (faults := shortlist.fit(first).faults):
        name, fault = stand_in, {"fault": faults[0].finding}

    if name in trials and "tabular" in trials and _blurs(trials[name], trials["tabular"]):
        name = "tabular"

    notes = []
    if fault and name == fallback != first:
        notes.append(doubt("fallback", first=first, model=name, **fault))
    if "predicted" in (own := fault if name == first else _overpromise(trials.get(name), shown)):
        notes.append(doubt("overpromise", model=name, **own))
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


def _margin(standing: str, name: str, caution: float | None) -> float:
    return MARGIN - (caution or 0) * ((name in TIMID) - (standing in TIMID))


def _unless_beaten(standing: str, trials: dict[str, Trial], caution: float | None) -> str:
    def lead(name: str) -> float:
        """By the estimator that thinks least of it, beyond the margin."""
        margin = _margin(standing, name, caution)
        pairs = zip(trials[standing].estimates, trials[name].estimates, strict=True)
        return min((gap := old - new).value - margin * gap.error for old, new in pairs)

    leads = {name: lead(name) for name in trials if name != standing}
    return max((x for x in leads if leads[x] > 0), key=leads.__getitem__, default=standing)


def _upheld(first: str, timid: str, trials: dict[str, Trial], caution: float | None) -> bool:
    """The forest and the paths both borrow from nearby rows, and so favour a timid policy. LSTD
    does not, so where the log supports it, it must agree."""
    if first not in trials or (old := trials[first].lstd()) is None:
        return False
    new, margin = trials[timid].lstd(), _margin(first, timid, caution)
    return new is not None and (gap := old - new).value <= margin * gap.error


def _blurs(fit: Trial, table: Trial) -> bool:
    """Whether a fit acts no better than the table, and predicts far too little, as when one huge
    cost spreads through its features."""
    miss = -fit.shortfall.value - abs(table.shortfall.value)
    acts_better = fit.value.value < table.value.value
    return fit.predicted is not None and not acts_better and miss > SURE * fit.shortfall.error


def _behind_on_paths(fit: Trial | None, other: Trial | None) -> bool:
    """Only paths show a policy that drifts off the log, so then any sure shortfall counts."""
    if fit is None or other is None or fit.simulated is None or other.simulated is None:
        return False
    return bool((gap := fit.simulated - other.simulated).value > MARGIN * gap.error)


def _overpromise(
    trial: Trial | None, shown: Callable[[float], float], share: float = SHORTFALL
) -> dict[str, Any]:
    """What it predicts and what is supported, if they are too far apart."""
    if trial is None or trial.predicted is None:
        return {}
    shortfall, promised = trial.shortfall, trial.logger - trial.predicted
    if promised <= 0 or shortfall.value - SURE * shortfall.error <= share * promised:
        return {}
    supported = trial.predicted + shortfall.value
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
