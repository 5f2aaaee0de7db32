"""A fitter binds a model to fixed rows, and regresses on whatever targets it is given."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, subjaxprs
from jax.typing import ArrayLike

from fqi_jax._backend import (
    Params,
    Shards,
    chunk_rows,
    in_chunks,
    map_chunks,
    sum_over_chunks,
    tree_add,
)
from fqi_jax._namespace import namespace, sum_by
from fqi_jax.data import Transitions
from fqi_jax.losses import Loss, ScalarLoss, Targets
from fqi_jax.solvers import Objective, QuasiNewton
from fqi_jax.status import Info, Status, flag

if TYPE_CHECKING:
    from fqi_jax.models.base import Model

M = TypeVar("M", bound="Model")

Memory: TypeAlias = Any
"""Arrays that a fitter wants back at its next regression, in any nest."""

REWHITEN_EVERY = 8

DEFAULT_RIDGE = 1e-3
"""Gives a separable regression a minimiser, and does little else."""


class Regression(NamedTuple):
    """What stays the same from one set of targets to the next."""

    rows: Transitions
    loss: Loss
    solver: QuasiNewton
    ridge: jax.Array
    start: Params  # from the model's `init`
    shards: Shards  # sums over rows go through this, as the rows may be split over devices
    repeated: bool = False  # these rows will meet many sets of targets
    eager: bool = False  # follow even the smallest change of the targets
    warm: bool = False  # `start` is an earlier fit


class Fit(NamedTuple):
    """The outcome of one regression."""

    params: Params
    loss: ArrayLike = 0.0
    evaluations: ArrayLike = 1
    status: ArrayLike = 0
    memory: Memory = None


class Solution(NamedTuple):
    """Parameters at the fixed point. The last entry of `info` has the status of the whole run."""

    params: Params
    info: Info


class Terms(NamedTuple):
    """The Bellman equation as arrays. A dead end's value is part of the cost of reaching it."""

    cost: Any  # [N]
    discount: Any  # [N], 0 where nothing follows
    chances: Any  # [N, A], of the next action; if `greedy`, 1 for each of its candidates
    unsupported: Any  # [N], as in `Targets`
    greedy: bool

    def take(self, rows: Any) -> "Terms":
        return Terms._make((*(x[rows] for x in self[:-1]), self.greedy))

    def targets(self, ahead: Any) -> Any:
        """[N], from the next states' values [N, A]."""
        xp = namespace(self, ahead)
        if self.greedy:
            later = xp.min(ahead, 1, where=self.chances > 0, initial=xp.inf)
        else:
            later = (self.chances * ahead).sum(1)
        return self.cost + self.discount * xp.where(self.discount > 0, later, 0)


class Equation(NamedTuple):
    """The Bellman equation on a fitter's rows, for fitters that can solve it directly."""

    discount: jax.Array
    tolerance: jax.Array
    max_iterations: int
    permitted: jax.Array  # [A] or [S, A], the actions that a next state may back up from
    follow: jax.Array | None  # the next action [N] or its probabilities [N, A], if not the best
    dead_end: jax.Array  # the value of a next state with no such action
    one_action: bool  # whether a next state's value is that of one action: the best, or `follow`

    backup: Callable[[Params], Targets]
    """The targets that some parameters give."""

    targets: Callable[[jax.Array], Targets]
    """The same from the outputs [N, A, W] at the next states."""

    error: Callable[[jax.Array, jax.Array], jax.Array]
    """(value, ahead): `value` [N] less the unclipped target, with little rounding."""

    distance: Callable[[jax.Array, jax.Array], jax.Array]
    """(change, value): how large a change [N] of the rows' values is, in terms of `tolerance`."""

    report: Callable[[Targets, Fit], Info]
    """The entry of `Info` for one step."""

    repeat: Callable[[ArrayLike], Solution]
    """(needed): the result of plain backups from the start. If `needed` is false, none is made."""

    or_repeat: Callable[[jax.Array, Solution], Solution]
    """(found, solution): `solution` if it was `found`, and otherwise that of plain backups."""

    terms: Callable[[], Terms]
    """For a fitter that builds its own targets."""


class Fitter(abc.ABC, Generic[M]):
    """Lives inside one trace, unless its model `has_kernels`.

    A subclass lays the rows out once, in `__init__`.
    """

    takes_any_backup: ClassVar[bool] = False
    """Whether `fixed_point` gets all its targets from the equation. If not, it may assume the
    minimum, and plain backups replace it under any other rule."""

    def __init__(self, model: M, regression: Regression) -> None:
        self.model, self.regression = model, regression
        self.rows, self.loss, self.shards = regression.rows, regression.loss, regression.shards

    @abc.abstractmethod
    def regress(self, params: Params, target: jax.Array, memory: Memory) -> Fit:
        """Fit the outputs of the rows' actions to `target` [N, W], starting from `params`."""

    def at_own_states(self, params: Params, reduce: Callable[[jax.Array], jax.Array]) -> Any:
        """`reduce`, from outputs [M, A, W] to [M, ...], at the rows' own states; or None, unless
        this fitter has a quicker way than the model's `apply`."""
        return None

    def blank_memory(self) -> Memory:
        """The `memory` of the first regression."""
        return None

    def fixed_point(self, equation: Equation) -> Solution:
        """Parameters that are the regression on their own targets."""
        return equation.repeat(True)

    def imbalance(self, params: Params, target: jax.Array) -> Params:
        """What is 0 where `params` are the regression on `target`. See `inverse_jacobian`."""
        raise NotImplementedError

    def inverse_jacobian(
        self, equation: Equation, params: Params
    ) -> Callable[[Params], Params] | None:
        """A linear function that inverts the Jacobian of `imbalance`, at the targets that `params`
        themselves give. With the two, `jax.grad` goes through the fixed point."""
        return None

    def surcharge(self) -> ArrayLike:
        """The most that this fitter adds to a row's cost out of caution. Dead ends pay it too."""
        return 0.0

    def logged(self) -> jax.Array:
        """The total weight [A] of each action's rows."""
        xp = namespace(self.rows)
        chosen = self.rows.action[None] == xp.arange(self.rows.num_actions)[:, None]
        return self.shards.sum(xp.where(chosen, self.rows.row_weight[None], 0).sum(1))

    def permitted(self) -> jax.Array:
        """The actions that the policy may choose: [A], or [S, A] for numbered states."""
        permitted = self.logged() > 0
        if self.rows.allowed is None:
            return permitted
        somewhere = (self.rows.allowed & (self.rows.row_weight > 0)[:, None]).sum(0)
        return permitted & (self.shards.sum(somewhere) > 0)


class SolvedFitter(Fitter[M]):
    """Hands an objective to the solver. It remembers the solver's whitener, and its age."""

    quick_to_pose: ClassVar[bool] = False
    """Whether making it anew takes an accelerator less time than waiting for a branch."""

    @abc.abstractmethod
    def objective(self, target: jax.Array) -> Objective: ...

    def origin(self, last: Params) -> Params:
        """Where to begin a solve, after one that ended at `last`."""
        return last

    def scaled_objective(self, target: jax.Array) -> Objective:
        objective = self.objective(target)
        if self.loss.saturates:
            return objective
        # The loss is in the data's units, which may be tiny.
        return objective._replace(unit=jnp.minimum(1, self._mean_square(target)))

    def blank_memory(self) -> tuple[jax.Array | None, jax.Array]:
        objective = self.objective(jnp.zeros((len(self.rows.cost), self.loss.width)))
        return self.regression.solver.no_whitener(objective, self.regression.start), jnp.int32(0)

    def regress(self, params: Params, target: jax.Array, memory: Memory) -> Fit:
        objective, (whitener, age) = self.scaled_objective(target), memory
        params, whitener, solve = self.regression.solver.minimise(
            objective, self.origin(params), whitener,
            refresh=age % REWHITEN_EVERY == 0 if self.regression.repeated else True,
            eager=self.regression.eager,
        )  # fmt: skip
        return Fit(params, *solve, memory=(whitener, age + 1))

    def _mean_square(self, target: jax.Array) -> jax.Array:
        weight = self.rows.row_weight
        squares = jnp.where(weight > 0, weight * (target**2).sum(-1), 0)
        total, count = self.shards.sum((squares.sum(), weight.sum()))
        return jnp.where(total > 0, total / count, 1)


class AutodiffFitter(SolvedFitter["Model"]):
    """The plain path for any model: full-batch gradients by automatic differentiation."""

    NEGLIGIBLE = 1e-4
    """A row's loss behind a bounded link, from an error of about 1% of the range."""

    def regress(self, params: Params, target: jax.Array, memory: Memory) -> Fit:
        """Stopping short is routine near a minimum. A solve that did so elsewhere is `STUCK`."""
        fit = super().regress(params, target, memory)
        doubtful = self._rounds_coarsely() or self._loses_to_a_constant(fit.params, target)
        status = jnp.asarray(fit.status)
        short = (status == Status.STALLED) | (status == Status.SOLVER_CAP)
        return fit._replace(status=status | flag(short & doubtful, Status.STUCK))

    def _rounds_coarsely(self) -> bool:
        """Whether the gradient passes through a type narrower than float32.

        The line search takes such rounding for a rise of the loss, and gives up anywhere.
        """

        def narrow(jaxpr: Jaxpr) -> bool:
            types = (
                getattr(x.aval, "dtype", jnp.dtype(bool)) for eqn in jaxpr.eqns for x in eqn.outvars
            )
            found = any(jnp.issubdtype(x, jnp.floating) and x.itemsize < 4 for x in types)
            return found or any(map(narrow, subjaxprs(jaxpr)))

        found = []

        def inspect(params: Params, obs: jax.Array) -> None:
            outputs, pullback = jax.vjp(lambda x: self.model.apply(x, obs), params)
            found.append(narrow(jax.make_jaxpr(pullback)(outputs).jaxpr))

        # Forward operations on the observations alone may be narrow, and do no harm.
        obs = jax.ShapeDtypeStruct((1, *self.rows.obs_shape), self.rows.obs.dtype)
        jax.eval_shape(inspect, self.regression.start, obs)
        return found[0]

    def _loses_to_a_constant(self, params: Params, target: jax.Array) -> jax.Array:
        """Whether some action's rows would be better fitted by their mean.

        Where a bounded link is flat, the slope vanishes however wrong the values are. One action
        left at the best end is enough to spoil every target.
        """
        loss, rows = self.loss, self.rows
        if not (isinstance(loss, ScalarLoss) and loss.saturates):
            return jnp.bool_(False)

        def by_action(x: jax.Array) -> jax.Array:
            return self.shards.sum(sum_by(rows.row_weight * x, rows.action, rows.num_actions))

        (low, high), count = loss.value_range, self.logged()
        means = low + (high - low) * by_action(target[:, 0]) / jnp.where(count > 0, count, 1)
        constants = jax.vmap(loss.start)(means)[rows.action]
        outputs = map_chunks(
            lambda chunk: of_action(self.model.apply(params, chunk[0]), chunk[1]),
            (rows.obs, rows.action), chunk_rows(self.model.row_size(params)),
        )  # fmt: skip
        excess = by_action(loss(outputs, target) - loss(constants, target))
        return (excess > self.NEGLIGIBLE * count).any()

    def objective(self, target: jax.Array) -> Objective:
        rows = self.rows
        size = chunk_rows(self.model.row_size(self.regression.start))
        chunks = in_chunks((rows.obs, rows.action, rows.row_weight, target), size)

        def summed_loss(params: Params, chunk: tuple[jax.Array, ...]) -> jax.Array:
            obs, action, weight, wanted = chunk
            outputs = of_action(self.model.apply(params, obs), action)
            return (weight * self.loss(outputs, wanted)).sum()

        def penalty(params: Params) -> jax.Array:
            squares = sum((weights**2).sum() for weights in self.model.penalised(params))
            return 0.5 * self.regression.ridge * squares

        def value_and_grad(params: Params) -> tuple[jax.Array, Params]:
            fit = sum_over_chunks(lambda c: jax.value_and_grad(summed_loss)(params, c), chunks)
            return tree_add(self.shards.sum(fit), jax.value_and_grad(penalty)(params))

        return Objective(value_and_grad)


def of_action(outputs: jax.Array, action: jax.Array) -> jax.Array:
    """From `outputs` [N, A, W], those [N, W] of each row's action."""
    chosen = jnp.arange(outputs.shape[1])[None] == action[:, None]
    return jnp.where(chosen[..., None], outputs, 0).sum(1)
