"""One round of self-tuning: a basis, a range, penalties, the fixed point, and what matters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from fqi_jax._backend import map_chunks, tree_where, when
from fqi_jax._pytree import replace
from fqi_jax.data import Transitions
from fqi_jax.losses import ScalarLoss
from fqi_jax.models.linear.adaptive import caution, evidence, relevance
from fqi_jax.models.linear.adaptive.evidence import Posterior, Prior, Summary
from fqi_jax.models.linear.adaptive.features import (
    CHUNK,
    Basis,
    Waves,
    group_count,
    representative_rows,
)
from fqi_jax.models.linear.adaptive.fitted import AdaptiveParams, ValueScale
from fqi_jax.models.linear.adaptive.krylov import Backup, Outcome, System, loss_slope
from fqi_jax.models.linear.adaptive.matrix import ActionBlocks, FeatureMatrix

MARGIN = 0.25
"""Each end of the range lies this much further from the mean target than the targets reach."""

FLOOR = 1e-5
"""The least penalty, over the rows' summed curvature. Below it a fixed point can be unstable."""

UPDATES, ROUGH_STEPS, ROUGH_TOLERANCE = 4, 4, 1e-2
HABIT_ROWS, SHUFFLED_ROWS = 8192, 384


class Settings(NamedTuple):
    """What is the same in every round."""

    waves: Waves
    noise: jax.Array  # [1 + A, K, F], standard normal
    loss: ScalarLoss  # its range bounds that of every round
    ridge: jax.Array
    caution: jax.Array  # NaN chooses it from the log
    discount: jax.Array
    tolerance: jax.Array
    max_steps: int  # of Newton's method, in the last round
    improves: bool  # whether the targets take the best next action, and so need caution


class Progress(NamedTuple):
    """What one round hands to the next."""

    params: AdaptiveParams
    prior: Prior
    value: jax.Array  # [N], fitted
    target: jax.Array  # [N]
    rounds: jax.Array
    floor: jax.Array
    measured: jax.Array  # the effective number of weights
    horizon: jax.Array
    error: jax.Array
    steps: jax.Array
    logger_value: jax.Array  # the mean target under the logger's habit
    too_good: jax.Array  # whether the values have been at the edge of their range


class Tuner:
    """Rounds on some rows. Round 0 is a pilot: with fixed penalties, it values the logger's habit,
    which gives the later rounds their first targets."""

    def __init__(self, rows: Transitions, params: AdaptiveParams, settings: Settings) -> None:
        self.rows, self.settings, self.weight = rows, settings, rows.row_weight
        self.unit_loss = settings.loss.with_range((0.0, 1.0))
        self.here, self.ahead = params.scores(rows.obs), params.scores(rows.next_obs)
        self.chosen = jax.nn.one_hot(rows.action, rows.num_actions, dtype=self.here.dtype)
        self.blocks = ActionBlocks(rows.action, rows.num_actions)
        self.carry = settings.discount * self.mean(rows.decayed(~rows.terminal))
        self.patience = 1 / jnp.maximum(1 - self.carry, 1e-4)

    def mean(self, x: jax.Array) -> jax.Array:
        return jnp.where(self.weight > 0, self.weight * x, 0).sum() / self.weight.sum()

    def start(self, params: AdaptiveParams, target: jax.Array) -> Progress:
        groups, zero = group_count(len(params.relevance)), jnp.zeros((), target.dtype)
        return Progress(
            params, Prior.first(groups, self.rows.num_actions, zero),
            jnp.full_like(target, self.mean(target)), target, jnp.int32(0), zero + FLOOR,
            zero, zero, zero, jnp.int32(0), zero, jnp.bool_(False),
        )  # fmt: skip

    def run(self, progress: Progress, backup: Backup, rounds: ArrayLike, final: bool) -> Progress:
        """If `final`, the last of the `rounds` goes all the way to the fixed point."""

        def one(index: jax.Array, progress: Progress) -> Progress:
            return self._round(progress, backup, final & (index == rounds - 1))

        return jax.lax.fori_loop(0, rounds, one, progress)

    def _round(self, last: Progress, backup: Backup, exact: jax.Array) -> Progress:
        pilot, settings = last.rounds == 0, self.settings
        shares = self._relevance(last)
        basis = Basis.of(shares, last.params.scores, settings.waves)
        here, ahead = FeatureMatrix(basis, self.here), FeatureMatrix(basis, self.ahead)
        scale = self._scale(last)
        summary, centre = self._summary(here, scale, last)
        prior, posterior, parts = self._tuned(summary, basis, shares, last)
        params = replace(last.params, basis=basis, scale=scale, relevance=shares)
        params = self._with_caution(params, here, posterior, summary.dispersion, last)

        system = System(
            here, ahead, self.chosen, self.weight, self._doubt(params, ahead, pilot), backup,
            self.unit_loss, scale, posterior,
        )  # fmt: skip
        # The habit's values are safe to go straight for. A new policy's may be unstable.
        horizon = jnp.where(pilot, 10, jnp.maximum(last.horizon / 9 * (last.rounds > 1), 1.5))
        outcome = system.solve(
            parts.at[0, 0].add(centre), horizon, self.patience,
            jnp.where(exact, settings.tolerance, ROUGH_TOLERANCE),
            jnp.where(exact, settings.max_steps, ROUGH_STEPS),
        )  # fmt: skip
        return self._after(last, params, prior, posterior, outcome)

    def _after(
        self, last: Progress, params: AdaptiveParams, prior: Prior, posterior: Posterior,
        outcome: Outcome,
    ) -> Progress:  # fmt: skip
        point = outcome.point
        params = replace(
            params, weights=evidence.to_weights(point.parts), penalty=posterior.penalty
        )
        target = point.target.clip(*self.settings.loss.value_range)
        stuck = (outcome.horizon <= 2) & (outcome.error > ROUGH_TOLERANCE)
        progress = Progress(
            params, prior, point.value, target, last.rounds + 1,
            jnp.minimum(last.floor * jnp.where(stuck, 5, 1), 100 * FLOOR),
            posterior.measured().sum(), outcome.horizon, outcome.error, last.steps + outcome.steps,
            jnp.where(last.rounds == 0, self.mean(target), last.logger_value), last.too_good,
        )  # fmt: skip
        return progress._replace(too_good=last.too_good | self.at_edge(progress))

    def at_edge(self, progress: Progress) -> jax.Array:
        """Whether most values are all but the best possible, though the logger's were not."""
        low, high = self.settings.loss.value_range[0], progress.params.scale.high
        logger, share = ((x - low) / (high - low) for x in (progress.logger_value, progress.value))
        at_edge = self.mean(share < jnp.minimum(0.05, logger / 4)) > 0.5
        at_stake = self.mean(jnp.abs(self.rows.cost)) > 0
        return at_edge & at_stake & (logger > 1e-3) & (self.carry > 0)

    def _relevance(self, last: Progress) -> jax.Array:
        params = last.params
        row = representative_rows(self.weight, SHUFFLED_ROWS)
        ahead = jnp.where(self.rows.terminal[row, None], self.here[row], self.ahead[row])
        used = relevance.shuffled_effects(
            params.basis, params.weights, self.here[row], ahead, self.carry
        )
        # The residuals, as the change of the outputs that they call for.
        scale, share = params.scale, self.mean(params.scale.share_of(last.value))
        slope = jnp.where(scale.squashed, jnp.maximum(share * (1 - share), 1e-6), 1)
        residual = (last.target - last.value) / (scale.high - scale.low) / slope
        missed = relevance.missed_effects(
            self.here, residual, self.weight, self.rows.action, self.blocks, params.relevance
        )
        shares = relevance.relevance_of(used + 2 * missed[:, None])
        return jnp.where(last.rounds == 0, (shares + params.relevance) / 2, shares)

    def _scale(self, last: Progress) -> ValueScale:
        """The worst-case range would leave a sigmoid nothing to work with."""
        used, mean = self.weight > 0, self.mean(last.target)
        least = jnp.min(last.target, where=used, initial=jnp.inf)
        most = jnp.max(last.target, where=used, initial=-jnp.inf)
        bottom, top = self.settings.loss.value_range
        rounding = 1e-2 * jnp.abs(mean)
        low = jnp.maximum(bottom, least - MARGIN * (mean - least) - rounding)
        high = jnp.minimum(top, most + MARGIN * (most - mean) + rounding)
        low, high = tree_where((last.rounds > 0) & (low < high), (low, high), (bottom, top))
        return ValueScale(low, high, jnp.asarray(self.settings.loss.saturates))

    def _summary(
        self, here: FeatureMatrix, scale: ValueScale, last: Progress
    ) -> tuple[Summary, jax.Array]:
        """The loss as least squares around the last fit; and the output that it is centred on."""
        target = scale.share_of(last.target).clip(0, 1)
        mean = self.mean(target).clip(1e-9, 1 - 1e-5)
        output = scale.outputs_for(scale.share_of(last.value).clip(0.03 * mean, 0.97 + 0.03 * mean))
        slope = loss_slope(self.unit_loss, output, target)
        curvature, centre = self.unit_loss.curvature(output[:, None]), self.mean(output)
        working = self.weight * (curvature * (output - centre) - slope)
        # A fit that can pass through every row says little about the noise.
        spare = jnp.maximum(1 - last.measured / self.weight.sum(), 0.1)
        dispersion = self.mean(slope**2) / self.mean(curvature) / spare + 1e-6 * self.mean(
            curvature
        )
        gram = self.blocks.gram(here.rows, self.weight * curvature)
        return Summary(gram, here.project(self.chosen * working[:, None]), dispersion), centre

    def _tuned(
        self, summary: Summary, basis: Basis, shares: jax.Array, last: Progress
    ) -> tuple[Prior, Posterior, jax.Array]:
        """The first two rounds start from a penalty that is worth a few rows."""
        pilot, fresh = last.rounds == 0, last.rounds <= 1
        one_row = summary.mass / self.weight.sum() / summary.dispersion
        shape = last.prior.groups.shape[1], self.rows.num_actions
        prior = tree_where(
            fresh, Prior.first(*shape, jnp.where(pilot, 100, 10) * one_row), last.prior
        )
        updates = jnp.where(pilot, 0, jnp.where(fresh, 2 * UPDATES, UPDATES))
        least = last.floor * summary.mass + self.settings.ridge
        return evidence.tune(summary, prior, basis.groups(shares), least, updates)

    def _with_caution(
        self, params: AdaptiveParams, here: FeatureMatrix, posterior: Posterior,
        dispersion: jax.Array, last: Progress,
    ) -> AdaptiveParams:  # fmt: skip
        row = representative_rows(self.weight, sample_size(len(self.weight)))
        features, action, actions = here.rows(row), self.rows.action[row], self.rows.num_actions
        habit = caution.fit_habit(features, action, self.weight.sum() / len(row), actions)
        explored = ((features @ habit.T).argmax(1) != action).mean() / max(actions - 1, 1)
        residual = jnp.where(self.weight > 0, last.target - last.value, 0)
        default = caution.default_caution(residual, self.weight, explored, last.too_good)
        level = jnp.where(jnp.isnan(self.settings.caution), default, self.settings.caution)
        errors = jnp.sqrt(dispersion) * posterior.offset_errors(self.settings.noise)
        return replace(params, habit=habit, errors=errors, caution=level)

    def _doubt(self, params: AdaptiveParams, ahead: FeatureMatrix, pilot: jax.Array) -> jax.Array:
        none = jnp.zeros_like(self.chosen)
        if not self.settings.improves:
            return none
        only_habit = when(pilot, lambda: ahead.map(lambda x: 30.0 * ~params.usual(x)), none)
        return when(~pilot & (self.carry > 0), lambda: ahead.map(params.doubt), only_habit)

    def resumed(self, progress: Progress, backup: Backup) -> Progress:
        """`progress` from other rows, with the values and targets that it gives on these."""
        params = progress.params

        def values(z: jax.Array) -> jax.Array:
            outputs = map_chunks(lambda x: params.basis(x) @ params.weights.T, z, CHUNK)
            return params.scale.values(outputs)

        here, ahead = values(self.here), values(self.ahead)
        target = backup(ahead).clip(*self.settings.loss.value_range)
        return progress._replace(value=(here * self.chosen).sum(1), target=target)


def sample_size(rows: int) -> int:
    """Rows that stand for the log. Only two sizes, so that padding a log changes nothing."""
    return HABIT_ROWS if rows > 1024 else 1024
