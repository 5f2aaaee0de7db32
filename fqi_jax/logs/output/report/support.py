"""How much of the log shows what the policy would do, and where it shows little."""

import numpy as np

from fqi_jax.logs.estimate.analysis import Analysis
from fqi_jax.logs.estimate.thresholds import MIN_ROWS
from fqi_jax.logs.output.report.short import rule_for
from fqi_jax.logs.output.thresholds import STANDS_OUT, THIN_SHARE

BANDS = {
    "Usually (over 50%)": 0.5,
    "Often (20 to 50%)": 0.2,
    "Sometimes (5 to 20%)": 0.05,
    "Rarely (up to 5%)": 0.0,
    "Never": -1.0,
}
"""Each with the chance that it lies above."""


def overlap(found: Analysis) -> dict[str, float]:
    """The shares of the rows, by how likely past practice was to take the policy's action."""
    log, logger = found.log, found.evidence.behaviour
    action, own = found.target.action[log.now], found.target.chance[log.now]
    chance = logger.chances[logger.group[log.now, None], action] * (action >= 0)
    band = np.digitize(chance, list(BANDS.values()), right=True)
    shares = np.bincount(band.ravel(), (log.row_weight[:, None] * own).ravel(), len(BANDS))
    return dict(zip(BANDS, shares / shares.sum(), strict=True))


def thin_parts(found: Analysis) -> list[tuple[str, float, float]]:
    """Where each one is, how many of its rows took the policy's action, and how many it has."""
    log, copies = found.log, found.log.copies
    matching = found.target.chance_of_logged(log)
    whole, parts = np.average(matching, weights=copies), []
    # A leaf's second answer is the better one where under half as many rows match as usual.
    for leaf in rule_for(log, lambda x: np.outer(matching[x] - whole / 2, [0, 1]), 2).leaves():
        inside = leaf.holds(log.states)[log.now]
        matched, rows = matching[inside] @ copies[inside], copies[inside].sum()
        noise = np.sqrt(max(rows * whole * (1 - whole), 1))
        if matched < min(max(MIN_ROWS, THIN_SHARE * rows), whole * rows - STANDS_OUT * noise):
            parts.append((leaf.where(log.names), matched, rows))
    return parts
