"""The small tree with the least total of each row's score for its action (Athey and Wager, 2021).

A greedy split often gains nothing until the next one. So the best tree of depth 2 is found exactly,
from sums over pairs of binned columns, and a deeper one tries the roots that are best by that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from fqi_jax.logs.log import Column
from fqi_jax.logs.policy.rule import Question, Rule
from fqi_jax.logs.search import thresholds as t
from fqi_jax.logs.tables import Labels


class Axis(NamedTuple):
    """The rows in order: question k is answered yes in those with a `place` of at most k."""

    place: np.ndarray  # [N]
    questions: list[Question]


def best_rule(
    states: list[Column], scores: np.ndarray, weight: np.ndarray, masks: np.ndarray, depth: int,
    noisy: bool = True, named: list[list[str]] | None = None,
) -> Rule:  # fmt: skip
    """`scores` [N, A] are costs. Where the `masks` bar an action, the others' mean stands for it.
    If the scores are `noisy`, a split must gain more than their noise would. `named` has each
    column's labels that may be asked for, if not all may."""
    mean = (scores * masks).sum(1, keepdims=True) / masks.sum(1, keepdims=True).clip(1)
    gaps = np.where(masks, scores - mean, 0) * weight[:, None]
    search, rows = _Search(list(_axes(states, gaps, weight, named)), gaps), np.arange(len(weight))

    def pruned(tree: Rule, rows: np.ndarray) -> tuple[Rule, np.ndarray]:
        """With its leaves' actions; and each row's gap under it."""
        leaf, own = _ranked(gaps[rows], masks[rows])
        if (question := tree.question) is None:
            return leaf, own
        yes, split = question(states)[rows], np.zeros(len(rows))
        first, split[yes] = pruned(tree.yes, rows[yes])
        second, split[~yes] = pruned(tree.no, rows[~yes])
        noise = np.sqrt(((own - split) ** 2 / weight[rows].clip(1)).sum()) if noisy else 0
        if (own - split).sum() <= max(t.STANDARD_ERRORS * noise, search.rounding):
            return leaf, own
        # Of two cuts of one axis, this one is idle if the same advice lies on both of its sides.
        along = next(x.questions for x in search.axes if any(y is question for y in x.questions))
        if first.question in along and _same_advice(first.no, second):
            return first, split
        if second.question in along and _same_advice(second.yes, first):
            return second, split
        return Rule((), 1, question, first, second), split

    return pruned(search.tree(rows, depth, t.ROOTS)[1], rows)[0]


class _Search:
    def __init__(self, axes: list[Axis], gaps: np.ndarray) -> None:
        self.gaps = gaps
        self.columns = np.column_stack([gaps, np.ones(len(gaps))])  # the last counts rows
        self.least = max(t.LEAF_SHARE * len(gaps), min(t.LEAF_ROWS, len(gaps) // 20), 1)
        self.rounding = 1e-9 * np.abs(gaps).sum()
        self.axes = sorted(axes, key=self._promise, reverse=True)[: t.AXES]

    def _promise(self, axis: Axis) -> float:
        """How much of the scores' variance the axis explains."""
        sums = _sums(axis.place, len(axis.questions) + 1, self.columns)
        chance = (sums[:, -1] > 0).sum() * (self.gaps**2).sum(1).mean()
        return float(((sums[:, :-1] ** 2).sum(1) / sums[:, -1].clip(1)).sum() - chance)

    def tree(self, rows: np.ndarray, depth: int, roots: int) -> tuple[float, Rule]:
        """The least total, and its questions."""
        best = self.gaps[rows].sum(0).min(), Rule()
        if not depth or len(rows) < 2 * self.least:
            return best
        ranked = sorted(self._roots(rows, look_ahead=depth > 1))
        for total, axis, cut in ranked[: roots if depth > 2 else 1]:
            if np.isfinite(total):
                yes = self.axes[axis].place[rows] <= cut
                (left, first), (right, second) = (
                    self.tree(rows[x], depth - 1, 1) for x in (yes, ~yes)
                )
                if left + right < best[0] - self.rounding:
                    best = left + right, Rule((), 1, self.axes[axis].questions[cut], first, second)
        return best

    def _roots(self, rows: np.ndarray, look_ahead: bool) -> Iterator[tuple[float, int, int]]:
        """For each axis, the total of its best cut: with a leaf on each side, or the best split."""
        columns, places = self.columns[rows], [x.place[rows] for x in self.axes]
        sizes = [len(x.questions) + 1 for x in self.axes]
        sides = []
        for place, size in zip(places, sizes, strict=True):
            below = _sums(place, size, columns).cumsum(0)
            sides.append(np.stack([self._leaf(below[:-1]), self._leaf(below[-1] - below[:-1])]))
        plain = [x.sum(0) for x in sides]
        for i in range(len(places) if look_ahead else 0):
            for j in range(i + 1):
                cell = places[i] * sizes[j] + places[j]
                below = _sums(cell, sizes[i] * sizes[j], columns).reshape(sizes[i], sizes[j], -1)
                below = below.cumsum(0).cumsum(1)
                both, first, second = below[:-1, :-1], below[:-1, -1:], below[-1:, :-1]
                parts = both, first - both, second - both, below[-1, -1] - first - second + both
                a, b, c, d = map(self._leaf, parts)
                sides[i] = np.minimum(sides[i], [(a + b).min(1), (c + d).min(1)])
                sides[j] = np.minimum(sides[j], [(a + c).min(0), (b + d).min(0)])
        for axis, (side, alone) in enumerate(zip(sides, plain, strict=True)):
            # Of equal trees, that whose first split does most needs the fewest others.
            totals = side.sum(0) + 1e-6 * alone
            yield float(totals.min()), axis, int(totals.argmin())

    def _leaf(self, sums: np.ndarray) -> np.ndarray:
        return np.where(sums[..., -1] >= self.least, sums[..., :-1].min(-1), np.inf)


def _same_advice(one: Rule, other: Rule) -> bool:
    leaves = one.question is None and other.question is None
    return leaves and one.actions[: one.named] == other.actions[: other.named]


def _ranked(gaps: np.ndarray, masks: np.ndarray) -> tuple[Rule, np.ndarray]:
    """A leaf: each action is the best for the rows that allow none before it."""
    order, left, own = list[int](), masks.any(1), np.zeros(len(gaps))
    while left.any():
        action = int(np.where(masks[left].any(0), gaps[left].sum(0), np.inf).argmin())
        own[left], left = gaps[left, action], left & ~masks[:, action]
        order.append(action)
    others = [x for x in np.argsort(gaps.sum(0), stable=True).tolist() if x not in order]
    return Rule((*order, *others), len(order) or 1), own


def _sums(group: np.ndarray, groups: int, columns: np.ndarray) -> np.ndarray:
    rows = len(group)
    return csc_array((np.ones(rows), group, np.arange(rows + 1)), (groups, rows)) @ columns


def _axes(
    states: list[Column], gaps: np.ndarray, weight: np.ndarray, named: list[list[str]] | None
) -> Iterator[Axis]:
    for at, column in enumerate(states):
        if isinstance(column, Labels):
            yield from _of_labels(
                at, column, gaps, weight, column.names if named is None else named[at]
            )
            continue
        blank = np.isnan(column)
        given = np.sort(column[~blank]).astype(float)
        ends = np.unique(given)
        if len(ends) > t.BINS:
            ends = np.unique(given[np.arange(1, t.BINS + 1) * len(given) // t.BINS - 1])
        following = given[np.searchsorted(given, ends[:-1], "right")]
        cuts = list(map(between, ends[:-1], following))
        place = np.searchsorted(cuts, column)
        if blank.any():
            first = [Question(at, blank=True), *(Question(at, (), x, True) for x in cuts)]
            yield Axis(np.where(blank, 0, place + 1), first)
        if cuts:
            yield Axis(place, [Question(at, (), x, False if blank.any() else None) for x in cuts])


def _of_labels(
    at: int, column: Labels, gaps: np.ndarray, weight: np.ndarray, named: list[str]
) -> Iterator[Axis]:
    """The common labels in the order of how well an action does, for the actions that differ most.
    With two actions, the best split is along that order (Breiman and others, 1984)."""
    sums = _sums(column.codes, len(column.names), np.column_stack([gaps, weight]))
    common = np.argsort(-sums[:, -1], stable=True)
    if not len(common := common[np.isin(column.names, named)[common]][: t.LABELS]):
        return
    means, seen = sums[common, :-1] / sums[common, -1:].clip(1e-300), set()
    for action in np.argsort(-(sums[common, -1] @ (means - means.mean(0)) ** 2))[:4]:
        order = common[np.argsort(means[:, action], stable=True)].tolist()
        if len(column.names) > 1 and tuple(order) not in seen:
            seen |= {tuple(order), tuple(order[::-1])}
            place = np.full(len(column.names), len(order))
            place[order] = np.arange(len(order))
            questions = []
            for k in range(1, place.max() + 1):
                sides = order[:k], order[k:] if len(order) == len(column.names) else []
                yes, no = (tuple(column.names[x] for x in sorted(side)) for side in sides)
                questions.append(Question(at, yes, others=no))
            yield Axis(place[column.codes], questions)


def between(last: float, following: float) -> float:
    """The shortest number that is at least `last` and under `following`."""
    shorter = (
        float(f"{x:.{digits}g}")
        for digits in range(1, 16)
        for x in (last / 2 + following / 2, last)
    )
    return next((x for x in shorter if last <= x < following), float(last))
