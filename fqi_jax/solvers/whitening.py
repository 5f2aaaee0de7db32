"""Coordinates in which a linear model's objective is nearly a round bowl."""

import jax
import jax.numpy as jnp


def inverse_factor(hessian: jax.Array) -> jax.Array:
    """The inverse of L, where L L' is each damped matrix of `hessian` [G, F, F]."""
    eye = jnp.broadcast_to(jnp.eye(hessian.shape[-1], dtype=hessian.dtype), hessian.shape)
    diagonal = jnp.diagonal(hessian, axis1=1, axis2=2)[:, None]
    rounding = 16 * jnp.finfo(hessian.dtype).eps
    damped = hessian + eye * (rounding * diagonal + 1e-12)
    factor = jnp.linalg.cholesky(damped, symmetrize_input=False)
    inverse = jax.lax.linalg.triangular_solve(factor, eye, left_side=True, lower=True)
    failed = ~jnp.isfinite(inverse).all((1, 2), keepdims=True)
    return jnp.where(failed, eye * jax.lax.rsqrt(diagonal + 1e-12), inverse)


def to_params(whitener: jax.Array | None, step: jax.Array) -> jax.Array:
    """A whitened step [G, W, F] as a change of the parameters."""
    return step if whitener is None else jnp.einsum("gwe,gef->gwf", step, whitener)


def to_whitened(whitener: jax.Array | None, grad: jax.Array) -> jax.Array:
    """A gradient [G, W, F] in the whitened coordinates."""
    return grad if whitener is None else jnp.einsum("gef,gwf->gwe", whitener, grad)
