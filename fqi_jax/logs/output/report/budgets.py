"""What other budgets would gain: the same fit at other prices, each judged by the log."""

import functools
from typing import Any

import numpy as np

from fqi_jax.logs.estimate.analysis import Analysis
from fqi_jax.logs.estimate.target import TargetPolicy, columns_for
from fqi_jax.logs.output.plot import Line, plot
from fqi_jax.logs.output.report.short import judged, spend_of
from fqi_jax.logs.output.thresholds import BUDGETS
from fqi_jax.logs.policy import Advisor
from fqi_jax.logs.policy.price import Offers
from fqi_jax.logs.search.budget import lowest_price
from fqi_jax.logs.tables import Labels


def gain_by_budget(policy: Any, found: Analysis) -> dict[str, Any] | None:
    x, log = found.judgement, found.log
    if not (isinstance(policy, Advisor) and policy.price and x.spending) or x.improvement.obstacle:
        return None
    offers = policy.offers(states := columns_for(policy, log), policy.masks_in(log, states))
    own = x.spending.interval.value, "own", x.improvement.interval, "this policy"
    lines = {_key(found.target, found): own}
    for rate in _rates(offers):
        target = TargetPolicy.certain(log.codes_of(Labels(offers.best(rate), policy.labels)))
        if (key := _key(target, found)) in lines or (value := judged(found, target)) is None:
            continue
        if spend := spend_of(found, target):
            gain = found.intervals.improvement(found.comparison._replace(policy=value))
            lines[key] = spend.value, "other", gain.interval, "" if rate else "no limit"
    size = max(abs(spend) for spend, *_ in lines.values()) or 1
    digits = max(0, 2 - int(np.floor(np.log10(size))))
    drawn = [
        Line(f"Spending {round(spend, digits) + 0.0:,.{digits}f}", kind, gain, note)
        for spend, kind, gain, note in sorted(lines.values())
    ]
    return plot(drawn, 0, x.logged.value)


def _key(target: TargetPolicy, found: Analysis) -> bytes:
    return target.likeliest[found.log.now].astype(np.int32).tobytes()


def _rates(offers: Offers) -> list[float]:
    """Those at which the predicted spend is evenly spaced, from its most to its least."""
    typical = offers.typical_rate

    @functools.cache
    def predicted(rate: float) -> float:
        return float(np.take_along_axis(offers.spends, offers.best(rate)[:, None], 1).mean())

    least = lowest_price(predicted, -np.inf, typical)[1]
    return [
        lowest_price(predicted, x, typical)[0] for x in np.linspace(predicted(0), least, BUDGETS)
    ]
