"""The distances and bounds of the paper's appendices A and B."""

from typing import Any

import jax
import jax.numpy as jnp

from fqi_jax.theory.mdp import FiniteMDP


def norm(f: Any, weights: Any) -> jax.Array:
    """The 2-norm of `f` under the measure `weights`."""
    return jnp.sqrt(jnp.sum(weights * f**2))


def binary_hellinger_squared(p: Any, q: Any) -> jax.Array:
    """h^2(p || q) of equation (6), element by element."""
    return ((jnp.sqrt(p) - jnp.sqrt(q)) ** 2 + (jnp.sqrt(1 - p) - jnp.sqrt(1 - q)) ** 2) / 2


def hellinger(f: Any, g: Any, weights: Any) -> jax.Array:
    """The norm of sqrt(f) - sqrt(g), with no factor in front, as appendix B uses it."""
    return norm(jnp.sqrt(f) - jnp.sqrt(g), weights)


def triangular_deviation(f: Any, g: Any) -> jax.Array:
    """(f - g) / sqrt(f + g), element by element, and 0 where both are 0."""
    return (f - g) / jnp.sqrt(jnp.where(f + g > 0, f + g, 1))


def concentrability(mdp: FiniteMDP, mu: Any, steps: int = 1000) -> jax.Array:
    """The least C of Assumption 4.3, over all non-stationary policies and the first `steps` steps.

    It is infinite if `mu` [S, A] misses a pair that can be reached.
    """

    def one_more(best: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        """best[s, t] is the greatest chance of being in t exactly h steps after s."""
        reach = jnp.matmul(mdp.start, best, precision="highest")
        return jnp.matmul(mdp.transition, best, precision="highest").max(1), reach

    reach = jax.lax.scan(one_more, jnp.eye(len(mdp.start)), length=steps)[1].max(0)
    return jnp.where(reach > 0, reach / jnp.min(jnp.asarray(mu), -1), 0).max()


@jax.default_matmul_precision("highest")
def greedy_bound(mdp: FiniteMDP, f: jax.Array, steps: int = 1000) -> jax.Array:
    """Proposition B.2: a bound on the suboptimality of the greedy policy of `f` >= 0."""
    q = mdp.optimal_q()
    squares, greedy = triangular_deviation(f, q) ** 2, f.argmin(-1)
    choices = jnp.stack([greedy, q.argmin(-1)], -1)
    by_step = mdp.state_distributions(greedy, steps) @ jnp.take_along_axis(squares, choices, -1)
    scaled = jnp.sqrt(by_step.max()) / (1 - mdp.discount)
    return 22 * scaled * jnp.sqrt(2 * mdp.start @ q.min(-1)) + 512 * scaled**2


def theorem_bound(
    *,
    n: Any,
    optimal_value: Any,
    concentrability: Any,
    functions: Any,
    discount: Any,
    iterations: Any = jnp.inf,
    delta: Any = 0.05,
) -> jax.Array:
    """Theorem B.1: with probability 1 - `delta`, FQI-LOG's suboptimality is at most this.

    The constants are those of the proof's last display, whose first root lacks its 1 / n.
    """
    rate = concentrability * (2 * jnp.log(functions) - jnp.log(delta)) / n
    horizon, left = 1 / (1 - discount), discount**iterations
    statistical = 176 * horizon**2 * jnp.sqrt(optimal_value * rate) + 32768 * horizon**4 * rate
    return statistical + 44 * horizon * jnp.sqrt(left) + 2048 * horizon**2 * left
