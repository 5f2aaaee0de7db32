"""The same algorithm on SciPy and scikit-learn: same data, objective and warm starts."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit

RIDGE = 1e-3

Regress = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""(features [F, n], targets [n], starting weights [F]) -> weights [F]"""


def fourier(obs: np.ndarray, bounds: Any, order: int) -> np.ndarray:
    """Features [F, n] of observations [n, D]."""
    low, high = np.asarray(bounds, float)
    grid = np.array(list(itertools.product(range(order + 1), repeat=obs.shape[1])))
    return np.cos((np.pi * grid) @ ((obs - low) / (high - low)).T)


def scipy_lbfgs(loss: str = "log", **options: Any) -> Regress:
    """L-BFGS-B with an analytic gradient, at SciPy's default tolerances unless `options` differ."""

    def objective(weights: np.ndarray, features: np.ndarray, target: np.ndarray) -> Any:
        z = weights @ features
        decay = np.exp(-np.abs(z))
        p = np.where(z > 0, 1, decay) / (1 + decay)
        error = p - target
        if loss == "log":
            value, slope = np.log1p(decay).sum() + np.maximum(z, 0).sum() - z @ target, error
        else:
            value, slope = error @ error, 2 * error * p * (1 - p)
        grad = features @ slope
        grad[1:] += RIDGE * weights[1:]
        return value + 0.5 * RIDGE * weights[1:] @ weights[1:], grad

    def regress(features: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
        return scipy.optimize.minimize(
            objective, start, (features, target), "L-BFGS-B", jac=True, options=options
        ).x

    return regress


def sklearn_newton() -> Regress:
    """`newton-cholesky`. A soft target y is a positive row of weight y and a negative of 1 - y."""
    from sklearn.linear_model import LogisticRegression

    def regress(features: np.ndarray, target: np.ndarray, start: np.ndarray) -> np.ndarray:
        model = LogisticRegression(
            C=1 / RIDGE, solver="newton-cholesky", warm_start=True, tol=1e-10
        )
        # Its Newton steps are not capped, and fail from an intercept that has saturated.
        if abs(start[0]) < 15 or np.abs(start[1:]).max() > 1:
            model.coef_, model.intercept_ = start[None, 1:].copy(), start[:1].copy()
        rows, labels = np.tile(features[1:].T, (2, 1)), np.repeat([1, 0], len(target))
        with warnings.catch_warnings(action="ignore"):
            model.fit(rows, labels, sample_weight=np.concatenate([target, 1 - target]))
        return np.concatenate([model.intercept_, model.coef_[0]])

    return regress


def by_step(data: Any) -> tuple[np.ndarray, ...]:
    """Step-major float64 copies of episodes, so that a baseline does not pay for the layout."""
    swapped = (np.asarray(x).swapaxes(0, 1) for x in (data.obs, data.action, data.cost))
    return tuple(np.ascontiguousarray(x, t) for x, t in zip(swapped, "dbd", strict=True))


def finite_horizon(
    steps: tuple[np.ndarray, ...], bounds: Any, regress: Regress, order: int = 2
) -> np.ndarray:
    """Weights [H, A, F], for costs that sum to at most 1."""
    obs, action, cost = steps
    weights = np.zeros((action.max() + 1, (order + 1) ** obs.shape[-1]))
    ahead, fitted = np.zeros(obs.shape[1]), []
    for step in reversed(range(len(action))):
        features = fourier(obs[step], bounds, order)
        target = np.clip(cost[step] + ahead, 0, 1)
        groups = [np.flatnonzero(action[step] == a) for a in range(len(weights))]
        weights = np.array(
            [
                regress(features.take(rows, 1), target[rows], start)
                for rows, start in zip(groups, weights, strict=True)
            ]
        )
        ahead = expit((weights @ features).min(0))
        fitted.append(weights)
    return np.array(fitted[::-1])


def discounted(
    rows: Any, discount: float, iterations: int, regress: Regress, order: int
) -> np.ndarray:
    """Weights [A, F]. `rows` is `Transitions` holding NumPy arrays; features are computed once."""
    groups = [np.flatnonzero(rows.action == a) for a in range(rows.num_actions)]
    features = [fourier(rows.obs[group], rows.obs_bounds, order) for group in groups]
    next_features = fourier(rows.next_obs, rows.obs_bounds, order)
    weights = np.zeros((len(groups), len(next_features)))
    target = rows.cost.astype(float)
    for _ in range(iterations):
        problems = zip(features, groups, weights, strict=True)
        weights = np.array([regress(phi, target[group], start) for phi, group, start in problems])
        ahead = np.where(rows.terminal, 0, expit((weights @ next_features).min(0)))
        target = np.clip(rows.cost + discount * ahead, 0, 1)
    return weights


def value_iteration(rows: Any, states: int, discount: float, iterations: int) -> np.ndarray:
    """Values [S, A], by one sparse product for each backup."""
    cell, size = rows.action * states + rows.obs, rows.num_actions * states
    count = np.bincount(cell, minlength=size)
    chance = discount * ~rows.terminal / count[cell]
    moves = scipy.sparse.csr_array((chance, (cell, rows.next_obs)), shape=(size, states))
    cost = np.where(count > 0, np.bincount(cell, rows.cost, size) / count.clip(1), 1e30)
    q = np.zeros(size)
    for _ in range(iterations):
        q = cost + moves @ q.reshape(-1, states).min(0)
    return q.reshape(-1, states).T
