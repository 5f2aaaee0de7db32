"""`Adaptive`, and the fitter that takes it through its rounds."""

import functools
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fqi_jax._backend import tree_where
from fqi_jax._checks import Checks, check_count, float_dtype
from fqi_jax._pytree import pytree, replace, static
from fqi_jax.data import Data, Episodes
from fqi_jax.losses import Loss, ScalarLoss
from fqi_jax.models.base import Model
from fqi_jax.models.fitter import Equation, Fit, Fitter, Regression, Solution
from fqi_jax.models.linear.adaptive.caution import ERROR_DRAWS
from fqi_jax.models.linear.adaptive.features import Basis, Scores, Waves, representative_rows
from fqi_jax.models.linear.adaptive.fitted import AdaptiveParams, ValueScale
from fqi_jax.models.linear.adaptive.krylov import Backup
from fqi_jax.models.linear.adaptive.rounds import Progress, Settings, Tuner, sample_size
from fqi_jax.status import Info, Status, flag

ROUNDS = 4
"""After the pilot."""

TUNING_ROWS = 2**16
"""On a log of over twice as many rows, only the last round sees them all."""

MAX_INPUTS = 4096


@pytree
class Adaptive(Model):
    """A linear model that chooses its own features, penalties and range from the log.

    `caution` is the gain, in standard errors, that it takes to leave the logger's usual action. By
    default it is chosen from the log, as the number of `cosines` is from the log's shape.
    """

    caution: ArrayLike | None = None
    cosines: int | None = static(default=None, kw_only=True)
    seed: jax.Array | None = None  # set by `prepare`

    default_max_iterations: ClassVar[int] = 25
    outputs_values: ClassVar[bool] = True
    max_actions: ClassVar[int] = 256

    def __post_init__(self) -> None:
        # Always one type of number, so that one compiled program serves every level.
        level = math.nan if self.caution is None else Checks().number("caution", self.caution, 0)
        object.__setattr__(self, "caution", jnp.asarray(level, float_dtype()))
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
        if inputs > MAX_INPUTS or data.num_actions > self.max_actions:
            raise ValueError(
                f"Adaptive takes up to {MAX_INPUTS:,} inputs and {self.max_actions} actions, "
                f"got {inputs:,} and {data.num_actions:,}"
            )

    def prepare(self, key: jax.Array, data: Data, width: int) -> Self:
        rows = len((data.step(0) if isinstance(data, Episodes) else data).cost)
        # With few columns there are few other features, and interactions are most of the story.
        cosines = 64 if rows <= 1024 else 256 if math.prod(data.obs_shape) <= 8 else 128
        seed = jax.random.key_data(key)[-2:]
        return replace(self, seed=seed, cosines=self.cosines or cosines)

    def init(self, key: jax.Array, obs: jax.Array, num_actions: int, width: int) -> AdaptiveParams:
        dtype, columns = float_dtype(), obs.size
        scores = jax.tree.map(jnp.zeros_like, jax.eval_shape(Scores.of, jnp.zeros((1, columns))))
        relevance, zero = jnp.full(columns, 1 / columns, dtype), jnp.zeros((), dtype)
        assert self.cosines is not None, "`prepare` comes first"
        flat = Waves(jnp.zeros((columns, self.cosines), dtype), jnp.zeros(self.cosines, dtype))
        basis = Basis.of(relevance, scores, flat)
        features = jax.eval_shape(basis, relevance[None]).shape[1]
        weights = jnp.zeros((num_actions, features), dtype)
        return AdaptiveParams(
            scores, basis, ValueScale(zero, zero + 1, jnp.bool_(False)), weights,
            jnp.zeros((1 + num_actions, features), dtype), weights,
            jnp.zeros((num_actions, ERROR_DRAWS, features), dtype), zero, relevance,
        )  # fmt: skip

    def apply(self, params: AdaptiveParams, obs: jax.Array) -> jax.Array:
        return params.scale.values(params.features(obs) @ params.weights.T)[..., None]

    def handicap(self, params: AdaptiveParams, obs: jax.Array) -> jax.Array:
        features = params.features(obs)
        outputs = features @ params.weights.T
        value, cautious = (params.scale.values(outputs + x) for x in (0, params.doubt(features)))
        # Where the sigmoid has rounded the gaps away, the habit wins the tie.
        rounding = 1e-6 * jnp.abs(value) + 1e-20
        tie = jnp.where(params.usual(features) | (params.caution == 0), 0, rounding)
        return (cautious - value + tie)[..., None]

    def fitter(self, regression: Regression) -> Fitter:
        if regression.shards.axis is not None:
            raise ValueError("Adaptive fits on one device: leave `devices` out")
        return AdaptiveFitter(self, regression)

    def row_size(self, params: AdaptiveParams) -> int:
        return params.weights.shape[-1] + params.errors.shape[-3] * ERROR_DRAWS


class AdaptiveFitter(Fitter):
    def __init__(self, model: Adaptive, regression: Regression) -> None:
        super().__init__(model, regression)
        rows, loss = self.rows, self.loss
        assert isinstance(loss, ScalarLoss) and model.seed is not None
        sample = rows.obs[representative_rows(rows.row_weight, sample_size(len(rows.obs)))]
        scores = Scores.of(sample.reshape(len(sample), -1).astype(float_dtype()))
        low, high = loss.value_range
        scale = ValueScale(low, high, jnp.asarray(loss.saturates))
        self.start = replace(regression.start, scores=scores, scale=scale)
        caution = jnp.asarray(model.caution)
        zero = jnp.zeros((), float_dtype())
        wave_key, noise_key = jax.random.split(
            jax.random.wrap_key_data(model.seed, impl="threefry2x32")
        )
        waves = Waves.draw(wave_key, len(self.start.relevance), len(self.start.basis.phase))
        parts, features = self.start.penalty.shape
        noise = jax.random.normal(noise_key, (parts, ERROR_DRAWS, features))
        self.settings = Settings(
            waves, noise, loss, regression.ridge, caution,
            discount=zero, tolerance=zero + 1e-4, max_steps=8, improves=False,
        )  # fmt: skip

    @functools.cached_property
    def _regressor(self) -> Tuner:
        return Tuner(self.rows, self.start, self.settings)

    def blank_memory(self) -> Progress | None:
        if not self.regression.repeated:
            return None
        return self._regressor.start(self.start, jnp.zeros_like(self.rows.cost))

    def regress(self, params: AdaptiveParams, target: jax.Array, memory: Progress | None) -> Fit:
        """The first regression on these rows tunes from nothing. Each later one adds a round."""
        tuner, value = self._regressor, target[:, 0].clip(*self.loss.value_range)
        progress = tuner.start(self.start, value)
        if memory is not None:
            progress = tree_where(memory.rounds > 0, memory._replace(target=value), progress)
        rounds = jnp.where(progress.rounds > 0, 1, 1 + ROUNDS)
        progress = tuner.run(progress, lambda _: value, rounds, final=True)
        # A time that no episode reaches has no rows to fit.
        fitted = tree_where(tuner.weight.sum() > 0, progress.params, self.regression.start)
        loss = jnp.where(tuner.weight.sum() > 0, self._loss(tuner, progress), 0)
        return Fit(fitted, loss, progress.steps, memory=None if memory is None else progress)

    def fixed_point(self, equation: Equation) -> Solution:
        settings = self.settings._replace(
            discount=equation.discount, tolerance=equation.tolerance,
            max_steps=equation.max_iterations, improves=equation.follow is None,
        )  # fmt: skip

        def backup(ahead: jax.Array) -> jax.Array:
            return equation.targets(ahead[..., None]).value

        tuner = Tuner(self.rows, self.start, settings)
        if len(self.rows.cost) <= 2 * TUNING_ROWS:
            progress = tuner.run(self._first(tuner), backup, 1 + ROUNDS, final=True)
        else:
            progress = tuner.resumed(self._tuned_on_sample(settings, backup), backup)
            progress = tuner.run(progress, backup, 1, final=True)
        return Solution(progress.params, self._info(equation, tuner, progress))

    def _first(self, tuner: Tuner) -> Progress:
        """Targets as if every state were worth the same."""
        rows, typical = tuner.rows, tuner.mean(tuner.rows.cost) * tuner.patience
        target = rows.cost + jnp.where(
            rows.terminal, 0, rows.decayed(tuner.settings.discount * typical)
        )
        return tuner.start(self.start, target.clip(*self.loss.value_range))

    def _tuned_on_sample(self, settings: Settings, backup: Backup) -> Progress:
        count = len(self.rows.cost)
        row = representative_rows((self.rows.row_weight > 0).astype(jnp.int32), TUNING_ROWS)
        tuner = Tuner(self.rows.take(row), self.start, settings)

        def sample_backup(ahead: jax.Array) -> jax.Array:
            return backup(jnp.zeros((count, ahead.shape[1]), ahead.dtype).at[row].set(ahead))[row]

        return tuner.run(self._first(tuner), sample_backup, ROUNDS, final=False)

    def _loss(self, tuner: Tuner, progress: Progress) -> jax.Array:
        scale = progress.params.scale
        output = scale.outputs_for(scale.share_of(progress.value).clip(1e-7, 1 - 1e-7))
        target = scale.share_of(progress.target).clip(0, 1)
        return tuner.mean(tuner.unit_loss(output[:, None], target[:, None])) * tuner.weight.sum()

    def _info(self, equation: Equation, tuner: Tuner, progress: Progress) -> Info:
        """One entry, whose `evaluations` are the Newton steps of all the rounds."""
        scale, ahead = progress.params.scale, jnp.zeros_like(tuner.chosen)[..., None]
        clipped = (progress.target < scale.low) | (progress.target > scale.high)
        unsettled = ~(progress.error <= equation.tolerance)
        status = flag(unsettled, Status.NOT_CONVERGED) | flag(
            tuner.at_edge(progress), Status.AT_EDGE
        )
        fit = Fit(progress.params, self._loss(tuner, progress), progress.steps, status)
        entry = equation.report(equation.targets(ahead)._replace(clipped=clipped), fit)
        return Info.empty(equation.max_iterations).appended(entry)
