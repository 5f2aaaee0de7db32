"""What one log says of any plan: its value, each episode's influence, and its coverage."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from fqi_jax.logs.automatic import automatic_model
from fqi_jax.logs.encoding import Standardiser, StateNumbers
from fqi_jax.logs.evaluation.equations import Equation, FeatureEquation, TableEquation
from fqi_jax.logs.evaluation.figure import Figure
from fqi_jax.logs.evaluation.guide import Guide, fit_guide
from fqi_jax.logs.evaluation.plans import Plan
from fqi_jax.logs.log import Log
from fqi_jax.logs.logger import Logger
from fqi_jax.logs.timeline import steps_taken

LOOP_ROWS = 20
"""Fewer rows than this, and than the discount's horizon, cannot show that a loop has no exit."""

FEW_PATHS = 5
"""The second opinion follows episodes until its weights rest on fewer than this."""


class Appraisal(NamedTuple):
    value: Figure
    second: Figure  # doubly robust
    lost: np.ndarray  # [N], the share of each row's decision that falls back on the logger
    astray: float  # the same, as a share of the plan's own decisions
    matching: np.ndarray  # [N], the chance that the plan takes the row's action
    effective_rows: float
    decisions: float  # discounted, in one of the plan's episodes


class _Solved(NamedTuple):
    equation: Equation
    values: np.ndarray  # [M]
    residual: np.ndarray  # [N]
    ratio: np.ndarray  # [N], of the plan's chance of the row's action to the logger's


class Evaluator:
    """Where the log lacks a plan's action, the plan does as the logger does."""

    def __init__(
        self, log: Log, discount: float, seed: int, resamples: int | None = None,
        progress: bool = False,
    ) -> None:  # fmt: skip
        self.log, self.discount, self.seed = log, discount, seed
        self.resamples, self.progress = resamples, progress
        self.is_table = automatic_model(log, "log", wants_table=False) == "tabular"
        self.obs = (StateNumbers.of if self.is_table else Standardiser.robust)(log)(log.states)[0]
        self.logger = Logger.of(log, self.obs)
        self.tilt, self.discounts = self.logger.tilt(), log.discounts(discount)
        self.first, weight = np.flatnonzero(log.opens), log.row_weight
        self.share = weight[self.first] / weight[self.first].sum()
        self.copies = log.copies
        self.episodes = float(self.copies[self.first].sum())
        self.start = np.bincount(log.now[self.first], self.share, log.size)

    def guide(self, plan: Plan) -> Guide | None:
        if self.is_table:
            return None
        return fit_guide(self.logger, self.obs, self.supported(plan), self.discount, self.seed)

    def appraise(self, plan: Plan, guide: Guide | None, resample: bool = True) -> Appraisal:
        log, kept = self.log, self.supported(plan)
        solved, lost = self._solve(kept, guide), (1 - kept.chance.sum(1)).clip(0, 1)
        value, shares = self._figure(solved, self.start, solved.values[log.now[self.first]])
        if resample and self.resamples:
            refits = (self._solve(kept, guide, counts).values for counts in self._resampled())
            at_starts = (values[log.now[self.first]] for values in refits)
            value = value._replace(draws=self._means(at_starts))
        size = np.abs(shares)
        unknown = lost[log.now] + (self.logger.chances[self.logger.group].sum(1) == 0)[log.then]
        return Appraisal(
            value, self._doubly_robust(solved, kept), lost[log.now],
            float(size @ unknown.clip(max=1) / size.sum()), plan.chance_of_logged(log),
            float(shares.sum() ** 2 / (shares**2 / self.copies).sum()), float(shares.sum()),
        )  # fmt: skip

    def logged(self, guide: Guide | None) -> tuple[Figure, Figure]:
        """The log's mean return, with a model's values where episodes were cut short; and the
        model's own opinion of that return."""
        log, habit = self.log, Plan(np.zeros((self.log.size, 1), int), np.zeros((self.log.size, 1)))
        solved, last = self._solve(habit, guide), np.append(self.first[1:], len(log.cost)) - 1
        reach = self._products(self.discounts)
        rest = reach[last] * self.discounts[last]
        returns = np.bincount(log.episode, reach * log.cost) + rest * solved.values[log.then[last]]
        mass = np.bincount(log.then[last], self.share * rest, log.size)
        seen = self._figure(solved, mass, returns)[0]
        if self.resamples:
            seen = seen._replace(draws=self._means([returns] * self.resamples))
        return seen, self._figure(solved, self.start, solved.values[log.now[self.first]])[0]

    def supported(self, plan: Plan) -> Plan:
        """`plan` without the chances of what the logger never does in such a state."""
        group = self.logger.group
        tried = (plan.action >= 0) & (self.logger.chances[group[:, None], plan.action] > 0)
        kept = Plan(plan.action.clip(min=0), plan.chance * tried)
        if self.is_table and not self.log.terminal.all():
            return kept._replace(chance=kept.chance * ~self._thin_loops(kept)[self.obs, None])
        return kept

    def _thin_loops(self, plan: Plan) -> np.ndarray:
        """The states that a few rows lead round and round, in a log whose episodes do end.

        Taken at their word, such rows would trap the policy for ever.
        """
        log, size = self.log, int(self.obs.max()) + 1
        weight = log.row_weight * (plan.chance_of_logged(log) > 0)
        state = self.obs[log.now][weight > 0]
        ahead = np.where(log.terminal, size, self.obs[log.then])[weight > 0]
        graph = csr_array((np.ones(len(state)), (state, ahead)), shape=(size + 1,) * 2)
        count, loop = connected_components(graph, connection="strong")
        closed = np.bincount(loop[state], loop[state] != loop[ahead], count) == 0
        evidence = np.bincount(loop[state], weight[weight > 0], count)
        thin = (evidence < LOOP_ROWS) & (evidence * (1 - self.discount) < 1)
        return (closed & thin & log.terminal.any())[loop[:-1]]

    def _solve(self, plan: Plan, guide: Guide | None, counts: np.ndarray | None = None) -> _Solved:
        """The guide's values, plus what makes the plan's own rows agree with them."""
        log, chances = self.log, self.logger.chances[self.logger.group]
        lost = (1 - plan.chance.sum(1)).clip(0, 1)
        own = (
            plan.chance_of_logged(log) * self.tilt / chances[log.now, log.action.codes].clip(1e-12)
        )
        ratio = own + lost[log.now]
        weight = ratio * log.row_weight * (1 if counts is None else counts[log.episode])
        values, luck = np.zeros(log.size), np.zeros(len(ratio))
        equation: Equation
        if guide is None:
            equation = TableEquation(log, self.obs, weight, self.discounts)
        else:
            planned = (plan.chance * np.take_along_axis(guide.q, plan.action, 1)).sum(1)
            values = planned + lost * (chances * guide.q).sum(1)
            # Which action a plan draws is luck, and the guide knows how much that mattered.
            luck = guide.q[log.now, log.action.codes] - (planned / (1 - lost).clip(1e-12))[log.now]
            luck *= own / ratio.clip(1e-12)
            weight *= weight.sum() / (weight**2 / self.copies).sum()  # to count effective rows
            equation = self._on_features(guide, values, lost, weight)

        def residual(values: np.ndarray) -> np.ndarray:
            return log.cost + self.discounts * values[log.then] - values[log.now] - luck

        values = values + equation.values(residual(values))
        return _Solved(equation, values, residual(values), ratio)

    def _on_features(
        self, guide: Guide, values: np.ndarray, lost: np.ndarray, weight: np.ndarray
    ) -> Equation:
        """The guide's features, and a broken line in its values for what those miss."""
        level = (values - values.mean()) / (values.std() + 1e-6 * np.abs(values).max() + 1e-300)
        hinges = [np.abs(level - knot) / 2 for knot in np.quantile(level, [0.2, 0.5, 0.8])]
        own = np.stack([np.ones(len(level)), level, *hinges, lost], 1).astype(np.float32)
        penalty = np.concatenate([[1e-6], np.ones(own.shape[1] - 1), guide.penalty])

        def features(states: np.ndarray) -> np.ndarray:
            return np.concatenate([own[states], guide.features[states]], 1)

        return FeatureEquation(self.log, features, penalty, weight, self.discounts)

    def _figure(
        self, solved: _Solved, mass: np.ndarray, outcomes: np.ndarray
    ) -> tuple[Figure, np.ndarray]:
        """The mean of the episodes' `outcomes`, which hold `mass` [M] times the solved values."""
        shares, hidden = solved.equation.shares(mass)
        value, residual = float(self.share @ outcomes), solved.residual
        leverage, squares = solved.equation.leverage / self.copies, shares**2 / self.copies
        alone = leverage > 0.99  # its residual is 0 whatever happened
        spread = residual / np.sqrt(1 - leverage.clip(-1, 0.75))
        bias = 0.0
        if not self.is_table:  # the jackknife's: each row's error, had it been left out
            spread = residual / (1 - leverage.clip(-1, 0.5))
            bias = float(shares @ (spread - residual))
        counted = self.log.row_weight * ~alone * (solved.ratio > 0)
        counted = counted if counted.any() else self.log.row_weight
        noise = np.average(spread**2, weights=counted)
        influence = self._by_episode(self.share * (outcomes - value), shares * spread)
        hidden = noise * (hidden + squares @ alone)
        return Figure(value + bias, influence, hidden, self._skew(residual, shares)), shares

    def _skew(self, residual: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
        """A surprise that the log shows anywhere may be missing from the plan's rows by chance."""
        squares = shares**2 / self.copies

        def typical(surprise: np.ndarray, weight: np.ndarray) -> float:
            size = surprise.clip(min=0)
            return float(weight @ size**3 / (weight @ size**2 + 1e-300))

        anywhere = [typical(side * residual, self.log.row_weight) for side in (-1, 1)]
        if not self.log.cost.any():  # nothing ever happened, so a unit of it is all we can assume
            anywhere[self.log.roles.sign > 0] = 1.0
        opposite = [typical(side * residual, squares) for side in (1, -1)]
        row = squares.sum() / (np.abs(shares).sum() + 1e-300)
        low, high = (row * max(x - y, 0) for x, y in zip(anywhere, opposite, strict=True))
        return low, high

    def _doubly_robust(self, solved: _Solved, plan: Plan) -> Figure:
        """Residuals along the logged paths, by how likely the plan was to take each path so far.

        Unlike the first estimate, it does not rest on the state's holding all that matters.
        """
        log, ratio = self.log, solved.ratio
        if log.propensity is not None:
            lost = (1 - plan.chance.sum(1)).clip(0, 1)[log.now]
            ratio = plan.chance_of_logged(log) / log.propensity + lost
        path, shares = self.share.copy(), np.zeros(len(ratio))
        for step, rows in enumerate(self._steps):
            path[log.episode[rows]] *= ratio[rows]
            if not path.any() or (step and path.sum() ** 2 < FEW_PATHS * (path**2).sum()):
                break
            path /= path.sum()
            shares[rows] = path[log.episode[rows]]
        errors = shares * self._products(self.discounts) * solved.residual
        starts = solved.values[log.now[self.first]]
        value = float(self.share @ starts + errors.sum())
        return Figure(value, self._by_episode(self.share * (starts - value), errors))

    def _by_episode(self, own: np.ndarray, of_rows: np.ndarray) -> np.ndarray:
        return (own + np.bincount(self.log.episode, of_rows)) / np.sqrt(self.copies[self.first])

    @functools.cached_property
    def _steps(self) -> list[np.ndarray]:
        """The first rows of the episodes, then the second ones, and so on."""
        step = steps_taken(self.log.opens)
        return np.split(np.argsort(step, stable=True), np.cumsum(np.bincount(step))[:-1])

    def _products(self, factors: np.ndarray) -> np.ndarray:
        """For each row, the product of `factors` [N] over the earlier rows of its episode."""
        products = np.ones(len(factors))
        for rows in self._steps[1:]:
            products[rows] = products[rows - 1] * factors[rows - 1]
        return products

    def _resampled(self, shown: bool = True) -> Iterable[np.ndarray]:
        """How often each episode is drawn, as a share of its copies. Every call draws the same."""
        rng, copies = np.random.default_rng(self.seed), self.copies[self.first]
        draws = (
            rng.multinomial(int(self.episodes), copies / self.episodes) / copies
            for _ in range(self.resamples or 0)
        )
        quiet = not (shown and self.progress)
        return tqdm(draws, total=self.resamples, unit="fit", disable=quiet, leave=False)

    def _means(self, outcomes: Iterable[np.ndarray]) -> np.ndarray:
        pairs = zip(outcomes, self._resampled(shown=False), strict=True)
        return np.array([np.average(x, weights=self.share * counts) for x, counts in pairs])
