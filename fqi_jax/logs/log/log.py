"""Decisions in time order. N counts them, and M the states that they mention."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fqi_jax._files import printable
from fqi_jax._pytree import replace
from fqi_jax.data import Transitions
from fqi_jax.data.gathered import Gathered
from fqi_jax.logs import WEIGHT_KINDS
from fqi_jax.logs.doubts import Diagnostic, refuse, with_accepted
from fqi_jax.logs.log import amounts, cells
from fqi_jax.logs.log.actions import Stages, allowed_masks, too_many_actions, typed
from fqi_jax.logs.log.calendar import Calendar, checked_span, end_of
from fqi_jax.logs.log.observations import observations, own_numbers
from fqi_jax.logs.log.recurrence import Recurrence, recurrence
from fqi_jax.logs.log.schema import Roles, Schema
from fqi_jax.logs.log.thresholds import ENOUGH_ROWS, HALVINGS, PRIVATE_ROWS
from fqi_jax.logs.tables import Labels

_PER_ROW = (
    *("now", "then", "action", "cost", "terminal", "source_row", "weight", "duration"),
    *("propensity", "cluster", "by", "spend", "amount", "id_hash", "time", "period"),
)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Log:
    """Decisions in time order, episode by episode. Make one with `read_log`."""

    schema: Schema
    states: list[cells.Column]  # each [M], for `schema.inputs`; one constant if there are none
    now: np.ndarray  # [N], into the states
    then: np.ndarray  # [N], the same as `now` where no next state is known
    action: Labels  # [N]
    cost: np.ndarray  # [N]
    terminal: np.ndarray  # [N]
    episode: np.ndarray  # [N], rising from 0
    source_row: np.ndarray  # [N], in the table that it was read from
    left_out: dict[str, int]  # rows, by reason
    diagnostics: tuple[Diagnostic, ...] = ()
    weight: np.ndarray | None = None  # [N]
    duration: np.ndarray | None = None  # [N]
    propensity: np.ndarray | None = None  # [N]
    cluster: np.ndarray | None = None  # [N], numbers of the groups of dependent episodes
    by: Labels | None = None  # [N], the groups to give a gain for; an episode's first row counts
    spend: np.ndarray | None = None  # [N]
    amount: np.ndarray | None = None  # [N], the action as a number, before any binning
    id_hash: np.ndarray | None = None  # [N], of the episode's id
    time: np.ndarray | None = None  # [N], on the `calendar`
    calendar: Calendar | None = None
    period: np.ndarray | None = None  # [N], numbers of clusters that cut across the episodes
    allowed: Labels | None = None  # [M], lists of actions
    rule: Labels | None = None  # [M], the actions of a policy to evaluate
    adjust: Sequence[cells.Column] = ()  # each [M], for `roles.adjust`
    weight_unit: float = 1.0  # what a weight of 1 was in the table
    source: str = ""  # the table's name
    accepted: frozenset[str] = frozenset()  # codes of diagnostics
    with_unfinished: "Log | None" = None  # also the decisions that lack a next state

    def __repr__(self) -> str:
        told = f"Log: {len(self.cost):,} rows in {self.episodes:,} episodes"
        lines = [told, *describe(self.schema, self.action.names)]
        lines += [f"left out {count:,}: {why}" for why, count in self.left_out.items()]
        lines += [f"{x.outcome}: {x.message}" for x in self.diagnostics]
        return "\n  ".join(map(printable, lines))

    @property
    def roles(self) -> Roles:
        return self.schema.roles

    @property
    def names(self) -> tuple[str, ...]:
        """Of the `states`."""
        return self.schema.inputs or ("",)

    @property
    def size(self) -> int:
        return cells.length(self.states[0])

    @property
    def episodes(self) -> int:
        return int(self.episode[-1]) + 1

    @property
    def opens(self) -> np.ndarray:
        """Whether each row [N] is the first of its episode."""
        return np.diff(self.episode, prepend=-1) > 0

    @property
    def row_weight(self) -> np.ndarray:
        return np.ones(len(self.cost)) if self.weight is None else self.weight

    @property
    def counted(self) -> bool:
        """Whether the weights count rows that were observed."""
        return self.schema.conventions.weight_kind == "counts"

    @property
    def copies(self) -> np.ndarray:
        """How many observed rows each one [N] stands for."""
        return self.row_weight.clip(min=1) if self.counted else np.ones(len(self.cost))

    @functools.cached_property
    def units(self) -> np.ndarray:
        """Numbers [N] from 0 for what is independent: clusters, or else episodes."""
        return self.episode if self.cluster is None else cells.levels_of(self.cluster)

    @functools.cached_property
    def recurrence(self) -> Recurrence:
        return recurrence(self.states, self.now, self.action.codes, self.episode, self.copies)

    @property
    def reveals_rows(self) -> bool:
        """Whether a table of its states would be little more than a copy of it."""
        return len(self.cost) >= PRIVATE_ROWS and 2 * self.recurrence.lone > self.recurrence.states

    @property
    def clustered(self) -> bool:
        return self.cluster is not None or self.period is not None

    @property
    def default_discount(self) -> float:
        """A final result is worth no less for a longer course of treatment."""
        return 0.99 if self.roles.outcome is None else 1.0

    def discounts(self, discount: float) -> np.ndarray:
        """What each row [N] multiplies the next state's value by."""
        return discount ** (1.0 if self.duration is None else self.duration) * ~self.terminal

    def masks(self) -> tuple[np.ndarray | None, Stages | None]:
        """The actions [M, A] that each state allows; and the column that tells, if one does."""
        if self.allowed is None:
            return None, None
        masks, said = allowed_masks(self.allowed, self.action.names), self.allowed.mask(bool)
        stages = Stages.find([column.take(self.now) for column in self.states], masks[self.now])
        if stages is not None:
            masks = np.where(said[:, None], masks, stages(self.states)[0])
        return masks, stages

    def codes_of(self, actions: Labels) -> np.ndarray:
        """A policy's `actions`, as positions among the log's; -1 for one never logged."""
        return amounts.binned(actions, self.schema.preparation.levels).among(self.action.names)

    def check_actions(self) -> None:
        """Too many amounts are binned as they are read, in case the fit is told what they are."""
        if self.schema.preparation.levels and not self.schema.preparation.amounts:
            raise ValueError(too_many_actions(self.roles.action_columns))

    def frame(self) -> Any:
        """The states [M], as a pandas data frame. Blanks are missing values."""
        import pandas as pd

        def natural(column: cells.Column) -> Any:
            if isinstance(column, Labels):
                labels = typed(column.names) if all(column.names) else column.names
                return pd.Series([None if x == "" else x for x in labels]).to_numpy()[column.codes]
            whole = (column == np.round(column)).all() and np.abs(column).max() < 2**53
            return column.astype(np.int64) if whole else column

        columns = dict(zip(self.schema.inputs, map(natural, self.states), strict=False))
        return pd.DataFrame(columns, range(self.size))

    def transitions(self, discount: float | None = None) -> Transitions:
        """Rows for `fqi_run` and `dqn_run`. A reward becomes a cost of the other sign.

        Numbers stay as they are, and a category becomes an indicator, in sorted order. A state of
        one column of labels, or of whole numbers from 0, becomes state numbers [N] for a table.
        Actions that are whole numbers from 0 keep them; others count in the order of
        `action.names`. A log with durations needs the `discount` that the fit will have.
        """
        self.check_actions()
        refuse(self.diagnostics)
        if self.duration is not None and not discount:
            raise ValueError("a log with durations needs the `discount` of the fit, above 0")
        log = self.but(action=own_numbers(self.action))
        obs = observations(log.names, log.states)
        data, longest = log.encoded(obs, discount or 1, log.masks()[0], episodes=True)
        if data.decay is None or not discount:
            return data
        if longest > discount:
            raise ValueError("some durations are under 1: count them in a smaller unit")
        return replace(data, decay=data.decay * (longest / discount))

    def encoded(
        self, obs: np.ndarray, discount: float, masks: np.ndarray | None = None,
        episodes: bool = False, gathered: bool = False,
    ) -> tuple[Transitions, float]:  # fmt: skip
        """The rows, if the states are `obs` [M, ...]; and the discount of the shortest of them.

        With `episodes` there is more to compile, so the rows have them only if asked or
        undiscounted. If `gathered`, they copy none of `obs`, for a model that takes tiles.
        """
        decay = here = ahead = None
        if self.duration is not None:
            discounts = self.discounts(discount)
            discount = float(discounts.max())
            decay = discounts / (discount or 1)
        if masks is not None:
            here, ahead = masks[self.now], (masks | ~masks.any(1, keepdims=True))[self.then]
            here[np.arange(len(here)), self.action.codes] = True  # under the rules of its day
        ends = self.now, self.then
        now, then = (np.zeros(len(x), np.int8) if gathered else obs[x] for x in ends)
        data = Transitions.from_arrays(
            now, self.action.codes, self.cost, then, self.terminal, len(self.action.names),
            weight=self.weight, allowed=here, next_allowed=ahead, decay=decay,
            episode=self.episode if episodes or discount == 1 else None,
        )  # fmt: skip
        if gathered:
            shared = {"obs": Gathered(obs, self.now), "next_obs": Gathered(obs, self.then)}
            data = replace(data, **shared, obs_bounds=(obs.min(0), obs.max(0)))
        return data, discount

    def but(self, **changes: Any) -> "Log":
        """A changed copy, which no longer knows of the rows that were left out."""
        changes.setdefault("with_unfinished", None)
        return dataclasses.replace(self, **changes)

    def accepting(self, codes: frozenset[str]) -> "Log":
        """With those doubts taken as harmless."""
        if not (codes := codes | self.accepted):
            return self
        guessed = "clusters" in codes and self.roles.cluster is None
        return self.but(
            accepted=codes, diagnostics=with_accepted(self.diagnostics, codes),
            cluster=None if guessed else self.cluster,
            with_unfinished=self.with_unfinished and self.with_unfinished.accepting(codes),
        )  # fmt: skip

    def fading(self, half_life: float | None) -> "Log":
        """With weights that halve for each `half_life` of a row's age."""
        if half_life is None:
            return self
        half_life = checked_span("half_life", half_life, self.calendar)
        assert self.time is not None
        age = np.abs(end_of(self.time) - self.time) / max(half_life, 1e-300)
        share = 0.5 ** age.clip(max=HALVINGS)
        mass = self.row_weight * share
        weight = mass * mass.sum() / (mass @ share)  # so that they add up to the effective rows
        return self.but(weight=weight)

    def take(self, rows: np.ndarray) -> "Log":
        """The decisions where the mask `rows` is true, with all the states."""
        places = np.flatnonzero(rows)
        kept = {name: x.take(places) for name in _PER_ROW if (x := getattr(self, name)) is not None}
        return self.but(episode=cells.levels_of(self.episode[rows]), **kept)

    def subset(self, rows: np.ndarray) -> "Log":
        """The same, with only the states that they mention."""
        log = self.take(rows)
        kept, place = np.unique(np.append(log.now, log.then), return_inverse=True)
        now, then = place.reshape(2, -1)
        states, adjust = ([x.take(kept) for x in some] for some in (log.states, log.adjust))
        allowed, rule = (None if x is None else x.take(kept) for x in (log.allowed, log.rule))
        return log.but(
            states=states, adjust=adjust, allowed=allowed, rule=rule, now=now, then=then,
            left_out={},
        )  # fmt: skip

    def adjusted(self) -> "Log":
        """With the columns to `adjust` for in the state."""
        if not self.adjust:
            return self
        own = self.schema.untimed
        schema = self.schema.replace(state=(*own, *self.roles.adjust), adjust=(), history=None)
        steps = self.states[-1:] if schema.preparation.horizon else []
        states = [*self.states[: len(own)], *self.adjust, *steps]
        return self.but(schema=schema, states=states, adjust=())

    def of_spend(self) -> "Log":
        """The same decisions, with what they spent as their cost."""
        schema = self.schema.replace(cost=self.roles.spend, reward=None, outcome=None, spend=None)
        return self.but(schema=schema, cost=self.spend, spend=None)

    def summary(self) -> dict[str, Any]:
        counts = {"rows_used": len(self.cost), "rows_left_out": sum(self.left_out.values())}
        told: dict[str, Any] = {"one_decision_a_row": True} if self.roles.one_decision_a_row else {}
        if self.weight is not None:
            told["weight_kind"] = WEIGHT_KINDS[not self.counted]
        if levels := self.schema.preparation.levels:
            told["levels"] = list(levels)
        if self.counted:
            told["rows_counted"] = round(self.copies.sum())
        if self.cluster is not None:
            told["clusters"] = int(self.units.max()) + 1
        if self.period is not None:
            told["periods"] = len(np.unique(self.period))
        if self.calendar is not None:
            told["time"] = self.calendar.column
        return counts | {"left_out": self.left_out, "episodes": self.episodes} | told


def describe(schema: Schema, actions: Sequence[str]) -> list[str]:
    """A few lines for a notebook."""

    def some(names: Sequence[str]) -> str:
        more = f", and {len(names) - 8:,} more" if names[8:] else ""
        return (", ".join(name[:30] for name in names[:8]) or "none") + more

    aim = f"{'maximises' if schema.roles.gain else 'minimises'} {schema.roles.aim}"
    return [f"state: {some(schema.inputs)}", f"actions: {some(actions)}", aim]


def sample_rows(count: int, most: int = ENOUGH_ROWS) -> np.ndarray:
    """The same in every call, so that a result depends on the seed of its fit alone."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
