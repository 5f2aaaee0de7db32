"""Costs that are large beside their spread, as differences from an offset.

Subtracting a constant from each cost would change the best policy wherever episodes differ in
length. So it is done only where they do not. Elsewhere every *value* loses a constant, which is
shaping by a constant potential (Ng, Harada and Russell, 1999) and changes no policy.
"""

from typing import Any

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs.log import cells
from fqi_jax.logs.log.log import Log
from fqi_jax.logs.log.thresholds import OFFSET_RATIO
from fqi_jax.logs.log.timeline import steps_taken
from fqi_jax.logs.tables import Labels


@pytree
class Offset:
    """What a centred log's values lack, in costs. It may depend on a column that tells the time."""

    at_start: float = static()
    otherwise: float = static()
    column: int = static(default=0)
    levels: list[Any] = static(default=())
    amounts: list[float] = static(default=())  # for each level

    def __call__(self, states: list[cells.Column]) -> np.ndarray:
        column = states[self.column]
        codes = (
            cells.positions(column, self.levels)
            if self.levels
            else np.full(cells.length(column), -1)
        )
        return np.array([*self.amounts, self.otherwise])[codes]


def centred(log: Log, discount: float) -> tuple[Log, Offset | None]:
    step, cost = steps_taken(log.opens), log.cost
    length = int(step.max()) + 1
    alike = length > 1 and log.duration is None and (log.terminal == (step == length - 1)).all()
    share = np.ones(len(cost)) if alike else 1 - log.discounts(discount)
    size = share @ cost / max(share @ share, 1e-300)  # the constant that explains the costs best
    spread = np.sqrt(((cost - size * share) ** 2).mean())
    if not (np.ptp(cost) and 0 < OFFSET_RATIO * spread < np.abs(cost).mean()):
        return log, None
    log = log.but(cost=cost - size * share)
    if not alike:
        return log, Offset(size, size)
    ahead = size * np.cumsum(discount ** np.arange(length))[::-1]
    for at, column in enumerate(x.take(log.now) for x in log.states):
        codes = cells.levels_of(column)
        first = np.unique(codes, return_index=True)[1]
        if len(first) == length and (step[first][codes] == step).all():
            levels = column.names if isinstance(column, Labels) else column[first].tolist()
            return log, Offset(
                ahead[0], ahead[step].mean(), at, levels, ahead[step[first]].tolist()
            )
    return log, Offset(ahead[0], ahead[step].mean())
