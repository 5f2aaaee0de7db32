"""Which column of a log is what."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from fqi_jax._checks import check_count
from fqi_jax._pytree import pytree, static
from fqi_jax.logs import LISTS

MAX_STATE_COLUMNS = 1000


@pytree
class Roles:
    """Column names, under the names of the arguments of `read_log`."""

    state: Sequence[str] = static(default=())
    action: str | None = static(default=None)
    cost: str | None = static(default=None)
    reward: str | None = static(default=None)
    next_state: Sequence[str] = static(default=())
    episode: str | None = static(default=None)
    step: str | None = static(default=None)
    terminal: str | None = static(default=None)
    truncated: str | None = static(default=None)
    max_steps: int | None = static(default=None)
    categorical: Sequence[str] = static(default=())

    def __post_init__(self) -> None:
        for name, given in self.as_dict().items():  # a data frame's columns may be numbered
            if name in LISTS:
                several = isinstance(given, Iterable) and not isinstance(given, str)
                listed = given if several else () if given is None else [given]
                vars(self)[name] = tuple(map(str, listed))
            elif name != "max_steps" and given is not None:
                vars(self)[name] = str(given)
        if not self.state or self.action is None or (self.cost is None) == (self.reward is None):
            raise ValueError("name the columns: `state`, `action`, and either `cost` or `reward`")
        if len(self.state) > MAX_STATE_COLUMNS:
            raise ValueError(
                f"{len(self.state):,} state columns; the limit is {MAX_STATE_COLUMNS:,}"
            )
        if self.next_state and len(self.next_state) != len(self.state):
            raise ValueError("`next_state` must name as many columns as `state`, in the same order")
        if self.max_steps is not None:
            check_count("`max_steps`", self.max_steps)
            if self.episode is None:
                raise ValueError("`max_steps` needs `episode`")

    @property
    def sign(self) -> int:
        """Turns costs into the log's own units, and back."""
        return 1 if self.reward is None else -1

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]
