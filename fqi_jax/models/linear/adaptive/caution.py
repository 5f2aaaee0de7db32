"""The logger's habit, and how much evidence it takes to leave it."""

import jax
import jax.numpy as jnp

from fqi_jax.solvers.quasi_newton import inverse_factor

HABIT_RIDGE, HABIT_STEPS = 3.0, 30
ERROR_DRAWS = 24

LEAST_CAUTION = 0.05


def fit_habit(features: jax.Array, action: jax.Array, weight: jax.Array, actions: int) -> jax.Array:
    """The weights [A, F] of a multinomial regression, on rows that each count for `weight`.

    Boehning's bound on the curvature needs one factorisation, and momentum makes up for its slack.
    """
    chosen = jax.nn.one_hot(action, actions, dtype=features.dtype)
    ridge = jnp.maximum(HABIT_RIDGE / weight, 1e-5 * len(features))
    penalty = jnp.full(features.shape[1], ridge).at[0].multiply(0.01)
    root = inverse_factor((features.T @ features / 2 + jnp.diag(penalty))[None])[0]

    def step(index: jax.Array, pair: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        last, guess = pair
        error = chosen - jax.nn.softmax(features @ guess.T)
        new = guess + (error.T @ features - penalty[None] * guess) @ root.T @ root
        return new, new + index / (index + 3) * (new - last)

    zeros = jnp.zeros((actions, features.shape[1]), features.dtype)
    return jax.lax.fori_loop(0, HABIT_STEPS, step, (zeros, zeros))[0]


def gap_errors(features: jax.Array, errors: jax.Array, usual: jax.Array) -> jax.Array:
    """The standard error [N, A] of each action's gap to the `usual` one [N, A], a mask.

    `errors` [A, K, F] are draws from the posterior. They cost far less than its covariance would.
    """
    draws = (features @ errors.reshape(-1, errors.shape[2]).T).reshape(-1, *errors.shape[:2])
    of_usual = jnp.take_along_axis(draws, usual.argmax(1)[:, None, None], 1)
    return jnp.sqrt(((draws - of_usual) ** 2).mean(2))


def default_caution(
    residual: jax.Array, weight: jax.Array, explored: jax.Array, too_good: jax.Array
) -> jax.Array:
    """Standard errors to ask for: near 0 with plenty of evidence, and more as it gets scarce.

    A few surprising rows may hold all the residual variance, as when a log has only a handful of
    failures. The standard errors are then too small, and far too small if the fit is `too_good`:
    sure that it can avoid every failure. Or the logger seldom tries each other action (in the
    share `explored` of the rows), so that their values are guesses.
    """
    squares = (residual / (jnp.abs(residual).max() + 1e-30)) ** 2
    surprises = (weight @ squares) ** 2 / (weight @ squares**2 + 1e-30)
    return (
        LEAST_CAUTION
        + 2 * _scarcity(surprises, few=15)
        + 12 * too_good * _scarcity(surprises, few=60)
        + _scarcity(explored * weight.sum(), few=40)
    )


def _scarcity(count: jax.Array, few: float) -> jax.Array:
    """Near 1 for a `count` well under `few`, and near 0 well over it."""
    return 1 / (1 + (count / few) ** 2)
