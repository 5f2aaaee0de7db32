"""Discounted sums along a finite Markov chain."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, lgmres, splu

from fqi_jax.logs.nuisance.thresholds import (
    BACKUPS,
    FACTORISED_STATES,
    KRYLOV_STEPS,
    LONGEST,
    TOLERANCE,
)


def discounted_sum(moves: sparse.sparray, cost: np.ndarray) -> np.ndarray:
    """The x with x = `cost` + `moves` x, where `moves` [S, S] has the discounted chances."""
    system = sparse.csc_array(sparse.eye_array(len(cost)) - (1 - 1 / LONGEST) * moves.astype(float))
    if len(cost) > FACTORISED_STATES:
        found, failed = lgmres(system, cost, rtol=1e-9, maxiter=30)
        if not failed:
            return found
    return splu(system).solve(cost)


def iterated_sum(moves: Callable[[np.ndarray], np.ndarray], cost: np.ndarray) -> np.ndarray:
    """The same, for chances that are too dense to hold, and come as a function of x."""
    system = LinearOperator((len(cost),) * 2, lambda x: x - moves(x), dtype=float)
    found, failed = bicgstab(system, cost, rtol=TOLERANCE, maxiter=KRYLOV_STEPS)
    if not failed:
        return found
    total = term = cost  # plain backups cannot break down
    for _ in range(BACKUPS):
        total = total + (term := moves(term))
        if np.abs(term).sum() <= TOLERANCE * np.abs(total).sum():
            break
    return total
