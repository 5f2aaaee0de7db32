"""The functions on the hot path, exact to about rounding.

On a CPU these polynomials are several times faster than XLA's own functions, which call the C
library number by number.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fqi_jax._backend import on_cpu


def _interpolant(function: Callable[[Any], Any], degree: int, end: float) -> list[Any]:
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[0, end])
    return series.convert(kind=np.polynomial.Polynomial).coef.tolist()


def _horner(coefficients: list[float], x: jax.Array) -> jax.Array:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


_COSINE = [1.0, *_interpolant(lambda s: (np.cos(2 * np.pi * np.sqrt(s)) - 1) / s, 5, 0.25)]
_LOGARITHM = _interpolant(lambda p: -np.log1p(-p) / p, 8, 0.5)
_COSINE_SERIES = [(-4 * math.pi**2) ** k / math.factorial(2 * k) for k in range(15)]
_ATANH_SERIES = [1 / (2 * k + 1) for k in range(16)]


def cos_turns(turns: jax.Array) -> jax.Array:
    """cos(2 pi turns)."""
    turns -= jnp.rint(turns)
    if not on_cpu():
        return jnp.cos(2 * jnp.pi * turns)
    return _horner(_COSINE if turns.dtype == jnp.float32 else _COSINE_SERIES, turns**2)


def surprise_of_complement(p: jax.Array) -> jax.Array:
    """-log(1 - p), for p in [0, 1/2]."""
    if not on_cpu():
        return -jnp.log1p(-p)
    if p.dtype == jnp.float32:
        return p * _horner(_LOGARITHM, p)
    ratio = p / (2 - p)
    return 2 * ratio * _horner(_ATANH_SERIES, ratio**2)


def _tail(z: jax.Array) -> jax.Array:
    """The smaller of p and 1 - p. One exponential serves both, and their derivatives."""
    return 1 / (1 + jnp.exp(jnp.abs(z)))


@jax.custom_jvp
def chances(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """p = sigmoid(z) and 1 - p, each exact also where the other rounds to 1."""
    tail = _tail(z)
    return jnp.where(z > 0, 1 - tail, tail), jnp.where(z > 0, tail, 1 - tail)


@jax.custom_jvp
def surprises(z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log(1 / p) and log(1 / (1 - p)), where p = sigmoid(z)."""
    shared = surprise_of_complement(_tail(z))
    return shared + jnp.maximum(-z, 0), shared + jnp.maximum(z, 0)


@chances.defjvp
def _chances_jvp(z: tuple[jax.Array], change: tuple[jax.Array]) -> tuple[tuple, tuple]:
    p, q = chances(*z)
    return (p, q), (p * q * change[0], -p * q * change[0])


@surprises.defjvp
def _surprises_jvp(z: tuple[jax.Array], change: tuple[jax.Array]) -> tuple[tuple, tuple]:
    p, q = chances(*z)
    return surprises(*z), (-q * change[0], p * change[0])
