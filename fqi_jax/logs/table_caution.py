"""Caution for a table: what to add to the cost of each action but a state's most logged one."""

import numpy as np

THIN_ROWS, FEW_CELLS = 30, 32
POOLED_ROWS = 4
"""How many rows' worth a state's variance borrows from the typical state's."""


def default_table_caution(counts: np.ndarray) -> float:
    """The share of the logged cells of `counts` [S, A] that rest on few rows.

    The best of many noisy means is mostly luck. A table of a few cells is taken at its word.
    """
    logged = counts[counts > 0]
    return float((logged < THIN_ROWS).mean()) if len(logged) > FEW_CELLS else 0.0


def gap_errors(counts: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The standard error [S, A] of each action's gap to the habit, from summed `squares` [S]."""
    spare = np.maximum(counts - 1, 0).sum(1)
    own = (squares / np.maximum(spare, 1))[spare > 0]
    # The median, so that one huge cost does not freeze every state. Many zeros must not hide it.
    typical = np.median(own[own > 0]) * (own > 0).mean() if own.any() else 0.0
    variance = (squares + POOLED_ROWS * typical) / (spare + POOLED_ROWS)
    shares = 1 / np.maximum(counts, 1)
    errors = np.sqrt(variance[:, None] * (shares + shares.min(1, keepdims=True)))
    errors[np.arange(len(counts)), counts.argmax(1)] = 0
    return errors
