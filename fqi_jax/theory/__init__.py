"""The paper's theory on finite MDPs. S counts states and A actions.

Everything works under jit and vmap. Turn on float64 to resolve small differences.
"""

from fqi_jax.theory.bounds import (
    binary_hellinger_squared,
    concentrability,
    greedy_bound,
    hellinger,
    norm,
    theorem_bound,
    triangular_deviation,
)
from fqi_jax.theory.families import dial_mdp, random_mdp, two_functions
from fqi_jax.theory.mdp import FiniteMDP

__all__ = [
    "FiniteMDP",
    "binary_hellinger_squared",
    "concentrability",
    "dial_mdp",
    "greedy_bound",
    "hellinger",
    "norm",
    "random_mdp",
    "theorem_bound",
    "triangular_deviation",
    "two_functions",
]
