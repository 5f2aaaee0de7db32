"""From a table's rows to each one's action, and what is to be said of them."""

import collections
from typing import Any, NamedTuple

import numpy as np

from fqi_jax._checks import Checks
from fqi_jax.logs.doubts import Diagnostic, distinct, doubt, refuse, with_accepted
from fqi_jax.logs.log import cells
from fqi_jax.logs.log.actions import allowed_masks
from fqi_jax.logs.log.schema import STEPS_LEFT
from fqi_jax.logs.messages import CAVEATS
from fqi_jax.logs.policy.advisor import Advisor, Flag
from fqi_jax.logs.policy.past import DONE, Past, past_for
from fqi_jax.logs.policy.scorers import Scored, TableScorer
from fqi_jax.logs.tables import Request, Table

NO_CAUTION = (
    "this policy has no caution, so it knows no usual action and always takes the best value. For "
    "gains with standard errors, fit the default model with `caution` above 0"
)


class Gains(NamedTuple):
    """What a cautious policy weighs: in the log's units, and NaN where the action has no value."""

    usual: np.ndarray  # [N], positions in the labels
    gain: np.ndarray  # [N, A], more reward or less cost
    error: np.ndarray  # [N, A]


class Advice(NamedTuple):
    action: np.ndarray  # [N], positions in the labels
    values: np.ndarray  # [N, A], in the log's sign and units; NaN where there is none
    propensity: np.ndarray  # [N], the chance that `action` had of being drawn
    allowed: np.ndarray  # [N, A]
    priced: np.ndarray  # [N, A], the costs to ration by
    done: np.ndarray  # [N], whether the row is only there to tell its episode's past
    gains: Gains | None  # if asked for
    flags: list[Flag]

    @classmethod
    def of_no_rows(cls, actions: int, gains: bool) -> "Advice":
        action, values = np.zeros(0, int), np.zeros((0, actions))
        weighed = Gains(action, values, values) if gains else None
        return cls(action, values, np.zeros(0), values > 0, values, action > 0, weighed, [])


def request_for(advisor: Advisor, **reading: Any) -> Request:
    """A row of blanks is a state, if the log had blanks in every column."""
    schema, roles = advisor.schema, advisor.schema.roles
    past = (
        [roles.episode, *roles.action_columns]
        if schema.inputs != roles.state and roles.episode
        else []
    )
    numeric = [name for name, is_text in advisor.kinds.items() if not is_text]
    blank_rows = bool(schema.inputs) and all(advisor.scorer.encoder.takes_blanks)
    return Request([*schema.inputs, *past], numeric, blank_rows, **reading)


def advise(
    advisor: Advisor, table: Table, allowed: Any = None, *, explore: float = 0, seed: Any = None,
    gains: bool = False, past: Past | None = None, accept: frozenset[str] = frozenset(),
) -> Advice:  # fmt: skip
    """`allowed` is a mask or a column's name. `past` has columns that the `table` lacks."""
    Checks().number("`explore`", explore, 0, 1)
    if gains and not advisor.scorer.caution:
        raise ValueError(NO_CAUTION)
    if not len(table):
        return Advice.of_no_rows(len(advisor.labels), gains)
    past = past_for(table, advisor.schema) if past is None else past
    states = states_of(advisor, table, past)
    masks = _masks(advisor, table, states, allowed)
    table.diagnostics[:] = with_accepted(table.diagnostics, accept)
    refuse(x for x in table.diagnostics if x.code == "no-allowed-column")
    costs, action, _ = scored = advisor(states, masks)
    flags, propensity = advisor.unfamiliar(states, scored), np.ones(len(table))
    each = np.arange(len(table))
    if (untried := scored.valued & np.isinf(costs[each, action])).any():
        flags.append(Flag("untried-action", {}, untried))
    if explore:
        rng = np.random.default_rng(seed)
        open_to = np.where(scored.valued[:, None], np.isfinite(costs), masks)
        drawn = np.where(open_to, rng.random(masks.shape), -1).argmax(1)
        action = np.where(rng.random(len(table)) < explore, drawn, action)
        propensity = explore * open_to[each, action] / open_to.sum(1)
        propensity += (1 - explore) * (action == scored.best)
    costs = np.where(np.isfinite(costs), costs, np.nan)
    priced = costs if advisor.price is None else advisor.price.instead_of(action, costs, states)
    weighed = _gains(advisor, states, scored) if gains else None
    values = costs if advisor.offset is None else costs + advisor.offset(states)[:, None]
    values, done = (
        advisor.schema.roles.sign * values + 0.0,
        np.asarray(past.get(DONE, each < 0), bool),
    )
    return Advice(action, values, propensity, masks, priced, done, weighed, flags)


def needs_caveats(
    advisor: Advisor, table: Table, allowed: Any, past: Past, accept: frozenset[str]
) -> bool:
    """Only a table or a rule has to be consulted: other models can tell from the states."""
    if advisor.rule or isinstance(advisor.scorer, TableScorer):
        return bool(advise(advisor, table, allowed, past=past, accept=accept).flags)
    return bool(len(table) and advisor.unfamiliar(states_of(advisor, table, past)))


def states_of(advisor: Advisor, table: Table, past: Past | None = None) -> list[cells.Column]:
    """By default the past comes from the table's own rows."""
    schema, every, kinds = advisor.schema, np.ones(len(table), bool), advisor.kinds
    past = past_for(table, schema) if past is None else past
    if (horizon := schema.preparation.horizon) and STEPS_LEFT not in past:
        rule = f"is not a whole number from 1 to {horizon}, the horizon"
        table.require(STEPS_LEFT, ~np.isin(table.numbers(STEPS_LEFT), np.arange(horizon) + 1), rule)
    names = [name for name in kinds if name not in past]
    read = cells.states(table, [[(x, every)] for x in names], [kinds[x] for x in names])
    columns = past | dict(zip(names, read, strict=True))
    return [columns[name] for name in kinds] or cells.no_state(len(table))


def _masks(advisor: Advisor, table: Table, states: list[cells.Column], allowed: Any) -> np.ndarray:
    """By default from the column that the fit used."""
    shape = len(table), len(advisor.labels)
    if not isinstance(allowed, str | None):
        return _checked(allowed, shape, advisor.labels)
    masks, sure = np.ones(shape, bool), np.zeros(len(table), bool)
    if not (column := allowed or advisor.schema.roles.allowed):
        return masks
    if advisor.stages is not None:
        masks, sure = advisor.stages(states)
    if allowed or table.has(column):
        lists = table.labels(column)
        masks = np.where(lists.mask(bool)[:, None], allowed_masks(lists, advisor.labels), masks)
        table.require(column, masks.sum(1) == 0, "allows none of the actions that were logged")
    elif not sure.all():
        table.diagnostics.append(doubt("no-allowed-column", table.name, column=column))
    return masks


def _checked(allowed: Any, shape: tuple[int, int], labels: list[str]) -> np.ndarray:
    if np.shape(allowed) not in (shape[1:], shape):
        wanted = f"{shape[1:]} or {shape}, in the order of {labels}"
        raise ValueError(f"allowed must have shape {wanted}, got {np.shape(allowed)}")
    if not np.isin(np.asarray(allowed), (0, 1)).all():
        raise ValueError(f"allowed must be a mask: true or false for each of {labels}")
    masks = np.broadcast_to(np.asarray(allowed, bool), shape)
    Checks().require("allowed", masks, masks.any(1), "leave an allowed action")
    return masks


def _gains(advisor: Advisor, states: list[cells.Column], scored: Scored) -> Gains:
    valued = np.isfinite(scored.costs)
    usual, error = advisor.scorer.gap_errors(states, valued)
    usual = np.where(scored.valued, usual, scored.best)  # with no value, the most logged action
    costs = np.where(valued, scored.costs, np.nan)
    gain = np.take_along_axis(costs, usual[:, None], 1) - costs
    return Gains(usual, gain, np.where(valued, error, np.nan).astype(float))


def caveats(advice: Advice) -> np.ndarray:
    """For each row [N], why its action is not the plain choice of the fit; or nothing."""
    found = np.full(len(advice.action), "", object)
    for code, figures, rows in advice.flags:
        found[rows] = CAVEATS[code].format(**figures)
    return found


def action_names(advisor: Advisor, kind: str) -> list[str]:
    """Of the output's columns for an action, such as the `best` one."""
    action = advisor.schema.roles.action
    return [f"{kind}_{name}" for name in (["action"] if isinstance(action, str) else action)]


def gain_names(advisor: Advisor) -> list[str]:
    gaps = [f"{kind}_{label}" for kind in ("gain", "se") for label in advisor.labels]
    return action_names(advisor, "usual") + gaps


class Tally:
    """Diagnostics, counted over all the batches of an input."""

    def __init__(self, names_files: bool = False) -> None:
        self.names_files, self.rows, self.others = names_files, 0, list[Diagnostic]()
        self.empty, self.counts = collections.Counter[str](), collections.Counter[Any]()
        self.first: dict[Any, str] = {}

    def add(self, table: Table, flags: list[Flag]) -> None:
        self.rows += len(table)
        self.others = list(distinct(self.others + table.diagnostics))
        self.empty.update({part.name: part.empty_rows for part in table.parts})
        for code, figures, rows in flags:
            place = table.position(int(rows.argmax()))
            key = code, tuple(figures.items())
            self.first.setdefault(key, f"{place} of {table.name}" if self.names_files else place)
            self.counts[key] += int(rows.sum())

    def diagnostics(self) -> list[Diagnostic]:
        empty = [doubt("empty-rows", name, count=count) for name, count in (+self.empty).items()]
        return self.others + empty + [
            doubt(key[0], self.first[key], count=count, rows=self.rows, **dict(key[1]))
            for key, count in self.counts.items()
        ]  # fmt: skip
