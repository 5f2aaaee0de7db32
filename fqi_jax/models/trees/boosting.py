"""One regression by Newton boosting (Friedman, Hastie and Tibshirani, 2000), with LightGBM."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from fqi_jax.data.gathered import taken
from fqi_jax.losses import ScalarLoss
from fqi_jax.models.linear.adaptive import kernels
from fqi_jax.models.tiles import tile_rows
from fqi_jax.models.trees.ensemble import DEPTH, LEAVES

PATIENCE = 15
"""Trees in a row that may fail to lower the held-out loss."""

LEAF_ROWS, SHRINKAGE_ROWS = 10, 10
"""The least rows in a leaf; and the rows of typical curvature that pull its value towards 0."""

MAX_STEP = 2.0
"""Of a leaf, before the rate. Further than this, a sigmoid's slope says little."""

MAX_ROWS = 100_000
"""Of one action. More cost time in proportion, and add little to a few hundred small trees."""

SETTINGS = {
    "num_leaves": LEAVES, "max_depth": DEPTH, "min_data_in_leaf": LEAF_ROWS,
    "lambda_l2": SHRINKAGE_ROWS, "feature_fraction_bynode": 0.7, "use_missing": False,
    "feature_pre_filter": False, "metric": "None", "verbose": -1,
    # The same trees on any machine, and no threads that spin beside XLA's.
    "deterministic": True, "force_col_wise": True, "num_threads": 1,
}  # fmt: skip


class Sample(NamedTuple):
    """One action's rows."""

    obs: Any  # [n, D], perhaps `Gathered`
    weight: np.ndarray  # [n]
    output: np.ndarray  # [n], before any tree
    target: np.ndarray  # [n], from 0 to 1

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample._make(taken(x, rows) for x in self)


def boost(
    rows: Sample, held_out: np.ndarray, loss: ScalarLoss, most: int, rate: float, seed: int
) -> list[dict[str, Any]]:
    """As many trees as the `held_out` rows [n] approve, grown again on all the rows."""
    if len(held_out) > MAX_ROWS:
        some = np.random.default_rng(seed).permutation(len(held_out))[:MAX_ROWS]
        rows, held_out = rows.take(some), held_out[some]
    rows = rows._replace(obs=rows.obs[:])
    if not held_out.any() or (~held_out).sum() < 2 * LEAF_ROWS or not np.ptp(rows.obs, 0).any():
        return []
    lightgbm = library()
    settings = SETTINGS | {"learning_rate": rate, "max_delta_step": MAX_STEP, "seed": seed % 2**31}

    def data_set(part: Sample, **options: Any) -> Any:
        return lightgbm.Dataset(part.obs, init_score=part.output, params=settings, **options)

    train, test = rows.take(~held_out), rows.take(held_out)
    trial = lightgbm.Booster(settings | {"objective": "none"}, data_set(train))
    trial.add_valid(data_set(test, reference=trial.train_set), "held out")
    step, judge = _Objective(train, loss), _Objective(test, loss)
    losses = [judge.total(test.output)]
    while len(losses) <= min(most, int(np.argmin(losses)) + PATIENCE):
        if trial.update(fobj=step):  # no split is left
            break
        losses.append(trial.eval_valid(lambda z, _: ("", judge.total(z), False))[0][2])
    if not (count := int(np.argmin(losses))):
        return []
    final = lightgbm.train(
        settings | {"objective": _Objective(rows, loss).__call__}, data_set(rows), count
    )
    return [tree["tree_structure"] for tree in final.dump_model()["tree_info"]]


class _Objective:
    """In units of one typical row's curvature, so that both losses are shrunk alike."""

    def __init__(self, rows: Sample, loss: ScalarLoss) -> None:
        self.loss, self.weight, self.dtype = jax.device_put(loss), rows.weight, rows.target.dtype
        # Tiles would cost more to send than to compute. Powers of 2 leave few sizes to compile.
        self.size = max(tile_rows(1), 2 ** math.ceil(math.log2(len(rows.target))))
        self.target = jax.device_put(self._padded(rows.target))
        self.unit = (rows.weight * self._terms(rows.output)[2]).mean(dtype=float) + 1e-30

    def __call__(self, output: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        _, slope, curvature = self._terms(output)
        return self.weight * slope / self.unit, self.weight * curvature / self.unit

    def total(self, output: np.ndarray) -> float:
        return float(self.weight @ self._terms(output)[0].astype(float))

    def _terms(self, output: np.ndarray) -> Any:
        terms = kernels.loss_terms(self.loss, self._padded(output), self.target)
        return [np.asarray(term)[: len(output)] for term in terms]

    def _padded(self, column: np.ndarray) -> Any:
        padded = np.zeros(self.size, self.dtype)
        padded[: len(column)] = column
        return padded


def is_available() -> bool:
    try:
        library()
    except ValueError:
        return False
    return True


def library() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise ValueError(
            f"trees need LightGBM, which did not load ({error}). On macOS, run `brew install "
            "libomp`; or choose `model='adaptive'`"
        ) from error
    return lightgbm
