"""A small decision tree on a log's own columns, which acts and prints."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fqi_jax._pytree import pytree, replace, static
from fqi_jax.logs.log import cells
from fqi_jax.logs.tables import Labels


@pytree
class Question:
    """Whether a column has one of some `labels`; or else whether it is at most `cut`."""

    column: int = static()
    labels: tuple[str, ...] = static(default=())
    cut: float | None = static(default=None)  # None asks only whether it is blank
    blank: bool | None = static(default=None)  # a blank's answer; None if the log had none: no
    others: tuple[str, ...] = static(default=())  # the log's other labels, if all may be named

    def __call__(self, states: Sequence[cells.Column]) -> np.ndarray:
        column = states[self.column]
        if isinstance(column, Labels):
            return column.among(self.labels) >= 0
        below = self.cut is not None and column.astype(float) <= self.cut
        return np.where(np.isnan(column), bool(self.blank), below)

    def settles(self, said: bool, other: "Question", answer: bool) -> bool:
        """Whether to have `said` so to this question is to give that `answer` to the `other`."""
        if self.column != other.column:
            return False
        if self.labels:
            return said and all((label in other.labels) == answer for label in self.labels)
        if self.cut is None or other.cut is None or said != answer:
            return False
        return (self.cut <= other.cut) == said and (self.blank != said or other.blank == said)

    def words(self, names: Sequence[str], answer: bool = True) -> str:
        name = names[self.column]
        if self.cut is None:
            if not answer and 0 < len(self.others) <= len(self.labels):
                return replace(self, labels=self.others).words(names)
            labels = [label or "blank" for label in self.labels or [""]]
            if answer:
                return f"{name} is {' or '.join(labels)}"
            return f"{name} is {'neither' if labels[1:] else 'not'} {' nor '.join(labels)}"
        bound = f"{'at most' if answer else 'over'} {self.cut:.15g}"
        return f"{name} is {bound}" + (" (or blank)" if self.blank is answer else "")


class Leaf(NamedTuple):
    path: list[tuple[Question, bool]]
    rule: "Rule"

    def where(self, names: Sequence[str]) -> str:
        """The conditions, less those that a later one makes needless. Those on one column's labels
        become one."""
        said = dict[Any, tuple[Question, bool]]()
        for at, (question, answer) in enumerate(self.path):
            if question.others and question.column in said:
                earlier, was = said[question.column]
                left = earlier.labels if was else earlier.others
                left = tuple(x for x in left if (x in question.labels) == answer)
                gone = tuple(x for x in (*question.labels, *question.others) if x not in left)
                said[question.column] = replace(question, labels=gone, others=left), False
            elif question.others:
                said[question.column] = question, answer
            elif not any(x.settles(y, question, answer) for x, y in self.path[at + 1 :]):
                said[question.column, at] = question, answer
        return " and ".join(question.words(names, answer) for question, answer in said.values())

    def holds(self, states: Sequence[cells.Column]) -> np.ndarray:
        """In which of the `states` [N]."""
        found = np.ones(cells.length(states[0]), bool)
        for question, answer in self.path:
            found &= question(states) == answer
        return found


@pytree
class Rule:
    """A leaf takes the first of its `actions` that is allowed. Any other node asks a question."""

    actions: tuple[int, ...] = static(default=())
    named: int = static(default=1)  # how many of them the log had need of
    question: Question | None = None
    yes: Any = None
    no: Any = None

    def __call__(self, states: Sequence[cells.Column], masks: np.ndarray) -> np.ndarray:
        """The action [N] in each state."""
        action = np.zeros(len(masks), int)
        for leaf in self.leaves():
            rows, order = leaf.holds(states), np.array(leaf.rule.actions)
            action[rows] = order[masks[rows][:, order].argmax(1)]
        return action

    def leaves(self) -> Iterator[Leaf]:
        if self.question is None:
            yield Leaf([], self)
            return
        for answer, branch in ((True, self.yes), (False, self.no)):
            for path, rule in branch.leaves():
                yield Leaf([(self.question, answer), *path], rule)

    def advice(self, labels: Sequence[str]) -> str:
        """A leaf's, in words."""
        first, *others = (labels[action] for action in self.actions[: self.named])
        return f"{first} (where that is not allowed: {', then '.join(others)})" if others else first

    def lines(self, names: Sequence[str], labels: Sequence[str]) -> list[str]:
        if self.question is None:
            return [f"always {self.advice(labels)}"]
        lines = []
        for head, branch in ((f"if {self.question.words(names)}:", self.yes), ("else:", self.no)):
            if branch.question is None:
                lines.append(f"{head} {branch.advice(labels)}")
            else:
                lines += [head, *(f"  {line}" for line in branch.lines(names, labels))]
        return lines
