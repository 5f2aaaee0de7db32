"""All that decides: a scorer, and perhaps a price and a rule, on a log's own columns."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs.log import Column, Log, Schema, cells
from fqi_jax.logs.log.actions import Stages, allowed_masks
from fqi_jax.logs.log.offset import Offset
from fqi_jax.logs.policy.price import Offers, Price
from fqi_jax.logs.policy.rule import Rule
from fqi_jax.logs.policy.scorers import Scored, Scorer, TableScorer, usual_action
from fqi_jax.logs.policy.thresholds import OUTSIDE


class Flag(NamedTuple):
    """States of which there is something to be said."""

    code: str  # of the diagnostic
    figures: dict[str, Any]
    rows: np.ndarray  # [N], a mask


@pytree
class Advisor:
    schema: Schema
    labels: list[str] = static()  # of the actions, as the log spells them
    discount: float = static()
    scorer: Scorer
    stages: Stages | None = None
    spans: Sequence[tuple[float, float] | None] = static(default=())  # about the logged numbers'
    price: Price | None = None
    rule: Rule | None = None  # it acts, and the rest only gives values
    offset: Offset | None = None  # that its costs lack
    margins: Sequence[tuple[float, float] | None] = static(default=())  # below and above `spans`

    @property
    def kinds(self) -> dict[str, bool]:
        """Whether each column that it reads holds labels."""
        return dict(zip(self.schema.inputs, self.scorer.encoder.categorical, strict=False))

    def __call__(self, states: list[Column], masks: np.ndarray) -> Scored:
        if self.price is None:
            scored = self.scorer(states, masks)
        else:
            offers = self.offers(states, masks)
            scored = Scored(offers.costs, offers.best(self.price.rate), offers.known)
        best = scored.best if self.rule is None else self.rule(states, masks)
        if len(far := np.flatnonzero(np.any([x.rows for x in self._outside(states)], 0))):
            some, best = Scored(*(x[far] for x in scored)), best.copy()
            best[far] = usual_action(self.scorer, [x.take(far) for x in states], some)
        return scored._replace(best=best)

    def offers(self, states: list[Column], masks: np.ndarray) -> Offers:
        assert self.price is not None
        return Offers(self.scorer, self.price, states, masks)

    def masks_in(self, log: Log, states: list[Column]) -> np.ndarray:
        """Which of its actions [M, A] the log's `states` allow."""
        masks = np.ones((log.size, len(self.labels)), bool)
        if self.stages is not None:
            masks = self.stages(states)[0]
        if log.allowed is not None:
            said = allowed_masks(log.allowed, self.labels)
            masks = np.where((log.allowed.mask(bool) & said.any(1))[:, None], said, masks)
        return masks

    def unfamiliar(self, states: list[Column], scored: Scored | None = None) -> list[Flag]:
        """The states that are unlike the log's. Without their `scored` actions, any is allowed."""
        if scored is None and isinstance(self.scorer, TableScorer):
            scored = self.scorer(states, np.ones((cells.length(states[0]), len(self.labels)), bool))
        known = self.scorer.encoder(states)[1] if scored is None else scored.known
        valued = np.ones_like(known) if scored is None else scored.valued
        return [flag for flag in self._flags(states, valued, known) if flag.rows.any()]

    def _flags(self, states: list[Column], valued: np.ndarray, known: np.ndarray) -> Iterator[Flag]:
        yield Flag("unseen-state", {"source": "rule's" if self.rule else "most logged"}, ~valued)
        yield Flag("unseen-label", {}, valued & ~known)
        yield from self._outside(states)

    def _outside(self, states: list[Column]) -> Iterator[Flag]:
        for at, (low, high) in self.reach().items():
            column, span = (
                np.asarray(states[at]),
                dict(zip(("low", "high"), self.spans[at] or (), strict=True)),
            )
            yield Flag(
                "far-state",
                {"column": self.schema.inputs[at]} | span,
                (column < low) | (column > high),
            )

    def reach(self) -> dict[int, tuple[float, float]]:
        """For each column of numbers, those that it advises on. Others get the usual action."""
        found = {}
        for at, (span, margins) in enumerate(zip_longest(self.spans, self.margins)):
            if span and (width := span[1] - span[0]) > 0:
                below, above = np.clip(margins or (0, 0), OUTSIDE * width, width).tolist()
                found[at] = span[0] - below, span[1] + above
        return found
