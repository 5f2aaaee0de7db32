"""Which column of a log is what, how to read it, and what is added to it."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self

from fqi_jax._checks import check_count
from fqi_jax._pytree import pytree, static
from fqi_jax.logs import IDS, LISTS, SECONDS, WEIGHT_KINDS
from fqi_jax.logs.log.thresholds import MAX_HISTORY, MAX_STATE_COLUMNS

STEPS_LEFT = "steps_left"
PERIOD = "the period"
"""A column to adjust for that comes from the calendar, and is in no table."""


@pytree
class Roles:
    """Column names, under the names of the arguments of `read_log`."""

    action: Any = static(default=None)  # a name, or a tuple of several
    state: Sequence[str] = static(default=())
    next_state: Sequence[str] = static(default=())
    categorical: Sequence[str] = static(default=())
    adjust: Sequence[str] = static(default=())
    cost: str | None = static(default=None)
    reward: str | None = static(default=None)
    outcome: str | None = static(default=None)
    spend: str | None = static(default=None)
    episode: str | None = static(default=None)
    step: str | None = static(default=None)
    terminal: str | None = static(default=None)
    truncated: str | None = static(default=None)
    allowed: str | None = static(default=None)
    duration: str | None = static(default=None)
    weight: str | None = static(default=None)
    propensity: str | None = static(default=None)
    cluster: str | None = static(default=None)
    rule: str | None = static(default=None)
    by: str | None = static(default=None)
    time: str | None = static(default=None)
    continues: str | None = static(default=None)

    def __post_init__(self) -> None:
        for name, given in vars(self).items():  # a data frame's columns may be numbered
            several = isinstance(given, Iterable) and not isinstance(given, str)
            listed = tuple(map(str, given if several else () if given is None else [given]))
            if name in LISTS or (name == "action" and len(listed) > 1):
                vars(self)[name] = listed
            elif len(listed) > 1:
                raise ValueError(f"`{name}` takes one column, got {', '.join(listed)}")
            else:
                vars(self)[name] = listed[0] if listed else None

    @classmethod
    def upgraded(cls, fields: dict[str, Any]) -> Any:
        """Formats 1 and 2 had a whole `Schema` under this name."""
        return Schema.of(**fields) if "max_steps" in fields else None

    @property
    def action_columns(self) -> tuple[str, ...]:
        return (self.action,) if isinstance(self.action, str) else self.action

    @property
    def ending(self) -> str | None:
        """The column that says where nothing follows, one way or the other."""
        return self.terminal or self.continues

    @property
    def one_decision_a_row(self) -> bool:
        return not any((self.episode, self.step, self.next_state, self.ending, self.truncated))

    @property
    def columns(self) -> list[str]:
        named = filter(None, vars(self).values())
        return [name for x in named for name in ([x] if isinstance(x, str) else x)]

    @property
    def gain(self) -> str | None:
        """The column to maximise, if there is one."""
        return self.outcome if self.reward is None else self.reward

    @property
    def sign(self) -> int:
        """Turns costs into the log's own units, and back."""
        return 1 if self.gain is None else -1

    @property
    def aim(self) -> str:
        """What values are amounts of."""
        return " net of ".join(name for name in (self.gain, self.cost) if name)


@pytree
class Conventions:
    """What the user has said of the columns' meaning."""

    max_steps: int | None = static(default=None)
    date_format: str | None = static(default=None)
    weight_kind: str | None = static(default=None)
    ids: str | None = static(default=None)
    duration_unit: str | None = static(default=None)
    wait: float | None = static(default=None)

    def __post_init__(self) -> None:
        choices = {"weight_kind": WEIGHT_KINDS, "ids": IDS, "duration_unit": tuple(SECONDS)}
        for name, known in choices.items():
            if (chosen := getattr(self, name)) not in (None, *known):
                raise ValueError(f"`{name}` must be {' or '.join(known)}, got {chosen!r}")


@pytree
class Preparation:
    """What `prepare` adds to the state, and does to the actions."""

    horizon: int | None = static(default=None)
    history: int | None = static(default=None)
    amounts: bool = static(default=False)
    levels: tuple[float, ...] = static(default=())  # that the amounts are binned to, if they are


@pytree
class Schema:
    roles: Roles
    conventions: Conventions
    preparation: Preparation

    @classmethod
    def of(cls, **options: Any) -> Self:
        """From the arguments of `read_log`."""

        def taken(kind: Any) -> Any:
            names = [x.name for x in dataclasses.fields(kind) if x.name in options]
            return kind(**{name: options.pop(name) for name in names})

        settings = taken(Conventions), taken(Preparation)
        return cls(Roles(**options), *settings)

    def replace(self, **changes: Any) -> "Schema":
        options = vars(self.roles) | vars(self.conventions) | vars(self.preparation)
        return Schema.of(**options | changes)

    @property
    def previous(self) -> tuple[str, ...]:
        """The columns that `history` adds."""
        lags = (str(lag + 1) if lag else "" for lag in range(self.preparation.history or 0))
        return tuple(f"previous{lag}_{name}" for lag in lags for name in self.roles.action_columns)

    @property
    def untimed(self) -> tuple[str, ...]:
        """The `inputs`, but for the steps left."""
        return (*self.roles.state, *self.previous)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a policy decides by."""
        return (*self.untimed, STEPS_LEFT) if self.preparation.horizon else self.untimed

    def __post_init__(self) -> None:
        roles, said, added = self.roles, self.conventions, self.preparation
        if roles.action is None or (roles.cost, roles.gain) == (None, None):
            raise ValueError("name the columns: `action`, and `cost`, `reward` or `outcome`")
        vars(added)["levels"] = tuple(map(float, added.levels))
        counts = {"max_steps": said.max_steps, "horizon": added.horizon, "history": added.history}
        for name, count in counts.items():
            if count is not None:
                check_count(f"`{name}`", count)
        result, state = roles.outcome is not None, {*map(str.casefold, roles.state)}
        faults = {
            f"{len(roles.state):,} state columns; the limit is {MAX_STATE_COLUMNS:,}":
                len(roles.state) > MAX_STATE_COLUMNS,
            f"`history` must be from 1 to {MAX_HISTORY}, got {added.history}":
                (added.history or 0) > MAX_HISTORY,
            "`continues` is the opposite of `terminal`: give one of them":
                roles.terminal and roles.continues,
            "`weight_kind` needs `weight`": said.weight_kind and roles.weight is None,
            "`max_steps` needs `episode`": said.max_steps and roles.episode is None,
            f"`horizon` adds the column {STEPS_LEFT}: leave it out of `state`":
                added.horizon and STEPS_LEFT in state,
            f"{roles.cost!r} net of itself is 0: name it as `cost` or as `reward`":
                roles.gain and roles.gain.casefold() == (roles.cost or "").casefold(),
            "`outcome` stands in place of `reward`: give one of them": result and roles.reward,
            "`outcome` needs `episode`, to tell which rows share a result":
                result and roles.episode is None and not roles.one_decision_a_row,
            "`outcome` is the result of a whole episode, so `truncated` and `max_steps` do not "
            "apply: leave it blank in an episode that was cut short":
                result and (roles.truncated or said.max_steps),
            "`amounts` needs an `action` of one column":
                added.amounts and not isinstance(roles.action, str),
            "`history` needs `episode`, as each row is a decision of its own":
                added.history and roles.one_decision_a_row,
        }  # fmt: skip
        if fault := next(filter(faults.get, faults), None):
            raise ValueError(fault)
        if name := next((x for x in self.previous if x.casefold() in state), ""):
            raise ValueError(f"`history` adds the column {name}: leave it out of `state`")
        taken = {"state": self.inputs, "action": roles.action_columns}
        taken |= {role: (getattr(roles, role) or "",) for role in ("reward", "cost", "outcome")}
        for role, names in taken.items():
            for name in roles.adjust:
                if name.casefold() in map(str.casefold, names):
                    raise ValueError(f"{name!r} cannot be in both `adjust` and `{role}`")
