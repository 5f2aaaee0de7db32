"""A policy that speaks the log's own language."""

import warnings
from typing import Any

import numpy as np

from fqi_jax._pytree import pytree, static
from fqi_jax.logs import cells
from fqi_jax.logs.encoding import Encoder
from fqi_jax.logs.log import Log, read_as
from fqi_jax.logs.readers import open_table
from fqi_jax.logs.roles import Roles
from fqi_jax.policy import Policy
from fqi_jax.status import FitWarning


@pytree
class TablePolicy:
    """A host-side wrapper of the jittable `policy`.

    `rows` are a file, a data frame, a mapping of columns, a list of mappings, or rows of the
    state columns in order. `allowed` masks the legal `actions`: [A], or [N, A].
    """

    policy: Policy
    encoder: Encoder
    roles: Roles
    labels: list[str] = static()  # of the actions, as the log spells them
    fingerprint: list[int] = static()
    summary: dict[str, Any] = static()  # the fit's settings and counts

    @property
    def actions(self) -> list[Any]:
        """The labels, as numbers or as booleans if all of them are."""
        if {label.lower() for label in self.labels} <= {"true", "false"}:
            return [label.lower() == "true" for label in self.labels]
        for kind in (int, float):
            try:
                if all(str(kind(label)) == label for label in self.labels):
                    return list(map(kind, self.labels))
            except ValueError:
                continue
        return self.labels

    def read(self, source: Any) -> Log:
        """Another log, read as the training log was."""
        return read_as(open_table(source), self.roles, self.encoder.categorical)

    def act(self, rows: Any, allowed: Any = None) -> np.ndarray:
        """The best action's label [N]. A state never seen gets the most logged one."""
        return np.array(self.actions)[self.decide(rows, allowed)[0]]

    def decide(self, rows: Any, allowed: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The best action's position in `actions` [N], and the model's prediction for it [N].

        The prediction is in the log's sign and units, and NaN for a state never seen. It is
        optimistic, as anything read off the training data is: use `evaluate_log` for a value.
        """
        table = open_table(rows, self.roles.state)
        columns = [table.find(name) for name in self.roles.state]
        every = np.ones(len(table.numbers(columns[:1])[0]), bool)
        if table.empty_rows:
            text = f"{table.name}: empty rows get no action, and {table.empty_rows:,} are left out"
            warnings.warn(text, FitWarning, stacklevel=3)
        if not len(every):
            return np.zeros(0, int), np.zeros(0)
        states = cells.states(table, [[(x, every)] for x in columns], self.encoder.categorical)
        action, cost = self.choose(states, allowed)
        if (unseen := np.isnan(cost)).any():
            warnings.warn(
                f"{unseen.sum():,} of {len(cost):,} states, first at "
                f"{table.position(int(unseen.argmax()))}, were never seen with an allowed action: "
                "they get the most logged action, and no value",
                FitWarning,
                stacklevel=3,
            )
        return action, self.roles.sign * cost + 0.0

    def choose(self, states: list[cells.Column], allowed: Any = None) -> tuple[Any, Any]:
        obs, known = self.encoder(states)
        shapes = (len(self.labels),), (len(obs), len(self.labels))
        if allowed is not None and np.shape(allowed) not in shapes:
            wanted = f"{shapes[0]} or {shapes[1]}, in the order of {self.actions}"
            raise ValueError(f"allowed must have shape {wanted}, got {np.shape(allowed)}")
        if allowed is not None and not np.isin(np.asarray(allowed), (0, 1)).all():
            raise ValueError(f"allowed must be a mask: true or false for each of {self.actions}")
        q, best = map(np.asarray, self.policy.decide(obs, allowed=allowed))
        familiar = np.where(True if allowed is None else allowed, self.policy.logged, -1).argmax(-1)
        cost = q[np.arange(len(q)), best].astype(float)
        return np.where(known, best, familiar), np.where(known & np.isfinite(cost), cost, np.nan)
