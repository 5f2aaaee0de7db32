"""Whether the state holds what was only known after the decision."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from fqi_jax.logs.diagnostics import content, thresholds as t
from fqi_jax.logs.diagnostics.content import fixes
from fqi_jax.logs.doubts import Diagnostic, doubt
from fqi_jax.logs.log import Log, sample_rows
from fqi_jax.logs.log.actions import by_column
from fqi_jax.logs.tables.labels import Labels, name_key


def leaks(log: Log) -> Iterator[Diagnostic]:
    roles, rows = log.roles, sample_rows(len(log.now), t.LEAK_ROWS)
    one_step = bool(log.terminal.all()) and roles.step is None
    state = {
        name: (x.codes if isinstance(x, Labels) else x)[log.now[rows]]
        for name, x in zip(roles.state, log.states, strict=False)
    }
    parts = (
        Labels.of(x).codes[log.action.codes] for x in by_column(log.action.names, roles.action)
    )
    targets = [("action", *pair) for pair in zip(roles.action_columns, parts, strict=True)]
    for role, name, values in [*targets, ("outcome", roles.aim, log.cost)]:
        same = [x for x in state if name_key(x) == name_key(name)]
        if leak := same or _leak(state, values[rows], role == "action", one_step):
            yield doubt("state-leak", role=role, column=name, columns=" and ".join(map(repr, leak)))


def _leak(
    state: dict[str, np.ndarray], target: np.ndarray, is_action: bool, one_step: bool
) -> list[str]:
    """The columns that recode `target` [N], alone or together."""
    usual = np.unique(target, return_counts=True)
    rare = np.flatnonzero(target != usual[0][usual[1].argmax()])
    if len(rare) < t.EVIDENCE / 2:
        return []
    # Rare values get their share of the screen, or every column would pass it.
    some = np.union1d(
        sample_rows(len(target), t.SCREENED), rare[sample_rows(len(rare), t.SCREENED // 4)]
    )
    few, aim = {name: x[some] for name, x in state.items()}, target[some]

    def holds(test: Callable[..., bool], *names: str) -> bool:
        screened = test(*(few[x] for x in names), aim, 0)
        return screened and test(*(state[x] for x in names), target, t.EVIDENCE)

    alone: list[Callable[..., bool]] = [_recodes]
    if not is_action and one_step:
        alone += [_scales, _sorts, _flags]
    elif not is_action:
        # In a process with a few states, each may well have a cost of its own.
        alone = [_recodes, _scales] if len(state) > 1 or len(usual[0]) > t.FEW_STATES else []
    for name in state:
        if any(holds(test, name) for test in alone):
            return [name]
    varied = [name for name, x in few.items() if len(np.unique(x)) > 1]
    if is_action:  # such as a column of 0 and 1 for each action
        parts = [x for x in varied if fixes(aim, few[x]) and fixes(target, state[x])]
        if parts and _recodes(_together(*(state[x] for x in parts)), target, t.EVIDENCE):
            return parts
    varied = varied[: t.PAIRED_COLUMNS]
    for pair in itertools.combinations(varied, 2):
        if holds(_moves_with if is_action else _differs_by, *pair):
            return list(pair)
    levels = {name: len(np.unique(few[name])) for name in varied}
    coarse = [name for name in varied if levels[name] <= len(some) / 4]
    for pair in itertools.permutations(coarse if is_action or one_step else (), 2):
        if holds(_recodes_within, *pair):
            return list(pair)
    return []


def _together(*columns: np.ndarray) -> np.ndarray:
    return functools.reduce(content.joint, map(content.float_bits, columns))


def _recodes(x: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    """One to one. That shows only in values that recur, and not in the commonest."""
    if not (fixes(x, y) and fixes(y, x)):
        return False
    repeats = np.unique(y, return_counts=True)[1] - 1
    return bool(2 * (repeats.sum() - repeats.max()) >= evidence)


def _recodes_within(x: np.ndarray, other: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    """One to one among the rows with any one value of the `other` column."""
    if not fixes(given := _together(other, x), y) or not fixes(_together(other, y), x):
        return False
    _, first, count = np.unique(given, return_index=True, return_counts=True)
    group = np.unique(other[first], return_inverse=True)[1]
    commonest = np.zeros(group.max() + 1, int)
    np.maximum.at(commonest, group, count - 1)
    # Most groups must show it: a rule such as "if both" leaves one action in some.
    varies = (np.bincount(group) > 1)[group]
    shown = count[varies].sum() > 0.9 * len(y)
    return bool(shown and (count - 1).sum() - commonest.sum() >= 2 * evidence)


def _scales(x: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    """The same amounts in other units."""
    if len(x) < evidence or not np.isfinite(x).all() or not np.ptp(x):
        return False
    x, y = (x - x.min()) / np.ptp(x), (y - y.min()) / np.ptp(y)
    if (error := min(np.abs(x - y).max(), np.abs(x + y - 1).max())) > t.ROUNDING:
        return False
    levels = np.unique(y)  # one huge row must not make the others look alike
    return bool(error <= t.ROUNDING * np.median(np.abs(levels - np.median(levels))))


def _sorts(x: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    """Whether `y` only rises, or only falls, with `x`."""
    steps = np.diff(y[np.argsort(x)])
    return len(x) >= 2 * evidence and bool((steps >= 0).all() or (steps <= 0).all()) and fixes(x, y)


def _flags(x: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    """Whether `x` says if there was any `y`, as "bought" does of the revenue."""
    return _recodes(x, y == 0, evidence)


def _moves_with(after: np.ndarray, before: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    """Whether `y` is the change from one column to the other, or its direction."""
    change = (after - before).astype(np.float32)
    # Two directions alone are an ordinary rule, such as "order if demand is above the stock".
    stays = bool((change == 0).any())
    return _recodes(change, y, evidence) or (stays and _recodes(np.sign(change), y, evidence))


def _differs_by(after: np.ndarray, before: np.ndarray, y: np.ndarray, evidence: int) -> bool:
    return _scales(after - before, y, evidence)


def state_fixes_action(log: Log) -> bool:
    """Whether planes in the numeric columns separate the actions, as when the state has both the
    old dose and the new one. A tree would miss such a difference."""
    numbers = [x for x in log.states if isinstance(x, np.ndarray)]
    rows = sample_rows(len(log.cost), t.FITTED_ROWS)
    action = log.action.codes[rows]
    weights, most = (
        len(np.unique(action)) * len(numbers),
        min(len(rows) / t.WEIGHT_ROWS, t.MAX_WEIGHTS),
    )
    if not 0 < weights <= most or np.bincount(action).max() > t.USUAL * len(rows):
        return False
    from sklearn.linear_model import LogisticRegression

    seen = np.nan_to_num(np.stack([x[log.now[rows]] for x in numbers], 1))
    seen /= np.abs(seen).max(0).clip(1e-300)
    seen = (seen - seen.mean(0)) / seen.std(0).clip(1e-9)
    with warnings.catch_warnings(action="ignore"):  # its weights grow without end if it does
        model = LogisticRegression(C=1e6, solver="newton-cholesky", max_iter=15).fit(seen, action)
    return bool(model.score(seen, action) >= t.FIXED)
