"""What a way of fitting is worth, from one log: each fold judges the fit to the others."""

import dataclasses

from fqi_jax._checks import check_count
from fqi_jax.logs.doubts import Diagnostic, refuse, with_accepted
from fqi_jax.logs.estimate import obstacles
from fqi_jax.logs.estimate.analysis import about_episodes, drift, without_outcomes
from fqi_jax.logs.estimate.comparison import combined, compare
from fqi_jax.logs.estimate.evidence import Evidence
from fqi_jax.logs.estimate.target import asking, target_of
from fqi_jax.logs.estimate.verdict import Intervals, Judgement, judge
from fqi_jax.logs.fit import FitConfig
from fqi_jax.logs.log import Log
from fqi_jax.logs.log.offset import centred
from fqi_jax.logs.log.prepare import with_horizon
from fqi_jax.logs.nuisance.blas import blas_threads_for
from fqi_jax.logs.nuisance.regression import splits
from fqi_jax.logs.search.fitting import fit_advisor
from fqi_jax.logs.search.trials import divisible


def cross_fitted(
    log: Log, config: FitConfig, count: int, resamples: int | None, progress: bool
) -> tuple[Judgement, list[Diagnostic]]:
    check_count("folds", count, 2)
    refuse(with_accepted([*log.diagnostics, *without_outcomes(log)], log.accepted))
    whole, (log, offset) = log, centred(log, config.discount)
    log, steps = divisible(log, config.discount)
    log = log.but(accepted=log.accepted | {"outcomes"})  # a fold may have none of a rare outcome
    pairs = splits(log, count, config.seed)
    if len(pairs) < count and (log.time is None or not pairs[0][0].any()):
        what = "episodes" if log.cluster is None else "clusters"
        raise ValueError(f"{count} folds need as many {what}, but the log has {len(pairs)}")
    parts, spent, notes = [], [], dict[str, Diagnostic]()
    for train, held in pairs:
        advisor, _, found = fit_advisor(log.subset(train), config.but(padded=True))
        # Whether a fit keeps its promise is what the folds are about to show.
        known = {"fallback", "overpromise", "outcomes", *(x.code for x in log.diagnostics)}
        notes = {x.code: x for x in found if x.code not in known} | notes
        own = log.subset(held)
        with blas_threads_for(len(own.cost)):
            evidence = Evidence(
                with_horizon(own, steps), config.discount, config.seed, resamples, progress
            )
            ask = asking(advisor, own, target := target_of(advisor, own))
            parts.append(compare(evidence, target, ask)[0])
            if log.spend is not None:
                spent.append(compare(evidence.of_spend(), target, ask)[0])
    every = combined(parts)
    # Each fold trains the others' policies, which can double the variance.
    read = Intervals(log.roles.sign, every.units, log.clustered, every.bounds, inflation=2)
    read = dataclasses.replace(read, offset=offset.at_start if offset else 0, calendar=log.calendar)
    found = [
        *log.diagnostics,
        *notes.values(),
        *about_episodes(whole, every.units),
        *drift(read, every),
    ]
    found = list(with_accepted(found, whole.accepted))
    given = obstacles.of_log(log, every.policy, found)
    judgement = judge(read, every, given, combined(spent) if spent else None, config.budget)
    return judgement, found
