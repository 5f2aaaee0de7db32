"""`Adaptive`, and the fitter that takes it through its rounds."""

import functools
import math
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from fqi_jax import _random
from fqi_jax._checks import Checks, as_array, check_count, float_dtype
from fqi_jax._loops import choose, only_if
from fqi_jax._namespace import namespace, on_host
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data import Data, Episodes
from fqi_jax.losses import Loss, ScalarLoss, Targets
from fqi_jax.models.base import Model
from fqi_jax.models.caution import tie_break, usual_action
from fqi_jax.models.fitter import Equation, Fit, Fitter, Regression, Solution, Terms
from fqi_jax.models.linear.adaptive import constants as c, kernels
from fqi_jax.models.linear.adaptive.features import Basis, Scores, Waves, representative_rows
from fqi_jax.models.linear.adaptive.fitted import AdaptiveParams, ValueScale
from fqi_jax.models.linear.adaptive.rounds import Progress, Settings, Tuner
from fqi_jax.models.linear.adaptive.rows import TiledRows, flat, sample_of
from fqi_jax.models.tiles import over_rows, tile_rows
from fqi_jax.status import Info, Status, flag


@pytree
class Adaptive(Model):
    """A linear model that chooses its own features, penalties and range from the log.

    `caution` is the gain, in standard errors, that it takes to leave the logger's usual action. By
    default it is chosen from the log, as the number of `cosines` is from the log's shape.
    """

    caution: ArrayLike | None = None
    cosines: int | None = static(default=None, kw_only=True)
    seed: jax.Array | None = None  # set by `prepare`
    earlier: AdaptiveParams | None = None  # a fit to the same rows, whose features and habit stay

    default_max_iterations: ClassVar[int] = 25
    outputs_values: ClassVar[bool] = True
    has_kernels: ClassVar[bool] = True
    max_actions: ClassVar[int] = c.MAX_ACTIONS

    def __post_init__(self) -> None:
        # Always one type of number, so that one compiled program serves every level.
        level = math.nan if self.caution is None else Checks().number("caution", self.caution, 0)
        object.__setattr__(self, "caution", as_array("caution", level, float_dtype()))
        if self.cosines is not None:
            check_count("cosines", self.cosines)

    @staticmethod
    def serves(loss: Loss) -> bool:
        return isinstance(loss, ScalarLoss) and loss.clips

    def check_fit(self, checks: Checks, data: Data, loss: Loss) -> None:
        if not self.serves(loss):
            raise ValueError(
                f"Adaptive needs a loss on one bounded value, such as 'log' or 'squared', "
                f"got {type(loss).__name__}"
            )
        inputs = math.prod(data.obs_shape)
        if inputs > c.MAX_INPUTS or data.num_actions > self.max_actions:
            raise ValueError(
                f"Adaptive takes up to {c.MAX_INPUTS:,} inputs and {self.max_actions} actions, "
                f"got {inputs:,} and {data.num_actions:,}"
            )

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        rows = data.episodes if isinstance(data, Episodes) else len(data.cost)
        cosines = c.COSINES_IF_NARROW if math.prod(data.obs_shape) <= c.FEW_COLUMNS else c.COSINES
        cosines = c.COSINES_IF_SMALL if rows <= c.SMALL_LOG else cosines
        return replace(self, seed=_random.words_of(key), cosines=self.cosines or cosines)

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> AdaptiveParams:
        assert self.cosines is not None, "`prepare` comes first"
        zeros: Any = functools.partial(np.zeros, dtype=float_dtype())
        columns = obs.size
        knots, cuts = zeros((columns, c.KNOTS)), zeros((columns, c.STEPS))
        scores, relevance = Scores(knots, knots, cuts, zeros(columns) > 0), zeros(columns) + 1
        relevance /= columns
        waves = Waves(zeros((columns, self.cosines)), zeros(self.cosines))
        basis = Basis.of(relevance, scores, waves)
        weights = zeros((num_actions, basis.width))
        params = AdaptiveParams(
            scores, basis, ValueScale(zeros(()), zeros(()) + 1, np.False_), weights,
            zeros((1 + num_actions, basis.width)), weights,
            zeros((num_actions, c.ERROR_DRAWS, basis.width)), zeros(()), relevance, weights,
        )  # fmt: skip
        return jax.tree.map(namespace(obs).asarray, params)

    def apply(self, params: AdaptiveParams, obs: jax.Array) -> jax.Array:
        return on_host(params.scale).values(self.outputs(params, obs))[..., None]

    @classmethod
    def outputs(cls, params: AdaptiveParams, obs: jax.Array) -> Any:
        """[N, A], before the link."""

        def of_tile(obs: Any) -> Any:
            return kernels.outputs(params.value_weights, cls.features(params, obs))

        return over_rows(of_tile, tile_rows(len(params.weights)), flat(obs))

    def handicap(
        self, params: AdaptiveParams, obs: jax.Array, allowed: jax.Array | None = None
    ) -> jax.Array:
        def of_tile(obs: Any, allowed: Any) -> Any:
            phi = self.features(params, obs)
            plain, charged, preference = on_host([kernels.outputs(x, phi) for x in weights])
            usual = usual_action(preference, allowed)
            charged = charged + caution * on_host(kernels.gap_errors(params.errors, phi, usual))
            value = scale.values(plain)
            # Where the sigmoid has rounded the gaps away, the habit wins the tie.
            return scale.values(charged) - value + (caution > 0) * tie_break(value, usual)

        scale, caution = on_host((params.scale, params.caution))
        weights = params.value_weights, params.weights, params.habit
        return over_rows(of_tile, tile_rows(len(params.weights)), flat(obs), allowed)[..., None]

    def gap_errors(self, params: AdaptiveParams, obs: jax.Array, allowed: jax.Array) -> Any:
        def of_tile(obs: Any, allowed: Any) -> Any:
            phi = self.features(params, obs)
            plain, preference = on_host([kernels.outputs(x, phi) for x in weights])
            usual = usual_action(preference, allowed)
            errors = on_host(kernels.gap_errors(params.errors, phi, usual))
            return usual, scale.values(plain + errors) - scale.values(plain)

        if not params.caution:  # such a fit has no model of the habit
            return None
        scale, weights = on_host(params.scale), (params.value_weights, params.habit)
        return over_rows(of_tile, tile_rows(len(params.weights)), flat(obs), allowed)

    @staticmethod
    def features(params: AdaptiveParams, obs: jax.Array) -> jax.Array:
        """[T, F], of one tile of flat observations."""
        return kernels.features(params.basis, kernels.scores(params.scores, obs))

    def fitter(self, regression: Regression) -> Fitter:
        if regression.shards.axis is not None:
            raise ValueError("under jit or vmap, Adaptive fits on one device: leave `devices` out")
        return AdaptiveFitter(self, regression._replace(rows=on_host(regression.rows)))

    def row_size(self, params: AdaptiveParams) -> int:
        return params.weights.shape[-1] + params.errors.shape[-3] * params.errors.shape[-2]


class AdaptiveFitter(Fitter):
    def __init__(self, model: Adaptive, regression: Regression) -> None:
        super().__init__(model, regression)
        loss, ridge, start = on_host((self.loss, regression.ridge, regression.start))
        assert isinstance(loss, ScalarLoss)
        if (earlier := on_host(model.earlier)) is None:
            scores = Scores.of(flat(self.rows.obs[sample_of(self.rows.row_weight)]))
        else:
            start, scores = earlier, earlier.scores
        low, high = loss.value_range
        scale = ValueScale(low, high, namespace(self.rows).bool_(loss.saturates))
        self.start = replace(start, scores=scores, scale=scale)
        wave_key, noise_key = _random.split(_random.key_of(model.seed))
        parts, features = start.penalty.shape
        self.settings = Settings(
            Waves.draw(wave_key, len(start.relevance), len(start.basis.phase)),
            _random.normal(noise_key, (parts, c.ERROR_DRAWS, features)),
            loss, ridge, on_host(model.caution), c.REGRESSION_TOLERANCE, c.REGRESSION_STEPS,
            earlier is not None,
        )  # fmt: skip

    @functools.cached_property
    def _regressor(self) -> Tuner:
        return Tuner(TiledRows(self.rows, None, self.start.scores), self.settings)

    def blank_memory(self) -> Progress | None:
        if not self.regression.repeated:
            return None
        return self._regressor.start(self.start, 0 * self.rows.cost)

    def regress(self, params: AdaptiveParams, target: jax.Array, memory: Progress | None) -> Fit:
        """The first regression on these rows tunes from nothing. Each later one adds a round."""
        tuner, value = self._regressor, on_host(target)[:, 0].clip(*self.settings.loss.value_range)
        start = tuner.start(self.start, value)
        last = start if memory is None else memory._replace(target=value)
        fresh = True if memory is None else memory.rounds == 0
        progress = only_if(fresh, lambda: tuner.pilot(start), last)
        progress = tuner.rounds(progress, 1 + fresh * (c.ROUNDS - 1), final=True)
        # A time that no episode reaches has no rows to fit.
        fitted, loss = choose(
            tuner.rows.weight.sum() > 0,
            (progress.params, tuner.loss(progress)),
            (self.regression.start, np.zeros((), value.dtype)),
        )
        return Fit(fitted, loss, progress.steps, memory=None if memory is None else progress)

    def fixed_point(self, equation: Equation) -> Solution:
        settings = self.settings._replace(
            tolerance=equation.tolerance, max_steps=equation.max_iterations
        )
        terms, scores = equation.terms(), self.start.scores
        tuner = Tuner(TiledRows(self.rows, terms, scores), settings)
        if settings.frozen:
            progress = tuner.rounds(self._pilot(tuner), c.FROZEN_ROUNDS, final=True)
        elif len(self.rows.cost) <= 2 * c.TUNING_ROWS:
            progress = tuner.rounds(self._pilot(tuner), c.ROUNDS, final=True)
        else:
            row = representative_rows(self.rows.row_weight > 0, c.TUNING_ROWS)
            sampled = Tuner(TiledRows(self.rows.take(row), terms.take(row), scores), settings)
            progress = sampled.rounds(self._pilot(sampled), c.ROUNDS - 1, final=False)
            progress = tuner.rounds(tuner.resumed(progress), 1, final=True)
        return Solution(progress.params, self._info(equation, terms, tuner, progress))

    def _pilot(self, tuner: Tuner) -> Progress:
        """It starts from targets as if every state were worth the same."""
        rows, terms = tuner.rows, tuner.rows.terms
        assert terms is not None
        target = terms.cost + terms.discount * rows.mean(terms.cost) * rows.patience
        return tuner.pilot(tuner.start(self.start, target.clip(*self.settings.loss.value_range)))

    def _info(self, equation: Equation, terms: Terms, tuner: Tuner, progress: Progress) -> Info:
        """One entry, whose `evaluations` are the Newton steps of all the rounds."""
        scale, target = progress.params.scale, progress.target
        clipped = (target < scale.low) | (target > scale.high)
        status = flag(~(progress.distance <= equation.tolerance), Status.NOT_CONVERGED)
        status |= flag(tuner.at_edge(progress), Status.AT_EDGE)
        fit = Fit(progress.params, tuner.loss(progress), progress.steps, status)
        entry = equation.report(Targets(target[:, None], target, clipped, terms.unsupported), fit)
        return Info.empty(equation.max_iterations).appended(entry)
