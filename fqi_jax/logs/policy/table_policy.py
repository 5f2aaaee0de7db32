"""The policy that users hold and save."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fqi_jax._files import printable
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.logs.diagnostics.overlap import Training
from fqi_jax.logs.doubts import Accept, Diagnostic, accepted_codes, warn
from fqi_jax.logs.log.actions import by_column, typed, typed_actions
from fqi_jax.logs.log.log import describe
from fqi_jax.logs.nuisance.encoders import StateNumbers
from fqi_jax.logs.policy.advice import Advice, Tally, advise, caveats, gain_names, request_for
from fqi_jax.logs.policy.advisor import Advisor
from fqi_jax.logs.policy.capacity import ration
from fqi_jax.logs.policy.scorers import ModelScorer, Scorer, TableScorer
from fqi_jax.logs.tables import open_table

_MASKLESS = frozenset({"no-allowed-column"})
"""What serves no action needs no column of those that are allowed."""


@pytree
class TablePolicy:
    """It acts on a log's own columns, on the host.

    `rows` are a file, a data frame, a mapping of columns, a list of mappings, or rows of the
    state columns in order. `allowed` is a column, or a mask over the `actions`: [A], or [N, A].
    """

    advisor: Advisor
    summary: dict[str, Any] = static()  # the fit's settings and counts, for display
    training: Training
    diagnostics: tuple[Diagnostic, ...] = ()  # of its log and its fit

    @classmethod
    def upgraded(cls, old: dict[str, Any]) -> Any:
        """Formats 1 and 2 had the advisor's parts as fields, and some settings in the summary."""
        if "advisor" in old:
            return None
        summary, price = old["summary"], old.get("price")
        parts = old["policy"], old["encoder"], float(summary.get("caution", 0))
        is_table = isinstance(old["encoder"], StateNumbers)
        scorer: Scorer = TableScorer(*parts) if is_table else ModelScorer(*parts, old.get("ranges"))
        if price is not None:
            spend = price.spend.advisor.scorer if isinstance(price.spend, cls) else price.spend
            price = replace(price, spend=spend, budget=summary.get("budget"))
        advisor = Advisor(
            old["roles"], old["labels"], summary.get("discount", 1.0), scorer, old.get("stages"),
            old.get("spans", ()), price, old.get("rule"),
        )  # fmt: skip
        return cls(advisor, summary, Training.of(old.get("sketch") or list(old["fingerprint"])))

    def __repr__(self) -> str:
        head = "TablePolicy: {model}, {loss} loss, discount {discount:g}".format(**self.summary)
        lines = [head, *describe(self.advisor.schema, self.advisor.labels)]
        lines[-1] += ", from {rows_used:,} rows in {episodes:,} episodes".format(**self.summary)
        return "\n  ".join([*map(printable, lines), *self.rule_text.splitlines()])

    @property
    def actions(self) -> list[Any]:
        """The labels, as numbers or as booleans if all of them are. Tuples, for several columns."""
        return typed_actions(self.advisor.labels, self.advisor.schema.roles.action)

    @property
    def rule_text(self) -> str:
        """Empty, unless the policy is a rule."""
        rule, names = self.advisor.rule, self.advisor.schema.inputs
        return "\n".join(map(printable, rule.lines(names, self.advisor.labels))) if rule else ""

    def act(
        self, rows: Any, allowed: Any = None, *, explore: float | None = None,
        seed: int | None = None, at_most: Mapping[Any, int] | None = None, accept: Accept = None,
    ) -> Any:  # fmt: skip
        """The best action's label [N], or its labels [N, K] if it spans K columns.

        With `explore`, a pair: actions that are drawn at random with that chance, and the
        propensity of each. `at_most` gives some actions to only so many rows, those that gain most.
        """
        advice = self._advice(
            rows, allowed, explore=explore or 0, seed=seed, accept=accepted_codes(accept)
        )
        action = (
            ration([advice], at_most, self.advisor.labels, explore) if at_most else advice.action
        )
        one_column = isinstance(self.advisor.schema.roles.action, str)
        labels = np.array(self.actions, None if one_column else object)[action]
        return labels if explore is None else (labels, advice.propensity)

    def values(self, rows: Any, allowed: Any = None) -> Any:
        """Each action's prediction, as a pandas data frame. It is NaN if untried or not allowed.

        It is optimistic, as anything read off the training data is: `evaluate_log` gives a value.
        """
        import pandas as pd

        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame(
            self._advice(rows, allowed, accept=_MASKLESS).values, index, pd.Index(self.actions)
        )

    def gains(self, rows: Any, allowed: Any = None) -> Any:
        """A pandas data frame of the logger's `usual_action`, and each action's `gain_LABEL` over
        it with its standard error `se_LABEL`. The policy must have caution."""
        import pandas as pd

        found, advisor = (
            self._advice(rows, allowed, gains=True, accept=_MASKLESS).gains,
            self.advisor,
        )
        assert found is not None
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        parts = by_column(advisor.labels, advisor.schema.roles.action)
        columns = [*(np.array(typed(x))[found.usual] for x in parts), *found.gain.T, *found.error.T]
        return pd.DataFrame(dict(zip(gain_names(advisor), columns, strict=True)), index)

    def caveats(self, rows: Any, allowed: Any = None) -> np.ndarray:
        """For each row, why its action is not the fit's plain choice, as when it lies outside the
        log; or else an empty string."""
        return caveats(self._advice(rows, allowed, accept=_MASKLESS))

    def _advice(self, rows: Any, allowed: Any, **options: Any) -> Advice:
        table = open_table(rows, request_for(self.advisor), self.advisor.schema.inputs)
        advice, tally = advise(self.advisor, table, allowed, **options), Tally()
        tally.add(table, advice.flags)
        warn(tally.diagnostics(), stacklevel=4)
        return advice
